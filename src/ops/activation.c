/* Activations. The common ones have a one-pass backward op, which differentiates in turn. */
#include "ops/activation.h"

#include "dispatch/formula.h"
#include "ops/family.h"

enum { INPUT = CTI_SAVE(0), OUTPUT = CTI_SAVE_OUTPUT(0), BOTH = CTI_SAVE(0) | CTI_SAVE(1) };

static const double gelu_cubic = 0.044715;
static const double inverse_sqrt_2pi = M_2_SQRTPI * M_SQRT1_2 / 2;

/* The derivatives of the slopes, by the saved value v. */

static ct_tensor *tanh_curvature(ct_tensor *v) {
    return ct_mul(v, ct_scalar(-2));
}

static ct_tensor *sigmoid_curvature(ct_tensor *v) {
    return ct_addcmul(ct_scalar(1), v, ct_scalar(-2));
}

/* s (1 - s) (2 + v (1 - 2 s)), where s = sigmoid(v). */
static ct_tensor *silu_curvature(ct_tensor *v) {
    ct_tensor *s = ct_sigmoid(v), *rest = ct_sigmoid(ct_neg(v));
    return ct_mul(ct_mul(s, rest), ct_addcmul(ct_scalar(2), v, ct_sub(rest, s)));
}

/* Far from 0 the curvature of GELU is 0, and the powers of v below would overflow. */
static ct_tensor *within_gelu_bend(ct_tensor *v) {
    return ct_clamp(v, ct_scalar(-40), ct_scalar(40));
}

/* The normal density times 2 - v^2. */
static ct_tensor *gelu_curvature(ct_tensor *v) {
    ct_tensor *square = ct_square(within_gelu_bend(v));
    ct_tensor *density =
        ct_mul(ct_exp(ct_mul(square, ct_scalar(-0.5))), ct_scalar(inverse_sqrt_2pi));
    return ct_mul(density, ct_sub(ct_scalar(2), square));
}

/* The function is v sigmoid(u) for a cubic u, so this is s (1 - s) (2 u' + v (u'' + (1 - 2 s)
 * u'^2)). */
static ct_tensor *gelu_tanh_curvature(ct_tensor *v) {
    double k = 4 * inverse_sqrt_2pi;
    v = within_gelu_bend(v);
    ct_tensor *square = ct_square(v);
    ct_tensor *u = ct_mul(v, ct_addcmul(ct_scalar(k), square, ct_scalar(k * gelu_cubic)));
    ct_tensor *du = ct_addcmul(ct_scalar(k), square, ct_scalar(3 * k * gelu_cubic));
    ct_tensor *ddu = ct_mul(v, ct_scalar(6 * k * gelu_cubic));
    ct_tensor *s = ct_sigmoid(u), *rest = ct_sigmoid(ct_neg(u));
    ct_tensor *bend = ct_addcmul(ddu, ct_sub(rest, s), ct_square(du));
    return ct_mul(ct_mul(s, rest), ct_addcmul(ct_add(du, du), v, bend));
}

/* Defines the op `id_backward`, and `id_grad`, which calls it on the `saved` value. */
#define BACKWARD(id, code, saved)                                                                  \
    static cti_op op_##id##_backward;                                                              \
    static ct_tensor *id##_backward_grad(cti_vjp *vjp) {                                           \
        if (vjp->arg == 0)                                                                         \
            return CTI_CALL(op_##id##_backward, CTI_TENSOR(vjp->grad), vjp->args[1]);              \
        return ct_mul(ct_mul(cti_widen(vjp->grad), vjp->args[0].tensor),                           \
                      id##_curvature(cti_widen(vjp->args[1].tensor)));                             \
    }                                                                                              \
    static cti_op op_##id##_backward = {                                                           \
        .name = #id "_backward",                                                                   \
        .signature =                                                                               \
            (saved) == INPUT ? "Tensor grad, Tensor input" : "Tensor grad, Tensor output",         \
        .doc = "`grad` times the slope of " #id ".",                                               \
        .opcode = (code),                                                                          \
        .grad = id##_backward_grad,                                                                \
        .saves = {CTI_SAVE(1), BOTH},                                                              \
    };                                                                                             \
    static ct_tensor *id##_grad(cti_vjp *vjp) {                                                    \
        return CTI_CALL(op_##id##_backward, CTI_TENSOR(vjp->grad),                                 \
                        CTI_TENSOR((saved) == INPUT ? vjp->args[0].tensor : vjp->outputs[0]));     \
    }

