/* Batch normalization, and its gradients. Each makes one pass for the sums and one for the result.
 *
 *   batch_standardize(input, weight?, bias?, float eps) -> output, mean, variance
 *   batch_standardize_backward(grad, input, weight?, float eps) -> those of input, weight and bias
 *
 * The first output is row-major or has its channels last, and the others are in the computing type.
 * The backward pass measures the input again, which is free while it waits for memory. */
#include "backend/cpu/batch_norm.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include "tensor/dtype.h"
#include <math.h>

/* The channels are cut into groups. Where those are few, the rows are cut into parts too, by a rule
 * that reads only the shape. */
enum {
    LEAST_PLANE = CTI_BATCH_COLUMNS / 2 + 1,
    ENOUGH_GROUPS = 16,
    BLOCKS_WANTED = 64,
    LEAST_BLOCK = 1 << 15
};

typedef struct batch_job {
    const cti_batch_norm_code *code;
    cti_batch_block all; /* its sums are [parts, channels] */
    ct_dtype dtype;
    int64_t itemsize, group_size, groups, parts;
    const char *weight, *bias;
    char *results[2];
    double eps;
    void (*pass)(const cti_batch_block *block);
} batch_job;

static cti_batch_block block_of(const batch_job *job, int64_t group, int64_t part) {
    cti_batch_block block = job->all;
    int64_t channel = group * job->group_size, row = part * block.rows / job->parts;
    int64_t offset = (row * block.row_stride + channel * block.length) * job->itemsize;
    block.x = (const char *)block.x + offset;
    block.grad = block.grad ? (const char *)block.grad + offset : NULL;
    block.out = (char *)block.out + offset;
    block.terms += channel;
    block.sums += part * block.channels + channel;
    block.rows = (part + 1) * block.rows / job->parts - row;
    block.channels = cti_min(job->group_size, block.channels - channel);
    return block;
}

static double read_item(const batch_job *job, const void *array, int64_t index) {
    return job->dtype == CT_FLOAT64 ? ((const double *)array)[index]
                                    : ((const float *)array)[index];
}

static void write_item(const batch_job *job, void *array, int64_t index, double value) {
    if (job->dtype == CT_FLOAT64)
        ((double *)array)[index] = value;
    else
        ((float *)array)[index] = (float)value;
}

static double rounded(const batch_job *job, double value) {
    return job->dtype == CT_FLOAT64 ? value : (float)value;
}

/* Turns a channel's sums into its terms and its results, and moves its pivot to its mean. */
static void settle(const batch_job *job, int64_t channel) {
    double sums[CTI_BATCH_SUMS] = {0}, *terms = job->all.terms[channel];
    for (int64_t part = 0; part < job->parts; part++)
        for (int sum = 0; sum < CTI_BATCH_SUMS; sum++)
            sums[sum] += job->all.sums[part * job->all.channels + channel][sum];
    double count = (double)(job->all.rows * job->all.length), offset = sums[CTI_DISTANCES] / count;
    double variance = sums[CTI_SQUARES] / count - offset * offset;
    variance = variance < 0 ? 0 : variance;
    double inverse_deviation = 1 / sqrt(variance + job->eps);
    double gain = inverse_deviation * (job->weight ? read_item(job, job->weight, channel) : 1);
    double mean = terms[CTI_PIVOT] + offset, pivot = rounded(job, mean);
    double pivot_excess = (pivot - terms[CTI_PIVOT]) - offset;
    terms[CTI_PIVOT] = pivot;
    terms[CTI_GAIN] = gain;
    terms[CTI_GRAD_WEIGHT] = 1;
    double grad_mean = sums[CTI_GRADS] / count;
    terms[CTI_GRAD_PIVOT] = rounded(job, grad_mean);
    double weight_grad = (sums[CTI_PRODUCTS] - sums[CTI_GRADS] * offset) * inverse_deviation;
    if (job->all.grad) {
        terms[CTI_SLOPE] = -weight_grad * inverse_deviation / count;
        terms[CTI_LIFT] = terms[CTI_GRAD_PIVOT] - grad_mean;
    } else {
        terms[CTI_SLOPE] = gain;
        terms[CTI_LIFT] = job->bias ? read_item(job, job->bias, channel) : 0;
    }
    terms[CTI_LIFT] += pivot_excess * terms[CTI_SLOPE];
    write_item(job, job->results[0], channel, job->all.grad ? weight_grad : mean);
    write_item(job, job->results[1], channel, job->all.grad ? sums[CTI_GRADS] : variance);
}

