/* Matrix products and convolution on a GPU, by every route, against the CPU in float64 or int64.
 *
 * The factors are small whole numbers, so every sum is exact, and a half type rounds it once.
 * COTAN_TEST_ALL adds the other dtypes, and CLBlast, which takes PoCL long to compile. */
#include "backend/gpu/convolution.h"
#include "backend/gpu/opencl/opencl.h"
#include "device_support.h"
#include "dispatch/dispatch.h"
#include "ops/registry.h"
#include "tensor/device_memory.h"

#define PICK(...) INT_ARRAY(__VA_ARGS__)[random_below(COUNT(INT_ARRAY(__VA_ARGS__)))]

static cti_gpu *gpu(void) {
    return device->state;
}

/* ---- Operands ---- */

typedef struct pair {
    ct_tensor *exact, *placed;
} pair;

static ct_dtype exact_dtype(ct_dtype dtype) {
    return cti_is_float(dtype) ? CT_FLOAT64 : CT_INT64;
}

/* With `is_strided`, its axes lie in any order, with gaps and repeats. NaN surrounds it. */
static pair operand(ct_dtype dtype, bool is_strided, int rank, const int64_t *shape) {
    int64_t strides[CT_MAX_RANK], span = 1, offset = random_below(4);
    int order[CT_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        int other = is_strided && random_below(2) ? (int)random_below(i + 1) : i;
        order[i] = other == i ? 0 : order[other];
        order[other] = rank - 1 - i;
    }
    for (int i = 0; i < rank; i++) {
        int64_t gap = is_strided ? PICK(1, 1, 1, 1, 1, 1, 2, 0) : 1;
        strides[order[i]] = span * gap;
        span *= gap && shape[order[i]] ? gap * shape[order[i]] : 1;
    }
    ct_tensor *flat = ct_empty(exact_dtype(dtype), SHAPE(offset + span + 1));
    for (int64_t i = 0; i <= offset + span; i++) {
        if (cti_is_float(dtype))
            ((double *)ct_data(flat))[i] =
                i < offset || i == offset + span ? NAN : (double)(random_below(7) - 3);
        else
            ((int64_t *)ct_data(flat))[i] = (int64_t)random_bits();
    }
    flat = ct_to(flat, dtype);
    return (pair){ct_as_strided(ct_to(flat, exact_dtype(dtype)), rank, shape, strides, offset),
                  ct_as_strided(ct_to_device(flat, device), rank, shape, strides, offset)};
}

static void assert_same(ct_tensor *placed, ct_tensor *exact) {
    assert_ok(placed && exact ? CT_OK : ct_error_status());
    assert_ptr_equal(ct_tensor_device(placed), device);
    ct_tensor *expected = ct_to(exact, ct_tensor_dtype(placed));
    ct_tensor *actual = ct_to_device(placed, cpu);
    assert_ok(actual ? CT_OK : ct_error_status());
    if (ct_item(total(ct_ne(actual, expected))) != 0)
        fail_msg("a %s result of shape %s differs", CTI_DTYPE(placed), CTI_SHAPE(placed));
}

/* ---- Cases ---- */

static void check_matmul(ct_dtype dtype, int a_rank, const int64_t *a_shape, int b_rank,
                         const int64_t *b_shape) {
    ct_scope_begin();
    pair a = operand(dtype, random_below(4), a_rank, a_shape);
    pair b = operand(dtype, random_below(4), b_rank, b_shape);
    assert_same(ct_matmul(a.placed, b.placed), ct_matmul(a.exact, b.exact));
    ct_scope_end();
}

static void check_linear(ct_dtype dtype, int64_t rows, int64_t inputs, int64_t outputs) {
    ct_scope_begin();
    pair x = operand(dtype, random_below(2), SHAPE(2, rows, inputs));
    pair weight = operand(dtype, random_below(2), SHAPE(outputs, inputs));
    pair bias = operand(dtype, false, SHAPE(outputs));
    assert_same(ct_linear(x.placed, weight.placed, bias.placed),
                ct_linear(x.exact, weight.exact, bias.exact));
    ct_scope_end();
}

