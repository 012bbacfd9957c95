/* The simplifier's constants and fills, and the running of statements that read nothing else. */
#include "backend/cpu/loop_plan.h"
#include "compiler/simplifier.h"
#include <string.h>

enum {
    SMALL_BYTES = 256,         /* a constant that is shared, or rewritten for a partial write */
    MOST_FOLDED_BYTES = 65536, /* in one tensor of a statement that is run now */
    FOLDING_BUDGET = 8 << 20,  /* bytes, for a whole routine */
    MOST_FOLDED_TENSORS = CTI_LOOP_MAX_OPERANDS,
};

static cti_ssa *new_constant(cti_simplifier *s, ct_dtype dtype, int64_t count,
                             const void *elements) {
    size_t itemsize = cti_itemsize(dtype), bytes = (size_t)count * itemsize;
    cti_facts *facts = cti_pool_alloc(&s->graph->pool, sizeof *facts);
    const char *copy = facts ? cti_pool_copy(&s->graph->pool, elements, bytes) : NULL;
    if (!copy)
        return NULL;
    facts->value =
        (cti_ssa){.id = s->graph->value_count++, .dtype = dtype, .count = count, .constant = copy};
    if (count > 0 && memcmp(copy, copy + itemsize, bytes - itemsize) == 0)
        facts->fill = copy;
    return &facts->value;
}

cti_ssa *cti_constant(cti_simplifier *s, ct_dtype dtype, int64_t count, const void *elements) {
    size_t bytes = (size_t)count * cti_itemsize(dtype);
    if (bytes > SMALL_BYTES)
        return new_constant(s, dtype, count, elements);
    char key[1 + SMALL_BYTES];
    key[0] = (char)dtype;
    memcpy(key + 1, elements, bytes);
    void **slot = cti_table_slot(&s->scratch, &s->constants, key, 1 + bytes);
    if (slot && !*slot)
        *slot = new_constant(s, dtype, count, elements);
    return slot ? *slot : NULL;
}

static cti_ssa *empty_stack(cti_simplifier *s, const cti_ssa *like) {
    cti_ssa *stack = new_constant(s, like->dtype, 0, "");
    if (stack) {
        stack->count = like->count;
        stack->stack_depth = like->stack_depth;
    }
    return stack;
}

static cti_ssa *add_fill(cti_simplifier *s, const cti_ssa *like, const void *element) {
    cti_graph *graph = s->graph;
    cti_layout flat = {.dtype = like->dtype, .rank = 1, .shape = {like->count}, .strides = {1}};
    const cti_layout *layout = cti_intern_layout(graph, &flat);
    cti_statement *statement = cti_new_statement(graph, CTI_DO_LOOP);
    cti_facts *facts = cti_pool_alloc(&graph->pool, sizeof *facts);
    if (!layout || !statement || !facts)
        return NULL;
    facts->value = (cti_ssa){.id = graph->value_count++,
                             .dtype = like->dtype,
                             .count = like->count,
                             .device = like->device,
                             .region = s->region,
                             .maker = statement};
    facts->fill = cti_pool_copy(&s->scratch, element, cti_itemsize(like->dtype));
    cti_loop_builder *b = &s->builder;
    cti_begin_loop(b, 1, flat.shape, 0);
    cti_build_result(b, (cti_result){&facts->value, layout, NULL},
                     cti_build_constant(b, like->dtype, element), CTI_STORE);
    if (!facts->fill || cti_store_loop(graph, statement, b) != CT_OK ||
        CTI_PUSH(&graph->pool, statement->names, "full") != CT_OK)
        return NULL;
    cti_append_statement(s->region, statement);
    return &facts->value;
}

cti_ssa *cti_filled_value(cti_simplifier *s, const cti_ssa *like, const void *element) {
    static const int64_t zero;
    if (like->stack_depth > 0)
        return empty_stack(s, like);
    element = element ? element : &zero;
    if (cti_value_bytes(like) > SMALL_BYTES)
        return add_fill(s, like, element);
    char elements[SMALL_BYTES] = {0};
    size_t itemsize = cti_itemsize(like->dtype);
    for (int64_t i = 0; i < like->count; i++)
        memcpy(elements + (size_t)i * itemsize, element, itemsize);
    return cti_constant(s, like->dtype, like->count, elements);
}

static bool is_short(const cti_layout *layout) {
    return cti_layout_elements(layout) <= MOST_FOLDED_BYTES;
}

