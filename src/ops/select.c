/* More ways to read and write by positions and masks, all made of the indexing primitives. */
#include "ops/family.h"
#include "ops/index.h"

enum { BOTH = CTI_FUNCTION | CTI_METHOD };

static ct_tensor *flat(ct_tensor *x) {
    return ct_flatten(x, 0, -1);
}

static ct_tensor *take(const cti_arg *args) {
    ct_tensor *index = cti_as_positions("the index", args[1].tensor);
    return cti_take_indexed(flat(args[0].tensor), CTI_TENSORS(&index, 1), 0);
}

static cti_op op_take = {
    .name = "take",
    .signature = "Tensor input, Tensor index",
    .doc = "For each element of `index`, the element at that position of the flattened input.",
    .flags = BOTH,
    .decompose = take,
};

CTI_BINARY_FUNCTION(take)

static ct_tensor *put(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *source = args[2].tensor;
    if (source->numel != args[1].tensor->numel)
        return cti_fail_null(CT_ERROR_INDEX, "the index is %s but the source is %s",
                             CTI_SHAPE(args[1].tensor), CTI_SHAPE(source));
    ct_tensor *index = flat(cti_as_positions("the index", args[1].tensor));
    ct_tensor *result = ct_clone(flat(x));
    if (!index || !result ||
        cti_put_indexed_(result, CTI_TENSORS(&index, 1), 0, flat(source), args[3].integer) != CT_OK)
        return NULL;
    return ct_view(result, CTI_SHAPE_OF(x));
}

static cti_op op_put = {
    .name = "put",
    .signature = "Tensor input, Tensor index, Tensor source, bool accumulate=False",
    .doc = "The input, with `source` written or added where `take` would read.",
    .flags = CTI_EVERYWHERE,
    .decompose = put,
};

static ct_tensor *take_along_dim(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *index = cti_as_positions("the indices", args[1].tensor);
    int axis;
    if (!index || !cti_present(&args[2]))
        return ct_take(x, flat(index));
    if (cti_wrap_axis(args[2].integer, x->layout.rank, &axis) != CT_OK)
        return NULL;
    if (index->layout.rank != x->layout.rank)
        return cti_fail_null(CT_ERROR_SHAPE, "the input is %s and the indices %s, of another rank",
                             CTI_SHAPE(x), CTI_SHAPE(index));
    cti_layout from = x->layout, to = index->layout;
    for (int other = 0; other < from.rank; other++)
        if (other != axis)
            from.shape[other] = to.shape[other] =
                from.shape[other] == 1 ? to.shape[other] : from.shape[other];
    ct_tensor *length = ct_scalar_int(from.rank > 0 ? from.shape[axis] : 1);
    index = ct_where(ct_lt(index, ct_scalar_int(0)), ct_add(index, length), index);
    return ct_gather(ct_expand(x, from.rank, from.shape), axis,
                     ct_expand(index, to.rank, to.shape));
}

static cti_op op_take_along_dim = {
    .name = "take_along_dim",
    .signature = "Tensor input, Tensor indices, int? dim=None",
    .doc = "`gather` with broadcasting in the other dimensions. Without `dim`, both are flattened.",
    .flags = BOTH,
    .decompose = take_along_dim,
};

ct_tensor *ct_take_along_dim(ct_tensor *x, ct_tensor *indices, int64_t dim) {
    return CTI_CALL(op_take_along_dim, CTI_TENSOR(x), CTI_TENSOR(indices), CTI_INT(dim));
}

static ct_status index_put_into(ct_tensor *x, const cti_arg *args) {
    ct_subscript subscripts[CT_MAX_RANK];
    if (args[1].count == 0 || args[1].count > CT_MAX_RANK)
        return cti_fail(CT_ERROR_INDEX, "%d indices do not fit a tensor of shape %s", args[1].count,
                        CTI_SHAPE(args[0].tensor));
    for (int i = 0; i < args[1].count; i++)
        subscripts[i] = (ct_subscript){.kind = CT_INDEX_TENSOR, .tensor = args[1].tensors[i]};
    return ct_index_put_(x, subscripts, args[1].count, args[2].tensor, args[3].integer);
}

static ct_tensor *index_put(const cti_arg *args) {
    ct_tensor *result = ct_clone(args[0].tensor);
    return index_put_into(result, args) == CT_OK ? result : NULL;
}

static ct_status index_put_in_place(const cti_arg *args) {
    return index_put_into(args[0].tensor, args);
}

static cti_op op_index_put = {
    .name = "index_put",
    .signature = "Tensor input, Tensor[] indices, Operand values, bool accumulate=False",
    .doc = "The input after input[indices] = values. With `accumulate`, repeated positions add up.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_CPU_INTEGERS,
    .decompose = index_put,
    .decompose_in_place = index_put_in_place,
};