static void check_small_products(ct_dtype dtype) {
    for (int i = 0; i < 60; i++) {
        int a_rank = (int)PICK(1, 2, 2, 3, 4), b_rank = (int)PICK(1, 2, 2, 3, 4);
        int64_t outer = PICK(1, 2, 3), inner = PICK(1, 2, 4), depth = PICK(0, 1, 2, 7, 33, 600);
        int64_t a[] = {PICK(1, outer), PICK(1, inner, inner), PICK(1, 3, 5), depth};
        int64_t b[] = {PICK(1, outer), PICK(1, inner, inner), depth, PICK(1, 2, 6)};
        check_matmul(dtype, a_rank, a + 4 - a_rank, b_rank, b + 4 - b_rank - (b_rank == 1));
        if (i % 4 == 0)
            check_linear(dtype, a[2], depth, b[3]);
    }
    check_matmul(dtype, SHAPE(20000), SHAPE(20000));
}

static void check_large_products(ct_dtype dtype) {
    for (int i = 0; i < 4; i++) {
        check_matmul(dtype, SHAPE(130, 47), SHAPE(47, 65));
        check_matmul(dtype, SHAPE(9, 3001), SHAPE(3001, 11));
        check_matmul(dtype, SHAPE(3, 1, 64, 16), SHAPE(2, 16, 128));
        check_linear(dtype, 33, 300, 70);
    }
}

static ct_tensor *apply(const char *name, const cti_arg *args, int count) {
    int index = 0;
    while (strcmp(cti_op_at(index)->name, name) != 0)
        index++;
    ct_tensor *result = NULL;
    assert_ok(cti_apply(cti_op_at(index), args, count, &result));
    ct_tensor *scoped = ct_detach(result);
    cti_unref(result);
    return scoped;
}

typedef struct geometry {
    int64_t input[4], weight[4], stride[2], padding[2], dilation[2], groups;
} geometry;

static ct_tensor *run_pass(const char *name, const geometry *g, ct_tensor *a, ct_tensor *b,
                           cti_arg third) {
    const cti_arg args[] = {
        CTI_TENSOR(a),          CTI_TENSOR(b),           third,
        CTI_INTS(g->stride, 2), CTI_INTS(g->padding, 2), CTI_INTS(g->dilation, 2),
        CTI_INT(g->groups)};
    return apply(name, args, COUNT(args));
}

static void check_gradient(const char *name, const geometry *g, pair grad, pair other,
                           const int64_t *shape) {
    assert_same(run_pass(name, g, grad.placed, other.placed, CTI_INTS(shape, 4)),
                run_pass(name, g, grad.exact, other.exact, CTI_INTS(shape, 4)));
}

static void check_convolution(ct_dtype dtype, geometry g) {
    ct_scope_begin();
    pair x = operand(dtype, false, 4, g.input), weight = operand(dtype, false, 4, g.weight);
    pair bias = random_below(3) ? operand(dtype, false, 1, g.weight) : (pair){ct_none(), ct_none()};
    ct_tensor *y = run_pass("convolution", &g, x.exact, weight.exact, cti_optional(bias.exact));
    assert_same(run_pass("convolution", &g, x.placed, weight.placed, cti_optional(bias.placed)), y);
    pair grad = operand(dtype, false, 4, ct_shape(y));
    check_gradient("convolution_input_grad", &g, grad, weight, g.input);
    check_gradient("convolution_weight_grad", &g, grad, x, g.weight);
    ct_scope_end();
}

static geometry random_geometry(int64_t images, int64_t inputs, int64_t outputs, int64_t side) {
    int64_t groups = PICK(1, 1, 2, 3);
    geometry g = {
        .input = {images, groups * inputs}, .weight = {groups * outputs, inputs}, .groups = groups};
    for (int i = 0; i < 2; i++) {
        g.weight[2 + i] = PICK(1, 2, 3, 3);
        g.stride[i] = PICK(1, 1, 2, 3);
        g.padding[i] = PICK(0, 1, 3);
        g.dilation[i] = PICK(1, 1, 2);
        g.input[2 + i] =
            side * g.stride[i] + (g.weight[2 + i] - 1) * g.dilation[i] + random_below(3);
    }
    return g;
}

