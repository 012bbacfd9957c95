/* Each level notes how it changes what was there before it, so that it can be undone and merged. */
#include "dispatch/history.h"
#include "dispatch/trace/hooks.h"
#include "dispatch/trace/trace.h"

static uint32_t birth_of(cti_cell cell) {
    switch (cell.kind) {
    case CTI_CELL_VALUE: return ((cti_symbol *)cell.subject)->storage->birth;
    case CTI_CELL_GRAD: return ((cti_node *)cell.subject)->birth;
    default: return ((ct_tensor *)cell.subject)->birth;
    }
}

static ct_status record_state(cti_change *change) {
    if (change->cell.kind == CTI_CELL_VALUE) {
        change->value = ((cti_symbol *)change->cell.subject)->value;
        return CT_OK;
    }
    if (change->cell.kind == CTI_CELL_GRAD) {
        cti_node *slot = cti_node_ref(change->cell.subject);
        change->tensor = slot->grad ? cti_ref(slot->grad) : NULL;
        change->flag = slot->defined;
        return CT_OK;
    }
    ct_tensor *tensor = change->cell.subject;
    bool is_binding = change->cell.kind == CTI_CELL_BINDING;
    change->tensor = cti_tensor_over(is_binding ? tensor->storage : NULL, &tensor->layout);
    if (!change->tensor)
        return CT_ERROR_MEMORY;
    change->tensor->is_view = tensor->is_view;
    if (tensor->node && !is_binding)
        cti_set_history(change->tensor, cti_node_ref(cti_node_of(tensor)), tensor->node_output);
    cti_ref(tensor);
    return CT_OK;
}

ct_status cti_journal_at(cti_trace *trace, cti_level *level, cti_cell cell) {
    const uintptr_t key[] = {(uintptr_t)level, (uintptr_t)cell.subject, cell.kind};
    void **known = cti_table_slot(trace->pool, &trace->journaled, key, sizeof key);
    if (!known || *known)
        return known ? CT_OK : CT_ERROR_MEMORY;
    CTI_TRY(CTI_PUSH(trace->pool, level->changes, (cti_change){.cell = cell}));
    if (record_state(&level->changes.items[level->changes.count - 1]) != CT_OK) {
        level->changes.count--;
        return CT_ERROR_MEMORY;
    }
    *known = level;
    return CT_OK;
}

bool cti_is_journaled(const cti_trace *trace, const cti_level *level, cti_cell cell) {
    const uintptr_t key[] = {(uintptr_t)level, (uintptr_t)cell.subject, cell.kind};
    return cti_table_find(&trace->journaled, key, sizeof key) != NULL;
}

ct_status cti_journal(cti_trace *trace, cti_cell cell) {
    cti_level *level = trace->level;
    /* The top level is undone only so that the tensors from outside are as they were. */
    bool is_followed =
        level->outer
            ? birth_of(cell) < level->stamp ||
                  (cell.kind == CTI_CELL_VALUE && ((cti_symbol *)cell.subject)->input != NULL)
            : cell.kind != CTI_CELL_VALUE && birth_of(cell) < trace->family->first_stamp;
    return is_followed ? cti_journal_at(trace, level, cell) : CT_OK;
}

static void swap_history(ct_tensor *tensor, ct_tensor *other) {
    cti_node *node = cti_node_of(other);
    int output = other->node_output;
    other->node = tensor->node ? &cti_node_ref(cti_node_of(tensor))->attachment : NULL;
    other->node_output = tensor->node_output;
    cti_set_history(tensor, node, output);
}

static void swap_binding(ct_tensor *tensor, ct_tensor *other) {
    cti_storage *storage = cti_storage_ref(other->storage);
    cti_layout layout = other->layout;
    bool is_view = other->is_view;
    cti_tensor_rebind(other, tensor->storage, &tensor->layout);
    other->is_view = tensor->is_view;
    cti_tensor_rebind(tensor, storage, &layout);
    tensor->is_view = is_view;
    cti_storage_unref(storage);
}

static void swap(cti_change *change) {
    cti_change other = *change;
    cti_symbol *symbol = change->cell.subject;
    cti_node *slot = change->cell.subject;
    ct_tensor *tensor = change->cell.subject;
    switch (change->cell.kind) {
    case CTI_CELL_VALUE:
        change->value = symbol->value;
        symbol->value = other.value;
        break;
    case CTI_CELL_GRAD:
        change->tensor = slot->grad;
        change->flag = slot->defined;
        slot->grad = other.tensor;
        slot->defined = other.flag;
        break;
    case CTI_CELL_HISTORY:
        swap_history(tensor, change->tensor);
        tensor->epoch += !tensor->base;
        break;
    case CTI_CELL_DERIVED:
        swap_history(tensor, change->tensor);
        tensor->epoch = tensor->base ? tensor->base->epoch - 1 : tensor->epoch;
        break;
    case CTI_CELL_BINDING: swap_binding(tensor, change->tensor); break;
    }
}

void cti_set_undone(cti_level *level, bool is_undone) {
    int count = level->is_undone == is_undone ? 0 : level->changes.count;
    for (int i = 0; i < count; i++)
        swap(&level->changes.items[is_undone ? count - 1 - i : i]);
    level->is_undone = is_undone;
}

bool cti_has_changed(const cti_change *change) {
    const cti_node *slot = change->cell.subject;
    const ct_tensor *tensor = change->cell.subject;
    switch (change->cell.kind) {
    case CTI_CELL_VALUE: return change->value != ((cti_symbol *)change->cell.subject)->value;
    case CTI_CELL_GRAD:
        return slot->grad != change->tensor || (slot->grad && slot->defined != change->flag);
    case CTI_CELL_HISTORY:
        return tensor->node != change->tensor->node ||
               tensor->node_output != change->tensor->node_output;
    default: return false;
    }
}

void cti_release_changes(cti_level *level) {
    for (int i = 0; i < level->changes.count; i++) {
        const cti_change *change = &level->changes.items[i];
        cti_unref(change->tensor);
        if (change->cell.kind == CTI_CELL_GRAD)
            cti_node_unref(change->cell.subject);
        else if (change->cell.kind != CTI_CELL_VALUE)
            cti_unref(change->cell.subject);
    }
    level->changes.count = 0;
}

ct_status cti_trace_history_change(ct_tensor *tensor) {
    CTI_TRY(cti_capture(tensor));
    return cti_journal(cti_current_trace, (cti_cell){CTI_CELL_HISTORY, tensor});
}

ct_status cti_trace_rederivation(ct_tensor *view) {
    return cti_journal(cti_current_trace, (cti_cell){CTI_CELL_DERIVED, view});
}

ct_status cti_trace_binding_change(ct_tensor *tensor) {
    cti_trace *trace = cti_current_trace;
    CTI_TRY(cti_trace_own_change(tensor));
    if (trace->level->outer && tensor->birth < trace->level->stamp)
        return cti_fail(CT_ERROR_COMPILE,
                        "under a tensor condition, a tensor from outside it cannot get another "
                        "shape or other memory; use the op that returns a new tensor, or copy_");
    return cti_journal(trace, (cti_cell){CTI_CELL_BINDING, tensor});
}
