/* What the parts of a product on AMX share.
 *
 * An operand is packed in *panels* of PANEL rows of a or columns of b. For each STEP along k, a
 * panel holds two tiles of each term. A lane pairs the values at k and at k + 16, so packing needs
 * no shuffle unless it transposes. */
#ifndef COTAN_BACKEND_CPU_SIMD_AMX_H
#define COTAN_BACKEND_CPU_SIMD_AMX_H

#include "backend/cpu/amx.h"
#include "backend/cpu/simd/gemm.h"

/* Older compilers come with assemblers that lack the instructions. */
#if defined(__AVX512F__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_AMX

#define PANEL ((int64_t)32)
#define STEP ((int64_t)32)
#define AMX_TILE ((int64_t)VEC_LANES * VEC_LANES) /* lanes */

/* AMX takes subnormal numbers for zeros. Float32 operands are scaled by this, so that no term is
 * one, and what it drops from a sum is far below the least float32. */
#define TERM_SCALE 0x1p26F

static inline int64_t terms_of(ct_dtype dtype) {
    return dtype == CT_FLOAT32 ? 3 : 1;
}

/* In lanes. */
static inline int64_t panel_size(ct_dtype dtype, int64_t depth) {
    return cti_ceil_div(depth, STEP) * terms_of(dtype) * 2 * AMX_TILE;
}

/* Packs the product's a or b into panels that follow one another, filled up with zeros. */
void cti_amx_pack(real *to, ct_dtype dtype, const cti_gemm *product, bool is_b);

typedef struct cti_amx_block {
    ct_dtype dtype;
    cti_gemm product;  /* c has `dtype`, and may be NULL; `accumulate` says whether to add `sums` */
    real *sums;        /* of earlier blocks of k. It gets the results if c is NULL. */
    const real *a, *b; /* packed */
    lookahead *ahead[2];
} cti_amx_block;

/* It takes a step of each lookahead for each STEP of each pair of panels. */
void cti_amx_multiply(const cti_amx_block *block);

#endif

#endif
