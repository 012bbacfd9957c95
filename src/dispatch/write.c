/* Writes into existing tensors: in-place ops, `out=`, copy_ and assign. */
#include "dispatch/write.h"

#include "dispatch/call.h"
#include "dispatch/history.h"
#include "dispatch/place.h"
#include "tensor/scope.h"

static bool is_grad_leaf(const ct_tensor *tensor) {
    return tensor->node && cti_node_of(tensor)->kind == CTI_NODE_LEAF;
}

static ct_status check_history_can_change(ct_tensor *target, bool may_be_leaf) {
    if (cti_grad_disabled)
        return CT_OK;
    ct_tensor *root = cti_root(target);
    if (is_grad_leaf(root) && !(may_be_leaf && root == target))
        return cti_fail(
            CT_ERROR_STATE,
            "%sa leaf tensor that requires grad is being used in an in-place operation; "
            "turn grad mode off for it, or use assign",
            root == target ? "" : "a view of ");
    if (target->untracked)
        return cti_fail(
            CT_ERROR_STATE,
            "the tape cannot follow a write to this tensor, which shares memory with one "
            "that requires grad but was made under no_grad, by a custom gradient or as "
            "an argument of grad; clone it first");
    return CT_OK;
}

ct_status cti_check_target(ct_tensor *target, bool may_be_leaf) {
    CTI_TRY(cti_check_writable(target));
    return check_history_can_change(target, may_be_leaf);
}

static ct_status check_result_fits(const ct_tensor *target, const cti_layout *result, bool is_out) {
    if (cti_category(result->dtype) > cti_category(target->layout.dtype))
        return cti_fail(CT_ERROR_DTYPE, "the result is %s, which can't be cast to the output's %s",
                        ct_dtype_name(result->dtype), CTI_DTYPE(target));
    if ((!is_out || target->is_view) && !cti_same_shape(result, &target->layout))
        return cti_fail(CT_ERROR_SHAPE, "the result is %s, but the output is %s%s",
                        cti_shape_text(result->rank, result->shape).text,
                        is_out ? "a view of shape " : "", CTI_SHAPE(target));
    return CT_OK;
}

/* A copy with the same history, so that a write to the original cannot change what is read. */
static ct_tensor *private_copy(ct_tensor *tensor, ct_dtype dtype) {
    cti_layout layout;
    cti_layout_like(&layout, dtype, &tensor->layout);
    ct_tensor *copy = cti_scoped(cti_tensor_new_on(tensor->device, &layout));
    if (!copy || cti_run_copy(copy, tensor) != CT_OK)
        return NULL;
    if (tensor->node)
        cti_set_history(copy, cti_node_ref(cti_node_of(tensor)), tensor->node_output);
    return copy;
}

static ct_status finish_write(ct_status status, ct_tensor *target, const cti_rewrite *rewrite) {
    if (status != CT_OK) {
        cti_node_unref(rewrite->node);
        return status;
    }
    cti_count_write(target);
    cti_commit_rewrite(rewrite);
    return CT_OK;
}

/* Runs in a scope, as the static functions below do. */
static ct_status copy_into(ct_tensor *target, ct_tensor *source) {
    if (cti_may_share_memory(target, source) && !cti_same_elements(target, source))
        source = private_copy(source, source->layout.dtype);
    if (!source)
        return cti_failed();
    cti_rewrite rewrite = {0};
    bool has_history = !is_grad_leaf(target) && cti_root(target)->node;
    if (!cti_grad_disabled && cti_is_float(target->layout.dtype) && (source->node || has_history)) {
        cti_node *node = source->node ? cti_node_over(CTI_NODE_IDENTITY, source, NULL) : NULL;
        if (source->node && !node)
            return CT_ERROR_MEMORY;
        CTI_TRY(cti_prepare_rewrite(&rewrite, target, node, 0, has_history));
    }
    return finish_write(cti_run_copy(target, source), target, &rewrite);
}

/* Gives `out` new storage, and the history of `result`. */
static ct_status replace_storage(ct_tensor *out, ct_tensor *result) {
    result = cti_moved_to(out->device, result);
    if (!result)
        return cti_failed();
    bool is_private = !result->is_view && result->refs == 1 && result->storage->refs == 1;
    if (!is_private || result->layout.dtype != out->layout.dtype)
        result = private_copy(result, out->layout.dtype);
    if (!result)
        return cti_failed();
    cti_node *node = result->node ? cti_node_over(CTI_NODE_IDENTITY, result, NULL) : NULL;
    if (result->node && !node)
        return CT_ERROR_MEMORY;
    if (cti_tracing() &&
        (cti_trace_binding_change(out) != CT_OK || cti_trace_history_change(out) != CT_OK)) {
        cti_node_unref(node);
        return cti_failed();
    }
    if (node || !is_grad_leaf(out))
        cti_set_history(out, node, 0);
    cti_tensor_rebind(out, result->storage, &result->layout);
    return ct_tensor_set_grad(out, ct_none());
}

