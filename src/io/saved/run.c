/* Runs a loaded program, all or nothing.
 *
 * State that is written before the last statement that can fail is copied first, and put back after
 * a failure. In a training step that is little: the optimizer's update comes last. */
#include "dispatch/run.h"
#include "backend/placed.h"
#include "compiler/limits.h"
#include "compiler/statements.h"
#include "dispatch/write.h"
#include "io/saved/program.h"
#include "io/table.h"
#include "tensor/scope.h"
#include <cotan/autograd.h>

typedef struct survey {
    int *first_writes; /* by the value of a parameter: the time of that, or 0 */
    int time, last_risk;
} survey;

/* The kernels that write their arguments are the optimizers' and the generator's. */
static bool can_fail(const cti_statement *statement) {
    return statement->kind == CTI_DO_EFFECT || cti_repeats(statement) ||
           (statement->kind == CTI_DO_LOOP && cti_may_fail(statement)) ||
           (statement->kind == CTI_DO_KERNEL && !statement->op->writes);
}

static void survey_region(survey *s, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        s->time++;
        for (int i = 0; i < each->results.count; i++) {
            const cti_ssa *home = each->results.items[i].value->home;
            if (home && !s->first_writes[home->id])
                s->first_writes[home->id] = s->time;
        }
        for (int side = 0; side < 2 && each->regions[side]; side++)
            survey_region(s, each->regions[side]);
        s->last_risk = can_fail(each) ? s->time : s->last_risk;
    }
}

ct_status cti_plan_runs(ct_program *program) {
    const cti_routine *routine = cti_executable_routine(program->executable);
    cti_pool pool = {0};
    survey s = {.first_writes = cti_per_value(&pool, routine->graph, sizeof *s.first_writes)};
    if (!s.first_writes)
        return CT_ERROR_MEMORY;
    survey_region(&s, routine->top);
    cti_executable_facts facts = cti_executable_describe(program->executable);
    program->run_bytes = facts.arena_bytes + facts.device_bytes;
    for (int i = 0; i < routine->outputs.count; i++)
        program->run_bytes += cti_value_bytes(routine->outputs.items[i]);
    for (int i = 0; i < routine->top->params.count; i++) {
        const cti_ssa *param = routine->top->params.items[i];
        int written = s.first_writes[param->id];
        bool is_input = i < cti_input_count(program);
        program->holdings[i].is_at_risk = !is_input && written > 0 && written <= s.last_risk;
        if (is_input ? routine->finals.items[i] != NULL : program->holdings[i].is_at_risk)
            program->run_bytes += cti_value_bytes(param);
    }
    cti_pool_free(&pool);
    return CT_OK;
}

/* ---- Inputs and outputs ---- */

static bool is_written(const ct_program *program, int input) {
    return program->parsed.routine.finals.items[input] != NULL;
}

static ct_status check_input(const ct_program *program, int i, ct_tensor *const *inputs) {
    const cti_named *named = &program->parsed.lists[CT_PROGRAM_INPUTS].items[i];
    const ct_tensor *input = inputs[i];
    if (!input->storage || !input->storage->data)
        return cti_refuse_leak();
    bool has_dtype = input->layout.dtype == named->layout->dtype;
    if (!has_dtype || !cti_same_shape(&input->layout, named->layout)) {
        cti_report(has_dtype ? CT_ERROR_SHAPE : CT_ERROR_DTYPE, "it must be %s %s, not %s %s",
                   ct_dtype_name(named->entry.dtype),
                   cti_shape_text(named->entry.rank, named->entry.shape).text, CTI_DTYPE(input),
                   CTI_SHAPE(input));
        return cti_failed();
    }
    for (int k = 0; is_written(program, i) && k < cti_input_count(program); k++)
        if (k != i && cti_may_share_memory(input, inputs[k]))
            return cti_fail(CT_ERROR_VALUE, "it is written, but shares memory with input %d", k);
    return is_written(program, i) ? cti_check_writable(input) : CT_OK;
}

/* One that is written is copied, so that a failure leaves it alone. */
static ct_status take_input(ct_program *program, int i, ct_tensor *const *inputs) {
    const cti_named *named = &program->parsed.lists[CT_PROGRAM_INPUTS].items[i];
    if (check_input(program, i, inputs) != CT_OK)
        return cti_add_error_context("input %d, %s", i, cti_quoted(named->entry.name).text);
    ct_tensor *input = inputs[i], **held = &program->holdings[i].tensor;
    if (input->contiguous && input->device == program->device && !is_written(program, i)) {
        *held = cti_ref(input);
        return CT_OK;
    }
    *held = cti_tensor_new_on(program->device, named->layout);
    return *held ? cti_placed_copy(*held, input) : cti_failed();
}

static ct_status give_inputs_back(const ct_program *program, ct_tensor *const *inputs) {
    bool was_enabled = ct_set_grad_enabled(false);
    ct_status status = CT_OK;
    for (int i = 0; i < cti_input_count(program) && status == CT_OK; i++)
        if (is_written(program, i))
            status = ct_copy_(inputs[i], program->holdings[i].tensor);
    ct_set_grad_enabled(was_enabled);
    return status;
}

