/* The positions of extremes, and of the true elements of a mask. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include <inttypes.h>

typedef struct integer_search {
    cti_along along;
    int64_t flip; /* all ones reverses the order */
    const int64_t *input;
    int64_t *positions;
} integer_search;

static void search_integers(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const integer_search job = *(const integer_search *)context;
    int64_t length = job.along.length, inner = job.along.inner;
    for (int64_t line = begin; line < end; line++) {
        const int64_t *values = job.input + line / inner * length * inner + line % inner;
        int64_t best = INT64_MIN, position = 0;
        for (int64_t i = 0; i < length; i++) {
            int64_t value = values[i * inner] ^ job.flip;
            position = value > best ? i : position;
            best = cti_max(value, best);
        }
        job.positions[line] = position;
    }
}

static ct_status arg_extreme_int64(ct_tensor *input, cti_axes axes, bool largest,
                                   ct_tensor *output) {
    cti_reduced reduced;
    cti_reduced_init(&reduced, input, axes, output);
    cti_stage stage;
    cti_stage_begin(&stage);
    integer_search job = {.along = reduced.along, .flip = largest ? 0 : -1};
    job.input = cti_stage_input(&stage, reduced.input, CT_INT64);
    job.positions = cti_stage_output(&stage, reduced.output, CT_INT64);
    if (stage.status == CT_OK && job.input)
        cti_run_split(cti_split_items(output->numel, (double)job.along.length), search_integers,
                      &job);
    return cti_stage_end(&stage);
}

static ct_status arg_extreme(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    ct_dtype dtype = input->layout.dtype;
    cti_axes axes = (cti_axes)1 << cti_arg_axis(&args[1], input->layout.rank);
    if (dtype == CT_INT64)
        return arg_extreme_int64(input, axes, args[2].integer, outputs[0]);
    /* A float type that holds every value exactly, and has the bits to count positions. */
    bool wide = dtype == CT_FLOAT64 || dtype == CT_INT32 ||
                cti_along_axes(&input->layout, axes).length > CTI_MAX_FLOAT32_SEARCH;
    dtype = wide ? CT_FLOAT64 : CT_FLOAT32;
    return cti_run_along(&(cti_along_call){.op = CTI_PICK_REAL(cti_arg_extreme_line, dtype),
                                           .dtype = dtype,
                                           .axes = axes,
                                           .x = input,
                                           .reduced = outputs[0],
                                           .setting = args[2].integer ? 1 : -1});
}

enum { MASK_CHUNK = 4096 };

typedef struct mask_search {
    const uint8_t *mask;
    const ct_tensor *input;
    int64_t *before; /* for each chunk, the true elements in it, and later those before it */
    int64_t *positions;
} mask_search;

static void count_chunks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const mask_search *job = context;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        const uint8_t *mask = job->mask + chunk * MASK_CHUNK;
        int64_t length = cti_min(MASK_CHUNK, job->input->numel - chunk * MASK_CHUNK);
        uint16_t count = 0;
        for (int64_t i = 0; i < length; i++)
            count += mask[i] != 0;
        job->before[chunk] = count;
    }
}

static void list_chunk(const mask_search *job, int64_t chunk) {
    int64_t first = chunk * MASK_CHUNK, length = cti_min(MASK_CHUNK, job->input->numel - first);
    int64_t wanted = job->before[chunk + 1] - job->before[chunk], count = 0;
    uint16_t found[MASK_CHUNK];
    for (int64_t i = 0; i < length && count < wanted; i++) { /* no branch depends on one element */
        found[count] = (uint16_t)i;
        count += job->mask[first + i] != 0;
    }
    int rank = job->input->layout.rank;
    const int64_t *shape = job->input->layout.shape;
    int64_t *row = job->positions + job->before[chunk] * rank;
    int64_t outer[CT_MAX_RANK] = {0}, width = rank > 0 ? shape[rank - 1] : 1, line = -width;
    for (int64_t i = 0; rank > 0 && i < count; i++, row += rank) {
        int64_t element = first + found[i];
        if (element - line >= width) {
            int64_t rest = element / width;
            line = rest * width;
            for (int axis = rank - 2; axis > 0; rest /= shape[axis--])
                outer[axis] = rest % shape[axis];
            outer[0] = rest;
        }
        for (int axis = 0; axis < rank - 1; axis++)
            row[axis] = outer[axis];
        row[rank - 1] = element - line;
    }
}

static void list_chunks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    for (int64_t chunk = begin; chunk < end; chunk++)
        list_chunk(context, chunk);
}

static ct_status nonzero_positions(const cti_arg *args, ct_tensor *const *outputs) {
    mask_search job = {.input = args[0].tensor, .positions = cti_data(outputs[0])};
    int64_t chunks = cti_ceil_div(job.input->numel, MASK_CHUNK), total = 0;
    cti_stage stage;
    cti_stage_begin(&stage);
    job.mask = cti_stage_input(&stage, args[0].tensor, CT_BOOL);
    job.before = cti_stage_scratch(&stage, chunks + 1, sizeof *job.before);
    if (stage.status != CT_OK)
        return cti_stage_end(&stage);
    cti_run_split(cti_split_items(chunks, 0.05 * MASK_CHUNK), count_chunks, &job);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        int64_t count = job.before[chunk];
        job.before[chunk] = total;
        total += count;
    }
    job.before[chunks] = total;
    if (total == args[1].integer)
        cti_run_split(cti_split_items(chunks, MASK_CHUNK), list_chunks, &job);
    else
        stage.status =
            cti_fail(CT_ERROR_VALUE, "the mask has %" PRId64 " true elements, not %" PRId64, total,
                     args[1].integer);
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_search_kernels[] = {
    {"arg_extreme", NULL, arg_extreme},
    {"nonzero_positions", NULL, nonzero_positions},
    {0},
};
