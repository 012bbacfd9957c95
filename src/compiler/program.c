/* Traces a function, and compiles the trace. */
#include "compiler/boundary.h"
#include "dispatch/dispatch.h"
#include "ops/autocast.h"

cti_program *cti_program_ref(cti_program *program) {
    cti_count_up(&program->refs);
    return program;
}

void cti_program_unref(cti_program *program) {
    if (!program || !cti_count_down(&program->refs))
        return;
    cti_free_backwards(program);
    cti_executable_free(program->executable);
    for (int i = 0; i < program->guards.count; i++)
        cti_unref(program->guards.items[i].captured);
    for (int i = 0; i < program->roots.count; i++)
        cti_unref(program->roots.items[i].shell);
    for (int i = 0; i < program->edges.count; i++)
        cti_unref(program->edges.items[i].shell);
    cti_node_unref(program->spent);
    cti_family_unref(program->family);
}

int cti_program_output_count(const cti_program *program) {
    return program->outputs.count;
}

const cti_executable *cti_program_executable(const cti_program *program) {
    return program->executable;
}

static ct_status describe(cti_description *d, const cti_tensor_list *outputs, bool keeps_history) {
    cti_trace *trace = d->trace;
    CTI_TRY(cti_trace_status(trace));
    if (trace->level != trace->top)
        return cti_fail(CT_ERROR_STATE, "a branch or a loop was left open");
    CTI_TRY(cti_describe_results(d, outputs, keeps_history));
    return cti_trace_status(trace);
}

cti_program *cti_program_of(cti_trace *trace, ct_tensor *const *args, int arg_count,
                            const cti_tensor_list *outputs, const cti_program *forward,
                            bool keeps_history, bool fuses, int device) {
    cti_program *program = cti_pool_alloc(trace->pool, sizeof *program);
    if (program) {
        cti_count_up(&trace->family->refs);
        *program = (cti_program){.refs = 1,
                                 .family = trace->family,
                                 .fuses = fuses,
                                 .grad_enabled = ct_is_grad_enabled(),
                                 .default_dtype = ct_get_default_dtype(),
                                 .autocast = cti_autocast_state(),
                                 .default_device = cti_device_now(),
                                 .isa = ct_get_isa()};
    }
    cti_description d = {.program = program,
                         .trace = trace,
                         .forward = forward,
                         .routine = {.graph = trace->graph, .top = trace->top->region}};
    ct_status status = program ? describe(&d, outputs, keeps_history) : CT_ERROR_MEMORY;
    cti_pause_tracing();
    for (cti_level *level = trace->level; level; level = level->outer)
        cti_set_undone(level, true);
    if (status == CT_OK && !trace->has_new_pins)
        status = cti_describe_guards(&d, args, arg_count);
    if (status == CT_OK && !trace->has_new_pins)
        program->executable = device == CTI_NOWHERE
                                  ? cti_executable_new(&d.routine, fuses)
                                  : cti_executable_new_on(&d.routine, fuses, device);
    if (!program || !program->executable) {
        cti_program_unref(program);
        return NULL;
    }
    program->traced = d.routine;
    program->may_take_long = cti_executable_describe(program->executable).may_take_long;
    return program;
}

typedef struct attempt {
    const cti_program *forward;
    cti_traced_function *function;
    void *context;
    ct_tensor *const *args;
    int count;
    bool fuses;
} attempt;

static ct_status call_function(const attempt *a, cti_trace *trace, cti_tensor_list *outputs) {
    ct_tensor **seen = cti_pool_alloc(trace->pool, (size_t)a->count * sizeof(void *));
    if (!seen)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < a->count; i++) {
        CTI_TRY(cti_check_tensor("compile", a->args[i]));
        seen[i] = cti_add_argument(trace, a->args[i], i);
        if (!seen[i])
            return cti_failed();
    }
    if (a->forward)
        CTI_TRY(cti_offer_residuals(trace, a->forward->residual_values.items,
                                    a->forward->residual_values.count));
    bool was_enabled = ct_is_grad_enabled();
    ct_dtype default_dtype = ct_get_default_dtype();
    int autocast = cti_autocast_state();
    ct_device *default_device = ct_get_default_device();
    ct_status status = a->function(a->context, seen, outputs);
    bool has_changed_mode = ct_set_grad_enabled(was_enabled) != was_enabled ||
                            ct_get_default_dtype() != default_dtype ||
                            cti_autocast_state() != autocast;
    if (ct_get_default_device() != default_device) {
        has_changed_mode = true;
        CTI_TRY(ct_set_default_device(default_device));
    }
    CTI_TRY(ct_set_default_dtype(default_dtype));
    cti_restore_autocast(autocast);
    if (status != CT_OK && status != ct_error_status())
        ct_set_error(status, "compile: the function failed without a message");
    if (status == CT_OK && has_changed_mode)
        return cti_fail(CT_ERROR_COMPILE, "compile: the function leaves grad mode, autocast or the "
                                          "default dtype or device changed; set it back before it "
                                          "returns");
    return status;
}

static cti_program *try_tracing(const attempt *a, cti_trace *trace, bool *tries_again) {
    cti_tensor_list outputs = {0};
    cti_resume_tracing(trace);
    bool is_traced = call_function(a, trace, &outputs) == CT_OK;
    cti_program *program = is_traced ? cti_program_of(trace, a->args, a->count, &outputs,
                                                      a->forward, true, a->fuses, CTI_NOWHERE)
                                     : NULL;
    /* A failure too may come from taking an argument and a captured tensor for two. */
    *tries_again = trace->has_new_pins;
    cti_pause_tracing();
    cti_tensor_list_free(&outputs);
    return program;
}

cti_program *cti_program_trace_in(cti_family *family, const cti_program *forward,
                                  cti_traced_function *function, void *context,
                                  ct_tensor *const *args, int count, bool fuses) {
    attempt a = {forward, function, context, args, count, fuses};
    bool *pinned = cti_pool_alloc(&family->graph.pool, (size_t)count);
    cti_program *program = NULL;
    for (bool tries_again = pinned != NULL; tries_again;) {
        cti_trace *trace = cti_trace_new(family);
        if (!trace)
            return NULL;
        trace->pinned = pinned;
        program = try_tracing(&a, trace, &tries_again);
        cti_trace_free(trace);
    }
    return program;
}

cti_program *cti_program_trace(cti_traced_function *function, void *context, ct_tensor *const *args,
                               int count, const ct_compile_options *options) {
    if (cti_tracing())
        return cti_fail_null(CT_ERROR_STATE, "compile: this thread is tracing already");
    cti_family *family = cti_family_new(options && options->decompose);
    cti_program *program = family ? cti_program_trace_in(family, NULL, function, context, args,
                                                         count, !options || options->fuse)
                                  : NULL;
    cti_family_unref(family);
    if (!program && ct_error_status() == CT_ERROR_MEMORY)
        cti_add_error_context("compile");
    return program;
}