/* Through a mask, so that a position that is named twice gives `value` its gradient once. */
static ct_tensor *index_fill(const cti_arg *args) {
    int axis = 0;
    ct_tensor *x = args[0].tensor, *index = cti_index_vector(args, &axis);
    int64_t length = x->layout.rank > 0 ? x->layout.shape[axis] : 1;
    ct_tensor *mask = index ? ct_zeros(CT_BOOL, 1, &length) : NULL;
    if (!mask || cti_put_indexed_(mask, CTI_TENSORS(&index, 1), 0, ct_ones(CT_BOOL, 0, NULL),
                                  false) != CT_OK)
        return NULL;
    return ct_masked_fill(x, cti_along_axis(mask, axis, x->layout.rank), args[3].tensor);
}

static cti_op op_index_fill = {
    .name = "index_fill",
    .signature = "Tensor input, int dim, Tensor index, Operand value",
    .doc = "The input, with `value` at the positions along `dim` that `index` names.",
    .flags = CTI_EVERYWHERE,
    .decompose = index_fill,
};

ct_tensor *ct_index_fill(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *value) {
    return CTI_CALL(op_index_fill, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index),
                    CTI_TENSOR(value));
}

/* Stores the input and the mask, in the shape that they broadcast to. */
static ct_status input_and_mask(const cti_arg *args, ct_tensor **both) {
    CTI_TRY(cti_require_dtype("the mask", args[1].tensor, CT_BOOL));
    return ct_broadcast_tensors((ct_tensor *[]){args[0].tensor, args[1].tensor}, 2, both);
}

static ct_tensor *masked_select(const cti_arg *args) {
    ct_tensor *both[2];
    if (input_and_mask(args, both) != CT_OK)
        return NULL;
    return ct_index(both[0], &(ct_subscript){.kind = CT_INDEX_TENSOR, .tensor = both[1]}, 1);
}

static cti_op op_masked_select = {
    .name = "masked_select",
    .signature = "Tensor input, Tensor mask",
    .doc = "A vector of the elements where the mask is true. The two broadcast together.",
    .flags = BOTH | CTI_READS_DATA,
    .decompose = masked_select,
};

CTI_BINARY_FUNCTION(masked_select)

/* Counting the mask gives each element its place in the source, so no shape depends on data. */
static ct_tensor *masked_scatter(const cti_arg *args) {
    ct_tensor *both[2], *source = args[2].tensor;
    ct_dtype dtype = args[0].tensor->layout.dtype;
    if (input_and_mask(args, both) != CT_OK ||
        cti_require_dtype("the source", source, dtype) != CT_OK)
        return NULL;
    ct_tensor *mask = flat(both[1]), *places = ct_mul(ct_cumsum(mask, 0), mask);
    ct_tensor *parts[] = {ct_zeros(dtype, 1, &(int64_t){1}), flat(source)};
    ct_tensor *taken = ct_index_select(ct_cat(parts, 2, 0), 0, places);
    if (!taken && cti_failed() == CT_ERROR_INDEX)
        return cti_fail_null(CT_ERROR_INDEX,
                             "the mask asks for more than the source's %" PRId64 " elements",
                             source->numel);
    return ct_where(both[1], ct_view(taken, CTI_SHAPE_OF(both[1])), both[0]);
}

static cti_op op_masked_scatter = {
    .name = "masked_scatter",
    .signature = "Tensor input, Tensor mask, Tensor source",
    .doc = "The input, with the elements of `source` in turn where the mask is true.",
    .flags = CTI_EVERYWHERE,
    .decompose = masked_scatter,
};

ct_tensor *ct_masked_scatter(ct_tensor *x, ct_tensor *mask, ct_tensor *source) {
    return CTI_CALL(op_masked_scatter, CTI_TENSOR(x), CTI_TENSOR(mask), CTI_TENSOR(source));
}

/* Fails, when the graph runs if there is one, unless the one bool `holds` is true. It gives a 0. */
static ct_tensor *checked_zero(ct_tensor *holds) {
    ct_tensor *place = ct_to(ct_logical_not(holds), CT_INT64);
    return ct_index_select(ct_zeros(CT_INT64, 1, &(int64_t){1}), 0, place);
}

/* The positions 0, 1, ... each as often as the vector `counts` says. */
static ct_tensor *repeated_positions(ct_tensor *counts, const cti_arg *output_size) {
    ct_tensor *sum = ct_sum(counts, NULL, 0, false);
    int64_t total = output_size->integer;
    if (!sum || (!cti_present(output_size) && cti_read_int(sum, &total) != CT_OK))
        return NULL;
    ct_tensor *zero = checked_zero(ct_logical_and(
        ct_eq(sum, ct_scalar_int(total)), ct_all(ct_ge(counts, ct_scalar_int(0)), NULL, 0, false)));
    if (!zero && cti_failed() == CT_ERROR_INDEX)
        return cti_fail_null(CT_ERROR_VALUE,
                             "repeats must not be negative, and must add up to output_size");
    int64_t length = cti_min(total, INT64_MAX - 1) + 1;
    ct_tensor *ends = ct_add(ct_cumsum(counts, 0), zero);
    ct_tensor *marks =
        ct_index_add(ends ? ct_zeros(CT_INT64, 1, &length) : NULL, 0, ends, ct_ones_like(ends));
    return ct_cumsum(ct_narrow(marks, 0, 0, total), 0);
}

