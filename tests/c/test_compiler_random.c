/* Random routines, compiled, against a plain interpreter. Sums are of integers and so exact, and
 * everything must agree to the bit. COTAN_TEST_ROUTINES sets how many there are. */
#include "compiler/stack.h"
#include "routine_interpreter.h"
#include <stdio.h>
#include <stdlib.h>

/* A variable stands for a tensor's storage. The first ones are inputs, written only in place. */
enum { VARIABLES = 12, INPUTS = 6, WRITTEN_INPUTS = 3, MOST_STACKS = 6, DEEPEST = 3 };

typedef struct scope {
    cti_ssa *variables[VARIABLES];
    unsigned writable;
    cti_ssa *trip; /* of the innermost loop, or NULL */
    cti_ssa *stacks[MOST_STACKS], *trip_counts[MOST_STACKS];
    int stack_count;
} scope;

static int64_t side; /* a variable has 1, side or side * side elements */
static uint64_t effects_digest;

#define PICK(...) ((int[]){__VA_ARGS__}[random_below(CTI_COUNT(((int[]){__VA_ARGS__})))])

static bool one_in(int count) {
    return random_below(count) == 0;
}

static double element_at(const ct_tensor *vector, int64_t index) {
    int64_t stride = vector->layout.strides[0] * (int64_t)cti_itemsize(vector->layout.dtype);
    return cti_load_float((char *)cti_data(vector) + index * stride, vector->layout.dtype);
}

static ct_status digest(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)effect;
    for (int64_t i = 0; i < tensors[count - 1]->numel; i++)
        effects_digest =
            effects_digest * 31 + (uint64_t)cti_float_to_int(element_at(tensors[count - 1], i));
    return CT_OK;
}

/* Sets the first argument to the second one backwards, which goes wrong if they share memory. */
static ct_status write_reversed(const cti_arg *args, ct_tensor *const *outputs) {
    (void)outputs;
    const ct_tensor *to = args[0].tensor;
    int64_t stride = to->layout.strides[0] * (int64_t)cti_itemsize(to->layout.dtype);
    for (int64_t i = 0; i < to->numel; i++)
        cti_store_float((char *)cti_data(to) + i * stride, to->layout.dtype,
                        element_at(args[1].tensor, to->numel - 1 - i));
    return CT_OK;
}

static cti_ssa *any_value(const scope *s, int64_t least_count) {
    for (;;) {
        cti_ssa *value = s->variables[random_below(VARIABLES)];
        if (value->count >= least_count)
            return value;
    }
}

static cti_operand any_element(cti_ssa *value) {
    return strided(value, random_below(value->count), 0, NULL, NULL);
}

/* Of `count` elements: a matrix or its transpose, a row or a column, or one element. */
static cti_operand any_view(cti_ssa *value, int64_t count) {
    if (count == 1)
        return any_element(value);
    if (count == side * side) {
        const int64_t shape[] = {side, side}, by_rows[] = {side, 1}, by_columns[] = {1, side};
        return strided(value, 0, 2, shape, one_in(4) ? by_columns : by_rows);
    }
    if (value->count == side)
        return whole(value);
    return one_in(2) ? slice(value, random_below(side), side, side)
                     : slice(value, random_below(value->count - side + 1), side, 1);
}

static cti_operand any_operand(const scope *s, const cti_layout *result) {
    int64_t count = cti_layout_elements(result);
    if (one_in(5))
        return number(PICK(0, 1, 1, 2, 3, -1));
    if (one_in(4))
        count = count > side && result->rank == 2 && one_in(2) ? side : 1;
    cti_ssa *value = any_value(s, count);
    return result->rank == 1 && count > side ? whole(value) : any_view(value, count);
}

