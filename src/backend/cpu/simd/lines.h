/* Writing an op on lines (see ../lines.h) once for all of their forms.
 *
 * A *step* handles one vector of elements, and a *pass* applies it to a whole line and folds its
 * tallies. An op is a function that calls passes. Whatever it knows about its line is a vec: a row
 * has the same value in every lane, and a tile has each line's own. */
#ifndef COTAN_BACKEND_CPU_SIMD_LINES_H
#define COTAN_BACKEND_CPU_SIMD_LINES_H

#include "backend/cpu/lines.h"
#include "backend/cpu/simd/cursor.h"
#include "base/numbers.h"

typedef enum line_form { ROW, LONG_ROW, TILE } line_form;

typedef enum fold {
    FOLD_SUM,
    FOLD_MAX,     /* for tallies that are never NaN */
    FOLD_MAXIMUM, /* keeps NaN */
} fold;

enum {
    MAX_TALLIES = 4,
    MAX_CHAINS = 4,
    MAX_CHUNKS = 256,
    PLAIN_ADDITIONS = 16, /* in a row, before rounding errors are tracked */
};

/* A line's values are scaled by this, or by its inverse, if the sum of their squares is not between
 * the two. The new sum is then in range, and the squares that vanish do not matter. */
#define SAFE_LIMIT BY_PRECISION(0x1p88F, 0x1p700)

VEC_INLINE vec safe_scale(ivec too_large, ivec too_small) {
    return vec_select(too_large, vec_splat(1 / SAFE_LIMIT),
                      vec_select(too_small, vec_splat(SAFE_LIMIT), vec_splat(1)));
}

typedef void step_fn(const cti_line *line, cursor at, const vec *given, vec *tally);

/* For a pass over cached data, during which the memory would be idle. */
VEC_INLINE void fetch_ahead(const cti_line *line, const void *array, cursor at) {
    __builtin_prefetch((const real *)array + line->ahead + at.offset, 0, 2);
}

/* How many lanes of a vec are about different lines. */
VEC_INLINE int line_count(const cti_line *line, line_form form) {
    return form == TILE ? line->lines : 1;
}

VEC_INLINE void put_reduced(const cti_line *line, line_form form, vec value) {
    if (form == TILE)
        vec_store_up_to(line->reduced, value, line->lines);
    else
        *(real *)line->reduced = value[0];
}

VEC_INLINE vec fold_start(fold kind) {
    return vec_splat(kind == FOLD_SUM ? 0 : -(real)INFINITY);
}

VEC_INLINE vec fold_pair(fold kind, vec a, vec b) {
    return kind == FOLD_SUM ? a + b : kind == FOLD_MAX ? vec_max(a, b) : vec_maximum(a, b);
}

typedef struct pass {
    fold kind;
    int tallies;
    int chains; /* independent copies of the tallies, a power of two */
} pass;

VEC_INLINE cursor cursor_at(const cti_line *line, bool in_tile, int64_t position, int lanes) {
    return (cursor){in_tile ? position * line->step : position, lanes, position, in_tile};
}

/* Whole vectors, from position `at` to `end`. */
VEC_INLINE void sweep_block(step_fn *step, pass how, const cti_line *line, bool in_tile, int64_t at,
                            int64_t end, const vec *given, vec *tally) {
    int64_t pace = in_tile ? 1 : VEC_LANES;
    vec chains[MAX_CHAINS][MAX_TALLIES];
    VEC_UNROLL for (int i = 0; i < how.chains * how.tallies; i++) {
        chains[i % how.chains][i / how.chains] = fold_start(how.kind);
    }
    for (; at + how.chains * pace <= end; at += how.chains * pace) {
        VEC_UNROLL for (int chain = 0; chain < how.chains; chain++) {
            step(line, cursor_at(line, in_tile, at + chain * pace, VEC_LANES), given,
                 chains[chain]);
        }
    }
    if (how.chains > 1) {
#pragma GCC unroll 1
        for (; at < end; at += pace)
            step(line, cursor_at(line, in_tile, at, VEC_LANES), given, chains[0]);
    }
    VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
        tally[i] = how.chains == 1 ? chains[0][i] : fold_pair(how.kind, chains[0][i], chains[1][i]);
        if (how.chains == 4)
            tally[i] =
                fold_pair(how.kind, tally[i], fold_pair(how.kind, chains[2][i], chains[3][i]));
    }
}