/* A channel's first value is a near enough pivot for float32. Float64 has no digits to spare, so it
 * is measured again, around the mean. */
static int rounds_of(const batch_job *job) {
    return job->dtype == CT_FLOAT64 ? 2 : 1;
}

/* A group is written while measuring it has left it in the cache. */
static void run_whole_groups(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const batch_job *job = context;
    for (int64_t group = begin; group < end; group++) {
        cti_batch_block block = block_of(job, group, 0);
        for (int round = 0; round < rounds_of(job); round++) {
            job->code->measure(&block);
            for (int64_t i = 0; i < block.channels; i++)
                settle(job, group * job->group_size + i);
        }
        job->code->write(&block);
    }
}

static void run_pass(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const batch_job *job = context;
    for (int64_t index = begin; index < end; index++) {
        cti_batch_block block = block_of(job, index % job->groups, index / job->groups);
        job->pass(&block);
    }
}

static void run_job(batch_job *job, cti_stage *stage) {
    cti_batch_block *all = &job->all;
    job->group_size = all->length >= LEAST_PLANE ? 1 : CTI_BATCH_COLUMNS / all->length;
    if (all->channels / job->group_size >= BLOCKS_WANTED / 2)
        job->group_size = cti_min(job->group_size, cti_max(all->channels / BLOCKS_WANTED, 1));
    job->groups = cti_ceil_div(all->channels, job->group_size);
    int64_t group_elements = all->rows * all->row_stride / job->groups;
    int64_t parts =
        cti_min(cti_min(BLOCKS_WANTED / job->groups, group_elements / LEAST_BLOCK), all->rows);
    job->parts = job->groups >= ENOUGH_GROUPS ? 1 : cti_max(parts, 1);
    all->terms = cti_stage_scratch(stage, all->channels, sizeof *all->terms);
    all->sums = cti_stage_scratch(stage, job->parts * all->channels, sizeof *all->sums);
    if (stage->status != CT_OK)
        return;
    for (int64_t channel = 0; channel < all->channels; channel++)
        all->terms[channel][CTI_PIVOT] = read_item(job, all->x, channel * all->length);
    cti_split split = cti_split_items(job->groups * job->parts,
                                      0.3 * (double)group_elements / (double)job->parts);
    if (job->parts == 1) {
        cti_run_split(split, run_whole_groups, job);
        return;
    }
    job->pass = job->code->measure;
    for (int round = 0; round < rounds_of(job); round++) {
        cti_run_split(split, run_pass, job);
        for (int64_t channel = 0; channel < all->channels; channel++)
            settle(job, channel);
    }
    job->pass = job->code->write;
    cti_run_split(split, run_pass, job);
}

/* ---- Channels whose differences or squares leave the range of the usual passes ---- */

static bool is_extreme(const batch_job *job, int64_t channel) {
    double squares = 0, count = (double)(job->all.rows * job->all.length);
    for (int64_t part = 0; part < job->parts; part++)
        squares += job->all.sums[part * job->all.channels + channel][CTI_SQUARES];
    if (job->dtype != CT_FLOAT64)
        return squares > 0x1p252 && isfinite(squares);
    return !(squares <= 0x1p1000) || squares / count + job->eps < 0x1p-900;
}

static int64_t place_of(const cti_batch_block *all, int64_t channel, int64_t index) {
    return index / all->length * all->row_stride + channel * all->length + index % all->length;
}

