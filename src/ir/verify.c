#include "ir/verify.h"

enum { UNSEEN, VISIBLE, OUT_OF_SCOPE };

typedef struct verifier {
    const cti_routine *routine;
    uint8_t *states; /* by value */
} verifier;

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return cti_fail(CT_ERROR_COMPILE, __VA_ARGS__);                                        \
    } while (0)

static bool same_type(const cti_ssa *a, const cti_ssa *b) {
    return a->dtype == b->dtype && a->count == b->count && a->stack_depth == b->stack_depth;
}

static bool is_scalar(const cti_ssa *value, ct_dtype dtype) {
    return value && value->dtype == dtype && value->count == 1 && value->stack_depth == 0;
}

static ct_status check_known(const verifier *v, const cti_ssa *value) {
    REQUIRE(value, "a value is missing");
    REQUIRE(value->id >= 0 && value->id < v->routine->graph->value_count &&
                cti_is_dtype(value->dtype) && value->count >= 0 && value->stack_depth >= 0,
            "value %d is malformed", value->id);
    return CT_OK;
}

static ct_status check_use(const verifier *v, const cti_ssa *value) {
    CTI_TRY(check_known(v, value));
    REQUIRE(value->constant || v->states[value->id] == VISIBLE, "value %d is used %s", value->id,
            v->states[value->id] == UNSEEN ? "before it is made" : "outside its region");
    return CT_OK;
}

/* `value` may be unspecified. */
static ct_status check_passed(const verifier *v, const cti_ssa *value, const cti_ssa *to) {
    if (!value)
        return CT_OK;
    CTI_TRY(check_use(v, value));
    REQUIRE(same_type(value, to), "value %d becomes value %d, of another type", value->id, to->id);
    return CT_OK;
}

static ct_status define(verifier *v, const cti_ssa *value, const cti_region *region,
                        const cti_statement *maker) {
    CTI_TRY(check_known(v, value));
    REQUIRE(v->states[value->id] == UNSEEN && !value->constant, "value %d is made twice",
            value->id);
    REQUIRE(value->region == region && value->maker == maker,
            "value %d names the wrong region or maker", value->id);
    const cti_ssa *home = value->home;
    REQUIRE(!home || (home->region == v->routine->top && !home->maker && same_type(home, value)),
            "the home of value %d is not an input of its type", value->id);
    v->states[value->id] = VISIBLE;
    return CT_OK;
}

static ct_status check_layout(const cti_layout *layout, const cti_ssa *value) {
    REQUIRE(layout && value->stack_depth == 0, "value %d is not a tensor here", value->id);
    REQUIRE(cti_is_dtype(layout->dtype) && layout->rank >= 0 && layout->rank <= CT_MAX_RANK,
            "a layout of value %d is malformed", value->id);
    if (cti_product(layout->shape, layout->rank) == 0)
        return CT_OK;
    size_t end = (size_t)(layout->offset + cti_span(layout)) * cti_itemsize(layout->dtype);
    REQUIRE(layout->offset >= 0 && end <= cti_value_bytes(value),
            "a layout reaches outside value %d", value->id);
    return CT_OK;
}

static ct_status check_tensors(verifier *v, const cti_statement *statement,
                               const cti_region *region) {
    for (int i = 0; i < statement->operands.count; i++) {
        cti_operand operand = statement->operands.items[i];
        CTI_TRY(check_use(v, operand.value));
        CTI_TRY(check_layout(operand.layout, operand.value));
    }
    /* Two writes to one storage follow one another, so `old` may be an earlier result. */
    for (int i = 0; i < statement->results.count; i++) {
        cti_result result = statement->results.items[i];
        CTI_TRY(check_known(v, result.value));
        CTI_TRY(check_passed(v, result.old, result.value));
        CTI_TRY(check_layout(result.layout, result.value));
        CTI_TRY(define(v, result.value, region, statement));
    }
    return CT_OK;
}

