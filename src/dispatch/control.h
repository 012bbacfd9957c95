/* What a front end calls while it traces: regions, effects and run-time numbers.
 *
 * Regions follow, by themselves, what the traced code does to tensors: writes, histories and
 * `.grad`. The caller follows only its own variables. Results are references that no scope owns. */
#ifndef COTAN_DISPATCH_CONTROL_H
#define COTAN_DISPATCH_CONTROL_H

#include "base/text.h"
#include "ir/graph.h"

/* Makes a tensor from outside the trace an input of the graph, with guards on its layout and its
 * gradient settings. Ops do this themselves; call it where only such facts are read. */
ct_status cti_capture(ct_tensor *tensor);

/* True if the tensor was made during this trace, so that it means nothing after it. */
bool cti_is_traced(const ct_tensor *tensor);

/* Between these, ops really run, on tensors from outside. Pass on what the first returns. */
void *cti_pause_tracing(void);
void cti_resume_tracing(void *paused);

/* The value of a float64, int64 or bool tensor of rank 0, as a weak tensor with no history. */
ct_tensor *cti_as_weak(ct_tensor *number);

/* Has each run call `effect` at this point, with tensors that print as these would. The trace takes
 * `effect` over, on failure too. The tensors that it gets are its own, and it may keep them. */
ct_status cti_trace_effect(cti_effect *effect, ct_tensor *const *tensors, int count);

/* Adds an effect that `communicates`, which has to last as long as the trace's family. It reads the
 * tensors, or `fills` them, which are then new and on the CPU. */
ct_status cti_trace_communication(cti_effect *effect, ct_tensor *const *tensors, int count,
                                  bool fills);

/* For a refusal that only a run can make: `locate` adds `message` to `out`, with the place in the
 * user's code that is being traced. */
void cti_set_locator(void (*locate)(cti_buffer *out, const char *message));

/* ---- if: begin, trace the true side, else, trace the false side, end ---- */

typedef struct cti_branch cti_branch;

/* NULL on failure. */
cti_branch *cti_if_begin(ct_tensor *condition);

void cti_if_else(cti_branch *branch);

/* Merges pairs of one shape and dtype, each tensor as it was at the end of its side. One of a pair
 * may be NULL, where the caller will not use the result on that path. A result that may share
 * memory with other tensors fails if it is read after a write to one of them, and so do they after
 * a write to it. It ends the branch, on failure too. */
ct_status cti_if_end(cti_branch *branch, ct_tensor *const *if_true, ct_tensor *const *if_false,
                     int count, ct_tensor **results);

/* In place of cti_if_end, on either side: undoes all that was traced since cti_if_begin. */
void cti_if_abandon(cti_branch *branch);

/* ---- while: begin, then passes until one is kept, then free ----
 *
 * A pass traces the body and then the condition. One that finds more to carry is undone, and the
 * next carries that too. */

typedef struct cti_repeat cti_repeat;

/* `condition` decides the first trip. NULL on failure. */
cti_repeat *cti_while_begin(ct_tensor *condition);

/* Starts a pass, and stores the carried variables as the body sees them. `likes` has a tensor with
 * the shape and dtype of each, which may come from an undone pass. An entry of `initial` is NULL
 * where the caller will not use the variable before a trip has set it. From pass to pass, a
 * variable keeps its position. On failure no pass is open. */
ct_status cti_while_pass(cti_repeat *repeat, ct_tensor *const *initial, ct_tensor *const *likes,
                         int count, ct_tensor **carried);

/* Ends the pass, on failure too. If it is kept, `results` has the variables after the loop. */
ct_status cti_while_end_pass(cti_repeat *repeat, ct_tensor *condition, ct_tensor *const *next,
                             ct_tensor **results, bool *is_kept);

/* Undoes the open pass, when the caller has found more to carry. */
void cti_while_undo_pass(cti_repeat *repeat);

/* Always call it. It undoes a pass that is still open. */
void cti_while_free(cti_repeat *repeat);

#endif
