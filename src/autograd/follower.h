/* Lets a later layer take the gradients of some leaves while a pass goes on, and say what their
 * `.grad` becomes. Only passes that add to leaves have a follower. */
#ifndef COTAN_AUTOGRAD_FOLLOWER_H
#define COTAN_AUTOGRAD_FOLLOWER_H

#include "autograd/plan.h"

/* The whole of a leaf's `.grad`, with what it held before. */
typedef struct cti_total {
    cti_node *slot;
    ct_tensor *grad;
    cti_flag defined;
} cti_total;

typedef struct cti_follower {
    /* Comes before the rule of the visit at `place` in the plan's order. */
    ct_status (*advance)(struct cti_follower *follower, size_t place);
    /* Comes after the last rule, and sets `totals`, whose tensors belong to the open scope. */
    ct_status (*finish)(struct cti_follower *follower);
    void (*release)(struct cti_follower *follower);
    cti_total *totals;
    int total_count;
} cti_follower;

/* Sets the plan's follower, if it is to have one. */
typedef ct_status cti_follower_finder(cti_plan *plan);

extern _Atomic(cti_follower_finder *) cti_find_follower;

#endif
