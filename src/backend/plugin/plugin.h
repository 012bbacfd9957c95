/* A plug-in's table, as a kind of device. */
#ifndef COTAN_BACKEND_PLUGIN_PLUGIN_H
#define COTAN_BACKEND_PLUGIN_PLUGIN_H

#include "ir/kernel.h"
#include "tensor/device.h"
#include <cotan/plugin.h>

/* Loads all that it can of COTAN_PLUGINS, and gives the last failure. */
ct_status cti_load_listed_plugins(void);

const ct_plugin *cti_plugin_of(const ct_device *device);

/* Passes on what one of the plug-in's functions returned, with its message for a failure. */
ct_status cti_plugin_outcome(const ct_device *device, const char *function, ct_status status);

ct_status cti_plugin_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                              ct_tensor *const *outputs);
const cti_kernel *cti_plugin_find_kernel(const char *op);

#endif
