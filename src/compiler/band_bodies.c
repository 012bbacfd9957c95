/* Rewrites a run of actions as what one band does: the same on fewer rows, with windows for the
 * places outside, and an arena of its own for the rest. */
#include "base/memory.h"
#include "base/numbers.h"
#include "compiler/bands.h"
#include "compiler/statements.h"
#include "compiler/steps.h"

typedef struct writer {
    cti_pool *pool;
    cti_bands *bands;
    int64_t rows; /* of the band at hand */
    cti_action **end;
    CTI_LIST(cti_place *) totals, parts; /* by total */
    int totals_met;
} writer;

/* These return NULL on failure. */

static cti_place *new_place(writer *w, cti_place place) {
    return cti_pool_copy(w->pool, &place, sizeof place);
}

static cti_action *new_action(cti_pool *pool, cti_action_kind kind, int count) {
    cti_action *action = cti_pool_alloc(pool, sizeof *action + (size_t)count * sizeof(void *));
    if (action) {
        action->kind = kind;
        action->count = count;
    }
    return action;
}

static cti_action *add_action(writer *w, cti_action_kind kind, int count) {
    cti_action *action = *w->end = new_action(w->pool, kind, count);
    w->end = action ? &action->next : w->end;
    return action;
}

static cti_place *window_on(writer *w, cti_place *outer, int64_t row_bytes) {
    cti_bands *bands = w->bands;
    for (int i = 0; i < bands->windows.count; i++)
        if (bands->windows.items[i].outer == outer &&
            bands->windows.items[i].row_bytes == row_bytes)
            return bands->windows.items[i].inner;
    cti_place *inner = new_place(w, (cti_place){.kind = CTI_IN_BAND,
                                                .skipped = outer->skipped,
                                                .base = CTI_BASE_INPUTS + bands->windows.count});
    cti_band_window window = {outer, inner, row_bytes};
    return inner && CTI_PUSH(w->pool, bands->windows, window) == CT_OK ? inner : NULL;
}

static cti_place *place_in_band(writer *w, cti_place *place, int64_t row_bytes) {
    const cti_band_marks *marks = &place->band;
    if (place->kind != CTI_IN_ARENA || marks->uses_inside < marks->uses || marks->comes_in)
        return window_on(w, place, row_bytes);
    place->bytes = (size_t)(row_bytes * w->bands->band_rows);
    return place;
}

/* Returns the number of the next sum's total, or -1 on failure. Both bodies meet the same ones. */
static int next_total(writer *w, cti_place *outer, const cti_ssa *value) {
    cti_bands *bands = w->bands;
    if (w->totals_met < w->totals.count)
        return w->totals_met++;
    cti_place *total = new_place(
        w,
        (cti_place){.kind = CTI_IN_BAND, .offset = bands->totals_bytes, .base = CTI_BASE_TOTALS});
    cti_place *part = new_place(
        w, (cti_place){.kind = CTI_IN_ARENA, .first = value, .bytes = cti_value_bytes(value)});
    cti_band_total listed = {outer, value, bands->totals_bytes};
    if (!total || !part || CTI_PUSH(w->pool, bands->totals, listed) != CT_OK ||
        CTI_PUSH(w->pool, w->totals, total) != CT_OK || CTI_PUSH(w->pool, w->parts, part) != CT_OK)
        return -1;
    bands->totals_bytes += (size_t)cti_round_up((int64_t)part->bytes, CTI_ALIGNMENT);
    return w->totals_met++;
}

/* A product adds straight to its total, and a loop program by way of a part. */
static cti_place *place_for_sum(writer *w, const cti_action *action, int number) {
    const cti_statement *statement = action->statement;
    int total = next_total(w, cti_settled(action->places[number]),
                           statement->results.items[number - statement->operands.count].value);
    if (total < 0 || !statement->loop)
        return total < 0 ? NULL : w->totals.items[total];
    cti_action *addition = add_action(w, CTI_ACT_ADD, 2);
    if (!addition)
        return NULL;
    addition->places[0] = w->totals.items[total];
    return addition->places[1] = w->parts.items[total];
}

