/* ct_compiled: a function, and the programs that it has been traced to. */
#include "autograd/host_function.h"
#include "base/lock.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/refusals.h"
#include "compiler/program.h"
#include "ir/graph_text.h"
#include "ops/family.h"
#include "tensor/tracing.h"
#include <string.h>

enum { MOST_PROGRAMS = 32 };

struct ct_compiled {
    ct_function *function;
    void *context;
    int arg_count, output_count;
    ct_compile_options options;
    _Atomic int64_t trace_count;
    cti_mutex lock;
    cti_program *programs[MOST_PROGRAMS]; /* the latest used comes first */
};

void ct_compile_options_init(ct_compile_options *options, size_t size) {
    ct_compile_options defaults = {.size = sizeof defaults, .fuse = true};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_compiled *ct_compile(ct_function *function, void *context, int arg_count, int output_count,
                        const ct_compile_options *options) {
    ct_compile_options chosen;
    ct_compile_options_init(&chosen, sizeof chosen);
    if (cti_read_options("compile", &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    if (!function || arg_count < 0 || output_count < 0)
        return cti_fail_null(CT_ERROR_VALUE,
                             "compile: the function is NULL, or a count is negative");
    ct_compiled *compiled = cti_alloc(sizeof *compiled);
    if (compiled)
        *compiled = (ct_compiled){function,     context, arg_count,
                                  output_count, chosen,  .lock = CTI_MUTEX_INIT};
    else
        cti_name_error("compile");
    return compiled;
}

static ct_status call_heeding_refusals(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    const ct_compiled *compiled = context;
    unsigned refusals = cti_refusal_count();
    CTI_TRY(compiled->function(compiled->context, args, outputs));
    if (cti_refusal_count() == refusals)
        return CT_OK;
    return ct_error_status() == CT_ERROR_COMPILE
               ? CT_ERROR_COMPILE
               : cti_fail(CT_ERROR_COMPILE,
                          "compile: the function went on after a call that a graph cannot hold");
}

static ct_status call_function(void *context, ct_tensor *const *args, cti_tensor_list *outputs) {
    const ct_compiled *compiled = context;
    size_t count = (size_t)compiled->output_count;
    CTI_TRY(cti_reserve((void *)&outputs->items, &outputs->capacity, count + 1, sizeof(void *)));
    ct_scope_begin();
    ct_status status = cti_call_host_function("compile", call_heeding_refusals, context, args,
                                              outputs->items, compiled->output_count);
    for (; outputs->count < count && status == CT_OK; outputs->count++)
        ct_keep(outputs->items[outputs->count]);
    ct_scope_end();
    return status;
}

cti_traced_function *cti_compiled_function(const ct_compiled *compiled, int *arg_count,
                                           int *output_count, ct_compile_options *options) {
    *arg_count = compiled->arg_count;
    *output_count = compiled->output_count;
    *options = compiled->options;
    return call_function;
}

/* A fork may have come in the middle of another thread's `promote`. The child then traces anew. */
static void lock_programs(ct_compiled *compiled) {
    cti_lock(&compiled->lock);
    if (CTI_UNLIKELY(compiled->lock.was_abandoned)) {
        memset((void *)compiled->programs, 0, sizeof compiled->programs);
        compiled->lock.was_abandoned = false;
    }
}

/* Puts a program first, and returns the one that it pushes out of `place`. */
static cti_program *promote(ct_compiled *compiled, cti_program *program, int place) {
    cti_program *replaced = compiled->programs[place];
    memmove((void *)&compiled->programs[1], (void *)compiled->programs,
            (size_t)place * sizeof(void *));
    compiled->programs[0] = program;
    return replaced;
}

static ct_status check_call(const char *name, const ct_compiled *compiled, ct_tensor *const *args) {
    if (compiled->arg_count > 0 && !args)
        return cti_fail(CT_ERROR_VALUE, "%s: the arguments are NULL", name);
    for (int i = 0; i < compiled->arg_count; i++)
        CTI_TRY(cti_check_tensor(name, args[i]));
    return CT_OK;
}

/* A reference, or NULL on failure. */
static cti_program *program_for(ct_compiled *compiled, ct_tensor *const *args) {
    cti_program *program = NULL;
    lock_programs(compiled);
    for (int i = 0, arg; i < MOST_PROGRAMS && compiled->programs[i] && !program; i++)
        if (!cti_program_mismatch(compiled->programs[i], args, &arg))
            program = cti_program_ref(promote(compiled, compiled->programs[i], i));
    cti_unlock(&compiled->lock);
    if (program)
        return program;
    program =
        cti_program_trace(call_function, compiled, args, compiled->arg_count, &compiled->options);
    if (!program)
        return NULL;
    compiled->trace_count++;
    lock_programs(compiled);
    cti_program *oldest = promote(compiled, cti_program_ref(program), MOST_PROGRAMS - 1);
    cti_unlock(&compiled->lock);
    cti_program_unref(oldest);
    return program;
}

/* Inside another trace. The arguments are copied, since `outputs` may be the same array. */
static ct_status call_in_place(const ct_compiled *compiled, ct_tensor *const *args,
                               ct_tensor **outputs) {
    size_t bytes = (size_t)compiled->arg_count * sizeof(ct_tensor *);
    ct_tensor **copy = cti_alloc(bytes);
    if (!copy) {
        for (int i = 0; i < compiled->output_count; i++)
            outputs[i] = NULL;
        return cti_name_error("compiled_call");
    }
    for (int i = 0; i < compiled->arg_count; i++)
        copy[i] = args[i];
    ct_status status = cti_call_host_in_scope("compile", compiled->function, compiled->context,
                                              copy, outputs, compiled->output_count);
    cti_free((void *)copy, bytes);
    CTI_TRY(status);
    return cti_scoped_all(outputs, compiled->output_count) == CT_OK
               ? CT_OK
               : cti_name_error("compiled_call");
}

ct_status ct_compiled_call(ct_compiled *compiled, ct_tensor *const *args, ct_tensor **outputs) {
    if (!compiled)
        return cti_failed();
    ct_status status = check_call("compiled_call", compiled, args);
    if (compiled->output_count > 0 && !outputs)
        return cti_fail(CT_ERROR_VALUE, "compiled_call: the array for the outputs is NULL");
    if (status == CT_OK && cti_tracing())
        return call_in_place(compiled, args, outputs);
    if (status == CT_OK && cti_reserve_claims(compiled->output_count) != CT_OK)
        status = cti_name_error("compiled_call");
    cti_program *program = status == CT_OK ? program_for(compiled, args) : NULL;
    if (!program) {
        for (int i = 0; i < compiled->output_count; i++)
            outputs[i] = NULL;
        return cti_failed();
    }
    status = cti_program_run(program, args, outputs);
    cti_program_unref(program);
    for (int i = 0; i < compiled->output_count; i++)
        outputs[i] = cti_scoped(outputs[i]);
    return status;
}

int64_t ct_compiled_graph(ct_compiled *compiled, ct_tensor *const *args, ct_graph_format format,
                          char *text, size_t capacity) {
    if (!compiled)
        return cti_buffer_hand_over(&(cti_buffer){0}, cti_failed(), text, capacity);
    ct_status status =
        (unsigned)format <= CT_GRAPH_OP_NAMES
            ? check_call("compiled_graph", compiled, args)
            : cti_fail(CT_ERROR_VALUE, "compiled_graph: %d is no format", (int)format);
    cti_program *program = status == CT_OK ? program_for(compiled, args) : NULL;
    cti_buffer buffer = {0};
    status = program ? cti_write_routine(
                           &buffer, cti_executable_routine(cti_program_executable(program)), format)
                     : cti_failed();
    if (program && status != CT_OK)
        cti_name_error("compiled_graph");
    cti_program_unref(program);
    return cti_buffer_hand_over(&buffer, status, text, capacity);
}

void ct_compiled_reset(ct_compiled *compiled) {
    for (int i = 0; compiled && i < MOST_PROGRAMS; i++) {
        lock_programs(compiled);
        cti_program *program = promote(compiled, NULL, MOST_PROGRAMS - 1);
        cti_unlock(&compiled->lock);
        cti_program_unref(program);
    }
}

int64_t ct_compiled_trace_count(const ct_compiled *compiled) {
    return compiled ? compiled->trace_count : 0;
}

void ct_compiled_free(ct_compiled *compiled) {
    ct_compiled_reset(compiled);
    cti_free(compiled, sizeof *compiled);
}

bool ct_is_tracing(void) {
    return cti_tracing();
}
