#include "tensor/recording.h"

#include "base/memory.h"
#include "base/pool.h"
#include "tensor/device_memory.h"

/* Bytes that go up once the recording has ended. Each replay copies them from there. */
typedef struct upload {
    char *kept;
    const void *data;
    size_t bytes;
} upload;

struct cti_device_recording {
    ct_device *device;
    void *handle;
    cti_held_memory *held;
    cti_pool pool;
    CTI_LIST(upload) uploads;
};

ct_status cti_refuse_waiting(void) {
    return cti_fail(CT_ERROR_STATE, "work that waits for a device cannot be recorded");
}

ct_status cti_record_upload(ct_device *device, void *to, const void *from, size_t bytes) {
    cti_device_recording *recording = device->recording;
    upload added = {NULL, cti_pool_copy(&recording->pool, from, bytes), bytes};
    CTI_TRY(added.data ? CTI_PUSH(&recording->pool, recording->uploads, added) : CT_ERROR_MEMORY);
    /* Recorded kernels write to the held memory, so this has to be other memory. */
    cti_hold_freed_memory(device, NULL);
    char *kept = cti_device_alloc(device, bytes);
    cti_hold_freed_memory(device, recording->held);
    recording->uploads.items[recording->uploads.count - 1].kept = kept;
    return kept ? cti_copy_bytes(device->id, to, device->id, kept, bytes) : cti_failed();
}

static ct_status record(cti_device_recording *recording, ct_status (*work)(void *), void *context) {
    ct_device *device = recording->device;
    CTI_TRY(device->driver->begin_recording(device));
    device->recording = recording;
    device->defers_faults = true;
    cti_hold_freed_memory(device, recording->held);
    ct_status status = work(context);
    cti_hold_freed_memory(device, NULL);
    device->defers_faults = false;
    device->recording = NULL;
    recording->handle = device->driver->end_recording(device);
    for (int i = 0; i < recording->uploads.count && status == CT_OK && recording->handle; i++) {
        const upload *due = &recording->uploads.items[i];
        status = cti_copy_bytes(device->id, due->kept, CTI_CPU, due->data, due->bytes);
    }
    return recording->handle ? status : cti_failed();
}

cti_device_recording *cti_record(ct_device *device, ct_status (*work)(void *context),
                                 void *context) {
    cti_device_recording *recording = cti_alloc(sizeof *recording);
    if (!recording)
        return NULL;
    *recording = (cti_device_recording){.device = device, .held = cti_held_memory_new()};
    cti_lock_device(device);
    ct_status status = recording->held ? record(recording, work, context) : CT_ERROR_MEMORY;
    cti_unlock_device(device);
    if (status == CT_OK)
        return recording;
    cti_recording_free(recording);
    return NULL;
}

ct_status cti_replay(const cti_device_recording *recording) {
    ct_device *device = recording->device;
    cti_lock_device(device);
    ct_status status = device->driver->replay(device, recording->handle);
    cti_unlock_device(device);
    return status;
}

void cti_recording_free(cti_device_recording *recording) {
    if (!recording)
        return;
    ct_device *device = recording->device;
    if (recording->handle) {
        cti_lock_device(device);
        device->driver->free_recording(device, recording->handle);
        cti_unlock_device(device);
    }
    for (int i = 0; i < recording->uploads.count; i++)
        cti_device_free(device, recording->uploads.items[i].kept);
    cti_held_memory_free(device, recording->held);
    cti_pool_free(&recording->pool);
    cti_free(recording, sizeof *recording);
}
