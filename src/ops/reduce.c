/* Reductions. */
#include "ops/reduce.h"

#include "ops/family.h"
#include "ops/lowered/lowered.h"

#define ALONG_DIMS "Tensor input, int[]? dim=None, bool keepdim=False"

#define REDUCTION_FUNCTION(name)                                                                   \
    ct_tensor *ct_##name(ct_tensor *x, const int64_t *dims, int count, bool keepdim) {             \
        return CTI_CALL(op_##name, CTI_TENSOR(x), count ? CTI_INTS(dims, count) : CTI_ABSENT,      \
                        CTI_INT(keepdim), CTI_ABSENT);                                             \
    }

ct_status cti_reduced_layout(const ct_tensor *x, const cti_arg *dim, bool keepdim, ct_dtype dtype,
                             cti_layout *output) {
    cti_axes axes;
    CTI_TRY(cti_wrap_axes(CTI_DIMS(*dim), x->layout.rank, &axes));
    int rank = 0;
    for (int axis = 0; axis < x->layout.rank; axis++)
        if (keepdim || !(axes >> axis & 1))
            output->shape[rank++] = axes >> axis & 1 ? 1 : x->layout.shape[axis];
    return cti_layout_init(output, dtype, rank, output->shape);
}

int64_t cti_reduced_count(const ct_tensor *x, const cti_arg *dim) {
    cti_axes axes = cti_arg_axes(dim, x->layout.rank);
    int64_t count = 1;
    for (int axis = 0; axis < x->layout.rank; axis++)
        count *= axes >> axis & 1 ? x->layout.shape[axis] : 1;
    return count;
}

ct_tensor *cti_with_axes_kept(ct_tensor *reduced, const ct_tensor *x, const cti_arg *dim) {
    if (!reduced || reduced->layout.rank == x->layout.rank || reduced->layout.rank == 0)
        return reduced;
    cti_layout kept;
    if (cti_reduced_layout(x, dim, true, reduced->layout.dtype, &kept) != CT_OK)
        return NULL;
    return ct_reshape(reduced, kept.rank, kept.shape);
}

ct_tensor *cti_peak(ct_tensor *x, const cti_arg *dim, double if_empty) {
    if (x && cti_reduced_count(x, dim) == 0)
        return ct_full_like(ct_sum(ct_detach(x), CTI_DIMS(*dim), true), if_empty);
    return ct_amax(ct_detach(x), CTI_DIMS(*dim), true);
}

static ct_status accumulator_dtype(const ct_tensor *x, const cti_arg *asked, ct_dtype *dtype) {
    *dtype = cti_dtype_or(asked, cti_is_float(x->layout.dtype) ? x->layout.dtype : CT_INT64);
    return *dtype != CT_BOOL ? CT_OK : cti_fail(CT_ERROR_DTYPE, "the result cannot be bool");
}

static ct_status infer_accumulation(const cti_arg *args, cti_layout *output) {
    ct_dtype dtype;
    CTI_TRY(accumulator_dtype(args[0].tensor, &args[3], &dtype));
    return cti_reduced_layout(args[0].tensor, &args[1], args[2].integer, dtype, output);
}

/* Converting before expanding keeps the gradient a view. */
static ct_tensor *sum_grad(cti_vjp *vjp) {
    const ct_tensor *x = vjp->args[0].tensor;
    return ct_expand(cti_with_axes_kept(ct_to(vjp->grad, x->layout.dtype), x, &vjp->args[1]),
                     CTI_SHAPE_OF(x));
}

static cti_op op_sum = {
    .name = "sum",
    .signature = ALONG_DIMS ", *, dtype? dtype=None",
    .doc = "The sum over `dim`, or over everything. Integers and bools give int64.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .reduction = CTI_REDUCE_SUM,
    .infer = infer_accumulation,
    .grad = sum_grad,
};

REDUCTION_FUNCTION(sum)

/* For each element of a row, the product of the others. It pairs the halves of the row and never
 * divides, so it is right with zeros, at every order. The recursion is as deep as log2(length). */
