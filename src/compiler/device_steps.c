/* The steps of work that involves a device, and the segments of it that can be recorded. */
#include "backend/placed.h"
#include "base/numbers.h"
#include "compiler/step_maker.h"
#include "tensor/recording.h"
#include <string.h>

enum {
    LAUNCH_NANOSECONDS = 5000,
    WAIT_NANOSECONDS = 200000, /* enough to have a binding let others run */
    MOST_STAGED_BYTES = 65536, /* of one operand */
    STAGED_ALIGNMENT = 16,
};

/* ---- Memory ---- */

ct_status cti_add_device_areas(cti_step_maker *l, const cti_schedule *schedule) {
    cti_executable *made = l->made;
    for (int device = 1; device < CTI_MAX_DEVICES; device++) {
        if (!(schedule->devices >> device & 1))
            continue;
        cti_device_area area = {.device = device,
                                .arena_bytes = schedule->device_arena_bytes[device]};
        area.arena_base = made->base_count++;
        area.constants_base = made->base_count++;
        area.staged_base = made->base_count++;
        made->facts.device_bytes += area.arena_bytes;
        CTI_TRY(CTI_PUSH(l->pool, made->areas, area));
    }
    made->gathered_base = schedule->devices ? made->base_count++ : 0;
    return CT_OK;
}

/* The address that is kept under `key`, whose base is 0 until it is set. NULL on failure. */
static cti_address *kept_address(cti_step_maker *l, const int64_t key[4]) {
    void **slot = cti_table_slot(&l->scratch, &l->device_constants, key, 4 * sizeof *key);
    if (slot && !*slot)
        *slot = cti_pool_alloc(&l->scratch, sizeof(cti_address));
    return slot ? *slot : NULL;
}

ct_status cti_constant_on(cti_step_maker *l, int device, const void *data, size_t bytes,
                          cti_address *address) {
    cti_address *kept = kept_address(l, (int64_t[]){-1, device, (intptr_t)data, (int64_t)bytes});
    if (!kept)
        return CT_ERROR_MEMORY;
    if (!kept->base) {
        cti_device_area *area = cti_area_of(l->made, device);
        *kept = (cti_address){(int64_t)area->constant_bytes, area->constants_base};
        area->constant_bytes += (size_t)cti_round_up((int64_t)bytes, CTI_DEVICE_ALIGNMENT);
        CTI_TRY(CTI_PUSH(l->pool, l->made->device_constants,
                         (cti_device_constant){device, *kept, data, bytes}));
    }
    *address = *kept;
    return CT_OK;
}

/* Has the CPU gather these bytes now, and changes `address` to where the open segment has them. */
static ct_status stage(cti_step_maker *l, cti_address *address, size_t bytes) {
    cti_executable *made = l->made;
    cti_address *kept =
        kept_address(l, (int64_t[]){(int64_t)l->segment->number << 32 | l->put_off.count,
                                    address->base, address->offset, (int64_t)bytes});
    if (!kept)
        return CT_ERROR_MEMORY;
    if (!kept->base) {
        *kept = (cti_address){(int64_t)made->staged_bytes,
                              cti_area_of(made, l->segment->device)->staged_base};
        made->staged_bytes += (size_t)cti_round_up((int64_t)bytes, STAGED_ALIGNMENT);
        if (bytes > 0)
            CTI_TRY(cti_add_step(l, (cti_step){.work = CTI_WORK_COPY,
                                               .to = {kept->offset, made->gathered_base},
                                               .from = {*address},
                                               .bytes = bytes}));
    }
    *address = *kept;
    return CT_OK;
}

/* Where a step on `device` finds `bytes` of a place, which start at `view->start`. */
static ct_status locate(cti_step_maker *l, int device, cti_place *place, size_t bytes,
                        cti_view *view) {
    view->device = place->device;
    if (device == CTI_CPU || place->device != CTI_CPU)
        return CT_OK;
    if (place->kind == CTI_IN_CONSTANT) {
        int64_t offset = view->start.offset;
        CTI_TRY(cti_constant_on(l, device, place->first->constant, place->bytes, &view->start));
        view->start.offset += offset;
    } else if (l->segment) {
        CTI_TRY(stage(l, &view->start, bytes));
    } else {
        return CT_OK;
    }
    view->device = device;
    return CT_OK;
}

