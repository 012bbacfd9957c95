#include "tensor/storage.h"

#include "base/memory.h"
#include "tensor/device_memory.h"
#include "tensor/tracing.h"

/* Data up to this size follows its header in one block. */
enum { HEADER_BYTES = CTI_ALIGNMENT, INLINE_BYTES = 1024 };

_Static_assert(sizeof(cti_storage) <= HEADER_BYTES, "inline data must stay aligned");

cti_storage *cti_storage_new(size_t bytes) {
    bool is_inline = bytes <= INLINE_BYTES;
    cti_storage *storage = cti_alloc(HEADER_BYTES + (is_inline ? bytes : 0));
    if (!storage)
        return NULL;
    char *data = is_inline ? (char *)storage + HEADER_BYTES : cti_alloc(bytes);
    if (!data) {
        cti_free(storage, HEADER_BYTES);
        return NULL;
    }
    *storage = (cti_storage){.refs = 1, .birth = cti_birth_now(), .data = data, .bytes = bytes};
    return storage;
}

cti_storage *cti_storage_new_on(int device, size_t bytes) {
    if (device == CTI_CPU)
        return cti_storage_new(bytes);
    cti_storage *storage = cti_storage_without_data(device, bytes);
    if (storage && (storage->data = cti_device_alloc(cti_devices[device], bytes)))
        return storage;
    cti_free(storage, HEADER_BYTES);
    return NULL;
}

cti_storage *cti_storage_without_data(int device, size_t bytes) {
    cti_storage *storage = cti_alloc(HEADER_BYTES);
    if (storage)
        *storage = (cti_storage){
            .refs = 1, .device = (uint8_t)device, .birth = cti_birth_now(), .bytes = bytes};
    return storage;
}

cti_storage *cti_storage_wrap(void *data, size_t bytes) {
    cti_storage *storage = cti_alloc(HEADER_BYTES);
    if (storage)
        *storage = (cti_storage){.refs = 1, .foreign = true, .data = data, .bytes = bytes};
    return storage;
}

void cti_storage_destroy(cti_storage *storage) {
    cti_attachment *witness = atomic_load_explicit(&storage->witness, memory_order_relaxed);
    if (witness)
        witness->drop(witness);
    size_t own_bytes = HEADER_BYTES;
    if (storage->foreign) {
        if (storage->release)
            storage->release(storage->context);
    } else if (CTI_UNLIKELY(storage->device)) {
        cti_device_free(cti_devices[storage->device], storage->data);
    } else if (storage->bytes > INLINE_BYTES || !storage->data) {
        cti_free(storage->data, storage->bytes);
    } else {
        own_bytes += storage->bytes;
    }
    cti_free(storage, own_bytes);
}
