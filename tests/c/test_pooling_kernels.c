#include "kernel_support.h"
#include <stdlib.h>

typedef struct problem {
    ct_dtype dtype;
    int64_t shape[3], pooled[3];
    int64_t taps[2], stride[2], padding[2], dilation[2];
    bool ceil_mode, count_padding, adaptive;
    int64_t divisor;
} problem;

/* False if no window fits. */
static bool size_output(problem *pool) {
    pool->pooled[0] = pool->shape[0];
    for (int i = 0; i < 2; i++) {
        int64_t size = pool->shape[i + 1], stride = pool->stride[i];
        int64_t slack = size + 2 * pool->padding[i] - pool->dilation[i] * (pool->taps[i] - 1) - 1 +
                        (pool->ceil_mode ? stride - 1 : 0);
        if (slack < 0)
            return false;
        int64_t last = slack / stride;
        pool->pooled[i + 1] = last + !(pool->ceil_mode && last * stride >= size + pool->padding[i]);
    }
    return true;
}

static problem random_problem(ct_dtype dtype, bool dilated) {
    problem pool = {.dtype = dtype};
    do {
        pool.ceil_mode = random_below(2);
        pool.shape[0] = 1 + random_below(4);
        pool.shape[1] = 1 + random_below(9);
        pool.shape[2] = 1 + random_below(random_below(2) ? 12 : 70);
        bool square = random_below(2);
        for (int i = 0; i < 2; i++) {
            pool.taps[i] = square && i ? pool.taps[0] : 1 + random_below(4);
            pool.stride[i] = random_below(2) ? 2 : 1 + random_below(4);
            pool.padding[i] = random_below(2) * random_below(pool.taps[i] / 2 + 1);
            pool.dilation[i] = dilated && !square ? 1 + random_below(3) : 1;
        }
    } while (!size_output(&pool));
    return pool;
}

static problem square_problem(int64_t planes, int64_t side, int64_t taps, int64_t padding) {
    problem pool = {CT_FLOAT32,       .shape = {planes, side, side}, .taps = {taps, taps},
                    .stride = {2, 2}, .padding = {padding, padding}, .dilation = {1, 1}};
    assert_true(size_output(&pool));
    return pool;
}

static double precision(ct_dtype dtype) {
    return dtype == CT_FLOAT64 ? 1e-14 : dtype == CT_FLOAT32 ? 1e-6 : 1e-2;
}

static void check_gradient(const char *op, const cti_arg *args, const problem *pool,
                           const double *expected) {
    ct_tensor *output = blank_tensor(pool->dtype, 3, pool->shape);
    run_kernel_on_threads(op, args, &output, 1);
    for (int64_t i = 0; i < output->numel; i++)
        assert_near(value_at(output, i), expected[i],
                    precision(pool->dtype) * (1 + fabs(expected[i])));
    cti_unref(output);
}

/* The position in its plane of the value that wins an output's window, or -1 if it has none. */
static int64_t winner(const problem *pool, const ct_tensor *input, int64_t at) {
    int64_t height = pool->shape[1], width = pool->shape[2], best = -1;
    int64_t plane = at / pool->pooled[2] / pool->pooled[1] * height * width;
    for (int64_t tap = 0; tap < pool->taps[0] * pool->taps[1]; tap++) {
        int64_t y = at / pool->pooled[2] % pool->pooled[1] * pool->stride[0] - pool->padding[0] +
                    tap / pool->taps[1] * pool->dilation[0];
        int64_t x = at % pool->pooled[2] * pool->stride[1] - pool->padding[1] +
                    tap % pool->taps[1] * pool->dilation[1];
        if (y < 0 || y >= height || x < 0 || x >= width)
            continue;
        double value = value_at(input, plane + y * width + x);
        if (best < 0 || isnan(value) || value > value_at(input, plane + best))
            best = y * width + x;
    }
    return best;
}