static ct_tensor *product_of_others(ct_tensor *rows) { /* NOLINT(misc-no-recursion) */
    if (!rows || ct_size(rows, -1) <= 1)
        return ct_ones_like(rows);
    int64_t length = ct_size(rows, -1), half = cti_ceil_div(length, 2);
    ct_tensor *left = ct_narrow(rows, -1, 0, half),
              *right = ct_narrow(rows, -1, half, length - half);
    if (length % 2 != 0)
        right = ct_cat((ct_tensor *[]){right, ct_ones_like(ct_narrow(rows, -1, 0, 1))}, 2, -1);
    ct_tensor *other_pairs = product_of_others(ct_mul(left, right));
    ct_tensor *halves[] = {ct_mul(other_pairs, right), ct_mul(other_pairs, left)};
    return ct_narrow(ct_cat(halves, 2, -1), -1, 0, length);
}

static ct_tensor *prod_grad(cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor;
    int rank = x->layout.rank, placed = 0;
    if (rank == 0)
        return vjp->grad;
    cti_axes axes = cti_arg_axes(&vjp->args[1], rank);
    int64_t order[CT_MAX_RANK], inverse[CT_MAX_RANK];
    for (cti_axes reduced = 0; reduced <= 1; reduced++)
        for (int axis = 0; axis < rank; axis++)
            if ((axes >> axis & 1) == reduced) {
                inverse[axis] = placed;
                order[placed++] = axis;
            }
    ct_tensor *grad = cti_widen(vjp->grad);
    ct_tensor *moved = grad ? ct_permute(ct_to(x, grad->layout.dtype), order, rank) : NULL;
    if (!moved)
        return NULL;
    ct_tensor *others = product_of_others(ct_flatten(moved, rank - __builtin_popcount(axes), -1));
    others = ct_permute(ct_reshape(others, CTI_SHAPE_OF(moved)), inverse, rank);
    return ct_mul(cti_with_axes_kept(grad, x, &vjp->args[1]), others);
}

static cti_op op_prod = {
    .name = "prod",
    .signature = ALONG_DIMS ", *, dtype? dtype=None",
    .doc = "The product over `dim`, or over everything. Integers and bools give int64.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .reduction = CTI_REDUCE_PRODUCT,
    .infer = infer_accumulation,
    .grad = prod_grad,
    .saves = {CTI_SAVE(0)},
};

REDUCTION_FUNCTION(prod)

static ct_tensor *mean(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    ct_dtype dtype = cti_dtype_or(&args[3], x->layout.dtype);
    if (!cti_is_float(dtype))
        return cti_fail_null(CT_ERROR_DTYPE,
                             "the input or dtype must be a floating point one, not %s",
                             ct_dtype_name(dtype));
    ct_tensor *sum = CTI_CALL(op_sum, args[0], args[1], args[2], CTI_INT(cti_compute_dtype(dtype)));
    return sum ? ct_to(ct_div(sum, ct_scalar_int(cti_reduced_count(x, &args[1]))), dtype) : NULL;
}

static cti_op op_mean = {
    .name = "mean",
    .signature = ALONG_DIMS ", *, dtype? dtype=None",
    .doc = "The mean over `dim`, or over everything.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = mean,
};

REDUCTION_FUNCTION(mean)

double cti_power_of_two_against(double growth) {
    return exp2(-ceil(log2(fmax(growth, 1))));
}

static ct_status infer_spread(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(cti_require_float("the input", x));
    return cti_reduced_layout(x, &args[1], args[2].integer, x->layout.dtype, output);
}

/* The second mean takes out what rounding the first one left. */
static ct_tensor *deviations_of(ct_tensor *x, const cti_arg *dim) {
    ct_tensor *distances = ct_sub(x, ct_mean(ct_detach(x), CTI_DIMS(*dim), true));
    return ct_sub(distances, ct_mean(distances, CTI_DIMS(*dim), true));
}

/* The 2-norm of the deviations neither overflows nor has an infinite slope at 0, as the root of
 * their squares would. */
