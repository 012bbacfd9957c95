/* Elementwise arithmetic. */
#include "dispatch/formula.h"
#include "dispatch/promote.h"
#include "ops/family.h"

#define TWO_OPERANDS "Operand input, Operand other"

enum { BOTH = CTI_SAVE(0) | CTI_SAVE(1) };

static ct_tensor *muladd_grad(cti_vjp *vjp) {
    return vjp->arg == 0 ? vjp->grad : ct_mul(vjp->grad, vjp->args[3 - vjp->arg].tensor);
}

static cti_op op_muladd = {
    .name = "muladd",
    .signature = "Operand input, Operand a, Operand b",
    .doc = "input + a * b.",
    .flags = CTI_TAKES_INTEGERS,
    .opcode = CTI_MULADD,
    .grad = muladd_grad,
    .saves = {0, CTI_SAVE(2), CTI_SAVE(1)},
};

ct_tensor *ct_addcmul(ct_tensor *x, ct_tensor *a, ct_tensor *b) {
    return CTI_CALL(op_muladd, CTI_TENSOR(x), CTI_TENSOR(a), CTI_TENSOR(b));
}

/* The dtype of input + alpha * other, in which alpha has no say. */
static ct_status scaled_dtype(const cti_arg *args, ct_dtype *dtype) {
    const ct_tensor *alpha = args[2].tensor;
    *dtype = cti_result_type((ct_tensor *[]){args[0].tensor, args[1].tensor}, 2);
    CTI_TRY(cti_require_shape("alpha", alpha, 0, NULL));
    if (cti_is_float(*dtype) || !cti_is_float(alpha->layout.dtype))
        return CT_OK;
    return cti_fail(CT_ERROR_DTYPE, "alpha must not be a floating point number for %s operands",
                    ct_dtype_name(*dtype));
}

static ct_tensor *scaled_add(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *other = args[1].tensor, *alpha = args[2].tensor;
    ct_dtype dtype;
    if (scaled_dtype(args, &dtype) != CT_OK)
        return NULL;
    if (dtype == CT_BOOL)
        return ct_add(x, ct_logical_and(other, alpha));
    return ct_to(ct_addcmul(x, other, alpha), dtype);
}

/* A number cannot change the dtype of floats, so the usual case is one op, in place too. */
static cti_op *add_variant(const cti_arg *args) {
    static cti_op scaled = {.name = "add", .decompose = scaled_add};
    if (!cti_present(&args[2]))
        return NULL;
    return args[2].tensor->weak && cti_is_float(args[0].tensor->layout.dtype) ? &op_muladd
                                                                              : &scaled;
}

static cti_op op_add = {
    .name = "add",
    .signature = TWO_OPERANDS ", *, Operand? alpha=None",
    .doc = "input + alpha * other.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_ALL,
    .variant = add_variant,
    .opcode = CTI_ADD,
    .grad = cti_same_grad,
};

static ct_tensor *scaled_sub(const cti_arg *args) {
    ct_dtype dtype;
    if (scaled_dtype(args, &dtype) != CT_OK)
        return NULL;
    if (dtype == CT_BOOL)
        return cti_fail_null(CT_ERROR_DTYPE, "bool tensors are not supported");
    return ct_to(ct_addcmul(args[0].tensor, args[1].tensor, ct_neg(args[2].tensor)), dtype);
}

static cti_op *sub_variant(const cti_arg *args) {
    static cti_op scaled = {.name = "sub", .decompose = scaled_sub};
    return cti_present(&args[2]) ? &scaled : NULL;
}

static ct_tensor *sub_grad(cti_vjp *vjp) {
    return vjp->arg == 0 ? vjp->grad : ct_neg(vjp->grad);
}

static cti_op op_sub = {
    .name = "sub",
    .aliases = "subtract",
    .signature = TWO_OPERANDS ", *, Operand? alpha=None",
    .doc = "input - alpha * other.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .variant = sub_variant,
    .opcode = CTI_SUB,
    .grad = sub_grad,
};

static ct_tensor *rsub(const cti_arg *args) {
    return CTI_CALL(op_sub, args[1], args[0], args[2]);
}

static cti_op op_rsub = {
    .name = "rsub",
    .signature = TWO_OPERANDS ", *, Operand? alpha=None",
    .doc = "other - alpha * input.",
    .flags = CTI_FUNCTION,
    .decompose = rsub,
};

