/* The softmax family. A row's +inf entries share all of its weight, and a row of -inf has none. */
#include "ops/family.h"
#include "ops/reduce.h"

/* x less its row's maximum, without inf - inf. Stores the maximum. */
static ct_tensor *shifted(ct_tensor *x, const cti_arg *dim, ct_tensor **peak) {
    x = cti_widen(x);
    *peak = cti_peak(x, dim, -INFINITY);
    ct_tensor *finite_below = ct_where(ct_eq(*peak, ct_scalar(-INFINITY)), ct_scalar(0), *peak);
    return ct_where(ct_eq(x, ct_scalar(INFINITY)), ct_scalar(0), ct_sub(x, finite_below));
}

/* The sum is at least 1, except for a row with no weight, which must stay 0. */
static ct_tensor *normalizer(ct_tensor *exponentials, const cti_arg *dim) {
    return ct_maximum(ct_sum(exponentials, CTI_DIMS(*dim), true), ct_scalar(1));
}

static ct_status infer_along(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    cti_axes axes;
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_wrap_axes(CTI_DIMS(args[1]), x->layout.rank, &axes));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_status infer_backward(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, args[1].tensor->layout.dtype));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, CTI_SHAPE_OF(args[1].tensor)));
    return infer_along(args + 1, output);
}

static ct_tensor *softmax_backward(const cti_arg *args) {
    ct_tensor *grad = cti_widen(args[0].tensor), *output = cti_widen(args[1].tensor);
    ct_tensor *expected = ct_sum(ct_mul(grad, output), CTI_DIMS(args[2]), true);
    return ct_to(ct_mul(output, ct_sub(grad, expected)), args[0].tensor->layout.dtype);
}

static cti_op op_softmax_backward = {
    .name = "softmax_backward",
    .signature = "Tensor grad, Tensor output, int[]? dim",
    .doc = "The gradient of softmax's input.",
    .infer = infer_backward,
    .decompose = softmax_backward,
};

static ct_tensor *softmax_along(const cti_arg *args) {
    ct_tensor *peak, *exponentials = ct_exp(shifted(args[0].tensor, &args[1], &peak));
    return ct_div(exponentials, normalizer(exponentials, &args[1]));
}

static ct_tensor *softmax_grad(cti_vjp *vjp) {
    return CTI_CALL(op_softmax_backward, CTI_TENSOR(vjp->grad), CTI_TENSOR(vjp->outputs[0]),
                    vjp->args[1]);
}

static cti_op op_softmax_along = {
    .name = "softmax_along",
    .signature = "Tensor input, int[]? dim",
    .doc = "Softmax over any set of dimensions.",
    .infer = infer_along,
    .decompose = softmax_along,
    .grad = softmax_grad,
    .saves = {CTI_SAVE_OUTPUT(0)},
};

static ct_tensor *log_softmax_backward(const cti_arg *args) {
    ct_tensor *grad = cti_widen(args[0].tensor), *total = ct_sum(grad, CTI_DIMS(args[2]), true);
    return ct_to(ct_addcmul(grad, ct_exp(cti_widen(args[1].tensor)), ct_neg(total)),
                 args[0].tensor->layout.dtype);
}

static cti_op op_log_softmax_backward = {
    .name = "log_softmax_backward",
    .signature = "Tensor grad, Tensor output, int[]? dim",
    .doc = "The gradient of log_softmax's input.",
    .infer = infer_backward,
    .decompose = log_softmax_backward,
};

static ct_tensor *log_softmax_along(const cti_arg *args) {
    ct_tensor *peak, *x = shifted(args[0].tensor, &args[1], &peak);
    return ct_sub(x, ct_log(normalizer(ct_exp(x), &args[1])));
}

static ct_tensor *log_softmax_grad(cti_vjp *vjp) {
    return CTI_CALL(op_log_softmax_backward, CTI_TENSOR(vjp->grad), CTI_TENSOR(vjp->outputs[0]),
                    vjp->args[1]);
}

static cti_op op_log_softmax_along = {
    .name = "log_softmax_along",
    .signature = "Tensor input, int[]? dim",
    .doc = "The logarithm of softmax over any set of dimensions.",
    .infer = infer_along,
    .decompose = log_softmax_along,
    .grad = log_softmax_grad,
    .saves = {CTI_SAVE_OUTPUT(0)},
};

/* Applies `along` to the arguments (input, int? dim, dtype? dtype). */
static ct_tensor *along_one_dim(cti_op *along, const cti_arg *args, bool widens) {
    ct_tensor *x = args[0].tensor;
    int rank = x->layout.rank;
    int64_t dim =
        cti_present(&args[1]) ? args[1].integer : rank == 2 || rank > 3; /* PyTorch's old default */
    ct_dtype dtype = cti_dtype_or(&args[2], x->layout.dtype);
    x = ct_to(x, dtype);
    return ct_to(CTI_CALL(*along, CTI_TENSOR(widens ? cti_widen(x) : x), CTI_INTS(&dim, 1)), dtype);
}

