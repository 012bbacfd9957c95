/* Products of bfloat16 matrices, on a CPU that multiplies them as they are. Sums are in float32.
 * The instruction takes subnormal numbers, those below 1.2e-38, for zeros. */
#ifndef COTAN_BACKEND_CPU_GEMM_BFLOAT_H
#define COTAN_BACKEND_CPU_GEMM_BFLOAT_H

#include "backend/cpu/gemm.h"

typedef struct cti_bfloat_products {
    /* As cti_gemm_run, with no row_bias. NULL where the instruction set has no such product. */
    ct_status (*run)(const cti_gemm *product, const cti_gemm_batch *batch);
} cti_bfloat_products;

CTI_DECLARE_PER_ISA(cti_bfloat_products, cti_bfloat_products);

static inline bool cti_can_multiply_bfloats(void) {
#ifdef __x86_64__
    return CTI_PICK_ISA(cti_bfloat_products)->run && __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

#endif