static ct_tensor *mul_grad(cti_vjp *vjp) {
    return ct_mul(vjp->grad, vjp->args[1 - vjp->arg].tensor);
}

static cti_op op_mul = {
    .name = "mul",
    .aliases = "multiply",
    .signature = TWO_OPERANDS,
    .doc = "input * other.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_ALL,
    .opcode = CTI_MUL,
    .grad = mul_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(0)},
};

static cti_op op_floor_divide = {
    .name = "floor_divide",
    .signature = TWO_OPERANDS,
    .doc = "input / other, rounded down.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .opcode = CTI_FLOOR_DIV,
    .grad = cti_zero_grad,
};

static cti_op op_trunc_divide = {
    .name = "trunc_divide",
    .signature = TWO_OPERANDS,
    .doc = "input / other, rounded toward zero.",
    .flags = CTI_TAKES_INTEGERS,
    .opcode = CTI_TRUNC_DIV,
    .grad = cti_zero_grad,
};

static cti_op *div_variant(const cti_arg *args) {
    if (!cti_present(&args[2]))
        return NULL;
    return args[2].integer == 0 ? &op_trunc_divide : &op_floor_divide;
}

/* Dividing twice keeps b * b from overflowing. */
static ct_tensor *div_grad(cti_vjp *vjp) {
    ct_tensor *a = vjp->args[0].tensor, *b = vjp->args[1].tensor;
    if (vjp->arg == 0)
        return ct_div(vjp->grad, b);
    b = ct_to(b, cti_compute_dtype(vjp->grad->layout.dtype));
    return CTI_FORMULA("div_backward", a,
                       ct_mul(ct_neg(cti_widen(vjp->grad)), ct_div(ct_div(cti_widen(a), b), b)));
}

static cti_op op_div = {
    .name = "div",
    .aliases = "divide true_divide",
    .signature = TWO_OPERANDS ", *, {trunc|floor}? rounding_mode=None",
    .doc = "input / other. Without a rounding mode, integers give the default float dtype.",
    .flags = CTI_EVERYWHERE | CTI_GIVES_FLOAT,
    .variant = div_variant,
    .opcode = CTI_DIV,
    .grad = div_grad,
    .saves = {CTI_SAVE(1), BOTH},
};

