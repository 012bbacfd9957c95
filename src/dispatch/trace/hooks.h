/* Where the eager code hands over to the tracer. Call these only while cti_tracing(). */
#ifndef COTAN_DISPATCH_TRACE_HOOKS_H
#define COTAN_DISPATCH_TRACE_HOOKS_H

#include "dispatch/control.h"
#include "dispatch/tape.h"
#include "tensor/tracing.h"

/* In place of running them. */
ct_status cti_trace_loop(const char *name, const cti_loop *loop, ct_tensor *const *inputs,
                         ct_tensor *const *outputs);
ct_status cti_trace_kernel(cti_op *op, const cti_arg *args, int count, ct_tensor *const *outputs);

/* Whether the graph is to have this op's decomposition, although there may be a kernel. */
bool cti_trace_decomposes(const cti_op *op, const cti_arg *args, int count);

/* In place of raising the storage's version, and of moving what the tape saved from it. */
void cti_trace_write_count(const ct_tensor *tensor);
ct_status cti_trace_assignment(ct_tensor *target);

/* A storage that keeps the tensor's present value, for the tape. It is borrowed. */
cti_storage *cti_trace_saved_storage(ct_tensor *tensor);

/* Gives a new node its place in the trace. For a leaf, `birth` is that of its tensor. */
void cti_trace_node(cti_node *node, uint32_t birth);

/* Before a change to the tensor's history, to its storage or layout, or to a stale view's node. */
ct_status cti_trace_history_change(ct_tensor *tensor);
ct_status cti_trace_binding_change(ct_tensor *tensor);
ct_status cti_trace_rederivation(ct_tensor *view);

/* Before the tensor itself changes, as by detach_. On some paths, another may be the same object.
 */
ct_status cti_trace_own_change(ct_tensor *tensor);

/* Whenever requires_grad is set, even to what it is. */
void cti_trace_flag_setting(ct_tensor *tensor);

/* Before `.grad` is read, and before it is replaced or its flag changes. */
void cti_trace_grad_read(ct_tensor *tensor);
ct_status cti_trace_slot_read(cti_node *slot);
ct_status cti_trace_slot_change(cti_node *slot);

/* Fails if it depends on the path taken whose `.grad` this tensor has. */
ct_status cti_trace_grad_owner(ct_tensor *tensor);

/* For code that goes on only if the tensor has a gradient, which may depend on the path taken. */
ct_status cti_trace_require_grad(ct_tensor *tensor);

/* Before anything that depends on where in its storage the tensor lies. True if the trace does not
 * know that, and so will be done again. */
bool cti_trace_whole_storage(ct_tensor *tensor);

/* For a copy that would be a view of `source` in eager mode. */
ct_status cti_trace_false_view(ct_tensor *copy, ct_tensor *source);

/* For a call that has no way to fail: makes the trace fail at its end, unless `status` is CT_OK. */
void cti_trace_outcome(ct_status status);

#endif
