/* Loop programs on a GPU, against the plain interpreter. Each new program is compiled, so this is a
 * sample, which COTAN_TEST_ALL makes ten times as large. */
#include "backend/gpu/gpu.h"
#include "backend/placed.h"

static ct_status run_on_device(const cti_loop *loop, ct_tensor *const *inputs,
                               ct_tensor *const *outputs);
#define RUN_LOOP run_on_device
#include "loop_checks.h"

#include "device_support.h"

static int rounds = 1;

/* The whole storage travels, with its gaps. */
static ct_tensor *twin_of(const ct_tensor *tensor) {
    cti_storage *storage = cti_storage_new_on(device->id, tensor->storage->bytes);
    assert_non_null(storage);
    if (storage->bytes > 0)
        assert_ok(cti_copy_bytes(device->id, storage->data, CTI_CPU, tensor->storage->data,
                                 storage->bytes));
    ct_tensor *twin = cti_tensor_over(storage, &tensor->layout);
    cti_storage_unref(storage);
    return twin;
}

static ct_status run_on_device(const cti_loop *loop, ct_tensor *const *inputs,
                               ct_tensor *const *outputs) {
    ct_tensor *twins[CTI_LOOP_MAX_OPERANDS], **results = twins + loop->input_count;
    for (int i = 0; i < loop->output_count; i++)
        results[i] = twin_of(outputs[i]);
    for (int i = 0; i < loop->input_count; i++) {
        twins[i] = NULL;
        for (int j = 0; j < loop->output_count; j++)
            twins[i] = inputs[i] == outputs[j] ? cti_ref(results[j]) : twins[i];
        if (!twins[i]) /* rank 0 goes by value */
            twins[i] = inputs[i]->layout.rank ? twin_of(inputs[i]) : cti_ref(inputs[i]);
    }
    ct_status status = cti_run_placed_loop(loop, twins, results);
    if (status != CT_OK && status != CT_ERROR_ARITHMETIC)
        fail_msg("%s", ct_error());
    for (int i = 0; i < loop->output_count; i++)
        if (outputs[i]->storage->bytes > 0)
            assert_ok(cti_copy_bytes(CTI_CPU, outputs[i]->storage->data, device->id,
                                     results[i]->storage->data, outputs[i]->storage->bytes));
    for (int i = 0; i < loop->input_count + loop->output_count; i++)
        cti_unref(twins[i]);
    return status;
}

DEVICE_TEST(random_programs) {
    for (int i = 0; i < 2 * rounds; i++)
        check_random_program(i % 2 ? 20000 : 300, 24, 6);
}

/* Their tables are too large for a launch. */
DEVICE_TEST(programs_of_many_operands_and_axes) {
    const int64_t shape[] = {2, 3, 2, 2, 3, 2, 2, 2, 3, 2};
    program p;
    begin_program(&p, CTI_COUNT(shape), shape, 0);
    int sum = emit_load(&p, random_values(CT_INT32, p.loop.rank, shape, true), CT_INT64);
    while (p.loop.input_count < 14)
        sum = emit(&p, CTI_SUB, CT_INT64,
                   emit_load(&p, random_values(CT_INT64, p.loop.rank, shape, true), CT_INT64), sum,
                   0);
    new_output(&p, CT_INT64, sum, CTI_STORE, true);
    check_program(&p);
    for (int i = 1; i < rounds; i += 8)
        check_random_program(1500, CTI_LOOP_MAX_INSTRUCTIONS - 3, CTI_LOOP_MAX_OPERANDS);
}

/* As many opcodes as fit in each program. */
DEVICE_TEST(every_exact_opcode) {
    int64_t count = 301;
    for (int i = 0; i < CTI_COUNT(computing_types) - (rounds == 1); i++) {
        ct_dtype dtype = computing_types[i];
        program p;
        begin_program(&p, 1, &count, 0);
        for (int j = 0; j < 4; j++) {
            ct_tensor *input = random_values(j < 3 ? dtype : CT_BOOL, 1, &count, false);
            if (dtype != CT_BOOL && j < 3)
                sprinkle_edge_values(input);
            for (int64_t at = 0; j == 1 && dtype == CT_INT64 && at < count; at++)
                if (value_at(input, at) == 0)
                    set_value(input, at, -1);
            emit_load(&p, input, input->layout.dtype);
        }
        for (const uint8_t *opcode = opcodes_of(dtype); *opcode; opcode++) {
            int value = emit(&p, *opcode, dtype, *opcode == CTI_WHERE ? 3 : 0, 1, 2);
            if (p.loop.input_count + p.loop.output_count < CTI_LOOP_MAX_OPERANDS)
                new_output(&p, dtype, value, CTI_STORE, false);
        }
        check_program(&p);
    }
}

