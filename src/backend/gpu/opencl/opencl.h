/* The OpenCL dialect. */
#ifndef COTAN_BACKEND_GPU_OPENCL_OPENCL_H
#define COTAN_BACKEND_GPU_OPENCL_OPENCL_H

#include "backend/devices.h"
#include "backend/gpu/dialect.h"
#include "backend/gpu/opencl/api.h"

typedef struct cti_opencl {
    cti_gpu gpu;
    cl_platform_id platform;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    const char *options;
    uint64_t largest_block, allocated;
    int queued; /* commands since the last wait */
} cti_opencl;

extern const cti_device_kind cti_opencl_kind;
extern const cti_gpu_dialect cti_opencl_dialect;
extern cti_opencl_api cti_cl;

ct_status cti_opencl_gemm(ct_device *device, const cti_gpu_gemm *gemm, bool *done);

/* Reports an OpenCL error code, unless it is 0. `action` follows "OpenCL could not". */
ct_status cti_opencl_check(int32_t code, const char *action);

#endif
