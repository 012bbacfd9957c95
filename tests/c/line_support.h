/* For tests of kernels that work along the middle axis of [outer, length, inner]. */
#ifndef COTAN_TESTS_LINE_SUPPORT_H
#define COTAN_TESTS_LINE_SUPPORT_H

#include "kernel_support.h"
#include <stdlib.h>

/* Between them, these reach every way to walk the lines, on every instruction set. */
static const int64_t line_shapes[][3] = {
    {1, 1, 1},    {3, 5, 1},     {37, 10, 1}, {35, 19, 1},  {301, 3, 1},  {5, 49, 1},
    {9, 2100, 1}, {1, 70001, 1}, {2, 1, 5},   {4, 7, 3},    {90, 14, 14}, {3, 70, 35},
    {2, 9, 1101}, {1, 90, 300},  {1, 300, 2}, {1, 4100, 5},
};

static inline int64_t count_lines(const int64_t *shape) {
    return shape[0] * shape[2];
}

static inline int64_t place(const int64_t *shape, int64_t line, int64_t along) {
    return (line / shape[2] * shape[1] + along) * shape[2] + line % shape[2];
}

/* The distance from 1 to the next value. */
static inline double epsilon_of(ct_dtype dtype) {
    return dtype == CT_FLOAT64   ? 0x1p-52
           : dtype == CT_FLOAT32 ? 0x1p-23
           : dtype == CT_FLOAT16 ? 0x1p-10
                                 : 0x1p-7;
}

/* A relative error: one rounding to the dtype, and some steps of its computing type. */
static inline double allowance(ct_dtype dtype, double steps) {
    return epsilon_of(dtype) / 2 + steps * epsilon_of(cti_compute_dtype(dtype));
}

/* A sum whose own error is far below a float64 kernel's. */
typedef struct careful_sum {
    double sum, error;
} careful_sum;

static inline void add_carefully(careful_sum *to, double term) {
    double sum = to->sum + term;
    to->error += fabs(to->sum) >= fabs(term) ? to->sum - sum + term : term - sum + to->sum;
    to->sum = sum;
}

static inline double total_of(careful_sum sum) {
    return isfinite(sum.sum) ? sum.sum + sum.error : sum.sum;
}

#endif
