/* Compiled functions, from C. */
#include "graph_support.h"
#include "network_support.h"
#include <pthread.h>

static ct_tensor *derivative(ct_tensor *y, ct_tensor *x) {
    ct_backward_options options;
    ct_backward_options_init(&options, sizeof options);
    options.create_graph = true;
    assert_ok(ct_autograd_grad(&y, 1, &x, 1, &y, &options));
    return y;
}

FUNCTION(scaled) {
    return made(outputs[0] = ct_mul(args[0], context));
}

TEST(test_a_new_layout_traces_again_and_new_values_do_not) {
    ct_tensor *scale = FLOATS(2), *data = FLOATS(1, 2, 3, 4);
    ct_compiled *f = ct_compile(scaled, scale, 1, 1, NULL);
    assert_values(CALL(f, ct_narrow(data, 0, 0, 2)), 2, 4);
    assert_ok(ct_fill_(scale, 3));
    assert_values(CALL(f, ct_narrow(data, 0, 2, 2)), 9, 12);
    assert_int_equal(ct_compiled_trace_count(f), 1);
    assert_values(CALL(f, ct_slice(data, 0, 0, 4, 2)), 3, 9);
    assert_values(CALL(f, INTEGERS(1, 2)), 3, 6);
    assert_values(CALL(f, scale), 9);
    assert_values(CALL(f, FLOATS(5)), 15);
    assert_int_equal(ct_compiled_trace_count(f), 5);
    ct_compiled_reset(f);
    assert_values(CALL(f, FLOATS(5)), 15);
    assert_int_equal(ct_compiled_trace_count(f), 6);
    ct_compiled_free(f);
}

TEST(test_two_calls_before_one_backward) {
    ct_tensor *w = leaf(FLOATS(3));
    ct_compiled *f = ct_compile(scaled, w, 1, 1, NULL);
    ct_tensor *loss = ct_add(CALL(f, FLOATS(1)), ct_mul(CALL(f, FLOATS(2)), ct_scalar(2)));
    ct_compiled_free(f);
    assert_ok(ct_backward(loss));
    assert_grad(w, 5);
}

FUNCTION(features_and_score) {
    outputs[0] = ct_mul(args[0], ct_scalar(2));
    ct_retain_grad(outputs[0]);
    outputs[2] = total(ct_exp(args[0]));
    return made(outputs[1] = total(ct_mul(outputs[0], outputs[0])));
}

TEST(test_an_output_gets_the_gradient_of_those_that_follow_from_it) {
    ct_compiled *f = ct_compile(features_and_score, NULL, 1, 3, NULL);
    ct_tensor *x = leaf(DOUBLES(1, 2)), *y[3];
    assert_ok(ct_compiled_call(f, &x, y));
    assert_values(derivative(y[1], y[0]), 4, 8);
    assert_values(derivative(total(derivative(y[1], y[0])), x), 4, 4);
    assert_ok(ct_backward(ct_add(y[1], total(y[0]))));
    assert_grad(y[0], 5, 9);
    assert_grad(x, 10, 18);
    ct_compiled_free(f);
}

TEST(test_a_pass_frees_only_what_it_went_through) {
    ct_compiled *f = ct_compile(features_and_score, NULL, 1, 3, NULL);
    ct_tensor *x = leaf(DOUBLES(0, 1)), *y[3];
    assert_ok(ct_compiled_call(f, &x, y));
    assert_ok(ct_backward(y[1]));
    assert_ok(ct_backward(y[2]));
    assert_grad(x, 1, 8 + exp(1));
    assert_fails(ct_backward(y[1]), CT_ERROR_STATE, "backward of compiled: trying to backward");
    ct_compiled_free(f);
}

FUNCTION(views) {
    outputs[0] = ct_select(args[0], 0, 1);
    outputs[1] = ct_neg(args[0]);
    return made(outputs[2] = ct_select(outputs[1], 0, 0));
}