static cti_ssa *compute_anything(const scope *s, cti_operand to, cti_ssa *old) {
    cti_opcode opcode = PICK(CTI_CAST, CTI_CAST, CTI_ADD, CTI_ADD, CTI_SUB, CTI_MUL, CTI_NEG,
                             CTI_ABS, CTI_LT, CTI_WHERE, CTI_MULADD);
    cti_operand operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = old && one_in(3) ? to : any_operand(s, to.layout);
    ct_dtype dtype = to.value->dtype;
    return compute(opcode, opcode == CTI_CAST ? dtype : cti_compute_dtype(dtype), operands, to,
                   old && !cti_covers(to.layout, old) ? old : NULL);
}

/* From 0 to `limit` - 1. */
static cti_ssa *any_index(const scope *s, int64_t limit) {
    if (one_in(4))
        return integer(random_below(limit));
    cti_operand operands[] = {any_element(s->trip && one_in(2) ? s->trip : any_value(s, 1)),
                              number((double)limit)};
    return compute(CTI_REMAINDER, CT_INT64, operands, any_element(TYPE(CT_INT64, 1)), NULL);
}

static cti_ssa *any_condition(const scope *s) {
    return apply(CTI_LT, whole(any_index(s, 3)), number(PICK(1, 2)));
}

static cti_ssa *reduce_anything(const scope *s, cti_ssa *like) {
    cti_operand from = any_view(any_value(s, side * side), side * side);
    cti_axes axes = like->count == 1 ? 3 : PICK(1, 2);
    const int64_t shape[] = {axes & 1 ? 1 : side, axes & 2 ? 1 : side}, strides[] = {1, 1};
    return reduce_into(strided(like, 0, 2, shape, strides), PICK(CTI_REDUCE_SUM, CTI_REDUCE_MAX),
                       from, axes);
}

static cti_ssa *put_anything(const scope *s, cti_ssa *table, cti_ssa *old) {
    cti_ssa *values = any_value(s, 1);
    return put_at(table, any_element(any_index(s, table->count)),
                  any_element(values->dtype == table->dtype ? values : table), old);
}

static cti_ssa *reverse_into(const scope *s, cti_ssa *old) {
    static const cti_kernel kernel = {.op = "reverse_into", .run = write_reversed};
    static cti_op op = {
        .name = "reverse_into", .flags = CTI_NO_OUTPUT, .writes = CTI_SAVE(0), .kernel = &kernel};
    cti_operand operands[] = {any_view(old, side), any_view(any_value(s, side), side)};
    const cti_arg args[] = {CTI_TENSOR(NULL), CTI_TENSOR(NULL)};
    return cti_add_result(&graph, here, call(&op, args, 2, operands, 2), old, operands[0].layout,
                          old);
}

static cti_ssa *write_in_place(const scope *s, cti_ssa *old) {
    if (one_in(5))
        return put_anything(s, old, one_in(2) ? old : NULL);
    if (old->count > 1 && one_in(6))
        return reverse_into(s, old);
    int64_t count = one_in(2) ? old->count : one_in(2) && old->count > 1 ? side : 1;
    return compute_anything(s, any_view(old, count), old);
}

static bool same_type(const cti_ssa *a, const cti_ssa *b) {
    return a->dtype == b->dtype && a->count == b->count;
}

static cti_ssa *new_value_like(const scope *s, cti_ssa *like) {
    cti_ssa *other = any_value(s, 1);
    if (same_type(other, like) && one_in(2))
        return other;
    for (int i = 0; i < s->stack_count; i++) {
        cti_ssa *entry = s->stacks[i];
        if (!same_type(entry, like) || one_in(3))
            continue;
        while (entry->stack_depth > 0)
            entry = get(entry, s->trip && one_in(2) ? s->trip : any_index(s, 3));
        return entry;
    }
    if (like->count <= side && !cti_is_float(like->dtype) && one_in(3))
        return reduce_anything(s, like);
    return compute_anything(s, one_in(4) ? whole(like) : any_view(like, like->count), NULL);
}

static void assign(scope *s, int variable, cti_ssa *value) {
    if (variable < WRITTEN_INPUTS)
        value->home = routine.top->params.items[variable];
    s->variables[variable] = value;
}

