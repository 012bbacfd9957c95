/* What the passes, the memory plan and the executor promise, on routines that are built by hand. */
#include "allocation_support.h"
#include "backend/cpu/scalar_maps.h"
#include "compiler/stack.h"
#include "compiler/steps.h"
#include "ir/verify.h"
#include "routine_support.h"
#include <cotan/graph.h>
#include <pthread.h>

#define MEMORY(...) ((void *[]){__VA_ARGS__})

static cti_executable *compiled;

static void compile_for(cti_ssa *output, bool fuse) {
    routine.outputs.count = 0;
    if (output)
        PUSH(routine.outputs, output);
    cti_executable_free(compiled);
    compiled = compile(fuse);
}

static int begin(void **state) {
    (void)state;
    begin_routine();
    return 0;
}

static int end(void **state) {
    (void)state;
    cti_executable_free(compiled);
    compiled = NULL;
    cti_pool_free(&graph.pool);
    return 0;
}

static const char *op_names(void) {
    return text_of(cti_executable_routine(compiled), CT_GRAPH_OP_NAMES);
}

static int top_statements(void) {
    int count = 0;
    for (cti_statement *each = cti_executable_routine(compiled)->top->first; each;
         each = each->next)
        count++;
    return count;
}

static int copies_of(const cti_ssa *like) {
    int count = 0;
    for (const cti_step *step = compiled->steps; step->work != CTI_WORK_END; step++)
        count += step->work == CTI_WORK_COPY && step->bytes == cti_value_bytes(like);
    return count;
}

static cti_ssa *add(cti_ssa *value, double amount) {
    return apply(CTI_ADD, whole(value), number(amount));
}

static cti_ssa *written_to(int input_number, cti_ssa *value) {
    value->home = routine.top->params.items[input_number];
    return routine.finals.items[input_number] = value;
}

static ct_status refuse(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)tensors, (void)count;
    return cti_fail(CT_ERROR_CHECK, "%s", effect->text);
}

static cti_effect refusal = {.name = "check", .text = "a \"b\"\n\\", .run = refuse};

/* ---- Passes ---- */

TEST(constants_identities_repeats_and_dead_code_go) {
    cti_ssa *x = input(CT_FLOAT64, 2), *one = add(number(-2).value, 3);
    cti_ssa *same = apply(CTI_MUL, whole(x), whole(one));
    apply(CTI_EXP, whole(x), whole(x));
    compile_for(apply(CTI_MUL, whole(add(x, 1)), whole(add(same, 1))), false);
    assert_string_equal(op_names(), "add\nother\n");
    double y[2];
    assert_ok(cti_execute(compiled, MEMORY((double[]){2, -5}), MEMORY(y)));
    assert_true(y[0] == 9 && y[1] == 16);
}

TEST(adding_zero_still_turns_minus_zero_into_zero) {
    compile_for(add(input(CT_FLOAT64, 1), 0), true);
    double y;
    assert_ok(cti_execute(compiled, MEMORY(&(double){-0.0}), MEMORY(&y)));
    assert_false(signbit(y));
}

TEST(a_flag_that_stays_true_takes_its_branches_away) {
    cti_ssa *x = input(CT_FLOAT64, 1), *trips = input(CT_INT64, 1);
    cti_statement *loop = open_regions(CTI_DO_FOR, trips);
    cti_ssa *flag = carry(loop, boolean(true)), *sum = carry(loop, x);
    cti_ssa *step = add(x, 1);
    cti_statement *branch = open_regions(CTI_DO_IF, flag);
    sum = merge(branch, apply(CTI_ADD, whole(sum), whole(step)), sum);
    carry_on(loop, merge(branch, boolean(true), boolean(false)));
    compile_for(carry_on(loop, sum), false);
    assert_string_equal(op_names(), "add\nwhile\nadd\n");
    double y;
    assert_ok(cti_execute(compiled, MEMORY(&(double){2}, &(int64_t){4}), MEMORY(&y)));
    assert_true(y == 14);
}

