#include "dispatch/history.h"

#include "base/lock.h"
#include "dispatch/dispatch.h"
#include "dispatch/trace/hooks.h"
#include "tensor/scope.h"

/* For what reading a tensor changes in it, since threads that only read take no lock of their own.
 */
static cti_mutex readers_lock = CTI_MUTEX_INIT;

static bool is_leaf(const ct_tensor *tensor) {
    return !tensor->node || cti_node_of(tensor)->kind == CTI_NODE_LEAF;
}

void cti_replace_grad(cti_node *slot, ct_tensor *grad) {
    ct_tensor *old = slot->grad;
    slot->grad = grad ? cti_ref(grad) : NULL;
    cti_unref(old);
}

ct_status cti_set_grad(cti_node *slot, ct_tensor *grad, cti_flag defined) {
    if (cti_tracing()) {
        CTI_TRY(grad ? cti_capture(grad) : CT_OK);
        CTI_TRY(cti_trace_slot_change(slot));
    }
    cti_replace_grad(slot, grad);
    slot->defined = defined;
    return CT_OK;
}

/* The gradient goes with its tensor. That also ends the cycle that create_graph makes, from the
 * gradient through its history back to this node. */
static void disown_slot(cti_attachment *owner) {
    cti_node *slot = (cti_node *)((char *)owner - offsetof(cti_node, owner));
    slot->collects = false;
    cti_replace_grad(slot, NULL);
    cti_node_unref(slot);
}

cti_node *cti_grad_slot(ct_tensor *tensor) {
    if (!tensor->grad_slot) {
        cti_node *slot = cti_node_new(CTI_NODE_LEAF, 0, 0, 0);
        if (!slot)
            return NULL;
        if (cti_tracing())
            cti_trace_node(slot, tensor->birth);
        slot->owner.drop = disown_slot;
        tensor->grad_slot = &slot->owner;
    }
    return cti_slot_of(tensor);
}

cti_node *cti_shared_grad_slot(ct_tensor *tensor) {
    cti_lock(&readers_lock);
    cti_node *slot = cti_grad_slot(tensor);
    cti_unlock(&readers_lock);
    return slot;
}

static void start_retaining(cti_node *slot, cti_node *node, int output) {
    slot->collects = true;
    slot->retained_output = output;
    slot->next_retainer = node->retainers;
    node->retainers = cti_node_ref(slot);
}

static bool stop_retaining(cti_node *slot, cti_node *node) {
    for (cti_node **link = &node->retainers; *link; link = &(*link)->next_retainer)
        if (*link == slot) {
            *link = slot->next_retainer;
            cti_node_unref(slot);
            return true;
        }
    return false;
}

void cti_set_history(ct_tensor *tensor, cti_node *node, int output) {
    cti_node *old = cti_node_of(tensor), *slot = cti_slot_of(tensor);
    if (slot) {
        slot->collects = node == slot;
        if (old && stop_retaining(slot, old) && node)
            start_retaining(slot, node, output);
    }
    tensor->node = (cti_attachment *)node;
    tensor->node_output = output;
    cti_node_unref(old);
}

static ct_status refuse_gradient(void *context, ct_pullback *pullback) {
    (void)context;
    (void)pullback;
    return cti_fail(CT_ERROR_STATE, "its result is a view of an input that has since been modified "
                                    "by an inplace operation; clone the result first");
}

/* An untracked view with a base came from a custom rule, which a plain view's would bypass. */
static cti_node *view_node(ct_tensor *root, ct_tensor *view) {
    ct_tensor bare; /* without the history, which another thread may be setting */
    cti_borrow_view(&bare, view, &view->layout);
    cti_node *node = cti_node_over(view->untracked ? CTI_NODE_CUSTOM : CTI_NODE_VIEW, root, &bare);
    if (node && view->untracked) {
        node->name = "a custom gradient";
        node->backward = refuse_gradient;
    }
    return node;
}

ct_status cti_rederive_view(ct_tensor *view) {
    ct_tensor *root = cti_root(view);
    cti_node *node = NULL;
    if (root != view) {
        CTI_TRY(cti_tracing() ? cti_trace_rederivation(view) : CT_OK);
        if (root->node && !(node = view_node(root, view)))
            return CT_ERROR_MEMORY;
    }
    cti_node *unused = node; /* it goes after the lock, since freeing a history may call the host */
    cti_lock(&readers_lock);
    if (view->epoch != view->base->epoch) {
        if (root != view) {
            unused = view->node ? cti_node_ref(cti_node_of(view)) : NULL;
            cti_set_history(view, node, 0);
        }
        __atomic_store_n(&view->epoch, view->base->epoch, __ATOMIC_RELEASE);
    }
    cti_unlock(&readers_lock);
    cti_node_unref(unused);
    return CT_OK;
}

ct_status cti_check_and_refresh(const char *function, ct_tensor *tensor) {
    CTI_TRY(cti_check_tensor(function, tensor));
    bool is_ready =
        (!cti_tracing() || cti_capture(tensor) == CT_OK) && cti_refresh_history(tensor) == CT_OK;
    return is_ready ? CT_OK : cti_name_error(function);
}

