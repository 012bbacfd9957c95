/* Shares products on AMX among threads.
 *
 * One block of k is done at a time. A worker packs a *block* of one operand for its level 2 cache,
 * and each task passes one panel of the other operand over it. Only the blocks of k affect the
 * bits. */
#include "backend/cpu/simd/amx.h"

#ifdef HAS_AMX
#include "base/error.h"
#include "base/memory.h"
#include "base/platform.h"
#include "base/threads.h"

enum {
    MAX_TERMS_DEEP = 3 * 512, /* a block of k, times the terms */
    WANTED_TASKS = 64,
    LARGE_NANOSECONDS = 150000, /* from here on, blocks are made narrower to give so many tasks */
};

/* It starts a worker's scratch. The packed block and the packed panel follow. */
typedef struct worker_state {
    _Alignas(CTI_ALIGNMENT) int64_t packed; /* the number of the block, or -1 */
    lookahead next_block;
} worker_state;

typedef struct amx_job {
    ct_dtype dtype;
    const cti_gemm *product;
    const cti_gemm_batch *batch;
    int64_t itemsize, slices, slice_depth, depth_block;
    bool keeps_b;
    int64_t width, blocks, panels; /* of the kept operand in each product, and of the other */
    int64_t depth;                 /* where the present block of k starts, in each slice */
    int64_t tasks;
    int workers;
    real *sums; /* like c, which it is for float32 */
    char *scratch;
    size_t scratch_bytes;
} amx_job;

/* The part of the work that a task does at this depth. Its k is not positive if there is none. */
static cti_amx_block part_for(const amx_job *job, int64_t task, int64_t depth) {
    const cti_gemm *whole = job->product;
    int64_t passing = task % job->panels * PANEL,
            kept = task / job->panels % job->blocks * job->width;
    int64_t result = task / (job->panels * job->blocks), a_start, b_start;
    int64_t row = job->keeps_b ? passing : kept, column = job->keeps_b ? kept : passing;
    int64_t first = result / job->batch->count * job->slice_depth + depth;
    int64_t left = cti_min(job->slice_depth - depth, whole->k - first);
    cti_amx_block part = {.dtype = job->dtype,
                          .product = cti_gemm_block(whole, job->itemsize, row, column)};
    cti_gemm *own = &part.product;
    own->k = cti_min(left, job->depth_block);
    if (left <= 0)
        return part;
    cti_gemm_batch_offsets(job->batch, result % job->batch->count, &a_start, &b_start);
    own->m = cti_min(own->m, job->keeps_b ? PANEL : job->width);
    own->n = cti_min(own->n, job->keeps_b ? job->width : PANEL);
    own->a.data =
        cti_advanced(own->a.data, (a_start + first * own->a.column_stride) * job->itemsize);
    own->b.data = cti_advanced(own->b.data, (b_start + first * own->b.row_stride) * job->itemsize);
    int64_t at = (result * whole->m + row) * whole->c_stride + column;
    bool is_last = left <= job->depth_block;
    own->c = is_last || job->dtype == CT_FLOAT32 ? (char *)whole->c + at * job->itemsize : NULL;
    own->accumulate = depth > 0;
    own->column_bias = is_last && result < job->batch->count ? own->column_bias : NULL;
    part.sums = job->sums ? job->sums + at : NULL;
    return part;
}

static void look_at_operand(lookahead *ahead, const amx_job *job, const cti_gemm *part, bool is_b,
                            int64_t steps) {
    const cti_matrix *matrix = is_b ? &part->b : &part->a;
    int64_t rows = is_b ? part->k : part->m, columns = is_b ? part->n : part->k;
    bool by_rows = matrix->column_stride == 1;
    int64_t stride = by_rows ? matrix->row_stride : matrix->column_stride;
    int64_t in_lane = REAL_BYTES / job->itemsize;
    *ahead = (lookahead){.data = matrix->data,
                         .sheets = part->k > 0 && stride % in_lane == 0,
                         .runs = by_rows ? rows : columns,
                         .run_stride = stride / in_lane,
                         .length = cti_ceil_div(by_rows ? columns : rows, in_lane)};
    pace_lookahead(ahead, steps);
}

/* After its last block, a worker goes on with its first one, at the next depth. */
static void look_at_next_block(lookahead *ahead, const amx_job *job, int64_t task, int worker,
                               int64_t steps) {
    int64_t first = job->tasks * worker / job->workers,
            end = job->tasks * (worker + 1) / job->workers;
    int64_t next = cti_round_up(task + 1, job->panels);
    cti_amx_block part = next < end ? part_for(job, next, job->depth)
                                    : part_for(job, first, job->depth + job->depth_block);
    look_at_operand(ahead, job, &part.product, job->keeps_b, (cti_min(next, end) - task) * steps);
    ahead->sheets &= task >= first && task < end;
}

