/* Sums of rows that masks pick, and the matrix product that is made of them. */
#include "backend/cpu/simd/sparse.h"

#include "backend/cpu/simd/vec_bits.h"
#include "backend/cpu/simd/vec_lanes.h"
#include "base/memory.h"

enum {
    MAX_VECTORS = SPARSE_COLUMNS / VEC_LANES,
    /* A block of c stays in the level 2 cache. */
    ROW_BLOCK = 256,
    COLUMN_BLOCK = 480,
};

VEC_INLINE void sum_rows(const sparse_sum *shared, int64_t rows, int vectors, int last_lanes) {
    const sparse_sum s = *shared;
    const uint64_t *masks = s.masks;
    for (int64_t row = 0; row < rows; row++) {
        vec sums[MAX_VECTORS] = {0};
        const real *a = s.a + row * s.a_stride;
        const int32_t *b_rows = s.b_rows;
        for (int64_t word = 0; word < s.words; word++, a += MASK_BITS, b_rows += MASK_BITS) {
            for (uint64_t mask = *masks++; mask != 0; mask &= mask - 1) {
                uint64_t term = (unsigned)__builtin_ctzll(mask);
                const real *b = s.b + b_rows[term];
                vec factor = vec_splat(a[term]);
                VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
                    sums[v] = vec_fma(factor, vec_load(b + v * VEC_LANES), sums[v]);
                }
            }
        }
        real *c = s.c + row * s.c_stride;
        const real *old = s.start ? s.start : c;
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            int lanes = v < vectors - 1 ? VEC_LANES : last_lanes;
            store_lanes(c + v * VEC_LANES, sums[v] + load_lanes(old + v * VEC_LANES, lanes), lanes);
        }
    }
}

#define SUM_ROWS_OF(vectors)                                                                       \
    case vectors: sum_rows(sum, rows, vectors, last_lanes); break

static void sum_panel(const sparse_sum *sum, int64_t rows, int64_t columns) {
    int last_lanes = (int)((columns - 1) & (VEC_LANES - 1)) + 1;
    switch (cti_ceil_div(columns, VEC_LANES)) {
        SUM_ROWS_OF(1);
        SUM_ROWS_OF(2);
        SUM_ROWS_OF(3);
        SUM_ROWS_OF(4);
        SUM_ROWS_OF(5);
#if VEC_BYTES < 64
        SUM_ROWS_OF(6);
        SUM_ROWS_OF(7);
        SUM_ROWS_OF(8);
        SUM_ROWS_OF(9);
        SUM_ROWS_OF(10);
        SUM_ROWS_OF(11);
#endif
    default: sum_rows(sum, rows, MAX_VECTORS, last_lanes);
    }
}

/* Narrow panels have too few sums to keep the multipliers busy, so all get about one width. */
static int64_t panel_width(int64_t columns) {
    return cti_even_block(cti_ceil_div(columns, VEC_LANES), MAX_VECTORS) * VEC_LANES;
}

void cti_sum_sparse(const sparse_sum *sum, int64_t rows, int64_t columns) {
    sparse_sum part = *sum;
    while (columns > SPARSE_COLUMNS) {
        int64_t width = panel_width(columns);
        sum_panel(&part, rows, width);
        columns -= width;
        part.b += width;
        part.c += width;
        part.start = part.start ? part.start + width : NULL;
    }
    sum_panel(&part, rows, columns);
}

void cti_mask_nonzeros(uint64_t *masks, const real *a, int64_t stride, int64_t rows,
                       int64_t columns) {
    for (int64_t row = 0; row < rows; row++, a += stride) {
        int64_t first = 0;
        for (; first + MASK_BITS <= columns; first += MASK_BITS) {
            uint64_t mask = 0;
            VEC_UNROLL for (int bit = 0; bit < MASK_BITS; bit += VEC_LANES) {
                mask |= (uint64_t)vec_nonzero_bits(vec_load(a + first + bit)) << bit;
            }
            *masks++ = mask;
        }
        if (first == columns)
            continue;
        uint64_t mask = 0;
        for (int64_t at = first; at < columns; at += VEC_LANES)
            mask |= (uint64_t)vec_nonzero_bits(vec_load_up_to(a + at, columns - at))
                    << (at - first);
        *masks++ = mask;
    }
}

