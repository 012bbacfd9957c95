/* Random loop programs, and checking a program against the interpreter. */
#ifndef COTAN_TESTS_LOOP_CHECKS_H
#define COTAN_TESTS_LOOP_CHECKS_H

#include "loop_support.h"

#include "backend/cpu/loop_plan.h"
#include <float.h>
#include <stdlib.h>

static const ct_dtype computing_types[] = {CT_BOOL, CT_INT64, CT_FLOAT32, CT_FLOAT64};

/* clang-format off */
static const uint8_t float_opcodes[] = {
    CTI_NEG, CTI_ABS, CTI_SIGN, CTI_RELU, CTI_FLOOR, CTI_CEIL, CTI_TRUNC, CTI_ROUND, CTI_SQRT,
    CTI_RECIPROCAL, CTI_ADD, CTI_SUB, CTI_MUL, CTI_DIV, CTI_FMOD, CTI_MAXIMUM, CTI_MINIMUM,
    CTI_RELU_BACKWARD, CTI_CLAMP, CTI_WHERE, CTI_EQ, CTI_NE, CTI_LT, CTI_LE, CTI_GT, CTI_GE, 0};
static const uint8_t integer_opcodes[] = {
    CTI_NEG, CTI_ABS, CTI_SIGN, CTI_RELU, CTI_NOT, CTI_ADD, CTI_SUB, CTI_MUL, CTI_FLOOR_DIV,
    CTI_TRUNC_DIV, CTI_REMAINDER, CTI_FMOD, CTI_POW, CTI_MAXIMUM, CTI_MINIMUM, CTI_AND, CTI_OR,
    CTI_XOR, CTI_SHIFT_LEFT, CTI_SHIFT_RIGHT, CTI_MULADD, CTI_CLAMP, CTI_WHERE, CTI_EQ, CTI_NE,
    CTI_LT, CTI_LE, CTI_GT, CTI_GE, 0};
static const uint8_t bool_opcodes[] = {
    CTI_NOT, CTI_ADD, CTI_MUL, CTI_MAXIMUM, CTI_MINIMUM, CTI_AND, CTI_OR, CTI_XOR, CTI_WHERE,
    CTI_EQ, CTI_NE, CTI_LT, CTI_LE, CTI_GT, CTI_GE, 0};
/* clang-format on */

static inline const uint8_t *opcodes_of(ct_dtype dtype) {
    return dtype == CT_BOOL ? bool_opcodes : dtype == CT_INT64 ? integer_opcodes : float_opcodes;
}

#define RANDOM_ITEM(array) ((array)[random_below(CTI_COUNT(array))])

static inline bool one_in(int64_t count) {
    return random_below(count) == 0;
}

static inline ct_dtype random_dtype(void) {
    return one_in(2) ? CT_FLOAT32 : (ct_dtype)random_below(CTI_DTYPE_COUNT);
}

/* ---- Checking ---- */

/* What an output element should be. A float sum may be off by a few roundings of `magnitude`. */
typedef struct expectation {
    scalar value;
    long double sum, magnitude;
    bool seen;
} expectation;

static inline void expect(expectation *so_far, cti_reduction reduction, scalar value) {
    static const cti_opcode opcodes[] = {0, CTI_ADD, CTI_MUL, CTI_MAXIMUM, CTI_MINIMUM};
    so_far->sum += value.real;
    so_far->magnitude += fabs(value.real);
    if (so_far->seen)
        compute_scalar(opcodes[reduction], value.dtype, so_far->value, value, value, &value);
    so_far->value = value;
    so_far->seen = true;
}

/* False for an integer division by zero. */
static inline bool work_out(const program *p, expectation **expected) {
    int64_t index[CT_MAX_RANK] = {0};
    scalar values[CTI_LOOP_MAX_INSTRUCTIONS] = {{0}};
    for (int64_t left = cti_product(p->shape, p->loop.rank); left > 0; left--) {
        if (!interpret(p, index, values))
            return false;
        for (int i = 0; i < p->loop.output_count; i++)
            expect(&expected[i][position_in(p->outputs[i], p->loop.rank, index)],
                   p->results[i].reduction, values[p->results[i].value]);
        for (int axis = p->loop.rank - 1; axis >= 0 && ++index[axis] == p->shape[axis]; axis--)
            index[axis] = 0;
    }
    return true;
}

