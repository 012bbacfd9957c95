/* Views: other shapes and strides over the same memory. */
#include "ops/family.h"

static void remove_axis(cti_layout *layout, int axis) {
    layout->rank--;
    for (int i = axis; i < layout->rank; i++) {
        layout->shape[i] = layout->shape[i + 1];
        layout->strides[i] = layout->strides[i + 1];
    }
}

static ct_status insert_axis(cti_layout *layout, int axis, int64_t size, int64_t stride) {
    if (layout->rank == CT_MAX_RANK)
        return cti_fail(CT_ERROR_SHAPE, "a tensor has at most %d dimensions", CT_MAX_RANK);
    for (int i = layout->rank++; i > axis; i--) {
        layout->shape[i] = layout->shape[i - 1];
        layout->strides[i] = layout->strides[i - 1];
    }
    layout->shape[axis] = size;
    layout->strides[axis] = stride;
    return CT_OK;
}

/* For ops that need the axis to exist, which at rank 0 it does not. */
static ct_status real_axis(const cti_layout *layout, int64_t dim, int *axis) {
    if (layout->rank == 0)
        return cti_fail(CT_ERROR_INDEX, "the tensor has no dimensions");
    return cti_wrap_axis(dim, layout->rank, axis);
}

/* The row-major layout of `size`, with its -1 worked out so that it holds the elements of `from`.
 */
static ct_status resolve_size(const cti_layout *from, const cti_arg *size, cti_layout *to) {
    int64_t shape[CT_MAX_RANK] = {0};
    int free_axis = -1;
    for (int axis = 0; axis < size->count && axis < CT_MAX_RANK; axis++) {
        bool is_free = size->ints[axis] == -1 && free_axis < 0;
        shape[axis] = is_free ? 1 : size->ints[axis];
        free_axis = is_free ? axis : free_axis;
    }
    if (size->count > CT_MAX_RANK)
        return cti_check_shape(size->count, shape);
    int64_t count = cti_product(from->shape, from->rank);
    int64_t given =
        cti_check_shape(size->count, shape) == CT_OK ? cti_product(shape, size->count) : -1;
    if (free_axis >= 0 ? given <= 0 || count % given != 0 : given != count)
        return cti_fail(CT_ERROR_SHAPE,
                        "shape %s is invalid for an input of shape %s, with %" PRId64 " elements",
                        cti_shape_text(size->count, size->ints).text,
                        cti_shape_text(from->rank, from->shape).text, count);
    if (free_axis >= 0)
        shape[free_axis] = count / given;
    CTI_TRY(cti_layout_init(to, from->dtype, size->count, shape));
    to->offset = from->offset;
    return CT_OK;
}

/* From the innermost axis out, each new axis takes its elements from a run of old axes that step
 * evenly through memory. False if one would straddle two runs. */
static bool find_strides(const cti_layout *from, cti_layout *to) {
    if (cti_is_row_major(from))
        return true;
    int old = from->rank - 1;
    int64_t left = 1, stride = 1; /* of the current run */
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        for (; left % to->shape[axis] != 0; old--) {
            if (from->shape[old] == 1)
                continue;
            if (left == 1)
                stride = from->strides[old];
            else if (from->strides[old] != stride * left)
                return false;
            left *= from->shape[old];
        }
        to->strides[axis] = stride;
        stride *= to->shape[axis];
        left /= to->shape[axis];
    }
    return true;
}

static ct_status view_layout(const cti_arg *args, cti_layout *layout) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(resolve_size(&x->layout, &args[1], layout));
    if (find_strides(&x->layout, layout))
        return CT_OK;
    return cti_fail(
        CT_ERROR_SHAPE,
        "a tensor of shape %s and strides %s cannot be viewed as %s; use reshape instead",
        CTI_SHAPE(x), cti_shape_text(x->layout.rank, x->layout.strides).text,
        cti_shape_text(layout->rank, layout->shape).text);
}

static ct_tensor *reshape_grad(cti_vjp *vjp) {
    return ct_reshape(vjp->grad, CTI_SHAPE_OF(vjp->args[0].tensor));
}

static cti_op op_view = {
    .name = "view",
    .signature = "Tensor input, int... size",
    .doc = "The same memory in another shape, in which one size may be -1.",
    .flags = CTI_METHOD,
    .view = view_layout,
    .grad = reshape_grad,
};

ct_tensor *ct_view(ct_tensor *x, int rank, const int64_t *shape) {
    return CTI_CALL(op_view, CTI_TENSOR(x), CTI_INTS(shape, rank));
}

