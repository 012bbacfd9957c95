/* The part of OpenCL 1.2 that Cotan calls, so that building it needs no SDK.
 * tests/c/test_opencl_declarations.c checks all of it against the Khronos headers. */
#ifndef COTAN_BACKEND_GPU_OPENCL_API_H
#define COTAN_BACKEND_GPU_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): OpenCL's own names */
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

#define CTI_OPENCL_CONSTANTS(X)                                                                    \
    X(CL_SUCCESS, 0)                                                                               \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                        \
    X(CL_OUT_OF_RESOURCES, -5)                                                                     \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                   \
    X(CL_BUILD_PROGRAM_FAILURE, -11)                                                               \
    X(CL_INVALID_BUFFER_SIZE, -61)                                                                 \
    X(CL_PLATFORM_VERSION, 0x0901)                                                                 \
    X(CL_PLATFORM_NAME, 0x0902)                                                                    \
    X(CL_DEVICE_TYPE_CPU, 1 << 1)                                                                  \
    X(CL_DEVICE_TYPE_GPU, 1 << 2)                                                                  \
    X(CL_DEVICE_TYPE_ACCELERATOR, 1 << 3)                                                          \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)                                                         \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)                                                       \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)                                                        \
    X(CL_DEVICE_MAX_PARAMETER_SIZE, 0x1017)                                                        \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                                                          \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                           \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                                                            \
    X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028)                                                        \
    X(CL_DEVICE_NAME, 0x102B)                                                                      \
    X(CL_DRIVER_VERSION, 0x102D)                                                                   \
    X(CL_DEVICE_VERSION, 0x102F)                                                                   \
    X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032)                                                          \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 1 << 7)                                                 \
    X(CL_CONTEXT_PLATFORM, 0x1084)                                                                 \
    X(CL_MEM_READ_WRITE, 1 << 0)                                                                   \
    X(CL_MEM_COPY_HOST_PTR, 1 << 5)                                                                \
    X(CL_MEM_SIZE, 0x1102)                                                                         \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)                                                             \
    X(CL_PROGRAM_BINARIES, 0x1166)                                                                 \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)

#define CTI_CL_ANSWER uint32_t, size_t, void *, size_t *
#define CTI_CL_EVENTS uint32_t, const cl_event *, cl_event *

#define CTI_OPENCL_FUNCTIONS(X)                                                                    \
    X(int32_t, GetPlatformIDs, uint32_t, cl_platform_id *, uint32_t *)                             \
    X(int32_t, GetPlatformInfo, cl_platform_id, CTI_CL_ANSWER)                                     \
    X(int32_t, GetDeviceIDs, cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *)       \
    X(int32_t, GetDeviceInfo, cl_device_id, CTI_CL_ANSWER)                                         \
    X(cl_context, CreateContext, const intptr_t *, uint32_t, const cl_device_id *,                 \
      void (*)(const char *, const void *, size_t, void *), void *, int32_t *)                     \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, uint64_t, int32_t *)         \
    X(cl_mem, CreateBuffer, cl_context, uint64_t, size_t, void *, int32_t *)                       \
    X(int32_t, GetMemObjectInfo, cl_mem, CTI_CL_ANSWER)                                            \
    X(int32_t, ReleaseMemObject, cl_mem)                                                           \
    X(cl_program, CreateProgramWithSource, cl_context, uint32_t, const char **, const size_t *,    \
      int32_t *)                                                                                   \
    X(cl_program, CreateProgramWithBinary, cl_context, uint32_t, const cl_device_id *,             \
      const size_t *, const unsigned char **, int32_t *, int32_t *)                                \
    X(int32_t, BuildProgram, cl_program, uint32_t, const cl_device_id *, const char *,             \
      void (*)(cl_program, void *), void *)                                                        \
    X(int32_t, GetProgramInfo, cl_program, CTI_CL_ANSWER)                                          \
    X(int32_t, GetProgramBuildInfo, cl_program, cl_device_id, CTI_CL_ANSWER)                       \
    X(int32_t, ReleaseProgram, cl_program)                                                         \
    X(cl_kernel, CreateKernel, cl_program, const char *, int32_t *)                                \
    X(int32_t, ReleaseKernel, cl_kernel)                                                           \
    X(int32_t, SetKernelArg, cl_kernel, uint32_t, size_t, const void *)                            \
    X(int32_t, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, uint32_t, const size_t *,        \
      const size_t *, const size_t *, CTI_CL_EVENTS)                                               \
    X(int32_t, EnqueueReadBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *,      \
      CTI_CL_EVENTS)                                                                               \
    X(int32_t, EnqueueWriteBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t,             \
      const void *, CTI_CL_EVENTS)                                                                 \
    X(int32_t, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,        \
      CTI_CL_EVENTS)                                                                               \
    X(int32_t, EnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t,  \
      CTI_CL_EVENTS)                                                                               \
    X(int32_t, Flush, cl_command_queue)                                                            \
    X(int32_t, Finish, cl_command_queue)

#define CTI_CL_CONSTANT(name, value) CTI_##name = (value),
enum { CTI_OPENCL_CONSTANTS(CTI_CL_CONSTANT) };

#define CTI_CL_FIELD(result, name, ...)                                                            \
    result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
typedef struct cti_opencl_api {
    CTI_OPENCL_FUNCTIONS(CTI_CL_FIELD)
} cti_opencl_api;

#endif
