/* The tensors that a trace meets and did not make: arguments, captured ones, and their gradients.
 */
#include "dispatch/history.h"
#include "dispatch/trace/hooks.h"
#include "dispatch/trace/trace.h"

cti_outsider *cti_find_outsider(const cti_trace *trace, const void *key) {
    return cti_table_find(&trace->outsider_of, (const void *)&key, sizeof key);
}

static ct_status file_under(cti_trace *trace, const void *key, cti_outsider *outsider) {
    void **slot = cti_table_slot(trace->pool, &trace->outsider_of, (const void *)&key, sizeof key);
    if (!slot)
        return CT_ERROR_MEMORY;
    *slot = outsider;
    return CT_OK;
}

cti_input *cti_add_input(cti_trace *trace, const cti_ssa *like) {
    cti_input *input = cti_pool_alloc(trace->pool, sizeof *input);
    cti_ssa *param = input ? cti_add_param(trace->graph, trace->top->region, like) : NULL;
    if (!param || CTI_PUSH(trace->pool, trace->inputs, input) != CT_OK) {
        cti_remember_failure(trace, CT_ERROR_MEMORY);
        return NULL;
    }
    *input = (cti_input){.param = param, .outsider = -1, .residual = -1};
    return input;
}

static ct_status add_storage(cti_trace *trace, cti_outsider *outsider) {
    ct_tensor *seen = outsider->seen;
    cti_storage *storage = seen->storage;
    cti_symbol *symbol = cti_table_find(&trace->family->symbols, (void *)&storage, sizeof(void *));
    if (symbol && symbol->trace == trace->number) {
        outsider->input = trace->outsiders.items[symbol->input->outsider]->input;
        return CT_OK;
    }
    bool is_real = outsider->source == CTI_CAPTURED;
    if (is_real) {
        CTI_TRY(CTI_PUSH(trace->pool, trace->outer_storages, storage));
        symbol = cti_new_symbol(trace, cti_storage_ref(storage), seen->layout.dtype);
    } else {
        symbol = cti_symbol_of(trace, seen);
    }
    cti_input *input = symbol ? cti_add_input(trace, &symbol->type) : NULL;
    if (symbol && is_real)
        symbol->trace = input ? trace->number : -1;
    if (!input)
        return CT_ERROR_MEMORY;
    outsider->input = trace->inputs.count - 1;
    input->outsider = outsider->position;
    input->symbol = symbol;
    symbol->input = input;
    symbol->value = input->param;
    return CT_OK;
}

/* A history that stands for the caller's: a leaf, or a node that no pass goes beyond. */
static ct_status imitate_history(ct_tensor *seen, ct_tensor *real) {
    const cti_node *root = cti_node_of(cti_root(real));
    bool is_leaf = real->node && cti_node_of(real)->kind == CTI_NODE_LEAF;
    seen->untracked = real->untracked || (!is_leaf && root && root->kind == CTI_NODE_LEAF);
    if (!real->node)
        return CT_OK;
    cti_node *node =
        is_leaf ? cti_grad_slot(seen) : cti_outer_node(cti_node_name(cti_node_of(real)));
    if (!node)
        return CT_ERROR_MEMORY;
    cti_set_history(seen, is_leaf ? cti_node_ref(node) : node, 0);
    return CT_OK;
}

static ct_tensor *new_stand_in(cti_trace *trace, ct_tensor *real) {
    cti_layout layout = real->layout;
    layout.offset = 0;
    cti_storage *storage = cti_storage_without_data(real->device, (size_t)cti_span(&layout) *
                                                                      cti_itemsize(layout.dtype));
    ct_tensor *seen = storage ? cti_keep_in_trace(trace, cti_tensor_over(storage, &layout)) : NULL;
    cti_storage_unref(storage);
    if (!seen)
        return NULL;
    seen->birth = storage->birth = trace->top->stamp; /* a region may be the first to ask for it */
    storage->read_only = real->storage->read_only;
    seen->weak = real->weak;
    seen->unversioned = real->unversioned;
    seen->is_view = real->is_view;
    return imitate_history(seen, real) == CT_OK ? seen : NULL;
}

