/* The backward passes of a convolution whose output's gradient is mostly zeros.
 *
 * With a block of channels interleaved and the padding in place, the input that one row of taps
 * reads is one run of memory. For the weight's gradient, each element of the output's gradient adds
 * a multiple of that run to its filter. For the input's, it adds a multiple of its filter to that
 * run. */
#include "backend/cpu/simd/convolution.h"
#include "backend/cpu/simd/sparse.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    INPUT_BLOCK = 32,
    OUTPUT_BLOCK = 128,
    BOX_PIXELS = 224, /* whose inputs stay in the level 1 cache */
    BOX_WORDS = (BOX_PIXELS + MASK_BITS - 1) / MASK_BITS,
    BAND_PIXELS = 512,
};

typedef struct sparse_job {
    const cti_conv *conv;
    planes input, grad;
    int64_t input_block; /* whole vectors, and the stride between pixels */
    int64_t input_blocks;
    int64_t run, filter;      /* the elements for a row of taps, and for all */
    cti_boxes boxes;          /* of the output, for the weight's gradient */
    int64_t band_rows, bands; /* of the input, for its gradient */
    int64_t window_size, grad_pixels;
    real *packed; /* [input block][row of taps][output][run] */
    atomic_bool *is_finite;
} sparse_job;

static void check_finite(const sparse_job *job, const real *values, int64_t count) {
    if (!cti_all_finite(values, count))
        atomic_store_explicit(job->is_finite, false, memory_order_relaxed);
}

