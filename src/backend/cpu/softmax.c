/* The softmax family. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/indexing.h"
#include "backend/cpu/lines.h"
#include "base/numbers.h"

/* Up to this many elements, float64 throughout costs little, and leaves only the last rounding. */
enum { SMALL_LOGSUMEXP = 1024 };

static ct_status logsumexp(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    ct_dtype dtype =
        input->numel <= SMALL_LOGSUMEXP ? CT_FLOAT64 : cti_compute_dtype(input->layout.dtype);
    return cti_run_along(&(cti_along_call){.op = CTI_PICK_REAL(cti_logsumexp_line, dtype),
                                           .dtype = dtype,
                                           .axes = cti_arg_axes(&args[1], input->layout.rank),
                                           .x = input,
                                           .reduced = outputs[0]});
}

static ct_status map_lines(const cti_line_op *op, ct_tensor *x, ct_tensor *y, const cti_arg *dim,
                           ct_tensor *output) {
    return cti_run_along(&(cti_along_call){.op = op,
                                           .dtype = cti_compute_dtype(output->layout.dtype),
                                           .axes = cti_arg_axes(dim, x->layout.rank),
                                           .x = x,
                                           .y = y,
                                           .out = output});
}

static ct_status softmax_along(const cti_arg *args, ct_tensor *const *outputs) {
    return map_lines(CTI_PICK_REAL(cti_softmax_line, outputs[0]->layout.dtype), args[0].tensor,
                     NULL, &args[1], outputs[0]);
}

static ct_status log_softmax_along(const cti_arg *args, ct_tensor *const *outputs) {
    return map_lines(CTI_PICK_REAL(cti_log_softmax_line, outputs[0]->layout.dtype), args[0].tensor,
                     NULL, &args[1], outputs[0]);
}

static ct_status softmax_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return map_lines(CTI_PICK_REAL(cti_softmax_backward_line, outputs[0]->layout.dtype),
                     args[0].tensor, args[1].tensor, &args[2], outputs[0]);
}

static ct_status log_softmax_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return map_lines(CTI_PICK_REAL(cti_log_softmax_backward_line, outputs[0]->layout.dtype),
                     args[0].tensor, args[1].tensor, &args[2], outputs[0]);
}

static bool computes_in_own_dtype(const cti_arg *args) {
    return !cti_is_half(args[0].tensor->layout.dtype);
}

/* The arguments are (output, grad, dim, positions). */
static ct_status log_softmax_picks_backward(const cti_arg *args, ct_tensor *const *outputs) {
    uint8_t dtype = (uint8_t)outputs[0]->layout.dtype;
    cti_instruction steps[] = {{.opcode = CTI_LOAD, .dtype = dtype, .source = {0}},
                               {.opcode = CTI_LOAD, .dtype = dtype, .source = {1}},
                               {.opcode = CTI_EXP, .dtype = dtype, .source = {0}},
                               {.opcode = CTI_NEG, .dtype = dtype, .source = {1}},
                               {.opcode = CTI_MUL, .dtype = dtype, .source = {2, 3}}};
    cti_loop loop = {.instructions = steps,
                     .instruction_count = CTI_COUNT(steps),
                     .results = &(cti_loop_result){.value = 4, .reduction = CTI_STORE},
                     .output_count = 1,
                     .input_count = 2,
                     .rank = outputs[0]->layout.rank,
                     .shape = outputs[0]->layout.shape};
    CTI_TRY(cti_cpu_run_loop(&loop, (ct_tensor *[]){args[0].tensor, args[1].tensor}, outputs));
    cti_arg addition[] = {CTI_TENSOR(outputs[0]), args[2], args[3], args[1], CTI_INT(true)};
    return cti_cpu_scatter_values(addition, outputs);
}

const cti_kernel cti_cpu_softmax_kernels[] = {
    {"logsumexp", NULL, logsumexp},
    {"softmax_along", NULL, softmax_along},
    {"log_softmax_along", NULL, log_softmax_along},
    {"softmax_backward", NULL, softmax_backward},
    {"log_softmax_backward", NULL, log_softmax_backward},
    {"log_softmax_picks_backward", computes_in_own_dtype, log_softmax_picks_backward},
    {0},
};
