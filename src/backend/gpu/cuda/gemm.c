/* Matrix products by cuBLAS. */
#include "backend/gpu/cuda/cuda.h"
#include <limits.h>

static ct_status blas_status(const char *call, unsigned result) {
    if (result == 0)
        return CT_OK;
    ct_status status = result == CTI_CUBLAS_STATUS_ALLOC_FAILED ? CT_ERROR_MEMORY : CT_ERROR_DEVICE;
    return cti_fail(status, "%s: %s", call, cti_cublas.cublasGetStatusString(result));
}

#define BLAS(call, ...) blas_status(#call, cti_cublas.call(__VA_ARGS__))

/* With a workspace of its own, cuBLAS allocates nothing inside a graph, and its results repeat. The
 * sizes are the ones that NVIDIA advises. Setting the stream forgets the workspace. */
static ct_status start(cti_cuda *cuda) {
    size_t bytes = (size_t)(cuda->capability >= 90 ? 32 : 4) << 20;
    cu_address workspace;
    cu_blas blas = NULL;
    CTI_TRY(CTI_CU(cuMemAlloc, &workspace, bytes));
    ct_status status = BLAS(cublasCreate, &blas);
    bool is_made = status == CT_OK;
    if (status == CT_OK)
        status = BLAS(cublasSetStream, blas, cuda->stream);
    if (status == CT_OK) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        status = BLAS(cublasSetWorkspace, blas, (void *)(uintptr_t)workspace, bytes);
    /* Without a flag for TF32, float32 keeps all its bits. */
    if (status == CT_OK)
        status =
            BLAS(cublasSetMathMode, blas, CTI_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (status == CT_OK) {
        cuda->blas = blas;
        return CT_OK;
    }
    if (is_made)
        (void)cti_cublas.cublasDestroy(blas);
    (void)cti_cu.cuMemFree(workspace);
    return status;
}

static unsigned type_of(ct_dtype dtype) {
    return dtype == CT_FLOAT16    ? CTI_CUDA_R_16F
           : dtype == CT_BFLOAT16 ? CTI_CUDA_R_16BF
           : dtype == CT_FLOAT32  ? CTI_CUDA_R_32F
                                  : CTI_CUDA_R_64F;
}

static unsigned operation_on(const cti_gpu_matrix *matrix) {
    return matrix->transposed ? CTI_CUBLAS_OP_T : CTI_CUBLAS_OP_N;
}

/* cuBLAS is column-major, and so sees each matrix transposed: it is asked for c' = b' a'. */
static unsigned multiply(cu_blas blas, const cti_gpu_gemm *g) {
    static const float narrow[] = {0, 1};
    static const double wide[] = {0, 1};
    bool is_wide = g->dtype == CT_FLOAT64;
    const void *alpha = is_wide ? (const void *)&wide[1] : &narrow[1];
    const void *beta = is_wide ? (const void *)&wide[g->adds_to_c] : &narrow[g->adds_to_c];
    unsigned type = type_of(g->dtype), c_type = type_of(g->c_dtype);
    unsigned compute = is_wide ? CTI_CUBLAS_COMPUTE_64F : CTI_CUBLAS_COMPUTE_32F;
    void *a = cti_cuda_pointer(g->a.data), *b = cti_cuda_pointer(g->b.data);
    void *c = cti_cuda_pointer(g->c.data);
    if (g->batches == 1)
        return cti_cublas.cublasGemmEx(blas, operation_on(&g->b), operation_on(&g->a),
                                       (int)g->columns, (int)g->rows, (int)g->depth, alpha, b, type,
                                       (int)g->b.lead, a, type, (int)g->a.lead, beta, c, c_type,
                                       (int)g->c.lead, compute, CTI_CUBLAS_GEMM_DEFAULT);
    return cti_cublas.cublasGemmStridedBatchedEx(
        blas, operation_on(&g->b), operation_on(&g->a), (int)g->columns, (int)g->rows,
        (int)g->depth, alpha, b, type, (int)g->b.lead, g->b.batch_stride, a, type, (int)g->a.lead,
        g->a.batch_stride, beta, c, c_type, (int)g->c.lead, g->c.batch_stride, (int)g->batches,
        compute, CTI_CUBLAS_GEMM_DEFAULT);
}

static ct_status run(ct_device *device, const cti_gpu_gemm *gemm, bool *done) {
    cti_cuda *cuda = device->state;
    /* The allocator's cache may hold the memory that cuBLAS needs to start. */
    if (!cuda->blas && start(cuda) != CT_OK) {
        CTI_TRY(ct_device_empty_cache(device));
        CTI_TRY(start(cuda));
    }
    unsigned result = multiply(cuda->blas, gemm);
    if (result == CTI_CUBLAS_STATUS_NOT_SUPPORTED || result == CTI_CUBLAS_STATUS_ARCH_MISMATCH)
        return CT_OK;
    *done = result == 0;
    return blas_status("cublasGemmEx", result);
}

ct_status cti_cuda_gemm(ct_device *device, const cti_gpu_gemm *gemm, bool *done) {
    const cti_cuda *cuda = device->state;
    if (!cuda->has_cublas || gemm->bias || gemm->batches > INT_MAX)
        return CT_OK;
    CTI_TRY(cti_cuda_enter(cuda));
    return cti_cuda_leave(run(device, gemm, done));
}