static void add_stack(scope *s, cti_ssa *stack, cti_ssa *trip_count) {
    int at = s->stack_count < MOST_STACKS ? s->stack_count++ : (int)random_below(MOST_STACKS);
    s->stacks[at] = stack;
    s->trip_counts[at] = trip_count;
}

static void add_statements(scope *s, int count);

static void add_branch(scope *s) {
    cti_statement *branch = open_regions(CTI_DO_IF, any_condition(s));
    scope sides[2] = {*s, *s};
    add_statements(&sides[0], (int)random_below(5));
    here = branch->regions[1];
    add_statements(&sides[1], (int)random_below(3));
    here = here->parent;
    for (int i = 0; i < VARIABLES; i++) {
        cti_ssa *then = sides[0].variables[i], *otherwise = sides[1].variables[i];
        if (i >= INPUTS && then->count == 1 && one_in(4))
            otherwise = NULL;
        if ((s->writable >> i & 1) && (then != otherwise || one_in(4)))
            assign(s, i, merge(branch, then, otherwise));
    }
    if (sides[0].stack_count > 0)
        add_stack(s, merge(branch, sides[0].stacks[sides[0].stack_count - 1], NULL), NULL);
}

static cti_statement *open_any_loop(const scope *s) {
    if (one_in(3))
        return open_regions(CTI_DO_WHILE, one_in(2) ? boolean(true) : any_condition(s));
    cti_ssa *count = s->stack_count ? s->trip_counts[random_below(s->stack_count)] : NULL;
    cti_statement *loop = open_regions(CTI_DO_FOR, count ? count : any_index(s, 4));
    loop->reversed = one_in(2);
    return loop;
}

static void add_loop(scope *s) {
    cti_statement *loop = open_any_loop(s);
    scope body = *s;
    body.trip = trip_of(loop);
    for (int i = 0; i < VARIABLES; i++)
        body.writable &= ~((unsigned)one_in(4) << i);
    for (int i = 0; i < VARIABLES; i++)
        if (body.writable >> i & 1)
            assign(&body, i, carry(loop, s->variables[i]));
    add_statements(&body, (int)random_below(8));
    if (loop->kind == CTI_DO_WHILE) {
        cti_operand limit = whole(any_index(&body, 4));
        here->yields.items[0] = apply(CTI_LT, whole(body.trip), limit);
    }
    here = here->parent;
    for (int i = 0; i < VARIABLES; i++)
        if (body.writable >> i & 1)
            assign(s, i, carry_on(loop, body.variables[i]));
    for (int64_t left = random_below(3); left > 0; left--) {
        cti_ssa *entry =
            body.stack_count && one_in(2) ? body.stacks[body.stack_count - 1] : any_value(&body, 1);
        add_stack(s, collect(loop, entry), loop->results.items[0].value);
    }
}

static void add_statements(scope *s, int count) {
    static cti_effect effect = {.name = "digest", .run = digest};
    for (; count > 0; count--) {
        int variable = (int)random_below(VARIABLES);
        cti_ssa *old = s->variables[variable];
        if (here->depth < DEEPEST && one_in(7))
            (one_in(2) ? add_branch : add_loop)(s);
        else if (one_in(12))
            run_effect(&effect, whole(old));
        else if (s->writable >> variable & 1)
            assign(s, variable,
                   variable < WRITTEN_INPUTS || one_in(4) ? write_in_place(s, old)
                                                          : new_value_like(s, old));
    }
}

static void *random_elements(const cti_ssa *like) {
    char *elements = zeros_like(like);
    bool uniform = one_in(4);
    for (int64_t i = 0; i < like->count; i++)
        cti_store_float(elements + i * (int64_t)cti_itemsize(like->dtype), like->dtype,
                        uniform ? 1 : random_between(-9, 9));
    return elements;
}

