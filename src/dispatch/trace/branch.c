/* Traces an `if`: each side starts from the same state, and what they leave is merged. */
#include "dispatch/history.h"
#include "dispatch/trace/merge.h"

struct cti_branch {
    cti_trace *trace;
    cti_statement *statement;
    cti_flag condition;
    cti_level *sides[2];
    bool merges_gradients;
};

/* A cell that either side changed, or one of the caller's variables, which has no subject. */
typedef struct pair {
    cti_cell cell;
    cti_held held[2];
} pair;

typedef CTI_LIST(pair) pair_list;

static cti_branch *begin(cti_trace *trace, cti_ssa *condition, cti_flag flag) {
    cti_branch *branch = condition ? cti_pool_alloc(trace->pool, sizeof *branch) : NULL;
    cti_statement *statement = branch ? cti_new_statement(trace->graph, CTI_DO_IF) : NULL;
    if (!statement || cti_add_operand(trace->graph, statement, condition, NULL) != CT_OK)
        return NULL;
    *branch = (cti_branch){.trace = trace, .statement = statement, .condition = flag};
    cti_level *outer = trace->level;
    /* Both are made now, so that going on to the false side cannot fail. */
    for (int side = 1; side >= 0; side--) {
        trace->level = outer;
        branch->sides[side] = cti_open_level(trace, statement, side);
        if (!branch->sides[side])
            return NULL;
    }
    return branch;
}

cti_branch *cti_if_flag(cti_flag flag) {
    return begin(cti_current_trace, cti_flag_value(cti_current_trace, flag), flag);
}

cti_branch *cti_if_begin(ct_tensor *condition) {
    cti_trace *trace = cti_current_trace;
    if (!trace)
        return cti_fail_null(CT_ERROR_STATE, "nothing is being traced");
    cti_ssa *value = cti_condition_value(trace, condition);
    return value ? begin(trace, value, cti_flag_of(trace, value)) : NULL;
}

void cti_if_else(cti_branch *branch) {
    cti_set_undone(branch->sides[0], true);
    branch->trace->level = branch->sides[1];
    cti_stamp_level(branch->trace); /* so that what the true side made counts as from before */
}

void cti_if_abandon(cti_branch *branch) {
    for (int side = 0; side < 2; side++)
        cti_set_undone(branch->sides[side], true);
    branch->trace->level = branch->sides[0]->outer;
}

static ct_status list_pairs(const cti_branch *branch, int variable_count, pair_list *pairs) {
    cti_trace *trace = branch->trace;
    for (int i = 0; i < variable_count; i++)
        CTI_TRY(CTI_PUSH(trace->pool, *pairs, (pair){0}));
    for (int side = 0; side < 2; side++) {
        const cti_level *level = branch->sides[side];
        for (int i = 0; i < level->changes.count; i++) {
            cti_cell cell = level->changes.items[i].cell;
            if (cell.kind != CTI_CELL_DERIVED &&
                (side == 0 || !cti_is_journaled(trace, branch->sides[0], cell)))
                CTI_TRY(CTI_PUSH(trace->pool, *pairs, (pair){.cell = cell}));
        }
    }
    return CT_OK;
}

static ct_status hold_side(const cti_branch *branch, int side, ct_tensor *const *variables,
                           const pair_list *pairs) {
    cti_trace *trace = branch->trace;
    cti_set_undone(branch->sides[!side], true);
    cti_set_undone(branch->sides[side], false);
    trace->level = branch->sides[side];
    for (int i = 0; i < pairs->count; i++) {
        pair *both = &pairs->items[i];
        CTI_TRY(both->cell.subject ? cti_hold_cell(trace, both->cell, &both->held[side])
                                   : cti_hold(trace, variables[i], &both->held[side]));
    }
    return CT_OK;
}

static cti_ssa *add_result(const cti_branch *branch, const cti_ssa *like,
                           cti_ssa *const yields[2]) {
    cti_trace *trace = branch->trace;
    for (int side = 0; side < 2; side++)
        if (CTI_PUSH(trace->pool, branch->sides[side]->region->yields, yields[side]) != CT_OK)
            return NULL;
    cti_ssa *result = cti_add_result(trace->graph, branch->sides[0]->outer->region,
                                     branch->statement, like, NULL, NULL);
    /* A backward pass can read it there. A count of trips has to be 0 on the other side. */
    for (int side = 0; side < 2 && cti_value_bytes(like) > sizeof(int64_t); side++)
        if (yields[side] && yields[side]->region == branch->sides[side]->region &&
            !yields[side]->lifted)
            yields[side]->lifted = result;
    return result;
}