/* Zero times any other value is NaN, whose bits outlast those of any zero. */
VEC_INLINE ivec note_infinities(ivec noted, vec values) {
    return noted | (ivec)(values * 0);
}

bool cti_all_finite(const real *values, int64_t count) {
    ivec noted = {0};
    for (int64_t at = 0; at < count; at += VEC_LANES)
        noted = note_infinities(noted, vec_load(values + at));
    return !vec_any(vec_is_nan((vec)noted));
}

/* ---- The matrix product ---- */

typedef struct workspace {
    real b[MASK_BITS * SPARSE_COLUMNS];
    real a[ROW_BLOCK * MASK_BITS];
    real start[SPARSE_COLUMNS];
    uint64_t masks[ROW_BLOCK], full_masks[ROW_BLOCK];
    int32_t b_rows[MASK_BITS];
} workspace;

/* Returns whether all of it is finite. */
static bool pack_panel(real *to, const real *from, const cti_matrix *b, int64_t depth,
                       int64_t columns) {
    bool is_turned = b->column_stride != 1;
    if (is_turned)
        cti_transpose_padded(to, SPARSE_COLUMNS, from, b->column_stride, columns, depth);
    ivec noted = {0};
    for (int64_t row = 0; row < depth; row++, to += SPARSE_COLUMNS, from += b->row_stride) {
        const real *source = is_turned ? to : from;
        for (int64_t at = 0; at < columns; at += VEC_LANES) {
            vec values = vec_load_up_to(source + at, columns - at);
            noted = note_infinities(noted, values);
            vec_store(to + at, values);
        }
    }
    return !vec_any(vec_is_nan((vec)noted));
}

/* Adds the terms from `first` on, as many as a mask has, to a block of c. */
static void add_terms(const cti_gemm *block, int64_t first, workspace *space) {
    int64_t depth = cti_min(MASK_BITS, block->k - first);
    sparse_sum sum = {.a = (const real *)block->a.data + first * block->a.column_stride,
                      .b = space->b,
                      .a_stride = block->a.row_stride,
                      .c_stride = block->c_stride,
                      .words = 1,
                      .b_rows = space->b_rows,
                      .start = first == 0 ? space->start : NULL};
    if (block->a.column_stride != 1) {
        cti_transpose_padded(space->a, MASK_BITS, sum.a, block->a.column_stride, depth, block->m);
        sum.a = space->a;
        sum.a_stride = MASK_BITS;
    }
    cti_mask_nonzeros(space->masks, sum.a, sum.a_stride, block->m, depth);
    const real *b = (const real *)block->b.data + first * block->b.row_stride;
    for (int64_t column = 0, width; column < block->n; column += width) {
        width = cti_min(panel_width(block->n - column), block->n - column);
        bool is_finite =
            pack_panel(space->b, b + column * block->b.column_stride, &block->b, depth, width);
        for (int64_t row = 0; !is_finite && row < block->m; row++)
            space->full_masks[row] = UINT64_MAX >> (MASK_BITS - depth);
        if (first == 0 && block->column_bias)
            memcpy(space->start, (const real *)block->column_bias + column,
                   (size_t)width * sizeof(real));
        sum.masks = is_finite ? space->masks : space->full_masks;
        sum.c = (real *)block->c + column;
        sum_panel(&sum, block->m, width);
    }
}

static void multiply(const cti_gemm *product, void *scratch) {
    workspace *space = scratch;
    memset(space->start, 0, sizeof space->start);
    for (int row = 0; row < MASK_BITS; row++)
        space->b_rows[row] = row * SPARSE_COLUMNS;
    int64_t height = cti_even_block(product->m, ROW_BLOCK);
    int64_t width = cti_round_up(cti_even_block(product->n, COLUMN_BLOCK), SPARSE_COLUMNS);
    for (int64_t row = 0; row < product->m; row += height)
        for (int64_t column = 0; column < product->n; column += width) {
            cti_gemm block = cti_gemm_block(product, sizeof(real), row, column);
            block.m = cti_min(block.m, height);
            block.n = cti_min(block.n, width);
            for (int64_t first = 0; first < block.k; first += MASK_BITS)
                add_terms(&block, first, space);
        }
}

_Static_assert(sizeof(workspace) % CTI_ALIGNMENT == 0, "each worker's must be aligned");

const cti_sparse_products CTI_PER_ISA(cti_sparse_products) = {multiply, sizeof(workspace)};
