/* Gives each value a place. On any path, a place holds at most one value that is still to be read,
 * so a write is in place whenever what it replaces is dead. */
#include "compiler/liveness.h"
#include "compiler/schedule.h"
#include "compiler/statements.h"

enum { CACHED_BYTES = 65536 };

typedef struct cti_transfer {
    cti_place *to, *from; /* `from` is NULL if it is unspecified, or once it is done */
} transfer;

typedef struct change {
    cti_place *place;
    const cti_ssa *holder;
} change;

typedef struct planner {
    cti_pool *pool;
    cti_liveness liveness;
    cti_place **places; /* by value */
    cti_place **wishes; /* by value: where it has to be at the end of its region */
    cti_action **end;   /* where the next action goes */
    int position;
    uint64_t *devices;
    const cti_untaken *untaken;
    CTI_LIST(change) changes; /* of holders, to be undone at the end of a region */
    CTI_LIST(transfer) transfers;
} planner;

static cti_place *new_place_on(planner *p, int device, cti_place_kind kind, const cti_ssa *value) {
    *p->devices |= (uint64_t)(device != CTI_CPU) << device;
    cti_place *place = cti_pool_alloc(p->pool, sizeof *place);
    if (place)
        *place = (cti_place){.kind = kind == CTI_IN_ARENA && value->stack_depth > 0 ? CTI_IN_POINTER
                                                                                    : kind,
                             .first = value,
                             .device = device,
                             .bytes = value->stack_depth > 0 ? 0 : cti_value_bytes(value),
                             .made_at = p->position};
    return place;
}

static cti_place *new_place(planner *p, cti_place_kind kind, const cti_ssa *value) {
    return new_place_on(p, value->device, kind, value);
}

/* NULL on failure. */
static cti_place *place_of(planner *p, const cti_ssa *value) {
    if (!p->places[value->id])
        p->places[value->id] = new_place(p, CTI_IN_CONSTANT, value);
    return p->places[value->id];
}

static cti_action *new_action(planner *p, cti_action_kind kind, const cti_statement *statement,
                              int count) {
    cti_action *action = cti_pool_alloc(p->pool, sizeof *action + (size_t)count * sizeof(void *));
    if (action) {
        action->kind = kind;
        action->statement = statement;
        action->count = count;
    }
    return action;
}

static void append(planner *p, cti_action *action) {
    action->next = *p->end;
    *p->end = action;
    p->end = &action->next;
}

/* A NULL among the `count` places is a failure that has been reported. */
static ct_status act(planner *p, cti_action_kind kind, int count, cti_place *first,
                     cti_place *second) {
    cti_action *action = new_action(p, kind, NULL, 2);
    if (!action || (count > 0 && !first) || (count > 1 && !second))
        return CT_ERROR_MEMORY;
    action->count = count;
    action->places[0] = first;
    action->places[1] = second;
    append(p, action);
    return CT_OK;
}

/* For what the executor itself reads. NULL on failure. */
static cti_place *place_on_cpu(planner *p, const cti_ssa *value) {
    cti_place *place = place_of(p, value);
    if (!place || place->device == CTI_CPU)
        return place;
    cti_place *copy = new_place_on(p, CTI_CPU, CTI_IN_ARENA, value);
    return act(p, CTI_ACT_COPY, 2, copy, place) == CT_OK ? copy : NULL;
}

static ct_status hold(planner *p, cti_place *place, const cti_ssa *value) {
    if (!place)
        return CT_ERROR_MEMORY;
    CTI_TRY(CTI_PUSH(p->pool, p->changes, (change){place, place->holder}));
    place->holder = value;
    place->claimed_at = p->position;
    p->places[value->id] = place;
    return CT_OK;
}

static void undo_changes(planner *p, int count) {
    while (p->changes.count > count) {
        change last = p->changes.items[--p->changes.count];
        last.place->holder = last.holder;
    }
}