/* These four also work in place. An op that has no third argument ignores it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the * makes a pointer */
#define BASIC_FUNCTIONS(name)                                                                      \
    ct_tensor *ct_##name(ct_tensor *a, ct_tensor *b) {                                             \
        return CTI_CALL(op_##name, CTI_TENSOR(a), CTI_TENSOR(b), CTI_ABSENT);                      \
    }                                                                                              \
    ct_status ct_##name##_(ct_tensor *x, ct_tensor *other) {                                       \
        return CTI_CALL_IN_PLACE(op_##name, CTI_TENSOR(x), CTI_TENSOR(other), CTI_ABSENT);         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

BASIC_FUNCTIONS(add)
BASIC_FUNCTIONS(sub)
BASIC_FUNCTIONS(mul)
BASIC_FUNCTIONS(div)
CTI_BINARY_FUNCTION(floor_divide)
CTI_BINARY_FUNCTION(trunc_divide)

static ct_tensor *remainder_grad(cti_vjp *vjp) {
    if (vjp->arg == 0)
        return vjp->grad;
    return ct_mul(ct_neg(vjp->grad), ct_floor_divide(vjp->args[0].tensor, vjp->args[1].tensor));
}

static cti_op op_remainder = {
    .name = "remainder",
    .signature = TWO_OPERANDS,
    .doc = "The remainder of input / other, with the sign of `other`, as Python's %.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .opcode = CTI_REMAINDER,
    .grad = remainder_grad,
    .saves = {0, BOTH},
};

CTI_BINARY_FUNCTION(remainder)

static ct_tensor *fmod_grad(cti_vjp *vjp) {
    if (vjp->arg == 0)
        return vjp->grad;
    return ct_mul(ct_neg(vjp->grad), ct_trunc_divide(vjp->args[0].tensor, vjp->args[1].tensor));
}

static cti_op op_fmod = {
    .name = "fmod",
    .signature = TWO_OPERANDS,
    .doc = "The remainder of input / other, with the sign of `input`.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .opcode = CTI_FMOD,
    .grad = fmod_grad,
    .saves = {0, BOTH},
};

CTI_BINARY_FUNCTION(fmod)

static ct_tensor *refuse_negative_power(const cti_arg *args) {
    return cti_fail_null(CT_ERROR_VALUE, "integers (%s) to negative integer powers are not allowed",
                         CTI_DTYPE(args[0].tensor));
}

static cti_op *pow_variant(const cti_arg *args) {
    static cti_op refusal = {.name = "pow", .decompose = refuse_negative_power};
    double exponent;
    bool are_integers =
        !cti_is_float(args[0].tensor->layout.dtype) && !cti_is_float(args[1].tensor->layout.dtype);
    return are_integers && cti_known_number(args[1].tensor, &exponent) && exponent < 0 ? &refusal
                                                                                       : NULL;
}

/* The operands are changed where the formula would give 0 * inf, rather than its result masked, so
 * that no NaN waits in the next derivative. */
static ct_tensor *pow_grad(cti_vjp *vjp) {
    ct_dtype dtype = cti_compute_dtype(vjp->grad->layout.dtype);
    ct_tensor *grad = cti_widen(vjp->grad), *zero = ct_scalar(0);
    ct_tensor *base = ct_to(vjp->args[0].tensor, dtype);
    double number;
    if (vjp->arg == 0 && cti_known_number(vjp->args[1].tensor, &number)) {
        if (number == 0)
            return cti_zero_grad(vjp);
        /* A recorded first power lets a square be differentiated a third time, as in PyTorch. */
        ct_tensor *power =
            number == 2 && !ct_is_grad_enabled() ? base : ct_pow(base, ct_scalar(number - 1));
        return ct_mul(grad, ct_mul(power, ct_scalar(number)));
    }
    ct_tensor *exponent = ct_to(vjp->args[1].tensor, dtype), *at_zero = ct_eq(base, zero);
    if (vjp->arg == 0) {
        ct_tensor *is_constant = ct_logical_and(at_zero, ct_eq(exponent, zero));
        ct_tensor *lowered = ct_where(is_constant, zero, ct_sub(exponent, ct_scalar(1)));
        return ct_mul(grad, ct_mul(exponent, ct_pow(base, lowered)));
    }
    base = ct_where(ct_logical_and(at_zero, ct_ge(exponent, zero)), ct_scalar(1), base);
    return ct_mul(grad, ct_mul(ct_pow(base, exponent), ct_log(base)));
}

static cti_op op_pow = {
    .name = "pow",
    .signature = "Operand input, Operand exponent",
    .doc = "input raised to the power `exponent`.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .variant = pow_variant,
    .opcode = CTI_POW,
    .grad = pow_grad,
    .saves = {BOTH, BOTH},
};

ct_tensor *ct_pow(ct_tensor *base, ct_tensor *exponent) {
    return CTI_CALL(op_pow, CTI_TENSOR(base), CTI_TENSOR(exponent));
}

static ct_tensor *square(const cti_arg *args) {
    return ct_pow(args[0].tensor, ct_scalar_int(2));
}

static cti_op op_square = {
    .name = "square",
    .signature = "Tensor input",
    .doc = "input * input.",
    .flags = CTI_EVERYWHERE,
    .decompose = square,
};

CTI_UNARY_FUNCTION(square)

static ct_tensor *neg_grad(cti_vjp *vjp) {
    return ct_neg(vjp->grad);
}

static cti_op op_neg = {
    .name = "neg",
    .aliases = "negative",
    .signature = "Tensor input",
    .doc = "-input.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .opcode = CTI_NEG,
    .grad = neg_grad,
};

CTI_UNARY_FUNCTION(neg)

static ct_tensor *abs_grad(cti_vjp *vjp) {
    return ct_mul(vjp->grad, ct_sign(vjp->args[0].tensor));
}

static cti_op op_abs = {
    .name = "abs",
    .aliases = "absolute",
    .signature = "Tensor input",
    .doc = "The absolute value. Its gradient at 0 is 0.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .opcode = CTI_ABS,
    .grad = abs_grad,
    .saves = {CTI_SAVE(0)},
};

CTI_UNARY_FUNCTION(abs)

static ct_tensor *copy_input(const cti_arg *args) {
    return ct_clone(args[0].tensor);
}

static cti_op unchanged = {.name = "clone", .decompose = copy_input};

static cti_op *sign_variant(const cti_arg *args) {
    return args[0].tensor->layout.dtype == CT_BOOL ? &unchanged : NULL;
}

static cti_op op_sign = {
    .name = "sign",
    .aliases = "sgn",
    .signature = "Tensor input",
    .doc = "-1, 0 or 1, by the sign of each element.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .variant = sign_variant,
    .opcode = CTI_SIGN,
    .grad = cti_zero_grad,
};

CTI_UNARY_FUNCTION(sign)

static cti_op *rounding_variant(const cti_arg *args) {
    return cti_is_integer(args[0].tensor->layout.dtype) ? &unchanged : NULL;
}

#define ROUNDING(id, other_names, code, direction)                                                 \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .aliases = (other_names),                                                                  \
        .signature = "Tensor input",                                                               \
        .doc = "Rounds " direction ".",                                                            \
        .flags = CTI_EVERYWHERE,                                                                   \
        .variant = rounding_variant,                                                               \
        .opcode = (code),                                                                          \
        .grad = cti_zero_grad,                                                                     \
    };                                                                                             \
    CTI_UNARY_FUNCTION(id)

