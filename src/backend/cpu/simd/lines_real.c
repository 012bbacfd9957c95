/* Brings the lines of [outer, length, inner] into rows or tiles, and shares them out. */
#include "backend/cpu/simd/lines.h"
#include "backend/cpu/split.h"

enum {
    MAX_STREAMS = 16, /* of addresses, that caches and prefetchers keep up with */
    SMALL_SLAB = 32768 / REAL_BYTES,
    PACKED_VECTORS = 262144 / VEC_BYTES, /* in a panel, unless it is then too narrow */
    MIN_PANEL = 128 / VEC_BYTES,
    MAX_PANEL = 1024 / VEC_BYTES,
    CACHE_LINE = 64 / REAL_BYTES,
};

/* ---- Long rows ---- */

typedef struct chunk_job {
    chunk_fn *run;
    const cti_line *row;
    const vec *given;
    int64_t chunk_length;
    real (*tallies)[MAX_TALLIES];
} chunk_job;

static void run_chunk(void *context, int64_t chunk, int worker) {
    (void)worker;
    const chunk_job *job = context;
    int64_t begin = chunk * job->chunk_length;
    real *tally = job->tallies[chunk];
    job->run(job->row, begin, cti_min(begin + job->chunk_length, job->row->length), job->given,
             tally);
}

int run_chunks(chunk_fn *run, const cti_line *row, const vec *given,
               real tallies[MAX_CHUNKS][MAX_TALLIES]) {
    int64_t length = cti_round_up(cti_ceil_div(row->length, MAX_CHUNKS), MIN_CHUNK);
    int chunks = (int)cti_ceil_div(row->length, length);
    chunk_job job = {run, row, given, length, tallies};
    cti_parallel(cti_workers_for(0.1 * (double)row->length), chunks, run_chunk, &job);
    return chunks;
}

void fold_chunks(chunk_fn *run, pass how, const cti_line *row, const vec *given, vec *tally) {
    real tallies[MAX_CHUNKS][MAX_TALLIES];
    int chunks = run_chunks(run, row, given, tallies);
    for (int i = 0; i < how.tallies; i++) {
        for (int gap = 1; gap < chunks; gap *= 2)
            for (int at = 0; at + gap < chunks; at += 2 * gap)
                tallies[at][i] = fold_pair(how.kind, vec_splat(tallies[at][i]),
                                           vec_splat(tallies[at + gap][i]))[0];
        tally[i] = vec_splat(tallies[0][i]);
    }
}

/* ---- Rows ---- */

typedef struct lines_job {
    const cti_line_op *op;
    const cti_line *all;
    cti_along along;
    int64_t panel, panels; /* vectors in each, and their number for each outer position */
    vec *scratch;
    int64_t scratch_stride;
} lines_job;

static cti_line line_at(const lines_job *job, int64_t element, int64_t line) {
    cti_line moved = *job->all;
    advance_line(&moved, element, line, job->op->reduced_size);
    return moved;
}

static void run_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const lines_job *job = context;
    cti_line first = line_at(job, begin * job->along.length, begin);
    job->op->rows(&first, end - begin);
}

/* ---- Columns ----
 * A panel is some neighbouring tiles. If the columns do not fill the last tile, it overlaps the one
 * before, and both belong to one panel. */

typedef struct panel {
    int64_t outer, first, tiles;
} panel;

static panel panel_number(const lines_job *job, int64_t number) {
    if (job->panels == 1)
        return (panel){number, 0, cti_ceil_div(job->along.inner, VEC_LANES)};
    int64_t place = number % job->panels, first = place * job->panel * VEC_LANES;
    bool last = place == job->panels - 1;
    return (panel){number / job->panels, first,
                   last ? cti_ceil_div(job->along.inner - first, VEC_LANES) : job->panel};
}

VEC_INLINE int64_t tile_column(panel part, int64_t tile, int64_t inner) {
    return cti_max(0, cti_min(part.first + tile * VEC_LANES, inner - VEC_LANES));
}

static void run_columns_in_place(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const lines_job *job = context;
    int64_t inner = job->along.inner, slab = job->along.length * inner;
    for (int64_t number = begin; number < end; number++) {
        panel part = panel_number(job, number);
        for (int64_t i = 0; i < part.tiles; i++) {
            int64_t column = tile_column(part, i, inner);
            cti_line tile = line_at(job, part.outer * slab + column, part.outer * inner + column);
            tile.step = inner;
            tile.ahead = slab <= SMALL_SLAB ? slab * (1 + 1024 / (slab + 1)) : 4 * CACHE_LINE;
            tile.lines = (int)cti_min(VEC_LANES, inner);
            job->op->tile(&tile);
        }
    }
}

/* Tiles in the scratch are an odd number of cache lines apart, so that they use different sets. */
static int64_t tile_stride(int64_t length) {
    return (cti_ceil_div(length * VEC_LANES, CACHE_LINE) | 1) * (CACHE_LINE / VEC_LANES);
}

