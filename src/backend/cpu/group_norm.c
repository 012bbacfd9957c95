/* Group normalization and its gradients, with the inner loops of batch normalization. An item of
 * work is one group of one sample, which is written while measuring it has left it in the cache.
 *
 *   group_norm(input, int groups, weight?, bias?, float eps)
 *   group_norm_backward(grad, input, int groups, weight?, float eps) -> the gradients of input,
 *       weight and bias; the last two in float32 */
#include "backend/cpu/batch_norm.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include <math.h>
#include <string.h>

/* On smaller planes, the decomposition's passes cost less than the work for each plane. */
enum { LEAST_FORWARD_PLANE = 64, LEAST_BACKWARD_PLANE = 32 };
enum { SPARE_TERMS = 2 }; /* so that no two workers write to one cache line */

typedef struct group_job {
    const cti_batch_norm_code *code;
    const float *x, *grad, *weight, *bias;
    float *out;
    int64_t groups, group_size, plane;
    double eps;
    double (*terms)[CTI_BATCH_TERMS]; /* for each channel of a group, and each worker */
    /* In a backward pass, for each plane. The products end up as those with standardized values. */
    double (*sums)[CTI_BATCH_SUMS];
} group_job;

typedef struct moments {
    double offset;       /* of the mean from the group's first value */
    double mean, excess; /* rounded to float32, and what that added */
    double inverse_deviation;
} moments;

static cti_batch_block block_of(const group_job *job, int64_t item, int worker) {
    int64_t at = item * job->group_size * job->plane;
    return (cti_batch_block){.x = job->x + at,
                             .grad = job->grad ? job->grad + at : NULL,
                             .out = job->out + at,
                             .rows = 1,
                             .channels = job->group_size,
                             .length = job->plane,
                             .terms = job->terms + worker * (job->group_size + SPARE_TERMS)};
}

static moments moments_of(const group_job *job, double first, const double *sums) {
    double count = (double)(job->group_size * job->plane), offset = sums[CTI_DISTANCES] / count;
    double variance = sums[CTI_SQUARES] / count - offset * offset, mean = (float)(first + offset);
    return (moments){offset, mean, (mean - first) - offset,
                     1 / sqrt((variance < 0 ? 0 : variance) + job->eps)};
}

static double weight_of(const group_job *job, int64_t channel) {
    return job->weight ? job->weight[channel] : 1;
}

static void normalize_groups(void *context, int64_t begin, int64_t end, int worker) {
    const group_job *job = context;
    for (int64_t item = begin; item < end; item++) {
        int64_t channel = item % job->groups * job->group_size;
        cti_batch_block block = block_of(job, item, worker), whole = block;
        double first = *(const float *)block.x, sums[CTI_BATCH_SUMS];
        whole.terms[0][CTI_PIVOT] = first;
        whole.channels = 1;
        whole.length *= job->group_size;
        whole.sums = &sums;
        job->code->measure(&whole);
        moments group = moments_of(job, first, sums);
        for (int64_t i = 0; i < job->group_size; i++) {
            double *terms = block.terms[i], bias = job->bias ? job->bias[channel + i] : 0;
            terms[CTI_PIVOT] = group.mean;
            terms[CTI_SLOPE] = weight_of(job, channel + i) * group.inverse_deviation;
            terms[CTI_LIFT] = bias + group.excess * terms[CTI_SLOPE];
        }
        job->code->write(&block);
    }
}

static void differentiate_groups(void *context, int64_t begin, int64_t end, int worker) {
    const group_job *job = context;
    double count = (double)(job->group_size * job->plane);
    for (int64_t item = begin; item < end; item++) {
        int64_t channel = item % job->groups * job->group_size;
        cti_batch_block block = block_of(job, item, worker);
        block.sums = job->sums + item * job->group_size;
        double first = *(const float *)block.x, totals[CTI_BATCH_SUMS] = {0};
        for (int64_t i = 0; i < job->group_size; i++)
            block.terms[i][CTI_PIVOT] = first;
        job->code->measure(&block);
        for (int64_t i = 0; i < job->group_size; i++) {
            totals[CTI_DISTANCES] += block.sums[i][CTI_DISTANCES];
            totals[CTI_SQUARES] += block.sums[i][CTI_SQUARES];
        }
        moments group = moments_of(job, first, totals);
        for (int64_t i = 0; i < job->group_size; i++) {
            double *sums = block.sums[i];
            sums[CTI_PRODUCTS] -= sums[CTI_GRADS] * group.offset;
            sums[CTI_PRODUCTS] *= group.inverse_deviation;
            totals[CTI_GRADS] += sums[CTI_GRADS] * weight_of(job, channel + i);
            totals[CTI_PRODUCTS] += sums[CTI_PRODUCTS] * weight_of(job, channel + i);
        }
        double slope = -totals[CTI_PRODUCTS] * group.inverse_deviation / count;
        double lift = group.excess * slope - totals[CTI_GRADS] / count;
        for (int64_t i = 0; i < job->group_size; i++) {
            double *terms = block.terms[i];
            terms[CTI_PIVOT] = group.mean;
            terms[CTI_SLOPE] = slope;
            terms[CTI_LIFT] = lift;
            terms[CTI_GRAD_WEIGHT] = weight_of(job, channel + i);
            terms[CTI_GAIN] = group.inverse_deviation;
        }
        job->code->write(&block);
    }
}