static inline void check_output(const ct_tensor *output, cti_reduction reduction,
                                const expectation *expected) {
    ct_dtype dtype = output->layout.dtype;
    for (int64_t i = 0; i < output->numel; i++) {
        scalar actual = read_scalar(element_at(output, i), dtype), value = expected[i].value;
        if (reduction == CTI_REDUCE_SUM && cti_is_float(value.dtype)) {
            bool is_double = value.dtype == CT_FLOAT64;
            long double magnitude = expected[i].magnitude;
            /* Whether a sum of huge terms overflows depends on their order. */
            if (!isfinite(magnitude) || magnitude < (is_double ? DBL_MAX : FLT_MAX) / 2)
                assert_near(actual.real, (double)expected[i].sum,
                            8 * (is_double ? DBL_EPSILON : FLT_EPSILON) * magnitude);
            continue;
        }
        value = cast_scalar(value, dtype);
        if (!same_scalar(actual, value))
            fail_msg("element %lld of a %s %s on %s is %.17g or %lld, not %.17g or %lld",
                     (long long)i, CTI_SHAPE(output), CTI_DTYPE(output), ct_get_isa(), actual.real,
                     (long long)actual.integer, value.real, (long long)value.integer);
    }
}

static inline void *snapshot(const ct_tensor *tensor) {
    return memcpy(malloc(tensor->storage->bytes + 1), tensor->storage->data,
                  tensor->storage->bytes);
}

/* Runs a program that has elements on every instruction set, checks it, and ends it. */
static inline void check_program(program *p) {
    expectation *expected[CTI_LOOP_MAX_OPERANDS];
    void *before[CTI_LOOP_MAX_OPERANDS];
    int count = p->loop.output_count;
    for (int i = 0; i < count; i++) {
        expected[i] = calloc((size_t)p->outputs[i]->numel, sizeof(expectation));
        before[i] = snapshot(p->outputs[i]);
    }
    bool succeeds = work_out(p, expected);
    FOR_EACH_ISA {
        assert_int_equal(run_program(p), succeeds ? CT_OK : CT_ERROR_ARITHMETIC);
        for (int i = 0; i < count; i++) {
            const ct_tensor *output = p->outputs[i];
            char *data = output->storage->data;
            if (succeeds)
                check_output(output, p->results[i].reduction, expected[i]);
            /* Putting the elements back must restore everything: the gaps were not written. */
            for (int64_t at = 0; succeeds && at < output->numel; at++) {
                char *element = element_at(output, at);
                memcpy(element, (char *)before[i] + (element - data),
                       cti_itemsize(output->layout.dtype));
            }
            assert_int_equal(memcmp(data, before[i], output->storage->bytes), 0);
        }
    }
    for (int i = 0; i < count; i++) {
        free(expected[i]);
        free(before[i]);
    }
    end_program(p);
}

/* ---- Random programs ---- */

static inline void sprinkle_edge_values(ct_tensor *tensor) {
    static const double floats[] = {0,       -0.0,   0.5,  -2.5,     1e-41,     65520, 3e9,
                                    -0x1p63, 0x1p63, 1e30, INFINITY, -INFINITY, NAN};
    static const int64_t integers[] = {
        -1, 1, 63, 64, 255, INT32_MIN, INT64_MIN, INT64_MAX, (INT64_C(1) << 53) + 1};
    ct_dtype dtype = tensor->layout.dtype;
    for (int64_t left = cti_min(tensor->numel / 3 + 1, 30); left > 0; left--) {
        void *element = element_at(tensor, random_below(tensor->numel));
        if (dtype == CT_BOOL)
            *(uint8_t *)element = (uint8_t)(random_below(2) * random_below(256));
        else if (cti_is_float(dtype))
            cti_store_float(element, dtype, RANDOM_ITEM(floats));
        else
            cti_store_int(element, dtype, RANDOM_ITEM(integers));
    }
}

static inline ct_tensor *random_values(ct_dtype dtype, int rank, const int64_t *shape,
                                       bool scrambled) {
    ct_tensor *tensor = random_tensor(dtype, rank, shape, -9, 9, scrambled);
    for (int64_t i = 0; dtype == CT_BOOL && i < tensor->numel; i++)
        *(uint8_t *)element_at(tensor, i) = one_in(2);
    if (one_in(2))
        sprinkle_edge_values(tensor);
    return tensor;
}

