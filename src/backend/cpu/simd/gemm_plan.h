/* What the planning of a matrix product shares with its running. */
#ifndef COTAN_BACKEND_CPU_SIMD_GEMM_PLAN_H
#define COTAN_BACKEND_CPU_SIMD_GEMM_PLAN_H

#include "backend/cpu/simd/gemm.h"

enum { MAX_DEPTH_BLOCK = 384, ROW_BLOCK = 16 * TILE_ROWS };

#define cti_plan_gemm CTI_PER_REAL(cti_plan_gemm)
void cti_plan_gemm(const cti_gemm *product, cti_gemm_plan *plan);

/* The transpose of some columns of a product, with its results at `c`. */
static inline cti_gemm turned(const cti_gemm *product, int64_t column, int64_t columns, real *c) {
    const real *bias = product->column_bias;
    return (cti_gemm){.m = columns,
                      .n = product->m,
                      .k = product->k,
                      .a = {(const real *)product->b.data + column * product->b.column_stride,
                            product->b.column_stride, product->b.row_stride},
                      .b = {product->a.data, product->a.column_stride, product->a.row_stride},
                      .c = c,
                      .c_stride = cti_round_up(product->m, VEC_LANES),
                      .row_bias = bias ? bias + column : NULL,
                      .column_bias = product->row_bias};
}

/* Dots end in a sum across lanes for every result, where tiles begin by transposing b. */
VEC_INLINE bool suits_dots(const cti_gemm *product) {
    int64_t m = product->m, n = product->n, k = product->k;
    if (product->a.column_stride != 1 || product->b.row_stride != 1 || k == 1)
        return false;
    if (m <= 4 && n <= VEC_LANES / 2)
        return true;
    if (n < VEC_LANES && k >= 8 * n)
        return true;
    return n < VEC_LANES / 2 ? k >= VEC_LANES : m <= 32 && k >= 8 * m;
}

#endif
