/* What the products that skip zeros are made of (see ../sparse.h). */
#ifndef COTAN_BACKEND_CPU_SIMD_SPARSE_H
#define COTAN_BACKEND_CPU_SIMD_SPARSE_H

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/sparse.h"

enum {
    MASK_BITS = 64,
    /* MASK_BITS rows of b that are this long stay in the level 1 cache. */
    SPARSE_COLUMNS = VEC_BYTES == 16 ? 48 : 96,
};

/* Row i of c gains a[i][j] times row j of b, for each bit j of its masks. The rows of b are whole
 * vectors. */
typedef struct sparse_sum {
    const real *a, *b;
    real *c;
    int64_t a_stride, c_stride;
    const uint64_t *masks; /* `words` for each row */
    int64_t words;
    const int32_t *b_rows; /* offsets */
    const real *start;     /* NULL, or a row of whole vectors that stands for what c holds */
} sparse_sum;

#define cti_sum_sparse CTI_PER_ISA(cti_sum_sparse)
void cti_sum_sparse(const sparse_sum *sum, int64_t rows, int64_t columns);

/* Sets the masks of a matrix's elements that are not 0. Each row starts a new word. */
#define cti_mask_nonzeros CTI_PER_ISA(cti_mask_nonzeros)
void cti_mask_nonzeros(uint64_t *masks, const real *a, int64_t stride, int64_t rows,
                       int64_t columns);

/* For whole vectors. */
#define cti_all_finite CTI_PER_ISA(cti_all_finite)
bool cti_all_finite(const real *values, int64_t count);

#endif