static void check_direct_convolutions(ct_dtype dtype) {
    for (int i = 0; i < 40; i++)
        check_convolution(
            dtype, random_geometry(PICK(0, 1, 2, 3), PICK(1, 1, 3), PICK(1, 2, 5), PICK(1, 2, 13)));
    check_convolution(dtype, (geometry){{1, 2, 1, 5000}, {2, 1, 1, 3}, {1, 1}, {0, 1}, {1, 1}, 2});
    check_convolution(
        dtype, (geometry){{2, 1, 3, 3}, {2, 1, 1, 2}, {INT32_MAX, 1}, {0, 0}, {INT32_MAX, 1}, 1});
}

static void check_convolutions_by_products(ct_dtype dtype) {
    size_t usual = cti_gpu_patch_bytes;
    const size_t sizes[] = {usual, 300000, 20000};
    for (int i = 0; i < 12; i++) {
        cti_gpu_patch_bytes = sizes[i % COUNT(sizes)];
        check_convolution(dtype, random_geometry(5, 17, 19, 12));
    }
    cti_gpu_patch_bytes = usual;
    for (int64_t groups = 1; groups <= 2; groups++)
        check_convolution(
            dtype,
            (geometry){
                {3, 32 * groups, 9, 11}, {40 * groups, 32, 1, 1}, {1, 1}, {0, 0}, {1, 1}, groups});
}

/* ---- A library that runs on the host, and holds its caller to dialect.h ---- */

static struct {
    bool takes_bias, declines_all;
    int calls;
} library;

static ct_tensor *fetch(const cti_gpu_gemm *gemm, const cti_gpu_matrix *matrix, ct_dtype dtype,
                        int64_t rows, int64_t columns) {
    assert_true(rows > 0 && columns > 0 && matrix->lead >= (matrix->transposed ? rows : columns));
    int64_t down = matrix->transposed ? 1 : matrix->lead,
            across = matrix->transposed ? matrix->lead : 1;
    int64_t span =
        1 + (gemm->batches - 1) * matrix->batch_stride + (rows - 1) * down + (columns - 1) * across;
    ct_tensor *flat = cti_tensor_empty(dtype, SHAPE(span));
    assert_ok(cti_copy_bytes(CTI_CPU, cti_data(flat), device->id, matrix->data,
                             (size_t)span * cti_itemsize(dtype)));
    ct_tensor *view = ct_as_strided(flat, SHAPE(gemm->batches, rows, columns),
                                    INT_ARRAY(matrix->batch_stride, down, across), 0);
    cti_unref(flat);
    return ct_to(view, CT_FLOAT64);
}

static ct_status gemm_on_host(ct_device *placed, const cti_gpu_gemm *gemm, bool *done) {
    assert_false(cti_is_half(gemm->dtype) && gpu()->gemm_lacks_halves);
    if (library.declines_all || (gemm->bias && !library.takes_bias))
        return CT_OK;
    int outer = cti_enter_device(CTI_CPU);
    ct_scope_begin();
    ct_tensor *c = ct_matmul(fetch(gemm, &gemm->a, gemm->dtype, gemm->rows, gemm->depth),
                             fetch(gemm, &gemm->b, gemm->dtype, gemm->depth, gemm->columns));
    if (gemm->bias)
        c = ct_add(c, fetch(gemm, &(cti_gpu_matrix){.data = gemm->bias, .lead = gemm->columns},
                            gemm->dtype, 1, gemm->columns));
    if (gemm->adds_to_c)
        c = ct_add(c, fetch(gemm, &gemm->c, gemm->c_dtype, gemm->rows, gemm->columns));
    c = ct_contiguous(ct_to(c, gemm->c_dtype));
    assert_ok(cti_copy_bytes(placed->id, (char *)gemm->c.data, CTI_CPU, ct_data(c),
                             (size_t)ct_numel(c) * cti_itemsize(gemm->c_dtype)));
    ct_scope_end();
    cti_enter_device(outer);
    library.calls++;
    *done = true;
    return CT_OK;
}

