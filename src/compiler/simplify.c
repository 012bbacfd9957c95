/* Copies a routine statement by statement, and leaves out those whose results are already known. */
#include "backend/cpu/loop_plan.h"
#include "compiler/passes.h"
#include "compiler/simplifier.h"

cti_ssa *cti_renamed(cti_simplifier *s, const cti_ssa *old) {
    cti_ssa **value = &s->renamed[old->id];
    if (!*value && old->constant)
        *value = old->stack_depth > 0 ? cti_filled_value(s, old, NULL)
                                      : cti_constant(s, old->dtype, old->count, old->constant);
    else if (!*value)
        return cti_fail_null(CT_ERROR_COMPILE, "a graph uses a value before it is made");
    return *value && cti_facts_of(*value)->known ? cti_facts_of(*value)->known : *value;
}

cti_ssa *cti_define(cti_simplifier *s, const cti_ssa *old, cti_region *region,
                    cti_statement *maker) {
    cti_facts *facts = cti_pool_alloc(&s->graph->pool, sizeof *facts);
    if (!facts)
        return NULL;
    cti_ssa *home = old->home && old->home != old ? s->renamed[old->home->id] : NULL;
    facts->value = (cti_ssa){.id = s->graph->value_count++,
                             .dtype = old->dtype,
                             .count = old->count,
                             .device = old->device,
                             .stack_depth = old->stack_depth,
                             .region = region,
                             .maker = maker,
                             .home = home && cti_facts_of(home)->written ? home : NULL};
    return s->renamed[old->id] = &facts->value;
}

/* ---- Sharing and hoisting ---- */

static void add_word(cti_buffer *key, int64_t word) {
    cti_buffer_add(key, (const char *)&word, sizeof word);
}

static void describe_work(cti_buffer *key, const cti_statement *statement) {
    const cti_loop *loop = statement->loop;
    if (loop) {
        add_word(key, loop->reduced);
        add_word(key, loop->rank);
        for (int axis = 0; axis < loop->rank; axis++)
            add_word(key, loop->shape[axis]);
        for (int i = 0; i < loop->output_count; i++)
            add_word(key, loop->results[i].value << 8 | loop->results[i].reduction);
        cti_buffer_add(key, (const char *)loop->instructions,
                       (size_t)loop->instruction_count * sizeof *loop->instructions);
    }
    for (int i = 0; i < statement->arg_count; i++) {
        const cti_arg *arg = &statement->args[i];
        add_word(key, (int64_t)arg->count << 8 | arg->kind);
        if (arg->kind == CTI_ARG_INT || arg->kind == CTI_ARG_FLOAT)
            add_word(key, arg->integer);
        for (int k = 0; arg->kind == CTI_ARG_INTS && k < arg->count; k++)
            add_word(key, arg->ints[k]);
    }
}

/* Where the latest statement that does the same is kept. NULL on failure. */
static void **find_twin(cti_simplifier *s, const cti_statement *statement) {
    cti_buffer *key = &s->key;
    key->length = 0;
    add_word(key, statement->op ? (intptr_t)statement->op : (intptr_t)statement->kind);
    add_word(key, (int64_t)statement->operands.count << 32 | statement->results.count);
    for (int i = 0; i < statement->operands.count; i++) {
        add_word(key, statement->operands.items[i].value->id);
        add_word(key, (intptr_t)statement->operands.items[i].layout);
    }
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        add_word(key, result->value->count);
        add_word(key, result->value->device << 8 | (int)result->value->dtype);
        add_word(key, (intptr_t)result->layout);
    }
    describe_work(key, statement);
    return key->failed ? NULL : cti_table_slot(&s->scratch, &s->statements, key->text, key->length);
}

static bool makes_new_values(const cti_statement *statement) {
    for (int i = 0; i < statement->results.count; i++)
        if (statement->results.items[i].old || statement->results.items[i].value->home)
            return false;
    return statement->results.count > 0 && statement->kind != CTI_DO_EFFECT;
}

/* What spreads few elements over many costs less where it is used, and fused. */
static bool pays_to_hoist(const cti_statement *statement) {
    if (statement->kind != CTI_DO_LOOP)
        return true;
    for (int i = 0; i < statement->operands.count; i++)
        if (statement->operands.items[i].value->count >= statement->results.items[0].value->count)
            return true;
    return false;
}

