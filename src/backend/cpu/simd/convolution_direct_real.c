/* The direct forward pass and input gradient. Both gather: a pixel of the target sums over taps and
 * over the source's channels, with the target's channels in the lanes.
 *
 * A task takes a box of the target and interleaves the window of the source that it reads. Pixels
 * that use the same taps are the rows of one matrix product. That leaves out the padding, and the
 * taps that a stride skips in the gradient. */
#include "backend/cpu/simd/convolution.h"

#include "base/error.h"
#include "base/memory.h"

enum {
    BOX_PIXELS = 2048 / REAL_BYTES,
    MIN_BOX_PIXELS = 48,
    BLOCK_TERMS = 576, /* of a sum, added up in registers */
    MAX_SOURCE_BLOCK = 128,
    MAX_TARGET_BLOCK = 128,
    MAX_BOXES_THAT_PACK = 2, /* with more, the weights are packed once for all */
};

enum { AHEAD_SOURCE, AHEAD_WEIGHTS, AHEAD_TARGET };

/* A depthwise convolution counts as one group, whose channels do not mix. */
typedef struct gather_job {
    const cti_conv *conv;
    bool backward, depthwise;
    planes source, target;
    int64_t groups, sources, targets;
    int64_t source_weight_stride, target_weight_stride;
    int64_t source_block;
    int64_t source_blocks, target_blocks, panels;
    int64_t pixel_stride; /* in the window */
    cti_boxes boxes;
    int64_t sums_size, panel_size;
    int64_t open_panels; /* whose sums a task holds at once */
    real *packed;        /* [group][panel][source block], or NULL if each task packs for itself */
} gather_job;

/* Positions along one axis of the target that use the same taps. */
typedef struct tap_run {
    int64_t first, count;
    int64_t first_tap, taps;
    int64_t source; /* of the first position's first tap */
} tap_run;

typedef struct axis_runs {
    int64_t target_step, source_step;  /* from one position of a run to the next */
    int64_t tap_step, tap_source_step; /* from one of its taps to the next */
    int64_t count;
    tap_run runs[BOX_PIXELS];
} axis_runs;

/* The source position that a tap reads, or a negative number for none. */
static inline int64_t source_of(const cti_conv_axis *axis, bool backward, int64_t position,
                                int64_t tap) {
    if (!backward) {
        int64_t source = cti_conv_source(axis, position, tap);
        return source < axis->input ? source : -1;
    }
    int64_t source = position + axis->padding - tap * axis->dilation;
    if (axis->stride > 1)
        source = source % axis->stride == 0 ? source / axis->stride : -1;
    return source < axis->output ? source : -1;
}

static void add_position(axis_runs *runs, const cti_conv_axis *axis, bool backward,
                         int64_t position) {
    tap_run run = {.first = position, .count = 1};
    for (int64_t tap = 0; tap < axis->taps; tap++) {
        int64_t source = source_of(axis, backward, position, tap);
        if (source < 0)
            continue;
        if (run.taps++ == 0) {
            run.first_tap = tap;
            run.source = source;
        } else if (run.taps == 2) {
            runs->tap_step = tap - run.first_tap;
            runs->tap_source_step = source - run.source;
        }
    }
    if (runs->count > 0) {
        tap_run *last = &runs->runs[runs->count - 1];
        if (last->first_tap == run.first_tap && last->taps == run.taps &&
            last->first + last->count * runs->target_step == position) {
            last->count++;
            return;
        }
    }
    runs->runs[runs->count++] = run;
}

static void find_runs(axis_runs *runs, const cti_conv_axis *axis, bool backward, cti_range target) {
    runs->target_step = backward ? axis->stride : 1;
    runs->source_step = backward ? 1 : axis->stride;
    runs->tap_step = runs->tap_source_step = runs->count = 0;
    for (int64_t phase = 0; phase < cti_min(runs->target_step, target.count); phase++)
        for (int64_t i = phase; i < target.count; i += runs->target_step)
            add_position(runs, axis, backward, target.first + i);
}

