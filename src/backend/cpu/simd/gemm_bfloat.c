/* Products of bfloat16 matrices. Both operands are packed as pairs of neighbours along k, each as
 * large as a float, so that they move as floats do. A task sums one block of the result. */
#include "backend/cpu/gemm_bfloat.h"

#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/vec_bfloat.h"
#include "backend/cpu/split.h"
#include "base/error.h"
#include "base/memory.h"
#include "tensor/half.h"

#ifdef VEC_BFLOAT_TARGET

enum {
    BLOCK_DEPTH = 512,
    BLOCK_PAIRS = BLOCK_DEPTH / 2,
    BLOCK_ROWS = 384,
    BLOCK_COLUMNS = 256,
    STRIP_ROWS = 48, /* of a, packed at a time: whole tiles and whole vectors */
    STRIP_SIZE = STRIP_ROWS * BLOCK_PAIRS,
    TASKS_PER_WORKER = 4,
};

/* Rows of a, or columns of b. */
typedef struct lines {
    const uint16_t *data;
    int64_t count, depth;
    int64_t stride, depth_stride;
} lines;

static int64_t pairs_of(const lines *from) {
    return (from->depth + 1) / 2;
}

static lines some_lines(lines all, int64_t first, int64_t most) {
    all.data += first * all.stride;
    all.count = cti_min(most, all.count - first);
    return all;
}

/* Into [line][BLOCK_PAIRS], for any strides. */
static void pack_along(real *to, const lines *from) {
    for (int64_t line = 0; line < from->count; line++, to += BLOCK_PAIRS) {
        const uint16_t *values = from->data + line * from->stride;
        uint16_t gathered[BLOCK_DEPTH];
        if (from->depth_stride != 1) {
            for (int64_t i = 0; i < from->depth; i++)
                gathered[i] = values[i * from->depth_stride];
            values = gathered;
        }
        for (int64_t pair = 0; 2 * pair < from->depth; pair += VEC_LANES) {
            int count = (int)cti_min(2 * (int64_t)VEC_LANES, from->depth - 2 * pair);
            vec_store(to + pair, vec_load_pairs(values + 2 * pair, count));
        }
    }
}

/* Into [pair][line], in panels of `width` lines, for adjacent lines. */
static void pack_across(real *to, int64_t width, const lines *from) {
    int64_t pairs = pairs_of(from);
    for (int64_t pair = 0; pair < pairs; pair++) {
        const uint16_t *first = from->data + 2 * pair * from->depth_stride;
        const uint16_t *second = 2 * pair + 1 < from->depth ? first + from->depth_stride : NULL;
        for (int64_t panel = 0; panel < from->count; panel += width) {
            int64_t end = cti_min(panel + width, from->count);
            real *row = to + panel * pairs + pair * width;
            for (int64_t line = panel; line < end; line += VEC_LANES, row += VEC_LANES) {
                int count = (int)cti_min(VEC_LANES, end - line);
                uvec high = second ? vec_load_low_halves(second + line, count) : (uvec){0};
                vec_store(row, (vec)(vec_load_low_halves(first + line, count) | high << 16));
            }
        }
    }
}

static void pack_b(real *to, const lines *columns, real *strip) {
    int64_t pairs = pairs_of(columns);
    if (columns->stride == 1) {
        pack_across(to, TILE_COLUMNS, columns);
        return;
    }
    for (int64_t column = 0; column < columns->count; column += VEC_LANES) {
        lines some = some_lines(*columns, column, VEC_LANES);
        int64_t within = column % TILE_COLUMNS;
        pack_along(strip, &some);
        cti_transpose_padded(to + (column - within) * pairs + within, TILE_COLUMNS, strip,
                             BLOCK_PAIRS, some.count, pairs);
    }
}

/* Packed operands, and the sums that their product is added to. */
typedef struct pair_product {
    const real *a, *b;
    real *sums;
    int64_t pairs, a_row_stride, a_step, sums_stride;
} pair_product;

