/* The matmul and linear kernels, against plain loops in higher precision. */
#include "backend/cpu/amx.h"
#include "product_support.h"

static const ct_dtype float_dtypes[] = {CT_FLOAT32, CT_FLOAT64, CT_FLOAT16, CT_BFLOAT16};

typedef enum arrangement { ROW_MAJOR, TRANSPOSED, SCRAMBLED } arrangement;

/* Takes over the reference to `tensor`. */
static ct_tensor *with_layout(ct_tensor *tensor, const cti_layout *layout) {
    ct_tensor *view = cti_tensor_over(tensor->storage, layout);
    assert_non_null(view);
    cti_unref(tensor);
    return view;
}

static ct_tensor *swap_last_axes(ct_tensor *tensor) {
    cti_layout layout = tensor->layout;
    int last = layout.rank - 1;
    for (int i = 0; i < 2; i++) {
        layout.shape[last - i] = tensor->layout.shape[last - 1 + i];
        layout.strides[last - i] = tensor->layout.strides[last - 1 + i];
    }
    return with_layout(tensor, &layout);
}

static ct_tensor *random_matrix(ct_dtype dtype, int64_t rows, int64_t columns, arrangement order) {
    if (order == TRANSPOSED)
        return swap_last_axes(random_tensor(dtype, 2, (int64_t[]){columns, rows}, -1, 1, false));
    return random_tensor(dtype, 2, (int64_t[]){rows, columns}, -1, 1, order == SCRAMBLED);
}

/* Both operands as batches of matrices, broadcast to one rank. */
static void as_matrices(const ct_tensor *a, const ct_tensor *b, ct_tensor views[2]) {
    cti_layout layouts[2] = {a->layout, b->layout};
    if (a->layout.rank == 1)
        layouts[0] = (cti_layout){
            a->layout.dtype, 2, a->layout.offset, {1, a->numel}, {0, a->layout.strides[0]}};
    if (b->layout.rank == 1)
        layouts[1] = (cti_layout){
            b->layout.dtype, 2, b->layout.offset, {b->numel, 1}, {b->layout.strides[0], 0}};
    int batch_rank = layouts[0].rank - 2;
    int64_t batch[CT_MAX_RANK];
    memcpy(batch, layouts[0].shape, sizeof batch);
    assert_true(cti_broadcast_with(&batch_rank, batch, layouts[1].rank - 2, layouts[1].shape));
    for (int i = 0; i < 2; i++) {
        cti_layout full = layouts[i];
        full.rank = batch_rank + 2;
        for (int axis = 0; axis < full.rank; axis++) {
            full.shape[axis] = axis < batch_rank
                                   ? batch[axis]
                                   : layouts[i].shape[axis - full.rank + layouts[i].rank];
            full.strides[axis] = cti_broadcast_stride(&layouts[i], full.rank, axis);
        }
        cti_borrow_view(&views[i], i == 0 ? a : b, &full);
    }
}

/* The kernels do not mind that it keeps the axes of vectors. */
static ct_tensor *empty_product(const ct_tensor *a, const ct_tensor *b) {
    ct_tensor views[2];
    as_matrices(a, b, views);
    cti_layout layout = views[0].layout;
    layout.shape[layout.rank - 1] = views[1].layout.shape[layout.rank - 1];
    return random_tensor(layout.dtype, layout.rank, layout.shape, 99, 100, false);
}

