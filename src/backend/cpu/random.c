/* Random numbers. A key gives one stream of 32-bit words, four from each Philox block in turn, and
 * element i is made of the i-th group of words, read as a number w with its low word first.
 *
 *   mask      1 word     w < p * 2^32, rounded to the nearest integer
 *   uniform   1 or 2     the top 24 or 53 bits of w, as a fraction
 *   normal    1 or 2     elements 2k and 2k + 1 are r cos(a) and r sin(a), by Box and Muller's
 * rule: r = sqrt(-2 log((w[2k] / 2 + 0.5) / 2^(bits - 1))), with w / 2 rounded down, and a = 2 pi
 * w[2k + 1] / 2^bits integers  4          low + (high - low) * w / 2^128, rounded down: the bias is
 * under 2^-64 */
#include "backend/cpu/random.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "base/numbers.h"
#include <string.h>

enum { PIECE_WORDS = 1024 };

typedef struct draw_job draw_job;
typedef void convert_fn(const draw_job *job, void *values, const uint32_t *words, int64_t count);

struct draw_job {
    convert_fn *convert;
    int words_each;
    uint64_t low, range; /* of integers */
    uint32_t threshold;  /* of a mask */
    uint64_t seed, draw;
    const ct_tensor *output;
};

static void draw_pieces(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const draw_job *job = context;
    _Alignas(64) uint32_t words[PIECE_WORDS];
    int64_t itemsize = (int64_t)cti_itemsize(job->output->layout.dtype);
    int64_t piece_length = PIECE_WORDS / job->words_each;
    for (int64_t piece = begin; piece < end; piece++) {
        int64_t first = piece * piece_length;
        int64_t count = cti_min(piece_length, job->output->numel - first);
        CTI_PICK_ISA(cti_philox)
            ->fill(words, job->seed, job->draw, (uint64_t)piece * (PIECE_WORDS / 4),
                   cti_round_up(cti_ceil_div(count * job->words_each, 4), CTI_PHILOX_BATCH));
        job->convert(job, (char *)cti_data(job->output) + first * itemsize, words, count);
    }
}

static ct_status draw(draw_job job, const ct_tensor *key, const ct_tensor *output) {
    const int64_t *numbers = cti_data(key);
    job.seed = (uint64_t)numbers[0];
    job.draw = (uint64_t)numbers[key->layout.strides[0]];
    job.output = output;
    int64_t pieces = cti_ceil_div(output->numel * job.words_each, PIECE_WORDS);
    cti_run_split(cti_split_items(pieces, 0.5 * PIECE_WORDS), draw_pieces, &job);
    return CT_OK;
}

static void make_uniform(const draw_job *job, void *values, const uint32_t *words, int64_t count) {
    CTI_PICK_REAL(cti_random, job->output->layout.dtype)->uniform(values, words, count);
}

static void make_normal(const draw_job *job, void *values, const uint32_t *words, int64_t count) {
    CTI_PICK_REAL(cti_random, job->output->layout.dtype)->normal(values, words, count);
}

static void make_mask(const draw_job *job, void *values, const uint32_t *words, int64_t count) {
    CTI_PICK_ISA(cti_philox)->mark_below(values, words, count, job->threshold);
}

static void make_integers(const draw_job *job, void *values, const uint32_t *words, int64_t count) {
    uint64_t *integers = values, low = job->low;
    __uint128_t range = job->range;
    for (int64_t i = 0; i < count; i++, words += 4) {
        uint64_t fine = words[0] | (uint64_t)words[1] << 32;
        uint64_t coarse = words[2] | (uint64_t)words[3] << 32;
        integers[i] = low + (uint64_t)((range * coarse + (range * fine >> 64)) >> 64);
    }
}

static ct_status draw_floats(convert_fn *convert, const ct_tensor *key, const ct_tensor *output) {
    int words_each = output->layout.dtype == CT_FLOAT64 ? 2 : 1;
    return draw((draw_job){.convert = convert, .words_each = words_each}, key, output);
}

static ct_status random_uniform(const cti_arg *args, ct_tensor *const *outputs) {
    return draw_floats(make_uniform, args[0].tensor, outputs[0]);
}

static ct_status random_normal(const cti_arg *args, ct_tensor *const *outputs) {
    return draw_floats(make_normal, args[0].tensor, outputs[0]);
}

static ct_status random_integers(const cti_arg *args, ct_tensor *const *outputs) {
    uint64_t low = (uint64_t)args[2].integer, range = (uint64_t)args[3].integer - low;
    return draw((draw_job){.convert = make_integers, .words_each = 4, .low = low, .range = range},
                args[0].tensor, outputs[0]);
}

static ct_status random_mask(const cti_arg *args, ct_tensor *const *outputs) {
    double threshold = args[2].real * 0x1p32 + 0.5;
    if (threshold >= 1 && threshold < 0x1p32)
        return draw(
            (draw_job){.convert = make_mask, .words_each = 1, .threshold = (uint32_t)threshold},
            args[0].tensor, outputs[0]);
    memset(cti_data(outputs[0]), threshold >= 1, (size_t)outputs[0]->numel);
    return CT_OK;
}

const cti_kernel cti_cpu_random_kernels[] = {
    {"random_uniform", NULL, random_uniform},
    {"random_normal", NULL, random_normal},
    {"random_integers", NULL, random_integers},
    {"random_mask", NULL, random_mask},
    {0},
};
