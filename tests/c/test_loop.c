/* Loop programs against a plain interpreter. */
#include "loop_checks.h"

static void small_random_programs(void **state) {
    (void)state;
    for (int i = 0; i < 4000; i++)
        check_random_program(200, i % 2 ? 6 : 16, i % 3 ? 6 : 2);
}

static void random_programs_of_many_tiles(void **state) {
    (void)state;
    for (int i = 0; i < 300; i++)
        check_random_program(20000, 8, 4);
}

static void the_longest_programs(void **state) {
    (void)state;
    for (int i = 0; i < 20; i++)
        check_random_program(1500, CTI_LOOP_MAX_INSTRUCTIONS - 3, CTI_LOOP_MAX_OPERANDS);
}

static void copies_and_reductions_of_any_layout(void **state) {
    (void)state;
    for (int i = 0; i < 1000; i++) {
        program p;
        begin_random_program(&p, i % 8 ? 3000 : 100000);
        ct_dtype dtype = random_dtype();
        int value = emit_load(&p, random_input(&p, dtype), dtype);
        if (one_in(2))
            emit_random_reduction(&p, value);
        else
            new_output(&p, dtype, value, CTI_STORE, one_in(2));
        check_program(&p);
    }
}

/* ---- Every opcode and conversion ---- */

static void every_exact_opcode(void **state) {
    (void)state;
    static const int64_t counts[] = {1, 2, 3, 5, 6, 15, 16, 71, 139};
    for (ct_dtype dtype = CT_BOOL; dtype <= CT_FLOAT64; dtype++)
        for (const uint8_t *opcode = opcodes_of(cti_compute_dtype(dtype)); *opcode; opcode++)
            for (int scalars = 0; scalars < 1 << cti_opcode_arity(*opcode); scalars++)
                for (int i = 0; i < CTI_COUNT(counts); i++)
                    check_opcode(*opcode, dtype, counts[i], scalars);
}

static void every_conversion(void **state) {
    (void)state;
    for (int pair = 0; pair < CTI_DTYPE_COUNT * CTI_DTYPE_COUNT; pair++) {
        ct_dtype from = pair / CTI_DTYPE_COUNT, to = pair % CTI_DTYPE_COUNT;
        for (int64_t count = 1; count < 400; count = count * 2 + 1) {
            program p;
            begin_program(&p, 1, &count, 0);
            new_output(&p, to, emit_load(&p, random_values(from, 1, &count, false), to), CTI_STORE,
                       false);
            check_program(&p);
        }
    }
}

/* Every half value, and then the floats at and around each midpoint between two of them. */
static void half_conversions_round_to_even(void **state) {
    (void)state;
    for (ct_dtype half = CT_FLOAT16; half <= CT_BFLOAT16; half++) {
        int64_t shape[] = {1 << 16, 3};
        ct_tensor *halves = cti_tensor_empty(half, 1, shape);
        ct_tensor *floats = cti_tensor_empty(CT_FLOAT32, 2, shape);
        for (int64_t i = 0; i < shape[0]; i++) {
            uint16_t own = (uint16_t)i, next = (uint16_t)(i + 1);
            ((uint16_t *)cti_data(halves))[i] = own;
            float middle = (float)((cti_load_float(&own, half) + cti_load_float(&next, half)) / 2);
            float around[] = {nextafterf(middle, -INFINITY), middle, nextafterf(middle, INFINITY)};
            memcpy(element_at(floats, 3 * i), around, sizeof around);
        }
        program p;
        begin_program(&p, 1, shape, 0);
        new_output(&p, CT_FLOAT32, emit_load(&p, halves, CT_FLOAT32), CTI_STORE, false);
        check_program(&p);
        begin_program(&p, 2, shape, 0);
        new_output(&p, half, emit_load(&p, floats, half), CTI_STORE, false);
        check_program(&p);
    }
}

/* ---- Particular promises ---- */

static void copies_keep_every_bit(void **state) {
    (void)state;
    int64_t shape[] = {37, 70};
    for (int round = 0; round < 6 * CTI_DTYPE_COUNT; round++) {
        ct_dtype dtype = round % CTI_DTYPE_COUNT;
        ct_tensor *from = random_tensor(dtype, 2, shape, 0, 0, true);
        for (size_t i = 0; i < from->storage->bytes; i++) /* rich in NaNs with payloads */
            from->storage->data[i] = (char)(one_in(2) ? 0xff : random_below(256));
        FOR_EACH_ISA {
            ct_tensor *to = random_tensor(dtype, 2, shape, 0, 0, true);
            assert_ok(cti_cpu_copy(to, from));
            for (int64_t i = 0; i < to->numel; i++)
                assert_memory_equal(element_at(to, i), element_at(from, i), cti_itemsize(dtype));
            cti_unref(to);
        }
        cti_unref(from);
    }
}

