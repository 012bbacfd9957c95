/* Mixing positions along one axis, by tables. A tensor is taken as [blocks, the axis, row]. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "base/numbers.h"
#include <inttypes.h>
#include <string.h>

enum { ARG_POSITIONS = 1, ARG_WEIGHTS, ARG_DIM };
enum { TOGETHER = 4 };

typedef struct resampling {
    void *source, *mixed; /* or their gradients, of which the backward pass writes the first */
    const int64_t *positions;
    const void *weights; /* both are [results, taps] */
    int64_t size, results, taps, row;
} resampling;

/* The compiler makes vectors of the loops along a row. */
#define DEFINE_PASSES(type)                                                                        \
    static void forward_##type(void *context, int64_t begin, int64_t end, int worker) {            \
        (void)worker;                                                                              \
        typedef type real;                                                                         \
        const resampling job = *(resampling *)context;                                             \
        for (int64_t block = begin; block < end; block++) {                                        \
            const real *restrict source = (real *)job.source + block * job.size * job.row;         \
            real *restrict mixed = (real *)job.mixed + block * job.results * job.row;              \
            const real *weights = job.weights;                                                     \
            const int64_t *positions = job.positions;                                              \
            for (int64_t i = 0; i < job.results;                                                   \
                 i++, mixed += job.row, weights += job.taps, positions += job.taps) {              \
                for (int64_t j = 0; j < job.row; j++)                                              \
                    mixed[j] = weights[0] * source[positions[0] * job.row + j];                    \
                for (int64_t tap = 1; tap < job.taps; tap++)                                       \
                    for (int64_t j = 0; j < job.row; j++)                                          \
                        mixed[j] += weights[tap] * source[positions[tap] * job.row + j];           \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void backward_##type(void *context, int64_t begin, int64_t end, int worker) {           \
        (void)worker;                                                                              \
        typedef type real;                                                                         \
        const resampling job = *(resampling *)context;                                             \
        for (int64_t block = begin; block < end; block++) {                                        \
            real *restrict source = (real *)job.source + block * job.size * job.row;               \
            const real *restrict mixed = (real *)job.mixed + block * job.results * job.row;        \
            const real *weights = job.weights;                                                     \
            const int64_t *positions = job.positions;                                              \
            memset(source, 0, (size_t)(job.size * job.row) * sizeof(real));                        \
            for (int64_t i = 0; i < job.results;                                                   \
                 i++, mixed += job.row, weights += job.taps, positions += job.taps) {              \
                for (int64_t tap = 0; tap < job.taps; tap++)                                       \
                    for (int64_t j = 0; j < job.row; j++)                                          \
                        source[positions[tap] * job.row + j] += weights[tap] * mixed[j];           \
            }                                                                                      \
        }                                                                                          \
    }

/* Along the last axis a row is one element. So several blocks go together, and share the reading of
 * the tables. At the end of a range, the last block stands in for those that are missing. */
#define DEFINE_LAST_AXIS(type)                                                                     \
    static void forward_last_##type(void *context, int64_t begin, int64_t end, int worker) {       \
        (void)worker;                                                                              \
        typedef type real;                                                                         \
        const resampling job = *(resampling *)context;                                             \
        const real *weights = job.weights;                                                         \
        for (int64_t block = begin; block < end; block += TOGETHER) {                              \
            const real *sources[TOGETHER];                                                         \
            real *mixed[TOGETHER], sums[TOGETHER];                                                 \
            for (int k = 0; k < TOGETHER; k++) {                                                   \
                sources[k] = (real *)job.source + cti_min(block + k, end - 1) * job.size;          \
                mixed[k] = (real *)job.mixed + cti_min(block + k, end - 1) * job.results;          \
            }                                                                                      \
            for (int64_t i = 0, at = 0; i < job.results; i++) {                                    \
                for (int k = 0; k < TOGETHER; k++)                                                 \
                    sums[k] = weights[at] * sources[k][job.positions[at]];                         \
                while (++at < (i + 1) * job.taps)                                                  \
                    for (int k = 0; k < TOGETHER; k++)                                             \
                        sums[k] += weights[at] * sources[k][job.positions[at]];                    \
                for (int k = 0; k < TOGETHER; k++)                                                 \
                    mixed[k][i] = sums[k];                                                         \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void backward_last_##type(void *context, int64_t begin, int64_t end, int worker) {      \
        (void)worker;                                                                              \
        typedef type real;                                                                         \
        const resampling job = *(resampling *)context;                                             \
        const real *weights = job.weights;                                                         \
        for (int64_t block = begin; block < end; block += TOGETHER) {                              \
            real *sources[TOGETHER], grads[TOGETHER], sums[TOGETHER];                              \
            const real *mixed[TOGETHER];                                                           \
            for (int k = 0; k < TOGETHER; k++) {                                                   \
                sources[k] = (real *)job.source + cti_min(block + k, end - 1) * job.size;          \
                mixed[k] = (real *)job.mixed + cti_min(block + k, end - 1) * job.results;          \
                memset(sources[k], 0, (size_t)job.size * sizeof(real));                            \
            }                                                                                      \
            for (int64_t i = 0, at = 0; i < job.results; i++) {                                    \
                for (int k = 0; k < TOGETHER; k++)                                                 \
                    grads[k] = mixed[k][i];                                                        \
                for (; at < (i + 1) * job.taps; at++) {                                            \
                    int64_t place = job.positions[at];                                             \
                    for (int k = 0; k < TOGETHER; k++)                                             \
                        sums[k] = sources[k][place] + weights[at] * grads[k];                      \
                    for (int k = 0; k < TOGETHER; k++)                                             \
                        sources[k][place] = sums[k];                                               \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_LAST_AXIS(float)
DEFINE_LAST_AXIS(double)
DEFINE_PASSES(float)
DEFINE_PASSES(double)

/* `tensors` holds the source, the mixed result, the positions and the weights, all row-major. */
static ct_status run_pass(ct_tensor *const *tensors, int axis, bool backward) {
    const cti_layout *layout = &tensors[0]->layout;
    resampling job = {.source = cti_data(tensors[0]),
                      .mixed = cti_data(tensors[1]),
                      .positions = cti_data(tensors[2]),
                      .weights = cti_data(tensors[3]),
                      .size = layout->shape[axis],
                      .results = tensors[2]->layout.shape[0],
                      .taps = tensors[2]->layout.shape[1],
                      .row = cti_product(layout->shape + axis + 1, layout->rank - axis - 1)};
    for (int64_t i = 0; i < tensors[2]->numel; i++)
        if (job.positions[i] < 0 || job.positions[i] >= job.size)
            return cti_fail(CT_ERROR_INDEX,
                            "index %" PRId64
                            " is out of bounds for dimension %d with size %" PRId64,
                            job.positions[i], axis, job.size);
    cti_range_fn *const passes[2][2][2] = {
        {{forward_float, forward_double}, {backward_float, backward_double}},
        {{forward_last_float, forward_last_double}, {backward_last_float, backward_last_double}}};
    double nanoseconds = (double)tensors[2]->numel * (0.5 + 0.1 * (double)job.row);
    cti_run_split(cti_split_items(cti_product(layout->shape, axis), nanoseconds),
                  passes[job.row == 1][backward][layout->dtype == CT_FLOAT64], &job);
    return CT_OK;
}

static ct_status run(const cti_arg *args, ct_tensor *output, bool backward) {
    ct_dtype dtype = output->layout.dtype;
    ct_tensor *input = cti_cpu_packed(args[0].tensor, dtype);
    ct_tensor *positions = input ? cti_cpu_packed(args[ARG_POSITIONS].tensor, CT_INT64) : NULL;
    ct_tensor *weights = positions ? cti_cpu_packed(args[ARG_WEIGHTS].tensor, dtype) : NULL;
    ct_tensor *tensors[] = {backward ? output : input, backward ? input : output, positions,
                            weights};
    ct_status status =
        weights ? run_pass(tensors, cti_arg_axis(&args[ARG_DIM], output->layout.rank), backward)
                : cti_failed();
    cti_unref(input);
    cti_unref(positions);
    cti_unref(weights);
    return status;
}

static bool is_wide(const cti_arg *args) {
    return !cti_is_half(args[0].tensor->layout.dtype);
}

static ct_status run_forward(const cti_arg *args, ct_tensor *const *outputs) {
    return run(args, outputs[0], false);
}

static ct_status run_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return run(args, outputs[0], true);
}

const cti_kernel cti_cpu_resample_kernels[] = {
    {.op = "resample", .accepts = is_wide, .run = run_forward},
    {.op = "resample_backward", .accepts = is_wide, .run = run_backward},
    {0},
};