static void check_max(problem pool) {
    static const double values[] = {-INFINITY, -INFINITY, -1, 0, 1, 1, 2, NAN};
    bool floats = cti_is_float(pool.dtype), ties = floats && random_below(2);
    ct_tensor *input = random_tensor(pool.dtype, 3, pool.shape, -9, 9, random_below(4) == 0);
    for (int64_t i = 0; ties && i < input->numel; i++)
        set_value(input, i, values[random_below(CTI_COUNT(values))]);
    ct_tensor *outputs[] = {blank_tensor(pool.dtype, 3, pool.pooled),
                            blank_tensor(CT_INT64, 3, pool.pooled)};
    run_kernel_on_threads("max_pool",
                          (cti_arg[]){CTI_TENSOR(input), CTI_INTS(pool.taps, 2),
                                      CTI_INTS(pool.stride, 2), CTI_INTS(pool.padding, 2),
                                      CTI_INTS(pool.dilation, 2), CTI_INT(pool.ceil_mode)},
                          outputs, 2);
    ct_tensor *grad = random_tensor(pool.dtype, 3, pool.pooled, -1, 1, random_below(4) == 0);
    double *expected = calloc((size_t)input->numel, sizeof *expected);
    assert_non_null(expected);
    int64_t least = 0, greatest;
    if (!floats)
        cti_integer_range(pool.dtype, &least, &greatest);
    for (int64_t at = 0; at < grad->numel; at++) {
        int64_t plane = at / pool.pooled[2] / pool.pooled[1] * pool.shape[1] * pool.shape[2];
        int64_t best = winner(&pool, input, at);
        double none = floats ? -INFINITY : (double)least;
        assert_near(value_at(outputs[0], at), best < 0 ? none : value_at(input, plane + best), 0);
        assert_near(value_at(outputs[1], at), (double)cti_max(best, 0), 0);
        expected[plane + cti_max(best, 0)] += value_at(grad, at);
    }
    if (floats)
        check_gradient(
            "max_pool_backward",
            (cti_arg[]){CTI_TENSOR(grad), CTI_TENSOR(outputs[1]), CTI_INTS(pool.shape, 3)}, &pool,
            expected);
    free(expected);
    cti_unref(grad);
    cti_unref(input);
    cti_unref(outputs[0]);
    cti_unref(outputs[1]);
}

/* Returns the window's factor in the divisor. */
static int64_t window(const problem *pool, int axis, int64_t at, int64_t *begin, int64_t *end) {
    int64_t size = pool->shape[axis + 1], count = pool->pooled[axis + 1];
    if (pool->adaptive) {
        *begin = at * size / count;
        *end = ((at + 1) * size + count - 1) / count;
        return *end - *begin;
    }
    int64_t start = at * pool->stride[axis] - pool->padding[axis];
    int64_t stop = cti_min(start + pool->taps[axis], size + pool->padding[axis]);
    *begin = cti_max(start, 0);
    *end = cti_min(stop, size);
    return pool->count_padding ? stop - start : *end - *begin;
}

static void check_average(problem pool) {
    ct_tensor *input = random_tensor(pool.dtype, 3, pool.shape, -1, 2, random_below(4) == 0);
    ct_tensor *grad = random_tensor(pool.dtype, 3, pool.pooled, -1, 1, random_below(4) == 0);
    ct_tensor *output = blank_tensor(pool.dtype, 3, pool.pooled);
    cti_arg args[] = {
        CTI_TENSOR(input),        CTI_INTS(pool.adaptive ? pool.pooled + 1 : pool.taps, 2),
        CTI_INTS(pool.stride, 2), CTI_INTS(pool.padding, 2),
        CTI_INT(pool.ceil_mode),  CTI_INT(pool.count_padding),
        CTI_INT(pool.divisor),    CTI_INTS(pool.shape, 3)};
    run_kernel_on_threads(pool.adaptive ? "adaptive_avg_pool" : "avg_pool", args, &output, 1);
    double *expected = calloc((size_t)input->numel, sizeof *expected);
    assert_non_null(expected);
    for (int64_t at = 0; at < output->numel; at++) {
        int64_t top, bottom, left, right, row = at / pool.pooled[2];
        int64_t area = window(&pool, 0, row % pool.pooled[1], &top, &bottom) *
                       window(&pool, 1, at % pool.pooled[2], &left, &right);
        double sum = 0, divisor = (double)(pool.divisor ? pool.divisor : area);
        for (int64_t y = top; y < bottom; y++) {
            for (int64_t x = left; x < right; x++) {
                int64_t from = (row / pool.pooled[1] * pool.shape[1] + y) * pool.shape[2] + x;
                sum += value_at(input, from);
                expected[from] += value_at(grad, at) / divisor;
            }
        }
        assert_near(value_at(output, at), sum / divisor,
                    precision(pool.dtype) * (1 + fabs(sum / divisor)));
    }
    args[0] = CTI_TENSOR(grad);
    args[1] = pool.adaptive ? args[7] : args[1];
    check_gradient(pool.adaptive ? "adaptive_avg_pool_backward" : "avg_pool_backward", args, &pool,
                   expected);
    free(expected);
    cti_unref(input);
    cti_unref(grad);
    cti_unref(output);
}

