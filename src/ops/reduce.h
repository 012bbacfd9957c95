/* What ops along axes share. `dim` is an `int[]? dim` argument. These run in the open scope. */
#ifndef COTAN_OPS_REDUCE_H
#define COTAN_OPS_REDUCE_H

#include "ir/arg.h"

/* Checks `dim`, and gives the row-major layout of reducing `x` over it. */
ct_status cti_reduced_layout(const ct_tensor *x, const cti_arg *dim, bool keepdim, ct_dtype dtype,
                             cti_layout *output);

/* The elements that go into each result. */
int64_t cti_reduced_count(const ct_tensor *x, const cti_arg *dim);

/* A reduction of `x`, or its gradient, with the reduced axes in place so that it broadcasts. */
ct_tensor *cti_with_axes_kept(ct_tensor *reduced, const ct_tensor *x, const cti_arg *dim);

/* The maximum with its axes kept and no history, or `if_empty` where there are no elements. */
ct_tensor *cti_peak(ct_tensor *x, const cti_arg *dim, double if_empty);

/* What to divide `x` by before taking powers: its greatest magnitude, as cti_peak gives it, or 1
 * where that is 0 or not finite. */
ct_tensor *cti_scale_along(ct_tensor *x, const cti_arg *dim);

/* At most 1 / growth. Scaling by it is exact, and keeps a sum or a norm from overflowing. */
double cti_power_of_two_against(double growth);

/* Shares `grad`, which has its axes kept, among the elements of `x` that equal `extreme` or are
 * NaN. */
ct_tensor *cti_share_among_extremes(ct_tensor *grad, ct_tensor *x, ct_tensor *extreme,
                                    const cti_arg *dim);

#endif
