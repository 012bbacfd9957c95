/* Statistics of the sorted values along an axis. */
#include "ops/check.h"
#include "ops/floats.h"
#include "ops/reduce.h"

/* The lines along a dimension, as the last axis. A tensor of rank 0 is one line. */
static ct_tensor *lines_of(ct_tensor *x, int64_t dim) {
    int axis;
    if (!x || cti_wrap_axis(dim, x->layout.rank, &axis) != CT_OK)
        return NULL;
    if (x->layout.rank > 0 && x->layout.shape[axis] == 0)
        return cti_fail_null(CT_ERROR_INDEX, "dimension %d of %s is empty", axis, CTI_SHAPE(x));
    return x->layout.rank > 0 ? ct_movedim(x, axis, -1) : ct_unsqueeze(x, 0);
}

static ct_tensor *order_of(ct_tensor *lines) {
    return ct_argsort(lines, -1, false);
}

static ct_tensor *count_numbers(ct_tensor *lines) {
    return ct_sum(ct_logical_not(ct_isnan(lines)), &(int64_t){-1}, 1, true);
}

/* The values at one position of each line, and those positions, in the shape of a reduction. */
static ct_status pick(const ct_tensor *x, const cti_arg *dim, ct_tensor *lines,
                      ct_tensor *positions, ct_tensor **outputs) {
    if (!positions)
        return cti_failed();
    cti_layout reduced;
    CTI_TRY(
        cti_reduced_layout(x, &CTI_INTS(&dim[0].integer, 1), dim[1].integer, CT_INT64, &reduced));
    outputs[0] = ct_reshape(ct_gather(lines, -1, positions), reduced.rank, reduced.shape);
    outputs[1] = ct_reshape(ct_contiguous(positions), reduced.rank, reduced.shape);
    return CT_OK;
}

static ct_status kthvalue(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *lines = lines_of(args[0].tensor, args[2].integer), *least = NULL;
    int64_t k = args[1].integer;
    if (lines && (k < 1 || k > ct_size(lines, -1)))
        return cti_fail(CT_ERROR_VALUE, "k must be from 1 to %" PRId64 ", not %" PRId64,
                        ct_size(lines, -1), k);
    (void)ct_topk(ct_detach(lines), k, -1, false, &least);
    return pick(args[0].tensor, &args[2], lines, ct_narrow(least, -1, -1, 1), outputs);
}

static cti_op op_kthvalue = {
    .name = "kthvalue",
    .signature = "Tensor input, int k, int dim=-1, bool keepdim=False -> values, indices",
    .doc = "The `k`th least value along `dim`, counting from 1, and its position.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .decompose_many = kthvalue,
};

ct_tensor *ct_kthvalue(ct_tensor *x, int64_t k, int64_t dim, bool keepdim, ct_tensor **indices) {
    return cti_call_pair(
        &op_kthvalue, CTI_ARGS(CTI_TENSOR(x), CTI_INT(k), CTI_INT(dim), CTI_INT(keepdim)), indices);
}

/* NaN sorts last, so the first one follows the numbers. */
static ct_tensor *median_positions(ct_tensor *lines, bool ignores_nan) {
    if (!lines)
        return NULL;
    ct_tensor *count = count_numbers(lines);
    ct_tensor *rank = ct_trunc_divide(ct_sub(count, ct_scalar_int(1)), ct_scalar_int(2));
    if (!ignores_nan)
        rank = ct_where(ct_lt(count, ct_scalar_int(ct_size(lines, -1))), count, rank);
    return ct_gather(order_of(lines), -1, rank);
}

static ct_status median_along(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *lines = lines_of(args[0].tensor, args[1].integer);
    return pick(args[0].tensor, &args[1], lines, median_positions(lines, args[3].integer), outputs);
}

static cti_op op_median_along = {
    .name = "median",
    .aliases = "median_along",
    .signature =
        "Tensor input, int dim, bool keepdim=False, bool ignore_nan=False -> values, indices",
    .doc = "The median along `dim`, the lower of two, and its position.",
    .extra_outputs = 1,
    .decompose_many = median_along,
};

