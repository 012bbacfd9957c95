/* The direct weight gradient. For each tap it is a matrix product over the pixels that the tap
 * reaches: the rows are input channels, read in place, and the lanes are output channels. */
#include "backend/cpu/simd/convolution.h"

enum {
    BOX_PIXELS = 1024 / REAL_BYTES,
    MAX_INPUT_BLOCK = 384,
    BLOCK_ROWS = 1152, /* input channels times taps */
};

enum { AHEAD_INPUT, AHEAD_GRAD, AHEAD_RESULT };

typedef struct weight_job {
    const cti_conv *conv;
    planes input, grad;
    cti_boxes boxes;
    int64_t input_block, input_blocks, panels;
    int64_t grad_size, sums_size;
} weight_job;

/* The loops over the pixels of a box that a tap reaches. They walk a window of the input whose
 * pixels are `pixel_stride` apart, and the box's interleaved gradient, from the offsets given. */
typedef struct tap_walk {
    int64_t a, b;
    tile_loop loops[3];
} tap_walk;

static inline tap_walk walk_tap(const cti_conv *conv, const cti_box *box, int64_t tap_y,
                                int64_t tap_x, const cti_box *window, int64_t pixel_stride,
                                int64_t image_stride) {
    cti_range y = cti_conv_reach(&conv->y, tap_y, box->y),
              x = cti_conv_reach(&conv->x, tap_x, box->x);
    if (y.count == 0 || x.count == 0)
        return (tap_walk){0};
    int64_t a_row = window->x.count * pixel_stride, b_row = box->x.count * TILE_COLUMNS;
    return (tap_walk){
        .a = (cti_conv_source(&conv->y, y.first, tap_y) - window->y.first) * a_row +
             (cti_conv_source(&conv->x, x.first, tap_x) - window->x.first) * pixel_stride,
        .b = (y.first - box->y.first) * b_row + (x.first - box->x.first) * TILE_COLUMNS,
        .loops = {{box->images.count, image_stride, box->y.count * b_row},
                  {y.count, conv->y.stride * a_row, b_row},
                  {x.count, conv->x.stride * pixel_stride, TILE_COLUMNS}}};
}

static cti_box window_of(const cti_conv *conv, const cti_box *box) {
    return (cti_box){box->images, cti_conv_inputs_of(&conv->y, box->y),
                     cti_conv_inputs_of(&conv->x, box->x)};
}

/* Adds one box to `sums`, which is [input channel][tap][output channel]. */
static void sum_box(const weight_job *job, const cti_box *box, cti_range inputs, int64_t columns,
                    const real *grad, real *sums, bool accumulate, lookahead *ahead) {
    const cti_conv *conv = job->conv;
    int64_t plane = job->input.height * job->input.width,
            row_stride = cti_conv_taps(conv) * TILE_COLUMNS;
    cti_box whole = {.y = {0, job->input.height}, .x = {0, job->input.width}};
    cti_box window = window_of(conv, box);
    int64_t a_rows[TILE_ROWS], c_rows[TILE_ROWS];
    for (int64_t row = 0; row < TILE_ROWS; row++) {
        a_rows[row] = row * plane;
        c_rows[row] = row * row_stride;
    }
    for (int64_t row = 0, rows; row < inputs.count; row += rows) {
        rows = next_tile_rows(inputs.count - row);
        const real *input = pixel_at(&job->input, box->images.first, inputs.first + row, 0, 0);
        real *c = sums + row * row_stride;
        cti_range next = {inputs.first + row + rows, cti_min(TILE_ROWS, inputs.count - row - rows)};
        if (next.count > 0)
            look_at_planes(&ahead[AHEAD_INPUT], &job->input, next, &window, cti_conv_taps(conv));
        for (int64_t tap_y = 0; tap_y < conv->y.taps; tap_y++)
            for (int64_t tap_x = 0; tap_x < conv->x.taps; tap_x++, c += TILE_COLUMNS) {
                tap_walk walk =
                    walk_tap(conv, box, tap_y, tap_x, &whole, 1, job->input.channels * plane);
                tile_sum sum = {.a = input + walk.a,
                                .b = grad + walk.b,
                                .c = c,
                                .a_rows = a_rows,
                                .c_rows = c_rows,
                                .loops = {walk.loops[0], walk.loops[1], walk.loops[2]},
                                .accumulate = accumulate,
                                .ahead = ahead};
                cti_sum_tiles(&sum, rows, columns);
            }
    }
}

static void weight_task(const void *context, cti_share share, cti_range boxes, real *result,
                        real *scratch) {
    const weight_job *job = context;
    const cti_conv *conv = job->conv;
    real *grad = scratch, *sums = scratch + job->grad_size;
    int64_t task = share.bundle;
    int64_t group = task / job->panels / job->input_blocks, taps = cti_conv_taps(conv);
    cti_range inputs =
        block_at(conv->inputs, job->input_block, task / job->panels % job->input_blocks);
    inputs = cti_share_of(share, inputs, TILE_ROWS);
    if (inputs.count == 0)
        return;
    cti_range outputs = block_at(conv->outputs, TILE_COLUMNS, task % job->panels);
    outputs.first += group * conv->outputs;
    result += (outputs.first * conv->inputs + inputs.first) * taps;
    inputs.first += group * conv->inputs;
    lookahead ahead[LOOKAHEADS] = {0};
    int64_t tiles = cti_ceil_div(inputs.count, TILE_ROWS) * taps;
    for (int64_t i = 0; i < boxes.count; i++) {
        cti_box box = cti_box_at(&job->boxes, boxes.first + i);
        cti_interleave(grad, TILE_COLUMNS, &job->grad, outputs, &box);
        if (i + 1 < boxes.count) {
            cti_box next = cti_box_at(&job->boxes, boxes.first + i + 1);
            look_at_planes(&ahead[AHEAD_GRAD], &job->grad, outputs, &next, tiles);
        } else {
            ahead[AHEAD_RESULT] = (lookahead){.data = result,
                                              .sheets = 1,
                                              .runs = outputs.count,
                                              .run_stride = conv->inputs * taps,
                                              .length = inputs.count * taps};
            pace_lookahead(&ahead[AHEAD_RESULT], tiles);
        }
        sum_box(job, &box, inputs, outputs.count, grad, sums, i > 0, ahead);
    }
    cti_transpose(result, conv->inputs * taps, sums, TILE_COLUMNS, inputs.count * taps,
                  outputs.count);
}

