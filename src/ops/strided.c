/* as_strided, the view that stands for any other. */
#include "ops/strided.h"

#include "dispatch/trace/hooks.h"
#include "ops/family.h"

static ct_status requested_layout(const cti_arg *args, cti_layout *layout) {
    const cti_layout *own = &args[0].tensor->layout;
    if (args[1].count != args[2].count)
        return cti_fail(CT_ERROR_SHAPE, "there are %d sizes but %d strides", args[1].count,
                        args[2].count);
    CTI_TRY(cti_layout_init(layout, own->dtype, args[1].count, args[1].ints));
    layout->offset = cti_present(&args[3]) ? args[3].integer : own->offset;
    return cti_set_strides(layout, args[2].ints);
}

static ct_status as_strided_layout(const cti_arg *args, cti_layout *layout) {
    CTI_TRY(requested_layout(args, layout));
    if (cti_tracing() && cti_trace_whole_storage(args[0].tensor))
        return CT_OK;
    int64_t available = (int64_t)(args[0].tensor->storage->bytes / cti_itemsize(layout->dtype));
    if (layout->offset >= 0 && layout->offset <= available - cti_span(layout))
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE,
                    "the shape %s with strides %s at offset %" PRId64
                    " does not fit in a storage of %" PRId64 " elements",
                    cti_shape_text(layout->rank, layout->shape).text,
                    cti_shape_text(layout->rank, layout->strides).text, layout->offset, available);
}

static ct_tensor *as_strided_grad(cti_vjp *vjp) {
    ct_tensor view = {0};
    if (requested_layout(vjp->args, &view.layout) != CT_OK)
        return NULL;
    return cti_view_grad(vjp->args[0].tensor, &view, vjp->grad);
}

static cti_op op_as_strided = {
    .name = "as_strided",
    .signature = "Tensor input, int[] size, int[] stride, int? storage_offset=None",
    .doc = "A view of the tensor's storage with any shape, strides and offset.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .view = as_strided_layout,
    .grad = as_strided_grad,
};

ct_tensor *ct_as_strided(ct_tensor *x, int rank, const int64_t *shape, const int64_t *strides,
                         int64_t offset) {
    return CTI_CALL(op_as_strided, CTI_TENSOR(x), CTI_INTS(shape, rank), CTI_INTS(strides, rank),
                    CTI_INT(offset));
}

/* The part of a storage that two layouts touch, which a vector can mirror. */
typedef struct extent {
    int64_t start, length;
} extent;

static extent common_extent(const cti_layout *a, const cti_layout *b) {
    int64_t start = cti_min(a->offset, b->offset);
    return (extent){start, cti_max(a->offset + cti_span(a), b->offset + cti_span(b)) - start};
}

/* `mirror` starts where the storage has element `start`. */
static ct_tensor *view_of(ct_tensor *mirror, int64_t start, const cti_layout *layout) {
    if (!mirror)
        return NULL;
    return ct_as_strided(mirror, layout->rank, layout->shape, layout->strides,
                         mirror->layout.offset + layout->offset - start);
}

/* A vector over the extent, with each of `values` added where `layout` puts it. */
static ct_tensor *spread(ct_tensor *values, const cti_layout *layout, extent range) {
    cti_layout distinct = *layout;
    for (int axis = 0; axis < distinct.rank; axis++)
        if (distinct.strides[axis] == 0 && distinct.shape[axis] > 1)
            distinct.shape[axis] = 1;
    values = cti_sum_to_shape(values, distinct.rank, distinct.shape);
    ct_tensor *mirror = values ? ct_zeros(values->layout.dtype, 1, &range.length) : NULL;
    if (!cti_may_overlap_itself(&distinct))
        return ct_copy_(view_of(mirror, range.start, &distinct), values) == CT_OK ? mirror : NULL;
    ct_tensor *positions = view_of(cti_iota(range.length), range.start, &distinct);
    return ct_index_add(mirror, 0, ct_flatten(positions, 0, -1), ct_flatten(values, 0, -1));
}

ct_tensor *cti_view_grad(const ct_tensor *base, const ct_tensor *view, ct_tensor *grad) {
    extent range = common_extent(&base->layout, &view->layout);
    ct_tensor *mirror = spread(grad, &view->layout, range);
    ct_tensor *result = view_of(mirror, range.start, &base->layout);
    if (!cti_may_overlap_itself(&base->layout))
        return result;
    /* Elements of the base that share memory also share its gradient. */
    ct_tensor *counts = spread(ct_ones(CT_INT64, CTI_SHAPE_OF(base)), &base->layout, range);
    return ct_div(result, view_of(counts, range.start, &base->layout));
}

ct_tensor *cti_write_grads(const ct_tensor *base, const ct_tensor *view, ct_tensor *grad,
                           bool may_reuse, ct_tensor **value_grad) {
    if (base->layout.offset == view->layout.offset &&
        cti_same_strides(&base->layout, &view->layout)) {
        *value_grad = grad;
        return cti_broadcast_zeros(base);
    }
    extent range = common_extent(&base->layout, &view->layout);
    bool is_mirror =
        may_reuse && range.length == base->numel && cti_same_strides(&grad->layout, &base->layout);
    ct_tensor *mirror = is_mirror ? grad : spread(grad, &base->layout, range);
    ct_tensor *written = view_of(mirror, range.start, &view->layout);
    *value_grad = ct_clone(written);
    if (!*value_grad || ct_zero_(written) != CT_OK)
        return NULL;
    return is_mirror ? grad : view_of(mirror, range.start, &base->layout);
}

cti_op *const cti_strided_ops[] = {&op_as_strided, NULL};
