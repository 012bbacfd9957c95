/* Reading and writing at positions that tensors give. */
#include "ops/index.h"

#include "dispatch/write.h"
#include "ops/family.h"

static cti_op op_take_indexed, op_put_indexed, op_scatter_values;

ct_tensor *cti_as_positions(const char *role, ct_tensor *index) {
    if (!index || cti_is_integer(index->layout.dtype))
        return ct_to(index, CT_INT64);
    return cti_fail_null(CT_ERROR_DTYPE, "%s must have an integer dtype, not %s", role,
                         CTI_DTYPE(index));
}

/* No kernel runs for an empty tensor, so none would notice. */
static ct_status check_not_empty(const ct_tensor *x, int axis, int64_t positions) {
    if (positions == 0 || x->layout.rank == 0 || x->layout.shape[axis] > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_INDEX, "every index is out of bounds for dimension %d with size 0",
                    axis);
}

static ct_status infer_take_indexed(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    int count = args[1].count, rank = 0;
    int64_t first = args[2].integer, picked[CT_MAX_RANK] = {0};
    if (count == 0 || first < 0 || first > x->layout.rank - count)
        return cti_fail(CT_ERROR_INDEX,
                        "%d indices from dimension %" PRId64 " do not fit a tensor of shape %s",
                        count, first, CTI_SHAPE(x));
    for (int i = 0; i < count; i++) {
        const ct_tensor *index = args[1].tensors[i];
        CTI_TRY(cti_require_dtype("an index", index, CT_INT64));
        if (!cti_broadcast_with(&rank, picked, CTI_SHAPE_OF(index)))
            return cti_fail(CT_ERROR_INDEX, "the indices, of shapes %s and %s, do not broadcast",
                            CTI_SHAPE(args[1].tensors[0]), CTI_SHAPE(index));
    }
    CTI_TRY(cti_check_shape(rank, picked));
    int64_t shape[2 * CT_MAX_RANK];
    int length = 0;
    for (int axis = 0; axis < x->layout.rank; axis++) {
        for (int i = 0; axis == first && i < rank; i++)
            shape[length++] = picked[i];
        if (axis < first || axis >= first + count)
            shape[length++] = x->layout.shape[axis];
        else
            CTI_TRY(check_not_empty(x, axis, cti_product(picked, rank)));
    }
    return cti_layout_init(output, x->layout.dtype, length, shape);
}

static ct_tensor *put_indexed(ct_tensor *x, const cti_arg *args, ct_tensor *values,
                              bool accumulate) {
    return CTI_CALL(op_put_indexed, CTI_TENSOR(x), args[1], args[2], args[3], CTI_TENSOR(values),
                    CTI_INT(accumulate));
}

static ct_tensor *take_indexed_grad(cti_vjp *vjp) {
    return put_indexed(cti_broadcast_zeros(vjp->args[0].tensor), vjp->args, vjp->grad, true);
}

static cti_op op_take_indexed = {
    .name = "take_indexed",
    .signature = "Tensor input, Tensor[] indices, int dim, bool wrap",
    .doc = "Reads at broadcast indices into consecutive dimensions. `wrap` allows negative ones.",
    .infer = infer_take_indexed,
    .grad = take_indexed_grad,
    .saves = {CTI_SAVE(1)},
};

ct_tensor *cti_take_indexed(ct_tensor *x, cti_arg indices, int axis) {
    return CTI_CALL(op_take_indexed, CTI_TENSOR(x), indices, CTI_INT(axis), CTI_INT(true));
}

static ct_status infer_written(const ct_tensor *x, const ct_tensor *values,
                               const cti_layout *positions, cti_layout *output) {
    CTI_TRY(cti_require_dtype("the source", values, x->layout.dtype));
    CTI_TRY(cti_require_shape("the source", values, positions->rank, positions->shape));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_status infer_put_indexed(const cti_arg *args, cti_layout *output) {
    cti_layout taken;
    CTI_TRY(infer_take_indexed(args, &taken));
    return infer_written(args[0].tensor, args[4].tensor, &taken, output);
}

static ct_tensor *put_indexed_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (vjp->arg != 0)
        return CTI_CALL(op_take_indexed, CTI_TENSOR(vjp->grad), args[1], args[2], args[3]);
    return args[5].integer
               ? vjp->grad
               : put_indexed(vjp->grad, args, cti_broadcast_zeros(args[4].tensor), false);
}

