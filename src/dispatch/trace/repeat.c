/* Traces a `while`. What the body changes is not known beforehand, so it is traced again until a
 * pass carries everything that it changed. */
#include "dispatch/history.h"
#include "dispatch/trace/cycle.h"

enum { MOST_PASSES = 100 };

/* One thing that is carried: a cell, or a variable of the caller's, which has no subject. */
typedef struct item {
    cti_cell cell;
    /* What the passes so far have shown. */
    const cti_layout *layout;
    int device;
    bool has_history, may_be_leaf, is_weak, is_stale, is_untracked;
    bool has_unknown_strides;
    bool is_shared;                 /* it may be the memory of the other shared ones */
    CTI_LIST(cti_symbol *) aliases; /* from before the loop */
    /* In the open pass. */
    cti_held initial, next;
    int position, flag_position;
    cti_carry *carry;
} item;

typedef CTI_LIST(item *) item_list;

struct cti_repeat {
    cti_trace *trace;
    cti_ssa *condition;
    cti_cycle *cycle; /* of the open pass */
    item_list variables, cells;
    cti_table cell_items;
    uint32_t stamp; /* of the first pass; what the caller makes for later ones is not the user's */
    int passes;
    int first_symbol;     /* that the pass made */
    int count;            /* of the variables in this pass */
    int64_t overwrites;   /* before this pass */
    bool has_learned;     /* something that the pass needed to know */
    bool has_new_aliases; /* which it needed to know only if it wrote in place */
};

cti_repeat *cti_while_begin(ct_tensor *condition) {
    cti_trace *trace = cti_current_trace;
    if (!trace)
        return cti_fail_null(CT_ERROR_STATE, "nothing is being traced");
    cti_ssa *value = cti_condition_value(trace, condition);
    cti_repeat *repeat = value ? cti_pool_alloc(trace->pool, sizeof *repeat) : NULL;
    if (repeat)
        *repeat = (cti_repeat){.trace = trace, .condition = value};
    return repeat;
}

static int item_count(const cti_repeat *repeat) {
    return repeat->count + repeat->cells.count;
}

static item *item_at(const cti_repeat *repeat, int i) {
    return i < repeat->count ? repeat->variables.items[i] : repeat->cells.items[i - repeat->count];
}

static bool is_tensor(const item *it) {
    return !it->cell.subject || it->cell.kind == CTI_CELL_GRAD;
}

static void learn(bool *news, bool *fact, bool is_true) {
    *news |= is_true && !*fact;
    *fact |= is_true;
}

static ct_status set_layout(cti_repeat *repeat, item *it, const ct_tensor *like) {
    cti_layout dense;
    cti_layout_like(&dense, like->layout.dtype, &like->layout);
    it->device = like->device;
    it->layout = cti_intern_layout(repeat->trace->graph, &dense);
    return it->layout ? CT_OK : CT_ERROR_MEMORY;
}

/* Learns from a state that the item has at the start or the end of a trip. */
static void learn_state(cti_repeat *repeat, item *it, const cti_held *held) {
    const cti_node *node = cti_held_node(held);
    learn(&repeat->has_learned, &it->has_history, node != NULL);
    learn(&repeat->has_learned, &it->may_be_leaf, cti_may_be_leaf(node));
    learn(&repeat->has_learned, &it->is_stale, held->value == &cti_stale);
    if (!held->tensor)
        return;
    learn(&repeat->has_new_aliases, &it->is_untracked, held->shell->untracked);
    learn(&repeat->has_new_aliases, &it->has_unknown_strides,
          !cti_same_strides(&held->shell->layout, it->layout));
}

/* ---- Starting a pass ---- */

static ct_status link_item(cti_repeat *repeat, const item *it, cti_symbol *symbol,
                           cti_symbol **last_shared) {
    cti_trace *trace = repeat->trace;
    symbol->has_unknown_strides = it->has_unknown_strides;
    CTI_TRY(cti_link_aliases(trace, symbol, it->initial.symbol));
    for (int i = 0; i < it->aliases.count; i++)
        CTI_TRY(cti_link_pair(trace, symbol, it->aliases.items[i]));
    if (!it->is_shared)
        return CT_OK;
    CTI_TRY(cti_link_aliases(trace, symbol, *last_shared));
    *last_shared = symbol;
    return CT_OK;
}

/* Makes the item's state the carried one: that in the body, or that after the loop. A variable's
 * tensor is stored in `made`. */
