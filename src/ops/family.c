#include "ops/family.h"

#include "base/memory.h"

ct_status cti_require_float(const char *role, const ct_tensor *tensor) {
    if (cti_is_float(tensor->layout.dtype))
        return CT_OK;
    return cti_fail(CT_ERROR_DTYPE, "%s must have a floating point dtype, not %s", role,
                    CTI_DTYPE(tensor));
}

ct_status cti_require_dtype(const char *role, const ct_tensor *tensor, ct_dtype dtype) {
    if (tensor->layout.dtype == dtype)
        return CT_OK;
    return cti_fail(CT_ERROR_DTYPE, "%s must be %s, but it is %s", role, ct_dtype_name(dtype),
                    CTI_DTYPE(tensor));
}

ct_status cti_require_least_rank(const ct_tensor *input, int least) {
    if (input->layout.rank >= least)
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE, "the input must have at least %d dimensions, but it is %s",
                    least, CTI_SHAPE(input));
}

ct_status cti_require_shape(const char *role, const ct_tensor *tensor, int rank,
                            const int64_t *shape) {
    bool matches = tensor->layout.rank == rank;
    for (int axis = 0; axis < rank && matches; axis++)
        matches = tensor->layout.shape[axis] == shape[axis];
    if (matches)
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE, "%s must have the shape %s, but it is %s", role,
                    cti_shape_text(rank, shape).text, CTI_SHAPE(tensor));
}

ct_status cti_require_pair(const char *role, const cti_arg *arg, int64_t least) {
    bool valid = arg->count == 1 || arg->count == 2;
    for (int i = 0; i < arg->count && valid; i++)
        valid = arg->ints[i] >= least && arg->ints[i] <= INT32_MAX;
    if (valid)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "%s must be one or two integers from %" PRId64 " to %d, not %s",
                    role, least, INT32_MAX, cti_shape_text(arg->count, arg->ints).text);
}

ct_tensor *cti_widen(ct_tensor *x) {
    return x && cti_is_half(x->layout.dtype) ? ct_to(x, CT_FLOAT32) : x;
}

ct_tensor *cti_widest(ct_tensor *x) {
    bool is_limited = x && x->device != CTI_CPU && cti_devices[x->device]->lacks_float64;
    return is_limited ? cti_widen(x) : ct_to(x, CT_FLOAT64);
}

ct_tensor *cti_broadcast_zeros(const ct_tensor *like) {
    return like ? ct_expand(ct_zeros(like->layout.dtype, 0, NULL), CTI_SHAPE_OF(like)) : NULL;
}

ct_tensor *cti_zero_grad(cti_vjp *vjp) {
    return cti_broadcast_zeros(vjp->args[vjp->arg].tensor);
}

ct_tensor *cti_same_grad(cti_vjp *vjp) {
    return vjp->grad;
}

ct_tensor *cti_along_axis(ct_tensor *vector, int axis, int rank) {
    if (!vector)
        return NULL;
    int64_t shape[CT_MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = i == axis ? vector->numel : 1;
    return ct_view(vector, rank, shape);
}

ct_tensor *cti_sum_to_shape(ct_tensor *x, int rank, const int64_t *shape) {
    cti_layout target;
    if (!x || cti_layout_init(&target, x->layout.dtype, rank, shape) != CT_OK)
        return NULL;
    if (!cti_broadcasts_to(&target, CTI_SHAPE_OF(x)))
        return cti_fail_null(CT_ERROR_SHAPE, "%s cannot be summed to the shape %s", CTI_SHAPE(x),
                             cti_shape_text(rank, shape).text);
    int added = x->layout.rank - rank, count = 0;
    int64_t dims[CT_MAX_RANK];
    for (int axis = 0; axis < x->layout.rank; axis++)
        if (axis < added || shape[axis - added] != x->layout.shape[axis])
            dims[count++] = axis;
    if (count == 0)
        return x;
    ct_tensor *sum = ct_sum(x, dims, count, count > added);
    return count > added && added > 0 ? ct_reshape(sum, rank, shape) : sum;
}

ct_status cti_list_append(cti_tensor_list *list, ct_tensor *tensor) {
    if (!tensor)
        return cti_failed();
    CTI_TRY(cti_reserve(&list->items, &list->capacity, list->count + 1, sizeof(ct_tensor *)));
    list->items[list->count++] = tensor;
    return CT_OK;
}

ct_status cti_length_along(const ct_tensor *x, int64_t dim, int64_t *length) {
    int axis;
    if (x->layout.rank == 0)
        return cti_fail(CT_ERROR_INDEX, "the tensor has no dimensions");
    CTI_TRY(cti_wrap_axis(dim, x->layout.rank, &axis));
    *length = x->layout.shape[axis];
    return CT_OK;
}
