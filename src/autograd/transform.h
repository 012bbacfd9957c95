/* The halves of ct_value_and_grad, for a binding that calls the function itself. */
#ifndef COTAN_AUTOGRAD_TRANSFORM_H
#define COTAN_AUTOGRAD_TRANSFORM_H

#include <cotan/autograd.h>

typedef struct cti_differentiation cti_differentiation;

/* Turns grad mode on, and stores in `stand_ins` what to call the function with in place of `args`.
 * They are borrowed until cti_differentiation_end. NULL on failure. */
cti_differentiation *cti_differentiation_begin(ct_tensor *const *args, int arg_count,
                                               ct_tensor *const *params, int param_count,
                                               ct_tensor **stand_ins);

/* Stores one gradient per argument and then per parameter, as references that no scope owns.
 * `cotangents` may be NULL, and each of them ct_none(). Outputs that are not floats are passed
 * over. */
ct_status cti_differentiation_finish(cti_differentiation *run, ct_tensor *const *outputs,
                                     ct_tensor *const *cotangents, int count, ct_tensor **grads);

/* Always call it. It restores grad mode; if that is off, detach the outputs. */
void cti_differentiation_end(cti_differentiation *run);

#endif
