/* Searching, sorting and running sums. */
#include "line_support.h"

/* Few distinct values give ties. */
static ct_tensor *random_values(ct_dtype dtype, const int64_t *shape) {
    static const double odd_ones[] = {NAN, -NAN, INFINITY, -INFINITY, -0.0, 0};
    ct_tensor *input = random_tensor(dtype, 3, shape, -100, 100, random_below(2));
    int64_t kind = random_below(3);
    for (int64_t i = 0; i < input->numel; i++) {
        if (dtype == CT_BOOL)
            set_value(input, i, random_below(2));
        else if (kind == 1)
            set_value(input, i, (double)random_below(5) - 2);
        else if (kind == 2 && cti_is_float(dtype) && random_below(shape[1]) < 2)
            set_value(input, i, odd_ones[random_below(CTI_COUNT(odd_ones))]);
    }
    return input;
}

static void check_extreme(ct_tensor *input, bool largest) {
    const int64_t *shape = input->layout.shape;
    ct_tensor *output = blank_tensor(CT_INT64, 3, (int64_t[]){shape[0], 1, shape[2]});
    run_kernel_on_threads(
        "arg_extreme", (cti_arg[]){CTI_TENSOR(input), CTI_INT(-2), CTI_INT(largest)}, &output, 1);
    for (int64_t line = 0; line < output->numel; line++) {
        int64_t position = 0;
        double best = value_at(input, place(shape, line, 0));
        for (int64_t i = 1; i < shape[1] && !isnan(best); i++) {
            double value = value_at(input, place(shape, line, i));
            if (isnan(value) || (largest ? value > best : value < best)) {
                best = value;
                position = i;
            }
        }
        assert_near(value_at(output, line), (double)position, 0);
    }
    cti_unref(output);
}

static void extremes_are_the_first_ones(void **state) {
    (void)state;
    static const ct_dtype dtypes[] = {CT_FLOAT32, CT_FLOAT32, CT_FLOAT64, CT_FLOAT64};
    FOR_EACH_ISA for (int i = 0; i < CTI_COUNT(line_shapes); i++) {
        for (int j = 0; j < 6; j++) {
            ct_dtype dtype = j < 4 ? dtypes[j] : (ct_dtype)random_below(CT_FLOAT32);
            ct_tensor *input = random_values(dtype, line_shapes[i]);
            check_extreme(input, j % 2);
            cti_unref(input);
        }
    }
}

static bool precedes(double a, double b) {
    return !isnan(a) && (isnan(b) || a < b);
}

static void check_first_positions(const cti_arg *args, const ct_tensor *order, int64_t wanted) {
    const int64_t *shape = order->layout.shape, shorter[] = {shape[0], wanted, shape[2]};
    ct_tensor *output = blank_tensor(CT_INT64, 3, shorter);
    run_kernel_on_threads("sort_order", args, &output, 1);
    for (int64_t line = 0; line < count_lines(shape); line++)
        for (int64_t at = 0; at < wanted; at++)
            assert_near(value_at(output, place(shorter, line, at)),
                        value_at(order, place(shape, line, at)), 0);
    cti_unref(output);
}

/* Strictly rising pairs of value and position can only be the one stable order. */
static void sorting_is_stable(void **state) {
    (void)state;
    for (int i = 0; i < CTI_COUNT(line_shapes) * 5; i++) {
        const int64_t *shape = line_shapes[i / 5];
        bool descending = random_below(2);
        ct_dtype dtype = (ct_dtype)(i % 5 < 2 ? CT_FLOAT32 + i % 5 : random_below(CTI_DTYPE_COUNT));
        ct_tensor *input = random_values(dtype, shape), *output = blank_tensor(CT_INT64, 3, shape);
        cti_arg args[] = {CTI_TENSOR(input), CTI_INT(1), CTI_INT(descending)};
        run_kernel_on_threads("sort_order", args, &output, 1);
        check_first_positions(args, output, 1 + random_below(cti_min(shape[1], 100)));
        const int64_t *order = cti_data(output);
        for (int64_t line = 0; line < count_lines(shape); line++) {
            assert_in_range(order[place(shape, line, 0)], 0, shape[1] - 1);
            for (int64_t at = 1; at < shape[1]; at++) {
                int64_t first = order[place(shape, line, at - 1)];
                int64_t second = order[place(shape, line, at)];
                assert_in_range(second, 0, shape[1] - 1);
                double low = value_at(input, place(shape, line, descending ? second : first));
                double high = value_at(input, place(shape, line, descending ? first : second));
                assert_true(precedes(low, high) || (!precedes(high, low) && first < second));
            }
        }
        cti_unref(input);
        cti_unref(output);
    }
}

