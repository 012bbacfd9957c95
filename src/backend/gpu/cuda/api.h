/* What is used of NVIDIA's libraries, declared here so that building needs no toolkit. The lists
 * let tests/cuda/declarations.c hold every entry against the toolkit's headers.
 *
 * A function is X(result, name, the suffix of its symbol, parameters), and an enum is `unsigned`.
 */
#ifndef COTAN_BACKEND_GPU_CUDA_API_H
#define COTAN_BACKEND_GPU_CUDA_API_H

#include <stddef.h>

typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphExec_st *cu_executable;
typedef struct _nvrtcProgram *cu_program; /* NOLINT: the tag is NVRTC's */
typedef struct cublasContext *cu_blas;
typedef struct cudnnContext *cu_dnn;
typedef struct cudnnTensorStruct *cu_tensor;
typedef struct cudnnFilterStruct *cu_filter;
typedef struct cudnnConvolutionStruct *cu_convolution;

/* clang-format off */
#define CTI_DRIVER_CALLS(X)                                                                        \
    X(unsigned, cuInit, , (unsigned))                                                              \
    X(unsigned, cuDriverGetVersion, , (int *))                                                     \
    X(unsigned, cuGetErrorString, , (unsigned, const char **))                                     \
    X(unsigned, cuDeviceGetCount, , (int *))                                                       \
    X(unsigned, cuDeviceGet, , (int *, int))                                                       \
    X(unsigned, cuDeviceGetName, , (char *, int, int))                                             \
    X(unsigned, cuDeviceGetAttribute, , (int *, unsigned, int))                                    \
    X(unsigned, cuDeviceTotalMem, _v2, (size_t *, int))                                            \
    X(unsigned, cuDevicePrimaryCtxRetain, , (cu_context *, int))                                   \
    X(unsigned, cuDevicePrimaryCtxRelease, _v2, (int))                                             \
    X(unsigned, cuCtxPushCurrent, _v2, (cu_context))                                               \
    X(unsigned, cuCtxPopCurrent, _v2, (cu_context *))                                              \
    X(unsigned, cuStreamCreate, , (cu_stream *, unsigned))                                         \
    X(unsigned, cuStreamDestroy, _v2, (cu_stream))                                                 \
    X(unsigned, cuStreamSynchronize, , (cu_stream))                                                \
    X(unsigned, cuEventCreate, , (cu_event *, unsigned))                                           \
    X(unsigned, cuEventDestroy, _v2, (cu_event))                                                   \
    X(unsigned, cuEventRecord, , (cu_event, cu_stream))                                            \
    X(unsigned, cuEventSynchronize, , (cu_event))                                                  \
    X(unsigned, cuMemAlloc, _v2, (cu_address *, size_t))                                           \
    X(unsigned, cuMemFree, _v2, (cu_address))                                                      \
    X(unsigned, cuMemHostAlloc, , (void **, size_t, unsigned))                                     \
    X(unsigned, cuMemFreeHost, , (void *))                                                         \
    X(unsigned, cuMemcpyHtoDAsync, _v2, (cu_address, const void *, size_t, cu_stream))             \
    X(unsigned, cuMemcpyDtoHAsync, _v2, (void *, cu_address, size_t, cu_stream))                   \
    X(unsigned, cuMemcpyDtoDAsync, _v2, (cu_address, cu_address, size_t, cu_stream))               \
    X(unsigned, cuModuleLoadData, , (cu_module *, const void *))                                   \
    X(unsigned, cuModuleUnload, , (cu_module))                                                     \
    X(unsigned, cuModuleGetFunction, , (cu_function *, cu_module, const char *))                   \
    X(unsigned, cuLaunchKernel, , (cu_function, unsigned, unsigned, unsigned, unsigned, unsigned,  \
                                   unsigned, unsigned, cu_stream, void **, void **))               \
    X(unsigned, cuStreamBeginCapture, _v2, (cu_stream, unsigned))                                  \
    X(unsigned, cuStreamEndCapture, , (cu_stream, cu_graph *))                                     \
    X(unsigned, cuGraphInstantiateWithFlags, , (cu_executable *, cu_graph, unsigned long long))    \
    X(unsigned, cuGraphDestroy, , (cu_graph))                                                      \
    X(unsigned, cuGraphLaunch, , (cu_executable, cu_stream))                                       \
    X(unsigned, cuGraphExecDestroy, , (cu_executable))

