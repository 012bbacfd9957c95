/* Runs a loop program on a plug-in, an instruction at a time. A value is a tensor of the shape that
 * its own inputs broadcast to, and stays in a narrow dtype until something computes with it. */
#include "backend/plugin/primitives.h"
#include "tensor/scope.h"
#include <math.h>

#define MAP CTI_PLUGIN_MAP

/* The opcodes that the table has as they are. */
#define SAME(name) [CTI_##name] = CT_PLUGIN_##name
static const uint8_t direct_ops[CTI_OPCODE_COUNT] = {
    SAME(NEG),
    SAME(ABS),
    SAME(FLOOR),
    SAME(CEIL),
    SAME(TRUNC),
    SAME(SQRT),
    SAME(EXP),
    SAME(EXP2),
    SAME(EXPM1),
    SAME(LOG),
    SAME(LOG2),
    SAME(LOG10),
    SAME(LOG1P),
    SAME(SIN),
    SAME(COS),
    SAME(TAN),
    SAME(ASIN),
    SAME(ACOS),
    SAME(ATAN),
    SAME(SINH),
    SAME(COSH),
    SAME(TANH),
    SAME(ERF),
    SAME(ERFC),
    SAME(ADD),
    SAME(SUB),
    SAME(MUL),
    SAME(DIV),
    SAME(FMOD),
    SAME(POW),
    SAME(ATAN2),
    SAME(MAXIMUM),
    SAME(MINIMUM),
    SAME(AND),
    SAME(OR),
    SAME(XOR),
    SAME(SHIFT_LEFT),
    SAME(SHIFT_RIGHT),
    SAME(EQ),
    SAME(LT),
    SAME(LE),
    SAME(WHERE),
    [CTI_ROUND] = CT_PLUGIN_RINT,
};

static ct_tensor *like(const ct_tensor *x, double value) {
    return x ? cti_plugin_number(x->layout.dtype, value) : NULL;
}

static ct_tensor *is_negative(ct_tensor *x) {
    return MAP(LT, x, like(x, 0));
}

static ct_tensor *negation(ct_tensor *x) {
    return MAP(XOR, x, like(x, -1));
}

/* ---- Division ---- */

/* Where truncating the quotient, which leaves `rest`, rounded it up. */
static ct_tensor *rounded_up(ct_tensor *rest, ct_tensor *b) {
    return MAP(AND, negation(MAP(EQ, rest, like(b, 0))),
               MAP(XOR, is_negative(rest), is_negative(b)));
}

static ct_tensor *floored_remainder(ct_tensor *a, ct_tensor *b) {
    ct_tensor *rest = MAP(FMOD, a, b);
    ct_tensor *size = MAP(ABS, MAP(WHERE, rounded_up(rest, b), MAP(ADD, rest, b), rest));
    return MAP(WHERE, is_negative(b), MAP(NEG, size), size);
}

static ct_tensor *floored_quotient(ct_tensor *a, ct_tensor *b) {
    ct_tensor *rest = MAP(FMOD, a, b), *plain = MAP(DIV, a, b);
    ct_tensor *excess = cti_plugin_convert(rounded_up(rest, b), a->layout.dtype);
    if (a->layout.dtype == CT_INT64)
        return MAP(SUB, plain, excess);
    /* floor(a / b) can be one too large, where the quotient rounds up to a whole number. */
    ct_tensor *near = MAP(SUB, MAP(DIV, MAP(SUB, a, rest), b), excess), *below = MAP(FLOOR, near);
    ct_tensor *whole = MAP(WHERE, MAP(LT, like(a, 0.5), MAP(SUB, near, below)),
                           MAP(ADD, below, like(a, 1)), below);
    ct_tensor *zero = like(a, 0);
    return MAP(WHERE, MAP(EQ, b, zero), plain,
               MAP(WHERE, MAP(EQ, whole, zero), MAP(MUL, plain, zero), whole));
}

static ct_status check_divisors(ct_tensor *b) {
    int64_t has_zero;
    CTI_TRY(cti_plugin_read_extreme(CT_PLUGIN_MAXIMUM, MAP(EQ, b, like(b, 0)), &has_zero));
    return has_zero ? cti_fail(CT_ERROR_ARITHMETIC, "integer division by zero") : CT_OK;
}

/* ---- Activations. SiLU and both GELUs are x F(x), for a distribution function F. ---- */

static ct_tensor *sigmoid(ct_tensor *x) {
    ct_tensor *power = MAP(EXP, MAP(NEG, MAP(ABS, x))), *one = like(x, 1);
    return MAP(DIV, MAP(WHERE, is_negative(x), power, one), MAP(ADD, one, power));
}

