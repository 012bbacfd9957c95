/* Looking values up, telling them apart, and counting them. */
#include "ops/check.h"
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

/* ---- Searching what is sorted ---- */

static ct_status infer_sorted_places(const cti_arg *args, cti_layout *output) {
    const cti_layout *sorted = &args[0].tensor->layout, *values = &args[1].tensor->layout;
    CTI_TRY(cti_require_dtype("the values", args[1].tensor, sorted->dtype));
    bool fits = sorted->rank == 1 || (sorted->rank > 1 && sorted->rank == values->rank);
    for (int axis = 0; axis < sorted->rank - 1 && fits; axis++)
        fits = sorted->shape[axis] == values->shape[axis];
    if (!fits)
        return cti_fail(CT_ERROR_SHAPE,
                        "the sorted sequence, %s, must be a vector, or differ from "
                        "the values, %s, only in the last dimension",
                        CTI_SHAPE(args[0].tensor), CTI_SHAPE(args[1].tensor));
    return cti_layout_init(output, CT_INT64, values->rank, values->shape);
}

static cti_op op_sorted_places = {
    .name = "sorted_places",
    .signature = "Tensor sorted, Tensor values, bool right",
    .doc = "As searchsorted, for tensors of one dtype.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_sorted_places,
    .lower = cti_lower_sorted_places,
};

/* Integers are compared in int64, where one that the sequence's dtype lacks does not wrap. */
static ct_dtype compared_dtype(ct_tensor *a, ct_tensor *b) {
    ct_dtype dtype = cti_result_type((ct_tensor *[]){a, b}, 2);
    return cti_is_float(dtype) ? dtype : CT_INT64;
}

static ct_tensor *places(ct_tensor *sorted, ct_tensor *values, bool right, bool as_int32) {
    if (!sorted)
        return NULL;
    ct_dtype dtype = compared_dtype(sorted, values);
    ct_tensor *found = CTI_CALL(op_sorted_places, CTI_TENSOR(ct_to(sorted, dtype)),
                                CTI_TENSOR(ct_to(values, dtype)), CTI_INT(right));
    return as_int32 ? ct_to(found, CT_INT32) : found;
}

static ct_tensor *searchsorted(const cti_arg *args) {
    ct_tensor *sorted = args[0].tensor, *sorter = args[5].tensor;
    if (cti_present(&args[4]) && args[3].integer && !args[4].integer)
        return cti_fail_null(CT_ERROR_VALUE, "side='left' contradicts right=True");
    if (sorter && cti_require_shape("sorter", sorter, CTI_SHAPE_OF(sorted)) != CT_OK)
        return NULL;
    return places(sorter ? ct_gather(sorted, -1, sorter) : sorted, args[1].tensor,
                  args[3].integer || args[4].integer, args[2].integer);
}

static cti_op op_searchsorted = {
    .name = "searchsorted",
    .signature = "Tensor sorted_sequence, Operand input, *, bool out_int32=False, "
                 "bool right=False, {left|right}? side=None, Tensor? sorter=None",
    .doc = "Where each value would go in the sorted last dimension: before those that equal it, "
           "or with `right` after them.",
    .flags = CTI_FUNCTION | CTI_NO_GRADIENT,
    .decompose = searchsorted,
};

ct_tensor *ct_searchsorted(ct_tensor *sorted, ct_tensor *values, bool right) {
    return CTI_CALL(op_searchsorted, CTI_TENSOR(sorted), CTI_TENSOR(values), CTI_INT(false),
                    CTI_INT(right), CTI_ABSENT, CTI_ABSENT);
}

static ct_tensor *bucketize(const cti_arg *args) {
    if (args[1].tensor->layout.rank != 1)
        return cti_fail_null(CT_ERROR_SHAPE, "the boundaries must be a vector, but they are %s",
                             CTI_SHAPE(args[1].tensor));
    return places(args[1].tensor, args[0].tensor, args[3].integer, args[2].integer);
}

