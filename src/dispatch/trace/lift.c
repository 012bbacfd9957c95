/* Reads a value from outside the region that made it. A branch gets one more result for it. A loop
 * stores it on a stack, where a later loop over the same trips finds it. */
#include "dispatch/trace/cycle.h"

static cti_ssa *refuse_escape(void) {
    return cti_fail_null(CT_ERROR_COMPILE,
                         "this tensor was made under a tensor condition or in a loop, and has left "
                         "it other than in a variable; return it from there");
}

static cti_ssa *lift_from_branch(cti_trace *trace, cti_ssa *value) {
    cti_statement *owner = value->region->owner;
    for (int side = 0; side < 2; side++) {
        cti_region *region = owner->regions[side];
        if (CTI_PUSH(trace->pool, region->yields, region == value->region ? value : NULL) != CT_OK)
            return NULL;
    }
    return cti_add_result(trace->graph, value->region->parent, owner, value, NULL, NULL);
}

static cti_ssa *lift_from_loop(cti_trace *trace, cti_ssa *value) {
    cti_statement *owner = value->region->owner;
    cti_ssa *stack = cti_value_like(trace->graph, value);
    if (!stack || CTI_PUSH(trace->pool, owner->collected, value) != CT_OK ||
        CTI_PUSH(trace->pool, owner->stacks, stack) != CT_OK)
        return NULL;
    stack->stack_depth++;
    stack->region = value->region->parent;
    stack->maker = owner;
    return stack;
}

static cti_ssa *lift(cti_trace *trace, cti_ssa *value) {
    if (!((cti_level *)value->region->tracing)->is_placed)
        return refuse_escape();
    if (!value->lifted) {
        bool is_branch = value->region->owner->kind == CTI_DO_IF;
        value->lifted = is_branch ? lift_from_branch(trace, value) : lift_from_loop(trace, value);
        if (!value->lifted) /* the statement's lists may no longer match */
            cti_remember_failure(trace, CT_ERROR_MEMORY);
    }
    return value->lifted;
}

cti_ssa *cti_lift_to_top(cti_trace *trace, cti_ssa *value) {
    while (value && !value->constant && value->region->parent)
        value = lift(trace, value);
    return value;
}

typedef struct offer {
    int position;
    cti_ssa *param;
} offer;

ct_status cti_offer_residuals(cti_trace *trace, cti_ssa *const *values, int count) {
    offer *offers = cti_pool_alloc(trace->pool, (size_t)count * sizeof *offers);
    for (int i = 0; i < count; i++) {
        void **slot = offers ? cti_table_slot(trace->pool, &trace->residual_of,
                                              (const void *)&values[i], sizeof(void *))
                             : NULL;
        if (!slot)
            return CT_ERROR_MEMORY;
        offers[i].position = i;
        *slot = &offers[i];
    }
    return CT_OK;
}

static cti_ssa *take_residual(cti_trace *trace, cti_ssa *value) {
    offer *offered = cti_table_find(&trace->residual_of, (void *)&value, sizeof(void *));
    if (!offered)
        return cti_fail_null(CT_ERROR_COMPILE,
                             "a custom gradient of a compiled function read a tensor that it had "
                             "not saved; pass that to save_for_backward");
    if (!offered->param) {
        cti_input *input = cti_add_input(trace, value);
        if (!input)
            return NULL;
        input->residual = offered->position;
        offered->param = input->param;
    }
    return offered->param;
}

/* The entry is read at the loop's own level, so that its branches share it. */
static cti_ssa *fetch(cti_trace *trace, cti_ssa *value) {
    const cti_cycle *made_in = ((cti_level *)value->region->tracing)->cycle;
    const cti_cycle *cycle = cti_open_relative(trace, made_in);
    if (!cycle)
        return refuse_escape();
    const void *key[] = {cycle, value};
    void **slot = cti_table_slot(trace->pool, &trace->fetched, (void *)key, sizeof key);
    if (!slot || *slot)
        return slot ? *slot : NULL;
    cti_level *current = trace->level;
    trace->level = cycle->level->outer;
    cti_ssa *stack = cti_reach(trace, lift(trace, value));
    trace->level = current;
    cti_region *body = cycle->level->region;
    cti_statement *get = stack ? cti_new_statement(trace->graph, CTI_DO_GET) : NULL;
    if (!get || cti_add_operand(trace->graph, get, stack, NULL) != CT_OK ||
        cti_add_operand(trace->graph, get, body->params.items[0], NULL) != CT_OK)
        return NULL;
    *slot = cti_add_result(trace->graph, body, get, value, NULL, NULL);
    if (*slot)
        cti_append_statement(body, get);
    return *slot;
}

cti_ssa *cti_reach(cti_trace *trace, cti_ssa *value) {
    while (value && !cti_is_visible(trace, value)) {
        if (trace->differentiating == 0)
            return refuse_escape();
        if (!value->region->parent)
            return take_residual(trace, value);
        if (value->region->owner->kind != CTI_DO_IF)
            return fetch(trace, value);
        value = lift(trace, value);
    }
    return value;
}
