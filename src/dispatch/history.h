/* A tensor's place on the tape, and how views and writes change it.
 *
 * A view shares its history with its base. A write through either gives the base a new node and
 * raises its epoch, and each view then derives its own node from the base's when it is next used.
 */
#ifndef COTAN_DISPATCH_HISTORY_H
#define COTAN_DISPATCH_HISTORY_H

#include "dispatch/tape.h"

/* The tensor that holds the history of `tensor`'s memory. A base that was rebound no longer does.
 */
static inline ct_tensor *cti_root(ct_tensor *tensor) {
    return tensor->base && tensor->base->storage == tensor->storage ? tensor->base : tensor;
}

ct_status cti_rederive_view(ct_tensor *view);

/* Call it before reading `tensor->node`. Several threads may, on one tensor. */
static inline ct_status cti_refresh_history(ct_tensor *tensor) {
    return tensor->base && __atomic_load_n(&tensor->epoch, __ATOMIC_ACQUIRE) != tensor->base->epoch
               ? cti_rederive_view(tensor)
               : CT_OK;
}

/* cti_check_tensor, then cti_refresh_history. */
ct_status cti_check_and_refresh(const char *function, ct_tensor *tensor);

/* Takes over the reference to `node`, which may be NULL. */
void cti_set_history(ct_tensor *tensor, cti_node *node, int output);

static inline cti_node *cti_slot_of(const ct_tensor *tensor) {
    return tensor->grad_slot ? (cti_node *)((char *)tensor->grad_slot - offsetof(cti_node, owner))
                             : NULL;
}

/* The leaf node that holds the tensor's `.grad`, made if need be. NULL on failure. */
cti_node *cti_grad_slot(ct_tensor *tensor);

/* The same for a tensor that other threads may be reading. */
cti_node *cti_shared_grad_slot(ct_tensor *tensor);

/* `grad` is borrowed, and may be NULL. */
void cti_replace_grad(cti_node *slot, ct_tensor *grad);

/* The same as a change that a trace follows, to a gradient that exists where `defined` holds. */
ct_status cti_set_grad(cti_node *slot, ct_tensor *grad, cti_flag defined);

/* A view of `source` with no node yet, as a reference that no scope owns. */
ct_tensor *cti_new_view(ct_tensor *source, const cti_layout *layout);

/* Another tensor for the same memory and history, as a reference that no scope owns. */
ct_tensor *cti_alias(ct_tensor *tensor);

/* The same memory as output `output` of `node`, or with no history if that is NULL. It has no base,
 * and is a reference that no scope owns. */
ct_tensor *cti_with_history(ct_tensor *tensor, cti_node *node, int output);

/* A write's change of history, made ready beforehand so that nothing can fail after the write. */
typedef struct cti_rewrite {
    ct_tensor *root; /* NULL if the history stays */
    cti_node *node;
    int output;
} cti_rewrite;

/* For giving `target` the value that is output `output` of `node`, whose reference this takes. With
 * `links_old_value`, the old history stays linked even if all is overwritten, and gets zeros. */
ct_status cti_prepare_rewrite(cti_rewrite *rewrite, ct_tensor *target, cti_node *node, int output,
                              bool links_old_value);
void cti_commit_rewrite(const cti_rewrite *rewrite);

#endif