/* Gives `merged` the history of whichever side ran. */
static ct_status merge_histories(const cti_branch *branch, const pair *both, ct_tensor *merged) {
    cti_trace *trace = branch->trace;
    if (!cti_held_node(&both->held[0]) && !cti_held_node(&both->held[1]))
        return CT_OK;
    cti_ssa *numbers[2];
    for (int side = 0; side < 2; side++) {
        trace->level = branch->sides[side];
        numbers[side] = cti_history_number(trace, cti_held_node(&both->held[side]));
    }
    trace->level = branch->sides[0]->outer;
    cti_ssa *number = numbers[0] && numbers[1] ? add_result(branch, numbers[0], numbers) : NULL;
    cti_node *node =
        number ? cti_meeting_node(CTI_NODE_CHOICE, both->held[0].shell, both->held[1].shell) : NULL;
    if (!node)
        return CT_ERROR_MEMORY;
    node->condition = branch->condition;
    node->history_number = number;
    cti_set_history(merged, node, 0);
    return CT_OK;
}

static cti_ssa *merge_values(const cti_branch *branch, const pair *both, const cti_layout *layout,
                             int device) {
    cti_trace *trace = branch->trace;
    if (both->held[0].value == &cti_stale || both->held[1].value == &cti_stale)
        return &cti_stale;
    bool as_zeros = branch->merges_gradients || both->cell.subject;
    cti_ssa *yields[2];
    ct_status status = CT_OK;
    for (int side = 0; side < 2 && status == CT_OK; side++) {
        trace->level = branch->sides[side];
        status = cti_whole_value(trace, &both->held[side], layout, device, as_zeros, &yields[side]);
    }
    trace->level = branch->sides[0]->outer;
    cti_ssa type = cti_type_of(layout, device);
    return status == CT_OK ? add_result(branch, &type, yields) : NULL;
}

static ct_status describe_memory(cti_trace *trace, const pair *both, ct_tensor *merged) {
    cti_symbol *symbol = cti_symbol_of(trace, merged);
    for (const cti_held *held = both->held; held < both->held + 2; held++) {
        if (!held->tensor)
            continue;
        symbol->has_unknown_strides |= !cti_same_strides(&held->shell->layout, &merged->layout);
        merged->untracked |= held->shell->untracked;
        merged->unversioned |= held->shell->unversioned;
        CTI_TRY(cti_link_aliases(trace, symbol, held->symbol));
    }
    return CT_OK;
}

/* A new tensor as a reference, or one of the two, borrowed. */
static ct_tensor *merge_tensors(const cti_branch *branch, const pair *both) {
    const cti_held *first = &both->held[!both->held[0].tensor];
    const cti_held *last = &both->held[both->held[1].tensor != NULL];
    if (!first->tensor || !last->tensor)
        return cti_fail_null(CT_ERROR_VALUE, "a variable has a tensor on neither path");
    bool needs_zeros = first == last && (branch->merges_gradients || both->cell.subject);
    /* A tensor from before needs no copy: what the sides did to it is merged as cells. */
    if (first->tensor == last->tensor && !needs_zeros &&
        first->tensor->birth < branch->sides[0]->stamp)
        return first->tensor;
    int device = first->shell->device;
    if (cti_check_alike(&first->shell->layout, &last->shell->layout) != CT_OK ||
        cti_merge_device(&device, last->shell) != CT_OK)
        return NULL;
    cti_layout layout;
    cti_layout_like(&layout, first->shell->layout.dtype, &first->shell->layout);
    ct_tensor *merged =
        cti_tensor_of(branch->trace, merge_values(branch, both, &layout, device), &layout, device);
    if (!merged)
        return NULL;
    if (first->tensor->weak && last->tensor->weak)
        cti_make_weak(merged);
    if (merge_histories(branch, both, merged) == CT_OK &&
        (branch->merges_gradients || describe_memory(branch->trace, both, merged) == CT_OK))
        return merged;
    cti_unref(merged);
    return NULL;
}