static ct_tensor *spread(const cti_arg *args, bool is_variance) {
    ct_tensor *x = args[0].tensor, *result;
    double count = (double)cti_reduced_count(x, &args[1]), freedom = fmax(count - args[3].real, 0);
    if (is_variance) {
        ct_tensor *deviations = deviations_of(cti_widen(x), &args[1]);
        ct_tensor *shares = ct_mul(deviations, ct_div(deviations, ct_scalar(fmax(freedom, 1))));
        result = ct_sum(shares, CTI_DIMS(args[1]), args[2].integer);
        result = freedom >= 1 ? result : ct_div(result, ct_scalar(freedom));
    } else {
        /* Huge values are shrunk, so that their sums and differences fit. Others are not, since
         * they may be nearly subnormal. */
        x = cti_widen(x);
        ct_tensor *size = ct_norm(ct_detach(x), 1, CTI_DIMS(args[1]), true);
        if (!size)
            return NULL;
        ct_tensor *scale =
            ct_where(ct_gt(size, ct_scalar(0x1p120)),
                     ct_scalar(cti_power_of_two_against(4 * count)), ct_ones_like(size));
        result = ct_norm(deviations_of(ct_mul(x, scale), &args[1]), 2, CTI_DIMS(args[1]),
                         args[2].integer);
        if (result)
            result = ct_div(ct_div(result, ct_scalar(sqrt(freedom))),
                            ct_reshape(scale, CTI_SHAPE_OF(result)));
    }
    return ct_to(result, args[0].tensor->layout.dtype);
}

static ct_tensor *var(const cti_arg *args) {
    return spread(args, true);
}

static cti_op op_var = {
    .name = "var",
    .signature = ALONG_DIMS ", *, float correction=1",
    .doc = "The variance over `dim`, dividing by the count less `correction`.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .infer = infer_spread,
    .decompose = var,
};

ct_tensor *ct_var(ct_tensor *x, const int64_t *dims, int count, double correction, bool keepdim) {
    return CTI_CALL(op_var, CTI_TENSOR(x), CTI_INTS(dims, count), CTI_INT(keepdim),
                    CTI_FLOAT(correction));
}

static ct_tensor *std(const cti_arg *args) {
    return spread(args, false);
}

static cti_op op_std = {
    .name = "std",
    .signature = ALONG_DIMS ", *, float correction=1",
    .doc = "The standard deviation over `dim`, dividing by the count less `correction`.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .infer = infer_spread,
    .decompose = std,
};

ct_tensor *ct_std(ct_tensor *x, const int64_t *dims, int count, double correction, bool keepdim) {
    return CTI_CALL(op_std, CTI_TENSOR(x), CTI_INTS(dims, count), CTI_INT(keepdim),
                    CTI_FLOAT(correction));
}

static ct_status infer_extreme(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(cti_reduced_layout(x, &args[1], args[2].integer, x->layout.dtype, output));
    if (cti_reduced_count(x, &args[1]) > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_INDEX, "a reduced dimension of %s is empty, so there is no extreme",
                    CTI_SHAPE(x));
}

ct_tensor *cti_share_among_extremes(ct_tensor *grad, ct_tensor *x, ct_tensor *extreme,
                                    const cti_arg *dim) {
    ct_tensor *chosen = ct_logical_or(ct_eq(x, extreme), ct_isnan(x));
    return ct_where(chosen, ct_div(grad, ct_sum(chosen, CTI_DIMS(*dim), true)), ct_scalar(0));
}

static ct_tensor *extreme_grad(cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor;
    const cti_arg *dim = &vjp->args[1];
    return cti_share_among_extremes(cti_with_axes_kept(vjp->grad, x, dim), x,
                                    cti_with_axes_kept(vjp->outputs[0], x, dim), dim);
}

