/* Joining, splitting, repeating and reordering. */
#include "base/memory.h"
#include "dispatch/promote.h"
#include "ops/spatial.h"

/* As in PyTorch, cat passes over a tensor of shape [0], whatever the others' shape. */
static bool is_placeholder(const ct_tensor *tensor) {
    return tensor->layout.rank == 1 && tensor->numel == 0;
}

static ct_status infer_cat(const cti_arg *args, cti_layout *output) {
    ct_tensor *const *tensors = args[0].tensors;
    if (args[0].count == 0)
        return cti_fail(CT_ERROR_VALUE, "at least one tensor is needed");
    const ct_tensor *first = tensors[0];
    for (int i = 1; i < args[0].count && is_placeholder(first); i++)
        first = tensors[i];
    cti_layout joined = first->layout;
    if (joined.rank == 0)
        return cti_fail(CT_ERROR_SHAPE, "a tensor with no dimensions cannot be joined; use stack");
    int axis = 0;
    if (!is_placeholder(first))
        CTI_TRY(cti_wrap_axis(args[1].integer, joined.rank, &axis));
    int64_t length = 0;
    for (int i = 0; i < args[0].count; i++) {
        if (is_placeholder(tensors[i]))
            continue;
        joined.shape[axis] =
            tensors[i]->layout.rank == joined.rank ? tensors[i]->layout.shape[axis] : 0;
        if (!cti_same_shape(&joined, &tensors[i]->layout))
            return cti_fail(
                CT_ERROR_SHAPE,
                "sizes must match except in dimension %d, but tensor %d is %s beside %s", axis, i,
                CTI_SHAPE(tensors[i]), CTI_SHAPE(first));
        length = cti_min(length + joined.shape[axis], INT64_MAX / 2);
    }
    joined.shape[axis] = length;
    return cti_layout_init(output, cti_result_type(tensors, args[0].count), joined.rank,
                           joined.shape);
}

static ct_tensor *cat(const cti_arg *args) {
    cti_layout layout;
    ct_tensor *result = infer_cat(args, &layout) == CT_OK
                            ? ct_empty(layout.dtype, layout.rank, layout.shape)
                            : NULL;
    int64_t start = 0;
    for (int i = 0; i < args[0].count && result; i++) {
        ct_tensor *part = args[0].tensors[i];
        if (is_placeholder(part))
            continue;
        int64_t length = ct_size(part, (int)args[1].integer);
        if (ct_copy_(ct_narrow(result, args[1].integer, start, length), part) != CT_OK)
            return NULL;
        start += length;
    }
    return result;
}

static ct_tensor *cat_grad(cti_vjp *vjp) {
    ct_tensor *const *parts = vjp->args[0].tensors;
    int dim = (int)vjp->args[1].integer;
    int64_t *next = &vjp->cursor[0], *start = &vjp->cursor[1];
    for (; *next < vjp->item; ++*next)
        *start += is_placeholder(parts[*next]) ? 0 : ct_size(parts[*next], dim);
    if (is_placeholder(parts[vjp->item]))
        return cti_broadcast_zeros(parts[vjp->item]);
    return ct_narrow(vjp->grad, dim, *start, ct_size(parts[vjp->item], dim));
}

static cti_op op_cat = {
    .name = "cat",
    .aliases = "concat concatenate",
    .signature = "Tensor[] tensors, int dim=0",
    .doc = "Joins tensors along an existing dimension.",
    .flags = CTI_FUNCTION,
    .infer = infer_cat,
    .decompose = cat,
    .grad = cat_grad,
};

ct_tensor *ct_cat(ct_tensor *const *tensors, int count, int64_t dim) {
    return CTI_CALL(op_cat, CTI_TENSORS(tensors, count), CTI_INT(dim));
}

static ct_status infer_stack(const cti_arg *args, cti_layout *output) {
    ct_tensor *const *tensors = args[0].tensors;
    if (args[0].count == 0)
        return cti_fail(CT_ERROR_VALUE, "at least one tensor is needed");
    const cti_layout *part = &tensors[0]->layout;
    for (int i = 1; i < args[0].count; i++)
        CTI_TRY(cti_require_shape("each tensor", tensors[i], part->rank, part->shape));
    int axis = 0;
    CTI_TRY(cti_wrap_axis(args[1].integer, part->rank + 1, &axis));
    int64_t shape[CT_MAX_RANK + 1];
    for (int i = 0; i < part->rank; i++)
        shape[i + (i >= axis)] = part->shape[i];
    shape[axis] = args[0].count;
    return cti_layout_init(output, cti_result_type(tensors, args[0].count), part->rank + 1, shape);
}

