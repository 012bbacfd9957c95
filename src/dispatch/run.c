/* Hands an op to the back end, as a loop program or by its kernel. */
#include "dispatch/run.h"

#include "backend/cpu/cpu.h"
#include "backend/placed.h"
#include "base/isa.h"
#include "dispatch/formula.h"
#include "ir/work.h"

enum { LONG_KERNEL_ELEMENTS = 1 << 16 };

static const cti_kernel no_kernel;
static void *(*enter_long_kernel)(void);
static void (*leave_long_kernel)(void *);
static _Thread_local bool keeps_host_lock;
static char null_token;

bool cti_keep_host_lock(bool keep) {
    bool before = keeps_host_lock;
    keeps_host_lock = keep;
    return before;
}

void cti_set_long_kernel_hooks(void *(*enter)(void), void (*leave)(void *)) {
    enter_long_kernel = enter;
    leave_long_kernel = leave;
}

void *cti_enter_long_work(void) {
    if (!enter_long_kernel || keeps_host_lock)
        return NULL;
    void *token = enter_long_kernel();
    return token ? token : &null_token;
}

void cti_leave_long_work(void *token) {
    if (token)
        leave_long_kernel(token == &null_token ? NULL : token);
}

static const cti_kernel *kernel_of(cti_op *op) {
    const cti_kernel *kernel = atomic_load_explicit(&op->kernel, memory_order_relaxed);
    if (!kernel) {
        kernel = cti_cpu_backend.find_kernel(op->name);
        kernel = kernel ? kernel : &no_kernel;
        atomic_store_explicit(&op->kernel, kernel, memory_order_relaxed);
    }
    return kernel;
}

bool cti_has_kernel(const cti_call *call) {
    if (call->is_traced && cti_trace_decomposes(call->op, call->args, call->count))
        return false;
    if (call->op->opcode || call->op->reduction)
        return true;
    if (CTI_UNLIKELY(call->device)) {
        if (cti_device_kernel(call->device, call->op, call->args))
            return true;
        if (call->op->decompose || call->op->decompose_many || call->op->lower)
            return false;
    }
    const cti_kernel *kernel = kernel_of(call->op);
    return kernel->run && (!kernel->accepts || kernel->accepts(call->args));
}

static inline ct_status run_loop_now(const cti_loop *loop, ct_tensor *const *inputs,
                                     ct_tensor *const *outputs) {
    return cti_has_devices() ? cti_run_placed_loop(loop, inputs, outputs)
                             : cti_cpu_run_loop(loop, inputs, outputs);
}

static inline ct_status run_loop(const cti_call *call, const cti_loop *loop,
                                 ct_tensor *const *inputs, ct_tensor *output) {
    return call->is_traced ? cti_trace_loop(call->op->name, loop, inputs, &output)
                           : run_loop_now(loop, inputs, &output);
}

ct_dtype cti_loaded_dtype(const cti_call *call, int arg, const ct_tensor *output) {
    cti_opcode opcode = call->op->opcode;
    if (opcode == CTI_CAST)
        return output->layout.dtype;
    if (opcode == CTI_WHERE && arg == 0)
        return CT_BOOL;
    /* A half tensor that was filled with 0.1 equals 0.1. */
    return cti_is_comparison(opcode) && cti_is_half(call->promoted)
               ? call->promoted
               : cti_compute_dtype(call->promoted);
}

static ct_status run_elementwise(const cti_call *call, ct_tensor *output) {
    cti_opcode opcode = call->op->opcode;
    int arity = cti_opcode_arity(opcode);
    ct_dtype computed = cti_compute_dtype(call->promoted);
    bool is_copy = opcode == CTI_CAST; /* the load does it all */
    ct_tensor *inputs[3];
    cti_instruction program[4];
    for (int i = 0; i < arity; i++) {
        inputs[i] = call->args[i].tensor;
        program[i] = (cti_instruction){.opcode = CTI_LOAD,
                                       .dtype = cti_loaded_dtype(call, i, output),
                                       .source = {(uint16_t)i}};
    }
    program[arity] = (cti_instruction){.opcode = opcode, .dtype = computed, .source = {0, 1, 2}};
    cti_loop_result result = {(uint16_t)(arity - is_copy), CTI_STORE};
    cti_loop loop = {.instructions = program,
                     .instruction_count = arity + !is_copy,
                     .results = &result,
                     .output_count = 1,
                     .input_count = arity,
                     .rank = output->layout.rank,
                     .shape = output->layout.shape};
    return run_loop(call, &loop, inputs, output);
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
    return run_loop(call, &loop, &input, output);
}

