/* Applying an op: checking it, running it, and recording it on the tape.
 *
 * `args` has an entry for every parameter of the op's signature. Results are references that no
 * scope owns, and may be to an argument itself, as with `contiguous`. */
#ifndef COTAN_DISPATCH_DISPATCH_H
#define COTAN_DISPATCH_DISPATCH_H

#include "ir/op.h"

/* Stores cti_output_count(op) results. */
ct_status cti_apply(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs);

/* For an op with `decompose_list`. Free the list with cti_tensor_list_free. */
ct_status cti_apply_list(cti_op *op, const cti_arg *args, int count, cti_tensor_list *outputs);

/* Ends the references in a list from cti_apply_list, and frees it. */
void cti_tensor_list_free(cti_tensor_list *list);

/* The in-place form: the result goes into argument 0. For a view op, that tensor becomes the view.
 */
ct_status cti_apply_in_place(cti_op *op, const cti_arg *args, int count);

/* `out=`: the results go into `outs`, history included, even into a leaf that requires grad. One
 * with another shape gets new storage, unless it is a view. */
ct_status cti_apply_out(cti_op *op, const cti_arg *args, int count, ct_tensor *const *outs);

/* Called around each kernel that may take long, so that a binding can let other threads run. Only
 * memory is allocated and freed in between. `leave` is given what `enter` returned. */
void cti_set_long_kernel_hooks(void *(*enter)(void), void (*leave)(void *));

/* Tensor.data: the same memory with no history, whose writes the tape does not notice. */
ct_tensor *cti_untracked_alias(ct_tensor *tensor);

/* Assigning to Tensor.data: `tensor` keeps its history, and views what `source` views. */
ct_status cti_set_data(ct_tensor *tensor, ct_tensor *source);

/* Tensor.detach_: forgets the history. */
ct_status cti_detach_in_place(ct_tensor *tensor);

/* The op or rule that made the tensor, for `grad_fn`, or NULL for a leaf. */
const char *cti_history_name(ct_tensor *tensor);

/* The tensor's `.grad`, borrowed, or NULL. */
ct_tensor *cti_grad_of(const ct_tensor *tensor);

#endif
