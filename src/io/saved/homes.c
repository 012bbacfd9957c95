#include "compiler/statements.h"
#include "io/saved/reader.h"

typedef struct search {
    int *positions;    /* by value: among the results or the parameters that it is one of */
    cti_ssa **pending; /* a value enters once */
    int pending_count;
} search;

static void note_positions(search *s, const cti_region *region) {
    for (int i = 0; i < region->params.count; i++)
        s->positions[region->params.items[i]->id] = i;
    for (const cti_statement *each = region->first; each; each = each->next) {
        for (int i = 0; i < each->results.count; i++)
            s->positions[each->results.items[i].value->id] = i;
        for (int side = 0; side < 2 && each->regions[side]; side++)
            note_positions(s, each->regions[side]);
    }
}

static void claim(search *s, cti_ssa *value, cti_ssa *home) {
    if (!value || value->home || value->constant || value->device != home->device)
        return;
    const cti_statement *source = value->maker ? value->maker : value->region->owner;
    bool counts_trips = cti_repeats(source) && s->positions[value->id] == 0;
    if (!source || source->kind == CTI_DO_GET || counts_trips)
        return;
    value->home = home;
    s->pending[s->pending_count++] = value;
}

static void claim_sources(search *s, const cti_ssa *value) {
    const cti_statement *source = value->maker ? value->maker : value->region->owner;
    int at = s->positions[value->id];
    claim(s, source->results.items[at].old, value->home);
    if (!source->regions[0])
        return;
    for (int side = 0; side < 2 && source->regions[side]; side++)
        claim(s, source->regions[side]->yields.items[at], value->home);
    if (cti_repeats(source)) {
        claim(s, source->operands.items[at].value, value->home);
        claim(s, source->regions[0]->params.items[at], value->home);
    }
}

ct_status cti_assign_homes(const cti_routine *routine) {
    cti_pool pool = {0};
    search s = {.positions = cti_per_value(&pool, routine->graph, sizeof *s.positions),
                .pending = cti_per_value(&pool, routine->graph, sizeof *s.pending)};
    bool ready = s.positions && s.pending;
    if (ready) {
        note_positions(&s, routine->top);
        for (int i = 0; i < routine->finals.count; i++)
            claim(&s, routine->finals.items[i], routine->top->params.items[i]);
        while (s.pending_count > 0)
            claim_sources(&s, s.pending[--s.pending_count]);
    }
    cti_pool_free(&pool);
    return ready ? CT_OK : CT_ERROR_MEMORY;
}
