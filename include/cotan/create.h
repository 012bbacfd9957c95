/* New tensors, copies, and writes into whole tensors. */
#ifndef COTAN_CREATE_H
#define COTAN_CREATE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

CT_API ct_tensor *ct_empty(ct_dtype dtype, int rank, const int64_t *shape);
CT_API ct_tensor *ct_zeros(ct_dtype dtype, int rank, const int64_t *shape);
CT_API ct_tensor *ct_ones(ct_dtype dtype, int rank, const int64_t *shape);
CT_API ct_tensor *ct_full(ct_dtype dtype, int rank, const int64_t *shape, double value);

/* With the shape, the dtype and the order in memory of `like`. */
CT_API ct_tensor *ct_empty_like(ct_tensor *like);
CT_API ct_tensor *ct_zeros_like(ct_tensor *like);
CT_API ct_tensor *ct_ones_like(ct_tensor *like);
CT_API ct_tensor *ct_full_like(ct_tensor *like, double value);

/* start, start + step, ... up to but not including `end`. CT_INT64 truncates all three first. */
CT_API ct_tensor *ct_arange(ct_dtype dtype, double start, double end, double step);

/* `steps` evenly spaced values, both ends included. An integer dtype truncates the ends first. */
CT_API ct_tensor *ct_linspace(ct_dtype dtype, double start, double end, int64_t steps);

/* `base` to the powers that ct_linspace gives. */
CT_API ct_tensor *ct_logspace(ct_dtype dtype, double start, double end, int64_t steps, double base);

CT_API ct_tensor *ct_eye(ct_dtype dtype, int64_t rows, int64_t columns);

/* Always a copy. */
CT_API ct_tensor *ct_clone(ct_tensor *x);

/* These copy only if they must, and otherwise share the memory of `x`. */
CT_API ct_tensor *ct_contiguous(ct_tensor *x);
CT_API ct_tensor *ct_to(ct_tensor *x, ct_dtype dtype);

/* Broadcasts and converts `source`. Gradients flow back into it. */
CT_API ct_status ct_copy_(ct_tensor *x, ct_tensor *source);
CT_API ct_status ct_fill_(ct_tensor *x, double value);
CT_API ct_status ct_zero_(ct_tensor *x);

/* Copies `value` into a parameter or buffer of the same shape and dtype. Every view sees the
 * change, but ops that read the target earlier keep the old value for their backward pass. The
 * target's gradient sums over all of its reads, and none flows into `value`. */
CT_API ct_status ct_assign(ct_tensor *target, ct_tensor *value);

#ifdef __cplusplus
}
#endif
#endif
