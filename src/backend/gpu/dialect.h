/* What CUDA and OpenCL each provide to the shared back end. */
#ifndef COTAN_BACKEND_GPU_DIALECT_H
#define COTAN_BACKEND_GPU_DIALECT_H

#include "backend/gpu/gpu.h"

/* Element (i, j) of batch n is at n * batch_stride + i * lead + j, or with `transposed` at
 * n * batch_stride + j * lead + i. `lead` is at least the length of a stored row. */
typedef struct cti_gpu_matrix {
    const char *data; /* for cti_spot_of */
    int64_t lead, batch_stride;
    bool transposed;
} cti_gpu_matrix;

/* c = a b, for floats. No size is 0, sizes and leads fit an int, and c is never transposed. Half
 * types add in float32, and float32 is not narrowed to TF32. */
typedef struct cti_gpu_gemm {
    ct_dtype dtype, c_dtype; /* the same, or float32 for c beside a half type */
    int64_t batches, rows, columns, depth;
    cti_gpu_matrix a, b, c;
    bool adds_to_c;
    /* NULL, or [columns] of `dtype` to add to each row. If that is declined, it is asked again
     * with the bias in c. */
    const char *bias;
} cti_gpu_gemm;

typedef enum cti_gpu_convolved {
    CTI_GPU_OUTPUT,
    CTI_GPU_INPUT_GRAD,
    CTI_GPU_WEIGHT_GRAD,
} cti_gpu_convolved;

/* The tensors are row-major, of one float dtype, and not empty. `result` says which is written,
 * and for a gradient `output` is the output's gradient. The bits must be the same on every run. */
typedef struct cti_gpu_convolution {
    cti_gpu_convolved result;
    ct_tensor *input, *weight, *output;
    int64_t stride[2], padding[2], dilation[2], groups;
    bool adds_to_result; /* which holds the bias */
} cti_gpu_convolution;

/* Everything is called with the device locked, and never in the child of a fork. */
typedef struct cti_gpu_dialect {
    cti_driver driver; /* it knows nothing of faults */

    /* `source` is whole, and ends with a NUL. It gives the function, or NULL. If `binary` is not
     * NULL, it may add there what `load` takes. */
    void *(*compile)(ct_device *device, const char *source, const char *entry, cti_buffer *binary);
    /* After NULL, the source is compiled instead. */
    void *(*load)(ct_device *device, const char *binary, size_t bytes, const char *entry);
    /* The kernel's arguments are the buffers, of which the first is the fault record and any may
     * have a NULL block, and then the struct. */
    ct_status (*launch)(ct_device *device, void *function, int64_t groups, int threads,
                        const cti_spot *buffers, int buffer_count, const void *parameters,
                        size_t parameter_bytes);

    /* Optional. They decline by leaving `done` false, with nothing written. */
    ct_status (*gemm)(ct_device *device, const cti_gpu_gemm *gemm, bool *done);
    ct_status (*convolve)(ct_device *device, const cti_gpu_convolution *convolution, bool *done);
} cti_gpu_dialect;

/* A GPU's `state` is a struct of its dialect's that starts with this, zeroed at first. */
typedef struct cti_gpu {
    const cti_gpu_dialect *dialect;
    cti_gpu_limits limits;
    /* What a binary depends on beside its source: device, compiler, versions and options. */
    char identity[512];
    /* Optional. The dialect's gemm is not asked for fewer multiply-adds, or for half types. */
    double least_gemm_work;
    bool gemm_lacks_halves;

    /* The runtime's. */
    cti_driver driver;
    void *fault_block;
    bool may_have_fault, has_deferred;
    struct cti_gpu_functions *functions;
} cti_gpu;

/* A kind's `open` ends with this, once it has set `state` and the fields before the runtime's. It
 * sets the device's driver and back end. */
ct_status cti_gpu_start(ct_device *device);

/* A kind calls this before it touches its driver. It fails in the child of a fork if the parent had
 * called it, since no driver survives that. */
ct_status cti_gpu_check_process(void);

static inline ct_device *cti_gpu_device_now(void) {
    return cti_devices[cti_entered_device];
}

static inline cti_gpu *cti_gpu_now(void) {
    return cti_gpu_device_now()->state;
}

#endif
