/* Special functions: the gamma, error, Bessel and entropy families. */
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

enum { INPUT = CTI_SAVE(0), BOTH = CTI_SAVE(0) | CTI_SAVE(1), OUTPUT = CTI_SAVE_OUTPUT(0) };

#define SQRT_2PI (2 * M_SQRT2 / M_2_SQRTPI)

static ct_tensor *wide_argument(const cti_vjp *vjp, int arg) {
    return cti_computing(vjp->args[arg].tensor, vjp->grad->layout.dtype);
}

/* A half type's result is too coarse to take a slope from, so it is worked out again. */
static ct_tensor *wide_result(const cti_vjp *vjp, ct_tensor *(*function)(ct_tensor *)) {
    return cti_is_half(vjp->grad->layout.dtype) ? function(wide_argument(vjp, 0)) : vjp->outputs[0];
}

/* A primitive. `slope` is an expression of X, the input, and of Y, the result if that is saved. */
#define X wide_argument(vjp, 0)
#define Y wide_result(vjp, function)
#define FUNCTION(id, other_names, forms, saved, slope, text)                                       \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        ct_tensor *(*function)(ct_tensor *)__attribute__((unused)) = ct_##id;                      \
        return ct_mul(cti_widen(vjp->grad), slope);                                                \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .aliases = (other_names),                                                                  \
        .signature = "Tensor input",                                                               \
        .doc = (text),                                                                             \
        .flags = (forms),                                                                          \
        .infer = cti_infer_float_of_one,                                                           \
        .lower = cti_lower_##id,                                                                   \
        .grad = id##_grad,                                                                         \
        .saves = {INPUT | (saved)},                                                                \
    };                                                                                             \
    CTI_UNARY_FUNCTION(id)

static ct_tensor *acosh_slope(ct_tensor *x) {
    return ct_mul(ct_rsqrt(cti_plus(x, -1)), ct_rsqrt(cti_plus(x, 1)));
}

/* The density over the distribution function. Their quotient would be 0 / 0 far to the left. */
static ct_tensor *log_ndtr_slope(ct_tensor *x) {
    ct_tensor *is_left = ct_lt(x, ct_scalar(0)), *right = cti_replaced(x, is_left, 0);
    ct_tensor *left = ct_where(is_left, x, ct_scalar(0));
    ct_tensor *ratio =
        ct_where(is_left, cti_times(ct_erfcx(cti_times(left, -M_SQRT1_2)), 0.5), ct_ndtr(right));
    return ct_div(ct_exp(cti_times(ct_square(right), -0.5)), cti_times(ratio, SQRT_2PI));
}

/* 2 x y - 2 / sqrt(pi), where y is erfcx(x). For a large x those terms cancel. But Laplace's
 * continued fraction says that y = 1 / (sqrt(pi) (x + tail)), and so the slope is -2 y tail. */
static ct_tensor *erfcx_slope(ct_tensor *x, ct_tensor *y) {
    enum { TERMS = 10 };
    double start = x && x->layout.dtype == CT_FLOAT64 ? 12 : 3.5; /* where that many are enough */
    ct_tensor *is_far = ct_gt(x, ct_scalar(start)), *far = ct_where(is_far, x, ct_scalar(start));
    ct_tensor *tail = ct_scalar(0);
    for (int term = TERMS; term > 0; term--)
        tail = ct_div(ct_scalar(0.5 * term), ct_add(far, tail));
    ct_tensor *near = cti_times(cti_replaced(x, is_far, 0), 2);
    return ct_where(is_far, ct_mul(cti_times(tail, -2), y),
                    ct_addcmul(ct_scalar(-M_2_SQRTPI), near, y));
}

FUNCTION(asinh, "arcsinh", CTI_EVERYWHERE, 0, ct_reciprocal(ct_hypot(X, ct_scalar(1))),
         "The inverse hyperbolic sine.")
