/* The CPU back end. */
#ifndef COTAN_BACKEND_CPU_CPU_H
#define COTAN_BACKEND_CPU_CPU_H

#include "ir/kernel.h"

extern const cti_backend cti_cpu_backend;

/* Every table of kernels, then NULL. */
extern const cti_kernel *const cti_cpu_kernel_tables[];

ct_status cti_cpu_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                           ct_tensor *const *outputs);

/* Copies `from` into `to`, broadcasting and converting it. */
ct_status cti_cpu_copy(ct_tensor *to, ct_tensor *from);

/* A row-major tensor of `dtype` with the same values: another reference if it already is one, else
 * a copy. End it with cti_unref. NULL on failure. */
ct_tensor *cti_cpu_packed(ct_tensor *tensor, ct_dtype dtype);

#endif
