/* Applies an op to new outputs. */
#include "base/memory.h"
#include "dispatch/formula.h"
#include "dispatch/history.h"
#include "dispatch/intercept.h"
#include "dispatch/place.h"
#include "dispatch/promote.h"
#include "dispatch/trace/hooks.h"
#include "tensor/scope.h"

_Thread_local ct_status (*cti_interceptor)(cti_call *call, ct_tensor **outputs);

/* As cti_name_error, in a form that static analysis knows to be a failure. */
static ct_status named_failure(const cti_op *op) {
    cti_name_error(op->name);
    return cti_failed();
}

static __attribute__((noinline)) ct_status refuse_tensor(const cti_op *op,
                                                         const ct_tensor *tensor) {
    CTI_TRY(cti_check_tensor(op->name, tensor));
    if (tensor->storage)
        cti_refuse_leak();
    else
        cti_report(CT_ERROR_STATE, "a derivative read a value that the tape did not save");
    return named_failure(op);
}

ct_status cti_begin_call(cti_call *call, cti_op *op, const cti_arg *args, int count) {
    bool requires_grad = false, is_traced = cti_tracing();
    int64_t elements = 0;
    for (int arg = 0; arg < count; arg++) {
        if (CTI_UNLIKELY(args[arg].count < 0 || (args[arg].count > 0 && !args[arg].ints))) {
            cti_report(CT_ERROR_VALUE, "a list is NULL, or its count is negative");
            return named_failure(op);
        }
        ct_tensor *const *tensors;
        for (int i = cti_arg_tensors(&args[arg], &tensors) - 1; i >= 0; i--) {
            ct_tensor *tensor = tensors[i];
            if (CTI_UNLIKELY(!tensor || !tensor->storage || (!tensor->storage->data && !is_traced)))
                return refuse_tensor(op, tensor);
            if (CTI_UNLIKELY((is_traced && cti_capture(tensor) != CT_OK) ||
                             cti_refresh_history(tensor) != CT_OK))
                return named_failure(op);
            requires_grad |= tensor->node != NULL;
            elements |= tensor->numel; /* near enough to a sum, and cannot overflow */
        }
    }
    cti_op *variant = op->variant ? op->variant(args) : NULL;
    cti_op *chosen = variant ? variant : op;
    bool records = requires_grad && !(chosen->flags & CTI_NO_GRADIENT) && !cti_grad_disabled;
    *call = (cti_call){.op = chosen,
                       .args = args,
                       .count = count,
                       .records = records,
                       .is_traced = is_traced,
                       .elements = elements};
    return !cti_has_devices() || cti_place_call(call, op) == CT_OK ? CT_OK : named_failure(op);
}

ct_status cti_infer(cti_call *call, cti_layout *outputs) {
    return call->op->infer ? call->op->infer(call->args, outputs)
                           : cti_infer_elementwise(call, outputs);
}

/* A result that was made of the CPU's numbers and tables alone joins the others. */
static inline ct_tensor *placed(const cti_call *call, ct_tensor *result) {
    return CTI_UNLIKELY(call->device) && result && !result->weak
               ? cti_moved_to(call->device, result)
               : result;
}

static ct_status decompose(const cti_call *call, ct_tensor **outputs) {
    const cti_op *op = call->op;
    if (!op->decompose && !op->decompose_many)
        return cti_fail(CT_ERROR_UNSUPPORTED, "there is no kernel for these arguments");
    bool was_disabled = cti_grad_disabled;
    cti_grad_disabled = !call->records || op->grad;
    cti_scope_enter();
    ct_status status = CT_OK;
    if (op->decompose) {
        outputs[0] = cti_scope_leave(placed(call, op->decompose(call->args)));
        status = outputs[0] ? CT_OK : cti_failed();
    } else {
        ct_tensor *results[CTI_MAX_OUTPUTS] = {0};
        status = op->decompose_many(call->args, results);
        for (int i = 0; i < cti_output_count(op) && status == CT_OK; i++) {
            results[i] = placed(call, results[i]);
            outputs[i] = results[i] ? cti_ref(results[i]) : NULL;
            status = results[i] ? CT_OK : cti_failed();
        }
        cti_scope_leave(NULL);
    }
    cti_grad_disabled = was_disabled;
    return status;
}

/* A decomposition's result takes the layout that a kernel's would have, in memory of its own. */
static ct_status conform(ct_tensor **output, const cti_layout *layout) {
    ct_tensor *result = *output;
    if (result->refs == 1 && !result->is_view && !result->weak &&
        result->storage->refs == 1 + cti_tracing() && result->layout.dtype == layout->dtype &&
        cti_same_strides(&result->layout, layout))
        return CT_OK;
    *output = cti_tensor_new(layout);
    ct_status status = *output ? cti_run_copy(*output, result) : CT_ERROR_MEMORY;
    cti_unref(result);
    return status;
}

/* The elements of `result`, in the shape of `layout`. */
static ct_tensor *reshaped(ct_tensor *result, const cti_layout *layout) {
    cti_layout dense;
    if (!result ||
        cti_layout_init(&dense, layout->dtype, result->layout.rank, result->layout.shape) != CT_OK)
        return NULL;
    ct_tensor *output = cti_tensor_new(layout);
    ct_tensor *view = output ? cti_new_view(output, &dense) : NULL;
    ct_status status = view ? cti_run_copy(view, result) : CT_ERROR_MEMORY;
    cti_unref(view);
    if (status == CT_OK)
        return output;
    cti_unref(output);
    return NULL;
}

