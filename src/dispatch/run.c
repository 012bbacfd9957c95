/* Hands an op to the back end, as a loop program or by its kernel. */
#include "dispatch/run.h"

#include "backend/cpu/cpu.h"
#include "base/isa.h"

enum { LONG_KERNEL_ELEMENTS = 1 << 16 };

static const cti_backend *const backend = &cti_cpu_backend;
static const cti_kernel no_kernel;
static void *(*enter_long_kernel)(void);
static void (*leave_long_kernel)(void *);
static _Thread_local bool keeps_host_lock;

bool cti_keep_host_lock(bool keep) {
    bool before = keeps_host_lock;
    keeps_host_lock = keep;
    return before;
}

void cti_set_long_kernel_hooks(void *(*enter)(void), void (*leave)(void *)) {
    enter_long_kernel = enter;
    leave_long_kernel = leave;
}

static const cti_kernel *kernel_of(cti_op *op) {
    const cti_kernel *kernel = atomic_load_explicit(&op->kernel, memory_order_relaxed);
    if (!kernel) {
        kernel = backend->find_kernel(op->name);
        kernel = kernel ? kernel : &no_kernel;
        atomic_store_explicit(&op->kernel, kernel, memory_order_relaxed);
    }
    return kernel;
}

bool cti_has_kernel(const cti_call *call) {
    if (call->op->opcode || call->op->reduction)
        return true;
    const cti_kernel *kernel = kernel_of(call->op);
    return kernel->run && (!kernel->accepts || kernel->accepts(call->args));
}

static ct_status run_elementwise(const cti_call *call, ct_tensor *output) {
    cti_opcode opcode = call->op->opcode;
    if (opcode == CTI_CAST)
        return cti_cpu_copy(output, call->args[0].tensor);
    int arity = cti_opcode_arity(opcode);
    ct_dtype computed = cti_compute_dtype(call->promoted);
    /* A half tensor that was filled with 0.1 equals 0.1. */
    ct_dtype loaded =
        cti_is_comparison(opcode) && cti_is_half(call->promoted) ? call->promoted : computed;
    ct_tensor *inputs[3];
    cti_instruction program[4];
    for (int i = 0; i < arity; i++) {
        inputs[i] = call->args[i].tensor;
        program[i] = (cti_instruction){.opcode = CTI_LOAD,
                                       .dtype = opcode == CTI_WHERE && i == 0 ? CT_BOOL : loaded,
                                       .source = {(uint16_t)i}};
    }
    program[arity] = (cti_instruction){.opcode = opcode, .dtype = computed, .source = {0, 1, 2}};
    cti_loop_result result = {(uint16_t)arity, CTI_STORE};
    cti_loop loop = {.instructions = program,
                     .instruction_count = arity + 1,
                     .results = &result,
                     .output_count = 1,
                     .input_count = arity,
                     .rank = output->layout.rank,
                     .shape = output->layout.shape};
    return backend->run_loop(&loop, inputs, &output);
}

static ct_status run_reduction(const cti_call *call, ct_tensor *output) {
    ct_tensor *input = call->args[0].tensor;
    int rank = input->layout.rank;
    cti_axes axes = cti_arg_axes(&call->args[1], rank);
    ct_tensor kept; /* the output, with the reduced axes put back */
    if (output->layout.rank != rank) {
        cti_layout layout;
        cti_layout_copy(&layout, &output->layout);
        layout.rank = rank;
        for (int axis = 0, own = 0; axis < rank; axis++) {
            bool reduced = axes >> axis & 1;
            layout.shape[axis] = reduced ? 1 : output->layout.shape[own];
            layout.strides[axis] = reduced ? 1 : output->layout.strides[own++];
        }
        cti_borrow_view(&kept, output, &layout);
        output = &kept;
    }
    /* As in PyTorch, the input is converted to the result's dtype first. */
    cti_instruction load = {.opcode = CTI_LOAD, .dtype = output->layout.dtype};
    cti_loop_result result = {0, axes ? call->op->reduction : CTI_STORE};
    cti_loop loop = {.instructions = &load,
                     .instruction_count = 1,
                     .results = &result,
                     .output_count = 1,
                     .input_count = 1,
                     .rank = rank,
                     .shape = input->layout.shape,
                     .reduced = axes};
    return backend->run_loop(&loop, &input, &output);
}

ct_status cti_run_kernel(const cti_call *call, ct_tensor *const *outputs) {
    CTI_TRY(cti_require_isa());
    cti_op *op = call->op;
    int64_t produced = 0;
    for (int i = 0; i < cti_output_count(op); i++)
        produced += outputs[i]->numel;
    if (produced == 0 && !(op->flags & CTI_NO_OUTPUT))
        return CT_OK;
    bool is_long =
        call->elements + produced >= LONG_KERNEL_ELEMENTS && enter_long_kernel && !keeps_host_lock;
    void *token = is_long ? enter_long_kernel() : NULL;
    ct_status status = op->opcode      ? run_elementwise(call, outputs[0])
                       : op->reduction ? run_reduction(call, outputs[0])
                                       : kernel_of(op)->run(call->args, outputs);
    if (is_long)
        leave_long_kernel(token);
    return status;
}

ct_status cti_run_copy(ct_tensor *to, ct_tensor *from) {
    static cti_op copy = {.name = "copy", .opcode = CTI_CAST};
    cti_call call = {.op = &copy, .args = &CTI_TENSOR(from), .count = 1};
    return cti_run_kernel(&call, &to);
}

ct_status cti_check_writable(const ct_tensor *tensor) {
    if (tensor->storage->read_only)
        return cti_fail(CT_ERROR_STATE, "the tensor's memory is read-only; clone it first");
    if (!tensor->contiguous && cti_may_overlap_itself(&tensor->layout))
        return cti_fail(CT_ERROR_STATE,
                        "more than one element of the written-to tensor refers to a "
                        "single memory location; clone it first");
    return CT_OK;
}