TEST(fusion_rounds_between_ops) {
    cti_ssa *x = input(CT_FLOAT16, 2);
    cti_ssa *y = apply(CTI_SUB, whole(add(x, 2048)), number(2048));
    cti_ssa *total = reduce_into(slice(TYPE(CT_FLOAT32, 1), 0, 1, 1), CTI_REDUCE_SUM, whole(y), 1);
    compile_for(total, false);
    assert_int_equal(top_statements(), 3);
    compile_for(total, true);
    assert_int_equal(top_statements(), 1);
    assert_int_equal(cti_executable_describe(compiled).arena_bytes, 0);
    float sum;
    const uint16_t halves[] = {0x3800, 0x4100}; /* 0.5 and 2.5, where float16 steps by 2 */
    assert_ok(cti_execute(compiled, MEMORY((void *)halves), MEMORY(&sum)));
    assert_true(sum == 2);
}

TEST(a_failure_names_its_op_and_comes_only_if_reached) {
    cti_ssa *divides = input(CT_BOOL, 1);
    cti_statement *branch = open_regions(CTI_DO_IF, divides);
    cti_ssa *quotient = apply(CTI_FLOOR_DIV, whole(integer(1)), whole(integer(0)));
    compile_for(merge(branch, quotient, integer(7)), true);
    int64_t y;
    assert_ok(cti_execute(compiled, MEMORY(&(bool){false}), MEMORY(&y)));
    assert_int_equal(y, 7);
    assert_int_equal(cti_execute(compiled, MEMORY(&(bool){true}), MEMORY(&y)), CT_ERROR_ARITHMETIC);
    assert_string_equal(ct_error(), "other: integer division by zero");
}

TEST(a_failed_effect_leaves_earlier_writes_done_and_later_ones_not) {
    cti_ssa *x = input(CT_FLOAT64, 1);
    cti_ssa *y = input(CT_FLOAT64, 1), *first = written_to(0, add(x, 1));
    written_to(1, add(y, 2));
    run_effect(&refusal, number(0));
    written_to(0, add(first, 10));
    written_to(1, copy_into(whole(y), number(20)));
    compile_for(NULL, true);
    double values[2] = {0};
    assert_int_equal(cti_execute(compiled, MEMORY(values, values + 1), NULL), CT_ERROR_CHECK);
    assert_true(values[0] == 1 && values[1] == 2);
}

/* ---- Memory ---- */

TEST(a_gated_update_copies_nothing) {
    cti_ssa *x = input(CT_FLOAT64, 100), *gate = input(CT_BOOL, 1);
    cti_statement *branch = open_regions(CTI_DO_IF, gate);
    written_to(0, merge(branch, written_to(0, add(x, 1)), x));
    compile_for(NULL, true);
    assert_int_equal(copies_of(x), 0);
    assert_int_equal(cti_executable_describe(compiled).arena_bytes, 0);
}

TEST(a_loop_writes_its_output_where_it_lies) {
    cti_ssa *x = input(CT_INT64, 100), *start = add(x, 1);
    cti_statement *loop = open_regions(CTI_DO_FOR, integer(100));
    cti_ssa *out = carry(loop, start);
    cti_operand trip = strided(trip_of(loop), 0, 0, NULL, NULL);
    cti_statement *branch = open_regions(CTI_DO_IF, apply(CTI_LT, whole(trip.value), number(50)));
    compile_for(carry_on(loop, merge(branch, put_at(out, trip, trip, NULL), out)), true);
    assert_int_equal(copies_of(x), 0);
    int64_t zeros[100] = {0}, y[100];
    assert_ok(cti_execute(compiled, MEMORY(zeros), MEMORY(y)));
    for (int i = 0; i < 100; i++)
        assert_int_equal(y[i], i < 50 ? i : 1);
}

TEST(a_write_to_one_column_reads_another_where_it_lies) {
    cti_ssa *x = input(CT_FLOAT64, 6);
    written_to(0, copy_into(slice(x, 0, 3, 2), slice(x, 1, 3, 2)));
    compile_for(NULL, true);
    assert_int_equal(cti_executable_describe(compiled).arena_bytes, 0);
    double values[] = {1, 2, 3, 4, 5, 6};
    assert_ok(cti_execute(compiled, MEMORY(values), NULL));
    assert_memory_equal(values, ((double[]){2, 2, 4, 4, 6, 6}), sizeof values);
}

