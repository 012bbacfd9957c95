#include "autograd/limits.h"

#include "dispatch/trace/cycle.h"

static bool is_callers(const cti_node *node) {
    return node->sequence < cti_current_trace->family->first_sequence &&
           node->kind != CTI_NODE_LEAF;
}

bool cti_stops_traced_pass(const cti_node *node) {
    return is_callers(node) ||
           (node->kind == CTI_NODE_CARRY && cti_open_relative(cti_current_trace, node->cycle));
}

bool cti_is_in_past_loop(const cti_node *node) {
    return node->cycle && !cti_open_relative(cti_current_trace, node->cycle);
}

/* Whether something that is asked for may lie behind the node where the pass stops. */
static bool hides_an_input(const cti_node *stop, const cti_request *request) {
    for (int i = 0; i < request->input_count; i++) {
        const cti_node *input = cti_node_of(request->inputs[i]);
        bool is_older = is_callers(stop) ? cti_find_outsider(cti_current_trace, input) != NULL
                        : input->kind == CTI_NODE_LEAF ? input->birth < stop->cycle->level->stamp
                                                       : input->sequence < stop->sequence;
        if (input != stop && is_older)
            return true;
    }
    return request->input_count == 0;
}

static bool is_given_barrier(const cti_node *node, const cti_request *request) {
    for (int i = 0; i < request->barrier_count; i++)
        if (cti_node_of(request->inputs[i]) == node)
            return true;
    return false;
}

static ct_status check_stops(const cti_plan *plan, const cti_request *request) {
    for (size_t i = 0; i < plan->count; i++) {
        const cti_node *node = plan->visits[i].node;
        if (!cti_stops_traced_pass(node) || is_given_barrier(node, request) ||
            !hides_an_input(node, request))
            continue;
        if (is_callers(node))
            return cti_fail(CT_ERROR_COMPILE,
                            "the pass would go on into the history of a tensor from outside the "
                            "compiled function; detach that, or differentiate from outside");
        return cti_fail(CT_ERROR_COMPILE,
                        "the pass would go on into earlier trips of the loop that it is in; detach "
                        "what the loop carries, or differentiate after the loop");
    }
    return CT_OK;
}

/* On some path a merged tensor is one of its sources, and would get the gradient of that one's
 * other uses too. `others` is the plan that stops at it. */
static ct_status check_sources(const cti_plan *others, cti_node *merged) {
    cti_trace *trace = cti_current_trace;
    CTI_LIST(cti_node *) sources = {0};
    cti_table seen = {0};
    CTI_TRY(CTI_PUSH(trace->pool, sources, merged));
    for (int next = 0; next < sources.count; next++) {
        const cti_node *node = sources.items[next];
        for (int i = 0; cti_is_meeting(node) && i < node->input_count; i++) {
            cti_node *source = node->values[i].tensor ? cti_node_of(node->values[i].tensor) : NULL;
            if (!source || source == merged)
                continue;
            if (cti_visit_of_node(others, source))
                return cti_fail(CT_ERROR_COMPILE,
                                "which tensor an input is depends on a tensor condition or a loop, "
                                "and one that it may be is used apart from it; clone it first");
            void **slot = cti_table_slot(trace->pool, &seen, (void *)&source, sizeof(void *));
            CTI_TRY(!slot   ? CT_ERROR_MEMORY
                    : *slot ? CT_OK
                            : CTI_PUSH(trace->pool, sources, source));
            *slot = source;
        }
    }
    return CT_OK;
}

static ct_status check_no_hooks(const cti_plan *plan) {
    for (size_t i = 0; i < plan->count; i++) {
        const cti_visit *visit = &plan->visits[i];
        const cti_outsider *outsider = cti_find_outsider(cti_current_trace, visit->node);
        const cti_node *real = outsider ? cti_node_of(outsider->real) : NULL;
        if ((visit->is_wanted || visit->leads_on) && (visit->node->hooks || (real && real->hooks)))
            return cti_fail(CT_ERROR_COMPILE,
                            "the pass reaches a tensor with a hook, which a graph cannot hold; "
                            "differentiate from outside the compiled function");
    }
    return CT_OK;
}

ct_status cti_check_traced_pass(const cti_plan *plan, const cti_request *request) {
    if (request->defined)
        return CT_OK;
    CTI_TRY(check_stops(plan, request));
    CTI_TRY(check_no_hooks(plan));
    for (int i = request->barrier_count; i < request->input_count; i++) {
        cti_node *node = cti_node_of(request->inputs[i]);
        if (!cti_is_meeting(node))
            continue;
        cti_plan others;
        ct_status status = cti_plan_pass(&others, request->outputs, request->output_count,
                                         &request->inputs[i], 1, 1);
        status = status == CT_OK ? check_sources(&others, node) : status;
        cti_plan_free(&others);
        CTI_TRY(status);
    }
    return CT_OK;
}
