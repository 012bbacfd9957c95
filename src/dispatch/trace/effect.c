/* Effects: calls to the host, and checks. */
#include "backend/placed.h"
#include "base/memory.h"
#include "dispatch/history.h"
#include "dispatch/trace/merge.h"
#include <string.h>

/* A tensor prints the name of its history, which depends on the path taken. So the graph carries a
 * number for it: one of these, or else the address of the name. */
enum { NO_HISTORY, LEAF };

const char *cti_intern_name(cti_trace *trace, const char *name) {
    size_t bytes = strlen(name) + 1;
    void **slot = cti_table_slot(trace->pool, &trace->family->name_numbers, name, bytes);
    if (slot && !*slot)
        *slot = cti_pool_copy(trace->pool, name, bytes);
    return slot ? *slot : NULL;
}

cti_ssa *cti_history_number(cti_trace *trace, const cti_node *node) {
    if (!node || node->kind == CTI_NODE_LEAF)
        return cti_scalar_constant(trace, CT_INT64, node ? LEAF : NO_HISTORY);
    if (cti_is_meeting(node) && cti_is_visible(trace, node->history_number))
        return node->history_number;
    const char *name = cti_intern_name(trace, cti_node_name(node));
    return name ? cti_scalar_constant(trace, CT_INT64, (int64_t)(intptr_t)name) : NULL;
}

cti_node *cti_outer_node(const char *name) {
    size_t bytes = strlen(name) + 1;
    void *paused = cti_pause_tracing();
    cti_node *node = cti_node_new(CTI_NODE_OUTER, 0, 0, bytes);
    cti_resume_tracing(paused);
    if (node)
        node->name = memcpy(node->values, name, bytes);
    return node;
}

static ct_status imitate_history(ct_tensor *tensor, int64_t number) {
    if (number == NO_HISTORY)
        return CT_OK;
    if (number == LEAF)
        return ct_set_requires_grad(tensor, true);
    const char *name;
    memcpy((void *)&name, &number, sizeof name);
    cti_node *node = cti_outer_node(name);
    if (!node)
        return CT_ERROR_MEMORY;
    cti_set_history(tensor, node, 0);
    return CT_OK;
}

/* Its operands are the host's tensors, and then the number of each one's history. */
typedef struct host_call {
    cti_effect effect;
    cti_effect *host;
    const uint8_t *devices; /* the compiler may have found a tensor's elements elsewhere */
} host_call;

static ct_status call_host(cti_effect *effect, ct_tensor *const *tensors, int count) {
    const host_call *call = (host_call *)effect;
    count /= 2;
    size_t bytes = (size_t)count * sizeof(ct_tensor *);
    ct_tensor **placed = cti_alloc(bytes);
    ct_status status = placed ? CT_OK : CT_ERROR_MEMORY;
    int made = 0;
    for (; made < count && status == CT_OK; made++) {
        int64_t number = NO_HISTORY;
        placed[made] = cti_brought_to(call->devices[made], tensors[made]);
        status = placed[made] ? cti_read_int(tensors[count + made], &number) : cti_failed();
        status = status == CT_OK ? imitate_history(placed[made], number) : status;
    }
    status = status == CT_OK ? call->host->run(call->host, placed, count) : status;
    while (made > 0)
        cti_unref(placed[--made]);
    cti_free((void *)placed, bytes);
    return status;
}

static cti_statement *new_effect(cti_trace *trace, cti_effect *effect) {
    cti_statement *statement = effect ? cti_new_statement(trace->graph, CTI_DO_EFFECT) : NULL;
    if (statement)
        statement->effect = effect;
    return statement;
}

ct_status cti_trace_effect(cti_effect *effect, ct_tensor *const *tensors, int count) {
    cti_trace *trace = cti_current_trace;
    if (!trace || CTI_PUSH(trace->pool, trace->family->effects, effect) != CT_OK) {
        if (effect->release)
            effect->release(effect);
        return trace ? CT_ERROR_MEMORY : cti_fail(CT_ERROR_STATE, "nothing is being traced");
    }
    uint8_t *devices = cti_pool_alloc(trace->pool, (size_t)count);
    host_call call = {
        {.name = effect->name, .text = effect->text, .run = call_host}, effect, devices};
    cti_statement *statement = new_effect(trace, cti_pool_copy(trace->pool, &call, sizeof call));
    if (!statement || !devices)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        CTI_TRY(cti_check_and_refresh(effect->name, tensors[i]));
        devices[i] = tensors[i]->device;
        cti_symbol *symbol = cti_symbol_of(trace, tensors[i]);
        cti_ssa *value = symbol ? cti_reach(trace, cti_read_symbol(trace, symbol)) : NULL;
        CTI_TRY(value ? cti_add_operand(trace->graph, statement, value, &tensors[i]->layout)
                      : cti_name_error(effect->name));
    }
    for (int i = 0; i < count; i++) {
        cti_ssa *number = cti_history_number(trace, cti_node_of(tensors[i]));
        CTI_TRY(number ? cti_add_operand(trace->graph, statement, number,
                                         &(cti_layout){.dtype = CT_INT64})
                       : CT_ERROR_MEMORY);
    }
    cti_append_statement(trace->level->region, statement);
    return CT_OK;
}

static ct_status report_failure(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)tensors;
    (void)count;
    return cti_fail(effect->failure, "%s", effect->text);
}

static void (*locator)(cti_buffer *out, const char *message);

void cti_set_locator(void (*locate)(cti_buffer *out, const char *message)) {
    locator = locate;
}

static const char *located(cti_trace *trace, const char *message) {
    cti_buffer text = {0};
    locator(&text, message);
    cti_buffer_add(&text, "", 1);
    const char *kept = text.failed ? NULL : cti_intern_name(trace, text.text);
    cti_buffer_free(&text);
    return kept;
}

ct_status cti_trace_check(cti_trace *trace, cti_flag flag, ct_status status, const char *message) {
    if (flag == CTI_ALWAYS)
        return CT_OK;
    message = locator && status == CT_ERROR_COMPILE ? located(trace, message)
                                                    : cti_intern_name(trace, message);
    cti_effect fails = {.name = "fail", .text = message, .run = report_failure, .failure = status};
    cti_statement *statement =
        fails.text ? new_effect(trace, cti_pool_copy(trace->pool, &fails, sizeof fails)) : NULL;
    cti_branch *branch = statement ? cti_if_flag(flag) : NULL;
    if (!branch)
        return cti_failed();
    cti_if_else(branch);
    cti_append_statement(trace->level->region, statement);
    return cti_if_end(branch, NULL, NULL, 0, NULL);
}
