/* Views with any strides, such as as_strided, which stands for every other. */
#include "ops/strided.h"

#include "dispatch/trace/hooks.h"
#include "ops/family.h"

static ct_status strided_layout(cti_layout *layout, ct_dtype dtype, const cti_arg *size,
                                const cti_arg *stride) {
    if (size->count != stride->count)
        return cti_fail(CT_ERROR_SHAPE, "there are %d sizes but %d strides", size->count,
                        stride->count);
    CTI_TRY(cti_layout_init(layout, dtype, size->count, size->ints));
    return cti_set_strides(layout, stride->ints);
}

static ct_status requested_layout(const cti_arg *args, cti_layout *layout) {
    const cti_layout *own = &args[0].tensor->layout;
    CTI_TRY(strided_layout(layout, own->dtype, &args[1], &args[2]));
    layout->offset = cti_present(&args[3]) ? args[3].integer : own->offset;
    return CT_OK;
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
    .flags = CTI_EVERYWHERE,
    .view = as_strided_layout,
    .grad = as_strided_grad,
};

ct_tensor *ct_as_strided(ct_tensor *x, int rank, const int64_t *shape, const int64_t *strides,
                         int64_t offset) {
    return CTI_CALL(op_as_strided, CTI_TENSOR(x), CTI_INTS(shape, rank), CTI_INTS(strides, rank),
                    CTI_INT(offset));
}

static ct_status windows_layout(const cti_arg *args, cti_layout *layout) {
    int axis, rank = layout->rank;
    CTI_TRY(cti_wrap_axis(args[1].integer, rank, &axis));
    int64_t length = rank > 0 ? layout->shape[axis] : 1, size = args[2].integer,
            step = args[3].integer;
    if (size < 0 || size > length)
        return cti_fail(CT_ERROR_SHAPE,
                        "a window of %" PRId64 " does not fit in dimension %d with size %" PRId64,
                        size, axis, length);
    if (step <= 0)
        return cti_fail(CT_ERROR_VALUE, "step must be greater than zero, not %" PRId64, step);
    if (rank == CT_MAX_RANK)
        return cti_fail(CT_ERROR_SHAPE, "a tensor has at most %d dimensions", CT_MAX_RANK);
    layout->shape[layout->rank++] = size;
    layout->strides[rank] = rank > 0 ? layout->strides[axis] : 1;
    if (rank > 0) {
        layout->shape[axis] = (length - size) / step + 1;
        layout->strides[axis] *= cti_min(step, cti_max(length, 1));
    }
    return cti_check_shape(layout->rank, layout->shape);
}

static ct_tensor *windows_grad(cti_vjp *vjp) {
    const ct_tensor *x = vjp->args[0].tensor;
    if (x->layout.rank == 0)
        return ct_sum(vjp->grad, NULL, 0, false);
    int axis = cti_arg_axis(&vjp->args[1], x->layout.rank);
    ct_tensor *positions = ct_sliding_windows(cti_iota(x->layout.shape[axis]), 0,
                                              vjp->args[2].integer, vjp->args[3].integer);
    ct_tensor *in_order = ct_flatten(ct_movedim(vjp->grad, -1, axis + 1), axis, axis + 1);
    return ct_index_add(cti_broadcast_zeros(x), axis, ct_flatten(positions, 0, 1), in_order);
}

static cti_op op_sliding_windows = {
    .name = "sliding_windows",
    .signature = "Tensor input, int dimension, int size, int step",
    .doc = "A view of the windows of `size` that start every `step` along a dimension. Their "
           "elements lie along a new last one.",
    .view = windows_layout,
    .grad = windows_grad,
};

ct_tensor *ct_sliding_windows(ct_tensor *x, int64_t dim, int64_t size, int64_t step) {
    return CTI_CALL(op_sliding_windows, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(size), CTI_INT(step));
}