/* F(x), or with `slope` the derivative of x F(x). */
static ct_tensor *gate(cti_opcode activation, ct_tensor *x, bool slope) {
    const double linear = 2 * M_2_SQRTPI * M_SQRT1_2, cubic = 0.044715 * linear;
    ct_tensor *square = activation == CTI_SILU ? x : MAP(MUL, x, x);
    if (activation == CTI_GELU) {
        ct_tensor *share = MAP(MUL, like(x, 0.5), MAP(ERFC, MAP(MUL, x, like(x, -M_SQRT1_2))));
        return slope ? MAP(FMA, MAP(MUL, x, like(x, linear / 4)),
                           MAP(EXP, MAP(MUL, square, like(x, -0.5))), share)
                     : share;
    }
    ct_tensor *z = x, *growth = x; /* F is sigmoid(z), and the other is x times the slope of z */
    if (activation == CTI_GELU_TANH) {
        z = MAP(MUL, x, MAP(FMA, square, like(x, cubic), like(x, linear)));
        growth = slope ? MAP(MUL, x, MAP(FMA, square, like(x, 3 * cubic), like(x, linear))) : x;
    }
    ct_tensor *share = sigmoid(z);
    return slope ? MAP(FMA, MAP(MUL, growth, sigmoid(MAP(NEG, z))), share, share) : share;
}

/* Past this F is exactly 0 or 1, and an infinity would make a NaN of that. */
enum { SATURATED = 1000 };

static ct_tensor *activate(cti_opcode activation, ct_tensor *x) {
    x = MAP(MAXIMUM, x, like(x, -SATURATED));
    return MAP(MUL, x, gate(activation, x, false));
}

static ct_tensor *activation_backward(cti_opcode activation, ct_tensor *grad, ct_tensor *x) {
    x = MAP(MINIMUM, MAP(MAXIMUM, x, like(x, -SATURATED)), like(x, SATURATED));
    return MAP(MUL, grad, gate(activation, x, true));
}

/* ---- Instructions ---- */

static ct_tensor *expand(cti_opcode opcode, ct_tensor *a, ct_tensor *b, ct_tensor *c) {
    switch (opcode) {
    case CTI_SIGN:
        return MAP(WHERE, is_negative(a), like(a, -1),
                   cti_plugin_convert(MAP(LT, like(a, 0), a), a->layout.dtype));
    case CTI_RELU: return MAP(WHERE, is_negative(a), like(a, 0), a);
    case CTI_NOT: return negation(a);
    case CTI_RSQRT: return MAP(DIV, like(a, 1), MAP(SQRT, a));
    case CTI_RECIPROCAL: return MAP(DIV, like(a, 1), a);
    case CTI_SIGMOID: return sigmoid(a);
    case CTI_GELU:
    case CTI_GELU_TANH:
    case CTI_SILU: return activate(opcode, a);
    case CTI_FLOOR_DIV: return floored_quotient(a, b);
    case CTI_TRUNC_DIV:
        return a->layout.dtype == CT_INT64 ? MAP(DIV, a, b) : MAP(TRUNC, MAP(DIV, a, b));
    case CTI_REMAINDER: return floored_remainder(a, b);
    case CTI_RELU_BACKWARD: return MAP(WHERE, MAP(LE, b, like(b, 0)), like(a, 0), a);
    case CTI_TANH_BACKWARD: return MAP(MUL, a, MAP(FMA, MAP(NEG, b), b, like(b, 1)));
    case CTI_SIGMOID_BACKWARD: return MAP(MUL, MAP(MUL, a, b), MAP(SUB, like(b, 1), b));
    case CTI_GELU_BACKWARD: return activation_backward(CTI_GELU, a, b);
    case CTI_GELU_TANH_BACKWARD: return activation_backward(CTI_GELU_TANH, a, b);
    case CTI_SILU_BACKWARD: return activation_backward(CTI_SILU, a, b);
    case CTI_NE: return negation(MAP(EQ, a, b));
    case CTI_GT: return MAP(LT, b, a);
    case CTI_GE: return MAP(LE, b, a);
    case CTI_MULADD: return MAP(FMA, b, c, a);
    case CTI_CLAMP: return MAP(MINIMUM, MAP(MAXIMUM, a, b), c);
    default: return cti_fail_null(CT_ERROR_UNSUPPORTED, "opcode %d has no form here", opcode);
    }
}

static ct_tensor *load(ct_tensor *input) {
    return input->device ? input : cti_plugin_element(input->layout.dtype, cti_data(input));
}

