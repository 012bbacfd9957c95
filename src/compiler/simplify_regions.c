/* The simplifier's rules for branches, loops and stacks. */
#include "compiler/simplifier.h"
#include <string.h>

enum { MOST_ZEROED_BYTES = 8, MOST_GUESSES = 8 };

/* What stands for an operand or a yield that may be unspecified. That stays NULL where its content
 * is free. */
static ct_status rename_passed(cti_simplifier *s, const cti_ssa *old, const cti_ssa *like,
                               cti_ssa **value) {
    *value = NULL;
    if (!old && like->stack_depth == 0 && cti_value_bytes(like) > MOST_ZEROED_BYTES)
        return CT_OK;
    *value = old ? cti_renamed(s, old) : cti_filled_value(s, like, NULL);
    return *value ? CT_OK : cti_failed();
}

static ct_status push_yield(cti_simplifier *s, const cti_ssa *old, const cti_ssa *like) {
    cti_ssa *value;
    CTI_TRY(rename_passed(s, old, like, &value));
    return CTI_PUSH(&s->graph->pool, s->region->yields, value);
}

static ct_status rename_or_zeros(cti_simplifier *s, const cti_ssa *old, cti_ssa *value) {
    return cti_rename(s, old, value ? value : cti_filled_value(s, old, NULL));
}

static bool same_fill(cti_ssa *a, cti_ssa *b) {
    const void *first = cti_facts_of(a)->fill, *second = cti_facts_of(b)->fill;
    return first && second && memcmp(first, second, cti_itemsize(a->dtype)) == 0;
}

static int64_t constant_integer(const cti_ssa *value) {
    return cti_load_int(value->constant, value->dtype);
}

/* Where the result is kept that takes `a`, or else `b`, out of a statement. NULL on failure. */
static void **find_passed(cti_simplifier *s, const cti_statement *statement, const cti_ssa *a,
                          const cti_ssa *b) {
    const void *key[] = {statement, a, b};
    return cti_table_slot(&s->scratch, &s->passed, (const void *)key, sizeof key);
}

static ct_status add_result(cti_simplifier *s, cti_statement *statement, const cti_ssa *old) {
    cti_result result = {.value = cti_define(s, old, s->region, statement)};
    return result.value ? CTI_PUSH(&s->graph->pool, statement->results, result) : CT_ERROR_MEMORY;
}

/* ---- Branches ---- */

static ct_status inline_branch(cti_simplifier *s, const cti_statement *old, int side) {
    const cti_region *branch = old->regions[side];
    CTI_TRY(cti_simplify_statements(s, branch));
    for (int i = 0; i < old->results.count; i++) {
        const cti_ssa *result = old->results.items[i].value;
        cti_ssa *value;
        CTI_TRY(rename_passed(s, branch->yields.items[i], result, &value));
        CTI_TRY(rename_or_zeros(s, result, value));
    }
    return CT_OK;
}

static ct_status copy_branch(cti_simplifier *s, cti_statement *statement, const cti_statement *old,
                             int side) {
    cti_region *parent = s->region, *branch = cti_new_region(s->graph, parent, statement);
    cti_facts *condition = cti_facts_of(statement->operands.items[0].value);
    if (!branch || !(condition->known = cti_constant(s, CT_BOOL, 1, &(bool){side == 0})))
        return cti_failed();
    s->region = statement->regions[side] = branch;
    CTI_TRY(cti_simplify_statements(s, old->regions[side]));
    for (int i = 0; i < old->results.count; i++)
        CTI_TRY(push_yield(s, old->regions[side]->yields.items[i], old->results.items[i].value));
    condition->known = NULL;
    s->region = parent;
    return CT_OK;
}

static bool is_made_before(const cti_ssa *value, const cti_statement *statement) {
    return !value->region || value->region->owner != statement;
}

/* A value from outside the statement that serves for both of these yields, or NULL. */
static cti_ssa *common_value(const cti_statement *statement, cti_ssa *a, cti_ssa *b) {
    if (!a || !b) {
        cti_ssa *given = a ? a : b;
        return is_made_before(given, statement) && !cti_is_pinned(given) ? given : NULL;
    }
    if (a == b || (a->stack_depth > 0 && a->constant && b->constant))
        return a;
    cti_ssa *condition = statement->operands.items[0].value;
    bool is_condition = a->dtype == CT_BOOL && a->count == 1 && a->constant && b->constant &&
                        constant_integer(a) && !constant_integer(b);
    return is_condition && !cti_is_pinned(condition) ? condition : NULL;
}