static ct_tensor *copy_and_view(const cti_arg *args) {
    return CTI_CALL(op_view, CTI_TENSOR(ct_contiguous(args[0].tensor)), args[1]);
}

/* An invalid shape goes to `view` too, for the message. */
static cti_op *reshape_variant(const cti_arg *args) {
    const ct_tensor *x = args[0].tensor;
    cti_layout layout;
    bool must_copy = !x->contiguous && resolve_size(&x->layout, &args[1], &layout) == CT_OK &&
                     !find_strides(&x->layout, &layout);
    return must_copy ? NULL : &op_view;
}

static cti_op op_reshape = {
    .name = "reshape",
    .signature = "Tensor input, int... shape",
    .doc = "The same elements in another shape: a view where the strides allow, and else a copy.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = reshape_variant,
    .decompose = copy_and_view,
};

ct_tensor *ct_reshape(ct_tensor *x, int rank, const int64_t *shape) {
    return CTI_CALL(op_reshape, CTI_TENSOR(x), CTI_INTS(shape, rank));
}

static ct_tensor *flatten(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    cti_layout layout = x->layout;
    int first, last;
    if (cti_wrap_axis(args[1].integer, layout.rank, &first) != CT_OK ||
        cti_wrap_axis(args[2].integer, layout.rank, &last) != CT_OK)
        return NULL;
    if (first > last)
        return cti_fail_null(CT_ERROR_VALUE, "start_dim cannot come after end_dim");
    if (first == last)
        return layout.rank == 0 ? ct_unsqueeze(x, 0) : x;
    for (; last > first; last--) {
        layout.shape[first] *= layout.shape[last];
        remove_axis(&layout, last);
    }
    return ct_reshape(x, layout.rank, layout.shape);
}

static cti_op op_flatten = {
    .name = "flatten",
    .signature = "Tensor input, int start_dim=0, int end_dim=-1",
    .doc = "Merges the dimensions from `start_dim` to `end_dim` into one.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = flatten,
};

ct_tensor *ct_flatten(ct_tensor *x, int64_t start_dim, int64_t end_dim) {
    return CTI_CALL(op_flatten, CTI_TENSOR(x), CTI_INT(start_dim), CTI_INT(end_dim));
}

static ct_tensor *unflatten(const cti_arg *args) {
    cti_layout layout = args[0].tensor->layout, parts;
    int axis;
    if (real_axis(&layout, args[1].integer, &axis) != CT_OK)
        return NULL;
    if (args[2].count == 0)
        return cti_fail_null(CT_ERROR_SHAPE, "at least one size is needed");
    cti_layout whole = {.dtype = layout.dtype, .rank = 1, .shape = {layout.shape[axis]}};
    if (resolve_size(&whole, &args[2], &parts) != CT_OK)
        return NULL;
    remove_axis(&layout, axis);
    for (int i = 0; i < parts.rank; i++)
        if (insert_axis(&layout, axis + i, parts.shape[i], 0) != CT_OK)
            return NULL;
    return ct_view(args[0].tensor, layout.rank, layout.shape);
}

static cti_op op_unflatten = {
    .name = "unflatten",
    .signature = "Tensor input, int dim, int[] sizes",
    .doc = "A view in which one dimension is split into several.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = unflatten,
};

static ct_status expand_layout(const cti_arg *args, cti_layout *layout) {
    const ct_tensor *x = args[0].tensor;
    int rank = args[1].count, added = rank - x->layout.rank;
    if (rank > CT_MAX_RANK)
        return cti_check_shape(rank, args[1].ints);
    layout->rank = rank;
    for (int axis = 0; axis < rank && added >= 0; axis++) {
        int64_t size = args[1].ints[axis], own = axis < added ? 1 : x->layout.shape[axis - added];
        layout->shape[axis] = size == -1 && axis >= added ? own : size;
        layout->strides[axis] =
            axis >= added && layout->shape[axis] == own ? x->layout.strides[axis - added] : 0;
    }
    if (!cti_broadcasts_to(&x->layout, rank, layout->shape))
        return cti_fail(CT_ERROR_SHAPE, "a tensor of shape %s cannot be expanded to %s",
                        CTI_SHAPE(x), cti_shape_text(rank, args[1].ints).text);
    return cti_check_shape(rank, layout->shape);
}