typedef ct_status gemm_function(ct_device *, const cti_gpu_gemm *, bool *);

/* Every product then goes to `gemm`, or with NULL to our own kernels. */
static void use_library(gemm_function *gemm, bool lacks_halves) {
    static cti_gpu_dialect dialect;
    dialect = *gpu()->dialect;
    dialect.gemm = gemm;
    dialect.convolve = NULL;
    gpu()->dialect = &dialect;
    gpu()->least_gemm_work = 0;
    gpu()->gemm_lacks_halves = lacks_halves;
}

/* ---- Tests ---- */

static void check_floats(void (*check)(ct_dtype)) {
    static const ct_dtype dtypes[] = {CT_FLOAT32, CT_BFLOAT16, CT_FLOAT16, CT_FLOAT64};
    for (int i = 0; i < (tests_all() ? COUNT(dtypes) : 2); i++)
        check(dtypes[i]);
}

DEVICE_TEST(test_own_products) {
    use_library(NULL, false);
    check_floats(check_small_products);
    check_floats(check_large_products);
}

DEVICE_TEST(test_integers_wrap) {
    static const ct_dtype dtypes[] = {CT_INT16, CT_UINT8, CT_INT8, CT_INT32, CT_INT64};
    for (int i = 0; i < (tests_all() ? COUNT(dtypes) : 1); i++) {
        check_small_products(dtypes[i]);
        if (tests_all())
            check_large_products(dtypes[i]);
    }
}

DEVICE_TEST(test_many_batch_axes) {
    for (int i = 0; i < (tests_all() ? 10 : 1); i++)
        check_matmul(CT_FLOAT32, SHAPE(2, 1, 3, 4, 5), SHAPE(4, 1, 5, 2));
}

DEVICE_TEST(test_own_convolutions) {
    use_library(NULL, false);
    check_floats(check_direct_convolutions);
    check_floats(check_convolutions_by_products);
}

DEVICE_TEST(test_calls_to_a_library) {
    for (int mode = 0; mode < 4; mode++) {
        library.takes_bias = mode == 0;
        library.declines_all = mode == 3;
        library.calls = 0;
        use_library(gemm_on_host, mode == 2);
        check_floats(check_small_products);
        check_floats(check_large_products);
        if (mode == 1 || mode == 2)
            check_floats(check_convolutions_by_products);
        assert_true(library.declines_all || library.calls > 40);
    }
}

DEVICE_TEST(test_outer_batches_are_calls_of_their_own) {
    library.declines_all = false;
    library.calls = 0;
    use_library(gemm_on_host, false);
    pair a = operand(CT_FLOAT32, false, SHAPE(2, 1, 256, 512));
    pair b = operand(CT_FLOAT32, false, SHAPE(2, 512, 256));
    assert_same(ct_matmul(a.placed, b.placed), ct_matmul(a.exact, b.exact));
    assert_int_equal(library.calls, 2);
}

static ct_status counted_clblast(ct_device *placed, const cti_gpu_gemm *gemm, bool *done) {
    ct_status status = cti_opencl_gemm(placed, gemm, done);
    library.calls += *done;
    return status;
}

DEVICE_TEST(test_clblast) {
    if (!tests_all() || gpu()->limits.is_cuda)
        skip();
    library.calls = 0;
    use_library(counted_clblast, true);
    check_floats(check_large_products);
    if (isinf(gpu()->least_gemm_work))
        skip();
    check_floats(check_small_products);
    check_floats(check_convolutions_by_products);
    assert_true(library.calls > 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(test_own_products),
        ON_DEVICE(test_integers_wrap),
        ON_DEVICE(test_many_batch_axes),
        ON_DEVICE(test_own_convolutions),
        ON_DEVICE(test_calls_to_a_library),
        ON_DEVICE(test_outer_batches_are_calls_of_their_own),
        ON_DEVICE(test_clblast),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