static void assert_product(const ct_tensor *result, const ct_tensor *a, const ct_tensor *b,
                           const ct_tensor *bias) {
    ct_tensor views[2];
    as_matrices(a, b, views);
    int last = views[0].layout.rank - 1;
    int64_t m = views[0].layout.shape[last - 1], k = views[0].layout.shape[last];
    int64_t n = views[1].layout.shape[last];
    double *left = values_of(&views[0]), *right = values_of(&views[1]);
    for (int64_t i = 0; i < result->numel; i++) {
        double total = bias ? value_at(bias, i % n) : 0, lost = 0, magnitude = fabs(total);
        for (int64_t depth = 0; depth < k; depth++) {
            double term = left[i / n * k + depth] * right[(i / n / m * k + depth) * n + i % n];
            /* What each addition rounds away is kept. ARM's long double is too slow for that. */
            double next = total + term, added = next - total;
            lost += (total - (next - added)) + (term - added);
            total = next;
            magnitude += fabs(term);
        }
        double sum = isfinite(total) ? total + lost : total;
        assert_near(value_at(result, i), sum, sum_tolerance(result->layout.dtype, sum, magnitude));
    }
    test_free(left);
    test_free(right);
}

/* These two end the references that they are given. */
static void check_matmul(ct_tensor *a, ct_tensor *b) {
    ct_tensor *result = empty_product(a, b);
    FOR_EACH_ISA {
        run_on_any_threads("matmul", (cti_arg[]){CTI_TENSOR(a), CTI_TENSOR(b)}, result);
        assert_product(result, a, b, NULL);
    }
    cti_unref(result);
    cti_unref(a);
    cti_unref(b);
}

static void check_linear(ct_tensor *input, ct_tensor *weight, ct_tensor *bias) {
    ct_tensor *b = swap_last_axes(cti_ref(weight)), *result = empty_product(input, b);
    cti_arg args[] = {CTI_TENSOR(input), CTI_TENSOR(weight), bias ? CTI_TENSOR(bias) : CTI_ABSENT};
    FOR_EACH_ISA {
        run_on_any_threads("linear", args, result);
        assert_product(result, input, b, bias);
    }
    ct_tensor *used[] = {input, weight, bias, b, result};
    for (int i = 0; i < CTI_COUNT(used); i++)
        cti_unref(used[i]);
}

static int64_t random_size(void) {
    static const int64_t limits[] = {1, 4, 20, 80};
    return 1 + random_below(limits[random_below(CTI_COUNT(limits))]);
}

static void test_every_edge_of_a_tile(void **state) {
    (void)state;
    for (int64_t m = 1; m <= 14; m++)
        for (int64_t n = 1; n <= 66; n++) {
            ct_dtype dtype = float_dtypes[m > 6 && n % 2];
            check_matmul(random_matrix(dtype, m, 3, ROW_MAJOR),
                         random_matrix(dtype, 3, n, (arrangement)random_below(2)));
        }
}

static void test_every_count_of_rows(void **state) {
    (void)state;
    for (int64_t m = 1; m <= 110; m++) {
        int64_t n = 1 + random_below(20), k = m % 2 ? 1 + random_below(5) : 130;
        check_linear(random_matrix(CT_FLOAT32, m, k, ROW_MAJOR),
                     random_matrix(CT_FLOAT32, n, k, ROW_MAJOR),
                     random_tensor(CT_FLOAT32, 1, &n, -1, 1, false));
    }
}

static void test_random_matrices(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(400); trial++) {
        ct_dtype dtype = float_dtypes[trial % CTI_COUNT(float_dtypes)];
        int64_t m = random_size(), n = random_size(), k = random_size();
        check_matmul(random_matrix(dtype, m, k, (arrangement)random_below(3)),
                     random_matrix(dtype, k, n, (arrangement)random_below(3)));
    }
}

static void test_several_blocks_along_each_axis(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {
        {103, 401, 70}, {14, 390, 700}, {3, 130, 1100}, {1, 700, 300}, {300, 700, 1},
        {5, 9001, 7},   {1, 70001, 1},  {33, 1100, 18}, {200, 1, 300}, {250, 300, 3},
        {230, 9, 70},   {100, 140, 11}, {3, 4200, 40}};
    for (int i = 0; i < CTI_COUNT(sizes); i++)
        for (int orders = 0; orders < 5; orders++) {
            ct_dtype dtype = float_dtypes[(i + orders) % 3 == 0];
            check_matmul(random_matrix(dtype, sizes[i][0], sizes[i][1],
                                       orders == 4 ? SCRAMBLED : (arrangement)(orders / 2)),
                         random_matrix(dtype, sizes[i][1], sizes[i][2],
                                       orders == 4 ? SCRAMBLED : (arrangement)(orders % 2)));
        }
}