/* The CPU's are within 4 ULPs of the exact values, and a slope is only that close to 1. */
static void compare_with_cpu(ct_dtype dtype, cti_opcode first, cti_opcode last) {
    int64_t count = 4001;
    program p;
    begin_program(&p, 1, &count, 0);
    for (int j = 0; j < 3; j++) {
        ct_tensor *input = random_tensor(dtype, 1, &count, -12, 12, false);
        for (int64_t at = 0; at < count; at += 3)
            set_value(input, at,
                      j == 1 && at % 2 ? round(value_at(input, at)) / 2 : value_at(input, at) / 12);
        for (int more = 0; more < 40; more++)
            sprinkle_edge_values(input);
        emit_load(&p, input, dtype);
    }
    for (cti_opcode opcode = first; opcode <= last; opcode++)
        if (!strchr((const char *)float_opcodes, (int)opcode) &&
            (opcode < CTI_AND || opcode > CTI_SHIFT_RIGHT))
            new_output(&p, dtype, emit(&p, opcode, dtype, 0, 1, 2), CTI_STORE, false);
    ct_tensor *expected[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < p.loop.output_count; i++)
        expected[i] = blank_tensor(dtype, 1, &count);
    assert_ok(run_program(&p));
    assert_ok(cti_cpu_run_loop(&p.loop, p.inputs, expected));
    double epsilon = dtype == CT_FLOAT32 ? FLT_EPSILON : DBL_EPSILON,
           tiny = dtype == CT_FLOAT32 ? FLT_MIN : DBL_MIN;
    for (int i = 0; i < p.loop.output_count; i++) {
        cti_opcode opcode = p.instructions[p.results[i].value].opcode;
        for (int64_t at = 0; at < count; at++) {
            double actual = value_at(p.outputs[i], at), right = value_at(expected[i], at);
            double a = value_at(p.inputs[0], at), b = value_at(p.inputs[1], at);
            double size = fabs(right) + (opcode >= CTI_TANH_BACKWARD && fabs(b) < 4 ? fabs(a) : 0);
            if (opcode >= CTI_GELU_BACKWARD && isinf(a) && b < -10)
                continue; /* the slope is subnormal, or has just vanished */
            if (!same_scalar((scalar){dtype, actual, 0}, (scalar){dtype, right, 0}) &&
                !(isfinite(right) &&
                  fabs(actual - right) <= 8 * epsilon * size + tiny * fmax(1, fabs(a))))
                fail_msg("opcode %d of %.17g and %.17g is %.17g, not %.17g", opcode, a, b, actual,
                         right);
        }
        cti_unref(expected[i]);
    }
    end_program(&p);
}

DEVICE_TEST(every_inexact_opcode) {
    for (ct_dtype dtype = CT_FLOAT32; dtype <= (rounds > 1 ? CT_FLOAT64 : CT_FLOAT32); dtype++) {
        compare_with_cpu(dtype, CTI_RSQRT, CTI_SILU);
        compare_with_cpu(dtype, CTI_FLOOR_DIV, CTI_SILU_BACKWARD);
    }
}

DEVICE_TEST(copies_of_any_layout) {
    for (int i = 0; i < 300; i++) {
        program p;
        do
            begin_random_program(&p, 8000);
        while (p.loop.rank < 2);
        int value =
            emit_load(&p, random_values(CT_INT16, p.loop.rank, p.shape, one_in(2)), CT_INT16);
        new_output(&p, CT_INT16, value, CTI_STORE, one_in(2));
        check_program(&p);
    }
}

DEVICE_TEST(conversions_to_every_dtype) {
    int64_t count = 301;
    for (int from = CT_FLOAT64; from >= 0 && from > CT_FLOAT64 - rounds; from--) {
        program p;
        begin_program(&p, 1, &count, 0);
        int value = emit_load(&p, random_values(from, 1, &count, false), from);
        sprinkle_edge_values(p.inputs[0]);
        for (ct_dtype to = CT_BOOL; to <= CT_FLOAT64; to++)
            new_output(&p, to, value, CTI_STORE, false);
        check_program(&p);
    }
}

static void check_scaled_sums(program *p, ct_tensor *first) {
    int a = emit_load(p, first, CT_FLOAT32);
    int64_t shape[CT_MAX_RANK] = {0};
    for (int axis = 0; axis < p->loop.rank; axis++)
        shape[axis] = one_in(3) ? 1 : p->shape[axis];
    int b = emit_load(p, random_values(CT_FLOAT32, p->loop.rank, shape, one_in(4)), CT_FLOAT32);
    int factor = emit(p, CTI_CONSTANT, CT_FLOAT32, 0, 0, 0);
    p->instructions[factor].constant.real = random_between(1, 2);
    int value = emit(p, CTI_MUL, CT_FLOAT32, emit(p, CTI_ADD, CT_FLOAT32, a, b, 0), factor, 0);
    emit_output(p, cti_ref(first), value, CTI_STORE);
    new_output(p, CT_FLOAT32, value, CTI_REDUCE_SUM, one_in(4));
    new_output(p, CT_FLOAT32, a, CTI_REDUCE_MAX, false);
    check_program(p);
}

