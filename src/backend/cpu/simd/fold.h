/* Makes a cti_reducer for elements as wide as a `real`, out of a way to combine two vectors.
 *
 * No lane adds more than RUN values in a row before they join a total, which keeps a float sum
 * accurate. Equal rows, or equal columns, give equal bits wherever they lie. */
#ifndef COTAN_BACKEND_CPU_SIMD_FOLD_H
#define COTAN_BACKEND_CPU_SIMD_FOLD_H

#include "backend/cpu/simd/map.h"
#include "base/numbers.h"

/* The including file defines these two. `reduction` is always a constant. */
VEC_INLINE vec combine(cti_reduction reduction, vec a, vec b);
VEC_INLINE vec identity(cti_reduction reduction);

enum { RUN = 16, STRIP = 4 /* vectors that are combined side by side */ };

/* The first `count` lanes, and after them lanes that change nothing. */
VEC_INLINE vec load_padded(cti_reduction reduction, const char *from, int count) {
    vec lanes = vec_load_first((const real *)from, count);
    if (reduction == CTI_REDUCE_SUM)
        return lanes;
    return vec_select(vec_lane_numbers() < count, lanes, identity(reduction));
}

/* `width` vectors of columns, with `lanes` elements in each. */
VEC_INLINE void fold_strip(cti_reduction reduction, char *to, const char *from, int64_t row_stride,
                           int64_t rows, int width, int lanes) {
    vec totals[STRIP], runs[STRIP];
    for (int i = 0; i < width; i++)
        totals[i] = identity(reduction);
    for (int64_t row = 0; row < rows;) {
        for (int i = 0; i < width; i++)
            runs[i] = identity(reduction);
        for (int64_t end = cti_min(row + RUN, rows); row < end; row++)
            for (int i = 0; i < width; i++)
                runs[i] = combine(
                    reduction, real_load(from + row * row_stride + (int64_t)i * VEC_BYTES, lanes),
                    runs[i]);
        for (int i = 0; i < width; i++)
            totals[i] = combine(reduction, runs[i], totals[i]);
    }
    for (int i = 0; i < width; i++)
        real_store(to + (int64_t)i * VEC_BYTES, totals[i], lanes);
}

VEC_INLINE void fold_down(cti_reduction reduction, char *to, const char *from, int64_t row_stride,
                          int64_t rows, int64_t columns) {
    int64_t at = 0, bytes = columns * REAL_BYTES, strip_bytes = (int64_t)STRIP * VEC_BYTES;
    for (; at + strip_bytes <= bytes; at += strip_bytes)
        fold_strip(reduction, to + at, from + at, row_stride, rows, STRIP, VEC_LANES);
    for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
        fold_strip(reduction, to + at, from + at, row_stride, rows, 1, VEC_LANES);
    if (at < bytes)
        fold_strip(reduction, to + at, from + at, row_stride, rows, 1,
                   (int)(columns & (VEC_LANES - 1)));
}

/* Reduces a row to one vector. */
VEC_INLINE vec fold_row(cti_reduction reduction, const char *from, int64_t columns) {
    int64_t at = 0, bytes = columns * REAL_BYTES, strip_bytes = (int64_t)STRIP * VEC_BYTES;
    vec total = identity(reduction);
    while (at + strip_bytes <= bytes) {
        vec runs[STRIP];
        for (int i = 0; i < STRIP; i++)
            runs[i] = identity(reduction);
        for (int64_t end = cti_min(at + RUN * strip_bytes, bytes); at + strip_bytes <= end;
             at += strip_bytes)
            for (int i = 0; i < STRIP; i++)
                runs[i] =
                    combine(reduction, vec_load((const real *)(from + at + (int64_t)i * VEC_BYTES)),
                            runs[i]);
        vec strip = combine(reduction, combine(reduction, runs[0], runs[1]),
                            combine(reduction, runs[2], runs[3]));
        total = combine(reduction, strip, total);
    }
    for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
        total = combine(reduction, vec_load((const real *)(from + at)), total);
    if (at < bytes)
        total = combine(reduction,
                        load_padded(reduction, from + at, (int)(columns & (VEC_LANES - 1))), total);
    return total;
}

/* Both loops combine a row's lanes in the same tree. The first does so for a square at once. */
VEC_INLINE void fold_across(cti_reduction reduction, char *to, const char *from, int64_t row_stride,
                            int64_t rows, int64_t columns) {
    int64_t row = 0;
    for (; row + VEC_LANES <= rows; row += VEC_LANES) {
        vec square[VEC_LANES];
        for (int i = 0; i < VEC_LANES; i++)
            square[i] = fold_row(reduction, from + (row + i) * row_stride, columns);
        vec_transpose(square);
        VEC_UNROLL for (int distance = VEC_LANES / 2; distance > 0; distance >>= 1) {
            VEC_UNROLL for (int i = 0; i < distance; i++) {
                square[i] = combine(reduction, square[i], square[i + distance]);
            }
        }
        vec_store((real *)(to + row * REAL_BYTES), square[0]);
    }
    for (; row < rows; row++) {
        vec lanes = fold_row(reduction, from + row * row_stride, columns);
        VEC_UNROLL for (int distance = VEC_LANES / 2; distance > 0; distance >>= 1) {
            lanes = combine(reduction, lanes, vec_swap_lanes(lanes, distance));
        }
        memcpy(to + row * REAL_BYTES, &lanes, REAL_BYTES);
    }
}

#define FOLD_PARAMETERS                                                                            \
    void *to, const void *from, int64_t row_stride, int64_t rows, int64_t columns

#define FOLDS(name, reduction)                                                                     \
    static void name##_down(FOLD_PARAMETERS) {                                                     \
        fold_down(reduction, to, from, row_stride, rows, columns);                                 \
    }                                                                                              \
    static void name##_across(FOLD_PARAMETERS) {                                                   \
        fold_across(reduction, to, from, row_stride, rows, columns);                               \
    }

/* A merge that needs no record of errors. */
#define PLAIN_MERGE(name, reduction)                                                               \
    BINARY_MAP(name##_map, real, combine(reduction, a, b))                                         \
    static void name##_merge(void *totals, void *errors, const void *parts, int64_t count) {       \
        (void)errors;                                                                              \
        name##_map(totals, totals, parts, NULL, count, 0);                                         \
    }

#define REDUCER(name)                                                                              \
    { name##_down, name##_across, name##_merge }

#endif