/* The source positions that a range of the target reads. */
static cti_range sources_of(const cti_conv_axis *axis, bool backward, cti_range target) {
    if (!backward)
        return cti_conv_inputs_of(axis, target);
    int64_t start = target.first + axis->padding, spread = (axis->taps - 1) * axis->dilation;
    int64_t first = cti_ceil_div(cti_max(0, start - spread), axis->stride);
    int64_t last = cti_min(axis->output - 1, (start + target.count - 1) / axis->stride);
    return first <= last ? (cti_range){first, last + 1 - first} : (cti_range){0, 0};
}

/* The most source positions that `count` adjacent target positions can span. */
static int64_t longest_window(const cti_conv_axis *axis, bool backward, int64_t count) {
    int64_t spread = (axis->taps - 1) * axis->dilation;
    return backward ? cti_min(axis->output, (count - 1 + spread) / axis->stride + 1)
                    : cti_conv_inputs_spanned(axis, count);
}

/* Rows that are nearly whole are taken whole, since they then copy as one run. */
static bool takes_whole_rows(const gather_job *job) {
    return job->boxes.x_parts == 1;
}

static cti_box window_of(const gather_job *job, cti_box box) {
    return (cti_box){box.images, sources_of(&job->conv->y, job->backward, box.y),
                     takes_whole_rows(job) ? (cti_range){0, job->source.width}
                                           : sources_of(&job->conv->x, job->backward, box.x)};
}

/* A box's pixels, in the order of their pairs of runs. */
typedef struct box_plan {
    cti_box box, window;
    axis_runs y, x;
    int64_t window_rows[BOX_PIXELS], sum_rows[BOX_PIXELS];
    int64_t tiles; /* in one panel, at least */
    lookahead ahead[LOOKAHEADS];
} box_plan;

static int64_t list_pixels(box_plan *plan, const gather_job *job, const tap_run *y,
                           const tap_run *x, int64_t row) {
    const cti_box *box = &plan->box, *window = &plan->window;
    bool reads = y->taps > 0 && x->taps > 0;
    for (int64_t image = 0; image < box->images.count; image++)
        for (int64_t i = 0; i < y->count; i++) {
            int64_t source_y = reads ? y->source + i * plan->y.source_step - window->y.first : 0;
            int64_t target_y = y->first + i * plan->y.target_step - box->y.first;
            int64_t source = (image * window->y.count + source_y) * window->x.count + x->source -
                             window->x.first;
            int64_t target =
                (image * box->y.count + target_y) * box->x.count + x->first - box->x.first;
            for (int64_t j = 0; j < x->count; j++, row++) {
                plan->window_rows[row] =
                    reads ? (source + j * plan->x.source_step) * job->pixel_stride : 0;
                plan->sum_rows[row] = (target + j * plan->x.target_step) * TILE_COLUMNS;
            }
        }
    return row;
}

static void plan_box(box_plan *plan, const gather_job *job, cti_box box) {
    plan->box = box;
    find_runs(&plan->y, &job->conv->y, job->backward, plan->box.y);
    find_runs(&plan->x, &job->conv->x, job->backward, plan->box.x);
    plan->window = window_of(job, plan->box);
    plan->tiles = cti_ceil_div(cti_box_pixels(&plan->box), TILE_ROWS);
    memset(plan->ahead, 0, sizeof plan->ahead);
    int64_t row = 0;
    for (int64_t i = 0; i < plan->y.count; i++)
        for (int64_t j = 0; j < plan->x.count; j++)
            row = list_pixels(plan, job, &plan->y.runs[i], &plan->x.runs[j], row);
}

static const real *weights_at(const gather_job *job, int64_t group, cti_range sources,
                              cti_range targets) {
    return (const real *)job->conv->weight +
           group * job->sources * job->targets * cti_conv_taps(job->conv) +
           sources.first * job->source_weight_stride + targets.first * job->target_weight_stride;
}

