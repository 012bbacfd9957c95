#include "line_support.h"

static const int64_t middle = 1;
static const double orders[] = {1, 2, INFINITY};

/* The norm of some elements, over 2^exponent so that this arithmetic stays in range. */
static double scaled_norm(const ct_tensor *x, int64_t first, int64_t step, int64_t count, double p,
                          int exponent) {
    careful_sum sum = {0};
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double size = fabs(ldexp(value_at(x, first + i * step), -exponent));
        add_carefully(&sum, p == 2 ? size * size : size);
        largest = size > largest || isnan(size) ? size : largest;
    }
    return p == 1 ? total_of(sum) : p == 2 ? sqrt(total_of(sum)) : largest;
}

/* The value has the range of its tensor's dtype, and the digits of `precision`. */
static void check_digits(const ct_tensor *tensor, int64_t at, double expected, ct_dtype precision) {
    ct_dtype dtype = tensor->layout.dtype;
    double rounded, least = dtype == CT_FLOAT64   ? 0x1p-1074
                            : dtype == CT_FLOAT16 ? 0x1p-24
                            : dtype == CT_FLOAT32 ? 0x1p-149
                                                  : 0x1p-133;
    cti_store_float(&rounded, dtype, expected);
    rounded = cti_load_float(&rounded, dtype);
    assert_near(value_at(tensor, at), isinf(rounded) ? rounded : expected,
                allowance(precision, 4) * fabs(expected) + (expected == 0 ? 0 : least));
}

static void check_rounded(const ct_tensor *tensor, int64_t at, double expected) {
    check_digits(tensor, at, expected, tensor->layout.dtype);
}

/* A negative `eps` asks for l2_normalize_with_norm, with its opposite. */
static void check_lines(ct_tensor *x, const int *exponents, double p, double eps) {
    const int64_t *shape = x->layout.shape;
    ct_dtype dtype = x->layout.dtype;
    ct_tensor *outputs[] = {blank_tensor(dtype, 3, shape),
                            blank_tensor(dtype, 3, (int64_t[]){shape[0], 1, shape[2]})};
    cti_arg input = CTI_TENSOR(x), dim = CTI_INTS(&middle, 1);
    if (eps < 0) {
        run_kernel_on_threads("l2_normalize_with_norm", (cti_arg[]){input, dim, CTI_FLOAT(-eps)},
                              outputs, 2);
    } else {
        run_kernel_on_threads("normalize", (cti_arg[]){input, CTI_FLOAT(p), dim, CTI_FLOAT(eps)},
                              &outputs[0], 1);
        run_kernel_on_threads("p_norm",
                              (cti_arg[]){input, CTI_FLOAT(p), dim, CTI_INT(1), CTI_INT(dtype)},
                              &outputs[1], 1);
    }
    for (int64_t line = 0; line < count_lines(shape); line++) {
        int exponent = exponents[line]; /* NOLINT(*.uninitialized.Assign): one for each line */
        double norm = scaled_norm(x, place(shape, line, 0), shape[2], shape[1], p, exponent);
        double floor = eps < 0 ? sqrt(-eps) : eps, divisor = norm;
        if (ldexp(norm, exponent) < floor * (eps < 0 ? 1e10 : 1)) {
            divisor = eps < 0 ? hypot(ldexp(norm, exponent), floor) : floor;
            exponent = 0;
        }
        check_rounded(outputs[1], line,
                      eps < 0 ? ldexp(divisor, exponent) : ldexp(norm, exponents[line]));
        for (int64_t i = 0; i < shape[1]; i++) {
            int64_t at = place(shape, line, i);
            check_rounded(outputs[0], at, ldexp(value_at(x, at), -exponent) / divisor);
        }
    }
    cti_unref(outputs[0]);
    cti_unref(outputs[1]);
}

/* From subnormal to where the norm itself overflows. */
static int random_exponent(ct_dtype dtype) {
    int most = dtype == CT_FLOAT64 ? 1023 : dtype == CT_FLOAT16 ? 15 : 127;
    return random_below(8) == 0 ? most : (int)random_below(2 * most + 12) - most - 12;
}

static void lines_of_any_size_on_every_walk(void **state) {
    (void)state;
    FOR_EACH_ISA for (int i = 0; i < 5 * CTI_COUNT(line_shapes); i++) {
        const int64_t *shape = line_shapes[i / 5];
        ct_dtype dtype = (ct_dtype)(CT_FLOAT64 - (random_below(4) ? i % 2 : 2 + random_below(2)));
        ct_tensor *x = random_tensor(dtype, 3, shape, -1, 1, random_below(2));
        int *exponents = calloc((size_t)count_lines(shape), sizeof *exponents);
        assert_non_null(exponents);
        for (int64_t line = 0; line < count_lines(shape); line++) {
            int64_t kind = random_below(16);
            exponents[line] = kind < 10 ? random_exponent(dtype) : 0;
            for (int64_t at = 0; at < shape[1]; at++)
                set_value(x, place(shape, line, at),
                          kind == 10 ? 0 : ldexp(random_between(-1, 1), exponents[line]));
            if (kind == 11)
                set_value(x, place(shape, line, random_below(shape[1])),
                          random_below(2) ? NAN : -INFINITY);
        }
        double eps = (double[]){0x1p-40, 0x1p-120, 0.5}[random_below(3)];
        if (i % 5 < 3)
            check_lines(x, exponents, orders[i % 5], eps);
        else
            check_lines(x, exponents, 2, i % 5 == 3 ? 0 : -eps);
        free(exponents);
        cti_unref(x);
    }
}

