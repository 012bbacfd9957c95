/* Packs places into the arena, so that those in use at the same time do not overlap.
 *
 * A walk through time hands out holes, as an allocator would. It is linear, and reuses memory that
 * is still in the cache. At first it reuses a hole only for a place of the same size, so that each
 * core gets the part that it had before. Then it splits and joins holes. Where that too wastes
 * much, the largest places are fitted first instead, and those that end up too high move forward
 * for another round. */
#include "base/memory.h"
#include "base/numbers.h"
#include "compiler/lending.h"
#include <stdlib.h>

enum {
    MOST_HOLES_TRIED = 64,
    MOST_FITTED = 4096,
    USUAL_ROUNDS = 8, /* of fitting; the rest are for a waste of more than a sixth */
    MOST_ROUNDS = 200,
    FITTING_BUDGET = 1 << 25, /* pairs of places, over the rounds after the first */
};

/* A place in use, or a hole. */
typedef struct block {
    cti_place *place;
    size_t offset, bytes;
    bool is_hole, is_fitted;
    struct block *below, *above; /* in memory */
    struct block *newer, *older; /* among the holes */
    struct block *next_ending;   /* at the same time */
} block;

typedef struct packer {
    cti_pool *pool;
    cti_place_list places, outputs; /* by first use */
    block *blocks;                  /* one for each */
    block **endings;                /* by time */
    block *newest_hole, *top;
    int device;
    bool keeps_sizes;
} packer;

/* ---- Lifetimes ---- */

typedef struct open_loop {
    int start;
    CTI_LIST(cti_place *) outlasting; /* places from before it, which every trip may read */
} open_loop;

static ct_status note_use(packer *p, cti_place *place, int time, open_loop *loops, int depth) {
    if (place->device != p->device)
        return CT_OK;
    if (place->kind == CTI_IN_OUTPUT && place->first_use == 0) {
        place->first_use = depth > 0 ? loops[0].start : time;
        return CTI_PUSH(p->pool, p->outputs, place);
    }
    if (place->kind != CTI_IN_ARENA || place->bytes == 0)
        return CT_OK;
    if (place->first_use == 0) {
        place->first_use = time;
        CTI_TRY(CTI_PUSH(p->pool, p->places, place));
    }
    int outermost = depth;
    while (outermost > 0 && loops[outermost - 1].start > place->first_use)
        outermost--;
    bool is_listed = outermost == depth || place->last_use > loops[outermost].start;
    place->last_use = time;
    return is_listed ? CT_OK : CTI_PUSH(p->pool, loops[outermost].outlasting, place);
}

static ct_status find_lifetimes(packer *p, const cti_action *action, int *end) {
    open_loop loops[CTI_MAX_NESTING];
    int depth = 0, time = 1;
    for (; action; action = action->next, time++) {
        for (int i = 0; i < action->count; i++)
            CTI_TRY(note_use(p, cti_settled(action->places[i]), time, loops, depth));
        if (action->kind == CTI_ACT_REPEAT) {
            loops[depth++] = (open_loop){.start = time};
        } else if (action->kind == CTI_ACT_END_REPEAT && depth > 0) {
            const open_loop *loop = &loops[--depth];
            for (int i = 0; i < loop->outlasting.count; i++)
                loop->outlasting.items[i]->last_use = time;
        }
    }
    *end = time;
    return CT_OK;
}

static size_t padded_bytes(const cti_place *place) {
    size_t unit = place->device ? CTI_DEVICE_ALIGNMENT : CTI_ALIGNMENT;
    return (place->bytes + unit - 1) & ~(unit - 1);
}

/* ---- Handing out holes ---- */

static void forget_hole(packer *p, const block *hole) {
    *(hole->newer ? &hole->newer->older : &p->newest_hole) = hole->older;
    if (hole->older)
        hole->older->newer = hole->newer;
}

static void remove_hole(packer *p, const block *hole) {
    forget_hole(p, hole);
    *(hole->above ? &hole->above->below : &p->top) = hole->below;
    if (hole->below)
        hole->below->above = hole->above;
}

static void release(packer *p, block *own) {
    if (!p->keeps_sizes && own->below && own->below->is_hole) {
        own->offset = own->below->offset;
        own->bytes += own->below->bytes;
        remove_hole(p, own->below);
    }
    if (!p->keeps_sizes && own->above && own->above->is_hole) {
        own->bytes += own->above->bytes;
        remove_hole(p, own->above);
    }
    own->is_hole = true;
    own->newer = NULL;
    own->older = p->newest_hole;
    if (own->older)
        own->older->newer = own;
    p->newest_hole = own;
}

static block *best_hole(const packer *p, size_t bytes) {
    block *best = NULL, *hole = p->newest_hole;
    for (int tried = 0; hole && tried < MOST_HOLES_TRIED; hole = hole->older, tried++) {
        if (hole->bytes >= bytes && (!best || hole->bytes < best->bytes))
            best = hole;
        if (hole->bytes == bytes)
            break;
    }
    if (p->keeps_sizes)
        return best && best->bytes == bytes ? best : NULL;
    return best || !p->top || !p->top->is_hole ? best : p->top;
}

static void take(packer *p, block *own) {
    block *hole = best_hole(p, own->bytes);
    own->above = hole;
    own->below = hole ? hole->below : p->top;
    own->offset = own->below ? own->below->offset + own->below->bytes : 0;
    *(hole ? &hole->below : &p->top) = own;
    if (own->below)
        own->below->above = own;
    if (hole && hole->bytes > own->bytes) {
        hole->offset += own->bytes;
        hole->bytes -= own->bytes;
    } else if (hole) {
        remove_hole(p, hole);
    }
}

