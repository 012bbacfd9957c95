/* Shares a batch of matrix products among threads. A task is a block of one result, or a run of
 * small results. Tasks pack what they need for themselves, and so never wait for one another. */
#include "backend/cpu/gemm.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/threads.h"

enum {
    STACK_SCRATCH_BYTES = 32 << 10,
    TASK_NANOSECONDS = 400000,
    /* A smaller block of the result spends too much of its time on packing. */
    MIN_BLOCK_ELEMENTS = 1 << 18,
    MAX_TASKS_PER_WORKER = 32,
    /* What it costs to fetch a row of a or to pack a column of b, in columns or rows of work. */
    ROW_OVERHEAD = 6,
    PACKED_ROW_OVERHEAD = 14,
    COLUMN_OVERHEAD = 14,
    /* A small result with a long k is summed in slices. */
    MAX_SLICED_ELEMENTS = 1 << 14,
    MAX_PARTIAL_ELEMENTS = 1 << 20,
    MIN_SLICE_DEPTH = 512,
    MIN_SLICE_PRODUCTS = 1 << 14,
    MAX_SLICES = 1024,
    ELEMENTS_PER_SUM_TASK = 1024,
};

typedef struct gemm_job {
    const cti_gemm_functions *functions;
    const cti_gemm *product;
    const cti_gemm_batch *batch;
    cti_gemm_plan plan;
    int64_t slices, slice_depth;
    int64_t item_parts, row_parts, column_parts;
    int64_t row_unit, column_unit; /* blocks start at multiples of these */
    char *results;                 /* c, or one c for each slice */
    char *scratch;
} gemm_job;

/* Where part number `part` starts, if `size` is cut evenly at multiples of `unit`. */
static int64_t part_start(int64_t size, int64_t unit, int64_t parts, int64_t part) {
    if (part == 0 || part == parts)
        return part == 0 ? 0 : size;
    return cti_ceil_div(size, unit) * part / parts * unit;
}

static const void *advanced(const void *data, int64_t bytes) {
    return data ? (const char *)data + bytes : NULL;
}

static void run_task(void *context, int64_t task, int worker) {
    const gemm_job *job = context;
    const cti_gemm_functions *functions = job->functions;
    const cti_gemm *whole = job->product;
    int64_t size = functions->itemsize, count = job->batch->count;
    int64_t column_part = task % job->column_parts;
    int64_t row_part = task / job->column_parts % job->row_parts;
    int64_t outer = task / job->column_parts / job->row_parts;
    int64_t item_part = outer % job->item_parts, slice = outer / job->item_parts;

    int64_t rows = job->row_unit, columns = job->column_unit;
    int64_t row = part_start(whole->m, rows, job->row_parts, row_part);
    int64_t column = part_start(whole->n, columns, job->column_parts, column_part);
    int64_t depth = slice * job->slice_depth;
    cti_gemm part = *whole;
    part.m = part_start(whole->m, rows, job->row_parts, row_part + 1) - row;
    part.n = part_start(whole->n, columns, job->column_parts, column_part + 1) - column;
    part.k = cti_min(job->slice_depth, whole->k - depth);
    part.row_bias = slice == 0 ? advanced(whole->row_bias, row * size) : NULL;
    part.column_bias = slice == 0 ? advanced(whole->column_bias, column * size) : NULL;
    int64_t a_start = row * whole->a.row_stride + depth * whole->a.column_stride;
    int64_t b_start = depth * whole->b.row_stride + column * whole->b.column_stride;

    int64_t end = part_start(count, 1, job->item_parts, item_part + 1);
    for (int64_t item = part_start(count, 1, job->item_parts, item_part); item < end; item++) {
        int64_t a_item, b_item;
        cti_gemm_batch_offsets(job->batch, item, &a_item, &b_item);
        part.a.data = advanced(whole->a.data, (a_item + a_start) * size);
        part.b.data = advanced(whole->b.data, (b_item + b_start) * size);
        part.c =
            job->results + (((slice * count + item) * whole->m + row) * whole->n + column) * size;
        functions->run(&part, &job->plan, job->scratch + (size_t)worker * job->plan.scratch_bytes);
    }
}

/* This changes the order of additions, so it looks at nothing but the shape. */
static void choose_slices(gemm_job *job) {
    const cti_gemm *product = job->product;
    int64_t elements = job->batch->count * product->m * product->n;
    job->slices = 1;
    job->slice_depth = product->k;
    if (product->k < 2 * (int64_t)MIN_SLICE_DEPTH || product->m * product->n > MAX_SLICED_ELEMENTS)
        return;
    int64_t shortest = cti_max(MIN_SLICE_DEPTH, MIN_SLICE_PRODUCTS / (product->m * product->n));
    int64_t most =
        cti_min(cti_min(product->k / shortest, MAX_PARTIAL_ELEMENTS / elements), MAX_SLICES);
    int64_t slices = 1;
    while (2 * slices <= most)
        slices *= 2;
    if (slices == 1)
        return;
    job->slice_depth = cti_round_up(cti_ceil_div(product->k, slices), job->functions->lanes);
    job->slices = cti_ceil_div(product->k, job->slice_depth);
}

