/* Poisson and gamma numbers, in float64. These take any count of uniform ones, so element i reads
 * a stream of its own: the key's blocks from i * 2^16 on. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/random.h"
#include "backend/cpu/split.h"
#include <float.h>
#include <math.h>

enum { BATCH_WORDS = 4 * CTI_PHILOX_BATCH, STREAM_BITS = 16, NANOSECONDS_EACH = 150 };

typedef struct stream {
    _Alignas(64) uint32_t words[BATCH_WORDS];
    uint64_t seed, draw, block;
    int left;
} stream;

/* In (0, 1). */
static double uniform(stream *s) {
    if (s->left == 0) {
        CTI_PICK_ISA(cti_philox)->fill(s->words, s->seed, s->draw, s->block, CTI_PHILOX_BATCH);
        s->block += CTI_PHILOX_BATCH;
        s->left = BATCH_WORDS;
    }
    const uint32_t *words = s->words + BATCH_WORDS - s->left;
    s->left -= 2;
    return ((double)((words[0] | (uint64_t)words[1] << 32) >> 12) + 0.5) * 0x1p-52;
}

/* The logarithm of the Poisson probability of k, by Stirling's series where its terms cancel. */
static double log_poisson(double k, double rate) {
    if (k < 30)
        return k * log(rate) - rate - log(tgamma(k + 1));
    double correction = (1.0 / 12 - (1.0 / 360 - 1 / (1260 * k * k)) / (k * k)) / k;
    return (k - rate) - k * log1p((k - rate) / rate) - 0.5 * log(2 * M_PI * k) - correction;
}

/* A small mean counts arrivals. A large one takes the transformed rejection of Hormann (1993). */
static double poisson(stream *s, double rate) {
    if (rate < 10) {
        double limit = exp(-rate), product = uniform(s);
        int count = 0;
        for (; product > limit; count++)
            product *= uniform(s);
        return count;
    }
    double b = 0.931 + 2.53 * sqrt(rate), a = -0.059 + 0.02483 * b;
    double height = 1.1239 + 1.1328 / (b - 3.4), surely = 0.9277 - 3.6224 / (b - 2);
    for (;;) {
        double u = uniform(s) - 0.5, v = uniform(s), edge = 0.5 - fabs(u);
        double k = floor((2 * a / edge + b) * u + rate + 0.43);
        if (edge >= 0.07 && v <= surely)
            return k;
        if (k >= 0 && log(v * height / (a / (edge * edge) + b)) <= log_poisson(k, rate))
            return k;
    }
}

/* By Marsaglia and Tsang (2000). A shape under 1 shrinks a draw of the shape 1 higher. */
static double gamma_draw(stream *s, double shape) {
    double shrink = shape < 1 ? pow(uniform(s), 1 / shape) : 1;
    double d = shape + (shape < 1) - 1.0 / 3, c = 1 / (3 * sqrt(d));
    for (;;) {
        double radius = sqrt(-2 * log(uniform(s))), z = radius * cos(2 * M_PI * uniform(s));
        double root = 1 + c * z, v = root * root * root;
        if (root > 0 && log(uniform(s)) < 0.5 * z * z + d * (1 - v + log(v)))
            return fmax(d * v * shrink, DBL_MIN);
    }
}

static double digamma(double x) {
    double shift = 0;
    for (int i = 0; i < 16; i++)
        shift += 1 / (x + i);
    double y = x + 16, r = 1 / (y * y);
    return log(y) - 0.5 / y - r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r / 240))) - shift;
}

/* -(dP / dshape) / density, from the power series of the distribution function P. That cancels by
 * the factor 1 - P, which costs a draw few digits. A large shape takes the Cornish-Fisher series.
 */
static double gamma_slope(double shape, double x) {
    double excess = x - shape;
    if (!(shape < 1e5))
        return 1 + excess / (2 * shape) - (excess * excess / shape - 1) / (6 * shape);
    double term = x / shape, gap = digamma(shape + 1) - log(x), sum = 0, size = 0;
    for (int n = 1; term > size * DBL_EPSILON; n++) {
        sum += term * gap;
        size += term;
        term *= x / (shape + n);
        gap += 1 / (shape + n);
    }
    return sum;
}

typedef struct element_job {
    const ct_tensor *parameters, *second, *output;
    double (*draw)(stream *s, double parameter);
} element_job;

static double element(const ct_tensor *vector, int64_t i) {
    return ((const double *)cti_data(vector))[i * vector->layout.strides[0]];
}

static void draw_elements(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const element_job *job = context;
    const int64_t *key = cti_data(job->second);
    stream s = {.seed = (uint64_t)key[0], .draw = (uint64_t)key[job->second->layout.strides[0]]};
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
