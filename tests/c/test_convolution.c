/* The three convolution kernels, against plain loops in double. */
#include "product_support.h"

enum { INPUT, WEIGHT, OUTPUT, ROLES };

typedef struct geometry {
    int64_t batch, groups, inputs, outputs; /* channels per group */
    int64_t size[2], kernel[2], stride[2], padding[2], dilation[2];
} geometry;

static int64_t output_size(const geometry *g, int axis) {
    int64_t room = g->size[axis] + 2 * g->padding[axis] - (g->kernel[axis] - 1) * g->dilation[axis];
    return room < 1 ? 0 : (room - 1) / g->stride[axis] + 1;
}

/* For each of the three tensors: its values, and what the other two give in its place. */
typedef struct reference {
    double *values[ROLES], *sums[ROLES], *magnitudes[ROLES];
} reference;

static void add_terms(reference *r, const int64_t at[ROLES]) {
    for (int role = 0; role < ROLES; role++) {
        int first = (role + 1) % ROLES, second = (role + 2) % ROLES;
        double term = r->values[first][at[first]] * r->values[second][at[second]];
        r->sums[role][at[role]] += term;
        r->magnitudes[role][at[role]] += fabs(term);
    }
}

static void add_output_element(reference *r, const geometry *g, int64_t element) {
    int64_t height = output_size(g, 0), width = output_size(g, 1);
    int64_t x = element % width, y = element / width % height, plane = element / width / height;
    int64_t filter = plane % (g->groups * g->outputs);
    int64_t weight = filter * g->inputs * g->kernel[0] * g->kernel[1];
    for (int64_t channel = 0; channel < g->inputs; channel++)
        for (int64_t i = 0; i < g->kernel[0]; i++)
            for (int64_t j = 0; j < g->kernel[1]; j++, weight++) {
                int64_t row = y * g->stride[0] + i * g->dilation[0] - g->padding[0];
                int64_t column = x * g->stride[1] + j * g->dilation[1] - g->padding[1];
                int64_t input_plane = plane / g->outputs * g->inputs + channel;
                if (row >= 0 && row < g->size[0] && column >= 0 && column < g->size[1])
                    add_terms(r, (int64_t[]){(input_plane * g->size[0] + row) * g->size[1] + column,
                                             weight, element});
            }
}

static void check_pass(const geometry *g, ct_tensor *const tensors[ROLES], ct_tensor *bias,
                       int role, const reference *r) {
    static const char *const ops[ROLES] = {"convolution_input_grad", "convolution_weight_grad",
                                           "convolution"};
    const cti_layout *layout = &tensors[role]->layout;
    if (tensors[role]->numel == 0)
        return;
    cti_arg third = role != OUTPUT ? CTI_INTS(layout->shape, 4)
                    : bias         ? CTI_TENSOR(bias)
                                   : CTI_ABSENT;
    cti_arg args[] = {CTI_TENSOR(tensors[role == OUTPUT ? INPUT : OUTPUT]),
                      CTI_TENSOR(tensors[role == WEIGHT ? INPUT : WEIGHT]),
                      third,
                      CTI_INTS(g->stride, 2),
                      CTI_INTS(g->padding, 2),
                      CTI_INTS(g->dilation, 2),
                      CTI_INT(g->groups)};
    ct_tensor *result = cti_tensor_empty(layout->dtype, 4, layout->shape);
    assert_non_null(result);
    FOR_EACH_ISA {
        run_on_any_threads(ops[role], args, result);
        for (int64_t i = 0; i < result->numel; i++) {
            double offset =
                role == OUTPUT && bias
                    ? value_at(bias, i / layout->shape[3] / layout->shape[2] % bias->numel)
                    : 0;
            double sum = r->sums[role][i] + offset;
            assert_near(value_at(result, i), sum,
                        sum_tolerance(layout->dtype, sum, r->magnitudes[role][i] + fabs(offset)));
        }
    }
    cti_unref(result);
}

/* `odd_value` replaces one element of the input, unless it is 0. Of the output's gradient, only
 * `percent` is not 0. */
