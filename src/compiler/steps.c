/* Turns a schedule's actions into steps. */
#include "base/memory.h"
#include "compiler/bands.h"
#include "compiler/step_maker.h"
#include <string.h>

enum {
    STEP_NANOSECONDS = 10,
    EFFECT_NANOSECONDS = 1000000, /* it is unknown, so a loop looks at the clock after each */
    LONG_RUN_NANOSECONDS = 100000,
};

ct_status cti_add_step(cti_step_maker *l, cti_step step) {
    cti_executable *made = l->made;
    if (made->step_count == made->step_capacity)
        CTI_TRY(cti_reserve(&made->steps, &made->step_capacity, made->step_count + 1, sizeof step));
    step.origin = l->origin;
    made->steps[made->step_count++] = step;
    l->nanoseconds += STEP_NANOSECONDS;
    return CT_OK;
}

static ct_status assign_base(cti_step_maker *l, cti_place *place) {
    cti_executable *made = l->made;
    if (place->kind == CTI_IN_ARENA && place->device != CTI_CPU)
        place->base = cti_area_of(made, place->device)->arena_base;
    if (place->kind == CTI_IN_ARENA || place->base != CTI_BASE_ARENA)
        return CT_OK;
    if (place->kind == CTI_IN_INPUT || place->kind == CTI_IN_OUTPUT) {
        int first = place->kind == CTI_IN_INPUT ? 0 : made->routine.top->params.count;
        place->base = CTI_BASE_INPUTS + first + place->index;
        return CT_OK;
    }
    place->base = made->base_count++;
    if (place->kind == CTI_IN_POINTER || place->first->stack_depth > 0)
        return CT_OK;
    return CTI_PUSH(l->pool, made->constants, (cti_preset){place->base, place->first->constant});
}

cti_address cti_address_of(cti_place *place) {
    place = cti_settled(place);
    return (cti_address){(int64_t)place->offset, place->base};
}

cti_address cti_address_in(cti_place *place, const cti_layout *layout) {
    cti_address address = cti_address_of(place);
    if (cti_layout_elements(layout) > 0)
        address.offset += cti_first_byte(layout) - (int64_t)place->skipped;
    return address;
}

/* ---- Loop programs ---- */

static ct_status find_number(cti_step_maker *l, uint64_t number, cti_address *address) {
    void **slot = cti_table_slot(&l->scratch, &l->numbers, &number, sizeof number);
    if (!slot)
        return CT_ERROR_MEMORY;
    if (!*slot) {
        cti_address added = {l->made->numbers.count * (int64_t)sizeof number, CTI_BASE_NUMBERS};
        if (!(*slot = cti_pool_copy(&l->scratch, &added, sizeof added)))
            return CT_ERROR_MEMORY;
        CTI_TRY(CTI_PUSH(l->pool, l->made->numbers, number));
    }
    *address = *(const cti_address *)*slot;
    return CT_OK;
}

static bool same_address(cti_address a, cti_address b) {
    return a.base == b.base && a.offset == b.offset;
}

/* A slot that is given a constant points at it, until a call writes that slot again. */
static ct_status add_primitive(cti_step_maker *l, const cti_primitive_call *call) {
    if (call->kind == CTI_CALL_CONSTANT)
        return find_number(l, call->constant, &l->slots[call->to]);
    cti_step step = {
        .from = {l->slots[call->from[0]], l->slots[call->from[1]], l->slots[call->from[2]]}};
    step.to = l->slots[call->to] = l->memory[call->to];
    if (call->kind == CTI_CALL_MAP) {
        step.work = CTI_WORK_MAP;
        step.map = call->map;
    } else if (call->kind == CTI_CALL_MOVE) {
        step.work = CTI_WORK_MOVE;
        step.move = call->move;
    } else if (call->kind == CTI_CALL_FOLD) {
        step.work = CTI_WORK_FOLD;
        step.fold = call->fold;
    } else if (same_address(step.to, step.from[0])) {
        return CT_OK;
    } else {
        step.work = CTI_WORK_COPY;
        step.bytes = call->bytes;
    }
    return cti_add_step(l, step);
}

