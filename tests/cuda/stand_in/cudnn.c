/* cuDNN's convolutions, in NCHW. The filter is K by C / groups by R by S. */
#include "elements.h"
#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_BYTES = 3000 };

struct cudnnContext {
    int card;
    CUstream stream;
};

typedef struct cudnnTensorStruct {
    cudaDataType type;
    int n, c, h, w;
} shape;

struct cudnnFilterStruct {
    shape shape;
};

struct cudnnConvolutionStruct {
    int pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w, groups;
    cudnnDataType_t compute;
    cudnnMathType_t math;
};

size_t cudnnGetCudartVersion(void) {
    return (size_t)setting("STAND_IN_CUDNN_VERSION", CUDA_VERSION);
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status ? "an error of the stand-in" : "success";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = zeroed(sizeof **handle);
    (*handle)->card = current_card();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Descriptors ---- */

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *made) {
    *made = zeroed(sizeof **made);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *made) {
    *made = zeroed(sizeof **made);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *made) {
    *made = zeroed(sizeof **made);
    (*made)->groups = 1;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
    REQUIRE(format == CUDNN_TENSOR_NCHW && n > 0 && c > 0 && h > 0 && w > 0, "a bad descriptor");
    *tensor = (shape){type == CUDNN_DATA_DOUBLE  ? CUDA_R_64F
                      : type == CUDNN_DATA_FLOAT ? CUDA_R_32F
                      : type == CUDNN_DATA_HALF  ? CUDA_R_16F
                                                 : CUDA_R_16BF,
                      n, c, h, w};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
    return cudnnSetTensor4dDescriptor(&filter->shape, format, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t c, int pad_h, int pad_w,
                                              int u, int v, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
    REQUIRE(mode == CUDNN_CROSS_CORRELATION, "the filter would be flipped");
    *c = (struct cudnnConvolutionStruct){pad_h,      pad_w,     u,       v,      dilation_h,
                                         dilation_w, c->groups, compute, c->math};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t c, int groups) {
    c->groups = groups;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t c, cudnnMathType_t math) {
    c->math = math;
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Convolving ---- */

enum { X, W, Y };

typedef struct convolution {
    int result;
    shape shapes[3];
    struct cudnnConvolutionStruct c;
    const void *data[3], *workspace;
    double alpha, beta;
} convolution;

static int output_size(int input, int filter, int pad, int stride, int dilation) {
    return 1 + (input + 2 * pad - ((filter - 1) * dilation + 1)) / stride;
}

static cudnnStatus_t check(cudnnHandle_t handle, const shape *x, const shape *w, const shape *y,
                           cudnnConvolutionDescriptor_t c, bool is_repeatable) {
    REQUIRE(handle->card == current_card(), "cuDNN is called in another card's context");
    REQUIRE(is_repeatable, "the results of this algorithm vary");
    REQUIRE(c->compute == (x->type == CUDA_R_64F ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) &&
                (x->type != CUDA_R_32F || c->math == CUDNN_FMA_MATH),
            "cuDNN is allowed to lose precision");
    bool fits = x->type == w->type && x->type == y->type && x->n == y->n && y->c == w->n &&
                x->c == w->c * c->groups && w->n % c->groups == 0 &&
                y->h == output_size(x->h, w->h, c->pad_h, c->stride_h, c->dilation_h) &&
                y->w == output_size(x->w, w->w, c->pad_w, c->stride_w, c->dilation_w);
    return fits ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

static int64_t count_of(shape s) {
    return (int64_t)s.n * s.c * s.h * s.w;
}

/* Each term of the forward sum joins one element of each tensor, and goes to the one wanted. */
static void run_convolution(const void *content) {
    const convolution *job = content;
    const struct cudnnConvolutionStruct *c = &job->c;
    shape x = job->shapes[X], w = job->shapes[W], y = job->shapes[Y];
    int first = (job->result + 1) % 3, second = (job->result + 2) % 3;
    int64_t count = count_of(job->shapes[job->result]), taps = count_of(w) / w.n;
    memset(card_memory((uintptr_t)job->workspace, WORKSPACE_BYTES), 0xff, WORKSPACE_BYTES);
    double *sums = zeroed((size_t)count * sizeof(double));
    for (int64_t out = 0; out < count_of(y); out++)
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t n = out / y.w / y.h / y.c, k = out / y.w / y.h % y.c;
            int64_t channel = k / (w.n / c->groups) * w.c + tap / w.w / w.h;
            int64_t row =
                out / y.w % y.h * c->stride_h - c->pad_h + tap / w.w % w.h * c->dilation_h;
            int64_t column = out % y.w * c->stride_w - c->pad_w + tap % w.w * c->dilation_w;
            int64_t at[] = {((n * x.c + channel) * x.h + row) * x.w + column, k * taps + tap, out};
            if (row >= 0 && row < x.h && column >= 0 && column < x.w)
                sums[at[job->result]] += load((array){job->data[first], x.type}, at[first]) *
                                         load((array){job->data[second], x.type}, at[second]);
        }
    for (int64_t i = 0; i < count; i++)
        blend((array){job->data[job->result], x.type}, i, job->alpha * sums[i], job->beta);
    free(sums);
}

static cudnnStatus_t start(cudnnHandle_t handle, convolution job, bool is_repeatable,
                           size_t workspace_bytes, const void *alpha, const void *beta) {
    shape *s = job.shapes;
    REQUIRE(!check(handle, s + X, s + W, s + Y, &job.c, is_repeatable) &&
                workspace_bytes >= WORKSPACE_BYTES,
            "a convolution is not as it was planned");
    if (stand_in_library_answer)
        return (cudnnStatus_t)stand_in_library_answer;
    job.alpha = factor(alpha, s->type), job.beta = factor(beta, s->type);
    stand_in_counts.convolutions++;
    return enqueue(handle->stream, run_convolution, &job, sizeof job)
               ? CUDNN_STATUS_EXECUTION_FAILED
               : CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t plan(cudnnStatus_t status, size_t *bytes) {
    stand_in_counts.plans++;
    *bytes = WORKSPACE_BYTES;
    return status;
}

cudnnStatus_t
cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                        cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t c,
                                        cudnnTensorDescriptor_t y,
                                        cudnnConvolutionFwdAlgo_t algorithm, size_t *bytes) {
    return plan(check(handle, x, &w->shape, y, c, algorithm < CUDNN_CONVOLUTION_FWD_ALGO_COUNT),
                bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t c, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t *bytes) {
    return plan(check(handle, dx, &w->shape, dy, c, algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1),
                bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t c, cudnnFilterDescriptor_t dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t *bytes) {
    return plan(
        check(handle, x, &dw->shape, dy, c, algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1),
        bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t x_shape, const void *x,
                                      cudnnFilterDescriptor_t w_shape, const void *w,
                                      cudnnConvolutionDescriptor_t c,
                                      cudnnConvolutionFwdAlgo_t algorithm, void *workspace,
                                      size_t bytes, const void *beta,
                                      cudnnTensorDescriptor_t y_shape, void *y) {
    convolution job = {Y, {*x_shape, w_shape->shape, *y_shape}, *c, {x, w, y}, workspace, 0, 0};
    return start(handle, job, algorithm < CUDNN_CONVOLUTION_FWD_ALGO_COUNT, bytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t w_shape, const void *w,
                                           cudnnTensorDescriptor_t y_shape, const void *dy,
                                           cudnnConvolutionDescriptor_t c,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void *workspace,
                                           size_t bytes, const void *beta,
                                           cudnnTensorDescriptor_t x_shape, void *dx) {
    convolution job = {X, {*x_shape, w_shape->shape, *y_shape}, *c, {dx, w, dy}, workspace, 0, 0};
    return start(handle, job, algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, bytes, alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha,
                                             cudnnTensorDescriptor_t x_shape, const void *x,
                                             cudnnTensorDescriptor_t y_shape, const void *dy,
                                             cudnnConvolutionDescriptor_t c,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void *workspace, size_t bytes, const void *beta,
                                             cudnnFilterDescriptor_t w_shape, void *dw) {
    convolution job = {W, {*x_shape, w_shape->shape, *y_shape}, *c, {x, dw, dy}, workspace, 0, 0};
    return start(handle, job, algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, bytes, alpha, beta);
}
