#ifndef COTAN_BACKEND_GPU_KERNELS_RANDOM_H
#define COTAN_BACKEND_GPU_KERNELS_RANDOM_H

#include <stdint.h>

typedef struct draw_parameters {
    int64_t count, key_stride;
    uint64_t low, range; /* of integers */
    uint64_t threshold;  /* of a mask, up to 2^32 */
    int32_t is_aligned, unused;
} draw_parameters;

#endif
