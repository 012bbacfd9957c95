/* The ends of a backward pass: checking what is asked, and handing out or adding up the results. */
#include "autograd/backward.h"

#include "autograd/engine.h"
#include "autograd/follower.h"
#include "autograd/limits.h"
#include "base/memory.h"
#include "base/options.h"
#include "dispatch/grad_hook.h"
#include "dispatch/history.h"
#include "dispatch/run.h"
#include "dispatch/trace/trace.h"
#include "ops/family.h"

_Atomic(cti_follower_finder *) cti_find_follower;

static ct_status check_list(const char *name, const char *role, ct_tensor *const *tensors,
                            int count, bool needs_history) {
    if (count < 0 || (count > 0 && !tensors))
        return cti_fail(CT_ERROR_VALUE, "%s: the %ss are NULL, or their count is negative", name,
                        role);
    for (int i = 0; i < count; i++) {
        CTI_TRY(cti_check_and_refresh(name, tensors[i]));
        if (!cti_tracing() && tensors[i]->storage && cti_require_values(tensors[i]) != CT_OK)
            return cti_name_error(name);
        if (needs_history && !tensors[i]->node)
            return cti_fail(CT_ERROR_STATE,
                            "%s: %s %d does not require grad and does not have a grad_fn", name,
                            role, i);
    }
    return CT_OK;
}

/* Runs in a scope. */
static ct_tensor *cotangent_of(const cti_request *request, int i) {
    ct_tensor *output = request->outputs[i];
    ct_tensor *given = request->options.cotangents ? request->options.cotangents[i] : ct_none();
    if (!output->node)
        return output; /* unused */
    if (!ct_is_none(given)) {
        if (given->weak && request->is_total)
            return ct_expand(ct_to(given, output->layout.dtype), CTI_SHAPE_OF(output));
        return cti_require_shape("the gradient that is given", given, CTI_SHAPE_OF(output)) == CT_OK
                   ? given
                   : NULL;
    }
    if (output->numel == 1 || request->is_total) {
        int outer = cti_enter_device(output->device);
        ct_tensor *ones = ct_ones(output->layout.dtype, CTI_SHAPE_OF(output));
        cti_enter_device(outer);
        return ones;
    }
    return cti_fail_null(
        CT_ERROR_SHAPE,
        "grad can be implicitly created only for scalar outputs, but output %d is %s", i,
        CTI_SHAPE(output));
}

static ct_status collect_cotangents(const cti_request *request, cti_tensor_list *cotangents) {
    for (int i = 0; request->options.cotangents && i < request->output_count; i++)
        if (!ct_is_none(request->options.cotangents[i]))
            CTI_TRY(cti_check_and_refresh(request->name, request->options.cotangents[i]));
    cti_scope_enter();
    ct_status status = CT_OK;
    for (int i = 0; i < request->output_count && status == CT_OK; i++) {
        status = cti_list_append(cotangents, cotangent_of(request, i));
        if (status == CT_OK)
            cti_ref(cotangents->items[i]);
    }
    return cti_return_status(request->name, status);
}

static ct_status check_all_used(const cti_request *request, const cti_plan *plan) {
    for (int i = 0; i < request->input_count; i++)
        if (!cti_visit_of(plan, request->inputs[i]))
            return cti_fail(CT_ERROR_STATE,
                            "%s: input %d appears to not have been used in the graph; set "
                            "allow_unused if that is intended",
                            request->name, i);
    return CT_OK;
}

