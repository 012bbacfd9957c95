/* What is built on the plain embedding: bounded rows, gradients by frequency, and bags. */
#include "base/options.h"
#include "ops/check.h"
#include "ops/index.h"
#include "ops/spatial.h"

static ct_status renorm_rows(ct_tensor *weight, const cti_arg *args) {
    CTI_TRY(cti_require_float("weight", weight));
    ct_tensor *rows = cti_widen(ct_embedding(args[1].tensor, weight, -1)),
              *limit = ct_scalar(args[2].real);
    ct_tensor *norms = ct_norm(rows, args[3].real, CTI_DIM_LIST(-1), true);
    ct_tensor *scales =
        ct_where(ct_gt(norms, limit), ct_div(limit, ct_add(norms, ct_scalar(1e-7))), ct_scalar(1));
    ct_tensor *scaled = ct_to(ct_mul(rows, scales), weight->layout.dtype),
              *indices = ct_to(args[1].tensor, CT_INT64);
    return scaled && indices ? cti_put_indexed_(weight, CTI_TENSORS(&indices, 1), 0, scaled, false)
                             : cti_failed();
}

static ct_tensor *embedding_renorm(const cti_arg *args) {
    ct_tensor *copy = ct_clone(args[0].tensor);
    return copy && renorm_rows(copy, args) == CT_OK ? copy : NULL;
}

static ct_status embedding_renorm_in_place(const cti_arg *args) {
    return renorm_rows(args[0].tensor, args);
}

static cti_op op_embedding_renorm = {
    .name = "embedding_renorm",
    .signature = "Tensor input, Tensor indices, float max_norm, float norm_type",
    .doc = "Scales the rows that `indices` name down to `max_norm`, where their norm is greater.",
    .flags = CTI_IN_PLACE,
    .decompose = embedding_renorm,
    .decompose_in_place = embedding_renorm_in_place,
};

ct_status ct_embedding_renorm_(ct_tensor *weight, ct_tensor *indices, double max_norm, double p) {
    return CTI_CALL_IN_PLACE(op_embedding_renorm, CTI_TENSOR(weight), CTI_TENSOR(indices),
                             CTI_FLOAT(max_norm), CTI_FLOAT(p));
}

/* How often each of 0 to `count` - 1 occurs in a vector. */
static ct_tensor *occurrences(ct_tensor *values, int64_t count) {
    return ct_index_add(ct_zeros(CT_INT64, 1, &count), 0, values, ct_ones_like(values));
}

static ct_status infer_by_frequency(const cti_arg *args, cti_layout *output) {
    const ct_tensor *rows = args[0].tensor;
    CTI_TRY(cti_require_dtype("indices", args[1].tensor, CT_INT64));
    CTI_TRY(cti_require_shape("indices", args[1].tensor, (int)cti_max(rows->layout.rank - 1, 0),
                              rows->layout.shape));
    return cti_layout_init(output, rows->layout.dtype, CTI_SHAPE_OF(rows));
}

static ct_tensor *by_frequency(const cti_arg *args) {
    return args[0].tensor;
}

static ct_tensor *by_frequency_grad(cti_vjp *vjp) {
    ct_tensor *indices = vjp->args[1].tensor;
    ct_tensor *counts = occurrences(ct_flatten(indices, 0, -1), vjp->args[2].integer);
    return ct_div(vjp->grad, ct_embedding(indices, ct_unsqueeze(counts, 1), -1));
}

static cti_op op_scale_grad_by_freq = {
    .name = "scale_grad_by_freq",
    .signature = "Tensor input, Tensor indices, int num_embeddings",
    .doc = "A copy of an embedding's result, whose gradient is divided by how often each index "
           "occurs.",
    .infer = infer_by_frequency,
    .decompose = by_frequency,
    .grad = by_frequency_grad,
    .saves = {CTI_SAVE(1)},
};

/* ---- Bags ---- */

enum { INDICES, WEIGHT, OFFSETS, MODE, FACTORS, INCLUDE_LAST, PADDING, BY_FREQUENCY };

static ct_status check_offsets_when_run(ct_tensor *offsets, int64_t count) {
    ct_tensor *bounded = cti_constant_pad(offsets, CTI_DIM_LIST(0, 1), (double)count);
    ct_tensor *rises = ct_le(offsets, ct_narrow(bounded, 0, 1, offsets->numel));
    ct_tensor *starts = ct_eq(ct_narrow(offsets, 0, 0, offsets->numel > 0), ct_scalar_int(0));
    return cti_require_all(ct_logical_and(rises, starts),
                           "offsets must rise from 0 to at most the number of indices");
}