TEST(test_a_write_to_a_view_among_the_outputs_reaches_its_base) {
    ct_compiled *f = ct_compile(views, NULL, 1, 3, NULL);
    ct_tensor *x = leaf(DOUBLES(1, 2)), *base = ct_clone(x), *y[3];
    assert_ok(ct_compiled_call(f, &base, y));
    assert_ok(ct_mul_(y[0], ct_scalar(3)));
    assert_ok(ct_mul_(y[2], ct_scalar(5)));
    assert_values(derivative(total(base), x), 1, 3);
    assert_values(derivative(total(y[1]), x), -5, -1);
    ct_compiled_free(f);
}

FUNCTION(root) {
    return made(outputs[0] = ct_sqrt(args[0]));
}

FUNCTION(same) {
    return made(outputs[0] = ct_retain(args[0]));
}

FUNCTION(root_if_positive) {
    return ct_cond(ct_gt(args[0], ct_scalar(0)), root, same, NULL, args, outputs, 1);
}

TEST(test_the_branch_not_taken_leaks_no_nan) {
    ct_compiled *f = ct_compile(root_if_positive, NULL, 1, 1, NULL);
    ct_tensor *x = leaf(DOUBLES(-1)), *y = leaf(DOUBLES(4));
    assert_values(derivative(CALL(f, x), x), 1);
    assert_values(derivative(derivative(CALL(f, y), y), y), -1.0 / 32);
    assert_int_equal(ct_compiled_trace_count(f), 1);
    ct_compiled_free(f);
}

FUNCTION(is_small) {
    return made(outputs[0] = ct_lt(args[0], ct_scalar(10)));
}

FUNCTION(squared) {
    return made(outputs[0] = ct_mul(args[0], args[0]));
}

FUNCTION(square_until_large) {
    return ct_while(is_small, squared, NULL, args, 1, outputs);
}

TEST(test_loop_derivatives) {
    ct_compiled *f = ct_compile(square_until_large, NULL, 1, 1, NULL);
    ct_tensor *x = leaf(DOUBLES(2)), *y = CALL(f, x), *slope = derivative(y, x);
    assert_values(y, 16);
    assert_values(slope, 32);
    assert_values(derivative(slope, x), 48);
    assert_values(derivative(derivative(slope, x), x), 48);
    x = leaf(DOUBLES(20));
    assert_values(derivative(CALL(f, x), x), 1);
    assert_int_equal(ct_compiled_trace_count(f), 1);
    char text[256];
    assert_in_range(ct_compiled_graph(f, &x, CT_GRAPH_OP_NAMES, text, sizeof text), 1,
                    sizeof text - 1);
    assert_true(strstr(text, "while\n") && strstr(text, "mul\n"));
    ct_compiled_free(f);
}

static ct_status step(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)args;
    (void)outputs;
    return network_step(context);
}

TEST(test_a_compiled_step_trains_as_an_eager_one_does) {
    for (ct_optimizer_kind kind = CT_SGD; kind <= CT_ADAMAX; kind++) {
        network eager = network_new(kind, 4, 8), graph = network_new(kind, 4, 8);
        ct_compile_options options;
        ct_compile_options_init(&options, sizeof options);
        options.decompose = kind == CT_SGD;
        options.fuse = kind != CT_ADAM;
        ct_compiled *f = ct_compile(step, &graph, 0, 0, &options);
        for (int i = 1; i <= 5; i++) {
            assert_ok(ct_optimizer_set_lr(eager.optimizer, 0, 0.01 / i));
            assert_ok(ct_optimizer_set_lr(graph.optimizer, 0, 0.01 / i));
            assert_ok(network_step(&eager));
            assert_ok(ct_compiled_call(f, NULL, NULL));
        }
        for (int i = 0; i < PARAM_COUNT; i++) {
            ct_tensor *grads[] = {ct_tensor_grad(eager.params[i]), ct_tensor_grad(graph.params[i])};
            assert_near(
                ct_item(ct_amax(ct_abs(ct_sub(eager.params[i], graph.params[i])), NULL, 0, false)),
                0, 1e-5);
            assert_near(ct_item(ct_amax(ct_abs(ct_sub(grads[0], grads[1])), NULL, 0, false)), 0,
                        1e-5);
        }
        assert_true(ct_item(total(ct_abs(graph.params[WEIGHT]))) > 0);
        assert_int_equal(ct_compiled_trace_count(f), 1);
        ct_compiled_free(f);
        network_free(&eager);
        network_free(&graph);
    }
}

