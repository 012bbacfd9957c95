/* Builds routines by hand, as the tracer would. */
#ifndef COTAN_TESTS_ROUTINE_SUPPORT_H
#define COTAN_TESTS_ROUTINE_SUPPORT_H

#include "support.h"

#include "base/numbers.h"
#include "compiler/executable.h"
#include "compiler/statements.h"
#include "ir/graph_text.h"

static cti_graph graph;
static cti_routine routine;
static cti_region *here;

#define PUSH(list, ...) assert_ok(CTI_PUSH(&graph.pool, list, __VA_ARGS__))
#define TYPE(of, elements) (&(cti_ssa){.dtype = (of), .count = (elements)})

static inline void begin_routine(void) {
    cti_pool_free(&graph.pool);
    graph = (cti_graph){0};
    here = cti_new_region(&graph, NULL, NULL);
    routine = (cti_routine){.graph = &graph, .top = here};
    cti_set_verifying(true);
}

static inline cti_ssa *input(ct_dtype dtype, int64_t count) {
    PUSH(routine.finals, NULL);
    return cti_add_param(&graph, routine.top, TYPE(dtype, count));
}

static inline cti_operand strided(cti_ssa *value, int64_t offset, int rank, const int64_t *shape,
                                  const int64_t *strides) {
    cti_layout layout = {.dtype = value->dtype, .rank = rank, .offset = offset};
    for (int axis = 0; axis < rank; axis++) {
        layout.shape[axis] = shape[axis];
        layout.strides[axis] = strides[axis];
    }
    return (cti_operand){value, cti_intern_layout(&graph, &layout)};
}

static inline cti_operand slice(cti_ssa *value, int64_t offset, int64_t count, int64_t step) {
    return strided(value, offset, 1, &count, &step);
}

static inline cti_operand whole(cti_ssa *value) {
    return slice(value, 0, value->count, 1);
}

static inline cti_ssa *integer(int64_t value) {
    return cti_new_constant(&graph, CT_INT64, 1, &value);
}

static inline cti_ssa *boolean(bool value) {
    return cti_new_constant(&graph, CT_BOOL, 1, &value);
}

static inline cti_operand number(double value) {
    return strided(cti_new_constant(&graph, CT_FLOAT64, 1, &value), 0, 0, NULL, NULL);
}

static inline cti_statement *statement_on(cti_statement_kind kind, const cti_operand *operands,
                                          int count) {
    cti_statement *statement = cti_new_statement(&graph, kind);
    for (int i = 0; i < count; i++)
        assert_ok(cti_add_operand(&graph, statement, operands[i].value, operands[i].layout));
    return statement;
}

/* One op, as eager mode runs it. CTI_CAST copies. `to.value` gives the result's type. */
static inline cti_ssa *compute(cti_opcode opcode, ct_dtype dtype, const cti_operand *operands,
                               cti_operand to, cti_ssa *old) {
    int arity = cti_opcode_arity(opcode);
    cti_instruction program[4];
    for (int i = 0; i < arity; i++)
        program[i] = (cti_instruction){.opcode = CTI_LOAD,
                                       .dtype = opcode == CTI_WHERE && i == 0 ? CT_BOOL : dtype,
                                       .source = {(uint16_t)i}};
    program[arity] = (cti_instruction){.opcode = opcode, .dtype = dtype, .source = {0, 1, 2}};
    cti_statement *statement = statement_on(CTI_DO_LOOP, operands, arity);
    statement->loop = cti_copy_loop(
        &graph, &(cti_loop){program, arity + 1, &(cti_loop_result){(uint16_t)arity, CTI_STORE}, 1,
                            arity, to.layout->rank, to.layout->shape, 0});
    PUSH(statement->names, opcode == CTI_CAST ? "copy" : opcode == CTI_ADD ? "add" : "other");
    cti_append_statement(here, statement);
    return cti_add_result(&graph, here, statement, to.value, to.layout, old);
}

static inline cti_ssa *apply(cti_opcode opcode, cti_operand a, cti_operand b) {
    cti_ssa *like =
        TYPE(cti_is_comparison(opcode) ? CT_BOOL : a.value->dtype, cti_layout_elements(a.layout));
    return compute(opcode, cti_compute_dtype(a.value->dtype), (cti_operand[]){a, b}, whole(like),
                   NULL);
}

static inline cti_ssa *copy_into(cti_operand to, cti_operand from) {
    return compute(CTI_CAST, to.value->dtype, &from, to, to.value);
}

static inline cti_ssa *reduce_into(cti_operand to, cti_reduction reduction, cti_operand from,
                                   cti_axes axes) {
    cti_statement *statement = statement_on(CTI_DO_LOOP, &from, 1);
    cti_instruction load = {.opcode = CTI_LOAD, .dtype = to.value->dtype};
    statement->loop =
        cti_copy_loop(&graph, &(cti_loop){&load, 1, &(cti_loop_result){0, reduction}, 1, 1,
                                          from.layout->rank, from.layout->shape, axes});
    PUSH(statement->names, "reduce");
    cti_append_statement(here, statement);
    return cti_add_result(&graph, here, statement, to.value, to.layout, NULL);
}