static void look_at_weights(box_plan *plan, const gather_job *job, int64_t group, int64_t panel,
                            int64_t block) {
    cti_range sources = block_at(job->sources, job->source_block, block);
    cti_range targets = block_at(job->targets, TILE_COLUMNS, panel);
    int64_t taps = cti_conv_taps(job->conv);
    bool by_sources = job->backward && !job->depthwise;
    plan->ahead[AHEAD_WEIGHTS] =
        (lookahead){.data = weights_at(job, group, sources, targets),
                    .sheets = 1,
                    .runs = by_sources ? sources.count : targets.count,
                    .run_stride = job->conv->inputs * taps,
                    .length = (by_sources ? targets.count : sources.count) * taps};
    pace_lookahead(&plan->ahead[AHEAD_WEIGHTS], plan->tiles);
}

/* Into [tap][source channel][target channel] order. */
static void pack_weights(real *panel, const gather_job *job, int64_t group, cti_range sources,
                         cti_range targets) {
    int64_t taps = cti_conv_taps(job->conv);
    const real *weight = weights_at(job, group, sources, targets);
    if (taps == 1) {
        cti_pack_columns(panel, weight, job->source_weight_stride, job->target_weight_stride,
                         sources.count, targets.count);
        return;
    }
    for (int64_t source = 0; source < sources.count; source++)
        cti_transpose_padded(panel + source * TILE_COLUMNS, sources.count * TILE_COLUMNS,
                             weight + source * job->source_weight_stride, job->target_weight_stride,
                             targets.count, taps);
}

static void pack_task(void *context, int64_t task, int worker) {
    (void)worker;
    const gather_job *job = context;
    int64_t panel = task / job->source_blocks;
    pack_weights(job->packed + task * job->panel_size, job, panel / job->panels,
                 block_at(job->sources, job->source_block, task % job->source_blocks),
                 block_at(job->targets, TILE_COLUMNS, panel % job->panels));
}

/* `start` has what the pixels share. */
static void sum_pixels(const box_plan *plan, const gather_job *job, const tile_sum *start,
                       int64_t sources, int64_t columns) {
    int64_t tap_stride = sources * TILE_COLUMNS, tap_row_stride = job->conv->x.taps * tap_stride;
    int64_t row = 0;
    for (const tap_run *y = plan->y.runs; y < plan->y.runs + plan->y.count; y++)
        for (const tap_run *x = plan->x.runs; x < plan->x.runs + plan->x.count; x++) {
            tile_sum sum = *start;
            sum.b += y->first_tap * tap_row_stride + x->first_tap * tap_stride;
            sum.a_rows = plan->window_rows + row;
            sum.c_rows = plan->sum_rows + row;
            sum.loops[0] = (tile_loop){
                y->taps, plan->y.tap_source_step * plan->window.x.count * job->pixel_stride,
                plan->y.tap_step * tap_row_stride};
            sum.loops[1] = (tile_loop){x->taps, plan->x.tap_source_step * job->pixel_stride,
                                       plan->x.tap_step * tap_stride};
            sum.loops[2] = (tile_loop){sources, 1, TILE_COLUMNS};
            int64_t rows = plan->box.images.count * y->count * x->count;
            cti_sum_tiles(&sum, rows, columns);
            row += rows;
        }
}