typedef struct experts {
    ct_tensor *weights[2];
    ct_optimizer *optimizer;
} experts;

FUNCTION(first_expert) {
    return made(outputs[0] = ct_mul(args[0], ((experts *)context)->weights[0]));
}

FUNCTION(second_expert) {
    return made(outputs[0] = ct_mul(args[0], ((experts *)context)->weights[1]));
}

FUNCTION(train_one_expert) {
    ct_optimizer *optimizer = ((experts *)context)->optimizer;
    bool works = ct_optimizer_zero_grad(optimizer) == CT_OK &&
                 ct_cond(ct_gt(args[0], ct_scalar(0)), first_expert, second_expert, context, args,
                         outputs, 1) == CT_OK &&
                 ct_backward(outputs[0]) == CT_OK && ct_optimizer_step(optimizer) == CT_OK;
    return works ? CT_OK : ct_error_status();
}

TEST(test_a_parameter_of_the_branch_not_taken_does_not_move) {
    experts e = {{leaf(DOUBLES(1)), leaf(DOUBLES(1))}, NULL};
    e.optimizer = ct_optimizer_new(CT_ADAMW, e.weights, 2, NULL);
    ct_compiled *f = ct_compile(train_one_expert, &e, 1, 1, NULL);
    ct_tensor *loss = CALL(f, DOUBLES(2));
    double step_size = 0.001 * 2 / (2 + 1e-8), decayed = 1 - 0.001 * 0.01;
    assert_values(e.weights[0], decayed - step_size);
    assert_values(e.weights[1], 1);
    assert_true(ct_is_none(ct_tensor_grad(e.weights[1])));
    assert_fails(ct_backward(loss), CT_ERROR_STATE, "backward of compiled: trying to backward");
    CALL(f, DOUBLES(-2));
    assert_values(e.weights[0], decayed - step_size);
    assert_values(e.weights[1], decayed + step_size);
    assert_true(ct_is_none(ct_tensor_grad(e.weights[0])));
    assert_grad(e.weights[1], -2);
    ct_compiled_free(f);
    ct_optimizer_free(e.optimizer);
}

FUNCTION(update) {
    return ct_optimizer_step(context);
}

TEST(test_parameters_that_share_memory_both_move_it) {
    ct_tensor *a = leaf(FLOATS(1)), *b = leaf(ct_detach(a));
    ct_optimizer *optimizer = ct_optimizer_new(CT_SGD, TENSORS(a, b), NULL);
    assert_ok(ct_tensor_set_grad(a, FLOATS(100)));
    assert_ok(ct_tensor_set_grad(b, FLOATS(200)));
    ct_compiled *f = ct_compile(update, optimizer, 0, 0, NULL);
    assert_ok(ct_compiled_call(f, NULL, NULL));
    assert_values(a, 0.7);
    ct_compiled_free(f);
    ct_optimizer_free(optimizer);
}

FUNCTION(is_unfinished) {
    return made(outputs[0] = ct_gt(args[0], ct_scalar(0)));
}

FUNCTION(descend_once) {
    const experts *e = context;
    bool works = ct_optimizer_zero_grad(e->optimizer) == CT_OK &&
                 ct_backward(ct_square(e->weights[0])) == CT_OK &&
                 ct_optimizer_step(e->optimizer) == CT_OK;
    return made(outputs[0] = works ? ct_sub(args[0], ct_scalar(1)) : NULL);
}

FUNCTION(descend) {
    return ct_while(is_unfinished, descend_once, context, args, 1, outputs);
}

