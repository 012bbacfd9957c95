/* Products in which the rows of a and the columns of b both have unit stride. Each result is summed
 * in the lanes of its own vector, so nothing is packed. That suits few rows and a long k. */
#include "backend/cpu/simd/gemm.h"

#define DOT_ROWS (VEC_REGISTERS == 32 ? 6 : 3)
#define DOT_COLUMNS 4
#define CACHED_ELEMENTS ((32 << 10) / REAL_BYTES)
#define DEPTH_BLOCK (256 * (int64_t)VEC_LANES)
/* BLOCK_LANES elements. */
typedef real block __attribute__((vector_size(16)));

VEC_INLINE vec add_zipped(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_ZIPPED, 0) + VEC_SHUFFLE(a, b, LANE_ZIPPED, 1);
}

/* The totals of BLOCK_LANES vectors, each added up in the same order. */
VEC_INLINE block block_of_totals(const vec *sums) {
#if BLOCK_LANES == 4
    vec mixed = add_zipped(add_zipped(sums[0], sums[2]), add_zipped(sums[1], sums[3]));
#else
    vec mixed = add_zipped(sums[0], sums[1]);
#endif
    VEC_UNROLL for (int distance = VEC_LANES / 2; distance >= BLOCK_LANES; distance >>= 1) {
        mixed += vec_swap_lanes(mixed, distance);
    }
    block totals;
    memcpy(&totals, &mixed, sizeof totals);
    return totals;
}

VEC_INLINE void dot_step(vec sums[][DOT_COLUMNS], int rows, const real *a, int64_t a_stride,
                         const real *const *b, int64_t at, int lanes) {
    vec left[DOT_ROWS];
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        left[row] = load_lanes(a + row * a_stride + at, lanes);
    }
    VEC_UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
        vec right = load_lanes(b[column] + at, lanes);
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            sums[row][column] = vec_fma(left[row], right, sums[row][column]);
        }
    }
}

/* The product that was asked for, or its transpose. */
typedef struct dots {
    int64_t rows, columns, depth;
    const real *a, *b;
    real *c;
    int64_t a_stride, b_stride, c_row_stride, c_column_stride;
    const real *row_bias, *column_bias;
    bool accumulate;
} dots;

VEC_INLINE dots transposed(dots d) {
    return (dots){.rows = d.columns,
                  .columns = d.rows,
                  .depth = d.depth,
                  .a = d.b,
                  .b = d.a,
                  .c = d.c,
                  .a_stride = d.b_stride,
                  .b_stride = d.a_stride,
                  .c_row_stride = d.c_column_stride,
                  .c_column_stride = d.c_row_stride,
                  .row_bias = d.column_bias,
                  .column_bias = d.row_bias,
                  .accumulate = d.accumulate};
}

/* Stores the totals of a row of a tile, one by one. */
static void finish_edge(const dots *d, int64_t row, int64_t column, const real *totals) {
    real *c = d->c + row * d->c_row_stride + column * d->c_column_stride;
    for (int64_t i = 0; i < cti_min(DOT_COLUMNS, d->columns - column);
         i++, c += d->c_column_stride) {
        real total = d->accumulate ? totals[i] + *c : totals[i];
        total = d->column_bias ? total + d->column_bias[column + i] : total;
        *c = d->row_bias ? total + d->row_bias[row] : total;
    }
}

