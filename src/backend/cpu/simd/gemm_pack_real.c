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

/* Up to VEC_LANES rows. */
static void transpose_strip(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                            int rows, int64_t columns, int lanes) {
    int64_t column = 0;
    if (rows == VEC_LANES)
        for (; column + VEC_LANES <= columns; column += VEC_LANES)
            transpose_square(to + column * to_stride, to_stride, from + column, from_stride);
    for (; column < columns; column += VEC_LANES)
        transpose_edge(to + column * to_stride, to_stride, from + column, from_stride, rows,
                       (int)cti_min(VEC_LANES, columns - column), lanes);
}

void cti_transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t rows,
                   int64_t columns) {
    for (int64_t row = 0; row < rows; row += VEC_LANES) {
        /* Writing some rows twice is quicker than writing parts of vectors. */
        int64_t first = cti_max(0, cti_min(row, rows - VEC_LANES));
        int count = (int)cti_min(VEC_LANES, rows);
        transpose_strip(to + first, to_stride, from + first * from_stride, from_stride, count,
                        columns, count);
    }
}

void cti_transpose_padded(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                          int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += VEC_LANES)
        transpose_strip(to + row, to_stride, from + row * from_stride, from_stride,
                        (int)cti_min(VEC_LANES, rows - row), columns, VEC_LANES);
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
            transpose_strip(strip, TILE_COLUMNS, source, column_stride, lanes, rows, VEC_LANES);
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
    int64_t whole = row_stride == 1 ? rows - rows % TILE_ROWS : 0;
    for (int64_t first = 0; first < columns; first += ROWS_AT_ONCE) {
        int64_t end = cti_min(first + ROWS_AT_ONCE, columns);
        for (int64_t row = 0; row < whole; row += TILE_ROWS)
            for (int64_t column = first; column < end; column++)
                memcpy(to + row * columns + column * TILE_ROWS, from + column * column_stride + row,
                       TILE_ROWS * sizeof(real));
        for (int64_t row = whole; row < rows; row++) {
            int64_t within = row % TILE_ROWS;
            for (int64_t column = first; column < end; column++)
                to[(row - within) * columns + column * TILE_ROWS + within] =
                    from[row * row_stride + column * column_stride];
        }
    }
}
