/* Convolution as matrix products with patches: a matrix with a row for each input channel and tap,
 * and a column for each output pixel. Only a block of it that fits in the cache exists at a time.
 */
#include "backend/cpu/simd/convolution.h"

#include "backend/cpu/simd/vec_lanes.h"
#include "base/platform.h"

enum {
    BLOCK_ROWS = 160,
    MIN_BOX_PIXELS = 256,
    FEW_IMAGES = 8,
};

typedef struct patch_job {
    const cti_conv *conv;
    planes input, output;
    cti_boxes boxes; /* each within one image */
    int64_t input_block, input_blocks;
    int64_t stride; /* between rows of patches */
    int64_t patches_size;
    cti_conv_pass pass;
    cti_gemm_plan plan;
} patch_job;

static const cti_gemm_functions *const gemm = &CTI_PER_REAL(cti_gemm_functions);

/* These two may write up to a vector too many. */
VEC_INLINE void clear_run(real *to, int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store(to + i, (vec){0});
}

VEC_INLINE void copy_run(real *to, const real *from, int64_t step, int64_t count) {
    int64_t i = 0;
    if (step == 2) {
        for (int64_t span = 2 * count - 1; span > 0;
             i += VEC_LANES, span -= 2 * (int64_t)VEC_LANES) {
            vec low = vec_load_up_to(from + 2 * i, span);
            vec high =
                span > VEC_LANES ? vec_load_up_to(from + 2 * i + VEC_LANES, span - VEC_LANES) : low;
            vec_store(to + i, vec_even_lanes(low, high));
        }
        return;
    }
    if (step != 1) {
        for (; i < count; i++)
            to[i] = from[i * step];
        return;
    }
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vec_store(to + i, vec_load(from + i));
    vec_store(to + i, vec_load_first(from + i, (int)(count - i)));
}

VEC_INLINE void add_spread(real *restrict to, int64_t step, const real *restrict from,
                           int64_t count) {
    int64_t i = 0;
    for (; step == 2 && i + VEC_LANES < count; i += VEC_LANES) {
        vec values = vec_load(from + i), zeros = {0};
        real *low = to + 2 * i, *high = low + VEC_LANES;
        vec_store(low, vec_load(low) + vec_interleave_low(values, zeros));
        vec_store(high, vec_load(high) + vec_interleave_high(values, zeros));
    }
    for (; i < count; i++)
        to[i * step] += from[i];
}

/* The pixels of a box at which a tap falls inside the input. */
typedef struct tap_area {
    int64_t height, width;
    int64_t start, box_width, box_pixels; /* in a row of patches */
    int64_t source, step, row_step;       /* in a plane of the input */
} tap_area;

static tap_area area_of(const cti_conv *conv, const cti_box *box, int64_t tap_y, int64_t tap_x) {
    cti_range y = cti_conv_reach(&conv->y, tap_y, box->y),
              x = cti_conv_reach(&conv->x, tap_x, box->x);
    if (x.count == 0 || y.count == 0)
        return (tap_area){.box_pixels = cti_box_pixels(box)};
    return (tap_area){.height = y.count,
                      .width = x.count,
                      .start = (y.first - box->y.first) * box->x.count + x.first - box->x.first,
                      .box_width = box->x.count,
                      .box_pixels = cti_box_pixels(box),
                      .source = cti_conv_source(&conv->y, y.first, tap_y) * conv->x.input +
                                cti_conv_source(&conv->x, x.first, tap_x),
                      .step = conv->x.stride,
                      .row_step = conv->y.stride * conv->x.input};
}

/* Fills one row of patches from a plane of the input. */
static __attribute__((noinline)) void read_tap(real *row, const real *plane,
                                               const tap_area *given) {
    const tap_area area = *given;
    int64_t filled = 0, start = area.start, width = area.box_width;
    if (area.height > 0) {
        const real *from = plane + area.source;
        clear_run(row, start);
        filled = start + (area.height - 1) * width + area.width;
        /* Where the rows are as far apart in both, one long copy beats many short ones. */
        if (area.row_step == width * area.step)
            copy_run(row + start, from, area.step, filled - start);
        else
            for (int64_t i = 0; i < area.height; i++)
                copy_run(row + start + i * width, from + i * area.row_step, area.step, area.width);
        for (int64_t gap = start + area.width; gap < start + width; gap++)
            for (int64_t at = gap; at < filled; at += width)
                row[at] = 0;
    }
    clear_run(row + filled, area.box_pixels - filled);
}

/* `width` is a constant, so that each row takes one addition of vectors. */
VEC_INLINE void add_columns(real *restrict to, const real *restrict from, const tap_area *area,
                            int width) {
    int64_t to_step = stride_bytes(area->row_step), from_step = stride_bytes(area->box_width);
    for (int64_t left = area->height; left > 0; left--) {
        for (int i = 0; i < width; i++)
            to[i] += from[i];
        to = (real *)step_by(to, to_step);
        from = step_by(from, from_step);
    }
}

