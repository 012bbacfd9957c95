/* The indexing primitives, and what the ops over them share. They run in the open scope. */
#ifndef COTAN_OPS_INDEX_H
#define COTAN_OPS_INDEX_H

#include "ir/arg.h"

/* `indices` is a list of int64 tensors for consecutive axes from `axis`. They may be negative. */
ct_tensor *cti_take_indexed(ct_tensor *x, cti_arg indices, int axis);

/* `values` is broadcast to the shape that cti_take_indexed gives, and has the dtype of `x`. */
ct_status cti_put_indexed_(ct_tensor *x, cti_arg indices, int axis, ct_tensor *values,
                           bool accumulate);

/* An integer tensor as int64. `role` is for the message about any other. */
ct_tensor *cti_as_positions(const char *role, ct_tensor *index);

/* For the arguments (input, dim, index): the index as an int64 vector. It stores the axis. */
ct_tensor *cti_index_vector(const cti_arg *args, int *axis);

/* The part of a scatter's source that has the shape of the index. Rank 0 counts as a vector. */
ct_tensor *cti_leading_corner(ct_tensor *source, ct_tensor *index);

#endif
