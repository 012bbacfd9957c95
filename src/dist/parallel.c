#include "dist/parallel.h"

#include "base/lock.h"
#include "base/memory.h"
#include "base/options.h"
#include "dispatch/history.h"
#include "dispatch/run.h"
#include "dispatch/trace/trace.h"
#include "dist/exchange.h"
#include "ops/family.h"

enum { DEFAULT_BUCKET_BYTES = 25 << 20, NEARBY_NODES = 64 };

/* The live models, latest first: the order in which all ranks average them. */
static ct_data_parallel *latest;
static cti_mutex list_lock = CTI_MUTEX_INIT;

static ct_status check_parallel(const char *function, const ct_data_parallel *parallel) {
    if (parallel)
        return CT_OK;
    return ct_error_status() != CT_OK ? cti_failed()
                                      : cti_fail(CT_ERROR_VALUE, "%s: the model is NULL", function);
}

/* ---- Its tensors ---- */

static void drop_tensors(const cti_held_tensors *held) {
    for (int i = 0; i < held->count; i++)
        cti_unref(held->items[i]);
    cti_free((void *)held->items, ((size_t)held->count + 1) * sizeof(ct_tensor *));
}

static ct_status hold_tensors(cti_held_tensors *held, ct_tensor *const *tensors, int count) {
    if (count < 0 || (count > 0 && !tensors))
        return cti_fail(CT_ERROR_VALUE, "a list of tensors is NULL, or its count is negative");
    for (int i = 0; i < count; i++)
        CTI_TRY(cti_check_and_refresh("data_parallel_new", tensors[i]));
    ct_tensor **items = cti_alloc(((size_t)count + 1) * sizeof(ct_tensor *));
    if (!items)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        items[i] = cti_ref(tensors[i]);
    drop_tensors(held);
    *held = (cti_held_tensors){items, count};
    return CT_OK;
}

ct_status cti_data_parallel_set_buffers(ct_data_parallel *parallel, ct_tensor *const *buffers,
                                        int count) {
    return hold_tensors(&parallel->buffers, buffers, count);
}

static bool is_constant(const ct_tensor *tensor) {
    return tensor->storage->read_only || cti_may_overlap_itself(&tensor->layout);
}

/* A bucket at a time. The tape is not told of the writes: it may have saved a buffer, such as a
 * mask, for another pass. */
static ct_status broadcast(const ct_data_parallel *parallel, const cti_held_tensors *held) {
    size_t bytes = ((size_t)held->count + 1) * sizeof(ct_tensor *), filled = 0;
    ct_tensor **batch = cti_alloc(bytes);
    ct_status status = batch ? CT_OK : CT_ERROR_MEMORY;
    for (int i = 0, count = 0; i < held->count && status == CT_OK; i++) {
        ct_tensor *tensor = held->items[i];
        if (!is_constant(tensor)) {
            if (cti_capture(tensor) != CT_OK ||
                !(batch[count++] = cti_scoped(cti_untracked_alias(tensor))))
                status = cti_failed();
            filled += (size_t)tensor->numel * cti_itemsize(tensor->layout.dtype);
        }
        if (status != CT_OK || count == 0 || (filled < DEFAULT_BUCKET_BYTES && i + 1 < held->count))
            continue;
        cti_scope_enter();
        status = cti_exchange_into(&(cti_exchange){.group = parallel->group, CTI_BROADCAST}, batch,
                                   batch, count);
        cti_scope_leave(NULL);
        filled = 0;
        count = 0;
    }
    cti_free((void *)batch, bytes);
    return status;
}

ct_status cti_share_buffers(ct_data_parallel *parallel) {
    if (!parallel->broadcasts_buffers)
        return CT_OK;
    if (!parallel->refresh_buffers)
        return broadcast(parallel, &parallel->buffers);
    CTI_TRY(parallel->refresh_buffers(parallel->refresh_context, parallel));
    ct_status status = broadcast(parallel, &parallel->buffers);
    /* They may be tensors of a trace, which must not outlive it. */
    drop_tensors(&parallel->buffers);
    parallel->buffers = (cti_held_tensors){0};
    return status;
}