static cti_op op_put_indexed = {
    .name = "put_indexed",
    .signature =
        "Tensor input, Tensor[] indices, int dim, bool wrap, Tensor values, bool accumulate",
    .doc = "The input, with `values` written or added where take_indexed would read.",
    .flags = CTI_UPDATES_INPUT,
    .infer = infer_put_indexed,
    .grad = put_indexed_grad,
    .saves = {[0] = CTI_SAVE(1), [4] = CTI_SAVE(1)},
};

ct_status cti_put_indexed_(ct_tensor *x, cti_arg indices, int axis, ct_tensor *values,
                           bool accumulate) {
    cti_arg args[] = {CTI_TENSOR(x), indices,    CTI_INT(axis),
                      CTI_INT(true), CTI_ABSENT, CTI_INT(accumulate)};
    cti_layout taken;
    CTI_TRY(infer_take_indexed(args, &taken));
    args[4] = CTI_TENSOR(ct_expand(values, taken.rank, taken.shape));
    return cti_apply_in_place(&op_put_indexed, args, CTI_COUNT(args));
}

/* The public ops here see a tensor of rank 0 as having one element. */
static ct_tensor *at_least_vector(ct_tensor *x) {
    return x && x->layout.rank == 0 ? ct_unsqueeze(x, 0) : x;
}

/* Applies a primitive that updates `x`, which is its argument 0 but for the rank. */
static ct_tensor *updated(ct_tensor *x, bool in_place, cti_op *op, const cti_arg *args, int count) {
    if (in_place)
        return cti_apply_in_place(op, args, count) == CT_OK ? x : NULL;
    ct_tensor *result = cti_call_one(op, args, count);
    return x->layout.rank == 0 ? ct_view(result, 0, NULL) : result;
}

/* Defines an op's decompositions `id` and `id_in_place` from `id_form(args, in_place)`. */
#define BOTH_FORMS(id)                                                                             \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return id##_form(args, false);                                                             \
    }                                                                                              \
    static ct_status id##_in_place(const cti_arg *args) {                                          \
        return id##_form(args, true) ? CT_OK : cti_failed();                                       \
    }

ct_tensor *cti_index_vector(const cti_arg *args, int *axis) {
    if (cti_wrap_axis(args[1].integer, args[0].tensor->layout.rank, axis) != CT_OK)
        return NULL;
    if (args[2].tensor->layout.rank > 1)
        return cti_fail_null(CT_ERROR_INDEX, "the index must be a vector, but it is %s",
                             CTI_SHAPE(args[2].tensor));
    return at_least_vector(cti_as_positions("the index", args[2].tensor));
}

static ct_tensor *index_select(const cti_arg *args) {
    int axis = 0;
    ct_tensor *x = args[0].tensor, *index = cti_index_vector(args, &axis);
    ct_tensor *result = CTI_CALL(op_take_indexed, CTI_TENSOR(at_least_vector(x)),
                                 CTI_TENSORS(&index, 1), CTI_INT(axis), CTI_INT(false));
    return x->layout.rank == 0 ? ct_view(result, 0, NULL) : result;
}

static cti_op op_index_select = {
    .name = "index_select",
    .signature = "Tensor input, int dim, Tensor index",
    .doc = "The positions along `dim` that a vector of indices names.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = index_select,
};

ct_tensor *ct_index_select(ct_tensor *x, int64_t dim, ct_tensor *index) {
    return CTI_CALL(op_index_select, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index));
}

static ct_tensor *index_add_form(const cti_arg *args, bool in_place) {
    int axis = 0;
    ct_tensor *x = args[0].tensor, *index = cti_index_vector(args, &axis),
              *source = at_least_vector(args[3].tensor);
    if (cti_present(&args[4]))
        source = ct_mul(source, args[4].tensor);
    return updated(x, in_place, &op_put_indexed,
                   CTI_ARGS(CTI_TENSOR(at_least_vector(x)), CTI_TENSORS(&index, 1), CTI_INT(axis),
                            CTI_INT(false), CTI_TENSOR(source), CTI_INT(true)));
}

BOTH_FORMS(index_add)

