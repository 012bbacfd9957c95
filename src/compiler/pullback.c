/* The derivative of a compiled call is another program. It is traced on first use, by a backward
 * pass over the call's traced tape, and so can be differentiated in turn. */
#include "autograd/backward.h"
#include "autograd/engine.h"
#include "base/memory.h"
#include "compiler/boundary.h"
#include "dispatch/run.h"
#include "ops/family.h"
#include <string.h>

enum { MOST_BACKWARDS = 16 };

/* One for each choice of the results that have gradients and the edges that need them. Its outputs
 * are a gradient and its flag, for each target that may get one. The targets are the edges, and
 * then the live roots: the caller may ask for the gradient of one that other roots depend on. */
typedef struct cti_backward {
    struct cti_backward *next;
    cti_program *program;
    void *watch;
    const bool *pattern; /* per live root, and then per target */
    int *targets;        /* per pair of outputs */
    bool *spares;        /* per residual: a node that this pass does not go through reads it */
} backward;

static const cti_rule_watch *rule_watch;

void cti_set_rule_watch(const cti_rule_watch *watch) {
    rule_watch = watch;
}

static void free_from(backward *entry) {
    for (; entry; entry = entry->next) {
        cti_program_unref(entry->program);
        if (entry->watch)
            rule_watch->release(entry->watch);
    }
}

void cti_free_backwards(cti_program *program) {
    free_from(program->backwards);
}

typedef struct request {
    cti_program *forward;
    bool *pattern;
    ct_tensor **cotangents;
    int cotangent_count;
    backward *entry;
} request;

static size_t target_count(const cti_program *forward) {
    return (size_t)forward->edges.count + (size_t)forward->live_root_count;
}

static size_t pattern_size(const cti_program *forward) {
    return (size_t)forward->live_root_count + target_count(forward);
}

static ct_status find_spares(const request *r, const cti_request *pass) {
    const cti_program *forward = r->forward;
    r->entry->spares = cti_pool_alloc(cti_current_trace->pool, (size_t)forward->residuals.count);
    if (!r->entry->spares)
        return CT_ERROR_MEMORY;
    cti_plan plan;
    ct_status status =
        cti_plan_pass(&plan, pass->outputs, pass->output_count, pass->inputs, pass->input_count, 0);
    for (int i = 0; i < forward->readings.count && status == CT_OK; i++) {
        const cti_visit *visit = cti_visit_of_node(&plan, forward->readings.items[i].node);
        r->entry->spares[forward->readings.items[i].residual] |= !visit || !visit->leads_on;
    }
    cti_plan_free(&plan);
    return status;
}

static ct_status append_owned(cti_tensor_list *outputs, ct_tensor *tensor) {
    ct_status status = cti_list_append(outputs, tensor);
    if (status != CT_OK)
        cti_unref(tensor);
    return status;
}

static ct_status differentiate(void *context, ct_tensor *const *cotangents,
                               cti_tensor_list *outputs) {
    const request *r = context;
    const cti_program *forward = r->forward;
    cti_trace *trace = cti_current_trace;
    size_t most = target_count(forward);
    ct_tensor **roots =
        cti_pool_alloc(trace->pool, ((size_t)r->cotangent_count + 2 * most) * sizeof(void *));
    int *targets = r->entry->targets = cti_pool_alloc(trace->pool, 2 * most * sizeof(int));
    if (!roots || !targets)
        return CT_ERROR_MEMORY;
    ct_tensor **ends = roots + r->cotangent_count, **grads = ends + most;
    cti_request pass = {.name = "backward",
                        .outputs = roots,
                        .inputs = ends,
                        .defined = targets + most,
                        .options = {.cotangents = cotangents,
                                    .retain_graph = true,
                                    .create_graph = ct_is_grad_enabled(),
                                    .allow_unused = true}};
    const bool *is_target = r->pattern + forward->live_root_count;
    for (int i = 0; i < forward->edges.count; i++)
        if (is_target[i]) {
            targets[pass.input_count] = i;
            ends[pass.input_count++] = forward->edges.items[i].shell;
        }
    for (int i = 0; i < forward->roots.count; i++) {
        const cti_tape_root *root = &forward->roots.items[i];
        if (root->output != CTI_NOWHERE && r->pattern[root->output])
            roots[pass.output_count++] = root->shell;
        if (root->leads_to_another && is_target[forward->edges.count + root->output]) {
            targets[pass.input_count] = forward->edges.count + root->output;
            ends[pass.input_count++] = root->shell;
        }
    }
    CTI_TRY(find_spares(r, &pass));
    CTI_TRY(cti_compute_grads(&pass, grads));
    ct_status status = CT_OK;
    for (int i = 0; i < pass.input_count; i++) {
        if (ct_is_none(grads[i]))
            continue;
        targets[outputs->count / 2] = targets[i];
        status = append_owned(outputs, grads[i]) == CT_OK ? status : cti_failed();
        ct_tensor *defined = cti_tensor_of(trace, cti_flag_value(trace, pass.defined[i]),
                                           &(cti_layout){.dtype = CT_BOOL}, CTI_CPU);
        status = append_owned(outputs, defined) == CT_OK ? status : cti_failed();
    }
    return status;
}

