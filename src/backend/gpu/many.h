/* Kernels that work on many tensors in one launch, and are built on kernels/many.cl.
 *
 * Each tensor has the same number of arrays, and a group for each chunk of its elements. The table
 * of tensors is in the launch's parameters, so that nothing is uploaded and it can be recorded. */
#ifndef COTAN_BACKEND_GPU_MANY_H
#define COTAN_BACKEND_GPU_MANY_H

#include "backend/gpu/gpu.h"

enum { CTI_GPU_MOST_TENSORS = 128 };

/* `entry` has no sources of its own: these follow the macros and kernels/many.cl. */
typedef struct cti_gpu_many_code {
    cti_gpu_code entry;
    const char *sources[CTI_GPU_MOST_SOURCES];
} cti_gpu_many_code;

/* What decides the kernel. */
typedef struct cti_gpu_many_form {
    const cti_gpu_many_code *code;
    int array_count, capacity;
    char definitions[64];
} cti_gpu_many_form;

typedef struct cti_gpu_many {
    cti_gpu_many_form form;
    int64_t groups;
    const void *buffers[CTI_GPU_MOST_BUFFERS];
    struct {
        int64_t chunk, setting; /* the second is the caller's to set */
        int32_t count, unused;
        struct {
            int64_t size;
            uint32_t first_group, slot;
        } entries[CTI_GPU_MOST_TENSORS];
    } parameters;
} cti_gpu_many;

/* `common` is the kernel's first buffer. The format gives macros, as cti_gpu_find's does. */
void cti_gpu_many_begin(cti_gpu_many *many, const cti_gpu_many_code *code, const void *common,
                        int array_count, int64_t chunk, const char *definitions, ...) CTI_PRINTF(6);

/* It launches what has been added when the table is full. A tensor of size 0 has one group. `slot`
 * is any number below 2^32. */
ct_status cti_gpu_many_add(cti_gpu_many *many, const void *const *arrays, int64_t size,
                           int64_t slot);

ct_status cti_gpu_many_flush(cti_gpu_many *many);

/* Compiles the kernel now, so that a launch does not fail for that after others have written. */
cti_gpu_function *cti_gpu_many_function(const cti_gpu_many *many);

#endif
