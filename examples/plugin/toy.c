/* The table, which gives the devices toy:0 and toy:1. */
#include "toy.h"

enum { DEVICE_COUNT = 2 };

static toy_device devices[DEVICE_COUNT];

static const char *take_error(void *state) {
    toy_device *device = state;
    const char *message = device ? device->error : NULL;
    if (device)
        device->error = NULL;
    return message;
}

static int count_devices(void) {
    return DEVICE_COUNT;
}

static ct_status open_device(int index, ct_plugin_device *device) {
    device->state = &devices[index];
    device->description = "Toy accelerator (simulated)";
    device->total_bytes = TOY_CAPACITY;
    return CT_OK;
}

const ct_plugin *cotan_plugin(void) {
    static const ct_plugin table = {
        .size = sizeof table,
        .version = CT_PLUGIN_VERSION,
        .name = "toy",
        .error = take_error,
        .count = count_devices,
        .open = open_device,
        .allocate = toy_allocate,
        .release = toy_release,
        .upload = toy_upload,
        .download = toy_download,
        .map = toy_map,
        .reduce = toy_reduce,
        .gather = toy_gather,
        .scatter = toy_scatter,
        .matmul = toy_matmul,
    };
    return &table;
}