static void pack_panel(vec *tiles, const real *slab, panel part, cti_along along) {
    int64_t inner = along.inner, stride = tile_stride(along.length);
    if (inner < VEC_LANES) {
        for (int64_t i = 0; i < along.length; i++, slab += inner) {
            __builtin_prefetch(slab + 2048 / REAL_BYTES, 0, 2);
            tiles[i] = vec_load_first(slab, (int)inner);
        }
        return;
    }
    for (int64_t i = 0; i < along.length; i++, slab += inner) {
        for (int64_t tile = 0; tile < part.tiles; tile++) {
            const real *from = slab + tile_column(part, tile, inner);
            __builtin_prefetch(from + 16 * inner, 0, 2);
            tiles[tile * stride + i] = vec_load(from);
        }
    }
}

static void unpack_panel(real *slab, const vec *tiles, panel part, cti_along along, int64_t room) {
    int64_t inner = along.inner, stride = tile_stride(along.length);
    if (inner < VEC_LANES) {
        for (int64_t i = 0; i < along.length; i++, slab += inner) {
            __builtin_prefetch(slab + 2048 / REAL_BYTES, 1, 2);
            vec_store_up_to(slab, tiles[i], room - i * inner);
        }
        return;
    }
    for (int64_t i = 0; i < along.length; i++, slab += inner) {
        for (int64_t tile = 0; tile < part.tiles; tile++) {
            real *to = slab + tile_column(part, tile, inner);
            __builtin_prefetch(to + 16 * inner, 1, 2);
            vec_store(to, tiles[tile * stride + i]);
        }
    }
}

static void run_columns_packed(void *context, int64_t begin, int64_t end, int worker) {
    const lines_job *job = context;
    int64_t inner = job->along.inner, slab = job->along.length * inner;
    int64_t stride = tile_stride(job->along.length);
    for (int64_t number = begin; number < end; number++) {
        panel part = panel_number(job, number);
        vec *x = job->scratch + worker * job->scratch_stride, *y = x + part.tiles * stride;
        cti_line whole = line_at(job, part.outer * slab, 0);
        pack_panel(x, whole.x, part, job->along);
        if (whole.y)
            pack_panel(y, whole.y, part, job->along);
        for (int64_t i = 0; i < part.tiles; i++) {
            cti_line tile = line_at(job, 0, part.outer * inner + tile_column(part, i, inner));
            tile.x = x + i * stride;
            tile.out = whole.out ? x + i * stride : NULL;
            tile.y = whole.y ? y + i * stride : NULL;
            tile.step = VEC_LANES;
            tile.lines = (int)cti_min(VEC_LANES, inner);
            job->op->tile(&tile);
        }
        if (whole.out)
            unpack_panel(whole.out, x, part, job->along, (end - number) * slab);
    }
}

static void run_columns(lines_job *job, double nanoseconds, cti_stage *stage) {
    cti_along along = job->along;
    bool in_place = (MASKED_TILES || along.inner >= VEC_LANES) &&
                    (along.length <= MAX_STREAMS || along.length * along.inner <= SMALL_SLAB);
    job->panel = in_place ? MAX_PANEL : PACKED_VECTORS / (along.length + 1);
    job->panel = cti_max(MIN_PANEL, cti_min(job->panel, MAX_PANEL));
    job->panels = cti_max(1, cti_ceil_div(along.inner / VEC_LANES, job->panel));
    int64_t items = along.outer * job->panels;
    cti_split split = cti_split_items(items, nanoseconds / (double)items);
    if (in_place) {
        cti_run_split(split, run_columns_in_place, job);
        return;
    }
    int64_t tiles = cti_min(job->panel + 1, cti_ceil_div(along.inner, VEC_LANES));
    job->scratch_stride = tiles * tile_stride(along.length) * (job->all->y ? 2 : 1);
    job->scratch = cti_stage_scratch(stage, job->scratch_stride * split.workers, sizeof(vec));
    if (job->scratch)
        cti_run_split(split, run_columns_packed, job);
}

static void run(const cti_line_op *op, const cti_line *all, cti_along along, cti_stage *stage) {
    const double row_overhead = 3;
    lines_job job = {.op = op, .all = all, .along = along};
    double per_line = op->nanoseconds * (double)along.length;
    if (along.inner > 1) {
        run_columns(&job, (per_line + 1) * (double)(along.outer * along.inner), stage);
    } else if (cti_rows_are_long(along.outer, along.length)) {
        for (int64_t i = 0; i < along.outer; i++) {
            cti_line row = line_at(&job, i * along.length, i);
            op->long_row(&row);
        }
    } else {
        cti_split split = cti_split_items(along.outer, per_line + row_overhead);
        if (split.workers == 1)
            op->rows(all, along.outer);
        else
            cti_run_split(split, run_rows, &job);
    }
}

const cti_lines_code CTI_PER_REAL(cti_lines) = {run};
