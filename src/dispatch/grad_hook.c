#include "dispatch/grad_hook.h"

#include "base/memory.h"
#include "dispatch/history.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"

static _Atomic uint64_t latest_serial;

void cti_hook_unref(ct_hook *hook) {
    if (hook && cti_count_down(&hook->refs))
        cti_free(hook, sizeof *hook);
}

static void release_if_done(ct_hook *hook) {
    void (*release)(void *) = hook->node || hook->runs ? NULL : hook->release;
    if (release) {
        hook->release = NULL;
        release(hook->context);
    }
}

void cti_hook_unlink(ct_hook *hook) {
    if (!hook->node)
        return;
    ct_hook **link = &hook->node->hooks;
    while (*link != hook)
        link = &(*link)->next;
    *link = hook->next;
    hook->node = NULL;
    release_if_done(hook);
    cti_hook_unref(hook);
}

void ct_hook_remove(ct_hook *hook) {
    if (hook)
        cti_hook_unlink(hook);
    cti_hook_unref(hook);
}

static ct_status check_hookable(const char *name, ct_tensor *x, const ct_hook *wanted) {
    CTI_TRY(cti_check_and_refresh(name, x));
    const cti_node *node = cti_node_of(x);
    if (!wanted->on_grad && !wanted->on_leaf)
        return cti_fail(CT_ERROR_VALUE, "%s: the hook is NULL", name);
    if (!node)
        return cti_fail(CT_ERROR_STATE, "%s: the tensor does not require grad", name);
    if (wanted->on_leaf && node != cti_slot_of(x))
        return cti_fail(CT_ERROR_STATE, "%s: the tensor is not a leaf", name);
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE,
                        "%s: a graph cannot hold a hook; use a custom gradient, or register the "
                        "hook outside the compiled function",
                        name);
    if (node->kind == CTI_NODE_CUSTOM && node->chains_outputs)
        return cti_fail(CT_ERROR_COMPILE,
                        "%s: this tensor comes from a compiled function, one of whose results "
                        "depends on another, so a hook might see only a part of its gradient",
                        name);
    return CT_OK;
}

static ct_status add_hook(const char *name, ct_tensor *x, ct_hook wanted, ct_hook **handle) {
    ct_status status = check_hookable(name, x, &wanted);
    ct_hook *hook = status == CT_OK ? cti_alloc(sizeof *hook) : NULL;
    if (handle)
        *handle = hook;
    if (!hook) {
        release_if_done(&wanted);
        return status == CT_OK ? cti_name_error(name) : status;
    }
    *hook = wanted;
    hook->refs = handle ? 2 : 1;
    hook->node = cti_node_of(x);
    hook->output = x->node_output;
    hook->serial = ++latest_serial;
    ct_hook **end = &hook->node->hooks;
    while (*end)
        end = &(*end)->next;
    *end = hook;
    return CT_OK;
}

ct_status ct_register_hook(ct_tensor *x, ct_grad_hook *hook, void *context,
                           void (*release)(void *context), ct_hook **handle) {
    return add_hook("register_hook", x,
                    (ct_hook){.on_grad = hook, .context = context, .release = release}, handle);
}

ct_status ct_register_post_accumulate_grad_hook(ct_tensor *x, ct_leaf_hook *hook, void *context,
                                                void (*release)(void *context), ct_hook **handle) {
    return add_hook("register_post_accumulate_grad_hook", x,
                    (ct_hook){.on_leaf = hook, .leaf = x, .context = context, .release = release},
                    handle);
}

static ct_status check_replacement(const ct_tensor *grad, ct_tensor *given) {
    CTI_TRY(cti_check_and_refresh("a hook", given));
    if (given->layout.dtype != grad->layout.dtype)
        return cti_fail(CT_ERROR_DTYPE, "a hook changed the gradient's dtype from %s to %s",
                        CTI_DTYPE(grad), CTI_DTYPE(given));
    if (!cti_same_shape(&given->layout, &grad->layout))
        return cti_fail(CT_ERROR_SHAPE, "a hook changed the gradient's shape from %s to %s",
                        CTI_SHAPE(grad), CTI_SHAPE(given));
    return CT_OK;
}

static ct_status run_on_grad(const ct_hook *hook, ct_tensor **grad) {
    bool was_enabled = ct_is_grad_enabled();
    ct_tensor *given = hook->on_grad(hook->context, *grad);
    ct_set_grad_enabled(was_enabled);
    if (!given)
        return cti_failed();
    if (ct_is_none(given))
        return CT_OK;
    ct_keep(given);
    ct_status status = check_replacement(*grad, given);
    ct_tensor *next = status != CT_OK               ? NULL
                      : was_enabled && !given->weak ? cti_ref(given)
                                                    : cti_with_history(given, NULL, 0);
    cti_unref(given);
    if (!next)
        return status != CT_OK ? status : cti_name_error("backward");
    cti_unref(*grad);
    *grad = next;
    return CT_OK;
}

static ct_status run_on_leaf(const ct_hook *hook) {
    bool was_enabled = ct_is_grad_enabled();
    ct_tensor *leaf = cti_ref(hook->leaf);
    cti_interruption outer = cti_host_scope_enter();
    ct_status status = hook->on_leaf(hook->context, leaf);
    cti_host_scope_leave(outer);
    cti_unref(leaf);
    ct_set_grad_enabled(was_enabled);
    if (status != CT_OK && status != ct_error_status())
        ct_set_error(status, "a hook failed without a message");
    return status;
}

/* A hook may remove others and add more, so each step looks for the next one by its number. */
static ct_status run_hooks(cti_node *node, ct_tensor **grads) {
    ct_status status = CT_OK;
    for (uint64_t done = 0, last = latest_serial; status == CT_OK;) {
        ct_hook *hook = node->hooks;
        while (hook && hook->serial <= done)
            hook = hook->next;
        if (!hook || hook->serial > last)
            break;
        done = hook->serial;
        cti_count_up(&hook->refs);
        hook->runs++;
        if (grads && hook->on_grad && grads[hook->output])
            status = run_on_grad(hook, &grads[hook->output]);
        else if (!grads && hook->on_leaf && node->collects)
            status = run_on_leaf(hook);
        hook->runs--;
        release_if_done(hook);
        cti_hook_unref(hook);
    }
    return status;
}

ct_status cti_run_grad_hooks(cti_node *node, ct_tensor **grads) {
    return run_hooks(node, grads);
}

ct_status cti_run_leaf_hooks(cti_node *slot) {
    return run_hooks(slot, NULL);
}
