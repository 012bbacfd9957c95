/* Convolutions by cuDNN, through the calls that versions 8 and 9 share.
 *
 * The algorithms are fixed: each is an implicit matrix product whose bits repeat. Of the others,
 * some add atomically, and the transforms spread one NaN or one large value over a whole tile. */
#include "backend/gpu/cuda/cuda.h"
#include "base/memory.h"
#include <limits.h>
#include <string.h>

enum { PLANS = 256, MOST_WORKSPACE_BYTES = 1 << 30, ALIGNMENT = 16 };

typedef struct problem {
    int result, dtype, groups;
    int input[4], weight[4], output[4], stride[2], padding[2], dilation[2];
} problem;

typedef struct plan {
    problem problem; /* its groups are 0 until it is used */
    bool is_supported;
    size_t workspace_bytes;
    cu_tensor input, output;
    cu_filter weight;
    cu_convolution convolution;
} plan;

/* A plan holds nothing that queued or recorded work needs, so the oldest can always give way. */
typedef struct cti_cuda_plans {
    cu_dnn dnn;
    int oldest;
    plan plans[PLANS];
} plans;

static bool copy_ints(int *to, const int64_t *from, int count) {
    for (int i = 0; i < count; i++) {
        if (from[i] < 0 || from[i] > INT_MAX)
            return false;
        to[i] = (int)from[i];
    }
    return true;
}

static bool copy_shape(int *to, const ct_tensor *tensor) {
    return tensor->layout.rank == 4 && ct_numel(tensor) <= INT_MAX &&
           cti_gpu_is_aligned(cti_data(tensor), ALIGNMENT) &&
           copy_ints(to, tensor->layout.shape, 4);
}

static bool state_problem(problem *p, const cti_gpu_convolution *c) {
    *p = (problem){.result = c->result, .dtype = c->input->layout.dtype};
    return copy_shape(p->input, c->input) && copy_shape(p->weight, c->weight) &&
           copy_shape(p->output, c->output) && copy_ints(p->stride, c->stride, 2) &&
           copy_ints(p->padding, c->padding, 2) && copy_ints(p->dilation, c->dilation, 2) &&
           copy_ints(&p->groups, &c->groups, 1);
}

static bool make_descriptors(plan *made) {
    return (made->input || !cti_cudnn.cudnnCreateTensorDescriptor(&made->input)) &&
           (made->output || !cti_cudnn.cudnnCreateTensorDescriptor(&made->output)) &&
           (made->weight || !cti_cudnn.cudnnCreateFilterDescriptor(&made->weight)) &&
           (made->convolution || !cti_cudnn.cudnnCreateConvolutionDescriptor(&made->convolution));
}

/* cuDNN's default math would narrow float32 to TF32. */
static bool describe(const plan *made) {
    const problem *p = &made->problem;
    const int *x = p->input, *w = p->weight, *y = p->output;
    unsigned type = p->dtype == CT_FLOAT16    ? CTI_CUDNN_DATA_HALF
                    : p->dtype == CT_BFLOAT16 ? CTI_CUDNN_DATA_BFLOAT16
                    : p->dtype == CT_FLOAT32  ? CTI_CUDNN_DATA_FLOAT
                                              : CTI_CUDNN_DATA_DOUBLE;
    unsigned compute = p->dtype == CT_FLOAT64 ? CTI_CUDNN_DATA_DOUBLE : CTI_CUDNN_DATA_FLOAT;
    unsigned math = p->dtype == CT_FLOAT32   ? CTI_CUDNN_FMA_MATH
                    : p->dtype == CT_FLOAT64 ? CTI_CUDNN_DEFAULT_MATH
                                             : CTI_CUDNN_TENSOR_OP_MATH;
    unsigned nchw = CTI_CUDNN_TENSOR_NCHW;
    return !cti_cudnn.cudnnSetTensor4dDescriptor(made->input, nchw, type, x[0], x[1], x[2], x[3]) &&
           !cti_cudnn.cudnnSetTensor4dDescriptor(made->output, nchw, type, y[0], y[1], y[2],
                                                 y[3]) &&
           !cti_cudnn.cudnnSetFilter4dDescriptor(made->weight, type, nchw, w[0], w[1], w[2],
                                                 w[3]) &&
           !cti_cudnn.cudnnSetConvolution2dDescriptor(
               made->convolution, p->padding[0], p->padding[1], p->stride[0], p->stride[1],
               p->dilation[0], p->dilation[1], CTI_CUDNN_CROSS_CORRELATION, compute) &&
           !cti_cudnn.cudnnSetConvolutionGroupCount(made->convolution, p->groups) &&
           !cti_cudnn.cudnnSetConvolutionMathType(made->convolution, math);
}