/* Adds one row of patches to where read_tap would take it from. */
static __attribute__((noinline)) void add_tap(const real *row, real *plane, const tap_area *area) {
    real *to = plane + area->source;
    const real *from = row + area->start;
    if (area->step != 1) {
        for (int64_t i = 0; i < area->height; i++)
            add_spread(to + i * area->row_step, area->step, from + i * area->box_width,
                       area->width);
        return;
    }
    int64_t x = 0;
    for (; x + VEC_LANES <= area->width; x += VEC_LANES)
        add_columns(to + x, from + x, area, VEC_LANES);
    /* Ever smaller pieces: a masked store would hold up the load of the next row. */
    VEC_UNROLL for (int piece = VEC_LANES / 2; piece > 0; piece >>= 1) {
        if (area->width & piece) {
            add_columns(to + x, from + x, area, piece);
            x += piece;
        }
    }
}

/* Reads the patches from the input or, for its gradient, adds them to it. Channels take turns,
 * since a load that overlaps a recent store in part has to wait for it. */
static void move_patches(const patch_job *job, const cti_box *box, int64_t group, cti_range inputs,
                         real *patches) {
    const cti_conv *conv = job->conv;
    real *first =
        pixel_at(&job->input, box->images.first, group * conv->inputs + inputs.first, 0, 0);
    int64_t plane = conv->y.input * conv->x.input, stride = cti_conv_taps(conv) * job->stride;
    for (int64_t tap_y = 0; tap_y < conv->y.taps; tap_y++)
        for (int64_t tap_x = 0; tap_x < conv->x.taps; tap_x++, patches += job->stride) {
            tap_area area = area_of(conv, box, tap_y, tap_x);
            if (job->pass == CTI_CONV_INPUT_GRAD)
                for (int64_t i = 0; i < inputs.count; i++)
                    add_tap(patches + i * stride, first + i * plane, &area);
            else
                for (int64_t i = 0; i < inputs.count; i++)
                    read_tap(patches + i * stride, first + i * plane, &area);
        }
}

/* The product of this pass among a block of patches, the weights and the output. */
static cti_gemm product_for(const patch_job *job, const cti_box *box, int64_t group,
                            cti_range inputs, real *weights, real *patches) {
    const cti_conv *conv = job->conv;
    int64_t taps = cti_conv_taps(conv), rows = inputs.count * taps, pixels = cti_box_pixels(box);
    int64_t filter = conv->inputs * taps, plane = conv->y.output * conv->x.output;
    real *output = pixel_at(&job->output, box->images.first, group * conv->outputs, box->y.first,
                            box->x.first);
    weights += group * conv->outputs * filter + inputs.first * taps;
    if (job->pass == CTI_CONV_FORWARD)
        return (cti_gemm){.m = conv->outputs,
                          .n = pixels,
                          .k = rows,
                          .a = {weights, filter, 1},
                          .b = {patches, job->stride, 1},
                          .c = output,
                          .c_stride = plane};
    if (job->pass == CTI_CONV_INPUT_GRAD)
        return (cti_gemm){.m = rows,
                          .n = pixels,
                          .k = conv->outputs,
                          .a = {weights, 1, filter},
                          .b = {output, plane, 1},
                          .c = patches,
                          .c_stride = job->stride};
    return (cti_gemm){.m = conv->outputs,
                      .n = rows,
                      .k = pixels,
                      .a = {output, plane, 1},
                      .b = {patches, 1, job->stride},
                      .c = weights,
                      .c_stride = filter};
}

static void forward_task(const void *context, cti_share share, real *patches) {
    const patch_job *job = context;
    const cti_conv *conv = job->conv;
    int64_t group = share.bundle % conv->groups;
    cti_box box = cti_share_of_box(share, cti_box_at(&job->boxes, share.bundle / conv->groups));
    if (cti_box_pixels(&box) == 0)
        return;
    for (int64_t block = 0; block < job->input_blocks; block++) {
        cti_range inputs = block_at(conv->inputs, job->input_block, block);
        move_patches(job, &box, group, inputs, patches);
        cti_gemm product = product_for(job, &box, group, inputs, conv->weight, patches);
        product.accumulate = block > 0;
        if (block == 0 && conv->bias)
            product.row_bias = (const real *)conv->bias + group * conv->outputs;
        gemm->run(&product, &job->plan, patches + job->patches_size);
    }
}

