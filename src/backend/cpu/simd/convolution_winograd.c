/* Winograd's F(2x2, 3x3), in float32: 16 multiplications for a tile of 2 by 2 results, not 36.
 *
 * Along one axis, four inputs d and three weights g become four points each:
 *     v = (d0 - d2, d1 + d2, d2 - d1, d3 - d1)
 *     u = (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
 * and with m = u v, the two results are m0 + m1 + m2 and m1 - m2 + m3. Over many channels, each of
 * the 16 points of a tile is a matrix product. The weight gradient runs the last step and the
 * weights' transform backwards. Larger tiles would save more, but round several times worse.
 *
 * Channels lie in the lanes throughout. A task takes one block of the target's channels. */
#include "backend/cpu/simd/convolution.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/platform.h"

enum {
    SIDE = 4,
    POINTS = SIDE * SIDE,
    TAPS = 9,
    BLOCK = 64, /* channels */
    MAX_BOX_TILES = 256,
    MIN_BOX_TILES = 24,
    CACHE_BYTES_PER_TILE = 8 << 10,
    GROUP_TILES = 4 * TILE_ROWS, /* go through the transforms together */
    WEIGHT_BOX_TILES = 64,
    MAX_BOXES_THAT_PACK = 4, /* with more, the weights are transformed once for all */
    /* From one point's matrix to the next. The extra line spreads them over the cache's sets. */
    POINT_STRIDE = WEIGHT_BOX_TILES * BLOCK + LINE,
};

enum { AHEAD_SOURCE, AHEAD_WEIGHTS, AHEAD_TARGET };

/* For the weight gradient, the source is the input and the target is the output's gradient. */
typedef struct winograd_job {
    const cti_conv *conv;
    bool backward;
    planes source, target;
    int64_t top, left; /* padding */
    int64_t sources, targets;
    int64_t source_block, target_block; /* whole vectors, and the strides between pixels or tiles */
    int64_t source_blocks, target_blocks;
    cti_boxes boxes; /* of tiles */
    int64_t weight_point_stride, window_size, pixels_size;
    real *packed; /* [group][target block][source block], or NULL if each task transforms its own */
    atomic_bool *is_finite;
} winograd_job;

/* Where the tiles of a box lie among the interleaved pixels of the source and the target. Whatever
 * is outside the image lies in a spare pixel, before the first. */
typedef struct box_plan {
    cti_box pixels, window;
    int64_t tiles;
    int32_t reads[MAX_BOX_TILES][SIDE][SIDE], writes[MAX_BOX_TILES][2][2];
    lookahead ahead[LOOKAHEADS];
} box_plan;

/* A task's scratch memory. Points are [point][tile][channel], for one row of points or for all. */
typedef struct workspace {
    real *source_points, *target_points, *window, *pixels;
    real *weights; /* [point][source][target], or their gradient */
} workspace;

static int64_t scratch_size(const winograd_job *job) {
    return (int64_t)(SIDE + POINTS) * POINT_STRIDE + 2 * (int64_t)BLOCK + job->window_size +
           job->pixels_size + POINTS * job->weight_point_stride;
}

static workspace divide_scratch(const winograd_job *job, real *scratch) {
    workspace space = {.source_points = scratch,
                       .target_points = scratch + (int64_t)SIDE * POINT_STRIDE};
    space.window = space.target_points + (int64_t)POINTS * POINT_STRIDE + BLOCK;
    space.pixels = space.window + job->window_size + BLOCK;
    space.weights = space.pixels + job->pixels_size;
    memset(space.window - BLOCK, 0, BLOCK * sizeof(real));
    memset(space.pixels - BLOCK, 0, BLOCK * sizeof(real));
    return space;
}

static cti_range clipped(int64_t first, int64_t count, int64_t size) {
    int64_t start = cti_max(first, 0), end = cti_min(first + count, size);
    return start < end ? (cti_range){start, end - start} : (cti_range){0, 0};
}