static void need_scratch(cti_step_maker *l, size_t bytes) {
    l->made->scratch_bytes = bytes > l->made->scratch_bytes ? bytes : l->made->scratch_bytes;
}

static ct_status add_one_tile(cti_step_maker *l) {
    const cti_loop_plan *plan = &l->plan;
    need_scratch(l, (size_t)(plan->buffer_count * plan->buffer_bytes));
    int first = plan->tiling.operand_count;
    for (int i = 0; i < plan->buffer_count; i++)
        l->slots[first + i] = (cti_address){i * plan->buffer_bytes, CTI_BASE_SCRATCH};
    memcpy(l->memory, l->slots, (size_t)(first + plan->buffer_count) * sizeof *l->slots);
    for (int step = 0; step < plan->step_count; step++) {
        int output = cti_output_of_totals(plan, step);
        if (output >= 0)
            l->memory[plan->steps[step].to] = l->memory[output];
        cti_primitive_call calls[CTI_MOST_CALLS_PER_STEP];
        for (int i = 0, count = cti_list_calls(plan, step, calls); i < count; i++)
            CTI_TRY(add_primitive(l, &calls[i]));
    }
    return CT_OK;
}

static ct_status add_loop(cti_step_maker *l, const cti_action *action) {
    const cti_statement *statement = action->statement;
    const cti_layout *layouts[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < action->count; i++) {
        layouts[i] = cti_layout_in(statement, i);
        l->slots[i] = cti_address_in(action->places[i], layouts[i]);
    }
    uint32_t sharers[CTI_LOOP_MAX_OPERANDS] = {0};
    for (int inputs = statement->operands.count, i = inputs; i < action->count; i++)
        for (int input = 0; input < inputs; input++)
            sharers[i - inputs] |= (uint32_t)same_address(l->slots[i], l->slots[input]) << input;
    const char *name = statement->names.count > 0 ? statement->names.items[0] : "loop";
    cti_loop_plan *plan = &l->plan;
    if (cti_plan_placed_loop(plan, statement->loop, layouts, sharers) != CT_OK)
        return cti_name_error(name);
    if (plan->step_count == 0)
        return CT_OK;
    l->nanoseconds += plan->nanoseconds;
    if (cti_is_one_tile(plan))
        return add_one_tile(l);
    need_scratch(l, cti_loop_scratch_bytes(plan));
    size_t bytes = offsetof(cti_loop_plan, steps) + (size_t)plan->step_count * sizeof *plan->steps;
    cti_step step = {
        .work = CTI_WORK_PLAN,
        .tiled = {cti_pool_copy(l->pool, plan, bytes),
                  cti_pool_copy(l->pool, l->slots, (size_t)action->count * sizeof *l->slots),
                  name}};
    return step.tiled.plan && step.tiled.operands ? cti_add_step(l, step) : CT_ERROR_MEMORY;
}

/* ---- Kernels and effects ---- */

/* Equal views are one tensor, which saves memory, and lets a kernel see that they are equal. */
ct_status cti_add_view(cti_step_maker *l, cti_view view) {
    cti_executable *made = l->made;
    const cti_layout *layout = view.layout;
    int64_t key[] = {view.start.base, view.start.offset, (intptr_t)layout};
    void **slot = cti_table_slot(&l->scratch, &l->views, key, sizeof key);
    if (!slot)
        return CT_ERROR_MEMORY;
    if (!*slot) {
        if (!(*slot = cti_pool_copy(&l->scratch, &made->views.count, sizeof(int))))
            return CT_ERROR_MEMORY;
        CTI_TRY(CTI_PUSH(l->pool, made->views, view));
    }
    l->nanoseconds += (double)cti_layout_elements(layout);
    return CTI_PUSH(l->pool, made->tensors, *(const int *)*slot);
}

