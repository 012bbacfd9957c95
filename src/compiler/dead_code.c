/* Removes the statements, results and carried values that no output or effect needs. */
#include "compiler/passes.h"
#include "compiler/statements.h"

typedef struct mark {
    bool live;
    int position; /* among the parameters, results or stacks that it is one of */
} mark;

typedef struct marker {
    mark *marks;
    const cti_ssa **pending; /* a value enters once */
    int pending_count;
} marker;

static void need(marker *m, const cti_ssa *value) {
    if (!value || m->marks[value->id].live)
        return;
    m->marks[value->id].live = true;
    m->pending[m->pending_count++] = value;
}

static void need_operands(marker *m, const cti_statement *statement) {
    for (int i = 0; i < statement->operands.count; i++)
        need(m, statement->operands.items[i].value);
}

static void need_control(marker *m, const cti_statement *statement) {
    need(m, statement->operands.items[0].value);
    if (cti_repeats(statement))
        need(m, statement->regions[0]->yields.items[0]);
}

/* A write to an input counts as one, since a failure may come before it is overwritten. So does a
 * `while`, which may never end. */
static bool need_if_effect(marker *m, const cti_statement *statement) {
    if (statement->kind == CTI_DO_WHILE) {
        need(m, statement->results.items[0].value);
        return true;
    }
    bool is_effect = statement->kind == CTI_DO_EFFECT;
    for (int i = 0; !statement->regions[0] && i < statement->results.count; i++)
        is_effect |= statement->results.items[i].value->home != NULL;
    if (is_effect)
        need_operands(m, statement);
    if (is_effect && statement->results.count > 0)
        need(m, statement->results.items[0].value);
    return is_effect;
}

static void find_effects(marker *m, const cti_region *region) {
    for (int i = 0; i < region->params.count; i++)
        m->marks[region->params.items[i]->id].position = i;
    for (const cti_statement *each = region->first; each; each = each->next) {
        for (int i = 0; i < each->results.count; i++)
            m->marks[each->results.items[i].value->id].position = i;
        for (int i = 0; i < each->stacks.count; i++)
            m->marks[each->stacks.items[i]->id].position = i;
        for (int side = 0; side < 2 && each->regions[side]; side++)
            find_effects(m, each->regions[side]);
        if (!need_if_effect(m, each))
            continue;
        for (const cti_region *around = region; around->owner; around = around->parent)
            need_control(m, around->owner);
    }
}

static void need_from_region(marker *m, const cti_statement *statement, const cti_ssa *value) {
    int at = m->marks[value->id].position;
    const cti_region *first = statement->regions[0];
    need_control(m, statement);
    if (statement->kind == CTI_DO_IF) {
        need(m, first->yields.items[at]);
        need(m, statement->regions[1]->yields.items[at]);
    } else if (value->stack_depth > 0) {
        need(m, statement->collected.items[at]);
    } else if (at > 0) {
        need(m, statement->operands.items[at].value);
        need(m, first->yields.items[at]);
        need(m, statement->results.items[at].value);
    }
}

/* A loop program or a kernel makes all of its results or none, so the first stands for them. */
static void need_sources(marker *m, const cti_ssa *value) {
    const cti_statement *maker = value->maker;
    if (!maker && value->region)
        maker = value->region->owner;
    if (!maker)
        return;
    if (maker->regions[0]) {
        need_from_region(m, maker, value);
    } else if (value != maker->results.items[0].value) {
        need(m, maker->results.items[0].value);
    } else {
        need_operands(m, maker);
        for (int i = 0; i < maker->results.count; i++)
            need(m, maker->results.items[i].old);
    }
}

static bool is_live(const marker *m, const cti_ssa *value) {
    return m->marks[value->id].live;
}

static void drop_results(const marker *m, cti_statement *statement) {
    bool repeats = cti_repeats(statement);
    cti_region *first = statement->regions[0], *last = statement->regions[!repeats];
    int kept = repeats;
    for (int i = kept; i < statement->results.count; i++) {
        if (!is_live(m, statement->results.items[i].value))
            continue;
        statement->results.items[kept] = statement->results.items[i];
        first->yields.items[kept] = first->yields.items[i];
        last->yields.items[kept] = last->yields.items[i];
        if (repeats) {
            statement->operands.items[kept] = statement->operands.items[i];
            first->params.items[kept] = first->params.items[i];
        }
        kept++;
    }
    statement->results.count = first->yields.count = last->yields.count = kept;
    if (repeats)
        statement->operands.count = first->params.count = kept;
}

static void drop_stacks(const marker *m, cti_statement *statement) {
    int kept = 0;
    for (int i = 0; i < statement->stacks.count; i++) {
        if (!is_live(m, statement->stacks.items[i]))
            continue;
        statement->collected.items[kept] = statement->collected.items[i];
        statement->stacks.items[kept++] = statement->stacks.items[i];
    }
    statement->stacks.count = statement->collected.count = kept;
}

static void sweep(const marker *m, cti_region *region);

static bool sweep_statement(const marker *m, cti_statement *statement) {
    bool stays = statement->kind == CTI_DO_EFFECT;
    for (int i = 0; i < statement->results.count; i++)
        stays |= is_live(m, statement->results.items[i].value);
    if (!statement->regions[0])
        return stays;
    drop_results(m, statement);
    drop_stacks(m, statement);
    for (int side = 0; side < 2 && statement->regions[side]; side++) {
        sweep(m, statement->regions[side]);
        stays |= statement->regions[side]->first != NULL;
    }
    return stays || statement->stacks.count > 0;
}

static void sweep(const marker *m, cti_region *region) {
    cti_statement *each = region->first;
    region->first = region->last = NULL;
    for (cti_statement *next; each; each = next) {
        next = each->next;
        if (sweep_statement(m, each))
            cti_append_statement(region, each);
    }
}

ct_status cti_remove_dead_code(cti_routine *routine) {
    cti_pool pool = {0};
    marker m = {.marks = cti_per_value(&pool, routine->graph, sizeof *m.marks),
                .pending = cti_per_value(&pool, routine->graph, sizeof *m.pending)};
    bool ready = m.marks && m.pending;
    if (ready) {
        find_effects(&m, routine->top);
        for (int i = 0; i < routine->outputs.count; i++)
            need(&m, routine->outputs.items[i]);
        for (int i = 0; i < routine->finals.count; i++)
            need(&m, routine->finals.items[i]);
        while (m.pending_count > 0)
            need_sources(&m, m.pending[--m.pending_count]);
        sweep(&m, routine->top);
    }
    cti_pool_free(&pool);
    return ready ? CT_OK : CT_ERROR_MEMORY;
}