static cti_op op_expand = {
    .name = "expand",
    .signature = "Tensor input, int... size",
    .doc = "A view that repeats dimensions of size 1. A size of -1 keeps that dimension.",
    .flags = CTI_METHOD,
    .view = expand_layout,
    .grad = cti_same_grad,
};

static ct_tensor *broadcast_to(const cti_arg *args) {
    return CTI_CALL(op_expand, args[0], args[1]);
}

static cti_op op_broadcast_to = {
    .name = "broadcast_to",
    .signature = "Tensor input, int... size",
    .doc = "The view that `expand` gives.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = broadcast_to,
};

ct_tensor *ct_expand(ct_tensor *x, int rank, const int64_t *shape) {
    return CTI_CALL(op_expand, CTI_TENSOR(x), CTI_INTS(shape, rank));
}

static ct_status permute_layout(const cti_arg *args, cti_layout *layout) {
    const ct_tensor *x = args[0].tensor;
    if (args[1].count != layout->rank)
        return cti_fail(CT_ERROR_SHAPE, "%s is no order of the dimensions of a tensor of shape %s",
                        cti_shape_text(args[1].count, args[1].ints).text, CTI_SHAPE(x));
    cti_axes all;
    CTI_TRY(cti_wrap_axes(CTI_DIMS(args[1]), layout->rank, &all));
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t from = (args[1].ints[axis] + layout->rank) % layout->rank;
        layout->shape[axis] = x->layout.shape[from];
        layout->strides[axis] = x->layout.strides[from];
    }
    return CT_OK;
}