static const cti_layout *layout_in_band(writer *w, const cti_layout *layout, cti_row_use use) {
    if (use.how != CTI_USES_ROWS)
        return layout;
    cti_layout shorter = *layout;
    shorter.shape[use.axis] = w->rows;
    return cti_pool_copy(w->pool, &shorter, sizeof shorter);
}

static const cti_loop *loop_in_band(writer *w, const cti_loop *loop) {
    cti_loop shorter = *loop;
    int64_t *shape = cti_pool_copy(w->pool, loop->shape, (size_t)loop->rank * sizeof *shape);
    if (!shape)
        return NULL;
    shape[0] = w->rows;
    shorter.shape = shape;
    return cti_pool_copy(w->pool, &shorter, sizeof shorter);
}

static const cti_statement *statement_in_band(writer *w, const cti_statement *whole,
                                              const cti_row_use *uses) {
    cti_statement own = *whole;
    cti_operand *operands = own.operands.items =
        cti_pool_alloc(w->pool, (size_t)(own.operands.count + 1) * sizeof *operands);
    cti_result *results = own.results.items =
        cti_pool_copy(w->pool, own.results.items, (size_t)own.results.count * sizeof *results);
    bool made = operands && results && (!own.loop || (own.loop = loop_in_band(w, own.loop)));
    for (int i = 0; made && i < own.operands.count; i++) {
        operands[i] = whole->operands.items[i];
        made = (operands[i].layout = layout_in_band(w, operands[i].layout, *uses++)) != NULL;
    }
    for (int i = 0; made && i < own.results.count; i++)
        made = (results[i].layout = layout_in_band(w, results[i].layout, *uses++)) != NULL;
    return made ? cti_pool_copy(w->pool, &own, sizeof own) : NULL;
}

static ct_status write_action(writer *w, const cti_action *whole) {
    cti_row_use uses[CTI_LOOP_MAX_OPERANDS];
    cti_find_row_uses(whole, w->bands->rows, uses);
    cti_action *own =
        add_action(w, whole->statement->loop ? CTI_ACT_RUN : CTI_ACT_PRODUCT, whole->count);
    if (!own || !(own->statement = statement_in_band(w, whole->statement, uses)))
        return CT_ERROR_MEMORY;
    for (int i = 0; i < whole->count; i++) {
        int64_t row_bytes = cti_row_bytes(cti_layout_in(whole->statement, i), uses[i]);
        own->places[i] = uses[i].how == CTI_USES_SUM
                             ? place_for_sum(w, whole, i)
                             : place_in_band(w, cti_settled(whole->places[i]), row_bytes);
        if (!own->places[i])
            return CT_ERROR_MEMORY;
    }
    return CT_OK;
}

static ct_status write_bodies(cti_schedule *schedule, cti_bands *bands) {
    writer w = {.pool = &schedule->pool, .bands = bands};
    const int64_t rows[2] = {bands->band_rows, bands->rows % bands->band_rows};
    for (int body = 0; body < 2 && rows[body] > 0; body++) {
        w.rows = rows[body];
        w.end = &bands->bodies[body];
        w.totals_met = 0;
        for (const cti_action *each = bands->whole; each; each = each->next)
            CTI_TRY(write_action(&w, each));
    }
    cti_schedule own = {.first = bands->bodies[0]};
    ct_status status = cti_lay_out_arena(&own, CTI_CPU);
    bands->arena_bytes = own.arena_bytes;
    cti_pool_free(&own.pool);
    return status;
}

cti_action *cti_make_bands(cti_schedule *schedule, cti_bands *bands) {
    if (write_bodies(schedule, bands) != CT_OK)
        return NULL;
    int windows = bands->windows.count;
    cti_action *action = new_action(&schedule->pool, CTI_ACT_BANDS, windows + bands->totals.count);
    if (!action)
        return NULL;
    action->bands = bands;
    for (int i = 0; i < action->count; i++)
        action->places[i] =
            i < windows ? bands->windows.items[i].outer : bands->totals.items[i - windows].outer;
    return action;
}