#define CTI_NVRTC_CALLS(X)                                                                         \
    X(unsigned, nvrtcVersion, , (int *, int *))                                                    \
    X(const char *, nvrtcGetErrorString, , (unsigned))                                             \
    X(unsigned, nvrtcGetNumSupportedArchs, , (int *))                                              \
    X(unsigned, nvrtcGetSupportedArchs, , (int *))                                                 \
    X(unsigned, nvrtcCreateProgram, , (cu_program *, const char *, const char *, int,              \
                                       const char *const *, const char *const *))                  \
    X(unsigned, nvrtcDestroyProgram, , (cu_program *))                                             \
    X(unsigned, nvrtcCompileProgram, , (cu_program, int, const char *const *))                     \
    X(unsigned, nvrtcGetProgramLogSize, , (cu_program, size_t *))                                  \
    X(unsigned, nvrtcGetProgramLog, , (cu_program, char *))                                        \
    X(unsigned, nvrtcGetCUBINSize, , (cu_program, size_t *))                                       \
    X(unsigned, nvrtcGetCUBIN, , (cu_program, char *))                                             \
    X(unsigned, nvrtcGetPTXSize, , (cu_program, size_t *))                                         \
    X(unsigned, nvrtcGetPTX, , (cu_program, char *))

#define CTI_CUBLAS_CALLS(X)                                                                        \
    X(unsigned, cublasCreate, _v2, (cu_blas *))                                                    \
    X(unsigned, cublasDestroy, _v2, (cu_blas))                                                     \
    X(const char *, cublasGetStatusString, , (unsigned))                                           \
    X(unsigned, cublasSetStream, _v2, (cu_blas, cu_stream))                                        \
    X(unsigned, cublasSetWorkspace, _v2, (cu_blas, void *, size_t))                                \
    X(unsigned, cublasSetMathMode, , (cu_blas, unsigned))                                          \
    X(unsigned, cublasGemmEx, , (cu_blas, unsigned, unsigned, int, int, int, const void *,         \
                                 const void *, unsigned, int, const void *, unsigned, int,         \
                                 const void *, void *, unsigned, int, unsigned, int))              \
    X(unsigned, cublasGemmStridedBatchedEx, ,                                                      \
      (cu_blas, unsigned, unsigned, int, int, int, const void *, const void *, unsigned, int,      \
       long long, const void *, unsigned, int, long long, const void *, void *, unsigned, int,     \
       long long, int, unsigned, int))

#define CTI_CUDNN_CALLS(X)                                                                         \
    X(size_t, cudnnGetCudartVersion, , (void))                                                     \
    X(const char *, cudnnGetErrorString, , (unsigned))                                             \
    X(unsigned, cudnnCreate, , (cu_dnn *))                                                         \
    X(unsigned, cudnnDestroy, , (cu_dnn))                                                          \
    X(unsigned, cudnnSetStream, , (cu_dnn, cu_stream))                                             \
    X(unsigned, cudnnCreateTensorDescriptor, , (cu_tensor *))                                      \
    X(unsigned, cudnnSetTensor4dDescriptor, , (cu_tensor, unsigned, unsigned, int, int, int, int)) \
    X(unsigned, cudnnCreateFilterDescriptor, , (cu_filter *))                                      \
    X(unsigned, cudnnSetFilter4dDescriptor, , (cu_filter, unsigned, unsigned, int, int, int, int)) \
    X(unsigned, cudnnCreateConvolutionDescriptor, , (cu_convolution *))                            \
    X(unsigned, cudnnSetConvolution2dDescriptor, , (cu_convolution, int, int, int, int, int, int,  \
                                                    unsigned, unsigned))                           \
    X(unsigned, cudnnSetConvolutionGroupCount, , (cu_convolution, int))                            \
    X(unsigned, cudnnSetConvolutionMathType, , (cu_convolution, unsigned))                         \
    X(unsigned, cudnnGetConvolutionForwardWorkspaceSize, ,                                         \
      (cu_dnn, cu_tensor, cu_filter, cu_convolution, cu_tensor, unsigned, size_t *))               \
    X(unsigned, cudnnGetConvolutionBackwardDataWorkspaceSize, ,                                    \
      (cu_dnn, cu_filter, cu_tensor, cu_convolution, cu_tensor, unsigned, size_t *))               \
    X(unsigned, cudnnGetConvolutionBackwardFilterWorkspaceSize, ,                                  \
      (cu_dnn, cu_tensor, cu_tensor, cu_convolution, cu_filter, unsigned, size_t *))               \
    X(unsigned, cudnnConvolutionForward, ,                                                         \
      (cu_dnn, const void *, cu_tensor, const void *, cu_filter, const void *, cu_convolution,     \
       unsigned, void *, size_t, const void *, cu_tensor, void *))                                 \
    X(unsigned, cudnnConvolutionBackwardData, ,                                                    \
      (cu_dnn, const void *, cu_filter, const void *, cu_tensor, const void *, cu_convolution,     \
       unsigned, void *, size_t, const void *, cu_tensor, void *))                                 \
    X(unsigned, cudnnConvolutionBackwardFilter, ,                                                  \
      (cu_dnn, const void *, cu_tensor, const void *, cu_tensor, const void *, cu_convolution,     \
       unsigned, void *, size_t, const void *, cu_filter, void *))

