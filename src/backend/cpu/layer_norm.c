/* Layer normalization, and its gradients. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/primitives.h"
#include "backend/cpu/split.h"
#include "base/memory.h"
#include "base/numbers.h"
#include <string.h>

static cti_axes last_axes(const ct_tensor *tensor, int count) {
    return (((cti_axes)1 << count) - 1) << (tensor->layout.rank - count);
}

static ct_status layer_norm(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = cti_compute_dtype(args[0].tensor->layout.dtype);
    return cti_run_along(&(cti_along_call){.op = CTI_PICK_REAL(cti_layer_norm_line, dtype),
                                           .dtype = dtype,
                                           .axes = last_axes(args[0].tensor, args[1].count),
                                           .x = args[0].tensor,
                                           .weight = args[2].tensor,
                                           .bias = args[3].tensor,
                                           .out = outputs[0],
                                           .eps = args[4].real});
}

/* The gradients of the weight and the bias are sums over the rows. Rows add up in runs, runs in
 * groups, and groups pairwise. A group is a task, and the shape alone sets its size. */
enum { MIN_GROUP = 16, RUN = 32, MAX_GROUP = RUN * RUN, GROUPS_WANTED = 64, COLUMN_BLOCK = 256 };
enum { WIDE_ROW = 512 }; /* half as many of these are worth a task */

typedef struct backward_job {
    const cti_line_op *op;
    cti_line all;
    cti_map_fn *add;
    int64_t itemsize, rows, group_rows, groups;
    int64_t
        sums_stride; /* in bytes: from the weight's sums to the bias's, and half a pair's size */
    char *group_sums, *run_sums; /* a pair for each group, and for each worker */
} backward_job;

static void run_rows(const backward_job *job, int64_t begin, int64_t end, char *weight_sums,
                     char *bias_sums) {
    cti_line row = job->all;
    int64_t row_bytes = row.length * job->itemsize;
    bool long_rows = cti_rows_are_long(job->rows, row.length);
    row.weight_sums = memset(weight_sums, 0, (size_t)row_bytes);
    row.bias_sums = memset(bias_sums, 0, (size_t)row_bytes);
    for (int64_t at = begin; at < end; at = long_rows ? at + 1 : end) {
        row.x = (const char *)job->all.x + at * row_bytes;
        row.y = (const char *)job->all.y + at * row_bytes;
        row.out = (char *)job->all.out + at * row_bytes;
        if (long_rows)
            job->op->long_row(&row);
        else
            job->op->rows(&row, end - begin);
    }
}

static void run_groups(void *context, int64_t begin, int64_t end, int worker) {
    const backward_job *job = context;
    int64_t stride = job->sums_stride, length = job->all.length;
    for (int64_t group = begin; group < end; group++) {
        int64_t first = group * job->group_rows, last = cti_min(first + job->group_rows, job->rows);
        char *sums = job->group_sums + 2 * group * stride;
        run_rows(job, first, cti_min(first + RUN, last), sums, sums + stride);
        for (first += RUN; first < last; first += RUN) {
            char *more = job->run_sums + 2 * stride * worker;
            run_rows(job, first, cti_min(first + RUN, last), more, more + stride);
            job->add(sums, sums, more, NULL, length, 0);
            job->add(sums + stride, sums + stride, more + stride, NULL, length, 0);
        }
    }
}

static void add_groups(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const backward_job *job = context;
    int64_t first = begin * COLUMN_BLOCK, pair = 2 * job->sums_stride;
    int64_t count = cti_min(end * COLUMN_BLOCK, job->all.length) - first;
    char *totals[] = {job->all.weight_sums, job->all.bias_sums};
    for (int which = 0; which < 2; which++) {
        char *sums = job->group_sums + which * job->sums_stride + first * job->itemsize;
        for (int64_t gap = 1; gap < job->groups; gap *= 2)
            for (int64_t at = 0; at + gap < job->groups; at += 2 * gap)
                job->add(sums + at * pair, sums + at * pair, sums + (at + gap) * pair, NULL, count,
                         0);
        memcpy(totals[which] + first * job->itemsize, sums, (size_t)(count * job->itemsize));
    }
}

static void run_in_groups(backward_job *job, cti_stage *stage) {
    int64_t length = job->all.length;
    int64_t fewest = length >= WIDE_ROW ? MIN_GROUP / 2 : MIN_GROUP;
    job->group_rows = cti_min(cti_max(job->rows / GROUPS_WANTED, fewest), MAX_GROUP);
    job->groups = cti_ceil_div(job->rows, job->group_rows);
    job->sums_stride = cti_round_up(length * job->itemsize, CTI_ALIGNMENT);
    cti_split split = cti_split_items(
        job->groups, (double)job->group_rows * (20 + job->op->nanoseconds * (double)length));
    int64_t pairs = job->groups + (job->group_rows > RUN ? split.workers : 0);
    job->group_sums = cti_stage_scratch(stage, pairs, 2 * (size_t)job->sums_stride);
    if (!job->group_sums)
        return;
    job->run_sums = job->group_sums + 2 * job->groups * job->sums_stride;
    cti_run_split(split, run_groups, job);
    cti_run_split(cti_split_items(cti_ceil_div(length, COLUMN_BLOCK),
                                  0.2 * COLUMN_BLOCK * (double)job->groups),
                  add_groups, job);
}

static ct_status layer_norm_backward(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[1].tensor;
    ct_dtype dtype = cti_compute_dtype(input->layout.dtype);
    cti_along along = cti_along_axes(&input->layout, last_axes(input, args[2].count));
    backward_job job = {.op = CTI_PICK_REAL(cti_layer_norm_backward_line, dtype),
                        .all = {.length = along.length,

                                .eps = args[4].real,
                                .weight_sums = cti_data(outputs[1]),
                                .bias_sums = cti_data(outputs[2])},
                        .add = cti_find_map(CTI_ADD, dtype),
                        .itemsize = (int64_t)cti_itemsize(dtype),
                        .rows = along.outer};
    cti_stage stage;
    cti_stage_begin(&stage);
    job.all.x = cti_stage_input(&stage, input, dtype);
    job.all.y = cti_stage_input(&stage, args[0].tensor, dtype);
    job.all.weight = cti_stage_input(&stage, args[3].tensor, dtype);
    job.all.out = cti_stage_output(&stage, outputs[0], dtype);
    if (stage.status != CT_OK)
        return cti_stage_end(&stage);
    if (job.rows <= MIN_GROUP || cti_rows_are_long(job.rows, along.length))
        run_rows(&job, 0, job.rows, job.all.weight_sums, job.all.bias_sums);
    else
        run_in_groups(&job, &stage);
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_layer_norm_kernels[] = {
    {"layer_norm", NULL, layer_norm},
    {"layer_norm_backward", NULL, layer_norm_backward},
    {0},
};