/* Some of the last of the batch's axes, then the matrix; or else a vector along k. */
static ct_tensor *random_operand(ct_dtype dtype, const int64_t batch[3], int64_t rows,
                                 int64_t columns, int64_t k) {
    int rank = 1 + (int)random_below(5);
    int64_t shape[5] = {k};
    for (int axis = 0; rank > 1 && axis < rank; axis++) {
        int64_t sizes[] = {batch[0], batch[1], batch[2], rows, columns};
        shape[axis] = axis < rank - 2 && random_below(3) == 0 ? 1 : sizes[5 - rank + axis];
    }
    ct_tensor *tensor = random_tensor(dtype, rank, shape, -1, 1, random_below(2));
    cti_layout layout = tensor->layout;
    /* Thousands of equal terms all round one way, and have a test of their own. */
    int64_t repeated = random_below(rank);
    if (random_below(4) == 0 && shape[repeated] < 1000)
        layout.strides[repeated] = 0;
    return with_layout(tensor, &layout);
}

static void test_batches_broadcast(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(300); trial++) {
        ct_dtype dtype = float_dtypes[trial % CTI_COUNT(float_dtypes)];
        int64_t batch[] = {1 + random_below(3), 1 + random_below(4), 1 + random_below(5)};
        int64_t m = 1 + random_below(9), n = 1 + random_below(20);
        int64_t k = trial % 50 == 0 ? 2100 : random_below(20);
        check_matmul(random_operand(dtype, batch, m, k, k), random_operand(dtype, batch, k, n, k));
    }
}

static void test_linear(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(300); trial++) {
        ct_dtype dtype = float_dtypes[trial % CTI_COUNT(float_dtypes)];
        int64_t batch[] = {1, 1 + random_below(2), 1 + random_below(3)};
        int64_t n = random_size(), k = trial % 37 == 0 ? 2500 : random_size() - (trial % 5 == 0);
        ct_tensor *bias = trial % 3 ? random_tensor(dtype, 1, &n, -1, 1, true) : NULL;
        check_linear(random_operand(dtype, batch, 1 + random_below(14), k, k),
                     random_matrix(dtype, n, k, (arrangement)random_below(3)), bias);
    }
}

/* Few rows and a wide weight make the kernel multiply the transposes. */
static void test_linear_with_few_rows(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{32, 70, 67},   {47, 401, 101}, {160, 320, 450},
                                       {20, 173, 170}, {67, 140, 150}, {37, 783, 301},
                                       {130, 270, 261}};
    for (int i = 0; i < CTI_COUNT(sizes); i++) {
        ct_dtype dtype = float_dtypes[i == 1];
        check_linear(
            random_matrix(dtype, sizes[i][0], sizes[i][1], (arrangement)(i < 4 ? i % 3 : 0)),
            random_matrix(dtype, sizes[i][2], sizes[i][1], ROW_MAJOR),
            random_tensor(dtype, 1, &sizes[i][2], -1, 1, false));
    }
}

static void test_zero_times_infinity_is_nan(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(60); trial++) {
        int64_t m = random_size(), n = random_size(), k = random_size();
        ct_tensor *a = random_matrix(CT_FLOAT32, m, k, (arrangement)random_below(2));
        ct_tensor *b = random_matrix(CT_FLOAT32, k, n, (arrangement)random_below(2));
        *(float *)element_at(a, k - 1) = 0;
        *(float *)element_at(b, b->numel - 1) = INFINITY;
        *(float *)element_at(a, random_below(a->numel)) = trial % 2 ? NAN : -INFINITY;
        check_matmul(a, b);
    }
}