TEST(test_training_inside_a_loop) {
    experts e = {{leaf(DOUBLES(8))}, NULL};
    e.optimizer = ct_optimizer_new(CT_SGD, e.weights, 1, NULL);
    assert_ok(ct_optimizer_set_lr(e.optimizer, 0, 0.25));
    ct_compiled *f = ct_compile(descend, &e, 1, 1, NULL);
    CALL(f, DOUBLES(0));
    assert_true(ct_is_none(ct_tensor_grad(e.weights[0])));
    CALL(f, DOUBLES(3));
    assert_values(e.weights[0], 1);
    assert_grad(e.weights[0], 4);
    CALL(f, DOUBLES(0));
    assert_grad(e.weights[0], 4);
    ct_compiled_free(f);
    ct_optimizer_free(e.optimizer);
}

FUNCTION(accumulate) {
    return made(ct_backward(outputs[0] = total(ct_mul(args[0], args[0]))) == CT_OK ? outputs[0]
                                                                                   : NULL);
}

TEST(test_an_argument_collects_its_gradient) {
    ct_compiled *f = ct_compile(accumulate, NULL, 1, 1, NULL);
    ct_tensor *x = leaf(FLOATS(1, 2));
    CALL(f, x);
    ct_tensor *first = ct_tensor_grad(x);
    CALL(f, x);
    CALL(f, x);
    assert_values(first, 6, 12);
    ct_tensor *y, *result = ct_exp(x);
    assert_fails(ct_compiled_call(f, &result, &y), CT_ERROR_COMPILE,
                 "backward: the pass would go on");
    ct_compiled_free(f);
}

FUNCTION(write_then_read) {
    return made(outputs[0] = ct_add_(args[0], ct_scalar(10)) == CT_OK ? ct_clone(args[1]) : NULL);
}

TEST(test_aliasing_that_changes) {
    ct_compiled *f = ct_compile(write_then_read, NULL, 2, 1, NULL);
    ct_tensor *a = FLOATS(0, 0), *u = FLOATS(0, 0, 0);
    assert_values(CALL(f, a, FLOATS(0, 0)), 0, 0);
    assert_values(CALL(f, ct_narrow(u, 0, 0, 2), ct_narrow(u, 0, 1, 2)), 10, 0);
    assert_values(u, 10, 10, 0);
    assert_values(CALL(f, a, a), 20, 20);
    ct_compiled_free(f);
}

FUNCTION(add_in_place) {
    return made(outputs[0] =
                    ct_add_(args[0], ct_square(context)) == CT_OK ? ct_retain(args[0]) : NULL);
}

TEST(test_a_write_gives_an_argument_a_history) {
    ct_tensor *w = leaf(FLOATS(3)), *base = FLOATS(1, 2), *x = ct_narrow(base, 0, 1, 1);
    ct_compiled *f = ct_compile(add_in_place, w, 1, 1, NULL);
    assert_ptr_equal(CALL(f, x), x);
    assert_values(base, 1, 11);
    assert_ok(ct_backward(total(ct_mul(base, FLOATS(5, 7)))));
    assert_grad(w, 42);
    ct_compiled_free(f);
}

FUNCTION(write_then_peek) {
    return ct_add_(context, ct_scalar(ct_item(args[0]) > 0 ? 1 : 2)); /* it misses the failure */
}

FUNCTION(select_by_data) {
    return made(outputs[0] = ct_nonzero(args[0]));
}

FUNCTION(leak) {
    return made(*(ct_tensor **)context = ct_keep(ct_exp(args[0])));
}

FUNCTION(write_a_possible_alias) {
    return root_if_positive(NULL, args, outputs) == CT_OK ? ct_zero_(outputs[0])
                                                          : ct_error_status();
}