static cti_region *outermost_region(cti_region *region, const cti_statement *statement) {
    if (!cti_repeats(region->owner) || !pays_to_hoist(statement) ||
        (statement->kind != CTI_DO_GET && cti_may_fail(statement)))
        return region;
    int deepest = 0;
    for (int i = 0; i < statement->operands.count; i++) {
        const cti_region *own = statement->operands.items[i].value->region;
        deepest = own && own->depth > deepest ? own->depth : deepest;
    }
    while (region->depth > deepest && cti_repeats(region->owner))
        region = region->parent;
    return region;
}

/* A loop joins its parent region only when its body is done, so it follows what is hoisted. */
static ct_status append(cti_simplifier *s, cti_region *region, cti_statement *statement) {
    for (int i = 0; i < statement->results.count; i++) {
        cti_result *result = &statement->results.items[i];
        if (!(result->value = cti_define(s, result->value, region, statement)))
            return CT_ERROR_MEMORY;
    }
    cti_append_statement(region, statement);
    return CT_OK;
}

ct_status cti_emit(cti_simplifier *s, cti_statement *statement) {
    bool folded = false;
    if (statement->kind == CTI_DO_LOOP || statement->kind == CTI_DO_KERNEL)
        CTI_TRY(cti_try_folding(s, statement, &folded));
    if (folded)
        return CT_OK;
    if (!makes_new_values(statement))
        return append(s, s->region, statement);
    void **slot = find_twin(s, statement);
    if (!slot)
        return CT_ERROR_MEMORY;
    const cti_statement *twin = *slot;
    if (!twin || !cti_region_within(s->region, twin->results.items[0].value->region)) {
        *slot = statement;
        return append(s, outermost_region(s->region, statement), statement);
    }
    for (int i = 0; i < statement->results.count; i++)
        CTI_TRY(cti_rename(s, statement->results.items[i].value, twin->results.items[i].value));
    return CT_OK;
}

/* NULL on failure. */
static cti_statement *statement_like(cti_simplifier *s, const cti_statement *old) {
    cti_statement *statement = cti_new_statement(s->graph, old->kind);
    for (int i = 0; statement && i < old->names.count; i++)
        if (CTI_PUSH(&s->graph->pool, statement->names, old->names.items[i]) != CT_OK)
            return NULL;
    return statement;
}

/* ---- Loop programs ---- */

/* The layout over the loop's axes that are not of size 1. Those in `reduced` get that size. */
static const cti_layout *aligned(cti_graph *graph, const cti_layout *layout, const cti_loop *loop,
                                 cti_axes reduced, bool is_read) {
    cti_layout own = {.dtype = layout->dtype, .offset = layout->offset};
    bool is_one_element = is_read;
    for (int axis = 0; axis < loop->rank; axis++) {
        if (loop->shape[axis] == 1)
            continue;
        own.shape[own.rank] = reduced >> axis & 1 ? 1 : loop->shape[axis];
        own.strides[own.rank] = cti_broadcast_stride(layout, loop->rank, axis);
        is_one_element &= own.strides[own.rank++] == 0 && loop->shape[axis] > 0;
    }
    own.rank = is_one_element ? 0 : own.rank;
    return cti_intern_layout(graph, &own);
}

static void begin_squeezed(cti_loop_builder *b, const cti_loop *loop) {
    int64_t shape[CT_MAX_RANK] = {0};
    int rank = 0;
    cti_axes reduced = 0;
    for (int axis = 0; axis < loop->rank; axis++) {
        if (loop->shape[axis] == 1)
            continue;
        reduced |= (loop->reduced >> axis & 1) << rank;
        shape[rank++] = loop->shape[axis];
    }
    cti_begin_loop(b, rank, shape, reduced);
}

static ct_status build_load(cti_simplifier *s, const cti_statement *old,
                            const cti_instruction *load, int *number) {
    cti_operand operand = old->operands.items[load->source[0]];
    cti_ssa *value = cti_renamed(s, operand.value);
    const cti_layout *layout = aligned(s->graph, operand.layout, old->loop, 0, true);
    if (!value || !layout)
        return cti_failed();
    const void *element = layout->dtype == value->dtype ? cti_facts_of(value)->fill : NULL;
    if (value->constant && layout->rank == 0)
        element = (const char *)value->constant + cti_first_byte(layout);
    cti_loop_builder *b = &s->builder;
    *number = element
                  ? cti_build_cast(b, cti_build_constant(b, layout->dtype, element), load->dtype)
                  : cti_build_load(b, (cti_operand){value, layout}, load->dtype);
    return CT_OK;
}

