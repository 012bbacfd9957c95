/* Pooling on the last two axes. */
#include "backend/cpu/pooling.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include <math.h>
#include <string.h>

enum { DOWN, ACROSS };

static int64_t plane_size(const ct_tensor *tensor, int axis) {
    return tensor->layout.shape[tensor->layout.rank - 2 + axis];
}

static int64_t plane_count(const ct_tensor *tensor) {
    return cti_product(tensor->layout.shape, tensor->layout.rank - 2);
}

/* `settings` are the kernel's size, the stride and the padding. */
static cti_pool_axis pool_axis(const cti_arg *settings, const ct_tensor *whole,
                               const ct_tensor *pooled, int axis) {
    return (cti_pool_axis){.size = plane_size(whole, axis),
                           .windows = plane_size(pooled, axis),
                           .taps = cti_arg_pair(&settings[0], axis),
                           .stride = cti_arg_pair(&settings[1], axis),
                           .padding = cti_arg_pair(&settings[2], axis),
                           .dilation = 1};
}

/* ---- Maxima ---- */

typedef struct wide_max_pool {
    cti_max_pool pool;
    bool integers; /* int64, or else float64 */
    int64_t least; /* of an integer dtype */
} wide_max_pool;

/* The first position and the end of a window's taps that are inside the plane. */
static void clip_taps(const cti_pool_axis *axis, int64_t window, int64_t *first, int64_t *end) {
    int64_t start = window * axis->stride - axis->padding;
    *end = cti_min(axis->size, start + (axis->taps - 1) * axis->dilation + 1);
    *first = start < 0 ? start + cti_round_up(-start, axis->dilation) : start;
}

static bool displaces(const wide_max_pool *job, int64_t at, int64_t best) {
    const int64_t *integers = job->pool.input;
    const double *floats = job->pool.input;
    return job->integers ? integers[at] > integers[best]
                         : floats[at] > floats[best] || isnan(floats[at]);
}

/* For int64, and for planes too large for the vector code. */
static void wide_max_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const wide_max_pool *job = context;
    const cti_max_pool *pool = &job->pool;
    int64_t width = pool->across.size, top, bottom, left, right;
    for (int64_t row = begin; row < end; row++) {
        int64_t plane = row / pool->down.windows * pool->down.size * width;
        clip_taps(&pool->down, row % pool->down.windows, &top, &bottom);
        for (int64_t window = 0; window < pool->across.windows; window++) {
            clip_taps(&pool->across, window, &left, &right);
            int64_t best = -1, at = row * pool->across.windows + window;
            for (int64_t y = top; y < bottom; y += pool->down.dilation)
                for (int64_t x = left; x < right; x += pool->across.dilation)
                    if (best < 0 || displaces(job, plane + y * width + x, plane + best))
                        best = y * width + x;
            pool->indices[at] = cti_max(best, 0);
            if (job->integers)
                ((int64_t *)pool->values)[at] =
                    best < 0 ? job->least : ((const int64_t *)pool->input)[plane + best];
            else
                ((double *)pool->values)[at] =
                    best < 0 ? -INFINITY : ((const double *)pool->input)[plane + best];
        }
    }
}

static double padded_extent(const cti_pool_axis *axis) {
    const int spare_windows = 16; /* a vector's lanes past the last one */
    return (double)axis->size + (double)(axis->windows + spare_windows) * (double)axis->stride +
           (double)axis->taps * (double)axis->dilation;
}

/* A window whose taps all fall in the padding has the least value, at position 0. */
static ct_status max_pool(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    wide_max_pool job = {.pool = {.down = pool_axis(&args[1], input, outputs[0], DOWN),
                                  .across = pool_axis(&args[1], input, outputs[0], ACROSS),
                                  .planes = plane_count(input),
                                  .indices = cti_data(outputs[1])},
                         .integers = !cti_is_float(input->layout.dtype)};
    cti_max_pool *pool = &job.pool;
    pool->down.dilation = cti_arg_pair(&args[4], DOWN);
    pool->across.dilation = cti_arg_pair(&args[4], ACROSS);
    bool wide =
        job.integers || padded_extent(&pool->down) * padded_extent(&pool->across) > INT32_MAX;
    ct_dtype dtype = job.integers ? CT_INT64
                     : wide       ? CT_FLOAT64
                                  : cti_compute_dtype(input->layout.dtype);
    int64_t greatest;
    if (job.integers)
        cti_integer_range(input->layout.dtype, &job.least, &greatest);
    cti_stage stage;
    cti_stage_begin(&stage);
    pool->input = cti_stage_input(&stage, input, dtype);
    pool->values = cti_stage_output(&stage, outputs[0], dtype);
    double taps =
        (double)pool->across.windows * (double)pool->down.taps * (double)pool->across.taps;
    cti_split split =
        cti_split_items(pool->planes * pool->down.windows, 4 + taps * (wide ? 1 : 0.2));
    if (stage.status == CT_OK && wide)
        cti_run_split(split, wide_max_rows, &job);
    else if (stage.status == CT_OK)
        cti_run_split(split, CTI_PICK_REAL(cti_pooling, dtype)->max_rows, pool);
    return cti_stage_end(&stage);
}