static void run_task(void *context, int64_t task, int worker) {
    const amx_job *job = context;
    cti_amx_block part = part_for(job, task, job->depth);
    const cti_gemm *own = &part.product;
    if (own->k <= 0)
        return;
    worker_state *state = (worker_state *)(job->scratch + (size_t)worker * job->scratch_bytes);
    real *block = (real *)(state + 1);
    real *panel = block + job->width / PANEL * panel_size(job->dtype, job->depth_block);
    int64_t steps =
        cti_ceil_div(job->keeps_b ? own->n : own->m, PANEL) * cti_ceil_div(own->k, STEP);
    int64_t number = (job->depth / job->depth_block * job->tasks + task) / job->panels;
    if (state->packed != number) {
        cti_amx_pack(block, job->dtype, own, job->keeps_b);
        state->packed = number;
        look_at_next_block(&state->next_block, job, task, worker, steps);
    }
    cti_amx_pack(panel, job->dtype, own, !job->keeps_b);
    lookahead next_panel;
    cti_amx_block next = part_for(job, (task + 1) % job->tasks, job->depth);
    look_at_operand(&next_panel, job, &next.product, !job->keeps_b, steps);
    part.a = job->keeps_b ? panel : block;
    part.b = job->keeps_b ? block : panel;
    part.ahead[0] = &next_panel;
    part.ahead[1] = &state->next_block;
    cti_amx_multiply(&part);
}

/* Returns how many lines the workers would pack in all, for each product and block of k. */
static double cut_into_blocks(amx_job *job, bool keeps_b, int64_t wanted) {
    int64_t kept = keeps_b ? job->product->n : job->product->m;
    int64_t passing = keeps_b ? job->product->m : job->product->n;
    int64_t results = job->slices * job->batch->count, kept_panels = cti_ceil_div(kept, PANEL);
    int64_t room = (int64_t)cti_cache_bytes(2) / 2 / REAL_BYTES;
    int64_t fit = cti_max(1, room / panel_size(job->dtype, job->depth_block));
    job->keeps_b = keeps_b;
    job->panels = cti_ceil_div(passing, PANEL);
    int64_t fewest = cti_ceil_div(wanted, results * job->panels);
    job->width =
        PANEL * cti_even_block(kept_panels, cti_min(fit, cti_max(1, kept_panels / fewest)));
    job->blocks = cti_ceil_div(kept, job->width);
    job->tasks = results * job->blocks * job->panels;
    double sharers = (double)job->workers / (double)(results * job->blocks);
    return (double)kept * (sharers > 1 ? sharers : 1) + (double)(passing * job->blocks);
}

static void plan_job(amx_job *job) {
    enum { SPEEDUP = 2 };
    const cti_gemm *product = job->product;
    int64_t terms = terms_of(job->dtype);
    double products =
        (double)(job->batch->count * product->m) * (double)product->n * (double)product->k;
    double nanoseconds = cti_gemm_nanoseconds(&CTI_PER_REAL(cti_gemm_functions), products) /
                         SPEEDUP * (double)terms / 3;
    job->depth_block = cti_round_up(cti_even_block(job->slice_depth, MAX_TERMS_DEEP / terms), STEP);
    job->workers = cti_workers_for(nanoseconds);
    int64_t wanted = job->workers, rounds = cti_ceil_div(job->slice_depth, job->depth_block);
    if (wanted > 1 && nanoseconds > LARGE_NANOSECONDS)
        wanted = cti_max(wanted, cti_ceil_div(WANTED_TASKS, rounds));
    /* Other kernels share out rows, so a result that is cut across must move between cores. */
    double keeping_a = 1.25 * cut_into_blocks(job, false, wanted);
    if (keeping_a < cut_into_blocks(job, true, wanted))
        cut_into_blocks(job, false, wanted);
    job->workers = (int)cti_min(job->workers, job->tasks);
    job->scratch_bytes =
        sizeof(worker_state) +
        (size_t)((job->width / PANEL + 1) * panel_size(job->dtype, job->depth_block)) * REAL_BYTES;
}

static ct_status run(ct_dtype dtype, const cti_gemm *product, const cti_gemm_batch *batch,
                     int64_t slice_depth) {
    amx_job job = {.dtype = dtype,
                   .product = product,
                   .batch = batch,
                   .itemsize = dtype == CT_FLOAT32 ? 4 : 2,
                   .slices = cti_ceil_div(product->k, slice_depth),
                   .slice_depth = slice_depth,
                   .sums = dtype == CT_FLOAT32 ? product->c : NULL};
    plan_job(&job);
    bool needs_sums = !job.sums && slice_depth > job.depth_block;
    size_t workers_bytes = (size_t)job.workers * job.scratch_bytes;
    size_t bytes =
        workers_bytes +
        (needs_sums ? (size_t)(batch->count * product->m * product->c_stride) * REAL_BYTES : 0);
    job.scratch = cti_alloc(bytes);
    if (!job.scratch)
        return cti_failed();
    if (needs_sums)
        job.sums = (real *)(job.scratch + workers_bytes);
    for (size_t at = 0; at < workers_bytes; at += job.scratch_bytes)
        ((worker_state *)(job.scratch + at))->packed = -1;
    for (; job.depth < slice_depth; job.depth += job.depth_block)
        cti_parallel(job.workers, job.tasks, run_task, &job);
    cti_free(job.scratch, bytes);
    return CT_OK;
}

const cti_amx_products CTI_PER_ISA(cti_amx_products) = {run};

#else

const cti_amx_products CTI_PER_ISA(cti_amx_products) = {NULL};

#endif