/* Threads cut these into many pieces, which share what they pack. The last is sliced. */
static void test_large_products(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{210, 90, 333}, {130, 800, 270}, {131, 4400, 129}};
    for (int i = 0; i < CTI_COUNT(sizes); i++)
        check_matmul(random_matrix(CT_FLOAT32, sizes[i][0], sizes[i][1], (arrangement)(i % 2)),
                     random_matrix(CT_FLOAT32, sizes[i][1], sizes[i][2], (arrangement)(i == 0)));
}

/* On AVX-512 BF16, each size spans two blocks along one axis, and k ends in half a pair. */
static void test_large_bfloat16_products(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{401, 35, 70}, {53, 515, 33}, {19, 41, 275}};
    for (int i = 0; i < CTI_COUNT(sizes); i++)
        for (int order = 0; order < 3; order++) {
            int64_t m = sizes[i][0], k = sizes[i][1], n = sizes[i][2];
            check_linear(random_matrix(CT_BFLOAT16, m, k, (arrangement)order),
                         random_matrix(CT_BFLOAT16, n, k, (arrangement)((order + i) % 3)),
                         random_tensor(CT_BFLOAT16, 1, &n, -1, 1, false));
        }
}

static void test_many_zeros_on_the_left(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(10); trial++) {
        int64_t m = trial == 0 ? 300 : 32 + random_below(40),
                k = trial == 1 ? 1100 : 24 + random_below(150);
        int64_t n = cti_max(64, (1 << 22) / (m * k)) + 1 + random_below(100);
        ct_tensor *a =
            thinned(random_matrix(CT_FLOAT32, m, k, (arrangement)random_below(2)), trial * 2);
        ct_tensor *weight = random_matrix(CT_FLOAT32, n, k, (arrangement)random_below(2));
        if (trial % 3 == 2) {
            *(float *)element_at(a, random_below(a->numel)) = NAN;
            *(float *)element_at(weight, random_below(weight->numel)) = trial % 2 ? NAN : INFINITY;
        }
        check_linear(a, weight, trial % 4 ? random_tensor(CT_FLOAT32, 1, &n, -1, 1, false) : NULL);
    }
}

/* Equal terms round the same way every time: added one by one, these would be off by 4%. */
static void test_long_sums_stay_accurate(void **state) {
    (void)state;
    int64_t k = 1 << 22;
    for (int64_t stride = 0; stride <= 1; stride++) {
        ct_tensor *a = random_tensor(CT_FLOAT32, 1, (int64_t[]){stride ? k : 1}, 0.1, 0.1, false);
        ct_tensor *b = random_tensor(CT_FLOAT32, 1, (int64_t[]){stride ? k : 1}, 1, 1, false);
        cti_layout layout = {CT_FLOAT32, 1, 0, {k}, {stride}};
        a = with_layout(a, &layout);
        b = with_layout(b, &layout);
        ct_tensor *result = empty_product(a, b);
        FOR_EACH_ISA {
            run_on_any_threads("matmul", (cti_arg[]){CTI_TENSOR(a), CTI_TENSOR(b)}, result);
            assert_near(value_at(result, 0) / (double)k, 0.1, 1e-6);
        }
        cti_unref(result);
        cti_unref(a);
        cti_unref(b);
    }
}

