/* The indexing kernel that other kernels build on. */
#ifndef COTAN_BACKEND_CPU_INDEXING_H
#define COTAN_BACKEND_CPU_INDEXING_H

#include "ir/kernel.h"

ct_status cti_cpu_scatter_values(const cti_arg *args, ct_tensor *const *outputs);

#endif
