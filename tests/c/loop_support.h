/* Building loop programs in tests, and a plain interpreter to check them against. */
#ifndef COTAN_TESTS_LOOP_SUPPORT_H
#define COTAN_TESTS_LOOP_SUPPORT_H

#include "kernel_support.h"

typedef struct program {
    cti_loop loop;
    int64_t shape[CT_MAX_RANK];
    cti_instruction instructions[CTI_LOOP_MAX_INSTRUCTIONS];
    cti_loop_result results[CTI_LOOP_MAX_OPERANDS];
    ct_tensor *inputs[CTI_LOOP_MAX_OPERANDS];
    ct_tensor *outputs[CTI_LOOP_MAX_OPERANDS];
} program;

static inline void begin_program(program *p, int rank, const int64_t *shape, cti_axes reduced) {
    p->loop = (cti_loop){.instructions = p->instructions,
                         .results = p->results,
                         .rank = rank,
                         .shape = p->shape,
                         .reduced = reduced};
    for (int axis = 0; axis < rank; axis++)
        p->shape[axis] = shape[axis];
}

static inline int emit(program *p, cti_opcode opcode, ct_dtype dtype, int a, int b, int c) {
    p->instructions[p->loop.instruction_count] = (cti_instruction){
        .opcode = opcode, .dtype = dtype, .source = {(uint16_t)a, (uint16_t)b, (uint16_t)c}};
    return p->loop.instruction_count++;
}

/* These two take over the reference to the tensor. */
static inline int emit_load(program *p, ct_tensor *input, ct_dtype dtype) {
    p->inputs[p->loop.input_count] = input;
    return emit(p, CTI_LOAD, dtype, p->loop.input_count++, 0, 0);
}

static inline ct_tensor *emit_output(program *p, ct_tensor *output, int value,
                                     cti_reduction reduction) {
    p->results[p->loop.output_count] = (cti_loop_result){(uint16_t)value, reduction};
    return p->outputs[p->loop.output_count++] = output;
}

static inline ct_tensor *new_output(program *p, ct_dtype dtype, int value, cti_reduction reduction,
                                    bool scrambled) {
    int64_t shape[CT_MAX_RANK] = {0};
    for (int axis = 0; axis < p->loop.rank; axis++)
        shape[axis] = reduction != CTI_STORE && (p->loop.reduced >> axis & 1) ? 1 : p->shape[axis];
    return emit_output(p, random_tensor(dtype, p->loop.rank, shape, 77, 77, scrambled), value,
                       reduction);
}

/* A test of another back end defines this first. */
#ifndef RUN_LOOP
#define RUN_LOOP cti_cpu_run_loop
#endif

static inline ct_status run_program(const program *p) {
    assert_non_null(ct_get_isa());
    return RUN_LOOP(&p->loop, p->inputs, p->outputs);
}

static inline void end_program(program *p) {
    for (int i = 0; i < p->loop.input_count; i++)
        cti_unref(p->inputs[i]);
    for (int i = 0; i < p->loop.output_count; i++)
        cti_unref(p->outputs[i]);
}

/* A value in a computing type. */
typedef struct scalar {
    ct_dtype dtype;
    double real;
    int64_t integer;
} scalar;

static inline scalar read_scalar(const void *element, ct_dtype dtype) {
    if (cti_is_float(dtype))
        return (scalar){cti_compute_dtype(dtype), cti_load_float(element, dtype), 0};
    return (scalar){cti_compute_dtype(dtype), 0, cti_load_int(element, dtype)};
}

static inline scalar cast_scalar(scalar value, ct_dtype dtype) {
    union {
        uint16_t bits16;
        uint32_t bits32;
        int64_t bits64;
        float float32;
        double float64;
    } element = {.bits64 = 0};
    if (cti_is_float(value.dtype))
        cti_store_float(&element, dtype, value.real);
    else
        cti_store_int(&element, dtype, value.integer);
    return read_scalar(&element, dtype);
}

/* Zeros of either sign are the same, and so are all NaNs. */
static inline bool same_scalar(scalar a, scalar b) {
    return a.integer == b.integer && (a.real == b.real || (isnan(a.real) && isnan(b.real)));
}

