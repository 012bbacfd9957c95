/* A matrix product on one thread.
 *
 * A block of b is packed to stay in the level 2 cache, and the rows of a pass over it, a tile's
 * height at a time. Elements of a are broadcast, so a can be read in place, and c is written in
 * order. Each block of k is summed from zero and then added to c, which keeps long sums accurate.
 */
#include "backend/cpu/simd/fetch.h"
#include "backend/cpu/simd/gemm_plan.h"
#include "base/memory.h"

enum {
    /* A small product takes about a microsecond at most, and its b fits in the level 1 cache. */
    SMALL_PRODUCTS = 4096 * VEC_LANES,
    SMALL_B_ELEMENTS = (16 << 10) / REAL_BYTES,
    MIN_FETCHING_DEPTH = 96,
};

/* Rows of tiles that follow one another, across one block of b. */
typedef struct strips {
    const real *a, *b;
    real *c;
    int64_t a_row_stride, a_strip_stride, a_step;
    int64_t b_tile_stride, b_step;
    int64_t next_b; /* from this block of b to one that is worth fetching, or 0 */
    int64_t c_stride;
    int64_t depth;
    int last_lanes; /* of the last vector in each row, if that is not whole */
    bool accumulate, is_deep, fetch_a, fetch_c;
    const real *row_bias, *column_bias; /* only for the last block of k */
} strips;

/* The epilogue: all that happens to finished sums belongs here, while they are in registers. */
VEC_INLINE void finish_tile(tile *t, int rows, int vectors, const strips *s, real *c,
                            int64_t first_row, int64_t column, int last_lanes) {
    int64_t c_stride = stride_bytes(s->c_stride);
    if (s->accumulate) {
        const real *old = c;
        VEC_UNROLL for (int row = 0; row < rows; row++, old = step_by(old, c_stride)) {
            VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
                t->sums[row][v] +=
                    load_lanes(old + v * VEC_LANES, v < vectors - 1 ? VEC_LANES : last_lanes);
            }
        }
    }
    if (s->column_bias) {
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            vec bias = load_lanes(s->column_bias + column + v * VEC_LANES,
                                  v < vectors - 1 ? VEC_LANES : last_lanes);
            VEC_UNROLL for (int row = 0; row < rows; row++) {
                t->sums[row][v] += bias;
            }
        }
    }
    if (s->row_bias) {
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            VEC_UNROLL for (int v = 0; v < vectors; v++) {
                t->sums[row][v] += vec_splat(s->row_bias[first_row + row]);
            }
        }
    }
    VEC_UNROLL for (int row = 0; row < rows; row++, c = (real *)step_by(c, c_stride)) {
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            store_lanes(c + v * VEC_LANES, t->sums[row][v],
                        v < vectors - 1 ? VEC_LANES : last_lanes);
        }
    }
}

VEC_INLINE void fetch_tile(const real *c, int64_t c_stride, int rows, int vectors) {
    VEC_UNROLL for (int row = 0; row < rows; row++, c = step_by(c, c_stride)) {
        VEC_UNROLL for (int64_t i = 0; i < (int64_t)vectors * VEC_LANES; i += LINE) {
            fetch_to_write(c + i);
        }
    }
}

VEC_INLINE void sum_tile(tile *t, int rows, int vectors, const strips *s, const real *a,
                         const int64_t *a_rows, const real *b, int last_lanes) {
    int64_t a_step = stride_bytes(s->a_step), b_step = stride_bytes(s->b_step), left = s->depth;
    tile_clear(t, rows, vectors);
    do {
        tile_step(t, rows, vectors, a, a_rows, b, last_lanes);
        a = step_by(a, a_step);
        b = step_by(b, b_step);
    } while (--left != 0);
}

/* Where a strip fetches for the next ones: a line for each row, from each LINE steps. Down the
 * columns of a, a line serves LINE rows, so each row fetches at another of the steps. */
VEC_INLINE void place_fetches(int64_t *ahead, const strips *s, const real *a) {
    int64_t in_line = (int64_t)((uintptr_t)a / REAL_BYTES % LINE);
    VEC_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        ahead[i] = s->a_row_stride == 1 ? (in_line + i) % LINE * s->a_step + i + LINE + TILE_ROWS
                                        : (TILE_ROWS + i) * s->a_row_stride;
    }
}

/* A whole tile of a large product. Prefetches that come all at once only queue, and hold up the
 * arithmetic, so those of c, of the next strip and of the next block of b are spread over the
 * steps. */