/* Long sums go block by block, and carry the exact errors of adding the blocks. */
VEC_INLINE void sweep_vectors(step_fn *step, pass how, const cti_line *line, bool in_tile,
                              int64_t at, int64_t end, const vec *given, vec *tally) {
    int64_t block = (int64_t)PLAIN_ADDITIONS * how.chains * (in_tile ? 1 : VEC_LANES);
    bool one_block = how.kind != FOLD_SUM || how.tallies == 0 || end - at <= block;
    vec sums[MAX_TALLIES] = {0}, errors[MAX_TALLIES] = {0};
    do {
        int64_t stop = one_block ? end : cti_min(at + block, end);
        sweep_block(step, how, line, in_tile, at, stop, given, tally);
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

VEC_INLINE void sweep_row(step_fn *step, pass how, const cti_line *line, int64_t begin, int64_t end,
                          const vec *given, vec *tally) {
    int rest = (int)(end - begin) & (VEC_LANES - 1);
    sweep_vectors(step, how, line, false, begin, end - rest, given, tally);
    if (rest > 0) {
        vec more[MAX_TALLIES];
        VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
            more[i] = tally[i];
        }
        step(line, cursor_at(line, false, end - rest, rest), given, more);
        VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
            tally[i] = vec_select(vec_lane_numbers() < rest, more[i], tally[i]);
        }
    }
    VEC_UNROLL for (int i = 0; i < how.tallies; i++) {
        VEC_UNROLL for (int distance = VEC_LANES / 2; distance > 0; distance >>= 1) {
            tally[i] = fold_pair(how.kind, tally[i], vec_swap_lanes(tally[i], distance));
        }
    }
}

typedef void chunk_fn(const cti_line *row, int64_t begin, int64_t end, const vec *given,
                      vec *tally);

/* Runs the chunks of a long row on all threads, and returns how many there are. */
#define run_chunks CTI_PER_REAL(cti_run_chunks)
int run_chunks(chunk_fn *run, const cti_line *row, const vec *given,
               real tallies[MAX_CHUNKS][MAX_TALLIES]);

#define fold_chunks CTI_PER_REAL(cti_fold_chunks)
void fold_chunks(chunk_fn *run, pass how, const cti_line *row, const vec *given, vec *tally);

/* Defines the pass name(line, form, given, tally) from name_step. The rest is a `pass`. */
#define DEFINE_PASS(name, ...)                                                                     \
    static void name##_chunk(const cti_line *shared, int64_t begin, int64_t end, const vec *given, \
                             vec *tally) {                                                         \
        const cti_line row = *shared;                                                              \
        sweep_row(name##_step, (pass){__VA_ARGS__}, &row, begin, end, given, tally);               \
    }                                                                                              \
    VEC_INLINE void name(const cti_line *line, line_form form, const vec *given, vec *tally) {     \
        pass how = {__VA_ARGS__};                                                                  \
        if (form == TILE)                                                                          \
            sweep_vectors(name##_step, how, line, true, 0, line->length, given, tally);            \
        else if (form == ROW)                                                                      \
            sweep_row(name##_step, how, line, 0, line->length, given, tally);                      \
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

#define DEFINE_ROW_FORMS(name, reduced_size)                                                       \
    static void name##_rows(const cti_line *first, int64_t count) {                                \
        cti_line row = *first;                                                                     \
        for (int64_t i = 0; i < count; i++) {                                                      \
            name(&row, ROW);                                                                       \
            advance_line(&row, row.length, 1, reduced_size);                                       \
        }                                                                                          \
    }                                                                                              \
    static void name##_long_row(const cti_line *row) {                                             \
        name(row, LONG_ROW);                                                                       \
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
