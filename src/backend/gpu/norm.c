/* Norms along axes and of whole tensors, and division by them. */
#include "backend/gpu/lines.h"
#include "backend/gpu/many.h"
#include "base/numbers.h"

#include <math.h>

extern const char cti_gpu_source_norm[];

static const cti_gpu_code norm_code = {"line_norm", {CTI_GPU_LINE_SOURCES, cti_gpu_source_norm}};

static bool is_common_order(double p) {
    return p == 2 || p == 1 || p == INFINITY;
}

static ct_status run(const cti_gpu_code *code, double p, const cti_arg *dim, bool eps_inside,
                     cti_gpu_line_call call) {
    ct_dtype result = (call.reduced ? call.reduced : call.x)->layout.dtype;
    call.function =
        cti_gpu_find(code, "T=%s R=%s NORM=%s ORDER=%d EPS_INSIDE=%d DIVIDES=%d",
                     cti_gpu_type(call.x->layout.dtype), cti_gpu_type(cti_compute_dtype(result)),
                     cti_gpu_type(result), isinf(p) ? 0 : (int)p, eps_inside, call.out != NULL);
    call.axes = cti_arg_axes(dim, call.x->layout.rank);
    /* So that eps is in range too. */
    call.least_extent = eps_inside ? sqrt(call.eps) : fmax(call.eps, 0);
    return cti_gpu_run_lines(&call);
}

static bool accepts_order_and_dim(const cti_arg *args) {
    return is_common_order(args[1].real) && cti_gpu_has_lines_along(args[0].tensor, &args[2]);
}

static bool accepts_p_norm(const cti_arg *args) {
    return accepts_order_and_dim(args) &&
           (args[4].integer != CT_FLOAT64 || cti_gpu_limits_now()->has_float64);
}

static ct_status p_norm(const cti_arg *args, ct_tensor *const *outputs) {
    return run(&norm_code, args[1].real, &args[2], false,
               (cti_gpu_line_call){.x = args[0].tensor, .reduced = outputs[0]});
}

static ct_status normalize(const cti_arg *args, ct_tensor *const *outputs) {
    return run(&norm_code, args[1].real, &args[2], false,
               (cti_gpu_line_call){.x = args[0].tensor, .out = outputs[0], .eps = args[3].real});
}

static bool accepts_l2_normalize(const cti_arg *args) {
    return cti_gpu_has_lines_along(args[0].tensor, &args[1]);
}

static ct_status l2_normalize_with_norm(const cti_arg *args, ct_tensor *const *outputs) {
    return run(
        &norm_code, 2, &args[1], true,
        (cti_gpu_line_call){
            .x = args[0].tensor, .out = outputs[0], .reduced = outputs[1], .eps = args[2].real});
}

static bool accepts_backward(const cti_arg *args) {
    return accepts_l2_normalize(args + 1);
}

static ct_status normalize_backward(const cti_arg *args, ct_tensor *const *outputs) {
    static const cti_gpu_code code = {"normalize_backward",
                                      {CTI_GPU_LINE_SOURCES, cti_gpu_source_norm}};
    return run(
        &code, 2, &args[2], args[4].integer,
        (cti_gpu_line_call){
            .x = args[1].tensor, .y = args[0].tensor, .out = outputs[0], .eps = args[3].real});
}

/* ---- Whole tensors. The norm of one is the norm of its chunks' norms. ---- */

enum { CHUNK = 16384, WHOLE = 1 << 30 };

static bool accepts_tensors(const cti_arg *args) {
    for (int i = 0; i < args[0].count; i++)
        if (!args[0].tensors[i]->contiguous && !cti_is_dense(&args[0].tensors[i]->layout))
            return false;
    return is_common_order(args[1].real) && args[2].integer == CT_FLOAT64 &&
           cti_gpu_limits_now()->has_float64;
}

static int64_t chunks_of(const ct_tensor *tensor) {
    return cti_max(cti_ceil_div(tensor->numel, CHUNK), 1);
}

static void begin_norms(cti_gpu_many *many, ct_dtype dtype, double p, int64_t chunk,
                        const char *norms) {
    static const cti_gpu_many_code code = {{"chunk_norms", {0}},
                                           {CTI_GPU_LINE_SOURCES, cti_gpu_source_norm}};
    cti_gpu_many_begin(many, &code, norms, 1, chunk, "T=%s R=%s NORM=f64 ORDER=%d",
                       cti_gpu_type(dtype), cti_gpu_type(cti_compute_dtype(dtype)),
                       isinf(p) ? 0 : (int)p);
}

static ct_status measure_chunks(const cti_arg *list, ct_dtype dtype, double p, const char *norms) {
    cti_gpu_many many;
    begin_norms(&many, dtype, p, CHUNK, norms);
    int64_t slot = 0;
    for (int i = 0; i < list->count; slot += chunks_of(list->tensors[i++])) {
        const ct_tensor *tensor = list->tensors[i];
        /* An empty one joins the first's launch. */
        if ((tensor->numel > 0 ? tensor : list->tensors[0])->layout.dtype == dtype)
            CTI_TRY(cti_gpu_many_add(&many,
                                     (const void *[]){tensor->numel ? cti_data(tensor) : NULL},
                                     tensor->numel, slot));
    }
    return cti_gpu_many_flush(&many);
}

static ct_status join_chunks(const cti_arg *list, double p, const char *parts, const char *norms) {
    cti_gpu_many many;
    begin_norms(&many, CT_FLOAT64, p, WHOLE, norms);
    for (int i = 0; i < list->count;
         parts += sizeof(double) * (size_t)chunks_of(list->tensors[i++]))
        CTI_TRY(cti_gpu_many_add(&many, (const void *[]){parts}, chunks_of(list->tensors[i]), i));
    return cti_gpu_many_flush(&many);
}

static ct_status tensor_norms(const cti_arg *args, ct_tensor *const *outputs) {
    int64_t chunks = 0;
    for (int i = 0; i < args[0].count; i++)
        chunks += chunks_of(args[0].tensors[i]);
    char *norms = cti_data(outputs[0]);
    char *parts = chunks > args[0].count ? cti_gpu_alloc((size_t)chunks * sizeof(double)) : norms;
    ct_status status = parts ? CT_OK : cti_failed();
    for (ct_dtype dtype = CT_FLOAT16; dtype <= CT_FLOAT64 && status == CT_OK; dtype++)
        status = measure_chunks(&args[0], dtype, args[1].real, parts);
    if (parts == norms)
        return status;
    if (status == CT_OK)
        status = join_chunks(&args[0], args[1].real, parts, norms);
    cti_gpu_free(parts);
    return status;
}

const cti_kernel cti_gpu_norm_kernels[] = {
    {"p_norm", accepts_p_norm, p_norm},
    {"normalize", accepts_order_and_dim, normalize},
    {"l2_normalize_with_norm", accepts_l2_normalize, l2_normalize_with_norm},
    {"normalize_backward", accepts_backward, normalize_backward},
    {"tensor_norms", accepts_tensors, tensor_norms},
    {0},
};