static bool has_slot(const ct_tensor *tensor) {
    return cti_is_float(tensor->layout.dtype) && !tensor->weak;
}

/* Its history is brought up to date outside the trace, and it gets a slot to be known by. */
static ct_status prepare_real(ct_tensor *real) {
    if (!real->storage->data || real->storage->outdated)
        return cti_refuse_leak();
    void *paused = cti_pause_tracing();
    ct_status status = cti_refresh_history(real);
    if (status == CT_OK && has_slot(real) && !cti_shared_grad_slot(real))
        status = CT_ERROR_MEMORY;
    cti_resume_tracing(paused);
    return status;
}

static ct_status fill_outsider(cti_trace *trace, cti_outsider *outsider) {
    ct_tensor *real = outsider->real;
    ct_tensor *seen = outsider->seen =
        outsider->source == CTI_CAPTURED ? real : new_stand_in(trace, real);
    outsider->start = seen ? cti_shell_of(trace, seen) : NULL;
    if (!outsider->start || (has_slot(seen) && !cti_grad_slot(seen)))
        return CT_ERROR_MEMORY;
    cti_tensor_rebind(outsider->start, seen->storage, &seen->layout);
    CTI_TRY(add_storage(trace, outsider));
    if (seen->grad_slot)
        CTI_TRY(file_under(trace, cti_slot_of(seen), outsider));
    if (seen->node)
        CTI_TRY(file_under(trace, seen->node, outsider));
    if (outsider->source == CTI_ARGUMENT)
        CTI_TRY(file_under(trace, real, outsider));
    return file_under(trace, seen, outsider);
}

static cti_outsider *add_outsider(cti_trace *trace, cti_source source, int index, ct_tensor *real) {
    if (prepare_real(real) != CT_OK)
        return NULL;
    cti_outsider *outsider = cti_pool_alloc(trace->pool, sizeof *outsider);
    if (!outsider || !cti_keep_in_trace(trace, cti_ref(real)))
        return NULL;
    *outsider = (cti_outsider){
        .source = source, .index = index, .position = trace->outsiders.count, .real = real};
    if (CTI_PUSH(trace->pool, trace->outsiders, outsider) == CT_OK &&
        fill_outsider(trace, outsider) == CT_OK)
        return outsider;
    cti_remember_failure(trace, cti_failed());
    return NULL;
}

ct_tensor *cti_add_argument(cti_trace *trace, ct_tensor *real, int position) {
    cti_outsider *outsider = cti_find_outsider(trace, real);
    if (!outsider)
        outsider = trace->pinned && trace->pinned[position]
                       ? add_outsider(trace, CTI_CAPTURED, -1, real)
                       : add_outsider(trace, CTI_ARGUMENT, position, real);
    return outsider ? outsider->seen : NULL;
}

void cti_pin_argument(cti_trace *trace, int position) {
    if (trace->pinned && !trace->pinned[position])
        trace->pinned[position] = trace->has_new_pins = true;
}

ct_status cti_capture(ct_tensor *tensor) {
    cti_trace *trace = cti_current_trace;
    if (!trace || tensor->birth >= trace->family->first_stamp || !tensor->storage || tensor->weak)
        return CT_OK;
    const cti_outsider *known = cti_find_outsider(trace, tensor);
    if (known && known->seen == tensor)
        return CT_OK;
    if (known)
        cti_pin_argument(trace, known->index);
    return add_outsider(trace, CTI_CAPTURED, -1, tensor) ? CT_OK : cti_failed();
}

cti_symbol *cti_capture_storage(cti_trace *trace, ct_tensor *tensor) {
    void *paused = cti_pause_tracing();
    ct_tensor *holder = cti_tensor_over(tensor->storage, &tensor->layout);
    cti_resume_tracing(paused);
    const cti_outsider *outsider = holder ? add_outsider(trace, CTI_CAPTURED, -1, holder) : NULL;
    cti_unref(holder);
    return outsider ? trace->inputs.items[outsider->input]->symbol : NULL;
}

