/* Reference-counted memory that tensors view. */
#ifndef COTAN_TENSOR_STORAGE_H
#define COTAN_TENSOR_STORAGE_H

#include <cotan/base.h>
#include <stdatomic.h>

/* State that a later layer hangs off a tensor or a storage. This layer only drops it. */
typedef struct cti_attachment {
    void (*drop)(struct cti_attachment *attachment);
} cti_attachment;

typedef struct cti_storage {
    atomic_int refs;
    bool read_only;
    bool foreign;        /* the host's memory, which other storages may overlap */
    bool outdated;       /* a traced op has written it, so `data` is not its value */
    uint8_t device;      /* see tensor/device.h; off the CPU, `data` is a made-up address */
    atomic_uint version; /* counts writes, so that the tape can tell a saved value is gone */
    uint32_t birth;      /* see tensor/tracing.h */
    char *data;          /* NULL for the result of a traced op */
    size_t bytes;
    _Atomic(cti_attachment *) witness; /* shared by the values that the tape saved from here */
    void (*release)(void *context);    /* of foreign memory */
    void *context;
} cti_storage;

/* Uninitialized, and aligned to CTI_ALIGNMENT. NULL on failure. */
cti_storage *cti_storage_new(size_t bytes);
cti_storage *cti_storage_new_on(int device, size_t bytes);

/* Over the host's memory. The caller fills in `read_only`, `release` and `context`. */
cti_storage *cti_storage_wrap(void *data, size_t bytes);

void cti_storage_destroy(cti_storage *storage);

static inline void cti_count_up(atomic_int *refs) {
    atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

/* True when that was the last reference. A sole owner needs no locked instruction. */
static inline bool cti_count_down(atomic_int *refs) {
    return atomic_load_explicit(refs, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

static inline cti_storage *cti_storage_ref(cti_storage *storage) {
    cti_count_up(&storage->refs);
    return storage;
}

static inline void cti_storage_unref(cti_storage *storage) {
    if (storage && cti_count_down(&storage->refs))
        cti_storage_destroy(storage);
}

#endif