VEC_INLINE void sum_tile_and_fetch(tile *t, const strips *s, const real *a, const int64_t *a_rows,
                                   const real *b, const real *c, const int64_t *ahead,
                                   int64_t b_ahead) {
    enum { UNROLLED = VEC_REGISTERS > 16 ? 4 : 1 }; /* with fewer, unrolling spills a sum */
    int64_t a_step = stride_bytes(s->a_step), b_step = stride_bytes(s->b_step), left = s->depth;
    int64_t c_stride = stride_bytes(s->c_stride), c_rows = s->fetch_c ? TILE_ROWS : 0;
    for (; c_rows * LINE > left; c_rows--, c = step_by(c, c_stride))
        fetch_tile(c, c_stride, 1, TILE_VECTORS);
    tile_clear(t, TILE_ROWS, TILE_VECTORS);
    for (; left >= LINE; left -= LINE) {
        if (c_rows > 0) {
            fetch_tile(c, c_stride, 1, TILE_VECTORS);
            c = step_by(c, c_stride);
            c_rows--;
        }
        if (ahead)
            VEC_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                __builtin_prefetch(a + ahead[i], 0, 2);
            }
        if (b_ahead != 0)
            VEC_UNROLL for (int i = 0; i < TILE_COLUMNS; i += LINE) {
                __builtin_prefetch(b + b_ahead + i, 0, 2);
            }
        _Pragma("GCC unroll 1") for (int run = 0; run < LINE / UNROLLED; run++) {
            VEC_UNROLL for (int step = 0; step < UNROLLED; step++) {
                tile_step(t, TILE_ROWS, TILE_VECTORS, a, a_rows, b, VEC_LANES);
                a = step_by(a, a_step);
                b = step_by(b, b_step);
                __asm__("" : "+r"(a), "+r"(b)); /* else each step gets pointers of its own */
            }
        }
    }
    for (; left > 0; left--, a = step_by(a, a_step), b = step_by(b, b_step))
        tile_step(t, TILE_ROWS, TILE_VECTORS, a, a_rows, b, VEC_LANES);
}

/* Tiles `first` to `end` - 1 of each of `count` strips. Neither range is empty. */
typedef void tile_fn(const strips *s, int64_t count, int64_t first, int64_t end);

/* Only strips of full height come in numbers, and only tiles of full width. */
VEC_INLINE void multiply_tiles(const strips *s, int rows, int vectors, int64_t count, int64_t first,
                               int64_t end, bool is_whole, int last_lanes) {
    bool is_full = vectors == TILE_VECTORS && is_whole;
    int64_t a_rows[TILE_ROWS], row = 0;
    VEC_UNROLL for (int i = 0; i < rows; i++) {
        a_rows[i] = i * s->a_row_stride;
    }
    const real *a = s->a;
    do {
        int64_t index = first;
        do {
            real *c = s->c + row * s->c_stride + index * TILE_COLUMNS;
            if (s->fetch_c)
                fetch_tile(c, stride_bytes(s->c_stride), rows, vectors);
            tile t;
            sum_tile(&t, rows, vectors, s, a, a_rows, s->b + index * s->b_tile_stride, last_lanes);
            finish_tile(&t, rows, vectors, s, c, row, index * TILE_COLUMNS, last_lanes);
        } while (is_full && ++index < end);
        a += s->a_strip_stride;
        row += rows;
    } while (rows == TILE_ROWS && --count != 0);
}

#define DEFINE_TILES(rows, vectors)                                                                \
    static void whole_##rows##_##vectors(const strips *s, int64_t count, int64_t first,            \
                                         int64_t end) {                                            \
        multiply_tiles(s, rows, vectors, count, first, end, true, VEC_LANES);                      \
    }                                                                                              \
    static void ragged_##rows##_##vectors(const strips *s, int64_t count, int64_t first,           \
                                          int64_t end) {                                           \
        multiply_tiles(s, rows, vectors, count, first, end, false,                                 \
                       s->last_lanes &(VEC_LANES - 1));                                            \
    }
