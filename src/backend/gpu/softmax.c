/* The softmax family. */
#include "backend/gpu/lines.h"

extern const char cti_gpu_source_softmax[];

#define SOFTMAX_CODE(entry)                                                                        \
    {                                                                                              \
        entry, {                                                                                   \
            CTI_GPU_LINE_SOURCES, cti_gpu_source_softmax                                           \
        }                                                                                          \
    }

static const cti_gpu_code softmax_code = SOFTMAX_CODE("softmax");

/* As on the CPU, so that only the last rounding is left where that costs little. */
enum { SMALL_LOGSUMEXP = 1024 };

static ct_status run(const cti_gpu_code *code, const cti_arg *dim, cti_gpu_line_call call) {
    ct_dtype dtype = call.x->layout.dtype, computing = cti_compute_dtype(dtype);
    if (call.reduced && call.x->numel <= SMALL_LOGSUMEXP && cti_gpu_limits_now()->has_float64)
        computing = CT_FLOAT64;
    call.function = cti_gpu_find(code, "T=%s R=%s", cti_gpu_type(dtype), cti_gpu_type(computing));
    call.axes = cti_arg_axes(dim, call.x->layout.rank);
    return cti_gpu_run_lines(&call);
}

static ct_status logsumexp(const cti_arg *args, ct_tensor *const *outputs) {
    static const cti_gpu_code code = SOFTMAX_CODE("logsumexp");
    return run(&code, &args[1], (cti_gpu_line_call){.x = args[0].tensor, .reduced = outputs[0]});
}

static ct_status logsumexp_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return run(
        &softmax_code, &args[2],
        (cti_gpu_line_call){.x = args[1].tensor, .weight = args[0].tensor, .out = outputs[0]});
}

static ct_status softmax_along(const cti_arg *args, ct_tensor *const *outputs) {
    return run(&softmax_code, &args[1],
               (cti_gpu_line_call){.x = args[0].tensor, .out = outputs[0]});
}

static ct_status log_softmax_along(const cti_arg *args, ct_tensor *const *outputs) {
    static const cti_gpu_code code = SOFTMAX_CODE("log_softmax");
    return run(&code, &args[1], (cti_gpu_line_call){.x = args[0].tensor, .out = outputs[0]});
}

static ct_status softmax_backward(const cti_arg *args, ct_tensor *const *outputs) {
    static const cti_gpu_code code = SOFTMAX_CODE("softmax_backward");
    return run(&code, &args[2],
               (cti_gpu_line_call){.x = args[0].tensor, .y = args[1].tensor, .out = outputs[0]});
}

static ct_status log_softmax_backward(const cti_arg *args, ct_tensor *const *outputs) {
    static const cti_gpu_code code = SOFTMAX_CODE("log_softmax_backward");
    return run(&code, &args[2],
               (cti_gpu_line_call){.x = args[0].tensor, .y = args[1].tensor, .out = outputs[0]});
}

static bool accepts_forward(const cti_arg *args) {
    return cti_gpu_has_lines_along(args[0].tensor, &args[1]);
}

static bool accepts_backward(const cti_arg *args) {
    return accepts_forward(args + 1);
}

const cti_kernel cti_gpu_softmax_kernels[] = {
    {"logsumexp", accepts_forward, logsumexp},
    {"softmax_along", accepts_forward, softmax_along},
    {"log_softmax_along", accepts_forward, log_softmax_along},
    {"logsumexp_backward", accepts_backward, logsumexp_backward},
    {"softmax_backward", accepts_backward, softmax_backward},
    {"log_softmax_backward", accepts_backward, log_softmax_backward},
    {0},
};
