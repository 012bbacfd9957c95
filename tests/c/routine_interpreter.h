/* Runs a routine as ir/graph.h describes it, with new memory for every value. */
#ifndef COTAN_TESTS_ROUTINE_INTERPRETER_H
#define COTAN_TESTS_ROUTINE_INTERPRETER_H

#include "backend/cpu/cpu.h"
#include "routine_support.h"

enum { MOST_TENSORS = 8, MOST_PASSED = 64 };

typedef CTI_LIST(void *) plain_stack;

static void **contents; /* by value: its elements, or a plain_stack */

static void *zeros_like(const cti_ssa *like) {
    return cti_pool_alloc(&graph.pool,
                          like->stack_depth ? sizeof(plain_stack) : cti_value_bytes(like));
}

static void *content_of(const cti_ssa *value) {
    return value->constant ? (void *)value->constant : contents[value->id];
}

static void *content_or_zeros(const cti_ssa *value, const cti_ssa *like) {
    return value ? content_of(value) : zeros_like(like);
}

static int64_t integer_in(const cti_ssa *value) {
    return cti_load_int(content_of(value), value->dtype);
}

static ct_tensor *tensor_on(const cti_ssa *value, const cti_layout *layout) {
    cti_storage storage = {.refs = 1, .data = content_of(value)};
    ct_tensor *tensor = cti_pool_alloc(&graph.pool, sizeof *tensor);
    tensor->storage = cti_pool_copy(&graph.pool, &storage, sizeof storage);
    cti_borrow_view(tensor, &(ct_tensor){.storage = tensor->storage}, layout);
    return tensor;
}

static ct_status interpret_call(const cti_statement *statement) {
    ct_tensor *operands[MOST_TENSORS] = {0}, *results[MOST_TENSORS] = {0};
    for (int i = 0; i < statement->operands.count; i++)
        operands[i] =
            tensor_on(statement->operands.items[i].value, statement->operands.items[i].layout);
    for (int i = 0; i < statement->results.count; i++) {
        cti_result result = statement->results.items[i];
        contents[result.value->id] = cti_pool_copy(
            &graph.pool, content_or_zeros(result.old, result.value), cti_value_bytes(result.value));
        results[i] = tensor_on(result.value, result.layout);
    }
    if (statement->kind == CTI_DO_LOOP)
        return cti_cpu_run_loop(statement->loop, operands, results);
    if (statement->kind == CTI_DO_EFFECT)
        return statement->effect->run(statement->effect, operands, statement->operands.count);
    if (statement->op->writes) /* the tests' ops write their first argument, and have no output */
        for (int i = 0; i < statement->results.count; i++)
            operands[i] = results[i];
    cti_arg args[CTI_MAX_ARGS];
    cti_bind_args(args, statement, operands);
    return cti_kernel_of(statement)->run(args, results);
}

static void interpret_get(const cti_statement *statement) {
    const plain_stack *stack = content_of(statement->operands.items[0].value);
    int64_t index = integer_in(statement->operands.items[1].value);
    const cti_ssa *entry = statement->results.items[0].value;
    contents[entry->id] =
        index >= 0 && index < stack->count ? stack->items[index] : zeros_like(entry);
}

static ct_status interpret(const cti_region *region);

static ct_status interpret_if(const cti_statement *statement) {
    const cti_region *taken = statement->regions[!integer_in(statement->operands.items[0].value)];
    CTI_TRY(interpret(taken));
    for (int i = 0; i < statement->results.count; i++) {
        const cti_ssa *result = statement->results.items[i].value;
        contents[result->id] = content_or_zeros(taken->yields.items[i], result);
    }
    return CT_OK;
}

static void *integer_content(int64_t value) {
    return cti_pool_copy(&graph.pool, &value, sizeof value);
}

static ct_status interpret_repeat(const cti_statement *statement) {
    const cti_region *body = statement->regions[0];
    bool counted = statement->kind == CTI_DO_FOR;
    void *carried[MOST_PASSED] = {0};
    for (int i = 1; i < body->params.count; i++)
        carried[i] = content_or_zeros(statement->operands.items[i].value, body->params.items[i]);
    for (int i = 0; i < statement->stacks.count; i++)
        contents[statement->stacks.items[i]->id] = zeros_like(statement->stacks.items[i]);
    int64_t control = integer_in(statement->operands.items[0].value), made = 0;
    for (; counted ? made < control : control; made++) {
        int64_t trip = statement->reversed ? control - 1 - made : made;
        carried[0] = integer_content(trip);
        for (int i = 0; i < body->params.count; i++)
            contents[body->params.items[i]->id] = carried[i];
        CTI_TRY(interpret(body));
        for (int i = 0; i < statement->stacks.count; i++) {
            plain_stack *stack = contents[statement->stacks.items[i]->id];
            while (stack->count <= trip)
                PUSH(*stack, NULL);
            stack->items[trip] = content_of(statement->collected.items[i]);
        }
        for (int i = 1; i < body->params.count; i++)
            carried[i] = content_or_zeros(body->yields.items[i], body->params.items[i]);
        control = counted ? control : integer_in(body->yields.items[0]);
    }
    carried[0] = integer_content(made);
    for (int i = 0; i < body->params.count; i++)
        contents[statement->results.items[i].value->id] = carried[i];
    return CT_OK;
}

static ct_status interpret(const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        if (each->kind == CTI_DO_GET)
            interpret_get(each);
        else
            CTI_TRY(each->kind == CTI_DO_IF ? interpret_if(each)
                    : each->regions[0]      ? interpret_repeat(each)
                                            : interpret_call(each));
    }
    return CT_OK;
}

/* It leaves the inputs as they are. Read the outputs and finals with content_of. */
static ct_status interpret_routine(void *const *inputs) {
    contents = cti_per_value(&graph.pool, &graph, sizeof *contents);
    for (int i = 0; i < routine.top->params.count; i++)
        contents[routine.top->params.items[i]->id] = inputs[i];
    return interpret(routine.top);
}

#endif