bool cti_trace_whole_storage(ct_tensor *tensor) {
    cti_trace *trace = cti_current_trace;
    cti_symbol *symbol = cti_capture(tensor) == CT_OK ? cti_symbol_of(trace, tensor) : NULL;
    if (!symbol)
        cti_remember_failure(trace, cti_failed());
    const cti_outsider *outsider = symbol && symbol->input && symbol->input->outsider >= 0
                                       ? trace->outsiders.items[symbol->input->outsider]
                                       : NULL;
    if (outsider && outsider->source == CTI_ARGUMENT)
        cti_pin_argument(trace, outsider->index);
    return trace->has_new_pins;
}

/* ---- Gradients ---- */

void cti_trace_flag_setting(ct_tensor *tensor) {
    cti_trace *trace = cti_current_trace;
    cti_outsider *outsider = cti_find_outsider(trace, tensor);
    if (outsider && !trace->level->outer && !trace->inputs.items[outsider->input]->is_read)
        outsider->sets_flag_first = true;
}

/* At its first use, an outsider's `.grad` becomes an input, unless that use replaces it for good.
 */
static ct_status meet_grad(cti_trace *trace, cti_node *slot, bool is_replaced) {
    cti_outsider *outsider = cti_find_outsider(trace, slot);
    if (!outsider || outsider->grad_use != CTI_UNUSED)
        return CT_OK;
    if (outsider->source == CTI_CAPTURED)
        CTI_TRY(cti_journal_at(trace, trace->top, (cti_cell){CTI_CELL_GRAD, slot}));
    if (is_replaced && !trace->level->outer) {
        outsider->grad_use = CTI_OVERWRITTEN;
        return CT_OK;
    }
    ct_tensor *real = outsider->real->grad_slot ? cti_slot_of(outsider->real)->grad : NULL;
    if (real) {
        const cti_outsider *grad = add_outsider(trace, CTI_GRADIENT_OF, outsider->position, real);
        if (!grad)
            return cti_failed();
        outsider->first_grad = grad->seen;
        cti_replace_grad(slot, grad->seen);
    }
    outsider->grad_use = real ? CTI_WAS_SET : CTI_WAS_NONE;
    return CT_OK;
}

ct_status cti_trace_slot_read(cti_node *slot) {
    return meet_grad(cti_current_trace, slot, false);
}

ct_status cti_trace_slot_change(cti_node *slot) {
    CTI_TRY(meet_grad(cti_current_trace, slot, true));
    return cti_journal(cti_current_trace, (cti_cell){CTI_CELL_GRAD, slot});
}

ct_status cti_trace_grad_owner(ct_tensor *tensor) {
    CTI_TRY(cti_capture(tensor));
    const cti_node *node = cti_node_of(tensor);
    if (node && cti_is_meeting(node) && node->may_be_leaf)
        return cti_fail(CT_ERROR_COMPILE,
                        "grad: which leaf this tensor is depends on a tensor condition or a loop; "
                        "use the leaf's own .grad, or use autograd.grad");
    return CT_OK;
}

static ct_status read_grad(ct_tensor *tensor) {
    CTI_TRY(cti_trace_grad_owner(tensor));
    return tensor->grad_slot ? cti_trace_slot_read(cti_slot_of(tensor)) : CT_OK;
}

void cti_trace_grad_read(ct_tensor *tensor) {
    cti_trace_outcome(read_grad(tensor));
}

ct_status cti_trace_require_grad(ct_tensor *tensor) {
    CTI_TRY(read_grad(tensor));
    const cti_node *slot = cti_slot_of(tensor);
    if (!slot || !slot->grad)
        return CT_OK;
    return cti_trace_check(cti_current_trace, slot->defined, CT_ERROR_COMPILE,
                           "grad: a compiled function read a .grad that is None on the path taken "
                           "but not on others; leave such gradients to an optimizer, or use "
                           "cotan.grad, which gives zeros");
}
