#ifndef COTAN_BACKEND_GPU_KERNELS_SPECIAL_H
#define COTAN_BACKEND_GPU_KERNELS_SPECIAL_H

#include "backend/gpu/kernels/elements.h"

/* Dtypes are parameters here, so that a function compiles once. */
typedef struct special_parameters {
    cti_gpu_walk walk;
    cti_ordering formats[3]; /* of the two operands and the result */
    int32_t is_second_a_tensor, order;
} special_parameters;

#endif
