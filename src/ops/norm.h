/* Norms that other parts build on. They run in the open scope. */
#ifndef COTAN_OPS_NORM_H
#define COTAN_OPS_NORM_H

#include "ir/arg.h"

/* ct_l2_normalize over any `int[] dim`. */
ct_tensor *cti_l2_normalize(ct_tensor *x, cti_arg dim, double eps, ct_tensor **norm);

/* A float64 vector with each tensor's p-norm, for p > 0. It has no history. */
ct_tensor *cti_tensor_norms(ct_tensor *const *tensors, int count, double p);

#endif
