/* A make-believe card, for running the library's CUDA path where there is no GPU.
 *
 * It interprets the PTX that the real NVRTC makes, and ends the process when a documented rule is
 * broken. It says nothing of speed, of ptxas, or of what NVIDIA's libraries do beyond their
 * manuals. */
#ifndef COTAN_TESTS_CUDA_CARD_H
#define COTAN_TESTS_CUDA_CARD_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Noreturn void broken(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition, ...) ((condition) ? (void)0 : broken(__VA_ARGS__))

void *zeroed(size_t bytes);
long setting(const char *name, long usual); /* from the environment */

/* ---- driver.c ---- */

/* The host cannot use these addresses, and new memory is full of NaNs. 0 is out of memory. */
uint64_t card_allocate(size_t bytes);

/* Where the host keeps a range, which has to lie inside one live allocation. */
void *card_memory(uint64_t address, size_t bytes);

/* The card whose context is current, which there has to be. */
int current_card(void);

/* Copies `work`. It runs as late as the stream's order allows, or on each launch of the graph that
 * is being captured. */
CUresult enqueue(CUstream stream, void (*run)(const void *work), const void *work, size_t bytes);

/* Tests read these, and set the two below. */
extern struct counts {
    long launches, graph_launches, gemms, convolutions, plans, allocations, graphs;
} stand_in_counts;

extern int stand_in_lasting_error;  /* what the driver answers from now on, as after a crash */
extern int stand_in_library_answer; /* what cuBLAS and cuDNN answer instead of computing */

/* ---- narrow.c: float16 and bfloat16, rounded to nearest even ---- */

double widen(uint16_t bits, bool is_brain);
uint16_t narrow(double value, bool is_brain);

#endif
