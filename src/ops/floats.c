/* Elementwise ops on the parts of numbers: signs, fractions, exponents, divisors, and the values
 * that are not finite. */
#include "ops/floats.h"

#include "dispatch/formula.h"
#include "ops/lowered/lowered.h"

#include <float.h>

#define TWO_TENSORS "Tensor input, Tensor other"

enum { BOTH = CTI_SAVE(0) | CTI_SAVE(1) };

static ct_status infer_broadcast(const cti_arg *args, ct_dtype dtype, cti_layout *output) {
    CTI_TRY(
        cti_broadcast_layout(output, dtype, (ct_tensor *[]){args[0].tensor, args[1].tensor}, 2));
    return cti_layout_init(output, dtype, output->rank, output->shape);
}

ct_status cti_infer_float_of_one(const cti_arg *args, cti_layout *output) {
    return cti_layout_init(output, cti_float_result(args, 1), CTI_SHAPE_OF(args[0].tensor));
}

ct_status cti_infer_float_of_two(const cti_arg *args, cti_layout *output) {
    return infer_broadcast(args, cti_float_result(args, 2), output);
}

static ct_dtype promoted(const cti_arg *args) {
    return cti_result_type((ct_tensor *[]){args[0].tensor, args[1].tensor}, 2);
}

static ct_status refuse_dtype(ct_dtype dtype) {
    return cti_fail(CT_ERROR_DTYPE, "%s tensors are not supported", ct_dtype_name(dtype));
}

static ct_status infer_of_floats(const cti_arg *args, cti_layout *output) {
    ct_dtype dtype = promoted(args);
    return cti_is_float(dtype) ? infer_broadcast(args, dtype, output) : refuse_dtype(dtype);
}

static ct_tensor *nextafter_grad(cti_vjp *vjp) {
    if (vjp->arg == 1)
        return cti_zero_grad(vjp);
    return cti_replaced(vjp->grad, ct_eq(vjp->args[0].tensor, vjp->args[1].tensor), 0);
}

static cti_op op_nextafter = {
    .name = "nextafter",
    .signature = TWO_TENSORS,
    .doc = "The next value of the dtype after `input`, in the direction of `other`.",
    .flags = CTI_EVERYWHERE,
    .infer = infer_of_floats,
    .grad = nextafter_grad,
    .saves = {BOTH},
};

CTI_BINARY_FUNCTION(nextafter)

static ct_tensor *hypot_grad(cti_vjp *vjp) {
    ct_tensor *own = cti_computing(vjp->args[vjp->arg].tensor, vjp->grad->layout.dtype);
    ct_tensor *other = cti_computing(vjp->args[1 - vjp->arg].tensor, vjp->grad->layout.dtype);
    ct_tensor *length = ct_hypot(own, other);
    return ct_mul(cti_widen(vjp->grad),
                  ct_div(own, cti_replaced(length, cti_is_zero(length), INFINITY)));
}

static cti_op op_hypot = {
    .name = "hypot",
    .signature = TWO_TENSORS,
    .doc = "sqrt(input ** 2 + other ** 2), without overflow. Its gradient at the origin is 0.",
    .flags = CTI_EVERYWHERE,
    .infer = infer_of_floats,
    .lower = cti_lower_hypot,
    .grad = hypot_grad,
    .saves = {BOTH, BOTH},
};

CTI_BINARY_FUNCTION(hypot)

static ct_tensor *copysign_grad(cti_vjp *vjp) {
    if (vjp->arg == 1)
        return cti_zero_grad(vjp);
    return ct_mul(vjp->grad, ct_mul(ct_sign(vjp->args[0].tensor), ct_sign(vjp->outputs[0])));
}