static ct_status build_loop(cti_simplifier *s, const cti_statement *old) {
    const cti_loop *loop = old->loop;
    cti_loop_builder *b = &s->builder;
    int numbers[CTI_LOOP_MAX_INSTRUCTIONS] = {0};
    begin_squeezed(b, loop);
    for (int i = 0; i < loop->instruction_count; i++) {
        if (loop->instructions[i].opcode == CTI_LOAD)
            CTI_TRY(build_load(s, old, &loop->instructions[i], &numbers[i]));
        else
            numbers[i] = cti_build_instruction(b, &loop->instructions[i], numbers);
    }
    for (int i = 0; i < loop->output_count; i++) {
        cti_result result = old->results.items[i];
        cti_reduction reduction = b->reduced ? loop->results[i].reduction : CTI_STORE;
        result.layout =
            aligned(s->graph, result.layout, loop, reduction ? loop->reduced : 0, false);
        if (!result.layout)
            return CT_ERROR_MEMORY;
        if (cti_covers(result.layout, result.value))
            result.old = NULL;
        if (result.old && !(result.old = cti_renamed(s, result.old)))
            return cti_failed();
        cti_build_result(b, result, numbers[loop->results[i].value], reduction);
    }
    return cti_finish_loop(b) ? CT_OK : cti_fail(CT_ERROR_COMPILE, "a loop program is too large");
}

/* The value that a loop merely copies, if its result can be that value. */
static cti_ssa *copied_value(const cti_simplifier *s) {
    const cti_loop_builder *b = &s->builder;
    const cti_result *result = &b->results[0];
    if (b->instructions[0].opcode != CTI_LOAD || b->operands[0].layout != result->layout ||
        b->instructions[0].dtype != result->layout->dtype)
        return NULL;
    cti_ssa *source = b->operands[0].value;
    if (result->old)
        return source == result->old ? source : NULL;
    if (source->dtype != result->value->dtype || source->count != result->value->count ||
        (source->device != result->value->device && !source->constant))
        return NULL;
    cti_ssa *home = result->value->home ? s->renamed[result->value->home->id] : NULL;
    if (home)
        return source == home || source->home == home ? source : NULL;
    return cti_is_pinned(source) ? NULL : source;
}

static ct_status rename_to_fill(cti_simplifier *s) {
    cti_loop_builder *b = &s->builder;
    const cti_ssa *old = b->results[0].value;
    cti_instruction constant = b->instructions[cti_build_cast(b, 0, old->dtype)];
    constant.dtype = (uint8_t)old->dtype;
    union {
        int64_t integer;
        double real;
    } element = {0};
    cti_store_constant(&element, &constant);
    return cti_rename(s, old, cti_filled_value(s, old, &element));
}

static ct_status simplify_loop(cti_simplifier *s, const cti_statement *old) {
    CTI_TRY(build_loop(s, old));
    const cti_loop_builder *b = &s->builder;
    const cti_result *only = &b->results[0];
    if (b->instruction_count == 1 && b->result_count == 1 && !b->reduced) {
        cti_ssa *source = copied_value(s);
        if (source)
            return cti_rename(s, only->value, source);
        if (b->operand_count == 0 && !only->value->home && cti_covers(only->layout, only->value))
            return rename_to_fill(s);
    }
    cti_statement *statement = statement_like(s, old);
    if (!statement)
        return CT_ERROR_MEMORY;
    CTI_TRY(cti_store_loop(s->graph, statement, b));
    return cti_emit(s, statement);
}

/* ---- Kernels and effects ---- */

static ct_status copy_args(cti_pool *pool, cti_statement *statement, const cti_statement *old) {
    cti_arg *args = cti_pool_copy(pool, old->args, (size_t)old->arg_count * sizeof *args);
    if (!args)
        return CT_ERROR_MEMORY;
    for (cti_arg *arg = args; arg < args + old->arg_count; arg++)
        if (arg->kind == CTI_ARG_INTS &&
            !(arg->ints = cti_pool_copy(pool, arg->ints, (size_t)arg->count * sizeof(int64_t))))
            return CT_ERROR_MEMORY;
    statement->args = args;
    statement->arg_count = old->arg_count;
    return CT_OK;
}