ROUNDING(floor, NULL, CTI_FLOOR, "down")
ROUNDING(ceil, NULL, CTI_CEIL, "up")
ROUNDING(trunc, "fix", CTI_TRUNC, "toward zero")

/* An element too large to scale has no digits that far down. */
static ct_tensor *round_to_decimals(const cti_arg *args) {
    if (cti_require_float("the input", args[0].tensor) != CT_OK)
        return NULL;
    ct_tensor *x = cti_widen(args[0].tensor);
    ct_tensor *scale = ct_scalar(pow(10, fabs((double)args[1].integer)));
    bool magnifies = args[1].integer > 0;
    ct_tensor *scaled = magnifies ? ct_mul(x, scale) : ct_div(x, scale), *whole = ct_round(scaled);
    ct_tensor *rounded = magnifies ? ct_div(whole, scale) : ct_mul(whole, scale);
    return ct_to(ct_where(ct_isfinite(scaled), rounded, ct_detach(x)),
                 args[0].tensor->layout.dtype);
}

static cti_op *round_variant(const cti_arg *args) {
    static cti_op to_decimals = {.name = "round", .decompose = round_to_decimals};
    return args[1].integer != 0 ? &to_decimals : rounding_variant(args);
}

static cti_op op_round = {
    .name = "round",
    .signature = "Tensor input, *, int decimals=0",
    .doc = "Rounds to `decimals` places after the point, and ties to the even digit.",
    .flags = CTI_EVERYWHERE,
    .variant = round_variant,
    .opcode = CTI_ROUND,
    .grad = cti_zero_grad,
};

ct_tensor *ct_round(ct_tensor *x) {
    return CTI_CALL(op_round, CTI_TENSOR(x), CTI_INT(0));
}

/* A composite's operands, widened from the dtype that they promote to. Returns that dtype. */
static ct_dtype widen_operands(const cti_arg *args, ct_tensor *operands[3]) {
    for (int i = 0; i < 3; i++)
        operands[i] = args[i].tensor;
    ct_dtype dtype = cti_result_type(operands, 3);
    for (int i = 0; i < 3; i++)
        operands[i] =
            operands[i]->weak ? operands[i] : ct_to(operands[i], cti_compute_dtype(dtype));
    return dtype;
}

static ct_tensor *scaled_addcmul(const cti_arg *args) {
    ct_tensor *wide[3];
    ct_dtype dtype = widen_operands(args, wide);
    ct_tensor *value = cti_is_float(dtype) ? args[3].tensor : ct_to(args[3].tensor, dtype);
    return CTI_FORMULA("addcmul", wide[1],
                       ct_to(ct_addcmul(wide[0], ct_mul(wide[1], value), wide[2]), dtype));
}

static cti_op *addcmul_variant(const cti_arg *args) {
    return cti_present(&args[3]) ? NULL : &op_muladd;
}

