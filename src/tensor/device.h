/* What the library knows of a device. Tensors and storages name theirs by a small id. */
#ifndef COTAN_TENSOR_DEVICE_H
#define COTAN_TENSOR_DEVICE_H

#include "tensor/tensor.h"
#include <cotan/device.h>
#include <pthread.h>

enum { CTI_CPU, CTI_MAX_DEVICES = 64 };

/* A byte of device memory: a block as its driver knows it, and a place in that. */
typedef struct cti_spot {
    void *block;
    size_t offset;
} cti_spot;

/* A device has one queue, whose work runs in order. Everything here is called with the device
 * locked, from any thread, and never for 0 bytes. */
typedef struct cti_driver {
    void *(*allocate)(ct_device *device, size_t bytes); /* NULL with the error set */
    void (*release)(ct_device *device, void *block);    /* queued work may still use the block */
    /* The host may reuse `from` at once. */
    ct_status (*upload)(ct_device *device, cti_spot to, const void *from, size_t bytes);
    ct_status (*copy)(ct_device *device, cti_spot to, cti_spot from, size_t bytes);
    /* These two wait for the queue, and report a deferred fault. */
    ct_status (*download)(ct_device *device, void *to, cti_spot from, size_t bytes);
    ct_status (*synchronize)(ct_device *device);

    /* Optional. Between the first two, kernels and copies are recorded instead of run. The second
     * gives NULL if that failed, and the queue then works as before. */
    ct_status (*begin_recording)(ct_device *device);
    void *(*end_recording)(ct_device *device);
    ct_status (*replay)(ct_device *device, void *recording);
    void (*free_recording)(ct_device *device, void *recording);
} cti_driver;

struct ct_device {
    /* Its kind fills these in. */
    const cti_driver *driver;
    const struct cti_backend
        *backend; /* its functions are called with the device entered and locked */
    void *state;
    size_t total_bytes;
    char description[128];
    bool lacks_float64;

    char name[48];
    int id;
    pthread_mutex_t lock; /* recursive; no code of the host's runs under it */
    /* A kernel that can meet a fault, such as a bad index, waits to find out. With this set it does
     * not, and after a fault no later kernel writes anything until the fault has been reported. */
    bool defers_faults;
    struct cti_device_recording
        *recording; /* that is being made, by the thread that has the lock */
    struct cti_device_memory *memory;
    struct cti_kernel_cache *kernels;
};

extern ct_device *cti_devices[CTI_MAX_DEVICES]; /* by id */
extern atomic_int
    cti_open_devices; /* beside the CPU; with none, ops skip all that is about devices */
extern _Thread_local int cti_entered_device, cti_default_device;

static inline bool cti_has_devices(void) {
    return CTI_UNLIKELY(atomic_load_explicit(&cti_open_devices, memory_order_relaxed) != 0);
}

/* Where cti_tensor_new and the factories put their results: the device of the op, rule or kernel
 * that is running, or else the thread's default. */
static inline int cti_device_now(void) {
    return cti_has_devices() ? cti_entered_device : CTI_CPU;
}

/* Returns the one that it replaces, to be entered again afterwards. */
static inline int cti_enter_device(int device) {
    if (!cti_has_devices())
        return CTI_CPU;
    int outer = cti_entered_device;
    cti_entered_device = device;
    return outer;
}

static inline void cti_lock_device(ct_device *device) {
    pthread_mutex_lock(&device->lock);
}

static inline void cti_unlock_device(ct_device *device) {
    pthread_mutex_unlock(&device->lock);
}

/* Fails for NULL, leaving an earlier message alone. */
ct_status cti_check_device(const char *function, const ct_device *device);

/* Copies between any two devices, the CPU included. The ranges do not overlap. */
ct_status cti_copy_bytes(int to_device, void *to, int from_device, const void *from, size_t bytes);

/* The first element of a tensor that has one, from wherever it is. They fail without values. */
ct_status cti_read_float(const ct_tensor *tensor, double *value);
ct_status cti_read_int(const ct_tensor *tensor, int64_t *value);

#endif
