#include "tensor/device.h"

#include "tensor/device_memory.h"
#include "tensor/recording.h"
#include "tensor/tracing.h"
#include <string.h>

#include "base/memory.h"

static ct_device cpu = {.name = "cpu", .description = "CPU"};

ct_device *cti_devices[CTI_MAX_DEVICES] = {&cpu};
atomic_int cti_open_devices;
_Thread_local int cti_entered_device, cti_default_device;

ct_status cti_check_device(const char *function, const ct_device *device) {
    if (!device && ct_error_status() == CT_OK)
        cti_report(CT_ERROR_VALUE, "%s: the device is NULL", function);
    return device ? CT_OK : cti_failed();
}

static ct_status copy_through_host(int to_device, void *to, int from_device, const void *from,
                                   size_t bytes) {
    void *staged = cti_alloc(bytes);
    ct_status status =
        staged ? cti_copy_bytes(CTI_CPU, staged, from_device, from, bytes) : CT_ERROR_MEMORY;
    if (status == CT_OK)
        status = cti_copy_bytes(to_device, to, CTI_CPU, staged, bytes);
    cti_free(staged, bytes);
    return status;
}

ct_status cti_copy_bytes(int to_device, void *to, int from_device, const void *from, size_t bytes) {
    if (bytes == 0)
        return CT_OK;
    if (!to_device && !from_device) {
        memcpy(to, from, bytes);
        return CT_OK;
    }
    if (to_device && from_device && to_device != from_device)
        return copy_through_host(to_device, to, from_device, from, bytes);
    ct_device *device = cti_devices[to_device ? to_device : from_device];
    const cti_driver *driver = device->driver;
    cti_lock_device(device);
    ct_status status =
        device->recording && !from_device ? cti_record_upload(device, to, from, bytes)
        : device->recording && !to_device ? cti_refuse_waiting()
        : !from_device                    ? driver->upload(device, cti_spot_of(to), from, bytes)
        : !to_device                      ? driver->download(device, to, cti_spot_of(from), bytes)
                     : driver->copy(device, cti_spot_of(to), cti_spot_of(from), bytes);
    cti_unlock_device(device);
    return status;
}

static ct_status read_element(const ct_tensor *tensor, uint64_t *element) {
    CTI_TRY(tensor ? cti_require_values(tensor) : cti_failed());
    return cti_copy_bytes(CTI_CPU, element, tensor->device, cti_data(tensor),
                          cti_itemsize(tensor->layout.dtype));
}

ct_status cti_read_float(const ct_tensor *tensor, double *value) {
    uint64_t element = 0;
    CTI_TRY(read_element(tensor, &element));
    *value = cti_load_float(&element, tensor->layout.dtype);
    return CT_OK;
}

ct_status cti_read_int(const ct_tensor *tensor, int64_t *value) {
    uint64_t element = 0;
    CTI_TRY(read_element(tensor, &element));
    *value = cti_load_int(&element, tensor->layout.dtype);
    return CT_OK;
}

const char *ct_device_name(const ct_device *device) {
    return cti_check_device("device_name", device) == CT_OK ? device->name : NULL;
}

const char *ct_device_description(const ct_device *device) {
    return cti_check_device("device_description", device) == CT_OK ? device->description : NULL;
}

ct_device *ct_tensor_device(const ct_tensor *tensor) {
    return cti_check_tensor("tensor_device", tensor) == CT_OK ? cti_devices[tensor->device] : NULL;
}

ct_status ct_set_default_device(ct_device *device) {
    CTI_TRY(cti_check_device("set_default_device", device));
    cti_default_device = cti_entered_device = device->id;
    return CT_OK;
}

ct_device *ct_get_default_device(void) {
    return cti_devices[cti_default_device];
}

ct_status ct_device_synchronize(ct_device *device) {
    CTI_TRY(cti_check_device("synchronize", device));
    if (device->id == CTI_CPU)
        return CT_OK;
    cti_lock_device(device);
    ct_status status =
        device->recording ? cti_refuse_waiting() : device->driver->synchronize(device);
    cti_unlock_device(device);
    return status == CT_OK ? CT_OK : cti_name_error("synchronize");
}
