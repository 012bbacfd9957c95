/* What the host allows the graph that runs on this thread. */
#ifndef COTAN_COMPILER_LIMITS_H
#define COTAN_COMPILER_LIMITS_H

#include "base/error.h"
#include <stdatomic.h>

typedef struct cti_run_limits {
    const atomic_bool *is_cancelled;
    int64_t trips, most_trips; /* of all loops together */
    size_t bytes, most_bytes;
} cti_run_limits;

extern _Thread_local cti_run_limits *cti_current_limits; /* NULL for none */

/* Call it before each trip of a loop. `limits` may be NULL. */
static inline ct_status cti_count_trip(cti_run_limits *limits) {
    if (!limits)
        return CT_OK;
    if (atomic_load_explicit(limits->is_cancelled, memory_order_relaxed))
        return cti_fail(CT_ERROR_INTERRUPTED, "the run was cancelled");
    if (limits->trips++ < limits->most_trips)
        return CT_OK;
    return cti_fail(CT_ERROR_LIMIT, "the run needs more than its cap of %lld loop trips",
                    (long long)limits->most_trips);
}

/* Call these around the life of memory that grows with the trips. */
ct_status cti_charge_bytes(size_t bytes);
void cti_refund_bytes(size_t bytes);

#endif
