/* Products and extremes of the values that go to the same place. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/primitives.h"
#include "backend/cpu/stage.h"
#include <cotan/index.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct fold_job {
    ct_fold fold;
    const int64_t *places;
    int64_t count;
    const void *values;
    void *output;
} fold_job;

/* Single values. Which one wins is too random to branch on. */
#define DEFINE_FOLD(name, type, product_type)                                                      \
    static void name(const fold_job *job) {                                                        \
        typedef type element;                                                                      \
        const element *values = job->values;                                                       \
        element *output = job->output;                                                             \
        for (int64_t i = 0; i < job->count; i++) {                                                 \
            element value = values[i], *place = output + job->places[i];                           \
            if (job->fold == CT_FOLD_PROD)                                                         \
                *place = (element)((product_type)*place * (product_type)value);                    \
            else if (isnan((double)value))                                                         \
                *place = value;                                                                    \
            else if (job->fold == CT_FOLD_AMAX)                                                    \
                *place = value > *place ? value : *place;                                          \
            else                                                                                   \
                *place = value < *place ? value : *place;                                          \
        }                                                                                          \
    }

DEFINE_FOLD(fold_float32, float, float)
DEFINE_FOLD(fold_float64, double, double)
DEFINE_FOLD(fold_int64, int64_t, uint64_t)

static void fold_rows(const fold_job *job, ct_dtype dtype, int64_t width) {
    static const cti_opcode opcodes[] = {
        [CT_FOLD_PROD] = CTI_MUL, [CT_FOLD_AMAX] = CTI_MAXIMUM, [CT_FOLD_AMIN] = CTI_MINIMUM};
    cti_map_fn *map = cti_find_map(opcodes[job->fold], dtype);
    int64_t bytes = width * (int64_t)cti_itemsize(dtype);
    for (int64_t i = 0; i < job->count; i++) {
        char *row = (char *)job->output + job->places[i] * bytes;
        map(row, row, (const char *)job->values + i * bytes, NULL, width, 0);
    }
}

/* In place of the input, a product starts from 1, and an extreme from any of its values. */
static void forget_input(const fold_job *job, ct_dtype dtype, int64_t width) {
    size_t itemsize = cti_itemsize(dtype), bytes = (size_t)width * itemsize;
    for (int64_t i = 0; i < job->count; i++) {
        char *row = (char *)job->output + (size_t)job->places[i] * bytes;
        memcpy(row, (const char *)job->values + (size_t)i * bytes, bytes);
        for (size_t at = 0; at < bytes && job->fold == CT_FOLD_PROD; at += itemsize)
            cti_store_float(row + at, dtype, 1);
    }
}

static ct_status fold_at(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = outputs[0]->layout.dtype;
    int64_t size = outputs[0]->layout.shape[0], width = outputs[0]->numel / size;
    cti_stage stage;
    cti_stage_begin(&stage);
    const void *input = cti_stage_input(&stage, args[0].tensor, dtype);
    const int64_t *places = cti_stage_input(&stage, args[1].tensor, CT_INT64);
    fold_job job = {(ct_fold)args[3].integer, places, args[1].tensor->numel,
                    cti_stage_input(&stage, args[2].tensor, dtype), cti_data(outputs[0])};
    for (int64_t i = 0; i < args[1].tensor->numel && stage.status == CT_OK; i++)
        if (places[i] < 0 || places[i] >= size)
            stage.status =
                cti_fail(CT_ERROR_INDEX,
                         "index %" PRId64 " is out of bounds for dimension 0 with size %" PRId64,
                         places[i], size);
    if (stage.status != CT_OK)
        return cti_stage_end(&stage);
    memcpy(job.output, input, (size_t)outputs[0]->numel * cti_itemsize(dtype));
    if (!args[4].integer)
        forget_input(&job, dtype, width);
    if (width > 1)
        fold_rows(&job, dtype, width);
    else
        (dtype == CT_FLOAT32   ? fold_float32
         : dtype == CT_FLOAT64 ? fold_float64
                               : fold_int64)(&job);
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_fold_at_kernels[] = {
    {"fold_at", NULL, fold_at},
    {0},
};
