#ifndef COTAN_BACKEND_GPU_KERNELS_REJECTION_H
#define COTAN_BACKEND_GPU_KERNELS_REJECTION_H

#include <stdint.h>

typedef struct rejection_parameters {
    int64_t count, first_stride, second_stride;
} rejection_parameters;

#endif
