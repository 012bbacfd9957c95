#include "ir/graph.h"

#include <string.h>

const cti_layout *cti_intern_layout(cti_graph *graph, const cti_layout *layout) {
    int64_t key[2 + 2 * CT_MAX_RANK] = {layout->dtype, layout->offset};
    cti_layout plain = {.dtype = layout->dtype, .rank = layout->rank, .offset = layout->offset};
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        /* An axis of one element may have any stride, so it gets the row-major one. */
        int64_t row_major =
            axis == layout->rank - 1 ? 1 : plain.strides[axis + 1] * plain.shape[axis + 1];
        key[2 + 2 * axis] = plain.shape[axis] = layout->shape[axis];
        key[3 + 2 * axis] = plain.strides[axis] =
            layout->shape[axis] == 1 ? row_major : layout->strides[axis];
    }
    void **slot = cti_table_slot(&graph->pool, &graph->layouts, key,
                                 (size_t)(2 + 2 * layout->rank) * sizeof *key);
    if (slot && !*slot)
        *slot = cti_pool_copy(&graph->pool, &plain, sizeof plain);
    return slot ? *slot : NULL;
}

cti_ssa *cti_new_value(cti_graph *graph, ct_dtype dtype, int64_t count, int stack_depth) {
    cti_ssa *value = cti_pool_alloc(&graph->pool, sizeof *value);
    if (value)
        *value = (cti_ssa){
            .id = graph->value_count++, .dtype = dtype, .count = count, .stack_depth = stack_depth};
    return value;
}

cti_ssa *cti_value_like(cti_graph *graph, const cti_ssa *like) {
    cti_ssa *value = cti_new_value(graph, like->dtype, like->count, like->stack_depth);
    if (value)
        value->device = like->device;
    return value;
}

cti_ssa *cti_new_constant(cti_graph *graph, ct_dtype dtype, int64_t count, const void *elements) {
    cti_ssa *value = cti_new_value(graph, dtype, count, 0);
    if (value)
        value->constant = cti_pool_copy(&graph->pool, elements, cti_value_bytes(value));
    return value && value->constant ? value : NULL;
}

cti_statement *cti_new_statement(cti_graph *graph, cti_statement_kind kind) {
    cti_statement *statement = cti_pool_alloc(&graph->pool, sizeof *statement);
    if (statement)
        statement->kind = kind;
    return statement;
}

cti_region *cti_new_region(cti_graph *graph, cti_region *parent, cti_statement *owner) {
    if (parent && parent->depth >= CTI_MAX_NESTING)
        return cti_fail_null(CT_ERROR_COMPILE, "branches and loops nest more than %d deep",
                             CTI_MAX_NESTING);
    cti_region *region = cti_pool_alloc(&graph->pool, sizeof *region);
    if (region)
        *region =
            (cti_region){.parent = parent, .owner = owner, .depth = parent ? parent->depth + 1 : 0};
    return region;
}

cti_ssa *cti_add_param(cti_graph *graph, cti_region *region, const cti_ssa *like) {
    cti_ssa *value = cti_value_like(graph, like);
    if (!value || CTI_PUSH(&graph->pool, region->params, value) != CT_OK)
        return NULL;
    value->region = region;
    return value;
}

cti_ssa *cti_add_result(cti_graph *graph, cti_region *region, cti_statement *statement,
                        const cti_ssa *like, const cti_layout *layout, cti_ssa *old) {
    cti_result result = {cti_value_like(graph, like),
                         layout ? cti_intern_layout(graph, layout) : NULL, old};
    if (!result.value || (layout && !result.layout) ||
        CTI_PUSH(&graph->pool, statement->results, result) != CT_OK)
        return NULL;
    result.value->region = region;
    result.value->maker = statement;
    return result.value;
}

const cti_loop *cti_copy_loop(cti_graph *graph, const cti_loop *loop) {
    cti_pool *pool = &graph->pool;
    cti_loop *copy = cti_pool_copy(pool, loop, sizeof *loop);
    if (!copy)
        return NULL;
    copy->instructions = cti_pool_copy(pool, loop->instructions,
                                       (size_t)loop->instruction_count * sizeof(cti_instruction));
    copy->results =
        cti_pool_copy(pool, loop->results, (size_t)loop->output_count * sizeof(cti_loop_result));
    copy->shape = cti_pool_copy(pool, loop->shape, (size_t)loop->rank * sizeof(int64_t));
    return copy->instructions && copy->results && copy->shape ? copy : NULL;
}

ct_status cti_add_operand(cti_graph *graph, cti_statement *statement, cti_ssa *value,
                          const cti_layout *layout) {
    cti_operand operand = {value, layout ? cti_intern_layout(graph, layout) : NULL};
    if (layout && !operand.layout)
        return CT_ERROR_MEMORY;
    return CTI_PUSH(&graph->pool, statement->operands, operand);
}

void cti_append_statement(cti_region *region, cti_statement *statement) {
    *(region->last ? &region->last->next : &region->first) = statement;
    region->last = statement;
    statement->next = NULL;
}

bool cti_region_within(const cti_region *inner, const cti_region *outer) {
    while (inner && inner->depth > outer->depth)
        inner = inner->parent;
    return inner == outer;
}

int cti_statement_device(const cti_statement *statement) {
    int device = 0;
    for (int i = 0; i < statement->results.count && !device; i++)
        device = statement->results.items[i].value->device;
    return device;
}

bool cti_covers(const cti_layout *layout, const cti_ssa *value) {
    return layout->offset == 0 && layout->dtype == value->dtype &&
           cti_product(layout->shape, layout->rank) == value->count && cti_is_dense(layout);
}
