#include "ops/check.h"

#include "dispatch/trace/merge.h"
#include "ops/family.h"

ct_status cti_require_all(ct_tensor *holds, const char *message) {
    ct_tensor *all = ct_all(holds, NULL, 0, false);
    if (!all)
        return cti_failed();
    if (!cti_tracing()) {
        int64_t is_true;
        CTI_TRY(cti_read_int(all, &is_true));
        return is_true ? CT_OK : cti_fail(CT_ERROR_VALUE, "%s", message);
    }
    cti_trace *trace = cti_current_trace;
    cti_ssa *value = cti_condition_value(trace, all);
    return value ? cti_trace_check(trace, cti_flag_of(trace, value), CT_ERROR_VALUE, message)
                 : cti_failed();
}