static ct_status make_outputs(ct_program *program, ct_tensor **outputs) {
    const cti_named_list *list = &program->parsed.lists[CT_PROGRAM_OUTPUTS];
    for (int i = 0; i < list->count; i++) {
        outputs[i] = cti_scoped(cti_tensor_new_on(program->device, list->items[i].layout));
        if (!outputs[i])
            return cti_failed();
        program->addresses[program->parsed.routine.top->params.count + i] = cti_data(outputs[i]);
    }
    return CT_OK;
}

/* ---- The run ---- */

static ct_status copy_state(ct_program *program, bool restores) {
    for (int i = 0; i < program->parsed.routine.top->params.count; i++) {
        cti_holding *holding = &program->holdings[i];
        if (!holding->is_at_risk)
            continue;
        const cti_storage *state = holding->tensor->storage;
        if (!holding->backup &&
            !(holding->backup = cti_storage_new_on(state->device, state->bytes)))
            return cti_failed();
        const cti_storage *to = restores ? state : holding->backup;
        const cti_storage *from = restores ? holding->backup : state;
        CTI_TRY(cti_copy_bytes(to->device, to->data, from->device, from->data, state->bytes));
    }
    return CT_OK;
}

static ct_status execute(ct_program *program, cti_run_limits *limits) {
    int params = program->parsed.routine.top->params.count;
    for (int i = 0; i < params; i++) {
        const ct_tensor *tensor = program->holdings[i].tensor;
        program->addresses[i] = tensor->numel > 0 ? cti_data(tensor) : tensor->storage->data;
    }
    CTI_TRY(copy_state(program, false));
    cti_run_limits *outer = cti_current_limits;
    cti_current_limits = limits;
    void *token =
        cti_executable_describe(program->executable).may_take_long ? cti_enter_long_work() : NULL;
    ct_status status =
        cti_execute(program->executable, program->addresses, program->addresses + params);
    cti_leave_long_work(token);
    cti_current_limits = outer;
    if (status != CT_OK)
        CTI_TRY(copy_state(program, true));
    return status;
}

static ct_status run(ct_program *program, ct_tensor *const *inputs, ct_tensor **outputs) {
    cti_run_limits limits = {.is_cancelled = &program->is_cancelled,
                             .most_trips = program->most_trips,
                             .bytes = program->run_bytes,
                             .most_bytes = program->most_bytes};
    if (program->isa != ct_get_isa())
        return cti_fail(CT_ERROR_STATE, "the instruction set has changed since the program was "
                                        "loaded; save it and load it again");
    if (program->is_cancelled)
        return cti_fail(CT_ERROR_INTERRUPTED, "the run was cancelled");
    if (limits.bytes > limits.most_bytes)
        return cti_fail(CT_ERROR_LIMIT, "a run needs %zu bytes of memory, but its cap is %zu",
                        limits.bytes, limits.most_bytes);
    for (int i = 0; i < cti_input_count(program); i++)
        CTI_TRY(take_input(program, i, inputs));
    CTI_TRY(make_outputs(program, outputs));
    CTI_TRY(execute(program, &limits));
    return give_inputs_back(program, inputs);
}

static ct_status check_call(const ct_program *program, ct_tensor *const *inputs, int input_count,
                            ct_tensor *const *outputs, int output_count) {
    if (!program)
        return cti_failed();
    int gives = program->parsed.lists[CT_PROGRAM_OUTPUTS].count;
    if (input_count != cti_input_count(program) || output_count != gives)
        return cti_fail(CT_ERROR_VALUE,
                        "program_run: the counts of inputs and outputs must be %d and %d, not %d "
                        "and %d",
                        cti_input_count(program), gives, input_count, output_count);
    if ((input_count > 0 && !inputs) || (output_count > 0 && !outputs))
        return cti_fail(CT_ERROR_VALUE, "program_run: an array is NULL");
    for (int i = 0; i < input_count; i++)
        CTI_TRY(cti_check_tensor("program_run", inputs[i]));
    return CT_OK;
}

ct_status ct_program_run(ct_program *program, ct_tensor *const *inputs, int input_count,
                         ct_tensor **outputs, int output_count) {
    ct_status status = check_call(program, inputs, input_count, outputs, output_count);
    if (status == CT_OK && cti_enter_program(program) != CT_OK)
        status = cti_name_error("program_run");
    if (status != CT_OK) {
        for (int i = 0; outputs && i < output_count; i++)
            outputs[i] = NULL;
        return status;
    }
    /* The caller may give one array for both, so its outputs are stored last. */
    ct_tensor **made = program->outputs;
    status = run(program, inputs, made);
    for (int i = 0; i < input_count; i++) {
        cti_unref(program->holdings[i].tensor);
        program->holdings[i].tensor = NULL;
    }
    for (int i = 0; i < output_count; i++) {
        outputs[i] = status == CT_OK ? made[i] : NULL;
        if (status != CT_OK)
            ct_release(made[i]);
        made[i] = NULL;
    }
    if (status == CT_ERROR_INTERRUPTED)
        program->is_cancelled = false;
    return cti_leave_program(program, "program_run", status);
}