/* Can the statement at hand put `value` there? `place` may be NULL. */
static bool is_free(const planner *p, const cti_place *place, const cti_ssa *value) {
    if (!place || place->claimed_at == p->position || place->bytes != cti_value_bytes(value) ||
        place->device != value->device ||
        (place->kind == CTI_IN_INPUT ? place->first != value->home : place->kind != CTI_IN_ARENA))
        return false;
    return !place->holder ||
           !cti_is_read_after(&p->liveness, place->holder, p->position, p->untaken);
}

static cti_place *wish_of(const planner *p, const cti_ssa *value) {
    return value->home ? p->places[value->home->id] : p->wishes[value->id];
}

/* A run of writes in place should start where it has to end. */
static void wish(planner *p, const cti_ssa *value, const cti_region *region, cti_place *place) {
    while (value && value->region == region && value->maker && !p->wishes[value->id]) {
        p->wishes[value->id] = place;
        const cti_statement *maker = value->maker;
        value = maker->results.count == 1 ? maker->results.items[0].old : NULL;
    }
}

/* ---- Copies that take place all at once ---- */

static ct_status add_transfer(planner *p, cti_place *to, const cti_ssa *value) {
    cti_place *from = value ? place_of(p, value) : NULL;
    if (!to || (value && !from))
        return CT_ERROR_MEMORY;
    if (!from)
        return act(p, CTI_ACT_RESERVE, 1, to, NULL);
    from = cti_settled(from);
    return from == to ? CT_OK : CTI_PUSH(p->pool, p->transfers, (transfer){to, from});
}

/* Each copy may clear the way for the one into its source. */
static ct_status copy_while_clear(planner *p, transfer *next) {
    while (next && next->from && next->to->readers == 0) {
        cti_place *from = next->from;
        CTI_TRY(act(p, CTI_ACT_COPY, 2, next->to, from));
        from->readers--;
        next->from = NULL;
        next->to->incoming = NULL;
        next = from->incoming;
    }
    return CT_OK;
}

static ct_status finish_transfers(planner *p) {
    transfer *all = p->transfers.items;
    int count = p->transfers.count;
    p->transfers.count = 0;
    for (int i = 0; i < count; i++) {
        all[i].from->readers++;
        all[i].to->incoming = &all[i];
    }
    for (int i = 0; i < count; i++)
        CTI_TRY(copy_while_clear(p, &all[i]));
    for (int i = 0; i < count; i++) { /* only cycles are left */
        cti_place *from = all[i].from;
        if (!from)
            continue;
        cti_place *spare = all[i].from = new_place_on(p, from->device, CTI_IN_ARENA, from->first);
        CTI_TRY(act(p, CTI_ACT_COPY, 2, spare, from));
        from->readers--;
        CTI_TRY(copy_while_clear(p, from->incoming));
    }
    return CT_OK;
}

/* ---- Loop programs, kernels and effects ---- */

/* May the statement read this operand from the very memory where it writes `written`? */
static bool may_share(const cti_statement *statement, int operand, const cti_layout *written) {
    const cti_layout *read = statement->operands.items[operand].layout;
    if (!written)
        return cti_layout_elements(read) == 0;
    bool goes_by_element = statement->kind == CTI_DO_LOOP ||
                           (operand == 0 && (statement->op->flags & CTI_UPDATES_INPUT));
    return (goes_by_element && read == written) || !cti_layouts_may_overlap(read, written);
}

static bool can_write(const planner *p, const cti_action *action, const cti_place *place,
                      const cti_result *result) {
    if (!is_free(p, place, result->value))
        return false;
    for (int i = 0; i < action->statement->operands.count; i++)
        if (action->places[i] == place && !may_share(action->statement, i, result->layout))
            return false;
    return true;
}

