#include "dispatch/call.h"

#include "dispatch/history.h"
#include "tensor/scope.h"

/* The host never gets an argument back as a result. It could not tell the two references apart,
 * and might end the scope's where it meant its own. */
static ct_tensor *hand_over(const char *name, ct_tensor *result, bool may_be_argument) {
    if (may_be_argument && !cti_in_library_scope()) {
        ct_tensor *alias = cti_alias(result);
        cti_unref(result);
        result = alias;
    }
    result = cti_scoped(result);
    if (!result)
        cti_name_error(name);
    return result;
}

ct_tensor *cti_call_one(cti_op *op, const cti_arg *args, int count) {
    if (op->extra_outputs)
        return cti_call_pair(op, args, count, NULL);
    ct_tensor *result;
    if (cti_apply(op, args, count, &result) != CT_OK)
        return NULL;
    return hand_over(op->name, result,
                     atomic_load_explicit(&result->refs, memory_order_relaxed) > 1);
}

ct_tensor *cti_call_pair(cti_op *op, const cti_arg *args, int count, ct_tensor **second) {
    ct_tensor *outputs[CTI_MAX_OUTPUTS] = {0};
    if (second) {
        cti_call_many(op, args, count, outputs);
        *second = outputs[1];
        return outputs[0];
    }
    if (cti_apply(op, args, count, outputs) != CT_OK)
        return NULL;
    cti_unref(outputs[1]);
    return hand_over(op->name, outputs[0], false);
}

ct_status cti_call_many(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs) {
    for (int i = 0; i < cti_output_count(op); i++)
        outputs[i] = NULL;
    CTI_TRY(cti_apply(op, args, count, outputs));
    return cti_scoped_all(outputs, cti_output_count(op)) == CT_OK ? CT_OK
                                                                  : cti_name_error(op->name);
}

ct_tensor *cti_return(const char *name, ct_tensor *result, const ct_tensor *input) {
    result = cti_scope_leave(result);
    return hand_over(name, result, result && result == input);
}

ct_status cti_return_status(const char *name, ct_status status) {
    cti_scope_leave(NULL);
    return status == CT_OK ? CT_OK : cti_name_error(name);
}
