/* Saved programs: a compiled function in a file, with all the state that it reads and writes.
 *
 * A program holds inference or a whole training step: control flow, weights, optimizer state and
 * settings, and random state. It needs neither the code that made it nor Python. The shapes and
 * dtypes of its inputs are fixed, and its outputs have no history.
 *
 * A program serves one call at a time, from any thread, and refuses a second with CT_ERROR_STATE.
 * Programs share nothing, so several threads can each run their own. Like a NULL tensor, a NULL
 * program makes a call fail and leaves the message alone. */
#ifndef COTAN_PROGRAM_H
#define COTAN_PROGRAM_H

#include <cotan/device.h>
#include <cotan/graph.h>
#include <cotan/module.h>
#include <cotan/print.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_program ct_program;

/* Reads and verifies a file, and compiles it for the default device. It gives NULL with CT_ERROR_IO
 * for a file that cannot be read, CT_ERROR_VALUE for one that is damaged or holds no program, and
 * CT_ERROR_UNSUPPORTED for one from a newer version of Cotan. */
CT_API ct_program *ct_program_load(const char *path);
CT_API ct_program *ct_program_load_on(const char *path, ct_device *device);

/* Outputs stay valid. NULL is ignored. */
CT_API void ct_program_free(ct_program *program);

/* Runs once, and stores one reference per output, or NULLs on failure. An input may have any
 * strides and be on any device, and is written if the saved function wrote it.
 *
 * A run that fails, is cancelled or passes a cap leaves the state and the inputs exactly as they
 * were. Only if the allocator or the device itself fails may some of the state have been updated.
 */
CT_API ct_status ct_program_run(ct_program *program, ct_tensor *const *inputs, int input_count,
                                ct_tensor **outputs, int output_count);

/* Writes the program with its present state. An old file stays whole until the new one is. */
CT_API ct_status ct_program_save(ct_program *program, const char *path);

CT_API ct_device *ct_program_device(const ct_program *program);

/* ---- What it takes, gives and holds ---- */

typedef enum ct_program_list {
    CT_PROGRAM_INPUTS = 0,
    CT_PROGRAM_OUTPUTS = 1,
    CT_PROGRAM_STATE = 2,
    CT_PROGRAM_LEARNING_RATES = 3, /* one for each group of parameters that it updates */
} ct_program_list;

/* The program owns it, and later versions may add fields at its end. */
typedef struct ct_program_entry {
    const char *name;
    ct_dtype dtype;
    int rank;
    const int64_t *shape;
} ct_program_entry;

/* -1 on failure. These two may be called during a run. */
CT_API int ct_program_count(const ct_program *program, ct_program_list list);

/* It lasts until ct_program_free. */
CT_API const ct_program_entry *ct_program_entry_at(const ct_program *program, ct_program_list list,
                                                   int index);

/* A copy of the state of this name. */
CT_API ct_tensor *ct_program_get_state(ct_program *program, const char *name);

/* Copies `value` in. The shape must agree; the dtype and the device need not. */
CT_API ct_status ct_program_set_state(ct_program *program, const char *name, ct_tensor *value);

/* A NULL name stands for the first learning rate when reading, and for all when setting. Reading
 * gives NaN on failure. */
CT_API double ct_program_get_lr(ct_program *program, const char *name);
CT_API ct_status ct_program_set_lr(ct_program *program, const char *name, double lr);

/* ---- Keeping a run in hand ---- */

/* Makes a run fail with CT_ERROR_INTERRUPTED at its start or at the next trip of a loop. If the
 * present run has no trip left, that is the next run. Any thread or signal handler may call it. */
CT_API void ct_program_cancel(ct_program *program);

/* Makes a run fail with CT_ERROR_LIMIT if its loops would make more than `trips` trips in all, or
 * if it would need more than `bytes` beside the state. 0 means no cap, which is the default. */
CT_API ct_status ct_program_set_limits(ct_program *program, int64_t trips, size_t bytes);

/* Takes what this program prints. With NULL, the default, that goes where ct_print's lines do. */
CT_API ct_status ct_program_set_print_sink(ct_program *program, ct_print_sink *sink, void *context);

/* ---- Saving a function that was compiled in C ---- */

/* Names, in UTF-8, for what the function takes, gives and reaches. What has none gets a number. */
typedef struct ct_program_names {
    size_t size;
    const char *const *inputs;  /* one for each argument, or NULL */
    const char *const *outputs; /* one for each output, or NULL */
    ct_module *module;          /* whose tensors keep their names, or NULL */
    const char *const *state_names;
    ct_tensor *const *state;
    int state_count;
    /* Their state is saved in any case. Listing them names it, and gives the learning rates. */
    ct_optimizer *const *optimizers;
    int optimizer_count;
} ct_program_names;

CT_API void ct_program_names_init(ct_program_names *names, size_t size);

/* Traces the function for arguments like `args`, and writes it with every tensor that it reaches.
 * It runs no step and changes no tensor. */
CT_API ct_status ct_compiled_save(ct_compiled *compiled, const char *path, ct_tensor *const *args,
                                  const ct_program_names *names);

#ifdef __cplusplus
}
#endif
#endif
