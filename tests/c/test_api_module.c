/* Modules: names, starting values, modes and checkpoints. tests/examples compares the layers with
 * Python's. */
#include "api_support.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char path[] = "/tmp/cotan-module-XXXXXX";

static ct_tensor *forward(ct_module *net, ct_tensor *x) {
    x = ct_module_batch_norm(net, "norm", ct_module_linear(net, "hidden", x, 6, NULL), NULL);
    return ct_module_linear(net, "output", ct_module_dropout(net, ct_tanh(x), 0.25), 1, NULL);
}

typedef struct trainer {
    ct_module *net;
    ct_optimizer *optimizer;
    ct_compiled *step;
} trainer;

static ct_tensor *samples(void) {
    return MATRIX(4, 0, 1, 2, -1, 3, 0.5, -2, 1);
}

static ct_status learn(void *context, ct_tensor *const *args, ct_tensor **loss) {
    const trainer *t = context;
    ct_optimizer_zero_grad(t->optimizer);
    *loss = ct_mse_loss(forward(t->net, *args), MATRIX(4, 1, 0, 2, -1), NULL);
    return ct_backward(*loss) == CT_OK ? ct_optimizer_step(t->optimizer) : ct_error_status();
}

static void start(trainer *t, ct_optimizer_kind kind) {
    t->net = ct_module_new();
    assert_non_null(forward(t->net, samples()));
    t->optimizer = ct_module_optimizer(t->net, kind, NULL);
    t->step = ct_compile(learn, t, 1, 1, NULL);
}

static double step(const trainer *t) {
    ct_tensor *loss, *x = samples();
    assert_ok(ct_compiled_call(t->step, &x, &loss));
    return ct_item(loss);
}

static void stop(trainer *t) {
    ct_compiled_free(t->step);
    ct_optimizer_free(t->optimizer);
    ct_module_free(t->net);
}

static double sum_of(ct_module *net, const char *name) {
    return ct_item(total(ct_module_get(net, name)));
}

TEST(names_follow_the_tree) {
    ct_module *net = ct_module_new(), *block = ct_module_child_at(net, "blocks", 12);
    ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(2, 3));
    assert_shape(ct_module_linear(block, "up", x, 5, NULL), 2, 5);
    assert_values(ct_module_buffer(net, "blocks.12.count", CT_INT64, 0, NULL, 7), 7);
    assert_shape(ct_module_parameter(net, "gain", SHAPE(4), CT_INIT_CONSTANT, 1), 4);
    assert_shape(ct_module_linear(net, "blocks.12.up", x, 5, NULL), 2, 5);

    const char *names[] = {"blocks.12.up.weight", "blocks.12.up.bias", "blocks.12.count", "gain"};
    for (int i = 0; i < COUNT(names); i++)
        assert_string_equal(ct_module_tensor_name(net, i), names[i]);
    assert_null(ct_module_tensor_name(net, 4));
    assert_string_equal(ct_module_tensor_name(block, 1), "up.bias");
    assert_null(ct_module_tensor_name(block, 3));
    assert_int_equal(ct_module_parameter_count(net), 3);
    assert_ptr_equal(ct_module_parameters(net)[1], ct_module_get(block, "up.bias"));
    assert_false(ct_requires_grad(ct_module_get(block, "count")));

    ct_tensor *gain = ct_module_get(net, "gain");
    ct_module_free(block);
    ct_module_free(net);
    assert_values(gain, 1, 1, 1, 1);
}

TEST(tensors_start_with_the_stated_spread) {
    /* The fan-in is 360, and the fan-out 540. A uniform's variance is a third of its bound's
     * square.
     */
    const double variances[] = {
        [CT_INIT_FAN_IN] = 4.0 / 360 / 3, [CT_INIT_CONSTANT] = 4,
        [CT_INIT_UNIFORM] = 4.0 / 3,      [CT_INIT_NORMAL] = 4,
        [CT_INIT_XAVIER] = 4.0 * 2 / 900, [CT_INIT_KAIMING] = 4.0 * 2 / 360};
    ct_manual_seed(0);
    for (int init = 0; init < COUNT(variances); init++) {
        ct_module *net = ct_module_new();
        ct_tensor *w = ct_module_parameter(net, "w", SHAPE(60, 40, 3, 3), (ct_init)init, 2);
        assert_near(ct_item(total(ct_mul(w, w))) / 21600, variances[init], 0.04 * variances[init]);
        ct_module_free(net);
    }
}

TEST(a_layers_init_counts_without_a_scale) {
    ct_module *net = ct_module_new();
    ct_layer_options options;
    ct_layer_options_init(&options, sizeof options);
    options.init = CT_INIT_CONSTANT;
    assert_values(ct_module_linear(net, "a", FLOATS(1, 2), 2, &options), 3, 3);
    ct_module_free(net);
}

