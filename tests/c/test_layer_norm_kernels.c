#include "line_support.h"

/* Values are (center + noise) * 2^exponent, with noise between -1 and 1. */
typedef struct problem {
    ct_dtype dtype;
    int64_t rows, length;
    double eps, center;
    int exponent;
} problem;

typedef struct tensors {
    ct_tensor *x, *grad, *weight, *bias, *output, *grads[3];
} tensors;

typedef struct column {
    double standardized;
    careful_sum weight_grad, bias_grad;
} column;

static void check_row(const problem *call, const tensors *all, int64_t first, column *columns) {
    double length = (double)call->length;
    careful_sum sum = {0}, squares = {0}, grads = {0}, products = {0};
    for (int64_t i = 0; i < call->length; i++) {
        columns[i].standardized =
            ldexp(value_at(all->x, first + i), -call->exponent) - call->center;
        add_carefully(&sum, columns[i].standardized);
    }
    for (int64_t i = 0; i < call->length; i++) {
        columns[i].standardized -= total_of(sum) / length;
        add_carefully(&squares, columns[i].standardized * columns[i].standardized);
    }
    double gain = 1 / sqrt(total_of(squares) / length + ldexp(call->eps, -2 * call->exponent));
    for (int64_t i = 0; i < call->length; i++) {
        double grad = value_at(all->grad, first + i);
        double weight = all->weight ? value_at(all->weight, i) : 1;
        columns[i].standardized *= gain;
        add_carefully(&grads, grad * weight);
        add_carefully(&products, grad * weight * columns[i].standardized);
        add_carefully(&columns[i].weight_grad, grad * columns[i].standardized);
        add_carefully(&columns[i].bias_grad, grad);
    }
    for (int64_t i = 0; i < call->length; i++) {
        double weight = all->weight ? value_at(all->weight, i) : 1;
        double output = columns[i].standardized * weight + (all->bias ? value_at(all->bias, i) : 0);
        double grad = value_at(all->grad, first + i) * weight - total_of(grads) / length -
                      columns[i].standardized * total_of(products) / length;
        assert_near(value_at(all->output, first + i), output,
                    allowance(call->dtype, 8) * (1 + fabs(output)));
        assert_near(ldexp(value_at(all->grads[0], first + i), call->exponent) / gain, grad,
                    allowance(call->dtype, 8) * (1 + fabs(grad)));
    }
}

static void check(problem call) {
    int64_t shape[] = {call.rows, 1, call.length};
    int normalized = 1 + (int)random_below(2);
    const int64_t *row_shape = shape + 3 - normalized;
    ct_dtype computing = cti_compute_dtype(call.dtype);
    ct_dtype affine = random_below(2) ? call.dtype : computing;
    double low = ldexp(call.center - 1, call.exponent),
           high = ldexp(call.center + 1, call.exponent);
    tensors all = {.output = blank_tensor(call.dtype, 3, shape),
                   .grads = {blank_tensor(call.dtype, 3, shape),
                             blank_tensor(computing, normalized, row_shape),
                             blank_tensor(computing, normalized, row_shape)}};
    all.x = random_tensor(call.dtype, 3, shape, low, high, random_below(2));
    all.grad = random_tensor(call.dtype, 3, shape, -1, 1, random_below(2));
    if (random_below(3))
        all.weight = random_tensor(affine, normalized, row_shape, -1, 1, random_below(2));
    if (random_below(3))
        all.bias = random_tensor(affine, normalized, row_shape, -1, 1, random_below(2));
    cti_arg axes = CTI_INTS(row_shape, normalized), eps = CTI_FLOAT(call.eps);
    cti_arg weight = all.weight ? CTI_TENSOR(all.weight) : CTI_ABSENT;
    cti_arg bias = all.bias ? CTI_TENSOR(all.bias) : CTI_ABSENT;
    if (call.rows > 0)
        run_kernel_on_threads("layer_norm", (cti_arg[]){CTI_TENSOR(all.x), axes, weight, bias, eps},
                              &all.output, 1);
    run_kernel_on_threads("layer_norm_backward",
                          (cti_arg[]){CTI_TENSOR(all.grad), CTI_TENSOR(all.x), axes, weight, eps},
                          all.grads, 3);
    column *columns = calloc((size_t)call.length, sizeof *columns);
    assert_non_null(columns);
    for (int64_t row = 0; row < call.rows; row++)
        check_row(&call, &all, row * call.length, columns);
    double tolerance = allowance(computing, 8) * sqrt((double)call.rows);
    for (int64_t i = 0; i < call.length; i++) {
        assert_near(value_at(all.grads[1], i), total_of(columns[i].weight_grad), tolerance);
        assert_near(value_at(all.grads[2], i), total_of(columns[i].bias_grad), tolerance);
    }
    free(columns);
    ct_tensor *made[] = {all.x,      all.grad,     all.weight,   all.bias,
                         all.output, all.grads[0], all.grads[1], all.grads[2]};
    for (int i = 0; i < CTI_COUNT(made); i++)
        cti_unref(made[i]);
}