/* Does a loop program read the value after it has worked out this result? */
static bool is_read_later(const cti_statement *statement, const cti_ssa *value, int result) {
    const cti_loop *loop = statement->loop;
    for (int i = loop->results[result].value + 1; i < loop->instruction_count; i++) {
        for (int k = 0; k < cti_opcode_arity(loop->instructions[i].opcode); k++) {
            const cti_instruction *source = &loop->instructions[loop->instructions[i].source[k]];
            if (source->opcode == CTI_LOAD &&
                statement->operands.items[source->source[0]].value == value)
                return true;
        }
    }
    return false;
}

/* For a result that starts from nothing. */
static cti_place *choose_place(planner *p, const cti_action *action, int number) {
    const cti_statement *statement = action->statement;
    const cti_result *result = &statement->results.items[number];
    cti_place *wished = wish_of(p, result->value), *buffered = NULL;
    if (result->value->home ? is_free(p, wished, result->value)
                            : can_write(p, action, wished, result))
        return wished;
    for (int i = 0; i < statement->operands.count; i++) {
        cti_operand operand = statement->operands.items[i];
        cti_place *place = action->places[i];
        /* A loop's own places are kept for what it yields, unless that would cost a copy. */
        if (operand.layout != result->layout || (place->carried && statement->loop) ||
            !may_share(statement, i, result->layout) || !can_write(p, action, place, result))
            continue;
        if (!statement->loop || !is_read_later(statement, operand.value, number))
            return place;
        buffered = place;
    }
    /* Such a result waits in a buffer, which pays only where new memory would miss the cache. */
    return buffered && buffered->bytes > CACHED_BYTES ? buffered
                                                      : new_place(p, CTI_IN_ARENA, result->value);
}

static bool is_operand(const cti_action *action, const cti_place *place) {
    for (int i = 0; i < action->statement->operands.count; i++)
        if (action->places[i] == place)
            return true;
    return false;
}

static ct_status place_write(planner *p, const cti_action *action, const cti_result *result) {
    cti_place *old = place_of(p, result->old), *place = old;
    if (!old)
        return CT_ERROR_MEMORY;
    bool follows_own_write = result->old->maker == action->statement;
    if (!follows_own_write && !is_free(p, old, result->value)) {
        place = wish_of(p, result->value);
        /* Another write of this statement may have yet to copy what the wished place holds. */
        if (action->statement->results.count > 1 || !is_free(p, place, result->value) ||
            is_operand(action, place))
            place = new_place(p, CTI_IN_ARENA, result->value);
        CTI_TRY(act(p, CTI_ACT_COPY, 2, place, old));
    }
    place->written = follows_own_write ? NULL : result->layout;
    return hold(p, place, result->value);
}

static ct_status place_results(planner *p, cti_action *action) {
    const cti_statement *statement = action->statement;
    const cti_result *results = statement->results.items;
    for (int i = 0; i < statement->results.count; i++)
        if (results[i].old)
            CTI_TRY(place_write(p, action, &results[i]));
    for (int i = 0; i < statement->results.count; i++) {
        if (!results[i].old) {
            CTI_TRY(hold(p, choose_place(p, action, i), results[i].value));
            p->places[results[i].value->id]->written = results[i].layout;
        }
        action->places[statement->operands.count + i] = p->places[results[i].value->id];
    }
    return CT_OK;
}

/* Has an operand read a copy of its part of a place, if the statement would overwrite that. */
static ct_status protect_operand(planner *p, cti_action *action, int number) {
    cti_place *place = action->places[number];
    if (place->claimed_at != p->position || may_share(action->statement, number, place->written))
        return CT_OK;
    cti_operand operand = action->statement->operands.items[number];
    cti_place *copy = action->places[number] =
        new_place_on(p, place->device, CTI_IN_ARENA, operand.value);
    if (copy) {
        copy->skipped = (size_t)cti_first_byte(operand.layout);
        copy->bytes = (size_t)cti_span_bytes(operand.layout);
    }
    return act(p, CTI_ACT_COPY, 2, copy, place);
}

