#include "autograd/engine.h"

#include "autograd/follower.h"
#include "autograd/regions.h"
#include "dispatch/grad_hook.h"
#include "dispatch/history.h"
#include "dispatch/place.h"
#include "ops/family.h"
#include "ops/strided.h"

bool cti_is_private(const ct_tensor *tensor) {
    const ct_tensor *base = tensor->base;
    bool has_private_base =
        base && base->refs == 1 && base->storage == tensor->storage && !base->node;
    return tensor->refs == 1 && !tensor->birth && !tensor->node && !tensor->untracked &&
           !tensor->storage->foreign && !tensor->storage->read_only &&
           tensor->storage->refs == 1 + has_private_base &&
           (tensor->contiguous || cti_is_dense(&tensor->layout));
}

static ct_status replace(ct_tensor **sum, ct_tensor *value) {
    if (!value)
        return cti_failed();
    cti_ref(value);
    cti_unref(*sum);
    *sum = value;
    return CT_OK;
}

ct_status cti_deliver(cti_visit *receiver, const ct_tensor *input, ct_tensor *grad) {
    if (ct_is_none(grad))
        return CT_OK;
    if (grad && !cti_same_shape(&grad->layout, &input->layout)) {
        bool widens = cti_itemsize(grad->layout.dtype) < cti_itemsize(input->layout.dtype);
        grad = cti_sum_to_shape(widens ? cti_widen(grad) : grad, CTI_SHAPE_OF(input));
    }
    grad = ct_to(grad, input->layout.dtype);
    if (cti_has_devices())
        grad = cti_moved_to(input->device, grad);
    if (receiver->pass && grad)
        CTI_TRY(cti_before_delivery(receiver, input));
    ct_tensor **sum = &receiver->grads[input->node_output];
    if (!*sum || !grad)
        return replace(sum, grad);
    if (!cti_same_shape(&(*sum)->layout, &grad->layout))
        return cti_fail(CT_ERROR_SHAPE, "a tensor changed from %s to %s between two of its uses",
                        CTI_SHAPE(grad), CTI_SHAPE(*sum));
    return cti_is_private(*sum) && !grad->node ? ct_add_(*sum, grad)
                                               : replace(sum, ct_add(*sum, grad));
}

/* The gradient of x[i] goes straight into its place, so n such reads cost one pass, not n. */
static ct_status deliver_region(cti_visit *receiver, const cti_node *node, ct_tensor *grad) {
    const ct_tensor *input = node->values[0].tensor;
    CTI_TRY(receiver->pass ? cti_before_delivery(receiver, input) : CT_OK);
    ct_tensor **sum = &receiver->grads[input->node_output];
    bool is_first = !*sum;
    if (is_first) {
        cti_layout layout;
        cti_layout_like(&layout, input->layout.dtype, &input->layout);
        CTI_TRY(replace(sum, cti_filled_on(input->device, &layout, ct_scalar(0))));
    } else if (!cti_is_private(*sum)) {
        CTI_TRY(replace(sum, ct_clone(*sum)));
    }
    cti_arg args[CTI_MAX_ARGS] = {CTI_TENSOR(*sum)};
    for (int arg = 1; arg < node->arg_count; arg++)
        args[arg] = node->args[arg];
    ct_tensor *region = cti_call_one(node->op, args, node->arg_count);
    return is_first ? ct_copy_(region, grad) : ct_add_(region, grad);
}

/* Checks the saved values that `saves` names, and gives the rule the outputs among them. */
static ct_status restore_values(cti_node *node, unsigned saves, cti_vjp *vjp) {
    cti_value *value = node->values;
    for (int arg = 0; arg < node->arg_count && saves; arg++) {
        ct_tensor *const *tensors;
        for (int left = cti_arg_tensors(&node->args[arg], &tensors); left > 0; left--, value++)
            if (saves & CTI_SAVE(arg))
                CTI_TRY(cti_restore_value(node, value));
    }
    for (int i = 0; i < node->output_count; i++) {
        if (!(saves & CTI_SAVE_OUTPUT(i)) || vjp->outputs[i])
            continue;
        value = &node->values[node->input_count + i];
        CTI_TRY(cti_restore_value(node, value));
        /* The stand-in has no history, or the node would own itself. */
        bool needs_history = !cti_grad_disabled && cti_is_float(value->tensor->layout.dtype);
        vjp->outputs[i] =
            needs_history ? cti_scoped(cti_with_history(value->tensor, node, i)) : value->tensor;
        if (!vjp->outputs[i])
            return CT_ERROR_MEMORY;
    }
    return CT_OK;
}

static ct_status run_op_rule(const cti_plan *plan, const cti_visit *visit) {
    cti_node *node = visit->node;
    const cti_op *op = node->op;
    if (op->flags & CTI_REGION)
        return deliver_region(cti_receiver(plan, node, 0), node, visit->grads[0]);
    cti_vjp vjp = {.args = node->args, .grad = visit->grads[0]};
    for (int i = 0; i < node->output_count; i++)
        vjp.grads[i] = visit->grads[i];
    for (int input = 0; vjp.arg < node->arg_count; vjp.arg++) {
        ct_tensor *const *tensors;
        int count = cti_arg_tensors(&node->args[vjp.arg], &tensors);
        for (vjp.item = 0; vjp.item < count; vjp.item++, input++) {
            cti_visit *receiver = cti_receiver(plan, node, input);
            if (!receiver)
                continue;
            CTI_TRY(restore_values(node, op->saves[vjp.arg], &vjp));
            CTI_TRY(cti_deliver(receiver, tensors[vjp.item], op->grad(&vjp)));
        }
    }
    return CT_OK;
}

