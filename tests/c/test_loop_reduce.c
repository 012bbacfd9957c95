/* Reductions in loop programs: accuracy, empty shapes, and independence of the threads. */
#include "loop_support.h"

static ct_tensor *filled(ct_dtype dtype, int rank, const int64_t *shape, double value) {
    ct_tensor *tensor = cti_tensor_empty(dtype, rank, shape), *source = cti_weak_float(value);
    assert_non_null(ct_get_isa());
    assert_ok(cti_cpu_copy(tensor, source));
    cti_unref(source);
    return tensor;
}

/* Reduces a tensor, whose reference it takes over. With `fused`, the values pass through a buffer.
 */
static ct_tensor *begin_reduction(program *p, ct_tensor *input, cti_axes axes,
                                  cti_reduction reduction, bool fused) {
    ct_dtype dtype = input->layout.dtype, computing = cti_compute_dtype(dtype);
    begin_program(p, input->layout.rank, input->layout.shape, axes);
    int value = emit_load(p, input, dtype);
    if (fused)
        value = emit(p, CTI_MAXIMUM, computing, value, value, 0);
    return new_output(p, dtype, value, reduction, false);
}

static void assert_all_near(const ct_tensor *tensor, double expected, double tolerance) {
    for (int64_t i = 0; i < tensor->numel; i++)
        assert_near(value_at(tensor, i), expected, tolerance);
}

static void long_sums_are_accurate(void **state) {
    (void)state;
    static const struct {
        int64_t shape[3];
        cti_axes axes;
    } cases[] = {
        {{1, 1, 1 << 22}, 4}, {{1, 1 << 22, 2}, 2},    {{1, 1 << 16, 40}, 2}, {{1, 70, 1 << 16}, 4},
        {{1 << 18, 3, 3}, 5}, {{1, 1 << 11, 1500}, 2}, {{70, 1 << 14, 2}, 2},
    };
    for (int i = 0; i < CTI_COUNT(cases); i++) {
        for (ct_dtype dtype = CT_FLOAT32; dtype <= CT_FLOAT64; dtype++) {
            ct_tensor *input = filled(dtype, 3, cases[i].shape, 0.1);
            for (int fused = 0; fused < 2; fused++) {
                program p;
                ct_tensor *sums =
                    begin_reduction(&p, cti_ref(input), cases[i].axes, CTI_REDUCE_SUM, fused);
                int64_t terms = input->numel / sums->numel;
                double exact = value_at(input, 0) * (double)terms;
                FOR_EACH_ISA {
                    assert_ok(run_program(&p));
                    assert_all_near(sums, exact, exact * (dtype == CT_FLOAT32 ? 1e-6 : 2e-15));
                }
                end_program(&p);
            }
            cti_unref(input);
        }
    }
}

static void half_types_add_in_float32(void **state) {
    (void)state;
    int64_t shape[] = {8192, 3};
    for (ct_dtype half = CT_FLOAT16; half <= CT_BFLOAT16; half++) {
        program p;
        ct_tensor *sums = begin_reduction(&p, filled(half, 2, shape, 1), 1, CTI_REDUCE_SUM, false);
        FOR_EACH_ISA {
            assert_ok(run_program(&p));
            assert_all_near(sums, 8192, 0);
        }
        end_program(&p);
    }
}

/* One odd value among ones, anywhere in a reduction of many tiles and chunks. */
static void one_value_decides(void **state) {
    (void)state;
    static const struct {
        cti_reduction reduction;
        double value;
    } cases[] = {
        {CTI_REDUCE_SUM, INFINITY}, {CTI_REDUCE_SUM, NAN}, {CTI_REDUCE_PRODUCT, -3},
        {CTI_REDUCE_MAX, 2},        {CTI_REDUCE_MAX, NAN}, {CTI_REDUCE_MIN, -INFINITY},
        {CTI_REDUCE_MIN, NAN},
    };
    for (int round = 0; round < 16 * CTI_COUNT(cases); round++) {
        int64_t length = 1 + random_below(round % 3 ? 300 : 100000), others = 1 + random_below(5);
        bool inner = round & 1;
        int64_t shape[] = {inner ? others : length, inner ? length : others};
        ct_tensor *input = filled(round & 2 ? CT_FLOAT64 : CT_FLOAT32, 2, shape, 1);
        for (int64_t i = 0; i < others; i++) {
            int64_t at = random_below(length);
            cti_store_float(element_at(input, inner ? i * length + at : at * others + i),
                            input->layout.dtype, cases[round / 16].value);
        }
        program p;
        ct_tensor *results =
            begin_reduction(&p, input, 1 << inner, cases[round / 16].reduction, round & 4);
        FOR_EACH_ISA {
            assert_ok(run_program(&p));
            assert_all_near(results, cases[round / 16].value, 0);
        }
        end_program(&p);
    }
}

