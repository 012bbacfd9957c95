/* For the tests of kernels that sum products. */
#ifndef COTAN_TESTS_PRODUCT_SUPPORT_H
#define COTAN_TESTS_PRODUCT_SUPPORT_H

#include "kernel_support.h"
#include <float.h>

/* In row-major order. End it with test_free. */
static inline double *values_of(const ct_tensor *tensor) {
    double *values = test_malloc((size_t)(tensor->numel + 1) * sizeof *values);
    for (int64_t i = 0; i < tensor->numel; i++)
        values[i] = value_at(tensor, i);
    return values;
}

/* Leaves about `percent` of the elements, and makes zeros of either sign of the rest. */
static inline ct_tensor *thinned(ct_tensor *tensor, int percent) {
    for (int64_t i = 0; i < tensor->numel; i++)
        if (random_below(100) >= percent)
            cti_store_float(element_at(tensor, i), tensor->layout.dtype, i % 7 ? 0.0 : -0.0);
    return tensor;
}

/* A few roundings at the scale of the terms' total magnitude, and one more into a half type. */
static inline double sum_tolerance(ct_dtype dtype, double sum, double magnitude) {
    if (dtype == CT_FLOAT64)
        return 8 * DBL_EPSILON * magnitude;
    double last_rounding = dtype == CT_FLOAT16    ? 0x1p-11 * fabs(sum) + 0x1p-25
                           : dtype == CT_BFLOAT16 ? 0x1p-8 * fabs(sum)
                                                  : 0;
    return 8 * FLT_EPSILON * magnitude + last_rounding;
}

/* Runs a kernel on 1, 2 and 5 threads, which must all write the same bits over all of `output`. */
static inline void run_on_any_threads(const char *op, const cti_arg *args, ct_tensor *output) {
    static const int counts[] = {1, 2, 5};
    size_t bytes = (size_t)output->numel * cti_itemsize(output->layout.dtype);
    void *first = test_malloc(bytes);
    for (int i = 0; i < CTI_COUNT(counts); i++) {
        assert_ok(ct_set_num_threads(counts[i]));
        memset(cti_data(output), 0x55 + i, bytes);
        assert_ok(run_kernel(op, args, &output));
        if (i == 0)
            memcpy(first, cti_data(output), bytes);
        assert_true(memcmp(first, cti_data(output), bytes) == 0);
    }
    test_free(first);
}

#endif