static uint64_t tag_tensors(uint64_t tag, const cti_held_tensors *held) {
    for (int i = 0; i < held->count; i++) {
        const cti_layout *layout = &held->items[i]->layout;
        tag = cti_mix_tag(cti_mix_tag(tag, layout->dtype), layout->rank);
        for (int axis = 0; axis < layout->rank; axis++)
            tag = cti_mix_tag(tag, layout->shape[axis]);
    }
    return cti_mix_tag(tag, held->count);
}

/* ---- Whether it syncs ---- */

static void set_mode(ct_data_parallel *parallel, bool syncs) {
    int idle_rank = parallel->is_retired ? 3 : 2; /* no graph of a live one serves a retired one */
    cti_layout layout = {.dtype = CT_FLOAT32, .rank = syncs ? 1 : idle_rank, .strides = {1, 1, 1}};
    cti_tensor_rebind(parallel->mode, parallel->mode->storage, &layout);
}

bool cti_data_parallel_syncs(ct_data_parallel *parallel) {
    if (cti_tracing()) {
        cti_trace_outcome(cti_capture(parallel->mode));
        if (parallel->traced_in == cti_first_stamp)
            return parallel->traced_syncs;
    }
    return parallel->mode->layout.rank == 1;
}

/* A setting that a compiled function makes outlasts its call, as it would in eager mode. */
typedef struct setting {
    cti_effect effect;
    ct_data_parallel *parallel;
    bool syncs;
} setting;

static ct_status run_setting(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)tensors;
    (void)count;
    const setting *own = (setting *)effect;
    if (!own->parallel->is_retired)
        set_mode(own->parallel, own->syncs);
    return CT_OK;
}

static void release_setting(cti_effect *effect) {
    cti_data_parallel_unref(((setting *)effect)->parallel);
}

static ct_status trace_setting(ct_data_parallel *parallel, bool syncs) {
    cti_trace *trace = cti_current_trace;
    if (syncs == cti_data_parallel_syncs(parallel))
        return CT_OK;
    if (trace->level->outer)
        return cti_fail(CT_ERROR_COMPILE, "whether gradients are averaged cannot change under a "
                                          "condition on a tensor; change it outside");
    setting made = {
        {.name = "no_sync", .run = run_setting, .release = release_setting, .communicates = true},
        parallel,
        syncs};
    setting *own = cti_pool_copy(trace->pool, &made, sizeof made);
    CTI_TRY(own ? CTI_PUSH(trace->pool, trace->family->effects, &own->effect) : CT_ERROR_MEMORY);
    cti_count_up(&parallel->refs);
    parallel->traced_in = cti_first_stamp;
    parallel->traced_syncs = syncs;
    return cti_trace_communication(&own->effect, NULL, 0, false);
}

static ct_status check_live(const ct_data_parallel *parallel) {
    if (!parallel->is_retired)
        return CT_OK;
    return cti_fail(CT_ERROR_STATE,
                    "a later data-parallel model has taken some of these parameters, so this one "
                    "averages nothing; put networks that share parameters in one model");
}

ct_status ct_data_parallel_set_sync(ct_data_parallel *parallel, bool syncs) {
    CTI_TRY(check_parallel("data_parallel_set_sync", parallel));
    CTI_TRY(check_live(parallel));
    if (cti_tracing())
        return trace_setting(parallel, syncs);
    set_mode(parallel, syncs);
    return CT_OK;
}

/* ---- Backward passes ---- */

ct_tensor *cti_as_traced(ct_tensor *param) {
    const cti_outsider *outsider =
        cti_tracing() ? cti_find_outsider(cti_current_trace, param) : NULL;
    return outsider ? outsider->seen : param;
}

static bool is_reached(const ct_data_parallel *parallel, const cti_plan *plan) {
    for (int i = 0; i < parallel->params.count; i++) {
        const cti_visit *visit = cti_visit_of(plan, cti_as_traced(parallel->params.items[i]));
        if (visit && visit->is_wanted)
            return true;
    }
    return false;
}

bool cti_is_averaging(void) {
    cti_lock(&list_lock);
    const ct_data_parallel *each = latest;
    while (each && !each->is_in_pass)
        each = each->next;
    cti_unlock(&list_lock);
    return each != NULL;
}

