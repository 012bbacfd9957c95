/* Reductions that are made of others, distances, and covariances. */
#include "ops/check.h"
#include "ops/matrix.h"
#include "ops/reduce.h"
#include <float.h>

#define ALONG_DIMS "Tensor input, int[]? dim=None, bool keepdim=False"

static ct_tensor *count_nonzero(const cti_arg *args) {
    return ct_sum(ct_to(args[0].tensor, CT_BOOL), CTI_DIMS(args[1]), false);
}

static cti_op op_count_nonzero = {
    .name = "count_nonzero",
    .signature = "Tensor input, int[]? dim=None",
    .doc = "How many elements are not 0, over `dim` or over everything.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,
    .decompose = count_nonzero,
};

static ct_tensor *sum_without_nan(const cti_arg *args, ct_dtype dtype) {
    ct_tensor *x = args[0].tensor;
    x = cti_is_float(x->layout.dtype) ? cti_replaced(x, ct_isnan(x), 0) : x;
    return ct_sum(cti_widen(ct_to(x, dtype)), CTI_DIMS(args[1]), args[2].integer);
}

static ct_tensor *nansum(const cti_arg *args) {
    ct_dtype own = args[0].tensor->layout.dtype;
    ct_dtype dtype = cti_dtype_or(&args[3], cti_is_float(own) ? own : CT_INT64);
    return ct_to(sum_without_nan(args, dtype), dtype);
}

static cti_op op_nansum = {
    .name = "nansum",
    .signature = ALONG_DIMS ", *, dtype? dtype=None",
    .doc = "As sum, with NaN left out.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = nansum,
};

static ct_tensor *nanmean(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    ct_dtype dtype = cti_dtype_or(&args[3], x->layout.dtype);
    if (!cti_is_float(dtype))
        return cti_fail_null(CT_ERROR_DTYPE, "the mean cannot be %s", ct_dtype_name(dtype));
    ct_tensor *count = ct_sum(ct_eq(x, x), CTI_DIMS(args[1]), args[2].integer);
    return ct_to(ct_div(sum_without_nan(args, dtype), count), dtype);
}

static cti_op op_nanmean = {
    .name = "nanmean",
    .signature = ALONG_DIMS ", *, dtype? dtype=None",
    .doc = "As mean, with NaN left out.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = nanmean,
};

static ct_status aminmax(const cti_arg *args, ct_tensor **outputs) {
    outputs[0] = ct_amin(args[0].tensor, CTI_DIMS(args[1]), args[2].integer);
    outputs[1] = ct_amax(args[0].tensor, CTI_DIMS(args[1]), args[2].integer);
    return CT_OK;
}

static cti_op op_aminmax = {
    .name = "aminmax",
    .signature = "Tensor input, *, int[]? dim=None, bool keepdim=False -> min, max",
    .doc = "Both amin and amax.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .decompose_many = aminmax,
};

static ct_tensor *renorm(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    double p = args[1].real, most = args[3].real;
    int axis, count = 0;
    if (cti_require_matrices(args) != CT_OK ||
        cti_wrap_axis(args[2].integer, x->layout.rank, &axis) != CT_OK)
        return NULL;
    if (!(p > 0 && most >= 0))
        return cti_fail_null(CT_ERROR_VALUE,
                             "p must be positive and maxnorm at least 0, not %g and %g", p, most);
    int64_t others[CT_MAX_RANK];
    for (int other = 0; other < x->layout.rank; other++)
        if (other != axis)
            others[count++] = other;
    ct_tensor *norm = ct_norm(x, p, others, count, true), *is_over = ct_gt(norm, ct_scalar(most));
    ct_tensor *factor =
        ct_div(ct_scalar(most), ct_where(is_over, cti_plus(norm, 1e-7), ct_scalar(1)));
    return ct_mul(x, ct_where(is_over, factor, ct_scalar(1)));
}

CTI_WIDENS(renorm, 4, 1)

static cti_op op_renorm = {
    .name = "renorm",
    .signature = "Tensor input, float p, int dim, float maxnorm",
    .doc = "Scales each slice along `dim` whose p-norm is over `maxnorm` down to that.",
    .flags = CTI_EVERYWHERE,
    .variant = renorm_variant,
    .decompose = renorm,
};

/* ---- Distances ---- */

static ct_tensor *dist(const cti_arg *args) {
    return ct_norm(ct_sub(args[0].tensor, args[1].tensor), args[2].real, NULL, 0, false);
}

CTI_WIDENS(dist, 3, 1)

