/* The passes of batch normalization. Sums are in double, where the squares of float32 values
 * neither overflow nor cancel.
 *
 * One channel, or one row, is run along its planes. Else channels lie side by side in each row, and
 * then each column has sums and terms of its own. */
#include "backend/cpu/batch_norm.h"
#include "backend/cpu/simd/vec_lanes.h"
#include "base/numbers.h"

enum { WIDE_LANES = VEC_BYTES / 8, HALVES = VEC_LANES / WIDE_LANES, TILE_ROWS = 8 };

typedef double wide __attribute__((vector_size(VEC_BYTES)));
typedef union widened {
    double all __attribute__((vector_size(VEC_LANES * 8)));
    wide halves[HALVES];
} widened;

VEC_INLINE void widen(widened *result, vec value) {
    result->all = __builtin_convertvector(value, __typeof__(result->all));
}

typedef struct tally {
    wide sums[CTI_BATCH_SUMS][HALVES];
} tally;

/* Lanes past `room` add nothing. */
VEC_INLINE void add_vector(tally *into, const cti_batch_block *block, int64_t at, int64_t room,
                           vec pivot, bool backward) {
    widened x, wide_pivot, grad;
    vec values = vec_load_up_to((const real *)block->x + at, room);
    widen(&x, room < VEC_LANES ? vec_select(vec_lane_numbers() < (real_bits)room, values, pivot)
                               : values);
    widen(&wide_pivot, pivot);
    widen(&grad, backward ? vec_load_up_to((const real *)block->grad + at, room) : (vec){0});
    VEC_UNROLL for (int half = 0; half < HALVES; half++) {
        wide distance = x.halves[half] - wide_pivot.halves[half];
        into->sums[CTI_DISTANCES][half] += distance;
        into->sums[CTI_SQUARES][half] += distance * distance;
        if (backward) {
            into->sums[CTI_GRADS][half] += grad.halves[half];
            into->sums[CTI_PRODUCTS][half] += grad.halves[half] * distance;
        }
    }
}

static void add_lane(double *sums, const tally *from, int lane) {
    for (int sum = 0; sum < CTI_BATCH_SUMS; sum++)
        sums[sum] += from->sums[sum][lane / WIDE_LANES][lane % WIDE_LANES];
}

VEC_INLINE double sum_of_lanes(const wide *halves) {
    wide lanes = HALVES == 2 ? halves[0] + halves[HALVES - 1] : halves[0];
    double sum = 0;
    VEC_UNROLL for (int lane = 0; lane < WIDE_LANES; lane += 2) {
        sum += lanes[lane] + lanes[lane + 1];
    }
    return sum;
}

/* The next plane is too far away for the hardware to guess. */
VEC_INLINE void fetch(const void *array, int64_t at) {
    __builtin_prefetch((const real *)array + at, 0, 2);
}

VEC_INLINE void measure_channel(const cti_batch_block *block, int64_t channel, bool backward) {
    vec pivot = vec_splat((real)block->terms[channel][CTI_PIVOT]);
    tally running = {0};
    for (int64_t row = 0; row < block->rows; row++) {
        int64_t at = row * block->row_stride + channel * block->length, end = at + block->length;
        int64_t ahead = row + 1 < block->rows ? block->row_stride : 0;
        for (; at + VEC_LANES <= end; at += VEC_LANES) {
            fetch(block->x, at + ahead);
            if (backward)
                fetch(block->grad, at + ahead);
            add_vector(&running, block, at, VEC_LANES, pivot, backward);
        }
        if (at < end)
            add_vector(&running, block, at, end - at, pivot, backward);
    }
    VEC_UNROLL for (int sum = 0; sum < CTI_BATCH_SUMS; sum++) {
        block->sums[channel][sum] =
            backward || sum < CTI_GRADS ? sum_of_lanes(running.sums[sum]) : 0;
    }
}

VEC_INLINE void measure_planes(const cti_batch_block *block, bool backward) {
    for (int64_t channel = 0; channel < block->channels; channel++)
        measure_channel(block, channel, backward);
}

static bool goes_by_planes(const cti_batch_block *block) {
    return block->channels == 1 || block->rows == 1;
}

static void spread_term(real *columns, const cti_batch_block *block, int term) {
    for (int64_t channel = 0; channel < block->channels; channel++)
        for (int64_t i = 0; i < block->length; i++)
            *columns++ = (real)block->terms[channel][term];
}

