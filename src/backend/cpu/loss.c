/* The squared error, summed with no tensor of its terms. */
#include "backend/cpu/cpu.h"
#include "base/numbers.h"
#include <cotan/nn.h>

static bool sums_like_tensors(const cti_arg *args) {
    const cti_layout *input = &args[0].tensor->layout, *target = &args[1].tensor->layout;
    return (args[2].integer == CT_REDUCTION_MEAN || args[2].integer == CT_REDUCTION_SUM) &&
           args[0].tensor->numel > 1 && input->dtype == target->dtype &&
           !cti_is_half(input->dtype) && cti_same_shape(input, target);
}

static ct_status mse_loss(const cti_arg *args, ct_tensor *const *outputs) {
    const cti_layout *terms = &args[0].tensor->layout;
    uint8_t dtype = (uint8_t)terms->dtype;
    cti_instruction steps[] = {{.opcode = CTI_LOAD, .dtype = dtype, .source = {0}},
                               {.opcode = CTI_LOAD, .dtype = dtype, .source = {1}},
                               {.opcode = CTI_SUB, .dtype = dtype, .source = {0, 1}},
                               {.opcode = CTI_MUL, .dtype = dtype, .source = {2, 2}}};
    cti_loop loop = {.instructions = steps,
                     .instruction_count = CTI_COUNT(steps),
                     .results = &(cti_loop_result){.value = 3, .reduction = CTI_REDUCE_SUM},
                     .output_count = 1,
                     .input_count = 2,
                     .rank = terms->rank,
                     .shape = terms->shape,
                     .reduced = ((cti_axes)1 << terms->rank) - 1};
    CTI_TRY(cti_cpu_run_loop(&loop, (ct_tensor *[]){args[0].tensor, args[1].tensor}, outputs));
    void *sum = cti_data(outputs[0]);
    if (args[2].integer == CT_REDUCTION_MEAN)
        cti_store_float(sum, dtype, cti_load_float(sum, dtype) / (double)args[0].tensor->numel);
    return CT_OK;
}

const cti_kernel cti_cpu_loss_kernels[] = {
    {"mse_loss", sums_like_tensors, mse_loss},
    {0},
};