static cti_op op_bucketize = {
    .name = "bucketize",
    .signature = "Operand input, Tensor boundaries, *, bool out_int32=False, bool right=False",
    .doc = "searchsorted(boundaries, input), for a vector of rising boundaries.",
    .flags = CTI_FUNCTION | CTI_NO_GRADIENT,
    .decompose = bucketize,
};

static ct_tensor *isin(const cti_arg *args) {
    ct_dtype dtype = compared_dtype(args[0].tensor, args[1].tensor);
    ct_tensor *x = ct_to(args[0].tensor, dtype);
    ct_tensor *sorted = ct_sort(ct_flatten(ct_to(args[1].tensor, dtype), 0, -1), 0, false, NULL);
    ct_tensor *is_present =
        ct_lt(ct_searchsorted(sorted, x, false), ct_searchsorted(sorted, x, true));
    return ct_ne(ct_logical_and(is_present, ct_eq(x, x)), ct_scalar_bool(args[3].integer));
}

static cti_op op_isin = {
    .name = "isin",
    .signature = "Operand elements, Operand test_elements, *, bool assume_unique=False, "
                 "bool invert=False",
    .doc = "Whether each element equals one of `test_elements`, or with `invert` none of them.",
    .flags = CTI_FUNCTION | CTI_NO_GRADIENT,
    .decompose = isin,
};

ct_tensor *ct_isin(ct_tensor *x, ct_tensor *members) {
    return CTI_CALL(op_isin, CTI_TENSOR(x), CTI_TENSOR(members), CTI_INT(false), CTI_INT(false));
}

/* ---- Distinct values ---- */

/* The order that sorts rows as words are sorted, by a stable pass for each column. */
static ct_tensor *order_of_rows(ct_tensor *rows) {
    int64_t column = ct_size(rows, 1) - 1;
    ct_tensor *order =
        column < 0 ? cti_iota(ct_size(rows, 0)) : ct_argsort(ct_select(rows, 1, column), 0, false);
    while (--column >= 0 && order) {
        cti_scope_enter();
        ct_tensor *keys = ct_gather(ct_select(rows, 1, column), 0, order);
        order = cti_scoped(cti_scope_leave(ct_gather(order, 0, ct_argsort(keys, 0, false))));
    }
    return order;
}

static ct_status unique(const cti_arg *args, ct_tensor **outputs) {
    bool has_dim = cti_present(&args[1]), is_sorted = !args[2].integer;
    ct_tensor *x = has_dim ? args[0].tensor : ct_flatten(args[0].tensor, 0, -1);
    if (has_dim && x->layout.rank == 0)
        return cti_fail(CT_ERROR_INDEX, "dim is given, but the input has no dimensions");
    ct_tensor *rows = ct_flatten(ct_unsqueeze(ct_movedim(x, args[1].integer, 0), -1), 1, -1);
    if (!rows)
        return cti_failed();
    int64_t count = ct_size(rows, 0);
    ct_tensor *ranks = cti_iota(count), *order = is_sorted ? order_of_rows(rows) : ranks;
    rows = is_sorted ? ct_index_select(rows, 0, order) : rows;
    ct_tensor *differs =
        ct_to(ct_any(ct_ne(rows, ct_roll(rows, 1, 0)), &(int64_t){1}, 1, false), CT_BOOL);
    ct_tensor *starts_run = ct_logical_or(differs, cti_is_zero(ranks));
    ct_tensor *firsts = ct_flatten(ct_nonzero(starts_run), 0, -1);
    ct_tensor *runs = ct_sub(ct_cumsum(starts_run, 0), ct_scalar_int(1));
    outputs[0] = ct_index_select(x, args[1].integer, ct_gather(order, 0, firsts));
    outputs[1] = is_sorted ? ct_scatter(runs, 0, order, runs) : runs;
    outputs[1] = has_dim ? outputs[1] : ct_reshape(outputs[1], CTI_SHAPE_OF(args[0].tensor));
    ct_tensor *ends[] = {firsts, ct_full(CT_INT64, 1, &(int64_t){1}, (double)count)};
    outputs[2] = ct_sub(ct_slice(ct_cat(ends, 2, 0), 0, 1, INT64_MAX, 1), firsts);
    return CT_OK;
}

