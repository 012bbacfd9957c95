/* Batches of matrix products, by the dialect's library or by our own kernels. */
#ifndef COTAN_BACKEND_GPU_PRODUCT_H
#define COTAN_BACKEND_GPU_PRODUCT_H

#include "backend/gpu/gpu.h"
#include "backend/gpu/kernels/product.h"

extern const char cti_gpu_source_product[];

/* `count` sums of products of `dtype`, and where they go. */
typedef struct cti_gpu_sums {
    ct_dtype dtype;
    product_result result;
    const char *bias;
    char *c;
} cti_gpu_sums;

/* c is row-major: [outer_batches, inner_batches, rows, columns]. Only `depth` may be 0. The caller
 * leaves the sums' count and slices alone. */
typedef struct cti_gpu_product {
    cti_gpu_sums sums;
    int64_t outer_batches, inner_batches, rows, columns, depth;
    const char *a, *b;
    product_factor a_steps, b_steps;
} cti_gpu_product;

ct_status cti_gpu_multiply(const cti_gpu_product *given);

/* True if the library would take the product, were its factors row-major, and that pays. */
bool cti_gpu_prefers_packed(const cti_gpu_product *product);

/* ---- For kernels whose sources start with product.cl ---- */

cti_gpu_function *cti_gpu_find_summing(const cti_gpu_code *code, ct_dtype dtype);

/* Into how many slices to cut `terms`, so that `threads` for each slice fill the device. */
int64_t cti_gpu_slices_for(int64_t threads, int64_t terms);

/* Launches `function` with buffers a, b, bias and c, and adds its slices up if it has several.
 * `parameters` start with a product_result, which this sets. */
ct_status cti_gpu_launch_summing(cti_gpu_function *function, int64_t groups, const void *a,
                                 const void *b, const cti_gpu_sums *sums, void *parameters,
                                 size_t parameter_bytes);

/* Adds up wide slices, of which there may be none. */
ct_status cti_gpu_add_slices(const cti_gpu_sums *sums, const char *slices);

/* The bytes of a wide sum. */
static inline size_t cti_gpu_sum_bytes(ct_dtype dtype) {
    return cti_itemsize(cti_compute_dtype(dtype));
}

#endif
