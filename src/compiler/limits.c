#include "compiler/limits.h"

_Thread_local cti_run_limits *cti_current_limits;

ct_status cti_charge_bytes(size_t bytes) {
    cti_run_limits *limits = cti_current_limits;
    if (!limits)
        return CT_OK;
    if (bytes > limits->most_bytes - limits->bytes)
        return cti_fail(CT_ERROR_LIMIT, "the run needs more than its cap of %zu bytes of memory",
                        limits->most_bytes);
    limits->bytes += bytes;
    return CT_OK;
}

void cti_refund_bytes(size_t bytes) {
    cti_run_limits *limits = cti_current_limits;
    if (limits)
        limits->bytes -= bytes < limits->bytes ? bytes : limits->bytes;
}