/* The tensors that a kernel writes are its results' memory. */
static ct_status settle_arguments(planner *p, cti_action *action) {
    const cti_statement *statement = action->statement;
    int outputs = cti_output_count(statement->op), operand = 0;
    cti_place **results = action->places + statement->operands.count, **written = results + outputs;
    for (int arg = 0; arg < statement->arg_count; arg++) {
        ct_tensor *const *unused;
        for (int left = cti_arg_tensors(&statement->args[arg], &unused); left > 0; left--) {
            if (statement->op->writes >> arg & 1)
                action->places[operand] = *written++;
            else if (operand == 0 && outputs > 0 && statement->results.items[0].old)
                action->places[operand] = results[0];
            else
                CTI_TRY(protect_operand(p, action, operand));
            operand++;
        }
    }
    return CT_OK;
}

static ct_status plan_run(planner *p, const cti_statement *statement) {
    int operands = statement->operands.count;
    cti_action *action = new_action(p, CTI_ACT_RUN, statement, operands + statement->results.count);
    if (!action)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < operands; i++)
        if (!(action->places[i] = place_of(p, statement->operands.items[i].value)))
            return CT_ERROR_MEMORY;
    if (statement->kind == CTI_DO_GET) {
        const cti_ssa *entry = statement->results.items[0].value;
        if (!(action->places[1] = place_on_cpu(p, statement->operands.items[1].value)))
            return CT_ERROR_MEMORY;
        CTI_TRY(hold(p, action->places[operands] = new_place(p, CTI_IN_POINTER, entry), entry));
    } else {
        CTI_TRY(place_results(p, action));
    }
    if (statement->kind == CTI_DO_KERNEL)
        CTI_TRY(settle_arguments(p, action));
    for (int i = 0; statement->kind == CTI_DO_LOOP && i < operands; i++)
        CTI_TRY(protect_operand(p, action, i));
    append(p, action);
    return CT_OK;
}

/* ---- Branches ---- */

static ct_status plan_statements(planner *p, const cti_region *region);

static ct_status plan_branch(planner *p, const cti_statement *statement, int side) {
    const cti_region *branch = statement->regions[side];
    int changes = p->changes.count;
    for (int i = 0; i < branch->yields.count; i++)
        wish(p, branch->yields.items[i], branch, p->wishes[statement->results.items[i].value->id]);
    CTI_TRY(plan_statements(p, branch));
    p->position++;
    undo_changes(p, changes);
    return CT_OK;
}

/* A place from before the statement is best: a branch that leaves it alone then copies nothing. */
static cti_place *place_for_yields(planner *p, const cti_statement *statement, int number,
                                   int start) {
    const cti_ssa *result = statement->results.items[number].value;
    if (result->stack_depth > 0)
        return new_place(p, CTI_IN_POINTER, result);
    if (is_free(p, wish_of(p, result), result))
        return wish_of(p, result);
    cti_place *own[2] = {NULL, NULL};
    for (int side = 0; side < 2; side++) {
        const cti_ssa *yield = statement->regions[side]->yields.items[number];
        cti_place *place = yield ? p->places[yield->id] : NULL;
        if (!place || !is_free(p, place, result))
            continue;
        if (place->made_at < start)
            return place;
        own[side] = place;
    }
    if (own[0] && own[1]) {
        own[1]->merged = own[0];
        own[1]->claimed_at = p->position;
    }
    return own[0] ? own[0] : own[1] ? own[1] : new_place(p, CTI_IN_ARENA, result);
}

static ct_status pass_yields(planner *p, const cti_statement *statement, int side) {
    for (int i = 0; i < statement->results.count; i++)
        CTI_TRY(add_transfer(p, p->places[statement->results.items[i].value->id],
                             statement->regions[side]->yields.items[i]));
    return finish_transfers(p);
}