static ct_status present(cti_repeat *repeat, const item *it, bool is_after, ct_tensor **made,
                         cti_symbol **last_shared) {
    cti_trace *trace = repeat->trace;
    cti_ssa *(*carried)(const cti_cycle *, int) = is_after ? cti_carried_result : cti_carried_param;
    if (it->cell.subject && it->cell.kind == CTI_CELL_HISTORY) {
        ct_tensor *shell = cti_shell(trace, it->layout, it->device,
                                     is_after ? it->carry->exit : it->carry->node, 0);
        return shell ? cti_set_cell(trace, it->cell, NULL, shell, CTI_ALWAYS) : CT_ERROR_MEMORY;
    }
    cti_ssa *value = it->is_stale ? &cti_stale : carried(repeat->cycle, it->position);
    if (!is_tensor(it))
        return cti_set_cell(trace, it->cell, value, NULL, CTI_ALWAYS);
    ct_tensor *tensor =
        cti_carried_tensor(trace, value, it->layout, it->device, it->carry, is_after);
    if (!tensor)
        return CT_ERROR_MEMORY;
    tensor->untracked = it->is_untracked;
    if (it->is_weak)
        cti_make_weak(tensor);
    ct_status status = link_item(repeat, it, cti_symbol_of(trace, tensor), last_shared);
    if (made) {
        *made = tensor;
        return status;
    }
    bool is_always =
        is_after && it->initial.defined == CTI_ALWAYS && it->next.defined == CTI_ALWAYS;
    if (status == CT_OK)
        status = cti_set_cell(
            trace, it->cell, NULL, tensor,
            is_always ? CTI_ALWAYS : cti_flag_of(trace, carried(repeat->cycle, it->flag_position)));
    cti_unref(tensor);
    return status;
}

static ct_status present_all(cti_repeat *repeat, bool is_after, ct_tensor **made) {
    cti_symbol *last_shared = NULL;
    ct_status status = CT_OK;
    for (int i = 0; i < item_count(repeat) && status == CT_OK; i++)
        status = present(repeat, item_at(repeat, i), is_after, i < repeat->count ? &made[i] : NULL,
                         &last_shared);
    for (int i = 0; i < repeat->count && status != CT_OK; i++) {
        cti_unref(made[i]);
        made[i] = NULL;
    }
    return status;
}

static ct_status carry_item(cti_repeat *repeat, item *it) {
    cti_trace *trace = repeat->trace;
    cti_cycle *cycle = repeat->cycle;
    learn_state(repeat, it, &it->initial);
    it->position = it->flag_position = 0;
    if (is_tensor(it))
        it->position =
            cti_carry_held(trace, cycle, &it->initial, it->layout, it->device, it->cell.subject);
    else if (it->cell.kind == CTI_CELL_VALUE && !it->is_stale)
        it->position = cti_carry_value(trace, cycle, &it->initial.symbol->type, it->initial.value);
    if (it->cell.subject && it->cell.kind == CTI_CELL_GRAD)
        it->flag_position = cti_carry_flag(trace, cycle, it->initial.defined);
    bool has_history = it->has_history || (it->cell.subject && it->cell.kind == CTI_CELL_HISTORY);
    it->carry = has_history
                    ? cti_carry_history(trace, cycle, it->initial.shell, it->layout, it->device)
                    : NULL;
    if (it->position < 0 || it->flag_position < 0 || (has_history && !it->carry))
        return cti_failed();
    if (it->carry)
        it->carry->node->may_be_leaf = it->may_be_leaf;
    return CT_OK;
}

static ct_status meet_variable(cti_repeat *repeat, int i, ct_tensor *initial, ct_tensor *like) {
    cti_trace *trace = repeat->trace;
    if (i == repeat->variables.count) {
        item *fresh = cti_pool_alloc(trace->pool, sizeof *fresh);
        CTI_TRY(fresh ? CTI_PUSH(trace->pool, repeat->variables, fresh) : CT_ERROR_MEMORY);
    }
    item *it = repeat->variables.items[i];
    if (initial)
        CTI_TRY(cti_check_alike(&initial->layout, &like->layout));
    if (!it->layout || it->layout->dtype != like->layout.dtype ||
        !cti_same_shape(it->layout, &like->layout)) {
        *it = (item){0};
        CTI_TRY(set_layout(repeat, it, initial ? initial : like));
    }
    CTI_TRY(cti_merge_device(&it->device, like));
    CTI_TRY(initial ? cti_merge_device(&it->device, initial) : CT_OK);
    it->has_history |= like->node != NULL;
    it->is_weak = like->weak && (!initial || initial->weak);
    return cti_hold(trace, initial, &it->initial);
}