static void a_small_element_survives_beside_a_huge_one(void **state) {
    (void)state;
    ct_tensor *x = blank_tensor(CT_FLOAT32, 3, (int64_t[]){1, 2, 1});
    set_value(x, 0, 0x1p50);
    set_value(x, 1, 0x1.8p-70);
    FOR_EACH_ISA check_lines(x, (int[]){0}, 2, 0x1p-40);
    cti_unref(x);
}

static ct_tensor *norms_of(ct_tensor *const *tensors, int count, double p, ct_dtype dtype) {
    ct_tensor *norms = blank_tensor(dtype, 1, (int64_t[]){count});
    run_kernel_on_threads("tensor_norms",
                          (cti_arg[]){CTI_TENSORS(tensors, count), CTI_FLOAT(p), CTI_INT(dtype)},
                          &norms, 1);
    return norms;
}

static void long_sums_keep_their_precision(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {
        {1, 1 << 22, 1}, {32, 1 << 17, 1}, {1, 1 << 21, 2}, {1, 4096, 1024}};
    for (int i = 0; i < CTI_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i];
        ct_tensor *x = blank_tensor(CT_FLOAT32, 3, shape);
        ct_tensor *norms = blank_tensor(CT_FLOAT32, 2, (int64_t[]){shape[0], shape[2]});
        float *values = cti_data(x);
        for (int64_t at = 0; at < x->numel; at++)
            values[at] = 0.1F;
        FOR_EACH_ISA for (int p = 1; p <= 2; p++) {
            assert_ok(run_kernel("p_norm",
                                 (cti_arg[]){CTI_TENSOR(x), CTI_FLOAT(p), CTI_INTS(&middle, 1),
                                             CTI_INT(0), CTI_INT(CT_FLOAT32)},
                                 &norms));
            assert_near(value_at(norms, 0) / (0.1 * pow((double)shape[1], 1.0 / p)), 1, 1e-6);
            if (i > 0)
                continue;
            ct_tensor *whole = norms_of(&x, 1, p, CT_FLOAT32);
            assert_near(value_at(whole, 0) / (p == 1 ? 419430.4 : 204.8), 1, 1e-6);
            cti_unref(whole);
        }
        cti_unref(x);
        cti_unref(norms);
    }
}

static void a_wider_result_is_computed_wide(void **state) {
    (void)state;
    ct_tensor *x = random_tensor(CT_FLOAT32, 1, (int64_t[]){99}, 1e38, 3e38, true);
    ct_tensor *norm = blank_tensor(CT_FLOAT64, 0, NULL);
    assert_ok(run_kernel("p_norm",
                         (cti_arg[]){CTI_TENSOR(x), CTI_FLOAT(2), CTI_INTS(NULL, 0), CTI_INT(0),
                                     CTI_INT(CT_FLOAT64)},
                         &norm));
    check_rounded(norm, 0, scaled_norm(x, 0, 1, x->numel, 2, 0));
    cti_unref(x);
    cti_unref(norm);
}

static void many_tensors_at_once(void **state) {
    (void)state;
    static const struct {
        ct_dtype dtype;
        int count, exponent;
    } kinds[] = {{CT_FLOAT32, 0, 0},     {CT_FLOAT32, 70001, 0},   {CT_FLOAT16, 9000, 15},
                 {CT_FLOAT32, 0, 0},     {CT_FLOAT32, 20000, 100}, {CT_FLOAT32, 2, -100},
                 {CT_BFLOAT16, 5, 0},    {CT_FLOAT64, 8193, 900},  {CT_FLOAT64, 17000, -900},
                 {CT_FLOAT32, 30000, 0}, {CT_FLOAT64, 0, 0},       {CT_FLOAT32, 9000, 127},
                 {CT_FLOAT32, 50, -145}};
    ct_tensor *tensors[CTI_COUNT(kinds)];
    for (int i = 0; i < CTI_COUNT(kinds); i++) {
        double size = ldexp(1, kinds[i].exponent);
        tensors[i] =
            random_tensor(kinds[i].dtype, 1, (int64_t[]){kinds[i].count}, -size, size, false);
    }
    set_value(tensors[9], 12345, NAN);
    FOR_EACH_ISA for (int trial = 0; trial < 6; trial++) {
        double p = orders[trial / 2];
        ct_tensor *norms =
            norms_of(tensors, CTI_COUNT(kinds), p, (ct_dtype)(CT_FLOAT32 + trial % 2));
        for (int i = 0; i < CTI_COUNT(kinds); i++)
            check_digits(norms, i,
                         ldexp(scaled_norm(tensors[i], 0, 1, kinds[i].count, p, kinds[i].exponent),
                               kinds[i].exponent),
                         kinds[i].dtype == CT_FLOAT64 ? norms->layout.dtype : CT_FLOAT32);
        cti_unref(norms);
    }
    for (int i = 0; i < CTI_COUNT(kinds); i++)
        cti_unref(tensors[i]);
}

static void other_orders_are_declined(void **state) {
    (void)state;
    static const char *const ops[] = {"p_norm", "normalize", "tensor_norms"};
    for (int i = 0; i < CTI_COUNT(ops); i++) {
        const cti_kernel *kernel = cti_cpu_backend.find_kernel(ops[i]);
        assert_false(kernel->accepts((cti_arg[]){CTI_ABSENT, CTI_FLOAT(3)}));
        assert_false(kernel->accepts((cti_arg[]){CTI_ABSENT, CTI_FLOAT(-INFINITY)}));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_of_any_size_on_every_walk),
        cmocka_unit_test(a_small_element_survives_beside_a_huge_one),
        cmocka_unit_test(long_sums_keep_their_precision),
        cmocka_unit_test(a_wider_result_is_computed_wide),
        cmocka_unit_test(many_tensors_at_once),
        cmocka_unit_test(other_orders_are_declined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