static cti_op op_copysign = {
    .name = "copysign",
    .signature = "Tensor input, Operand other",
    .doc = "The magnitude of `input` with the sign of `other`.",
    .flags = CTI_EVERYWHERE,
    .infer = cti_infer_float_of_two,
    .grad = copysign_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

CTI_BINARY_FUNCTION(copysign)

/* `test` is an expression of x. */
#define PREDICATE(id, test, text)                                                                  \
    static ct_tensor *test_##id(const cti_arg *args) {                                             \
        ct_tensor *x = args[0].tensor;                                                             \
        return test;                                                                               \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input",                                                               \
        .doc = (text),                                                                             \
        .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,                                      \
        .decompose = test_##id,                                                                    \
    };                                                                                             \
    CTI_UNARY_FUNCTION(id)

PREDICATE(signbit, ct_lt(ct_copysign(ct_scalar(1), x), ct_scalar(0)),
          "True where the sign bit is set, as it is in -0.0.")
PREDICATE(isposinf, ct_eq(x, ct_full(CT_FLOAT32, 0, NULL, INFINITY)),
          "True where the input is +inf.")
PREDICATE(isneginf, ct_eq(x, ct_full(CT_FLOAT32, 0, NULL, -INFINITY)),
          "True where the input is -inf.")

static ct_status infer_like_input(const cti_arg *args, cti_layout *output) {
    cti_layout_like(output, args[0].tensor->layout.dtype, &args[0].tensor->layout);
    return CT_OK;
}

static ct_tensor *with_finite(ct_tensor *x, double nan, double posinf, double neginf) {
    ct_tensor *result = cti_replaced(x, ct_isnan(x), nan);
    result = cti_replaced(result, ct_eq(x, ct_scalar(INFINITY)), posinf);
    return cti_replaced(result, ct_eq(x, ct_scalar(-INFINITY)), neginf);
}

static ct_tensor *nan_to_num(const cti_arg *args) {
    static const double greatest[CTI_DTYPE_COUNT] = {[CT_FLOAT16] = 65504,
                                                     [CT_BFLOAT16] = 0x1.fep127,
                                                     [CT_FLOAT32] = FLT_MAX,
                                                     [CT_FLOAT64] = DBL_MAX};
    ct_tensor *x = args[0].tensor;
    if (!cti_is_float(x->layout.dtype))
        return ct_clone(x);
    double top = greatest[x->layout.dtype];
    return CTI_FORMULA("nan_to_num", x,
                       with_finite(x, cti_present(&args[1]) ? args[1].real : 0,
                                   cti_present(&args[2]) ? args[2].real : top,
                                   cti_present(&args[3]) ? args[3].real : -top));
}

static cti_op op_nan_to_num = {
    .name = "nan_to_num",
    .signature = "Tensor input, float? nan=0.0, float? posinf=None, float? neginf=None",
    .doc = "Replaces NaN and the infinities: by default, with 0 and the dtype's extremes.",
    .flags = CTI_EVERYWHERE,
    .infer = infer_like_input,
    .decompose = nan_to_num,
};

ct_tensor *ct_nan_to_num(ct_tensor *x, double nan, double posinf, double neginf) {
    return CTI_CALL(op_nan_to_num, CTI_TENSOR(x), CTI_FLOAT(nan), CTI_FLOAT(posinf),
                    CTI_FLOAT(neginf));
}

/* A composite of two tensors. */
#define OF_TWO(id, forms, parameters, text)                                                        \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = (parameters),                                                                 \
        .doc = (text),                                                                             \
        .flags = (forms),                                                                          \
        .decompose = compose_##id,                                                                 \
    };                                                                                             \
    CTI_BINARY_FUNCTION(id)

static ct_tensor *compose_fmax(const cti_arg *args) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    return ct_where(ct_logical_or(ct_ge(a, b), ct_isnan(b)), a, b);
}

static ct_tensor *compose_fmin(const cti_arg *args) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    return ct_where(ct_logical_or(ct_le(a, b), ct_isnan(b)), a, b);
}

OF_TWO(fmax, CTI_FUNCTION | CTI_METHOD, TWO_TENSORS, "The greater of each pair, ignoring a NaN.")
OF_TWO(fmin, CTI_FUNCTION | CTI_METHOD, TWO_TENSORS, "The lesser of each pair, ignoring a NaN.")

static ct_tensor *compose_heaviside(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (cti_require_dtype("values", args[1].tensor, x->layout.dtype) != CT_OK)
        return NULL;
    return ct_where(cti_is_zero(x), args[1].tensor, ct_gt(x, ct_scalar_int(0)));
}

OF_TWO(heaviside, CTI_EVERYWHERE | CTI_NO_GRADIENT, "Tensor input, Tensor values",
       "0 where the input is negative, 1 where it is positive, and `values` where it is 0.")

static ct_tensor *compose_float_power(const cti_arg *args) {
    return ct_pow(ct_to(args[0].tensor, CT_FLOAT64), ct_to(args[1].tensor, CT_FLOAT64));
}

static ct_status float_power_in_place(const cti_arg *args) {
    CTI_TRY(cti_require_dtype("the input", args[0].tensor, CT_FLOAT64));
    ct_tensor *base = ct_clone(args[0].tensor); /* the tape saves it */
    return ct_copy_(args[0].tensor, compose_float_power((cti_arg[]){CTI_TENSOR(base), args[1]}));
}

static cti_op op_float_power = {
    .name = "float_power",
    .signature = "Operand input, Operand exponent",
    .doc = "input ** exponent, in float64.",
    .flags = CTI_EVERYWHERE,
    .decompose = compose_float_power,
    .decompose_in_place = float_power_in_place,
};

CTI_BINARY_FUNCTION(float_power)

