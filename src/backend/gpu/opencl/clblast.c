/* Matrix products by CLBlast, where it is installed. */
#include "backend/gpu/opencl/clblast.h"

#include "backend/gpu/opencl/opencl.h"
#include "base/library.h"
#include "tensor/device_memory.h"
#include <limits.h>
#include <math.h>

static cti_clblast_api clblast;
static bool is_loaded;

static void load(void) {
#ifdef __APPLE__
    void *library = cti_open_library("libclblast.1.dylib");
#else
    void *library = cti_open_library("libclblast.so.1");
#endif
#define NAME(result, name, ...) "CLBlast" #name "\0"
    is_loaded =
        library && cti_find_functions(library, CTI_CLBLAST_FUNCTIONS(NAME), &clblast) == CT_OK;
}

static size_t offset_of(const cti_gpu_gemm *gemm, const cti_gpu_matrix *matrix) {
    return cti_spot_of(matrix->data).offset / cti_itemsize(gemm->dtype);
}

/* Its kernels index by int, and pad their copies of the matrices to whole tiles. */
static bool is_in_reach(const cti_gpu_gemm *gemm, const cti_gpu_matrix *matrix, int64_t rows,
                        int64_t columns) {
    enum { LARGEST_TILE = 128 };
    double last = (double)offset_of(gemm, matrix) +
                  (double)gemm->batches * (double)matrix->batch_stride +
                  (double)(matrix->transposed ? columns : rows) * (double)matrix->lead;
    double padded =
        (double)gemm->batches * (double)(rows + LARGEST_TILE) * (double)(columns + LARGEST_TILE);
    return last <= INT_MAX && padded <= INT_MAX;
}

#define TURN(matrix) ((matrix).transposed ? CTI_CLBlastTransposeYes : CTI_CLBlastTransposeNo)
#define MATRIX(matrix)                                                                             \
    cti_spot_of((matrix).data).block, offset_of(gemm, &(matrix)), (size_t)(matrix).lead,           \
        (size_t)(matrix).batch_stride
#define CALL(function)                                                                             \
    clblast.function(CTI_CLBlastLayoutRowMajor, TURN(gemm->a), TURN(gemm->b), (size_t)gemm->rows,  \
                     (size_t)gemm->columns, (size_t)gemm->depth, 1, MATRIX(gemm->a),               \
                     MATRIX(gemm->b), gemm->adds_to_c, MATRIX(gemm->c), (size_t)gemm->batches,     \
                     &cl->queue, NULL)

ct_status cti_opencl_gemm(ct_device *device, const cti_gpu_gemm *gemm, bool *done) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    cti_opencl *cl = device->state;
    pthread_once(&once, load);
    if (!is_loaded)
        cl->gpu.least_gemm_work = INFINITY;
    if (!is_loaded || gemm->bias || !is_in_reach(gemm, &gemm->a, gemm->rows, gemm->depth) ||
        !is_in_reach(gemm, &gemm->b, gemm->depth, gemm->columns) ||
        !is_in_reach(gemm, &gemm->c, gemm->rows, gemm->columns))
        return CT_OK;
    int code = gemm->dtype == CT_FLOAT64 ? CALL(DgemmStridedBatched) : CALL(SgemmStridedBatched);
    /* Where it lacks the memory for its copies, our own kernel needs none. */
    if (code == CTI_CL_MEM_OBJECT_ALLOCATION_FAILURE && !gemm->adds_to_c)
        return CT_OK;
    *done = true;
    return cti_opencl_check(code, "multiply matrices with CLBlast");
}