FUNCTION(acosh, "arccosh", CTI_EVERYWHERE, 0, acosh_slope(X), "The inverse hyperbolic cosine.")
FUNCTION(lgamma, NULL, CTI_EVERYWHERE, 0, ct_digamma(X),
         "The logarithm of the gamma function's magnitude.")
FUNCTION(erfinv, NULL, CTI_EVERYWHERE, OUTPUT, cti_times(ct_exp(ct_square(Y)), 1 / M_2_SQRTPI),
         "The inverse of the error function.")
FUNCTION(erfcx, NULL, 0, OUTPUT, erfcx_slope(X, Y),
         "exp(input ** 2) * erfc(input), without overflow for large inputs.")
FUNCTION(ndtri, NULL, 0, OUTPUT, cti_times(ct_exp(cti_times(ct_square(Y), 0.5)), SQRT_2PI),
         "The quantile function of the standard normal distribution.")
FUNCTION(log_ndtr, NULL, 0, 0, log_ndtr_slope(X), "log(ndtr(input)), accurate in both tails.")

#undef X
#undef Y

static ct_tensor *atanh_of(const cti_arg *args) {
    ct_dtype dtype = cti_float_result(args, 1);
    ct_tensor *x = cti_computing(args[0].tensor, dtype);
    return ct_to(cti_times(ct_sub(ct_log1p(x), ct_log1p(ct_neg(x))), 0.5), dtype);
}

static cti_op op_atanh = {
    .name = "atanh",
    .aliases = "arctanh",
    .signature = "Tensor input",
    .doc = "The inverse hyperbolic tangent.",
    .flags = CTI_EVERYWHERE,
    .decompose = atanh_of,
};

CTI_UNARY_FUNCTION(atanh)

CTI_FLOAT_COMPOSITE(ndtr, 0, cti_times(ct_erfc(cti_times(x, -M_SQRT1_2)), 0.5),
                    "The distribution function of the standard normal distribution.")

/* ---- Functions with an order ---- */

enum { MAX_POLYGAMMA_ORDER = 170 /* the last factorial that fits */, MAX_BESSEL_ORDER = 25 };

static ct_status infer_with_order(const cti_arg *args, int most, cti_layout *output) {
    if (args[1].integer < 0 || args[1].integer > most)
        return cti_fail(CT_ERROR_VALUE, "n must be from 0 to %d, not %" PRId64, most,
                        args[1].integer);
    return cti_infer_float_of_one(args, output);
}

static ct_status infer_polygamma(const cti_arg *args, cti_layout *output) {
    return infer_with_order(args, MAX_POLYGAMMA_ORDER, output);
}

static ct_tensor *polygamma_grad(cti_vjp *vjp) {
    return ct_mul(cti_widen(vjp->grad),
                  ct_polygamma(vjp->args[1].integer + 1, wide_argument(vjp, 0)));
}

static cti_op op_polygamma = {
    .name = "polygamma",
    .signature = "Tensor input, int n",
    .doc = "Derivative number `n` of the digamma function.",
    .flags = CTI_METHOD | CTI_IN_PLACE,
    .infer = infer_polygamma,
    .lower = cti_lower_polygamma,
    .grad = polygamma_grad,
    .saves = {INPUT},
};

ct_tensor *ct_polygamma(int64_t n, ct_tensor *x) {
    return CTI_CALL(op_polygamma, CTI_TENSOR(x), CTI_INT(n));
}

CTI_FLOAT_COMPOSITE(digamma, CTI_EVERYWHERE, ct_polygamma(0, x), "The derivative of lgamma.")