static void no_elements_give_the_identity(void **state) {
    (void)state;
    static const struct {
        ct_dtype dtype;
        double least, greatest;
    } cases[] = {
        {CT_BOOL, 0, 1},
        {CT_UINT8, 0, 255},
        {CT_INT32, INT32_MIN, INT32_MAX},
        {CT_INT64, -0x1p63, 0x1p63},
        {CT_FLOAT16, -INFINITY, INFINITY},
        {CT_FLOAT32, -INFINITY, INFINITY},
        {CT_FLOAT64, -INFINITY, INFINITY},
    };
    int64_t shape[] = {3, 0, 5};
    for (int i = 0; i < CTI_COUNT(cases); i++) {
        double identities[] = {0, 0, 1, cases[i].least, cases[i].greatest};
        cti_reduction first = cases[i].dtype == CT_BOOL ? CTI_REDUCE_MAX : CTI_REDUCE_SUM;
        for (cti_axes axes = 0; axes < 8; axes++) {
            program p;
            begin_program(&p, 3, shape, axes);
            int value = emit_load(&p, cti_tensor_empty(cases[i].dtype, 3, shape), cases[i].dtype);
            new_output(&p, cases[i].dtype, value, CTI_STORE, true);
            for (cti_reduction reduction = first; reduction <= CTI_REDUCE_MIN; reduction++)
                new_output(&p, cases[i].dtype, value, reduction, true);
            assert_ok(run_program(&p));
            for (int output = 1; output < p.loop.output_count; output++)
                assert_all_near(p.outputs[output], identities[p.results[output].reduction], 0);
            end_program(&p);
        }
    }
}

static void equal_rows_and_columns_have_equal_sums(void **state) {
    (void)state;
    for (int round = 0; round < 40; round++) {
        int inner = round & 1;
        int64_t shape[] = {1 + random_below(90), 1 + random_below(90)};
        int64_t line_shape[] = {inner ? 1 : shape[0], inner ? shape[1] : 1};
        ct_tensor *line = random_tensor(CT_FLOAT32, 2, line_shape, -1, 1, false);
        program p;
        ct_tensor *sums =
            begin_reduction(&p, filled(CT_FLOAT32, 2, shape, 0), 1 << inner, CTI_REDUCE_SUM, false);
        assert_ok(cti_cpu_copy(p.inputs[0], line));
        FOR_EACH_ISA {
            assert_ok(run_program(&p));
            assert_all_near(sums, value_at(sums, 0), 0);
        }
        end_program(&p);
        cti_unref(line);
    }
}

static void threads_change_no_bits(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{3, 5, 20011}, {1201, 14, 14}, {67, 70, 73}, {40009, 2, 3}};
    for (int i = 0; i < CTI_COUNT(shapes); i++) {
        ct_tensor *input = random_tensor(CT_FLOAT32, 3, shapes[i], -1, 1, i % 2);
        for (int round = 0; round < 14; round++) {
            program p;
            ct_tensor *sums =
                begin_reduction(&p, cti_ref(input), 1 + round / 2, CTI_REDUCE_SUM, round % 2);
            ct_tensor *alone = cti_tensor_empty(CT_FLOAT32, 3, sums->layout.shape);
            size_t bytes = (size_t)sums->numel * sizeof(float);
            FOR_EACH_ISA {
                assert_ok(ct_set_num_threads(1));
                assert_ok(run_program(&p));
                assert_ok(cti_cpu_copy(alone, sums));
                for (int threads = 2; threads <= 5; threads += 3) {
                    memset(cti_data(sums), 0, bytes);
                    assert_ok(ct_set_num_threads(threads));
                    assert_ok(run_program(&p));
                    assert_int_equal(memcmp(cti_data(sums), cti_data(alone), bytes), 0);
                }
            }
            cti_unref(alone);
            end_program(&p);
        }
        cti_unref(input);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_sums_are_accurate),
        cmocka_unit_test(half_types_add_in_float32),
        cmocka_unit_test(one_value_decides),
        cmocka_unit_test(no_elements_give_the_identity),
        cmocka_unit_test(equal_rows_and_columns_have_equal_sums),
        cmocka_unit_test(threads_change_no_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