/* ---- Segments ---- */

static bool is_written(const cti_action *action, int number) {
    return action->kind == CTI_ACT_COPY ? number == 0 : number >= action->statement->operands.count;
}

static size_t bytes_used(const cti_action *action, int number) {
    if (action->kind == CTI_ACT_COPY)
        return action->places[0]->bytes;
    return (size_t)cti_span_bytes(cti_layout_in(action->statement, number));
}

static bool can_be_recorded(const cti_action *action, int device) {
    for (int i = 0; i < action->count; i++) {
        const cti_place *place = action->places[i];
        bool can_be_staged =
            place->device == CTI_CPU && !is_written(action, i) &&
            (place->kind == CTI_IN_CONSTANT || bytes_used(action, i) <= MOST_STAGED_BYTES);
        if (place->device != device && !can_be_staged)
            return false;
    }
    return cti_can_record(device);
}

ct_status cti_close_segment(cti_step_maker *l) {
    cti_segment *segment = l->segment;
    if (!segment)
        return CT_OK;
    l->segment = NULL;
    segment->length = l->put_off.count;
    segment->staged_bytes = l->made->staged_bytes - segment->first_staged;
    CTI_TRY(cti_add_step(l, (cti_step){.work = CTI_WORK_SEGMENT, .segment = segment}));
    for (int i = 0; i < l->put_off.count; i++) {
        l->origin = l->put_off.items[i].origin;
        CTI_TRY(cti_add_step(l, l->put_off.items[i]));
    }
    l->origin = NULL;
    l->put_off.count = 0;
    return CT_OK;
}

static ct_status note_loose_base(cti_step_maker *l, const cti_place *place, bool writes) {
    cti_segment *segment = l->segment;
    if (place->device == CTI_CPU || place->kind == CTI_IN_ARENA || place->bytes == 0)
        return CT_OK;
    int at = segment->loose.count - 1;
    while (at >= 0 && segment->loose.items[at].base != place->base)
        at--;
    if (at >= 0) {
        segment->loose.items[at].goes_out |= writes;
        return CT_OK;
    }
    bool is_blank = place->kind == CTI_IN_OUTPUT && !place->is_touched && l->depth == 0;
    return CTI_PUSH(l->pool, segment->loose,
                    (cti_loose_base){place->base, place->bytes, !is_blank, writes,
                                     place->kind == CTI_IN_INPUT});
}

/* Leaves a segment open if the action, which runs on `device`, can be in one. */
static ct_status choose_segment(cti_step_maker *l, const cti_action *action, int device) {
    bool is_recorded = can_be_recorded(action, device);
    if (l->segment && (!is_recorded || l->segment->device != device))
        CTI_TRY(cti_close_segment(l));
    l->nanoseconds += device == CTI_CPU ? WAIT_NANOSECONDS : LAUNCH_NANOSECONDS;
    if (!is_recorded)
        return CT_OK;
    if (!l->segment) {
        if (!(l->segment = cti_pool_alloc(l->pool, sizeof *l->segment)))
            return CT_ERROR_MEMORY;
        *l->segment = (cti_segment){.device = device,
                                    .number = l->made->segments.count,
                                    .first_staged = l->made->staged_bytes};
        CTI_TRY(CTI_PUSH(l->pool, l->made->segments, l->segment));
    }
    l->segment->may_fault |= action->kind == CTI_ACT_RUN && cti_may_fail(action->statement);
    for (int i = 0; i < action->count; i++)
        CTI_TRY(note_loose_base(l, cti_settled(action->places[i]), is_written(action, i)));
    return CT_OK;
}

static ct_status add_or_put_off(cti_step_maker *l, cti_step step) {
    if (l->segment)
        return CTI_PUSH(&l->scratch, l->put_off, step);
    l->origin = step.origin;
    ct_status status = cti_add_step(l, step);
    l->origin = NULL;
    return status;
}

/* ---- Work with a device ---- */