/* Runs the pass, and then `finish` in a scope, both with grad mode as `create_graph` says. */
static ct_status run_request(const cti_request *request,
                             ct_status (*finish)(const cti_request *, const cti_plan *,
                                                 ct_tensor **),
                             ct_tensor **grads) {
    CTI_TRY(check_list(request->name, "output", request->outputs, request->output_count,
                       !request->is_total));
    CTI_TRY(check_list(request->name, "input", request->inputs, request->input_count, true));
    bool was_enabled = ct_set_grad_enabled(request->options.create_graph);
    cti_tensor_list cotangents = {0};
    cti_plan plan = {0};
    ct_status status = collect_cotangents(request, &cotangents);
    if (status == CT_OK &&
        cti_plan_pass(&plan, request->outputs, request->output_count, request->inputs,
                      request->input_count, request->barrier_count) != CT_OK)
        status = cti_name_error(request->name);
    if (status == CT_OK && plan.is_traced && cti_check_traced_pass(&plan, request) != CT_OK)
        status = cti_name_error(request->name);
    if (status == CT_OK && !request->options.allow_unused)
        status = check_all_used(request, &plan);
    cti_follower_finder *find = grads ? NULL : cti_find_follower;
    if (status == CT_OK && find && find(&plan) != CT_OK)
        status = cti_name_error(request->name);
    if (status == CT_OK)
        status = cti_run_pass(&plan, request->outputs, cotangents.items, request->output_count,
                              request->options.retain_graph);
    cti_tensor_list_free(&cotangents);
    if (status == CT_OK) {
        cti_trace *trace = plan.is_traced ? cti_current_trace : NULL;
        if (trace) /* a gradient may be a saved value */
            trace->differentiating++;
        cti_scope_enter();
        status = cti_return_status(request->name, finish(request, &plan, grads));
        if (trace)
            trace->differentiating--;
    }
    if (plan.follower)
        plan.follower->release(plan.follower);
    cti_plan_free(&plan);
    ct_set_grad_enabled(was_enabled);
    return status;
}

typedef struct gradient {
    ct_tensor *tensor;
    cti_flag defined;
} gradient;

static gradient gradient_at(const cti_visit *visit, int output) {
    cti_flag defined = !visit || !visit->grads[output] ? CTI_NEVER
                       : visit->defined                ? visit->defined[output]
                                                       : CTI_ALWAYS;
    return (gradient){defined == CTI_NEVER ? NULL : visit->grads[output], defined};
}

static gradient gradient_for(const cti_plan *plan, const ct_tensor *input) {
    return gradient_at(cti_visit_of(plan, input), input->node_output);
}

/* A graph cannot give a tensor on some paths and none on others. */
static ct_status require_everywhere(const cti_request *request, cti_flag defined) {
    if (request->options.allow_unused)
        return cti_trace_check(cti_current_trace, defined, CT_ERROR_COMPILE,
                               "grad: in a compiled function, an input is unused on the path taken "
                               "but not on others; cotan.grad gives zeros for it");
    return cti_trace_check(cti_current_trace, defined, CT_ERROR_STATE,
                           "grad: an input appears to not have been used in the graph");
}

/* Each result is a tensor of its own that can be written, never the caller's cotangent. */
static ct_status hand_out(const cti_request *request, const cti_plan *plan, ct_tensor **grads) {
    for (int i = 0; i < request->input_count; i++) {
        gradient found = gradient_for(plan, request->inputs[i]);
        ct_tensor *input = request->inputs[i], *grad = found.tensor;
        if (request->defined)
            request->defined[i] = found.defined;
        else if (grad && found.defined != CTI_ALWAYS && !request->is_total)
            CTI_TRY(require_everywhere(request, found.defined));
        if (!grad)
            grads[i] = request->is_total ? ct_zeros_like(input) : ct_none();
        else if (cti_is_private(grad) ||
                 (grad->refs == 1 && !grad->is_view && grad->storage->refs == 1))
            grads[i] = ct_retain(grad);
        else
            grads[i] = ct_clone(grad);
        if (!grads[i])
            return cti_failed();
    }
    for (int i = 0; i < request->input_count; i++)
        if (!ct_is_none(grads[i]))
            cti_ref(grads[i]);
    return CT_OK;
}

