/* Products in which the rows of a and the columns of b both have unit stride. Each result is summed
 * in the lanes of its own vector, so nothing is packed. That suits few rows and a long k. */
#include "backend/cpu/simd/gemm.h"

#define DOT_ROWS (VEC_REGISTERS == 32 ? 6 : 3)
#define DOT_COLUMNS 4
#define DOT_BLOCKS (DOT_COLUMNS / BLOCK_LANES)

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

VEC_INLINE void finish_row(const cti_gemm *product, int64_t row, int64_t column, int64_t columns,
                           const vec *sums) {
    real totals[DOT_COLUMNS];
    VEC_UNROLL for (int64_t i = 0; i < DOT_COLUMNS; i += BLOCK_LANES) {
        block part = block_of_totals(sums + i);
        memcpy(totals + i, &part, sizeof part);
    }
    real *c = (real *)product->c + row * product->c_stride + column;
    const real *row_bias = product->row_bias, *column_bias = product->column_bias;
    for (int64_t i = 0; i < columns; i++) {
        real total = product->accumulate ? totals[i] + c[i] : totals[i];
        total = column_bias ? total + column_bias[column + i] : total;
        c[i] = row_bias ? total + row_bias[row] : total;
    }
}

/* A tile at the right edge repeats its last column. */
VEC_INLINE void dot_tile(const cti_gemm *product, int64_t first_row, int rows,
                         int64_t first_column) {
    int64_t columns = cti_min(DOT_COLUMNS, product->n - first_column);
    int64_t a_stride = product->a.row_stride, depth = product->k;
    const real *a = (const real *)product->a.data + first_row * a_stride, *b[DOT_COLUMNS];
    vec sums[DOT_ROWS][DOT_COLUMNS];
    VEC_UNROLL for (int column = 0; column < DOT_COLUMNS; column++) {
        b[column] = (const real *)product->b.data +
                    (first_column + cti_min(column, columns - 1)) * product->b.column_stride;
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            sums[row][column] = (vec){0};
        }
    }
    int64_t at = 0;
    for (; at + VEC_LANES <= depth; at += VEC_LANES)
        dot_step(sums, rows, a, a_stride, b, at, VEC_LANES);
    if (at < depth)
        dot_step(sums, rows, a, a_stride, b, at, (int)((depth - at) & (VEC_LANES - 1)));
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        if (columns == DOT_COLUMNS)
            finish_row(product, first_row + row, first_column, DOT_COLUMNS, sums[row]);
        else
            finish_row(product, first_row + row, first_column, columns, sums[row]);
    }
}

/* Each group of b's columns is read from memory once, and then stays in the level 1 cache. */
static void dot_block(const cti_gemm *product) {
    for (int64_t column = 0; column < product->n; column += DOT_COLUMNS) {
        int64_t row = 0;
        for (; row + DOT_ROWS <= product->m; row += DOT_ROWS)
            dot_tile(product, row, DOT_ROWS, column);
        for (; row + 2 <= product->m; row += 2)
            dot_tile(product, row, 2, column);
        if (row < product->m)
            dot_tile(product, row, 1, column);
    }
}

void cti_multiply_by_dots(const cti_gemm *product, const cti_gemm_plan *plan) {
    if (product->k <= plan->depth_block) {
        dot_block(product);
        return;
    }
    cti_gemm part = *product;
    for (int64_t depth = 0; depth < product->k; depth += plan->depth_block) {
        part.k = cti_min(plan->depth_block, product->k - depth);
        bool last = depth + part.k == product->k;
        part.a.data = (const real *)product->a.data + depth;
        part.b.data = (const real *)product->b.data + depth;
        part.accumulate = product->accumulate || depth > 0;
        part.row_bias = last ? product->row_bias : NULL;
        part.column_bias = last ? product->column_bias : NULL;
        dot_block(&part);
    }
}
