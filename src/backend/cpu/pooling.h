/* The vector code behind pooling, on row-major planes. */
#ifndef COTAN_BACKEND_CPU_POOLING_H
#define COTAN_BACKEND_CPU_POOLING_H

#include "backend/cpu/variant.h"

/* One axis of a plane. Window i has its tap j at i * stride - padding + j * dilation. */
typedef struct cti_pool_axis {
    int64_t size, windows, taps, stride, padding, dilation;
} cti_pool_axis;

typedef struct cti_max_pool {
    cti_pool_axis down, across;
    int64_t planes;
    const void *input;
    void *values;
    int64_t *indices;
} cti_max_pool;

/* The part of a window that is inside the plane, and its factor in the divisor. */
typedef struct cti_window {
    int64_t begin, end;
    double weight;
} cti_window;

typedef struct cti_average_pool {
    int64_t height, width, pooled_height, pooled_width;
    const cti_window *down, *across;
    const void *from; /* the input, or the gradient of the output */
    void *to;
    double *scratch; /* `scratch_stride` apart for each worker, and at least `width` long */
    int64_t scratch_stride;
} cti_average_pool;

/* These are cti_range_fn. */
typedef struct cti_pooling_code {
    /* Over the rows of all pooled planes. Positions in a padded plane must fit in 31 bits. */
    void (*max_rows)(void *max_pool, int64_t begin, int64_t end, int worker);
    void (*average_rows)(void *average_pool, int64_t begin, int64_t end, int worker);
    void (*spread_planes)(void *average_pool, int64_t begin, int64_t end, int worker);
} cti_pooling_code;

CTI_DECLARE_PER_REAL(cti_pooling_code, cti_pooling);

#endif
