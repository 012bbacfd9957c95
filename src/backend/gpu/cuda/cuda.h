/* What the files of the CUDA dialect share. */
#ifndef COTAN_BACKEND_GPU_CUDA_H
#define COTAN_BACKEND_GPU_CUDA_H

#include "backend/devices.h"
#include "backend/gpu/cuda/api.h"
#include "backend/gpu/dialect.h"
#include "tensor/device_memory.h"

/* ---- libraries.c. A library's calls may be used once it is loaded. ---- */

extern cti_driver_calls cti_cu;
extern cti_nvrtc_calls cti_nvrtc;
extern cti_cublas_calls cti_cublas;
extern cti_cudnn_calls cti_cudnn;

/* Adds a folder of NVIDIA's libraries, which is searched before the system's. */
ct_status cti_add_cuda_folder(const char *path);

/* The driver and NVRTC, for one thread at a time. A failure says why CUDA cannot be used. */
ct_status cti_load_cuda(int *device_count);

/* After that, and also for one thread at a time. CUDA works without these, which give NULL or a few
 * words on what is wrong. */
const char *cti_load_cublas(void);
const char *cti_load_cudnn(void);

/* Turns what the driver's `call` gave into a status, with a message for a failure. */
ct_status cti_cuda_status(const char *call, unsigned result);

#define CTI_CU(call, ...) cti_cuda_status(#call, cti_cu.call(__VA_ARGS__))

/* ---- dialect.c ---- */

extern const cti_device_kind cti_cuda_kind;

enum { CTI_CUDA_STAGES = 4 };

typedef struct cti_cuda {
    cti_gpu gpu;
    cu_context context; /* the card's primary one, which other libraries in the process share */
    cu_stream stream;
    int capability; /* 90 for 9.0 */
    bool is_recording, has_spoiled_recording;

    /* Uploads go through a ring of pinned stages. An event follows the last copy out of each. */
    char *stages;
    cu_event emptied[CTI_CUDA_STAGES];
    int stage;
    size_t staged_bytes;

    char architecture[48]; /* NVRTC's option */
    bool makes_ptx;

    bool has_cublas, has_cudnn;
    cu_blas blas;
    struct cti_cuda_plans *plans;
} cti_cuda;

/* The context is current only between these two, so any thread may call, and the host's own
 * context stays as it was. The second gives `status` back. */
static inline ct_status cti_cuda_enter(const cti_cuda *cuda) {
    return CTI_CU(cuCtxPushCurrent, cuda->context);
}

static inline ct_status cti_cuda_leave(ct_status status) {
    cu_context popped;
    (void)cti_cu.cuCtxPopCurrent(&popped);
    return status;
}

/* A block is its address on the card. */
static inline void *cti_cuda_pointer(const void *address) {
    cti_spot spot = cti_spot_of(address);
    return spot.block ? (char *)spot.block + spot.offset : NULL;
}

/* ---- compile.c, gemm.c and convolve.c ---- */

/* Settles what NVRTC makes for the card, and sets the identity. */
ct_status cti_cuda_choose_target(cti_cuda *cuda);
void *cti_cuda_compile(ct_device *device, const char *source, const char *entry,
                       cti_buffer *binary);
void *cti_cuda_load(ct_device *device, const char *binary, size_t bytes, const char *entry);

ct_status cti_cuda_gemm(ct_device *device, const cti_gpu_gemm *gemm, bool *done);
ct_status cti_cuda_convolve(ct_device *device, const cti_gpu_convolution *convolution, bool *done);

#endif