static ct_tensor *stack(const cti_arg *args) {
    cti_tensor_list parts = {0};
    ct_status status = CT_OK;
    for (int i = 0; i < args[0].count && status == CT_OK; i++)
        status = cti_list_append(&parts, ct_unsqueeze(args[0].tensors[i], args[1].integer));
    ct_tensor *result =
        status == CT_OK ? ct_cat(parts.items, args[0].count, args[1].integer) : NULL;
    cti_free(parts.items, parts.capacity * sizeof(ct_tensor *));
    return result;
}

static cti_op op_stack = {
    .name = "stack",
    .signature = "Tensor[] tensors, int dim=0",
    .doc = "Joins tensors of one shape along a new dimension.",
    .flags = CTI_FUNCTION,
    .infer = infer_stack,
    .decompose = stack,
};

ct_tensor *ct_stack(ct_tensor *const *tensors, int count, int64_t dim) {
    return CTI_CALL(op_stack, CTI_TENSORS(tensors, count), CTI_INT(dim));
}

static ct_status split_sizes(const cti_arg *args, cti_tensor_list *pieces) {
    int64_t length, start = 0;
    CTI_TRY(cti_length_along(args[0].tensor, args[2].integer, &length));
    for (int i = 0; i < args[1].count && start >= 0; i++) {
        int64_t size = args[1].ints[i];
        if (size >= 0 && size <= length - start)
            CTI_TRY(
                cti_list_append(pieces, ct_narrow(args[0].tensor, args[2].integer, start, size)));
        start = size >= 0 && size <= length - start ? start + size : -1;
    }
    if (start == length)
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE, "the sizes %s do not add up to the dimension's %" PRId64,
                    cti_shape_text(args[1].count, args[1].ints).text, length);
}

static cti_op op_split_sizes = {
    .name = "split_with_sizes",
    .aliases = "split_sizes",
    .signature = "Tensor input, int[] split_sizes, int dim=0",
    .doc = "Cuts a dimension into views of the given sizes.",
    .decompose_list = split_sizes,
};

ct_status ct_split(ct_tensor *x, const int64_t *sizes, int count, int64_t dim, ct_tensor **pieces) {
    return cti_call_list("split", &op_split_sizes,
                         CTI_ARGS(CTI_TENSOR(x), CTI_INTS(sizes, count), CTI_INT(dim)), pieces,
                         count);
}

static ct_status cut(const cti_arg *args, int64_t size, int64_t count, cti_tensor_list *pieces) {
    for (int64_t i = 0; i < count; i++)
        CTI_TRY(cti_list_append(
            pieces, ct_slice(args[0].tensor, args[2].integer, i * size, (i + 1) * size, 1)));
    return CT_OK;
}

static ct_status split_even(const cti_arg *args, cti_tensor_list *pieces) {
    int64_t length, size = args[1].integer;
    CTI_TRY(cti_length_along(args[0].tensor, args[2].integer, &length));
    if (size < (length > 0))
        return cti_fail(CT_ERROR_VALUE,
                        "a dimension of %" PRId64 " cannot be cut into pieces of %" PRId64, length,
                        size);
    return cut(args, size, length > 0 ? cti_ceil_div(length, size) : 1, pieces);
}

static cti_op op_split_even = {
    .name = "split",
    .aliases = "split_even",
    .signature = "Tensor input, int size, int dim=0",
    .doc = "Cuts a dimension into views of one size; the last may be smaller.",
    .decompose_list = split_even,
};

static ct_status chunk(const cti_arg *args, cti_tensor_list *pieces) {
    int64_t length, chunks = args[1].integer;
    CTI_TRY(cti_length_along(args[0].tensor, args[2].integer, &length));
    if (chunks <= 0)
        return cti_fail(CT_ERROR_VALUE, "chunks must be greater than 0, not %" PRId64, chunks);
    int64_t size = cti_ceil_div(length, chunks);
    return cut(args, size, length > 0 ? cti_ceil_div(length, size) : chunks, pieces);
}

static cti_op op_chunk = {
    .name = "chunk",
    .signature = "Tensor input, int chunks, int dim=0",
    .doc = "Cuts a dimension into at most `chunks` views of one size; the last may be smaller.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose_list = chunk,
};

static ct_status unbind(const cti_arg *args, cti_tensor_list *pieces) {
    int64_t length;
    CTI_TRY(cti_length_along(args[0].tensor, args[1].integer, &length));
    for (int64_t i = 0; i < length; i++)
        CTI_TRY(cti_list_append(pieces, ct_select(args[0].tensor, args[1].integer, i)));
    return CT_OK;
}

static cti_op op_unbind = {
    .name = "unbind",
    .signature = "Tensor input, int dim=0",
    .doc = "A view of each position along `dim`, without that dimension.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose_list = unbind,
};

