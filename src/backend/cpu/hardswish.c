/* hardsigmoid(input), hardswish(input) and hardswish_backward(grad, input), all composite. As loop
 * programs they have three to seven instructions, which take longer than the memory does. */
#include "backend/cpu/hardswish.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "tensor/tracing.h"

typedef struct map_job {
    cti_map_fn *map;
    float *output;
    const float *first, *input;
} map_job;

static void run_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const map_job *job = context;
    job->map(job->output + begin, job->first + begin, job->input + begin, NULL, end - begin, 0);
}

static ct_status run(cti_map_fn *map, ct_tensor *first, ct_tensor *input, ct_tensor *output) {
    map_job job = {map, cti_data(output), cti_data(first), cti_data(input)};
    cti_run_on_elements(output->numel, 0.15, run_range, &job);
    return CT_OK;
}

static ct_status hardsigmoid(const cti_arg *args, ct_tensor *const *outputs) {
    return run(CTI_PICK_ISA(cti_hardswish)->hardsigmoid, args[0].tensor, args[0].tensor,
               outputs[0]);
}

static ct_status hardswish(const cti_arg *args, ct_tensor *const *outputs) {
    return run(CTI_PICK_ISA(cti_hardswish)->forward, args[0].tensor, args[0].tensor, outputs[0]);
}

static ct_status hardswish_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return run(CTI_PICK_ISA(cti_hardswish)->backward, args[0].tensor, args[1].tensor, outputs[0]);
}

/* A graph fuses the decomposition with its neighbours. */
static bool accepts(const cti_arg *args) {
    return !cti_tracing() && args[0].tensor->contiguous &&
           args[0].tensor->layout.dtype == CT_FLOAT32;
}

static bool accepts_both(const cti_arg *args) {
    return accepts(args) && accepts(args + 1);
}

const cti_kernel cti_cpu_hardswish_kernels[] = {
    {"hardsigmoid", accepts, hardsigmoid},
    {"hardswish", accepts, hardswish},
    {"hardswish_backward", accepts_both, hardswish_backward},
    {0},
};
