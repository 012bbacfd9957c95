/* Runs loop programs and kernels on any device, and brings their operands there first.
 *
 * A device's back end is given only tensors of its own, with one exception: an input of a loop
 * program may be on the CPU if all of its elements are one, which is then passed by value. */
#ifndef COTAN_BACKEND_PLACED_H
#define COTAN_BACKEND_PLACED_H

#include "ir/op.h"
#include "tensor/device.h"

ct_status cti_start_kernel_cache(ct_device *device);

/* The device's own kernel for these arguments, or NULL. `device` is not the CPU. */
const cti_kernel *cti_device_kernel(int device, const cti_op *op, const cti_arg *args);

/* Runs on the device of the outputs, which may be the CPU. */
ct_status cti_run_placed_loop(const cti_loop *loop, ct_tensor *const *inputs,
                              ct_tensor *const *outputs);

/* `kernel` is one of `device`, which may be the CPU. What it writes elsewhere is copied back. */
ct_status cti_run_placed_kernel(int device, const cti_kernel *kernel, const cti_op *op,
                                const cti_arg *args, int count, ct_tensor *const *outputs);

/* Before a CPU kernel stands in for one that the device lacks. It warns once for each op, and may
 * run the host's code. */
ct_status cti_warn_of_fallback(int device, const cti_op *op);

/* Copies `from` into `to`, broadcasting and converting it, on or between any devices. */
ct_status cti_placed_copy(ct_tensor *to, ct_tensor *from);

/* These give another reference if the tensor will do, and else a copy with no history. End it with
 * cti_unref. NULL on failure. */
ct_tensor *cti_brought_to(int device, ct_tensor *tensor);
ct_tensor *cti_packed(ct_tensor *tensor, ct_dtype dtype); /* row-major, on its own device */

#endif
