/* Writing an op on lines (see ../lines.h) once for all of their forms.
 *
 * A *step* handles one vector of elements, and a *pass* applies it to a whole line and folds its
 * tallies. An op is a function that calls passes. Whatever it knows about its lines is a vec with
 * one lane for each. The lanes left over hold values that do no harm. */
#ifndef COTAN_BACKEND_CPU_SIMD_LINES_H
#define COTAN_BACKEND_CPU_SIMD_LINES_H

#include "backend/cpu/lines.h"
#include "backend/cpu/simd/cursor.h"
#include "backend/cpu/simd/fetch.h"
#include "base/numbers.h"

typedef enum line_form { ROWS, LONG_ROW, TILE } line_form;

typedef enum fold {
    FOLD_SUM,
    FOLD_MAX,     /* for tallies that are never NaN */
    FOLD_MAXIMUM, /* keeps NaN */
} fold;

enum {
    MAX_GIVEN = 7,
    MAX_TALLIES = 4,
    MAX_CHAINS = 4,
    MAX_CHUNKS = 256, /* of a long row */
    MIN_CHUNK = 8192,
    BATCH_ELEMENTS = 8192 / REAL_BYTES, /* of rows that stay in the nearest cache together */
    SHORT_ROW = 4 * VEC_LANES,
    PLAIN_ADDITIONS = 16, /* in a row, before rounding errors are tracked */
};

/* A line's values are scaled by this, or by its inverse, if the sum of their squares is not between
 * the two. The new sum is then in range, and the squares that vanish do not matter. */
#define SAFE_LIMIT BY_PRECISION(0x1p88F, 0x1p700)

VEC_INLINE vec safe_scale(ivec too_large, ivec too_small) {
    return vec_select(too_large, vec_splat(1 / SAFE_LIMIT),
                      vec_select(too_small, vec_splat(SAFE_LIMIT), vec_splat(1)));
}

/* `given` is what the op knows, for the line that each lane is on. */
typedef void step_fn(const cti_line *line, cursor at, const vec *given, vec *tally);

/* For a pass over cached data, during which the memory would be idle. */
VEC_INLINE void fetch_ahead(const cti_line *line, const void *array, cursor at) {
    __builtin_prefetch((const real *)array + line->ahead + at.offset, 0, 2);
}

VEC_INLINE void fetch_output_ahead(const cti_line *line, cursor at) {
    fetch_to_write((const real *)line->out + line->ahead + at.offset);
}

/* For an array that all rows share. */
VEC_INLINE cursor within_row(cursor at) {
    at.offset = at.position;
    return at;
}

VEC_INLINE void put_reduced(const cti_line *line, vec value) {
    vec_store_up_to(line->reduced, value, line->lines);
}

VEC_INLINE vec fold_start(fold kind) {
    return vec_splat(kind == FOLD_SUM ? 0 : -(real)INFINITY);
}

VEC_INLINE vec fold_pair(fold kind, vec a, vec b) {
    return kind == FOLD_SUM ? a + b : kind == FOLD_MAX ? vec_max(a, b) : vec_maximum(a, b);
}

typedef struct pass {
    int given;
    fold kind;
    int tallies;
    int chains; /* independent copies of the tallies, a power of two */
} pass;

/* Where a sweep runs: a tile, or the row that starts at `start`. */
typedef struct track {
    const cti_line *line;
    bool in_tile;
    int64_t start;
} track;

VEC_INLINE cursor cursor_at(track on, int64_t position, int lanes) {
    if (MASKED_TILES && on.in_tile)
        lanes = on.line->lines;
    return (cursor){on.in_tile ? position * on.line->step : on.start + position, lanes, position,
                    on.in_tile};
}

