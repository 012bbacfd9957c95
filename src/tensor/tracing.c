#include "tensor/tracing.h"

atomic_int cti_open_traces;
_Thread_local uint32_t cti_stamp, cti_first_stamp;

bool cti_has_values(const ct_tensor *tensor) {
    const cti_storage *storage = tensor->storage;
    if (!storage->data || storage->outdated)
        return false;
    return !cti_tracing() || tensor->weak ||
           (storage->birth >= cti_first_stamp && !storage->foreign);
}

ct_status cti_refuse_leak(void) {
    return cti_fail(CT_ERROR_COMPILE, "this tensor was made while a function was traced and has no "
                                      "values; return it from the compiled function instead");
}

ct_status cti_require_values(const ct_tensor *tensor) {
    if (cti_has_values(tensor))
        return CT_OK;
    if (!cti_tracing())
        return cti_refuse_leak();
    return cti_fail(CT_ERROR_COMPILE,
                    "a tensor's values are not known while tracing, so they cannot be read or "
                    "decide a shape; keep to ops whose shapes are fixed, such as where");
}
