#ifndef COTAN_BACKEND_GPU_KERNELS_COPY_BYTES_H
#define COTAN_BACKEND_GPU_KERNELS_COPY_BYTES_H

#include <stdint.h>

enum { COPY_PACK_BYTES = 16 };

typedef struct copy_parameters {
    int64_t bytes, packs;
} copy_parameters;

#endif