static ct_dtype computing_type(const cti_instruction *instruction) {
    return cti_is_comparison(instruction->opcode) ? CT_BOOL : cti_compute_dtype(instruction->dtype);
}

static ct_status check_instruction(const cti_loop *loop, int number) {
    const cti_instruction *own = &loop->instructions[number];
    REQUIRE(own->opcode > CTI_NO_OPCODE && own->opcode < CTI_OPCODE_COUNT &&
                cti_is_dtype(own->dtype) &&
                (own->opcode != CTI_LOAD || own->source[0] < loop->input_count),
            "instruction %d of a loop is malformed", number);
    for (int i = 0; i < cti_opcode_arity(own->opcode); i++) {
        REQUIRE(own->source[i] < number, "instruction %d of a loop reads a later one", number);
        ct_dtype wanted = own->opcode == CTI_WHERE && i == 0 ? CT_BOOL : own->dtype;
        REQUIRE(own->opcode == CTI_CAST ||
                    computing_type(&loop->instructions[own->source[i]]) == wanted,
                "instruction %d of a loop reads the wrong type", number);
    }
    return CT_OK;
}

static ct_status check_loop_result(const cti_loop *loop, int number, const cti_result *result) {
    cti_loop_result own = loop->results[number];
    REQUIRE(own.value < loop->instruction_count && own.reduction <= CTI_REDUCE_MIN,
            "the loop's result for value %d is malformed", result->value->id);
    bool fits = result->layout->rank == loop->rank;
    for (int axis = 0; fits && axis < loop->rank; axis++) {
        bool reduced = own.reduction != CTI_STORE && (loop->reduced >> axis & 1);
        fits = result->layout->shape[axis] == (reduced ? 1 : loop->shape[axis]);
    }
    REQUIRE(fits, "value %d does not have its loop's shape", result->value->id);
    return CT_OK;
}

static ct_status check_loop(const cti_statement *statement) {
    const cti_loop *loop = statement->loop;
    REQUIRE(loop && loop->input_count == statement->operands.count && loop->output_count > 0 &&
                loop->output_count == statement->results.count,
            "a loop does not match its statement");
    REQUIRE(loop->instruction_count <= CTI_LOOP_MAX_INSTRUCTIONS &&
                loop->input_count + loop->output_count <= CTI_LOOP_MAX_OPERANDS,
            "a loop is too large");
    for (int i = 0; i < loop->instruction_count; i++)
        CTI_TRY(check_instruction(loop, i));
    for (int i = 0; i < loop->input_count; i++)
        REQUIRE(cti_broadcasts_to(statement->operands.items[i].layout, loop->rank, loop->shape),
                "value %d does not broadcast to its loop", statement->operands.items[i].value->id);
    for (int i = 0; i < loop->output_count; i++)
        CTI_TRY(check_loop_result(loop, i, &statement->results.items[i]));
    return CT_OK;
}

static ct_status check_kernel(const cti_statement *statement) {
    const cti_op *op = statement->op;
    REQUIRE(op && statement->arg_count <= CTI_MAX_ARGS, "a kernel is malformed");
    int tensors = 0, results = cti_output_count(op);
    for (int i = 0; i < statement->arg_count; i++) {
        ct_tensor *const *unused;
        int count = cti_arg_tensors(&statement->args[i], &unused);
        tensors += count;
        results += op->writes >> i & 1 ? count : 0;
    }
    REQUIRE(tensors == statement->operands.count && results == statement->results.count,
            "%s has the wrong number of operands or results", op->name);
    for (int i = 0; i < cti_output_count(op); i++) {
        const cti_ssa *old = statement->results.items[i].old;
        REQUIRE(!old || ((op->flags & CTI_UPDATES_INPUT) && tensors > 0 &&
                         old == statement->operands.items[0].value),
                "an output of %s starts from a value that is not its argument 0", op->name);
    }
    return CT_OK;
}