#define LIST_TILES(rows, vectors)                                                                  \
    [(rows)-1][(vectors)-1] = {whole_##rows##_##vectors, ragged_##rows##_##vectors},

EACH_TILE_SHAPE(DEFINE_TILES)

static tile_fn *const tiles[TILE_ROWS][TILE_VECTORS][2] = {EACH_TILE_SHAPE(LIST_TILES)};

/* Strips take turns at the rows of the next block of b. Their number comes from their address, so
 * that the turns go on from one task to the next. */
static inline int64_t turn_of(const strips *s, int64_t row) {
    uintptr_t first_row = (uintptr_t)s->c / (uintptr_t)(s->c_stride * REAL_BYTES);
    return (int64_t)((first_row + (uintptr_t)row) / TILE_ROWS % LINE);
}

static void fetching_tiles(const strips *s, int64_t count, int64_t first, int64_t end) {
    int64_t a_rows[TILE_ROWS], ahead[TILE_ROWS];
    VEC_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        a_rows[i] = i * s->a_row_stride;
    }
    const real *a = s->a;
    for (int64_t row = 0; row < count * TILE_ROWS; row += TILE_ROWS, a += s->a_strip_stride) {
        place_fetches(ahead, s, a);
        int64_t b_ahead = s->next_b ? s->next_b + turn_of(s, row) * s->b_step : 0;
        for (int64_t index = first; index < end; index++) {
            real *c = s->c + row * s->c_stride + index * TILE_COLUMNS;
            tile t;
            sum_tile_and_fetch(&t, s, a, a_rows, s->b + index * s->b_tile_stride, c,
                               s->fetch_a && index == 0 ? ahead : NULL, b_ahead);
            finish_tile(&t, TILE_ROWS, TILE_VECTORS, s, c, row, index * TILE_COLUMNS, VEC_LANES);
        }
    }
}

static inline tile_fn *full_width_tiles(const strips *s, int64_t rows) {
    return rows == TILE_ROWS && s->is_deep ? fetching_tiles : tiles[rows - 1][TILE_VECTORS - 1][0];
}

/* Finishes `count` strips from tile number `first` on, and moves to the strip after them. */
VEC_INLINE void multiply_strips(strips *s, int64_t rows, int64_t count, int64_t first,
                                int64_t columns) {
    int64_t whole = (int64_t)((uint64_t)columns / TILE_COLUMNS),
            edge = columns - whole * TILE_COLUMNS;
    if (first < whole)
        full_width_tiles(s, rows)(s, count, first, whole);
    if (edge > 0)
        tiles[rows - 1][(uint64_t)(edge - 1) / VEC_LANES][s->last_lanes != 0](s, count, whole,
                                                                              whole + 1);
    s->a += rows == TILE_ROWS ? count * s->a_strip_stride : rows * s->a_row_stride;
    s->c += count * rows * s->c_stride;
    s->row_bias = s->row_bias ? s->row_bias + count * rows : NULL;
}

/* One strip, with a step of prefetching before each tile. */
static void multiply_and_fetch(strips *s, int64_t rows, int64_t columns, lookahead *ahead) {
    int64_t index = 0;
    for (; index < columns / TILE_COLUMNS && ahead->sheets > 0; index++) {
        look_ahead(ahead);
        full_width_tiles(s, rows)(s, 1, index, index + 1);
    }
    multiply_strips(s, rows, 1, index, columns);
}

/* All rows of an a that is read in place, with as few calls as the cache allows. */
VEC_INLINE void multiply_rows(strips *s, int64_t left, int64_t columns) {
    while (left > 0) {
        int64_t count =
            left >= 3 * (int64_t)TILE_ROWS ? cti_min(left - TILE_ROWS, ROW_BLOCK) / TILE_ROWS : 1;
        int64_t rows = next_tile_rows(left);
        multiply_strips(s, rows, count, 0, columns);
        left -= count * rows;
    }
}

/* Starts to fetch part of a matrix, if one of its strides is 1. */
static void look_at(lookahead *ahead, const cti_matrix *matrix, int64_t row, int64_t column,
                    int64_t rows, int64_t columns, int64_t steps) {
    bool by_rows = matrix->column_stride == 1;
    if (rows <= 0 || columns <= 0 || (!by_rows && matrix->row_stride != 1))
        return;
    *ahead = (lookahead){.data = (const real *)matrix->data + row * matrix->row_stride +
                                 column * matrix->column_stride,
                         .sheets = 1,
                         .runs = by_rows ? rows : columns,
                         .run_stride = by_rows ? matrix->row_stride : matrix->column_stride,
                         .length = by_rows ? columns : rows};
    pace_lookahead(ahead, steps);
}

