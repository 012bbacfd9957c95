/* Reductions of the values that go to the same position. */
#include "ops/family.h"
#include "ops/index.h"
#include "ops/lowered/lowered.h"

static cti_op op_fold_at;

static ct_tensor *fold_at(ct_tensor *x, ct_tensor *places, ct_tensor *values, ct_fold fold,
                          bool include_self) {
    return CTI_CALL(op_fold_at, CTI_TENSOR(x), CTI_TENSOR(places), CTI_TENSOR(values),
                    CTI_INT(fold), CTI_INT(include_self));
}

/* Only a product has digits to lose. */
static ct_dtype folding_dtype(const ct_tensor *x, ct_fold fold) {
    if (!cti_is_float(x->layout.dtype))
        return CT_INT64;
    return fold == CT_FOLD_PROD ? CT_FLOAT64 : cti_compute_dtype(x->layout.dtype);
}

static ct_status infer_fold_at(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(cti_require_dtype("the input", x, folding_dtype(x, (ct_fold)args[3].integer)));
    CTI_TRY(cti_require_dtype("the places", args[1].tensor, CT_INT64));
    CTI_TRY(cti_require_dtype("the values", args[2].tensor, x->layout.dtype));
    CTI_TRY(cti_require_shape("the places", args[1].tensor, 1, &args[1].tensor->numel));
    cti_layout given = x->layout;
    CTI_TRY(cti_length_along(x, 0, &given.shape[0]));
    given.shape[0] = args[1].tensor->numel;
    CTI_TRY(cti_require_shape("the values", args[2].tensor, given.rank, given.shape));
    if (args[3].integer != CT_FOLD_PROD && args[3].integer != CT_FOLD_AMAX &&
        args[3].integer != CT_FOLD_AMIN)
        return cti_fail(CT_ERROR_VALUE, "the reduction must be a product or an extreme");
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_tensor *at(ct_tensor *x, ct_tensor *places) {
    return ct_index_select(x, 0, places);
}

/* For each value, the sum of all that go to its place. */
static ct_tensor *summed_alike(const cti_arg *args, ct_tensor *values) {
    ct_tensor *zeros = cti_broadcast_zeros(args[0].tensor), *places = args[1].tensor;
    return at(ct_index_add(zeros, 0, places, ct_to(values, CT_FLOAT64)), places);
}

/* `own` where the input takes part in the result, and `otherwise` where it was replaced. */
static ct_tensor *where_included(const cti_arg *args, ct_tensor *own, double otherwise) {
    return args[4].integer ? own : ct_index_fill(own, 0, args[1].tensor, ct_scalar(otherwise));
}

static ct_tensor *product_at(const cti_arg *args, ct_tensor *values) {
    ct_tensor *ones = ct_ones(CT_FLOAT64, CTI_SHAPE_OF(args[0].tensor));
    return fold_at(ones, args[1].tensor, values, CT_FOLD_PROD, true);
}

/* A zero cannot be divided out. The other zeros count as their product if this value is none of
 * them, and else as their sum while there is one, which has the same derivatives. */
static ct_tensor *product_of_others(const cti_arg *args) {
    ct_tensor *places = args[1].tensor, *values = args[2].tensor;
    ct_tensor *zero = ct_scalar(0), *one = ct_scalar(1), *is_zero = ct_eq(values, zero);
    ct_tensor *nonzero = ct_where(is_zero, one, values), *zeros = ct_where(is_zero, values, zero);
    ct_tensor *count = summed_alike(args, is_zero);
    ct_tensor *partner =
        ct_where(ct_eq(count, ct_scalar(2)), ct_sub(summed_alike(args, zeros), zeros), zero);
    ct_tensor *other_zeros = ct_where(is_zero, ct_where(ct_eq(count, one), one, partner),
                                      at(product_at(args, ct_where(is_zero, values, one)), places));
    return ct_mul(ct_div(at(product_at(args, nonzero), places), nonzero), other_zeros);
}

static ct_tensor *product_grad(const cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (vjp->arg == 0)
        return where_included(args, ct_mul(vjp->grad, product_at(args, args[2].tensor)), 0);
    ct_tensor *scaled = ct_mul(vjp->grad, where_included(args, args[0].tensor, 1));
    return ct_mul(at(scaled, args[1].tensor), product_of_others(args));
}

static ct_tensor *wins(ct_tensor *candidates, ct_tensor *result) {
    return ct_to(ct_logical_or(ct_eq(candidates, result), ct_isnan(candidates)),
                 candidates->layout.dtype);
}

/* Values that tie for an extreme share its gradient evenly. */
static ct_tensor *fold_at_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (args[3].integer == CT_FOLD_PROD)
        return product_grad(vjp);
    ct_tensor *places = args[1].tensor, *result = ct_detach(vjp->outputs[0]);
    ct_tensor *own = where_included(args, wins(args[0].tensor, result), 0);
    ct_tensor *given = wins(args[2].tensor, at(result, places));
    ct_tensor *share = ct_div(vjp->grad, ct_index_add(own, 0, places, given));
    return vjp->arg == 0 ? ct_mul(share, own) : ct_mul(at(share, places), given);
}

enum { EVERYTHING = CTI_SAVE(0) | CTI_SAVE(1) | CTI_SAVE(2) | CTI_SAVE_OUTPUT(0) };

