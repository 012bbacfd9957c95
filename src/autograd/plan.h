/* The order in which a backward pass visits the tape. */
#ifndef COTAN_AUTOGRAD_PLAN_H
#define COTAN_AUTOGRAD_PLAN_H

#include "dispatch/tape.h"

typedef struct cti_visit {
    cti_node *node;
    const ct_tensor *sample; /* some tensor that has this node, for a leaf's layout */
    ct_tensor **grads;       /* per output, as added up so far; owned */
    /* While tracing: see regions.h. */
    struct cti_traced_pass *pass;
    cti_flag *defined;
    int waiting;     /* on later nodes, while the order is worked out */
    bool is_barrier; /* the pass does not go past it */
    bool is_wanted;  /* its gradients are a result */
    bool leads_on;   /* one of its inputs is wanted or leads on */
} cti_visit;

typedef struct cti_plan {
    cti_visit *visits;
    size_t count, capacity;
    size_t root_count; /* the first visits, whose nodes the plan keeps alive */
    cti_visit **order; /* every node before those that made its inputs, and else latest first */
    uint32_t *table;   /* hashes a node to 1 + the index of its visit */
    size_t table_size;
    ct_tensor **grads;
    size_t grad_count;
    bool is_traced;
    bool retains_graph; /* once it runs */
    struct cti_traced_pass *pass;
    struct cti_follower *follower; /* see follower.h; usually NULL */
} cti_plan;

/* Plans a pass from `outputs` to `inputs`, or to all leaves if `input_count` is 0. The first
 * `barrier_count` inputs are barriers. Call cti_plan_free afterwards, also on failure. */
ct_status cti_plan_pass(cti_plan *plan, ct_tensor *const *outputs, int output_count,
                        ct_tensor *const *inputs, int input_count, int barrier_count);

/* The visit of the tensor's node, or NULL if the pass does not reach it. */
cti_visit *cti_visit_of(const cti_plan *plan, const ct_tensor *tensor);

cti_visit *cti_visit_of_node(const cti_plan *plan, const cti_node *node);

/* The visit that needs the gradient of one of a node's inputs, or NULL. */
static inline cti_visit *cti_receiver(const cti_plan *plan, const cti_node *node, int input) {
    cti_visit *visit = cti_visit_of(plan, node->values[input].tensor);
    return visit && (visit->is_wanted || visit->leads_on) ? visit : NULL;
}

void cti_plan_free(cti_plan *plan);

#endif