ct_tensor *ct_median(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices) {
    return cti_call_pair(&op_median_along,
                         CTI_ARGS(CTI_TENSOR(x), CTI_INT(dim), CTI_INT(keepdim), CTI_INT(false)),
                         indices);
}

static ct_status infer_median_of_all(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    if (x->numel == 0)
        CTI_TRY(cti_require_float("an empty input", x));
    return cti_layout_init(output, x->layout.dtype, 0, NULL);
}

static ct_tensor *median_of_all(const cti_arg *args) {
    ct_tensor *line = ct_flatten(args[0].tensor, 0, -1);
    if (args[0].tensor->numel == 0)
        return ct_full(args[0].tensor->layout.dtype, 0, NULL, NAN);
    return ct_select(ct_gather(line, 0, median_positions(line, args[1].integer)), 0, 0);
}

static ct_tensor *median_of_all_grad(cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor, *median = vjp->outputs[0];
    ct_tensor *chosen =
        ct_logical_or(ct_eq(x, median), ct_logical_and(ct_isnan(x), ct_isnan(median)));
    return ct_where(chosen, ct_div(cti_widen(vjp->grad), ct_sum(chosen, NULL, 0, false)),
                    ct_scalar(0));
}

static cti_op op_median_of_all = {
    .name = "median_of_all",
    .signature = "Tensor input, bool ignore_nan=False",
    .doc = "The median of all elements. Those that equal it share the gradient.",
    .infer = infer_median_of_all,
    .decompose = median_of_all,
    .grad = median_of_all_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

/* In sorted order, the first of the longest runs ends where a value is furthest from its first. */
static ct_status mode(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *lines = lines_of(args[0].tensor, args[1].integer), *order = NULL;
    ct_tensor *sorted = ct_sort(ct_detach(lines), -1, false, &order);
    if (!sorted)
        return cti_failed();
    ct_tensor *ranks = cti_iota(ct_size(sorted, -1));
    ct_tensor *starts_run = ct_ne(sorted, ct_roll(sorted, 1, -1));
    ct_tensor *firsts = ct_cummax(ct_where(starts_run, ranks, ct_scalar_int(0)), -1, NULL);
    ct_tensor *positions = ct_gather(order, -1, ct_argmax(ct_sub(ranks, firsts), -1, true));
    return pick(args[0].tensor, &args[1], lines, positions, outputs);
}

static cti_op op_mode = {
    .name = "mode",
    .signature = "Tensor input, int dim=-1, bool keepdim=False -> values, indices",
    .doc = "The least of the most frequent values along `dim`, and the last position that has it.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .decompose_many = mode,
};

ct_tensor *ct_mode(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices) {
    return cti_call_pair(&op_mode, CTI_ARGS(CTI_TENSOR(x), CTI_INT(dim), CTI_INT(keepdim)),
                         indices);
}

static ct_tensor *msort(const cti_arg *args) {
    return ct_sort(args[0].tensor, 0, false, NULL);
}

static cti_op op_msort = {
    .name = "msort",
    .signature = "Tensor input",
    .doc = "The values sorted along the first dimension.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = msort,
};

/* ---- Quantiles ---- */

enum { LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST };

static ct_status check_quantiles(const ct_tensor *x, ct_tensor *q) {
    CTI_TRY(cti_require_float("the input", x));
    if (x->numel == 0 || q->layout.rank > 1)
        return cti_fail(CT_ERROR_SHAPE,
                        "the input cannot be empty, and q must be a number or a "
                        "vector, but they are %s and %s",
                        CTI_SHAPE(x), CTI_SHAPE(q));
    return cti_require_all(ct_logical_and(ct_ge(q, ct_scalar(0)), ct_le(q, ct_scalar(1))),
                           "q must be from 0 to 1");
}

/* Where each quantile is in each sorted line. A number as q is rounded to the computing type, and
 * so is a short line's rank: 0.1 of the way along 11 values is then the second. */
static ct_tensor *quantile_ranks(ct_tensor *lines, ct_tensor *q, bool ignores_nan) {
    int64_t length = ct_size(lines, -1);
    ct_dtype dtype = length <= 1 << 24 ? lines->layout.dtype : CT_FLOAT64;
    ct_tensor *count = count_numbers(lines);
    ct_tensor *last = ct_clamp(ct_sub(count, ct_scalar_int(1)), ct_scalar_int(0), ct_none());
    ct_tensor *ranks = ct_mul(ct_to(ct_flatten(q, 0, -1), dtype), ct_to(last, dtype));
    return ignores_nan
               ? ranks
               : cti_replaced(ranks, ct_lt(count, ct_scalar_int(length)), (double)length - 1);
}

static ct_tensor *at_ranks(ct_tensor *sorted, ct_tensor *whole_ranks) {
    return ct_gather(sorted, -1, ct_to(whole_ranks, CT_INT64));
}

static ct_tensor *interpolate(ct_tensor *sorted, ct_tensor *ranks, int64_t method) {
    if (method != LINEAR && method != MIDPOINT)
        return at_ranks(sorted, (method == LOWER    ? ct_floor
                                 : method == HIGHER ? ct_ceil
                                                    : ct_round)(ranks));
    ct_tensor *below = ct_floor(ct_detach(ranks));
    return ct_lerp(at_ranks(sorted, below), at_ranks(sorted, ct_ceil(ranks)),
                   method == LINEAR ? ct_sub(ranks, below) : ct_scalar(0.5));
}

static ct_tensor *quantiles(const cti_arg *args, bool ignores_nan) {
    ct_tensor *x = args[0].tensor, *q = args[1].tensor;
    cti_arg dim = cti_present(&args[2]) ? CTI_INTS(&args[2].integer, 1) : CTI_ABSENT;
    cti_layout reduced;
    if (check_quantiles(x, q) != CT_OK ||
        cti_reduced_layout(x, &dim, args[3].integer, CT_INT64, &reduced) != CT_OK)
        return NULL;
    ct_tensor *lines =
        cti_widen(cti_present(&dim) ? lines_of(x, args[2].integer) : ct_flatten(x, 0, -1));
    if (!lines)
        return NULL;
    ct_tensor *values = interpolate(ct_sort(lines, -1, false, NULL),
                                    quantile_ranks(lines, q, ignores_nan), args[4].integer);
    int64_t shape[CT_MAX_RANK + 1] = {q->numel};
    for (int axis = 0; axis < reduced.rank; axis++)
        shape[q->layout.rank + axis] = reduced.shape[axis];
    values = ct_contiguous(ct_movedim(ct_to(values, x->layout.dtype), -1, 0));
    return ct_reshape(values, q->layout.rank + reduced.rank, shape);
}

#define QUANTILE(id, ignores_nan, text)                                                            \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return quantiles(args, ignores_nan);                                                       \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, Operand q, int? dim=None, bool keepdim=False, *, "             \
                     "{linear|lower|higher|midpoint|nearest} interpolation='linear'",              \
        .doc = "The quantiles `q` along `dim`, or of everything" text                              \
               ". A vector as q gives a new first dimension.",                                     \
        .flags = CTI_FUNCTION | CTI_METHOD,                                                        \
        .decompose = (id),                                                                         \
    };

QUANTILE(quantile, false, "")
QUANTILE(nanquantile, true, ", with NaN left out")

ct_tensor *ct_quantile(ct_tensor *x, ct_tensor *q, int64_t dim, bool keepdim) {
    return CTI_CALL(op_quantile, CTI_TENSOR(x), CTI_TENSOR(q), CTI_INT(dim), CTI_INT(keepdim),
                    CTI_INT(LINEAR));
}

cti_op *const cti_order_ops[] = {
    &op_kthvalue, &op_median_along, &op_median_of_all, &op_mode,
    &op_msort,    &op_quantile,     &op_nanquantile,   NULL,
};