static bool is_entry_of(const cti_ssa *entry, const cti_ssa *stack) {
    return entry->dtype == stack->dtype && entry->count == stack->count &&
           entry->stack_depth + 1 == stack->stack_depth;
}

static ct_status check_get(verifier *v, const cti_statement *statement, const cti_region *region) {
    REQUIRE(statement->operands.count == 2 && statement->results.count == 1, "a get is malformed");
    const cti_ssa *stack = statement->operands.items[0].value;
    const cti_ssa *index = statement->operands.items[1].value;
    const cti_ssa *entry = statement->results.items[0].value;
    CTI_TRY(check_use(v, stack));
    CTI_TRY(check_use(v, index));
    CTI_TRY(define(v, entry, region, statement));
    REQUIRE(is_scalar(index, CT_INT64) && is_entry_of(entry, stack),
            "the get of value %d has the wrong types", entry->id);
    return CT_OK;
}

static ct_status check_statements(verifier *v, const cti_region *region);

static ct_status enter(verifier *v, const cti_statement *owner, int which,
                       const cti_region *parent) {
    const cti_region *region = owner->regions[which];
    REQUIRE(region && region->owner == owner && region->parent == parent &&
                region->depth == parent->depth + 1 && region->depth <= CTI_MAX_NESTING,
            "a region does not match its place");
    REQUIRE(region->yields.count == owner->results.count,
            "a region yields %d values for %d results", region->yields.count, owner->results.count);
    return check_statements(v, region);
}

static void leave(verifier *v, const cti_region *region) {
    for (int i = 0; i < region->params.count; i++)
        v->states[region->params.items[i]->id] = OUT_OF_SCOPE;
    for (const cti_statement *each = region->first; each; each = each->next) {
        for (int i = 0; i < each->results.count; i++)
            v->states[each->results.items[i].value->id] = OUT_OF_SCOPE;
        for (int i = 0; i < each->stacks.count; i++)
            v->states[each->stacks.items[i]->id] = OUT_OF_SCOPE;
    }
}

static ct_status check_if(verifier *v, const cti_statement *statement, const cti_region *region) {
    REQUIRE(statement->operands.count == 1 &&
                is_scalar(statement->operands.items[0].value, CT_BOOL),
            "an if has no condition of one bool");
    CTI_TRY(check_use(v, statement->operands.items[0].value));
    for (int side = 0; side < 2; side++) {
        CTI_TRY(enter(v, statement, side, region));
        const cti_region *branch = statement->regions[side];
        REQUIRE(branch->params.count == 0, "a branch has parameters");
        for (int i = 0; i < branch->yields.count; i++)
            CTI_TRY(check_passed(v, branch->yields.items[i], statement->results.items[i].value));
        leave(v, branch);
    }
    return CT_OK;
}

static ct_status check_trip_end(verifier *v, const cti_statement *statement) {
    const cti_region *body = statement->regions[0];
    const cti_ssa *condition = body->yields.items[0];
    REQUIRE(statement->kind == CTI_DO_FOR ? !condition
                                          : !condition || is_scalar(condition, CT_BOOL),
            "a loop yields the wrong condition");
    if (condition)
        CTI_TRY(check_use(v, condition));
    for (int i = 1; i < body->yields.count; i++)
        CTI_TRY(check_passed(v, body->yields.items[i], body->params.items[i]));
    REQUIRE(statement->collected.count == statement->stacks.count,
            "a loop collects %d values for %d stacks", statement->collected.count,
            statement->stacks.count);
    for (int i = 0; i < statement->stacks.count; i++) {
        const cti_ssa *entry = statement->collected.items[i];
        CTI_TRY(check_use(v, entry));
        REQUIRE(is_entry_of(entry, statement->stacks.items[i]),
                "value %d is collected in a stack of another type", entry->id);
    }
    return CT_OK;
}