/* A reference that no scope owns. */
static ct_tensor *merged_reference(const cti_branch *branch, const pair *both) {
    ct_tensor *merged = merge_tensors(branch, both);
    bool is_old = merged && (merged == both->held[0].tensor || merged == both->held[1].tensor);
    return is_old ? cti_ref(merged) : merged;
}

static ct_status merge_storage(const cti_branch *branch, const pair *both) {
    cti_ssa *yields[] = {both->held[0].value, both->held[1].value}, *value = yields[0];
    if (yields[1] == &cti_stale)
        value = &cti_stale;
    else if (yields[0] != yields[1] && value != &cti_stale)
        value = add_result(branch, &both->held[0].symbol->type, yields);
    if (!value && yields[0] != yields[1])
        return CT_ERROR_MEMORY;
    return cti_set_cell(branch->trace, both->cell, value, NULL, CTI_ALWAYS);
}

static ct_status merge_cell(const cti_branch *branch, const pair *both) {
    cti_trace *trace = branch->trace;
    const cti_held *held = both->held;
    if (both->cell.kind == CTI_CELL_VALUE)
        return merge_storage(branch, both);
    if (both->cell.kind == CTI_CELL_HISTORY) {
        if (cti_held_node(&held[0]) == cti_held_node(&held[1]) &&
            held[0].shell->node_output == held[1].shell->node_output)
            return cti_set_cell(trace, both->cell, NULL, held[0].shell, CTI_ALWAYS);
        CTI_TRY(cti_check_history_merges(&held[0], &held[1]));
        ct_tensor *shell = cti_shell(trace, &held[0].shell->layout, held[0].shell->device, NULL, 0);
        CTI_TRY(shell ? merge_histories(branch, both, shell) : CT_ERROR_MEMORY);
        return cti_set_cell(trace, both->cell, NULL, shell, CTI_ALWAYS);
    }
    cti_flag defined = cti_flag_choose(trace, branch->condition, held[0].defined, held[1].defined);
    ct_tensor *grad = defined == CTI_NEVER ? NULL : merged_reference(branch, both);
    ct_status status = grad || defined == CTI_NEVER
                           ? cti_set_cell(trace, both->cell, NULL, grad, defined)
                           : cti_failed();
    cti_unref(grad);
    return status;
}

static ct_status merge_all(cti_branch *branch, ct_tensor *const *if_true,
                           ct_tensor *const *if_false, int count, ct_tensor **results) {
    pair_list pairs = {0};
    CTI_TRY(list_pairs(branch, count, &pairs));
    CTI_TRY(hold_side(branch, 1, if_false, &pairs));
    CTI_TRY(hold_side(branch, 0, if_true, &pairs));
    cti_if_abandon(branch);
    for (int i = 0; i < count; i++) {
        results[i] = merged_reference(branch, &pairs.items[i]);
        if (!results[i])
            return cti_failed();
    }
    ct_status status = CT_OK;
    for (int i = 0; i < pairs.count && status == CT_OK; i++)
        status = pairs.items[i].cell.subject ? merge_cell(branch, &pairs.items[i]) : CT_OK;
    cti_remember_failure(branch->trace, status); /* some cells may have merged */
    return status;
}

ct_status cti_if_end(cti_branch *branch, ct_tensor *const *if_true, ct_tensor *const *if_false,
                     int count, ct_tensor **results) {
    for (int i = 0; i < count; i++)
        results[i] = NULL;
    ct_status status = merge_all(branch, if_true, if_false, count, results);
    cti_if_abandon(branch);
    for (int i = 0; i < count && status != CT_OK; i++) {
        cti_unref(results[i]);
        results[i] = NULL;
    }
    CTI_TRY(status);
    cti_append_statement(branch->trace->level->region, branch->statement);
    branch->sides[0]->is_placed = branch->sides[1]->is_placed = true;
    return CT_OK;
}

ct_status cti_if_end_gradients(cti_branch *branch, ct_tensor *const *if_true,
                               ct_tensor *const *if_false, int count, ct_tensor **results) {
    branch->merges_gradients = true;
    return cti_if_end(branch, if_true, if_false, count, results);
}