static ct_status check_offsets(ct_tensor *offsets, int64_t count) {
    if (!cti_has_values(offsets) || offsets->device != CTI_CPU)
        return check_offsets_when_run(offsets, count);
    const int64_t *values = cti_data(offsets);
    for (int64_t i = 0; i < offsets->numel; i++)
        if (values[i] > count || (i == 0 ? values[i] != 0 : values[i] < values[i - 1]))
            return cti_fail(CT_ERROR_VALUE,
                            "offsets must rise from 0 to at most the %" PRId64
                            " indices, but offsets[%" PRId64 "] is %" PRId64,
                            count, i, values[i]);
    return CT_OK;
}

/* The bag of each index. One that is in none gets the number of bags, which it stores. */
static ct_tensor *find_bags(const cti_arg *args, int64_t *bags) {
    ct_tensor *indices = args[INDICES].tensor, *offsets = args[OFFSETS].tensor;
    if (indices->layout.rank == 2 && !offsets) {
        *bags = ct_size(indices, 0);
        return ct_flatten(ct_expand(ct_unsqueeze(cti_iota(*bags), 1), CTI_SHAPE_OF(indices)), 0, 1);
    }
    if (indices->layout.rank != 1 || !offsets || offsets->layout.rank != 1 ||
        offsets->numel < args[INCLUDE_LAST].integer)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input must be a matrix without offsets, or a vector with a "
                             "vector of offsets, but it is %s",
                             CTI_SHAPE(indices));
    if (!cti_is_integer(offsets->layout.dtype))
        return cti_fail_null(CT_ERROR_DTYPE, "offsets must have an integer dtype, not %s",
                             CTI_DTYPE(offsets));
    *bags = offsets->numel - args[INCLUDE_LAST].integer;
    offsets = ct_contiguous(ct_to(offsets, CT_INT64));
    if (!offsets || check_offsets(offsets, indices->numel) != CT_OK)
        return NULL;
    ct_tensor *begun =
        ct_narrow(ct_cumsum(occurrences(offsets, indices->numel + 1), 0), 0, 0, indices->numel);
    return ct_sub(begun, ct_scalar_int(offsets->numel > 0));
}

/* The first of equal maxima gets the gradient. An empty bag reads a row of zeros at the end. */
static ct_tensor *bag_maxima(ct_tensor *rows, ct_tensor *owners, int64_t bags) {
    if (!rows)
        return NULL;
    int64_t count = ct_size(rows, 0), shape[] = {bags + 1, ct_size(rows, 1)};
    ct_tensor *values = ct_detach(rows),
              *places = ct_expand(ct_unsqueeze(owners, 1), CTI_SHAPE_OF(rows));
    ct_tensor *maxima = ct_scatter_reduce(ct_full(rows->layout.dtype, 2, shape, -INFINITY), 0,
                                          places, values, CT_FOLD_AMAX, true);
    ct_tensor *wins =
        ct_logical_or(ct_eq(values, ct_index_select(maxima, 0, owners)), ct_isnan(values));
    ct_tensor *candidates = ct_where(wins, ct_unsqueeze(cti_iota(count), 1), ct_scalar_int(count));
    ct_tensor *winners = ct_scatter_reduce(ct_full(CT_INT64, 2, shape, (double)count), 0, places,
                                           candidates, CT_FOLD_AMIN, true);
    return ct_gather(cti_constant_pad(rows, CTI_DIM_LIST(0, 0, 0, 1), 0), 0,
                     ct_narrow(winners, 0, 0, bags));
}

static ct_status check_bag(const cti_arg *args) {
    const ct_tensor *weight = args[WEIGHT].tensor, *factors = args[FACTORS].tensor;
    int64_t mode = args[MODE].integer, padding = args[PADDING].integer;
    CTI_TRY(cti_require_float("weight", weight));
    if (weight->layout.rank != 2)
        return cti_fail(CT_ERROR_SHAPE, "weight must be a matrix, but it is %s", CTI_SHAPE(weight));
    int64_t rows = weight->layout.shape[0];
    if (cti_present(&args[PADDING]) && (padding < -rows || padding >= rows))
        return cti_fail(CT_ERROR_INDEX,
                        "padding_idx %" PRId64 " is not within the %" PRId64 " rows of weight",
                        padding, rows);
    if (mode < CT_BAG_SUM || mode > CT_BAG_MAX)
        return cti_fail(CT_ERROR_VALUE, "%" PRId64 " is not a mode of reducing a bag", mode);
    if (!factors)
        return CT_OK;
    if (mode != CT_BAG_SUM)
        return cti_fail(CT_ERROR_VALUE, "per_sample_weights needs the mode 'sum'");
    CTI_TRY(cti_require_dtype("per_sample_weights", factors, weight->layout.dtype));
    return cti_require_shape("per_sample_weights", factors, CTI_SHAPE_OF(args[INDICES].tensor));
}