ct_tensor *cti_new_view(ct_tensor *source, const cti_layout *layout) {
    ct_tensor *view = cti_tensor_over(source->storage, layout);
    if (!view)
        return NULL;
    view->is_view = true;
    view->unversioned = source->unversioned;
    view->untracked = source->untracked || (cti_grad_disabled && source->node);
    if (!view->untracked || (source->base && !cti_grad_disabled)) {
        view->base = cti_ref(cti_root(source));
        view->epoch = view->base->epoch;
    }
    return view;
}

ct_tensor *cti_alias(ct_tensor *tensor) {
    ct_tensor *alias = cti_new_view(tensor, &tensor->layout);
    if (!alias)
        return NULL;
    alias->weak = tensor->weak;
    if (!tensor->node || cti_grad_disabled)
        return alias;
    cti_node *node = cti_node_over(CTI_NODE_IDENTITY, tensor, NULL);
    if (!node) {
        cti_unref(alias);
        return NULL;
    }
    cti_set_history(alias, node, 0);
    return alias;
}

ct_tensor *cti_with_history(ct_tensor *tensor, cti_node *node, int output) {
    if (cti_tracing() && cti_capture(tensor) != CT_OK)
        return NULL;
    ct_tensor *result = cti_tensor_over(tensor->storage, &tensor->layout);
    if (!result)
        return NULL;
    result->unversioned = tensor->unversioned;
    if (node)
        cti_set_history(result, cti_node_ref(node), output);
    return result;
}

ct_status cti_prepare_rewrite(cti_rewrite *rewrite, ct_tensor *target, cti_node *node, int output,
                              bool links_old_value) {
    ct_tensor *root = cti_root(target);
    if (cti_tracing() && cti_trace_history_change(root) != CT_OK) {
        cti_node_unref(node);
        return cti_failed();
    }
    *rewrite = (cti_rewrite){root, node, output};
    if (root == target && !(links_old_value && target->node))
        return CT_OK;
    ct_tensor written;
    cti_borrow_view(&written, target, &target->layout);
    written.node = (cti_attachment *)node;
    written.node_output = output;
    *rewrite = (cti_rewrite){root, cti_node_over(CTI_NODE_WRITE, root, &written), 0};
    cti_node_unref(node);
    return rewrite->node ? CT_OK : CT_ERROR_MEMORY;
}

/* From here on the tensor has a history of its own. */
static void leave_base(ct_tensor *tensor) {
    ct_tensor *base = tensor->base;
    tensor->base = NULL;
    tensor->untracked = false;
    cti_unref(base);
}

void cti_commit_rewrite(const cti_rewrite *rewrite) {
    if (!rewrite->root)
        return;
    cti_set_history(rewrite->root, rewrite->node, rewrite->output);
    leave_base(rewrite->root);
    rewrite->root->epoch++;
}

static ct_status set_requires_grad(ct_tensor *x, bool requires_grad) {
    if (requires_grad == (x->node != NULL))
        return CT_OK;
    if (!is_leaf(x))
        return cti_fail(CT_ERROR_STATE, "you can only change requires_grad flags of leaf tensors; "
                                        "use detach() to cut a result from its history");
    CTI_TRY(cti_tracing() ? cti_trace_history_change(x) : CT_OK);
    if (!requires_grad) {
        cti_set_history(x, NULL, 0);
        return CT_OK;
    }
    if (!cti_is_float(x->layout.dtype))
        return cti_fail(CT_ERROR_DTYPE,
                        "only tensors of floating point dtype can require gradients, not %s",
                        CTI_DTYPE(x));
    /* The tape shares a number where it would stand in for any other tensor. */
    if (x->weak && x->refs > 1)
        return cti_fail(CT_ERROR_STATE,
                        "a number that is already in use cannot require grad; clone it first");
    cti_node *slot = cti_grad_slot(x);
    if (!slot)
        return CT_ERROR_MEMORY;
    leave_base(x);
    x->weak = false;
    cti_set_history(x, cti_node_ref(slot), 0);
    return CT_OK;
}

ct_status ct_set_requires_grad(ct_tensor *x, bool requires_grad) {
    CTI_TRY(cti_check_and_refresh("requires_grad", x));
    if (cti_tracing())
        cti_trace_flag_setting(x);
    return set_requires_grad(x, requires_grad) == CT_OK ? CT_OK : cti_name_error("requires_grad");
}

/* A view that lacks the memory to derive its history again still has its base's answer. */
bool ct_requires_grad(ct_tensor *x) {
    ct_status status = cti_check_and_refresh("requires_grad", x);
    return status == CT_OK ? x->node != NULL : x && status == CT_ERROR_MEMORY && cti_root(x)->node;
}

bool ct_is_leaf(ct_tensor *x) {
    return cti_check_and_refresh("is_leaf", x) == CT_OK && is_leaf(x);
}