static ct_tensor *softmax(const cti_arg *args) {
    return along_one_dim(&op_softmax_along, args, false);
}

static cti_op op_softmax = {
    .name = "softmax",
    .signature = "Tensor input, int? dim=None, dtype? dtype=None",
    .doc = "exp(input), scaled to sum to 1 along `dim`. A row of -inf gives zeros.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_FUNCTIONAL,
    .decompose = softmax,
};

ct_tensor *ct_softmax(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_softmax, CTI_TENSOR(x), CTI_INT(dim), CTI_ABSENT);
}

/* The gradient rebuilds the weights from the result, which a half type would round too coarsely. */
static ct_tensor *log_softmax(const cti_arg *args) {
    return along_one_dim(&op_log_softmax_along, args,
                         ct_is_grad_enabled() && ct_requires_grad(args[0].tensor));
}

static cti_op op_log_softmax = {
    .name = "log_softmax",
    .signature = "Tensor input, int? dim=None, dtype? dtype=None",
    .doc = "The logarithm of softmax, computed without overflow.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_FUNCTIONAL,
    .decompose = log_softmax,
};

ct_tensor *ct_log_softmax(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_log_softmax, CTI_TENSOR(x), CTI_INT(dim), CTI_ABSENT);
}

static ct_tensor *logsumexp_of_integers(const cti_arg *args) {
    return ct_logsumexp(ct_to(args[0].tensor, ct_get_default_dtype()), CTI_DIMS(args[1]),
                        args[2].integer);
}

static cti_op *logsumexp_variant(const cti_arg *args) {
    static cti_op converting = {.name = "logsumexp", .decompose = logsumexp_of_integers};
    return cti_is_integer(args[0].tensor->layout.dtype) ? &converting : NULL;
}

static ct_status infer_logsumexp(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    if (x->layout.dtype == CT_BOOL)
        return cti_fail(CT_ERROR_DTYPE, "bool tensors are not supported");
    return cti_reduced_layout(x, &args[1], args[2].integer, x->layout.dtype, output);
}

static ct_tensor *logsumexp(const cti_arg *args) {
    ct_tensor *peak, *exponentials = ct_exp(shifted(args[0].tensor, &args[1], &peak));
    ct_tensor *sum = ct_sum(ct_to(exponentials, CT_FLOAT64), CTI_DIMS(args[1]), args[2].integer);
    return sum ? ct_add(ct_log(sum), ct_reshape(ct_to(peak, CT_FLOAT64), CTI_SHAPE_OF(sum))) : NULL;
}

static ct_status infer_logsumexp_backward(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[1].tensor;
    cti_layout kept;
    CTI_TRY(infer_along(args + 1, output));
    CTI_TRY(cti_reduced_layout(x, &args[2], true, x->layout.dtype, &kept));
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, x->layout.dtype));
    return args[0].tensor->layout.rank == 0 && cti_product(kept.shape, kept.rank) == 1
               ? CT_OK
               : cti_require_shape("grad", args[0].tensor, kept.rank, kept.shape);
}

/* The weights come from the input: exp(x - result) would carry the result's rounding. */
static ct_tensor *logsumexp_backward(const cti_arg *args) {
    ct_tensor *weights = CTI_CALL(op_softmax_along, CTI_TENSOR(cti_widen(args[1].tensor)), args[2]);
    return ct_to(ct_mul(weights, args[0].tensor), args[1].tensor->layout.dtype);
}

static cti_op op_logsumexp_backward = {
    .name = "logsumexp_backward",
    .signature = "Tensor grad, Tensor input, int[]? dim",
    .doc = "The gradient of logsumexp's input. `grad` has its dimensions kept, or is a scalar.",
    .infer = infer_logsumexp_backward,
    .decompose = logsumexp_backward,
};

static ct_tensor *logsumexp_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    return CTI_CALL(op_logsumexp_backward,
                    CTI_TENSOR(cti_with_axes_kept(vjp->grad, args[0].tensor, &args[1])), args[0],
                    args[1]);
}

static cti_op op_logsumexp = {
    .name = "logsumexp",
    .signature = "Tensor input, int[]? dim=None, bool keepdim=False",
    .doc = "log(sum(exp(input))) over `dim`, or over everything, without overflow.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = logsumexp_variant,
    .infer = infer_logsumexp,
    .decompose = logsumexp,
    .grad = logsumexp_grad,
    .saves = {CTI_SAVE(0)},
};

ct_tensor *ct_logsumexp(ct_tensor *x, const int64_t *dims, int count, bool keepdim) {
    return CTI_CALL(op_logsumexp, CTI_TENSOR(x), CTI_INTS(dims, count), CTI_INT(keepdim));
}

cti_op *const cti_softmax_ops[] = {
    &op_softmax_along,     &op_softmax_backward,     &op_softmax,
    &op_log_softmax_along, &op_log_softmax_backward, &op_log_softmax,
    &op_logsumexp,         &op_logsumexp_backward,   NULL,
};
