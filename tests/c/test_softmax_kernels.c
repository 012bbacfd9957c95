#include "line_support.h"
#include <float.h>

static const int64_t middle = 1;

static ct_tensor *run_along(const char *op, ct_tensor *x, ct_tensor *y, const int64_t *shape) {
    ct_tensor *output = blank_tensor(x->layout.dtype, 3, shape);
    cti_arg dim = CTI_INTS(&middle, 1);
    run_kernel_on_threads(
        op, (cti_arg[]){CTI_TENSOR(x), y ? CTI_TENSOR(y) : dim, y ? dim : CTI_INT(1)}, &output, 1);
    return output;
}

static double below_peak(double value, double peak) {
    return value == INFINITY ? 0 : value == -INFINITY ? value : value - peak;
}

static void check_forward(ct_tensor *x) {
    const int64_t *shape = x->layout.shape;
    ct_dtype dtype = x->layout.dtype;
    double least = dtype == CT_FLOAT64 ? DBL_TRUE_MIN : dtype == CT_FLOAT16 ? 0x1p-24 : 0x1p-133;
    ct_tensor *totals = run_along("logsumexp", x, NULL, (int64_t[]){shape[0], 1, shape[2]});
    ct_tensor *shares = run_along("softmax_along", x, NULL, shape);
    ct_tensor *logs = run_along("log_softmax_along", x, NULL, shape);
    for (int64_t line = 0; line < count_lines(shape); line++) {
        double peak = -INFINITY;
        careful_sum powers = {0};
        for (int64_t i = 0; i < shape[1]; i++)
            peak = fmax(peak, value_at(x, place(shape, line, i)));
        for (int64_t i = 0; i < shape[1]; i++)
            add_carefully(&powers, exp(below_peak(value_at(x, place(shape, line, i)), peak)));
        double sum = total_of(powers), total = peak + log(sum);
        assert_near(value_at(totals, line), total, allowance(dtype, 4) * (1 + fabs(total)));
        for (int64_t i = 0; i < shape[1]; i++) {
            int64_t at = place(shape, line, i);
            double distance = below_peak(value_at(x, at), peak);
            double logarithm = sum == 0 ? -INFINITY : distance - log(sum);
            double share = sum == 0 ? 0 : exp(distance) / sum;
            assert_near(value_at(logs, at), logarithm, allowance(dtype, 4) * (1 - logarithm));
            assert_near(value_at(shares, at), share,
                        share == 0 ? 0 : allowance(dtype, 6 - distance) * share + least);
        }
    }
    cti_unref(totals);
    cti_unref(shares);
    cti_unref(logs);
}

static void check_backward(ct_dtype dtype, const int64_t *shape, bool logs) {
    ct_tensor *grad = random_tensor(dtype, 3, shape, -1, 1, random_below(2));
    ct_tensor *output =
        random_tensor(dtype, 3, shape, logs ? -9 : 0, logs ? 0 : 1, random_below(2));
    ct_tensor *result =
        run_along(logs ? "log_softmax_backward" : "softmax_backward", grad, output, shape);
    for (int64_t line = 0; line < count_lines(shape); line++) {
        careful_sum terms = {0};
        for (int64_t i = 0; i < shape[1]; i++) {
            int64_t at = place(shape, line, i);
            add_carefully(&terms, value_at(grad, at) * (logs ? 1 : value_at(output, at)));
        }
        for (int64_t i = 0; i < shape[1]; i++) {
            int64_t at = place(shape, line, i);
            double g = value_at(grad, at), y = value_at(output, at), sum = total_of(terms);
            double expected = logs ? g - exp(y) * sum : y * (g - sum);
            assert_near(value_at(result, at), expected,
                        allowance(dtype, 4) * (fabs(expected) + sqrt((double)shape[1])));
        }
    }
    cti_unref(grad);
    cti_unref(output);
    cti_unref(result);
}

static ct_dtype trial_dtype(int trial) {
    return (ct_dtype)(trial < 2 ? CT_FLOAT32 + trial : CT_FLOAT16 + random_below(2));
}

static void ordinary_values_on_every_walk(void **state) {
    (void)state;
    FOR_EACH_ISA for (int i = 0; i < 3 * CTI_COUNT(line_shapes); i++) {
        ct_dtype dtype = trial_dtype(i % 3);
        double spread = random_below(2) ? 2 : 60, center = random_below(3) ? 0 : -900;
        ct_tensor *x = random_tensor(dtype, 3, line_shapes[i / 3], center - spread, center + spread,
                                     random_below(2));
        check_forward(x);
        check_backward(dtype, line_shapes[i / 3], random_below(2));
        cti_unref(x);
    }
}