ct_status cti_compute_grads(const cti_request *request, ct_tensor **grads) {
    ct_status status = request->input_count == 0 ? CT_OK : run_request(request, hand_out, grads);
    for (int i = 0; status != CT_OK && i < request->input_count; i++)
        grads[i] = NULL;
    return status;
}

/* What is to happen to one `.grad`. */
typedef struct deposit {
    cti_node *slot;
    ct_tensor *value;
    bool is_added;  /* in place, rather than stored */
    bool is_copied; /* into the gradient that is there */
    cti_flag defined;
} deposit;

typedef struct deposits {
    deposit *items;
    size_t count, capacity;
} deposits;

/* A first gradient gets the layout of `like`, as optimizers expect. */
static ct_tensor *first_gradient(ct_tensor *grad, const ct_tensor *like) {
    cti_layout layout;
    cti_layout_like(&layout, grad->layout.dtype, &like->layout);
    bool fills_storage = (size_t)grad->numel * cti_itemsize(layout.dtype) == grad->storage->bytes;
    if (cti_is_private(grad) && fills_storage && cti_same_strides(&grad->layout, &layout))
        return cti_scoped(cti_with_history(grad, NULL, 0));
    ct_tensor *copy = cti_scoped(cti_tensor_new_on(grad->device, &layout));
    return ct_copy_(copy, grad) == CT_OK ? copy : NULL;
}

static ct_status prepare_deposit(deposits *list, cti_node *slot, gradient found,
                                 const ct_tensor *like) {
    ct_tensor *grad = found.tensor;
    if (!slot)
        return CT_ERROR_MEMORY;
    if (!grad)
        return CT_OK;
    CTI_TRY(cti_tracing() ? cti_trace_slot_read(slot) : CT_OK);
    deposit next = {.slot = slot, .defined = found.defined};
    ct_tensor *old = slot->grad;
    if (old) {
        next.defined = cti_tracing() ? cti_flag_or(cti_current_trace, slot->defined, found.defined)
                                     : CTI_ALWAYS;
        CTI_TRY(cti_require_dtype("the .grad so far", old, grad->layout.dtype));
        CTI_TRY(cti_require_shape("the .grad so far", old, CTI_SHAPE_OF(grad)));
        next.is_added = cti_grad_disabled && !old->storage->read_only && cti_is_dense(&old->layout);
    }
    if (next.is_added) /* a shared gradient may be a `.grad` that an earlier deposit changes */
        next.value = cti_is_private(grad) ? grad : ct_clone(grad);
    else
        next.value = old ? ct_add(old, grad) : first_gradient(grad, like);
    if (!next.value)
        return cti_failed();
    CTI_TRY(cti_reserve(&list->items, &list->capacity, list->count + 1, sizeof next));
    list->items[list->count++] = next;
    return CT_OK;
}

static ct_status prepare_total(deposits *list, const cti_total *total) {
    const ct_tensor *old = total->slot->grad;
    deposit next = {.slot = total->slot, .value = total->grad, .defined = total->defined};
    next.is_copied = old && !old->node && !old->storage->read_only && cti_is_dense(&old->layout);
    CTI_TRY(cti_reserve(&list->items, &list->capacity, list->count + 1, sizeof next));
    list->items[list->count++] = next;
    return CT_OK;
}

static ct_status prepare_deposits(const cti_request *request, const cti_plan *plan,
                                  deposits *list) {
    for (int i = 0; i < request->input_count; i++) {
        ct_tensor *input = request->inputs[i];
        bool is_repeat = false;
        for (int earlier = 0; earlier < i; earlier++)
            is_repeat |= request->inputs[earlier] == input;
        if (!is_repeat)
            CTI_TRY(prepare_deposit(list, cti_grad_slot(input), gradient_for(plan, input), input));
    }
    for (size_t i = 0; i < plan->count && request->input_count == 0; i++) {
        const cti_visit *visit = &plan->visits[i];
        cti_node *node = visit->node;
        if (node->kind == CTI_NODE_LEAF && node->collects)
            CTI_TRY(prepare_deposit(list, node, gradient_at(visit, 0), visit->sample));
        for (cti_node *slot = node->retainers; slot && visit->is_wanted;
             slot = slot->next_retainer) {
            gradient found = gradient_at(visit, slot->retained_output);
            if (slot->collects)
                CTI_TRY(prepare_deposit(list, slot, found, found.tensor));
        }
    }
    return CT_OK;
}

