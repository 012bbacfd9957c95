/* Primitives in terms of elementwise ops, reductions, matmul and indexing, for a device that lacks
 * their kernels. Each is the `lower` of the op of its name, and follows ir/kernel.h. */
#ifndef COTAN_OPS_LOWERED_LOWERED_H
#define COTAN_OPS_LOWERED_LOWERED_H

#include "ir/op.h"

cti_lowering_fn cti_lower_convolution, cti_lower_convolution_input_grad,
    cti_lower_convolution_weight_grad, cti_lower_max_pool, cti_lower_avg_pool,
    cti_lower_avg_pool_backward, cti_lower_adaptive_avg_pool, cti_lower_adaptive_avg_pool_backward;

cti_lowering_fn cti_lower_cumulative_sum, cti_lower_linear_scan, cti_lower_running_extreme,
    cti_lower_fold_at, cti_lower_pick_categories;

cti_lowering_fn cti_lower_arg_extreme, cti_lower_sort_order, cti_lower_nonzero_positions,
    cti_lower_sorted_places;

cti_lowering_fn cti_lower_next_key, cti_lower_random_uniform, cti_lower_random_normal,
    cti_lower_random_integers, cti_lower_random_mask;

cti_lowering_fn cti_lower_asinh, cti_lower_acosh, cti_lower_hypot, cti_lower_gcd, cti_lower_lgamma,
    cti_lower_polygamma, cti_lower_zeta, cti_lower_erfcx, cti_lower_erfinv, cti_lower_ndtri,
    cti_lower_log_ndtr, cti_lower_bessel_i, cti_lower_scaled_bessel_i;

#endif