static ct_tensor *permute_grad(cti_vjp *vjp) {
    int rank = vjp->args[1].count;
    int64_t inverse[CT_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        inverse[(vjp->args[1].ints[axis] + rank) % rank] = axis;
    return ct_permute(vjp->grad, inverse, rank);
}

static cti_op op_permute = {
    .name = "permute",
    .signature = "Tensor input, int... dims",
    .doc = "A view with the dimensions in the given order.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .view = permute_layout,
    .grad = permute_grad,
};

ct_tensor *ct_permute(ct_tensor *x, const int64_t *dims, int count) {
    return CTI_CALL(op_permute, CTI_TENSOR(x), CTI_INTS(dims, count));
}

static void swap_axes(const cti_layout *from, cti_layout *to, int a, int b) {
    to->shape[a] = from->shape[b];
    to->shape[b] = from->shape[a];
    to->strides[a] = from->strides[b];
    to->strides[b] = from->strides[a];
}

static ct_status transpose_layout(const cti_arg *args, cti_layout *layout) {
    int a, b;
    CTI_TRY(cti_wrap_axis(args[1].integer, layout->rank, &a));
    CTI_TRY(cti_wrap_axis(args[2].integer, layout->rank, &b));
    if (a != b)
        swap_axes(&args[0].tensor->layout, layout, a, b);
    return CT_OK;
}

static ct_tensor *transpose_grad(cti_vjp *vjp) {
    return ct_transpose(vjp->grad, vjp->args[1].integer, vjp->args[2].integer);
}

static cti_op op_transpose = {
    .name = "transpose",
    .aliases = "swapaxes swapdims",
    .signature = "Tensor input, int dim0, int dim1",
    .doc = "A view with two dimensions swapped.",
    .flags = CTI_EVERYWHERE,
    .view = transpose_layout,
    .grad = transpose_grad,
};

ct_tensor *ct_transpose(ct_tensor *x, int64_t dim0, int64_t dim1) {
    return CTI_CALL(op_transpose, CTI_TENSOR(x), CTI_INT(dim0), CTI_INT(dim1));
}

static ct_status t_layout(const cti_arg *args, cti_layout *layout) {
    if (layout->rank > 2)
        return cti_fail(CT_ERROR_SHAPE, "the tensor must have at most 2 dimensions, but it is %s",
                        CTI_SHAPE(args[0].tensor));
    if (layout->rank == 2)
        swap_axes(&args[0].tensor->layout, layout, 0, 1);
    return CT_OK;
}

static ct_tensor *t_grad(cti_vjp *vjp) {
    return ct_transpose(vjp->grad, 0, -1);
}

static cti_op op_t = {
    .name = "t",
    .signature = "Tensor input",
    .doc = "A view of a matrix, transposed.",
    .flags = CTI_EVERYWHERE,
    .view = t_layout,
    .grad = t_grad,
};

static ct_tensor *movedim(const cti_arg *args) {
    int rank = args[0].tensor->layout.rank;
    cti_axes moved, taken;
    if (args[1].count != args[2].count)
        return cti_fail_null(CT_ERROR_VALUE,
                             "source and destination must name equally many dimensions");
    if (cti_wrap_axes(CTI_DIMS(args[1]), rank, &moved) != CT_OK ||
        cti_wrap_axes(CTI_DIMS(args[2]), rank, &taken) != CT_OK)
        return NULL;
    if (args[1].count == 0)
        moved = taken = 0;
    int64_t order[CT_MAX_RANK] = {0};
    for (int i = 0; i < args[1].count && rank > 0; i++)
        order[(args[2].ints[i] + rank) % rank] = args[1].ints[i];
    for (int axis = 0, next = 0; axis < rank; axis++) {
        if (taken >> axis & 1)
            continue;
        while (moved >> next & 1)
            next++;
        order[axis] = next++;
    }
    return ct_permute(args[0].tensor, order, rank);
}

static cti_op op_movedim = {
    .name = "movedim",
    .aliases = "moveaxis",
    .signature = "Tensor input, int[] source, int[] destination",
    .doc = "A view with some dimensions moved, and the others in their order.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = movedim,
};

ct_tensor *ct_movedim(ct_tensor *x, int64_t source, int64_t destination) {
    return CTI_CALL(op_movedim, CTI_TENSOR(x), CTI_INTS(&source, 1), CTI_INTS(&destination, 1));
}

static ct_status squeeze_layout(const cti_arg *args, cti_layout *layout) {
    cti_axes axes;
    CTI_TRY(cti_wrap_axes(CTI_DIMS(args[1]), layout->rank, &axes));
    if (cti_present(&args[1]) && args[1].count == 0)
        return CT_OK;
    for (int axis = layout->rank - 1; axis >= 0; axis--)
        if ((axes >> axis & 1) && layout->shape[axis] == 1)
            remove_axis(layout, axis);
    return CT_OK;
}

static cti_op op_squeeze = {
    .name = "squeeze",
    .signature = "Tensor input, int...? dim=None",
    .doc = "A view without the dimensions of size 1, or without those of them that `dim` names.",
    .flags = CTI_EVERYWHERE,
    .view = squeeze_layout,
    .grad = reshape_grad,
};

ct_tensor *ct_squeeze(ct_tensor *x, const int64_t *dims, int count) {
    return CTI_CALL(op_squeeze, CTI_TENSOR(x), count ? CTI_INTS(dims, count) : CTI_ABSENT);
}

static ct_status unsqueeze_layout(const cti_arg *args, cti_layout *layout) {
    int axis;
    CTI_TRY(cti_wrap_axis(args[1].integer, layout->rank + 1, &axis));
    return insert_axis(layout, axis, 1,
                       axis < layout->rank ? layout->shape[axis] * layout->strides[axis] : 1);
}

static cti_op op_unsqueeze = {
    .name = "unsqueeze",
    .signature = "Tensor input, int dim",
    .doc = "A view with a new dimension of size 1 at `dim`.",
    .flags = CTI_EVERYWHERE,
    .view = unsqueeze_layout,
    .grad = reshape_grad,
};

ct_tensor *ct_unsqueeze(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_unsqueeze, CTI_TENSOR(x), CTI_INT(dim));
}

/* A view with no elements keeps its offset, which could otherwise leave the storage. */
static void move_start(cti_layout *layout, int64_t distance) {
    if (cti_product(layout->shape, layout->rank) > 0)
        layout->offset += distance;
}

static ct_status select_layout(const cti_arg *args, cti_layout *layout) {
    int axis;
    CTI_TRY(real_axis(layout, args[1].integer, &axis));
    int64_t index = args[2].integer, size = layout->shape[axis];
    if (index < -size || index >= size)
        return cti_fail(CT_ERROR_INDEX,
                        "index %" PRId64 " is out of bounds for dimension %d with size %" PRId64,
                        index, axis, size);
    move_start(layout, (index < 0 ? index + size : index) * layout->strides[axis]);
    remove_axis(layout, axis);
    return CT_OK;
}

static cti_op op_select = {
    .name = "select",
    .signature = "Tensor input, int dim, int index",
    .doc = "A view of one position along `dim`, without that dimension.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_REGION,
    .view = select_layout,
};

ct_tensor *ct_select(ct_tensor *x, int64_t dim, int64_t index) {
    return CTI_CALL(op_select, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(index));
}