/* Each is known here with CTI_ before its name. Success is 0 in every library. */
#define CTI_CUDA_CONSTANTS(X)                                                                      \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                                                 \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                   \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)                                                           \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                             \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                                              \
    X(CUDA_ERROR_ASSERT, 710)                                                                      \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                                                        \
    X(CUDA_ERROR_LAUNCH_FAILED, 719)                                                               \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)                                                                \
    X(CUDA_R_32F, 0)                                                                               \
    X(CUDA_R_64F, 1)                                                                               \
    X(CUDA_R_16F, 2)                                                                               \
    X(CUDA_R_16BF, 14)                                                                             \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3)                                                               \
    X(CUBLAS_STATUS_ARCH_MISMATCH, 8)                                                              \
    X(CUBLAS_STATUS_NOT_SUPPORTED, 15)                                                             \
    X(CUBLAS_OP_N, 0)                                                                              \
    X(CUBLAS_OP_T, 1)                                                                              \
    X(CUBLAS_COMPUTE_32F, 68)                                                                      \
    X(CUBLAS_COMPUTE_64F, 70)                                                                      \
    X(CUBLAS_GEMM_DEFAULT, -1)                                                                     \
    X(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16)                                        \
    X(CUDNN_DATA_FLOAT, 0)                                                                         \
    X(CUDNN_DATA_DOUBLE, 1)                                                                        \
    X(CUDNN_DATA_HALF, 2)                                                                          \
    X(CUDNN_DATA_BFLOAT16, 9)                                                                      \
    X(CUDNN_TENSOR_NCHW, 0)                                                                        \
    X(CUDNN_CROSS_CORRELATION, 1)                                                                  \
    X(CUDNN_DEFAULT_MATH, 0)                                                                       \
    X(CUDNN_TENSOR_OP_MATH, 1)                                                                     \
    X(CUDNN_FMA_MATH, 3)                                                                           \
    X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1)                                         \
    X(CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, 1)                                                        \
    X(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, 1)

#define CTI_CUDA_CONSTANT(name, value) CTI_##name = (value),
#define CTI_CUDA_FIELD(result, name, suffix, parameters) result (*name) parameters; /* NOLINT */

enum { CTI_CUDA_CONSTANTS(CTI_CUDA_CONSTANT) };
typedef struct cti_driver_calls { CTI_DRIVER_CALLS(CTI_CUDA_FIELD) } cti_driver_calls;
typedef struct cti_nvrtc_calls { CTI_NVRTC_CALLS(CTI_CUDA_FIELD) } cti_nvrtc_calls;
typedef struct cti_cublas_calls { CTI_CUBLAS_CALLS(CTI_CUDA_FIELD) } cti_cublas_calls;
typedef struct cti_cudnn_calls { CTI_CUDNN_CALLS(CTI_CUDA_FIELD) } cti_cudnn_calls;
/* clang-format on */

/* No fast math is NVRTC's default. tools/compile_kernels.py reads this line. */
#define CTI_NVRTC_OPTIONS "--fmad=false", "--std=c++17", "--disable-warnings"

#endif
