/* Derivatives that the host defines. */
#include "autograd/engine.h"
#include "base/memory.h"
#include "base/options.h"
#include "dispatch/history.h"
#include "dispatch/write.h"
#include "ops/family.h"
#include <string.h>

static ct_status check_position(const char *function, const char *role, int index, int count) {
    if (index >= 0 && index < count)
        return CT_OK;
    return cti_fail(CT_ERROR_INDEX, "%s: there is no %s %d among the %d", function, role, index,
                    count);
}

static ct_status check_pullback(const char *function, const ct_pullback *pullback) {
    return pullback ? CT_OK : cti_fail(CT_ERROR_VALUE, "%s: the pullback is NULL", function);
}

/* The rule gets a tensor of its own, so that nothing it does to it can change the tape. */
static ct_tensor *own_tensor(ct_tensor *tensor) {
    return cti_with_history(tensor, cti_node_of(tensor), tensor->node_output);
}

ct_tensor *ct_pullback_output_grad(ct_pullback *pullback, int output) {
    if (check_pullback("pullback_output_grad", pullback) != CT_OK)
        return NULL;
    const cti_node *node = pullback->visit->node;
    if (check_position("pullback_output_grad", "output", output, node->output_count) != CT_OK)
        return NULL;
    ct_tensor *grad = pullback->visit->grads[output],
              **held = &pullback->tensors[node->input_count + output];
    if (!grad && node->skip_zeros)
        return ct_none();
    if (!*held && grad)
        *held = cti_ref(grad);
    if (!*held) {
        const ct_tensor *like = node->values[node->input_count + output].tensor;
        cti_scope_enter();
        int outer = cti_enter_device(like->device);
        *held = cti_scope_leave(ct_zeros(like->layout.dtype, CTI_SHAPE_OF(like)));
        cti_enter_device(outer);
    }
    return *held;
}

ct_tensor *ct_pullback_saved(ct_pullback *pullback, int index) {
    if (check_pullback("pullback_saved", pullback) != CT_OK)
        return NULL;
    cti_node *node = pullback->visit->node;
    int first = node->input_count + node->output_count;
    if (check_position("pullback_saved", "saved tensor", index, node->value_count - first) != CT_OK)
        return NULL;
    cti_value *value = &node->values[first + index];
    ct_tensor **held = &pullback->tensors[first + index];
    if (!value->tensor)
        return ct_none();
    if (*held || cti_restore_value(node, value) != CT_OK)
        return *held;
    if (value->tensor->weak)
        *held = cti_ref(value->tensor);
    else
        *held = value->alias_of ? cti_with_history(value->tensor, node, value->alias_of - 1)
                                : own_tensor(value->tensor);
    return *held;
}

bool ct_pullback_needs(const ct_pullback *pullback, int input) {
    if (check_pullback("pullback_needs", pullback) != CT_OK)
        return false;
    const cti_node *node = pullback->visit->node;
    return input >= 0 && input < node->input_count && cti_receiver(pullback->plan, node, input);
}

ct_status ct_pullback_set_grad(ct_pullback *pullback, int input, ct_tensor *grad) {
    CTI_TRY(check_pullback("pullback_set_grad", pullback));
    const cti_node *node = pullback->visit->node;
    if (!grad)
        return cti_failed();
    CTI_TRY(check_position("pullback_set_grad", "input", input, node->input_count));
    bool is_used = !ct_is_none(grad) && ct_pullback_needs(pullback, input);
    if (is_used) {
        const ct_tensor *like = node->values[input].tensor;
        CTI_TRY(cti_refresh_history(grad));
        if (!cti_broadcasts_to(&like->layout, CTI_SHAPE_OF(grad)))
            return cti_fail(CT_ERROR_SHAPE, "the gradient of input %d is %s, but that input is %s",
                            input, CTI_SHAPE(grad), CTI_SHAPE(like));
        cti_ref(grad);
    }
    cti_unref(pullback->tensors[input]);
    pullback->tensors[input] = is_used ? grad : NULL;
    return CT_OK;
}

