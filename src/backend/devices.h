/* The kinds of device, and opening one by name. */
#ifndef COTAN_BACKEND_DEVICES_H
#define COTAN_BACKEND_DEVICES_H

#include "tensor/device.h"

/* Its functions are called by one thread at a time. */
typedef struct cti_device_kind {
    const char *name;
    /* It loads the driver on first use. For none it gives 0, with the error saying why. */
    int (*count)(const struct cti_device_kind *kind);
    /* Fills in the first fields of `device`, whose name and id are set. */
    ct_status (*open)(const struct cti_device_kind *kind, int index, ct_device *device);
} cti_device_kind;

/* `kind` lasts for good. It fails if the name is taken, or is not lower-case letters alone. */
ct_status cti_add_device_kind(const cti_device_kind *kind);

#endif
