/* Reads the lines that compute, and hands them to the tracer. */
#include "backend/cpu/primitives.h"
#include "dispatch/run.h"
#include "io/saved/reader.h"
#include "io/table.h"
#include "ir/opcode_names.h"
#include "ir/signature.h"
#include "ops/registry.h"
#include <string.h>

enum { MOST_INSTRUCTIONS = 16 };

static ct_status refuse_unknown(const char *kind, const char *name) {
    return cti_fail(CT_ERROR_UNSUPPORTED,
                    "this Cotan lacks the %s %s; the file may be from a newer one", kind,
                    cti_quoted(name).text);
}

/* A traced tensor over a storage of its own, which holds `value`, or nothing yet if that is NULL.
 * The trace keeps it. */
static ct_tensor *tensor_over(cti_trace *trace, const cti_ssa *type, cti_ssa *value,
                              const cti_layout *layout, int device) {
    cti_storage *storage = cti_storage_without_data(device, cti_value_bytes(type));
    ct_tensor *tensor = storage ? cti_keep_in_trace(trace, cti_tensor_over(storage, layout)) : NULL;
    cti_storage_unref(storage);
    cti_symbol *symbol = tensor ? cti_symbol_of(trace, tensor) : NULL;
    if (!symbol)
        return NULL;
    symbol->type.dtype = type->dtype;
    symbol->type.count = type->count;
    symbol->value = value;
    return tensor;
}

/* A statement may read values from anywhere, so the tensor is said to be where the op runs. */
static ct_status read_tensor(cti_reader *reader, ct_tensor **tensor) {
    cti_operand view;
    CTI_TRY(cti_read_view(reader, &view));
    *tensor = tensor_over(reader->trace, view.value, view.value, view.layout, cti_device_now());
    return *tensor ? CT_OK : cti_failed();
}

static ct_tensor *tensor_for(cti_trace *trace, const cti_promise *promise) {
    return tensor_over(trace, &promise->type, promise->old, &promise->layout, promise->type.device);
}

static bool has_type(cti_trace *trace, ct_tensor *tensor, const cti_ssa *type) {
    const cti_symbol *symbol = cti_symbol_of(trace, tensor);
    return symbol && symbol->type.dtype == type->dtype && symbol->type.count == type->count &&
           type->stack_depth == 0;
}

/* The promised value is what the tensor's storage holds now. */
static ct_status fulfil(cti_reader *reader, const cti_promise *promise, ct_tensor *tensor) {
    cti_trace *trace = reader->trace;
    if (!has_type(trace, tensor, &promise->type))
        return CTI_INVALID("%%%d has another type than what is written", promise->number);
    cti_ssa *value = cti_read_symbol(trace, cti_symbol_of(trace, tensor));
    reader->values.items[promise->number] = value;
    return value ? CT_OK : cti_failed();
}

/* ---- Maps ---- */

static cti_opcode opcode_named(const char *name) {
    for (int opcode = CTI_NEG; opcode < CTI_OPCODE_COUNT; opcode++)
        if (strcmp(name, cti_opcode_names[opcode]) == 0)
            return (cti_opcode)opcode;
    return strcmp(name, "load") == 0     ? CTI_LOAD
           : strcmp(name, "number") == 0 ? CTI_CONSTANT
           : strcmp(name, "cast") == 0   ? CTI_CAST
                                         : CTI_NO_OPCODE;
}

static ct_status read_instruction(cti_reader *reader, cti_loop *loop, cti_instruction *own,
                                  ct_tensor **inputs) {
    cti_scanner *scanner = &reader->scanner;
    cti_name name;
    ct_dtype dtype;
    CTI_TRY(cti_scan_name(scanner, &name));
    cti_opcode opcode = opcode_named(name.text);
    if (opcode == CTI_NO_OPCODE)
        return refuse_unknown("instruction", name.text);
    CTI_TRY(cti_scan_dtype(scanner, &dtype));
    *own = (cti_instruction){.opcode = (uint8_t)opcode, .dtype = (uint8_t)dtype};
    if (opcode == CTI_CONSTANT ? dtype != cti_compute_dtype(dtype)
                               : opcode > CTI_CAST && !cti_find_map(opcode, dtype))
        return CTI_INVALID("there is no %s in %s", name.text, ct_dtype_name(dtype));
    if (opcode == CTI_LOAD) {
        own->source[0] = (uint16_t)loop->input_count;
        CTI_TRY(read_tensor(reader, &inputs[loop->input_count++]));
    } else if (opcode == CTI_CONSTANT) {
        CTI_TRY(cti_scan_bits(scanner, &own->constant, sizeof own->constant));
        if (dtype == CT_BOOL && (uint64_t)own->constant.integer > 1)
            return CTI_INVALID("a bool is neither 0 nor 1");
    }
    for (int i = 0; i < cti_opcode_arity(opcode); i++) {
        int64_t source;
        CTI_TRY(cti_scan_int(scanner, 0, loop->instruction_count - 1, &source));
        own->source[i] = (uint16_t)source;
    }
    loop->instruction_count++;
    return cti_expect(scanner, ";");
}

