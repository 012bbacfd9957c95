#include "compiler/liveness.h"

#include "compiler/statements.h"
#include <limits.h>

typedef struct walker {
    cti_liveness *liveness;
    cti_pool *pool;
    int position, depth;
    int body_ends[CTI_MAX_NESTING + 1]; /* by depth; 0 for a region that is not a loop's */
} walker;

static ct_status number(walker *w, const cti_region *region) {
    cti_positions *ends = &w->liveness->ends;
    for (const cti_statement *each = region->first; each; each = each->next) {
        int before = ends->count;
        CTI_TRY(CTI_PUSH(w->pool, *ends, 0));
        for (int side = 0; side < 2 && each->regions[side]; side++) {
            CTI_TRY(number(w, each->regions[side]));
            ends->items[before] = ends->count;
            before = ends->count;
            CTI_TRY(CTI_PUSH(w->pool, *ends, 0));
        }
    }
    return CT_OK;
}

static ct_status note_read(walker *w, const cti_ssa *value) {
    if (!value || !value->region)
        return CT_OK;
    int depth = value->region->depth + 1;
    while (depth <= w->depth && !w->body_ends[depth])
        depth++;
    int position = depth <= w->depth ? w->body_ends[depth] : w->position;
    cti_positions *reads = &w->liveness->reads[value->id];
    if (reads->count > 0 && reads->items[reads->count - 1] == position)
        return CT_OK;
    return CTI_PUSH(w->pool, *reads, position);
}

static ct_status note_reads(walker *w, const cti_ssa_list *list) {
    for (int i = 0; i < list->count; i++)
        CTI_TRY(note_read(w, list->items[i]));
    return CT_OK;
}

static ct_status walk(walker *w, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        int start = ++w->position;
        for (int i = 0; i < each->operands.count; i++)
            CTI_TRY(note_read(w, each->operands.items[i].value));
        for (int i = 0; i < each->results.count; i++)
            CTI_TRY(note_read(w, each->results.items[i].old));
        for (int side = 0; side < 2 && each->regions[side]; side++) {
            w->body_ends[++w->depth] = cti_repeats(each) ? w->liveness->ends.items[start] : 0;
            CTI_TRY(walk(w, each->regions[side]));
            w->position++;
            CTI_TRY(note_reads(w, &each->regions[side]->yields));
            CTI_TRY(note_reads(w, &each->collected));
            w->depth--;
        }
    }
    return CT_OK;
}

ct_status cti_find_liveness(cti_liveness *liveness, cti_pool *pool, const cti_routine *routine) {
    walker w = {.liveness = liveness, .pool = pool};
    *liveness = (cti_liveness){.reads = cti_per_value(pool, routine->graph, sizeof(cti_positions))};
    if (!liveness->reads)
        return CT_ERROR_MEMORY;
    CTI_TRY(CTI_PUSH(pool, liveness->ends, 0));
    CTI_TRY(number(&w, routine->top));
    CTI_TRY(walk(&w, routine->top));
    w.position++;
    CTI_TRY(note_reads(&w, &routine->outputs));
    return note_reads(&w, &routine->finals);
}

static int next_read(const cti_positions *reads, int position) {
    int low = 0, high = reads->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (reads->items[middle] > position)
            high = middle;
        else
            low = middle + 1;
    }
    return low < reads->count ? reads->items[low] : INT_MAX;
}

bool cti_is_read_after(const cti_liveness *liveness, const cti_ssa *value, int position,
                       const cti_untaken *untaken) {
    const cti_positions *reads = &liveness->reads[value->id];
    int next = next_read(reads, position);
    for (; untaken && next > untaken->after; untaken = untaken->outer)
        if (next <= untaken->last)
            next = next_read(reads, untaken->last);
    return next != INT_MAX;
}