static ct_tensor *empty_strided(const cti_arg *args) {
    cti_layout layout;
    ct_dtype dtype = cti_dtype_or(&args[2], ct_get_default_dtype());
    if (strided_layout(&layout, dtype, &args[0], &args[1]) != CT_OK)
        return NULL;
    ct_tensor *memory = ct_empty(dtype, 1, &(int64_t){cti_span(&layout)});
    return ct_detach(ct_as_strided(memory, layout.rank, layout.shape, layout.strides, 0));
}

static cti_op op_empty_strided = {
    .name = "empty_strided",
    .signature = "int[] size, int[] stride, *, dtype? dtype=None",
    .doc = "A new tensor of uninitialized memory, with these strides.",
    .flags = CTI_FUNCTION | CTI_FACTORY | CTI_NO_GRADIENT,
    .decompose = empty_strided,
};

/* The last axis takes up a change of width, and the other strides are counted anew. */
static ct_status rescale(cti_layout *layout, int64_t from, int64_t to) {
    int last = layout->rank - 1;
    bool fits = last >= 0 && (layout->strides[last] == 1 || layout->shape[last] <= 1) &&
                layout->shape[last] * from % to == 0;
    for (int axis = 0; axis < last && fits; axis++) {
        fits = layout->strides[axis] * from % to == 0 || layout->shape[axis] <= 1;
        layout->strides[axis] = layout->strides[axis] * from / to;
    }
    if (!fits)
        return cti_fail(CT_ERROR_SHAPE,
                        "for another size of element, the last dimension must have no gaps, and it "
                        "and the strides must be whole numbers of the new elements");
    layout->shape[last] = layout->shape[last] * from / to;
    layout->strides[last] = 1;
    return CT_OK;
}

static void release_storage(void *storage) {
    cti_storage_unref(storage);
}

/* It gets a storage of its own over the same bytes, since a graph gives a storage one dtype. */
static ct_tensor *view_dtype(ct_tensor *x, ct_dtype dtype) {
    if (!ct_dtype_name(dtype))
        return cti_fail_null(CT_ERROR_DTYPE, "%d is no dtype", (int)dtype);
    if (dtype == x->layout.dtype)
        return ct_view(ct_detach(x), CTI_SHAPE_OF(x));
    if (cti_tracing())
        return cti_fail_null(CT_ERROR_COMPILE, "a graph cannot read memory as another dtype");
    if (cti_require_values(x) != CT_OK)
        return NULL;
    cti_layout layout = x->layout;
    int64_t from = (int64_t)cti_itemsize(layout.dtype), to = (int64_t)cti_itemsize(dtype);
    if (from != to && rescale(&layout, from, to) != CT_OK)
        return NULL;
    if (dtype == CT_BOOL && x->numel > 0) {
        ct_tensor *bytes = ct_view_dtype(x, CT_UINT8);
        double greatest = ct_item(ct_amax(bytes, NULL, 0, false));
        if (!(greatest <= 1))
            return isnan(greatest)
                       ? NULL
                       : cti_fail_null(CT_ERROR_VALUE, "a bool's byte is 0 or 1, not %g", greatest);
    }
    ct_wrap_options options;
    ct_wrap_options_init(&options, sizeof options);
    options.strides = layout.strides;
    options.read_only = x->storage->read_only;
    options.release = release_storage;
    options.context = x->storage;
    ct_tensor *view = ct_tensor_wrap(cti_data(x), dtype, layout.rank, layout.shape, &options);
    if (view) {
        view->device = view->storage->device = x->device;
        cti_storage_ref(x->storage);
    }
    return view;
}

ct_tensor *ct_view_dtype(ct_tensor *x, ct_dtype dtype) {
    if (cti_check_tensor("view", x) != CT_OK)
        return NULL;
    cti_scope_enter();
    return cti_return("view", view_dtype(x, dtype), NULL);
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

cti_op *const cti_strided_ops[] = {&op_as_strided, &op_sliding_windows, &op_empty_strided, NULL};
