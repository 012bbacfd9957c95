/* Runs a loop program on tensors. Most eager calls are one instruction on a few contiguous
 * elements, and go straight to their primitive. The rest are planned first. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/loop_plan.h"
#include "base/threads.h"

enum { NEVER_THREADED = 512 }; /* elements */

/* A LOAD's or a CONSTANT's one element, in the instruction's dtype. NULL if it needs a plan. */
static inline const void *scalar_of(const cti_instruction *made, ct_tensor *const *inputs,
                                    cti_element *room) {
    if (made->opcode == CTI_CONSTANT) {
        cti_store_constant(room, made);
        return room;
    }
    const ct_tensor *input = inputs[made->source[0]];
    if (input->numel != 1)
        return NULL;
    if (input->layout.dtype == made->dtype)
        return cti_data(input);
    if (cti_is_float(input->layout.dtype))
        cti_store_float(room, made->dtype, cti_load_float(cti_data(input), input->layout.dtype));
    else
        cti_store_int(room, made->dtype, cti_load_int(cti_data(input), input->layout.dtype));
    return room;
}

/* The input that a LOAD reads, if that has `count` elements in row-major order. */
static inline const ct_tensor *flat_input(const cti_instruction *made, ct_tensor *const *inputs,
                                          int64_t count) {
    if (made->opcode != CTI_LOAD)
        return NULL;
    const ct_tensor *input = inputs[made->source[0]];
    return input->contiguous && input->numel == count ? input : NULL;
}

static bool try_flat_copy(const cti_instruction *made, ct_tensor *const *inputs,
                          ct_tensor *output) {
    ct_dtype dtype = output->layout.dtype;
    if (made->dtype != dtype)
        return false;
    const ct_tensor *input = flat_input(made, inputs, output->numel);
    if (input && input->layout.dtype != dtype) {
        cti_map_fn *convert = cti_find_conversion(input->layout.dtype, dtype);
        if (convert)
            convert(cti_data(output), cti_data(input), NULL, NULL, output->numel, 0);
        return convert != NULL;
    }
    cti_element room;
    int itemsize = (int)cti_itemsize(dtype);
    cti_grid to = {cti_data(output), 0, itemsize};
    cti_grid from = {input ? cti_data(input) : (char *)scalar_of(made, inputs, &room), 0,
                     input ? itemsize : 0};
    if (from.data)
        cti_find_move()(&to, &from, 1, output->numel, itemsize);
    return from.data != NULL;
}

static inline bool try_flat_map(const cti_loop *loop, const cti_instruction *last,
                                ct_tensor *const *inputs, ct_tensor *output) {
    cti_map_fn *map = cti_find_map(last->opcode, last->dtype);
    if (!map || cti_divides_integers(last) ||
        output->layout.dtype != (cti_is_comparison(last->opcode) ? CT_BOOL : last->dtype))
        return false;
    int arity = cti_opcode_arity(last->opcode);
    if (loop->instruction_count > arity + 1)
        return false;
    const void *operands[3] = {NULL};
    cti_element rooms[3];
    unsigned uniform = 0;
    for (int i = 0; i < arity; i++) {
        const cti_instruction *made = &loop->instructions[last->source[i]];
        if (made->opcode > CTI_CONSTANT || made->dtype != cti_compute_dtype(made->dtype))
            return false;
        const ct_tensor *input = flat_input(made, inputs, output->numel);
        if (input && input->layout.dtype == made->dtype) {
            operands[i] = cti_data(input);
            continue;
        }
        operands[i] = scalar_of(made, inputs, &rooms[i]);
        if (!operands[i])
            return false;
        uniform |= (unsigned)(output->numel > 1) << i;
    }
    if (uniform == (1U << arity) - 1)
        return false;
    map(cti_data(output), operands[0], operands[1], operands[2], output->numel, uniform);
    return true;
}

static inline bool try_without_plan(const cti_loop *loop, ct_tensor *const *inputs,
                                    ct_tensor *output) {
    const cti_instruction *last = &loop->instructions[loop->results[0].value];
    if (loop->results[0].reduction != CTI_STORE || !output->contiguous || output->numel == 0)
        return false;
    if (output->numel > NEVER_THREADED) {
        double each = cti_opcode_nanoseconds(CTI_LOAD) + cti_opcode_nanoseconds(last->opcode);
        if (cti_workers_for(each * (double)output->numel) > 1)
            return false;
    }
    if (last->opcode > CTI_CAST)
        return try_flat_map(loop, last, inputs, output);
    return loop->instruction_count == 1 && try_flat_copy(last, inputs, output);
}

/* Apart, so that the short path does not pay for the plan's stack frame. */
__attribute__((noinline)) static ct_status
plan_and_run(const cti_loop *loop, ct_tensor *const *inputs, ct_tensor *const *outputs) {
    const cti_layout *layouts[CTI_LOOP_MAX_OPERANDS];
    char *data[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < loop->input_count + loop->output_count; i++) {
        const ct_tensor *operand =
            i < loop->input_count ? inputs[i] : outputs[i - loop->input_count];
        layouts[i] = &operand->layout;
        data[i] = operand->numel > 0 ? cti_data(operand) : operand->storage->data;
    }
    cti_loop_plan plan;
    CTI_TRY(cti_plan_loop(&plan, loop, layouts));
    return cti_run_loop_plan(&plan, data);
}

ct_status cti_cpu_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                           ct_tensor *const *outputs) {
    if (loop->output_count == 1 && try_without_plan(loop, inputs, outputs[0]))
        return CT_OK;
    return plan_and_run(loop, inputs, outputs);
}
