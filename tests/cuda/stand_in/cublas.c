/* cuBLAS: C = alpha op(A) op(B) + beta C, all column-major, where op(A) is m by k. */
#include "elements.h"
#include <cublas_v2.h>
#include <stdlib.h>

struct cublasContext {
    int card;
    CUstream stream;
    bool has_workspace;
    cublasMath_t math;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = zeroed(sizeof **handle);
    (*handle)->card = current_card();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status ? "an error of the stand-in" : "success";
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    handle->has_workspace = false;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    REQUIRE((uintptr_t)workspace % 256 == 0, "the workspace of cuBLAS is misaligned");
    handle->has_workspace = card_memory((uintptr_t)workspace, bytes) != NULL;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct matrix {
    array array;
    int64_t row_step, column_step, batch_step;
} matrix;

typedef struct gemm {
    int m, n, k, batches;
    double alpha, beta;
    matrix a, b, c;
} gemm;

/* `rows` and `columns` are those of op(X). */
static matrix matrix_of(array x, cublasOperation_t op, int rows, int columns, int lead,
                        long long stride) {
    REQUIRE(lead >= (op == CUBLAS_OP_N ? rows : columns), "a leading dimension is too small");
    return op == CUBLAS_OP_N ? (matrix){x, 1, lead, stride} : (matrix){x, lead, 1, stride};
}

static int64_t place(const matrix *x, int batch, int row, int column) {
    return batch * x->batch_step + row * x->row_step + column * x->column_step;
}

static void run_gemm(const void *content) {
    const gemm *g = content;
    for (int batch = 0; batch < g->batches; batch++)
        for (int i = 0; i < g->m; i++)
            for (int j = 0; j < g->n; j++) {
                double sum = 0;
                for (int k = 0; k < g->k; k++)
                    sum += load(g->a.array, place(&g->a, batch, i, k)) *
                           load(g->b.array, place(&g->b, batch, k, j));
                blend(g->c.array, place(&g->c, batch, i, j), g->alpha * sum, g->beta);
            }
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int a_lead, long long a_stride, const void *b,
                                          cudaDataType b_type, int b_lead, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type,
                                          int c_lead, long long c_stride, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    bool is_half = a_type == CUDA_R_16F || a_type == CUDA_R_16BF;
    REQUIRE(handle->card == current_card(), "cuBLAS is called in another card's context");
    REQUIRE(handle->has_workspace, "cuBLAS would allocate a workspace of its own");
    REQUIRE(handle->math == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION &&
                compute == (a_type == CUDA_R_64F ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F),
            "cuBLAS is allowed to lose precision");
    REQUIRE(a_type == b_type && (c_type == a_type || (is_half && c_type == CUDA_R_32F)),
            "cuBLAS has no product of these types");
    REQUIRE(m > 0 && n > 0 && k > 0 && batches > 0 && algorithm == CUBLAS_GEMM_DEFAULT,
            "a product has a bad size or algorithm");
    REQUIRE(batches == 1 || c_stride != 0, "the results of a batch overlap");
    if (stand_in_library_answer)
        return (cublasStatus_t)stand_in_library_answer;
    gemm g = {m,
              n,
              k,
              batches,
              factor(alpha, a_type),
              factor(beta, a_type),
              matrix_of((array){a, a_type}, op_a, m, k, a_lead, a_stride),
              matrix_of((array){b, b_type}, op_b, k, n, b_lead, b_stride),
              matrix_of((array){c, c_type}, CUBLAS_OP_N, m, n, c_lead, c_stride)};
    stand_in_counts.gemms++;
    return enqueue(handle->stream, run_gemm, &g, sizeof g) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                           : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int a_lead, const void *b, cudaDataType b_type,
                            int b_lead, const void *beta, void *c, cudaDataType c_type, int c_lead,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, a_lead, 0, b,
                                      b_type, b_lead, 0, beta, c, c_type, c_lead, 0, 1, compute,
                                      algorithm);
}
