/* Devices: the CPU, GPUs through CUDA or OpenCL, and plug-ins.
 *
 * An op runs where its tensors are, and fails if they are on different devices. A number or a CPU
 * tensor of rank 0 goes with any. Work on a device is queued, and runs in the order of the calls;
 * reading a result waits for it. A device stays open until the process ends. */
#ifndef COTAN_DEVICE_H
#define COTAN_DEVICE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_device ct_device;

/* Opens a device by a name such as "cpu", "cuda" or "opencl:1". On failure it gives NULL, and
 * ct_error() says why. As with a tensor, a call that is handed NULL fails and keeps the message. */
CT_API ct_device *ct_device_get(const char *name);

/* The name of the `index`th kind of device, "cpu" first, or NULL. */
CT_API const char *ct_device_kind(int index);

/* How many devices of this kind can be opened. If none, ct_error() says why. */
CT_API int ct_device_count(const char *kind);

CT_API const char *ct_device_name(const ct_device *device);        /* "cpu", "cuda:0" */
CT_API const char *ct_device_description(const ct_device *device); /* the maker's name for it */

CT_API ct_device *ct_tensor_device(const ct_tensor *tensor);

/* The same values on `device`: a copy, unless the tensor is there. Gradients flow back. */
CT_API ct_tensor *ct_to_device(ct_tensor *x, ct_device *device);

/* Where this thread's ct_zeros, ct_randn, ct_tensor_from and the like put their results. It starts
 * as the CPU. */
CT_API ct_status ct_set_default_device(ct_device *device);
CT_API ct_device *ct_get_default_device(void);

/* Waits for the work that is queued. */
CT_API ct_status ct_device_synchronize(ct_device *device);

/* ---- A device's memory. base.h has the CPU's, and these refuse the CPU. ---- */

typedef struct ct_device_usage {
    size_t size;     /* sizeof(ct_device_usage) */
    size_t used;     /* the bytes that tensors and graphs hold */
    size_t reserved; /* those, and the freed ones that are kept for reuse */
    size_t peak_used, peak_reserved;
    size_t total; /* what the device has, or 0 if it does not say */
} ct_device_usage;

CT_API void ct_device_usage_init(ct_device_usage *usage, size_t size);
CT_API ct_status ct_device_get_usage(ct_device *device, ct_device_usage *usage);
CT_API ct_status ct_device_reset_peaks(ct_device *device);

/* Hands the freed memory back to the driver. */
CT_API ct_status ct_device_empty_cache(ct_device *device);

/* Makes allocations fail that would reserve more than `bytes`. 0 lifts the limit. */
CT_API ct_status ct_device_set_memory_limit(ct_device *device, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
