/* var and std in one pass, by batch normalization's sums. Those are in double, and so have no
 * digits to spare for float64. */
#include "backend/cpu/batch_norm.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include <math.h>

enum { LEAST_PART = 1 << 14, MOST_PARTS = 64 };

/* The kept elements are the channels. A task takes a group of them, and a part of the rows, or of
 * the length if there is one row. */
typedef struct variance_job {
    const cti_batch_norm_code *code;
    cti_batch_block all;
    int64_t group_size, groups, parts;
    double (*sums)[CTI_BATCH_SUMS]; /* [parts, channels], if there are several parts */
    float *results;
    double freedom;
    bool takes_root;
} variance_job;

/* Whether memory holds some reduced axes, the kept ones in their order, and the other reduced ones.
 * It stores the sizes of the three, and the input's layout with its axes in that order. */
static bool arrange(const cti_arg *args, cti_batch_block *block, cti_layout *ordered) {
    const cti_layout *x = &args[0].tensor->layout;
    cti_axes reduced = cti_arg_axes(&args[1], x->rank), taken = 0;
    *block = (cti_batch_block){.rows = 1, .channels = 1, .length = 1};
    *ordered = *x;
    for (int place = 0, last_kept = -1; place < x->rank; place++) {
        int axis = -1;
        for (int other = 0; other < x->rank; other++)
            if (!(taken >> other & 1) && (axis < 0 || x->strides[other] > x->strides[axis]))
                axis = other;
        taken |= 1U << axis;
        ordered->shape[place] = x->shape[axis];
        ordered->strides[place] = x->strides[axis];
        if (reduced >> axis & 1) {
            block->length *= x->shape[axis];
        } else if (x->shape[axis] > 1) {
            if (axis < last_kept || (last_kept >= 0 && block->length > 1))
                return false;
            block->rows *= block->length;
            block->length = 1;
            block->channels *= x->shape[axis];
            last_kept = axis;
        }
    }
    block->row_stride = block->channels * block->length;
    return true;
}

static void finish(const variance_job *job, int64_t channel, const double *sums) {
    double count = (double)(job->all.rows * job->all.length);
    double squares = sums[CTI_SQUARES] - sums[CTI_DISTANCES] * (sums[CTI_DISTANCES] / count);
    double variance = (squares < 0 ? 0 : squares) / job->freedom;
    job->results[channel] = (float)(job->takes_root ? sqrt(variance) : variance);
}

static void measure_blocks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const variance_job *job = context;
    double terms[CTI_BATCH_COLUMNS][CTI_BATCH_TERMS], sums[CTI_BATCH_COLUMNS][CTI_BATCH_SUMS];
    for (int64_t index = begin; index < end; index++) {
        int64_t channel = index % job->groups * job->group_size, part = index / job->groups;
        cti_batch_block block = job->all;
        const float *x = (const float *)block.x + channel * block.length;
        block.channels = cti_min(job->group_size, block.channels - channel);
        for (int64_t i = 0; i < block.channels; i++)
            terms[i][CTI_PIVOT] = x[i * block.length];
        int64_t *cut = block.rows > 1 ? &block.rows : &block.length;
        int64_t first = part * *cut / job->parts;
        block.x = x + first * (block.rows > 1 ? block.row_stride : 1);
        *cut = (part + 1) * *cut / job->parts - first;
        block.terms = terms;
        block.sums = job->parts > 1 ? job->sums + part * job->all.channels + channel : sums;
        job->code->measure(&block);
        for (int64_t i = 0; job->parts == 1 && i < block.channels; i++)
            finish(job, channel + i, sums[i]);
    }
}

static void add_parts(const variance_job *job) {
    for (int64_t channel = 0; channel < job->all.channels; channel++) {
        double sums[CTI_BATCH_SUMS] = {0};
        for (int64_t part = 0; part < job->parts; part++)
            for (int sum = 0; sum < CTI_BATCH_SUMS; sum++)
                sums[sum] += job->sums[part * job->all.channels + channel][sum];
        finish(job, channel, sums);
    }
}

static ct_status run(const cti_arg *args, ct_tensor *output, bool takes_root) {
    variance_job job = {.code = CTI_PICK_REAL(cti_batch_norm, CT_FLOAT32),
                        .takes_root = takes_root};
    cti_batch_block *all = &job.all;
    cti_layout ordered;
    ct_tensor x;
    arrange(args, all, &ordered);
    cti_borrow_view(&x, args[0].tensor, &ordered);
    job.freedom = fmax((double)(all->rows * all->length) - args[3].real, 0);
    job.group_size = cti_max(CTI_BATCH_COLUMNS / all->length, 1);
    job.groups = cti_ceil_div(all->channels, job.group_size);
    int64_t group_elements = x.numel / job.groups;
    job.parts = cti_min(cti_ceil_div(MOST_PARTS, job.groups), group_elements / LEAST_PART);
    job.parts = cti_max(all->rows > 1 ? cti_min(job.parts, all->rows) : job.parts, 1);

    cti_stage stage;
    cti_stage_begin(&stage);
    all->x = cti_stage_input(&stage, &x, CT_FLOAT32);
    job.results = cti_stage_output(&stage, output, CT_FLOAT32);
    if (job.parts > 1)
        job.sums = cti_stage_scratch(&stage, job.parts * all->channels, sizeof *job.sums);
    if (stage.status == CT_OK) {
        double nanoseconds = 0.2 * (double)group_elements / (double)job.parts;
        cti_run_split(cti_split_items(job.groups * job.parts, nanoseconds), measure_blocks, &job);
        if (job.parts > 1)
            add_parts(&job);
    }
    return cti_stage_end(&stage);
}

static bool accepts(const cti_arg *args) {
    cti_batch_block block;
    cti_layout ordered;
    const ct_tensor *x = args[0].tensor;
    return x->layout.dtype != CT_FLOAT64 && x->numel > 0 && arrange(args, &block, &ordered);
}

static ct_status run_var(const cti_arg *args, ct_tensor *const *outputs) {
    return run(args, outputs[0], false);
}

static ct_status run_std(const cti_arg *args, ct_tensor *const *outputs) {
    return run(args, outputs[0], true);
}

const cti_kernel cti_cpu_variance_kernels[] = {
    {"var", accepts, run_var},
    {"std", accepts, run_std},
    {0},
};