static ct_status start_pass(cti_repeat *repeat, ct_tensor **carried) {
    for (int i = 0; i < item_count(repeat); i++)
        CTI_TRY(carry_item(repeat, item_at(repeat, i)));
    repeat->overwrites = repeat->trace->overwrites;
    repeat->has_learned = repeat->has_new_aliases = false;
    return present_all(repeat, false, carried);
}

static void drop_pass(cti_repeat *repeat) {
    cti_cycle *cycle = repeat->cycle;
    repeat->cycle = NULL;
    if (!cycle || cycle->level->is_placed)
        return;
    cti_leave_cycle(repeat->trace, cycle);
    const cti_family *family = repeat->trace->family;
    for (int i = repeat->first_symbol; i < family->own_symbols.count; i++)
        family->own_symbols.items[i]->is_discarded |=
            family->own_symbols.items[i]->storage->birth >= cycle->level->stamp;
}

ct_status cti_while_pass(cti_repeat *repeat, ct_tensor *const *initial, ct_tensor *const *likes,
                         int count, ct_tensor **carried) {
    cti_trace *trace = repeat->trace;
    for (int i = 0; i < count; i++)
        carried[i] = NULL;
    if (repeat->passes == MOST_PASSES)
        return cti_fail(CT_ERROR_COMPILE,
                        "the loop's body changes other tensors each time that it is "
                        "traced; make what it writes before the loop");
    for (int i = 0; i < count; i++)
        CTI_TRY(meet_variable(repeat, i, initial[i], likes[i]));
    repeat->count = count;
    for (int i = 0; i < repeat->cells.count; i++)
        CTI_TRY(
            cti_hold_cell(trace, repeat->cells.items[i]->cell, &repeat->cells.items[i]->initial));
    repeat->first_symbol = trace->family->own_symbols.count;
    repeat->cycle = cti_open_cycle(trace, repeat->condition, NULL);
    if (repeat->passes++ == 0)
        repeat->stamp = trace->stamp;
    ct_status status = repeat->cycle ? start_pass(repeat, carried) : cti_failed();
    if (status != CT_OK)
        drop_pass(repeat);
    return status;
}

/* ---- Ending a pass ---- */

static ct_status learn_cell(cti_repeat *repeat, const cti_change *change) {
    cti_trace *trace = repeat->trace;
    const uintptr_t key[] = {(uintptr_t)change->cell.subject, change->cell.kind};
    if (!cti_has_changed(change) || cti_table_find(&repeat->cell_items, key, sizeof key))
        return CT_OK;
    item *it = cti_pool_alloc(trace->pool, sizeof *it);
    if (!it)
        return CT_ERROR_MEMORY;
    it->cell = change->cell;
    CTI_TRY(cti_hold_cell(trace, it->cell, &it->next));
    if (it->cell.kind == CTI_CELL_HISTORY) {
        CTI_TRY(cti_check_history_merges(&it->next, &(cti_held){.shell = change->tensor}));
        it->layout = cti_intern_layout(trace->graph, &it->next.shell->layout);
        it->device = it->next.shell->device;
    } else if (it->cell.kind == CTI_CELL_GRAD) {
        CTI_TRY(set_layout(repeat, it, it->next.shell ? it->next.shell : change->tensor));
    }
    void **slot = cti_table_slot(trace->pool, &repeat->cell_items, key, sizeof key);
    if (!slot || (it->cell.kind != CTI_CELL_VALUE && !it->layout))
        return CT_ERROR_MEMORY;
    CTI_TRY(CTI_PUSH(trace->pool, repeat->cells, it));
    *slot = it;
    learn_state(repeat, it, &it->next);
    repeat->has_learned = true;
    return CT_OK;
}

static ct_status learn_cells(cti_repeat *repeat) {
    const cti_level *body = repeat->cycle->level;
    for (int i = 0; i < body->changes.count; i++) {
        cti_change change = body->changes.items[i]; /* holding a cell may move the list */
        CTI_TRY(learn_cell(repeat, &change));
    }
    return CT_OK;
}