static int64_t clip_position(int64_t position, int64_t size) {
    return position < 0 ? cti_max(position + size, 0) : cti_min(position, size);
}

static ct_status slice_layout(const cti_arg *args, cti_layout *layout) {
    int axis;
    CTI_TRY(real_axis(layout, args[1].integer, &axis));
    int64_t size = layout->shape[axis], step = args[4].integer;
    if (step <= 0)
        return cti_fail(CT_ERROR_VALUE, "step must be greater than zero, not %" PRId64, step);
    int64_t start = clip_position(args[2].integer, size),
            stop = clip_position(args[3].integer, size);
    layout->shape[axis] = cti_ceil_div(cti_max(stop - start, 0), step);
    move_start(layout, start * layout->strides[axis]);
    layout->strides[axis] *= cti_min(step, cti_max(size, 1));
    return CT_OK;
}

static cti_op op_slice = {
    .name = "slice",
    .signature = "Tensor input, int dim, int start, int stop, int step",
    .doc = "A view of start:stop:step along `dim`.",
    .flags = CTI_REGION,
    .view = slice_layout,
};

ct_tensor *ct_slice(ct_tensor *x, int64_t dim, int64_t start, int64_t stop, int64_t step) {
    return CTI_CALL(op_slice, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(start), CTI_INT(stop),
                    CTI_INT(step));
}

static ct_status narrow_layout(const cti_arg *args, cti_layout *layout) {
    int axis;
    CTI_TRY(real_axis(layout, args[1].integer, &axis));
    int64_t size = layout->shape[axis], length = args[3].integer;
    int64_t start = args[2].integer < 0 ? args[2].integer + size : args[2].integer;
    if (start < 0 || length < 0 || length > size - start)
        return cti_fail(CT_ERROR_INDEX,
                        "%" PRId64 " positions from %" PRId64
                        " do not fit in dimension %d with size %" PRId64,
                        length, args[2].integer, axis, size);
    layout->shape[axis] = length;
    move_start(layout, start * layout->strides[axis]);
    return CT_OK;
}

static cti_op op_narrow = {
    .name = "narrow",
    .signature = "Tensor input, int dim, int start, int length",
    .doc = "A view of `length` positions along `dim`, from `start`.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_REGION,
    .view = narrow_layout,
};

ct_tensor *ct_narrow(ct_tensor *x, int64_t dim, int64_t start, int64_t length) {
    return CTI_CALL(op_narrow, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(start), CTI_INT(length));
}

static ct_status diagonal_layout(const cti_arg *args, cti_layout *layout) {
    int row, column;
    CTI_TRY(real_axis(layout, args[2].integer, &row));
    CTI_TRY(real_axis(layout, args[3].integer, &column));
    if (row == column)
        return cti_fail(CT_ERROR_VALUE, "dim1 and dim2 must differ, but both are %d", row);
    int64_t offset = cti_max(cti_min(args[1].integer, layout->shape[column]), -layout->shape[row]);
    int64_t first_row = cti_max(-offset, 0), first_column = cti_max(offset, 0);
    int64_t length = cti_min(layout->shape[row] - first_row, layout->shape[column] - first_column);
    int64_t start = first_row * layout->strides[row] + first_column * layout->strides[column];
    int64_t stride = layout->strides[row] + layout->strides[column];
    remove_axis(layout, (int)cti_max(row, column));
    remove_axis(layout, (int)cti_min(row, column));
    CTI_TRY(insert_axis(layout, layout->rank, length, stride));
    move_start(layout, start);
    return CT_OK;
}

static cti_op op_diagonal = {
    .name = "diagonal",
    .signature = "Tensor input, int offset=0, int dim1=0, int dim2=1",
    .doc = "A view of a diagonal of two dimensions, as the last dimension.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_REGION,
    .view = diagonal_layout,
};

ct_tensor *ct_diagonal(ct_tensor *x, int64_t offset, int64_t dim1, int64_t dim2) {
    return CTI_CALL(op_diagonal, CTI_TENSOR(x), CTI_INT(offset), CTI_INT(dim1), CTI_INT(dim2));
}

cti_op *const cti_view_ops[] = {
    &op_view,     &op_reshape,   &op_flatten,   &op_unflatten, &op_broadcast_to,
    &op_expand,   &op_permute,   &op_transpose, &op_t,         &op_movedim,
    &op_squeeze,  &op_unsqueeze, &op_select,    &op_slice,     &op_narrow,
    &op_diagonal, NULL,
};