static cti_op op_index_add = {
    .name = "index_add",
    .signature = "Tensor input, int dim, Tensor index, Tensor source, *, Operand? alpha=None",
    .doc = "The input, with alpha * source added at the positions along `dim` that `index` names.",
    .flags = CTI_EVERYWHERE,
    .decompose = index_add,
    .decompose_in_place = index_add_in_place,
};

ct_tensor *ct_index_add(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source) {
    return CTI_CALL(op_index_add, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index),
                    CTI_TENSOR(source), CTI_ABSENT);
}

static ct_tensor *index_copy_form(const cti_arg *args, bool in_place) {
    int axis = 0;
    ct_tensor *x = args[0].tensor, *index = cti_index_vector(args, &axis);
    if (index && ct_size(at_least_vector(args[3].tensor), axis) != index->numel)
        return cti_fail_null(CT_ERROR_SHAPE, "the index is %s but the source is %s",
                             CTI_SHAPE(index), CTI_SHAPE(args[3].tensor));
    return updated(x, in_place, &op_put_indexed,
                   CTI_ARGS(CTI_TENSOR(at_least_vector(x)), CTI_TENSORS(&index, 1), CTI_INT(axis),
                            CTI_INT(false), CTI_TENSOR(at_least_vector(args[3].tensor)),
                            CTI_INT(false)));
}

BOTH_FORMS(index_copy)

static cti_op op_index_copy = {
    .name = "index_copy",
    .signature = "Tensor input, int dim, Tensor index, Tensor source",
    .doc = "The input, with `source` at the positions along `dim` that `index` names.",
    .flags = CTI_EVERYWHERE,
    .decompose = index_copy,
    .decompose_in_place = index_copy_in_place,
};

ct_tensor *ct_index_copy(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source) {
    return CTI_CALL(op_index_copy, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index),
                    CTI_TENSOR(source));
}

static ct_tensor *embedding(const cti_arg *args) {
    ct_tensor *weight = args[1].tensor;
    if (weight->layout.rank != 2)
        return cti_fail_null(CT_ERROR_SHAPE, "weight must be a matrix, but it is %s",
                             CTI_SHAPE(weight));
    int64_t rows = weight->layout.shape[0], padding = args[2].integer;
    if (cti_present(&args[2]) && (padding < -rows || padding >= rows))
        return cti_fail_null(CT_ERROR_INDEX,
                             "padding_idx %" PRId64 " is not within the %" PRId64 " rows of weight",
                             padding, rows);
    ct_tensor *index = cti_as_positions("the indices", args[0].tensor);
    ct_tensor *result =
        CTI_CALL(op_take_indexed, args[1], CTI_TENSORS(&index, 1), CTI_INT(0), CTI_INT(false));
    if (!cti_present(&args[2]) || !result || !ct_requires_grad(result))
        return result;
    ct_tensor *is_padding = ct_eq(index, ct_scalar_int(padding < 0 ? padding + rows : padding));
    return ct_where(ct_unsqueeze(is_padding, -1), ct_detach(result), result);
}

static cti_op op_embedding = {
    .name = "embedding",
    .signature = "Tensor input, Tensor weight, int? padding_idx=None",
    .doc = "The rows of `weight` that the input names. Row `padding_idx` gets no gradient.",
    .decompose = embedding,
};

ct_tensor *ct_embedding(ct_tensor *indices, ct_tensor *weight, int64_t padding_index) {
    return CTI_CALL(op_embedding, CTI_TENSOR(indices), CTI_TENSOR(weight),
                    padding_index == -1 ? CTI_ABSENT : CTI_INT(padding_index));
}

static ct_status infer_gather(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor, *index = args[2].tensor;
    int axis;
    CTI_TRY(cti_wrap_axis(args[1].integer, x->layout.rank, &axis));
    CTI_TRY(cti_require_dtype("the index", index, CT_INT64));
    bool fits = index->layout.rank == x->layout.rank;
    for (int other = 0; other < x->layout.rank && fits; other++)
        fits = other == axis || index->layout.shape[other] <= x->layout.shape[other];
    if (!fits)
        return cti_fail(CT_ERROR_SHAPE,
                        "the index is %s and the input %s, but it must have the same rank and be "
                        "no larger except in dimension %d",
                        CTI_SHAPE(index), CTI_SHAPE(x), axis);
    CTI_TRY(check_not_empty(x, axis, index->numel));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(index));
}

