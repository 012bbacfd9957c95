/* The checks that come before a write. */
#ifndef COTAN_DISPATCH_WRITE_H
#define COTAN_DISPATCH_WRITE_H

#include "tensor/tensor.h"
#include <cotan/create.h>

/* Fails if the memory cannot be written, or if the tape could not follow the write. */
ct_status cti_check_target(ct_tensor *target, bool may_be_leaf);

/* Fails for a weak `value` that an integer `dtype` cannot hold. */
ct_status cti_check_scalar_fits(const ct_tensor *value, ct_dtype dtype);

#endif
