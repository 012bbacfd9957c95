/* Traces a function so that each call is like every other: all that one call leaves for the next is
 * in tensors that the graph writes. */
#include "io/saved/export.h"

#include "base/memory.h"
#include "compiler/boundary.h"
#include "dispatch/history.h"
#include "dispatch/run.h"
#include "dispatch/trace/merge.h"
#include "ops/family.h"
#include "tensor/scope.h"

/* ---- Inside the trace, in a scope and with grad mode off ---- */

static ct_status bring_in(const cti_carried_grad *carried) {
    CTI_TRY(ct_tensor_set_grad(carried->owner, ct_none()));
    ct_tensor *grad = ct_clone(carried->grad);
    if (!carried->exists || !grad)
        return ct_tensor_set_grad(carried->owner, grad);
    cti_branch *branch = cti_if_begin(carried->exists);
    if (!branch)
        return cti_failed();
    if (ct_tensor_set_grad(carried->owner, grad) != CT_OK) {
        cti_if_abandon(branch);
        return cti_failed();
    }
    cti_if_else(branch);
    return cti_if_end(branch, NULL, NULL, 0, NULL);
}

static ct_status leave_behind(const cti_carried_grad *carried) {
    cti_trace *trace = cti_current_trace;
    ct_tensor *grad = cti_grad_of(carried->owner);
    cti_flag defined = grad ? cti_slot_of(carried->owner)->defined : CTI_NEVER;
    if (!carried->exists && defined != CTI_ALWAYS)
        return cti_fail(CT_ERROR_COMPILE, "the function did not do the same when traced again");
    if (!carried->exists)
        return ct_copy_(carried->grad, grad);
    ct_tensor *exists = cti_scoped(
        cti_tensor_of(trace, cti_flag_value(trace, defined), &carried->exists->layout, CTI_CPU));
    CTI_TRY(ct_copy_(carried->exists, exists));
    ct_tensor *zero = ct_scalar(0);
    return ct_copy_(carried->grad, grad ? ct_where(exists, grad, zero) : zero);
}

static ct_status make_plain(ct_tensor **output) {
    CTI_TRY(cti_check_tensor("save", *output));
    CTI_TRY(cti_capture(*output));
    cti_layout layout;
    CTI_TRY(cti_layout_init(&layout, (*output)->layout.dtype, CTI_SHAPE_OF(*output)));
    ct_tensor *given = *output, *copy = cti_tensor_new_on(given->device, &layout);
    if (!copy)
        return cti_failed();
    *output = copy;
    ct_status status = cti_run_copy(copy, given);
    cti_unref(given);
    return status;
}

static ct_status visit_grads(const cti_export *export,
                             ct_status (*visit)(const cti_carried_grad *)) {
    bool was_enabled = ct_set_grad_enabled(false);
    cti_scope_enter();
    ct_status status = CT_OK;
    for (int i = 0; i < export->grads.count && status == CT_OK; i++)
        status = visit(&export->grads.items[i]);
    cti_scope_leave(NULL);
    ct_set_grad_enabled(was_enabled);
    return status;
}

static ct_status call_function(void *context, ct_tensor *const *args, cti_tensor_list *outputs) {
    const cti_export *export = context;
    CTI_TRY(visit_grads(export, bring_in));
    CTI_TRY(export->function(export->context, args, outputs));
    for (size_t i = 0; i < outputs->count; i++)
        CTI_TRY(make_plain(&outputs->items[i]));
    return visit_grads(export, leave_behind);
}

/* ---- Between traces ---- */

static int argument_at(const cti_program *program, int guard) {
    for (int i = 0; i < program->arg_guards.count; i++)
        if (program->arg_guards.items[i] == guard)
            return i;
    return CTI_NOWHERE;
}

/* For each guard, the change to its tensor's gradient, or NULL. NULL on failure. */
static const cti_update **find_grad_updates(cti_export *export) {
    const cti_program *program = export->program;
    const cti_update **found = (const cti_update **)cti_pool_alloc(
        &export->pool, (size_t)program->guards.count * sizeof(cti_update *));
    for (int i = 0; found && i < program->updates.count; i++) {
        const cti_update *update = &program->updates.items[i];
        int guard = program->pieces.items[update->target].guard;
        if (update->kind == CTI_SET_GRAD && guard != CTI_NOWHERE)
            found[guard] = update;
    }
    return found;
}

static ct_status carry_grad(cti_export *export, ct_tensor *owner, bool always_exists) {
    CTI_TRY(cti_file_position(&export->pool, &export->grad_of, owner, export->grads.count));
    CTI_TRY(CTI_PUSH(&export->pool, export->grads, (cti_carried_grad){.owner = owner}));
    cti_carried_grad *carried = &export->grads.items[export->grads.count - 1];
    ct_tensor *grad = cti_grad_of(cti_ref(owner));
    cti_layout layout;
    cti_layout_like(&layout, owner->layout.dtype, &owner->layout);
    bool was_enabled = ct_set_grad_enabled(false);
    cti_scope_enter();
    carried->grad =
        cti_scope_leave(cti_filled_on(owner->device, &layout, grad ? grad : ct_scalar(0)));
    cti_scope_enter();
    carried->exists =
        cti_scope_leave(always_exists ? NULL
                                      : cti_filled_on(CTI_CPU, &(cti_layout){.dtype = CT_BOOL},
                                                      ct_scalar_bool(grad != NULL)));
    ct_set_grad_enabled(was_enabled);
    return carried->grad && (always_exists || carried->exists) ? CT_OK : cti_failed();
}