static ct_status check_repeat(verifier *v, const cti_statement *statement,
                              const cti_region *region) {
    const cti_region *body = statement->regions[0];
    int count = statement->operands.count;
    REQUIRE(body && count > 0 && body->params.count == count && statement->results.count == count,
            "a loop's operands, parameters and results differ in number");
    const cti_ssa *control = statement->operands.items[0].value;
    REQUIRE(is_scalar(control, statement->kind == CTI_DO_FOR ? CT_INT64 : CT_BOOL) &&
                is_scalar(body->params.items[0], CT_INT64) &&
                is_scalar(statement->results.items[0].value, CT_INT64),
            "a loop's control has the wrong type");
    CTI_TRY(check_use(v, control));
    for (int i = 1; i < count; i++) {
        const cti_ssa *param = body->params.items[i];
        CTI_TRY(check_passed(v, statement->operands.items[i].value, param));
        REQUIRE(param->stack_depth == 0 && same_type(param, statement->results.items[i].value),
                "carried value %d has the wrong type", param->id);
    }
    CTI_TRY(enter(v, statement, 0, region));
    CTI_TRY(check_trip_end(v, statement));
    leave(v, body);
    return CT_OK;
}

static ct_status check_statement(verifier *v, const cti_statement *statement,
                                 const cti_region *region) {
    switch (statement->kind) {
    case CTI_DO_LOOP: CTI_TRY(check_tensors(v, statement, region)); return check_loop(statement);
    case CTI_DO_KERNEL:
        CTI_TRY(check_tensors(v, statement, region));
        return check_kernel(statement);
    case CTI_DO_EFFECT:
        REQUIRE(statement->effect &&
                    (statement->results.count == 0 ||
                     (statement->effect->communicates && statement->operands.count == 0)),
                "an effect is malformed");
        return check_tensors(v, statement, region);
    case CTI_DO_GET: return check_get(v, statement, region);
    case CTI_DO_IF: CTI_TRY(check_if(v, statement, region)); break;
    default: CTI_TRY(check_repeat(v, statement, region));
    }
    for (int i = 0; i < statement->results.count; i++)
        CTI_TRY(define(v, statement->results.items[i].value, region, statement));
    for (int i = 0; i < statement->stacks.count; i++)
        CTI_TRY(define(v, statement->stacks.items[i], region, statement));
    return CT_OK;
}

static ct_status check_statements(verifier *v, const cti_region *region) {
    for (int i = 0; i < region->params.count; i++)
        CTI_TRY(define(v, region->params.items[i], region, NULL));
    const cti_statement *last = NULL;
    for (const cti_statement *each = region->first; each; last = each, each = each->next)
        CTI_TRY(check_statement(v, each, region));
    REQUIRE(last == region->last, "a region names the wrong last statement");
    return CT_OK;
}

static ct_status check_routine(verifier *v) {
    const cti_routine *routine = v->routine;
    CTI_TRY(check_statements(v, routine->top));
    for (int i = 0; i < routine->outputs.count; i++)
        CTI_TRY(check_use(v, routine->outputs.items[i]));
    REQUIRE(routine->finals.count == routine->top->params.count,
            "there are %d finals for %d inputs", routine->finals.count, routine->top->params.count);
    for (int i = 0; i < routine->finals.count; i++)
        CTI_TRY(check_passed(v, routine->finals.items[i], routine->top->params.items[i]));
    return CT_OK;
}

ct_status cti_verify(const cti_routine *routine, const char *stage) {
    cti_pool pool = {0};
    verifier v = {routine, cti_pool_alloc(&pool, (size_t)routine->graph->value_count)};
    if (!v.states)
        return CT_ERROR_MEMORY;
    ct_status status = check_routine(&v);
    cti_pool_free(&pool);
    return status == CT_OK ? CT_OK : cti_add_error_context("invalid graph after %s", stage);
}