BACKWARD(tanh, CTI_TANH_BACKWARD, OUTPUT)
BACKWARD(sigmoid, CTI_SIGMOID_BACKWARD, OUTPUT)
BACKWARD(silu, CTI_SILU_BACKWARD, INPUT)
BACKWARD(gelu, CTI_GELU_BACKWARD, INPUT)
BACKWARD(gelu_tanh, CTI_GELU_TANH_BACKWARD, INPUT)

static cti_op op_relu_backward;

static ct_tensor *relu_backward_grad(cti_vjp *vjp) {
    return vjp->arg == 0 ? CTI_CALL(op_relu_backward, CTI_TENSOR(vjp->grad), vjp->args[1])
                         : cti_zero_grad(vjp);
}

static cti_op op_relu_backward = {
    .name = "relu_backward",
    .signature = "Tensor grad, Tensor output",
    .doc = "`grad` where relu's output is positive, and 0 elsewhere.",
    .opcode = CTI_RELU_BACKWARD,
    .grad = relu_backward_grad,
    .saves = {CTI_SAVE(1)},
};

ct_tensor *cti_where_positive(ct_tensor *gate, ct_tensor *grad) {
    return CTI_CALL(op_relu_backward, CTI_TENSOR(grad), CTI_TENSOR(gate));
}

static ct_tensor *relu_grad(cti_vjp *vjp) {
    return cti_where_positive(vjp->outputs[0], vjp->grad);
}

static cti_op op_relu = {
    .name = "relu",
    .signature = "Tensor input",
    .doc = "max(input, 0).",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .opcode = CTI_RELU,
    .grad = relu_grad,
    .saves = {OUTPUT},
};

CTI_UNARY_FUNCTION(relu)

ct_status ct_relu_(ct_tensor *x) {
    return CTI_CALL_IN_PLACE(op_relu, CTI_TENSOR(x));
}

static cti_op op_tanh = {
    .name = "tanh",
    .signature = "Tensor input",
    .doc = "The hyperbolic tangent.",
    .flags = CTI_EVERYWHERE | CTI_FUNCTIONAL | CTI_GIVES_FLOAT,
    .opcode = CTI_TANH,
    .grad = tanh_grad,
    .saves = {OUTPUT},
};

CTI_UNARY_FUNCTION(tanh)

static cti_op op_sigmoid = {
    .name = "sigmoid",
    .signature = "Tensor input",
    .doc = "1 / (1 + exp(-input)).",
    .flags = CTI_EVERYWHERE | CTI_FUNCTIONAL | CTI_GIVES_FLOAT,
    .opcode = CTI_SIGMOID,
    .grad = sigmoid_grad,
    .saves = {OUTPUT},
};

CTI_UNARY_FUNCTION(sigmoid)

static cti_op op_silu = {
    .name = "silu",
    .signature = "Tensor input",
    .doc = "input * sigmoid(input).",
    .flags = CTI_IN_PLACE,
    .opcode = CTI_SILU,
    .grad = silu_grad,
    .saves = {INPUT},
};

CTI_UNARY_FUNCTION(silu)

static cti_op op_gelu_tanh = {
    .name = "gelu_tanh",
    .signature = "Tensor input",
    .doc = "The tanh approximation of GELU.",
    .opcode = CTI_GELU_TANH,
    .grad = gelu_tanh_grad,
    .saves = {INPUT},
};

CTI_UNARY_FUNCTION(gelu_tanh)

static cti_op *gelu_variant(const cti_arg *args) {
    return args[1].integer ? &op_gelu_tanh : NULL;
}