static unsigned size_workspace(cu_dnn dnn, plan *p) {
    if (p->problem.result == CTI_GPU_OUTPUT)
        return cti_cudnn.cudnnGetConvolutionForwardWorkspaceSize(
            dnn, p->input, p->weight, p->convolution, p->output,
            CTI_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, &p->workspace_bytes);
    if (p->problem.result == CTI_GPU_INPUT_GRAD)
        return cti_cudnn.cudnnGetConvolutionBackwardDataWorkspaceSize(
            dnn, p->weight, p->output, p->convolution, p->input,
            CTI_CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, &p->workspace_bytes);
    return cti_cudnn.cudnnGetConvolutionBackwardFilterWorkspaceSize(
        dnn, p->input, p->output, p->convolution, p->weight,
        CTI_CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, &p->workspace_bytes);
}

static plan *plan_for(plans *all, const problem *wanted) {
    for (plan *each = all->plans; each < all->plans + PLANS && each->problem.groups; each++)
        if (memcmp(&each->problem, wanted, sizeof *wanted) == 0)
            return each;
    plan *made = &all->plans[all->oldest];
    all->oldest = (all->oldest + 1) % PLANS;
    made->problem = *wanted;
    made->is_supported = make_descriptors(made) && describe(made) &&
                         !size_workspace(all->dnn, made) &&
                         made->workspace_bytes <= MOST_WORKSPACE_BYTES;
    return made;
}

static unsigned execute(cu_dnn dnn, const plan *p, const cti_gpu_convolution *c, void *workspace) {
    static const float narrow[] = {0, 1};
    static const double wide[] = {0, 1};
    bool is_wide = p->problem.dtype == CT_FLOAT64;
    const void *alpha = is_wide ? (const void *)&wide[1] : &narrow[1];
    const void *beta =
        is_wide ? (const void *)&wide[c->adds_to_result] : &narrow[c->adds_to_result];
    void *x = cti_cuda_pointer(cti_data(c->input)), *w = cti_cuda_pointer(cti_data(c->weight));
    void *y = cti_cuda_pointer(cti_data(c->output));
    if (c->result == CTI_GPU_OUTPUT)
        return cti_cudnn.cudnnConvolutionForward(
            dnn, alpha, p->input, x, p->weight, w, p->convolution,
            CTI_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, workspace, p->workspace_bytes,
            beta, p->output, y);
    if (c->result == CTI_GPU_INPUT_GRAD)
        return cti_cudnn.cudnnConvolutionBackwardData(
            dnn, alpha, p->weight, w, p->output, y, p->convolution,
            CTI_CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, workspace, p->workspace_bytes, beta, p->input,
            x);
    return cti_cudnn.cudnnConvolutionBackwardFilter(
        dnn, alpha, p->input, x, p->output, y, p->convolution,
        CTI_CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, workspace, p->workspace_bytes, beta, p->weight, w);
}

/* Bad parameters and "not supported", which are found before anything runs: 3 and 9 in version 8,
 * and a thousand codes each in version 9. */
static bool is_refusal(unsigned result) {
    return result == 3 || result == 9 || result / 1000 == 2 || result / 1000 == 3;
}

/* A cuDNN that cannot start, as on a card that it does not know, is left alone from then on. */
static ct_status start(ct_device *device) {
    cti_cuda *cuda = device->state;
    plans *all = cti_alloc(sizeof *all);
    if (!all)
        return CT_ERROR_MEMORY;
    memset(all, 0, sizeof *all);
    /* The allocator's cache may hold the memory that it needs. */
    bool is_made =
        cti_cudnn.cudnnCreate(&all->dnn) == 0 ||
        (ct_device_empty_cache(device) == CT_OK && cti_cudnn.cudnnCreate(&all->dnn) == 0);
    if (is_made && cti_cudnn.cudnnSetStream(all->dnn, cuda->stream) == 0) {
        cuda->plans = all;
        return CT_OK;
    }
    if (is_made)
        (void)cti_cudnn.cudnnDestroy(all->dnn);
    cti_free(all, sizeof *all);
    cuda->has_cudnn = false;
    return CT_OK;
}

static ct_status run(ct_device *device, const problem *wanted,
                     const cti_gpu_convolution *convolution, bool *done) {
    const cti_cuda *cuda = device->state;
    CTI_TRY(cuda->plans ? CT_OK : start(device));
    plan *found = cuda->plans ? plan_for(cuda->plans, wanted) : NULL;
    if (!found || !found->is_supported)
        return CT_OK;
    char *workspace = found->workspace_bytes ? cti_gpu_alloc(found->workspace_bytes) : NULL;
    if (found->workspace_bytes && !workspace)
        return cti_failed();
    unsigned result = execute(cuda->plans->dnn, found, convolution, cti_cuda_pointer(workspace));
    cti_gpu_free(workspace);
    *done = result == 0;
    found->is_supported = !is_refusal(result);
    if (*done || !found->is_supported)
        return CT_OK;
    return cti_fail(CT_ERROR_DEVICE, "cuDNN failed: %s", cti_cudnn.cudnnGetErrorString(result));
}

ct_status cti_cuda_convolve(ct_device *device, const cti_gpu_convolution *convolution, bool *done) {
    cti_cuda *cuda = device->state;
    problem wanted;
    if (!cuda->has_cudnn || !state_problem(&wanted, convolution))
        return CT_OK;
    CTI_TRY(cti_cuda_enter(cuda));
    return cti_cuda_leave(run(device, &wanted, convolution, done));
}