static ct_tensor *embedding_bag(const cti_arg *args) {
    ct_tensor *weight = args[WEIGHT].tensor;
    int64_t bags = 0, padding = args[PADDING].integer;
    ct_tensor *owners = check_bag(args) == CT_OK ? find_bags(args, &bags) : NULL;
    if (!owners)
        return NULL;
    ct_tensor *indices = ct_flatten(args[INDICES].tensor, 0, -1),
              *rows = ct_embedding(indices, weight, -1);
    indices = ct_to(indices, CT_INT64);
    if (args[BY_FREQUENCY].integer)
        rows = CTI_CALL(op_scale_grad_by_freq, CTI_TENSOR(rows), CTI_TENSOR(indices),
                        CTI_INT(ct_size(weight, 0)));
    if (cti_present(&args[PADDING]))
        owners = ct_where(
            ct_eq(indices, ct_scalar_int(padding < 0 ? padding + ct_size(weight, 0) : padding)),
            ct_scalar_int(bags), owners);
    if (args[MODE].integer == CT_BAG_MAX)
        return bag_maxima(rows, owners, bags);
    rows = cti_widen(rows);
    if (cti_present(&args[FACTORS]))
        rows = ct_mul(rows, cti_along_axis(ct_flatten(args[FACTORS].tensor, 0, -1), 0, 2));
    ct_tensor *sums = ct_index_add(ct_zeros(cti_compute_dtype(weight->layout.dtype),
                                            CTI_SIZE_LIST(bags + 1, ct_size(weight, 1))),
                                   0, owners, rows);
    if (args[MODE].integer == CT_BAG_MEAN)
        sums = ct_div(sums,
                      ct_unsqueeze(ct_maximum(occurrences(owners, bags + 1), ct_scalar_int(1)), 1));
    return ct_to(ct_narrow(sums, 0, 0, bags), weight->layout.dtype);
}

static cti_op op_embedding_bag = {
    .name = "embedding_bag",
    .signature = "Tensor input, Tensor weight, Tensor? offsets=None, {sum|mean|max} mode='mean', "
                 "Tensor? per_sample_weights=None, bool include_last_offset=False, int? "
                 "padding_idx=None, bool scale_grad_by_freq=False",
    .doc = "Reduces bags of the rows of `weight`: one for each row of the input, or from each "
           "offset into it.",
    .decompose = embedding_bag,
};

void ct_bag_options_init(ct_bag_options *options, size_t size) {
    ct_bag_options defaults = {
        .size = sizeof defaults, .per_sample_weights = ct_none(), .padding_index = -1};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_tensor *ct_embedding_bag(ct_tensor *indices, ct_tensor *weight, ct_tensor *offsets,
                            ct_bag_mode mode, const ct_bag_options *options) {
    ct_bag_options o;
    ct_bag_options_init(&o, sizeof o);
    if (cti_check_tensor("embedding_bag", indices) != CT_OK ||
        cti_check_tensor("embedding_bag", weight) != CT_OK ||
        cti_check_optional("embedding_bag", offsets) != CT_OK ||
        cti_read_options("embedding_bag", &o, sizeof o, options) != CT_OK)
        return NULL;
    return CTI_CALL(op_embedding_bag, CTI_TENSOR(indices), CTI_TENSOR(weight),
                    cti_optional(offsets), CTI_INT(mode), cti_optional(o.per_sample_weights),
                    CTI_INT(o.include_last_offset),
                    o.padding_index == -1 ? CTI_ABSENT : CTI_INT(o.padding_index),
                    CTI_INT(o.scale_grad_by_freq));
}

cti_op *const cti_embedding_form_ops[] = {&op_embedding_renorm, &op_scale_grad_by_freq,
                                          &op_embedding_bag, NULL};