static cti_op op_addcmul = {
    .name = "addcmul",
    .signature = "Tensor input, Tensor tensor1, Tensor tensor2, *, Operand? value=None",
    .doc = "input + value * tensor1 * tensor2.",
    .flags = CTI_EVERYWHERE,
    .variant = addcmul_variant,
    .decompose = scaled_addcmul,
};

static ct_tensor *addcdiv(const cti_arg *args) {
    ct_tensor *wide[3];
    ct_dtype dtype = widen_operands(args, wide);
    if (!cti_is_float(dtype))
        return cti_fail_null(CT_ERROR_DTYPE, "%s tensors are not supported", ct_dtype_name(dtype));
    return CTI_FORMULA("addcdiv", wide[1],
                       ct_to(ct_addcmul(wide[0], ct_div(wide[1], wide[2]), args[3].tensor), dtype));
}

static cti_op op_addcdiv = {
    .name = "addcdiv",
    .signature = "Tensor input, Tensor tensor1, Tensor tensor2, *, Operand value=1",
    .doc = "input + value * tensor1 / tensor2.",
    .flags = CTI_EVERYWHERE,
    .decompose = addcdiv,
};

/* It works from the nearer end, so that a weight of 1 gives `end` exactly. */
static ct_tensor *lerp(const cti_arg *args) {
    if (cti_require_float("the input", args[0].tensor) != CT_OK)
        return NULL;
    ct_tensor *wide[3];
    ct_dtype dtype = widen_operands(args, wide);
    ct_tensor *start = wide[0], *end = wide[1], *weight = wide[2];
    ct_tensor *is_near_start = ct_lt(weight, ct_scalar(0.5));
    ct_tensor *factor = ct_where(is_near_start, weight, ct_sub(weight, ct_scalar(1)));
    if (!factor)
        return NULL;
    bool is_known = factor->layout.rank == 0 && !cti_tracing();
    ct_tensor *nearer = !is_known                     ? ct_where(is_near_start, start, end)
                        : ct_item(is_near_start) != 0 ? start
                                                      : end;
    return CTI_FORMULA("lerp", start, ct_to(ct_addcmul(nearer, ct_sub(end, start), factor), dtype));
}

static cti_op op_lerp = {
    .name = "lerp",
    .signature = "Tensor input, Tensor end, Operand weight",
    .doc = "input + weight * (end - input).",
    .flags = CTI_EVERYWHERE,
    .decompose = lerp,
};

ct_tensor *ct_lerp(ct_tensor *start, ct_tensor *end, ct_tensor *weight) {
    return CTI_CALL(op_lerp, CTI_TENSOR(start), CTI_TENSOR(end), CTI_TENSOR(weight));
}

static ct_status infer_add_n(const cti_arg *args, cti_layout *output) {
    if (args[0].count == 0)
        return cti_fail(CT_ERROR_VALUE, "at least one tensor is needed");
    return cti_broadcast_layout(output, cti_result_type(args[0].tensors, args[0].count),
                                args[0].tensors, args[0].count);
}

static ct_tensor *add_n(const cti_arg *args) {
    ct_dtype dtype = cti_compute_dtype(cti_result_type(args[0].tensors, args[0].count));
    ct_tensor *sum = ct_to(args[0].tensors[0], dtype);
    for (int i = 1; i < args[0].count; i++)
        sum = ct_add(sum, ct_to(args[0].tensors[i], dtype));
    return sum;
}

static cti_op op_add_n = {
    .name = "add_n",
    .signature = "Tensor[] tensors",
    .doc = "The sum of a list of tensors, in one pass.",
    .flags = CTI_FUNCTION,
    .infer = infer_add_n,
    .decompose = add_n,
    .grad = cti_same_grad,
};

ct_tensor *ct_add_n(ct_tensor *const *tensors, int count) {
    return CTI_CALL(op_add_n, CTI_TENSORS(tensors, count));
}

cti_op *const cti_arithmetic_ops[] = {
    &op_add,       &op_sub,     &op_mul,  &op_div,    &op_floor_divide, &op_trunc_divide,
    &op_remainder, &op_fmod,    &op_pow,  &op_square, &op_neg,          &op_abs,
    &op_sign,      &op_floor,   &op_ceil, &op_trunc,  &op_round,        &op_muladd,
    &op_addcmul,   &op_addcdiv, &op_lerp, &op_add_n,  &op_rsub,         NULL,
};