static cti_box pixels_of(const winograd_job *job, const cti_box *box) {
    return (cti_box){box->images, clipped(2 * box->y.first, 2 * box->y.count, job->target.height),
                     clipped(2 * box->x.first, 2 * box->x.count, job->target.width)};
}

static cti_box window_of(const winograd_job *job, const cti_box *box) {
    return (cti_box){
        box->images, clipped(2 * box->y.first - job->top, 2 * box->y.count + 2, job->source.height),
        clipped(2 * box->x.first - job->left, 2 * box->x.count + 2, job->source.width)};
}

/* Sums of two stay negative if either position is outside its range. */
static inline int32_t offset_in(cti_range range, int64_t position, int64_t stride) {
    int64_t index = position - range.first;
    return index >= 0 && index < range.count ? (int32_t)(index * stride) : INT32_MIN / 2;
}

/* Lists the offsets of a square of pixels for each tile. The first square starts at (y, x). */
VEC_INLINE void list_squares(int32_t *offsets, int side, const cti_box *box, const cti_box *region,
                             int64_t y, int64_t x, int64_t stride) {
    int32_t columns[2 * MAX_BOX_TILES + 2];
    int64_t row_stride = region->x.count * stride;
    for (int64_t i = 0; i < 2 * box->x.count + side - 2; i++)
        columns[i] = offset_in(region->x, x + i, stride);
    for (int64_t image = 0; image < box->images.count; image++)
        for (int64_t down = 0; down < box->y.count; down++) {
            int32_t rows[SIDE], start = (int32_t)(image * region->y.count * row_stride);
            for (int i = 0; i < side; i++)
                rows[i] = start + offset_in(region->y, y + 2 * down + i, row_stride);
            for (int64_t across = 0; across < box->x.count; across++)
                for (int i = 0; i < side; i++)
                    for (int j = 0; j < side; j++) {
                        int32_t offset = rows[i] + columns[2 * across + j];
                        *offsets++ = offset > -BLOCK ? offset : -BLOCK;
                    }
        }
}

static void plan_box(box_plan *plan, const winograd_job *job, cti_box box) {
    int64_t y = 2 * box.y.first, x = 2 * box.x.first;
    plan->pixels = pixels_of(job, &box);
    plan->window = window_of(job, &box);
    plan->tiles = cti_box_pixels(&box);
    list_squares((int32_t *)plan->reads, SIDE, &box, &plan->window, y - job->top, x - job->left,
                 job->source_block);
    list_squares((int32_t *)plan->writes, 2, &box, &plan->pixels, y, x, job->target_block);
    memset(plan->ahead, 0, sizeof plan->ahead);
}

/* A row of points is one row of pixels plus a multiple of another. */
typedef struct row_mix {
    int first, second;
    real factor;
} row_mix;

