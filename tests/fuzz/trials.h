/* What is done with one input, by a fuzzer or by the test that replays its findings. */
#ifndef COTAN_TESTS_FUZZ_TRIALS_H
#define COTAN_TESTS_FUZZ_TRIALS_H

#include <cotan/base.h>

/* Each gives CT_OK if the input was accepted, and else the refusal, with its message. A fault of
 * the library's ends the process. */
typedef ct_status trial(const uint8_t *input, size_t size);

trial try_safetensors; /* a whole file */
trial try_program;     /* a program's text, for which it makes up the state and the inputs */

/* The first of these puts the library on an allocator of the trials' own, and the second checks
 * that a trial has given everything back. */
void begin_trial(void);
ct_status end_trial(ct_status status);

/* Until the end of the trial, a request for more is a fault. */
void forbid_blocks_over(size_t bytes);

_Noreturn void report_fault(const char *fault);

static inline void require(bool condition, const char *fault) {
    if (!condition)
        report_fault(fault);
}

#endif
