#ifndef COTAN_BACKEND_GPU_KERNELS_POOLING_H
#define COTAN_BACKEND_GPU_KERNELS_POOLING_H

#include "backend/gpu/kernels/elements.h"

typedef struct pool_axis {
    cti_divisor size, windows, stride;
    int64_t extent; /* of a window, from its first tap to its last */
    int64_t padding, dilation;
} pool_axis;

typedef struct pool_parameters {
    int64_t count;         /* of results */
    int64_t most_elements; /* in any of the tensors */
    pool_axis down, across;
    int64_t divisor; /* of an average, or 0 for the window's area */
    int64_t least;   /* of an integer dtype */
    int32_t is_adaptive, counts_padding;
    int32_t lane_bits, unused; /* 2^lane_bits threads share a window */
} pool_parameters;

#endif