static void transform_source(const workspace *space, const box_plan *plan, cti_range tiles, int row,
                             int64_t channels, int64_t stride) {
    static const row_mix mixes[SIDE] = {{0, 2, -1}, {1, 2, 1}, {2, 1, -1}, {3, 1, -1}};
    row_mix mix = mixes[row];
    vec factor = vec_splat(mix.factor);
    const real *window = space->window;
    real *points = space->source_points;
    for (int64_t i = tiles.first; i < tiles.first + tiles.count; i++, points += stride) {
        int64_t first[SIDE], second[SIDE];
        VEC_UNROLL for (int j = 0; j < SIDE; j++) {
            first[j] = plan->reads[i][mix.first][j];
            second[j] = plan->reads[i][mix.second][j];
        }
        real *to = points;
        for (const real *from = window; from < window + channels;
             from += VEC_LANES, to += VEC_LANES) {
            vec d[SIDE];
            VEC_UNROLL for (int j = 0; j < SIDE; j++) {
                d[j] = vec_fma(factor, vec_load(from + second[j]), vec_load(from + first[j]));
            }
            vec v[SIDE] = {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
            VEC_UNROLL for (int64_t j = 0; j < SIDE; j++) {
                vec_store(to + j * POINT_STRIDE, v[j]);
            }
        }
    }
}

static void transform_gradient(const workspace *space, const box_plan *plan, int row,
                               int64_t channels, int64_t stride) {
    static const row_mix mixes[SIDE] = {{0, 0, 0}, {0, 1, 1}, {0, 1, -1}, {1, 1, 0}};
    row_mix mix = mixes[row];
    vec factor = vec_splat(mix.factor);
    const real *pixels = space->pixels;
    real *points = space->target_points;
    for (int64_t i = 0, tiles = plan->tiles; i < tiles; i++, points += stride) {
        int64_t first[2], second[2];
        VEC_UNROLL for (int j = 0; j < 2; j++) {
            first[j] = plan->writes[i][mix.first][j];
            second[j] = plan->writes[i][mix.second][j];
        }
        real *to = points;
        for (const real *from = pixels; from < pixels + channels;
             from += VEC_LANES, to += VEC_LANES) {
            vec y[2];
            VEC_UNROLL for (int j = 0; j < 2; j++) {
                y[j] = vec_fma(factor, vec_load(from + second[j]), vec_load(from + first[j]));
            }
            vec z[SIDE] = {y[0], y[0] + y[1], y[0] - y[1], y[1]};
            VEC_UNROLL for (int64_t j = 0; j < SIDE; j++) {
                vec_store(to + j * POINT_STRIDE, z[j]);
            }
        }
    }
}

/* Adds each tile's results to `bias`, or else to what the pixels hold. */
static void add_results(const workspace *space, const box_plan *plan, cti_range tiles,
                        int64_t channels, int64_t stride, const real *bias) {
    const real *points = space->target_points;
    for (int64_t i = tiles.first; i < tiles.first + tiles.count; i++, points += stride) {
        real *to[2][2];
        const real *addends[2][2];
        VEC_UNROLL for (int j = 0; j < 4; j++) {
            to[j / 2][j % 2] = space->pixels + plan->writes[i][j / 2][j % 2];
            addends[j / 2][j % 2] = bias ? bias : to[j / 2][j % 2];
        }
        for (int64_t at = 0; at < channels; at += VEC_LANES) {
            vec rows[2][SIDE];
            VEC_UNROLL for (int64_t j = 0; j < SIDE; j++) {
                vec m[SIDE];
                VEC_UNROLL for (int64_t row = 0; row < SIDE; row++) {
                    m[row] = vec_load(points + (row * SIDE + j) * POINT_STRIDE + at);
                }
                rows[0][j] = m[0] + (m[1] + m[2]);
                rows[1][j] = (m[1] - m[2]) + m[3];
            }
            VEC_UNROLL for (int row = 0; row < 2; row++) {
                const vec *m = rows[row];
                vec_store(to[row][0] + at, m[0] + (m[1] + m[2]) + vec_load(addends[row][0] + at));
                vec_store(to[row][1] + at, (m[1] - m[2]) + m[3] + vec_load(addends[row][1] + at));
            }
        }
    }
}

VEC_INLINE void three_to_four(vec u[SIDE], vec first, vec middle, vec last) {
    vec ends = (first + last) * 0.5F;
    u[0] = first;
    u[1] = vec_fma(middle, vec_splat(0.5F), ends);
    u[2] = vec_fma(middle, vec_splat(-0.5F), ends);
    u[3] = last;
}

VEC_INLINE void four_to_three(vec g[3], vec u0, vec u1, vec u2, vec u3) {
    g[0] = vec_fma(u1 + u2, vec_splat(0.5F), u0);
    g[1] = (u1 - u2) * 0.5F;
    g[2] = vec_fma(u1 + u2, vec_splat(0.5F), u3);
}

/* A vector of filters, whose taps lie `step` apart. */
VEC_INLINE void transform_filters(real *to, int64_t point_stride, const real *taps, int64_t step) {
    vec columns[3][SIDE];
    VEC_UNROLL for (int64_t j = 0; j < 3; j++) {
        three_to_four(columns[j], vec_load(taps + j * step), vec_load(taps + (3 + j) * step),
                      vec_load(taps + (6 + j) * step));
    }
    VEC_UNROLL for (int row = 0; row < SIDE; row++) {
        vec u[SIDE];
        three_to_four(u, columns[0][row], columns[1][row], columns[2][row]);
        VEC_UNROLL for (int j = 0; j < SIDE; j++, to += point_stride) {
            vec_store(to, u[j]);
        }
    }
}

/* One block of the source's channels and one of the target's. */
typedef struct block_pair {
    int64_t group;
    cti_range sources, targets; /* within the group */
} block_pair;

static block_pair pair_at(const winograd_job *job, int64_t index) {
    int64_t outer = index / job->source_blocks;
    return (block_pair){outer / job->target_blocks,
                        block_at(job->sources, job->source_block, index % job->source_blocks),
                        block_at(job->targets, job->target_block, outer % job->target_blocks)};
}

static cti_range source_channels(const winograd_job *job, const block_pair *pair) {
    return (cti_range){pair->group * job->sources + pair->sources.first, pair->sources.count};
}

static cti_range target_channels(const winograd_job *job, const block_pair *pair) {
    return (cti_range){pair->group * job->targets + pair->targets.first, pair->targets.count};
}

static int64_t first_weight(const winograd_job *job, const block_pair *pair) {
    cti_range outputs = job->backward ? source_channels(job, pair) : target_channels(job, pair);
    cti_range inputs = job->backward ? pair->targets : pair->sources;
    return (outputs.first * job->conv->inputs + inputs.first) * TAPS;
}

/* The input's gradient is a convolution with the taps in reverse. */
static void transform_weights(real *to, const winograd_job *job, const block_pair *pair) {
    _Alignas(CTI_ALIGNMENT) real taps[VEC_LANES][TAPS][VEC_LANES];
    const real *weights = (const real *)job->conv->weight + first_weight(job, pair);
    int64_t filter = job->conv->inputs * TAPS, point_stride = job->weight_point_stride;
    for (int64_t source = 0; source < pair->sources.count; source += VEC_LANES)
        for (int64_t target = 0; target < pair->targets.count; target += VEC_LANES) {
            int64_t sources = cti_min(VEC_LANES, pair->sources.count - source);
            int64_t targets = cti_min(VEC_LANES, pair->targets.count - target);
            if (!job->backward)
                cti_transpose_padded((real *)taps, VEC_LANES,
                                     weights + target * filter + source * TAPS, filter, targets,
                                     sources * TAPS);
            for (int64_t i = 0; job->backward && i < sources; i++)
                cti_transpose_padded((real *)taps[i], VEC_LANES,
                                     weights + (source + i) * filter + target * TAPS, TAPS, targets,
                                     TAPS);
            for (int64_t i = 0; i < sources; i++)
                transform_filters(to + (source + i) * job->target_block + target, point_stride,
                                  (const real *)taps +
                                      (i * TAPS + (job->backward ? TAPS - 1 : 0)) * VEC_LANES,
                                  job->backward ? -VEC_LANES : VEC_LANES);
        }
}

static real *packed_pair(const winograd_job *job, int64_t index) {
    return job->packed + index * POINTS * job->weight_point_stride;
}

static void pack_task(void *context, int64_t task, int worker) {
    (void)worker;
    const winograd_job *job = context;
    block_pair pair = pair_at(job, task);
    transform_weights(packed_pair(job, task), job, &pair);
}

static void check_finite(const winograd_job *job, const real *values, int64_t count, int64_t stride,
                         int64_t channels) {
    ivec failed = {0};
    for (int64_t at = 0; at < channels; at += VEC_LANES)
        for (int64_t i = 0; i < count; i++)
            failed |= (ivec)(vec_load(values + i * stride + at) * 0);
    if (vec_any(vec_is_nan((vec)failed)))
        atomic_store_explicit(job->is_finite, false, memory_order_relaxed);
}

static void look_at_weights(lookahead *ahead, const winograd_job *job, const real *weights,
                            const block_pair *pair, int64_t steps) {
    *ahead = (lookahead){.data = weights + first_weight(job, pair),
                         .sheets = 1,
                         .runs = (job->backward ? pair->sources : pair->targets).count,
                         .run_stride = job->conv->inputs * TAPS,
                         .length = (job->backward ? pair->targets : pair->sources).count * TAPS};
    pace_lookahead(ahead, steps);
}

static void look_at_window(box_plan *plan, const winograd_job *job, const block_pair *pair,
                           int64_t box_index, int64_t steps) {
    cti_box box = cti_box_at(&job->boxes, box_index), window = window_of(job, &box);
    look_at_planes(&plan->ahead[AHEAD_SOURCE], &job->source, source_channels(job, pair), &window,
                   steps);
}

static void multiply_point(box_plan *plan, const cti_gemm *product) {
    for (int i = 0; i < LOOKAHEADS; i++)
        look_ahead(&plan->ahead[i]);
    cti_multiply_in_place(product);
}

static void sum_pair(const workspace *space, box_plan *plan, const winograd_job *job,
                     const block_pair *pair, const real *weights, const real *bias) {
    cti_gemm product = {.n = cti_round_up(pair->targets.count, VEC_LANES),
                        .k = pair->sources.count,
                        .a = {NULL, job->source_block, 1},
                        .b = {NULL, job->target_block, 1},
                        .c_stride = job->target_block};
    for (cti_range tiles = {0, 0}; tiles.first < plan->tiles; tiles.first += tiles.count) {
        int64_t left = plan->tiles - tiles.first;
        product.m = tiles.count = left < GROUP_TILES + TILE_ROWS ? left : GROUP_TILES;
        for (int point = 0; point < POINTS; point++) {
            if (point % SIDE == 0)
                transform_source(space, plan, tiles, point / SIDE, product.k, job->source_block);
            product.a.data = space->source_points + (int64_t)(point % SIDE) * POINT_STRIDE;
            product.b.data = weights + point * job->weight_point_stride;
            product.c = space->target_points + (int64_t)point * POINT_STRIDE;
            multiply_point(plan, &product);
        }
        add_results(space, plan, tiles, product.n, job->target_block, bias);
    }
}

/* A worker's next task most likely has the same weights, and the next box. */
static void gather_task(const void *context, cti_share share, real *scratch) {
    const winograd_job *job = context;
    workspace space = divide_scratch(job, scratch);
    int64_t box = share.bundle % job->boxes.count;
    int64_t first = share.bundle / job->boxes.count * job->source_blocks;
    cti_box tiles = cti_share_of_box(share, cti_box_at(&job->boxes, box));
    if (cti_box_pixels(&tiles) == 0)
        return;
    box_plan plan;
    plan_box(&plan, job, tiles);
    block_pair pair = pair_at(job, first);
    cti_range channels = target_channels(job, &pair);
    real bias[BLOCK] = {0};
    if (job->conv->bias)
        memcpy(bias, (const real *)job->conv->bias + channels.first,
               (size_t)channels.count * sizeof(real));
    int64_t steps = POINTS * cti_max(1, plan.tiles / GROUP_TILES);
    for (int64_t block = 0; block < job->source_blocks; block++) {
        bool last = block == job->source_blocks - 1;
        block_pair next = pair_at(job, last ? first : first + block + 1);
        cti_interleave(space.window, job->source_block, &job->source, source_channels(job, &pair),
                       &plan.window);
        look_at_window(&plan, job, &next, (box + last) % job->boxes.count, steps);
        if (last)
            look_at_planes(&plan.ahead[AHEAD_TARGET], &job->target, channels, &plan.pixels, steps);
        if (!job->packed) {
            transform_weights(space.weights, job, &pair);
            look_at_weights(&plan.ahead[AHEAD_WEIGHTS], job, job->conv->weight, &next, steps);
        }
        sum_pair(&space, &plan, job, &pair,
                 job->packed ? packed_pair(job, first + block) : space.weights,
                 block == 0 ? bias : NULL);
        pair = next;
    }
    check_finite(job, space.pixels, cti_box_pixels(&plan.pixels), job->target_block,
                 channels.count);
    cti_deinterleave(&job->target, channels, &plan.pixels, space.pixels, job->target_block);
}

/* From the gradient of the weights' points to that of the weights. */
static void write_weight_grad(real *result, const winograd_job *job, const block_pair *pair,
                              const real *points) {
    _Alignas(CTI_ALIGNMENT) real taps[VEC_LANES][TAPS][VEC_LANES];
    int64_t filter = job->conv->inputs * TAPS, point_stride = job->weight_point_stride;
    for (int64_t target = 0; target < pair->targets.count; target += VEC_LANES)
        for (int64_t source = 0; source < pair->sources.count; source += VEC_LANES) {
            int64_t sources = cti_min(VEC_LANES, pair->sources.count - source);
            for (int64_t i = 0; i < sources; i++) {
                const real *from = points + (source + i) * job->target_block + target;
                vec rows[SIDE][3];
                VEC_UNROLL for (int row = 0; row < SIDE; row++, from += SIDE * point_stride) {
                    four_to_three(rows[row], vec_load(from), vec_load(from + point_stride),
                                  vec_load(from + 2 * point_stride),
                                  vec_load(from + 3 * point_stride));
                }
                VEC_UNROLL for (int j = 0; j < 3; j++) {
                    vec g[3];
                    four_to_three(g, rows[0][j], rows[1][j], rows[2][j], rows[3][j]);
                    VEC_UNROLL for (int row = 0; row < 3; row++) {
                        vec_store(taps[i][3 * row + j], g[row]);
                    }
                }
            }
            check_finite(job, (const real *)taps, sources * TAPS, VEC_LANES, VEC_LANES);
            cti_transpose(result + target * filter + source * TAPS, filter, (const real *)taps,
                          VEC_LANES, sources * TAPS,
                          cti_min(VEC_LANES, pair->targets.count - target));
        }
}

static void weight_task(const void *context, cti_share share, cti_range boxes, real *result,
                        real *scratch) {
    const winograd_job *job = context;
    workspace space = divide_scratch(job, scratch);
    block_pair pair = pair_at(job, share.bundle);
    pair.sources = cti_share_of(share, pair.sources, VEC_LANES);
    if (pair.sources.count == 0)
        return;
    cti_range channels = target_channels(job, &pair);
    cti_gemm product = {.m = pair.sources.count,
                        .n = cti_round_up(channels.count, VEC_LANES),
                        .a = {NULL, 1, job->source_block},
                        .b = {NULL, job->target_block, 1},
                        .c_stride = job->target_block};
    for (int64_t i = 0; i < boxes.count; i++) {
        box_plan plan;
        plan_box(&plan, job, cti_box_at(&job->boxes, boxes.first + i));
        cti_interleave(space.window, job->source_block, &job->source, source_channels(job, &pair),
                       &plan.window);
        cti_interleave(space.pixels, job->target_block, &job->target, channels, &plan.pixels);
        if (i + 1 < boxes.count) {
            cti_box next = cti_box_at(&job->boxes, boxes.first + i + 1),
                    pixels = pixels_of(job, &next);
            look_at_window(&plan, job, &pair, boxes.first + i + 1, POINTS);
            look_at_planes(&plan.ahead[AHEAD_TARGET], &job->target, channels, &pixels, POINTS);
        } else {
            look_at_weights(&plan.ahead[AHEAD_WEIGHTS], job, result, &pair, POINTS);
        }
        product.k = plan.tiles;
        product.accumulate = i > 0;
        for (int point = 0; point < POINTS; point++) {
            if (point % SIDE == 0) {
                transform_source(&space, &plan, (cti_range){0, plan.tiles}, point / SIDE, product.m,
                                 job->source_block);
                transform_gradient(&space, &plan, point / SIDE, product.n, job->target_block);
            }
            product.a.data = space.source_points + (int64_t)(point % SIDE) * POINT_STRIDE;
            product.b.data = space.target_points + (int64_t)(point % SIDE) * POINT_STRIDE;
            product.c = space.weights + point * job->weight_point_stride;
            multiply_point(&plan, &product);
        }
    }
    write_weight_grad(result + first_weight(job, &pair), job, &pair, space.weights);
}

static void cut_into_boxes(winograd_job *job, int64_t tiles) {
    job->boxes = cti_cut_into_boxes(job->conv->batch, cti_ceil_div(job->target.height, 2),
                                    cti_ceil_div(job->target.width, 2), tiles);
    cti_box largest = cti_box_at(&job->boxes, 0);
    job->pixels_size = 4 * cti_box_pixels(&largest) * job->target_block;
    job->window_size = largest.images.count * cti_min(2 * largest.y.count + 2, job->source.height) *
                       cti_min(2 * largest.x.count + 2, job->source.width) * job->source_block;
}

/* The boxes do not affect the bits here, so they may follow the cache and the threads. */
static ct_status gather(winograd_job *job) {
    int workers = cti_conv_workers(job->conv);
    int64_t blocks = job->conv->groups * job->target_blocks, pairs = blocks * job->source_blocks;
    int64_t tiles = cti_min(MAX_BOX_TILES, (int64_t)cti_cache_bytes(2) / CACHE_BYTES_PER_TILE);
    int64_t wanted = cti_conv_wanted_bundles(job->conv, workers);
    cut_into_boxes(job, MIN_BOX_TILES);
    /* With so few tiles, the weights' transform is much of each bundle, so they are few. */
    if (job->boxes.count * blocks < wanted)
        wanted = 4 * (int64_t)(workers - 1);
    do {
        cut_into_boxes(job, cti_max(tiles, MIN_BOX_TILES));
        tiles /= 2;
    } while (job->boxes.count * blocks < wanted && tiles >= MIN_BOX_TILES);
    size_t bytes = (size_t)(pairs * POINTS * job->weight_point_stride) * sizeof(real);
    if (job->boxes.count > MAX_BOXES_THAT_PACK) {
        job->packed = cti_alloc(bytes);
        if (!job->packed)
            return cti_failed();
        cti_parallel(cti_workers_for(0.05 * (double)bytes), pairs, pack_task, job);
    }
    ct_status status =
        cti_run_conv_tasks(job->conv, job->boxes.count * blocks, cti_box_most_tasks(&job->boxes),
                           gather_task, job, scratch_size(job));
    cti_free(job->packed, bytes);
    return status;
}

static ct_status run(const cti_conv *conv, cti_conv_pass pass, bool *is_finite) {
    bool backward = pass == CTI_CONV_INPUT_GRAD;
    atomic_bool finite = true;
    winograd_job job = {.conv = conv,
                        .backward = backward,
                        .source = backward ? output_planes(conv) : input_planes(conv),
                        .target = backward ? input_planes(conv) : output_planes(conv),
                        .top = backward ? 2 - conv->y.padding : conv->y.padding,
                        .left = backward ? 2 - conv->x.padding : conv->x.padding,
                        .sources = backward ? conv->outputs : conv->inputs,
                        .targets = backward ? conv->inputs : conv->outputs,
                        .is_finite = &finite};
    job.source_block = cti_round_up(cti_even_block(job.sources, BLOCK), VEC_LANES);
    job.target_block = cti_round_up(cti_even_block(job.targets, BLOCK), VEC_LANES);
    job.source_blocks = cti_ceil_div(job.sources, job.source_block);
    job.target_blocks = cti_ceil_div(job.targets, job.target_block);
    job.weight_point_stride = job.source_block * job.target_block + LINE;
    ct_status status;
    if (pass == CTI_CONV_WEIGHT_GRAD) {
        cut_into_boxes(&job, WEIGHT_BOX_TILES);
        status = cti_sum_over_boxes(
            conv, job.boxes.count, conv->groups * job.target_blocks * job.source_blocks,
            job.source_block / VEC_LANES, weight_task, &job, scratch_size(&job));
    } else {
        status = gather(&job);
    }
    *is_finite = finite;
    return status;
}

const cti_finite_conv CTI_PER_ISA(cti_winograd_conv) = {run};