static ct_tensor *mvlgamma(const cti_arg *args) {
    int64_t p = args[1].integer;
    if (p < 1)
        return cti_fail_null(CT_ERROR_VALUE, "p must be at least 1, not %" PRId64, p);
    ct_dtype dtype = cti_float_result(args, 1);
    ct_tensor *x = ct_unsqueeze(cti_computing(args[0].tensor, dtype), -1);
    ct_tensor *terms = ct_lgamma(ct_sub(x, cti_times(cti_computing(cti_iota(p), dtype), 0.5)));
    double constant = (double)p * (double)(p - 1) / 4 * log(M_PI);
    return ct_to(cti_plus(ct_sum(terms, &(int64_t){-1}, 1, false), constant), dtype);
}

static cti_op op_mvlgamma = {
    .name = "mvlgamma",
    .signature = "Tensor input, int p",
    .doc = "The logarithm of the multivariate gamma function of dimension `p`.",
    .flags = CTI_EVERYWHERE,
    .decompose = mvlgamma,
};

ct_tensor *ct_mvlgamma(ct_tensor *x, int64_t p) {
    return CTI_CALL(op_mvlgamma, CTI_TENSOR(x), CTI_INT(p));
}

static ct_status infer_bessel(const cti_arg *args, cti_layout *output) {
    return infer_with_order(args, MAX_BESSEL_ORDER, output);
}

static ct_tensor *bessel(ct_tensor *x, int64_t order, bool scaled);

/* The mean of the neighbouring orders has no quotient, and so holds at 0 as well. */
static ct_tensor *bessel_grad(cti_vjp *vjp, bool scaled) {
    ct_tensor *x = wide_argument(vjp, 0);
    int64_t order = vjp->args[1].integer;
    ct_tensor *slope = bessel(x, order + 1, scaled);
    if (order > 0)
        slope = cti_times(ct_add(slope, bessel(x, order - 1, scaled)), 0.5);
    if (scaled)
        slope = ct_sub(slope, ct_mul(ct_sign(x), bessel(x, order, true)));
    return ct_mul(cti_widen(vjp->grad), slope);
}

#define BESSEL(id, scaled, text)                                                                   \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        return bessel_grad(vjp, scaled);                                                           \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, int n",                                                        \
        .doc = "The modified Bessel function of the first kind, of order `n`" text,                \
        .infer = infer_bessel,                                                                     \
        .lower = cti_lower_##id,                                                                   \
        .grad = id##_grad,                                                                         \
        .saves = {INPUT},                                                                          \
    };

BESSEL(bessel_i, false, ".")
BESSEL(scaled_bessel_i, true, ", times exp(-|input|).")

static ct_tensor *bessel(ct_tensor *x, int64_t order, bool scaled) {
    return CTI_CALL(*(scaled ? &op_scaled_bessel_i : &op_bessel_i), CTI_TENSOR(x), CTI_INT(order));
}

CTI_FLOAT_COMPOSITE(i0, CTI_EVERYWHERE, bessel(x, 0, false),
                    "The modified Bessel function of the first kind, of order 0.")
CTI_FLOAT_COMPOSITE(i1, 0, bessel(x, 1, false),
                    "The modified Bessel function of the first kind, of order 1.")
CTI_FLOAT_COMPOSITE(i0e, 0, bessel(x, 0, true), "exp(-|input|) * i0(input).")
CTI_FLOAT_COMPOSITE(i1e, 0, bessel(x, 1, true), "exp(-|input|) * i1(input).")

/* ---- Functions of two tensors, which are differentiable in the second alone ---- */

static ct_tensor *along_second(cti_vjp *vjp, ct_tensor *(*slope)(ct_tensor *, ct_tensor *)) {
    if (vjp->arg == 0)
        return cti_fail_null(CT_ERROR_UNSUPPORTED, "the derivative for `input` is not implemented");
    return ct_mul(cti_widen(vjp->grad), slope(wide_argument(vjp, 0), wide_argument(vjp, 1)));
}

static ct_tensor *zeta_slope(ct_tensor *s, ct_tensor *q) {
    return ct_mul(ct_neg(s), ct_zeta(cti_plus(s, 1), q));
}

