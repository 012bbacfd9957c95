#ifndef COTAN_BACKEND_GPU_KERNELS_ELIMINATION_H
#define COTAN_BACKEND_GPU_KERNELS_ELIMINATION_H

#include "backend/gpu/kernels/elements.h"

enum { PANEL = 16 };

/* Part of a work matrix. Its steps may be negative. */
typedef struct matrix_part {
    int64_t start, down, across;
} matrix_part;

enum { CLEAR_BELOW, SET_IDENTITY, TIMES_DETERMINANT };

typedef struct elimination_parameters {
    int64_t matrices, entries; /* of each work matrix */
    matrix_part target, left, right;
    cti_divisor rows, columns; /* of the target */
    int64_t first, depth;      /* the panel's place on the diagonal, and its width */
    int64_t steps;             /* the pivots of a matrix */
    int32_t option;            /* each kernel says what it is */
    int32_t is_checked, is_batch, lane_bits;
} elimination_parameters;

#endif