/* Whole vectors, from position `at` to `end`. */
VEC_INLINE void sweep_block(step_fn *step, pass how, track on, int64_t at, int64_t end,
                            const vec *given, vec *tally) {
    int64_t pace = on.in_tile ? 1 : VEC_LANES;
    vec chains[MAX_CHAINS][MAX_TALLIES];
    VEC_UNROLL for (int i = 0; i < how.chains * how.tallies; i++) {
        chains[i % how.chains][i / how.chains] = fold_start(how.kind);
    }
    for (; at + how.chains * pace <= end; at += how.chains * pace) {
        VEC_UNROLL for (int chain = 0; chain < how.chains; chain++) {
            step(on.line, cursor_at(on, at + chain * pace, VEC_LANES), given, chains[chain]);
        }
    }
    if (how.chains > 1) {
#pragma GCC unroll 1
        for (; at < end; at += pace)
            step(on.line, cursor_at(on, at, VEC_LANES), given, chains[0]);
    }
    VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
        tally[i] = how.chains == 1 ? chains[0][i] : fold_pair(how.kind, chains[0][i], chains[1][i]);
        if (how.chains == 4)
            tally[i] =
                fold_pair(how.kind, tally[i], fold_pair(how.kind, chains[2][i], chains[3][i]));
    }
}

/* Long sums go block by block, and carry the exact errors of adding the blocks. */
VEC_INLINE void sweep_vectors(step_fn *step, pass how, track on, int64_t at, int64_t end,
                              const vec *given, vec *tally) {
    int64_t block = (int64_t)PLAIN_ADDITIONS * how.chains * (on.in_tile ? 1 : VEC_LANES);
    bool one_block = how.kind != FOLD_SUM || how.tallies == 0 || end - at <= block;
    vec sums[MAX_TALLIES] = {0}, errors[MAX_TALLIES] = {0};
    do {
        int64_t stop = one_block ? end : cti_min(at + block, end);
        sweep_block(step, how, on, at, stop, given, tally);
        if (one_block)
            return;
        VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
            vec sum = sums[i] + tally[i], added = sum - sums[i];
            errors[i] += (sums[i] - (sum - added)) + (tally[i] - added);
            sums[i] = sum;
        }
        at = stop;
    } while (at < end);
    VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
        tally[i] = vec_select(vec_is_nan(errors[i]), sums[i], sums[i] + errors[i]);
    }
}

VEC_INLINE void spread_given(pass how, const vec *given, int row, vec *own) {
    VEC_UNROLL for (int i = 0; i < how.given; i++) {
        own[i] = vec_splat(((const real *)&given[i])[row]);
    }
}

/* A step on a row whose idle lanes leave the tallies alone. */
VEC_INLINE void step_some_lanes(step_fn *step, pass how, const cti_line *line, cursor at,
                                const vec *given, vec *tally) {
    vec more[MAX_TALLIES];
    VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
        more[i] = tally[i];
    }
    step(line, at, given, more);
    VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
        tally[i] = vec_select(vec_lane_numbers() < at.lanes, more[i], tally[i]);
    }
}

/* Part of a lone row. It leaves the lanes of the tallies unfolded. */
VEC_INLINE void sweep_chunk(step_fn *step, pass how, const cti_line *line, int64_t begin,
                            int64_t end, const vec *given, vec *tally) {
    track on = {line, false, 0};
    vec own[MAX_GIVEN];
    spread_given(how, given, 0, own);
    int rest = (int)(end - begin) & (VEC_LANES - 1);
    sweep_vectors(step, how, on, begin, end - rest, own, tally);
    if (rest > 0)
        step_some_lanes(step, how, line, cursor_at(on, end - rest, rest), own, tally);
}

/* One position of every row. */
VEC_INLINE void sweep_down(step_fn *step, pass how, const cti_line *line, int64_t position,
                           int lanes, const vec *given, vec rows[MAX_TALLIES][VEC_LANES]) {
    cursor at = {.offset = position, .lanes = lanes, .position = position};
#pragma GCC unroll 1
    for (int row = 0; row < line->lines; row++, at.offset += line->length) {
        vec own[MAX_GIVEN], tally[MAX_TALLIES];
        spread_given(how, given, row, own);
        VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
            tally[i] = rows[i][row];
        }
        step_some_lanes(step, how, line, at, own, tally);
        VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
            rows[i][row] = tally[i];
        }
    }
}