/* The input positions that some outputs span, with the padding. */
static cti_range padded_inputs(const cti_conv_axis *axis, cti_range outputs) {
    return (cti_range){cti_conv_source(axis, outputs.first, 0),
                       (outputs.count - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1};
}

/* ---- The weight's gradient ---- */

static void fill_window(real *window, const sparse_job *job, const cti_box *box, cti_range inputs) {
    const cti_conv *conv = job->conv;
    cti_range y = padded_inputs(&conv->y, box->y), x = padded_inputs(&conv->x, box->x);
    cti_range rows = cti_conv_inputs_of(&conv->y, box->y);
    cti_box row = {box->images, {rows.first, 1}, cti_conv_inputs_of(&conv->x, box->x)};
    int64_t size = y.count * x.count * job->input_block;
    memset(window, 0, (size_t)size * sizeof(real));
    for (; row.x.count > 0 && row.y.first < rows.first + rows.count; row.y.first++)
        cti_interleave(window + ((row.y.first - y.first) * x.count + row.x.first - x.first) *
                                    job->input_block,
                       job->input_block, &job->input, inputs, &row);
    check_finite(job, window, size);
}

static void add_box(real *sums, const sparse_job *job, const cti_box *box, cti_range outputs,
                    const real *window) {
    const cti_conv *conv = job->conv;
    uint64_t masks[OUTPUT_BLOCK * BOX_WORDS];
    int32_t runs[BOX_PIXELS], *next = runs;
    int64_t row_stride = padded_inputs(&conv->x, box->x).count * job->input_block;
    for (int64_t y = 0; y < box->y.count; y++)
        for (int64_t x = 0; x < box->x.count; x++)
            *next++ =
                (int32_t)(y * conv->y.stride * row_stride + x * conv->x.stride * job->input_block);
    sparse_sum sum = {
        .a = pixel_at(&job->grad, box->images.first, outputs.first, box->y.first, box->x.first),
        .a_stride = job->grad.height * job->grad.width,
        .c_stride = job->filter,
        .masks = masks,
        .words = cti_ceil_div(cti_box_pixels(box), MASK_BITS),
        .b_rows = runs};
    cti_mask_nonzeros(masks, sum.a, sum.a_stride, outputs.count, cti_box_pixels(box));
    for (int64_t tap = 0; tap < conv->y.taps; tap++) {
        sum.b = window + tap * conv->y.dilation * row_stride;
        sum.c = sums + tap * job->run;
        cti_sum_sparse(&sum, outputs.count, job->run);
    }
}

static void weight_task(const void *context, cti_share share, cti_range boxes, real *result,
                        real *scratch) {
    const sparse_job *job = context;
    const cti_conv *conv = job->conv;
    real *window = scratch, *sums = scratch + job->window_size;
    cti_range inputs = block_at(conv->inputs, job->input_block, share.bundle % job->input_blocks);
    cti_range outputs = cti_share_of(
        share, block_at(conv->outputs, OUTPUT_BLOCK, share.bundle / job->input_blocks), 1);
    if (outputs.count == 0)
        return;
    memset(sums, 0, (size_t)(outputs.count * job->filter) * sizeof(real));
    for (int64_t i = 0; i < boxes.count; i++) {
        cti_box box = cti_box_at(&job->boxes, boxes.first + i);
        fill_window(window, job, &box, inputs);
        add_box(sums, job, &box, outputs, window);
    }
    check_finite(job, sums, outputs.count * job->filter);
    int64_t taps = cti_conv_taps(conv);
    for (int64_t i = 0; i < outputs.count; i++)
        cti_transpose(result + ((outputs.first + i) * conv->inputs + inputs.first) * taps, taps,
                      sums + i * job->filter, job->input_block, taps, inputs.count);
}

static ct_status weight_grad(sparse_job *job) {
    const cti_conv *conv = job->conv;
    job->boxes = cti_cut_into_boxes(conv->batch, conv->y.output, conv->x.output,
                                    cti_min(BOX_PIXELS, conv->y.output * conv->x.output));
    cti_box largest = cti_box_at(&job->boxes, 0);
    job->window_size = padded_inputs(&conv->y, largest.y).count *
                       padded_inputs(&conv->x, largest.x).count * job->input_block;
    int64_t outputs = cti_min(conv->outputs, OUTPUT_BLOCK);
    return cti_sum_over_boxes(conv, job->boxes.count,
                              job->input_blocks * cti_ceil_div(conv->outputs, OUTPUT_BLOCK),
                              outputs, weight_task, job, job->window_size + outputs * job->filter);
}

/* ---- The input's gradient ---- */

static real *packed_run(const sparse_job *job, int64_t block, int64_t tap, int64_t output) {
    return job->packed +
           ((block * job->conv->y.taps + tap) * job->conv->outputs + output) * job->run;
}

static void pack_task(void *context, int64_t output, int worker) {
    (void)worker;
    const sparse_job *job = context;
    const cti_conv *conv = job->conv;
    int64_t taps = cti_conv_taps(conv);
    for (int64_t block = 0; block < job->input_blocks; block++) {
        cti_range inputs = block_at(conv->inputs, job->input_block, block);
        const real *filter =
            (const real *)conv->weight + (output * conv->inputs + inputs.first) * taps;
        for (int64_t tap = 0; tap < conv->y.taps; tap++) {
            real *run =
                memset(packed_run(job, block, tap, output), 0, (size_t)job->run * sizeof(real));
            cti_transpose_padded(run, job->input_block, filter + tap * conv->x.taps, taps,
                                 inputs.count, conv->x.taps);
            check_finite(job, run, job->run);
        }
    }
}

static int64_t padded_row_size(const sparse_job *job) {
    return (job->conv->x.input + 2 * job->conv->x.padding) * job->input_block;
}

/* The rows of the output that read a band of the input. */
static cti_range rows_reading(const cti_conv_axis *axis, cti_range band) {
    int64_t start = band.first + axis->padding, spread = (axis->taps - 1) * axis->dilation;
    int64_t first = cti_ceil_div(cti_max(0, start - spread), axis->stride);
    int64_t end = cti_min(axis->output, (start + band.count - 1) / axis->stride + 1);
    return (cti_range){first, cti_max(0, end - first)};
}

/* Adds what a block of the output's channels gives a band of the input. */
static void add_outputs(real *scratch, const sparse_job *job, const cti_box *band, int64_t block,
                        cti_range outputs) {
    const cti_conv *conv = job->conv;
    real *grad = scratch + job->window_size;
    uint64_t *masks = (uint64_t *)(grad + job->grad_pixels * MASK_BITS);
    cti_box box = {band->images, rows_reading(&conv->y, band->y), {0, conv->x.output}};
    if (box.y.count == 0)
        return;
    cti_interleave(grad, MASK_BITS, &job->grad, outputs, &box);
    cti_mask_nonzeros(masks, grad, MASK_BITS, cti_box_pixels(&box), outputs.count);
    int32_t runs[MASK_BITS];
    for (int i = 0; i < MASK_BITS; i++)
        runs[i] = i * (int32_t)job->run;
    sparse_sum sum = {.a_stride = MASK_BITS,
                      .c_stride = conv->x.stride * job->input_block,
                      .words = 1,
                      .b_rows = runs};
    for (int64_t tap = 0; tap < conv->y.taps; tap++) {
        sum.b = packed_run(job, block, tap, outputs.first);
        for (int64_t y = 0; y < box.y.count; y++) {
            int64_t row = cti_conv_source(&conv->y, box.y.first + y, tap) - band->y.first;
            if (row < 0 || row >= band->y.count)
                continue;
            sum.a = grad + y * box.x.count * MASK_BITS;
            sum.masks = masks + y * box.x.count;
            sum.c = scratch + row * padded_row_size(job);
            cti_sum_sparse(&sum, box.x.count, job->run);
        }
    }
}

static void input_task(const void *context, cti_share share, real *window) {
    const sparse_job *job = context;
    const cti_conv *conv = job->conv;
    int64_t block = share.bundle % job->input_blocks, outer = share.bundle / job->input_blocks;
    cti_range rows =
        cti_share_of(share, block_at(conv->y.input, job->band_rows, outer % job->bands), 1);
    if (rows.count == 0)
        return;
    cti_box band = {{outer / job->bands, 1}, rows, {0, conv->x.input}};
    int64_t row_size = padded_row_size(job);
    memset(window, 0, (size_t)(rows.count * row_size) * sizeof(real));
    for (int64_t i = 0; i * MASK_BITS < conv->outputs; i++)
        add_outputs(window, job, &band, block, block_at(conv->outputs, MASK_BITS, i));
    check_finite(job, window, rows.count * row_size);
    for (int64_t row = 0; row < rows.count; row++) {
        band.y = (cti_range){rows.first + row, 1};
        cti_deinterleave(&job->input, block_at(conv->inputs, job->input_block, block), &band,
                         window + row * row_size + conv->x.padding * job->input_block,
                         job->input_block);
    }
}

static ct_status input_grad(sparse_job *job) {
    const cti_conv *conv = job->conv;
    job->band_rows =
        cti_even_block(conv->y.input, cti_max(2 * conv->y.taps, BAND_PIXELS / conv->x.input));
    job->bands = cti_ceil_div(conv->y.input, job->band_rows);
    job->window_size = job->band_rows * padded_row_size(job);
    int64_t spread = (conv->y.taps - 1) * conv->y.dilation;
    job->grad_pixels = cti_min(conv->y.output, job->band_rows + spread) * conv->x.output;
    size_t bytes = (size_t)(job->input_blocks * conv->outputs * job->filter) * sizeof(real);
    job->packed = cti_alloc(bytes);
    if (!job->packed)
        return cti_failed();
    cti_parallel(cti_workers_for(0.2 * (double)bytes), conv->outputs, pack_task, job);
    ct_status status = cti_run_conv_tasks(
        conv, conv->batch * job->bands * job->input_blocks, job->band_rows, input_task, job,
        job->window_size + job->grad_pixels * (MASK_BITS + (int64_t)sizeof(uint64_t) / REAL_BYTES));
    cti_free(job->packed, bytes);
    return status;
}

static ct_status run(const cti_conv *conv, cti_conv_pass pass, bool *is_finite) {
    atomic_bool finite = true;
    sparse_job job = {.conv = conv,
                      .input = input_planes(conv),
                      .grad = output_planes(conv),
                      .input_block =
                          cti_round_up(cti_even_block(conv->inputs, INPUT_BLOCK), VEC_LANES),
                      .is_finite = &finite};
    job.input_blocks = cti_ceil_div(conv->inputs, job.input_block);
    job.run = conv->x.taps * job.input_block;
    job.filter = conv->y.taps * job.run;
    ct_status status = pass == CTI_CONV_WEIGHT_GRAD ? weight_grad(&job) : input_grad(&job);
    *is_finite = finite;
    return status;
}

const cti_finite_conv CTI_PER_ISA(cti_sparse_conv) = {run};
