/* The lives of families, traces and levels. */
#include "dispatch/trace/trace.h"

#include "base/memory.h"
#include "dispatch/trace/hooks.h"
#include <string.h>

_Thread_local cti_trace *cti_current_trace;

static atomic_uint latest_stamp;

/* Above those of eager nodes, and shared, since another thread may trace the backward pass. */
static _Atomic uint64_t latest_sequence = (uint64_t)1 << 63;

cti_family *cti_family_new(bool decomposes) {
    cti_family *family = cti_alloc(sizeof *family);
    if (family)
        *family = (cti_family){.refs = 1,
                               .lock = CTI_MUTEX_INIT,
                               .decomposes = decomposes,
                               .first_stamp = ++latest_stamp,
                               .first_sequence = ++latest_sequence};
    return family;
}

void cti_family_unref(cti_family *family) {
    if (!family || !cti_count_down(&family->refs))
        return;
    for (int i = 0; i < family->loop_nodes.count; i++) {
        cti_node *node = family->loop_nodes.items[i];
        cti_value *last_edge = &node->values[node->value_count - 1];
        cti_unref(last_edge->tensor);
        last_edge->tensor = NULL;
        cti_node_unref(node);
    }
    for (int i = 0; i < family->own_symbols.count; i++)
        cti_storage_unref(family->own_symbols.items[i]->storage);
    for (int i = 0; i < family->effects.count; i++)
        if (family->effects.items[i]->release)
            family->effects.items[i]->release(family->effects.items[i]);
    cti_pool_free(&family->graph.pool);
    cti_free(family, sizeof *family);
}

void cti_stamp_level(cti_trace *trace) {
    trace->level->stamp = trace->stamp = ++latest_stamp;
    if (trace == cti_current_trace)
        cti_stamp = trace->stamp;
}

cti_level *cti_open_level(cti_trace *trace, cti_statement *owner, int side) {
    cti_level *outer = trace->level, *level = cti_pool_alloc(trace->pool, sizeof *level);
    cti_region *region =
        level ? cti_new_region(trace->graph, outer ? outer->region : NULL, owner) : NULL;
    if (!region || CTI_PUSH(trace->pool, trace->levels, level) != CT_OK)
        return NULL;
    *level = (cti_level){.outer = outer, .region = region, .cycle = outer ? outer->cycle : NULL};
    region->tracing = level;
    if (owner)
        owner->regions[side] = region;
    trace->level = level;
    cti_stamp_level(trace);
    return level;
}

cti_trace *cti_trace_new(cti_family *family) {
    cti_trace *trace = cti_pool_alloc(&family->graph.pool, sizeof *trace);
    if (!trace)
        return NULL;
    *trace = (cti_trace){.family = family,
                         .graph = &family->graph,
                         .pool = &family->graph.pool,
                         .number = ++family->trace_count};
    trace->top = cti_open_level(trace, NULL, 0);
    if (!trace->top)
        return NULL;
    cti_open_traces++;
    return trace;
}

void cti_trace_free(cti_trace *trace) {
    if (!trace)
        return;
    for (cti_level *level = trace->level; level; level = level->outer)
        cti_set_undone(level, true);
    for (int i = 0; i < trace->levels.count; i++)
        cti_release_changes(trace->levels.items[i]);
    for (int i = 0; i < trace->kept.count; i++)
        cti_unref(trace->kept.items[i]);
    for (int i = 0; i < trace->outer_storages.count; i++)
        cti_storage_unref(trace->outer_storages.items[i]);
    cti_open_traces--;
}

void *cti_pause_tracing(void) {
    cti_trace *paused = cti_current_trace;
    cti_resume_tracing(NULL);
    return paused;
}

void cti_resume_tracing(void *paused) {
    cti_trace *trace = cti_current_trace = paused;
    cti_stamp = trace ? trace->stamp : 0;
    cti_first_stamp = trace ? trace->family->first_stamp : 0;
}

bool cti_is_traced(const ct_tensor *tensor) {
    return cti_tracing() && tensor->birth >= cti_first_stamp;
}

void cti_remember_failure(cti_trace *trace, ct_status status) {
    if (status == CT_OK || trace->failure != CT_OK)
        return;
    trace->failure = status;
    trace->failure_text = cti_pool_copy(trace->pool, ct_error(), strlen(ct_error()) + 1);
}

void cti_trace_outcome(ct_status status) {
    cti_remember_failure(cti_current_trace, status);
}

ct_status cti_trace_status(const cti_trace *trace) {
    if (trace->failure == CT_OK)
        return CT_OK;
    return trace->failure_text ? cti_fail(trace->failure, "%s", trace->failure_text)
                               : cti_fail(CT_ERROR_MEMORY, "out of memory");
}

ct_tensor *cti_keep_in_trace(cti_trace *trace, ct_tensor *tensor) {
    if (!tensor || CTI_PUSH(trace->pool, trace->kept, tensor) == CT_OK)
        return tensor;
    cti_unref(tensor);
    return NULL;
}

ct_tensor *cti_shell(cti_trace *trace, const cti_layout *layout, int device, cti_node *node,
                     int output) {
    ct_tensor *shell = cti_keep_in_trace(trace, cti_tensor_over(NULL, layout));
    if (shell)
        shell->device = (uint8_t)device;
    if (shell && node) {
        shell->node = &cti_node_ref(node)->attachment;
        shell->node_output = output;
    }
    return shell;
}

ct_tensor *cti_shell_of(cti_trace *trace, const ct_tensor *tensor) {
    return cti_shell(trace, &tensor->layout, tensor->device, cti_node_of(tensor),
                     tensor->node_output);
}

void cti_trace_node(cti_node *node, uint32_t birth) {
    const cti_level *level = cti_current_trace->level;
    while (level->outer && level->stamp > birth)
        level = level->outer;
    node->sequence = ++latest_sequence;
    node->birth = birth;
    node->cycle = level->cycle;
}

uint64_t cti_next_traced_sequence(void) {
    return ++latest_sequence;
}