/* Lays out the places that are not fitted, from `floor` up, and returns the end. */
static size_t hand_out(packer *p, size_t floor, int end_time, size_t *most_live) {
    p->newest_hole = p->top = NULL;
    for (int time = 0; time < end_time; time++)
        p->endings[time] = NULL;
    size_t live = 0;
    *most_live = 0;
    for (int i = 0, time = 0; i < p->places.count; i++) {
        cti_place *place = p->places.items[i];
        block *own = &p->blocks[i];
        if (own->is_fitted)
            continue;
        for (; time < place->first_use; time++) {
            for (block *ended = p->endings[time]; ended; ended = ended->next_ending) {
                live -= ended->bytes;
                release(p, ended);
            }
        }
        *own = (block){.place = place,
                       .bytes = padded_bytes(place),
                       .next_ending = p->endings[place->last_use]};
        p->endings[place->last_use] = own;
        take(p, own);
        place->offset = floor + own->offset;
        live += own->bytes;
        *most_live = live > *most_live ? live : *most_live;
    }
    return floor + (p->top ? p->top->offset + p->top->bytes : 0);
}

/* ---- Fitting the largest first ---- */

typedef struct candidate {
    cti_place *place;
    int number;    /* among the packer's places */
    double weight; /* its size, raised whenever it ended up too high */
} candidate;

static int by_weight(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->weight > b->weight ? -1 : a->weight < b->weight ? 1 : a->number - b->number;
}

static size_t end_of(const cti_place *place) {
    return place->offset + padded_bytes(place);
}

/* The lowest gap among the fitted places, which are in order of offset, or else above them. */
static size_t find_gap(const candidate *fitted, int count, const cti_place *place) {
    size_t end = 0;
    for (int i = 0; i < count && fitted[i].place->offset < end + padded_bytes(place); i++) {
        const cti_place *other = fitted[i].place;
        if (other->last_use >= place->first_use && other->first_use <= place->last_use &&
            end_of(other) > end)
            end = end_of(other);
    }
    return end;
}

/* Returns the end of what it fitted. */
static size_t fit_heaviest(packer *p, candidate *order) {
    qsort(order, (size_t)p->places.count, sizeof *order, by_weight);
    for (int i = 0; i < p->places.count; i++)
        p->blocks[order[i].number].is_fitted = i < MOST_FITTED;
    size_t end = 0;
    for (int i = 0; i < cti_min(p->places.count, MOST_FITTED); i++) {
        candidate own = order[i];
        own.place->offset = find_gap(order, i, own.place);
        end = end_of(own.place) > end ? end_of(own.place) : end;
        int at = i;
        for (; at > 0 && order[at - 1].place->offset > own.place->offset; at--)
            order[at] = order[at - 1];
        order[at] = own;
    }
    return end;
}

static ct_status try_fitting(packer *p, cti_schedule *schedule, int end_time, size_t enough) {
    int count = p->places.count;
    candidate *order = cti_pool_alloc(p->pool, (size_t)count * sizeof *order);
    size_t *best = cti_pool_alloc(p->pool, (size_t)count * sizeof *best), unused;
    if (!order || !best)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        order[i] = (candidate){p->places.items[i], i, (double)padded_bytes(p->places.items[i])};
        best[i] = p->places.items[i]->offset;
    }
    int64_t rounds = cti_min(1 + FITTING_BUDGET / count / count, MOST_ROUNDS);
    size_t tolerable = schedule->most_live_bytes + schedule->most_live_bytes / 6;
    for (int round = 0;
         round < rounds && schedule->arena_bytes > (round < USUAL_ROUNDS ? enough : tolerable);
         round++) {
        size_t bytes = hand_out(p, fit_heaviest(p, order), end_time, &unused);
        for (int i = 0; i < count; i++) {
            if (bytes < schedule->arena_bytes)
                best[i] = p->places.items[i]->offset;
            order[i].weight *= end_of(order[i].place) > enough ? 1.2 : 1;
        }
        schedule->arena_bytes = bytes < schedule->arena_bytes ? bytes : schedule->arena_bytes;
    }
    for (int i = 0; i < count; i++)
        p->places.items[i]->offset = best[i];
    return CT_OK;
}

ct_status cti_lay_out_arena(cti_schedule *schedule, int device) {
    packer p = {.pool = &schedule->pool, .device = device, .keeps_sizes = true};
    int end_time;
    CTI_TRY(find_lifetimes(&p, schedule->first, &end_time));
    size_t count = (size_t)p.places.count, total = 0;
    for (size_t i = 0; i < count; i++)
        if (__builtin_add_overflow(total, padded_bytes(p.places.items[i]), &total) ||
            total > INT64_MAX)
            return cti_fail(CT_ERROR_MEMORY, "the graph's tensors are too large for any memory");
    if (device == CTI_CPU) /* elsewhere, a recording may have to copy whole outputs */
        CTI_TRY(cti_lend_outputs(p.pool, &p.outputs, &p.places));
    count = (size_t)p.places.count;
    p.blocks = cti_pool_alloc(p.pool, count * sizeof *p.blocks);
    p.endings = cti_pool_alloc(p.pool, (size_t)end_time * sizeof *p.endings);
    if (!p.blocks || !p.endings)
        return CT_ERROR_MEMORY;
    schedule->arena_bytes = hand_out(&p, 0, end_time, &schedule->most_live_bytes);
    size_t live = schedule->most_live_bytes, enough = live + live / 10;
    if (schedule->arena_bytes <= live + live / 7)
        return CT_OK;
    p.keeps_sizes = false;
    schedule->arena_bytes = hand_out(&p, 0, end_time, &schedule->most_live_bytes);
    return count > 0 && schedule->arena_bytes > enough ? try_fitting(&p, schedule, end_time, enough)
                                                       : CT_OK;
}
