/* The tile of a matrix product that lives in registers, and what else the products' vector code
 * shares. A tile's rows and vectors must be constants where these functions are inlined. */
#ifndef COTAN_BACKEND_CPU_SIMD_GEMM_H
#define COTAN_BACKEND_CPU_SIMD_GEMM_H

#include "backend/cpu/gemm.h"
#include "backend/cpu/simd/lookahead.h"

#define TILE_ROWS 6
#define TILE_VECTORS (VEC_REGISTERS / 8)
#define TILE_COLUMNS ((int64_t)TILE_VECTORS * VEC_LANES)

/* Gives F(rows, vectors) for every shape of tile. */
#if TILE_VECTORS == 2
#define EACH_TILE_WIDTH(F, rows) F(rows, 1) F(rows, 2)
#else
#define EACH_TILE_WIDTH(F, rows) F(rows, 1) F(rows, 2) F(rows, 3) F(rows, 4)
#endif
#define EACH_TILE_SHAPE(F)                                                                         \
    EACH_TILE_WIDTH(F, 1)                                                                          \
    EACH_TILE_WIDTH(F, 2)                                                                          \
    EACH_TILE_WIDTH(F, 3) EACH_TILE_WIDTH(F, 4) EACH_TILE_WIDTH(F, 5) EACH_TILE_WIDTH(F, 6)

typedef struct tile {
    vec sums[TILE_ROWS][TILE_VECTORS];
} tile;

VEC_INLINE void tile_clear(tile *t, int rows, int vectors) {
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        VEC_UNROLL for (int v = 0; v < vectors; v++) {
            t->sums[row][v] = (vec){0};
        }
    }
}

/* `lanes` is 1 to VEC_LANES. */
VEC_INLINE vec load_lanes(const real *from, int lanes) {
    return lanes == VEC_LANES ? vec_load(from) : vec_load_first(from, lanes);
}

VEC_INLINE void store_lanes(real *to, vec value, int lanes) {
    if (lanes == VEC_LANES)
        vec_store(to, value);
    else
        vec_store_first(to, value, lanes);
}

/* Adds the outer product of a column, whose elements lie at `a_rows` from `a`, and the row at `b`,
 * which has `last_lanes` elements in its last vector. */
VEC_INLINE void tile_step(tile *t, int rows, int vectors, const real *a, const int64_t *a_rows,
                          const real *b, int last_lanes) {
    vec right[TILE_VECTORS];
    VEC_UNROLL for (int v = 0; v < vectors; v++) {
        bool whole =
            v < vectors - 1 || (__builtin_constant_p(last_lanes) && last_lanes == VEC_LANES);
        right[v] = whole ? vec_load(b + (int64_t)v * VEC_LANES)
                         : vec_load_first(b + (int64_t)v * VEC_LANES, last_lanes);
    }
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        vec left = vec_splat(a[a_rows[row]]);
        VEC_UNROLL for (int v = 0; v < vectors; v++) {
            t->sums[row][v] = vec_fma(left, right[v], t->sums[row][v]);
        }
    }
}

/* Hides a stride's value from the optimizer, which would otherwise build each loop over tiles a
 * second time for a stride of 1, to no gain. */
VEC_INLINE int64_t stride_bytes(int64_t stride) {
    int64_t bytes = stride * REAL_BYTES;
    __asm__("" : "+r"(bytes));
    return bytes;
}

VEC_INLINE const real *step_by(const real *pointer, int64_t bytes) {
    return (const real *)((const char *)pointer + bytes);
}

/* How many rows the next tile takes, of those that are left. A low tile has too few sums to keep
 * the multipliers busy, so the last tiles share their rows evenly. */
static inline int64_t next_tile_rows(int64_t left) {
    if (left > 2 * (int64_t)TILE_ROWS)
        return left < 3 * (int64_t)TILE_ROWS - 2 ? TILE_ROWS - 1 : TILE_ROWS;
    return left > TILE_ROWS ? (left + 1) >> 1 : left;
}

/* to[column * to_stride + row] = from[row * from_stride + column], for a `from` that is in the
 * cache. */
#define cti_transpose CTI_PER_REAL(cti_transpose)
void cti_transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t rows,
                   int64_t columns);

/* The same for a `to` that is in the cache, and it fills up the last vector of each row there with
 * zeros. With `to_stride` below VEC_LANES, the next row overwrites them. */
#define cti_transpose_padded CTI_PER_REAL(cti_transpose_padded)
void cti_transpose_padded(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                          int64_t rows, int64_t columns);

/* Copies a matrix into panels that are TILE_COLUMNS wide and follow one another. The last vector of
 * each row is filled up with zeros. */
#define cti_pack_columns CTI_PER_REAL(cti_pack_columns)
void cti_pack_columns(real *to, const real *from, int64_t row_stride, int64_t column_stride,
                      int64_t rows, int64_t columns);

/* Copies a matrix whose rows are adjacent into panels of TILE_ROWS rows, each column by column. */
#define cti_pack_rows CTI_PER_REAL(cti_pack_rows)
void cti_pack_rows(real *to, const real *from, int64_t row_stride, int64_t column_stride,
                   int64_t rows, int64_t columns);

/* A product with no blocks and no packing, for a b that is in the cache and whose columns are
 * adjacent. */
#define cti_multiply_in_place CTI_PER_REAL(cti_multiply_in_place)
void cti_multiply_in_place(const cti_gemm *product);

/* A product by CTI_GEMM_DOTS. */
#define cti_multiply_by_dots CTI_PER_REAL(cti_multiply_by_dots)
void cti_multiply_by_dots(const cti_gemm *product);

#endif