/* Two factors, since one could overflow or vanish where the product does not. */
static ct_tensor *compose_ldexp(const cti_arg *args) {
    ct_dtype dtype = cti_float_result(args, 2);
    ct_tensor *exponent = ct_to(args[1].tensor, CT_FLOAT64);
    ct_tensor *first =
        ct_clamp(ct_floor(cti_times(ct_detach(exponent), 0.5)), ct_scalar(-1022), ct_scalar(1023));
    ct_tensor *scaled = ct_mul(ct_to(args[0].tensor, CT_FLOAT64), ct_exp2(first));
    return ct_to(ct_mul(scaled, ct_exp2(ct_sub(exponent, first))), dtype);
}

OF_TWO(ldexp, CTI_EVERYWHERE, TWO_TENSORS, "input * 2 ** other.")

static ct_tensor *whole_exponent(ct_tensor *x) {
    ct_tensor *size = ct_abs(ct_to(ct_detach(x), CT_FLOAT64));
    size = cti_replaced(size, ct_logical_or(cti_is_zero(size), ct_logical_not(ct_isfinite(size))),
                        0.5);
    ct_tensor *nearest = ct_round(ct_log2(size)); /* unlike its floor, this survives rounding */
    return ct_add(nearest, ct_ge(ct_ldexp(size, ct_neg(nearest)), ct_scalar(1)));
}

static ct_status split_exponent(const cti_arg *args, ct_tensor **outputs) {
    CTI_TRY(cti_require_float("the input", args[0].tensor));
    outputs[1] = ct_to(whole_exponent(args[0].tensor), CT_INT32);
    outputs[0] = ct_ldexp(args[0].tensor, ct_neg(outputs[1]));
    return CT_OK;
}

static cti_op op_frexp = {
    .name = "frexp",
    .signature = "Tensor input -> mantissa, exponent",
    .doc = "What ldexp puts together again, with a mantissa whose magnitude is in [0.5, 1).",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .decompose_many = split_exponent,
};

ct_tensor *ct_frexp(ct_tensor *x, ct_tensor **exponent) {
    return cti_call_pair(&op_frexp, CTI_ARGS(CTI_TENSOR(x)), exponent);
}

static ct_status infer_gcd(const cti_arg *args, cti_layout *output) {
    ct_dtype dtype = promoted(args);
    return cti_is_integer(dtype) ? infer_broadcast(args, dtype, output) : refuse_dtype(dtype);
}

static cti_op op_gcd = {
    .name = "gcd",
    .signature = TWO_TENSORS,
    .doc = "The greatest common divisor of integers.",
    .flags = CTI_EVERYWHERE | CTI_NO_GRADIENT,
    .infer = infer_gcd,
    .lower = cti_lower_gcd,
};

CTI_BINARY_FUNCTION(gcd)

static ct_tensor *compose_lcm(const cti_arg *args) {
    ct_tensor *divisor = ct_gcd(args[0].tensor, args[1].tensor);
    divisor = ct_where(cti_is_zero(divisor), ct_scalar_int(1), divisor);
    return ct_abs(ct_mul(ct_trunc_divide(args[0].tensor, divisor), args[1].tensor));
}

OF_TWO(lcm, CTI_EVERYWHERE | CTI_NO_GRADIENT, TWO_TENSORS, "The least common multiple of integers.")

static ct_tensor *frac(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    return cti_require_float("the input", x) == CT_OK ? ct_sub(x, ct_trunc(ct_detach(x))) : NULL;
}

static cti_op op_frac = {
    .name = "frac",
    .signature = "Tensor input",
    .doc = "The part after the point, with the sign of the input.",
    .flags = CTI_EVERYWHERE,
    .decompose = frac,
};

CTI_UNARY_FUNCTION(frac)

CTI_FLOAT_COMPOSITE(
    angle, CTI_FUNCTION | CTI_METHOD,
    cti_times(ct_relu(ct_neg(ct_where(ct_isnan(x), x, ct_sign(x)))), M_PI),
    "The angle in the complex plane: pi for a negative number, and 0 for any other.")
CTI_FLOAT_COMPOSITE(deg2rad, CTI_EVERYWHERE, cti_times(x, M_PI / 180), "Degrees as radians.")
CTI_FLOAT_COMPOSITE(rad2deg, CTI_EVERYWHERE, cti_times(x, 180 / M_PI), "Radians as degrees.")

cti_op *const cti_floats_ops[] = {
    &op_nextafter,   &op_hypot,      &op_copysign, &op_signbit, &op_isposinf,
    &op_isneginf,    &op_nan_to_num, &op_fmax,     &op_fmin,    &op_heaviside,
    &op_float_power, &op_ldexp,      &op_gcd,      &op_lcm,     &op_frac,
    &op_frexp,       &op_angle,      &op_deg2rad,  &op_rad2deg, NULL,
};