VEC_INLINE vec fold_lanes(fold kind, vec lanes) {
    VEC_UNROLL for (int distance = VEC_LANES / 2; distance > 0; distance >>= 1) {
        lanes = fold_pair(kind, lanes, vec_swap_lanes(lanes, distance));
    }
    return lanes;
}

#define FOLD_RUNS(kind, to, from, run)                                                             \
    VEC_UNROLL for (int i = 0; i < (run); i++) {                                                   \
        (to)[i] =                                                                                  \
            fold_pair(kind, VEC_SHUFFLE((from)[i], (from)[i + (run)], LANE_OF_EVEN_RUNS, run),     \
                      VEC_SHUFFLE((from)[i], (from)[i + (run)], LANE_OF_ODD_RUNS, run));           \
    }

/* Lane i is fold_lanes of row i, to the bit, for half of the shuffles or fewer. */
VEC_INLINE vec fold_rows(fold kind, vec rows[VEC_LANES], int count) {
    if (count == 1)
        return fold_lanes(kind, rows[0]);
    for (int row = count; row < VEC_LANES; row++)
        rows[row] = rows[0];
    vec folded[VEC_LANES / 2];
    FOLD_RUNS(kind, folded, rows, VEC_LANES / 2)
#if VEC_LANES >= 4
    FOLD_RUNS(kind, folded, folded, VEC_LANES / 4)
#endif
#if VEC_LANES >= 8
    FOLD_RUNS(kind, folded, folded, VEC_LANES / 8)
#endif
#if VEC_LANES >= 16
    FOLD_RUNS(kind, folded, folded, VEC_LANES / 16)
#endif
    return folded[0];
}

/* A pass over several rows at once hides the wait for each one's tallies. The ends of rows, and all
 * of short ones, go position by position, which spares each row the set-up of its loops. */
VEC_INLINE void sweep_rows(step_fn *step, pass how, const cti_line *line, const vec *given,
                           vec *tally) {
    vec rows[MAX_TALLIES][VEC_LANES];
    int rest = (int)line->length & (VEC_LANES - 1);
    int64_t whole = line->length - rest;
    if (whole <= SHORT_ROW) {
        VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
            VEC_UNROLL for (int row = 0; row < VEC_LANES; row++) {
                rows[i][row] = fold_start(how.kind);
            }
        }
#pragma GCC unroll 1
        for (int64_t position = 0; position < whole; position += VEC_LANES)
            sweep_down(step, how, line, position, VEC_LANES, given, rows);
    } else {
        int row = 0;
        do {
            vec own[MAX_GIVEN], lanes[MAX_TALLIES];
            spread_given(how, given, row, own);
            sweep_vectors(step, how, (track){line, false, row * line->length}, 0, whole, own,
                          lanes);
            VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
                rows[i][row] = lanes[i];
            }
        } while (++row < line->lines);
    }
    if (rest > 0)
        sweep_down(step, how, line, whole, rest, given, rows);
    for (int i = 0; i < how.tallies; i++)
        tally[i] = fold_rows(how.kind, rows[i], line->lines);
}

typedef void chunk_fn(const cti_line *row, int64_t begin, int64_t end, const vec *given,
                      real *tally);

/* Runs the chunks of a long row on all threads, and returns how many there are. */
#define run_chunks CTI_PER_REAL(cti_run_chunks)
int run_chunks(chunk_fn *run, const cti_line *row, const vec *given,
               real tallies[MAX_CHUNKS][MAX_TALLIES]);

#define fold_chunks CTI_PER_REAL(cti_fold_chunks)
void fold_chunks(chunk_fn *run, pass how, const cti_line *row, const vec *given, vec *tally);