static void check_thinned(const geometry *g, ct_dtype dtype, double odd_value, int percent) {
    int64_t filters = g->groups * g->outputs;
    int64_t shapes[ROLES][4] = {{g->batch, g->groups * g->inputs, g->size[0], g->size[1]},
                                {filters, g->inputs, g->kernel[0], g->kernel[1]},
                                {g->batch, filters, output_size(g, 0), output_size(g, 1)}};
    ct_tensor *tensors[ROLES];
    reference r;
    for (int role = 0; role < ROLES; role++) {
        tensors[role] = random_tensor(dtype, 4, shapes[role], -1, 1, random_below(4) == 0);
        if (role == INPUT && odd_value != 0)
            cti_store_float(element_at(tensors[role], random_below(tensors[role]->numel)), dtype,
                            odd_value);
        if (role == OUTPUT && percent < 100)
            thinned(tensors[role], percent);
        r.values[role] = values_of(tensors[role]);
        r.sums[role] = test_calloc((size_t)tensors[role]->numel + 1, sizeof(double));
        r.magnitudes[role] = test_calloc((size_t)tensors[role]->numel + 1, sizeof(double));
    }
    ct_tensor *bias = random_below(3) ? random_tensor(dtype, 1, &filters, -1, 1, true) : NULL;
    for (int64_t element = 0; element < tensors[OUTPUT]->numel; element++)
        add_output_element(&r, g, element);
    for (int role = 0; role < ROLES; role++)
        check_pass(g, tensors, bias, role, &r);
    for (int role = 0; role < ROLES; role++) {
        cti_unref(tensors[role]);
        test_free(r.values[role]);
        test_free(r.sums[role]);
        test_free(r.magnitudes[role]);
    }
    cti_unref(bias);
}

static void check_passes(const geometry *g, ct_dtype dtype, double odd_value) {
    check_thinned(g, dtype, odd_value, 100);
}

static geometry random_geometry(int64_t groups, int64_t inputs, int64_t outputs) {
    geometry g = {
        .batch = 1 + random_below(3), .groups = groups, .inputs = inputs, .outputs = outputs};
    for (int axis = 0; axis < 2; axis++) {
        do {
            g.size[axis] = 1 + random_below(16);
            g.kernel[axis] = 1 + random_below(4);
            g.stride[axis] = random_below(2) ? 1 : 1 + random_below(4);
            g.padding[axis] = random_below(4);
            g.dilation[axis] = random_below(2) ? 1 : 1 + random_below(4);
        } while (output_size(&g, axis) == 0);
    }
    return g;
}

static ct_dtype random_dtype(void) {
    static const ct_dtype dtypes[] = {CT_FLOAT32, CT_FLOAT32, CT_FLOAT32, CT_FLOAT64,
                                      CT_FLOAT64, CT_FLOAT16, CT_BFLOAT16};
    return dtypes[random_below(CTI_COUNT(dtypes))];
}

static void test_few_channels(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(150); trial++) {
        geometry g = random_geometry(1 + random_below(3), 1 + random_below(4), 1 + random_below(5));
        check_passes(&g, random_dtype(), 0);
    }
}

static void test_many_channels(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(70); trial++) {
        int64_t many = 1 + random_below(70), some = 1 + random_below(12);
        geometry g =
            random_geometry(1 + (trial % 5 == 0), trial % 2 ? many : some, trial % 2 ? some : many);
        check_passes(&g, random_dtype(), 0);
    }
}

static void test_depthwise(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(60); trial++) {
        geometry g = random_geometry(1 + random_below(70), 1, 1);
        check_passes(&g, random_dtype(), 0);
    }
}