static ct_tensor *repeat_evenly(ct_tensor *x, int axis, int64_t times, const cti_arg *output_size) {
    if (times < 0)
        return cti_fail_null(CT_ERROR_VALUE, "repeats must not be negative");
    ct_tensor *opened = ct_unsqueeze(x, axis + 1);
    if (!opened)
        return NULL;
    cti_layout wide = opened->layout;
    wide.shape[axis + 1] = times;
    ct_tensor *result = ct_contiguous(ct_expand(opened, wide.rank, wide.shape));
    result = ct_flatten(result && result->storage == x->storage ? ct_clone(result) : result, axis,
                        axis + 1);
    if (result && cti_present(output_size) && result->layout.shape[axis] != output_size->integer)
        return cti_fail_null(CT_ERROR_VALUE, "output_size is %" PRId64 ", but the result is %s",
                             output_size->integer, CTI_SHAPE(result));
    return result;
}

static ct_tensor *repeat_interleave(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *repeats = args[cti_present(&args[1])].tensor;
    if (!cti_is_integer(repeats->layout.dtype))
        return cti_as_positions("repeats", repeats);
    if (repeats->layout.rank > 1)
        return cti_fail_null(CT_ERROR_SHAPE, "repeats must be a number or a vector, but it is %s",
                             CTI_SHAPE(repeats));
    if (!cti_present(&args[1]))
        return ct_to(repeated_positions(flat(ct_to(repeats, CT_INT64)), &args[3]),
                     repeats->layout.dtype);
    int axis;
    x = cti_present(&args[2]) && x->layout.rank > 0 ? x : flat(x);
    if (!x || cti_wrap_axis(args[2].integer, x->layout.rank, &axis) != CT_OK)
        return NULL;
    if (repeats->weak && cti_has_values(repeats))
        return repeat_evenly(x, axis, cti_load_int(cti_data(repeats), repeats->layout.dtype),
                             &args[3]);
    if (repeats->numel != 1 && repeats->numel != x->layout.shape[axis])
        return cti_fail_null(CT_ERROR_SHAPE, "repeats is %s, but dimension %d has size %" PRId64,
                             CTI_SHAPE(repeats), axis, x->layout.shape[axis]);
    ct_tensor *counts = ct_expand(ct_to(repeats, CT_INT64), 1, &x->layout.shape[axis]);
    return ct_index_select(x, axis, repeated_positions(counts, &args[3]));
}

static cti_op op_repeat_interleave = {
    .name = "repeat_interleave",
    .signature = "Tensor input, Operand? repeats=None, int? dim=None, *, int? output_size=None",
    .doc = "Repeats each position along `dim`, or each element, so many times in a row. Given only "
           "a vector of counts, it repeats 0, 1, ... In a graph, such a vector needs output_size.",
    .flags = BOTH | CTI_READS_DATA,
    .decompose = repeat_interleave,
};

ct_tensor *ct_repeat_interleave(ct_tensor *x, ct_tensor *repeats, int64_t dim) {
    return CTI_CALL(op_repeat_interleave, CTI_TENSOR(x), CTI_TENSOR(repeats), CTI_INT(dim),
                    CTI_ABSENT);
}

static ct_status unravel_index(const cti_arg *args, cti_tensor_list *coordinates) {
    ct_tensor *index = cti_as_positions("the indices", args[0].tensor);
    CTI_TRY(index ? cti_check_shape(args[1].count, args[1].ints) : cti_failed());
    for (int axis = 0; axis < args[1].count; axis++) {
        int64_t stride = cti_product(args[1].ints + axis + 1, args[1].count - axis - 1);
        ct_tensor *steps = ct_floor_divide(index, ct_scalar_int(stride));
        CTI_TRY(
            cti_list_append(coordinates, ct_remainder(steps, ct_scalar_int(args[1].ints[axis]))));
    }
    return CT_OK;
}

static cti_op op_unravel_index = {
    .name = "unravel_index",
    .signature = "Tensor indices, int[] shape",
    .doc = "Turns positions in a flattened tensor of this shape into a coordinate per dimension.",
    .flags = CTI_FUNCTION | CTI_NO_GRADIENT,
    .decompose_list = unravel_index,
};

cti_op *const cti_select_ops[] = {
    &op_take,           &op_put,
    &op_take_along_dim, &op_index_put,
    &op_index_fill,     &op_masked_select,
    &op_masked_scatter, &op_repeat_interleave,
    &op_unravel_index,  NULL,
};
