/* What this layer knows of tracing: whether it is on, and when each tensor and storage was made.
 *
 * A birth is 0 outside a trace. Inside, it is a stamp that rises whenever a trace or a region
 * opens, so comparing births tells what was made in a region from what was there before. */
#ifndef COTAN_TENSOR_TRACING_H
#define COTAN_TENSOR_TRACING_H

#include "tensor/device.h"

extern atomic_int cti_open_traces; /* on all threads; it spares eager mode the thread-local read */
extern _Thread_local uint32_t cti_stamp, cti_first_stamp;

static inline uint32_t cti_birth_now(void) {
    return CTI_UNLIKELY(atomic_load_explicit(&cti_open_traces, memory_order_relaxed)) ? cti_stamp
                                                                                      : 0;
}

static inline bool cti_tracing(void) {
    return CTI_UNLIKELY(cti_birth_now() != 0);
}

/* For the result of a traced op. NULL on failure. */
cti_storage *cti_storage_without_data(int device, size_t bytes);

/* Whether the host may read the elements. While tracing, only those of constants are known. */
bool cti_has_values(const ct_tensor *tensor);

/* Fails with CT_ERROR_COMPILE if not. */
ct_status cti_require_values(const ct_tensor *tensor);

/* Reports the use of a traced tensor outside its trace. */
ct_status cti_refuse_leak(void);

#endif