static cti_op op_amax = {
    .name = "amax",
    .signature = ALONG_DIMS,
    .doc = "The maximum over `dim`, or over everything. Equal maxima share the gradient.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .reduction = CTI_REDUCE_MAX,
    .infer = infer_extreme,
    .grad = extreme_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

REDUCTION_FUNCTION(amax)

static cti_op op_amin = {
    .name = "amin",
    .signature = ALONG_DIMS,
    .doc = "The minimum over `dim`, or over everything. Equal minima share the gradient.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .reduction = CTI_REDUCE_MIN,
    .infer = infer_extreme,
    .grad = extreme_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

REDUCTION_FUNCTION(amin)

static ct_status infer_truth(const cti_arg *args, cti_layout *output) {
    return cti_reduced_layout(args[0].tensor, &args[1], args[2].integer, CT_BOOL, output);
}

static bool names_no_dim(const cti_arg *dim) {
    return cti_present(dim) && dim->count == 0;
}

/* Two oddities of PyTorch's: an empty list of dimensions reduces none, and uint8 stays uint8. */
#define TRUTH(id, code, text)                                                                      \
    static ct_tensor *odd_##id(const cti_arg *args) {                                              \
        ct_tensor *x = args[0].tensor, *truth = ct_ne(x, ct_scalar_bool(false));                   \
        if (!names_no_dim(&args[1]))                                                               \
            truth = ct_##id(truth, CTI_DIMS(args[1]), args[2].integer);                            \
        return x->layout.dtype == CT_UINT8 ? ct_to(truth, CT_UINT8) : truth;                       \
    }                                                                                              \
    static cti_op *id##_variant(const cti_arg *args) {                                             \
        static cti_op odd = {.name = #id, .flags = CTI_NO_GRADIENT, .decompose = odd_##id};        \
        return args[0].tensor->layout.dtype == CT_UINT8 || names_no_dim(&args[1]) ? &odd : NULL;   \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = ALONG_DIMS,                                                                   \
        .doc = text ", over `dim` or over everything. It is bool, or uint8 for uint8.",            \
        .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,                                      \
        .variant = id##_variant,                                                                   \
        .reduction = (code),                                                                       \
        .infer = infer_truth,                                                                      \
    };                                                                                             \
    REDUCTION_FUNCTION(id)

TRUTH(all, CTI_REDUCE_MIN, "Whether no element is 0")
TRUTH(any, CTI_REDUCE_MAX, "Whether some element is not 0")

static ct_status infer_cumulative_sum(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    int axis;
    CTI_TRY(cti_wrap_axis(args[1].integer, x->layout.rank, &axis));
    if (x->layout.dtype != CT_INT64)
        CTI_TRY(cti_require_float("an input that is not int64", x));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_tensor *cumulative_sum_grad(cti_vjp *vjp) {
    const int64_t *dim = &vjp->args[1].integer;
    return ct_flip(ct_cumsum(ct_flip(vjp->grad, dim, 1), *dim), dim, 1);
}

static cti_op op_cumulative_sum = {
    .name = "cumulative_sum",
    .signature = "Tensor input, int dim",
    .doc = "The running sum of int64 or floats along `dim`.",
    .infer = infer_cumulative_sum,
    .lower = cti_lower_cumulative_sum,
    .grad = cumulative_sum_grad,
};

static ct_tensor *cumsum(const cti_arg *args) {
    ct_dtype dtype;
    if (accumulator_dtype(args[0].tensor, &args[2], &dtype) != CT_OK)
        return NULL;
    ct_tensor *x = ct_to(args[0].tensor, cti_is_float(dtype) ? dtype : CT_INT64);
    return ct_to(CTI_CALL(op_cumulative_sum, CTI_TENSOR(x), args[1]), dtype);
}

static cti_op op_cumsum = {
    .name = "cumsum",
    .signature = "Tensor input, int dim, *, dtype? dtype=None",
    .doc = "The running sum along `dim`. Integers and bools give int64.",
    .flags = CTI_EVERYWHERE,
    .decompose = cumsum,
};

ct_tensor *ct_cumsum(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_cumsum, CTI_TENSOR(x), CTI_INT(dim), CTI_ABSENT);
}

cti_op *const cti_reduce_ops[] = {
    &op_sum, &op_prod, &op_mean,           &op_var,    &op_std, &op_amax, &op_amin,
    &op_all, &op_any,  &op_cumulative_sum, &op_cumsum, NULL,
};
