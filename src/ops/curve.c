/* Activations that are a formula of one element. Each has a second formula for its gradient, so
 * the tape keeps only the input, and no 0 * inf arises far from the origin. */
#include "dispatch/formula.h"
#include "ops/activation.h"
#include "ops/family.h"

static ct_tensor *times(ct_tensor *x, double factor) {
    return factor == 1 ? x : ct_mul(x, ct_scalar(factor));
}

static ct_tensor *plus(ct_tensor *x, double term) {
    return term == 0 ? x : ct_add(x, ct_scalar(term));
}

static ct_tensor *within(ct_tensor *x, double low, double high) {
    return ct_clamp(x, ct_scalar(low), ct_scalar(high));
}

/* `grad` where `x` is strictly between the bounds, and 0 elsewhere. */
static ct_tensor *where_between(ct_tensor *x, double low, double high, ct_tensor *grad) {
    return cti_where_positive(ct_sub(ct_scalar(high), x), cti_where_positive(plus(x, -low), grad));
}

/* ---- Shape rules ---- */

static ct_status of_floats(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    cti_layout_like(output, x->layout.dtype, &x->layout);
    return cti_require_float("the input", x);
}

static ct_status of_numbers(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    cti_layout_like(output, x->layout.dtype, &x->layout);
    return x->layout.dtype == CT_BOOL ? cti_fail(CT_ERROR_DTYPE, "the input cannot be bool")
                                      : CT_OK;
}

static ct_status giving_floats(const cti_arg *args, cti_layout *output) {
    CTI_TRY(of_numbers(args, output));
    if (!cti_is_float(output->dtype))
        output->dtype = ct_get_default_dtype();
    return CT_OK;
}

/* Defines the op `id`. `value` is an expression of x and args, and `gradient` one of grad too. */
#define CURVE(id, forms, parameters, rule, value, gradient, text)                                  \
    static ct_tensor *id##_value(const cti_arg *args) {                                            \
        ct_tensor *x = cti_widen(args[0].tensor);                                                  \
        return CTI_FORMULA(#id, x, value);                                                         \
    }                                                                                              \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        const cti_arg *args = vjp->args;                                                           \
        ct_tensor *x = cti_widen(args[0].tensor), *grad = cti_widen(vjp->grad);                    \
        return CTI_FORMULA(#id "_backward", x, gradient);                                          \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input" parameters,                                                    \
        .doc = (text),                                                                             \
        .flags = (forms),                                                                          \
        .infer = (rule),                                                                           \
        .decompose = id##_value,                                                                   \
        .grad = id##_grad,                                                                         \
        .saves = {CTI_SAVE(0)},                                                                    \
    };

/* ---- rise * x where x is positive, and else depth * (exp(rate * x) - 1) ---- */

static const double selu_rise = 1.0507009873554805, selu_depth = 1.7580993408473768;

static ct_tensor *exponential(ct_tensor *x, double rise, double depth, double rate) {
    return ct_where(ct_gt(x, ct_scalar(0)), times(x, rise), times(ct_expm1(times(x, rate)), depth));
}

static ct_tensor *exponential_slope(ct_tensor *x, double rise, double depth, double rate) {
    ct_tensor *below = ct_exp(times(ct_clamp(x, ct_none(), ct_scalar(0)), rate));
    return ct_where(ct_gt(x, ct_scalar(0)), ct_scalar(rise), times(below, depth * rate));
}

CURVE(elu, CTI_IN_PLACE, ", float alpha=1.0", of_floats, exponential(x, 1, args[1].real, 1),
      ct_mul(grad, exponential_slope(x, 1, args[1].real, 1)),
      "The input where it is positive, and alpha * (exp(input) - 1) elsewhere.")

ct_tensor *ct_elu(ct_tensor *x, double alpha) {
    return CTI_CALL(op_elu, CTI_TENSOR(x), CTI_FLOAT(alpha));
}

CURVE(selu, CTI_FUNCTION | CTI_IN_PLACE, "", of_floats, exponential(x, selu_rise, selu_depth, 1),
      ct_mul(grad, exponential_slope(x, selu_rise, selu_depth, 1)),
      "ELU, with the constants that keep a layer's mean at 0 and its variance at 1.")

CTI_UNARY_FUNCTION(selu)

static ct_status infer_celu(const cti_arg *args, cti_layout *output) {
    CTI_TRY(of_floats(args, output));
    return args[1].real == 0 ? cti_fail(CT_ERROR_VALUE, "alpha cannot be 0") : CT_OK;
}