static ct_tensor *igamma_slope(ct_tensor *a, ct_tensor *x) {
    return ct_exp(ct_sub(ct_sub(ct_xlogy(cti_plus(a, -1), x), x), ct_lgamma(a)));
}

static ct_tensor *igammac_slope(ct_tensor *a, ct_tensor *x) {
    return ct_neg(igamma_slope(a, x));
}

#define OF_TWO(id, forms, lowering, text)                                                          \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        return along_second(vjp, id##_slope);                                                      \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Operand input, Operand other",                                               \
        .doc = text " Only `other` has a derivative.",                                             \
        .flags = (forms),                                                                          \
        .infer = cti_infer_float_of_two,                                                           \
        .lower = (lowering),                                                                       \
        .grad = id##_grad,                                                                         \
        .saves = {0, BOTH},                                                                        \
    };                                                                                             \
    CTI_BINARY_FUNCTION(id)

OF_TWO(zeta, 0, cti_lower_zeta,
       "The Hurwitz zeta function, the sum over k of (k + other) ** -input.")
OF_TWO(igamma, CTI_EVERYWHERE, NULL, "The regularized lower incomplete gamma function.")
OF_TWO(igammac, CTI_EVERYWHERE, NULL, "The regularized upper incomplete gamma function.")

/* ---- Logarithms ---- */

/* x * logarithm(y), which is 0 where x is. The argument is replaced rather than the result, so that
 * no derivative meets 0 * inf. `root` is where the logarithm is 0. */
static ct_tensor *weighted_log(const cti_arg *args, ct_tensor *(*logarithm)(ct_tensor *),
                               double root) {
    ct_dtype dtype = cti_float_result(args, 2);
    ct_tensor *x = cti_computing(args[0].tensor, dtype), *y = cti_computing(args[1].tensor, dtype);
    ct_tensor *is_outside =
        ct_logical_or(ct_le(y, ct_scalar(root - 1)), ct_eq(y, ct_scalar(INFINITY)));
    y = cti_replaced(y, ct_logical_and(cti_is_zero(x), is_outside), root);
    return ct_to(ct_mul(x, logarithm(y)), dtype);
}

#define WEIGHTED_LOG(id, forms, logarithm, root)                                                   \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return weighted_log(args, ct_##logarithm, root);                                           \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Operand input, Operand other",                                               \
        .doc = "input * " #logarithm "(other), which is 0 where the input is 0.",                  \
        .flags = (forms),                                                                          \
        .decompose = (id),                                                                         \
    };                                                                                             \
    CTI_BINARY_FUNCTION(id)

WEIGHTED_LOG(xlogy, CTI_EVERYWHERE, log, 1)
WEIGHTED_LOG(xlog1py, 0, log1p, 0)

CTI_FLOAT_COMPOSITE(entr, 0,
                    cti_replaced(ct_neg(ct_xlogy(x, x)), ct_lt(x, ct_scalar(0)), -INFINITY),
                    "-input * log(input), which is 0 at 0 and -inf below.")

static ct_tensor *logit(const cti_arg *args) {
    ct_dtype dtype = cti_float_result(args, 1);
    ct_tensor *x = cti_computing(args[0].tensor, dtype);
    if (cti_present(&args[1]) && args[1].real >= 0)
        x = ct_clamp(x, ct_scalar(args[1].real), ct_scalar(1 - args[1].real));
    return ct_to(ct_log(ct_div(x, ct_sub(ct_scalar(1), x))), dtype);
}

static cti_op op_logit = {
    .name = "logit",
    .signature = "Tensor input, float? eps=None",
    .doc = "The inverse of sigmoid. With `eps`, the input is first clamped to [eps, 1 - eps].",
    .flags = CTI_EVERYWHERE,
    .decompose = logit,
};

ct_tensor *ct_logit(ct_tensor *x) {
    return CTI_CALL(op_logit, CTI_TENSOR(x), CTI_ABSENT);
}