TEST(the_arena_is_close_to_what_is_live) {
    for (int round = 0; round < 40; round++) {
        begin_routine();
        cti_ssa *live[12], *x = input(CT_FLOAT32, 1);
        for (int i = 0; i < CTI_COUNT(live); i++)
            live[i] = x;
        for (int i = 0; i < 200; i++) {
            cti_ssa **replaced = &live[random_below(CTI_COUNT(live))];
            cti_operand sources[] = {slice(*replaced, 0, 1, 1), number(1)};
            *replaced = compute(CTI_ADD, CT_FLOAT32, sources,
                                whole(TYPE(CT_FLOAT32, 1 + random_below(100000))), NULL);
        }
        for (int i = 0; i < CTI_COUNT(live); i++)
            x = apply(CTI_ADD, whole(x), slice(live[i], 0, 1, 1));
        compile_for(x, false);
        cti_executable_facts facts = cti_executable_describe(compiled);
        assert_in_range(facts.arena_bytes, facts.most_live_bytes, facts.most_live_bytes * 6 / 5);
    }
}

#ifdef COTAN_SANITIZE
enum { CHAIN = 5000 };
#else
enum { CHAIN = 100000 };
#endif

static void *compile_on_this_thread(void *unused) {
    (void)unused;
    return cti_executable_new(&routine, true);
}

TEST(long_chains_compile_on_a_small_stack_and_write_in_place) {
    cti_ssa *x = input(CT_INT64, CHAIN), *sum = input(CT_INT64, 1), *y = x;
    for (int i = 1; i < CHAIN; i++) {
        y = compute(CTI_ADD, CT_INT64, (cti_operand[]){slice(y, i - 1, 1, 1), number(1)},
                    slice(y, i, 1, 1), y);
        sum = add(sum, 2);
    }
    PUSH(routine.outputs, y);
    PUSH(routine.outputs, sum);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    assert_int_equal(pthread_create(&thread, &attributes, compile_on_this_thread, NULL), 0);
    pthread_join(thread, (void **)&compiled);
    pthread_attr_destroy(&attributes);
    assert_non_null(compiled);
    assert_int_equal(copies_of(x), 1);
    int64_t *values = cti_pool_alloc(&graph.pool, 2 * cti_value_bytes(x)), total;
    assert_ok(cti_execute(compiled, MEMORY(values, &(int64_t){2}), MEMORY(values + CHAIN, &total)));
    assert_int_equal(values[2 * CHAIN - 1], CHAIN - 1);
    assert_int_equal(total, 2 * CHAIN);
}

/* ---- Running ---- */

static cti_ssa *count_up(cti_ssa *start, cti_ssa *trips, cti_ssa **stack) {
    cti_statement *loop = open_regions(CTI_DO_FOR, trips);
    cti_ssa *next = add(carry(loop, start), 1);
    *stack = collect(loop, next);
    return carry_on(loop, next);
}

static int begin_with_host(void **state) {
    return use_host_allocator(state) || begin(state);
}

TEST(a_warm_loop_without_stacks_allocates_nothing) {
    cti_ssa *x = input(CT_FLOAT64, 1), *trips = input(CT_INT64, 1), *unused;
    compile_for(count_up(x, trips, &unused), true);
    double y;
    assert_ok(cti_execute(compiled, MEMORY(&(double){0}, &(int64_t){1}), MEMORY(&y)));
    host.count = 0;
    assert_ok(cti_execute(compiled, MEMORY(&(double){0}, &(int64_t){1000000}), MEMORY(&y)));
    assert_int_equal(host.count, 0);
    assert_true(y == 1e6);
}

static ct_status accept(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)effect, (void)tensors, (void)count;
    return CT_OK;
}

static double last_entry;

static void forget_entry(void) {
    last_entry = 0;
}

static ct_status compile_and_run(void) {
    void *stack = NULL;
    cti_executable *own = cti_executable_new(&routine, true);
    ct_status status = own ? cti_execute(own, MEMORY(&(double){0}), &stack) : ct_error_status();
    if (status == CT_OK)
        last_entry = *(double *)cti_stack_entry((void *)cti_stack_entry(stack, 2), 39);
    cti_stack_unref(stack);
    cti_executable_free(own);
    return status == CT_OK ? CT_OK : cti_name_error("compile");
}

static uint64_t entry_digest(void) {
    return (uint64_t)last_entry;
}