static bool take_reduction(cti_scanner *scanner, cti_loop_result *result) {
    for (result->reduction = CTI_STORE; result->reduction <= CTI_REDUCE_MIN; result->reduction++)
        if (cti_take(scanner, cti_reduction_words[result->reduction]))
            return true;
    return false;
}

static ct_status read_reduced_axes(cti_scanner *scanner, cti_loop *loop) {
    cti_int_list axes;
    CTI_TRY(cti_expect(scanner, "over"));
    CTI_TRY(cti_scan_ints(scanner, &axes));
    CTI_TRY(cti_wrap_axes(axes.items, axes.count, loop->rank, &loop->reduced));
    const cti_instruction *source = &loop->instructions[loop->results->value];
    if (loop->results->reduction < CTI_REDUCE_MAX &&
        (source->dtype == CT_BOOL || cti_is_comparison(source->opcode)))
        return CTI_INVALID("bool values have no sum or product");
    return CT_OK;
}

/* Counters and conditions then need no wait for the device. */
static bool makes_host_number(cti_trace *trace, const cti_promise *promise,
                              ct_tensor *const *inputs, int count) {
    bool is_on_host = cti_is_host_number(&promise->type) && !(promise->old && promise->old->device);
    for (int i = 0; i < count && is_on_host; i++) {
        const cti_symbol *symbol = cti_symbol_of(trace, inputs[i]);
        is_on_host = symbol && symbol->value->device == CTI_CPU;
    }
    return is_on_host;
}

ct_status cti_read_map(cti_reader *reader) {
    cti_scanner *scanner = &reader->scanner;
    const char *name;
    cti_layout space;
    CTI_TRY(cti_scan_string(scanner, &name));
    CTI_TRY(cti_scan_layout(scanner, CT_BOOL, &space));
    cti_instruction instructions[MOST_INSTRUCTIONS] = {0};
    ct_tensor *inputs[MOST_INSTRUCTIONS] = {0};
    cti_loop_result result;
    cti_loop loop = {.instructions = instructions,
                     .results = &result,
                     .output_count = 1,
                     .rank = space.rank,
                     .shape = space.shape};
    while (!take_reduction(scanner, &result)) {
        if (loop.instruction_count == MOST_INSTRUCTIONS)
            return CTI_INVALID("a map has more than %d instructions", MOST_INSTRUCTIONS);
        CTI_TRY(read_instruction(reader, &loop, &instructions[loop.instruction_count], inputs));
    }
    int64_t source;
    CTI_TRY(cti_scan_int(scanner, 0, loop.instruction_count - 1, &source));
    result.value = (uint16_t)source;
    CTI_TRY(result.reduction != CTI_STORE ? read_reduced_axes(scanner, &loop) : CT_OK);
    cti_promise promise;
    CTI_TRY(cti_expect(scanner, "->"));
    CTI_TRY(cti_read_result(reader, &promise));
    if (cti_span(&promise.layout) == 0)
        return CTI_INVALID("a map writes no element");
    if (makes_host_number(reader->trace, &promise, inputs, loop.input_count))
        promise.type.device = CTI_CPU;
    ct_tensor *output = tensor_for(reader->trace, &promise);
    CTI_TRY(output ? cti_trace_loop(name, &loop, inputs, &output) : cti_failed());
    return fulfil(reader, &promise, output);
}

/* ---- Calls ---- */

static ct_status read_choice(cti_scanner *scanner, cti_word choices, cti_arg *arg) {
    const char *chosen;
    CTI_TRY(cti_scan_string(scanner, &chosen));
    *arg = CTI_INT(0);
    for (const char *at = choices.text; at < choices.text + choices.length; arg->integer++) {
        size_t length = strcspn(at, "|}");
        if (strlen(chosen) == length && memcmp(at, chosen, length) == 0)
            return CT_OK;
        at += length + 1;
    }
    return refuse_unknown("choice", chosen);
}

