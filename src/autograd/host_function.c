#include "autograd/host_function.h"

#include "base/error.h"
#include "tensor/tensor.h"

ct_status cti_call_host_function(const char *name, ct_function *function, void *context,
                                 ct_tensor *const *args, ct_tensor **outputs, int count) {
    /* Not NULL, which stands for a failed call whose message is to be kept. */
    for (int i = 0; i < count; i++)
        outputs[i] = &cti_none;
    ct_status status = function(context, args, outputs);
    if (status != CT_OK && status != ct_error_status())
        cti_report(status, "%s: the function failed without a message", name);
    for (int i = 0; i < count && status == CT_OK; i++)
        status = outputs[i] == &cti_none
                     ? cti_fail(CT_ERROR_VALUE, "%s: the function stored no tensor in output %d",
                                name, i)
                     : cti_check_tensor(name, outputs[i]);
    return status;
}