static cti_op op_dist = {
    .name = "dist",
    .signature = "Tensor input, Tensor other, float p=2",
    .doc = "The p-norm of input - other.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = dist_variant,
    .decompose = dist,
};

/* |a|^2 + |b|^2 - 2 a.b, as one product of lengthened rows. It cancels for points that are close,
 * so it is taken in float64, about the mean, and less its own rounding. What is then left of 0 is
 * clamped to a square whose root has finite derivatives. */
static ct_tensor *distances_by_product(ct_tensor *a, ct_tensor *b) {
    const double least = 0x1p-300, kept = 1 - 8 * DBL_EPSILON;
    ct_dtype dtype = a->layout.dtype;
    b = ct_to(b, CT_FLOAT64);
    ct_tensor *centre = ct_nan_to_num(ct_mean(ct_detach(b), &(int64_t){-2}, 1, true), 0, 0, 0);
    a = ct_sub(ct_to(a, CT_FLOAT64), centre);
    b = ct_sub(b, centre);
    ct_tensor *a_size = cti_times(ct_sum(ct_square(a), &(int64_t){-1}, 1, true), kept);
    ct_tensor *b_size = cti_times(ct_sum(ct_square(b), &(int64_t){-1}, 1, true), kept);
    a = ct_cat((ct_tensor *[]){cti_times(a, -2), a_size, ct_ones_like(a_size)}, 3, -1);
    b = ct_cat((ct_tensor *[]){b, ct_ones_like(b_size), b_size}, 3, -1);
    ct_tensor *roots =
        ct_sqrt(ct_clamp(ct_matmul(a, cti_mt(b)), ct_scalar(least * least), ct_none()));
    return dtype == CT_FLOAT64 ? cti_plus(roots, -least) : ct_to(roots, dtype);
}

enum { IF_MANY, ALWAYS, NEVER }; /* when to use that product */

static ct_tensor *cdist(const cti_arg *args) {
    enum { MANY = 25 };
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    double p = args[2].real;
    if (cti_require_matrices(&args[0]) != CT_OK || cti_require_matrices(&args[1]) != CT_OK ||
        cti_require_dtype("x2", b, a->layout.dtype) != CT_OK)
        return NULL;
    if (cti_columns(a) != cti_columns(b))
        return cti_fail_null(CT_ERROR_SHAPE, "the rows of %s and %s differ in length", CTI_SHAPE(a),
                             CTI_SHAPE(b));
    if (!(p >= 0))
        return cti_fail_null(CT_ERROR_VALUE, "p must be at least 0, not %g", p);
    bool are_many = cti_rows(a) > MANY || cti_rows(b) > MANY;
    if (p == 2 && (args[3].integer == ALWAYS || (args[3].integer == IF_MANY && are_many)))
        return distances_by_product(a, b);
    return ct_norm(ct_sub(ct_unsqueeze(a, -2), ct_unsqueeze(b, -3)), cti_columns(a) > 0 ? p : 1,
                   &(int64_t){-1}, 1, false);
}

CTI_WIDENS(cdist, 4, 1)

static cti_op op_cdist = {
    .name = "cdist",
    .signature = "Tensor x1, Tensor x2, float p=2.0, {use_mm_for_euclid_dist_if_necessary|"
                 "use_mm_for_euclid_dist|donot_use_mm_for_euclid_dist} "
                 "compute_mode='use_mm_for_euclid_dist_if_necessary'",
    .doc = "The p-norm of the difference between each row of x1 and each row of x2.",
    .flags = CTI_FUNCTION,
    .variant = cdist_variant,
    .decompose = cdist,
};

ct_tensor *ct_cdist(ct_tensor *a, ct_tensor *b, double p) {
    return CTI_CALL(op_cdist, CTI_TENSOR(a), CTI_TENSOR(b), CTI_FLOAT(p), CTI_INT(0));
}

static ct_tensor *pdist(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (x->layout.rank != 2)
        return cti_fail_null(CT_ERROR_SHAPE, "the input must be a matrix, but it is %s",
                             CTI_SHAPE(x));
    ct_tensor *pairs = ct_triu_indices(cti_rows(x), cti_rows(x), 1);
    ct_tensor *firsts = ct_unsqueeze(ct_index_select(x, 0, ct_select(pairs, 0, 0)), 1);
    ct_tensor *seconds = ct_unsqueeze(ct_index_select(x, 0, ct_select(pairs, 0, 1)), 1);
    return ct_flatten(
        CTI_CALL(op_cdist, CTI_TENSOR(firsts), CTI_TENSOR(seconds), args[1], CTI_INT(NEVER)), 0,
        -1);
}