/* Passes all rows of a over one block of b. */
static void multiply_block(strips *s, const cti_gemm *product, int64_t depth, int64_t columns,
                           real *packed_a, lookahead *ahead) {
    int64_t row_stride = product->a.row_stride, column_stride = product->a.column_stride;
    const real *a = (const real *)product->a.data + depth * column_stride;
    s->a = a;
    s->a_row_stride = packed_a ? 1 : row_stride;
    s->a_strip_stride = TILE_ROWS * (packed_a ? s->depth : row_stride);
    s->a_step = packed_a ? TILE_ROWS : column_stride;
    if (!packed_a && ahead->sheets == 0) {
        multiply_rows(s, product->m, columns);
        return;
    }
    for (int64_t row = 0, rows; row < product->m; row += rows) {
        int64_t left = product->m - row;
        rows = packed_a ? cti_min(left, TILE_ROWS) : next_tile_rows(left);
        if (packed_a && row % ROW_BLOCK == 0) {
            cti_pack_rows(packed_a, a + row * row_stride, row_stride, column_stride,
                          cti_min(ROW_BLOCK, left), s->depth);
            s->a = packed_a;
        }
        multiply_and_fetch(s, rows, columns, ahead);
    }
}

static void look_at_next_block(lookahead *ahead, const cti_gemm *product, const cti_gemm_plan *plan,
                               int64_t depth, int64_t column, int64_t columns) {
    depth += plan->depth_block;
    if (depth >= product->k) {
        depth = 0;
        column += columns;
    }
    look_at(ahead, &product->b, depth, column, cti_min(plan->depth_block, product->k - depth),
            cti_min(plan->column_block, product->n - column),
            cti_ceil_div(product->m, TILE_ROWS) * (columns / TILE_COLUMNS));
}

/* The next task has the columns to the right, if there are any. */
static int64_t next_block_of(const cti_matrix *b, int64_t depth, int64_t columns) {
    return columns < b->row_stride ? columns : depth * b->row_stride;
}

static real *after_packed_b(real *scratch, const cti_gemm_plan *plan) {
    return scratch + plan->packed_b_bytes / sizeof(real);
}

static void multiply_by_tiles(const cti_gemm *product, const cti_gemm_plan *plan, real *scratch,
                              bool is_packed) {
    real *packed_b = scratch, *packed_a = plan->pack_a ? after_packed_b(scratch, plan) : NULL;
    const cti_matrix *b = &product->b;
    const real *column_bias = product->column_bias;
    strips s;
    lookahead ahead = {0};
    s.fetch_a = !plan->pack_a;
    s.fetch_c = plan->fetch_c;
    s.c_stride = product->c_stride;
    s.b_step = plan->pack_b ? TILE_COLUMNS : b->row_stride;
    for (int64_t column = 0; column < product->n; column += plan->column_block) {
        int64_t columns = cti_min(plan->column_block, product->n - column);
        s.last_lanes = (int)(columns % VEC_LANES);
        for (int64_t depth = 0; depth < product->k; depth += plan->depth_block) {
            bool last = depth + plan->depth_block >= product->k;
            const real *block =
                (const real *)b->data + depth * b->row_stride + column * b->column_stride;
            s.depth = last ? product->k - depth : plan->depth_block;
            s.is_deep = s.depth >= MIN_FETCHING_DEPTH;
            s.next_b = plan->fetch_b && !plan->pack_b ? next_block_of(b, s.depth, columns) : 0;
            s.b = plan->pack_b ? packed_b : block;
            s.b_tile_stride = plan->pack_b ? s.depth * TILE_COLUMNS : TILE_COLUMNS;
            s.c = (real *)product->c + column;
            s.accumulate = product->accumulate || depth > 0;
            s.row_bias = last ? product->row_bias : NULL;
            s.column_bias = last && column_bias ? column_bias + column : NULL;
            if (plan->pack_b && !is_packed)
                cti_pack_columns(packed_b, block, b->row_stride, b->column_stride, s.depth,
                                 columns);
            if (plan->fetch_b && plan->pack_b && !is_packed)
                look_at_next_block(&ahead, product, plan, depth, column, columns);
            multiply_block(&s, product, depth, columns, packed_a, &ahead);
            if (plan->keeps_b)
                packed_b += s.depth * cti_round_up(columns, TILE_COLUMNS);
        }
    }
}

