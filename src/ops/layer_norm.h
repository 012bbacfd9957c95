/* What the normalization layers share. These run in the open scope. */
#ifndef COTAN_OPS_LAYER_NORM_H
#define COTAN_OPS_LAYER_NORM_H

#include "ir/arg.h"

/* A tensor brought to mean 0 and variance 1 over some axes, in its computing type. */
typedef struct cti_standardized {
    cti_arg dim;
    ct_tensor *centered, *values;
    ct_tensor *mean, *deviation; /* with their axes kept; the latter is sqrt(variance + eps) */
} cti_standardized;

cti_standardized cti_standardize(ct_tensor *x, cti_arg dim, double eps);

/* The gradient of the tensor, given that of the values. */
ct_tensor *cti_standardize_grad(const cti_standardized *x, ct_tensor *grad);

ct_status cti_check_eps(double eps);

/* A weight, a bias or a statistic has the dtype of `x`, or float32 beside a half type. It may be
 * NULL. */
ct_status cti_check_affine(const char *role, const ct_tensor *factor, const ct_tensor *x,
                           cti_arg shape);

/* x * weight + bias, of which either may be NULL. They are vectors along `axis`. */
ct_tensor *cti_scale_and_shift(ct_tensor *x, ct_tensor *weight, ct_tensor *bias, int axis);

/* The gradient of layer_norm's input, over the last axis and without a weight. */
ct_tensor *cti_rows_grad(ct_tensor *grad, ct_tensor *rows, double eps);

/* Every axis of [batch, channels, ...] but the second, kept in `dims`. */
cti_arg cti_all_but_channels(const ct_tensor *x, int64_t *dims);

#endif