ct_status cti_run_custom_rule(const cti_plan *plan, const cti_visit *visit) {
    const cti_node *node = visit->node;
    size_t bytes = (size_t)node->value_count * sizeof(ct_tensor *);
    ct_pullback pullback = {plan, visit, cti_alloc(bytes)};
    if (!pullback.tensors)
        return CT_ERROR_MEMORY;
    memset(pullback.tensors, 0, bytes);
    bool was_enabled = ct_is_grad_enabled();
    ct_status status = node->backward(node->context, &pullback);
    ct_set_grad_enabled(was_enabled);
    if (status != CT_OK && status != ct_error_status())
        ct_set_error(status, "the rule failed without a message");
    cti_scope_enter();
    for (int i = 0; i < node->input_count && status == CT_OK; i++) {
        ct_tensor *grad = pullback.tensors[i];
        if (grad)
            status = cti_deliver(cti_receiver(plan, node, i), node->values[i].tensor,
                                 was_enabled || !grad->node ? grad : ct_detach(grad));
    }
    cti_scope_leave(NULL);
    for (int i = 0; i < node->value_count; i++)
        cti_unref(pullback.tensors[i]);
    cti_free(pullback.tensors, bytes);
    return status;
}

void ct_gradient_rule_init(ct_gradient_rule *rule, size_t size) {
    ct_gradient_rule defaults = {.size = sizeof defaults, .name = "a custom gradient"};
    cti_write_options(rule, size, &defaults, sizeof defaults);
}

typedef struct application {
    ct_gradient_rule rule;
    ct_tensor *const *inputs, *const *outputs;
    int input_count, output_count;
} application;

static ct_output_role role_of(const application *call, int output) {
    ct_output_role role = call->rule.roles ? call->rule.roles[output] : CT_OUTPUT_DIFFERENTIABLE;
    return role == CT_OUTPUT_DIFFERENTIABLE && !cti_is_float(call->outputs[output]->layout.dtype)
               ? CT_OUTPUT_CONSTANT
               : role;
}

static bool is_input(const application *call, const ct_tensor *tensor) {
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i] == tensor)
            return true;
    return false;
}

static ct_status check_tensors(ct_tensor *const *tensors, int count, bool allows_none) {
    if (count < 0 || (count > 0 && !tensors))
        return cti_fail(CT_ERROR_VALUE,
                        "custom_gradient: a list is NULL, or its count is negative");
    for (int i = 0; i < count; i++)
        if (!allows_none || !ct_is_none(tensors[i]))
            CTI_TRY(cti_check_and_refresh("custom_gradient", tensors[i]));
    return CT_OK;
}

static ct_status check_application(const application *call) {
    CTI_TRY(check_tensors(call->inputs, call->input_count, true));
    CTI_TRY(check_tensors(call->outputs, call->output_count, false));
    CTI_TRY(check_tensors(call->rule.saved, call->rule.saved_count, true));
    if (!call->rule.backward || !call->rule.name)
        return cti_fail(CT_ERROR_VALUE,
                        "custom_gradient: the rule needs a name and a backward function");
    for (int i = 0; i < call->output_count; i++) {
        if (role_of(call, i) != CT_OUTPUT_OVERWRITTEN)
            continue;
        if (!is_input(call, call->outputs[i]))
            return cti_fail(CT_ERROR_VALUE,
                            "%s: output %d is marked as overwritten, but it is no input",
                            call->rule.name, i);
        if (cti_check_target(call->outputs[i], false) != CT_OK)
            return cti_name_error(call->rule.name);
    }
    return CT_OK;
}

static ct_status save_tensor(const application *call, cti_value *value, ct_tensor *tensor) {
    for (int i = 0; i < call->output_count && !value->alias_of; i++) {
        bool has_new_history =
            role_of(call, i) == CT_OUTPUT_OVERWRITTEN
                ? cti_is_float(tensor->layout.dtype)
                : role_of(call, i) == CT_OUTPUT_DIFFERENTIABLE && !is_input(call, tensor);
        if (call->outputs[i] == tensor && has_new_history)
            value->alias_of = i + 1;
    }
    return cti_stand_in(value, tensor, CTI_WITH_MEMORY | (value->alias_of ? 0 : CTI_WITH_HISTORY));
}

static ct_status fill_node(const application *call, cti_node *node) {
    cti_value *value = node->values;
    for (int i = 0; i < call->input_count; i++, value++)
        if (call->inputs[i]->node)
            CTI_TRY(cti_stand_in(value, call->inputs[i], CTI_WITH_HISTORY));
    for (int i = 0; i < call->output_count; i++, value++)
        CTI_TRY(cti_stand_in(value, call->outputs[i], 0));
    for (int i = 0; i < call->rule.saved_count; i++, value++)
        if (!ct_is_none(call->rule.saved[i]))
            CTI_TRY(save_tensor(call, value, call->rule.saved[i]));
    return CT_OK;
}