/* The yields that are kept move down to the place of their result. */
static ct_status merge_yields(cti_simplifier *s, cti_statement *statement, const cti_ssa *old,
                              int place) {
    cti_ssa **then = statement->regions[0]->yields.items;
    cti_ssa **otherwise = statement->regions[1]->yields.items;
    cti_ssa *a = then[place], *b = otherwise[place];
    cti_ssa *common = a || b ? common_value(statement, a, b) : NULL;
    if (common || (!a && !b))
        return rename_or_zeros(s, old, common);
    if (!old->home && a && b && same_fill(a, b))
        return cti_rename(s, old, cti_filled_value(s, old, cti_facts_of(a)->fill));
    void **twin = find_passed(s, statement, a, b);
    if (!twin)
        return CT_ERROR_MEMORY;
    if (*twin && !old->home)
        return cti_rename(s, old, *twin);
    then[statement->results.count] = a;
    otherwise[statement->results.count] = b;
    CTI_TRY(add_result(s, statement, old));
    if (!old->home)
        *twin = s->renamed[old->id];
    return CT_OK;
}

ct_status cti_simplify_if(cti_simplifier *s, const cti_statement *old) {
    cti_ssa *condition = cti_renamed(s, old->operands.items[0].value);
    if (!condition)
        return cti_failed();
    if (condition->constant)
        return inline_branch(s, old, !constant_integer(condition));
    cti_statement *statement = cti_new_statement(s->graph, CTI_DO_IF);
    if (!statement)
        return CT_ERROR_MEMORY;
    CTI_TRY(cti_add_operand(s->graph, statement, condition, NULL));
    for (int side = 0; side < 2; side++)
        CTI_TRY(copy_branch(s, statement, old, side));
    cti_append_statement(s->region, statement);
    for (int i = 0; i < old->results.count; i++)
        CTI_TRY(merge_yields(s, statement, old->results.items[i].value, i));
    for (int side = 0; side < 2; side++)
        statement->regions[side]->yields.count = statement->results.count;
    return CT_OK;
}

/* ---- Loops ----
 * The body is copied on the guess that each carried value keeps its start, and again whenever one
 * turns out not to. What was learned is kept, so nested loops do not multiply the work. */

static ct_status add_carried(cti_simplifier *s, cti_statement *statement, const cti_ssa *old_param,
                             cti_ssa *start) {
    cti_region *body = statement->regions[0];
    cti_ssa *param = cti_define(s, old_param, body, NULL);
    CTI_TRY(param ? CTI_PUSH(&s->graph->pool, body->params, param) : CT_ERROR_MEMORY);
    return cti_add_operand(s->graph, statement, start, NULL);
}

static ct_status check_guesses(cti_simplifier *s, const cti_region *old, cti_ssa *const *starts,
                               bool *held) {
    *held = true;
    for (int i = 1; i < old->params.count; i++) {
        const cti_ssa *param = old->params.items[i];
        if (s->varies[param->id]) {
            CTI_TRY(push_yield(s, old->yields.items[i], param));
            continue;
        }
        cti_ssa *next;
        CTI_TRY(rename_passed(s, old->yields.items[i], param, &next));
        if (next && next != starts[i] && !same_fill(next, starts[i])) {
            s->varies[param->id] = true;
            *held = false;
        }
    }
    return CT_OK;
}

static ct_status copy_body(cti_simplifier *s, cti_statement *statement, const cti_region *old,
                           cti_ssa *const *starts, bool *held) {
    cti_region *parent = s->region, *body = cti_new_region(s->graph, parent, statement);
    if (!body)
        return cti_failed();
    statement->regions[0] = body;
    statement->operands.count = 0;
    CTI_TRY(add_carried(s, statement, old->params.items[0], starts[0]));
    if (statement->kind == CTI_DO_FOR)
        cti_facts_of(body->params.items[0])->trips = starts[0];
    for (int i = 1; i < old->params.count; i++) {
        const cti_ssa *param = old->params.items[i];
        s->varies[param->id] |= !starts[i];
        CTI_TRY(s->varies[param->id] ? add_carried(s, statement, param, starts[i])
                                     : cti_rename(s, param, starts[i]));
    }
    s->region = body;
    CTI_TRY(cti_simplify_statements(s, old));
    CTI_TRY(statement->kind == CTI_DO_FOR ? CTI_PUSH(&s->graph->pool, body->yields, NULL)
                                          : push_yield(s, old->yields.items[0], starts[0]));
    CTI_TRY(check_guesses(s, old, starts, held));
    s->region = parent;
    return CT_OK;
}