static ct_status plan_if(planner *p, const cti_statement *statement) {
    int start = p->position, middle = p->liveness.ends.items[start];
    CTI_TRY(act(p, CTI_ACT_IF, 1, place_on_cpu(p, statement->operands.items[0].value), NULL));
    cti_untaken otherwise = {middle, p->liveness.ends.items[middle], p->untaken};
    p->untaken = &otherwise;
    ct_status status = plan_branch(p, statement, 0);
    p->untaken = otherwise.outer;
    CTI_TRY(status);
    cti_action **first_end = p->end;
    CTI_TRY(act(p, CTI_ACT_ELSE, 0, NULL, NULL));
    CTI_TRY(plan_branch(p, statement, 1));
    for (int i = 0; i < statement->results.count; i++)
        CTI_TRY(
            hold(p, place_for_yields(p, statement, i, start), statement->results.items[i].value));
    cti_action **second_end = p->end;
    p->end = first_end;
    CTI_TRY(pass_yields(p, statement, 0));
    p->end = second_end;
    CTI_TRY(pass_yields(p, statement, 1));
    return act(p, CTI_ACT_END_IF, 0, NULL, NULL);
}

/* ---- Loops ---- */

static cti_place *place_for_carried(planner *p, const cti_statement *statement, int number) {
    const cti_ssa *start = statement->operands.items[number].value;
    const cti_ssa *result = statement->results.items[number].value;
    if (is_free(p, wish_of(p, result), result))
        return wish_of(p, result);
    if (start && is_free(p, p->places[start->id], result))
        return p->places[start->id];
    return new_place(p, CTI_IN_ARENA, result);
}

static ct_status start_loop(planner *p, cti_action *head) {
    const cti_statement *statement = head->statement;
    const cti_region *body = statement->regions[0];
    const cti_ssa *control = statement->operands.items[0].value, *trip = body->params.items[0];
    cti_place **places = head->places;
    CTI_TRY(add_transfer(
        p, places[CTI_REPEAT_CONTROL] = new_place_on(p, CTI_CPU, CTI_IN_ARENA, control), control));
    CTI_TRY(hold(p, places[CTI_REPEAT_TRIP] = new_place_on(p, CTI_CPU, CTI_IN_ARENA, trip), trip));
    if (!(places[CTI_REPEAT_COUNT] = new_place_on(p, CTI_CPU, CTI_IN_ARENA, trip)))
        return CT_ERROR_MEMORY;
    for (int i = 0; i < statement->stacks.count; i++)
        if (!(places[CTI_REPEAT_STACKS + i] =
                  new_place(p, CTI_IN_POINTER, statement->stacks.items[i])))
            return CT_ERROR_MEMORY;
    wish(p, body->yields.items[0], body, places[CTI_REPEAT_CONTROL]);
    for (int i = 1; i < body->params.count; i++) {
        cti_place *place = place_for_carried(p, statement, i);
        CTI_TRY(hold(p, place, body->params.items[i]));
        CTI_TRY(add_transfer(p, place, statement->operands.items[i].value));
        wish(p, body->yields.items[i], body, place);
        place->carried++;
    }
    CTI_TRY(finish_transfers(p));
    append(p, head);
    return CT_OK;
}

static ct_status end_trip(planner *p, const cti_action *head) {
    const cti_statement *statement = head->statement;
    const cti_region *body = statement->regions[0];
    for (int i = 0; i < statement->stacks.count; i++)
        CTI_TRY(act(p, CTI_ACT_COLLECT, 2, head->places[CTI_REPEAT_STACKS + i],
                    place_of(p, statement->collected.items[i])));
    if (statement->kind == CTI_DO_WHILE)
        CTI_TRY(add_transfer(p, head->places[CTI_REPEAT_CONTROL], body->yields.items[0]));
    for (int i = 1; i < body->params.count; i++)
        CTI_TRY(add_transfer(p, p->places[body->params.items[i]->id], body->yields.items[i]));
    CTI_TRY(finish_transfers(p));
    cti_action *tail = new_action(p, CTI_ACT_END_REPEAT, statement, CTI_REPEAT_STACKS);
    if (!tail)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < CTI_REPEAT_STACKS; i++)
        tail->places[i] = head->places[i];
    append(p, tail);
    return CT_OK;
}

