/* One trace of a function, compiled: its guards on tensors, its graph, and what a call does to the
 * tensors around it. ct_compiled is a cache of these, and so is a binding's compiled function. */
#ifndef COTAN_COMPILER_PROGRAM_H
#define COTAN_COMPILER_PROGRAM_H

#include "compiler/executable.h"
#include <cotan/graph.h>

typedef struct cti_program cti_program;

/* Appends references that no scope owns, with cti_reserve. The list is freed on failure too. */
typedef ct_status cti_traced_function(void *context, ct_tensor *const *args,
                                      cti_tensor_list *outputs);

/* Calls `function` on stand-ins for `args`, and changes no tensor. It calls it again if an argument
 * turns out to be reached by another way too, and then passes that argument itself. NULL on
 * failure.
 */
cti_program *cti_program_trace(cti_traced_function *function, void *context, ct_tensor *const *args,
                               int count, const ct_compile_options *options);

/* The function of `compiled`, which is its context, with its counts and options. */
cti_traced_function *cti_compiled_function(const ct_compiled *compiled, int *arg_count,
                                           int *output_count, ct_compile_options *options);

cti_program *cti_program_ref(cti_program *program);

/* NULL is ignored. */
void cti_program_unref(cti_program *program);

/* NULL if the program can run on these arguments now. Otherwise what changed, such as "the shape",
 * and in `arg` the position of the argument, or -1 if it is none of them. It sets no error. */
const char *cti_program_mismatch(const cti_program *program, ct_tensor *const *args, int *arg);

int cti_program_output_count(const cti_program *program);

/* For arguments without a mismatch. It stores references that no scope owns; an output that the
 * function merely passed on is that same tensor. It calls the long-kernel hooks around long runs.
 */
ct_status cti_program_run(cti_program *program, ct_tensor *const *args, ct_tensor **outputs);

/* From now on, reads `replacement` wherever the function reached `captured` other than as an
 * argument. The guards then apply to it. Call it while the program does not run. */
void cti_program_recapture(cti_program *program, const ct_tensor *captured, ct_tensor *replacement);

const cti_executable *cti_program_executable(const cti_program *program);

/* Differentiating a compiled call traces its backward pass on first use. Where that calls custom
 * rules, a binding can watch what they read, as it does for the function itself. */
typedef struct cti_rule_watch {
    void *(*begin)(void);                            /* NULL on failure */
    ct_status (*end)(void *watch, ct_status traced); /* gives the status to go on with */
    bool (*still_holds)(void *watch, cti_program *backward);
    void (*release)(void *watch);
} cti_rule_watch;

void cti_set_rule_watch(const cti_rule_watch *watch);

/* ---- A graph that is built by hand, with no function to call ---- */

typedef struct cti_draft cti_draft;

cti_draft *cti_draft_new(void);

/* Ops between these go to the draft, which may be entered again. Entering fails while tracing. */
ct_status cti_draft_enter(cti_draft *draft);
void cti_draft_leave(cti_draft *draft);

/* Inside the draft: the next argument, row-major and on the default device, as a reference that no
 * scope owns. */
ct_tensor *cti_draft_input(cti_draft *draft, ct_dtype dtype, int rank, const int64_t *shape);

/* Outside the draft: a program for what it holds so far, whose outputs have no history. It works on
 * `device`, wherever its inputs and outputs are. */
cti_program *cti_draft_program(cti_draft *draft, ct_tensor *const *outputs, int count, int device);

/* Outside the draft. NULL is ignored. */
void cti_draft_free(cti_draft *draft);

#endif