static ct_status add_stack(cti_simplifier *s, cti_statement *statement, const cti_ssa *old_entry,
                           const cti_ssa *old_stack, cti_ssa *trips) {
    cti_ssa *entry = cti_renamed(s, old_entry);
    void **twin = entry ? find_passed(s, statement, entry, NULL) : NULL;
    if (!twin)
        return cti_failed();
    if (*twin)
        return cti_rename(s, old_stack, *twin);
    cti_ssa *stack = *twin = cti_define(s, old_stack, s->region, statement);
    if (!stack)
        return CT_ERROR_MEMORY;
    cti_facts_of(stack)->trips = trips;
    if (is_made_before(entry, statement) && !cti_is_pinned(entry))
        cti_facts_of(stack)->entry = entry;
    CTI_TRY(CTI_PUSH(&s->graph->pool, statement->collected, entry));
    return CTI_PUSH(&s->graph->pool, statement->stacks, stack);
}

static ct_status add_loop_results(cti_simplifier *s, cti_statement *statement,
                                  const cti_statement *old, cti_ssa *const *starts) {
    const cti_ssa *old_trips = old->results.items[0].value;
    CTI_TRY(add_result(s, statement, old_trips));
    cti_facts_of(s->renamed[old_trips->id])->counts = true;
    if (old->kind == CTI_DO_FOR && (starts[0]->constant || cti_facts_of(starts[0])->counts))
        s->renamed[old_trips->id] = starts[0];
    for (int i = 1; i < old->results.count; i++) {
        const cti_ssa *result = old->results.items[i].value;
        CTI_TRY(s->varies[old->regions[0]->params.items[i]->id] ? add_result(s, statement, result)
                                                                : cti_rename(s, result, starts[i]));
    }
    for (int i = 0; i < old->stacks.count; i++)
        CTI_TRY(add_stack(s, statement, old->collected.items[i], old->stacks.items[i],
                          s->renamed[old_trips->id]));
    return CT_OK;
}

static ct_status skip_loop(cti_simplifier *s, const cti_statement *old, cti_ssa *const *starts) {
    for (int i = 0; i < old->results.count; i++)
        CTI_TRY(rename_or_zeros(s, old->results.items[i].value, i > 0 ? starts[i] : NULL));
    for (int i = 0; i < old->stacks.count; i++)
        CTI_TRY(rename_or_zeros(s, old->stacks.items[i], NULL));
    return CT_OK;
}

ct_status cti_simplify_repeat(cti_simplifier *s, const cti_statement *old) {
    const cti_ssa_list *params = &old->regions[0]->params;
    cti_ssa **starts = cti_pool_alloc(&s->scratch, (size_t)params->count * sizeof *starts);
    cti_statement *statement = cti_new_statement(s->graph, old->kind);
    if (!starts || !statement || !(starts[0] = cti_renamed(s, old->operands.items[0].value)))
        return cti_failed();
    for (int i = 1; i < params->count; i++)
        CTI_TRY(rename_passed(s, old->operands.items[i].value, params->items[i], &starts[i]));
    if (starts[0]->constant && constant_integer(starts[0]) <= 0)
        return skip_loop(s, old, starts);
    statement->reversed = old->reversed;
    bool held = false;
    for (int guesses = 0; !held; guesses++) {
        for (int i = 1; guesses == MOST_GUESSES && i < params->count; i++)
            s->varies[params->items[i]->id] = true;
        CTI_TRY(copy_body(s, statement, old->regions[0], starts, &held));
    }
    cti_append_statement(s->region, statement);
    return add_loop_results(s, statement, old, starts);
}

ct_status cti_simplify_get(cti_simplifier *s, const cti_statement *old) {
    cti_ssa *stack = cti_renamed(s, old->operands.items[0].value);
    cti_ssa *index = cti_renamed(s, old->operands.items[1].value);
    cti_result result = {.value = old->results.items[0].value};
    if (!stack || !index)
        return cti_failed();
    if (stack->constant)
        return rename_or_zeros(s, result.value, NULL);
    const cti_facts *facts = cti_facts_of(stack);
    if (facts->entry && facts->trips == cti_facts_of(index)->trips)
        return cti_rename(s, result.value, facts->entry);
    cti_statement *statement = cti_new_statement(s->graph, CTI_DO_GET);
    if (!statement)
        return CT_ERROR_MEMORY;
    CTI_TRY(cti_add_operand(s->graph, statement, stack, NULL));
    CTI_TRY(cti_add_operand(s->graph, statement, index, NULL));
    CTI_TRY(CTI_PUSH(&s->graph->pool, statement->results, result));
    return cti_emit(s, statement);
}