static cti_op op_pdist = {
    .name = "pdist",
    .signature = "Tensor input, float p=2.0",
    .doc = "The p-norm of the difference between each row and each later one, in a vector.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = pdist,
};

/* ---- Covariances, of variables that are rows ---- */

static ct_status check_weights(const char *role, ct_tensor *weights, int64_t count,
                               bool are_floats) {
    if (!weights)
        return CT_OK;
    if (cti_is_float(weights->layout.dtype) != are_floats)
        return cti_fail(CT_ERROR_DTYPE, "%s cannot be %s", role, CTI_DTYPE(weights));
    CTI_TRY(weights->layout.rank == 0 && count == 1 ? CT_OK
                                                    : cti_require_shape(role, weights, 1, &count));
    return cti_require_all(ct_ge(weights, ct_scalar_int(0)), "weights cannot be negative");
}

/* The input as a matrix in the computing type, even for one variable. */
static ct_tensor *variables(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (x->layout.rank > 2)
        return cti_fail_null(
            CT_ERROR_SHAPE, "the input must have at most 2 dimensions, but it is %s", CTI_SHAPE(x));
    if (x->layout.dtype == CT_BOOL)
        return cti_fail_null(CT_ERROR_DTYPE, "bool tensors are not supported");
    return ct_to(x->layout.rank == 2 ? x : ct_reshape(x, 2, (int64_t[]){1, x->numel}),
                 cti_compute_dtype(cti_float_result(args, 1)));
}

static ct_tensor *covariances(ct_tensor *x, double correction, ct_tensor *counts,
                              ct_tensor *weights) {
    if (!x)
        return NULL;
    int64_t n = ct_size(x, 1);
    if (check_weights("fweights", counts, n, false) != CT_OK ||
        check_weights("aweights", weights, n, true) != CT_OK)
        return NULL;
    ct_dtype dtype = x->layout.dtype;
    weights = weights ? ct_to(weights, dtype) : ct_ones(dtype, 1, &n);
    ct_tensor *shares = counts ? ct_mul(weights, counts) : weights,
              *total = ct_sum(shares, NULL, 0, false);
    ct_tensor *deviations =
        ct_sub(x, ct_div(ct_sum(ct_mul(x, shares), &(int64_t){1}, 1, true), total));
    ct_tensor *lost =
        cti_times(ct_div(ct_sum(ct_mul(shares, weights), NULL, 0, false), total), correction);
    return ct_div(ct_matmul(deviations, cti_mt(ct_mul(deviations, shares))),
                  ct_relu(ct_sub(total, lost)));
}

static ct_tensor *cov(const cti_arg *args) {
    ct_tensor *matrix =
        covariances(variables(args), (double)args[1].integer, args[2].tensor, args[3].tensor);
    return ct_squeeze(ct_to(matrix, cti_float_result(args, 1)), NULL, 0);
}

static cti_op op_cov = {
    .name = "cov",
    .signature = "Tensor input, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None",
    .doc = "The covariances of the rows. Each column may have a count and a weight.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = cov,
};

static ct_tensor *corrcoef(const cti_arg *args) {
    const cti_arg row = CTI_INTS(&(int64_t){1}, 1);
    ct_tensor *x = variables(args);
    /* Neither step changes the result, and together they keep the squares in range. */
    x = ct_sub(x, ct_mean(ct_detach(x), CTI_DIMS(row), true));
    ct_tensor *matrix = covariances(ct_div(x, cti_scale_along(x, &row)), 1, NULL, NULL);
    ct_tensor *spreads = ct_sqrt(ct_diagonal(matrix, 0, 0, 1));
    matrix = ct_clamp(ct_div(ct_div(matrix, ct_unsqueeze(spreads, 1)), spreads), ct_scalar(-1),
                      ct_scalar(1));
    return ct_squeeze(ct_to(matrix, cti_float_result(args, 1)), NULL, 0);
}

static cti_op op_corrcoef = {
    .name = "corrcoef",
    .signature = "Tensor input",
    .doc = "Pearson's correlation coefficients of the rows.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = corrcoef,
};

cti_op *const cti_statistics_ops[] = {
    &op_count_nonzero, &op_nansum, &op_nanmean, &op_aminmax,  &op_renorm, &op_dist,
    &op_cdist,         &op_pdist,  &op_cov,     &op_corrcoef, NULL,
};
