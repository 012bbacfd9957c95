/* Counting up, and running sums and products. */
#include "backend/cpu/along.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include "tensor/tracing.h"

static void count_up(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    int64_t *numbers = context;
    for (int64_t i = begin; i < end; i++)
        numbers[i] = i;
}

static ct_status iota(const cti_arg *args, ct_tensor *const *outputs) {
    (void)args;
    cti_run_split(cti_split_items(outputs[0]->numel, 0.2), count_up, cti_data(outputs[0]));
    return CT_OK;
}

/* How many lines' sums advance together, side by side or as rows: each waits for its last step. */
enum { PANEL_LINES = 256, TOGETHER = 3 };

typedef struct running_sums {
    cti_along along;
    int64_t panels; /* for each outer position */
    const void *input;
    void *output;
} running_sums;

#define DEFINE_RUNNING_SUMS(name, type, sum_type, start, combine)                                  \
    static void name(void *context, int64_t begin, int64_t end, int worker) {                      \
        (void)worker;                                                                              \
        const running_sums *job = context;                                                         \
        typedef type element;                                                                      \
        const element *restrict input = job->input;                                                \
        element *restrict output = job->output;                                                    \
        int64_t length = job->along.length, inner = job->along.inner;                              \
        if (inner == 1) {                                                                          \
            begin *= TOGETHER;                                                                     \
            end = cti_min(end * TOGETHER, job->along.outer);                                       \
        }                                                                                          \
        for (; inner == 1 && begin + TOGETHER <= end; begin += TOGETHER) {                         \
            sum_type sums[TOGETHER] = {start, start, start};                                       \
            for (int64_t at = begin * length; at < (begin + 1) * length; at++)                     \
                for (int64_t line = 0; line < TOGETHER; line++)                                    \
                    output[at + line * length] =                                                   \
                        (element)(sums[line] combine input[at + line * length]);                   \
        }                                                                                          \
        for (int64_t line = begin; inner == 1 && line < end; line++) {                             \
            sum_type sum = start;                                                                  \
            for (int64_t at = line * length; at < (line + 1) * length; at++)                       \
                output[at] = (element)(sum combine input[at]);                                     \
        }                                                                                          \
        for (int64_t panel = begin; inner > 1 && panel < end; panel++) {                           \
            int64_t first = panel % job->panels * PANEL_LINES;                                     \
            int64_t lines = cti_min(PANEL_LINES, inner - first);                                   \
            int64_t at = panel / job->panels * length * inner + first;                             \
            sum_type sums[PANEL_LINES];                                                            \
            for (int64_t line = 0; line < lines; line++)                                           \
                sums[line] = start;                                                                \
            for (int64_t i = 0; i < length; i++, at += inner)                                      \
                for (int64_t line = 0; line < lines; line++)                                       \
                    output[at + line] = (element)(sums[line] combine input[at + line]);            \
        }                                                                                          \
    }

DEFINE_RUNNING_SUMS(sum_int64, uint64_t, uint64_t, 0, +=)
DEFINE_RUNNING_SUMS(sum_float32, float, double, 0, +=)
DEFINE_RUNNING_SUMS(sum_float64, double, double, 0, +=)
DEFINE_RUNNING_SUMS(multiply_float32, float, double, 1, *=)

static ct_status run_lines(const cti_arg *args, ct_tensor *const *outputs, cti_range_fn *run) {
    ct_tensor *input = args[0].tensor;
    ct_dtype dtype = cti_compute_dtype(input->layout.dtype);
    int axis = cti_arg_axis(&args[1], input->layout.rank);
    running_sums job = {.along = cti_along_axes(&input->layout, (cti_axes)1 << axis)};
    job.panels = cti_ceil_div(job.along.inner, PANEL_LINES);
    cti_stage stage;
    cti_stage_begin(&stage);
    job.input = cti_stage_input(&stage, input, dtype);
    job.output = cti_stage_output(&stage, outputs[0], dtype);
    /* Rows go in fixed groups, since the two loops may give NaNs of different signs. */
    int64_t items = job.along.inner == 1 ? cti_ceil_div(job.along.outer, TOGETHER)
                                         : job.along.outer * job.panels;
    if (stage.status == CT_OK)
        cti_run_split(cti_split_items(items, (double)input->numel / (double)items), run, &job);
    return cti_stage_end(&stage);
}

static ct_status cumulative_sum(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = cti_compute_dtype(args[0].tensor->layout.dtype);
    return run_lines(args, outputs,
                     dtype == CT_INT64     ? sum_int64
                     : dtype == CT_FLOAT32 ? sum_float32
                                           : sum_float64);
}

/* cumprod(input, dim, dtype?) is composite, and graphs and saved programs keep to its parts. */
static bool is_plain_product(const cti_arg *args) {
    const ct_tensor *input = args[0].tensor;
    return !cti_tracing() && input->layout.dtype == CT_FLOAT32 && input->numel > 1 &&
           !cti_present(&args[2]);
}

static ct_status cumprod(const cti_arg *args, ct_tensor *const *outputs) {
    return run_lines(args, outputs, multiply_float32);
}

const cti_kernel cti_cpu_sequences_kernels[] = {
    {"iota", NULL, iota},
    {"cumulative_sum", NULL, cumulative_sum},
    {"cumprod", is_plain_product, cumprod},
    {0},
};
