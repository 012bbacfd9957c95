/* Runs a loop program on a GPU. */
#include "backend/gpu/loop_plan.h"
#include "base/numbers.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

/* An element, converted to `dtype`, as the bits of its computing type. */
static uint64_t scalar_bits(const void *element, ct_dtype own, ct_dtype dtype) {
    _Alignas(8) char converted[8];
    if (cti_is_float(own))
        cti_store_float(converted, dtype, cti_load_float(element, own));
    else
        cti_store_int(converted, dtype, cti_load_int(element, own));
    if (!cti_is_float(dtype) || dtype == CT_FLOAT64)
        return (uint64_t)cti_load_int(converted, dtype == CT_FLOAT64 ? CT_INT64 : dtype);
    union {
        float value;
        uint32_t bits;
    } narrow = {(float)cti_load_float(converted, dtype)};
    return narrow.bits;
}

static void set_scalar(cti_gpu_loop_plan *plan, cti_gpu_step *step, const void *element,
                       ct_dtype own) {
    plan->parameters.table[plan->form.scalar_count] = scalar_bits(element, own, step->dtype);
    *step =
        (cti_gpu_step){CTI_CONSTANT, cti_compute_dtype(step->dtype), {plan->form.scalar_count++}};
}

static uint8_t add_operand(cti_gpu_loop_plan *plan, const ct_tensor *tensor) {
    cti_gpu_loop_form *form = &plan->form;
    plan->operands[form->operand_count] = tensor;
    form->operands[form->operand_count].dtype = (uint8_t)tensor->layout.dtype;
    return form->operand_count++;
}

static ct_status add_steps(cti_gpu_loop_plan *plan, const cti_loop *loop,
                           ct_tensor *const *inputs) {
    cti_gpu_loop_form *form = &plan->form;
    uint8_t operand_of[CTI_LOOP_MAX_OPERANDS] = {0};
    uint32_t loaded = 0;
    for (int i = 0; i < loop->instruction_count; i++) {
        const cti_instruction *given = &loop->instructions[i];
        cti_gpu_step *step = &form->steps[form->step_count++];
        *step = (cti_gpu_step){given->opcode, given->dtype, {0}};
        for (int j = 0; j < cti_opcode_arity(given->opcode); j++)
            step->source[j] = (uint8_t)given->source[j];
        int number = given->source[0];
        if (given->opcode == CTI_CONSTANT) {
            set_scalar(plan, step, &given->constant,
                       cti_is_float(given->dtype) ? CT_FLOAT64 : CT_INT64);
        } else if (given->opcode == CTI_LOAD && inputs[number]->device == CTI_CPU) {
            set_scalar(plan, step, cti_data(inputs[number]), inputs[number]->layout.dtype);
        } else if (given->opcode == CTI_LOAD) {
            if (!(loaded >> number & 1))
                operand_of[number] = add_operand(plan, inputs[number]);
            loaded |= 1U << number;
            step->source[0] = operand_of[number];
        } else if (given->opcode != CTI_CAST && !cti_gpu_has_opcode(given->opcode, given->dtype)) {
            return cti_fail(CT_ERROR_DTYPE, "not defined for %s", ct_dtype_name(given->dtype));
        }
        form->divides |= cti_gpu_divides(step);
    }
    form->input_count = form->operand_count;
    form->scalar_count = form->scalar_count ? form->scalar_count : 1; /* C has no empty arrays */
    return CT_OK;
}

static ct_status add_outputs(cti_gpu_loop_plan *plan, const cti_loop *loop,
                             ct_tensor *const *outputs) {
    cti_gpu_loop_form *form = &plan->form;
    for (int i = 0; i < loop->output_count; i++) {
        cti_gpu_operand *output = &form->operands[add_operand(plan, outputs[i])];
        output->value = (uint8_t)loop->results[i].value;
        output->reduction = loop->results[i].reduction;
        form->reduction_count += output->reduction != CTI_STORE;
        if ((output->reduction == CTI_REDUCE_SUM || output->reduction == CTI_REDUCE_PRODUCT) &&
            cti_gpu_value_dtype(&form->steps[output->value]) == CT_BOOL)
            return cti_fail(CT_ERROR_DTYPE, "not defined for bool");
    }
    return CT_OK;
}

static bool uses_float64(const cti_gpu_loop_form *form) {
    bool uses = false;
    for (int i = 0; i < form->step_count; i++)
        uses |= form->steps[i].dtype == CT_FLOAT64;
    for (int k = 0; k < form->operand_count; k++)
        uses |= form->operands[k].dtype == CT_FLOAT64;
    return uses;
}

static bool may_divide_by_zero(const cti_gpu_loop_plan *plan) {
    for (int i = 0; plan->form.divides && i < plan->form.step_count; i++) {
        const cti_gpu_step *step = &plan->form.steps[i];
        if (!cti_gpu_divides(step))
            continue;
        const cti_gpu_step *divisor = &plan->form.steps[step->source[1]];
        if (divisor->opcode != CTI_CONSTANT || plan->parameters.table[divisor->source[0]] == 0)
            return true;
    }
    return false;
}

