/* Running a kernel in its operands' computing type. */
#ifndef COTAN_BACKEND_CPU_WIDEN_H
#define COTAN_BACKEND_CPU_WIDEN_H

#include "ir/arg.h"

/* Converts the tensors among `count` arguments to the computing type of the one output, runs the
 * kernel on them, and rounds or wraps its result once. */
ct_status cti_cpu_run_widened(ct_status (*run)(const cti_arg *, ct_tensor *const *),
                              const cti_arg *args, int count, ct_tensor *output);

#endif