/* Boxes overlap in the input, so a task takes whole planes of it. */
static void input_grad_task(const void *context, cti_share share, real *patches) {
    const patch_job *job = context;
    const cti_conv *conv = job->conv;
    int64_t task = share.bundle;
    int64_t group = task / job->input_blocks % conv->groups,
            image = task / job->input_blocks / conv->groups;
    int64_t boxes = job->boxes.count / conv->batch;
    cti_range inputs = block_at(conv->inputs, job->input_block, task % job->input_blocks);
    inputs = cti_share_of(share, inputs, 1);
    if (inputs.count == 0)
        return;
    memset(pixel_at(&job->input, image, group * conv->inputs + inputs.first, 0, 0), 0,
           (size_t)(inputs.count * conv->y.input * conv->x.input) * sizeof(real));
    for (int64_t i = 0; i < boxes; i++) {
        cti_box box = cti_box_at(&job->boxes, image * boxes + i);
        cti_gemm product = product_for(job, &box, group, inputs, conv->weight, patches);
        gemm->run(&product, &job->plan, patches + job->patches_size);
        move_patches(job, &box, group, inputs, patches);
    }
}

/* Tasks that share out the outputs read the same patches, so the inputs come first. */
static void weight_grad_task(const void *context, cti_share share, cti_range boxes, real *result,
                             real *patches) {
    const patch_job *job = context;
    int64_t group = share.bundle / job->input_blocks;
    cti_range inputs =
        block_at(job->conv->inputs, job->input_block, share.bundle % job->input_blocks);
    cti_range outputs = {0, job->conv->outputs};
    cti_range *cut = inputs.count >= cti_min(share.count, outputs.count) ? &inputs : &outputs;
    *cut = cti_share_of(share, *cut, 1);
    if (cut->count == 0)
        return;
    for (int64_t i = 0; i < boxes.count; i++) {
        cti_box box = cti_box_at(&job->boxes, boxes.first + i);
        move_patches(job, &box, group, inputs, patches);
        cti_gemm product = product_for(job, &box, group, inputs, result, patches);
        product = cti_gemm_block(&product, sizeof(real), outputs.first, 0);
        product.m = outputs.count;
        product.accumulate = i > 0;
        gemm->run(&product, &job->plan, patches + job->patches_size);
    }
}

/* Returns how many elements of scratch a task needs. Nothing here depends on the threads. */
static int64_t plan_job(patch_job *job, const cti_conv *conv, cti_conv_pass pass) {
    int64_t taps = cti_conv_taps(conv), plane = conv->y.output * conv->x.output;
    int64_t longest = cti_max(1, BLOCK_ROWS / taps);
    if (pass == CTI_CONV_INPUT_GRAD && conv->batch * conv->groups < FEW_IMAGES)
        longest = cti_min(longest, cti_ceil_div(conv->inputs, FEW_IMAGES));
    *job = (patch_job){.conv = conv,
                       .input = input_planes(conv),
                       .output = output_planes(conv),
                       .input_block = cti_even_block(conv->inputs, longest),
                       .pass = pass};
    job->input_blocks = cti_ceil_div(conv->inputs, job->input_block);
    int64_t rows = job->input_block * taps;
    int64_t pixels =
        cti_max(MIN_BOX_PIXELS, (int64_t)(cti_cache_bytes(1) / sizeof(real)) * 5 / 8 / rows);
    job->boxes =
        cti_cut_into_boxes(conv->batch, conv->y.output, conv->x.output, cti_min(pixels, plane));
    cti_box largest = cti_box_at(&job->boxes, 0);
    /* An odd number of lines spreads the rows over the cache's sets. */
    job->stride = (cti_ceil_div(cti_box_pixels(&largest) + VEC_LANES, LINE) | 1) * LINE;
    job->patches_size = rows * job->stride;
    cti_gemm product =
        product_for(job, &largest, 0, (cti_range){0, job->input_block}, conv->weight, NULL);
    product.accumulate = true;
    gemm->plan(&product, &job->plan);
    return job->patches_size + (int64_t)(job->plan.scratch_bytes / sizeof(real));
}

ct_status cti_patches_forward(const cti_conv *conv) {
    patch_job job;
    int64_t scratch = plan_job(&job, conv, CTI_CONV_FORWARD);
    return cti_run_conv_tasks(conv, job.boxes.count * conv->groups, cti_box_most_tasks(&job.boxes),
                              forward_task, &job, scratch);
}

ct_status cti_patches_input_grad(const cti_conv *conv) {
    patch_job job;
    int64_t scratch = plan_job(&job, conv, CTI_CONV_INPUT_GRAD);
    return cti_run_conv_tasks(conv, conv->batch * conv->groups * job.input_blocks, job.input_block,
                              input_grad_task, &job, scratch);
}

ct_status cti_patches_weight_grad(const cti_conv *conv) {
    patch_job job;
    int64_t scratch = plan_job(&job, conv, CTI_CONV_WEIGHT_GRAD);
    return cti_sum_over_boxes(conv, job.boxes.count, conv->groups * job.input_blocks,
                              cti_max(job.input_block, conv->outputs / 2), weight_grad_task, &job,
                              scratch);
}