/* Replaces arguments that the write would spoil: those that the tape is to save, and, where the
 * kernel writes `target` itself, those that it would read too late. */
static ct_status protect_args(const cti_call *call, cti_arg *args, const ct_tensor *target,
                              bool is_direct) {
    const cti_op *op = call->op;
    unsigned saved = !call->records ? 0
                     : op->grad     ? cti_values_to_save(op, args, call->count)
                                    : ~0U;
    for (int arg = 0; arg < call->count; arg++) {
        ct_tensor *tensor = args[arg].kind == CTI_ARG_TENSOR ? args[arg].tensor : NULL;
        if (!tensor ||
            (tensor->storage != target->storage && !cti_may_share_memory(tensor, target)))
            continue;
        bool read_in_step = (op->opcode || arg == 0) && cti_same_elements(tensor, target);
        if ((saved & CTI_SAVE(arg)) ||
            (is_direct && !read_in_step && cti_may_share_memory(tensor, target)))
            args[arg].tensor = private_copy(tensor, tensor->layout.dtype);
        if (!args[arg].tensor)
            return cti_failed();
    }
    return CT_OK;
}

static bool list_shares_memory(const cti_call *call, const ct_tensor *target) {
    for (int arg = 0; arg < call->count; arg++)
        for (int i = 0; call->args[arg].kind == CTI_ARG_TENSORS && i < call->args[arg].count; i++)
            if (cti_may_share_memory(call->args[arg].tensors[i], target))
                return true;
    return false;
}

/* The kernel writes straight into the target. */
static ct_status write_directly(const cti_call *call, ct_tensor *target) {
    cti_rewrite rewrite = {0};
    cti_value *saved_output = NULL;
    if (call->records) {
        cti_node *node = cti_record_op(call->op, call->args, call->count, &target);
        if (!node)
            return CT_ERROR_MEMORY;
        saved_output = &node->values[node->input_count];
        CTI_TRY(cti_prepare_rewrite(&rewrite, target, node, 0, false));
    }
    CTI_TRY(finish_write(cti_run_kernel(call, &target), target, &rewrite));
    return saved_output ? cti_save_again(saved_output, target) : CT_OK;
}

static ct_status write_through_temporaries(cti_call *call, ct_tensor *const *targets, bool is_out) {
    int count = cti_output_count(call->op);
    ct_tensor *results[CTI_MAX_OUTPUTS];
    CTI_TRY(cti_finish_call(call, results));
    CTI_TRY(cti_scoped_all(results, count));
    for (int i = 0; i < count; i++)
        CTI_TRY(check_result_fits(targets[i], &results[i]->layout, is_out));
    for (int i = 0; i < count; i++)
        CTI_TRY(cti_same_shape(&targets[i]->layout, &results[i]->layout)
                    ? copy_into(targets[i], results[i])
                    : replace_storage(targets[i], results[i]));
    return CT_OK;
}

/* An integer division meets a zero divisor only after it has written earlier elements. */
static bool may_fail_midway(const cti_op *op, ct_dtype dtype) {
    return op->opcode >= CTI_FLOOR_DIV && op->opcode <= CTI_FMOD && !cti_is_float(dtype);
}

static ct_status apply_into(cti_call *call, ct_tensor *const *targets, bool is_out) {
    const cti_op *op = call->op;
    ct_tensor *target = targets[0];
    bool is_direct =
        (op->opcode || (op->flags & CTI_UPDATES_INPUT)) &&
        (call->records ? op->grad != NULL : cti_grad_disabled || !cti_root(target)->node) &&
        call->device == target->device && !list_shares_memory(call, target) &&
        !may_fail_midway(op, target->layout.dtype) &&
        !(call->is_traced && cti_trace_decomposes(op, call->args, call->count));
    if (is_direct) {
        cti_layout result;
        CTI_TRY(cti_infer(call, &result));
        CTI_TRY(check_result_fits(target, &result, is_out));
        is_direct = cti_has_kernel(call) && result.dtype == target->layout.dtype &&
                    cti_same_shape(&result, &target->layout) &&
                    (!call->records || cti_is_float(result.dtype));
    }
    cti_arg args[CTI_MAX_ARGS];
    for (int arg = 0; arg < call->count; arg++)
        args[arg] = call->args[arg];
    cti_call protected = *call;
    protected.args = args;
    for (int i = 0; i < cti_output_count(op); i++) {
        CTI_TRY(cti_check_target(targets[i], is_out));
        CTI_TRY(protect_args(&protected, args, targets[i], is_direct));
    }
    return is_direct ? write_directly(&protected, target)
                     : write_through_temporaries(&protected, targets, is_out);
}