static inline double nan_maximum(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

static inline double nan_minimum(double a, double b) {
    return isnan(a) || a < b ? a : b;
}

#define COMPARISON_CASES                                                                           \
    case CTI_EQ: return a == b;                                                                    \
    case CTI_NE: return a != b;                                                                    \
    case CTI_LT: return a < b;                                                                     \
    case CTI_LE: return a <= b;                                                                    \
    case CTI_GT: return a > b;                                                                     \
    case CTI_GE: return a >= b

/* The opcodes whose result is defined to the bit. Rounding a double result gives the float32 one.
 */
static inline double float_result(cti_opcode opcode, double a, double b, double c) {
    switch (opcode) {
    case CTI_NEG: return -a;
    case CTI_ABS: return fabs(a);
    case CTI_SIGN: return (a > 0) - (a < 0);
    case CTI_RELU: return a < 0 ? 0 : a;
    case CTI_FLOOR: return floor(a);
    case CTI_CEIL: return ceil(a);
    case CTI_TRUNC: return trunc(a);
    case CTI_ROUND: return nearbyint(a);
    case CTI_SQRT: return sqrt(a);
    case CTI_RECIPROCAL: return 1 / a;
    case CTI_ADD: return a + b;
    case CTI_SUB: return a - b;
    case CTI_MUL: return a * b;
    case CTI_DIV: return a / b;
    case CTI_FMOD: return fmod(a, b);
    case CTI_MAXIMUM: return nan_maximum(a, b);
    case CTI_MINIMUM: return nan_minimum(a, b);
    case CTI_RELU_BACKWARD: return b <= 0 ? 0 : a;
    case CTI_CLAMP: return nan_minimum(nan_maximum(a, b), c); COMPARISON_CASES;
    default: fail_msg("no reference for opcode %d", opcode); return 0;
    }
}

__extension__ typedef __int128 wide_integer;

static inline wide_integer floored_quotient(wide_integer a, wide_integer b) {
    wide_integer quotient = a / b;
    return (b > 0 ? quotient * b > a : quotient * b < a) ? quotient - 1 : quotient;
}

static inline uint64_t wrapping_power(int64_t base, int64_t exponent) {
    if (exponent < 0)
        return base == 1 || base == -1 ? (exponent & 1 ? (uint64_t)base : 1) : 0;
    uint64_t result = 1;
    for (int bit = 62; bit >= 0; bit--)
        result *= result * (exponent >> bit & 1 ? (uint64_t)base : 1);
    return result;
}

/* Before wrapping. A divisor is not 0. */
static inline wide_integer integer_result(cti_opcode opcode, wide_integer a, wide_integer b,
                                          wide_integer c) {
    switch (opcode) {
    case CTI_NEG: return -a;
    case CTI_ABS: return a < 0 ? -a : a;
    case CTI_SIGN: return (a > 0) - (a < 0);
    case CTI_RELU: return a < 0 ? 0 : a;
    case CTI_NOT: return ~a;
    case CTI_ADD: return a + b;
    case CTI_SUB: return a - b;
    case CTI_MUL: return a * b;
    case CTI_FLOOR_DIV: return floored_quotient(a, b);
    case CTI_TRUNC_DIV: return a / b;
    case CTI_REMAINDER: return a - floored_quotient(a, b) * b;
    case CTI_FMOD: return a % b;
    case CTI_POW: return wrapping_power((int64_t)a, (int64_t)b);
    case CTI_MAXIMUM: return a > b ? a : b;
    case CTI_MINIMUM: return a < b ? a : b;
    case CTI_AND: return a & b;
    case CTI_OR: return a | b;
    case CTI_XOR: return a ^ b;
    case CTI_SHIFT_LEFT: return b < 0 || b > 63 ? 0 : (uint64_t)a << b;
    case CTI_SHIFT_RIGHT: return a >> (b < 0 || b > 63 ? 63 : b);
    case CTI_MULADD: return a + b * c;
    case CTI_CLAMP: return (a > b ? a : b) < c ? (a > b ? a : b) : c; COMPARISON_CASES;
    default: fail_msg("no reference for opcode %d", opcode); return 0;
    }
}

/* False for an integer division by zero. */
static inline bool compute_scalar(cti_opcode opcode, ct_dtype dtype, scalar a, scalar b, scalar c,
                                  scalar *result) {
    if (opcode == CTI_WHERE) {
        *result = a.integer ? b : c;
        return true;
    }
    if (dtype == CT_INT64 && opcode >= CTI_FLOOR_DIV && opcode <= CTI_FMOD && b.integer == 0)
        return false;
    scalar exact = {cti_is_float(dtype) ? CT_FLOAT64 : CT_INT64, 0, 0};
    if (cti_is_float(dtype))
        exact.real = float_result(opcode, a.real, b.real, c.real);
    else if (dtype == CT_BOOL && opcode == CTI_NOT)
        exact.integer = !a.integer;
    else
        exact.integer = (int64_t)integer_result(opcode, a.integer, b.integer, c.integer);
    *result = cast_scalar(exact, cti_is_comparison(opcode) ? CT_BOOL : dtype);
    return true;
}

/* The row-major position in `tensor` that an index of a shape it broadcasts to falls on. */
static inline int64_t position_in(const ct_tensor *tensor, int rank, const int64_t *index) {
    int64_t position = 0;
    for (int axis = 0; axis < tensor->layout.rank; axis++) {
        int64_t size = tensor->layout.shape[axis];
        position = position * size + (size == 1 ? 0 : index[rank - tensor->layout.rank + axis]);
    }
    return position;
}

/* Fills `values` for one index. False for an integer division by zero. */
static inline bool interpret(const program *p, const int64_t *index, scalar *values) {
    for (int i = 0; i < p->loop.instruction_count; i++) {
        const cti_instruction *step = &p->instructions[i];
        const uint16_t *source = step->source;
        if (step->opcode == CTI_LOAD) {
            const ct_tensor *input = p->inputs[source[0]];
            const void *element = element_at(input, position_in(input, p->loop.rank, index));
            values[i] = cast_scalar(read_scalar(element, input->layout.dtype), step->dtype);
        } else if (step->opcode == CTI_CONSTANT) {
            ct_dtype given = cti_is_float(step->dtype) ? CT_FLOAT64 : CT_INT64;
            values[i] = cast_scalar(read_scalar(&step->constant, given), step->dtype);
        } else if (step->opcode == CTI_CAST) {
            values[i] = cast_scalar(values[source[0]], step->dtype);
        } else if (!compute_scalar(step->opcode, step->dtype, values[source[0]], values[source[1]],
                                   values[source[2]], &values[i])) {
            return false;
        }
    }
    return true;
}

#endif