DEVICE_TEST(layouts_and_numbers_compile_nothing) {
    long before = cti_gpu_functions_made;
    for (int i = 0; i < 150 * rounds; i++) {
        program p;
        do
            begin_random_program(&p, i % 10 ? 3000 : 150000);
        while (p.loop.rank == 0);
        check_scaled_sums(&p, random_values(CT_FLOAT32, p.loop.rank, p.shape, one_in(3)));
    }
    assert_in_range(cti_gpu_functions_made - before, 1, 2); /* along rows, and down columns */
}

static ct_tensor *sum_of_copies(ct_tensor *source, const int64_t shape[3], cti_axes axes) {
    program p;
    begin_program(&p, 3, shape, axes);
    ct_tensor *sums = cti_ref(
        new_output(&p, CT_FLOAT32, emit_load(&p, source, CT_FLOAT32), CTI_REDUCE_SUM, false));
    assert_ok(run_program(&p));
    end_program(&p);
    return sums;
}

DEVICE_TEST(long_and_empty_sums) {
    static const struct {
        int64_t shape[3];
        cti_axes axes;
    } cases[] = {
        {{1, 1, 1 << 22}, 4}, {{1, 1 << 20, 2}, 2},    {{1, 1 << 15, 40}, 2}, {{1, 30, 1 << 16}, 4},
        {{1 << 17, 3, 3}, 5}, {{1, 1 << 11, 1500}, 2}, {{3, 0, 5}, 2},
    };
    for (int i = 0; i < CTI_COUNT(cases); i++) {
        ct_tensor *tenths = cti_tensor_empty(CT_FLOAT32, 3, cases[i].shape);
        int64_t count = tenths->numel;
        for (int64_t at = 0; at < count; at++)
            ((float *)cti_data(tenths))[at] = 0.1F;
        ct_tensor *sums = sum_of_copies(tenths, cases[i].shape, cases[i].axes);
        double exact = (double)0.1F * (double)count / (double)sums->numel;
        for (int64_t at = 0; at < sums->numel; at++)
            assert_near(value_at(sums, at), exact, 1e-6 * exact);
        cti_unref(sums);
    }
}

DEVICE_TEST(more_elements_than_32_bits_count) {
    if (rounds == 1)
        skip();
    ct_tensor *row = random_tensor(CT_FLOAT32, 3, (int64_t[]){3, 1, 2750}, 1, 2, false);
    ct_tensor *sums = sum_of_copies(cti_ref(row), (int64_t[]){3, 1 << 18, 2750}, 6);
    for (int64_t i = 0; i < 3; i++) {
        double exact = 0;
        for (int64_t at = 0; at < 2750; at++)
            exact += 0x1p18 * value_at(row, i * 2750 + at);
        assert_near(value_at(sums, i), exact, 1e-6 * exact);
    }
    cti_unref(row);
    cti_unref(sums);
}

DEVICE_TEST(a_late_zero_divisor_leaves_the_output_alone) {
    int64_t count = 20000;
    program p;
    begin_program(&p, 1, &count, 0);
    int a = emit_load(&p, random_tensor(CT_INT64, 1, &count, 100, 200, false), CT_INT64);
    int b = emit_load(&p, random_tensor(CT_INT32, 1, &count, 2, 9, false), CT_INT64);
    set_value(p.inputs[1], count - 1, 0);
    emit_output(&p, cti_ref(p.inputs[0]), emit(&p, CTI_FLOOR_DIV, CT_INT64, a, b, 0), CTI_STORE);
    check_program(&p);
    assert_string_equal(ct_error(), "integer division by zero");
}

int main(void) {
    rounds = tests_all() ? 10 : 1;
    const struct CMUnitTest tests[] = {
        ON_DEVICE(every_exact_opcode),
        ON_DEVICE(every_inexact_opcode),
        ON_DEVICE(copies_of_any_layout),
        ON_DEVICE(conversions_to_every_dtype),
        ON_DEVICE(layouts_and_numbers_compile_nothing),
        ON_DEVICE(long_and_empty_sums),
        ON_DEVICE(a_late_zero_divisor_leaves_the_output_alone),
        ON_DEVICE(programs_of_many_operands_and_axes),
        ON_DEVICE(random_programs),
        ON_DEVICE(more_elements_than_32_bits_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