TEST(test_refusals_change_nothing) {
    ct_tensor *counter = FLOATS(0), *x = FLOATS(1), *y = x;
    ct_compiled *f[] = {ct_compile(write_then_peek, counter, 1, 0, NULL),
                        ct_compile(select_by_data, NULL, 1, 1, NULL),
                        ct_compile(write_a_possible_alias, NULL, 1, 1, NULL),
                        ct_compile(leak, (void *)&y, 1, 0, NULL)};
    assert_fails(ct_compiled_call(f[0], &x, NULL), CT_ERROR_COMPILE,
                 "item: a tensor's values are not known");
    assert_values(counter, 0);
    assert_fails(ct_compiled_call(f[1], &x, &y), CT_ERROR_COMPILE, "nonzero: ");
    assert_null(y);
    assert_fails(ct_compiled_call(f[2], &x, &y), CT_ERROR_COMPILE, "a tensor was written in place");
    assert_ok(ct_compiled_call(f[3], &x, NULL));
    assert_no_result(ct_neg(y), CT_ERROR_COMPILE, "neg: this tensor was made while");
    assert_fails(ct_copy_(x, y), CT_ERROR_COMPILE, "copy_: this tensor was made while");
    ct_release(y);
    assert_false(ct_is_tracing());
    for (int i = 0; i < COUNT(f); i++)
        ct_compiled_free(f[i]);
}

static char printed[256];

static ct_status collect(void *context, const char *line, size_t length) {
    (void)context;
    strncat(printed, line, length < sizeof printed - strlen(printed) ? length : 0);
    return CT_OK;
}

FUNCTION(check_and_print) {
    bool works = ct_print("in", NULL, 0) == CT_OK &&
                 ct_check(ct_ne(args[0], ct_scalar(0)), "it is 0") == CT_OK &&
                 root_if_positive(NULL, args, outputs) == CT_OK &&
                 ct_print("{}", outputs, 1) == CT_OK;
    return works ? CT_OK : ct_error_status();
}

TEST(test_effects_happen_at_each_call_as_in_eager_mode) {
    ct_set_print_sink(collect, NULL);
    ct_compiled *f = ct_compile(check_and_print, NULL, 1, 1, NULL);
    ct_tensor *zero = leaf(FLOATS(0)), *y;
    CALL(f, leaf(FLOATS(4)));
    CALL(f, leaf(FLOATS(-4)));
    assert_fails(ct_compiled_call(f, &zero, &y), CT_ERROR_CHECK, "it is 0");
    assert_string_equal(
        printed, "in\ntensor([2.], grad_fn=<sqrt>)\nin\ntensor([-4.], requires_grad=True)\nin\n");
    ct_set_print_sink(NULL, NULL);
    ct_compiled_free(f);
}

static bool third_time(void *calls) {
    return ++*(int *)calls == 3;
}

FUNCTION(stand_still) {
    return ct_while(is_small, same, NULL, args, 1, outputs);
}

TEST(test_an_endless_loop_can_be_interrupted) {
    int calls = 0;
    ct_set_interrupt(third_time, &calls);
    ct_compiled *f = ct_compile(square_until_large, NULL, 1, 1, NULL);
    ct_tensor *one = FLOATS(1), *y;
    assert_int_equal(ct_compiled_call(f, &one, &y), CT_ERROR_INTERRUPTED);
    ct_compiled *unchanging = ct_compile(stand_still, NULL, 1, 1, NULL);
    calls = 0;
    assert_int_equal(ct_compiled_call(unchanging, &one, &y), CT_ERROR_INTERRUPTED);
    ct_compiled_free(unchanging);
    ct_set_interrupt(NULL, NULL);
    assert_values(CALL(f, FLOATS(3)), 81);
    ct_compiled_free(f);
}

static void *differentiate_often(void *f) {
    bool is_right = true;
    for (int i = 0; i < 200 && is_right; i++) {
        ct_scope_begin();
        ct_tensor *x = ct_full(CT_FLOAT64, 0, NULL, 2 + i % 2), *y;
        is_right = ct_set_requires_grad(x, true) == CT_OK && ct_compiled_call(f, &x, &y) == CT_OK &&
                   ct_backward(y) == CT_OK && ct_item(ct_tensor_grad(x)) == (i % 2 ? 108 : 32);
        ct_scope_end();
    }
    return is_right ? f : NULL;
}