TEST(every_allocation_may_fail) {
    cti_ssa *x = input(CT_FLOAT64, 1), *inner;
    for (int i = 0; i < 300; i++) /* enough for each pool to grow */
        x = add(x, 1);
    cti_statement *loop = open_regions(CTI_DO_FOR, integer(3));
    cti_ssa *next = count_up(carry(loop, x), integer(40), &inner);
    cti_effect effect = {.name = "accept", .run = accept};
    run_effect(&effect, whole(next));
    PUSH(routine.outputs, collect(loop, inner));
    carry_on(loop, next);
    ct_scope_begin();
    fail_each_allocation((trial){forget_entry, compile_and_run, entry_digest, NULL, NULL});
    ct_scope_end();
    assert_true(last_entry == 420);
}

static bool stop_at_second_poll(void *polls) {
    return ++*(int *)polls == 2;
}

TEST(an_endless_loop_can_be_interrupted) {
    cti_ssa *x = input(CT_FLOAT64, 1);
    cti_statement *loop = open_regions(CTI_DO_WHILE, boolean(true));
    here->yields.items[0] = boolean(true);
    compile_for(carry_on(loop, add(carry(loop, x), 1)), true);
    assert_true(cti_executable_describe(compiled).may_take_long);
    int polls = 0;
    ct_set_interrupt(stop_at_second_poll, &polls);
    ct_status status = cti_execute(compiled, MEMORY(&(double){0}), MEMORY(&(double){0}));
    ct_set_interrupt(NULL, NULL);
    assert_int_equal(status, CT_ERROR_INTERRUPTED);
    assert_int_equal(polls, 2);
}

static ct_status run_again_below_three(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)effect;
    double *x = cti_data(tensors[count - 1]);
    return *x < 3 ? cti_execute(compiled, MEMORY(x), MEMORY(&(double){0})) : CT_OK;
}

TEST(an_effect_may_run_its_own_executable) {
    cti_ssa *x = input(CT_FLOAT64, 1), *next = add(x, 1);
    cti_effect effect = {.name = "again", .run = run_again_below_three};
    run_effect(&effect, whole(next));
    compile_for(apply(CTI_ADD, whole(x), whole(next)), false);
    double y;
    assert_ok(cti_execute(compiled, MEMORY(&(double){0}), MEMORY(&y)));
    assert_true(y == 1);
}

TEST(scalar_maps_give_the_bits_of_vector_ones) {
    const double numbers[] = {0, -0.0, 1, -3, 0.1, 1e-40, 3e38, 0x1p62, -0x1p63, INFINITY, NAN};
    const ct_dtype dtypes[] = {CT_FLOAT32, CT_FLOAT64, CT_INT64, CT_BOOL};
    int compared = 0;
    assert_non_null(ct_get_isa());
    for (int pair = 0; pair < CTI_COUNT(numbers) * CTI_COUNT(numbers) * CTI_COUNT(dtypes); pair++) {
        ct_dtype dtype = dtypes[pair % CTI_COUNT(dtypes)];
        int first = pair / CTI_COUNT(dtypes);
        double a[1], b[1];
        cti_store_float(a, dtype, numbers[first % CTI_COUNT(numbers)]);
        cti_store_float(b, dtype, numbers[first / CTI_COUNT(numbers)]);
        for (cti_opcode opcode = CTI_CAST; opcode < CTI_WHERE; opcode++) {
            ct_dtype other = dtype == CT_FLOAT64 ? CT_FLOAT32 : CT_FLOAT64;
            ct_dtype to = opcode == CTI_CAST ? other : cti_is_comparison(opcode) ? CT_BOOL : dtype;
            cti_map_fn *map =
                opcode == CTI_CAST ? cti_find_conversion(dtype, to) : cti_find_map(opcode, dtype);
            if (!map || cti_map_for_one(map) == map)
                continue;
            double expected[1] = {0}, actual[1] = {0};
            map(expected, a, b, a, 1, 0);
            cti_map_for_one(map)(actual, a, b, a, 1, 0);
            if (!isnan(cti_load_float(expected, to)) || !isnan(cti_load_float(actual, to)))
                assert_memory_equal(actual, expected, sizeof actual);
            compared++;
        }
    }
    assert_true(compared > 4000);
}

/* ---- The verifier and the text ---- */