static __attribute__((noinline)) ct_status run_on_device(const cti_call *call,
                                                         ct_tensor *const *outputs) {
    const cti_kernel *own = cti_device_kernel(call->device, call->op, call->args);
    return cti_run_placed_kernel(own ? call->device : CTI_CPU, own ? own : kernel_of(call->op),
                                 call->op, call->args, call->count, outputs);
}

static bool falls_back(const cti_call *call) {
    return !call->op->opcode && !call->op->reduction &&
           !cti_device_kernel(call->device, call->op, call->args);
}

static inline ct_status run_call(const cti_call *call, ct_tensor *const *outputs) {
    cti_op *op = call->op;
    return op->opcode        ? run_elementwise(call, outputs[0])
           : op->reduction   ? run_reduction(call, outputs[0])
           : call->is_traced ? cti_trace_kernel(op, call->args, call->count, outputs)
           : call->device    ? run_on_device(call, outputs)
                             : kernel_of(op)->run(call->args, outputs);
}

static __attribute__((cold, noinline)) ct_status run_profiled(const cti_call *call,
                                                              ct_tensor *const *outputs) {
    cti_stretch stretch;
    cti_begin_stretch(&stretch);
    ct_status status = run_call(call, outputs);
    cti_record_call(&stretch, call->op, call->args, call->count, outputs);
    return status;
}

ct_status cti_run_kernel(const cti_call *call, ct_tensor *const *outputs) {
    CTI_TRY(cti_require_isa());
    if (CTI_UNLIKELY(cti_current_formula != NULL))
        CTI_TRY(cti_settle_formula());
    cti_op *op = call->op;
    int64_t produced = 0;
    for (int i = 0; i < cti_output_count(op); i++)
        produced += outputs[i]->numel;
    if (produced == 0 && !(op->flags & CTI_NO_OUTPUT))
        return CT_OK;
    if (CTI_UNLIKELY(call->device) && falls_back(call))
        CTI_TRY(cti_warn_of_fallback(call->device, op));
    bool is_long = call->elements + produced >= LONG_KERNEL_ELEMENTS && !call->is_traced;
    void *token = is_long ? cti_enter_long_work() : NULL;
    ct_status status =
        cti_profiling() && !call->is_traced ? run_profiled(call, outputs) : run_call(call, outputs);
    cti_leave_long_work(token);
    return status;
}

ct_status cti_run_program(const char *name, const cti_loop *loop, ct_tensor *const *inputs,
                          ct_tensor *const *outputs) {
    CTI_TRY(cti_require_isa());
    void *token = outputs[0]->numel >= LONG_KERNEL_ELEMENTS / 2 ? cti_enter_long_work() : NULL;
    cti_stretch stretch;
    bool is_profiled = cti_profiling();
    if (is_profiled)
        cti_begin_stretch(&stretch);
    ct_status status = run_loop_now(loop, inputs, outputs);
    if (is_profiled)
        cti_record_call(&stretch, &(cti_op){.name = name, .extra_outputs = loop->output_count - 1},
                        &CTI_TENSORS(inputs, loop->input_count), 1, outputs);
    cti_leave_long_work(token);
    return status;
}

ct_status cti_run_copy(ct_tensor *to, ct_tensor *from) {
    static cti_op copy = {.name = "copy", .opcode = CTI_CAST};
    cti_call call = {.op = &copy,
                     .args = &CTI_TENSOR(from),
                     .count = 1,
                     .is_traced = cti_tracing(),
                     .device = to->device};
    if (CTI_UNLIKELY(!call.is_traced && (!to->storage->data || !from->storage->data)))
        return cti_refuse_leak();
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
