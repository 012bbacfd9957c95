#include "dispatch/formula.h"

#include "base/memory.h"
#include "dispatch/history.h"

enum {
    LEAST_ELEMENTS = 1 << 13, /* fewer stay in the L1 cache between the separate ops */
    MOST_INPUTS = 8,
    MOST_CALLS = CTI_LOOP_MAX_OPERANDS - MOST_INPUTS,
    MOST_INSTRUCTIONS_PER_CALL = 5, /* three operands, the op, and rounding its result */
};

/* It holds a reference to each input and each result. */
typedef struct cti_formula {
    const char *name;
    cti_layout like;
    int device;
    int depth; /* of the formulas inside it, which are merely parts of it */
    int length, input_count, result_count;
    cti_instruction program[MOST_CALLS * MOST_INSTRUCTIONS_PER_CALL];
    ct_tensor *inputs[MOST_INPUTS], *results[MOST_CALLS];
    cti_loop_result values[MOST_CALLS];
} cti_formula;

_Static_assert(MOST_CALLS *MOST_INSTRUCTIONS_PER_CALL <= CTI_LOOP_MAX_INSTRUCTIONS,
               "a formula must fit in a loop program");

_Thread_local cti_formula *cti_current_formula;

void cti_open_formula(const char *name, const ct_tensor *like) {
    if (cti_current_formula) {
        cti_current_formula->depth++;
        return;
    }
    if (!like || like->numel < LEAST_ELEMENTS || !cti_grad_disabled || cti_tracing())
        return;
    /* Without the memory, the ops run one by one. */
    cti_formula *formula = cti_current_formula = cti_alloc(sizeof *formula);
    if (!formula)
        return;
    formula->name = name;
    formula->like = like->layout;
    formula->device = like->device;
    formula->depth = formula->length = formula->input_count = formula->result_count = 0;
}

static int place_among(ct_tensor *const *tensors, int count, const ct_tensor *tensor) {
    int place = 0;
    while (place < count && tensors[place] != tensor)
        place++;
    return place;
}

static uint16_t append(cti_formula *formula, cti_instruction instruction) {
    formula->program[formula->length] = instruction;
    return (uint16_t)formula->length++;
}

static uint16_t converted(cti_formula *formula, uint16_t value, ct_dtype from, ct_dtype to) {
    if (from == to)
        return value;
    return append(formula, (cti_instruction){.opcode = CTI_CAST, .dtype = to, .source = {value}});
}

static uint16_t loaded(cti_formula *formula, ct_tensor *tensor, ct_dtype dtype) {
    int input = place_among(formula->inputs, formula->input_count, tensor);
    if (input == formula->input_count)
        formula->inputs[formula->input_count++] = cti_ref(tensor);
    for (int value = 0; value < formula->length; value++) {
        const cti_instruction *load = &formula->program[value];
        if (load->opcode == CTI_LOAD && load->source[0] == input && load->dtype == dtype)
            return (uint16_t)value;
    }
    return append(formula, (cti_instruction){
                               .opcode = CTI_LOAD, .dtype = dtype, .source = {(uint16_t)input}});
}

static uint16_t operand(cti_formula *formula, ct_tensor *tensor, ct_dtype dtype) {
    int result = place_among(formula->results, formula->result_count, tensor);
    if (result < formula->result_count)
        return converted(formula, formula->values[result].value, tensor->layout.dtype, dtype);
    if (!tensor->weak || !cti_is_float(tensor->layout.dtype) ||
        (dtype != CT_FLOAT32 && dtype != CT_FLOAT64))
        return loaded(formula, tensor, dtype);
    double number = cti_load_float(cti_data(tensor), tensor->layout.dtype);
    return append(formula, (cti_instruction){
                               .opcode = CTI_CONSTANT, .dtype = dtype, .constant.real = number});
}

static bool views_a_result(const cti_formula *formula, const ct_tensor *tensor) {
    for (int i = 0; i < formula->result_count; i++)
        if (formula->results[i]->storage == tensor->storage)
            return formula->results[i] != tensor;
    return false;
}

bool cti_add_to_formula(const cti_call *call, ct_tensor *output) {
    cti_formula *formula = cti_current_formula;
    cti_opcode opcode = call->op->opcode;
    int arity = cti_opcode_arity(opcode);
    if (!opcode || call->records || output->device != formula->device ||
        !cti_same_shape(&output->layout, &formula->like) || formula->result_count == MOST_CALLS ||
        formula->input_count + arity > MOST_INPUTS)
        return false;
    for (int i = 0; i < arity; i++)
        if (views_a_result(formula, call->args[i].tensor))
            return false;
    cti_instruction instruction = {.opcode = opcode, .dtype = cti_compute_dtype(call->promoted)};
    for (int i = 0; i < arity; i++)
        instruction.source[i] =
            operand(formula, call->args[i].tensor, cti_loaded_dtype(call, i, output));
    uint16_t value = instruction.source[0];
    if (opcode != CTI_CAST)
        value = converted(formula, append(formula, instruction),
                          cti_is_comparison(opcode) ? CT_BOOL : instruction.dtype,
                          output->layout.dtype);
    formula->values[formula->result_count] = (cti_loop_result){value, CTI_STORE};
    formula->results[formula->result_count++] = cti_ref(output);
    return true;
}

/* Writes `count` results from `first`, and empties the formula. */
static ct_status finish(cti_formula *formula, int first, int count) {
    cti_loop loop = {.instructions = formula->program,
                     .instruction_count = formula->length,
                     .results = formula->values + first,
                     .output_count = count,
                     .input_count = formula->input_count,
                     .rank = formula->like.rank,
                     .shape = formula->like.shape};
    ct_status status =
        count > 0 ? cti_run_program(formula->name, &loop, formula->inputs, formula->results + first)
                  : CT_OK;
    while (formula->input_count > 0)
        cti_unref(formula->inputs[--formula->input_count]);
    while (formula->result_count > 0)
        cti_unref(formula->results[--formula->result_count]);
    formula->length = 0;
    return status;
}

ct_status cti_settle_formula(void) {
    return finish(cti_current_formula, 0, cti_current_formula->result_count);
}

ct_tensor *cti_close_formula(ct_tensor *result) {
    cti_formula *formula = cti_current_formula;
    if (!formula || formula->depth-- > 0)
        return result;
    cti_current_formula = NULL;
    int count = formula->result_count, place = place_among(formula->results, count, result);
    ct_status status =
        place < count ? finish(formula, place, 1) : finish(formula, 0, result ? count : 0);
    cti_free(formula, sizeof *formula);
    return status == CT_OK ? result : NULL;
}
