/* The caching allocator for the memory of devices.
 *
 * Its addresses are made up, and the host cannot use them: each names a block and an offset. So
 * views, overlap tests and the memory plan do the same arithmetic on every device. */
#ifndef COTAN_TENSOR_DEVICE_MEMORY_H
#define COTAN_TENSOR_DEVICE_MEMORY_H

#include "tensor/device.h"

ct_status cti_start_device_memory(ct_device *device);
void cti_unlock_device_memory_in_child(void); /* of a fork */

/* Uninitialized memory, or NULL with the error set. */
char *cti_device_alloc(ct_device *device, size_t bytes);

/* Work that is already queued may still use the memory, since the next owner's comes after it. It
 * does not lock the device, so any thread may call it at any time. NULL is ignored. */
void cti_device_free(ct_device *device, char *address);

/* Memory that was freed while a recording was made, and that its replays go on using. */
typedef struct cti_held_memory cti_held_memory;

cti_held_memory *cti_held_memory_new(void); /* NULL on failure */

/* With the device locked. Until it is called with NULL, what is freed goes to `held`, and is
 * handed out again first. */
void cti_hold_freed_memory(ct_device *device, cti_held_memory *held);

/* NULL is ignored. */
void cti_held_memory_free(ct_device *device, cti_held_memory *held);

/* For any address in an allocation. One of 0 bytes has a NULL block. */
cti_spot cti_spot_of(const void *address);

#endif
