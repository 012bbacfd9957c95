/* Adds loop programs and kernels to the current region. */
#include "dispatch/trace/hooks.h"
#include "dispatch/trace/merge.h"

cti_ssa *cti_scalar_constant(cti_trace *trace, ct_dtype dtype, int64_t value) {
    int64_t key[] = {dtype, value}, element = 0;
    void **slot = cti_table_slot(trace->pool, &trace->family->scalars, key, sizeof key);
    if (slot && !*slot) {
        cti_store_int(&element, dtype, value);
        *slot = cti_new_constant(trace->graph, dtype, 1, &element);
    }
    return slot ? *slot : NULL;
}

static cti_statement *new_loop(cti_trace *trace, const char *name, const cti_loop *loop) {
    cti_statement *statement = cti_new_statement(trace->graph, CTI_DO_LOOP);
    if (!statement || CTI_PUSH(trace->pool, statement->names, name) != CT_OK)
        return NULL;
    statement->loop = cti_copy_loop(trace->graph, loop);
    return statement->loop ? statement : NULL;
}

cti_ssa *cti_emit_map(cti_trace *trace, const char *name, cti_opcode opcode,
                      const cti_operand *operands, int count, const cti_layout *layout,
                      int device) {
    cti_ssa type = cti_type_of(layout, device);
    if (type.count == 0) {
        cti_ssa *empty = cti_new_constant(trace->graph, type.dtype, 0, NULL);
        if (empty)
            empty->device = device;
        return empty;
    }
    cti_instruction program[4];
    int length = 0;
    for (; length < count; length++)
        program[length] = (cti_instruction){
            .opcode = CTI_LOAD, .dtype = (uint8_t)type.dtype, .source = {(uint16_t)length}};
    if (opcode != CTI_NO_OPCODE)
        program[length++] = (cti_instruction){
            .opcode = (uint8_t)opcode, .dtype = (uint8_t)type.dtype, .source = {0, 1, 2}};
    cti_loop_result result = {(uint16_t)(length - 1), CTI_STORE};
    cti_statement *statement = new_loop(trace, name,
                                        &(cti_loop){.instructions = program,
                                                    .instruction_count = length,
                                                    .results = &result,
                                                    .output_count = 1,
                                                    .input_count = count,
                                                    .rank = layout->rank,
                                                    .shape = layout->shape});
    for (int i = 0; i < count && statement; i++)
        if (!operands[i].value || cti_add_operand(trace->graph, statement, operands[i].value,
                                                  operands[i].layout) != CT_OK)
            return NULL;
    cti_region *region = trace->level->region;
    cti_ssa *value =
        statement ? cti_add_result(trace->graph, region, statement, &type, layout, NULL) : NULL;
    if (value)
        cti_append_statement(region, statement);
    return value;
}

cti_ssa *cti_emit_zeros(cti_trace *trace, const cti_layout *layout, int device) {
    cti_operand zero = {cti_scalar_constant(trace, layout->dtype, 0),
                        &(cti_layout){.dtype = layout->dtype}};
    return cti_emit_map(trace, "copy", CTI_NO_OPCODE, &zero, 1, layout, device);
}

static ct_status add_read(cti_trace *trace, cti_statement *statement, ct_tensor *tensor) {
    CTI_TRY(cti_capture(tensor));
    cti_symbol *symbol = cti_symbol_of(trace, tensor);
    cti_ssa *value = symbol ? cti_reach(trace, cti_read_symbol(trace, symbol)) : NULL;
    return value ? cti_add_operand(trace->graph, statement, value, &tensor->layout) : cti_failed();
}

/* `old` is what the statement reads of the same tensor, if it updates that. */
static ct_status add_write(cti_trace *trace, cti_statement *statement, ct_tensor *tensor,
                           cti_ssa *old) {
    CTI_TRY(cti_capture(tensor));
    cti_symbol *symbol = cti_symbol_of(trace, tensor);
    if (!symbol)
        return cti_failed();
    if (symbol->has_unknown_strides && tensor->is_view)
        return cti_fail(CT_ERROR_COMPILE,
                        "the strides of this view's base depend on a tensor condition, and with "
                        "them what a write to it changes; clone the base first");
    if (!old && symbol->value && !cti_covers(&tensor->layout, &symbol->type)) {
        old = cti_reach(trace, cti_read_symbol(trace, symbol));
        if (!old)
            return cti_failed();
    }
    cti_ssa *value = cti_add_result(trace->graph, trace->level->region, statement, &symbol->type,
                                    &tensor->layout, old);
    return value ? cti_write_symbol(trace, symbol, value) : CT_ERROR_MEMORY;
}