/* One panel of the target's channels, over one block of the source's. */
static void sum_panel(box_plan *plan, const gather_job *job, int64_t group, int64_t panel,
                      int64_t block, const real *window, real *sums, real *weights) {
    cti_range sources = block_at(job->sources, job->source_block, block);
    cti_range targets = block_at(job->targets, TILE_COLUMNS, panel);
    int64_t channel = group * job->targets + targets.first;
    if (job->packed)
        weights = job->packed +
                  ((group * job->panels + panel) * job->source_blocks + block) * job->panel_size;
    else
        pack_weights(weights, job, group, sources, targets);
    bool last = block == job->source_blocks - 1;
    if (last)
        look_at_planes(&plan->ahead[AHEAD_TARGET], &job->target,
                       (cti_range){channel, targets.count}, &plan->box, plan->tiles);
    real bias[TILE_COLUMNS] = {0};
    if (job->conv->bias)
        memcpy(bias, (const real *)job->conv->bias + channel, (size_t)targets.count * sizeof(real));
    tile_sum start = {.a = window,
                      .b = weights,
                      .c = sums,
                      .accumulate = block > 0,
                      .bias = bias,
                      .ahead = plan->ahead,
                      .lanewise = job->depthwise};
    sum_pixels(plan, job, &start, sources.count, targets.count);
    if (last)
        cti_deinterleave(&job->target, (cti_range){channel, targets.count}, &plan->box, sums,
                         TILE_COLUMNS);
}

/* A task interleaves one window for each block of the source's channels. In a depthwise
 * convolution those are the channels of its panels. */
typedef struct task_place {
    int64_t box, group;
    cti_range panels;
    int64_t windows;
} task_place;

static task_place place_of(const gather_job *job, int64_t task) {
    int64_t outer = task / job->target_blocks;
    cti_range panels = cti_range_part(job->panels, job->target_blocks, task % job->target_blocks);
    return (task_place){outer / job->groups, outer % job->groups, panels,
                        job->depthwise ? panels.count : job->source_blocks};
}

static cti_range window_channels(const gather_job *job, const task_place *place, int64_t window) {
    if (job->depthwise)
        return block_at(job->targets, TILE_COLUMNS, place->panels.first + window);
    cti_range channels = block_at(job->sources, job->source_block, window);
    return (cti_range){place->group * job->sources + channels.first, channels.count};
}

/* After a task's last window, its worker most likely goes on to the next task. */
static void look_at_next_window(box_plan *plan, const gather_job *job, int64_t task, int64_t window,
                                int64_t steps) {
    task_place place = place_of(job, task);
    if (++window == place.windows) {
        place = place_of(job, task + 1);
        window = 0;
    }
    if (place.box == job->boxes.count)
        return;
    cti_box next = window_of(job, cti_box_at(&job->boxes, place.box));
    look_at_planes(&plan->ahead[AHEAD_SOURCE], &job->source, window_channels(job, &place, window),
                   &next, steps);
}

static void gather_task(const void *context, cti_share share, real *scratch) {
    const gather_job *job = context;
    real *weights = scratch, *sums = weights + job->panel_size,
         *window = sums + job->open_panels * job->sums_size;
    task_place place = place_of(job, share.bundle);
    cti_box box = cti_share_of_box(share, cti_box_at(&job->boxes, place.box));
    if (cti_box_pixels(&box) == 0)
        return;
    box_plan plan;
    plan_box(&plan, job, box);
    for (int64_t index = 0; index < place.windows; index++) {
        int64_t block = job->depthwise ? 0 : index;
        cti_range panels =
            job->depthwise ? (cti_range){place.panels.first + index, 1} : place.panels;
        cti_interleave(window, job->pixel_stride, &job->source, window_channels(job, &place, index),
                       &plan.window);
        look_at_next_window(&plan, job, share.bundle, index, panels.count * plan.tiles);
        for (int64_t i = 0; i < panels.count; i++) {
            int64_t next_block = block + (i + 1) / panels.count;
            if (!job->packed && next_block < job->source_blocks)
                look_at_weights(&plan, job, place.group, panels.first + (i + 1) % panels.count,
                                next_block);
            sum_panel(&plan, job, place.group, panels.first + i, block, window,
                      sums + i % job->open_panels * job->sums_size, weights);
        }
    }
}