/* (a - b) * log(base), where equal infinities are 0 apart. */
static ct_tensor *natural_gap(ct_tensor *a, ct_tensor *b, double log_base) {
    ct_tensor *gap = cti_replaced(ct_sub(a, b), ct_logical_and(ct_eq(a, b), ct_isinf(a)), 0);
    return log_base == 1 ? gap : cti_times(gap, log_base);
}

static ct_tensor *log_of_sum(const cti_arg *args, double log_base) {
    ct_dtype dtype = cti_float_result(args, 2);
    ct_tensor *a = cti_computing(args[0].tensor, dtype), *b = cti_computing(args[1].tensor, dtype);
    ct_tensor *excess = ct_log1p(ct_exp(ct_neg(ct_abs(natural_gap(a, b, log_base)))));
    return ct_addcmul(ct_maximum(a, b), excess, ct_scalar(1 / log_base));
}

/* As in logsumexp, -inf gets no weight even beside another -inf. */
static ct_tensor *log_of_sum_grad(cti_vjp *vjp, double log_base) {
    ct_tensor *own = wide_argument(vjp, vjp->arg), *other = wide_argument(vjp, 1 - vjp->arg);
    ct_tensor *weight = ct_sigmoid(natural_gap(own, other, log_base));
    return ct_mul(cti_widen(vjp->grad), cti_replaced(weight, ct_eq(own, ct_scalar(-INFINITY)), 0));
}

#define LOG_OF_SUM(id, log_base, text)                                                             \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return log_of_sum(args, log_base);                                                         \
    }                                                                                              \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        return log_of_sum_grad(vjp, log_base);                                                     \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, Tensor other",                                                 \
        .doc = text ", without overflow.",                                                         \
        .flags = CTI_FUNCTION | CTI_METHOD,                                                        \
        .infer = cti_infer_float_of_two,                                                           \
        .decompose = (id),                                                                         \
        .grad = id##_grad,                                                                         \
        .saves = {BOTH, BOTH},                                                                     \
    };                                                                                             \
    CTI_BINARY_FUNCTION(id)

LOG_OF_SUM(logaddexp, 1, "log(exp(input) + exp(other))")
LOG_OF_SUM(logaddexp2, M_LN2, "log2(2 ** input + 2 ** other)")

/* Near 0 the derivatives of the quotient cancel, so a Taylor series stands in for it. */
static ct_tensor *sine_over_angle(ct_tensor *angle) {
    enum { TERMS = 9 };
    ct_tensor *is_small = ct_lt(ct_abs(angle), ct_scalar(0.5));
    ct_tensor *square = ct_square(ct_where(is_small, angle, ct_scalar(0))), *series = ct_scalar(1);
    for (int k = TERMS; k > 0; k--)
        series = ct_addcmul(ct_scalar(1), series, cti_times(square, -1.0 / (2 * k * (2 * k + 1))));
    angle = cti_replaced(angle, is_small, 1);
    return ct_where(is_small, series, ct_div(ct_sin(angle), angle));
}

CTI_FLOAT_COMPOSITE(sinc, CTI_EVERYWHERE, sine_over_angle(cti_times(x, M_PI)),
                    "sin(pi * input) / (pi * input), which is 1 at 0.")

cti_op *const cti_special_ops[] = {
    &op_asinh,    &op_acosh,           &op_atanh,      &op_lgamma,    &op_erfinv,  &op_erfcx,
    &op_ndtri,    &op_log_ndtr,        &op_ndtr,       &op_polygamma, &op_digamma, &op_mvlgamma,
    &op_bessel_i, &op_scaled_bessel_i, &op_i0,         &op_i1,        &op_i0e,     &op_i1e,
    &op_zeta,     &op_igamma,          &op_igammac,    &op_xlogy,     &op_xlog1py, &op_entr,
    &op_logit,    &op_logaddexp,       &op_logaddexp2, &op_sinc,      NULL,
};