static void multiply_turned(const cti_gemm *product, const cti_gemm_plan *plan, real *scratch,
                            bool is_packed) {
    real *results = after_packed_b(scratch, plan);
    int64_t last_rows = plan->dots_last_rows ? product->m % VEC_LANES : 0;
    cti_gemm top = *product;
    top.m -= last_rows;
    for (int64_t column = 0; column < product->n; column += plan->turned_columns) {
        int64_t columns = cti_min(plan->turned_columns, product->n - column);
        if (top.m > 0) {
            cti_gemm part = turned(&top, column, columns, results);
            multiply_by_tiles(&part, plan, scratch, is_packed || (plan->keeps_b && column > 0));
            cti_transpose((real *)product->c + column, product->c_stride, results, part.c_stride,
                          part.m, part.n);
        }
        if (last_rows > 0) {
            cti_gemm bottom = cti_gemm_block(product, sizeof(real), top.m, column);
            bottom.n = columns;
            cti_multiply_by_dots(&bottom);
        }
    }
}

/* Loads that straddle two lines are slow, and dots read the rows of a again and again. */
static void multiply_by_aligned_dots(const cti_gemm *product, real *scratch) {
    cti_gemm aligned = *product;
    aligned.a = (cti_matrix){scratch, cti_round_up(product->k, LINE), 1};
    for (int64_t row = 0; row < product->m; row++)
        memcpy(scratch + row * aligned.a.row_stride,
               (const real *)product->a.data + row * product->a.row_stride,
               (size_t)product->k * sizeof(real));
    cti_multiply_by_dots(&aligned);
}

static void run(const cti_gemm *product, const cti_gemm_plan *plan, void *scratch) {
    if (plan->method == CTI_GEMM_TURNED)
        multiply_turned(product, plan, scratch, false);
    else if (plan->method != CTI_GEMM_DOTS)
        multiply_by_tiles(product, plan, scratch, false);
    else if (plan->pack_a)
        multiply_by_aligned_dots(product, scratch);
    else
        cti_multiply_by_dots(product);
}

static void run_again(const cti_gemm *product, const cti_gemm_plan *plan, void *scratch) {
    (plan->method == CTI_GEMM_TURNED ? multiply_turned : multiply_by_tiles)(product, plan, scratch,
                                                                            true);
}

/* `b` is the product's own, or its packed copy. */
VEC_INLINE void multiply_at_once(const cti_gemm *product, const real *b, int64_t b_tile_stride,
                                 int64_t b_step) {
    strips s = {.a = product->a.data,
                .b = b,
                .c = product->c,
                .a_row_stride = product->a.row_stride,
                .a_strip_stride = TILE_ROWS * product->a.row_stride,
                .a_step = product->a.column_stride,
                .b_tile_stride = b_tile_stride,
                .b_step = b_step,
                .c_stride = product->c_stride,
                .depth = product->k,
                .last_lanes = (int)(product->n & (VEC_LANES - 1)),
                .accumulate = product->accumulate,
                .row_bias = product->row_bias,
                .column_bias = product->column_bias};
    multiply_rows(&s, product->m, product->n);
}

void cti_multiply_in_place(const cti_gemm *product) {
    multiply_at_once(product, product->b.data, TILE_COLUMNS, product->b.row_stride);
}

static __attribute__((noinline)) bool pack_and_multiply(const cti_gemm *product) {
    _Alignas(CTI_ALIGNMENT) real packed[SMALL_B_ELEMENTS];
    const cti_matrix *b = &product->b;
    if (product->k * cti_round_up(product->n, TILE_COLUMNS) > SMALL_B_ELEMENTS)
        return false;
    cti_pack_columns(packed, b->data, b->row_stride, b->column_stride, product->k, product->n);
    multiply_at_once(product, packed, product->k * TILE_COLUMNS, TILE_COLUMNS);
    return true;
}

static bool run_small(const cti_gemm *product) {
    enum { STORE_COST = 4 }; /* in multiply-adds */
    int64_t m = product->m, n = product->n, k = product->k;
    if (k > MAX_DEPTH_BLOCK || m * n > SMALL_PRODUCTS || m * n * (k + STORE_COST) > SMALL_PRODUCTS)
        return false;
    if (suits_dots(product))
        cti_multiply_by_dots(product);
    else if (product->b.column_stride == 1 || n == 1)
        cti_multiply_in_place(product);
    else
        return pack_and_multiply(product);
    return true;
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
    .plan = cti_plan_gemm,
    .run = run,
    .run_again = run_again,
    .run_small = run_small,
    .add_parts = add_parts,
};