CURVE(celu, CTI_FUNCTION | CTI_IN_PLACE, ", float alpha=1.0", infer_celu,
      exponential(x, 1, args[1].real, 1 / args[1].real),
      ct_mul(grad, exponential_slope(x, 1, args[1].real, 1 / args[1].real)),
      "The input where it is positive, and alpha * (exp(input / alpha) - 1) elsewhere.")

ct_tensor *ct_celu(ct_tensor *x, double alpha) {
    return CTI_CALL(op_celu, CTI_TENSOR(x), CTI_FLOAT(alpha));
}

/* ---- Other smooth ones ---- */

/* Outside these, Mish is 0 or x in any dtype. */
enum { MISH_LOW = -800, MISH_HIGH = 22 };

/* With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2). */
static ct_tensor *mish(ct_tensor *x) {
    ct_tensor *e = ct_exp(ct_clamp(x, ct_none(), ct_scalar(MISH_HIGH))), *n = ct_mul(e, plus(e, 2));
    return ct_mul(ct_clamp(x, ct_scalar(MISH_LOW), ct_none()), ct_div(n, plus(n, 2)));
}

static ct_tensor *mish_slope(ct_tensor *x) {
    x = within(x, MISH_LOW, MISH_HIGH);
    ct_tensor *e = ct_exp(x), *n = ct_mul(e, plus(e, 2)), *divisor = plus(n, 2);
    ct_tensor *bend = ct_mul(ct_div(e, divisor), ct_div(plus(e, 1), divisor));
    return ct_addcmul(ct_div(n, divisor), times(x, 4), bend);
}

CURVE(mish, CTI_IN_PLACE, "", of_floats, mish(x), ct_mul(grad, mish_slope(x)),
      "input * tanh(softplus(input)).")

CTI_UNARY_FUNCTION(mish)

CURVE(logsigmoid, CTI_FUNCTIONAL, "", of_floats,
      ct_sub(ct_clamp(x, ct_none(), ct_scalar(0)), ct_log1p(ct_exp(ct_neg(ct_abs(x))))),
      ct_mul(grad, ct_sigmoid(ct_neg(x))), "log(sigmoid(input)), computed without overflow.")

CTI_UNARY_FUNCTION(logsigmoid)

static ct_tensor *softsign(ct_tensor *x) {
    x = within(x, -1e18, 1e18); /* no dtype tells the results past this from 1 */
    return ct_div(x, plus(ct_abs(x), 1));
}

CURVE(softsign, CTI_FUNCTIONAL, "", giving_floats, softsign(x),
      ct_mul(grad, ct_square(ct_reciprocal(plus(ct_abs(x), 1)))), "input / (1 + |input|).")

CTI_UNARY_FUNCTION(softsign)

CURVE(tanhshrink, CTI_FUNCTIONAL, "", giving_floats, ct_sub(x, ct_tanh(x)),
      ct_mul(grad, ct_square(ct_tanh(x))), "input - tanh(input).")

CTI_UNARY_FUNCTION(tanhshrink)

/* ---- Ones with corners ---- */

/* A setting, which for integers is cut to a whole number. */
static ct_tensor *setting_for(const ct_tensor *x, double value) {
    if (!x || cti_is_float(x->layout.dtype))
        return ct_scalar(value);
    return ct_scalar_int(value >= 0x1p63 ? INT64_MAX : (int64_t)fmax(value, -0x1p63));
}

static ct_status infer_hardtanh(const cti_arg *args, cti_layout *output) {
    CTI_TRY(of_numbers(args, output));
    if (!(args[1].real <= args[2].real))
        return cti_fail(CT_ERROR_VALUE, "min_val, %g, cannot be greater than max_val, %g",
                        args[1].real, args[2].real);
    if (output->dtype == CT_UINT8 && args[1].real <= -1)
        return cti_fail(CT_ERROR_VALUE, "min_val cannot be negative for uint8");
    return CT_OK;
}

CURVE(hardtanh, CTI_IN_PLACE, ", float min_val=-1.0, float max_val=1.0", infer_hardtanh,
      ct_clamp(x, setting_for(x, args[1].real), setting_for(x, args[2].real)),
      where_between(x, args[1].real, args[2].real, grad),
      "Limits the input to a range. The slope at the bounds is 0.")

ct_tensor *ct_hardtanh(ct_tensor *x, double min, double max) {
    return CTI_CALL(op_hardtanh, CTI_TENSOR(x), CTI_FLOAT(min), CTI_FLOAT(max));
}

CURVE(relu6, CTI_IN_PLACE, "", of_numbers, ct_clamp(x, ct_scalar_int(0), ct_scalar_int(6)),
      where_between(x, 0, 6, grad), "min(max(input, 0), 6).")