/* Neighbouring lines differ in kind, so each must keep to itself. */
static void infinities_and_nan_on_every_walk(void **state) {
    (void)state;
    static const struct {
        double most, few;
    } kinds[] = {{-INFINITY, -INFINITY}, {1, INFINITY}, {-INFINITY, 3},   {-INFINITY, NAN},
                 {INFINITY, NAN},        {-1e9, -1e9},  {3e38, INFINITY}, {2, NAN}};
    FOR_EACH_ISA for (int i = 0; i < CTI_COUNT(line_shapes); i++) {
        const int64_t *shape = line_shapes[i];
        for (int64_t first = 0; first < CTI_COUNT(kinds); first += count_lines(shape)) {
            ct_tensor *x = blank_tensor((ct_dtype)(CT_FLOAT32 + random_below(2)), 3, shape);
            for (int64_t line = 0; line < count_lines(shape); line++) {
                int64_t kind = (first + line) % CTI_COUNT(kinds);
                for (int64_t at = 0; at < shape[1]; at++)
                    set_value(x, place(shape, line, at), kinds[kind].most);
                for (int few = 0; few < 2; few++)
                    set_value(x, place(shape, line, random_below(shape[1])), kinds[kind].few);
            }
            check_forward(x);
            cti_unref(x);
        }
    }
}

static void an_empty_axis_gives_minus_infinity(void **state) {
    (void)state;
    FOR_EACH_ISA for (int64_t inner = 1; inner < 100; inner *= 3) {
        ct_tensor *x = blank_tensor(CT_FLOAT32, 3, (int64_t[]){20, 0, inner});
        ct_tensor *totals = run_along("logsumexp", x, NULL, (int64_t[]){20, 1, inner});
        for (int64_t i = 0; i < totals->numel; i++)
            assert_near(value_at(totals, i), -INFINITY, 0);
        cti_unref(x);
        cti_unref(totals);
    }
}

static void halves_add_up_in_float32(void **state) {
    (void)state;
    ct_tensor *x = random_tensor(CT_FLOAT16, 3, (int64_t[]){1, 65536, 1}, 0, 0, false);
    FOR_EACH_ISA {
        ct_tensor *total = run_along("logsumexp", x, NULL, (int64_t[]){1, 1, 1});
        assert_near(value_at(total, 0), 11.09375, 0);
        cti_unref(total);
    }
    cti_unref(x);
}

/* Any set of axes, adjacent or not, and with the reduced ones dropped. */
static void small_inputs_are_within_one_ulp(void **state) {
    (void)state;
    const int64_t shape[] = {2, 3, 4, 5};
    FOR_EACH_ISA for (unsigned trial = 0; trial < TRIALS(150); trial++) {
        unsigned axes = trial % 15 + 1;
        ct_tensor *x = random_tensor(CT_FLOAT32, 4, shape, -3, 1, random_below(2));
        int64_t dims[4], kept[4];
        int dim_count = 0, rank = 0;
        for (int axis = 0; axis < 4; axis++) {
            if (axes >> axis & 1)
                dims[dim_count++] = axis - 4;
            else
                kept[rank++] = shape[axis];
        }
        ct_tensor *totals = blank_tensor(CT_FLOAT32, rank, kept);
        assert_ok(run_kernel("logsumexp",
                             (cti_arg[]){CTI_TENSOR(x), CTI_INTS(dims, dim_count), CTI_INT(0)},
                             &totals));
        double sums[120] = {0};
        for (int64_t i = 0; i < x->numel; i++) {
            int64_t at = 0;
            for (int axis = 0; axis < 4; axis++)
                if (!(axes >> axis & 1))
                    at = at * shape[axis] +
                         i / cti_product(shape + axis + 1, 3 - axis) % shape[axis];
            sums[at] += exp(value_at(x, i));
        }
        for (int64_t i = 0; i < totals->numel; i++)
            assert_near(value_at(totals, i), log(sums[i]), ldexp(1, ilogb(log(sums[i])) - 23));
        cti_unref(x);
        cti_unref(totals);
    }
}

static void softmax_over_separate_axes(void **state) {
    (void)state;
    const int64_t shape[] = {3, 2, 5};
    ct_tensor *x = random_tensor(CT_FLOAT64, 3, shape, -2, 2, true);
    ct_tensor *shares = blank_tensor(CT_FLOAT64, 3, shape);
    assert_ok(run_kernel("softmax_along",
                         (cti_arg[]){CTI_TENSOR(x), CTI_INTS(((int64_t[]){2, 0}), 2)}, &shares));
    double sums[2] = {0};
    for (int64_t i = 0; i < x->numel; i++)
        sums[i / 5 % 2] += exp(value_at(x, i));
    for (int64_t i = 0; i < x->numel; i++)
        assert_near(value_at(shares, i), exp(value_at(x, i)) / sums[i / 5 % 2], 1e-15);
    cti_unref(x);
    cti_unref(shares);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_values_on_every_walk),
        cmocka_unit_test(infinities_and_nan_on_every_walk),
        cmocka_unit_test(an_empty_axis_gives_minus_infinity),
        cmocka_unit_test(halves_add_up_in_float32),
        cmocka_unit_test(small_inputs_are_within_one_ulp),
        cmocka_unit_test(softmax_over_separate_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