static ct_status read_tensors(cti_reader *reader, cti_arg *arg) {
    CTI_LIST(ct_tensor *) list = {0};
    CTI_TRY(cti_expect(&reader->scanner, "("));
    while (!cti_take(&reader->scanner, ")")) {
        ct_tensor *tensor;
        CTI_TRY(read_tensor(reader, &tensor));
        CTI_TRY(CTI_PUSH(reader->trace->pool, list, tensor));
    }
    *arg = CTI_TENSORS(list.items, list.count);
    return CT_OK;
}

static ct_status read_arg(cti_reader *reader, const cti_param *param, cti_arg *arg) {
    cti_scanner *scanner = &reader->scanner;
    cti_int_list ints;
    ct_dtype dtype;
    switch (param->type) {
    case CTI_PARAM_TENSORS: return read_tensors(reader, arg);
    case CTI_PARAM_CHOICE: return read_choice(scanner, param->choices, arg);
    case CTI_PARAM_INTS:
    case CTI_PARAM_SIZES:
        CTI_TRY(cti_scan_ints(scanner, &ints));
        *arg = CTI_INTS(ints.items, ints.count);
        return CT_OK;
    case CTI_PARAM_DTYPE:
        CTI_TRY(cti_scan_dtype(scanner, &dtype));
        *arg = CTI_INT(dtype);
        return CT_OK;
    case CTI_PARAM_INT:
        arg->kind = CTI_ARG_INT;
        return cti_scan_int(scanner, INT64_MIN, INT64_MAX, &arg->integer);
    case CTI_PARAM_BOOL: arg->kind = CTI_ARG_INT; return cti_scan_int(scanner, 0, 1, &arg->integer);
    case CTI_PARAM_FLOAT:
        arg->kind = CTI_ARG_FLOAT;
        return cti_scan_bits(scanner, &arg->real, sizeof arg->real);
    default: arg->kind = CTI_ARG_TENSOR; return read_tensor(reader, &arg->tensor);
    }
}

static ct_status read_args(cti_reader *reader, const cti_signature *signature, cti_arg *args) {
    for (int i = 0; i < signature->count; i++) {
        cti_word word = signature->params[i].name;
        cti_name name = {0};
        memcpy(name.text, word.text, (size_t)word.length);
        if (!cti_take(&reader->scanner, name.text)) {
            CTI_TRY(signature->params[i].optional ? CT_OK
                                                  : cti_expect(&reader->scanner, name.text));
            continue;
        }
        CTI_TRY(cti_expect(&reader->scanner, "="));
        CTI_TRY(read_arg(reader, &signature->params[i], &args[i]));
    }
    cti_name extra;
    if (cti_take(&reader->scanner, "->"))
        return CT_OK;
    CTI_TRY(cti_scan_name(&reader->scanner, &extra));
    return refuse_unknown("argument", extra.text);
}

static ct_status check_output(const cti_promise *promise, const cti_layout *given) {
    const cti_layout *layout = &promise->layout;
    if (given->dtype == layout->dtype && cti_same_shape(given, layout))
        return CT_OK;
    return CTI_INVALID("%%%d is said to be %s %s, but the op gives %s %s", promise->number,
                       ct_dtype_name(layout->dtype),
                       cti_shape_text(layout->rank, layout->shape).text,
                       ct_dtype_name(given->dtype), cti_shape_text(given->rank, given->shape).text);
}

/* An op chooses the strides of its outputs, which need not be those that it chose for the file. */
static ct_status adopt(cti_reader *reader, const cti_promise *promise, ct_tensor *output) {
    CTI_TRY(check_output(promise, &output->layout));
    if (!promise->old && has_type(reader->trace, output, &promise->type) &&
        output->layout.offset == promise->layout.offset &&
        cti_same_strides(&output->layout, &promise->layout))
        return fulfil(reader, promise, output);
    ct_tensor *copy = tensor_for(reader->trace, promise);
    CTI_TRY(copy ? cti_run_copy(copy, output) : cti_failed());
    return fulfil(reader, promise, copy);
}

static bool updates_input(cti_trace *trace, const cti_call *call, const cti_promise *promise) {
    if (!(call->op->flags & CTI_UPDATES_INPUT) || !call->op->infer || !promise->old)
        return false;
    ct_tensor *input = call->args[0].tensor;
    const cti_symbol *symbol = cti_symbol_of(trace, input);
    return symbol && symbol->value == promise->old &&
           input->layout.dtype == promise->layout.dtype &&
           input->layout.offset == promise->layout.offset &&
           cti_same_strides(&input->layout, &promise->layout);
}