/* One axis at a time, which needs only one axis more than the result has. */
static ct_tensor *tile(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *result = x;
    if (cti_check_shape(args[1].count, args[1].ints) != CT_OK)
        return NULL;
    while (result && result->layout.rank < args[1].count)
        result = ct_unsqueeze(result, 0);
    for (int from_end = 1; from_end <= args[1].count && result; from_end++) {
        int axis = result->layout.rank - from_end;
        int64_t times = args[1].ints[args[1].count - from_end];
        ct_tensor *opened = times == 1 ? NULL : ct_unsqueeze(result, axis);
        if (times != 1 && !opened)
            return NULL;
        if (opened) {
            cti_layout wide = opened->layout;
            wide.shape[axis] = times;
            result = ct_flatten(ct_expand(opened, wide.rank, wide.shape), axis, axis + 1);
        }
    }
    result = ct_contiguous(result);
    return result && result->storage == x->storage ? ct_clone(result) : result;
}

static cti_op op_tile = {
    .name = "tile",
    .signature = "Tensor input, int... dims",
    .doc = "A copy that repeats the last dimensions the given numbers of times.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = tile,
};

static ct_tensor *repeat(const cti_arg *args) {
    if (args[1].count >= args[0].tensor->layout.rank)
        return tile(args);
    return cti_fail_null(CT_ERROR_SHAPE, "the repeats %s are too few for a tensor of shape %s",
                         cti_shape_text(args[1].count, args[1].ints).text,
                         CTI_SHAPE(args[0].tensor));
}

static cti_op op_repeat = {
    .name = "repeat",
    .signature = "Tensor input, int... repeats",
    .doc = "A copy that repeats each dimension the given number of times.",
    .flags = CTI_METHOD,
    .decompose = repeat,
};

ct_tensor *ct_repeat(ct_tensor *x, const int64_t *repeats, int count) {
    return CTI_CALL(op_repeat, CTI_TENSOR(x), CTI_INTS(repeats, count));
}

static ct_tensor *flip(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *result = x;
    cti_axes axes;
    if (cti_wrap_axes(CTI_DIMS(args[1]), x->layout.rank, &axes) != CT_OK)
        return NULL;
    for (int axis = 0; axis < x->layout.rank && args[1].count > 0; axis++) {
        int64_t size = x->layout.shape[axis];
        if (axes >> axis & 1)
            result = ct_index_select(result, axis, ct_sub(ct_scalar_int(size - 1), cti_iota(size)));
    }
    return result == x ? ct_clone(x) : result;
}

static cti_op op_flip = {
    .name = "flip",
    .signature = "Tensor input, int... dims",
    .doc = "A copy with the given dimensions reversed.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = flip,
};

ct_tensor *ct_flip(ct_tensor *x, const int64_t *dims, int count) {
    return CTI_CALL(op_flip, CTI_TENSOR(x), CTI_INTS(dims, count));
}

static ct_tensor *roll_axis(ct_tensor *x, int64_t shift, int64_t dim) {
    int64_t length;
    if (!x || cti_length_along(x, dim, &length) != CT_OK)
        return NULL;
    int64_t moved = length > 0 ? (shift % length + length) % length : 0;
    ct_tensor *parts[] = {ct_narrow(x, dim, length - moved, moved),
                          ct_narrow(x, dim, 0, length - moved)};
    return ct_cat(parts, 2, dim);
}

static ct_tensor *roll(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (args[1].count != cti_max(args[2].count, 1))
        return cti_fail_null(CT_ERROR_VALUE, "there are %d shifts for %d dims", args[1].count,
                             args[2].count);
    if (args[2].count == 0)
        return ct_view(roll_axis(ct_flatten(x, 0, -1), args[1].ints[0], 0), CTI_SHAPE_OF(x));
    for (int i = 0; i < args[2].count; i++)
        x = roll_axis(x, args[1].ints[i], args[2].ints[i]);
    return x;
}

static cti_op op_roll = {
    .name = "roll",
    .signature = "Tensor input, int[] shifts, int[]? dims=None",
    .doc =
        "A copy shifted along `dims`, or as if flat, with what leaves one end entering the other.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = roll,
};

ct_tensor *ct_roll(ct_tensor *x, int64_t shift, int64_t dim) {
    return CTI_CALL(op_roll, CTI_TENSOR(x), CTI_INTS(&shift, 1), CTI_INTS(&dim, 1));
}

static ct_tensor *triangle(const cti_arg *args, ct_tensor *(*keeps)(ct_tensor *, ct_tensor *)) {
    ct_tensor *x = args[0].tensor;
    if (cti_require_least_rank(x, 2) != CT_OK)
        return NULL;
    ct_tensor *diagonals =
        ct_sub(cti_iota(ct_size(x, -1)), ct_unsqueeze(cti_iota(ct_size(x, -2)), 1));
    return ct_where(keeps(diagonals, ct_scalar_int(args[1].integer)), x, ct_scalar_bool(false));
}