const char *cti_history_name(ct_tensor *tensor) {
    return ct_requires_grad(tensor) && tensor->node ? cti_node_name(cti_node_of(tensor)) : NULL;
}

ct_tensor *ct_detach(ct_tensor *x) {
    if (cti_check_tensor("detach", x) != CT_OK)
        return NULL;
    ct_tensor *detached = cti_scoped(cti_with_history(x, NULL, 0));
    if (detached)
        detached->weak = x->weak;
    else
        cti_name_error("detach");
    return detached;
}

ct_status cti_detach_in_place(ct_tensor *tensor) {
    if (cti_tracing() && tensor->node) {
        CTI_TRY(cti_trace_own_change(tensor));
        CTI_TRY(cti_trace_history_change(tensor));
    }
    leave_base(tensor);
    cti_set_history(tensor, NULL, 0);
    return CT_OK;
}

ct_tensor *cti_untracked_alias(ct_tensor *tensor) {
    ct_tensor *alias = cti_with_history(tensor, NULL, 0);
    if (alias)
        alias->unversioned = true;
    return alias;
}

ct_status cti_set_data(ct_tensor *tensor, ct_tensor *source) {
    CTI_TRY(cti_check_and_refresh("data", tensor));
    if (tensor->node && !cti_is_float(source->layout.dtype))
        return cti_fail(CT_ERROR_DTYPE, "data: a tensor that requires grad cannot hold %s",
                        CTI_DTYPE(source));
    if (!is_leaf(tensor) && !cti_same_shape(&tensor->layout, &source->layout))
        return cti_fail(CT_ERROR_SHAPE, "data: a result with history cannot change from %s to %s",
                        CTI_SHAPE(tensor), CTI_SHAPE(source));
    if (cti_tracing() && !cti_same_elements(tensor, source) &&
        (cti_capture(source) != CT_OK || cti_trace_binding_change(tensor) != CT_OK))
        return cti_name_error("data");
    cti_tensor_rebind(tensor, source->storage, &source->layout);
    tensor->is_view = false;
    leave_base(tensor);
    return CT_OK;
}

ct_status ct_retain_grad(ct_tensor *x) {
    CTI_TRY(cti_check_and_refresh("retain_grad", x));
    if (!x->node)
        return cti_fail(CT_ERROR_STATE, "retain_grad: the tensor does not require grad");
    if (cti_tracing() && !is_leaf(x) && cti_node_of(x)->birth < cti_first_stamp)
        return cti_fail(CT_ERROR_COMPILE, "retain_grad: the tensor's history is from outside the "
                                          "compiled function; call this before that");
    cti_node *slot = cti_grad_slot(x);
    if (!slot)
        return cti_name_error("retain_grad");
    if (!slot->collects && !is_leaf(x))
        start_retaining(slot, cti_node_of(x), x->node_output);
    return CT_OK;
}

ct_tensor *cti_grad_of(const ct_tensor *tensor) {
    if (cti_tracing())
        cti_trace_grad_read((ct_tensor *)tensor);
    return tensor->grad_slot ? cti_slot_of(tensor)->grad : NULL;
}

ct_tensor *ct_tensor_grad(ct_tensor *x) {
    if (cti_check_tensor("tensor_grad", x) != CT_OK ||
        (cti_tracing() && cti_trace_require_grad(x) != CT_OK))
        return NULL;
    ct_tensor *grad = cti_grad_of(x) ? ct_retain(cti_grad_of(x)) : ct_none();
    if (!grad)
        cti_name_error("tensor_grad");
    return grad;
}

ct_status ct_tensor_set_grad(ct_tensor *x, ct_tensor *grad) {
    CTI_TRY(cti_check_tensor("grad", x));
    if (!grad)
        return cti_check_tensor("grad", grad);
    CTI_TRY(cti_tracing() ? cti_trace_grad_owner(x) : CT_OK);
    if (ct_is_none(grad))
        return x->grad_slot ? cti_set_grad(cti_slot_of(x), NULL, CTI_ALWAYS) : CT_OK;
    if (grad == x)
        return cti_fail(CT_ERROR_VALUE, "grad: a tensor cannot be its own gradient");
    if (grad->layout.dtype != x->layout.dtype)
        return cti_fail(CT_ERROR_DTYPE, "grad: the tensor is %s but the gradient is %s",
                        CTI_DTYPE(x), CTI_DTYPE(grad));
    if (grad->device != x->device)
        return cti_fail(CT_ERROR_DEVICE, "grad: the tensor is on %s but the gradient is on %s",
                        cti_devices[x->device]->name, cti_devices[grad->device]->name);
    if (!cti_same_shape(&x->layout, &grad->layout))
        return cti_fail(CT_ERROR_SHAPE, "grad: the tensor is %s but the gradient is %s",
                        CTI_SHAPE(x), CTI_SHAPE(grad));
    cti_node *slot = cti_grad_slot(x);
    return slot && cti_set_grad(slot, grad, CTI_ALWAYS) == CT_OK ? CT_OK : cti_name_error("grad");
}