VEC_INLINE block load_block(const real *from) {
    block value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* The same for a whole row of adjacent results. */
VEC_INLINE void finish_row(const dots *d, int64_t row, int64_t column, const block *totals) {
    real *c = d->c + row * d->c_row_stride + column;
    VEC_UNROLL for (int64_t i = 0; i < DOT_COLUMNS; i += BLOCK_LANES) {
        block total = totals[i / BLOCK_LANES];
        if (d->accumulate)
            total += load_block(c + i);
        if (d->column_bias)
            total += load_block(d->column_bias + column + i);
        if (d->row_bias)
            total += d->row_bias[row];
        memcpy(c + i, &total, sizeof total);
    }
}

/* A tile at the right edge repeats its last column. */
VEC_INLINE void dot_tile(const dots *d, int64_t first_row, int rows, int64_t first_column,
                         bool is_whole) {
    const real *a = d->a + first_row * d->a_stride, *b[DOT_COLUMNS];
    vec sums[DOT_ROWS][DOT_COLUMNS];
    VEC_UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
        b[column] = column == 0 ? d->b + first_column * d->b_stride
                    : is_whole || first_column + column < d->columns ? b[column - 1] + d->b_stride
                                                                     : b[column - 1];
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            sums[row][column] = (vec){0};
        }
    }
    int64_t at = 0;
    for (; at + VEC_LANES <= d->depth; at += VEC_LANES)
        dot_step(sums, rows, a, d->a_stride, b, at, VEC_LANES);
    if (at < d->depth)
        dot_step(sums, rows, a, d->a_stride, b, at, (int)(d->depth & (VEC_LANES - 1)));
    block totals[DOT_ROWS][DOT_COLUMNS / BLOCK_LANES];
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        VEC_UNROLL for (int64_t i = 0; i < DOT_COLUMNS; i += BLOCK_LANES) {
            totals[row][i / BLOCK_LANES] = block_of_totals(sums[row] + i);
        }
    }
    if (is_whole || (first_column + DOT_COLUMNS <= d->columns && d->c_column_stride == 1)) {
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            finish_row(d, first_row + row, first_column, totals[row]);
        }
        return;
    }
    real values[DOT_ROWS][DOT_COLUMNS];
    memcpy(values, totals, (size_t)rows * sizeof values[0]);
    for (int row = 0; row < rows; row++)
        finish_edge(d, first_row + row, first_column, values[row]);
}

#define DEFINE_TILE(name, rows)                                                                    \
    static __attribute__((noinline)) void name(const dots *d, int64_t row, int64_t column) {       \
        dot_tile(d, row, rows, column, false);                                                     \
    }
DEFINE_TILE(dot_one_row, 1)
DEFINE_TILE(dot_two_rows, 2)
DEFINE_TILE(dot_three_rows, 3)
DEFINE_TILE(dot_most_rows, DOT_ROWS)

/* A vector times a matrix has so little to do in a tile that a call for each would show. */
static __attribute__((noinline)) void dot_only_row(const dots *given) {
    const dots d = *given; /* which the stores to c cannot change */
    for (int64_t column = 0; column + DOT_COLUMNS <= d.columns; column += DOT_COLUMNS)
        dot_tile(&d, 0, 1, column, true);
}

/* Each group of b's columns is read from memory once, and then stays in the level 1 cache. */
static __attribute__((noinline)) void dot_block(const dots *d) {
    int64_t column = 0;
    if (d->rows == 1 && d->c_column_stride == 1 && d->columns > DOT_COLUMNS) {
        dot_only_row(d);
        column = d->columns - d->columns % DOT_COLUMNS;
    }
    for (; column < d->columns; column += DOT_COLUMNS) {
        int64_t row = 0;
        for (; d->rows - row >= DOT_ROWS && d->rows - row != DOT_ROWS + 1; row += DOT_ROWS)
            dot_most_rows(d, row, column);
        for (; d->rows - row == 3 || d->rows - row > 4; row += 3)
            dot_three_rows(d, row, column);
        for (; d->rows - row >= 2; row += 2)
            dot_two_rows(d, row, column);
        if (row < d->rows)
            dot_one_row(d, row, column);
    }
}

/* The last block of k adds the bias. */
static __attribute__((noinline)) void dot_blocks(dots *d) {
    dots part = *d;
    part.depth = DEPTH_BLOCK;
    part.row_bias = part.column_bias = NULL;
    for (; d->depth > DEPTH_BLOCK; d->depth -= DEPTH_BLOCK) {
        dot_block(&part);
        d->a = part.a += DEPTH_BLOCK;
        d->b = part.b += DEPTH_BLOCK;
        d->accumulate = part.accumulate = true;
    }
    dot_block(d);
}

void cti_multiply_by_dots(const cti_gemm *product) {
    dots d = {.rows = product->m,
              .columns = product->n,
              .depth = product->k,
              .a = product->a.data,
              .b = product->b.data,
              .c = product->c,
              .a_stride = product->a.row_stride,
              .b_stride = product->b.column_stride,
              .c_row_stride = product->c_stride,
              .c_column_stride = 1,
              .row_bias = product->row_bias,
              .column_bias = product->column_bias,
              .accumulate = product->accumulate};
    /* The larger operand is read once. If neither is large, whole rows of c matter more. */
    if (d.rows > d.columns && d.rows * d.depth > CACHED_ELEMENTS)
        d = transposed(d);
    if (d.depth > DEPTH_BLOCK)
        dot_blocks(&d);
    else
        dot_block(&d);
}
