/* Finds the runs of actions that can go band by band. An action in their midst that cannot is put
 * off until after the run, and so is whatever depends on it. */
#include "compiler/bands.h"

#include "base/numbers.h"
#include "compiler/statements.h"
#include <string.h>

enum {
    /* Each band packs the weights for itself, so they must be small, and larger ones need more
     * rows to pay for that. */
    MAX_WEIGHTS = 16384,
    FEW_WEIGHTS = 4096,
    BAND_ROWS = 96,
    MAX_ROW_ELEMENTS = 512,
    MIN_PRODUCTS = 4,
    MAX_PUT_OFF_IN_A_ROW = 16,
};

/* ---- One action ---- */

static bool is_product(const cti_statement *statement) {
    if (statement->kind != CTI_DO_KERNEL ||
        (strcmp(statement->op->name, "matmul") != 0 && strcmp(statement->op->name, "linear") != 0))
        return false;
    const cti_operand *operands = statement->operands.items;
    ct_dtype dtype = operands[0].layout->dtype;
    return (dtype == CT_FLOAT32 || dtype == CT_FLOAT64) && operands[0].layout->rank == 2 &&
           operands[1].layout->rank == 2 && cti_layout_elements(operands[0].layout) > 0 &&
           cti_layout_elements(operands[1].layout) > 0 &&
           cti_is_row_major(statement->results.items[0].layout) &&
           (statement->operands.count == 2 || cti_is_row_major(operands[2].layout));
}

/* A sum is added up as the whole of its value. */
static bool can_total(const cti_result *result) {
    ct_dtype dtype = result->value->dtype;
    return (dtype == CT_FLOAT32 || dtype == CT_FLOAT64) && result->layout->dtype == dtype &&
           cti_covers(result->layout, result->value);
}

static bool find_product_uses(const cti_statement *statement, int64_t rows, cti_row_use *uses) {
    const cti_layout *a = statement->operands.items[0].layout;
    const cti_result *result = &statement->results.items[0];
    cti_row_use *of_result = &uses[statement->operands.count];
    uses[1] = uses[2] = (cti_row_use){CTI_USES_ALL, 0};
    if (a->shape[0] == rows) {
        uses[0] = *of_result = (cti_row_use){CTI_USES_ROWS, 0};
        return cti_layout_elements(statement->operands.items[1].layout) <= MAX_WEIGHTS;
    }
    uses[0] = (cti_row_use){CTI_USES_ROWS, 1};
    uses[1] = (cti_row_use){CTI_USES_ROWS, 0};
    *of_result = (cti_row_use){CTI_USES_SUM, 0};
    return a->shape[1] == rows && strcmp(statement->op->name, "matmul") == 0 && can_total(result) &&
           result->value->count <= MAX_WEIGHTS;
}

static bool find_loop_uses(const cti_statement *statement, int64_t rows, cti_row_use *uses) {
    const cti_loop *loop = statement->loop;
    int64_t elements = cti_product(loop->shape, loop->rank);
    if (loop->rank == 0 || loop->shape[0] != rows || elements == 0 ||
        elements / rows > MAX_ROW_ELEMENTS)
        return false;
    for (int i = 0; i < statement->operands.count; i++)
        *uses++ = (cti_row_use){
            statement->operands.items[i].layout->rank > 0 ? CTI_USES_ROWS : CTI_USES_ALL, 0};
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        bool sums = loop->results[i].reduction != CTI_STORE && (loop->reduced & 1);
        if (sums && (loop->results[i].reduction != CTI_REDUCE_SUM || !can_total(result)))
            return false;
        *uses++ = (cti_row_use){sums ? CTI_USES_SUM : CTI_USES_ROWS, 0};
    }
    return true;
}

/* Nothing shows the order of such actions but their places. */
static bool is_movable(const cti_action *action) {
    return action->kind == CTI_ACT_RUN && action->statement->kind <= CTI_DO_KERNEL &&
           !cti_may_fail(action->statement);
}

bool cti_find_row_uses(const cti_action *action, int64_t rows, cti_row_use *uses) {
    const cti_statement *statement = action->statement;
    return statement->kind == CTI_DO_LOOP
               ? find_loop_uses(statement, rows, uses)
               : is_product(statement) && find_product_uses(statement, rows, uses);
}

/* ---- A run ---- */

typedef struct finder {
    cti_schedule *schedule;
    int attempt; /* at a run; marks from earlier ones are void */
    int64_t rows;
} finder;

static cti_band_marks *marks_of(const finder *f, const cti_action *action, int number) {
    cti_band_marks *marks = &cti_settled(action->places[number])->band;
    if (marks->attempt != f->attempt)
        *marks = (cti_band_marks){.attempt = f->attempt, .uses = marks->uses};
    return marks;
}