VEC_INLINE VEC_BFLOAT_TARGET void add_tile(const pair_product *product, int rows, int vectors) {
    const real *a = product->a, *b = product->b;
    int64_t row_stride = product->a_row_stride, step = stride_bytes(product->a_step);
    tile t;
    tile_clear(&t, rows, vectors);
    for (int64_t left = product->pairs; left > 0; left--, b += TILE_COLUMNS) {
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            real_unsigned pair;
            memcpy(&pair, a + row * row_stride, sizeof pair);
            VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
                t.sums[row][v] = vec_dot_pairs((vec)(pair + (uvec){0}), vec_load(b + v * VEC_LANES),
                                               t.sums[row][v]);
            }
        }
        a = step_by(a, step);
    }
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        real *sums = product->sums + row * product->sums_stride;
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            vec_store(sums + v * VEC_LANES, vec_load(sums + v * VEC_LANES) + t.sums[row][v]);
        }
    }
}

#define DEFINE_TILE(rows, vectors)                                                                 \
    static VEC_BFLOAT_TARGET void add_##rows##_##vectors(const pair_product *product) {            \
        add_tile(product, rows, vectors);                                                          \
    }
#define LIST_TILE(rows, vectors) [(rows)-1][(vectors)-1] = add_##rows##_##vectors,

EACH_TILE_SHAPE(DEFINE_TILE)

static void (*const tiles[TILE_ROWS][TILE_VECTORS])(const pair_product *) = {
    EACH_TILE_SHAPE(LIST_TILE)};

static void add_strip(const pair_product *strip, int64_t rows, int64_t columns) {
    pair_product part = *strip;
    for (int64_t row = 0, count; row < rows; row += count) {
        count = next_tile_rows(rows - row);
        part.a = strip->a + row * strip->a_row_stride;
        for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
            part.b = strip->b + column * strip->pairs;
            part.sums = strip->sums + row * strip->sums_stride + column;
            tiles[count - 1][(cti_min(TILE_COLUMNS, columns - column) - 1) / VEC_LANES](&part);
        }
    }
}

typedef struct bfloat_job {
    const cti_gemm *product;
    const cti_gemm_batch *batch;
    int64_t rows, columns; /* of a block, in whole tiles */
    int64_t down, across;  /* blocks in each result */
    real *scratch;
    int64_t scratch_stride;
} bfloat_job;

static void add_product(const bfloat_job *job, const lines *rows, const lines *columns, real *sums,
                        real *scratch) {
    real *strip = scratch, *panels = scratch + STRIP_SIZE;
    bool is_across = rows->stride == 1 && rows->depth_stride != 1;
    pair_product product = {.a = strip,
                            .b = panels,
                            .pairs = pairs_of(rows),
                            .a_row_stride = is_across ? 1 : BLOCK_PAIRS,
                            .a_step = is_across ? STRIP_ROWS : 1,
                            .sums_stride = job->columns};
    pack_b(panels, columns, strip);
    for (int64_t row = 0; row < rows->count; row += STRIP_ROWS) {
        lines some = some_lines(*rows, row, STRIP_ROWS);
        if (is_across)
            pack_across(strip, STRIP_ROWS, &some);
        else
            pack_along(strip, &some);
        product.sums = sums + row * job->columns;
        add_strip(&product, some.count, columns->count);
    }
}

static void write_block(const cti_gemm *block, const real *sums, int64_t sums_stride) {
    real bias[BLOCK_COLUMNS] = {0};
    for (int64_t i = 0; block->column_bias && i < block->n; i++)
        bias[i] = cti_from_bfloat16(((const uint16_t *)block->column_bias)[i]);
    for (int64_t row = 0; row < block->m; row++, sums += sums_stride) {
        uint16_t *to = (uint16_t *)block->c + row * block->c_stride;
        for (int64_t i = 0; i < block->n; i++)
            to[i] = cti_to_bfloat16(sums[i] + bias[i]);
    }
}