static ct_status find_follower(cti_plan *plan) {
    ct_data_parallel **found = NULL;
    size_t count = 0, capacity = 0, syncing = 0;
    ct_status status = CT_OK;
    cti_lock(&list_lock);
    for (ct_data_parallel *each = latest; each && status == CT_OK; each = each->next) {
        if (!is_reached(each, plan) ||
            (status = cti_reserve((void *)&found, &capacity, count + 1, sizeof(void *))) != CT_OK)
            continue;
        cti_count_up(&each->refs);
        found[count++] = each;
    }
    cti_unlock(&list_lock);
    for (size_t i = 0; i < count; i++) {
        ct_data_parallel *each = found[i];
        if (each->is_in_pass)
            status = cti_fail(CT_ERROR_UNSUPPORTED, "this pass is inside another, and both add to "
                                                    "the gradients of a data-parallel model");
        for (int k = 0; k < each->params.count && status == CT_OK; k++)
            status = cti_capture(each->params.items[k]); /* a graph must not serve other tensors */
        if (!cti_data_parallel_syncs(each))
            continue;
        found[i] = found[syncing];
        found[syncing++] = each;
    }
    if (status == CT_OK && syncing > 0)
        status = cti_attach_reducer(plan, found, (int)syncing);
    for (size_t i = 0; i < count; i++)
        cti_data_parallel_unref(found[i]);
    cti_free((void *)found, capacity * sizeof(void *));
    return status;
}

/* The usual output is a few ops from a parameter, which spares a walk over the whole tape. */
static bool is_near(const ct_data_parallel *parallel, const ct_tensor *output) {
    const cti_node *nodes[NEARBY_NODES] = {cti_node_of(output)};
    for (int next = 0, count = 1; next < count; next++) {
        const cti_node *node = nodes[next];
        for (int i = parallel->params.count; node->kind == CTI_NODE_LEAF && i-- > 0;)
            if (cti_node_of(parallel->params.items[i]) == node)
                return true;
        for (int i = 0; i < node->input_count && count < NEARBY_NODES; i++)
            if (node->values[i].tensor && node->values[i].tensor->node)
                nodes[count++] = cti_node_of(node->values[i].tensor);
    }
    return false;
}

static ct_status pass_on(void *context, ct_pullback *pullback) {
    (void)context;
    return ct_pullback_needs(pullback, 0)
               ? ct_pullback_set_grad(pullback, 0, ct_pullback_output_grad(pullback, 0))
               : CT_OK;
}

static ct_tensor *tied(const ct_data_parallel *parallel, ct_tensor *output) {
    ct_tensor *inputs[] = {output, NULL}, *result = NULL;
    if (cti_grad_disabled)
        return output;
    if (check_live(parallel) != CT_OK || (cti_tracing() && cti_capture(parallel->mode) != CT_OK))
        return NULL;
    if (output->node && !cti_tracing() && is_near(parallel, output))
        return output;
    for (int i = 0; i < parallel->params.count && !inputs[1]; i++)
        inputs[1] = parallel->params.items[i]->node ? parallel->params.items[i] : NULL;
    cti_plan plan;
    ct_status status = cti_plan_pass(&plan, &output, 1, NULL, 0, 0);
    bool is_fine = status == CT_OK && (!inputs[1] || is_reached(parallel, &plan));
    cti_plan_free(&plan);
    if (status != CT_OK || is_fine)
        return is_fine ? output : NULL;
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    rule.name = "data_parallel_output";
    rule.backward = pass_on;
    ct_tensor *copy = ct_clone(ct_detach(output));
    return ct_custom_gradient(&rule, inputs, 2, &copy, 1, &result) == CT_OK ? result : NULL;
}

ct_tensor *ct_data_parallel_output(ct_data_parallel *parallel, ct_tensor *output) {
    const char *name = "data_parallel_output";
    if (check_parallel(name, parallel) != CT_OK || cti_check_and_refresh(name, output) != CT_OK)
        return NULL;
    cti_scope_enter();
    return cti_return(
        name, cti_require_float("the output", output) == CT_OK ? tied(parallel, output) : NULL,
        output);
}

/* ---- Making and ending one ---- */

void cti_data_parallel_unref(ct_data_parallel *parallel) {
    if (!parallel || !cti_count_down(&parallel->refs))
        return;
    drop_tensors(&parallel->params);
    drop_tensors(&parallel->buffers);
    cti_unref(parallel->mode);
    cti_group_unref(parallel->group);
    cti_free(parallel, sizeof *parallel);
}

