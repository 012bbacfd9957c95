/* Walks the tape. */
#ifndef COTAN_AUTOGRAD_ENGINE_H
#define COTAN_AUTOGRAD_ENGINE_H

#include "autograd/plan.h"

/* Runs a planned pass. Afterwards the wanted visits hold their gradients. Each of `cotangents` has
 * the shape of its output. The caller has set grad mode to `create_graph`. */
ct_status cti_run_pass(cti_plan *plan, ct_tensor *const *outputs, ct_tensor *const *cotangents,
                       int count, bool retain_graph);

/* Adds `grad` to what the visit has for `input`, after undoing broadcasting and promotion. It runs
 * in the open scope. */
ct_status cti_deliver(cti_visit *receiver, const ct_tensor *input, ct_tensor *grad);

/* Whether nothing but this one reference can see the tensor's memory. */
bool cti_is_private(const ct_tensor *tensor);

struct ct_pullback {
    const cti_plan *plan;
    const cti_visit *visit;
    /* Owned, and in the order of the node's values: the inputs' gradients, then the outputs'
     * gradients and the saved tensors that were handed out. */
    ct_tensor **tensors;
};

/* Runs the rule of a CTI_NODE_CUSTOM. */
ct_status cti_run_custom_rule(const cti_plan *plan, const cti_visit *visit);

#endif