static ct_tensor *scatter_values(ct_tensor *x, const cti_arg *args, ct_tensor *values,
                                 bool accumulate) {
    return CTI_CALL(op_scatter_values, CTI_TENSOR(x), args[1], args[2], CTI_TENSOR(values),
                    CTI_INT(accumulate));
}

static ct_tensor *gather_grad(cti_vjp *vjp) {
    return scatter_values(cti_broadcast_zeros(vjp->args[0].tensor), vjp->args, vjp->grad, true);
}

static bool differs_by_rank_0(const ct_tensor *x, const ct_tensor *index) {
    return x->layout.rank + index->layout.rank == 1;
}

static ct_tensor *gather_converted(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *index = cti_as_positions("the index", args[2].tensor);
    if (!index || !differs_by_rank_0(x, index))
        return ct_gather(x, args[1].integer, index);
    return ct_view(ct_gather(at_least_vector(x), args[1].integer, at_least_vector(index)),
                   CTI_SHAPE_OF(index));
}

static cti_op *gather_variant(const cti_arg *args) {
    static cti_op converting = {.name = "gather", .decompose = gather_converted};
    const ct_tensor *index = args[2].tensor;
    return index->layout.dtype != CT_INT64 || differs_by_rank_0(args[0].tensor, index) ? &converting
                                                                                       : NULL;
}

static cti_op op_gather = {
    .name = "gather",
    .signature = "Tensor input, int dim, Tensor index",
    .doc = "For each element of `index`, the input's element at that position along `dim`.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = gather_variant,
    .infer = infer_gather,
    .grad = gather_grad,
    .saves = {CTI_SAVE(2)},
};

ct_tensor *ct_gather(ct_tensor *x, int64_t dim, ct_tensor *index) {
    return CTI_CALL(op_gather, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index));
}

static ct_status infer_scatter_values(const cti_arg *args, cti_layout *output) {
    cti_layout gathered;
    CTI_TRY(infer_gather(args, &gathered));
    return infer_written(args[0].tensor, args[3].tensor, &gathered, output);
}

static ct_tensor *scatter_values_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (vjp->arg != 0)
        return ct_gather(vjp->grad, args[1].integer, args[2].tensor);
    return args[4].integer
               ? vjp->grad
               : scatter_values(vjp->grad, args, cti_broadcast_zeros(args[3].tensor), false);
}

static cti_op op_scatter_values = {
    .name = "scatter_values",
    .signature = "Tensor input, int dim, Tensor index, Tensor values, bool accumulate",
    .doc = "The input, with `values` written or added where gather would read.",
    .flags = CTI_UPDATES_INPUT,
    .infer = infer_scatter_values,
    .grad = scatter_values_grad,
    .saves = {[0] = CTI_SAVE(2), [3] = CTI_SAVE(2)},
};

ct_tensor *cti_leading_corner(ct_tensor *source, ct_tensor *index) {
    source = at_least_vector(source);
    index = at_least_vector(index);
    for (int axis = 0;
         source && index && source->layout.rank == index->layout.rank && axis < index->layout.rank;
         axis++)
        if (source->layout.shape[axis] > index->layout.shape[axis])
            source = ct_narrow(source, axis, 0, index->layout.shape[axis]);
    if (!source || !index || cti_require_shape("the source", source, CTI_SHAPE_OF(index)) != CT_OK)
        return NULL;
    return source;
}

/* The source is a number, or a tensor whose leading corner has the shape of the index. */
static ct_tensor *scatter_source(const cti_arg *args, ct_tensor *source, bool accumulate,
                                 bool in_place) {
    ct_tensor *x = args[0].tensor,
              *index = at_least_vector(cti_as_positions("the index", args[2].tensor));
    if (!index || cti_check_scalar_fits(source, x->layout.dtype) != CT_OK)
        return NULL;
    source = source->weak ? ct_expand(ct_to(source, x->layout.dtype), CTI_SHAPE_OF(index))
                          : cti_leading_corner(source, index);
    return updated(x, in_place, &op_scatter_values,
                   CTI_ARGS(CTI_TENSOR(at_least_vector(x)), args[1], CTI_TENSOR(index),
                            CTI_TENSOR(source), CTI_INT(accumulate)));
}