static void wide_integers_keep_their_last_bit(void **state) {
    (void)state;
    for (ct_dtype dtype = CT_INT32; dtype <= CT_INT64; dtype++) {
        int64_t least, greatest, count = 4;
        cti_integer_range(dtype, &least, &greatest);
        int64_t values[] = {greatest - 1, least + 1, greatest, least};
        ct_tensor *input = blank_tensor(dtype, 1, &count);
        ct_tensor *order = blank_tensor(CT_INT64, 1, &count);
        ct_tensor *position = blank_tensor(CT_INT64, 1, (int64_t[]){1});
        for (int i = 0; i < count; i++)
            cti_store_int(element_at(input, i), dtype, values[i]);
        for (int largest = 0; largest < 2; largest++) {
            cti_arg args[] = {CTI_TENSOR(input), CTI_INT(0), CTI_INT(largest)};
            assert_ok(run_kernel("arg_extreme", args, &position));
            assert_ok(run_kernel("sort_order", args, &order));
            assert_near(value_at(position, 0), largest ? 2 : 3, 0);
            assert_near(value_at(order, 0), largest ? 2 : 3, 0);
        }
        cti_unref(input);
        cti_unref(order);
        cti_unref(position);
    }
}

static void true_elements_come_in_row_major_order(void **state) {
    (void)state;
    for (int i = 0; i < CTI_COUNT(line_shapes) * 3; i++) {
        const int64_t *shape = line_shapes[i / 3];
        ct_tensor *mask = random_tensor(CT_BOOL, 3, shape, 0, 0, random_below(2));
        int64_t count = 0, rarity = (int64_t[]){1, 2, 5000}[i % 3], last = mask->numel - 1;
        for (int64_t at = 0; at <= last; at++) {
            bool set = at == last || random_below(rarity) == 0;
            set_value(mask, at, set);
            count += set;
        }
        ct_tensor *output = blank_tensor(CT_INT64, 2, (int64_t[]){count, 3});
        run_kernel_on_threads("nonzero_positions", (cti_arg[]){CTI_TENSOR(mask), CTI_INT(count)},
                              &output, 1);
        const int64_t *row = cti_data(output);
        for (int64_t at = 0; at <= last; at++) {
            if (value_at(mask, at) == 0)
                continue;
            int64_t expected[] = {at / shape[2] / shape[1], at / shape[2] % shape[1],
                                  at % shape[2]};
            assert_memory_equal(row, expected, sizeof expected);
            row += 3;
        }
        assert_int_equal(run_kernel("nonzero_positions",
                                    (cti_arg[]){CTI_TENSOR(mask), CTI_INT(count - 1)}, &output),
                         CT_ERROR_VALUE);
        cti_unref(mask);
        cti_unref(output);
    }
}

static void running_sums_round_once(void **state) {
    (void)state;
    for (int i = 0; i < CTI_COUNT(line_shapes); i++) {
        for (ct_dtype dtype = CT_INT64; dtype <= CT_FLOAT64; dtype++) {
            const int64_t *shape = line_shapes[i];
            ct_tensor *input = random_values(dtype, shape), *output = blank_tensor(dtype, 3, shape);
            run_kernel_on_threads("cumulative_sum", (cti_arg[]){CTI_TENSOR(input), CTI_INT(1)},
                                  &output, 1);
            for (int64_t line = 0; line < count_lines(shape); line++) {
                double sum = 0, rounded;
                for (int64_t at = 0; at < shape[1]; at++) {
                    sum += value_at(input, place(shape, line, at));
                    cti_store_float(&rounded, dtype, sum);
                    assert_near(value_at(output, place(shape, line, at)),
                                cti_load_float(&rounded, dtype), 0);
                }
            }
            cti_unref(input);
            cti_unref(output);
        }
    }
}

static void iota_counts(void **state) {
    (void)state;
    int64_t count = 100003;
    ct_tensor *output = blank_tensor(CT_INT64, 1, &count);
    run_kernel_on_threads("iota", (cti_arg[]){CTI_INT(count)}, &output, 1);
    for (int64_t i = 0; i < count; i++)
        assert_near(value_at(output, i), (double)i, 0);
    cti_unref(output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(extremes_are_the_first_ones),
        cmocka_unit_test(sorting_is_stable),
        cmocka_unit_test(wide_integers_keep_their_last_bit),
        cmocka_unit_test(true_elements_come_in_row_major_order),
        cmocka_unit_test(running_sums_round_once),
        cmocka_unit_test(iota_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
