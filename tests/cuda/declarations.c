/* This compiles only if the library's declarations agree with the toolkit's headers. */
#include "backend/gpu/cuda/api.h"

#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

#define TEXT(name) #name

/* The headers turn a name into its current symbol, which has to be the one that is looked up. */
#define CHECK_CALL(result, name, suffix, parameters)                                               \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters),              \
                   "the type of " #name);                                                          \
    _Static_assert(__builtin_strcmp(TEXT(name), #name #suffix) == 0, "the symbol of " #name);
#define CHECK_CONSTANT(name, value) _Static_assert((int)(name) == (value), "the value of " #name);

CTI_DRIVER_CALLS(CHECK_CALL)
CTI_NVRTC_CALLS(CHECK_CALL)
CTI_CUBLAS_CALLS(CHECK_CALL)
CTI_CUDNN_CALLS(CHECK_CALL)
CTI_CUDA_CONSTANTS(CHECK_CONSTANT)

CHECK_CONSTANT(CUDA_SUCCESS, 0)
CHECK_CONSTANT(NVRTC_SUCCESS, 0)
CHECK_CONSTANT(CUBLAS_STATUS_SUCCESS, 0)
CHECK_CONSTANT(CUDNN_STATUS_SUCCESS, 0)