/* `args` starts with (input, groups, weight). */
static group_job begin_job(cti_stage *stage, const cti_arg *args, ct_tensor *output) {
    const cti_layout *x = &args[0].tensor->layout;
    cti_stage_begin(stage);
    group_job job = {.code = CTI_PICK_REAL(cti_batch_norm, CT_FLOAT32),
                     .groups = args[1].integer,
                     .group_size = x->shape[1] / args[1].integer,
                     .plane = cti_product(x->shape + 2, x->rank - 2)};
    job.x = cti_stage_input(stage, args[0].tensor, CT_FLOAT32);
    job.weight = cti_stage_input(stage, args[2].tensor, CT_FLOAT32);
    job.out = cti_stage_output(stage, output, CT_FLOAT32);
    return job;
}

static void run_groups(group_job *job, cti_stage *stage, int64_t samples, cti_range_fn *run) {
    double nanoseconds = (double)job->group_size * (10 + 0.3 * (double)job->plane);
    cti_split split = cti_split_items(samples * job->groups, nanoseconds);
    int64_t count = split.workers * (job->group_size + SPARE_TERMS);
    job->terms = cti_stage_scratch(stage, count, sizeof *job->terms);
    if (stage->status != CT_OK)
        return;
    memset(job->terms, 0, (size_t)count * sizeof *job->terms);
    cti_run_split(split, run, job);
}

static ct_status group_norm(const cti_arg *args, ct_tensor *const *outputs) {
    cti_stage stage;
    group_job job = begin_job(&stage, args, outputs[0]);
    job.bias = cti_stage_input(&stage, args[3].tensor, CT_FLOAT32);
    job.eps = args[4].real;
    run_groups(&job, &stage, outputs[0]->layout.shape[0], normalize_groups);
    return cti_stage_end(&stage);
}

static ct_status group_norm_backward(const cti_arg *args, ct_tensor *const *outputs) {
    int64_t samples = outputs[0]->layout.shape[0], channels = outputs[1]->numel;
    cti_stage stage;
    group_job job = begin_job(&stage, args + 1, outputs[0]);
    job.grad = cti_stage_input(&stage, args[0].tensor, CT_FLOAT32);
    job.eps = args[4].real;
    job.sums = cti_stage_scratch(&stage, samples * channels, sizeof *job.sums);
    run_groups(&job, &stage, samples, differentiate_groups);
    if (stage.status != CT_OK)
        return cti_stage_end(&stage);
    float *weight_grad = cti_data(outputs[1]), *bias_grad = cti_data(outputs[2]);
    for (int64_t channel = 0; channel < channels; channel++) {
        double products = 0, grads = 0;
        for (int64_t plane = channel; plane < samples * channels; plane += channels) {
            products += job.sums[plane][CTI_PRODUCTS];
            grads += job.sums[plane][CTI_GRADS];
        }
        weight_grad[channel] = (float)products;
        bias_grad[channel] = (float)grads;
    }
    return cti_stage_end(&stage);
}

/* Sums in double have no digits to spare for float64. */
static bool suits(const ct_tensor *x, int64_t least_plane) {
    return x->layout.dtype != CT_FLOAT64 && x->numel > 0 &&
           cti_product(x->layout.shape + 2, x->layout.rank - 2) >= least_plane;
}

static bool accepts_forward(const cti_arg *args) {
    return suits(args[0].tensor, LEAST_FORWARD_PLANE);
}

static bool accepts_backward(const cti_arg *args) {
    return suits(args[0].tensor, LEAST_BACKWARD_PLANE);
}

const cti_kernel cti_cpu_group_norm_kernels[] = {
    {"group_norm", accepts_forward, group_norm},
    {"group_norm_backward", accepts_backward, group_norm_backward},
    {0},
};