static void assert_invalid(const char *reason) {
    assert_int_equal(cti_verify(&routine, "a test"), CT_ERROR_COMPILE);
    if (!strstr(ct_error(), reason) || !strstr(ct_error(), "invalid graph after a test: "))
        fail_msg("%s", ct_error());
    begin_routine();
}

TEST(the_verifier_finds_broken_rules) {
    cti_ssa *x = input(CT_FLOAT64, 4);
    apply(CTI_NEG, slice(x, 2, 2, 2), number(0));
    assert_invalid("reaches outside");

    x = input(CT_FLOAT64, 4);
    open_regions(CTI_DO_IF, boolean(true));
    PUSH(routine.outputs, add(x, 1));
    assert_invalid("outside its region");

    x = input(CT_FLOAT64, 4);
    merge(open_regions(CTI_DO_IF, boolean(true)), x, integer(0));
    assert_invalid("of another type");

    x = input(CT_FLOAT64, 4);
    apply(CTI_ADD, whole(x), slice(x, 0, 3, 1));
    assert_invalid("does not broadcast");

    cti_ssa *y = add(input(CT_FLOAT64, 4), 1);
    ((cti_instruction *)y->maker->loop->instructions)[1].dtype = CT_INT64;
    assert_invalid("reads the wrong type");

    y = add(input(CT_FLOAT64, 4), 1);
    y->maker->operands.items[0].value = y;
    assert_invalid("before it is made");
}

TEST(a_routine_reads_as_text_and_draws) {
    cti_ssa *x = input(CT_FLOAT32, 4), *gate = input(CT_BOOL, 1);
    cti_statement *branch = open_regions(CTI_DO_IF, gate);
    run_effect(&refusal, slice(x, 1, 2, 2));
    compile_for(merge(branch, add(x, 0.5), x), true);
    const cti_routine *optimized = cti_executable_routine(compiled);
    assert_string_equal(text_of(optimized, CT_GRAPH_TEXT),
                        "input %1: float32 x 4\n"
                        "input %2: bool x 1\n"
                        "%3: float32 x 4 = if %2:\n"
                        "    check(\"a \\\"b\\\"\\n\\\\\", %1[2 by 2 at 1])\n"
                        "    %4: float32 x 4 = add over [4]:\n"
                        "        t0 = float32(%1[4])\n"
                        "        t1 = float32(0.5)\n"
                        "        t2 = add(t0, t1)\n"
                        "        %4[4] = t2\n"
                        "    yield %4\n"
                        "else:\n"
                        "    yield %1\n"
                        "return %3\n");
    assert_string_equal(op_names(), "if\ncheck\nadd\n");
    const char *drawing = text_of(optimized, CT_GRAPH_DOT);
    assert_non_null(strstr(drawing, "n6 [shape=box, label=\"check\\na \\\"b\\\"\\\\n\\\\\"];\n"));
    assert_non_null(strstr(drawing, "n2 -> n3 [label=\"bool x 1\"];\n"));
}

#define PLAIN(name) cmocka_unit_test_setup_teardown(name, begin, end)
#define HOSTED(name) cmocka_unit_test_setup_teardown(name, begin_with_host, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(constants_identities_repeats_and_dead_code_go),
        PLAIN(adding_zero_still_turns_minus_zero_into_zero),
        PLAIN(a_flag_that_stays_true_takes_its_branches_away),
        PLAIN(fusion_rounds_between_ops),
        PLAIN(a_failure_names_its_op_and_comes_only_if_reached),
        PLAIN(a_failed_effect_leaves_earlier_writes_done_and_later_ones_not),
        PLAIN(a_gated_update_copies_nothing),
        PLAIN(a_loop_writes_its_output_where_it_lies),
        PLAIN(a_write_to_one_column_reads_another_where_it_lies),
        PLAIN(the_arena_is_close_to_what_is_live),
        PLAIN(long_chains_compile_on_a_small_stack_and_write_in_place),
        PLAIN(an_endless_loop_can_be_interrupted),
        PLAIN(an_effect_may_run_its_own_executable),
        PLAIN(scalar_maps_give_the_bits_of_vector_ones),
        PLAIN(the_verifier_finds_broken_rules),
        PLAIN(a_routine_reads_as_text_and_draws),
        HOSTED(a_warm_loop_without_stacks_allocates_nothing),
        HOSTED(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, report_failures);
}