static bool shares_a_parameter(const ct_data_parallel *a, const ct_data_parallel *b) {
    for (int i = 0; i < a->params.count; i++)
        for (int k = 0; k < b->params.count; k++)
            if (a->params.items[i] == b->params.items[k])
                return true;
    return false;
}

/* Takes it out of the list, and the others that share a parameter with it if it `is_new`. */
static void unlist(ct_data_parallel *parallel, bool is_new) {
    cti_lock(&list_lock);
    for (ct_data_parallel **link = &latest, *each; (each = *link);) {
        if (is_new ? !shares_a_parameter(each, parallel) : each != parallel) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        each->is_retired = true;
        set_mode(each, false);
    }
    if (is_new) {
        parallel->next = latest;
        latest = parallel;
    }
    cti_find_follower = latest ? find_follower : NULL;
    cti_unlock(&list_lock);
}

void ct_data_parallel_free(ct_data_parallel *parallel) {
    if (parallel)
        unlist(parallel, false);
    cti_data_parallel_unref(parallel);
}

void ct_data_parallel_options_init(ct_data_parallel_options *options, size_t size) {
    ct_data_parallel_options defaults = {.size = sizeof defaults,
                                         .broadcast_buffers = true,
                                         .broadcast_first = true,
                                         .bucket_bytes = DEFAULT_BUCKET_BYTES};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static ct_status check_params(const cti_held_tensors *params) {
    if (params->count == 0)
        return cti_fail(CT_ERROR_VALUE, "the model has no parameters");
    for (int i = 0; i < params->count; i++) {
        if (!ct_is_leaf(params->items[i]))
            return cti_fail(CT_ERROR_VALUE, "parameter %d is not a leaf", i);
        for (int earlier = 0; earlier < i; earlier++)
            if (params->items[earlier] == params->items[i])
                return cti_fail(CT_ERROR_VALUE, "parameters %d and %d are one tensor", earlier, i);
    }
    return CT_OK;
}

/* Runs in a scope. */
static ct_status set_up(ct_data_parallel *parallel, ct_tensor *const *params, int count,
                        const ct_data_parallel_options *options) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "make the model outside the compiled function");
    CTI_TRY(hold_tensors(&parallel->params, params, count));
    CTI_TRY(hold_tensors(&parallel->buffers, options->buffers, options->buffer_count));
    CTI_TRY(check_params(&parallel->params));
    if (!(parallel->mode = cti_tensor_empty(CT_FLOAT32, 1, &(int64_t){0})))
        return CT_ERROR_MEMORY;
    uint64_t tag = cti_mix_tag(options->bucket_bytes,
                               2 * options->broadcast_buffers + options->broadcast_first);
    tag = tag_tensors(tag_tensors(tag, &parallel->params), &parallel->buffers);
    CTI_TRY(cti_exchange_into(&(cti_exchange){parallel->group, CTI_MODEL_CHECK, .tag = tag}, NULL,
                              NULL, 0));
    parallel->number = parallel->group->model_count++;
    CTI_TRY(options->broadcast_first ? broadcast(parallel, &parallel->params) : CT_OK);
    return options->broadcast_first ? broadcast(parallel, &parallel->buffers) : CT_OK;
}

ct_data_parallel *ct_data_parallel_new(ct_process_group *group, ct_tensor *const *params, int count,
                                       const ct_data_parallel_options *options) {
    const char *name = "data_parallel_new";
    ct_data_parallel_options own;
    ct_data_parallel_options_init(&own, sizeof own);
    if (cti_check_group(name, group) != CT_OK ||
        cti_read_options(name, &own, sizeof own, options) != CT_OK)
        return NULL;
    ct_data_parallel *parallel = cti_alloc(sizeof *parallel);
    if (parallel)
        *parallel = (ct_data_parallel){.refs = 1,
                                       .group = cti_group_ref(group),
                                       .bucket_bytes = own.bucket_bytes,
                                       .broadcasts_buffers = own.broadcast_buffers};
    cti_scope_enter();
    ct_status status = parallel ? set_up(parallel, params, count, &own) : CT_ERROR_MEMORY;
    if (cti_return_status(name, status) != CT_OK || !parallel) {
        cti_data_parallel_unref(parallel);
        return NULL;
    }
    unlist(parallel, true);
    return parallel;
}
