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
    for (int i = 1; i < cti_output_count(op); i++)
        cti_unref(outputs[i]);
    return hand_over(op->name, outputs[0], false);
}

ct_status cti_call_many(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs) {
    for (int i = 0; i < cti_output_count(op); i++)
        outputs[i] = NULL;
    CTI_TRY(cti_apply(op, args, count, outputs));
    return cti_scoped_all(outputs, cti_output_count(op)) == CT_OK ? CT_OK
                                                                  : cti_name_error(op->name);
}

static bool has_null_tensor(const cti_arg *args, int count) {
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        int listed = cti_arg_tensors(&args[arg], &tensors);
        for (int i = 0; tensors && i < listed; i++)
            if (!tensors[i])
                return true;
    }
    return false;
}

ct_status cti_call_list(const char *name, cti_op *op, const cti_arg *args, int count,
                        ct_tensor **outputs, int output_count) {
    if (!outputs)
        return cti_fail(CT_ERROR_VALUE, "%s: the array for the results is NULL", name);
    cti_tensor_list list;
    ct_status status = cti_apply_list(op, args, count, &list);
    bool keeps_message = has_null_tensor(args, count); /* which is that of an earlier failure */
    for (int i = 0; i < output_count; i++)
        outputs[i] = status == CT_OK ? cti_ref(list.items[i]) : NULL;
    cti_tensor_list_free(&list);
    if (status == CT_OK)
        status = cti_scoped_all(outputs, output_count);
    return status == CT_OK || keeps_message ? status : cti_name_error(name);
}

ct_tensor *cti_return(const char *name, ct_tensor *result, const ct_tensor *input) {
    result = cti_scope_leave(result);
    return hand_over(name, result, result && result == input);
}

ct_status cti_return_status(const char *name, ct_status status) {
    cti_scope_leave(NULL);
    return status == CT_OK ? CT_OK : cti_name_error(name);
}
