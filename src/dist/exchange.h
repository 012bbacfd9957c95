/* An exchange in two halves, so that other work can go between them. Each half runs at once, or
 * while tracing becomes an effect of the graph. */
#ifndef COTAN_DIST_EXCHANGE_H
#define COTAN_DIST_EXCHANGE_H

#include "dist/group.h"

/* One of the two. End it with cti_work_unref(pending.work). */
typedef struct cti_pending {
    ct_work *work;
    struct cti_traced_exchange *traced;
} cti_pending;

/* The tensors are read now. */
ct_status cti_start_exchange(const cti_exchange *exchange, ct_tensor *const *tensors, int count,
                             cti_pending *pending);

/* Helps it along, without waiting. */
ct_status cti_nudge_exchange(const cti_pending *pending);

/* Waits, and replaces each of `tensors` with a new one like it, in the open scope. */
ct_status cti_finish_exchange(const cti_pending *pending, ct_tensor **tensors, int count);

/* Both halves, and then a write to each of `targets`. It runs in a scope. */
ct_status cti_exchange_into(const cti_exchange *exchange, ct_tensor *const *tensors,
                            ct_tensor *const *targets, int count);

#endif
