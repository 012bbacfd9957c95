/* Work on a device that is recorded once and replayed many times, as in a CUDA graph. */
#ifndef COTAN_TENSOR_RECORDING_H
#define COTAN_TENSOR_RECORDING_H

#include "tensor/device.h"

typedef struct cti_device_recording cti_device_recording;

static inline bool cti_can_record(int device) {
    return device != CTI_CPU && cti_devices[device]->driver->begin_recording;
}

/* Records what `work` queues, and runs none of it. A replay uses the same addresses, and uploads
 * the same bytes. The memory that `work` frees stays with the recording. NULL on failure, which
 * it also is if `work` waits for the device. */
cti_device_recording *cti_record(ct_device *device, ct_status (*work)(void *context),
                                 void *context);

/* It does not wait, so a fault is reported by the next call that does. */
ct_status cti_replay(const cti_device_recording *recording);

/* NULL is ignored. */
void cti_recording_free(cti_device_recording *recording);

/* In place of the driver's functions, while the device has a recording open. */
ct_status cti_record_upload(ct_device *device, void *to, const void *from, size_t bytes);
ct_status cti_refuse_waiting(void);

#endif