typedef struct unpool {
    const void *grad;
    const int64_t *indices;
    void *planes;
    int64_t plane_elements, pooled_elements;
    atomic_bool stray; /* an index was outside its plane */
} unpool;

/* A plane is cleared and filled while it is in the cache. */
#define DEFINE_UNPOOL(type)                                                                        \
    static void unpool_##type(void *context, int64_t begin, int64_t end, int worker) {             \
        (void)worker;                                                                              \
        unpool *job = context;                                                                     \
        typedef type element;                                                                      \
        int64_t size = job->plane_elements, count = job->pooled_elements;                          \
        for (int64_t number = begin; number < end; number++) {                                     \
            element *plane = (element *)job->planes + number * size;                               \
            const element *grad = (const element *)job->grad + number * count;                     \
            const int64_t *indices = job->indices + number * count;                                \
            memset(plane, 0, (size_t)size * sizeof *plane);                                        \
            for (int64_t i = 0; i < count; i++) {                                                  \
                if (CTI_UNLIKELY((uint64_t)indices[i] >= (uint64_t)size)) {                        \
                    job->stray = true;                                                             \
                    return;                                                                        \
                }                                                                                  \
                plane[indices[i]] += grad[i];                                                      \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_UNPOOL(float)
DEFINE_UNPOOL(double)

static bool has_float_grad(const cti_arg *args) {
    return cti_is_float(args[0].tensor->layout.dtype);
}

static ct_status max_pool_backward(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *grad = args[0].tensor, *output = outputs[0];
    ct_dtype dtype = cti_compute_dtype(grad->layout.dtype);
    cti_stage stage;
    cti_stage_begin(&stage);
    unpool job = {.plane_elements = plane_size(output, DOWN) * plane_size(output, ACROSS),
                  .pooled_elements = plane_size(grad, DOWN) * plane_size(grad, ACROSS)};
    job.grad = cti_stage_input(&stage, grad, dtype);
    job.indices = cti_stage_input(&stage, args[1].tensor, CT_INT64);
    job.planes = cti_stage_output(&stage, output, dtype);
    double cost = 0.1 * (double)job.plane_elements + 0.5 * (double)job.pooled_elements;
    if (stage.status == CT_OK)
        cti_run_split(cti_split_items(plane_count(output), cost),
                      dtype == CT_FLOAT64 ? unpool_double : unpool_float, &job);
    if (job.stray)
        stage.status = cti_fail(CT_ERROR_INDEX, "an index is outside the planes of the shape %s",
                                CTI_SHAPE(output));
    return cti_stage_end(&stage);
}

/* ---- Averages ---- */

static void list_adaptive_windows(cti_window *windows, int64_t size, int64_t count) {
    int64_t edge = 0, excess = 0; /* i * size is edge * count + excess */
    int64_t whole = size / count, part = size % count;
    for (int64_t i = 0; i < count; i++) {
        windows[i].begin = edge;
        excess += part;
        edge += whole + (excess >= count);
        excess -= excess >= count ? count : 0;
        windows[i].end = edge + (excess > 0);
        windows[i].weight = (double)(windows[i].end - windows[i].begin);
    }
}

/* `settings` are avg_pool's after the tensor, or NULL for adaptive windows. */
static void list_windows(cti_window *windows, const cti_arg *settings, const ct_tensor *whole,
                         const ct_tensor *pooled, int along) {
    if (!settings) {
        list_adaptive_windows(windows, plane_size(whole, along), plane_size(pooled, along));
        return;
    }
    cti_pool_axis axis = pool_axis(settings, whole, pooled, along);
    bool count_padding = settings[4].integer;
    int64_t divisor = settings[5].integer;
    for (int64_t i = 0; i < axis.windows; i++) {
        int64_t start = i * axis.stride - axis.padding;
        int64_t stop = cti_min(start + axis.taps, axis.size + axis.padding);
        int64_t begin = cti_min(cti_max(start, 0), axis.size);
        int64_t end = cti_max(begin, cti_min(stop, axis.size));
        int64_t weight = cti_max(1, count_padding ? stop - start : end - begin);
        if (divisor != 0)
            weight = along == DOWN ? divisor : 1;
        windows[i] = (cti_window){begin, end, (double)weight};
    }
}

static bool is_whole(const cti_window *window, int64_t count, int64_t size) {
    return count == 1 && window->begin == 0 && window->end == size;
}

/* These two are for one window that covers the plane. */
static ct_status average_planes(ct_tensor *input, double divisor, ct_tensor *output) {
    ct_dtype dtype = cti_compute_dtype(input->layout.dtype);
    return cti_run_along(&(cti_along_call){.op = CTI_PICK_REAL(cti_mean_line, dtype),
                                           .dtype = dtype,
                                           .axes = (cti_axes)3 << (input->layout.rank - 2),
                                           .x = input,
                                           .reduced = output,
                                           .setting = divisor});
}

static ct_status fill_planes(ct_tensor *grad, double divisor, ct_tensor *output) {
    uint8_t dtype = (uint8_t)cti_compute_dtype(grad->layout.dtype);
    cti_instruction steps[] = {{.opcode = CTI_LOAD, .dtype = dtype},
                               {.opcode = CTI_CONSTANT, .dtype = dtype, .constant.real = divisor},
                               {.opcode = CTI_DIV, .dtype = dtype, .source = {0, 1}}};
    cti_loop loop = {.instructions = steps,
                     .instruction_count = CTI_COUNT(steps),
                     .results = &(cti_loop_result){.value = 2, .reduction = CTI_STORE},
                     .output_count = 1,
                     .input_count = 1,
                     .rank = output->layout.rank,
                     .shape = output->layout.shape};
    return cti_cpu_run_loop(&loop, &grad, &output);
}

static ct_status average(const cti_arg *settings, ct_tensor *from, ct_tensor *to, bool backward) {
    const ct_tensor *whole = backward ? to : from, *pooled = backward ? from : to;
    if (pooled->numel == 0) {
        memset(cti_data(to), 0, (size_t)to->numel * cti_itemsize(to->layout.dtype));
        return CT_OK;
    }
    cti_average_pool pool = {.height = plane_size(whole, DOWN),
                             .width = plane_size(whole, ACROSS),
                             .pooled_height = plane_size(pooled, DOWN),
                             .pooled_width = plane_size(pooled, ACROSS)};
    cti_stage stage;
    cti_stage_begin(&stage);
    cti_window *windows =
        cti_stage_scratch(&stage, pool.pooled_height + pool.pooled_width, sizeof *windows);
    if (!windows)
        return cti_stage_end(&stage);
    pool.down = windows;
    pool.across = windows + pool.pooled_height;
    list_windows(windows, settings, whole, pooled, DOWN);
    list_windows(windows + pool.pooled_height, settings, whole, pooled, ACROSS);
    if (is_whole(pool.down, pool.pooled_height, pool.height) &&
        is_whole(pool.across, pool.pooled_width, pool.width)) {
        stage.status = (backward ? fill_planes : average_planes)(
            from, pool.down->weight * pool.across->weight, to);
        return cti_stage_end(&stage);
    }

    int64_t items = plane_count(pooled) * (backward ? 1 : pool.pooled_height);
    double nanoseconds = 0.3 * (double)whole->numel + 2 * (double)pooled->numel;
    cti_split split = cti_split_items(items, nanoseconds / (double)items);
    ct_dtype dtype = cti_compute_dtype(from->layout.dtype);
    pool.scratch_stride = cti_round_up(pool.width + 1, 16); /* no cache line is shared */
    pool.scratch = cti_stage_scratch(&stage, pool.scratch_stride, split.workers * sizeof(double));
    pool.from = cti_stage_input(&stage, from, dtype);
    pool.to = cti_stage_output(&stage, to, dtype);
    const cti_pooling_code *code = CTI_PICK_REAL(cti_pooling, dtype);
    if (stage.status == CT_OK)
        cti_run_split(split, backward ? code->spread_planes : code->average_rows, &pool);
    return cti_stage_end(&stage);
}

static ct_status avg_pool(const cti_arg *args, ct_tensor *const *outputs) {
    return average(&args[1], args[0].tensor, outputs[0], false);
}

static ct_status avg_pool_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return average(&args[1], args[0].tensor, outputs[0], true);
}

static ct_status adaptive_avg_pool(const cti_arg *args, ct_tensor *const *outputs) {
    return average(NULL, args[0].tensor, outputs[0], false);
}

static ct_status adaptive_avg_pool_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return average(NULL, args[0].tensor, outputs[0], true);
}

const cti_kernel cti_cpu_pooling_kernels[] = {
    {"max_pool", NULL, max_pool},
    {"max_pool_backward", has_float_grad, max_pool_backward},
    {"avg_pool", NULL, avg_pool},
    {"avg_pool_backward", NULL, avg_pool_backward},
    {"adaptive_avg_pool", NULL, adaptive_avg_pool},
    {"adaptive_avg_pool_backward", NULL, adaptive_avg_pool_backward},
    {0},
};