static ct_status apply(cti_reader *reader, cti_call *call, const cti_promise *promises) {
    int count = cti_output_count(call->op);
    if (count == 1 && updates_input(reader->trace, call, promises)) {
        cti_layout layouts[CTI_MAX_OUTPUTS];
        CTI_TRY(cti_infer(call, layouts));
        CTI_TRY(check_output(promises, layouts));
        if (cti_has_kernel(call)) {
            CTI_TRY(cti_run_kernel(call, &call->args[0].tensor));
            return fulfil(reader, promises, call->args[0].tensor);
        }
    }
    ct_tensor *outputs[CTI_MAX_OUTPUTS] = {0};
    ct_status status = cti_finish_call(call, outputs);
    for (int i = 0; i < count; i++) {
        status = status == CT_OK ? adopt(reader, &promises[i], outputs[i]) : status;
        cti_unref(outputs[i]);
    }
    return status;
}

static ct_status read_written(cti_reader *reader, const cti_op *op, const cti_call *call) {
    for (int arg = 0; arg < call->count; arg++) {
        ct_tensor *const *tensors;
        int count = op->writes >> arg & 1 ? cti_arg_tensors(&call->args[arg], &tensors) : 0;
        for (int i = 0; i < count; i++) {
            cti_promise promise;
            CTI_TRY(cti_read_new_value(reader, &promise));
            CTI_TRY(fulfil(reader, &promise, tensors[i]));
        }
    }
    return CT_OK;
}

static bool gives_other_float(const cti_op *op, const cti_arg *args, ct_dtype wanted) {
    cti_layout layouts[CTI_MAX_OUTPUTS];
    return cti_output_count(op) == 1 && cti_is_float(wanted) && op->infer(args, layouts) == CT_OK &&
           cti_is_float(layouts->dtype) && layouts->dtype != wanted;
}

/* A file does not say which operands were Python's numbers, nor what the default dtype was. Where
 * that decided an op's dtype, the result's shows it. */
static ct_status steer_promotion(cti_trace *trace, const cti_op *op, cti_arg *args, int count,
                                 ct_dtype wanted) {
    if (!gives_other_float(op, args, wanted))
        return CT_OK;
    for (cti_arg *arg = args; arg < args + count; arg++)
        if (arg->kind == CTI_ARG_TENSOR && arg->tensor->layout.rank == 0 &&
            arg->tensor->layout.dtype == CT_FLOAT64)
            cti_make_weak(arg->tensor);
    if (!gives_other_float(op, args, wanted))
        return CT_OK;
    for (cti_arg *arg = args; arg < args + count; arg++) {
        if (arg->kind != CTI_ARG_TENSOR || cti_is_float(arg->tensor->layout.dtype))
            continue;
        cti_layout layout;
        cti_layout_like(&layout, wanted, &arg->tensor->layout);
        ct_tensor *converted = cti_keep_in_trace(trace, cti_tensor_new(&layout));
        CTI_TRY(converted ? cti_run_copy(converted, arg->tensor) : cti_failed());
        arg->tensor = converted;
    }
    return CT_OK;
}

static ct_status read_call_of(cti_reader *reader, cti_op *op) {
    cti_signature signature;
    cti_arg args[CTI_MAX_ARGS] = {0};
    cti_promise promises[CTI_MAX_OUTPUTS] = {0};
    CTI_TRY(cti_parse_signature(op, &signature));
    CTI_TRY(read_args(reader, &signature, args));
    for (int i = 0; i < cti_output_count(op); i++)
        CTI_TRY(cti_read_result(reader, &promises[i]));
    CTI_TRY(steer_promotion(reader->trace, op, args, signature.count, promises->layout.dtype));
    cti_call call;
    CTI_TRY(cti_begin_call(&call, op, args, signature.count));
    CTI_TRY(apply(reader, &call, promises));
    return read_written(reader, op, &call);
}

ct_status cti_read_call(cti_reader *reader) {
    cti_name name;
    CTI_TRY(cti_scan_name(&reader->scanner, &name));
    cti_op *op = cti_find_op(name.text);
    if (!op)
        return refuse_unknown("op", name.text);
    if (!op->infer || op->opcode || op->reduction || (op->flags & CTI_READS_DATA))
        return CTI_INVALID("%s is no op that a program can call", op->name);
    int outer = cti_enter_device(strcmp(op->name, "next_key") == 0 ? CTI_CPU : reader->device);
    ct_status status = read_call_of(reader, op);
    cti_enter_device(outer);
    return status == CT_OK ? CT_OK : cti_name_error(op->name);
}
