/* A matrix product on one thread.
 *
 * A block of b is packed to stay in the level 2 cache, and the rows of a pass over it, a tile's
 * height at a time. Elements of a are broadcast, so a can be read in place, and c is written in
 * order. Each block of k is summed from zero and then added to c, which keeps long sums accurate.
 */
#include "backend/cpu/simd/gemm.h"

#include "base/memory.h"
#include "base/platform.h"

enum {
    MAX_DEPTH_BLOCK = 384,
    STREAM_DEPTH_BLOCK = 16,
    DOT_DEPTH_BLOCK = 256 * VEC_LANES,
    ROW_BLOCK = 16 * TILE_ROWS,

};

/* Tiles of one shape, side by side. */
typedef struct strip {
    const real *a, *b;
    real *c;
    int64_t a_row_stride, a_step;
    int64_t b_tile_stride, b_step;
    int64_t c_stride;
    int64_t depth, tiles;
    int last_lanes; /* of the last vector in each row of a tile */
    bool accumulate;
    const real *row_bias, *column_bias; /* only for the last block of k */
} strip;

/* The epilogue: all that happens to finished sums belongs here, while they are in registers. */
VEC_INLINE void finish_tile(tile *t, int rows, int vectors, const strip *s, int64_t column,
                            int last_lanes) {
    int64_t c_stride = s->c_stride;
    const real *row_bias = s->row_bias, *column_bias = s->column_bias;
    if (s->accumulate) {
        const real *c = s->c + column;
        VEC_UNROLL for (int row = 0; row < rows; row++, c += c_stride) {
            VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
                t->sums[row][v] +=
                    load_lanes(c + v * VEC_LANES, v < vectors - 1 ? VEC_LANES : last_lanes);
            }
        }
    }
    if (column_bias) {
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            vec bias = load_lanes(column_bias + column + v * VEC_LANES,
                                  v < vectors - 1 ? VEC_LANES : last_lanes);
            VEC_UNROLL for (int row = 0; row < rows; row++) {
                t->sums[row][v] += bias;
            }
        }
    }
    if (row_bias) {
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            VEC_UNROLL for (int v = 0; v < vectors; v++) {
                t->sums[row][v] += vec_splat(row_bias[row]);
            }
        }
    }
    real *c = s->c + column;
    VEC_UNROLL for (int row = 0; row < rows; row++, c += c_stride) {
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            store_lanes(c + v * VEC_LANES, t->sums[row][v],
                        v < vectors - 1 ? VEC_LANES : last_lanes);
        }
    }
}

VEC_INLINE void multiply_tile(const strip *s, int rows, int vectors, int64_t index,
                              int last_lanes) {
    int64_t a_rows[TILE_ROWS], a_step = s->a_step, b_step = s->b_step;
    const real *a = s->a, *b = s->b + index * s->b_tile_stride;
    const real *c = s->c + index * TILE_COLUMNS;
    VEC_UNROLL for (int row = 0; row < rows; row++, c += s->c_stride) {
        a_rows[row] = row * s->a_row_stride;
        VEC_UNROLL for (int64_t i = 0; i < (int64_t)vectors * VEC_LANES; i += LINE) {
            __builtin_prefetch(c + i, 1);
        }
    }
    tile t;
    tile_clear(&t, rows, vectors);
    int64_t left = s->depth;
    do {
        tile_step(&t, rows, vectors, a, a_rows, b, last_lanes);
        a += a_step;
        b += b_step;
    } while (--left > 0);
    finish_tile(&t, rows, vectors, s, index * TILE_COLUMNS, last_lanes);
}

typedef void strip_fn(const strip *s);

#define DEFINE_STRIPS(rows, vectors)                                                               \
    static void whole_##rows##_##vectors(const strip *s) {                                         \
        for (int64_t index = 0; index < s->tiles; index++)                                         \
            multiply_tile(s, rows, vectors, index, VEC_LANES);                                     \
    }                                                                                              \
    static void ragged_##rows##_##vectors(const strip *s) {                                        \
        multiply_tile(s, rows, vectors, 0, s->last_lanes &(VEC_LANES - 1));                        \
    }