/* squeeze_ and the like change the layout and no element. */
static ct_status become_view(cti_call *call) {
    ct_tensor *target = call->args[0].tensor, *view;
    CTI_TRY(check_history_can_change(target, false));
    if (cti_grad_disabled && target->node && !is_grad_leaf(target))
        return cti_fail(CT_ERROR_STATE, "a result with history cannot change shape under no_grad");
    if (call->is_traced) {
        CTI_TRY(cti_trace_binding_change(target));
        CTI_TRY(cti_trace_history_change(target));
    }
    CTI_TRY(cti_finish_call(call, &view));
    if (view->node)
        cti_set_history(target, cti_node_ref(cti_node_of(view)), 0);
    cti_tensor_rebind(target, target->storage, &view->layout);
    cti_unref(view);
    return CT_OK;
}

ct_status cti_apply_in_place(cti_op *op, const cti_arg *args, int count) {
    cti_call call;
    CTI_TRY(cti_begin_call(&call, op, args, count));
    if (CTI_UNLIKELY(call.device) && cti_check_destination(&call, args[0].tensor) != CT_OK)
        return cti_name_error(op->name);
    cti_scope_enter();
    int outer = cti_enter_device(call.device);
    ct_status status = call.op->decompose_in_place ? call.op->decompose_in_place(args)
                       : call.op->view             ? become_view(&call)
                                                   : apply_into(&call, &args[0].tensor, false);
    cti_enter_device(outer);
    return cti_return_status(op->name, status);
}

ct_status cti_apply_out(cti_op *op, const cti_arg *args, int count, ct_tensor *const *outs) {
    cti_call call;
    CTI_TRY(cti_begin_call(&call, op, args, count));
    for (int i = 0; i < cti_output_count(op); i++) {
        CTI_TRY(cti_check_and_refresh(op->name, outs[i]));
        if (cti_check_destination(&call, outs[i]) != CT_OK)
            return cti_name_error(op->name);
    }
    cti_scope_enter();
    int outer = cti_enter_device(call.device);
    ct_status status = apply_into(&call, outs, true);
    cti_enter_device(outer);
    return cti_return_status(op->name, status);
}

static ct_status check_copy(ct_tensor *target, ct_tensor *source) {
    if (!cti_broadcasts_to(&source->layout, target->layout.rank, target->layout.shape))
        return cti_fail(CT_ERROR_SHAPE, "a value of shape %s cannot be broadcast to %s",
                        CTI_SHAPE(source), CTI_SHAPE(target));
    CTI_TRY(cti_check_scalar_fits(source, target->layout.dtype));
    return cti_check_target(target, false);
}

ct_status cti_check_scalar_fits(const ct_tensor *value, ct_dtype dtype) {
    if (!value->weak || !cti_is_integer(dtype) || !cti_has_values(value))
        return CT_OK;
    int64_t least, greatest;
    cti_integer_range(dtype, &least, &greatest);
    double number = cti_load_float(cti_data(value), value->layout.dtype);
    /* As in PyTorch, a negative number may wrap into an unsigned dtype. */
    bool is_past_int64 = cti_is_float(value->layout.dtype) && number >= 0x1p63;
    if (number >= (double)(least < 0 ? least : -greatest) && number <= (double)greatest &&
        !is_past_int64)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "the value %g cannot be converted to %s without overflow",
                    number, ct_dtype_name(dtype));
}

ct_status ct_copy_(ct_tensor *x, ct_tensor *source) {
    CTI_TRY(cti_check_and_refresh("copy_", x));
    CTI_TRY(cti_check_and_refresh("copy_", source));
    cti_scope_enter();
    ct_status status = check_copy(x, source);
    return cti_return_status("copy_", status == CT_OK ? copy_into(x, source) : status);
}

static ct_status assign(ct_tensor *target, ct_tensor *value) {
    if (value->layout.dtype != target->layout.dtype)
        return cti_fail(CT_ERROR_DTYPE, "the target is %s but the value is %s", CTI_DTYPE(target),
                        CTI_DTYPE(value));
    if (!cti_same_shape(&value->layout, &target->layout))
        return cti_fail(CT_ERROR_SHAPE, "the target is %s but the value is %s", CTI_SHAPE(target),
                        CTI_SHAPE(value));
    ct_tensor *root = cti_root(target);
    if (root->node && !is_grad_leaf(root) && !root->untracked)
        return cti_fail(CT_ERROR_STATE,
                        "the target must be a parameter or a buffer, but it is a result of %s",
                        cti_node_name(cti_node_of(root)));
    CTI_TRY(cti_check_writable(target));
    CTI_TRY(cti_tracing() ? cti_trace_assignment(target)
                          : cti_snapshot_saved_values(target->storage));
    bool was_enabled = ct_set_grad_enabled(false);
    ct_status status = copy_into(target, value);
    ct_set_grad_enabled(was_enabled);
    return status;
}

ct_status ct_assign(ct_tensor *target, ct_tensor *value) {
    CTI_TRY(cti_check_and_refresh("assign", target));
    CTI_TRY(cti_check_and_refresh("assign", value));
    cti_scope_enter();
    return cti_return_status("assign", assign(target, value));
}
