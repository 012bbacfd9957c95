/* What branches and loops share: reading the state at a region's end, and making one of several. */
#ifndef COTAN_DISPATCH_TRACE_MERGE_H
#define COTAN_DISPATCH_TRACE_MERGE_H

#include "dispatch/trace/trace.h"

/* A tensor or a cell, as it was at one time. Everything is NULL for one that is absent. */
typedef struct cti_held {
    ct_tensor *tensor; /* only to compare with */
    ct_tensor *shell;  /* its layout and history */
    cti_symbol *symbol;
    cti_ssa *value;   /* may be stale, or NULL for memory that was never written */
    cti_flag defined; /* of a gradient */
} cti_held;

/* `tensor` may be NULL. */
ct_status cti_hold(cti_trace *trace, ct_tensor *tensor, cti_held *held);
ct_status cti_hold_cell(cti_trace *trace, cti_cell cell, cti_held *held);

/* Gives the cell what a region has made of it: `value`, the history of `tensor`, or `tensor` and
 * `defined`, by its kind. */
ct_status cti_set_cell(cti_trace *trace, cti_cell cell, cti_ssa *value, ct_tensor *tensor,
                       cti_flag defined);

/* Fails unless the two have one shape and dtype. */
ct_status cti_check_alike(const cti_layout *a, const cti_layout *b);

/* Changes `device` to the one for a tensor that is there on some paths, and is `other` on the rest.
 * One of rank 0 on the CPU goes with any device, as it does in an op. */
ct_status cti_merge_device(int *device, const ct_tensor *other);

/* Fails if a region has turned a tensor into a leaf, or a leaf into something else. */
ct_status cti_check_history_merges(const cti_held *a, const cti_held *b);

/* What was held, as a whole value of a dense `layout` that the current region can see. What is
 * absent or stale gives NULL, or with `as_zeros` an absent one gives zeros. */
ct_status cti_whole_value(cti_trace *trace, const cti_held *held, const cti_layout *layout,
                          int device, bool as_zeros, cti_ssa **value);

/* The truth of a tensor with one element, on the CPU. NULL on failure. */
cti_ssa *cti_condition_value(cti_trace *trace, ct_tensor *condition);

/* A node where paths meet. The shells may be NULL. */
cti_node *cti_meeting_node(cti_node_kind kind, ct_tensor *first, ct_tensor *second);

static inline cti_node *cti_held_node(const cti_held *held) {
    return held->shell ? cti_node_of(held->shell) : NULL;
}

static inline bool cti_may_be_leaf(const cti_node *node) {
    return node && (node->kind == CTI_NODE_LEAF || (cti_is_meeting(node) && node->may_be_leaf));
}

static inline cti_ssa cti_type_of(const cti_layout *layout, int device) {
    return (cti_ssa){.dtype = layout->dtype,
                     .count = cti_product(layout->shape, layout->rank),
                     .device = device};
}

/* ---- branch.c ---- */

cti_branch *cti_if_flag(cti_flag flag);

/* cti_if_end for gradients: an absent one is zeros, and none is an alias of another. */
ct_status cti_if_end_gradients(cti_branch *branch, ct_tensor *const *if_true,
                               ct_tensor *const *if_false, int count, ct_tensor **results);

#endif