static void test_integers_wrap(void **state) {
    (void)state;
    static const ct_dtype dtypes[] = {CT_UINT8, CT_INT8, CT_INT16, CT_INT32, CT_INT64};
    for (int trial = 0; trial < TRIALS(40); trial++) {
        ct_dtype dtype = dtypes[trial % CTI_COUNT(dtypes)];
        int64_t m = random_size(), n = trial < 5 ? 300 : random_size(), k = random_size() - 1;
        ct_tensor *a = random_tensor(dtype, 3, (int64_t[]){2, m, k}, -9e18, 9e18, true);
        ct_tensor *b = random_tensor(dtype, 2, (int64_t[]){k, n}, -9e18, 9e18, true);
        ct_tensor *operands[] = {a, b}, *result = empty_product(a, b);
        for (int which = 0; which < 2; which++)
            for (int64_t i = 0; i < operands[which]->numel; i++)
                cti_store_int(element_at(operands[which], i), dtype, (int64_t)random_bits());
        run_on_any_threads("matmul", (cti_arg[]){CTI_TENSOR(a), CTI_TENSOR(b)}, result);
        for (int64_t i = 0; i < result->numel; i++) {
            uint64_t sum = 0, wrapped;
            for (int64_t depth = 0; depth < k; depth++)
                sum += (uint64_t)cti_load_int(element_at(a, i / n * k + depth), dtype) *
                       (uint64_t)cti_load_int(element_at(b, depth * n + i % n), dtype);
            cti_store_int(&wrapped, dtype, (int64_t)sum);
            assert_memory_equal(element_at(result, i), &wrapped, cti_itemsize(dtype));
        }
        cti_unref(result);
        cti_unref(a);
        cti_unref(b);
    }
}

/* Smaller than the float32 products that are sent there, so as to try many edges. */
static void test_amx_with_any_sizes(void **state) {
    (void)state;
    cti_gemm p = {.m = 64, .n = 64, .k = 64, .a = {NULL, 64, 1}, .b = {NULL, 64, 1}};
    assert_ok(ct_set_isa(ct_available_isa(0)));
    if (!cti_suits_amx(CT_BFLOAT16, &p))
        skip();
    for (int trial = 0; trial < 200; trial++) {
        ct_dtype dtype = trial % 2 ? CT_FLOAT32 : CT_BFLOAT16;
        int64_t m = random_size(), n = random_size(), k = random_size() * (trial % 7 ? 1 : 50);
        ct_tensor *a = random_matrix(dtype, m, k, (arrangement)random_below(2));
        ct_tensor *b = random_matrix(dtype, k, n, (arrangement)random_below(2));
        ct_tensor *bias = trial % 3 ? NULL : random_tensor(dtype, 1, &n, -1, 1, false);
        ct_tensor *c = empty_product(a, b), *used[] = {a, b, bias, c};
        if (trial % 5 == 0)
            cti_store_float(element_at(a, random_below(m * k)), dtype, INFINITY);
        p = (cti_gemm){m,
                       n,
                       k,
                       {cti_data(a), a->layout.strides[0], a->layout.strides[1]},
                       {cti_data(b), b->layout.strides[0], b->layout.strides[1]},
                       cti_data(c),
                       n,
                       .column_bias = bias ? cti_data(bias) : NULL};
        assert_ok(CTI_PICK_ISA(cti_amx_products)->run(dtype, &p, &(cti_gemm_batch){.count = 1}, k));
        assert_product(c, a, b, bias);
        for (int i = 0; i < CTI_COUNT(used); i++)
            cti_unref(used[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_edge_of_a_tile),
        cmocka_unit_test(test_every_count_of_rows),
        cmocka_unit_test(test_random_matrices),
        cmocka_unit_test(test_several_blocks_along_each_axis),
        cmocka_unit_test(test_batches_broadcast),
        cmocka_unit_test(test_linear),
        cmocka_unit_test(test_linear_with_few_rows),
        cmocka_unit_test(test_zero_times_infinity_is_nan),
        cmocka_unit_test(test_large_products),
        cmocka_unit_test(test_large_bfloat16_products),
        cmocka_unit_test(test_many_zeros_on_the_left),
        cmocka_unit_test(test_long_sums_stay_accurate),
        cmocka_unit_test(test_integers_wrap),
        cmocka_unit_test(test_amx_with_any_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
