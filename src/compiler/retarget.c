/* Moves a routine's work to another device. */
#include "compiler/passes.h"
#include "compiler/statements.h"
#include "dispatch/run.h"
#include "dispatch/trace/trace.h"

static void place(cti_ssa *value, int device) {
    value->device = value->home ? value->home->device : device;
}

static void place_results(const cti_statement *statement, int device) {
    for (int i = 0; !statement->regions[0] && i < statement->results.count; i++)
        if (statement->results.items[i].value->home)
            device = statement->results.items[i].value->home->device;
    /* Trips are counted on the CPU. */
    for (int i = cti_repeats(statement); i < statement->results.count; i++)
        place(statement->results.items[i].value, device);
    for (int i = 1; cti_repeats(statement) && i < statement->results.count; i++)
        place(statement->regions[0]->params.items[i], statement->results.items[i].value->device);
    for (int i = 0; i < statement->stacks.count; i++)
        place(statement->stacks.items[i], device);
}

static ct_tensor *tensor_for(cti_trace *trace, cti_operand operand, int device) {
    cti_layout flat = {
        .dtype = operand.value->dtype, .rank = 1, .shape = {operand.value->count}, .strides = {1}};
    ct_tensor *tensor =
        cti_keep_in_trace(trace, cti_tensor_of(trace, operand.value, &flat, device));
    if (tensor)
        cti_tensor_rebind(tensor, tensor->storage, operand.layout);
    return tensor;
}

/* Adds a copy of the tensor that makes `result`. */
static ct_status hand_over(cti_trace *trace, ct_tensor *tensor, cti_result result) {
    cti_symbol *symbol = cti_symbol_of(trace, tensor);
    cti_operand source = {symbol ? cti_read_symbol(trace, symbol) : NULL, &tensor->layout};
    cti_ssa *copy = cti_emit_map(trace, "copy", CTI_NO_OPCODE, &source, 1, result.layout, CTI_CPU);
    if (!copy)
        return cti_failed();
    copy->maker->results.items[0] = result;
    result.value->maker = copy->maker;
    return CT_OK;
}

static ct_status trace_decomposition(cti_trace *trace, const cti_statement *statement) {
    int device = cti_statement_device(statement), count = statement->operands.count;
    ct_tensor **tensors = cti_pool_alloc(trace->pool, (size_t)count * sizeof(ct_tensor *));
    for (int i = 0; i < count; i++)
        if (!tensors || !(tensors[i] = tensor_for(trace, statement->operands.items[i], device)))
            return CT_ERROR_MEMORY;
    cti_arg args[CTI_MAX_ARGS] = {0};
    cti_bind_args(args, statement, tensors);
    cti_call call = {statement->op, args, statement->arg_count, .is_traced = true,
                     .device = device};
    ct_tensor *outputs[CTI_MAX_OUTPUTS] = {0};
    ct_status status = cti_finish_call(&call, outputs);
    const cti_result *result = statement->results.items;
    for (int i = 0; i < cti_output_count(statement->op); i++) {
        status = status == CT_OK ? hand_over(trace, outputs[i], *result++) : status;
        cti_unref(outputs[i]);
    }
    for (int arg = 0; arg < statement->arg_count && status == CT_OK; arg++) {
        ct_tensor *const *written;
        int length = statement->op->writes >> arg & 1 ? cti_arg_tensors(&args[arg], &written) : 0;
        for (int i = 0; i < length && status == CT_OK; i++, result++)
            status = hand_over(trace, written[i], *result);
    }
    return status == CT_OK ? cti_trace_status(trace) : status;
}

/* The tracer is lent the graph, and adds to the end of `region`. */
static ct_status decompose(cti_graph *graph, cti_region *region, const cti_statement *statement) {
    cti_family *family = cti_family_new(false);
    cti_trace *trace = family ? cti_trace_new(family) : NULL;
    ct_status status = CT_ERROR_MEMORY;
    if (trace) {
        trace->graph = graph;
        trace->pool = &graph->pool;
        trace->top->region = region;
        cti_resume_tracing(trace);
        status = trace_decomposition(trace, statement);
        cti_pause_tracing();
    }
    cti_trace_free(trace);
    cti_family_unref(family);
    return status;
}

static ct_status needs_decomposing(const cti_statement *statement, bool *needs) {
    int device = cti_statement_device(statement);
    *needs = statement->op &&
             (statement->op->decompose || statement->op->decompose_many || statement->op->lower);
    for (int i = 0; i < statement->results.count && *needs; i++)
        *needs = cti_layout_elements(statement->results.items[i].layout) > 0;
    const cti_kernel *kernel = NULL;
    CTI_TRY(*needs ? cti_device_kernel_of(statement, device, &kernel) : CT_OK);
    *needs &= !kernel;
    return CT_OK;
}

static ct_status move_region(cti_graph *graph, cti_region *region, int device) {
    cti_statement *each = region->first;
    region->first = region->last = NULL;
    for (cti_statement *next; each; each = next) {
        next = each->next;
        place_results(each, device);
        for (int side = 0; side < 2 && each->regions[side]; side++)
            CTI_TRY(move_region(graph, each->regions[side], device));
        bool needs;
        CTI_TRY(needs_decomposing(each, &needs));
        if (needs)
            CTI_TRY(decompose(graph, region, each));
        else
            cti_append_statement(region, each);
    }
    return CT_OK;
}

ct_status cti_retarget(cti_routine *routine, int device) {
    return move_region(routine->graph, routine->top, device);
}
