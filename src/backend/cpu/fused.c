/* Kernels that are short loop programs, and the generator's counter. */
#include "backend/cpu/cpu.h"
#include "base/numbers.h"

static ct_status run_program(const cti_instruction *program, int length, ct_tensor *const *inputs,
                             int input_count, ct_tensor *output) {
    cti_loop_result result = {(uint16_t)(length - 1), CTI_STORE};
    cti_loop loop = {.instructions = program,
                     .instruction_count = length,
                     .results = &result,
                     .output_count = 1,
                     .input_count = input_count,
                     .rank = output->layout.rank,
                     .shape = output->layout.shape};
    return cti_cpu_run_loop(&loop, inputs, &output);
}

/* More terms than one program takes go in several, each adding to the sum so far. */
static ct_status add_n(const cti_arg *args, ct_tensor *const *outputs) {
    enum { TERMS = CTI_LOOP_MAX_OPERANDS - 1 };
    ct_tensor *output = outputs[0];
    ct_dtype dtype = cti_compute_dtype(output->layout.dtype);
    int count = args[0].count;
    ct_tensor *partial = count > TERMS && cti_is_half(output->layout.dtype)
                             ? cti_tensor_empty(dtype, output->layout.rank, output->layout.shape)
                             : cti_ref(output);
    ct_status status = partial ? CT_OK : CT_ERROR_MEMORY;
    for (int next = 0; next < count && status == CT_OK;) {
        ct_tensor *inputs[TERMS] = {partial};
        cti_instruction program[2 * TERMS];
        int terms = next > 0, length = 0;
        while (terms < TERMS && next < count)
            inputs[terms++] = args[0].tensors[next++];
        for (int i = 0; i < terms; i++) {
            uint16_t load = (uint16_t)length;
            program[length++] =
                (cti_instruction){.opcode = CTI_LOAD, .dtype = dtype, .source = {(uint16_t)i}};
            if (i > 0)
                program[length++] = (cti_instruction){
                    .opcode = CTI_ADD, .dtype = dtype, .source = {(uint16_t)(load - 1), load}};
        }
        status = run_program(program, length, inputs, terms, next < count ? partial : output);
    }
    cti_unref(partial);
    return status;
}

static ct_status masked_scale(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = cti_compute_dtype(outputs[0]->layout.dtype);
    const cti_instruction program[] = {
        {.opcode = CTI_LOAD, .dtype = dtype, .source = {0}},
        {.opcode = CTI_LOAD, .dtype = CT_BOOL, .source = {1}},
        {.opcode = CTI_CONSTANT, .dtype = dtype, .constant.real = args[2].real},
        {.opcode = CTI_CONSTANT, .dtype = dtype, .constant.real = 0},
        {.opcode = CTI_MUL, .dtype = dtype, .source = {0, 2}},
        {.opcode = CTI_WHERE, .dtype = dtype, .source = {1, 4, 3}},
    };
    ct_tensor *inputs[] = {args[0].tensor, args[1].tensor};
    return run_program(program, CTI_COUNT(program), inputs, CTI_COUNT(inputs), outputs[0]);
}

/* Threads that share a generator each get a key of their own. */
static ct_status next_key(const cti_arg *args, ct_tensor *const *outputs) {
    _Atomic uint64_t *state = cti_data(args[0].tensor);
    uint64_t *key = cti_data(outputs[0]);
    key[0] = state[0];
    key[1] = atomic_fetch_add(&state[args[0].tensor->layout.strides[0]], 1);
    return CT_OK;
}

const cti_kernel cti_cpu_fused_kernels[] = {
    {.op = "add_n", .run = add_n},
    {.op = "masked_scale", .run = masked_scale},
    {.op = "next_key", .run = next_key},
    {0},
};