/* Does row i touch only the ith of equal parts of the place? */
static bool keeps_to_rows(const finder *f, const cti_action *action, int number, cti_row_use use) {
    const cti_place *place = cti_settled(action->places[number]);
    const cti_layout *layout = cti_layout_in(action->statement, number);
    int64_t row_bytes = cti_row_bytes(layout, use);
    return use.how == CTI_USES_ROWS && place->skipped == 0 &&
           row_bytes * f->rows == (int64_t)place->bytes;
}

static bool can_join(const finder *f, const cti_action *action, const cti_row_use *uses) {
    for (int i = 0; i < action->count; i++) {
        const cti_band_marks *marks = marks_of(f, action, i);
        bool writes = i >= action->statement->operands.count;
        bool keeps = keeps_to_rows(f, action, i, uses[i]);
        if (marks->written_after || (writes && marks->read_after))
            return false;
        if (writes ? uses[i].how != CTI_USES_SUM && (!keeps || marks->read_across)
                   : !keeps && marks->written)
            return false;
    }
    return true;
}

static void note_joined(const finder *f, const cti_action *action, const cti_row_use *uses) {
    for (int i = 0; i < action->count; i++) {
        cti_band_marks *marks = marks_of(f, action, i);
        if (uses[i].how == CTI_USES_SUM) {
            marks->written_after = true;
            continue;
        }
        marks->uses_inside++;
        marks->read_across |= !keeps_to_rows(f, action, i, uses[i]);
        if (i >= action->statement->operands.count)
            marks->written = true;
        else
            marks->comes_in |= !marks->written;
    }
}

static void note_put_off(const finder *f, const cti_action *action) {
    for (int i = 0; i < action->count; i++) {
        cti_band_marks *marks = marks_of(f, action, i);
        *(i < action->statement->operands.count ? &marks->read_after : &marks->written_after) =
            true;
    }
}

static int64_t weights_of(const cti_statement *product, const cti_row_use *uses) {
    return uses[1].how == CTI_USES_ALL ? cti_layout_elements(product->operands.items[1].layout)
                                       : product->results.items[0].value->count;
}

/* Marks the actions of the run that starts with `first`, and returns how many rows its bands have:
 * 0 if it is not worth having. */
static int64_t mark_run(finder *f, cti_action *first, cti_action **last) {
    int products = 0, put_off = 0;
    int64_t most_weights = 0;
    f->attempt++;
    for (cti_action *each = first; each && is_movable(each) && put_off < MAX_PUT_OFF_IN_A_ROW;
         each = each->next) {
        cti_row_use uses[CTI_LOOP_MAX_OPERANDS];
        each->is_in_run = cti_find_row_uses(each, f->rows, uses) && can_join(f, each, uses);
        if (!each->is_in_run) {
            note_put_off(f, each);
            put_off++;
            continue;
        }
        note_joined(f, each, uses);
        put_off = 0;
        *last = each;
        if (each->statement->kind == CTI_DO_KERNEL) {
            products++;
            most_weights = cti_max(most_weights, weights_of(each->statement, uses));
        }
    }
    int64_t most_rows = most_weights > FEW_WEIGHTS ? 2 * BAND_ROWS : BAND_ROWS, count = 2;
    while (count * most_rows < f->rows)
        count *= 2;
    return products >= MIN_PRODUCTS && f->rows > most_rows ? cti_ceil_div(f->rows, count) : 0;
}

/* Unlinks the marked actions from `*link` to `last`, and returns them as a list. */
static cti_action *take_run(cti_action **link, const cti_action *last) {
    cti_action *run = NULL, **end = &run;
    for (cti_action *each = NULL; each != last;) {
        each = *link;
        if (!each->is_in_run) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        *end = each;
        end = &each->next;
    }
    *end = NULL;
    return run;
}

static ct_status try_run(finder *f, cti_action **link) {
    cti_action *first = *link, *last = NULL;
    cti_row_use uses[CTI_LOOP_MAX_OPERANDS];
    if (!is_movable(first) || !is_product(first->statement))
        return CT_OK;
    f->rows = first->statement->operands.items[0].layout->shape[0];
    if (f->rows <= BAND_ROWS || !cti_find_row_uses(first, f->rows, uses))
        return CT_OK;
    int64_t band_rows = mark_run(f, first, &last);
    if (band_rows == 0)
        return CT_OK;
    cti_bands *bands = cti_pool_alloc(&f->schedule->pool, sizeof *bands);
    if (!bands)
        return CT_ERROR_MEMORY;
    *bands = (cti_bands){.rows = f->rows, .band_rows = band_rows, .whole = take_run(link, last)};
    cti_action *action = cti_make_bands(f->schedule, bands);
    if (!action)
        return CT_ERROR_MEMORY;
    action->next = *link;
    *link = action;
    return CT_OK;
}

ct_status cti_gather_bands(cti_schedule *schedule) {
    for (const cti_action *each = schedule->first; each; each = each->next)
        for (int i = 0; i < each->count; i++)
            cti_settled(each->places[i])->band.uses++;
    finder f = {.schedule = schedule};
    for (cti_action **link = &schedule->first; *link; link = &(*link)->next)
        CTI_TRY(try_run(&f, link));
    return CT_OK;
}