static ct_status add_call(cti_step_maker *l, const cti_action *action) {
    const cti_statement *statement = action->statement;
    cti_executable *made = l->made;
    cti_step step = {.work = CTI_WORK_EFFECT,
                     .call = {statement, NULL, made->tensors.count, made->arg_count, CTI_CPU}};
    int count = statement->operands.count;
    if (statement->kind == CTI_DO_EFFECT) {
        l->nanoseconds += EFFECT_NANOSECONDS;
        l->in_effects += EFFECT_NANOSECONDS;
        count += statement->results.count;
    } else if (!cti_has_work(statement)) {
        return CT_OK;
    } else {
        step.work = CTI_WORK_KERNEL;
        if (!(step.call.kernel = cti_kernel_of(statement)))
            return cti_failed();
        count += cti_output_count(statement->op);
        made->arg_count += statement->arg_count;
    }
    for (int i = 0; i < count; i++) {
        cti_place *place = action->places[i];
        const cti_layout *layout = cti_layout_in(statement, i);
        CTI_TRY(cti_add_view(l, (cti_view){cti_address_in(place, layout), layout, place->device}));
    }
    return cti_add_step(l, step);
}

static ct_status add_get(cti_step_maker *l, const cti_action *action) {
    cti_place *const *places = action->places, *entry = places[2];
    cti_step step = {
        .work = CTI_WORK_GET,
        .to = cti_address_of(entry),
        .from = {cti_address_of(places[0]), cti_address_of(places[1]), {0, CTI_BASE_ZEROS}},
        .stack.nested = entry->first->stack_depth > 0};
    l->made->zero_bytes = entry->bytes > l->made->zero_bytes ? entry->bytes : l->made->zero_bytes;
    if (entry->device != CTI_CPU && !step.stack.nested)
        CTI_TRY(cti_constant_on(l, entry->device, NULL, entry->bytes, &step.from[2]));
    return cti_add_step(l, step);
}

static ct_status add_copy(cti_step_maker *l, cti_place *to, cti_place *from) {
    cti_step step = {.work = to->kind == CTI_IN_POINTER ? CTI_WORK_SHARE : CTI_WORK_COPY,
                     .to = cti_address_of(to),
                     .from = {cti_address_of(from)},
                     .bytes = to->bytes};
    step.from[0].offset += (int64_t)to->skipped;
    l->nanoseconds += (double)to->bytes / 16;
    return step.work == CTI_WORK_COPY && to->bytes == 0 ? CT_OK : cti_add_step(l, step);
}

/* ---- Bands ---- */

static ct_status add_product(cti_step_maker *l, const cti_action *action) {
    const cti_statement *statement = action->statement;
    int result = statement->operands.count;
    cti_product_call *call = cti_pool_alloc(l->pool, sizeof *call);
    if (!call)
        return CT_ERROR_MEMORY;
    cti_step step = {.work = CTI_WORK_PRODUCT,
                     .to = cti_address_in(action->places[result], cti_layout_in(statement, result)),
                     .product = {call, .has_bias = result > 2}};
    for (int i = 0; i < result; i++)
        step.from[i] = cti_address_in(action->places[i], cti_layout_in(statement, i));
    cti_plan_product(call, cti_layout_in(statement, 0), cti_layout_in(statement, 1),
                     strcmp(statement->op->name, "linear") == 0, step.to.base == CTI_BASE_TOTALS);
    need_scratch(l, call->plan.scratch_bytes);
    return cti_add_step(l, step);
}

static ct_status add_to_total(cti_step_maker *l, cti_place *total, cti_place *part) {
    return cti_add_step(
        l, (cti_step){.work = CTI_WORK_MAP,
                      .to = cti_address_of(total),
                      .from = {cti_address_of(total), cti_address_of(part)},
                      .map = {cti_find_map(CTI_ADD, part->first->dtype), part->first->count, 0}});
}

static ct_status add_body(cti_step_maker *l, const cti_action *action) {
    for (; action; action = action->next)
        CTI_TRY(action->kind == CTI_ACT_RUN ? add_loop(l, action)
                : action->kind == CTI_ACT_PRODUCT
                    ? add_product(l, action)
                    : add_to_total(l, action->places[0], action->places[1]));
    return cti_add_step(l, (cti_step){.work = CTI_WORK_END});
}

