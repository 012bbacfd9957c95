#include "autograd/plan.h"

#include "autograd/limits.h"
#include "base/memory.h"
#include "tensor/tracing.h"
#include <string.h>

static uint32_t *table_entry(const cti_plan *plan, const cti_node *node) {
    size_t at = (size_t)(((uint64_t)(uintptr_t)node * 0x9e3779b97f4a7c15U) >> 32);
    for (;; at++) {
        uint32_t *entry = &plan->table[at & (plan->table_size - 1)];
        if (*entry == 0 || plan->visits[*entry - 1].node == node)
            return entry;
    }
}

cti_visit *cti_visit_of_node(const cti_plan *plan, const cti_node *node) {
    uint32_t entry = node && plan->count > 0 ? *table_entry(plan, node) : 0;
    return entry ? &plan->visits[entry - 1] : NULL;
}

cti_visit *cti_visit_of(const cti_plan *plan, const ct_tensor *tensor) {
    return tensor ? cti_visit_of_node(plan, cti_node_of(tensor)) : NULL;
}

static ct_status grow(cti_plan *plan) {
    size_t size = plan->table_size ? 4 * plan->table_size : 64;
    CTI_TRY(cti_reserve(&plan->visits, &plan->capacity, size / 2, sizeof(cti_visit)));
    uint32_t *table = cti_alloc(size * sizeof *table);
    if (!table)
        return CT_ERROR_MEMORY;
    cti_free(plan->table, plan->table_size * sizeof *table);
    plan->table = memset(table, 0, size * sizeof *table);
    plan->table_size = size;
    for (size_t i = 0; i < plan->count; i++)
        *table_entry(plan, plan->visits[i].node) = (uint32_t)i + 1;
    return CT_OK;
}

/* Finds or adds the visit of the tensor's node, and makes it wait for `waits` more nodes. */
static ct_status reach(cti_plan *plan, const ct_tensor *tensor, int waits) {
    if (!tensor || !tensor->node)
        return CT_OK;
    if (2 * plan->count == plan->table_size)
        CTI_TRY(grow(plan));
    cti_node *node = cti_node_of(tensor);
    uint32_t *entry = table_entry(plan, node);
    if (*entry == 0) {
        plan->visits[plan->count] =
            (cti_visit){.node = node,
                        .sample = tensor,
                        .is_barrier = plan->is_traced && cti_stops_traced_pass(node)};
        *entry = (uint32_t)++plan->count;
        plan->grad_count += (size_t)node->output_count;
    }
    plan->visits[*entry - 1].waiting += waits;
    return CT_OK;
}

static int edge_count(const cti_visit *visit) {
    return visit->is_barrier ? 0 : visit->node->input_count;
}

static bool is_later(const cti_visit *a, const cti_visit *b) {
    return a->node->sequence > b->node->sequence;
}

static void push_ready(cti_visit **heap, size_t *size, cti_visit *visit) {
    size_t at = (*size)++;
    for (; at > 0 && is_later(visit, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = visit;
}

static cti_visit *pop_latest(cti_visit **heap, size_t *size) {
    cti_visit *latest = heap[0], *moved = heap[--*size];
    size_t at = 0;
    for (size_t child = 1; child < *size; at = child, child = 2 * at + 1) {
        child += child + 1 < *size && is_later(heap[child + 1], heap[child]);
        if (!is_later(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return latest;
}

/* Undoing the forward pass in reverse frees its saved values early, and fixes the order of sums.
 * A traced tape has cycles, but one order of making, which keeps each loop's nodes together. */
static void sort_visits(cti_plan *plan) {
    cti_visit **heap = plan->order + plan->count;
    size_t ready = 0;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->visits[i].waiting == 0 || plan->is_traced)
            push_ready(heap, &ready, &plan->visits[i]);
    for (size_t placed = 0; ready > 0; placed++) {
        cti_visit *visit = plan->order[placed] = pop_latest(heap, &ready);
        for (int i = 0; i < edge_count(visit) && !plan->is_traced; i++) {
            cti_visit *next = cti_visit_of(plan, visit->node->values[i].tensor);
            if (next && --next->waiting == 0)
                push_ready(heap, &ready, next);
        }
    }
}

static void mark_needed(cti_plan *plan, ct_tensor *const *inputs, int input_count) {
    for (int i = 0; i < input_count; i++) {
        cti_visit *visit = cti_visit_of(plan, inputs[i]);
        if (visit)
            visit->is_wanted = true;
    }
    /* A leaf that is gone counts too: the custom rules on the way to it may have effects. */
    for (size_t i = 0; i < plan->count && input_count == 0; i++) {
        const cti_node *node = plan->visits[i].node;
        plan->visits[i].is_wanted = (node->kind == CTI_NODE_LEAF || node->retainers) &&
                                    !(plan->is_traced && cti_is_in_past_loop(node));
    }
    for (size_t i = 0; i < plan->count; i++) {
        cti_visit *visit = &plan->visits[i];
        visit->leads_on = visit->is_wanted && !visit->is_barrier &&
                          visit->node->kind == CTI_NODE_CUSTOM && visit->node->chains_outputs;
    }
    for (bool has_news = true; has_news; has_news &= plan->is_traced) {
        has_news = false;
        for (size_t place = plan->count; place-- > 0;) {
            cti_visit *visit = plan->order[place];
            for (int i = 0; i < edge_count(visit) && !visit->leads_on; i++)
                has_news |= visit->leads_on = cti_receiver(plan, visit->node, i) != NULL;
        }
    }
}

static size_t list_bytes(const cti_plan *plan) {
    return (2 * plan->count + plan->grad_count) * sizeof(void *);
}

ct_status cti_plan_pass(cti_plan *plan, ct_tensor *const *outputs, int output_count,
                        ct_tensor *const *inputs, int input_count, int barrier_count) {
    *plan = (cti_plan){.is_traced = cti_tracing()};
    for (int i = 0; i < output_count; i++)
        CTI_TRY(reach(plan, outputs[i], 0));
    for (; plan->root_count < plan->count; plan->root_count++)
        cti_node_ref(plan->visits[plan->root_count].node);
    for (int i = 0; i < barrier_count; i++) {
        CTI_TRY(reach(plan, inputs[i], 0));
        cti_visit_of(plan, inputs[i])->is_barrier = true;
    }
    for (size_t next = 0; next < plan->count; next++)
        for (int i = 0; i < edge_count(&plan->visits[next]); i++)
            CTI_TRY(reach(plan, plan->visits[next].node->values[i].tensor, 1));

    plan->order = cti_alloc(list_bytes(plan)); /* then the heap that sorts it, then the gradients */
    if (!plan->order)
        return CT_ERROR_MEMORY;
    ct_tensor **grads = plan->grads = (ct_tensor **)(plan->order + 2 * plan->count);
    memset(grads, 0, plan->grad_count * sizeof(ct_tensor *));
    for (size_t i = 0; i < plan->count; grads += plan->visits[i++].node->output_count)
        plan->visits[i].grads = grads;
    sort_visits(plan);
    mark_needed(plan, inputs, input_count);
    return CT_OK;
}

void cti_plan_free(cti_plan *plan) {
    for (size_t i = 0; plan->grads && i < plan->grad_count; i++)
        cti_unref(plan->grads[i]);
    for (size_t i = 0; i < plan->root_count; i++)
        cti_node_unref(plan->visits[i].node);
    cti_free(plan->order, list_bytes(plan));
    cti_free(plan->table, plan->table_size * sizeof(uint32_t));
    cti_free(plan->visits, plan->capacity * sizeof(cti_visit));
}
