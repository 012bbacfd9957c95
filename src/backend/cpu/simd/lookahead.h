/* Prefetching in small steps between the tiles of a product. Packing and transposing do little but
 * wait for memory, and this moves that wait under the arithmetic that comes before them. */
#ifndef COTAN_BACKEND_CPU_SIMD_LOOKAHEAD_H
#define COTAN_BACKEND_CPU_SIMD_LOOKAHEAD_H

#include "backend/cpu/simd/vec.h"
#include "base/numbers.h"

#define LINE (64 / REAL_BYTES) /* elements in a line of the cache */

/* Sheets of runs of adjacent elements. With no sheets there is nothing to fetch. */
typedef struct lookahead {
    const real *data;
    int64_t sheets, sheet_stride;
    int64_t runs, run_stride;
    int64_t length;
    int64_t lines_per_step;
    int64_t run, at; /* how far it is into the first sheet */
} lookahead;

/* Spreads the fetching over this many calls of look_ahead. */
static inline void pace_lookahead(lookahead *ahead, int64_t steps) {
    enum { MAX_LINES_PER_STEP = 48 }; /* more would only queue, and hold up the tile */
    if (ahead->run_stride == ahead->length) {
        ahead->length *= ahead->runs;
        ahead->runs = 1;
    }
    int64_t lines = ahead->sheets * ahead->runs * cti_ceil_div(ahead->length, LINE);
    ahead->lines_per_step = cti_min(cti_ceil_div(lines, cti_max(steps, 1)), MAX_LINES_PER_STEP);
}

static inline void look_ahead(lookahead *ahead) {
    for (int64_t left = ahead->lines_per_step; left > 0 && ahead->sheets > 0;) {
        const real *run = ahead->data + ahead->run * ahead->run_stride;
        int64_t at = ahead->at, end = cti_min(ahead->length, at + left * LINE);
        for (; at < end; at += LINE, left--)
            __builtin_prefetch(run + at, 0, 2);
        ahead->at = at;
        if (at < ahead->length)
            return;
        __builtin_prefetch(run + ahead->length - 1, 0, 2);
        ahead->at = 0;
        if (++ahead->run == ahead->runs) {
            ahead->run = 0;
            ahead->data += --ahead->sheets > 0 ? ahead->sheet_stride : 0;
        }
    }
}

#endif
