/* What the convolutions' vector code shares. */
#ifndef COTAN_BACKEND_CPU_SIMD_CONVOLUTION_H
#define COTAN_BACKEND_CPU_SIMD_CONVOLUTION_H

#include "backend/cpu/convolution.h"
#include "backend/cpu/simd/gemm.h"

enum { LOOKAHEADS = 3 };

typedef struct tile_loop {
    int64_t count, a_step, b_step;
} tile_loop;

/* A matrix product whose rows lie anywhere, and whose k is a nest of three loops, the innermost
 * last. The rows of b and c are whole vectors. */
typedef struct tile_sum {
    const real *a, *b;
    real *c;
    const int64_t *a_rows, *c_rows; /* offsets */
    tile_loop loops[3];
    bool accumulate;
    const real *bias; /* NULL, or a row to add if it does not accumulate */
    lookahead *ahead; /* LOOKAHEADS of them, which take a step before each tile */
    bool lanewise;    /* a has an element for each column, as in a depthwise convolution */
} tile_sum;

/* `columns` is at most TILE_COLUMNS. It may rewrite `sum` into an equal one. */
#define cti_sum_tiles CTI_PER_REAL(cti_sum_tiles)
void cti_sum_tiles(tile_sum *sum, int64_t rows, int64_t columns);

/* Row-major [batch, channels, height, width]. */
typedef struct planes {
    real *data;
    int64_t channels, height, width;
} planes;

static inline planes input_planes(const cti_conv *conv) {
    return (planes){conv->input, conv->groups * conv->inputs, conv->y.input, conv->x.input};
}

static inline planes output_planes(const cti_conv *conv) {
    return (planes){conv->output, conv->groups * conv->outputs, conv->y.output, conv->x.output};
}

static inline real *pixel_at(const planes *p, int64_t image, int64_t channel, int64_t y,
                             int64_t x) {
    return p->data + ((image * p->channels + channel) * p->height + y) * p->width + x;
}

/* Starts to fetch some channels of a window. */
static inline void look_at_planes(lookahead *ahead, const planes *p, cti_range channels,
                                  const cti_box *window, int64_t steps) {
    if (cti_box_pixels(window) == 0)
        return;
    int64_t plane = p->height * p->width;
    *ahead = (lookahead){
        .data = pixel_at(p, window->images.first, channels.first, window->y.first, window->x.first),
        .sheets = window->images.count,
        .sheet_stride = p->channels * plane,
        .runs = channels.count,
        .run_stride = plane,
        .length = (window->y.count - 1) * p->width + window->x.count};
    pace_lookahead(ahead, steps);
}

/* Copies some channels of a window into [image][y][x][channel] order, with `pixel_stride` between
 * pixels. The last vector of each is filled up with zeros. */
#define cti_interleave CTI_PER_REAL(cti_interleave)
void cti_interleave(real *to, int64_t pixel_stride, const planes *from, cti_range channels,
                    const cti_box *window);

/* The other way round. */
#define cti_deinterleave CTI_PER_REAL(cti_deinterleave)
void cti_deinterleave(const planes *to, cti_range channels, const cti_box *window, const real *from,
                      int64_t pixel_stride);

/* Block number `index` of `size` values that are cut into blocks of `length`. */
static inline cti_range block_at(int64_t size, int64_t length, int64_t index) {
    return (cti_range){index * length, cti_min(length, size - index * length)};
}

/* How many workers a pass is worth. */
#define cti_conv_workers CTI_PER_REAL(cti_conv_workers)
int cti_conv_workers(const cti_conv *conv);

/* How many bundles of tasks they should get, where the split does not affect the bits. */
#define cti_conv_wanted_bundles CTI_PER_REAL(cti_conv_wanted_bundles)
int64_t cti_conv_wanted_bundles(const cti_conv *conv, int workers);

/* Some tasks of a pass. `result` is where a weight gradient's tasks put their slice's sums. */
typedef void conv_task_fn(const void *job, cti_share share, real *scratch);
typedef void slice_task_fn(const void *job, cti_share share, cti_range boxes, real *result,
                           real *scratch);

/* Runs bundles of up to `most` tasks, with `scratch` elements for each worker. */
#define cti_run_conv_tasks CTI_PER_REAL(cti_run_conv_tasks)
ct_status cti_run_conv_tasks(const cti_conv *conv, int64_t bundles, int64_t most, conv_task_fn *run,
                             const void *job, int64_t scratch);

/* Cuts the boxes into slices by shape alone, runs the bundles on each, and adds up the slices'
 * weight gradients. `bundles` must depend only on shapes too. */
#define cti_sum_over_boxes CTI_PER_REAL(cti_sum_over_boxes)
ct_status cti_sum_over_boxes(const cti_conv *conv, int64_t boxes, int64_t bundles, int64_t most,
                             slice_task_fn *run, const void *job, int64_t scratch);

#define cti_direct_forward CTI_PER_REAL(cti_direct_forward)
#define cti_direct_input_grad CTI_PER_REAL(cti_direct_input_grad)
#define cti_direct_weight_grad CTI_PER_REAL(cti_direct_weight_grad)
#define cti_patches_forward CTI_PER_REAL(cti_patches_forward)
#define cti_patches_input_grad CTI_PER_REAL(cti_patches_input_grad)
#define cti_patches_weight_grad CTI_PER_REAL(cti_patches_weight_grad)
cti_conv_fn cti_direct_forward, cti_direct_input_grad, cti_direct_weight_grad;
cti_conv_fn cti_patches_forward, cti_patches_input_grad, cti_patches_weight_grad;

#endif
