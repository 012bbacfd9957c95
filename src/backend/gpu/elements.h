/* The host's side of kernels/elements.h, and the temporaries of one kernel's run. */
#ifndef COTAN_BACKEND_GPU_ELEMENTS_H
#define COTAN_BACKEND_GPU_ELEMENTS_H

#include "backend/cpu/along.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/kernels/elements.h"
#include "base/numbers.h"

extern const char cti_gpu_source_elements[], cti_gpu_source_faults[];

/* Defines `entry_code`, for a kernel of kernels/FILE.cl that uses kernels/elements.cl. */
#define CTI_GPU_CODE(entry, file)                                                                  \
    static const cti_gpu_code entry##_code = {                                                     \
        #entry, {cti_gpu_source_elements, cti_gpu_source_faults, cti_gpu_source_##file}}

static inline cti_gpu_function *cti_gpu_find_plain(const cti_gpu_code *code) {
    return cti_gpu_find(code, "%s", "");
}

cti_divisor cti_divisor_of(int64_t size);

/* Adds an axis outside those so far. A walk starts as {.count = 1}. */
void cti_gpu_walk_add(cti_gpu_walk *walk, int64_t size, int64_t first_step, int64_t second_step,
                      int64_t third_step);

cti_ordering cti_ordering_of(ct_dtype dtype, bool reversed);

/* The integer type of a dtype's size, for kernels that only move elements. */
const char *cti_gpu_bits_type(ct_dtype dtype);

static inline cti_along cti_gpu_along(const ct_tensor *tensor, const cti_arg *dim) {
    return cti_along_axes(&tensor->layout, (cti_axes)1 << cti_arg_axis(dim, tensor->layout.rank));
}

static inline const void *cti_gpu_data_or_null(const ct_tensor *tensor) {
    return tensor && tensor->numel > 0 ? cti_data(tensor) : NULL;
}

bool cti_gpu_has_float64(const cti_arg *args); /* as a kernel's `accepts` */

/* Once one of these has failed, the rest do nothing, so only `status` needs checking. */
typedef struct cti_gpu_held {
    ct_status status;
    int count;
    ct_tensor *tensors[8];
} cti_gpu_held;

/* They are released at the end of the block. */
#define CTI_GPU_HOLD(name) __attribute__((cleanup(cti_gpu_release_held))) cti_gpu_held name = {0}

void cti_gpu_release_held(cti_gpu_held *held);

/* Takes over a reference, or a failure. It gives the data, which is NULL if there is none. */
char *cti_gpu_hold(cti_gpu_held *held, ct_tensor *tensor);
char *cti_gpu_hold_packed(cti_gpu_held *held, ct_tensor *tensor); /* row-major */
char *cti_gpu_hold_words(cti_gpu_held *held, int64_t count);      /* of 8 bytes, uninitialized */

/* A row-major copy, which may be written. */
ct_tensor *cti_gpu_hold_copy(cti_gpu_held *held, ct_tensor *tensor, ct_dtype dtype);

#endif