static ct_status spill(char *to, const void *from, size_t bytes) {
    enum { WORDS = 224 };
    extern const char cti_gpu_source_spill[];
    static const cti_gpu_code code = {"spill", {cti_gpu_source_spill}};
    struct {
        uint32_t words[WORDS], count;
    } piece = {{0}, 0};
    for (size_t done = 0; done < bytes; done += sizeof piece.words) {
        piece.count = (uint32_t)cti_min(WORDS, (int64_t)(bytes - done) / 4);
        memcpy(piece.words, (const char *)from + done, 4 * (size_t)piece.count);
        const void *buffers[] = {to + done};
        CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find(&code, "WORDS=%d", WORDS), 1, buffers, &piece));
    }
    return CT_OK;
}

static ct_status launch_phases(cti_gpu_loop_plan *plan, const char *parts, const char *table) {
    const cti_gpu_loop_form *form = &plan->form;
    cti_loop_walk *walk = &plan->parameters.walk;
    cti_gpu_function *function = cti_gpu_loop_function(form);
    const void *buffers[CTI_LOOP_MAX_OPERANDS + 2];
    int count = 0;
    if (form->reduction_count)
        buffers[count++] = parts;
    if (form->spills)
        buffers[count++] = table;
    for (int k = 0; k < form->operand_count; k++)
        buffers[count++] = cti_data(plan->operands[k]);
    size_t bytes = sizeof *walk + (form->spills ? 0 : plan->table_bytes);
    int64_t groups = (int64_t)walk->tiles * walk->splits;

    int phase = walk->phase;
    bool checks = may_divide_by_zero(plan);
    if (checks) {
        walk->phase = CTI_LOOP_CHECK;
        CTI_TRY(cti_gpu_launch(function, groups, CTI_GPU_THREADS, buffers, count, &plan->parameters,
                               bytes));
        walk->phase = phase;
    }
    ct_status status =
        cti_gpu_launch(function, groups, CTI_GPU_THREADS, buffers, count, &plan->parameters, bytes);
    if (status == CT_OK && phase == CTI_LOOP_SPLIT) {
        cti_gpu_plan_join(plan);
        status = cti_gpu_launch(function, walk->tiles, CTI_GPU_THREADS, buffers, count,
                                &plan->parameters, bytes);
    }
    return checks && status == CT_OK ? cti_gpu_check_fault() : status;
}

static ct_status run_plan(cti_gpu_loop_plan *plan) {
    const cti_gpu_limits *limits = cti_gpu_limits_now();
    const cti_loop_walk *walk = &plan->parameters.walk;
    cti_gpu_loop_form *form = &plan->form;
    if (!limits->has_float64 && uses_float64(form))
        return cti_gpu_refuse_float64();
    form->spills =
        sizeof *walk + plan->table_bytes + (form->operand_count + 1U) * limits->buffer_bytes >
        limits->parameter_bytes;
    size_t part_bytes = walk->splits > 1 ? (size_t)walk->part_bytes * form->reduction_count : 0;
    size_t bytes = part_bytes + (form->spills ? plan->table_bytes : 0);
    if (bytes == 0)
        return launch_phases(plan, NULL, NULL);
    char *memory = cti_gpu_alloc(bytes);
    if (!memory)
        return cti_failed();
    ct_status status = spill(memory + part_bytes, plan->parameters.table, bytes - part_bytes);
    if (status == CT_OK)
        status = launch_phases(plan, memory, memory + part_bytes);
    cti_gpu_free(memory);
    return status;
}

static ct_status run_on_elements(const cti_loop *loop, ct_tensor *const *inputs,
                                 ct_tensor *const *outputs) {
    cti_gpu_loop_plan plan;
    memset(&plan.form, 0, offsetof(cti_gpu_loop_form, steps));
    plan.parameters.table[0] = 0;
    CTI_TRY(add_steps(&plan, loop, inputs));
    CTI_TRY(add_outputs(&plan, loop, outputs));
    cti_gpu_plan_walk(&plan, loop);
    return run_plan(&plan);
}

static ct_status reduce_nothing(ct_tensor *output, cti_reduction reduction) {
    cti_instruction identity = {.opcode = CTI_CONSTANT, .dtype = (uint8_t)output->layout.dtype};
    if (cti_is_float(identity.dtype)) {
        identity.constant.real = (double[]){0, 0, 1, -INFINITY, INFINITY}[reduction];
    } else {
        int64_t values[] = {0, 0, 1, 0, 0};
        cti_integer_range(identity.dtype, &values[CTI_REDUCE_MAX], &values[CTI_REDUCE_MIN]);
        identity.constant.integer = values[reduction];
    }
    cti_loop fill = {.instructions = &identity,
                     .instruction_count = 1,
                     .results = &(cti_loop_result){0, CTI_STORE},
                     .output_count = 1,
                     .rank = output->layout.rank,
                     .shape = output->layout.shape};
    return run_on_elements(&fill, &output, &output);
}

ct_status cti_gpu_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                           ct_tensor *const *outputs) {
    if (cti_product(loop->shape, loop->rank) > 0)
        return run_on_elements(loop, inputs, outputs);
    for (int i = 0; i < loop->output_count; i++)
        if (outputs[i]->numel > 0)
            CTI_TRY(reduce_nothing(outputs[i], loop->results[i].reduction));
    return CT_OK;
}