static ct_status plan_repeat(planner *p, const cti_statement *statement) {
    const cti_region *body = statement->regions[0];
    cti_action *head =
        new_action(p, CTI_ACT_REPEAT, statement, CTI_REPEAT_STACKS + statement->stacks.count);
    if (!head)
        return CT_ERROR_MEMORY;
    int changes = p->changes.count;
    CTI_TRY(start_loop(p, head));
    CTI_TRY(plan_statements(p, body));
    p->position++;
    CTI_TRY(end_trip(p, head));
    undo_changes(p, changes);
    CTI_TRY(hold(p, head->places[CTI_REPEAT_COUNT], statement->results.items[0].value));
    for (int i = 1; i < body->params.count; i++) {
        cti_place *place = p->places[body->params.items[i]->id];
        place->carried--;
        CTI_TRY(hold(p, place, statement->results.items[i].value));
    }
    for (int i = 0; i < statement->stacks.count; i++)
        CTI_TRY(hold(p, head->places[CTI_REPEAT_STACKS + i], statement->stacks.items[i]));
    return CT_OK;
}

static ct_status plan_statements(planner *p, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        p->position++;
        CTI_TRY(each->kind == CTI_DO_IF ? plan_if(p, each)
                : cti_repeats(each)     ? plan_repeat(p, each)
                                        : plan_run(p, each));
    }
    return CT_OK;
}

/* ---- The routine ---- */

/* The place where an output ends up becomes that output's memory, from its first value on. */
static ct_status plan_output(planner *p, const cti_ssa *value, int index, int device,
                             cti_place **stack) {
    cti_place *place = place_of(p, value);
    if (!place)
        return CT_ERROR_MEMORY;
    if (value->stack_depth > 0) {
        *stack = place;
        return CT_OK;
    }
    if ((place->kind != CTI_IN_ARENA || place->device != device) &&
        !(place = new_place_on(p, device, CTI_IN_OUTPUT, value)))
        return CT_ERROR_MEMORY;
    place->kind = CTI_IN_OUTPUT;
    place->index = index;
    return add_transfer(p, place, value);
}

ct_status cti_plan_memory(cti_schedule *schedule, const cti_routine *routine,
                          const cti_routine *given) {
    cti_pool *pool = &schedule->pool;
    planner p = {.pool = pool,
                 .places = cti_per_value(pool, routine->graph, sizeof *p.places),
                 .wishes = cti_per_value(pool, routine->graph, sizeof *p.wishes),
                 .end = &schedule->first,
                 .devices = &schedule->devices};
    schedule->outputs = cti_pool_alloc(pool, (size_t)routine->outputs.count * sizeof(void *));
    if (!p.places || !p.wishes || !schedule->outputs)
        return CT_ERROR_MEMORY;
    CTI_TRY(cti_find_liveness(&p.liveness, pool, routine));
    const cti_ssa_list *inputs = &routine->top->params;
    for (int i = 0; i < inputs->count; i++) {
        CTI_TRY(hold(&p, new_place(&p, CTI_IN_INPUT, inputs->items[i]), inputs->items[i]));
        p.places[inputs->items[i]->id]->index = i;
    }
    CTI_TRY(plan_statements(&p, routine->top));
    for (int i = 0; i < routine->outputs.count; i++)
        CTI_TRY(plan_output(&p, routine->outputs.items[i], i, given->outputs.items[i]->device,
                            &schedule->outputs[i]));
    for (int i = 0; i < inputs->count; i++)
        if (routine->finals.items[i])
            CTI_TRY(add_transfer(&p, p.places[inputs->items[i]->id], routine->finals.items[i]));
    return finish_transfers(&p);
}
