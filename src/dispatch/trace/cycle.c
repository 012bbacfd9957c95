#include "dispatch/trace/cycle.h"

#include "dispatch/history.h"

cti_cycle *cti_open_cycle(cti_trace *trace, cti_ssa *control, const cti_cycle *relative) {
    cti_level *outer = trace->level;
    cti_cycle *cycle = control ? cti_pool_alloc(trace->pool, sizeof *cycle) : NULL;
    cti_statement *statement =
        cycle ? cti_new_statement(trace->graph, relative ? CTI_DO_FOR : CTI_DO_WHILE) : NULL;
    cti_level *level = statement ? cti_open_level(trace, statement, 0) : NULL;
    if (!level)
        return NULL;
    *cycle =
        (cti_cycle){.outer = outer->cycle,
                    .origin = relative ? relative->origin : cycle,
                    .runs_with_origin = !relative || (relative->runs_with_origin && !outer->outer &&
                                                      !relative->level->outer->outer),
                    .statement = statement,
                    .level = level,
                    .first_sequence = cti_next_traced_sequence()};
    level->cycle = cycle;
    statement->reversed = relative && !relative->statement->reversed;
    if (cti_carry_value(trace, cycle, &(cti_ssa){.dtype = CT_INT64, .count = 1}, control) == 0)
        return cycle;
    trace->level = outer;
    return NULL;
}

void cti_leave_cycle(cti_trace *trace, cti_cycle *cycle) {
    cti_set_undone(cycle->level, true);
    trace->level = cycle->level->outer;
}

ct_status cti_place_cycle(cti_trace *trace, cti_cycle *cycle) {
    cti_leave_cycle(trace, cycle);
    for (int i = 0; i < cycle->carries.count; i++) {
        cti_carry *carry = cycle->carries.items[i];
        ct_tensor *last = cti_shell(trace, carry->layout, carry->device, carry->node, 0);
        cti_node *exit = last ? cti_meeting_node(CTI_NODE_EXIT, last, NULL) : NULL;
        if (!exit || CTI_PUSH(trace->pool, trace->family->loop_nodes, exit) != CT_OK) {
            cti_node_unref(exit);
            return CT_ERROR_MEMORY;
        }
        exit->history_number = cti_carried_result(cycle, carry->number_position);
        carry->exit = exit;
    }
    cti_append_statement(trace->level->region, cycle->statement);
    cycle->level->is_placed = true;
    return CT_OK;
}

const cti_cycle *cti_open_relative(const cti_trace *trace, const cti_cycle *cycle) {
    const cti_cycle *open = trace->level->cycle;
    while (open && open->origin != cycle->origin)
        open = open->outer;
    return open;
}

int cti_carry_value(cti_trace *trace, cti_cycle *cycle, const cti_ssa *like, cti_ssa *initial) {
    cti_region *body = cycle->level->region;
    bool is_added = cti_add_operand(trace->graph, cycle->statement, initial, NULL) == CT_OK &&
                    cti_add_param(trace->graph, body, like) &&
                    CTI_PUSH(trace->pool, body->yields, NULL) == CT_OK &&
                    cti_add_result(trace->graph, body->parent, cycle->statement, like, NULL, NULL);
    return is_added ? body->params.count - 1 : -1;
}

int cti_carry_held(cti_trace *trace, cti_cycle *cycle, const cti_held *initial,
                   const cti_layout *layout, int device, bool as_zeros) {
    cti_level *current = trace->level;
    trace->level = cycle->level->outer;
    cti_ssa *value, type = cti_type_of(layout, device);
    ct_status status = cti_whole_value(trace, initial, layout, device, as_zeros, &value);
    trace->level = current;
    return status == CT_OK ? cti_carry_value(trace, cycle, &type, value) : -1;
}

int cti_carry_flag(cti_trace *trace, cti_cycle *cycle, cti_flag initial) {
    cti_level *current = trace->level;
    trace->level = cycle->level->outer;
    cti_ssa *value = cti_flag_value(trace, initial);
    trace->level = current;
    return value ? cti_carry_value(trace, cycle, value, value) : -1;
}

cti_carry *cti_carry_history(cti_trace *trace, cti_cycle *cycle, ct_tensor *initial,
                             const cti_layout *layout, int device) {
    cti_level *current = trace->level;
    trace->level = cycle->level->outer;
    cti_ssa *number = cti_history_number(trace, initial ? cti_node_of(initial) : NULL);
    trace->level = current;
    int position = number ? cti_carry_value(trace, cycle, number, number) : -1;
    cti_carry *carry = position > 0 ? cti_pool_alloc(trace->pool, sizeof *carry) : NULL;
    cti_node *node = carry ? cti_meeting_node(CTI_NODE_CARRY, initial, NULL) : NULL;
    if (!node || CTI_PUSH(trace->pool, trace->family->loop_nodes, node) != CT_OK) {
        cti_node_unref(node);
        return NULL;
    }
    node->sequence = cycle->first_sequence;
    node->cycle = cycle;
    node->history_number = cti_carried_param(cycle, position);
    *carry = (cti_carry){node, NULL, cti_intern_layout(trace->graph, layout), device, position};
    return carry->layout && CTI_PUSH(trace->pool, cycle->carries, carry) == CT_OK ? carry : NULL;
}

ct_status cti_yield_history(cti_trace *trace, cti_cycle *cycle, cti_carry *carry, ct_tensor *next) {
    const cti_node *node = next ? cti_node_of(next) : NULL;
    if (node)
        carry->node->values[1].tensor = cti_ref(next);
    carry->node->may_be_leaf |= cti_may_be_leaf(node);
    cti_ssa *number = cti_history_number(trace, node);
    *cti_carried_yield(cycle, carry->number_position) = number;
    return number ? CT_OK : CT_ERROR_MEMORY;
}

ct_tensor *cti_carried_tensor(cti_trace *trace, cti_ssa *value, const cti_layout *layout,
                              int device, const cti_carry *carry, bool is_after) {
    ct_tensor *tensor = cti_tensor_of(trace, value, layout, device);
    if (tensor && carry)
        cti_set_history(tensor, cti_node_ref(is_after ? carry->exit : carry->node), 0);
    return tensor;
}