static backward *trace_backward(request *r) {
    cti_program *forward = r->forward;
    cti_pool *pool = &forward->family->graph.pool;
    backward *entry = r->entry = cti_pool_alloc(pool, sizeof *entry);
    if (entry)
        entry->pattern = cti_pool_copy(pool, r->pattern, pattern_size(forward));
    bool is_watched = forward->has_custom_rules && rule_watch;
    if (entry && entry->pattern && is_watched)
        entry->watch = rule_watch->begin();
    if (!entry || !entry->pattern || (is_watched && !entry->watch))
        return NULL;
    entry->program = cti_program_trace_in(forward->family, forward, differentiate, r, r->cotangents,
                                          r->cotangent_count, forward->fuses);
    ct_status status = entry->program ? CT_OK : cti_failed();
    if ((is_watched ? rule_watch->end(entry->watch, status) : status) != CT_OK || !entry->program) {
        free_from(entry);
        return NULL;
    }
    entry->next = forward->backwards;
    backward *last = forward->backwards = entry;
    for (int kept = 1; last->next && kept < MOST_BACKWARDS; kept++)
        last = last->next;
    free_from(last->next);
    last->next = NULL;
    return entry;
}

static backward *find_backward(request *r) {
    cti_family *family = r->forward->family;
    if (family->is_growing)
        return cti_fail_null(CT_ERROR_STATE,
                             "another thread was tracing this derivative when the process was "
                             "forked; compile the function again");
    for (backward *entry = r->forward->backwards; entry; entry = entry->next) {
        int arg;
        if (memcmp(entry->pattern, r->pattern, pattern_size(r->forward)) == 0 &&
            (!entry->watch || rule_watch->still_holds(entry->watch, entry->program)) &&
            !cti_program_mismatch(entry->program, r->cotangents, &arg))
            return entry;
    }
    family->is_growing = true;
    backward *entry = trace_backward(r);
    family->is_growing = false;
    return entry;
}

/* Its holder may be waiting for the binding's lock. */
static void lock_family(cti_family *family) {
    if (cti_try_lock(&family->lock))
        return;
    void *token = cti_enter_long_work();
    cti_lock(&family->lock);
    cti_leave_long_work(token);
}

static ct_status hand_to(ct_pullback *pullback, int target, ct_tensor *grad) {
    int root = target - pullback->visit->node->input_count;
    if (root < 0)
        return ct_pullback_set_grad(pullback, target, grad);
    cti_unref(pullback->visit->grads[root]);
    pullback->visit->grads[root] = cti_ref(grad);
    return CT_OK;
}

static ct_status run_backward(request *r, ct_pullback *pullback, ct_tensor **outputs) {
    cti_program *forward = r->forward;
    for (int i = 0; i < forward->live_root_count; i++) {
        ct_tensor *cotangent = ct_pullback_output_grad(pullback, i);
        if (!cotangent)
            return cti_failed();
        r->pattern[i] = !ct_is_none(cotangent);
        r->pattern[forward->live_root_count + forward->edges.count + i] =
            forward->chains_roots && pullback->visit->is_wanted;
        if (r->pattern[i])
            r->cotangents[r->cotangent_count++] = cotangent;
    }
    for (int i = 0; i < forward->edges.count; i++)
        r->pattern[forward->live_root_count + i] = ct_pullback_needs(pullback, i);
    lock_family(forward->family);
    const backward *entry = find_backward(r);
    cti_program *program = entry ? cti_program_ref(entry->program) : NULL;
    cti_unlock(&forward->family->lock);
    if (!program)
        return cti_failed();
    ct_status status = cti_invoke(program, r->cotangents, pullback, outputs);
    for (int i = 0; i < program->outputs.count; i += 2) {
        if (status == CT_OK && *(const char *)cti_data(outputs[i + 1]))
            status = hand_to(pullback, entry->targets[i / 2], outputs[i]);
        cti_unref(outputs[i]);
        cti_unref(outputs[i + 1]);
    }
    cti_node *node = pullback->visit->node;
    cti_value *saved = node->values + node->value_count - forward->residuals.count;
    for (int i = 0;
         i < forward->residuals.count && status == CT_OK && !pullback->plan->retains_graph; i++)
        if (!entry->spares[i])
            cti_free_saved_value(node, &saved[i]);
    cti_program_unref(program);
    return status;
}

ct_status cti_pull_back(void *context, ct_pullback *pullback) {
    cti_program *forward = context;
    size_t pointers = (size_t)forward->live_root_count + 2 * target_count(forward);
    size_t bytes = pointers * sizeof(void *) + pattern_size(forward);
    ct_tensor **tensors = cti_alloc(bytes);
    if (!tensors)
        return CT_ERROR_MEMORY;
    request r = {
        .forward = forward, .pattern = (bool *)(tensors + pointers), .cotangents = tensors};
    ct_status status = run_backward(&r, pullback, tensors + forward->live_root_count);
    cti_free((void *)tensors, bytes);
    return status;
}