static void make_routine(void) {
    begin_routine();
    side = PICK(2, 2, 3, 3, 3, 7, 7, 7, 7, 47);
    const int dtypes[] = {PICK(CT_INT64, CT_INT16), PICK(CT_INT64, CT_FLOAT32, CT_FLOAT16)};
    scope s = {.writable = ~0U};
    for (int i = 0; i < VARIABLES; i++) {
        int64_t count = i % 2 == 0 ? side * side : one_in(2) ? side : 1;
        cti_ssa *like = TYPE(dtypes[one_in(3)], count);
        s.variables[i] = i < INPUTS
                             ? input(like->dtype, count)
                             : cti_new_constant(&graph, like->dtype, count, random_elements(like));
    }
    add_statements(&s, 5 + (int)random_below(40));
    for (int i = 0; i < WRITTEN_INPUTS; i++)
        routine.finals.items[i] = s.variables[i]->home ? s.variables[i] : NULL;
    for (int64_t left = 1 + random_below(6); left > 0; left--)
        PUSH(routine.outputs,
             s.stack_count && one_in(6) ? s.stacks[random_below(s.stack_count)] : any_value(&s, 1));
}

static bool same_content(const cti_ssa *like, int depth, const void *actual, const void *expected) {
    if (depth > 0) {
        const cti_stack *stack = actual;
        const plain_stack *plain = expected;
        bool same = (stack ? (int)stack->count : 0) == plain->count;
        for (int i = 0; same && i < plain->count; i++)
            same = same_content(like, depth - 1, cti_stack_entry(stack, i), plain->items[i]);
        return same;
    }
    size_t size = cti_itemsize(like->dtype);
    for (size_t at = 0; at < cti_value_bytes(like); at += size) {
        const char *a = (const char *)actual + at, *b = (const char *)expected + at;
        if (memcmp(a, b, size) != 0 &&
            !(isnan(cti_load_float(a, like->dtype)) && isnan(cti_load_float(b, like->dtype))))
            return false;
    }
    return true;
}

static bool runs_as_interpreted(cti_executable *executable) {
    void *given[INPUTS], *inputs[INPUTS], *outputs[MOST_TENSORS] = {0};
    cti_ssa **params = routine.top->params.items, **results = routine.outputs.items;
    for (int i = 0; i < INPUTS; i++) {
        given[i] = random_elements(params[i]);
        inputs[i] = cti_pool_copy(&graph.pool, given[i], cti_value_bytes(params[i]));
    }
    for (int i = 0; i < routine.outputs.count; i++)
        outputs[i] = results[i]->stack_depth ? NULL : random_elements(results[i]);
    effects_digest = 0;
    assert_ok(interpret_routine(given));
    uint64_t expected_digest = effects_digest;
    effects_digest = 0;
    assert_ok(cti_execute(executable, inputs, outputs));
    bool same = effects_digest == expected_digest;
    for (int i = 0; i < INPUTS; i++) {
        const cti_ssa *final = routine.finals.items[i];
        same &= same_content(params[i], 0, inputs[i], final ? content_of(final) : given[i]);
    }
    for (int i = 0; i < routine.outputs.count; i++) {
        same &=
            same_content(results[i], results[i]->stack_depth, outputs[i], content_of(results[i]));
        cti_stack_unref(results[i]->stack_depth ? outputs[i] : NULL);
    }
    return same;
}

static void test_compiled_routines_match_the_interpreter(void **state) {
    (void)state;
    const char *wanted = getenv("COTAN_TEST_ROUTINES");
    for (long number = 0, count = wanted ? strtol(wanted, NULL, 10) : FEWER_IF_SLOW(1500);
         number < count; number++) {
        make_routine();
        for (int fuse = 0; fuse < 2; fuse++) {
            cti_executable *executable = compile(fuse);
            for (int run = 0; run < 2; run++) {
                if (runs_as_interpreted(executable))
                    continue;
                printf("%s\nbecame\n\n%s", text_of(&routine, CT_GRAPH_TEXT),
                       text_of(cti_executable_routine(executable), CT_GRAPH_TEXT));
                fail_msg("routine %ld gives other results when compiled", number);
            }
            cti_executable_free(executable);
        }
    }
    cti_pool_free(&graph.pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_compiled_routines_match_the_interpreter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