/* The node takes over releasing the rule's context. */
static cti_node *new_node(application *call) {
    size_t name_bytes = strlen(call->rule.name) + 1;
    int value_count = call->input_count + call->output_count + call->rule.saved_count;
    cti_node *node = cti_node_new(CTI_NODE_CUSTOM, call->input_count, value_count, name_bytes);
    if (!node)
        return NULL;
    node->output_count = call->output_count;
    node->name = memcpy(node->values + value_count, call->rule.name, name_bytes);
    node->backward = call->rule.backward;
    node->release = call->rule.release;
    node->context = call->rule.context;
    node->skip_zeros = call->rule.skip_zeros;
    call->rule.release = NULL;
    return node;
}

/* `node` is NULL if nothing is recorded. */
static ct_status make_result(const application *call, cti_node *node, int i, ct_tensor **result) {
    ct_tensor *output = call->outputs[i];
    if (role_of(call, i) == CT_OUTPUT_OVERWRITTEN) {
        *result = cti_ref(output);
        if (!node || !cti_is_float(output->layout.dtype))
            return CT_OK;
        cti_rewrite rewrite;
        CTI_TRY(cti_prepare_rewrite(&rewrite, output, cti_node_ref(node), i, false));
        cti_commit_rewrite(&rewrite);
        return CT_OK;
    }
    *result = cti_with_history(output, role_of(call, i) == CT_OUTPUT_CONSTANT ? NULL : node, i);
    if (!*result)
        return CT_ERROR_MEMORY;
    for (int k = 0; k < call->input_count && !(*result)->untracked; k++) {
        ct_tensor *input = call->inputs[k];
        (*result)->untracked = input->node && input->storage == output->storage;
        if ((*result)->untracked && (*result)->node) {
            (*result)->base = cti_ref(cti_root(input)); /* so that it notices a write there */
            (*result)->epoch = (*result)->base->epoch;
        }
    }
    return CT_OK;
}

static ct_status attach(application *call, ct_tensor **results) {
    bool records = false;
    for (int i = 0; i < call->input_count; i++)
        records |= call->inputs[i]->node && ct_is_grad_enabled();
    cti_node *node = records ? new_node(call) : NULL;
    ct_status status = !records ? CT_OK : node ? fill_node(call, node) : CT_ERROR_MEMORY;
    for (int i = 0; i < call->output_count && status == CT_OK; i++)
        status = make_result(call, node, i, &results[i]);
    for (int i = 0; i < call->output_count && status != CT_OK; i++) {
        cti_unref(results[i]);
        results[i] = NULL;
    }
    if (status == CT_OK)
        status = cti_scoped_all(results, call->output_count);
    if (status != CT_OK)
        cti_name_error(call->rule.name);
    cti_node_unref(node);
    return status;
}

ct_status ct_custom_gradient(const ct_gradient_rule *rule, ct_tensor *const *inputs,
                             int input_count, ct_tensor *const *outputs, int output_count,
                             ct_tensor **results) {
    application call = {.inputs = inputs,
                        .input_count = input_count,
                        .outputs = outputs,
                        .output_count = output_count};
    ct_gradient_rule_init(&call.rule, sizeof call.rule);
    ct_status status = cti_read_options("custom_gradient", &call.rule, sizeof call.rule, rule);
    if (status == CT_OK)
        status = check_application(&call);
    if (status == CT_OK && output_count > 0 && !results)
        status = cti_fail(CT_ERROR_VALUE, "custom_gradient: the array for the results is NULL");
    /* `results` may be the array of the inputs or outputs, so it is written last. */
    size_t bytes = (size_t)cti_max(output_count, 0) * sizeof(ct_tensor *);
    ct_tensor **made = status == CT_OK ? cti_alloc(bytes) : NULL;
    if (status == CT_OK)
        status = made ? attach(&call, memset(made, 0, bytes)) : cti_name_error(call.rule.name);
    for (int i = 0; results && i < output_count; i++)
        results[i] = made ? made[i] : NULL;
    cti_free(made, bytes);
    if (call.rule.release)
        call.rule.release(call.rule.context);
    return status;
}
