#ifndef COTAN_BACKEND_GPU_FAULTS_H
#define COTAN_BACKEND_GPU_FAULTS_H

#include "backend/gpu/kernels/faults.h"
#include "base/error.h"

/* As RAISE in the prelude writes it. */
typedef struct cti_gpu_fault {
    int32_t kind, unused;
    int64_t index, dim, size;
} cti_gpu_fault;

/* Fails as the CPU's kernel would have, unless there is no fault. */
ct_status cti_gpu_report(const cti_gpu_fault *fault);

#endif