/* All that can fail comes first, so that a failure changes no gradient. */
static ct_status add_to_leaves(const cti_request *request, const cti_plan *plan,
                               ct_tensor **unused) {
    (void)unused;
    deposits list = {0};
    cti_follower *follower = plan->follower;
    CTI_TRY(follower ? follower->finish(follower) : CT_OK);
    bool was_kept = cti_keep_host_lock(true); /* a binding's threads may share a leaf */
    ct_status status = prepare_deposits(request, plan, &list);
    for (int i = 0; follower && i < follower->total_count && status == CT_OK; i++)
        status = prepare_total(&list, &follower->totals[i]);
    for (size_t i = 0; i < list.count && status == CT_OK; i++) {
        deposit *next = &list.items[i];
        bool is_in_place = next->is_added || next->is_copied;
        if (is_in_place)
            status = (next->is_added ? ct_add_ : ct_copy_)(next->slot->grad, next->value);
        if (status == CT_OK && (!is_in_place || next->defined != next->slot->defined))
            status = cti_set_grad(next->slot, is_in_place ? next->slot->grad : next->value,
                                  next->defined);
    }
    cti_keep_host_lock(was_kept);
    for (size_t i = 0; i < list.count && status == CT_OK && !plan->is_traced; i++)
        if (list.items[i].slot->hooks)
            status = cti_run_leaf_hooks(list.items[i].slot);
    cti_free(list.items, list.capacity * sizeof(deposit));
    return status;
}

void ct_backward_options_init(ct_backward_options *options, size_t size) {
    ct_backward_options defaults = {.size = sizeof defaults};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static ct_status start_request(cti_request *request, const ct_backward_options *options) {
    ct_backward_options_init(&request->options, sizeof request->options);
    CTI_TRY(cti_read_options(request->name, &request->options, sizeof request->options, options));
    request->options.retain_graph |= request->options.create_graph;
    return CT_OK;
}

ct_status ct_autograd_backward(ct_tensor *const *outputs, int output_count,
                               ct_tensor *const *inputs, int input_count,
                               const ct_backward_options *options) {
    cti_request request = {.name = "backward",
                           .outputs = outputs,
                           .output_count = output_count,
                           .inputs = inputs,
                           .input_count = input_count};
    CTI_TRY(start_request(&request, options));
    request.options.allow_unused = true;
    return run_request(&request, add_to_leaves, NULL);
}

ct_status ct_backward(ct_tensor *loss) {
    return ct_autograd_backward(&loss, 1, NULL, 0, NULL);
}

ct_status ct_autograd_grad(ct_tensor *const *outputs, int output_count, ct_tensor *const *inputs,
                           int input_count, ct_tensor **grads, const ct_backward_options *options) {
    cti_request request = {.name = "grad",
                           .outputs = outputs,
                           .output_count = output_count,
                           .inputs = inputs,
                           .input_count = input_count};
    if (input_count > 0 && !grads)
        return cti_fail(CT_ERROR_VALUE, "grad: the array for the gradients is NULL");
    if (start_request(&request, options) != CT_OK) {
        for (int i = 0; i < input_count; i++)
            grads[i] = NULL;
        return cti_failed();
    }
    CTI_TRY(cti_compute_grads(&request, grads));
    return cti_scoped_all(grads, input_count) == CT_OK ? CT_OK : cti_name_error("grad");
}