TEST(test_threads_share_a_compiled_function) {
    ct_compiled *f = ct_compile(square_until_large, NULL, 1, 1, NULL);
    pthread_t threads[3];
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, differentiate_often, f), 0);
    for (int i = 0; i < COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    ct_compiled_free(f);
}

FUNCTION(store_only_the_first) {
    outputs[0] = ct_neg(args[0]);
    return CT_OK;
}

FUNCTION(store_a_failure) {
    outputs[0] = ct_neg(args[0]);
    outputs[1] = ct_view(args[0], SHAPE(5));
    return CT_OK;
}

static void check_every_caller(ct_function *function, ct_status status, const char *words) {
    ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(1)), *outputs[2], *grad;
    ct_compiled *compiled = ct_compile(function, NULL, 1, 2, NULL);
    for (int caller = 0; caller < 4; caller++) {
        ct_set_error(CT_ERROR_CALLBACK, "stale");
        assert_int_equal(caller == 0   ? ct_compiled_call(compiled, &x, outputs)
                         : caller == 1 ? ct_cond(x, function, function, NULL, &x, outputs, 2)
                         : caller == 2
                             ? ct_checkpoint(function, NULL, NULL, &x, 1, outputs, 2)
                             : ct_value_and_grad(function, NULL, &x, 1, outputs, 2, &grad, NULL),
                         status);
        assert_non_null(strstr(ct_error(), words));
        assert_true(!outputs[0] && !outputs[1]);
    }
    ct_compiled_free(compiled);
}

TEST(test_an_output_that_is_not_stored_is_named) {
    check_every_caller(store_only_the_first, CT_ERROR_VALUE, "stored no tensor in output 1");
    check_every_caller(store_a_failure, CT_ERROR_SHAPE, "view: ");
}

FUNCTION(fail_with_another_status) {
    return ct_view(args[0], SHAPE(7, 7)) ? CT_OK : CT_ERROR_CALLBACK;
}

TEST(test_another_status_keeps_the_cause) {
    check_every_caller(fail_with_another_status, CT_ERROR_CALLBACK, "latest error was: view: ");
}

static ct_tensor *sum_of_squares(ct_tensor *x) {
    ct_scope_begin();
    return ct_scope_return(total(ct_square(x)));
}

FUNCTION(keep_the_output) {
    outputs[0] = ct_keep(sum_of_squares(args[0]));
    return outputs[0] ? CT_OK : ct_error_status();
}

/* The end of the test checks for leaks. */
TEST(test_the_callers_scope_gets_an_output_that_was_kept) {
    ct_tensor *x = leaf(FLOATS(1, 2)), *value, *slope;
    assert_values(sum_of_squares(x), 5);
    assert_ok(ct_value_and_grad(keep_the_output, NULL, &x, 1, &value, 1, &slope, NULL));
    assert_values(slope, 2, 4);
    assert_ok(ct_checkpoint(keep_the_output, NULL, NULL, &x, 1, &value, 1));
    assert_values(value, 5);
}

FUNCTION(next_pair) {
    outputs[0] = ct_add(args[0], args[1]);
    outputs[1] = ct_retain(args[0]);
    return outputs[0] ? CT_OK : ct_error_status();
}

FUNCTION(three_pairs_on) {
    ct_status status = ct_compiled_call(context, args, outputs);
    for (int i = 0; i < 2 && status == CT_OK; i++)
        status = ct_compiled_call(context, outputs, outputs);
    return status;
}

TEST(test_a_nested_call_may_overwrite_its_arguments) {
    ct_compiled *inner = ct_compile(next_pair, NULL, 2, 2, NULL);
    ct_compiled *outer = ct_compile(three_pairs_on, inner, 2, 2, NULL);
    ct_tensor *pair[] = {FLOATS(1), FLOATS(1)};
    assert_ok(ct_compiled_call(outer, pair, pair));
    assert_values(pair[0], 5);
    assert_values(pair[1], 3);
    ct_compiled_free(outer);
    ct_compiled_free(inner);
}