static void outputs_may_swap_two_inputs(void **state) {
    (void)state;
    int64_t count = 5000;
    program p;
    begin_program(&p, 1, &count, 0);
    int a = emit_load(&p, random_values(CT_FLOAT32, 1, &count, false), CT_FLOAT32);
    int b = emit_load(&p, random_values(CT_FLOAT32, 1, &count, false), CT_FLOAT32);
    emit_output(&p, cti_ref(p.inputs[0]), b, CTI_STORE);
    emit_output(&p, cti_ref(p.inputs[1]), a, CTI_STORE);
    check_program(&p);
}

static void a_late_zero_divisor_leaves_the_output_alone(void **state) {
    (void)state;
    int64_t count = 20000;
    for (cti_opcode opcode = CTI_FLOOR_DIV; opcode <= CTI_FMOD; opcode++) {
        program p;
        begin_program(&p, 1, &count, 0);
        int a = emit_load(&p, random_tensor(CT_INT64, 1, &count, 100, 200, false), CT_INT64);
        int b = emit_load(&p, random_tensor(CT_INT32, 1, &count, 2, 9, false), CT_INT64);
        cti_store_int(element_at(p.inputs[1], count - 1), CT_INT32, 0);
        emit_output(&p, cti_ref(p.inputs[0]), emit(&p, opcode, CT_INT64, a, b, 0), CTI_STORE);
        check_program(&p);
        assert_string_equal(ct_error(), "integer division by zero");
    }
}

static void the_least_integer_divides_by_minus_one(void **state) {
    (void)state;
    for (cti_opcode opcode = CTI_FLOOR_DIV; opcode <= CTI_FMOD; opcode++) {
        program p;
        begin_program(&p, 0, NULL, 0);
        int a = emit_load(&p, cti_weak_int(INT64_MIN, CT_INT64), CT_INT64);
        int b = emit_load(&p, cti_weak_int(-1, CT_INT64), CT_INT64);
        new_output(&p, CT_INT64, emit(&p, opcode, CT_INT64, a, b, 0), CTI_STORE, false);
        check_program(&p);
    }
}

static void an_opcode_that_the_dtype_lacks_is_an_error(void **state) {
    (void)state;
    program p;
    begin_program(&p, 0, NULL, 0);
    int a = emit_load(&p, cti_weak_int(1, CT_INT64), CT_INT64);
    new_output(&p, CT_INT64, emit(&p, CTI_EXP, CT_INT64, a, 0, 0), CTI_STORE, false);
    assert_int_equal(run_program(&p), CT_ERROR_DTYPE);
    end_program(&p);
}

static void a_plan_runs_on_other_data(void **state) {
    (void)state;
    int64_t shape[] = {5, 7};
    program p;
    begin_program(&p, 2, shape, 1 << 1);
    int a = emit_load(&p, random_tensor(CT_FLOAT32, 2, shape, 0, 0, false), CT_FLOAT32);
    new_output(&p, CT_FLOAT32, emit(&p, CTI_MUL, CT_FLOAT32, a, a, 0), CTI_REDUCE_SUM, false);
    cti_loop_plan plan;
    assert_non_null(ct_get_isa());
    assert_ok(cti_plan_loop(&plan, &p.loop,
                            (const cti_layout *[]){&p.inputs[0]->layout, &p.outputs[0]->layout}));
    end_program(&p);
    for (int fill = 1; fill < 4; fill++) {
        float input[5 * 7], sums[5];
        for (int i = 0; i < CTI_COUNT(input); i++)
            input[i] = (float)fill;
        assert_ok(cti_run_loop_plan(&plan, (char *[]){(char *)input, (char *)sums}, NULL));
        for (int i = 0; i < CTI_COUNT(sums); i++)
            assert_near(sums[i], 7 * fill * fill, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_exact_opcode),
        cmocka_unit_test(every_conversion),
        cmocka_unit_test(half_conversions_round_to_even),
        cmocka_unit_test(small_random_programs),
        cmocka_unit_test(random_programs_of_many_tiles),
        cmocka_unit_test(the_longest_programs),
        cmocka_unit_test(copies_and_reductions_of_any_layout),
        cmocka_unit_test(copies_keep_every_bit),
        cmocka_unit_test(outputs_may_swap_two_inputs),
        cmocka_unit_test(a_late_zero_divisor_leaves_the_output_alone),
        cmocka_unit_test(the_least_integer_divides_by_minus_one),
        cmocka_unit_test(an_opcode_that_the_dtype_lacks_is_an_error),
        cmocka_unit_test(a_plan_runs_on_other_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