/* Cuts each result into at most `parts` blocks, so that the slowest takes the least time. */
static void choose_blocks(gemm_job *job, int64_t parts) {
    const cti_gemm *product = job->product;
    int64_t tile_rows = job->row_unit, tile_columns = job->column_unit;
    int64_t row_tiles = cti_ceil_div(product->m, tile_rows);
    int64_t column_tiles = cti_ceil_div(product->n, tile_columns);
    int64_t row_overhead = job->plan.pack_a ? PACKED_ROW_OVERHEAD : ROW_OVERHEAD, best = INT64_MAX;
    for (int64_t across = 1; across <= cti_min(parts, column_tiles); across++) {
        int64_t down = cti_min(parts / across, row_tiles);
        int64_t rows = cti_min(cti_ceil_div(row_tiles, down) * tile_rows, product->m);
        int64_t columns = cti_min(cti_ceil_div(column_tiles, across) * tile_columns, product->n);
        int64_t cost = rows * columns + COLUMN_OVERHEAD * columns +
                       row_overhead * rows * cti_ceil_div(columns, job->plan.column_block);
        if (cost < best) {
            best = cost;
            job->row_parts = down;
            job->column_parts = across;
        }
    }
}

static void choose_tasks(gemm_job *job, int workers, double nanoseconds) {
    job->item_parts = job->row_parts = job->column_parts = 1;
    bool is_turned = job->plan.method == CTI_GEMM_TURNED;
    job->row_unit = is_turned ? job->functions->tile_columns : job->functions->tile_rows;
    job->column_unit =
        is_turned ? CTI_ALIGNMENT / job->functions->itemsize : job->functions->tile_columns;
    if (workers == 1)
        return;
    double share = nanoseconds / workers / TASK_NANOSECONDS;
    int64_t tasks =
        workers * (share < MAX_TASKS_PER_WORKER ? 1 + (int64_t)share / 2 : MAX_TASKS_PER_WORKER);
    int64_t whole = job->batch->count * job->slices;
    job->item_parts = cti_min(job->batch->count, (int64_t)workers * MAX_TASKS_PER_WORKER / 4);
    if (whole >= 4 * (int64_t)workers && whole >= tasks) {
        job->item_parts = cti_min(job->batch->count, cti_max(job->item_parts, tasks));
        return;
    }
    job->item_parts = job->batch->count;
    int64_t parts = cti_min(cti_ceil_div(tasks, whole),
                            cti_max(1, job->product->m * job->product->n / MIN_BLOCK_ELEMENTS));
    while (whole * parts < 4 * (int64_t)workers && whole * parts % workers != 0)
        parts++;
    choose_blocks(job, parts);
}

static double estimate_nanoseconds(const gemm_job *job) {
    const cti_gemm *product = job->product;
    double m = (double)product->m, n = (double)product->n, k = (double)product->k;
    double moves = 2 * (m * k + k * n + m * n), start_up = 1000;
    return cti_gemm_nanoseconds(job->functions,
                                (double)job->batch->count * (m * n * k + moves + start_up));
}

ct_status cti_gemm_run(ct_dtype dtype, const cti_gemm *product, const cti_gemm_batch *batch) {
    _Alignas(CTI_ALIGNMENT) char stack_scratch[STACK_SCRATCH_BYTES];
    const cti_gemm_functions *functions = CTI_PICK_REAL(cti_gemm_functions, dtype);
    gemm_job job;
    job.functions = functions;
    job.product = product;
    job.batch = batch;
    choose_slices(&job);
    cti_gemm slice;
    if (job.slices > 1) {
        slice = *product;
        slice.k = job.slice_depth;
    }
    functions->plan(job.slices > 1 ? &slice : product, &job.plan);
    double nanoseconds = estimate_nanoseconds(&job);
    int workers = cti_workers_for(nanoseconds);
    if (workers == 1 && batch->count == 1 && job.slices == 1 &&
        job.plan.scratch_bytes <= sizeof stack_scratch) {
        functions->run(product, &job.plan, stack_scratch);
        return CT_OK;
    }

    choose_tasks(&job, workers, nanoseconds);
    int64_t elements = batch->count * product->m * product->n;
    size_t scratch_bytes = (size_t)workers * job.plan.scratch_bytes;
    size_t bytes = scratch_bytes +
                   (job.slices > 1 ? (size_t)(job.slices * elements * functions->itemsize) : 0);
    job.scratch = cti_alloc(bytes);
    if (!job.scratch)
        return cti_failed();
    job.results = job.slices > 1 ? job.scratch + scratch_bytes : product->c;
    cti_parallel(workers, job.slices * job.item_parts * job.row_parts * job.column_parts, run_task,
                 &job);
    if (job.slices > 1)
        cti_gemm_add_parts(functions, product->c, job.results, elements, job.slices);
    cti_free(job.scratch, bytes);
    return CT_OK;
}

typedef struct sum_job {
    const cti_gemm_functions *functions;
    char *to;
    const char *from;
    int64_t count, parts;
} sum_job;

static void sum_task(void *context, int64_t task, int worker) {
    (void)worker;
    const sum_job *job = context;
    int64_t first = task * ELEMENTS_PER_SUM_TASK, offset = first * job->functions->itemsize;
    job->functions->add_parts(job->to + offset, job->from + offset,
                              cti_min(ELEMENTS_PER_SUM_TASK, job->count - first), job->parts,
                              job->count);
}

void cti_gemm_add_parts(const cti_gemm_functions *functions, void *to, const void *from,
                        int64_t count, int64_t parts) {
    sum_job job = {functions, to, from, count, parts};
    cti_parallel(cti_workers_for(0.2 * (double)count * (double)parts),
                 cti_ceil_div(count, ELEMENTS_PER_SUM_TASK), sum_task, &job);
}