/* Those that the function found, or that it left where it found none. */
static ct_status find_carried_grads(cti_export *export) {
    const cti_program *program = export->program;
    const cti_update **updates = find_grad_updates(export);
    if (!updates)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < program->guards.count; i++) {
        const cti_guard *guard = &program->guards.items[i];
        if (!guard->captured || argument_at(program, i) != CTI_NOWHERE)
            continue;
        const cti_update *update = updates[i];
        bool is_left = update && update->source != CTI_NOWHERE;
        bool was_set = guard->grad_use == CTI_WAS_SET;
        if (was_set || (guard->grad_use == CTI_WAS_NONE && is_left))
            CTI_TRY(carry_grad(export, guard->captured,
                               was_set && (!update || (is_left && update->flag == CTI_NOWHERE))));
    }
    return CT_OK;
}

static const cti_port *port_of(const cti_program *program, int guard) {
    const cti_port *port = program->ports.items;
    while (port->guard != program->guards.items[guard].sharer)
        port++;
    return port;
}

/* An input and the state are apart in a file, which is no change while both are only read. */
static ct_status check_apart(const cti_program *program, ct_tensor *const *examples) {
    for (int i = 0; i < program->updates.count; i++)
        if (program->updates.items[i].kind == CTI_REBIND)
            return cti_fail(CT_ERROR_COMPILE,
                            "the function gives a tensor from outside other memory or another "
                            "shape, as `.data = ...` does; write into it with copy_ instead");
    for (int i = 0; i < program->guards.count; i++) {
        const ct_tensor *captured = program->guards.items[i].captured;
        for (int arg = 0; captured && arg < program->arg_guards.count; arg++)
            if (cti_may_share_memory(captured, examples[arg]) &&
                (captured->node || port_of(program, i)->is_written ||
                 port_of(program, program->arg_guards.items[arg])->is_written))
                return cti_fail(CT_ERROR_COMPILE,
                                "tensor argument %d is also state that the function trains or "
                                "writes; do not pass it, or pass a clone",
                                arg);
    }
    return CT_OK;
}

/* A program repeats its first call, so a next call must not find requires_grad changed. */
static ct_status check_flags(const cti_program *program) {
    for (int i = 0; i < program->updates.count; i++) {
        const cti_update *update = &program->updates.items[i];
        int position = program->pieces.items[update->target].guard;
        if ((update->kind != CTI_MAKE_LEAF && update->kind != CTI_DETACH) ||
            position == CTI_NOWHERE)
            continue;
        const cti_guard *guard = &program->guards.items[position];
        if (guard->captured && ct_is_leaf(guard->captured) && !guard->sets_flag_first)
            return cti_fail(CT_ERROR_COMPILE,
                            "the function changes requires_grad of a tensor %s after using it, so "
                            "its next call would differ; set that before the use, or make one call "
                            "before saving",
                            CTI_SHAPE(guard->captured));
    }
    return CT_OK;
}

static ct_status add_argument(cti_export *export, ct_tensor *example) {
    cti_layout layout;
    CTI_TRY(cti_layout_init(&layout, example->layout.dtype, CTI_SHAPE_OF(example)));
    CTI_TRY(CTI_PUSH(&export->pool, export->args, NULL));
    ct_tensor *arg = cti_tensor_new_on(example->device, &layout);
    export->args.items[export->args.count - 1] = arg;
    return arg ? ct_set_requires_grad(arg, example->node != NULL) : cti_failed();
}

static ct_status trace(cti_export *export, ct_tensor *const *args, int count, bool decomposes) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "a graph cannot use files; do that outside the function");
    for (int i = 0; i < count; i++)
        CTI_TRY(add_argument(export, args[i]));
    ct_compile_options options = {.size = sizeof options, .decompose = decomposes};
    for (int carried = -1; carried != export->grads.count;) {
        carried = export->grads.count;
        cti_program_unref(export->program);
        export->program =
            cti_program_trace(call_function, export, export->args.items, count, &options);
        CTI_TRY(export->program ? find_carried_grads(export) : cti_failed());
    }
    CTI_TRY(check_flags(export->program));
    return check_apart(export->program, args);
}

cti_export *cti_export_new(cti_traced_function *function, void *context, ct_tensor *const *args,
                           int count, bool decomposes) {
    cti_export *export = cti_alloc(sizeof *export);
    if (!export)
        return NULL;
    *export = (cti_export){.function = function, .context = context};
    if (trace(export, args, count, decomposes) == CT_OK)
        return export;
    cti_export_free(export);
    return NULL;
}

void cti_export_free(cti_export *export) {
    if (!export)
        return;
    cti_program_unref(export->program);
    for (int i = 0; i < export->args.count; i++)
        cti_unref(export->args.items[i]);
    for (int i = 0; i < export->grads.count; i++) {
        cti_unref(export->grads.items[i].owner);
        cti_unref(export->grads.items[i].grad);
        cti_unref(export->grads.items[i].exists);
    }
    for (int i = 0; i < export->labels.count; i++)
        cti_unref(export->labels.items[i].tensor);
    cti_pool_free(&export->pool);
    cti_free(export, sizeof *export);
}

int cti_export_output_count(const cti_export *export) {
    return cti_program_output_count(export->program);
}
