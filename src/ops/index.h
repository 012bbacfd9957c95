/* The indexing primitives, for subscripts. They run in the open scope. */
#ifndef COTAN_OPS_INDEX_H
#define COTAN_OPS_INDEX_H

#include "ir/arg.h"

/* `indices` is a list of int64 tensors for consecutive axes from `axis`. They may be negative. */
ct_tensor *cti_take_indexed(ct_tensor *x, cti_arg indices, int axis);

/* `values` is broadcast to the shape that cti_take_indexed gives, and has the dtype of `x`. */
ct_status cti_put_indexed_(ct_tensor *x, cti_arg indices, int axis, ct_tensor *values,
                           bool accumulate);

#endif