static cti_op op_gelu = {
    .name = "gelu",
    .signature = "Tensor input, {none|tanh} approximate='none'",
    .doc = "The input times the standard normal distribution function of it.",
    .flags = CTI_FUNCTIONAL,
    .variant = gelu_variant,
    .opcode = CTI_GELU,
    .grad = gelu_grad,
    .saves = {INPUT},
};

ct_tensor *ct_gelu(ct_tensor *x) {
    return CTI_CALL(op_gelu, CTI_TENSOR(x), CTI_INT(0));
}

static ct_status infer_leaky_relu(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    cti_layout_like(output, x->layout.dtype, &x->layout);
    return cti_require_float("the input", x);
}

static ct_tensor *leaked(ct_tensor *x, ct_tensor *above, ct_tensor *below, double slope) {
    return ct_where(ct_gt(x, ct_scalar(0)), above, ct_mul(below, ct_scalar(slope)));
}

static ct_tensor *leaky_relu(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    return CTI_FORMULA("leaky_relu", x, leaked(x, x, x, args[1].real));
}

/* The gate changes no value, but gives the result a derivative by the input, which is 0. */
static ct_tensor *leaky_relu_grad(cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor;
    return CTI_FORMULA("leaky_relu_backward", x,
                       leaked(x, cti_where_positive(x, vjp->grad), vjp->grad, vjp->args[1].real));
}

static cti_op op_leaky_relu = {
    .name = "leaky_relu",
    .signature = "Tensor input, float negative_slope=0.01",
    .doc = "The input where it is positive, and `negative_slope` times it elsewhere.",
    .flags = CTI_IN_PLACE,
    .infer = infer_leaky_relu,
    .decompose = leaky_relu,
    .grad = leaky_relu_grad,
    .saves = {INPUT},
};

ct_tensor *ct_leaky_relu(ct_tensor *x, double negative_slope) {
    return CTI_CALL(op_leaky_relu, CTI_TENSOR(x), CTI_FLOAT(negative_slope));
}

/* The unused side gets a harmless input, or its overflow would reach the gradient as 0 * inf. */
static ct_tensor *softened(ct_tensor *x, ct_tensor *beta, double threshold) {
    ct_tensor *scaled = ct_mul(x, beta), *is_linear = ct_gt(scaled, ct_scalar(threshold));
    ct_tensor *curve = ct_div(ct_log1p(ct_exp(ct_where(is_linear, ct_scalar(0), scaled))), beta);
    return ct_where(is_linear, x, curve);
}

static ct_tensor *softplus(const cti_arg *args) {
    if (cti_require_float("the input", args[0].tensor) != CT_OK)
        return NULL;
    /* Past this the curve equals the line in any dtype, whatever the threshold says. */
    double threshold = fmin(args[2].real, 40);
    ct_tensor *x = cti_widen(args[0].tensor);
    return ct_to(CTI_FORMULA("softplus", x, softened(x, ct_scalar(args[1].real), threshold)),
                 args[0].tensor->layout.dtype);
}

static cti_op op_softplus = {
    .name = "softplus",
    .signature = "Tensor input, float beta=1.0, float threshold=20.0",
    .doc = "log(1 + exp(beta * input)) / beta, or the input itself where beta * input > threshold.",
    .flags = CTI_FUNCTIONAL,
    .decompose = softplus,
};

ct_tensor *ct_softplus(ct_tensor *x, double beta, double threshold) {
    return CTI_CALL(op_softplus, CTI_TENSOR(x), CTI_FLOAT(beta), CTI_FLOAT(threshold));
}

cti_op *const cti_activation_ops[] = {
    &op_relu,       &op_relu_backward,    &op_tanh,      &op_tanh_backward,
    &op_sigmoid,    &op_sigmoid_backward, &op_silu,      &op_silu_backward,
    &op_gelu,       &op_gelu_backward,    &op_gelu_tanh, &op_gelu_tanh_backward,
    &op_leaky_relu, &op_softplus,         NULL,
};
