/* Matrix products on Intel's AMX, which multiplies tiles of bfloat16 and sums in float32.
 *
 * A float32 is exactly the sum of three bfloat16 *terms*. Six of the nine products of two numbers'
 * terms give theirs to within 2^-23 of it, and exactly if a float32 holds it. AMX does those six in
 * under half the time of one vector multiply-add. Henry, Tang and Heinecke (2019) give the method.
 */
#ifndef COTAN_BACKEND_CPU_AMX_H
#define COTAN_BACKEND_CPU_AMX_H

#include "backend/cpu/gemm.h"

typedef struct cti_amx_products {
    /* As cti_gemm_run, for float32 or bfloat16. k is cut into slices of `slice_depth`, whose
     * results follow one another in c. NULL where the build has no such product. */
    ct_status (*run)(ct_dtype dtype, const cti_gemm *product, const cti_gemm_batch *batch,
                     int64_t slice_depth);
} cti_amx_products;

CTI_DECLARE_PER_ISA(cti_amx_products, cti_amx_products);

/* Whether AMX can be used, and is the quicker way. */
bool cti_suits_amx(ct_dtype dtype, const cti_gemm *product);

#endif
