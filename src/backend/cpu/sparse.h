/* Products of float32 that skip the zeros of one factor, as ReLU and max pooling leave them.
 *
 * Each multiply-add needs a load of its own here, so this pays only where about half of the factor
 * is zeros. Zero times an infinity still gives NaN. */
#ifndef COTAN_BACKEND_CPU_SPARSE_H
#define COTAN_BACKEND_CPU_SPARSE_H

#include "backend/cpu/convolution.h"

typedef struct cti_sparse_products {
    /* Skips the zeros of a. One stride of a is 1, and c is not accumulated into. */
    void (*multiply)(const cti_gemm *product, void *scratch);
    size_t scratch_bytes;
} cti_sparse_products;

CTI_DECLARE_PER_ISA(cti_sparse_products, cti_sparse_products);

/* The two backward passes, without the zeros of the output's gradient. It has one group, and no
 * dilation along the rows. It reports values that are not finite as Winograd's method does. */
CTI_DECLARE_PER_ISA(cti_finite_conv, cti_sparse_conv);

/* Whether under `share` of a matrix with adjacent columns is not 0, going by a sample. */
bool cti_looks_sparse(const float *data, int64_t rows, int64_t row_stride, int64_t columns,
                      double share);

#endif
