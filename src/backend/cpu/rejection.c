/* Poisson and gamma numbers, in float64. These take any count of uniform ones, so element i reads
 * a stream of its own: the key's blocks from i * 2^16 on. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/random.h"
#include "backend/cpu/split.h"
#include <float.h>
#include <math.h>

enum { BATCH_WORDS = 4 * CTI_PHILOX_BATCH, NANOSECONDS_EACH = 150 };

typedef struct word_stream {
    _Alignas(64) uint32_t words[BATCH_WORDS];
    uint64_t seed, draw, block;
    int left;
} word_stream;

/* In (0, 1). */
static double next_uniform(word_stream *s) {
    if (s->left == 0) {
        CTI_PICK_ISA(cti_philox)->fill(s->words, s->seed, s->draw, s->block, CTI_PHILOX_BATCH);
        s->block += CTI_PHILOX_BATCH;
        s->left = BATCH_WORDS;
    }
    const uint32_t *words = s->words + BATCH_WORDS - s->left;
    s->left -= 2;
    return ((double)((words[0] | (uint64_t)words[1] << 32) >> 12) + 0.5) * 0x1p-52;
}

#include "backend/scalar/rejection.h"

typedef struct element_job {
    const ct_tensor *parameters, *second, *output;
    double (*draw)(word_stream *s, double parameter);
} element_job;

static double element(const ct_tensor *vector, int64_t i) {
    return ((const double *)cti_data(vector))[i * vector->layout.strides[0]];
}

static void draw_elements(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const element_job *job = context;
    const int64_t *key = cti_data(job->second);
    word_stream s = {.seed = (uint64_t)key[0],
                     .draw = (uint64_t)key[job->second->layout.strides[0]]};
    for (int64_t i = begin; i < end; i++) {
        s.block = (uint64_t)i << STREAM_BITS;
        s.left = 0;
        ((double *)cti_data(job->output))[i] = job->draw(&s, element(job->parameters, i));
    }
}

static void find_slopes(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const element_job *job = context;
    for (int64_t i = begin; i < end; i++)
        ((double *)cti_data(job->output))[i] =
            gamma_slope(element(job->parameters, i), element(job->second, i));
}

static ct_status run(cti_range_fn *range, element_job job, const char *name, double least) {
    for (int64_t i = 0; i < job.output->numel; i++) {
        double parameter = element(job.parameters, i);
        if (!(parameter >= least && isfinite(parameter)))
            return cti_fail(CT_ERROR_VALUE, "a %s must be finite and %s, not %g", name,
                            least > 0 ? "positive" : "at least 0", parameter);
    }
    cti_run_split(cti_split_items(job.output->numel, NANOSECONDS_EACH), range, &job);
    return CT_OK;
}

static ct_status random_poisson(const cti_arg *args, ct_tensor *const *outputs) {
    element_job job = {args[0].tensor, args[1].tensor, outputs[0], poisson};
    return run(draw_elements, job, "rate", 0);
}

static ct_status random_gamma(const cti_arg *args, ct_tensor *const *outputs) {
    element_job job = {args[0].tensor, args[1].tensor, outputs[0], gamma_draw};
    return run(draw_elements, job, "shape", DBL_TRUE_MIN);
}

static ct_status gamma_slopes(const cti_arg *args, ct_tensor *const *outputs) {
    element_job job = {args[0].tensor, args[1].tensor, outputs[0], NULL};
    return run(find_slopes, job, "shape", DBL_TRUE_MIN);
}

const cti_kernel cti_cpu_rejection_kernels[] = {
    {"random_poisson", NULL, random_poisson},
    {"random_gamma", NULL, random_gamma},
    {"gamma_slope", NULL, gamma_slopes},
    {0},
};
