/* Products in which the rows of a and the columns of b both have unit stride. Each result is summed
 * in the lanes of its own vector, so nothing is packed. That suits few rows and a long k. */
#include "backend/cpu/simd/gemm.h"

#define DOT_ROWS (VEC_REGISTERS == 32 ? 6 : 3)
#define DOT_COLUMNS 4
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

/* A product with no more rows than columns: the one that was asked for, or its transpose. */
typedef struct dots {
    int64_t rows, columns, depth;
    const real *a, *b;
    real *c;
    int64_t a_stride, b_stride, c_row_stride, c_column_stride;
    const real *row_bias, *column_bias;
    bool accumulate;
} dots;

VEC_INLINE void finish_row(const dots *d, int64_t row, int64_t column, int64_t columns,
                           const real *totals) {
    real *c = d->c + row * d->c_row_stride + column * d->c_column_stride;
    if (columns == DOT_COLUMNS && d->c_column_stride == 1 && !d->accumulate && !d->row_bias &&
        !d->column_bias) {
        memcpy(c, totals, DOT_COLUMNS * sizeof(real));
        return;
    }
    for (int64_t i = 0; i < columns; i++, c += d->c_column_stride) {
        real total = d->accumulate ? totals[i] + *c : totals[i];
        total = d->column_bias ? total + d->column_bias[column + i] : total;
        *c = d->row_bias ? total + d->row_bias[row] : total;
    }
}

/* A tile at the right edge repeats its last column. */
VEC_INLINE void dot_tile(const dots *d, int64_t first_row, int rows, int64_t first_column,
                         real totals[][DOT_COLUMNS]) {
    const real *a = d->a + first_row * d->a_stride, *b[DOT_COLUMNS];
    vec sums[DOT_ROWS][DOT_COLUMNS];
    VEC_UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
        b[column] = d->b + cti_min(first_column + column, d->columns - 1) * d->b_stride;
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            sums[row][column] = (vec){0};
        }
    }
    int64_t at = 0;
    for (; at + VEC_LANES <= d->depth; at += VEC_LANES)
        dot_step(sums, rows, a, d->a_stride, b, at, VEC_LANES);
    if (at < d->depth)
        dot_step(sums, rows, a, d->a_stride, b, at, (int)((d->depth - at) & (VEC_LANES - 1)));
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        VEC_UNROLL for (int64_t i = 0; i < DOT_COLUMNS; i += BLOCK_LANES) {
            block part = block_of_totals(sums[row] + i);
            memcpy(totals[row] + i, &part, sizeof part);
        }
    }
}

/* Each group of b's columns is read from memory once, and then stays in the level 1 cache. */
static void dot_block(const dots *d) {
    real totals[DOT_ROWS][DOT_COLUMNS];
    for (int64_t column = 0; column < d->columns; column += DOT_COLUMNS)
        for (int64_t row = 0, rows; row < d->rows; row += rows) {
            int64_t left = d->rows - row;
            rows = left >= DOT_ROWS && left != DOT_ROWS + 1 ? DOT_ROWS
                   : left == 4                              ? 2
                                                            : cti_min(left, 3);
            if (rows == 1)
                dot_tile(d, row, 1, column, totals);
            else if (rows == 2)
                dot_tile(d, row, 2, column, totals);
            else if (rows == 3 || DOT_ROWS == 3)
                dot_tile(d, row, 3, column, totals);
            else
                dot_tile(d, row, DOT_ROWS, column, totals);
            for (int64_t i = 0; i < rows; i++) {
                if (column + DOT_COLUMNS <= d->columns)
                    finish_row(d, row + i, column, DOT_COLUMNS, totals[i]);
                else
                    finish_row(d, row + i, column, d->columns - column, totals[i]);
            }
        }
}

void cti_multiply_by_dots(const cti_gemm *product, const cti_gemm_plan *plan) {
    bool turn = product->m > product->n;
    for (int64_t depth = 0; depth < product->k; depth += plan->depth_block) {
        bool last = depth + plan->depth_block >= product->k;
        const real *row_bias = last ? product->row_bias : NULL;
        const real *column_bias = last ? product->column_bias : NULL;
        dot_block(&(dots){.rows = cti_min(product->m, product->n),
                          .columns = cti_max(product->m, product->n),
                          .depth = last ? product->k - depth : plan->depth_block,
                          .a = (const real *)(turn ? product->b.data : product->a.data) + depth,
                          .b = (const real *)(turn ? product->a.data : product->b.data) + depth,
                          .c = product->c,
                          .a_stride = turn ? product->b.column_stride : product->a.row_stride,
                          .b_stride = turn ? product->a.row_stride : product->b.column_stride,
                          .c_row_stride = turn ? 1 : product->c_stride,
                          .c_column_stride = turn ? product->c_stride : 1,
                          .row_bias = turn ? column_bias : row_bias,
                          .column_bias = turn ? row_bias : column_bias,
                          .accumulate = product->accumulate || depth > 0});
    }
}