static void test_several_blocks_along_each_axis(void **state) {
    (void)state;
    static const geometry cases[] = {
        {5, 1, 70, 135, {3, 3}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, /* channels */
        {2, 2, 140, 9, {5, 4}, {3, 3}, {2, 2}, {1, 1}, {1, 1}},  /* and groups */
        {70, 1, 8, 8, {6, 6}, {3, 2}, {1, 1}, {1, 1}, {1, 1}},   /* images */
        {2, 1, 8, 9, {61, 50}, {3, 2}, {2, 1}, {1, 0}, {1, 2}},  /* rows */
        {1, 1, 9, 8, {2, 1300}, {1, 3}, {1, 2}, {0, 9}, {1, 3}}, /* parts of rows */
        {1, 9, 1, 1, {2, 1300}, {2, 3}, {1, 2}, {1, 9}, {1, 3}}, /* the same, depthwise */
        {3, 20, 1, 1, {30, 31}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
        {3, 1, 1, 6, {40, 45}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},   /* rows of patches */
        {1, 2, 3, 1, {2, 2500}, {2, 4}, {1, 2}, {0, 2}, {1, 1}},  /* parts of rows of patches */
        {2, 1, 45, 1, {20, 20}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},  /* channels of patches */
        {3, 1, 20, 30, {10, 13}, {1, 1}, {1, 1}, {0, 0}, {1, 1}}, /* pointwise */
        {9, 1, 400, 17, {2, 2}, {1, 1}, {1, 1}, {0, 0}, {1, 1}},
    };
    for (int i = 0; i < CTI_COUNT(cases); i++)
        check_passes(&cases[i], i % 3 == 1 ? CT_FLOAT64 : CT_FLOAT32, 0);
}

/* With three adjacent taps each way and enough channels and pixels, float32 goes by Winograd. */
static void test_winograd(void **state) {
    (void)state;
    static const geometry cases[] = {
        {3, 1, 25, 31, {8, 12}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
        {2, 1, 33, 38, {19, 15}, {3, 3}, {1, 1}, {2, 0}, {1, 1}},  /* parts of tiles */
        {2, 1, 34, 40, {19, 21}, {3, 3}, {1, 1}, {1, 3}, {1, 1}},  /* tiles in the padding */
        {2, 2, 70, 67, {8, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},    /* blocks and groups */
        {25, 1, 23, 24, {10, 10}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, /* images */
        {1, 1, 20, 21, {41, 60}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},  /* rows */
        {1, 1, 26, 27, {4, 531}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},  /* parts of rows */
    };
    for (int i = 0; i < CTI_COUNT(cases); i++)
        check_passes(&cases[i], CT_FLOAT32, 0);
    check_passes(&cases[0], CT_BFLOAT16, 0);
    for (int trial = 0; trial < 4; trial++)
        check_passes(&cases[0], CT_FLOAT32, trial == 0 ? NAN : INFINITY);
}

static void test_gradients_that_are_mostly_zeros(void **state) {
    (void)state;
    static const geometry cases[] = {
        {2, 1, 70, 135, {8, 9}, {1, 2}, {1, 1}, {0, 1}, {1, 1}},  /* channels */
        {40, 1, 16, 24, {8, 8}, {1, 3}, {1, 1}, {0, 1}, {1, 1}},  /* slices of images */
        {1, 1, 17, 25, {45, 30}, {3, 3}, {2, 1}, {1, 1}, {2, 1}}, /* bands of rows */
        {1, 1, 17, 25, {2, 500}, {2, 3}, {1, 2}, {0, 5}, {1, 1}}, /* parts of rows */
    };
    for (int i = 0; i < CTI_COUNT(cases); i++)
        check_thinned(&cases[i], CT_FLOAT32, 0, 20);
    for (int trial = 0; trial < TRIALS(16); trial++) {
        geometry g = {.batch = 1,
                      .groups = 1,
                      .inputs = 24 + random_below(12),
                      .outputs = 24 + random_below(12)};
        for (int axis = 0; axis < 2; axis++) {
            g.kernel[axis] = 1 + axis + random_below(4);
            g.stride[axis] = 1 + random_below(2);
            g.padding[axis] = random_below(4);
            g.dilation[axis] = axis == 0 ? 1 + random_below(2) : 1;
            g.size[axis] = 7 * g.stride[axis] + g.kernel[axis] * g.dilation[axis] + random_below(3);
        }
        check_thinned(&g, CT_FLOAT32, trial % 4 == 3 ? INFINITY : 0, trial);
    }
}

static void test_sums_without_terms(void **state) {
    (void)state;
    static const geometry cases[] = {
        {0, 1, 3, 4, {5, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
        {2, 1, 0, 4, {5, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
        {2, 1, 3, 0, {5, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}},
        {2, 1, 3, 4, {0, 5}, {1, 3}, {1, 1}, {1, 1}, {1, 1}},
        {2, 1, 9, 9, {1, 1}, {2, 2}, {1, 1}, {2, 2}, {4, 4}}, /* every tap is in the padding */
        {2, 1, 9, 9, {4, 4}, {1, 3}, {INT64_MAX, INT64_MAX}, {0, 0}, {INT64_MAX, 1}},
    };
    for (int i = 0; i < CTI_COUNT(cases); i++)
        for (int trial = 0; trial < 4; trial++)
            check_passes(&cases[i], random_dtype(), 0);
}

static void test_nan_and_infinity_reach_only_their_own_sums(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS(30); trial++) {
        int64_t channels = trial % 3 == 0 ? 1 : 1 + random_below(12);
        geometry g = random_geometry(channels == 1 ? 11 : 1, channels, channels);
        check_passes(&g, CT_FLOAT32, trial % 2 ? NAN : INFINITY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_few_channels),
        cmocka_unit_test(test_many_channels),
        cmocka_unit_test(test_depthwise),
        cmocka_unit_test(test_several_blocks_along_each_axis),
        cmocka_unit_test(test_winograd),
        cmocka_unit_test(test_gradients_that_are_mostly_zeros),
        cmocka_unit_test(test_sums_without_terms),
        cmocka_unit_test(test_nan_and_infinity_reach_only_their_own_sums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