enum { MULTIPLY = 1 }; /* as scatter's `reduce` */

static ct_tensor *scatter_form(const cti_arg *args, bool in_place) {
    if (cti_present(&args[3]) == cti_present(&args[4]))
        return cti_fail_null(CT_ERROR_VALUE, "exactly one of src and value is needed");
    ct_tensor *x = args[0].tensor, *source = args[cti_present(&args[3]) ? 3 : 4].tensor;
    if (args[5].integer != MULTIPLY)
        return scatter_source(args, source, cti_present(&args[5]), in_place);
    if (source->weak)
        source = ct_expand(ct_to(source, x->layout.dtype), CTI_SHAPE_OF(args[2].tensor));
    ct_tensor *product = ct_scatter_reduce(in_place ? ct_clone(x) : x, args[1].integer,
                                           args[2].tensor, source, CT_FOLD_PROD, true);
    return !in_place ? product : ct_copy_(x, product) == CT_OK ? x : NULL;
}

BOTH_FORMS(scatter)

static cti_op op_scatter = {
    .name = "scatter",
    .signature = "Tensor input, int dim, Tensor index, Operand? src=None, *, Operand? value=None, "
                 "{add|multiply}? reduce=None",
    .doc = "The input, with `src` or `value` written where gather would read. Of repeated "
           "positions the last wins, unless `reduce` combines them.",
    .flags = CTI_EVERYWHERE,
    .decompose = scatter,
    .decompose_in_place = scatter_in_place,
};

ct_tensor *ct_scatter(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source) {
    return CTI_CALL(op_scatter, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index), CTI_TENSOR(source),
                    CTI_ABSENT, CTI_ABSENT);
}

static ct_tensor *scatter_add_form(const cti_arg *args, bool in_place) {
    return scatter_source(args, args[3].tensor, true, in_place);
}

BOTH_FORMS(scatter_add)

static cti_op op_scatter_add = {
    .name = "scatter_add",
    .signature = "Tensor input, int dim, Tensor index, Tensor src",
    .doc = "The input, with `src` added where gather would read.",
    .flags = CTI_EVERYWHERE,
    .decompose = scatter_add,
    .decompose_in_place = scatter_add_in_place,
};

ct_tensor *ct_scatter_add(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source) {
    return CTI_CALL(op_scatter_add, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index),
                    CTI_TENSOR(source));
}

static ct_tensor *one_hot(const cti_arg *args) {
    ct_tensor *labels = ct_unsqueeze(cti_as_positions("the labels", args[0].tensor), -1);
    if (!labels)
        return NULL;
    cti_layout layout = labels->layout;
    int64_t *classes = &layout.shape[layout.rank - 1];
    *classes = args[1].integer;
    if (*classes == -1) {
        int64_t greatest;
        if (cti_read_int(ct_amax(labels, NULL, 0, false), &greatest) != CT_OK)
            return NULL;
        *classes = cti_min(cti_max(greatest, 0), INT64_MAX - 1) + 1;
    }
    return ct_scatter(ct_zeros(CT_INT64, layout.rank, layout.shape), -1, labels, ct_scalar_int(1));
}

static cti_op *one_hot_variant(const cti_arg *args) {
    static cti_op counted = {.name = "one_hot", .flags = CTI_NO_GRADIENT, .decompose = one_hot};
    return args[1].integer == -1 ? NULL : &counted;
}

static cti_op op_one_hot = {
    .name = "one_hot",
    .signature = "Tensor tensor, int num_classes=-1",
    .doc = "int64 rows that are 1 at each label and 0 elsewhere. -1 takes the greatest label plus "
           "one.",
    .flags = CTI_FUNCTIONAL | CTI_READS_DATA | CTI_NO_GRADIENT,
    .variant = one_hot_variant,
    .decompose = one_hot,
};

ct_tensor *ct_one_hot(ct_tensor *labels, int64_t classes) {
    return CTI_CALL(op_one_hot, CTI_TENSOR(labels), CTI_INT(classes));
}

cti_op *const cti_index_ops[] = {
    &op_take_indexed, &op_put_indexed, &op_index_select, &op_index_add,
    &op_index_copy,   &op_embedding,   &op_gather,       &op_scatter_values,
    &op_scatter,      &op_scatter_add, &op_one_hot,      NULL,
};
