#include "autograd/host_function.h"

#include "base/error.h"
#include "tensor/scope.h"
#include <stdio.h>

/* The function's status is not that of the latest error, which may still be its cause. */
static void report_own_status(const char *name, ct_status status) {
    char latest[512];
    if (ct_error_status() == CT_OK) {
        cti_report(status, "%s: the function failed without a message", name);
        return;
    }
    snprintf(latest, sizeof latest, "%s", ct_error());
    cti_report(status, "%s: the function failed without a message; the latest error was: %s", name,
               latest);
}

ct_status cti_call_host_function(const char *name, ct_function *function, void *context,
                                 ct_tensor *const *args, ct_tensor **outputs, int count) {
    /* Not NULL, which stands for a failed call whose message is to be kept. */
    for (int i = 0; i < count; i++)
        outputs[i] = &cti_none;
    ct_status status = function(context, args, outputs);
    if (status != CT_OK && status != ct_error_status())
        report_own_status(name, status);
    for (int i = 0; i < count && status == CT_OK; i++)
        status = outputs[i] == &cti_none
                     ? cti_fail(CT_ERROR_VALUE, "%s: the function stored no tensor in output %d",
                                name, i)
                     : cti_check_tensor(name, outputs[i]);
    return status;
}

ct_status cti_call_host_in_scope(const char *name, ct_function *function, void *context,
                                 ct_tensor *const *args, ct_tensor **outputs, int count) {
    ct_scope_begin();
    ct_status status = cti_call_host_function(name, function, context, args, outputs, count);
    for (int i = 0; i < count; i++)
        outputs[i] = status == CT_OK ? ct_keep(outputs[i]) : NULL;
    ct_scope_end();
    return status;
}

ct_status cti_adopt_outputs(const char *name, ct_tensor **outputs, int count) {
    for (int i = 0; i < count; i++)
        ct_keep(outputs[i]);
    return cti_scoped_all(outputs, count) == CT_OK ? CT_OK : cti_name_error(name);
}
