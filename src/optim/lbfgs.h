/* One L-BFGS step over state that the caller holds: ct_lbfgs's, or a binding's. */
#ifndef COTAN_OPTIM_LBFGS_H
#define COTAN_OPTIM_LBFGS_H

#include <cotan/optim.h>

/* What one iteration has taught about the curvature. */
typedef struct cti_secant {
    ct_tensor *move, *change; /* of the parameters, and of the gradient */
    double weight;            /* 1 over their dot product */
    double share;             /* scratch, for working out a direction */
} cti_secant;

/* It starts as zeros. The tensors are vectors of all the parameters' elements, as references that
 * no scope owns. They are replaced and never written, so they may be shared. */
typedef struct cti_lbfgs_state {
    int64_t iterations, evaluations;
    ct_tensor *direction, *gradient; /* the latest iteration's, and that of where it started */
    double length, loss;             /* its step along `direction`, and the loss where it started */
    double scale;                    /* the first guess at the inverse Hessian */
    cti_secant *secants;             /* oldest first */
    size_t count, capacity;
} cti_lbfgs_state;

/* Takes references of its own. */
ct_status cti_lbfgs_remember(cti_lbfgs_state *state, ct_tensor *move, ct_tensor *change,
                             double weight);

void cti_lbfgs_clear(cti_lbfgs_state *state);

ct_status cti_check_lbfgs_options(const ct_lbfgs_options *options);

/* As ct_lbfgs_step, but the closure is called just as it is. */
ct_status cti_lbfgs_step(ct_tensor *const *params, int count, const ct_lbfgs_options *options,
                         cti_lbfgs_state *state, ct_closure *closure, void *context);

#endif
