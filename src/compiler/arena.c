/* Packs places into the arena, so that those in use at the same time do not overlap.
 *
 * A walk through time hands out holes, as an allocator would. It is linear, and reuses memory that
 * is still in the cache. Where it wastes much, the largest places are fitted first instead. */
#include "base/memory.h"
#include "base/numbers.h"
#include "compiler/schedule.h"
#include <stdlib.h>

enum { MOST_HOLES_TRIED = 64, MOST_FITTED = 4096, TOLERATED_WASTE_PERCENT = 5 };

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
    CTI_LIST(cti_place *) places; /* by first use */
    block *blocks;                /* one for each */
    block **endings;              /* by time */
    block *newest_hole, *top;
} packer;

/* ---- Lifetimes ---- */

typedef struct open_loop {
    int start;
    CTI_LIST(cti_place *) outlasting; /* places from before it, which every trip may read */
} open_loop;

static ct_status note_use(packer *p, cti_place *place, int time, open_loop *loops, int depth) {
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
    return (place->bytes + CTI_ALIGNMENT - 1) & ~(size_t)(CTI_ALIGNMENT - 1);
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
    if (own->below && own->below->is_hole) {
        own->offset = own->below->offset;
        own->bytes += own->below->bytes;
        remove_hole(p, own->below);
    }
    if (own->above && own->above->is_hole) {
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

static int by_size(const void *left, const void *right) {
    const cti_place *a = (*(block *const *)left)->place, *b = (*(block *const *)right)->place;
    if (padded_bytes(a) != padded_bytes(b))
        return padded_bytes(a) > padded_bytes(b) ? -1 : 1;
    return a->first_use != b->first_use ? a->first_use - b->first_use
                                        : (*(block *const *)left > *(block *const *)right) * 2 - 1;
}

/* The tightest gap among the fitted places, which are in order of offset, or else above them. */
static size_t find_gap(block *const *fitted, int count, const cti_place *place) {
    size_t end = 0, best = SIZE_MAX, best_room = SIZE_MAX;
    for (int i = 0; i < count; i++) {
        const cti_place *other = fitted[i]->place;
        if (other->last_use < place->first_use || other->first_use > place->last_use)
            continue;
        if (other->offset >= end + padded_bytes(place) && other->offset - end < best_room) {
            best = end;
            best_room = other->offset - end;
        }
        end = other->offset + padded_bytes(other) > end ? other->offset + padded_bytes(other) : end;
    }
    return best != SIZE_MAX ? best : end;
}

/* Returns the end of what it fitted. */
static size_t fit_largest(packer *p, block **order) {
    for (int i = 0; i < p->places.count; i++)
        order[i] = &p->blocks[i];
    qsort((void *)order, (size_t)p->places.count, sizeof *order, by_size);
    size_t end = 0;
    for (int i = 0; i < cti_min(p->places.count, MOST_FITTED); i++) {
        block *own = order[i];
        cti_place *place = own->place;
        own->is_fitted = true;
        place->offset = find_gap(order, i, place);
        end = place->offset + padded_bytes(place) > end ? place->offset + padded_bytes(place) : end;
        int at = i;
        for (; at > 0 && order[at - 1]->place->offset > place->offset; at--)
            order[at] = order[at - 1];
        order[at] = own;
    }
    return end;
}

ct_status cti_lay_out_arena(cti_schedule *schedule) {
    packer p = {.pool = &schedule->pool};
    int end_time;
    CTI_TRY(find_lifetimes(&p, schedule->first, &end_time));
    size_t count = (size_t)p.places.count, total = 0, unused;
    for (size_t i = 0; i < count; i++)
        if (__builtin_add_overflow(total, padded_bytes(p.places.items[i]), &total) ||
            total > INT64_MAX)
            return cti_fail(CT_ERROR_MEMORY, "the graph's tensors are too large for any memory");
    p.blocks = cti_pool_alloc(p.pool, count * sizeof *p.blocks);
    p.endings = cti_pool_alloc(p.pool, (size_t)end_time * sizeof *p.endings);
    block **order = cti_pool_alloc(p.pool, count * sizeof *order);
    if (!p.blocks || !p.endings || !order)
        return CT_ERROR_MEMORY;
    size_t walked = schedule->arena_bytes = hand_out(&p, 0, end_time, &schedule->most_live_bytes);
    if (walked - schedule->most_live_bytes <=
        schedule->most_live_bytes / 100 * TOLERATED_WASTE_PERCENT)
        return CT_OK;
    schedule->arena_bytes = hand_out(&p, fit_largest(&p, order), end_time, &unused);
    if (schedule->arena_bytes >= walked) {
        for (size_t i = 0; i < count; i++)
            p.blocks[i].is_fitted = false;
        schedule->arena_bytes = hand_out(&p, 0, end_time, &unused);
    }
    return CT_OK;
}