static void every_shape_and_dtype(void **state) {
    (void)state;
    static const int64_t shapes[][2] = {{0, 5},     {1, 1},    {3, 7},    {17, 16},
                                        {100, 301}, {2500, 9}, {5, 3001}, {2, 66001}};
    FOR_EACH_ISA for (int i = 0; i < CTI_COUNT(shapes);
                      i++) for (ct_dtype dtype = CT_FLOAT16 + random_below(2); dtype <= CT_FLOAT64;
                                dtype++)
        check((problem){dtype, shapes[i][0], shapes[i][1], .eps = 0x1p-17});
}

static void a_large_mean_costs_no_accuracy(void **state) {
    (void)state;
    FOR_EACH_ISA {
        check((problem){CT_FLOAT32, 20, 77, .eps = 0x1p-17, .center = 1e6});
        check((problem){CT_FLOAT32, 1, 70001, .eps = 0x1p-17, .center = -3e6});
        check((problem){CT_FLOAT64, 20, 77, .eps = 0x1p-17, .center = 1e14});
    }
}

static void squares_neither_overflow_nor_vanish(void **state) {
    (void)state;
    FOR_EACH_ISA for (int step = -5; step <= 5; step++) {
        double center = step % 2 ? 0 : 100;
        check((problem){CT_FLOAT32, 3, 45, step > 0 ? 0x1p-17 : 0, center, 24 * step});
        check((problem){CT_FLOAT64, 3, 45, step > 0 ? 0x1p-17 : 0, center, 200 * step});
    }
}

static void constant_rows_give_zeros_and_nan_keeps_to_its_row(void **state) {
    (void)state;
    static const double fills[] = {3e38, NAN, 0, INFINITY, 0.1};
    int64_t shape[] = {CTI_COUNT(fills), 21};
    ct_tensor *x = blank_tensor(CT_FLOAT32, 2, shape), *output = blank_tensor(CT_FLOAT32, 2, shape);
    for (int64_t i = 0; i < x->numel; i++)
        set_value(x, i, isfinite(fills[i / 21]) || i % 21 == 20 ? fills[i / 21] : 1);
    FOR_EACH_ISA {
        assert_ok(run_kernel("layer_norm",
                             (cti_arg[]){CTI_TENSOR(x), CTI_INTS(shape + 1, 1), CTI_ABSENT,
                                         CTI_ABSENT, CTI_FLOAT(1e-30)},
                             &output));
        for (int64_t i = 0; i < x->numel; i++)
            assert_near(value_at(output, i), isfinite(fills[i / 21]) ? 0 : NAN, 0);
    }
    cti_unref(x);
    cti_unref(output);
}

static void the_sum_over_many_rows_keeps_its_precision(void **state) {
    (void)state;
    int64_t shape[] = {1 << 18, 2};
    ct_tensor *x = random_tensor(CT_FLOAT32, 2, shape, 0, 1, false);
    ct_tensor *grad = random_tensor(CT_FLOAT32, 2, shape, 0.1, 0.1, false);
    ct_tensor *grads[] = {blank_tensor(CT_FLOAT32, 2, shape),
                          blank_tensor(CT_FLOAT32, 1, shape + 1),
                          blank_tensor(CT_FLOAT32, 1, shape + 1)};
    assert_ok(run_kernel("layer_norm_backward",
                         (cti_arg[]){CTI_TENSOR(grad), CTI_TENSOR(x), CTI_INTS(shape + 1, 1),
                                     CTI_ABSENT, CTI_FLOAT(1e-5)},
                         grads));
    assert_near(value_at(grads[2], 1) / 26214.4, 1, 1e-6);
    for (int i = 0; i < 3; i++)
        cti_unref(grads[i]);
    cti_unref(x);
    cti_unref(grad);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shape_and_dtype),
        cmocka_unit_test(a_large_mean_costs_no_accuracy),
        cmocka_unit_test(squares_neither_overflow_nor_vanish),
        cmocka_unit_test(constant_rows_give_zeros_and_nan_keeps_to_its_row),
        cmocka_unit_test(the_sum_over_many_rows_keeps_its_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