static cti_op op_unique = {
    .name = "unique",
    .signature = "Tensor input, int? dim=None, bool consecutive=False -> values, inverse, counts",
    .doc = "The distinct elements, or slices along `dim`, in order; which of them each one of the "
           "input is; and how often each occurs. With `consecutive`, only neighbours are merged.",
    .flags = CTI_READS_DATA | CTI_NO_GRADIENT,
    .extra_outputs = 2,
    .decompose_many = unique,
};

ct_status ct_unique(ct_tensor *x, int64_t dim, bool consecutive, ct_tensor **results) {
    if (!results)
        return cti_fail(CT_ERROR_VALUE, "unique: the array for the results is NULL");
    return CTI_CALL_MANY(op_unique, results, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(consecutive));
}

/* ---- Histograms ---- */

static ct_tensor *totals(int64_t bins, ct_tensor *places, ct_tensor *weights) {
    return weights ? ct_index_add(ct_zeros(weights->layout.dtype, 1, &bins), 0, places, weights)
                   : NULL;
}

static ct_status count_bins(const cti_arg *args, int64_t *bins) {
    ct_tensor *x = args[0].tensor;
    int64_t least = 0, greatest = -1;
    if (x->layout.rank != 1)
        return cti_fail(CT_ERROR_SHAPE, "the input must be a vector, but it is %s", CTI_SHAPE(x));
    if (!cti_is_integer(x->layout.dtype) && x->numel > 0)
        return cti_fail(CT_ERROR_DTYPE, "the input must be integers, not %s", CTI_DTYPE(x));
    if (x->numel > 0) {
        CTI_TRY(cti_read_int(ct_amin(x, NULL, 0, false), &least));
        CTI_TRY(cti_read_int(ct_amax(x, NULL, 0, false), &greatest));
    }
    if (least < 0 || args[2].integer < 0)
        return cti_fail(CT_ERROR_VALUE, "the input and minlength cannot be negative");
    *bins = cti_max(args[2].integer, greatest + (greatest < INT64_MAX));
    return args[1].tensor ? cti_require_shape("weights", args[1].tensor, CTI_SHAPE_OF(x)) : CT_OK;
}

static ct_tensor *bincount(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *weights = args[1].tensor;
    int64_t bins = 0;
    if (count_bins(args, &bins) != CT_OK)
        return NULL;
    if (!weights)
        weights = ct_expand(ct_ones(CT_INT64, 0, NULL), CTI_SHAPE_OF(x));
    else if (weights->layout.dtype != CT_FLOAT32)
        weights = ct_to(weights, CT_FLOAT64);
    return totals(bins, ct_to(x, CT_INT64), weights);
}

static cti_op op_bincount = {
    .name = "bincount",
    .signature = "Tensor input, Tensor? weights=None, int minlength=0",
    .doc = "How often each of 0, 1, 2... occurs in a vector, or the sum of its weights.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_READS_DATA,
    .decompose = bincount,
};

ct_tensor *ct_bincount(ct_tensor *x, ct_tensor *weights, int64_t min_length) {
    return CTI_CALL(op_bincount, CTI_TENSOR(x), cti_optional(weights), CTI_INT(min_length));
}