static void maxima_of_any_windows(void **state) {
    (void)state;
    FOR_EACH_ISA for (int trial = 0; trial < 600; trial++) {
        ct_dtype dtype = CT_FLOAT32 + trial % 2;
        check_max(random_problem(trial % 5 ? dtype : 1 + random_below(CT_BFLOAT16), true));
    }
}

static void averages_of_any_windows(void **state) {
    (void)state;
    FOR_EACH_ISA for (int trial = 0; trial < 300; trial++) {
        problem pool = random_problem(CT_FLOAT16 + trial % 4, false);
        pool.count_padding = random_below(2);
        pool.adaptive = random_below(3) == 0;
        if (pool.adaptive) {
            bool global = random_below(3) == 0;
            pool.pooled[1] = global ? 1 : 1 + random_below(11);
            pool.pooled[2] = global ? 1 : 1 + random_below(11);
        } else if (random_below(4) == 0) {
            pool.divisor = random_below(2) ? 3 : -2;
        }
        check_average(pool);
    }
}

static void many_planes_are_shared_out(void **state) {
    (void)state;
    FOR_EACH_ISA for (int64_t taps = 2; taps <= 3; taps++) {
        check_max(square_problem(67, 28, taps, taps - 2));
        check_max(square_problem(1, 211, taps, 1));
        check_average(square_problem(37, 27, taps, taps - 2));
    }
}

static void huge_strides_do_not_wrap(void **state) {
    (void)state;
    problem pool = square_problem(3, 5, 3, 1);
    pool.stride[1] = INT64_C(1) << 40;
    assert_true(size_output(&pool));
    FOR_EACH_ISA check_max(pool);
}

static void a_large_window_keeps_its_precision(void **state) {
    (void)state;
    ct_tensor *input = blank_tensor(CT_FLOAT32, 3, (int64_t[]){1, 1024, 1024});
    ct_tensor *output = blank_tensor(CT_FLOAT32, 3, (int64_t[]){1, 1, 1});
    for (int64_t i = 0; i < input->numel; i++)
        ((float *)cti_data(input))[i] = 0.1F;
    cti_arg args[] = {CTI_TENSOR(input), CTI_INTS((int64_t[]){1}, 1)};
    assert_ok(run_kernel("adaptive_avg_pool", args, &output));
    assert_near(value_at(output, 0) / 0.1, 1, 1e-6);
    cti_unref(input);
    cti_unref(output);
}

static void an_index_outside_its_plane_is_refused(void **state) {
    (void)state;
    int64_t pooled[] = {1, 1, 1}, shape[] = {1, 2, 2};
    ct_tensor *grad = random_tensor(CT_FLOAT32, 3, pooled, 0, 1, false);
    ct_tensor *index = random_tensor(CT_INT64, 3, pooled, 4, 4, false);
    ct_tensor *output = blank_tensor(CT_FLOAT32, 3, shape);
    cti_arg args[] = {CTI_TENSOR(grad), CTI_TENSOR(index), CTI_INTS(shape, 3)};
    assert_int_equal(run_kernel("max_pool_backward", args, &output), CT_ERROR_INDEX);
    cti_unref(grad);
    cti_unref(index);
    cti_unref(output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(maxima_of_any_windows),
        cmocka_unit_test(averages_of_any_windows),
        cmocka_unit_test(many_planes_are_shared_out),
        cmocka_unit_test(huge_strides_do_not_wrap),
        cmocka_unit_test(a_large_window_keeps_its_precision),
        cmocka_unit_test(an_index_outside_its_plane_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