/* Only the blocks of the source's channels affect the order of additions. */
static void choose_tasks(gather_job *job, int workers) {
    int64_t wanted = cti_conv_wanted_bundles(job->conv, workers), pixels = BOX_PIXELS;
    int64_t shortest = job->depthwise ? 1 : cti_ceil_div(MAX_TARGET_BLOCK / 4, TILE_COLUMNS);
    int64_t most_blocks = cti_max(1, job->panels / shortest);
    do {
        job->boxes =
            cti_cut_into_boxes(job->conv->batch, job->target.height, job->target.width, pixels);
        pixels /= 2;
    } while (job->boxes.count * job->groups * most_blocks < wanted && pixels >= MIN_BOX_PIXELS);
    int64_t fewest_blocks =
        job->source_blocks > 1 ? cti_ceil_div(job->targets, MAX_TARGET_BLOCK) : 1;
    job->target_blocks = cti_max(
        fewest_blocks, cti_min(most_blocks, cti_ceil_div(wanted, job->boxes.count * job->groups)));
}

static ct_status gather(const cti_conv *conv, bool backward) {
    int64_t taps = cti_conv_taps(conv);
    bool depthwise = cti_conv_is_depthwise(conv);
    gather_job job = {
        .conv = conv,
        .backward = backward,
        .depthwise = depthwise,
        .source = backward ? output_planes(conv) : input_planes(conv),
        .target = backward ? input_planes(conv) : output_planes(conv),
        .groups = depthwise ? 1 : conv->groups,
        .sources = backward ? conv->outputs : conv->inputs,
        .targets = depthwise  ? conv->groups
                   : backward ? conv->inputs
                              : conv->outputs,
        .source_weight_stride = backward ? conv->inputs * taps : taps,
        .target_weight_stride = backward ? taps : conv->inputs * taps,
    };
    int64_t longest =
        cti_max(VEC_LANES, cti_min(MAX_SOURCE_BLOCK, BLOCK_TERMS / taps / VEC_LANES * VEC_LANES));
    job.source_blocks = cti_ceil_div(job.sources, longest);
    job.source_block = job.source_blocks == 1
                           ? job.sources
                           : cti_round_up(cti_ceil_div(job.sources, job.source_blocks), VEC_LANES);
    job.pixel_stride = depthwise                 ? TILE_COLUMNS
                       : job.sources < VEC_LANES ? job.sources
                                                 : cti_round_up(job.source_block, VEC_LANES);
    job.panels = cti_ceil_div(job.targets, TILE_COLUMNS);
    choose_tasks(&job, cti_conv_workers(conv));

    cti_box largest = cti_box_at(&job.boxes, 0);
    job.panel_size = taps * job.source_block * TILE_COLUMNS;
    job.sums_size = cti_box_pixels(&largest) * TILE_COLUMNS;
    int64_t window_size =
        VEC_LANES + largest.images.count * longest_window(&conv->y, backward, largest.y.count) *
                        (takes_whole_rows(&job)
                             ? job.source.width
                             : longest_window(&conv->x, backward, largest.x.count)) *
                        job.pixel_stride;
    int64_t panels = job.groups * job.panels * job.source_blocks;
    size_t packed_bytes = (size_t)(panels * job.panel_size) * sizeof(real);
    if (job.boxes.count > MAX_BOXES_THAT_PACK) {
        job.packed = cti_alloc(packed_bytes);
        if (!job.packed)
            return cti_failed();
        cti_parallel(cti_workers_for(0.05 * (double)packed_bytes), panels, pack_task, &job);
    }
    job.open_panels = job.source_blocks > 1 ? cti_ceil_div(job.panels, job.target_blocks) : 1;
    ct_status status = cti_run_conv_tasks(
        conv, job.boxes.count * job.groups * job.target_blocks, cti_box_most_tasks(&job.boxes),
        gather_task, &job, job.panel_size + window_size + job.open_panels * job.sums_size);
    cti_free(job.packed, packed_bytes);
    return status;
}

ct_status cti_direct_forward(const cti_conv *conv) {
    return gather(conv, false);
}

ct_status cti_direct_input_grad(const cti_conv *conv) {
    return gather(conv, true);
}