FUNCTION(wrap_a_local) {
    float factor = 2;
    outputs[0] = ct_mul(args[0], ct_tensor_wrap(&factor, CT_FLOAT32, 0, NULL, NULL));
    return outputs[0] ? CT_OK : ct_error_status();
}

TEST(test_a_graph_cannot_hold_memory_that_is_only_lent) {
    ct_compiled *compiled = ct_compile(wrap_a_local, NULL, 1, 1, NULL);
    ct_tensor *x = FLOATS(1);
    assert_fails(ct_compiled_call(compiled, &x, &x), CT_ERROR_COMPILE, "tensor_wrap: ");
    ct_compiled_free(compiled);
}

FUNCTION(read_the_optimizer) {
    void **both = (void **)context;
    ct_tensor *average = ct_optimizer_get_state(both[0], both[1], "exp_avg");
    outputs[0] = ct_mul(average, ct_scalar(ct_optimizer_get_lr(both[0], 0)));
    return outputs[0] ? CT_OK : ct_error_status();
}

TEST(test_what_a_function_reads_of_an_optimizer_stays_current) {
    ct_tensor *w = leaf(DOUBLES(1)), *result;
    ct_optimizer *optimizer = ct_optimizer_new(CT_ADAM, &w, 1, NULL);
    void *both[] = {optimizer, w};
    ct_compiled *compiled = ct_compile(read_the_optimizer, (void *)both, 0, 1, NULL);
    assert_fails(ct_compiled_call(compiled, NULL, &result), CT_ERROR_COMPILE,
                 "optimizer_get_state: ");
    for (int i = 0; i < 4; i++) {
        static const double expected[] = {0, 0, 2, 6};
        assert_ok(i % 2 ? ct_optimizer_set_lr(optimizer, 0, i)
                        : ct_optimizer_set_state(optimizer, w, "exp_avg", DOUBLES(i)));
        assert_ok(ct_compiled_call(compiled, NULL, &result));
        assert_values(result, expected[i]);
    }
    assert_ok(ct_optimizer_set_lr(optimizer, 0, 3));
    assert_ok(ct_compiled_call(compiled, NULL, &result));
    assert_int_equal(ct_compiled_trace_count(compiled), 4);
    ct_compiled_free(compiled);
    ct_optimizer_free(optimizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_a_new_layout_traces_again_and_new_values_do_not),
        SCOPED(test_two_calls_before_one_backward),
        SCOPED(test_the_branch_not_taken_leaks_no_nan),
        SCOPED(test_an_output_gets_the_gradient_of_those_that_follow_from_it),
        SCOPED(test_a_pass_frees_only_what_it_went_through),
        SCOPED(test_a_write_to_a_view_among_the_outputs_reaches_its_base),
        SCOPED(test_loop_derivatives),
        SCOPED(test_parameters_that_share_memory_both_move_it),
        SCOPED(test_a_compiled_step_trains_as_an_eager_one_does),
        SCOPED(test_a_parameter_of_the_branch_not_taken_does_not_move),
        SCOPED(test_training_inside_a_loop),
        SCOPED(test_an_argument_collects_its_gradient),
        SCOPED(test_aliasing_that_changes),
        SCOPED(test_a_write_gives_an_argument_a_history),
        SCOPED(test_refusals_change_nothing),
        SCOPED(test_an_output_that_is_not_stored_is_named),
        SCOPED(test_another_status_keeps_the_cause),
        SCOPED(test_the_callers_scope_gets_an_output_that_was_kept),
        SCOPED(test_a_nested_call_may_overwrite_its_arguments),
        SCOPED(test_a_graph_cannot_hold_memory_that_is_only_lent),
        SCOPED(test_what_a_function_reads_of_an_optimizer_stays_current),
        SCOPED(test_effects_happen_at_each_call_as_in_eager_mode),
        SCOPED(test_an_endless_loop_can_be_interrupted),
        SCOPED(test_threads_share_a_compiled_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
