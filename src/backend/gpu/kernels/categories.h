#ifndef COTAN_BACKEND_GPU_KERNELS_CATEGORIES_H
#define COTAN_BACKEND_GPU_KERNELS_CATEGORIES_H

#include "backend/gpu/kernels/elements.h"

enum { LEAF_WEIGHTS = 32 };

typedef struct category_parameters {
    int64_t rows, categories, picks;
    int64_t leaves;    /* a power of two; node i has the children 2i and 2i + 1 */
    cti_divisor tasks; /* for each row */
    int32_t levels;    /* that a task sums, from its node down */
    int32_t replaces;
} category_parameters;

#endif
