/* The primitives of the entered plug-in device, on tensors, whose shapes broadcast.
 *
 * What returns a tensor puts it in the open scope, and a NULL tensor is a failure to pass on. */
#ifndef COTAN_BACKEND_PLUGIN_PRIMITIVES_H
#define COTAN_BACKEND_PLUGIN_PRIMITIVES_H

#include "backend/plugin/plugin.h"

ct_tensor *cti_plugin_empty(ct_dtype dtype, int rank, const int64_t *shape);
ct_tensor *cti_plugin_view(const ct_tensor *x, const cti_layout *layout);

/* Of rank 0, from the host's memory. */
ct_tensor *cti_plugin_element(ct_dtype dtype, const void *element);
ct_tensor *cti_plugin_number(ct_dtype dtype, double value);
ct_tensor *cti_plugin_integer(int64_t value);

/* Between any dtypes. The first gives `x` itself if it has that one. */
ct_tensor *cti_plugin_convert(ct_tensor *x, ct_dtype dtype);
ct_status cti_plugin_store(ct_tensor *out, ct_tensor *x);

/* For a NULL `out`, it makes one. Beyond the table, it takes bools wherever it takes integers. */
ct_tensor *cti_plugin_map(ct_plugin_op op, ct_tensor *out, ct_tensor *const *inputs, int count);

#define CTI_PLUGIN_MAP(op, ...)                                                                    \
    cti_plugin_map(CT_PLUGIN_##op, NULL, (ct_tensor *[]){__VA_ARGS__},                             \
                   sizeof((ct_tensor *[]){__VA_ARGS__}) / sizeof(ct_tensor *))

/* `x` is first broadcast to a `shape` that has elements. The result keeps `axes`. */
ct_tensor *cti_plugin_reduce(ct_plugin_op op, ct_tensor *x, int rank, const int64_t *shape,
                             cti_axes axes);

/* One reduction of all of an int64 tensor, which it waits for. */
ct_status cti_plugin_read_extreme(ct_plugin_op op, ct_tensor *x, int64_t *extreme);

ct_status cti_plugin_gather(ct_tensor *out, ct_tensor *table, ct_tensor *offsets);
ct_status cti_plugin_scatter(ct_tensor *table, ct_tensor *offsets, ct_tensor *values, bool add);

/* CT_ERROR_UNSUPPORTED if the plug-in does not take the case. */
ct_status cti_plugin_matmul(ct_tensor *out, ct_tensor *a, ct_tensor *b);

#endif