/* Defines the pass name(line, form, given, tally) from name_step. The rest is a `pass`. */
#define DEFINE_PASS(name, ...)                                                                     \
    static void name##_chunk(const cti_line *shared, int64_t begin, int64_t end, const vec *given, \
                             real *tally) {                                                        \
        const cti_line row = *shared;                                                              \
        pass how = {__VA_ARGS__};                                                                  \
        vec lanes[MAX_TALLIES];                                                                    \
        sweep_chunk(name##_step, how, &row, begin, end, given, lanes);                             \
        for (int i = 0; i < how.tallies; i++)                                                      \
            tally[i] = fold_lanes(how.kind, lanes[i])[0];                                          \
    }                                                                                              \
    VEC_INLINE void name(const cti_line *line, line_form form, const vec *given, vec *tally) {     \
        pass how = {__VA_ARGS__};                                                                  \
        if (form == TILE)                                                                          \
            sweep_vectors(name##_step, how, (track){line, true, 0}, 0, line->length, given,        \
                          tally);                                                                  \
        else if (form == ROWS)                                                                     \
            sweep_rows(name##_step, how, line, given, tally);                                      \
        else                                                                                       \
            fold_chunks(name##_chunk, how, line, given, tally);                                    \
    }

#define NO_TALLIES FOLD_SUM, 0, 1

/* Moves on by `elements` in the tensors, and by `lines` in the reduced one. */
VEC_INLINE void advance_line(cti_line *line, int64_t elements, int64_t lines, size_t reduced_size) {
    line->x = (const real *)line->x + elements;
    line->y = line->y ? (const real *)line->y + elements : NULL;
    line->out = line->out ? (real *)line->out + elements : NULL;
    line->reduced = line->reduced ? (char *)line->reduced + lines * (int64_t)reduced_size : NULL;
}

VEC_INLINE int rows_per_batch(int64_t length) {
    int rows = VEC_LANES;
    while (rows > 1 && rows * length > BATCH_ELEMENTS)
        rows /= 2;
    return rows;
}

/* The next batch, unless that is too near to arrive in time or too far to stay in the cache,
 * where an output needs room too. */
VEC_INLINE int64_t lookahead(const cti_line *line, int64_t batch_elements) {
    int64_t farthest = (line->out ? 65536 : 262144) / REAL_BYTES;
    return cti_min(cti_max(batch_elements, 2048 / REAL_BYTES), farthest);
}

#define DEFINE_ROW_FORMS(name, reduced_size)                                                       \
    static void name##_rows(const cti_line *first, int64_t count) {                                \
        cti_line rows = *first;                                                                    \
        int batch = rows_per_batch(rows.length);                                                   \
        rows.ahead = lookahead(&rows, batch * rows.length);                                        \
        for (; count > 0; count -= rows.lines) {                                                   \
            rows.lines = (int)cti_min(batch, count);                                               \
            name(&rows, ROWS);                                                                     \
            advance_line(&rows, rows.lines *rows.length, rows.lines, reduced_size);                \
        }                                                                                          \
    }                                                                                              \
    static void name##_long_row(const cti_line *shared) {                                          \
        cti_line row = *shared;                                                                    \
        row.lines = 1;                                                                             \
        row.ahead = MIN_CHUNK;                                                                     \
        name(&row, LONG_ROW);                                                                      \
    }

/* These two define the cti_line_op cti_name_line from the function name(line, form). */
#define DEFINE_ROW_OP(name, nanoseconds)                                                           \
    DEFINE_ROW_FORMS(name, 0)                                                                      \
    const cti_line_op CTI_PER_REAL(cti_##name##_line) = {name##_rows, name##_long_row, NULL, 0,    \
                                                         nanoseconds};

#define DEFINE_LINE_OP(name, reduced_size, nanoseconds)                                            \
    DEFINE_ROW_FORMS(name, reduced_size)                                                           \
    static void name##_tile(const cti_line *shared) {                                              \
        const cti_line tile = *shared;                                                             \
        name(&tile, TILE);                                                                         \
    }                                                                                              \
    const cti_line_op CTI_PER_REAL(cti_##name##_line) = {name##_rows, name##_long_row,             \
                                                         name##_tile, reduced_size, nanoseconds};

#endif
