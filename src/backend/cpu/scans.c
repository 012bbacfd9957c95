/* Work that runs from one end of an axis to the other: recurrences, and running extremes. */
#include "backend/cpu/along.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"

enum { PANEL_LINES = 64 }; /* that advance together */

typedef struct scan_job {
    cti_along along;
    int64_t panels; /* for each outer position */
    bool option;    /* the op's last argument */
    const void *input, *factors;
    void *output;
} scan_job;

typedef struct panel {
    int64_t outer, first, lines;
} panel;

static panel panel_number(const scan_job *job, int64_t number) {
    int64_t column = number % job->panels * PANEL_LINES, outer = number / job->panels;
    return (panel){outer, outer * job->along.length * job->along.inner + column,
                   cti_min(PANEL_LINES, job->along.inner - column)};
}

#define DEFINE_RECURRENCE(name, type, wide_type)                                                   \
    static void name(void *context, int64_t begin, int64_t end, int worker) {                      \
        (void)worker;                                                                              \
        const scan_job *job = context;                                                             \
        typedef type element;                                                                      \
        const element *terms = job->input, *factors = job->factors;                                \
        element *output = job->output;                                                             \
        int64_t length = job->along.length, inner = job->along.inner;                              \
        int64_t step = job->option ? -inner : inner;                                               \
        for (int64_t number = begin; number < end; number++) {                                     \
            panel p = panel_number(job, number);                                                   \
            int64_t at = p.first + (job->option ? (length - 1) * inner : 0);                       \
            int64_t lag = (p.outer + !job->option) * inner; /* factors are one fewer */            \
            wide_type sums[PANEL_LINES];                                                           \
            for (int64_t line = 0; line < p.lines; line++)                                         \
                sums[line] = output[at + line] = terms[at + line];                                 \
            wide_type sum = terms[at]; /* a lone line's stays in a register */                     \
            for (int64_t i = 1; i < length && inner == 1; i++) {                                   \
                at += step;                                                                        \
                output[at] = (element)(sum = sum * factors[at - lag] + terms[at]);                 \
            }                                                                                      \
            for (int64_t i = 1; i < length && inner > 1; i++) {                                    \
                at += step;                                                                        \
                for (int64_t line = 0; line < p.lines; line++) {                                   \
                    sums[line] = sums[line] * factors[at + line - lag] + terms[at + line];         \
                    output[at + line] = (element)sums[line];                                       \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_RECURRENCE(recur_int64, uint64_t, uint64_t)
DEFINE_RECURRENCE(recur_float32, float, double)
DEFINE_RECURRENCE(recur_float64, double, double)

#define DEFINE_RUNNING_EXTREME(name, type, is_nan)                                                 \
    static void name(void *context, int64_t begin, int64_t end, int worker) {                      \
        (void)worker;                                                                              \
        const scan_job *job = context;                                                             \
        typedef type element;                                                                      \
        const element *input = job->input;                                                         \
        int64_t *output = job->output, length = job->along.length, inner = job->along.inner;       \
        for (int64_t number = begin; number < end; number++) {                                     \
            panel p = panel_number(job, number);                                                   \
            element best[PANEL_LINES];                                                             \
            for (int64_t i = 0, at = p.first; i < length; i++, at += inner)                        \
                for (int64_t line = 0; line < p.lines; line++) {                                   \
                    element x = input[at + line];                                                  \
                    bool wins =                                                                    \
                        i == 0 || (is_nan) || (job->option ? x >= best[line] : x <= best[line]);   \
                    best[line] = wins ? x : best[line];                                            \
                    output[at + line] = wins ? i : output[at + line - inner];                      \
                }                                                                                  \
        }                                                                                          \
    }

DEFINE_RUNNING_EXTREME(extremes_int64, int64_t, false)
DEFINE_RUNNING_EXTREME(extremes_float32, float, x != x)
DEFINE_RUNNING_EXTREME(extremes_float64, double, x != x)

/* `args` is (input, dim, option). `runs` is for int64, float32 and float64. */
static ct_status run_scan(const cti_arg *args, ct_tensor *factors, ct_tensor *output,
                          cti_range_fn *const runs[3]) {
    ct_tensor *input = args[0].tensor;
    ct_dtype dtype =
        cti_is_float(input->layout.dtype) ? cti_compute_dtype(input->layout.dtype) : CT_INT64;
    int axis = cti_arg_axis(&args[1], input->layout.rank);
    scan_job job = {.along = cti_along_axes(&input->layout, (cti_axes)1 << axis),
                    .option = args[2].integer};
    job.panels = cti_ceil_div(job.along.inner, PANEL_LINES);
    cti_stage stage;
    cti_stage_begin(&stage);
    job.input = cti_stage_input(&stage, input, dtype);
    job.factors = cti_stage_input(&stage, factors, dtype);
    job.output = cti_stage_output(&stage, output, factors ? dtype : CT_INT64);
    int64_t items = job.along.outer * job.panels;
    if (stage.status == CT_OK)
        cti_run_split(cti_split_items(items, 2 * (double)input->numel / (double)items),
                      runs[dtype == CT_INT64     ? 0
                           : dtype == CT_FLOAT32 ? 1
                                                 : 2],
                      &job);
    return cti_stage_end(&stage);
}

static ct_status linear_scan(const cti_arg *args, ct_tensor *const *outputs) {
    static cti_range_fn *const runs[] = {recur_int64, recur_float32, recur_float64};
    return run_scan(args + 1, args[0].tensor, outputs[0], runs);
}

static ct_status running_extreme(const cti_arg *args, ct_tensor *const *outputs) {
    static cti_range_fn *const runs[] = {extremes_int64, extremes_float32, extremes_float64};
    return run_scan(args, NULL, outputs[0], runs);
}

const cti_kernel cti_cpu_scans_kernels[] = {
    {"linear_scan", NULL, linear_scan},
    {"running_extreme", NULL, running_extreme},
    {0},
};