static ct_status describe_bands(cti_step_maker *l, cti_band_plan *plan, const cti_bands *bands) {
    *plan = (cti_band_plan){.rows = bands->rows,
                            .band_rows = bands->band_rows,
                            .arena_bytes = bands->arena_bytes,
                            .totals_bytes = bands->totals_bytes};
    for (int i = 0; i < bands->windows.count; i++) {
        const cti_band_window *window = &bands->windows.items[i];
        CTI_TRY(CTI_PUSH(l->pool, plan->windows,
                         (cti_moving_address){cti_address_of(window->outer), window->row_bytes}));
    }
    for (int i = 0; i < bands->totals.count; i++) {
        const cti_band_total *total = &bands->totals.items[i];
        CTI_TRY(CTI_PUSH(l->pool, plan->sums,
                         (cti_band_sum){cti_address_of(total->outer), total->offset,
                                        total->value->count, total->value->dtype}));
    }
    for (const cti_action *each = bands->whole; each; each = each->next)
        cti_add_joint_work(&plan->work, each->statement);
    plan->nanoseconds = plan->work.flops / 100 + plan->work.bytes / 50;
    return CT_OK;
}

static ct_status add_bands(cti_step_maker *l, const cti_bands *bands) {
    cti_band_plan *plan = cti_pool_alloc(l->pool, sizeof *plan);
    if (!plan)
        return CT_ERROR_MEMORY;
    CTI_TRY(describe_bands(l, plan, bands));
    size_t start = l->made->step_count, scratch_outside = l->made->scratch_bytes;
    CTI_TRY(cti_add_step(l, (cti_step){.work = CTI_WORK_BANDS, .bands = plan}));
    l->made->scratch_bytes = 0;
    for (int body = 0; body < 2 && bands->bodies[body]; body++) {
        plan->bodies[body] = (int64_t)(l->made->step_count - start);
        CTI_TRY(add_body(l, bands->bodies[body]));
    }
    plan->after = (int64_t)(l->made->step_count - start);
    plan->scratch_bytes = l->made->scratch_bytes;
    l->made->scratch_bytes = scratch_outside;
    l->nanoseconds += plan->nanoseconds;
    return CT_OK;
}

/* ---- Control ---- */

static ct_status open_with(cti_step_maker *l, cti_step step) {
    l->openings[l->depth++] = (cti_opening){l->made->step_count, l->nanoseconds};
    return cti_add_step(l, step);
}

/* Has the step that opened the innermost region jump to the next step to come. */
static void close_region(cti_step_maker *l) {
    size_t first = l->openings[--l->depth].step;
    l->made->steps[first].jump.distance = (int64_t)(l->made->step_count - first);
}

static ct_status add_else(cti_step_maker *l) {
    CTI_TRY(cti_add_step(l, (cti_step){.work = CTI_WORK_JUMP}));
    close_region(l);
    l->openings[l->depth++].step = l->made->step_count - 1;
    return CT_OK;
}

static cti_step loop_step(cti_work work, const cti_action *action) {
    cti_step step = {.work = work,
                     .jump = {.counted = action->statement->kind == CTI_DO_FOR,
                              .reversed = action->statement->reversed}};
    for (int i = 0; i < CTI_REPEAT_STACKS; i++)
        step.from[i] = cti_address_of(action->places[i]);
    return step;
}

static ct_status add_entry(cti_step_maker *l, const cti_action *action) {
    for (int i = CTI_REPEAT_STACKS; i < action->count; i++) {
        const cti_ssa *stack = action->places[i]->first;
        cti_step step = {.work = CTI_WORK_START,
                         .to = cti_address_of(action->places[i]),
                         .stack = {cti_value_bytes(stack), stack->stack_depth > 1,
                                   action->statement->reversed, stack->device}};
        CTI_TRY(CTI_PUSH(l->pool, l->made->made_stacks, step.to.base));
        CTI_TRY(cti_add_step(l, step));
    }
    l->made->facts.may_take_long = true;
    return open_with(l, loop_step(CTI_WORK_ENTER, action));
}