static __attribute__((noinline)) ct_status lower(const cti_call *call, const cti_layout *layouts,
                                                 ct_tensor **outputs) {
    bool was_disabled = cti_grad_disabled, is_empty = !cti_product(layouts->shape, layouts->rank);
    cti_grad_disabled = true;
    cti_scope_enter();
    cti_lowering lowering = {call->args, layouts, NULL};
    ct_tensor *first = is_empty ? NULL : call->op->lower(&lowering);
    ct_status status = CT_OK;
    for (int i = 0; i < cti_output_count(call->op) && status == CT_OK; i++) {
        outputs[i] = is_empty ? cti_tensor_new(&layouts[i])
                              : reshaped(i == 0 ? first : lowering.second, &layouts[i]);
        status = outputs[i] ? CT_OK : cti_failed();
    }
    cti_scope_leave(NULL);
    cti_grad_disabled = was_disabled;
    return status;
}

static ct_status compute(cti_call *call, const cti_layout *layouts, ct_tensor **outputs) {
    int count = cti_output_count(call->op);
    if (!cti_has_kernel(call)) {
        if (call->op->lower)
            return lower(call, layouts, outputs);
        CTI_TRY(decompose(call, outputs));
        for (int i = 0; i < count; i++)
            CTI_TRY(outputs[i] ? conform(&outputs[i], &layouts[i]) : cti_failed());
        return CT_OK;
    }
    for (int i = 0; i < count; i++) {
        outputs[i] = cti_tensor_new(&layouts[i]);
        if (!outputs[i])
            return CT_ERROR_MEMORY;
    }
    if (CTI_UNLIKELY(cti_current_formula != NULL) && cti_add_to_formula(call, outputs[0]))
        return CT_OK;
    CTI_TRY(cti_run_kernel(call, outputs));
    if (call->weak)
        cti_make_weak(outputs[0]);
    return CT_OK;
}

static ct_status visit_written(const cti_call *call, bool is_done) {
    for (int arg = 0; arg < call->count; arg++) {
        ct_tensor *const *tensors;
        int count = call->op->writes >> arg & 1 ? cti_arg_tensors(&call->args[arg], &tensors) : 0;
        for (int i = 0; i < count; i++) {
            if (is_done)
                cti_count_write(tensors[i]);
            else
                CTI_TRY(cti_check_writable(tensors[i]));
        }
    }
    return CT_OK;
}

static ct_status record(const cti_call *call, ct_tensor *const *outputs) {
    if (!cti_is_float(outputs[0]->layout.dtype))
        return CT_OK;
    cti_node *node = cti_record_op(call->op, call->args, call->count, outputs);
    if (!node)
        return CT_ERROR_MEMORY;
    cti_set_history(outputs[0], node, 0);
    for (int i = 1; i < node->output_count; i++)
        if (cti_is_float(outputs[i]->layout.dtype))
            cti_set_history(outputs[i], cti_node_ref(node), i);
    return CT_OK;
}

static ct_status produce(cti_call *call, ct_tensor **outputs) {
    const cti_op *op = call->op;
    cti_layout layouts[CTI_MAX_OUTPUTS];
    if (op->view) {
        ct_tensor *input = call->args[0].tensor;
        cti_layout_copy(layouts, &input->layout);
        CTI_TRY(op->view(call->args, layouts));
        outputs[0] = cti_new_view(input, layouts);
        if (!outputs[0])
            return CT_ERROR_MEMORY;
        return call->records ? record(call, outputs) : CT_OK;
    }
    if (!op->opcode && !op->infer)
        return decompose(call, outputs);
    CTI_TRY(cti_infer(call, layouts));
    if (call->records && !op->grad)
        return decompose(call, outputs);
    if (op->writes)
        CTI_TRY(visit_written(call, false));
    CTI_TRY(compute(call, layouts, outputs));
    if (op->writes)
        CTI_TRY(visit_written(call, true));
    return call->records ? record(call, outputs) : CT_OK;
}

ct_status cti_finish_call(cti_call *call, ct_tensor **outputs) {
    ct_tensor *results[CTI_MAX_OUTPUTS] = {0};
    int outer = cti_enter_device(call->device);
    ct_status status = produce(call, results);
    cti_enter_device(outer);
    for (int i = 0; i < cti_output_count(call->op); i++) {
        if (status != CT_OK)
            cti_unref(results[i]);
        outputs[i] = status == CT_OK ? results[i] : NULL;
    }
    return status;
}

ct_status cti_apply(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs) {
    cti_call call;
    CTI_TRY(cti_begin_call(&call, op, args, count));
    ct_status status = CTI_UNLIKELY(cti_interceptor != NULL) ? cti_interceptor(&call, outputs)
                                                             : cti_finish_call(&call, outputs);
    return status == CT_OK ? CT_OK : cti_name_error(op->name);
}

ct_status cti_apply_list(cti_op *op, const cti_arg *args, int count, cti_tensor_list *outputs) {
    *outputs = (cti_tensor_list){0};
    cti_call call;
    CTI_TRY(cti_begin_call(&call, op, args, count));
    cti_scope_enter();
    int outer = cti_enter_device(call.device);
    ct_status status = call.op->decompose_list(args, outputs);
    cti_enter_device(outer);
    if (status != CT_OK) {
        outputs->count = 0;
        cti_tensor_list_free(outputs);
    }
    for (size_t i = 0; i < outputs->count; i++)
        cti_ref(outputs->items[i]);
    cti_scope_leave(NULL);
    return status == CT_OK ? CT_OK : cti_name_error(op->name);
}

void cti_tensor_list_free(cti_tensor_list *list) {
    for (size_t i = 0; i < list->count; i++)
        cti_unref(list->items[i]);
    cti_free(list->items, list->capacity * sizeof(ct_tensor *));
    *list = (cti_tensor_list){0};
}
