/* Moves a relu from before a max pool to after it, where there are fewer elements.
 *
 * The two commute. The pool then picks other positions only in windows that have nothing above 0,
 * and those pass no gradient on either way. So the backward pass can mask the pooled gradient, and
 * a bias can sum that in place of the spread one. */
#include "compiler/loop_builder.h"
#include "compiler/passes.h"
#include "compiler/statements.h"
#include <string.h>

typedef struct mover {
    cti_graph *graph;
    int *uses;
    cti_operand *masked; /* by value: the pooled gradient that it is the spread of */
    int value_count;     /* that those two cover */
    cti_loop_builder builder;
} mover;

static int uses_of(const mover *m, const cti_ssa *value) {
    return value->id < m->value_count ? m->uses[value->id] : -1;
}

static bool is_whole(const cti_layout *layout, const cti_ssa *value) {
    return !value->home && cti_is_row_major(layout) && cti_covers(layout, value);
}

static bool is_kernel(const cti_statement *statement, const char *name) {
    return statement && statement->op && strcmp(statement->op->name, name) == 0 &&
           is_whole(statement->results.items[0].layout, statement->results.items[0].value);
}

/* One op, on whole float tensors of one dtype and device. */
static bool is_plain(const cti_statement *statement, cti_opcode opcode) {
    const cti_loop *loop = statement ? statement->loop : NULL;
    int arity = cti_opcode_arity(opcode);
    if (!loop || loop->instruction_count != arity + 1 || loop->input_count != arity ||
        loop->output_count != 1 || loop->reduced || loop->instructions[arity].opcode != opcode)
        return false;
    const cti_result *result = &statement->results.items[0];
    bool plain = is_whole(result->layout, result->value) && cti_is_float(result->value->dtype);
    for (int i = 0; i < arity; i++) {
        cti_operand operand = statement->operands.items[i];
        plain &=
            operand.layout == result->layout && operand.value->device == result->value->device &&
            is_whole(operand.layout, operand.value) && loop->instructions[arity].source[i] == i &&
            loop->instructions[i].dtype == cti_compute_dtype(result->value->dtype);
    }
    return plain;
}

static bool pools_relu(const cti_statement *pool) {
    if (!is_kernel(pool, "max_pool"))
        return false;
    const cti_ssa *input = pool->operands.items[0].value;
    return is_plain(input->maker, CTI_RELU) &&
           input->region == pool->results.items[0].value->region &&
           is_whole(pool->operands.items[0].layout, input);
}

/* Without its axes of size 1, as loops have it. NULL on failure. */
static const cti_layout *squeezed(cti_graph *graph, const cti_layout *layout) {
    cti_layout own = {.dtype = layout->dtype, .offset = layout->offset};
    for (int axis = 0; axis < layout->rank; axis++) {
        if (layout->shape[axis] == 1)
            continue;
        own.shape[own.rank] = layout->shape[axis];
        own.strides[own.rank++] = layout->strides[axis];
    }
    return cti_intern_layout(graph, &own);
}

/* Has a plain loop's program run on other tensors. */
static ct_status retarget(mover *m, cti_statement *statement, const cti_operand *operands,
                          int arity, cti_operand result) {
    cti_loop_builder *b = &m->builder;
    const cti_layout *layout = squeezed(m->graph, result.layout);
    if (!layout)
        return CT_ERROR_MEMORY;
    cti_begin_loop(b, layout->rank, layout->shape, 0);
    const cti_instruction *program = statement->loop->instructions;
    int numbers[3] = {0};
    for (int i = 0; i < arity; i++) {
        cti_operand operand = {operands[i].value, squeezed(m->graph, operands[i].layout)};
        if (!operand.layout)
            return CT_ERROR_MEMORY;
        numbers[i] = cti_build_load(b, operand, program[i].dtype);
    }
    cti_build_result(b, (cti_result){result.value, layout, NULL},
                     cti_build_instruction(b, &program[arity], numbers), CTI_STORE);
    return cti_store_loop(m->graph, statement, b);
}

static void swap_places(cti_statement *a, cti_statement *b) {
    cti_statement was_a = *a, was_b = *b;
    *a = was_b;
    *b = was_a;
    a->next = was_a.next;
    b->next = was_b.next;
    for (int i = 0; i < a->results.count; i++)
        a->results.items[i].value->maker = a;
    for (int i = 0; i < b->results.count; i++)
        b->results.items[i].value->maker = b;
}

/* NULL on failure. */
static cti_ssa *value_like(mover *m, const cti_ssa *like, cti_region *region) {
    cti_ssa *value = cti_value_like(m->graph, like);
    if (value)
        value->region = region;
    return value;
}