static void block_task(void *context, cti_share share, int worker) {
    const bfloat_job *job = context;
    int64_t task = share.bundle;
    int64_t item = task / (job->down * job->across), a_start, b_start;
    cti_gemm_batch_offsets(job->batch, item, &a_start, &b_start);
    int64_t top = task % job->down * job->rows;
    cti_range own =
        cti_share_of(share, (cti_range){top, cti_min(job->product->m - top, job->rows)}, TILE_ROWS);
    if (own.count == 0)
        return;
    cti_gemm block = cti_gemm_block(job->product, sizeof(uint16_t), own.first,
                                    task / job->down % job->across * job->columns);
    block.m = own.count;
    block.n = cti_min(block.n, job->columns);
    block.c = (uint16_t *)block.c + item * job->product->m * block.c_stride;

    real *sums = job->scratch + worker * job->scratch_stride;
    memset(sums, 0, (size_t)(block.m * job->columns) * sizeof *sums);
    for (int64_t k = 0; k < block.k; k += BLOCK_DEPTH) {
        int64_t depth = cti_min(BLOCK_DEPTH, block.k - k);
        lines rows = {(const uint16_t *)block.a.data + a_start + k * block.a.column_stride, block.m,
                      depth, block.a.row_stride, block.a.column_stride};
        lines columns = {(const uint16_t *)block.b.data + b_start + k * block.b.row_stride, block.n,
                         depth, block.b.column_stride, block.b.row_stride};
        add_product(job, &rows, &columns, sums, sums + job->rows * job->columns);
    }
    write_block(&block, sums, job->columns);
}

static int64_t cut_into_blocks(bfloat_job *job, int64_t rows, int64_t columns) {
    job->rows = cti_round_up(cti_even_block(job->product->m, rows), TILE_ROWS);
    job->columns = cti_round_up(cti_even_block(job->product->n, columns), TILE_COLUMNS);
    job->down = cti_ceil_div(job->product->m, job->rows);
    job->across = cti_ceil_div(job->product->n, job->columns);
    return job->batch->count * job->down * job->across;
}

/* The blocks do not affect the bits, so they may follow the threads. */
static ct_status run(const cti_gemm *product, const cti_gemm_batch *batch) {
    double products = (double)(batch->count * product->n) * (double)product->k *
                      (double)(product->m + 2 * (int64_t)TILE_ROWS);
    double nanoseconds = cti_gemm_nanoseconds(&CTI_PER_REAL(cti_gemm_functions), products / 2);
    int workers = cti_workers_for(nanoseconds);
    bfloat_job job = {.product = product, .batch = batch};
    int64_t tasks = cut_into_blocks(&job, BLOCK_ROWS, BLOCK_COLUMNS);
    while (tasks < TASKS_PER_WORKER * (int64_t)(workers - 1) &&
           cti_max(job.rows, job.columns) > TILE_COLUMNS) {
        bool is_tall = job.rows > job.columns;
        tasks = cut_into_blocks(&job, job.rows >> is_tall, job.columns >> !is_tall);
    }
    int64_t each = cti_tasks_per_bundle(workers, nanoseconds, tasks, job.rows / TILE_ROWS);
    workers = (int)cti_min(workers, tasks * each);
    job.scratch_stride = STRIP_SIZE + (job.rows + BLOCK_PAIRS) * job.columns;
    size_t bytes = (size_t)(workers * job.scratch_stride) * sizeof(real);
    job.scratch = cti_alloc(bytes);
    if (!job.scratch)
        return cti_failed();
    cti_parallel_bundles(workers, tasks, each, block_task, &job);
    cti_free(job.scratch, bytes);
    return CT_OK;
}

const cti_bfloat_products CTI_PER_ISA(cti_bfloat_products) = {run};

#else

const cti_bfloat_products CTI_PER_ISA(cti_bfloat_products) = {NULL};

#endif