static ct_status run_write_rule(const cti_plan *plan, const cti_visit *visit) {
    const cti_node *node = visit->node;
    ct_tensor *grad = visit->grads[0], *grads[2] = {0};
    grads[0] = cti_write_grads(node->values[0].tensor, node->values[1].tensor, grad,
                               !visit->is_wanted && cti_is_private(grad), &grads[1]);
    for (int i = 0; i < 2; i++) {
        cti_visit *receiver = cti_receiver(plan, node, i);
        if (receiver)
            CTI_TRY(cti_deliver(receiver, node->values[i].tensor, grads[i]));
    }
    return CT_OK;
}

static ct_status run_own_rule(const cti_plan *plan, const cti_visit *visit) {
    const cti_node *node = visit->node;
    if (node->kind == CTI_NODE_OP)
        return run_op_rule(plan, visit);
    if (node->kind == CTI_NODE_WRITE)
        return run_write_rule(plan, visit);
    ct_tensor *input = node->values[0].tensor, *grad = visit->grads[0];
    if (node->kind == CTI_NODE_VIEW)
        grad = cti_view_grad(input, node->values[1].tensor, grad);
    return cti_deliver(cti_receiver(plan, node, 0), input, grad);
}

static const ct_tensor *first_grad(const cti_visit *visit) {
    for (int i = 0; i < visit->node->output_count; i++)
        if (visit->grads[i])
            return visit->grads[i];
    return NULL;
}

static ct_status run_visit(const cti_plan *plan, cti_visit *visit) {
    bool has_grad = first_grad(visit) != NULL;
    if (plan->pass)
        CTI_TRY(cti_enter_visit(plan, visit, &has_grad));
    if (!has_grad)
        return CT_OK;
    if (visit->node->kind == CTI_NODE_CUSTOM)
        return cti_run_custom_rule(plan, visit);
    const ct_tensor *grad = first_grad(visit);
    cti_scope_enter();
    int outer = cti_enter_device(grad ? grad->device : CTI_CPU);
    ct_status status = run_own_rule(plan, visit);
    cti_enter_device(outer);
    cti_scope_leave(NULL);
    return status;
}

/* The sums had no NaN before this node's rule added to them. */
static ct_status check_for_nan(const cti_plan *plan, const cti_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const cti_visit *receiver = cti_receiver(plan, node, i);
        ct_tensor *grad = receiver ? receiver->grads[node->values[i].tensor->node_output] : NULL;
        if (!grad)
            continue;
        cti_scope_enter();
        double found = ct_item(ct_any(ct_isnan(grad), NULL, 0, false));
        cti_scope_leave(NULL);
        if (isnan(found))
            return cti_failed();
        if (found != 0)
            return cti_fail(CT_ERROR_STATE, "it returned nan values for its input %d%s%s", i,
                            node->origin ? "; the op was called at " : "",
                            node->origin ? node->origin : "");
    }
    return CT_OK;
}

static ct_status run_visits(const cti_plan *plan, ct_tensor *const *outputs,
                            ct_tensor *const *cotangents, int count) {
    for (int i = 0; i < count; i++) {
        cti_visit *visit = cti_visit_of(plan, outputs[i]);
        if (!visit)
            continue;
        cti_scope_enter();
        CTI_TRY(cti_return_status("backward", cti_deliver(visit, outputs[i], cotangents[i])));
    }
    bool checks_nan = cti_detects_anomalies && !plan->is_traced;
    for (size_t place = 0; place < plan->count; place++) {
        cti_visit *visit = plan->order[place];
        if (plan->follower && visit->leads_on)
            CTI_TRY(plan->follower->advance(plan->follower, place));
        if (visit->node->hooks && !plan->is_traced && (visit->leads_on || visit->is_wanted))
            CTI_TRY(cti_run_grad_hooks(visit->node, visit->grads));
        if (visit->leads_on && (run_visit(plan, visit) != CT_OK ||
                                (checks_nan && check_for_nan(plan, visit->node) != CT_OK)))
            return cti_add_error_context("backward of %s", cti_node_name(visit->node));
        bool is_call = visit->node->kind == CTI_NODE_CUSTOM && visit->node->is_compiled_call;
        if (visit->leads_on && !plan->retains_graph && !is_call &&
            (!plan->pass || cti_may_free_saved_values(plan, visit->node)))
            cti_free_saved_values(visit->node);
        /* A loop's carried gradients are read when it is entered and left. */
        bool is_kept = visit->is_wanted || visit->node->kind >= CTI_NODE_CARRY;
        for (int i = 0; i < visit->node->output_count && !is_kept; i++) {
            cti_unref(visit->grads[i]);
            visit->grads[i] = NULL;
        }
    }
    return CT_OK;
}

ct_status cti_run_pass(cti_plan *plan, ct_tensor *const *outputs, ct_tensor *const *cotangents,
                       int count, bool retain_graph) {
    CTI_TRY(plan->is_traced ? cti_begin_traced_pass(plan) : CT_OK);
    plan->retains_graph = retain_graph;
    ct_status status = run_visits(plan, outputs, cotangents, count);
    return plan->pass ? cti_end_traced_pass(plan, status) : status;
}
