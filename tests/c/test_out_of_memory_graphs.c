/* Graph mode, with each allocation failing in turn. */
#include "learner_support.h"
#include <stdio.h>

static ct_compile_options options = {sizeof options, .fuse = true};

static ct_status compile_step(void) {
    learner.step = learner.step ? learner.step : ct_compile(learn, NULL, 1, 1, &options);
    return learner.step ? CT_OK : ct_error_status();
}

static ct_status compiled_step(void) {
    ct_tensor *loss = NULL;
    ct_status status = compile_step();
    status = status == CT_OK ? ct_compiled_call(learner.step, &learner.x, &loss) : status;
    learner.loss = status == CT_OK ? loss : learner.loss;
    return status;
}

static void warm_learner(void) {
    new_learner();
    assert_ok(compiled_step());
    mark_the_place();
}

static void fail_in_step(void (*set_up)(void)) {
    fail_each_allocation(
        (trial){set_up, compiled_step, learner_digest, free_learner, rewind_learner});
}

TEST(test_tracing_compiling_and_running_a_step) {
    for (int i = 0; i < COUNT(networks); i++) {
        lesson.network = networks[i];
        fail_in_step(new_learner);
    }
}

TEST(test_a_warm_step) {
    for (int i = 0; i < COUNT(networks); i++) {
        lesson.network = networks[i];
        fail_in_step(warm_learner);
    }
}

static ct_tensor *wide_parameters(ct_module *net, ct_tensor *x) {
    ct_tensor *a = ct_module_parameter(net, "a", SHAPE(9000), CT_INIT_CONSTANT, 1);
    ct_tensor *b = ct_module_parameter(net, "b", SHAPE(2, 4000), CT_INIT_CONSTANT, 2);
    return ct_mul(total(x), ct_mul(total(a), total(b)));
}

/* The update is then a series of loops, with more buffers than fit on the stack. */
TEST(test_a_decomposed_step) {
    options.decompose = true;
    lesson.network = wide_parameters;
    fail_in_step(new_learner);
    options.decompose = false;
}

static ct_tensor *narrow_layers(ct_module *net, ct_tensor *x) {
    x = ct_tanh(ct_module_linear(net, "first", ct_flatten(x, 1, 2), 32, NULL));
    return total(ct_square(ct_tanh(ct_module_linear(net, "second", x, 32, NULL))));
}

TEST(test_a_step_that_threads_take_in_bands) {
    lesson.network = narrow_layers;
    lesson.batch = 400;
    fail_in_step(new_learner);
    lesson.batch = 2;
}

/* ---- Derivatives from outside, which are traced on first use ---- */

FUNCTION(forward) {
    return made(outputs[0] = lesson.network(learner.net, args[0]));
}

FUNCTION(call_compiled) {
    return ct_compiled_call(learner.step, args, outputs);
}

static void compiled_forward(void) {
    new_learner();
    learner.step = ct_compile(forward, NULL, 1, 1, NULL);
}

static ct_status differentiate_twice(void) {
    ct_tensor *value, *slope;
    ct_status status =
        ct_value_and_grad(call_compiled, NULL, &learner.x, 1, &value, 1, &slope, NULL);
    return status == CT_OK ? ct_backward(total(ct_square(slope))) : status;
}

static uint64_t gradient_digest(void) {
    uint64_t digest = 0;
    for (int i = 0; i < ct_module_parameter_count(learner.net); i++)
        digest = mix_tensor(digest, ct_tensor_grad(ct_module_parameters(learner.net)[i]));
    return digest;
}

TEST(test_second_derivatives_of_a_loop_with_a_branch) {
    lesson.network = looping;
    fail_each_allocation(
        (trial){compiled_forward, differentiate_twice, gradient_digest, free_learner, NULL});
}

static ct_tensor *many_parameters(ct_module *net, ct_tensor *x) {
    ct_tensor *sum = total(x);
    for (int i = 0; i < 130; i++) {
        char name[16];
        snprintf(name, sizeof name, "p%d", i);
        sum = ct_add(sum, ct_square(ct_module_parameter(net, name, SHAPE(1), CT_INIT_CONSTANT, i)));
    }
    return total(sum);
}

static ct_status call_and_differentiate(void) {
    ct_tensor *loss = learner.x; /* a failure must not take what is here for a result */
    ct_status status = ct_compiled_call(learner.step, &learner.x, &loss);
    assert_true(status == CT_OK || !loss);
    return status == CT_OK ? ct_backward(loss) : status;
}

static void warm_forward(void) {
    compiled_forward();
    assert_ok(call_and_differentiate());
}

TEST(test_calls_with_more_tensors_than_fit_on_the_stack) {
    lesson.network = many_parameters;
    fail_each_allocation(
        (trial){warm_forward, call_and_differentiate, gradient_digest, free_learner, NULL});
}

/* ---- What a call hands back, and a graph as text ---- */

static ct_status ignore_line(void *context, const char *line, size_t length) {
    (void)context, (void)line, (void)length;
    return CT_OK;
}

/* It writes an argument, which gets a history, and gives a view and a result that keeps a gradient.
 */
FUNCTION(change_things) {
    outputs[0] = ct_mul(args[0], args[1]);
    outputs[1] = ct_select(outputs[0], 0, 1);
    bool works = ct_retain_grad(outputs[0]) == CT_OK &&
                 ct_check(ct_gt(outputs[1], ct_scalar(0)), "positive") == CT_OK &&
                 ct_print("{}", outputs, 1) == CT_OK && ct_mul_(args[0], outputs[0]) == CT_OK &&
                 ct_tensor_set_grad(args[2], ct_detach(outputs[0])) == CT_OK;
    return works ? CT_OK : ct_error_status();
}

static ct_tensor *things[3];

static void new_things(void) {
    things[0] = FLOATS(2, 3);
    things[1] = leaf(FLOATS(3, 4));
    things[2] = FLOATS(5, 6);
    learner = (struct learner){.step = ct_compile(change_things, NULL, 3, 2, NULL)};
}

static ct_status draw_and_call(void) {
    ct_tensor *outputs[2];
    for (ct_graph_format format = CT_GRAPH_TEXT; format <= CT_GRAPH_OP_NAMES; format++)
        if (ct_compiled_graph(learner.step, things, format, NULL, 0) < 0)
            return ct_error_status();
    return ct_compiled_call(learner.step, things, outputs);
}

static uint64_t things_digest(void) {
    uint64_t digest = mix_tensor(ct_requires_grad(things[0]), things[0]);
    return mix_tensor(digest, ct_tensor_grad(things[2]));
}

TEST(test_nothing_fails_once_the_graph_has_run) {
    ct_set_print_sink(ignore_line, NULL);
    fail_each_allocation((trial){new_things, draw_and_call, things_digest, free_learner, NULL});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_tracing_compiling_and_running_a_step),
        SCOPED(test_a_warm_step),
        SCOPED(test_a_decomposed_step),
        SCOPED(test_a_step_that_threads_take_in_bands),
        SCOPED(test_second_derivatives_of_a_loop_with_a_branch),
        SCOPED(test_calls_with_more_tensors_than_fit_on_the_stack),
        SCOPED(test_nothing_fails_once_the_graph_has_run),
    };
    ct_set_num_threads(2);
    return cmocka_run_group_tests(tests, use_host_allocator, report_failures);
}