#define LIST_STRIPS(rows, vectors)                                                                 \
    [(rows)-1][(vectors)-1] = {whole_##rows##_##vectors, ragged_##rows##_##vectors},

EACH_TILE_SHAPE(DEFINE_STRIPS)

static strip_fn *const strips[TILE_ROWS][TILE_VECTORS][2] = {EACH_TILE_SHAPE(LIST_STRIPS)};

/* One tile's height of the block that `block` starts. */
static inline void multiply_rows(const strip *block, int64_t rows, int64_t columns) {
    int64_t edge = columns % TILE_COLUMNS;
    if (block->tiles > 0)
        strips[rows - 1][TILE_VECTORS - 1][0](block);
    if (edge == 0)
        return;
    strip last = *block;
    last.b += block->tiles * block->b_tile_stride;
    last.c += columns - edge;
    last.column_bias = block->column_bias ? block->column_bias + columns - edge : NULL;
    last.tiles = 1;
    last.last_lanes = (int)(edge % VEC_LANES);
    strips[rows - 1][(edge - 1) / VEC_LANES][last.last_lanes != 0](&last);
}

/* Passes all rows of a over one block of b. */
static inline void multiply_block(strip *s, const cti_gemm *product, const real *a, int64_t columns,
                                  real *packed_a) {
    int64_t row_stride = product->a.row_stride, column_stride = product->a.column_stride;
    s->a_row_stride = packed_a ? 1 : row_stride;
    s->a_step = packed_a ? TILE_ROWS : column_stride;
    for (int64_t row = 0, rows; row < product->m; row += rows) {
        int64_t left = product->m - row;
        rows = packed_a ? cti_min(left, TILE_ROWS) : next_tile_rows(left);
        if (packed_a && row % ROW_BLOCK == 0)
            cti_pack_rows(packed_a, a + row * row_stride, row_stride, column_stride,
                          cti_min(ROW_BLOCK, left), s->depth);
        s->a = packed_a ? packed_a + row % ROW_BLOCK * s->depth : a + row * row_stride;
        multiply_rows(s, rows, columns);
        s->c += rows * s->c_stride;
        s->row_bias = s->row_bias ? s->row_bias + rows : NULL;
    }
}

static int64_t packed_b_elements(const cti_gemm_plan *plan) {
    return plan->pack_b ? cti_round_up(plan->depth_block * plan->column_block, LINE) : 0;
}

static void run(const cti_gemm *product, const cti_gemm_plan *plan, void *scratch) {
    if (plan->method == CTI_GEMM_DOTS) {
        cti_multiply_by_dots(product, plan);
        return;
    }
    real *packed_b = scratch, *packed_a = plan->pack_a ? packed_b + packed_b_elements(plan) : NULL;
    const cti_matrix *a = &product->a, *b = &product->b;
    const real *column_bias = product->column_bias;
    for (int64_t column = 0; column < product->n; column += plan->column_block) {
        int64_t columns = cti_min(plan->column_block, product->n - column);
        for (int64_t depth = 0; depth < product->k; depth += plan->depth_block) {
            bool last = depth + plan->depth_block >= product->k;
            strip s = {
                .b = (const real *)b->data + depth * b->row_stride + column * b->column_stride,
                .c = (real *)product->c + column,
                .b_tile_stride = TILE_COLUMNS,
                .b_step = b->row_stride,
                .c_stride = product->c_stride,
                .depth = last ? product->k - depth : plan->depth_block,
                .tiles = columns / TILE_COLUMNS,
                .accumulate = product->accumulate || depth > 0,
                .row_bias = last ? product->row_bias : NULL,
                .column_bias = last && column_bias ? column_bias + column : NULL,
            };
            if (plan->pack_b) {
                cti_pack_columns(packed_b, s.b, b->row_stride, b->column_stride, s.depth, columns);
                s.b = packed_b;
                s.b_tile_stride = s.depth * TILE_COLUMNS;
                s.b_step = TILE_COLUMNS;
            }
            multiply_block(&s, product, (const real *)a->data + depth * a->column_stride, columns,
                           packed_a);
        }
    }
}

/* Dots end in a sum across lanes for every result, where tiles begin by transposing b. */
static bool suits_dots(const cti_gemm *product) {
    if (product->a.column_stride != 1 || product->b.row_stride != 1)
        return false;
    return product->k >= (product->n < VEC_LANES / 2 ? VEC_LANES : 8 * product->m) &&
           (product->m <= 32 || product->n < VEC_LANES / 2);
}

static void make_plan(const cti_gemm *product, cti_gemm_plan *plan) {
    int64_t m = product->m, n = product->n, k = product->k;
    if (suits_dots(product)) {
        *plan = (cti_gemm_plan){
            .method = CTI_GEMM_DOTS, .depth_block = DOT_DEPTH_BLOCK, .column_block = n};
        return;
    }
    int64_t level_1 = (int64_t)(cti_cache_bytes(1) / sizeof(real));
    int64_t level_2 = (int64_t)(cti_cache_bytes(2) / sizeof(real));
    int64_t depth = cti_even_block(k, MAX_DEPTH_BLOCK);
    bool adjacent = product->b.column_stride == 1 || n == 1;
    bool compact =
        product->b.row_stride <= TILE_COLUMNS || depth * product->b.row_stride <= level_1 * 3 / 4;
    if (adjacent && !compact && m <= 2 * (int64_t)TILE_ROWS) {
        *plan = (cti_gemm_plan){.method = CTI_GEMM_STREAM,
                                .depth_block = STREAM_DEPTH_BLOCK,
                                .column_block = level_1 / 2};
        return;
    }
    int64_t panels = cti_ceil_div(n, TILE_COLUMNS);
    if (panels * TILE_COLUMNS * depth > level_2 / 2)
        panels = cti_even_block(panels, cti_max(1, level_2 / 2 / (depth * TILE_COLUMNS)));
    /* Read in place, each step down a column of a takes another line of the cache. */
    bool scattered = product->a.column_stride > LINE && depth * product->a.column_stride > level_1;
    *plan = (cti_gemm_plan){.method = CTI_GEMM_TILES,
                            .depth_block = depth,
                            .column_block = panels * TILE_COLUMNS,
                            .pack_a = scattered && n > TILE_COLUMNS,
                            .pack_b = !adjacent || !compact};
    int64_t packed_a = plan->pack_a ? cti_round_up(ROW_BLOCK * depth, LINE) : 0;
    plan->scratch_bytes = (size_t)(packed_b_elements(plan) + packed_a) * sizeof(real);
}

static void add_parts(void *to, const void *from, int64_t count, int64_t parts, int64_t stride) {
    enum { RUN = 256 };
    double sums[RUN];
    for (int64_t first = 0; first < count; first += RUN) {
        int64_t run_length = cti_min(RUN, count - first);
        const real *part = (const real *)from + first;
        for (int64_t i = 0; i < run_length; i++)
            sums[i] = part[i];
        for (int64_t index = 1; index < parts; index++)
            for (int64_t i = 0; i < run_length; i++)
                sums[i] += part[index * stride + i];
        for (int64_t i = 0; i < run_length; i++)
            ((real *)to)[first + i] = (real)sums[i];
    }
}

const cti_gemm_functions CTI_PER_REAL(cti_gemm_functions) = {
    .itemsize = REAL_BYTES,
    .lanes = VEC_LANES,
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_COLUMNS,
    .plan = make_plan,
    .run = run,
    .add_parts = add_parts,
};
