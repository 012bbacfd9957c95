/* What the files of ops share. Each defines its descriptors, their public C functions, and a list
 * of them for the registry. Every function here that returns a tensor runs in the open scope, and
 * passes a NULL tensor on. */
#ifndef COTAN_OPS_FAMILY_H
#define COTAN_OPS_FAMILY_H

#include "base/numbers.h"
#include "dispatch/call.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"
#include <cotan/cotan.h>
#include <inttypes.h>
#include <math.h>

/* Spread an `int[]` argument, or a tensor's shape, over the parameters of a public function. */
#define CTI_DIMS(arg) (arg).ints, (arg).count
#define CTI_SHAPE_OF(tensor) (tensor)->layout.rank, (tensor)->layout.shape

/* Define the public function of an op that takes only tensors. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the * makes a pointer */
#define CTI_UNARY_FUNCTION(name)                                                                   \
    ct_tensor *ct_##name(ct_tensor *x) {                                                           \
        return CTI_CALL(op_##name, CTI_TENSOR(x));                                                 \
    }
#define CTI_BINARY_FUNCTION(name)                                                                  \
    ct_tensor *ct_##name(ct_tensor *a, ct_tensor *b) {                                             \
        return CTI_CALL(op_##name, CTI_TENSOR(a), CTI_TENSOR(b));                                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

static inline cti_arg cti_shape_arg(const ct_tensor *tensor) {
    return CTI_INTS(tensor->layout.shape, tensor->layout.rank);
}

/* A `dtype?` argument, or `otherwise` if it is absent. */
static inline ct_dtype cti_dtype_or(const cti_arg *arg, ct_dtype otherwise) {
    return cti_present(arg) ? (ct_dtype)arg->integer : otherwise;
}

/* The value of a weak tensor, if it is known, for a shortcut. */
static inline bool cti_known_number(const ct_tensor *tensor, double *value) {
    if (!tensor->weak || !cti_has_values(tensor))
        return false;
    *value = cti_load_float(cti_data(tensor), tensor->layout.dtype);
    return true;
}

static inline ct_tensor *cti_times(ct_tensor *x, double factor) {
    return ct_mul(x, ct_scalar(factor));
}

static inline ct_tensor *cti_mt(ct_tensor *matrices) {
    return ct_transpose(matrices, -2, -1);
}

/* As cti_check_tensor, for an operand that may be ct_none(). */
static inline ct_status cti_check_optional(const char *function, const ct_tensor *tensor) {
    return ct_is_none(tensor) ? CT_OK : cti_check_tensor(function, tensor);
}

/* These name the tensor by `role`, such as "weight". */
ct_status cti_require_float(const char *role, const ct_tensor *tensor);
ct_status cti_require_dtype(const char *role, const ct_tensor *tensor, ct_dtype dtype);
ct_status cti_require_shape(const char *role, const ct_tensor *tensor, int rank,
                            const int64_t *shape);

ct_status cti_require_least_rank(const ct_tensor *input, int least);

/* An `int[2]` argument: one or two values, from `least` up to a bound that rules out overflow. */
ct_status cti_require_pair(const char *role, const cti_arg *arg, int64_t least);

/* Half types become float32, so that a composite rounds only once. */
ct_tensor *cti_widen(ct_tensor *x);

/* `x` in float64, for its range or its digits, or in float32 on a device that has no more. */
ct_tensor *cti_widest(ct_tensor *x);

/* Zeros in the shape and dtype of `like`, whose data is not read, as a view of one element. */
ct_tensor *cti_broadcast_zeros(const ct_tensor *like);

/* A new tensor of a dense `layout`, with `value` broadcast into it. */
ct_tensor *cti_filled(const cti_layout *layout, ct_tensor *value);
ct_tensor *cti_filled_on(int device, const cti_layout *layout, ct_tensor *value);

/* The derivative of an op that is constant almost everywhere, and of one that changes no value. */
ct_tensor *cti_zero_grad(cti_vjp *vjp);
ct_tensor *cti_same_grad(cti_vjp *vjp);

/* int64 0, 1, ... count - 1. */
ct_tensor *cti_iota(int64_t count);

/* A view of `vector` that lies along `axis` of `rank` axes, for broadcasting. */
ct_tensor *cti_along_axis(ct_tensor *vector, int axis, int rank);

/* Undoes broadcasting: the sum of `x` over the axes along which `shape` was widened to its own. */
ct_tensor *cti_sum_to_shape(ct_tensor *x, int rank, const int64_t *shape);

/* The size of an axis that has to exist, which at rank 0 none does. */
ct_status cti_length_along(const ct_tensor *x, int64_t dim, int64_t *length);

ct_status cti_list_append(cti_tensor_list *list, ct_tensor *tensor);

#endif
