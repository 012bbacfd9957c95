/* Random numbers, from the same words as the CPU's. */
#include "backend/gpu/kernels/random.h"

#include "backend/gpu/gpu.h"

extern const char cti_gpu_source_philox[], cti_gpu_source_random[];

static const cti_gpu_code code = {"draw", {cti_gpu_source_philox, cti_gpu_source_random}};

static ct_status draw(const char *kind, draw_parameters p, const ct_tensor *key,
                      const ct_tensor *output) {
    ct_dtype dtype = output->layout.dtype;
    int each = dtype == CT_INT64 ? 1 : dtype == CT_FLOAT64 ? 2 : 4;
    p.count = output->numel;
    p.key_stride = key->layout.strides[0];
    p.is_aligned = cti_gpu_is_aligned(cti_data(output), (size_t)each * cti_itemsize(dtype));
    const void *buffers[] = {cti_data(key), cti_data(output)};
    return CTI_GPU_LAUNCH(cti_gpu_find(&code, "T=%s EACH=%d %s=1", cti_gpu_type(dtype), each, kind),
                          cti_gpu_groups(cti_gpu_ceil_div(p.count, each)), buffers, &p);
}

static ct_status random_uniform(const cti_arg *args, ct_tensor *const *outputs) {
    return draw("UNIFORM", (draw_parameters){0}, args[0].tensor, outputs[0]);
}

static ct_status random_normal(const cti_arg *args, ct_tensor *const *outputs) {
    return draw("NORMAL", (draw_parameters){0}, args[0].tensor, outputs[0]);
}

static ct_status random_integers(const cti_arg *args, ct_tensor *const *outputs) {
    uint64_t low = (uint64_t)args[2].integer, range = (uint64_t)args[3].integer - low;
    return draw("INTEGERS", (draw_parameters){.low = low, .range = range}, args[0].tensor,
                outputs[0]);
}

static ct_status random_mask(const cti_arg *args, ct_tensor *const *outputs) {
    double threshold = args[2].real * 0x1p32 + 0.5;
    threshold = threshold >= 0x1p32 ? 0x1p32 : threshold >= 1 ? threshold : 0;
    return draw("MASK", (draw_parameters){.threshold = (uint64_t)threshold}, args[0].tensor,
                outputs[0]);
}

const cti_kernel cti_gpu_random_kernels[] = {
    {"random_uniform", NULL, random_uniform},
    {"random_normal", NULL, random_normal},
    {"random_integers", NULL, random_integers},
    {"random_mask", NULL, random_mask},
    {0},
};
