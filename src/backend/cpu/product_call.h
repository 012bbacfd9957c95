/* A product of two matrices of float32 or float64, made ready to run often on the calling thread.
 */
#ifndef COTAN_BACKEND_CPU_PRODUCT_CALL_H
#define COTAN_BACKEND_CPU_PRODUCT_CALL_H

#include "backend/cpu/gemm.h"
#include "tensor/layout.h"

/* It holds no pointer to any data, and is bound to the instruction set of its time. */
typedef struct cti_product_call {
    const cti_gemm_functions *functions;
    cti_gemm product;
    cti_gemm_plan plan;
} cti_product_call;

/* With `is_weight`, b is the transpose of the factor. Neither is empty, and c is row-major. */
void cti_plan_product(cti_product_call *call, const cti_layout *a, const cti_layout *b,
                      bool is_weight, bool accumulate);

/* `bias` may be NULL. It cannot fail. */
void cti_run_product(const cti_product_call *call, void *c, const void *a, const void *b,
                     const void *bias, void *scratch);

#endif