static ct_status add_repeat(cti_step_maker *l, const cti_action *action) {
    const cti_opening *start = &l->openings[l->depth - 1];
    double nanoseconds = l->nanoseconds - start->nanoseconds;
    cti_step step = loop_step(CTI_WORK_REPEAT, action);
    step.jump.distance = (int64_t)start->step + 1 - (int64_t)l->made->step_count;
    step.jump.nanoseconds =
        nanoseconds < EFFECT_NANOSECONDS ? (int64_t)nanoseconds : EFFECT_NANOSECONDS;
    CTI_TRY(cti_add_step(l, step));
    close_region(l);
    return CT_OK;
}

static ct_status add_action(cti_step_maker *l, const cti_action *action) {
    cti_place *const *places = action->places;
    switch (action->kind) {
    case CTI_ACT_RUN:
        if (action->statement->kind == CTI_DO_GET)
            return add_get(l, action);
        return action->statement->loop ? add_loop(l, action) : add_call(l, action);
    case CTI_ACT_COPY: return add_copy(l, places[0], places[1]);
    case CTI_ACT_IF:
        return open_with(
            l, (cti_step){.work = CTI_WORK_JUMP_UNLESS, .from = {cti_address_of(places[0])}});
    case CTI_ACT_ELSE: return add_else(l);
    case CTI_ACT_BANDS: return add_bands(l, action->bands);
    case CTI_ACT_END_IF: close_region(l); return CT_OK;
    case CTI_ACT_REPEAT: return add_entry(l, action);
    case CTI_ACT_COLLECT:
        l->nanoseconds += (double)places[1]->bytes / 16;
        return cti_add_step(l, (cti_step){.work = CTI_WORK_COLLECT,
                                          .to = cti_address_of(places[0]),
                                          .from = {cti_address_of(places[1])},
                                          .stack = {.nested = places[1]->first->stack_depth > 0,
                                                    .device = places[1]->device}});
    case CTI_ACT_END_REPEAT: return add_repeat(l, action);
    default: return CT_OK;
    }
}

static ct_status add_actions(cti_step_maker *l, const cti_schedule *schedule) {
    cti_executable *made = l->made;
    int outputs = made->routine.outputs.count;
    made->base_count = CTI_BASE_INPUTS + made->routine.top->params.count + outputs;
    CTI_TRY(cti_add_device_areas(l, schedule));
    for (const cti_action *action = schedule->first; action; action = action->next) {
        for (int i = 0; i < action->count; i++)
            CTI_TRY(assign_base(l, cti_settled(action->places[i])));
        bool is_added = false;
        CTI_TRY(schedule->devices ? cti_add_device_action(l, action, &is_added) : CT_OK);
        if (is_added)
            continue;
        bool computes = action->kind == CTI_ACT_RUN && action->statement->kind <= CTI_DO_KERNEL;
        l->origin = computes ? action->statement : NULL;
        CTI_TRY(add_action(l, action));
        l->origin = NULL;
    }
    CTI_TRY(cti_close_segment(l));
    for (int i = 0; i < outputs; i++) {
        if (!schedule->outputs[i])
            continue;
        CTI_TRY(assign_base(l, schedule->outputs[i]));
        CTI_TRY(CTI_PUSH(l->pool, made->stack_outputs, i));
        CTI_TRY(CTI_PUSH(l->pool, made->stack_outputs, schedule->outputs[i]->base));
    }
    made->facts.may_take_long |= l->nanoseconds - l->in_effects > LONG_RUN_NANOSECONDS;
    return cti_add_step(l, (cti_step){.work = CTI_WORK_END});
}

ct_status cti_make_steps(cti_executable *executable, const cti_schedule *schedule) {
    cti_step_maker *l = cti_alloc(sizeof *l);
    if (!l)
        return CT_ERROR_MEMORY;
    memset(l, 0, offsetof(cti_step_maker, openings));
    l->made = executable;
    l->pool = &executable->graph.pool;
    executable->facts.arena_bytes = schedule->arena_bytes;
    executable->facts.most_live_bytes = schedule->most_live_bytes;
    ct_status status = add_actions(l, schedule);
    cti_pool_free(&l->scratch);
    cti_free(l, sizeof *l);
    return status;
}