static inline ct_tensor *random_input(const program *p, ct_dtype dtype) {
    bool broadcasts = one_in(3);
    int rank = broadcasts && one_in(2) ? (int)random_below(p->loop.rank + 1) : p->loop.rank;
    int64_t shape[CT_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = broadcasts && one_in(2) ? 1 : p->shape[p->loop.rank - rank + axis];
    return random_values(dtype, rank, shape, one_in(3));
}

static inline void begin_random_program(program *p, int64_t most_elements) {
    static const int64_t sizes[] = {1, 2, 3, 4, 7, 14, 16, 17, 33, 70, 200, 530, 1100, 4500, 20000};
    int rank = (int)random_below(5);
    int64_t shape[CT_MAX_RANK] = {0};
    do {
        for (int axis = 0; axis < rank; axis++)
            shape[axis] = sizes[random_below(1 + random_below(CTI_COUNT(sizes)) + (rank < 3) * 99) %
                                CTI_COUNT(sizes)];
    } while (cti_product(shape, rank) > most_elements);
    begin_program(p, rank, shape, (cti_axes)random_below(1 << rank));
}

static inline ct_dtype type_of(const program *p, int value) {
    const cti_instruction *made = &p->instructions[value];
    return cti_is_comparison(made->opcode) ? CT_BOOL : cti_compute_dtype(made->dtype);
}

static inline int random_operand(program *p, ct_dtype dtype) {
    int value = (int)random_below(p->loop.instruction_count);
    if (!one_in(8))
        return type_of(p, value) == dtype ? value : emit(p, CTI_CAST, dtype, value, 0, 0);
    value = emit(p, CTI_CONSTANT, dtype, 0, 0, 0);
    if (cti_is_float(dtype))
        p->instructions[value].constant.real = random_between(-3, 3);
    else
        p->instructions[value].constant.integer = random_below(4);
    return value;
}

static inline void emit_random_instruction(program *p) {
    int latest = p->loop.instruction_count - 1;
    if (one_in(8)) {
        emit(p, CTI_CAST, (ct_dtype)random_below(CTI_DTYPE_COUNT), latest, 0, 0);
        return;
    }
    ct_dtype dtype = one_in(4) ? RANDOM_ITEM(computing_types) : type_of(p, latest);
    const uint8_t *opcodes = opcodes_of(dtype);
    cti_opcode opcode = opcodes[random_below((int64_t)strlen((const char *)opcodes))];
    int sources[3] = {0};
    for (int i = 0; i < cti_opcode_arity(opcode); i++)
        sources[i] = random_operand(p, cti_operand_dtype(opcode, dtype, i));
    emit(p, opcode, dtype, sources[0], sources[1], sources[2]);
}

static inline void emit_random_reduction(program *p, int value) {
    ct_dtype dtype = type_of(p, value);
    cti_reduction reduction = one_in(2) ? CTI_REDUCE_MAX : CTI_REDUCE_MIN;
    if (dtype != CT_BOOL && !one_in(3))
        reduction = dtype == CT_INT64 && one_in(3) ? CTI_REDUCE_PRODUCT : CTI_REDUCE_SUM;
    if (one_in(3))
        dtype = reduction == CTI_REDUCE_SUM && cti_is_float(dtype) ? CT_FLOAT64 : random_dtype();
    new_output(p, dtype, value, reduction, one_in(3));
}

/* Sometimes into an input. */
static inline void emit_random_store(program *p, int value) {
    ct_tensor *input = p->inputs[random_below(p->loop.input_count)];
    if (one_in(2) && input->refs == 1 && input->layout.rank == p->loop.rank &&
        input->numel == cti_product(p->shape, p->loop.rank))
        emit_output(p, cti_ref(input), value, CTI_STORE);
    else
        new_output(p, one_in(3) ? random_dtype() : type_of(p, value), value, CTI_STORE, one_in(3));
}

static inline void check_random_program(int64_t most_elements, int most_instructions,
                                        int most_operands) {
    program p;
    begin_random_program(&p, most_elements);
    for (int64_t inputs = 1 + random_below(most_operands / 2); inputs > 0; inputs--) {
        ct_dtype dtype = random_dtype();
        emit_load(&p, random_input(&p, dtype), one_in(4) ? random_dtype() : dtype);
    }
    for (int64_t count = random_below(most_instructions); p.loop.instruction_count < count;)
        emit_random_instruction(&p);
    for (int64_t outputs = 1 + random_below(most_operands / 2); outputs > 0; outputs--) {
        int count = p.loop.instruction_count,
            value = one_in(2) ? count - 1 : (int)random_below(count);
        if (one_in(3))
            emit_random_reduction(&p, value);
        else
            emit_random_store(&p, value);
    }
    check_program(&p);
}

/* The operands whose bits are set in `scalars` have one element. */
static inline void check_opcode(cti_opcode opcode, ct_dtype dtype, int64_t count, int scalars) {
    program p;
    begin_program(&p, 1, &count, 0);
    int sources[3] = {0};
    for (int i = 0; i < cti_opcode_arity(opcode); i++) {
        ct_dtype own = cti_operand_dtype(opcode, dtype, i);
        ct_tensor *input = random_values(own, !(scalars >> i & 1), &count, false);
        for (int64_t at = 0; i == 1 && cti_is_integer(own) && at < input->numel; at++)
            if (opcode <= CTI_FMOD && value_at(input, at) == 0)
                cti_store_int(element_at(input, at), own, -1);
        sources[i] = emit_load(&p, input, own);
    }
    int value = emit(&p, opcode, cti_compute_dtype(dtype), sources[0], sources[1], sources[2]);
    new_output(&p, cti_is_comparison(opcode) ? CT_BOOL : dtype, value, CTI_STORE, false);
    check_program(&p);
}

#endif
