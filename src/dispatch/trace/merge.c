#include "dispatch/trace/merge.h"

#include "dispatch/history.h"

ct_status cti_hold(cti_trace *trace, ct_tensor *tensor, cti_held *held) {
    *held = (cti_held){.tensor = tensor, .defined = tensor ? CTI_ALWAYS : CTI_NEVER};
    if (!tensor)
        return CT_OK;
    CTI_TRY(cti_capture(tensor));
    CTI_TRY(cti_refresh_history(tensor));
    held->symbol = cti_symbol_of(trace, tensor);
    if (!held->symbol)
        return cti_failed();
    held->value = held->symbol->value;
    held->shell = cti_shell_of(trace, tensor);
    if (!held->shell)
        return CT_ERROR_MEMORY;
    held->shell->untracked = tensor->untracked;
    held->shell->unversioned = tensor->unversioned;
    return CT_OK;
}

ct_status cti_hold_cell(cti_trace *trace, cti_cell cell, cti_held *held) {
    if (cell.kind == CTI_CELL_VALUE) {
        cti_symbol *symbol = cell.subject;
        *held = (cti_held){.symbol = symbol, .value = symbol->value};
        return CT_OK;
    }
    if (cell.kind == CTI_CELL_HISTORY) {
        ct_tensor *tensor = cell.subject;
        *held = (cti_held){.shell = cti_shell_of(trace, tensor)};
        return held->shell ? CT_OK : CT_ERROR_MEMORY;
    }
    const cti_node *slot = cell.subject;
    CTI_TRY(cti_hold(trace, slot->grad, held));
    held->defined = slot->grad ? slot->defined : CTI_NEVER;
    return CT_OK;
}

ct_status cti_set_cell(cti_trace *trace, cti_cell cell, cti_ssa *value, ct_tensor *tensor,
                       cti_flag defined) {
    if (cell.kind == CTI_CELL_VALUE)
        return cti_set_value(trace, cell.subject, value);
    CTI_TRY(cti_journal(trace, cell));
    if (cell.kind == CTI_CELL_HISTORY) {
        ct_tensor *root = cell.subject;
        cti_node *node = tensor->node ? cti_node_ref(cti_node_of(tensor)) : NULL;
        cti_set_history(root, node, tensor->node_output);
        root->epoch += !root->base;
        return CT_OK;
    }
    cti_node *slot = cell.subject;
    cti_replace_grad(slot, defined == CTI_NEVER ? NULL : tensor);
    slot->defined = slot->grad ? defined : CTI_ALWAYS;
    return CT_OK;
}

ct_status cti_check_alike(const cti_layout *a, const cti_layout *b) {
    if (a->dtype == b->dtype && cti_same_shape(a, b))
        return CT_OK;
    return cti_fail(CT_ERROR_COMPILE,
                    "a tensor is %s %s on one path and %s %s on another, but a graph's shapes and "
                    "dtypes cannot depend on data",
                    ct_dtype_name(a->dtype), cti_shape_text(a->rank, a->shape).text,
                    ct_dtype_name(b->dtype), cti_shape_text(b->rank, b->shape).text);
}

ct_status cti_merge_device(int *device, const ct_tensor *other) {
    if (*device != other->device && (other->layout.rank > 0 || (*device && other->device)))
        return cti_fail(CT_ERROR_COMPILE,
                        "a tensor is on %s on one path and on %s on another, but a graph's devices "
                        "cannot depend on data",
                        cti_devices[*device]->name, cti_devices[other->device]->name);
    *device = *device ? *device : other->device;
    return CT_OK;
}

ct_status cti_check_history_merges(const cti_held *a, const cti_held *b) {
    const cti_node *first = cti_held_node(a), *second = cti_held_node(b);
    if (first == second ||
        ((!first || first->kind != CTI_NODE_LEAF) && (!second || second->kind != CTI_NODE_LEAF)))
        return CT_OK;
    return cti_fail(CT_ERROR_COMPILE,
                    "whether a tensor is a leaf that requires grad cannot change under a tensor "
                    "condition; change it before, or use detach().requires_grad_()");
}

ct_status cti_whole_value(cti_trace *trace, const cti_held *held, const cti_layout *layout,
                          int device, bool as_zeros, cti_ssa **value) {
    *value = NULL;
    if (held->value == &cti_stale || (!held->value && !as_zeros))
        return CT_OK;
    const cti_layout *own = held->value ? &held->shell->layout : NULL;
    *value = own ? cti_reach(trace, held->value) : cti_emit_zeros(trace, layout, device);
    if (own && *value &&
        !(cti_covers(own, *value) && cti_same_strides(own, layout) && (*value)->device == device))
        *value = cti_emit_map(trace, "copy", CTI_NO_OPCODE, &(cti_operand){*value, own}, 1, layout,
                              device);
    return *value ? CT_OK : cti_failed();
}

cti_ssa *cti_condition_value(cti_trace *trace, ct_tensor *condition) {
    if (cti_check_tensor("condition", condition) != CT_OK || cti_capture(condition) != CT_OK)
        return NULL;
    if (condition->numel != 1)
        return cti_fail_null(CT_ERROR_SHAPE, "a condition must have one element, but it is %s",
                             CTI_SHAPE(condition));
    cti_symbol *symbol = cti_symbol_of(trace, condition);
    cti_ssa *value = symbol ? cti_reach(trace, cti_read_symbol(trace, symbol)) : NULL;
    if (!value || (value->dtype == CT_BOOL && value->count == 1 && value->device == CTI_CPU))
        return value;
    cti_layout element = {.dtype = value->dtype, .offset = condition->layout.offset};
    return cti_emit_map(trace, "copy", CTI_NO_OPCODE, &(cti_operand){value, &element}, 1,
                        &(cti_layout){.dtype = CT_BOOL}, CTI_CPU);
}

cti_node *cti_meeting_node(cti_node_kind kind, ct_tensor *first, ct_tensor *second) {
    int count = kind == CTI_NODE_EXIT ? 1 : 2;
    cti_node *node = cti_node_new(kind, count, count, 0);
    ct_tensor *shells[] = {first, second};
    for (int i = 0; node && i < count; i++) {
        if (!shells[i] || !shells[i]->node)
            continue;
        node->values[i].tensor = cti_ref(shells[i]);
        node->may_be_leaf |= cti_may_be_leaf(cti_node_of(shells[i]));
    }
    return node;
}