/* Four sums take turns, since each addition waits for the one before. */
static void add_lane_products(real *to, const real *input, const real *grad, const tap_walk *walk,
                              int64_t columns) {
    const tile_loop *loops = walk->loops;
    for (int64_t column = 0; column < columns; column += VEC_LANES) {
        vec sums[4] = {0};
        for (int64_t image = 0; image < loops[0].count; image++)
            for (int64_t y = 0; y < loops[1].count; y++) {
                const real *a =
                    input + walk->a + image * loops[0].a_step + y * loops[1].a_step + column;
                const real *b =
                    grad + walk->b + image * loops[0].b_step + y * loops[1].b_step + column;
                int64_t x = 0, a_step = loops[2].a_step;
                for (; x + 4 <= loops[2].count; x += 4)
                    VEC_UNROLL for (int i = 0; i < 4; i++) {
                        sums[i] = vec_fma(vec_load(a + (x + i) * a_step),
                                          vec_load(b + (x + i) * TILE_COLUMNS), sums[i]);
                    }
                VEC_UNROLL for (int i = 0; i < 3; i++) {
                    if (x + i < loops[2].count)
                        sums[i] = vec_fma(vec_load(a + (x + i) * a_step),
                                          vec_load(b + (x + i) * TILE_COLUMNS), sums[i]);
                }
            }
        vec_store(to + column, vec_load(to + column) + ((sums[0] + sums[1]) + (sums[2] + sums[3])));
    }
}

static void depthwise_task(const void *context, cti_share share, cti_range boxes, real *result,
                           real *scratch) {
    const weight_job *job = context;
    const cti_conv *conv = job->conv;
    real *grad = scratch, *sums = grad + job->grad_size, *input = sums + job->sums_size;
    cti_range channels =
        cti_share_of(share, block_at(conv->groups, TILE_COLUMNS, share.bundle), VEC_LANES);
    if (channels.count == 0)
        return;
    int64_t taps = cti_conv_taps(conv);
    memset(sums, 0, (size_t)job->sums_size * sizeof(real));
    for (int64_t i = 0; i < boxes.count; i++) {
        cti_box box = cti_box_at(&job->boxes, boxes.first + i);
        cti_box window = window_of(conv, &box);
        cti_interleave(grad, TILE_COLUMNS, &job->grad, channels, &box);
        cti_interleave(input, TILE_COLUMNS, &job->input, channels, &window);
        for (int64_t tap_y = 0; tap_y < conv->y.taps; tap_y++)
            for (int64_t tap_x = 0; tap_x < conv->x.taps; tap_x++) {
                tap_walk walk = walk_tap(conv, &box, tap_y, tap_x, &window, TILE_COLUMNS,
                                         window.y.count * window.x.count * TILE_COLUMNS);
                add_lane_products(sums + (tap_y * conv->x.taps + tap_x) * TILE_COLUMNS, input, grad,
                                  &walk, channels.count);
            }
    }
    cti_transpose(result + channels.first * taps, taps, sums, TILE_COLUMNS, taps, channels.count);
}

ct_status cti_direct_weight_grad(const cti_conv *conv) {
    int64_t taps = cti_conv_taps(conv);
    weight_job job = {
        .conv = conv,
        .input = input_planes(conv),
        .grad = output_planes(conv),
        .boxes = cti_cut_into_boxes(conv->batch, conv->y.output, conv->x.output, BOX_PIXELS),
        .panels = cti_ceil_div(conv->outputs, TILE_COLUMNS)};
    int64_t longest = cti_max(TILE_ROWS, cti_min(MAX_INPUT_BLOCK, BLOCK_ROWS / taps));
    job.input_block =
        cti_min(conv->inputs, cti_round_up(cti_even_block(conv->inputs, longest), TILE_ROWS));
    job.input_blocks = cti_ceil_div(conv->inputs, job.input_block);
    cti_box largest = cti_box_at(&job.boxes, 0);
    job.grad_size = cti_box_pixels(&largest) * TILE_COLUMNS;
    job.sums_size = job.input_block * taps * TILE_COLUMNS;
    if (!cti_conv_is_depthwise(conv))
        return cti_sum_over_boxes(conv, job.boxes.count,
                                  conv->groups * job.input_blocks * job.panels, job.input_block,
                                  weight_task, &job, job.grad_size + job.sums_size);
    int64_t window = largest.images.count * cti_conv_inputs_spanned(&conv->y, largest.y.count) *
                     cti_conv_inputs_spanned(&conv->x, largest.x.count);
    return cti_sum_over_boxes(conv, job.boxes.count, cti_ceil_div(conv->groups, TILE_COLUMNS),
                              cti_ceil_div(cti_min(conv->groups, TILE_COLUMNS), VEC_LANES),
                              depthwise_task, &job,
                              job.grad_size + job.sums_size + window * TILE_COLUMNS);
}