static ct_status pool_first(mover *m, cti_statement *pool) {
    cti_statement *relu = pool->operands.items[0].value->maker;
    cti_result *values = &pool->results.items[0];
    cti_operand result = {values->value, values->layout};
    if (!(values->value = value_like(m, result.value, result.value->region)))
        return CT_ERROR_MEMORY;
    pool->operands.items[0].value = relu->operands.items[0].value;
    CTI_TRY(retarget(m, relu, &(cti_operand){values->value, values->layout}, 1, result));
    swap_places(relu, pool);
    return CT_OK;
}

/* The pool whose relu and positions serve only this relu_backward and the spread before it. */
static cti_statement *pool_behind(const mover *m, const cti_statement *mask) {
    if (!is_plain(mask, CTI_RELU_BACKWARD))
        return NULL;
    const cti_ssa *spread = mask->operands.items[0].value, *relu = mask->operands.items[1].value;
    if (!is_kernel(spread->maker, "max_pool_backward") || uses_of(m, spread) != 1 ||
        spread->region != mask->results.items[0].value->region || uses_of(m, relu) != 2)
        return NULL;
    cti_operand positions = spread->maker->operands.items[1];
    cti_statement *pool = positions.value->maker;
    bool matches = pools_relu(pool) && uses_of(m, positions.value) == 1 &&
                   pool->operands.items[0].value == relu &&
                   pool->operands.items[0].layout == spread->maker->results.items[0].layout &&
                   pool->results.items[1].value == positions.value &&
                   pool->results.items[1].layout == positions.layout;
    return matches ? pool : NULL;
}

static ct_status mask_first(mover *m, cti_statement *mask, cti_operand pooled) {
    cti_statement *spread = mask->operands.items[0].value->maker;
    cti_ssa *result = mask->results.items[0].value;
    cti_operand masked = {value_like(m, pooled.value, result->region), pooled.layout};
    if (!masked.value)
        return CT_ERROR_MEMORY;
    CTI_TRY(retarget(m, mask, (cti_operand[]){spread->operands.items[0], pooled}, 2, masked));
    spread->operands.items[0] = m->masked[result->id] = masked;
    spread->results.items[0].value = result;
    swap_places(spread, mask);
    return CT_OK;
}

/* A sum over whole planes of a spread gradient is that of the pooled one. */
static ct_status try_shorter_sum(mover *m, cti_statement *sum) {
    const cti_loop *loop = sum->loop;
    if (!loop || loop->instruction_count != 1 || loop->input_count != 1 || loop->rank < 2 ||
        loop->output_count != 1 || loop->results[0].reduction != CTI_REDUCE_SUM ||
        loop->reduced >> (loop->rank - 2) != 3)
        return CT_OK;
    cti_operand spread = sum->operands.items[0];
    if (spread.value->id >= m->value_count || !m->masked[spread.value->id].value ||
        spread.layout != squeezed(m->graph, spread.value->maker->results.items[0].layout))
        return CT_OK;
    cti_operand masked = m->masked[spread.value->id];
    const int64_t *plane = masked.layout->shape + masked.layout->rank - 2;
    if (!(masked.layout = squeezed(m->graph, masked.layout)))
        return CT_ERROR_MEMORY;
    if (plane[0] == 1 || plane[1] == 1 || masked.layout->rank != loop->rank)
        return CT_OK;
    cti_loop_builder *b = &m->builder;
    cti_begin_loop(b, loop->rank, masked.layout->shape, loop->reduced);
    cti_build_result(b, sum->results.items[0], cti_build_load(b, masked, loop->instructions->dtype),
                     CTI_REDUCE_SUM);
    return cti_store_loop(m->graph, sum, b);
}

static ct_status walk(mover *m, cti_region *region) {
    for (cti_statement *each = region->first; each; each = each->next) {
        for (int side = 0; side < 2 && each->regions[side]; side++)
            CTI_TRY(walk(m, each->regions[side]));
        cti_statement *pool = pool_behind(m, each);
        if (pool) {
            cti_operand pooled = {pool->results.items[0].value, pool->results.items[0].layout};
            CTI_TRY(pool_first(m, pool));
            CTI_TRY(mask_first(m, each, pooled));
        } else if (pools_relu(each) && uses_of(m, each->operands.items[0].value) == 1 &&
                   uses_of(m, each->results.items[1].value) == 0) {
            CTI_TRY(pool_first(m, each));
        } else {
            CTI_TRY(try_shorter_sum(m, each));
        }
    }
    return CT_OK;
}

ct_status cti_pool_before_relu(cti_routine *routine) {
    cti_pool pool = {0};
    mover m = {.graph = routine->graph,
               .uses = cti_count_uses(&pool, routine),
               .masked = cti_per_value(&pool, routine->graph, sizeof *m.masked),
               .value_count = routine->graph->value_count};
    ct_status status = m.uses && m.masked ? walk(&m, routine->top) : CT_ERROR_MEMORY;
    cti_pool_free(&pool);
    return status;
}