static ct_tensor *tril(const cti_arg *args) {
    return triangle(args, ct_le);
}

static cti_op op_tril = {
    .name = "tril",
    .signature = "Tensor input, int diagonal=0",
    .doc = "Zeroes what is above the given diagonal of the last two dimensions.",
    .flags = CTI_EVERYWHERE,
    .decompose = tril,
};

ct_tensor *ct_tril(ct_tensor *x, int64_t diagonal) {
    return CTI_CALL(op_tril, CTI_TENSOR(x), CTI_INT(diagonal));
}

static ct_tensor *triu(const cti_arg *args) {
    return triangle(args, ct_ge);
}

static cti_op op_triu = {
    .name = "triu",
    .signature = "Tensor input, int diagonal=0",
    .doc = "Zeroes what is below the given diagonal of the last two dimensions.",
    .flags = CTI_EVERYWHERE,
    .decompose = triu,
};

ct_tensor *ct_triu(ct_tensor *x, int64_t diagonal) {
    return CTI_CALL(op_triu, CTI_TENSOR(x), CTI_INT(diagonal));
}

static ct_status infer_constant_pad(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    const int64_t *pad = args[1].ints;
    *output = x->layout;
    if (args[1].count % 2 != 0 || args[1].count / 2 > output->rank)
        return cti_fail(
            CT_ERROR_VALUE,
            "pad must hold a pair for each of the last dimensions of %s, but it has %d values",
            CTI_SHAPE(x), args[1].count);
    for (int i = 0; i < args[1].count; i += 2) {
        int64_t *size = &output->shape[output->rank - 1 - i / 2], before = pad[i],
                after = pad[i + 1];
        if (before < -*size || after < -*size - cti_min(before, 0) ||
            cti_max(before, after) > INT64_MAX / 4)
            return cti_fail(CT_ERROR_SHAPE, "the padding %s does not fit a tensor of shape %s",
                            cti_shape_text(args[1].count, pad).text, CTI_SHAPE(x));
        *size += before + after;
    }
    return cti_layout_init(output, output->dtype, output->rank, output->shape);
}

/* A view without the margins that the amounts of one sign give: -1 for an input, 1 for a result. */
static ct_tensor *without_margins(ct_tensor *x, cti_arg pad, int sign) {
    for (int i = 0; i < pad.count && x; i += 2) {
        int64_t before = cti_max(sign * pad.ints[i], 0), after = cti_max(sign * pad.ints[i + 1], 0);
        x = ct_narrow(x, -1 - i / 2, before, ct_size(x, -1 - i / 2) - before - after);
    }
    return x;
}

static ct_tensor *constant_pad(const cti_arg *args) {
    cti_layout padded;
    if (infer_constant_pad(args, &padded) != CT_OK)
        return NULL;
    ct_tensor *result = cti_filled(&padded, ct_scalar(args[2].real));
    ct_tensor *kept = without_margins(args[0].tensor, args[1], -1);
    return ct_copy_(without_margins(result, args[1], 1), kept) == CT_OK ? result : NULL;
}

static ct_tensor *constant_pad_grad(cti_vjp *vjp) {
    cti_arg pad = vjp->args[1];
    int64_t cropped[2 * CT_MAX_RANK];
    bool crops = false;
    for (int i = 0; i < pad.count; i++) {
        cropped[i] = cti_max(-pad.ints[i], 0);
        crops |= cropped[i] > 0;
    }
    ct_tensor *inside = without_margins(vjp->grad, pad, 1);
    return crops ? cti_constant_pad(inside, cropped, pad.count, 0) : inside;
}

static cti_op op_constant_pad = {
    .name = "constant_pad",
    .signature = "Tensor input, int[] pad, float value=0.0",
    .doc = "Adds `value` before and after each dimension, from the last; a negative amount crops.",
    .infer = infer_constant_pad,
    .decompose = constant_pad,
    .grad = constant_pad_grad,
};

ct_tensor *cti_constant_pad(ct_tensor *x, const int64_t *pad, int count, double value) {
    return CTI_CALL(op_constant_pad, CTI_TENSOR(x), CTI_INTS(pad, count), CTI_FLOAT(value));
}

cti_op *const cti_rearrange_ops[] = {
    &op_cat,    &op_stack, &op_split_sizes, &op_split_even, &op_chunk, &op_unbind,       &op_tile,
    &op_repeat, &op_flip,  &op_roll,        &op_tril,       &op_triu,  &op_constant_pad, NULL,
};