static bool follows_own_write(const cti_result *result) {
    return result->old && result->old->maker == result->value->maker;
}

static ct_status simplify_call(cti_simplifier *s, const cti_statement *old) {
    cti_graph *graph = s->graph;
    cti_statement *statement = statement_like(s, old);
    if (!statement)
        return CT_ERROR_MEMORY;
    statement->op = old->op;
    statement->effect = old->effect;
    CTI_TRY(copy_args(&graph->pool, statement, old));
    for (int i = 0; i < old->operands.count; i++) {
        cti_ssa *value = cti_renamed(s, old->operands.items[i].value);
        CTI_TRY(value ? cti_add_operand(graph, statement, value, old->operands.items[i].layout)
                      : cti_failed());
    }
    for (int i = 0; i < old->results.count; i++) {
        cti_result result = old->results.items[i];
        if (result.old && !follows_own_write(&result) && !(result.old = cti_renamed(s, result.old)))
            return cti_failed();
        if (!(result.layout = cti_intern_layout(graph, result.layout)))
            return CT_ERROR_MEMORY;
        CTI_TRY(CTI_PUSH(&graph->pool, statement->results, result));
    }
    CTI_TRY(cti_emit(s, statement));
    for (int i = 0; i < old->results.count; i++)
        if (follows_own_write(&old->results.items[i]))
            statement->results.items[i].old = s->renamed[old->results.items[i].old->id];
    return CT_OK;
}

/* Apart, so that nested regions do not each keep its stack frame. */
__attribute__((noinline)) static ct_status simplify_plain(cti_simplifier *s,
                                                          const cti_statement *old) {
    if (old->kind == CTI_DO_GET)
        return cti_simplify_get(s, old);
    return old->kind == CTI_DO_LOOP ? simplify_loop(s, old) : simplify_call(s, old);
}

ct_status cti_simplify_statements(cti_simplifier *s, const cti_region *old) {
    for (const cti_statement *each = old->first; each; each = each->next)
        CTI_TRY(each->kind == CTI_DO_IF ? cti_simplify_if(s, each)
                : cti_repeats(each)     ? cti_simplify_repeat(s, each)
                                        : simplify_plain(s, each));
    return CT_OK;
}

static ct_status push_renamed(cti_simplifier *s, cti_ssa_list *list, const cti_ssa *old) {
    cti_ssa *value = old ? cti_renamed(s, old) : NULL;
    return old && !value ? cti_failed() : CTI_PUSH(&s->graph->pool, *list, value);
}

static const cti_ssa *final_of(const cti_routine *routine, int input) {
    return input < routine->finals.count ? routine->finals.items[input] : NULL;
}

static ct_status simplify_routine(cti_simplifier *s, cti_routine *to, const cti_routine *from) {
    s->renamed = cti_per_value(&s->scratch, from->graph, sizeof *s->renamed);
    s->varies = cti_per_value(&s->scratch, from->graph, sizeof *s->varies);
    s->region = to->top = cti_new_region(s->graph, NULL, NULL);
    if (!s->renamed || !s->varies || !s->region)
        return CT_ERROR_MEMORY;
    const cti_ssa_list *inputs = &from->top->params;
    for (int i = 0; i < inputs->count; i++) {
        cti_ssa *input = cti_define(s, inputs->items[i], to->top, NULL);
        if (!input)
            return CT_ERROR_MEMORY;
        cti_facts_of(input)->written = final_of(from, i) != NULL;
        CTI_TRY(CTI_PUSH(&s->graph->pool, to->top->params, input));
    }
    CTI_TRY(cti_simplify_statements(s, from->top));
    for (int i = 0; i < from->outputs.count; i++)
        CTI_TRY(push_renamed(s, &to->outputs, from->outputs.items[i]));
    for (int i = 0; i < inputs->count; i++)
        CTI_TRY(push_renamed(s, &to->finals, final_of(from, i)));
    return CT_OK;
}

ct_status cti_simplify(cti_routine *to, const cti_routine *from) {
    cti_simplifier s = {.graph = to->graph};
    ct_status status = simplify_routine(&s, to, from);
    cti_buffer_free(&s.key);
    cti_pool_free(&s.scratch);
    return status;
}
