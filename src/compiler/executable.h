/* A routine, optimized and planned, and ready to run. */
#ifndef COTAN_COMPILER_EXECUTABLE_H
#define COTAN_COMPILER_EXECUTABLE_H

#include "base/text.h"
#include "ir/graph.h"

typedef struct cti_executable cti_executable;

/* What a value with a `stack_depth` is while a graph runs. NULL is an empty one. */
typedef struct cti_stack cti_stack;

/* From any thread. NULL is ignored. */
void cti_stack_unref(cti_stack *stack);

/* It leaves `routine` as it is, and afterwards needs only its effects. Call it while not tracing.
 * NULL on failure. */
cti_executable *cti_executable_new(const cti_routine *routine, bool fuse);

/* The same, with the work moved to a device. Inputs and outputs stay where `routine` has them. */
cti_executable *cti_executable_new_on(const cti_routine *routine, bool fuse, int device);

void cti_executable_free(cti_executable *executable);

/* An input is the address of a value's first element on its device, or a borrowed cti_stack *.
 * Inputs that are written overlap no others. An output is memory for the value, or for a stack a
 * place that starts as NULL and gets a reference on success. Any number of threads may run one
 * executable, and an effect may run it again. */
ct_status cti_execute(cti_executable *executable, void *const *inputs, void **outputs);

/* The optimized routine, which the executable owns. */
const cti_routine *cti_executable_routine(const cti_executable *executable);

typedef struct cti_executable_facts {
    size_t arena_bytes;
    size_t device_bytes;    /* of the arenas on devices */
    size_t most_live_bytes; /* of the arena's values, at any one time */
    bool may_take_long;     /* it has a loop or much work, so a binding should let others run */
} cti_executable_facts;

cti_executable_facts cti_executable_describe(const cti_executable *executable);

/* Has the verifier run on the traced routine and after each pass, for tests. */
void cti_set_verifying(bool verifying);

#endif
