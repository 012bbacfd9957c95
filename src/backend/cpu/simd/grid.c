/* Bilinear grid_sample. A point reads a square of 2 by 2 pixels, as two adjacent pairs. At an edge
 * the square is moved inside the image, and the pixels that it gains by that are masked. */
#include "backend/cpu/grid.h"

#include "backend/cpu/simd/vec_lanes.h"
#include "backend/cpu/simd/vec_math.h"
#include "base/numbers.h"

enum { BLOCK_VECTORS = 8 };

/* Two adjacent positions along one axis. */
typedef struct axis_taps {
    vec first, weights[2];
    ivec is_read[2];
} axis_taps;

typedef struct squares {
    ivec starts, is_read[4];
    vec weights[4];
} squares;

VEC_INLINE axis_taps find_taps(const cti_grid_sampling *s, vec coordinates, int64_t size) {
    vec at = (coordinates + 1) * ((real)(size - s->align_corners) / 2);
    at = s->align_corners ? at : at - 0.5F;
    if (s->keeps_inside) /* vec_max and vec_min keep a NaN in their second operand */
        at = vec_min(vec_splat((real)(size - 1)), vec_max((vec){0}, at));
    vec below = vec_floor(at), rest = 1 - (at - below);
    axis_taps taps = {
        .first = vec_select(below > 0, vec_min(vec_splat((real)(size - 2)), below), (vec){0})};
    for (int i = 0; i < 2; i++) {
        vec position = taps.first + (real)i;
        taps.is_read[i] = (position == below) | (position - 1 == below);
        taps.weights[i] = vec_select(position == below, rest, 1 - rest);
    }
    return taps;
}

static void find_squares(squares *found, const cti_grid_sampling *s, int64_t point, int64_t left) {
    const real *pairs = s->grid + 2 * point;
    vec low = vec_load_up_to(pairs, 2 * left);
    vec high = 2 * left > VEC_LANES ? vec_load_up_to(pairs + VEC_LANES, 2 * left - VEC_LANES) : low;
    axis_taps x = find_taps(s, vec_even_lanes(low, high), s->width);
    axis_taps y = find_taps(s, vec_odd_lanes(low, high), s->height);
    found->starts = __builtin_convertvector(y.first * (real)s->width + x.first, ivec);
    for (int i = 0; i < 4; i++) {
        found->is_read[i] = y.is_read[i / 2] & x.is_read[i % 2];
        found->weights[i] = y.weights[i / 2] * x.weights[i % 2];
    }
}

static void sample(const cti_grid_sampling *s, int64_t begin, int64_t end) {
    squares block[BLOCK_VECTORS];
    _Alignas(VEC_BYTES) real pairs[BLOCK_VECTORS][2][2 * VEC_LANES];
    for (int64_t width = s->width; begin < end; begin += (int64_t)BLOCK_VECTORS * VEC_LANES) {
        int64_t vectors = cti_min(cti_ceil_div(end - begin, VEC_LANES), BLOCK_VECTORS);
        for (int64_t v = 0; v < vectors; v++)
            find_squares(&block[v], s, begin + v * VEC_LANES, end - begin - v * VEC_LANES);
        for (int64_t channel = 0; channel < s->channels; channel++) {
            const real *plane = s->image + channel * s->height * width;
            for (int64_t v = 0; v < vectors; v++)
                for (int64_t lane = 0; lane < VEC_LANES; lane++) {
                    const real *square = plane + block[v].starts[lane];
                    memcpy(&pairs[v][0][2 * lane], square, 2 * sizeof(real));
                    memcpy(&pairs[v][1][2 * lane], square + width, 2 * sizeof(real));
                }
            for (int64_t v = 0, at = begin; v < vectors; v++, at += VEC_LANES) {
                vec sum = {0};
                VEC_UNROLL for (int i = 0; i < 4; i++) {
                    vec low = vec_load(pairs[v][i / 2]),
                        high = vec_load(pairs[v][i / 2] + VEC_LANES);
                    vec pixels = i % 2 ? vec_odd_lanes(low, high) : vec_even_lanes(low, high);
                    sum += (vec)((ivec)pixels & block[v].is_read[i]) * block[v].weights[i];
                }
                vec_store_up_to(s->output + channel * s->points + at, sum, end - at);
            }
        }
    }
}

const cti_grid_code CTI_PER_ISA(cti_grid_sample) = {sample};