static cti_op op_fold_at = {
    .name = "fold_at",
    .signature = "Tensor input, Tensor places, Tensor values, {sum|prod|mean|amax|amin} reduce, "
                 "bool include_self",
    .doc = "The input, with each row of `values` multiplied into the row that is its place, or "
           "compared with it. NaN wins.",
    .infer = infer_fold_at,
    .lower = cti_lower_fold_at,
    .grad = fold_at_grad,
    .saves = {[0] = EVERYTHING, [2] = EVERYTHING},
};

static ct_tensor *sum_or_mean(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source,
                              ct_fold fold, bool include_self) {
    ct_dtype dtype = x->layout.dtype;
    ct_tensor *start = include_self ? x : ct_scatter(x, dim, index, ct_scalar_int(0));
    if (fold == CT_FOLD_SUM)
        return ct_scatter_add(start, dim, index, source);
    if (dtype == CT_BOOL)
        return cti_fail_null(CT_ERROR_DTYPE, "bool tensors have no mean");
    ct_dtype wide = cti_compute_dtype(dtype);
    ct_tensor *sum = ct_scatter_add(ct_to(start, wide), dim, index, ct_to(source, wide));
    ct_tensor *count = sum ? ct_scatter_add(ct_full(CT_INT64, CTI_SHAPE_OF(x), include_self), dim,
                                            index, ct_scalar_int(1))
                           : NULL;
    count = ct_maximum(count, ct_scalar_int(1));
    return ct_to(cti_is_float(dtype) ? ct_div(sum, count) : ct_floor_divide(sum, count), dtype);
}

/* Whether the index is a column that was expanded, as for the messages of a graph network. */
static bool names_whole_rows(const cti_arg *args) {
    const cti_layout *x = &args[0].tensor->layout, *index = &args[2].tensor->layout;
    bool is_column = x->rank > 1 && (args[1].integer == 0 || args[1].integer == -x->rank) &&
                     index->rank == x->rank && index->dtype == CT_INT64 &&
                     args[2].tensor->numel > 0 && cti_same_shape(index, &args[3].tensor->layout);
    for (int axis = 1; axis < x->rank && is_column; axis++)
        is_column = index->shape[axis] == x->shape[axis] &&
                    (index->strides[axis] == 0 || index->shape[axis] == 1);
    return is_column;
}

static ct_tensor *scatter_reduce(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *index = args[2].tensor, *source = args[3].tensor;
    ct_dtype dtype = x->layout.dtype;
    ct_fold fold = (ct_fold)args[4].integer;
    if ((unsigned)fold > CT_FOLD_AMIN)
        return cti_fail_null(CT_ERROR_VALUE, "there is no reduction %d", (int)fold);
    if (cti_require_dtype("the source", source, dtype) != CT_OK)
        return NULL;
    if (fold == CT_FOLD_SUM || fold == CT_FOLD_MEAN)
        return sum_or_mean(x, args[1].integer, index, source, fold, args[5].integer);
    ct_dtype wide = folding_dtype(x, fold);
    if (names_whole_rows(args)) {
        ct_tensor *rows = ct_select(ct_flatten(index, 1, -1), 1, 0);
        return ct_to(fold_at(ct_to(x, wide), rows, ct_to(source, wide), fold, args[5].integer),
                     dtype);
    }
    ct_tensor *places =
        ct_gather(ct_view(cti_iota(x->numel), CTI_SHAPE_OF(x)), args[1].integer, index);
    ct_tensor *values = places ? cti_leading_corner(source, index) : NULL;
    ct_tensor *result = fold_at(ct_flatten(ct_to(x, wide), 0, -1), ct_flatten(places, 0, -1),
                                ct_flatten(ct_to(values, wide), 0, -1), fold, args[5].integer);
    return ct_to(ct_view(result, CTI_SHAPE_OF(x)), dtype);
}

static cti_op op_scatter_reduce = {
    .name = "scatter_reduce",
    .signature = "Tensor input, int dim, Tensor index, Tensor src, {sum|prod|mean|amax|amin} "
                 "reduce, *, bool include_self=True",
    .doc = "The input, with each place that gather would read reduced with the values of `src` "
           "that go there, or without `include_self` replaced by their reduction.",
    .flags = CTI_EVERYWHERE,
    .decompose = scatter_reduce,
};

ct_tensor *ct_scatter_reduce(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source,
                             ct_fold fold, bool include_self) {
    return CTI_CALL(op_scatter_reduce, CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(index),
                    CTI_TENSOR(source), CTI_INT(fold), CTI_INT(include_self));
}

static ct_tensor *index_reduce(const cti_arg *args) {
    int axis = 0;
    ct_tensor *x = args[0].tensor, *index = cti_index_vector(args, &axis), *source = args[3].tensor;
    if (!index)
        return NULL;
    cti_layout taken = x->layout;
    taken.shape[axis] = index->numel;
    if (cti_require_shape("the source", source, taken.rank, taken.shape) != CT_OK)
        return NULL;
    index = ct_expand(cti_along_axis(index, axis, taken.rank), taken.rank, taken.shape);
    return ct_scatter_reduce(x, axis, index, source, (ct_fold)args[4].integer, args[5].integer);
}

static cti_op op_index_reduce = {
    .name = "index_reduce",
    .signature = "Tensor input, int dim, Tensor index, Tensor source, {sum|prod|mean|amax|amin} "
                 "reduce, *, bool include_self=True",
    .doc = "`scatter_reduce` at the positions along `dim` that a vector of indices names.",
    .flags = CTI_EVERYWHERE,
    .decompose = index_reduce,
};

cti_op *const cti_scatter_reduce_ops[] = {&op_fold_at, &op_scatter_reduce, &op_index_reduce, NULL};