/* It may put the value in `out`, if that is not NULL. */
static ct_tensor *evaluate(const cti_instruction *step, ct_tensor *const *inputs,
                           ct_tensor *const *values, ct_tensor *out) {
    cti_opcode opcode = step->opcode;
    ct_dtype dtype = step->dtype;
    if (opcode == CTI_CONSTANT)
        return cti_is_float(dtype)
                   ? cti_plugin_number(dtype, step->constant.real)
                   : cti_plugin_convert(cti_plugin_integer(step->constant.integer), dtype);
    if (opcode == CTI_LOAD || opcode == CTI_CAST) {
        ct_tensor *x = opcode == CTI_LOAD ? load(inputs[step->source[0]]) : values[step->source[0]];
        if (out && out->layout.dtype == dtype)
            return cti_plugin_store(out, x) == CT_OK ? out : NULL;
        return cti_plugin_convert(x, dtype);
    }
    ct_tensor *operands[3] = {0};
    int arity = cti_opcode_arity(opcode);
    for (int i = 0; i < arity; i++) {
        operands[i] = cti_plugin_convert(values[step->source[i]],
                                         opcode == CTI_WHERE && i == 0 ? CT_BOOL : dtype);
        if (!operands[i])
            return NULL;
    }
    if (arity == 0)
        return cti_fail_null(CT_ERROR_VALUE, "an instruction has no opcode");
    if (dtype == CT_INT64 && opcode >= CTI_FLOOR_DIV && opcode <= CTI_FMOD &&
        check_divisors(operands[1]) != CT_OK)
        return NULL;
    return direct_ops[opcode] ? cti_plugin_map(direct_ops[opcode], out, operands, arity)
                              : expand(opcode, operands[0], operands[1], operands[2]);
}

/* ---- Results ---- */

static ct_tensor *of_nothing(cti_reduction reduction, ct_dtype dtype) {
    if (reduction == CTI_REDUCE_SUM || reduction == CTI_REDUCE_PRODUCT || dtype == CT_BOOL)
        return cti_plugin_integer(reduction == CTI_REDUCE_PRODUCT || reduction == CTI_REDUCE_MIN);
    if (cti_is_float(dtype))
        return cti_plugin_number(dtype, reduction == CTI_REDUCE_MAX ? -INFINITY : INFINITY);
    return cti_plugin_integer(reduction == CTI_REDUCE_MAX ? INT64_MIN : INT64_MAX);
}

static ct_tensor *result_of(const cti_loop *loop, cti_loop_result result, ct_tensor *value) {
    static const ct_plugin_op folds[] = {[CTI_REDUCE_SUM] = CT_PLUGIN_ADD,
                                         [CTI_REDUCE_PRODUCT] = CT_PLUGIN_MUL,
                                         [CTI_REDUCE_MAX] = CT_PLUGIN_MAXIMUM,
                                         [CTI_REDUCE_MIN] = CT_PLUGIN_MINIMUM};
    if (result.reduction != CTI_STORE)
        return cti_plugin_reduce(folds[result.reduction], value, loop->rank, loop->shape,
                                 loop->reduced);
    if (loop->output_count == 1 || loop->instructions[result.value].opcode > CTI_CAST)
        return value;
    /* It may be an input itself, which another result is about to overwrite. */
    ct_tensor *copy =
        cti_plugin_empty(value->layout.dtype, value->layout.rank, value->layout.shape);
    return cti_plugin_store(copy, value) == CT_OK ? copy : NULL;
}

static ct_status store_results(const cti_loop *loop, ct_tensor *const *values,
                               ct_tensor *const *outputs) {
    ct_tensor *results[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < loop->output_count; i++) {
        cti_loop_result result = loop->results[i];
        const cti_instruction *step = &loop->instructions[result.value];
        results[i] = values[result.value]
                         ? result_of(loop, result, values[result.value])
                         : of_nothing(result.reduction,
                                      cti_is_comparison(step->opcode) ? CT_BOOL : step->dtype);
        if (!results[i])
            return cti_failed();
    }
    for (int i = 0; i < loop->output_count; i++)
        CTI_TRY(cti_plugin_store(outputs[i], results[i]));
    return CT_OK;
}

ct_status cti_plugin_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                              ct_tensor *const *outputs) {
    int count = cti_product(loop->shape, loop->rank) > 0 ? loop->instruction_count : 0;
    ct_tensor *values[CTI_LOOP_MAX_INSTRUCTIONS] = {0};
    int last_use[CTI_LOOP_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < count; i++)
        for (int k = 0; k < cti_opcode_arity(loop->instructions[i].opcode); k++)
            last_use[loop->instructions[i].source[k]] = i;
    for (int i = 0; i < loop->output_count; i++)
        last_use[loop->results[i].value] = count;
    bool ends_in_output = loop->output_count == 1 && loop->results[0].value == count - 1 &&
                          loop->results[0].reduction == CTI_STORE;
    ct_status status = CT_OK;
    for (int i = 0; i < count && status == CT_OK; i++) {
        const cti_instruction *step = &loop->instructions[i];
        cti_scope_enter();
        values[i] = cti_scope_leave(
            evaluate(step, inputs, values, ends_in_output && i == count - 1 ? outputs[0] : NULL));
        status = values[i] ? CT_OK : cti_failed();
        for (int k = 0; k < cti_opcode_arity(step->opcode); k++) {
            if (last_use[step->source[k]] == i) {
                cti_unref(values[step->source[k]]);
                values[step->source[k]] = NULL;
            }
        }
    }
    cti_scope_enter();
    status = status == CT_OK ? store_results(loop, values, outputs) : status;
    cti_scope_leave(NULL);
    for (int i = 0; i < count; i++)
        cti_unref(values[i]);
    return status;
}