TEST(a_name_stands_for_one_kind_of_tensor_and_fits_a_file) {
    ct_module *net = ct_module_new();
    assert_non_null(ct_module_buffer(net, "b", CT_INT64, SHAPE(2), 0));
    assert_no_result(ct_module_parameter(net, "b", SHAPE(2), CT_INIT_NORMAL, 1), CT_ERROR_VALUE,
                     "module_parameter: 'b' was made as a buffer");
    assert_no_result(ct_module_buffer(net, "b", CT_FLOAT32, SHAPE(2), 0), CT_ERROR_DTYPE,
                     "module_buffer: 'b' was made as int64");
    assert_ok(ct_set_requires_grad(ct_module_parameter(net, "p", SHAPE(2), 0, 1), false));
    assert_non_null(ct_module_parameter(net, "p", SHAPE(2), 0, 1));
    assert_no_result(ct_module_buffer(net, "p", CT_FLOAT32, SHAPE(2), 0), CT_ERROR_VALUE,
                     "module_buffer: 'p' was made as a parameter");
    const char *unfit[] = {"caf\xe9", "caf\xe9.weight", "__metadata__"};
    for (int i = 0; i < COUNT(unfit); i++)
        assert_no_result(ct_module_parameter(net, unfit[i], SHAPE(2), 0, 1), CT_ERROR_VALUE,
                         "module_parameter: ");
    assert_non_null(ct_module_linear(net, "caf\xc3\xa9", samples(), 2, NULL));
    assert_ok(ct_module_save(net, NULL, path));
    ct_module_free(net);
}

TEST(mistakes_are_named) {
    ct_module *net = ct_module_new();
    assert_no_result(ct_module_optimizer(net, CT_SGD, NULL), CT_ERROR_STATE,
                     "module_optimizer: the module has no tensors yet");
    assert_no_result(ct_module_child(net, "a..b"), CT_ERROR_VALUE, "module_child: the name");
    assert_no_result(ct_module_get(net, "a"), CT_ERROR_VALUE, "module_get: the module has no");
    assert_no_result(ct_module_linear(net, "a", ct_scalar(1), 2, NULL), CT_ERROR_SHAPE,
                     "module_linear: the input is []");
    assert_no_result(ct_module_attention(net, "a", ct_ones(CT_FLOAT32, SHAPE(1, 2, 6)), 4, NULL),
                     CT_ERROR_SHAPE, "module_attention: layer");
    assert_no_result(ct_module_linear(NULL, "a", samples(), 2, NULL), CT_ERROR_CALLBACK, "stale");
    assert_no_result(ct_module_linear(net, "a", NULL, 2, NULL), CT_ERROR_CALLBACK, "stale");
    assert_null(ct_module_tensor_name(net, 0));

    assert_non_null(ct_module_linear(net, "a", samples(), 2, NULL));
    assert_null(ct_module_linear(net, "a", samples(), 3, NULL));
    assert_non_null(strstr(ct_error(), "was made as [2, 2], but is now needed as [3, 2]"));
    ct_optimizer_free(ct_module_optimizer(net, CT_SGD, NULL));
    assert_null(ct_module_linear(net, "b", samples(), 3, NULL));
    assert_non_null(strstr(ct_error(), "is new, but the optimizer was made without it"));
    ct_module_free(net);
}

static ct_status predict(void *net, ct_tensor *const *args, ct_tensor **outputs) {
    *outputs = ct_module_dropout(net, ct_module_batch_norm(net, "norm", *args, NULL), 1);
    return *outputs ? CT_OK : ct_error_status();
}

TEST(a_compiled_function_follows_the_mode) {
    ct_module *net = ct_module_new();
    ct_compiled *compiled = ct_compile(predict, net, 1, 1, NULL);
    ct_tensor *x = MATRIX(2, 1, 3), *y;
    assert_int_equal(ct_compiled_call(compiled, &x, &y), CT_ERROR_COMPILE);
    assert_non_null(strstr(ct_error(), "call the network once"));

    assert_ok(predict(net, &x, &y));
    double mean = 0.2, variance = 1.1;
    for (int round = 0; round < 2; round++) {
        assert_ok(ct_module_set_training(net, false));
        assert_ok(ct_compiled_call(compiled, &x, &y));
        double deviation = sqrt(variance + 1e-5);
        assert_values(y, (1 - mean) / deviation, (3 - mean) / deviation);
        assert_ok(ct_module_set_training(net, true));
        assert_ok(ct_compiled_call(compiled, &x, &y));
        assert_values(y, 0, 0);
        mean = 0.9 * mean + 0.2;
        variance = 0.9 * variance + 0.2;
    }
    assert_values(ct_module_get(net, "norm.num_batches_tracked"), 3);
    assert_int_equal(ct_compiled_trace_count(compiled), 2);
    ct_compiled_free(compiled);
    ct_module_free(net);
}

