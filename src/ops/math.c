/* Elementwise functions of floats. */
#include "dispatch/formula.h"
#include "ops/family.h"

enum { INPUT = CTI_SAVE(0), OUTPUT = CTI_SAVE_OUTPUT(0) };

/* `gradient` is an expression of the output's gradient g and of v, the saved INPUT or OUTPUT. Both
 * are widened, so that no square of a half type overflows. */
#define ALIASED(id, other_names, code, saved, gradient, text)                                      \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        ct_tensor *g = cti_widen(vjp->grad);                                                       \
        ct_tensor *v = cti_widen((saved) == INPUT ? vjp->args[0].tensor : vjp->outputs[0]);        \
        return CTI_FORMULA(#id "_backward", g, gradient);                                          \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .aliases = (other_names),                                                                  \
        .signature = "Tensor input",                                                               \
        .doc = (text),                                                                             \
        .flags = CTI_EVERYWHERE | CTI_GIVES_FLOAT,                                                 \
        .opcode = (code),                                                                          \
        .grad = id##_grad,                                                                         \
        .saves = {saved},                                                                          \
    };                                                                                             \
    CTI_UNARY_FUNCTION(id)
#define FUNCTION(id, ...) ALIASED(id, NULL, __VA_ARGS__)

static ct_tensor *one_plus_square(ct_tensor *x) {
    return ct_addcmul(ct_scalar(1), x, x);
}

/* The factored form keeps its digits near 1. */
static ct_tensor *asin_slope(ct_tensor *x) {
    return ct_rsqrt(ct_mul(ct_sub(ct_scalar(1), x), ct_add(ct_scalar(1), x)));
}

static ct_tensor *gaussian(ct_tensor *x) {
    return ct_exp(ct_mul(ct_neg(x), x));
}

FUNCTION(reciprocal, CTI_RECIPROCAL, OUTPUT, ct_mul(ct_mul(ct_neg(g), v), v), "1 / input.")
FUNCTION(sqrt, CTI_SQRT, OUTPUT, ct_div(g, cti_times(v, 2)), "The square root.")
FUNCTION(rsqrt, CTI_RSQRT, OUTPUT, ct_mul(ct_mul(ct_mul(cti_times(g, -0.5), v), v), v),
         "1 / sqrt(input).")
FUNCTION(exp, CTI_EXP, OUTPUT, ct_mul(g, v), "e raised to each element.")
FUNCTION(exp2, CTI_EXP2, OUTPUT, ct_mul(g, cti_times(v, M_LN2)), "2 raised to each element.")
FUNCTION(expm1, CTI_EXPM1, INPUT, ct_mul(g, ct_exp(v)), "exp(input) - 1, accurate near 0.")
FUNCTION(log, CTI_LOG, INPUT, ct_div(g, v), "The natural logarithm.")
FUNCTION(log2, CTI_LOG2, INPUT, ct_div(cti_times(g, M_LOG2E), v), "The logarithm to base 2.")
FUNCTION(log10, CTI_LOG10, INPUT, ct_div(cti_times(g, M_LOG10E), v), "The logarithm to base 10.")
FUNCTION(log1p, CTI_LOG1P, INPUT, ct_div(g, ct_add(v, ct_scalar(1))),
         "log(1 + input), accurate near 0.")
FUNCTION(sin, CTI_SIN, INPUT, ct_mul(g, ct_cos(v)), "The sine.")
FUNCTION(cos, CTI_COS, INPUT, ct_mul(g, ct_neg(ct_sin(v))), "The cosine.")
FUNCTION(tan, CTI_TAN, OUTPUT, ct_mul(g, one_plus_square(v)), "The tangent.")
ALIASED(asin, "arcsin", CTI_ASIN, INPUT, ct_mul(g, asin_slope(v)), "The inverse sine.")
ALIASED(acos, "arccos", CTI_ACOS, INPUT, ct_mul(ct_neg(g), asin_slope(v)), "The inverse cosine.")
ALIASED(atan, "arctan", CTI_ATAN, INPUT, ct_div(g, one_plus_square(v)), "The inverse tangent.")
FUNCTION(sinh, CTI_SINH, INPUT, ct_mul(g, ct_cosh(v)), "The hyperbolic sine.")
FUNCTION(cosh, CTI_COSH, INPUT, ct_mul(g, ct_sinh(v)), "The hyperbolic cosine.")
FUNCTION(erf, CTI_ERF, INPUT, ct_mul(cti_times(g, M_2_SQRTPI), gaussian(v)), "The error function.")
FUNCTION(erfc, CTI_ERFC, INPUT, ct_mul(cti_times(g, -M_2_SQRTPI), gaussian(v)),
         "1 - erf(input), accurate for large inputs.")

/* The pair is scaled first, since y^2 + x^2 could overflow or vanish. */
static ct_tensor *atan2_gradient(const cti_vjp *vjp) {
    ct_dtype dtype = cti_compute_dtype(vjp->grad->layout.dtype);
    ct_tensor *y = ct_to(vjp->args[0].tensor, dtype), *x = ct_to(vjp->args[1].tensor, dtype);
    ct_tensor *scale = ct_maximum(ct_abs(ct_detach(y)), ct_abs(ct_detach(x)));
    ct_tensor *at_origin = ct_eq(scale, ct_scalar(0));
    scale = ct_where(at_origin, ct_scalar(INFINITY), scale);
    y = ct_div(y, scale);
    x = ct_div(x, scale);
    ct_tensor *squared = ct_where(at_origin, ct_scalar(1), ct_addcmul(ct_mul(y, y), x, x));
    ct_tensor *slope = ct_div(ct_div(vjp->arg == 0 ? x : ct_neg(y), squared), scale);
    return ct_mul(cti_widen(vjp->grad), slope);
}

static ct_tensor *atan2_grad(cti_vjp *vjp) {
    return CTI_FORMULA("atan2_backward", vjp->grad, atan2_gradient(vjp));
}

static cti_op op_atan2 = {
    .name = "atan2",
    .aliases = "arctan2",
    .signature = "Tensor input, Tensor other",
    .doc = "The angle of the point (other, input), from -pi to pi.",
    .flags = CTI_EVERYWHERE | CTI_GIVES_FLOAT,
    .opcode = CTI_ATAN2,
    .grad = atan2_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE(1), CTI_SAVE(0) | CTI_SAVE(1)},
};

ct_tensor *ct_atan2(ct_tensor *y, ct_tensor *x) {
    return CTI_CALL(op_atan2, CTI_TENSOR(y), CTI_TENSOR(x));
}

cti_op *const cti_math_ops[] = {
    &op_reciprocal, &op_sqrt,  &op_rsqrt, &op_exp,  &op_exp2,  &op_expm1, &op_log,  &op_log2,
    &op_log10,      &op_log1p, &op_sin,   &op_cos,  &op_tan,   &op_asin,  &op_acos, &op_atan,
    &op_sinh,       &op_cosh,  &op_erf,   &op_erfc, &op_atan2, NULL,
};
