/* Poisson and gamma numbers, in float64, from the same words and rules as the CPU's. */
#include "backend/gpu/kernels/rejection.h"

#include "backend/gpu/elements.h"

extern const char cti_gpu_source_philox[], cti_gpu_source_word_stream[],
    cti_gpu_source_scalar_portable[], cti_gpu_source_scalar_rejection[], cti_gpu_source_rejection[];

static const cti_gpu_code code = {"reject",
                                  {cti_gpu_source_faults, cti_gpu_source_philox,
                                   cti_gpu_source_word_stream, cti_gpu_source_scalar_portable,
                                   cti_gpu_source_scalar_rejection, cti_gpu_source_rejection}};

static ct_status run(const char *definitions, const cti_arg *args, const ct_tensor *output) {
    rejection_parameters p = {output->numel, args[0].tensor->layout.strides[0],
                              args[1].tensor->layout.strides[0]};
    const void *buffers[] = {cti_data(args[0].tensor), cti_data(args[1].tensor), cti_data(output)};
    CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find(&code, "%s", definitions), cti_gpu_groups(p.count), buffers,
                           &p));
    return cti_gpu_check_fault();
}

static ct_status random_poisson(const cti_arg *args, ct_tensor *const *outputs) {
    return run("DRAW=poisson FLAW=CTI_BAD_RATE", args, outputs[0]);
}

static ct_status random_gamma(const cti_arg *args, ct_tensor *const *outputs) {
    return run("DRAW=gamma_draw FLAW=CTI_BAD_GAMMA_SHAPE", args, outputs[0]);
}

static ct_status gamma_slope(const cti_arg *args, ct_tensor *const *outputs) {
    return run("FLAW=CTI_BAD_GAMMA_SHAPE", args, outputs[0]);
}

const cti_kernel cti_gpu_rejection_kernels[] = {
    {"random_poisson", cti_gpu_has_float64, random_poisson},
    {"random_gamma", cti_gpu_has_float64, random_gamma},
    {"gamma_slope", cti_gpu_has_float64, gamma_slope},
    {0},
};