static inline cti_statement *call(cti_op *op, const cti_arg *args, int arg_count,
                                  const cti_operand *operands, int count) {
    cti_statement *statement = statement_on(CTI_DO_KERNEL, operands, count);
    statement->op = op;
    statement->args = cti_pool_copy(&graph.pool, args, (size_t)arg_count * sizeof *args);
    statement->arg_count = arg_count;
    cti_append_statement(here, statement);
    return statement;
}

/* table[index] = values, in place unless `old` is NULL. */
static inline cti_ssa *put_at(cti_ssa *table, cti_operand index, cti_operand values, cti_ssa *old) {
    static cti_op op = {.name = "put_indexed", .flags = CTI_UPDATES_INPUT};
    const cti_arg args[] = {CTI_TENSOR(NULL), CTI_TENSORS(NULL, 1), CTI_INT(0),
                            CTI_INT(0),       CTI_TENSOR(NULL),     CTI_INT(0)};
    cti_operand operands[] = {whole(table), index, values};
    return cti_add_result(&graph, here, call(&op, args, 6, operands, 3), table, operands[0].layout,
                          old);
}

static inline void run_effect(cti_effect *effect, cti_operand operand) {
    cti_statement *statement = statement_on(CTI_DO_EFFECT, &operand, 1);
    statement->effect = effect;
    cti_append_statement(here, statement);
}

/* Enters the first region. A loop's body has its trip number. */
static inline cti_statement *open_regions(cti_statement_kind kind, cti_ssa *control) {
    cti_statement *statement = statement_on(kind, &(cti_operand){control, NULL}, 1);
    cti_append_statement(here, statement);
    for (int side = 0; side < (kind == CTI_DO_IF ? 2 : 1); side++)
        statement->regions[side] = cti_new_region(&graph, here, statement);
    if (kind != CTI_DO_IF) {
        cti_add_param(&graph, statement->regions[0], TYPE(CT_INT64, 1));
        cti_add_result(&graph, here, statement, TYPE(CT_INT64, 1), NULL, NULL);
        PUSH(statement->regions[0]->yields, NULL);
    }
    here = statement->regions[0];
    return statement;
}

static inline cti_ssa *add_region_result(cti_statement *statement, const cti_ssa *like) {
    here = statement->regions[0]->parent;
    return cti_add_result(&graph, here, statement, like, NULL, NULL);
}

/* These three leave the regions. */

static inline cti_ssa *merge(cti_statement *branch, cti_ssa *then, cti_ssa *otherwise) {
    PUSH(branch->regions[0]->yields, then);
    PUSH(branch->regions[1]->yields, otherwise);
    return add_region_result(branch, then ? then : otherwise);
}

static inline cti_ssa *carry_on(cti_statement *loop, cti_ssa *yield) {
    PUSH(loop->regions[0]->yields, yield);
    return add_region_result(loop, yield);
}

static inline cti_ssa *collect(cti_statement *loop, cti_ssa *entry) {
    cti_ssa *stack = cti_new_value(&graph, entry->dtype, entry->count, entry->stack_depth + 1);
    stack->region = here = loop->regions[0]->parent;
    stack->maker = loop;
    PUSH(loop->collected, entry);
    PUSH(loop->stacks, stack);
    return stack;
}

static inline cti_ssa *carry(cti_statement *loop, cti_ssa *start) {
    assert_ok(cti_add_operand(&graph, loop, start, NULL));
    return cti_add_param(&graph, loop->regions[0], start);
}

static inline cti_ssa *trip_of(const cti_statement *loop) {
    return loop->regions[0]->params.items[0];
}

static inline cti_ssa *get(cti_ssa *stack, cti_ssa *index) {
    cti_statement *statement =
        statement_on(CTI_DO_GET, (cti_operand[]){{stack, NULL}, {index, NULL}}, 2);
    cti_append_statement(here, statement);
    cti_ssa like = *stack;
    like.stack_depth--;
    return cti_add_result(&graph, here, statement, &like, NULL, NULL);
}

static inline cti_executable *compile(bool fuse) {
    cti_executable *executable = cti_executable_new(&routine, fuse);
    if (!executable)
        fail_msg("%s", ct_error());
    return executable;
}

/* It lasts as long as the routine that is being built. */
static inline const char *text_of(const cti_routine *shown, ct_graph_format form) {
    cti_buffer buffer = {0};
    assert_ok(cti_write_routine(&buffer, shown, form));
    cti_buffer_add(&buffer, "", 1);
    const char *text = cti_pool_copy(&graph.pool, buffer.text, buffer.length);
    cti_buffer_free(&buffer);
    return text;
}

#endif