ct_status cti_trace_loop(const char *name, const cti_loop *loop, ct_tensor *const *inputs,
                         ct_tensor *const *outputs) {
    cti_trace *trace = cti_current_trace;
    cti_statement *statement = new_loop(trace, name, loop);
    if (!statement)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < loop->input_count; i++)
        CTI_TRY(add_read(trace, statement, inputs[i]));
    for (int i = 0; i < loop->output_count; i++)
        CTI_TRY(add_write(trace, statement, outputs[i], NULL));
    cti_append_statement(trace->level->region, statement);
    return CT_OK;
}

ct_status cti_trace_communication(cti_effect *effect, ct_tensor *const *tensors, int count,
                                  bool fills) {
    cti_trace *trace = cti_current_trace;
    cti_statement *statement = cti_new_statement(trace->graph, CTI_DO_EFFECT);
    if (!statement)
        return CT_ERROR_MEMORY;
    statement->effect = effect;
    for (int i = 0; i < count; i++)
        CTI_TRY(fills ? add_write(trace, statement, tensors[i], NULL)
                      : add_read(trace, statement, tensors[i]));
    cti_append_statement(trace->level->region, statement);
    return CT_OK;
}

static ct_status add_args(cti_trace *trace, cti_statement *statement, const cti_arg *args) {
    size_t bytes = (size_t)statement->arg_count * sizeof *args;
    cti_arg *copies = cti_pool_copy(trace->pool, args, bytes);
    if (!copies)
        return CT_ERROR_MEMORY;
    statement->args = copies;
    for (int arg = 0; arg < statement->arg_count; arg++) {
        ct_tensor *const *tensors;
        for (int i = 0, count = cti_arg_tensors(&args[arg], &tensors); i < count; i++)
            CTI_TRY(add_read(trace, statement, tensors[i]));
        if (args[arg].kind == CTI_ARG_TENSOR || args[arg].kind == CTI_ARG_TENSORS)
            copies[arg].tensor = NULL;
        if (args[arg].kind != CTI_ARG_INTS)
            continue;
        copies[arg].ints =
            cti_pool_copy(trace->pool, args[arg].ints, (size_t)args[arg].count * sizeof(int64_t));
        if (!copies[arg].ints)
            return CT_ERROR_MEMORY;
    }
    return CT_OK;
}

static ct_status add_kernel_results(cti_trace *trace, cti_statement *statement, const cti_arg *args,
                                    ct_tensor *const *outputs) {
    const cti_op *op = statement->op;
    const cti_operand *operand = statement->operands.items;
    for (int i = 0; i < cti_output_count(op); i++) {
        bool updates =
            (op->flags & CTI_UPDATES_INPUT) && cti_same_elements(outputs[i], args->tensor);
        CTI_TRY(add_write(trace, statement, outputs[i], updates ? operand->value : NULL));
    }
    for (int arg = 0; arg < statement->arg_count; arg++) {
        ct_tensor *const *tensors;
        for (int i = 0, count = cti_arg_tensors(&args[arg], &tensors); i < count; i++, operand++)
            if (op->writes >> arg & 1)
                CTI_TRY(add_write(trace, statement, tensors[i], operand->value));
    }
    return CT_OK;
}

ct_status cti_trace_kernel(cti_op *op, const cti_arg *args, int count, ct_tensor *const *outputs) {
    cti_trace *trace = cti_current_trace;
    cti_statement *statement = cti_new_statement(trace->graph, CTI_DO_KERNEL);
    if (!statement)
        return CT_ERROR_MEMORY;
    statement->op = op;
    statement->arg_count = count;
    CTI_TRY(add_args(trace, statement, args));
    /* Some of the tensors may already have values that the statement was to make. */
    ct_status status = add_kernel_results(trace, statement, args, outputs);
    if (status == CT_OK)
        cti_append_statement(trace->level->region, statement);
    else if (statement->results.count > 0)
        cti_remember_failure(trace, status);
    return status;
}

/* One statement cannot make two new values of one storage. */
static bool writes_a_storage_twice(cti_trace *trace, const cti_op *op, const cti_arg *args,
                                   int count) {
    const void *mark = cti_pool_alloc(trace->pool, 1);
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        for (int i = op->writes >> arg & 1 ? cti_arg_tensors(&args[arg], &tensors) : 0; i-- > 0;) {
            cti_symbol *symbol = cti_symbol_of(trace, tensors[i]);
            if (!symbol || symbol->mark == mark)
                return true;
            symbol->mark = mark;
        }
    }
    return false;
}

bool cti_trace_decomposes(const cti_op *op, const cti_arg *args, int count) {
    cti_trace *trace = cti_current_trace;
    if (!op->decompose && !op->decompose_many)
        return false;
    return trace->family->decomposes || (op->flags & CTI_FUSES) ||
           (op->writes && writes_a_storage_twice(trace, op, args, count));
}