static bool can_fold(const cti_simplifier *s, const cti_statement *statement) {
    const cti_loop *loop = statement->loop;
    if (s->folded_bytes > FOLDING_BUDGET ||
        statement->operands.count + statement->results.count > MOST_FOLDED_TENSORS ||
        (loop ? cti_product(loop->shape, loop->rank) > MOST_FOLDED_BYTES : statement->op->writes))
        return false;
    for (int i = 0; i < statement->operands.count; i++)
        if (!statement->operands.items[i].value->constant ||
            !is_short(statement->operands.items[i].layout))
            return false;
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        size_t most = cti_covers(result->layout, result->value) ? MOST_FOLDED_BYTES : SMALL_BYTES;
        if (result->value->home || (result->old && !result->old->constant) ||
            cti_value_bytes(result->value) > most)
            return false;
    }
    return true;
}

static ct_status run_loop(const cti_loop *loop, const cti_layout *const *layouts,
                          char *const *memory, int count) {
    char *data[MOST_FOLDED_TENSORS];
    for (int i = 0; i < count; i++)
        data[i] = memory[i] + (cti_layout_elements(layouts[i]) ? cti_first_byte(layouts[i]) : 0);
    cti_loop_plan plan;
    CTI_TRY(cti_plan_loop(&plan, loop, layouts));
    return cti_run_loop_plan(&plan, data, NULL);
}

static ct_status run_kernel(const cti_statement *statement, const cti_layout *const *layouts,
                            char *const *memory, int count) {
    const cti_kernel *kernel = cti_kernel_of(statement);
    if (!kernel)
        return CT_ERROR_UNSUPPORTED;
    cti_storage storages[MOST_FOLDED_TENSORS];
    ct_tensor views[MOST_FOLDED_TENSORS], *tensors[MOST_FOLDED_TENSORS] = {0};
    for (int i = 0; i < count; i++) {
        storages[i] = (cti_storage){.refs = 1, .data = memory[i]};
        cti_borrow_view(tensors[i] = &views[i], &(ct_tensor){.storage = &storages[i]}, layouts[i]);
    }
    cti_arg args[CTI_MAX_ARGS] = {0};
    cti_bind_args(args, statement, tensors);
    if (cti_statement_device(statement) && kernel->accepts && !kernel->accepts(args))
        return CT_ERROR_UNSUPPORTED;
    return cti_has_work(statement) ? kernel->run(args, tensors + statement->operands.count) : CT_OK;
}

static ct_status fold_in(cti_pool *pool, cti_simplifier *s, const cti_statement *statement,
                         bool *folded) {
    const cti_layout *layouts[MOST_FOLDED_TENSORS] = {0};
    char *memory[MOST_FOLDED_TENSORS] = {0};
    int first = statement->operands.count, count = first + statement->results.count;
    for (int i = 0; i < count; i++) {
        if (i < first) {
            layouts[i] = statement->operands.items[i].layout;
            memory[i] = (char *)statement->operands.items[i].value->constant;
            continue;
        }
        const cti_result *result = &statement->results.items[i - first];
        size_t bytes = cti_value_bytes(result->value);
        layouts[i] = result->layout;
        memory[i] = result->old ? cti_pool_copy(pool, result->old->constant, bytes)
                                : cti_pool_alloc(pool, bytes);
        if (!memory[i])
            return CT_ERROR_MEMORY;
        s->folded_bytes += bytes > SMALL_BYTES ? bytes : 0;
    }
    ct_status status = statement->loop ? run_loop(statement->loop, layouts, memory, count)
                                       : run_kernel(statement, layouts, memory, count);
    /* Bad data is an error only if the statement is reached, so that is left to the run. */
    if (status != CT_OK)
        return status == CT_ERROR_MEMORY ? status : CT_OK;
    for (int i = first; i < count; i++) {
        const cti_ssa *old = statement->results.items[i - first].value;
        CTI_TRY(cti_rename(s, old, cti_constant(s, old->dtype, old->count, memory[i])));
    }
    *folded = true;
    return CT_OK;
}

ct_status cti_try_folding(cti_simplifier *s, const cti_statement *statement, bool *folded) {
    *folded = false;
    if (!can_fold(s, statement))
        return CT_OK;
    cti_pool pool = {0};
    ct_status status = fold_in(&pool, s, statement, folded);
    cti_pool_free(&pool);
    return status;
}
