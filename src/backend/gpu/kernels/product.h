#ifndef COTAN_BACKEND_GPU_KERNELS_PRODUCT_H
#define COTAN_BACKEND_GPU_KERNELS_PRODUCT_H

#include <stdint.h>

enum { PRODUCT_TILE = 64 };

/* Where sums go. They are stored plainly as VALUE(T) if `is_wide`, and else as T after the bias. */
typedef struct product_result {
    int64_t count, slices;         /* slice s of element i is at s * count + i */
    int64_t bias_step, bias_count; /* element i gets bias[i / bias_step % bias_count], if any */
    int32_t is_wide, adds;         /* to what is there: only a wide result, in add_slices */
} product_result;

/* `across` steps along the rows of a, or the columns of b. */
typedef struct product_factor {
    int64_t outer, inner, across, down;
} product_factor;

typedef struct product_parameters {
    product_result result;
    int64_t inner_batches, rows, columns, depth;
    int64_t slice_depth; /* 0 where slices take turns along the depth */
    product_factor a, b;
} product_parameters;

#endif
