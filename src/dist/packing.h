/* Moving tensors into and out of an exchange's buffer. Nothing here is traced or takes a binding's
 * lock, so a running graph may call it. */
#ifndef COTAN_DIST_PACKING_H
#define COTAN_DIST_PACKING_H

#include "dist/group.h"

/* Copies the tensors into one buffer, and queues the exchange. A reduction works in the dtype that
 * the first one calls for. `target` may be NULL; if it is the one tensor, that may be the buffer.
 * NULL on failure. */
ct_work *cti_post(const cti_exchange *exchange, ct_tensor *const *tensors, int count,
                  ct_tensor *target);

/* Copies a finished exchange into tensors like those that went in, or into one that gathers. */
ct_status cti_unpack(const ct_work *work, ct_tensor *const *tensors, int count);

/* The dtype that MPI combines. */
ct_dtype cti_wire_dtype(ct_dtype dtype, ct_reduce_op op);

#endif
