/* Products and extremes of the values that go to the same place. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/stage.h"
#include <cotan/index.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static void fold_floats(double *place, double value, ct_fold fold) {
    if (fold == CT_FOLD_PROD)
        *place *= value;
    else if (isnan(value) || (fold == CT_FOLD_AMAX ? value > *place : value < *place))
        *place = value;
}

static void fold_integers(int64_t *place, int64_t value, ct_fold fold) {
    if (fold == CT_FOLD_PROD)
        *place = (int64_t)((uint64_t)*place * (uint64_t)value);
    else if (fold == CT_FOLD_AMAX ? value > *place : value < *place)
        *place = value;
}

static void fold_all(const cti_arg *args, const int64_t *places, const void *values, void *output) {
    ct_fold fold = (ct_fold)args[3].integer;
    bool is_float = args[0].tensor->layout.dtype == CT_FLOAT64;
    int64_t count = args[1].tensor->numel;
    /* In place of the input, a product starts from 1, and an extreme from any of its values. */
    for (int64_t i = 0; i < count && !args[4].integer; i++)
        if (is_float)
            ((double *)output)[places[i]] = fold == CT_FOLD_PROD ? 1 : ((const double *)values)[i];
        else
            ((int64_t *)output)[places[i]] =
                fold == CT_FOLD_PROD ? 1 : ((const int64_t *)values)[i];
    for (int64_t i = 0; i < count; i++)
        if (is_float)
            fold_floats((double *)output + places[i], ((const double *)values)[i], fold);
        else
            fold_integers((int64_t *)output + places[i], ((const int64_t *)values)[i], fold);
}

static ct_status fold_at(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = outputs[0]->layout.dtype;
    int64_t size = outputs[0]->numel;
    cti_stage stage;
    cti_stage_begin(&stage);
    const void *input = cti_stage_input(&stage, args[0].tensor, dtype);
    const int64_t *places = cti_stage_input(&stage, args[1].tensor, CT_INT64);
    const void *values = cti_stage_input(&stage, args[2].tensor, dtype);
    void *output = cti_stage_output(&stage, outputs[0], dtype);
    for (int64_t i = 0; i < args[1].tensor->numel && stage.status == CT_OK; i++)
        if (places[i] < 0 || places[i] >= size)
            stage.status =
                cti_fail(CT_ERROR_INDEX,
                         "index %" PRId64 " is out of bounds for dimension 0 with size %" PRId64,
                         places[i], size);
    if (stage.status == CT_OK)
        fold_all(args, places, values, memcpy(output, input, (size_t)size * cti_itemsize(dtype)));
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_fold_at_kernels[] = {
    {"fold_at", NULL, fold_at},
    {0},
};