static ct_status learn_alias(cti_repeat *repeat, item *it, cti_symbol *alias) {
    bool is_known = (alias->storage->birth >= repeat->stamp && !alias->input) ||
                    (it->initial.symbol && cti_may_alias(it->initial.symbol, alias));
    for (int i = 0; i < it->aliases.count; i++)
        is_known |= it->aliases.items[i] == alias;
    repeat->has_new_aliases |= !is_known;
    return is_known ? CT_OK : CTI_PUSH(repeat->trace->pool, it->aliases, alias);
}

static ct_status learn_aliases(cti_repeat *repeat, int position) {
    item *it = item_at(repeat, position);
    cti_symbol *symbol = it->next.symbol;
    if (!it->next.tensor || symbol->storage->read_only)
        return CT_OK;
    CTI_TRY(learn_alias(repeat, it, symbol));
    for (int i = 0; i < symbol->aliases.count; i++)
        CTI_TRY(learn_alias(repeat, it, symbol->aliases.items[i]));
    for (int i = 0; i < position; i++) {
        item *other = item_at(repeat, i);
        bool shares = other->next.tensor && cti_may_alias(symbol, other->next.symbol);
        learn(&repeat->has_new_aliases, &it->is_shared, shares);
        learn(&repeat->has_new_aliases, &other->is_shared, shares);
    }
    return CT_OK;
}

static ct_status learn_from_pass(cti_repeat *repeat, ct_tensor *const *next) {
    for (int i = 0; i < item_count(repeat); i++) {
        item *it = item_at(repeat, i);
        CTI_TRY(it->cell.subject ? cti_hold_cell(repeat->trace, it->cell, &it->next)
                                 : cti_hold(repeat->trace, next[i], &it->next));
        if (it->next.tensor) {
            int device = it->device;
            CTI_TRY(cti_check_alike(it->layout, &it->next.shell->layout));
            CTI_TRY(cti_merge_device(&it->device, it->next.shell));
            repeat->has_learned |= it->device != device;
        }
        if (it->next.tensor && it->is_weak && !it->next.tensor->weak)
            return cti_fail(CT_ERROR_COMPILE, "a carried number turns into a tensor in the loop; "
                                              "start it as a tensor");
        learn_state(repeat, it, &it->next);
        CTI_TRY(learn_aliases(repeat, i));
    }
    return learn_cells(repeat);
}

static ct_status yield_item(cti_repeat *repeat, item *it) {
    cti_trace *trace = repeat->trace;
    cti_cycle *cycle = repeat->cycle;
    if (is_tensor(it))
        CTI_TRY(cti_whole_value(trace, &it->next, it->layout, it->device, it->cell.subject,
                                cti_carried_yield(cycle, it->position)));
    else if (it->position > 0)
        *cti_carried_yield(cycle, it->position) = it->next.value;
    if (it->flag_position > 0) {
        cti_ssa *defined = cti_flag_value(trace, it->next.defined);
        if (!defined)
            return cti_failed();
        *cti_carried_yield(cycle, it->flag_position) = defined;
    }
    return it->carry ? cti_yield_history(trace, cycle, it->carry, it->next.shell) : CT_OK;
}

static ct_status keep_pass(cti_repeat *repeat, cti_ssa *condition, ct_tensor **results) {
    *cti_carried_yield(repeat->cycle, 0) = condition;
    for (int i = 0; i < item_count(repeat); i++)
        CTI_TRY(yield_item(repeat, item_at(repeat, i)));
    CTI_TRY(cti_place_cycle(repeat->trace, repeat->cycle));
    ct_status status = present_all(repeat, true, results);
    cti_remember_failure(repeat->trace, status); /* some cells may have been set */
    return status;
}

ct_status cti_while_end_pass(cti_repeat *repeat, ct_tensor *condition, ct_tensor *const *next,
                             ct_tensor **results, bool *is_kept) {
    for (int i = 0; i < repeat->count; i++)
        results[i] = NULL;
    cti_ssa *value = cti_condition_value(repeat->trace, condition);
    ct_status status = value ? learn_from_pass(repeat, next) : cti_failed();
    bool has_written = repeat->trace->overwrites != repeat->overwrites;
    *is_kept = status == CT_OK && !repeat->has_learned && !(repeat->has_new_aliases && has_written);
    if (*is_kept)
        status = keep_pass(repeat, value, results);
    drop_pass(repeat);
    return status;
}

void cti_while_undo_pass(cti_repeat *repeat) {
    if (repeat->cycle)
        (void)learn_cells(repeat); /* a later pass meets the same failure */
    drop_pass(repeat);
}

void cti_while_free(cti_repeat *repeat) {
    if (repeat)
        drop_pass(repeat);
}
