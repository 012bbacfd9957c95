#ifndef COTAN_BACKEND_GPU_SORT_H
#define COTAN_BACKEND_GPU_SORT_H

#include "backend/gpu/elements.h"

/* Sorts each line stably, and writes the first `wanted` int64 positions of each as
 * [outer, wanted, inner]. `keys` is NULL, or gets their keys in the same way. No size is 0. */
ct_status cti_gpu_sort(const void *input, cti_along along, cti_ordering order, int64_t wanted,
                       void *positions, void *keys);

#endif
