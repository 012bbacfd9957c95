/* What move.c needs of the two builds of transpose_real.c. */
#ifndef COTAN_BACKEND_CPU_SIMD_TRANSPOSE_H
#define COTAN_BACKEND_CPU_SIMD_TRANSPOSE_H

#include "backend/cpu/variant.h"

/* The rows of `to` and the columns of `from` are consecutive elements, and the strides between them
 * count bytes. */
typedef struct cti_transposer {
    void (*run)(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows,
                int64_t columns);
} cti_transposer;

CTI_DECLARE_PER_REAL(cti_transposer, cti_grid_transposer);

#endif