CTI_UNARY_FUNCTION(relu6)

static ct_tensor *hardsigmoid(ct_tensor *x) {
    return ct_div(within(plus(x, 3), 0, 6), ct_scalar(6));
}

CURVE(hardsigmoid, CTI_IN_PLACE, "", of_floats, hardsigmoid(x),
      where_between(x, -3, 3, times(grad, 1.0 / 6)), "relu6(input + 3) / 6.")

CTI_UNARY_FUNCTION(hardsigmoid)

static ct_tensor *hardswish_gradient(ct_tensor *x, ct_tensor *grad) {
    ct_tensor *on_parabola = ct_addcmul(ct_scalar(0.5), within(x, -3, 3), ct_scalar(1.0 / 3));
    ct_tensor *slope = ct_where(ct_ge(x, ct_scalar(3)), ct_scalar(1), on_parabola);
    return cti_where_positive(plus(x, 3), ct_mul(grad, slope));
}

static ct_status infer_backward(const cti_arg *args, cti_layout *output) {
    CTI_TRY(of_floats(args + 1, output));
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, output->dtype));
    return cti_require_shape("grad", args[0].tensor, output->rank, output->shape);
}

static ct_tensor *hardswish_backward(const cti_arg *args) {
    ct_tensor *grad = cti_widen(args[0].tensor), *x = cti_widen(args[1].tensor);
    return ct_to(CTI_FORMULA("hardswish_backward", x, hardswish_gradient(x, grad)),
                 args[1].tensor->layout.dtype);
}

static cti_op op_hardswish_backward = {
    .name = "hardswish_backward",
    .signature = "Tensor grad, Tensor input",
    .doc = "`grad` times the slope of hardswish.",
    .infer = infer_backward,
    .decompose = hardswish_backward,
};

CURVE(hardswish, CTI_IN_PLACE, "", of_floats,
      ct_mul(ct_clamp(x, ct_scalar(-3), ct_none()), hardsigmoid(x)),
      CTI_CALL(op_hardswish_backward, CTI_TENSOR(grad), CTI_TENSOR(x)),
      "input * hardsigmoid(input).")

CTI_UNARY_FUNCTION(hardswish)

CURVE(hardshrink, CTI_FUNCTION | CTI_METHOD | CTI_FUNCTIONAL, ", float lambd=0.5", of_floats,
      ct_where(ct_le(ct_abs(x), ct_scalar(args[1].real)), ct_scalar(0), x),
      cti_where_positive(plus(ct_abs(x), -args[1].real), grad),
      "0 where |input| <= lambd, and the input elsewhere.")

ct_tensor *ct_hardshrink(ct_tensor *x, double lambda) {
    return CTI_CALL(op_hardshrink, CTI_TENSOR(x), CTI_FLOAT(lambda));
}

static ct_status infer_softshrink(const cti_arg *args, cti_layout *output) {
    CTI_TRY(of_floats(args, output));
    if (!(args[1].real >= 0))
        return cti_fail(CT_ERROR_VALUE, "lambd must be 0 or more, not %g", args[1].real);
    return CT_OK;
}

CURVE(softshrink, CTI_FUNCTIONAL, ", float lambd=0.5", infer_softshrink,
      ct_sub(x, within(x, -args[1].real, args[1].real)),
      cti_where_positive(plus(ct_abs(x), -args[1].real), grad),
      "Moves the input towards 0 by `lambd`, but not past it.")

ct_tensor *ct_softshrink(ct_tensor *x, double lambda) {
    return CTI_CALL(op_softshrink, CTI_TENSOR(x), CTI_FLOAT(lambda));
}

CURVE(threshold, CTI_FUNCTION | CTI_IN_PLACE, ", float threshold, float value", of_numbers,
      ct_where(ct_le(x, setting_for(x, args[1].real)), setting_for(x, args[2].real), x),
      cti_where_positive(plus(x, -args[1].real), grad),
      "`value` where input <= threshold, and the input elsewhere.")

ct_tensor *ct_threshold(ct_tensor *x, double threshold, double value) {
    return CTI_CALL(op_threshold, CTI_TENSOR(x), CTI_FLOAT(threshold), CTI_FLOAT(value));
}

cti_op *const cti_curve_ops[] = {
    &op_elu,        &op_selu,        &op_celu,       &op_mish,
    &op_logsigmoid, &op_softsign,    &op_tanhshrink, &op_hardtanh,
    &op_relu6,      &op_hardsigmoid, &op_hardswish,  &op_hardswish_backward,
    &op_hardshrink, &op_softshrink,  &op_threshold,  NULL,
};
