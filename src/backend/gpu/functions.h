/* A GPU's table of the functions that it has compiled. */
#ifndef COTAN_BACKEND_GPU_FUNCTIONS_H
#define COTAN_BACKEND_GPU_FUNCTIONS_H

#include "backend/gpu/dialect.h"

struct cti_gpu_function {
    void *handle; /* the dialect's */
    struct cti_gpu_function *next;
    const cti_gpu_code *code;
    uint64_t hash;
    size_t key_bytes;
    char key[];
};

#endif