/* Does all of a channel again, slowly, on values that are scaled to about 1. */
static void redo_channel(const batch_job *job, int64_t channel) {
    const cti_batch_block *all = &job->all;
    int64_t count = all->rows * all->length;
    double peak = sqrt(job->eps), sum = 0, sums[CTI_BATCH_SUMS] = {0};
    for (int64_t i = 0; i < count; i++)
        peak = fmax(peak, fabs(read_item(job, all->x, place_of(all, channel, i))));
    if (peak == 0 || isinf(peak))
        return;
    int exponent = ilogb(peak);
    for (int64_t i = 0; i < count; i++)
        sum += scalbn(read_item(job, all->x, place_of(all, channel, i)), -exponent);
    double pivot = sum / (double)count;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = place_of(all, channel, i);
        double distance = scalbn(read_item(job, all->x, at), -exponent) - pivot;
        double grad = all->grad ? read_item(job, all->grad, at) : 0;
        sums[CTI_DISTANCES] += distance;
        sums[CTI_SQUARES] += distance * distance;
        sums[CTI_GRADS] += grad;
        sums[CTI_PRODUCTS] += grad * distance;
    }
    double offset = sums[CTI_DISTANCES] / (double)count;
    double variance = sums[CTI_SQUARES] / (double)count - offset * offset;
    variance = variance < 0 ? 0 : variance;
    double deviation = hypot(sqrt(variance), scalbn(sqrt(job->eps), -exponent));
    double weight_grad = (sums[CTI_PRODUCTS] - sums[CTI_GRADS] * offset) / deviation;
    double weight = job->weight ? read_item(job, job->weight, channel) : 1;
    double bias = job->bias ? read_item(job, job->bias, channel) : 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = place_of(all, channel, i);
        double value = (scalbn(read_item(job, all->x, at), -exponent) - pivot - offset) / deviation;
        if (all->grad) {
            double shared = (sums[CTI_GRADS] + value * weight_grad) / (double)count;
            value = scalbn((read_item(job, all->grad, at) - shared) / deviation, -exponent);
        }
        write_item(job, all->out, at, value * weight + bias);
    }
    write_item(job, job->results[0], channel,
               all->grad ? weight_grad : scalbn(pivot + offset, exponent));
    write_item(job, job->results[1], channel,
               all->grad ? sums[CTI_GRADS] : scalbn(variance, 2 * exponent));
}

/* ---- The kernels ---- */

static ct_tensor *with_channels_last(ct_tensor *view, ct_tensor *tensor) {
    if (!tensor)
        return NULL;
    cti_layout layout = tensor->layout;
    for (int axis = 1; axis < layout.rank; axis++) {
        int source = axis + 1 < layout.rank ? axis + 1 : 1;
        layout.shape[axis] = tensor->layout.shape[source];
        layout.strides[axis] = tensor->layout.strides[source];
    }
    cti_borrow_view(view, tensor, &layout);
    return view;
}

static ct_status run_kernel(ct_tensor *x, ct_tensor *grad, ct_tensor *weight, ct_tensor *bias,
                            double eps, ct_tensor *const *outputs) {
    ct_dtype dtype = cti_compute_dtype(x->layout.dtype);
    int64_t channels = x->layout.shape[1], length = x->numel / x->layout.shape[0] / channels;
    ct_tensor views[3], *out = outputs[0];
    if (!out->contiguous) {
        x = with_channels_last(&views[0], x);
        grad = with_channels_last(&views[1], grad);
        out = with_channels_last(&views[2], out);
        length = 1;
    }
    batch_job job = {.code = CTI_PICK_REAL(cti_batch_norm, dtype),
                     .all = {.rows = outputs[0]->numel / (channels * length),
                             .row_stride = channels * length,
                             .channels = channels,
                             .length = length},
                     .dtype = dtype,
                     .itemsize = (int64_t)cti_itemsize(dtype),
                     .results = {cti_data(outputs[1]), cti_data(outputs[2])},
                     .eps = eps};
    cti_stage stage;
    cti_stage_begin(&stage);
    job.all.x = cti_stage_input(&stage, x, dtype);
    job.all.grad = cti_stage_input(&stage, grad, dtype);
    job.weight = cti_stage_input(&stage, weight, dtype);
    job.bias = cti_stage_input(&stage, bias, dtype);
    job.all.out = cti_stage_output(&stage, out, dtype);
    run_job(&job, &stage);
    for (int64_t channel = 0; stage.status == CT_OK && channel < channels; channel++)
        if (is_extreme(&job, channel))
            redo_channel(&job, channel);
    return cti_stage_end(&stage);
}

static bool has_elements(const cti_arg *args) {
    return args[0].tensor->numel > 0;
}

static ct_status batch_standardize(const cti_arg *args, ct_tensor *const *outputs) {
    return run_kernel(args[0].tensor, NULL, args[1].tensor, args[2].tensor, args[3].real, outputs);
}

static ct_status batch_standardize_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return run_kernel(args[1].tensor, args[0].tensor, args[2].tensor, NULL, args[3].real, outputs);
}

const cti_kernel cti_cpu_batch_norm_kernels[] = {
    {"batch_standardize", has_elements, batch_standardize},
    {"batch_standardize_backward", has_elements, batch_standardize_backward},
    {0},
};
