/* Copies matrices into the orders that the tiles of a product read fastest. */
#include "backend/cpu/simd/gemm.h"

/* Rows that are read side by side: few enough for the prefetcher, and for one set of the cache. */
enum { ROWS_AT_ONCE = 8 };

VEC_INLINE void transpose_square(real *to, int64_t to_stride, const real *from,
                                 int64_t from_stride) {
    vec square[VEC_LANES];
    VEC_UNROLL for (int row = 0; row < VEC_LANES; row++, from += from_stride) {
        square[row] = vec_load(from);
    }
    vec_transpose(square);
    VEC_UNROLL for (int column = 0; column < VEC_LANES; column++, to += to_stride) {
        vec_store(to, square[column]);
    }
}

/* Part of a square. It writes `lanes` lanes, which are zeros after the first `rows`. */
static void transpose_edge(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                           int rows, int columns, int lanes) {
    vec square[VEC_LANES];
    VEC_UNROLL for (int row = 0; row < VEC_LANES; row++) {
        square[row] = row < rows ? load_lanes(from + row * from_stride, columns) : (vec){0};
    }
    vec_transpose(square);
    VEC_UNROLL for (int column = 0; column < VEC_LANES; column++) {
        if (column < columns)
            store_lanes(to + column * to_stride, square[column], lanes);
    }
}

/* Up to VEC_LANES rows, into whole vectors. Where a size is no multiple of VEC_LANES, here and
 * below, the last square overlaps the one before: that is quicker than part of a square. */
static void transpose_strip(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                            int rows, int64_t columns) {
    if (rows < VEC_LANES || columns < VEC_LANES) {
        for (int64_t column = 0; column < columns; column += VEC_LANES)
            transpose_edge(to + column * to_stride, to_stride, from + column, from_stride, rows,
                           (int)cti_min(VEC_LANES, columns - column), VEC_LANES);
        return;
    }
    int64_t end = columns % VEC_LANES == 1 ? columns - 1 : columns;
    for (int64_t next = 0; next < end; next += VEC_LANES) {
        int64_t column = cti_min(next, columns - VEC_LANES);
        transpose_square(to + column * to_stride, to_stride, from + column, from_stride);
    }
    if (end < columns)
        VEC_UNROLL for (int row = 0; row < VEC_LANES; row++) {
            to[end * to_stride + row] = from[row * from_stride + end];
        }
}

void cti_transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t rows,
                   int64_t columns) {
    int height = (int)cti_min(VEC_LANES, rows);
    for (int64_t column = 0; column < columns; column += VEC_LANES) {
        int width = (int)cti_min(VEC_LANES, columns - column);
        for (int64_t next = 0; next < rows; next += VEC_LANES) {
            int64_t row = cti_min(next, rows - height);
            real *target = to + column * to_stride + row;
            const real *source = from + row * from_stride + column;
            if (height == VEC_LANES && width == VEC_LANES)
                transpose_square(target, to_stride, source, from_stride);
            else
                transpose_edge(target, to_stride, source, from_stride, height, width, height);
        }
    }
}

void cti_transpose_padded(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                          int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += VEC_LANES)
        transpose_strip(to + row, to_stride, from + row * from_stride, from_stride,
                        (int)cti_min(VEC_LANES, rows - row), columns);
}

static void pack_adjacent_columns(real *to, const real *from, int64_t row_stride, int64_t rows,
                                  int64_t columns) {
    int64_t whole = columns - columns % TILE_COLUMNS;
    for (int64_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        int64_t end = cti_min(first + ROWS_AT_ONCE, rows);
        for (int64_t column = 0; column < whole; column += TILE_COLUMNS)
            for (int64_t row = first; row < end; row++)
                VEC_UNROLL for (int64_t i = 0; i < TILE_COLUMNS; i += VEC_LANES) {
                    vec_store(to + column * rows + row * TILE_COLUMNS + i,
                              vec_load(from + row * row_stride + column + i));
                }
        for (int64_t i = 0; whole + i < columns; i += VEC_LANES) {
            int lanes = (int)cti_min(VEC_LANES, columns - whole - i);
            for (int64_t row = first; row < end; row++)
                vec_store(to + whole * rows + row * TILE_COLUMNS + i,
                          load_lanes(from + row * row_stride + whole + i, lanes));
        }
    }
}

void cti_pack_columns(real *to, const real *from, int64_t row_stride, int64_t column_stride,
                      int64_t rows, int64_t columns) {
    if (column_stride == 1) {
        pack_adjacent_columns(to, from, row_stride, rows, columns);
        return;
    }
    for (int64_t column = 0; column < columns; column += VEC_LANES) {
        int64_t within = column % TILE_COLUMNS;
        real *strip = to + (column - within) * rows + within;
        const real *source = from + column * column_stride;
        int lanes = (int)cti_min(VEC_LANES, columns - column);
        if (row_stride == 1) {
            transpose_strip(strip, TILE_COLUMNS, source, column_stride, lanes, rows);
            continue;
        }
        for (int64_t row = 0; row < rows; row++) {
            vec_store(strip + row * TILE_COLUMNS, (vec){0});
            for (int lane = 0; lane < lanes; lane++)
                strip[row * TILE_COLUMNS + lane] = source[row * row_stride + lane * column_stride];
        }
    }
}

void cti_pack_rows(real *to, const real *from, int64_t row_stride, int64_t column_stride,
                   int64_t rows, int64_t columns) {
    enum { COPIED = 8 }; /* one move, whose surplus the next column overwrites */
    int64_t whole = row_stride == 1 ? rows - rows % TILE_ROWS : 0;
    for (int64_t first = 0; first < columns; first += ROWS_AT_ONCE) {
        int64_t end = cti_min(first + ROWS_AT_ONCE, columns), row = 0;
        for (; end < columns && row + COPIED <= whole; row += TILE_ROWS)
            VEC_UNROLL for (int64_t column = first; column < first + ROWS_AT_ONCE; column++) {
                memcpy(to + row * columns + column * TILE_ROWS, from + column * column_stride + row,
                       COPIED * sizeof(real));
            }
        for (; row < whole; row += TILE_ROWS)
            for (int64_t column = first; column < end; column++)
                memcpy(to + row * columns + column * TILE_ROWS, from + column * column_stride + row,
                       TILE_ROWS * sizeof(real));
        for (; row < rows; row++) {
            int64_t within = row % TILE_ROWS;
            for (int64_t column = first; column < end; column++)
                to[(row - within) * columns + column * TILE_ROWS + within] =
                    from[row * row_stride + column * column_stride];
        }
    }
}