static ct_tensor *histc(const cti_arg *args) {
    ct_tensor *input = args[0].tensor;
    int64_t bins = args[1].integer;
    if (cti_require_float("the input", input) != CT_OK)
        return NULL;
    if (bins < 1 || !(args[2].real <= args[3].real) || isinf(args[2].real) || isinf(args[3].real))
        return cti_fail_null(CT_ERROR_VALUE,
                             "bins must be positive, and min to max a finite range");
    ct_dtype dtype = cti_compute_dtype(input->layout.dtype);
    ct_tensor *x = ct_flatten(cti_widen(input), 0, -1);
    bool takes_own_range = args[2].real == args[3].real && input->numel > 0;
    ct_tensor *low =
        takes_own_range ? ct_amin(x, NULL, 0, false) : ct_full(dtype, 0, NULL, args[2].real);
    ct_tensor *high =
        takes_own_range ? ct_amax(x, NULL, 0, false) : ct_full(dtype, 0, NULL, args[3].real);
    ct_tensor *margin = ct_to(ct_eq(low, high), dtype);
    if (cti_require_all(ct_logical_and(ct_isfinite(low), ct_isfinite(high)),
                        "the range is not finite") != CT_OK)
        return NULL;
    low = ct_sub(low, margin);
    high = ct_add(high, margin);
    ct_tensor *is_inside = ct_logical_and(ct_ge(x, low), ct_le(x, high));
    ct_tensor *place = ct_div(cti_times(ct_sub(x, low), (double)bins), ct_sub(high, low));
    place = ct_clamp(ct_to(place, CT_INT64), ct_scalar_int(0), ct_scalar_int(bins - 1));
    return ct_to(totals(bins, place, ct_to(is_inside, CT_INT64)), input->layout.dtype);
}

static cti_op op_histc = {
    .name = "histc",
    .signature = "Tensor input, int bins=100, float min=0, float max=0",
    .doc = "How many elements are in each of the equal bins from `min` to `max`, or, if those are "
           "equal, across the input's range.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,
    .decompose = histc,
};

ct_tensor *ct_histc(ct_tensor *x, int64_t bins, double min, double max) {
    return CTI_CALL(op_histc, CTI_TENSOR(x), CTI_INT(bins), CTI_FLOAT(min), CTI_FLOAT(max));
}

static ct_tensor *histogram(const cti_arg *args) {
    ct_tensor *input = args[0].tensor, *weights = args[2].tensor;
    if (cti_require_float("the input", input) != CT_OK ||
        (weights && cti_require_shape("weight", weights, CTI_SHAPE_OF(input)) != CT_OK))
        return NULL;
    int64_t bins = args[1].tensor->numel - 1;
    if (args[1].tensor->layout.rank != 1 || bins < 1)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the edges must be a vector of at least 2, but they are %s",
                             CTI_SHAPE(args[1].tensor));
    ct_tensor *x = ct_flatten(input, 0, -1), *edges = args[1].tensor;
    ct_tensor *lows = ct_narrow(edges, 0, 0, bins), *highs = ct_narrow(edges, 0, 1, bins);
    ct_tensor *is_inside =
        ct_logical_and(ct_ge(x, ct_select(edges, 0, 0)), ct_le(x, ct_select(edges, 0, -1)));
    weights =
        ct_where(is_inside, weights ? ct_flatten(weights, 0, -1) : ct_scalar(1), ct_scalar(0));
    ct_tensor *counts = totals(bins, ct_searchsorted(ct_narrow(edges, 0, 1, bins - 1), x, true),
                               ct_to(weights, CT_FLOAT64));
    if (args[3].integer)
        counts = ct_div(ct_div(counts, ct_sum(counts, NULL, 0, false)), ct_sub(highs, lows));
    return ct_to(counts, input->layout.dtype);
}

static cti_op op_histogram = {
    .name = "histogram",
    .signature = "Tensor input, Tensor edges, Tensor? weight=None, bool density=False",
    .doc = "The weight between each two rising edges. Only the last bin includes its right edge.",
    .flags = CTI_NO_GRADIENT,
    .decompose = histogram,
};

cti_op *const cti_sets_ops[] = {
    &op_sorted_places, &op_searchsorted, &op_bucketize, &op_isin, &op_unique,
    &op_bincount,      &op_histc,        &op_histogram, NULL,
};