TEST(training_goes_on_exactly_from_a_checkpoint) {
    for (int before = 0; before <= 3; before += 3) {
        trainer first, second;
        start(&first, CT_ADAM);
        start(&second, CT_ADAM);
        step(&second); /* so that it has a graph, and state to lose */
        for (int i = 0; i < before; i++)
            step(&first);
        assert_ok(ct_module_save(first.net, first.optimizer, path));
        double losses[4];
        for (int i = 0; i < COUNT(losses); i++)
            losses[i] = step(&first);
        assert_ok(ct_module_load(second.net, second.optimizer, path));
        for (int i = 0; i < COUNT(losses); i++)
            assert_near(step(&second), losses[i], 0);
        stop(&first);
        stop(&second);
    }
}

TEST(a_module_may_have_the_names_that_training_adds) {
    ct_module *net = ct_module_new();
    ct_tensor *w = ct_module_parameter(net, "optimizer.w", SHAPE(1), CT_INIT_CONSTANT, 2);
    ct_tensor *own = ct_module_buffer(net, "random_state", CT_INT64, 0, NULL, 7);
    ct_optimizer *optimizer = ct_module_optimizer(net, CT_ADAM, NULL);
    ct_manual_seed(5);
    assert_ok(ct_module_save(net, optimizer, path));
    ct_manual_seed(6);
    assert_ok(ct_copy_(own, ct_scalar_int(0)));
    assert_ok(ct_module_load(net, optimizer, path));
    assert_ok(ct_module_load(net, NULL, path));
    uint64_t seed, draws;
    ct_generator_get_state(NULL, &seed, &draws);
    assert_int_equal(seed, 5);
    assert_values(own, 7);
    assert_values(w, 2);
    ct_optimizer_free(optimizer);
    ct_module_free(net);
}

static void assert_refused(const trainer *t, ct_optimizer *optimizer, const char *reason) {
    double before = sum_of(t->net, "hidden.weight");
    assert_int_not_equal(ct_module_load(t->net, optimizer, path), CT_OK);
    if (!strstr(ct_error(), reason))
        fail_msg("%s", ct_error());
    assert_near(sum_of(t->net, "hidden.weight"), before, 0);
}

TEST(a_checkpoint_that_does_not_fit_changes_nothing) {
    trainer saved, t;
    start(&saved, CT_ADAM);
    start(&t, CT_ADAMW);
    step(&saved);
    assert_ok(ct_module_save(saved.net, NULL, path));
    assert_refused(&t, t.optimizer, "saved without an optimizer");
    assert_ok(ct_module_save(saved.net, saved.optimizer, path));
    assert_refused(&t, t.optimizer, "the optimizer 'Adam', not AdamW");
    assert_refused(&t, saved.optimizer, "is not the module's");
    assert_ok(ct_module_load(t.net, NULL, path));
    assert_near(sum_of(t.net, "hidden.weight"), sum_of(saved.net, "hidden.weight"), 0);

    ct_module *other = ct_module_new();
    ct_module_linear(other, "hidden", samples(), 6, NULL);
    assert_ok(ct_module_save(other, NULL, path));
    assert_refused(&t, NULL, "the file has no tensor");
    ct_module_parameter(other, "norm.weight", SHAPE(5), CT_INIT_CONSTANT, 1);
    assert_ok(ct_module_save(other, NULL, path));
    assert_refused(&t, NULL, "is [5] in the file, but [6] in the module");
    ct_module_parameter(other, "extra", SHAPE(5), CT_INIT_CONSTANT, 1);
    assert_ok(ct_module_save(other, NULL, path));
    assert_refused(&t, NULL, "the module has no place for it");
    ct_module_free(other);
    stop(&saved);
    stop(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(names_follow_the_tree),
        SCOPED(tensors_start_with_the_stated_spread),
        SCOPED(a_layers_init_counts_without_a_scale),
        SCOPED(a_name_stands_for_one_kind_of_tensor_and_fits_a_file),
        SCOPED(mistakes_are_named),
        SCOPED(a_compiled_function_follows_the_mode),
        SCOPED(training_goes_on_exactly_from_a_checkpoint),
        SCOPED(a_module_may_have_the_names_that_training_adds),
        SCOPED(a_checkpoint_that_does_not_fit_changes_nothing),
    };
    int descriptor = mkstemp(path);
    if (descriptor < 0 || close(descriptor) != 0)
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return remove(path) != 0 || failed;
}