static ct_status add_transfer(cti_step_maker *l, const cti_action *action) {
    cti_place *to = action->places[0], *from = cti_settled(action->places[1]);
    if (to->bytes == 0)
        return CT_OK;
    CTI_TRY(choose_segment(l, action, to->device));
    cti_view source = {.start = cti_address_of(from)};
    source.start.offset += (int64_t)to->skipped;
    CTI_TRY(locate(l, to->device, from, to->bytes, &source));
    return add_or_put_off(l, (cti_step){.work = CTI_WORK_TRANSFER,
                                        .to = cti_address_of(to),
                                        .from = {source.start},
                                        .transfer = {to->bytes, to->device, source.device}});
}

static ct_status choose_kernel(const cti_statement *statement, cti_step *step) {
    int device = step->call.device;
    if (device != CTI_CPU) {
        CTI_TRY(cti_device_kernel_of(statement, device, &step->call.kernel));
        if (step->call.kernel)
            return CT_OK;
        CTI_TRY(cti_warn_of_fallback(device, statement->op));
    }
    step->call.device = CTI_CPU;
    step->call.kernel = cti_kernel_of(statement);
    return step->call.kernel ? CT_OK : cti_failed();
}

static ct_status add_placed(cti_step_maker *l, const cti_action *action) {
    const cti_statement *statement = action->statement;
    cti_executable *made = l->made;
    if (statement->loop ? cti_layout_elements(statement->results.items[0].layout) == 0
                        : !cti_has_work(statement))
        return CT_OK;
    cti_step step = {.work = CTI_WORK_PLACED,
                     .origin = statement,
                     .call = {statement, NULL, made->tensors.count, made->arg_count,
                              cti_statement_device(statement)}};
    CTI_TRY(statement->loop ? CT_OK : choose_kernel(statement, &step));
    made->arg_count += statement->arg_count;
    CTI_TRY(choose_segment(l, action, step.call.device));
    int count = statement->loop ? action->count
                                : statement->operands.count + cti_output_count(statement->op);
    for (int i = 0; i < count; i++) {
        cti_view view = {.layout = cti_layout_in(statement, i)};
        view.start = cti_address_in(action->places[i], view.layout);
        CTI_TRY(locate(l, step.call.device, action->places[i], bytes_used(action, i), &view));
        CTI_TRY(cti_add_view(l, view));
    }
    return add_or_put_off(l, step);
}

/* ---- The rest ---- */

static bool computes(const cti_action *action) {
    return action->kind == CTI_ACT_RUN
               ? action->statement->kind <= CTI_DO_KERNEL
               : action->kind == CTI_ACT_COPY && action->places[0]->kind != CTI_IN_POINTER;
}

/* The CPU's work goes ahead of the open segment, unless the order could be seen. A draw does all
 * the same, or each dropout would end a segment. */
static ct_status keep_order(cti_step_maker *l, const cti_action *action) {
    const cti_statement *statement = action->statement;
    bool runs = action->kind == CTI_ACT_RUN;
    if (action->kind == CTI_ACT_RESERVE || (runs && statement->kind == CTI_DO_GET) ||
        (runs && statement->op && strcmp(statement->op->name, "next_key") == 0))
        return CT_OK;
    bool is_seen = runs && statement->kind == CTI_DO_EFFECT;
    for (int i = 0; i < action->count && computes(action); i++)
        is_seen |= is_written(action, i) && cti_settled(action->places[i])->kind == CTI_IN_INPUT;
    if (is_seen || !computes(action) || (runs && cti_may_fail(statement)))
        CTI_TRY(cti_close_segment(l));
    return is_seen && l->made->segments.count + l->depth > 0
               ? cti_add_step(l, (cti_step){.work = CTI_WORK_WAIT})
               : CT_OK;
}

ct_status cti_add_device_action(cti_step_maker *l, const cti_action *action, bool *is_added) {
    *is_added = false;
    for (int i = 0; i < action->count && computes(action); i++)
        *is_added |= action->places[i]->device != CTI_CPU;
    CTI_TRY(!*is_added                    ? keep_order(l, action)
            : action->kind == CTI_ACT_RUN ? add_placed(l, action)
                                          : add_transfer(l, action));
    for (int i = 0; i < action->count; i++)
        cti_settled(action->places[i])->is_touched = true;
    return CT_OK;
}