VEC_INLINE void measure_columns(const cti_batch_block *block, bool backward) {
    int64_t width = block->channels * block->length;
    real pivots[CTI_BATCH_COLUMNS];
    tally tallies[CTI_BATCH_COLUMNS / VEC_LANES];
    spread_term(pivots, block, CTI_PIVOT);
    memset(tallies, 0, (size_t)cti_ceil_div(width, VEC_LANES) * sizeof(tally));
    for (int64_t first = 0; first < block->rows; first += TILE_ROWS) {
        int64_t last = cti_min(first + TILE_ROWS, block->rows);
        for (int64_t column = 0; column < width; column += VEC_LANES) {
            tally running = tallies[column / VEC_LANES];
            vec pivot = vec_load_up_to(pivots + column, width - column);
            for (int64_t row = first; row < last; row++) {
                int64_t ahead =
                    cti_min(row + TILE_ROWS, block->rows - 1) * block->row_stride + column;
                fetch(block->x, ahead);
                if (backward)
                    fetch(block->grad, ahead);
                add_vector(&running, block, row * block->row_stride + column, width - column, pivot,
                           backward);
            }
            tallies[column / VEC_LANES] = running;
        }
    }
    memset(block->sums, 0, (size_t)block->channels * sizeof *block->sums);
    for (int64_t channel = 0, column = 0; channel < block->channels; channel++)
        for (int64_t i = 0; i < block->length; i++, column++)
            add_lane(block->sums[channel], &tallies[column / VEC_LANES], (int)(column % VEC_LANES));
}

static void measure(const cti_batch_block *block) {
    if (goes_by_planes(block))
        block->grad ? measure_planes(block, true) : measure_planes(block, false);
    else
        block->grad ? measure_columns(block, true) : measure_columns(block, false);
}

VEC_INLINE void write_vector(const cti_batch_block *block, int64_t at, int64_t room,
                             const vec *terms) {
    vec distance = vec_load_up_to((const real *)block->x + at, room) - terms[CTI_PIVOT];
    vec value = vec_fma(distance, terms[CTI_SLOPE], terms[CTI_LIFT]);
    if (block->grad) {
        vec grad = vec_load_up_to((const real *)block->grad + at, room) - terms[CTI_GRAD_PIVOT];
        value = vec_fma(grad, terms[CTI_GRAD_WEIGHT], value) * terms[CTI_GAIN];
    }
    vec_store_up_to((real *)block->out + at, value, room);
}

VEC_INLINE void write_channel(cti_batch_block block, int64_t channel) {
    vec terms[CTI_BATCH_TERMS];
    VEC_UNROLL for (int term = 0; term < CTI_BATCH_TERMS; term++) {
        terms[term] = vec_splat((real)block.terms[channel][term]);
    }
    for (int64_t row = 0; row < block.rows; row++) {
        int64_t at = row * block.row_stride + channel * block.length, end = at + block.length;
        int64_t ahead = row + 1 < block.rows ? block.row_stride : 0;
        for (; at + VEC_LANES <= end; at += VEC_LANES) {
            fetch(block.out, at + ahead);
            write_vector(&block, at, VEC_LANES, terms);
        }
        if (at < end)
            write_vector(&block, at, end - at, terms);
    }
}

static void write_planes(cti_batch_block block) {
    for (int64_t channel = 0; channel < block.channels; channel++)
        write_channel(block, channel);
}

static void write_columns(cti_batch_block block) {
    int64_t width = block.channels * block.length;
    real columns[CTI_BATCH_TERMS][CTI_BATCH_COLUMNS];
    for (int term = 0; term < CTI_BATCH_TERMS; term++)
        spread_term(columns[term], &block, term);
    for (int64_t row = 0; row < block.rows; row++) {
        int64_t ahead = cti_min(row + TILE_ROWS, block.rows - 1) * block.row_stride;
        for (int64_t column = 0; column < width; column += VEC_LANES) {
            vec terms[CTI_BATCH_TERMS];
            VEC_UNROLL for (int term = 0; term < CTI_BATCH_TERMS; term++) {
                terms[term] = vec_load_up_to(columns[term] + column, width - column);
            }
            fetch(block.out, ahead + column);
            write_vector(&block, row * block.row_stride + column, width - column, terms);
        }
    }
}

static void write_block(const cti_batch_block *block) {
    (goes_by_planes(block) ? write_planes : write_columns)(*block);
}

const cti_batch_norm_code CTI_PER_REAL(cti_batch_norm) = {measure, write_block};
