/* Eager mode, with each allocation failing in turn. */
#include "learner_support.h"
#include <pthread.h>

/* ---- Whole steps ---- */

TEST(test_a_step_of_each_network) {
    for (int i = 0; i < COUNT(networks); i++) {
        lesson.network = networks[i];
        fail_each_allocation(
            (trial){trained_learner, eager_step, learner_digest, free_learner, rewind_learner});
    }
}

static ct_status build_a_module(void) {
    ct_manual_seed(2);
    ct_module *net = ct_module_new();
    ct_tensor *loss = lesson.network(ct_module_child_at(net, "blocks", 1), learner.x);
    ct_optimizer *optimizer = loss ? ct_module_optimizer(net, CT_SGD, NULL) : NULL;
    learner.loss = optimizer ? loss : learner.loss;
    ct_optimizer_free(optimizer);
    ct_module_free(net);
    return optimizer ? CT_OK : ct_error_status();
}

static void empty_module(void) {
    learner = (struct learner){.net = ct_module_new(), .loss = ct_none()};
    learner.x = ct_view(ct_linspace(CT_FLOAT32, 0, 1, 24), SHAPE(2, 3, 4));
}

/* The layers that were made before the failure stay, so their values depend on where it came. */
static ct_status first_call(void) {
    if (!lesson.network(learner.net, learner.x))
        return ct_error_status();
    learner.loss = learner.x;
    return CT_OK;
}

static uint64_t names_digest(void) {
    uint64_t digest = mix_tensor(0, learner.loss);
    const char *name;
    for (int i = 0; digest && (name = ct_module_tensor_name(learner.net, i)); i++)
        digest = mix(mix(digest, strlen(name)), ct_requires_grad(ct_module_get(learner.net, name)));
    return digest;
}

TEST(test_making_layers) {
    for (int i = 0; i < 4; i++) {
        lesson.network = networks[i];
        fail_each_allocation((trial){empty_module, first_call, names_digest, free_learner, NULL});
    }
    lesson.network = perceptron;
    fail_each_allocation((trial){empty_module, build_a_module, names_digest, free_learner, NULL});
}

/* ---- Optimizers ---- */

enum { MOST_PARAMS = 80 };

static struct subject {
    ct_tensor *params[MOST_PARAMS];
    int count;
    ct_optimizer *optimizer;
    ct_lbfgs *lbfgs;
} subject;

static void free_subject(void) {
    ct_optimizer_free(subject.optimizer);
    ct_lbfgs_free(subject.lbfgs);
    subject = (struct subject){0};
}

static void add_param(ct_tensor *param, ct_tensor *grad) {
    assert_ok(ct_tensor_set_grad(subject.params[subject.count++] = leaf(param), grad));
}

static uint64_t subject_digest(void) {
    uint64_t digest = 0;
    for (int i = 0; i < subject.count; i++) {
        ct_tensor *param = subject.params[i];
        digest = mix_tensor(mix_tensor(digest, param), ct_tensor_grad(param));
        digest = subject.optimizer ? mix_state(digest, subject.optimizer, param) : digest;
    }
    return digest;
}

static ct_status update(void) {
    return ct_optimizer_step(subject.optimizer);
}

/* The second group keeps every state that is optional. */
static void make_groups(void) {
    ct_optimizer_options options;
    ct_optimizer_options_init(&options, sizeof options, lesson.kind);
    options.lr = 0.25;
    subject.optimizer = ct_optimizer_new(lesson.kind, subject.params, 1, &options);
    options.momentum = options.dampening = options.weight_decay = 0.5;
    options.amsgrad = options.centered = true;
    assert_ok(
        ct_optimizer_add_group(subject.optimizer, subject.params + 1, subject.count - 1, &options));
}

static void mixed_params(void) {
    add_param(MATRIX(2, 1, 2, 3, 4), ct_transpose(MATRIX(2, 5, 6, 7, 8), 0, 1));
    add_param(DOUBLES(1, 2), ct_expand(DOUBLES(3), SHAPE(2)));
    add_param(FLOATS(1), ct_none());
    add_param(vector_of(CT_BFLOAT16, NUMBERS(1, 2)), vector_of(CT_BFLOAT16, NUMBERS(3, 4)));
    make_groups();
}

static void params_with_state(void) {
    mixed_params();
    assert_ok(update());
}

/* The one-pass kernel does not take them. */
static void params_with_gaps(void) {
    for (int i = 0; i < 2; i++)
        add_param(ct_slice(FLOATS(1, 2, 3), 0, 0, 3, 2), FLOATS(4, 5));
    make_groups();
}

static void many_params(void) {
    for (int i = 0; i < MOST_PARAMS; i++)
        add_param(FLOATS(i), FLOATS(1 + i % 3));
    make_groups();
    assert_ok(update());
}

TEST(test_an_update_is_whole_or_absent) {
    for (lesson.kind = CT_SGD; lesson.kind <= CT_ADAGRAD; lesson.kind++) {
        fail_each_allocation((trial){mixed_params, update, subject_digest, free_subject, NULL});
        fail_each_allocation(
            (trial){params_with_state, update, subject_digest, free_subject, NULL});
    }
    lesson.kind = CT_NADAM;
    fail_each_allocation((trial){params_with_gaps, update, subject_digest, free_subject, NULL});
    fail_each_allocation((trial){many_params, update, subject_digest, free_subject, NULL});
}

static ct_status distance(void *context __attribute__((unused)), double *loss) {
    ct_tensor *sum = ct_add(total(ct_exp(subject.params[0])), total(ct_square(subject.params[1])));
    ct_status status = ct_backward(sum);
    *loss = status == CT_OK ? ct_item(sum) : NAN;
    return status;
}

static bool searches_lines;

static void new_lbfgs(void) {
    ct_lbfgs_options options;
    ct_lbfgs_options_init(&options, sizeof options);
    options.max_iter = 1;
    options.max_eval = 4;
    options.strong_wolfe = searches_lines;
    ct_lbfgs_free(subject.lbfgs);
    subject.lbfgs = ct_lbfgs_new(subject.params, subject.count, &options);
}

static void params_for_lbfgs(void) {
    add_param(FLOATS(1, 2), ct_none());
    add_param(vector_of(CT_BFLOAT16, NUMBERS(3, 4)), ct_none());
    new_lbfgs();
}

static ct_status iterate(void) {
    return ct_lbfgs_step(subject.lbfgs, distance, NULL, NULL);
}

static void params_with_history(void) {
    params_for_lbfgs();
    assert_ok(iterate());
    assert_ok(iterate());
}

static uint64_t values_digest(void) {
    return mix_tensor(mix_tensor(0, subject.params[0]), subject.params[1]);
}

TEST(test_an_iteration_of_lbfgs_is_whole_or_absent) {
    for (int i = 0; i < 2; i++) {
        searches_lines = i;
        fail_each_allocation((trial){params_for_lbfgs, iterate, values_digest, free_subject, NULL});
        fail_each_allocation(
            (trial){params_with_history, iterate, values_digest, free_subject, NULL});
    }
}

/* ---- Gradients ---- */

static void large_gradients(void) {
    for (int i = 0; i < 2; i++)
        add_param(ct_ones(CT_BFLOAT16, SHAPE(1 << 17)), ct_ones(CT_BFLOAT16, SHAPE(1 << 17)));
}

static ct_status accumulate(void) {
    return ct_backward(total(ct_mul(subject.params[0], subject.params[1])));
}

static void mixed_gradients(void) {
    add_param(MATRIX(2, 1, 2, 3, 4), ct_transpose(MATRIX(2, 5, 6, 7, 8), 0, 1));
    add_param(vector_of(CT_FLOAT16, NUMBERS(1)), vector_of(CT_FLOAT16, NUMBERS(3)));
    add_param(DOUBLES(1, 2), DOUBLES(3, 4));
    add_param(ct_select(FLOATS(1), 0, 0), ct_select(FLOATS(2), 0, 0));
}

static ct_status clip(void) {
    return made(ct_clip_grad_norm_(subject.params, subject.count, 1, 2));
}

TEST(test_all_gradients_change_or_none) {
    fail_each_allocation((trial){large_gradients, accumulate, subject_digest, free_subject, NULL});
    fail_each_allocation((trial){mixed_gradients, accumulate, subject_digest, free_subject, NULL});
    fail_each_allocation((trial){large_gradients, clip, subject_digest, free_subject, NULL});
    fail_each_allocation((trial){mixed_gradients, clip, subject_digest, free_subject, NULL});
}

static ct_status scale_by_saved(void *context __attribute__((unused)), ct_pullback *pullback) {
    ct_tensor *grad = ct_mul(ct_pullback_output_grad(pullback, 0), ct_pullback_saved(pullback, 0));
    return ct_pullback_set_grad(pullback, 0, grad);
}

static ct_tensor *negated(void *context __attribute__((unused)), ct_tensor *grad) {
    return ct_neg(grad);
}

/* Passes through each kind of node that the tape has. */
FUNCTION(tangled) {
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    rule.backward = scale_by_saved;
    rule.saved = args;
    rule.saved_count = 1;
    ct_tensor *factor = ct_full(CT_FLOAT32, SHAPE(1), 2), *y = ct_mul(args[0], factor);
    ct_tensor *view = ct_narrow(y, 0, 0, 2), *index = ct_arange(CT_INT64, 1, 3, 1);
    bool works = ct_assign(factor, ct_neg(factor)) == CT_OK && ct_mul_(view, view) == CT_OK &&
                 ct_index_put_(y, SUBSCRIPTS(BY(index)), ct_exp(view), true) == CT_OK &&
                 ct_custom_gradient(&rule, &y, 1, &y, 1, &y) == CT_OK &&
                 ct_register_hook(y, negated, NULL, NULL, NULL) == CT_OK &&
                 ct_retain_grad(y) == CT_OK &&
                 (outputs[0] = ct_logsumexp(ct_cat(TENSORS(y, view), 0), NULL, 0, false));
    return works ? CT_OK : ct_error_status();
}

static void small_leaves(void) {
    add_param(FLOATS(0.1, 0.2, 0.3), ct_none());
    add_param(FLOATS(1), ct_none());
}

static ct_status second_order(void) {
    ct_tensor *value, *grad;
    ct_status status = ct_value_and_grad(tangled, NULL, subject.params, 1, &value, 1, &grad, NULL);
    if (status == CT_OK && ct_format(grad, NULL, 0, NULL) < 0)
        return ct_error_status();
    return status == CT_OK ? ct_backward(total(ct_mul(grad, subject.params[1]))) : status;
}

FUNCTION(swish) {
    return made(outputs[0] = ct_mul(args[0], ct_sigmoid(args[0])));
}

static ct_status through_a_checkpoint(void) {
    ct_tensor *y;
    ct_status status = ct_checkpoint(swish, NULL, NULL, subject.params, 1, &y, 1);
    return status == CT_OK ? ct_backward(total(ct_mul(y, subject.params[1]))) : status;
}

/* Its derivative asks for only the first of an op's three results. */
static ct_status through_a_group_norm(void) {
    ct_tensor *x = ct_view(subject.params[0], SHAPE(1, 1, 3));
    return ct_backward(total(ct_exp(ct_group_norm(x, 1, subject.params[1], ct_none(), 1e-5))));
}

TEST(test_results_that_are_not_asked_for) {
    fail_each_allocation(
        (trial){small_leaves, through_a_group_norm, subject_digest, free_subject, NULL});
}

TEST(test_each_kind_of_node) {
    fail_each_allocation((trial){small_leaves, second_order, subject_digest, free_subject, NULL});
    fail_each_allocation(
        (trial){small_leaves, through_a_checkpoint, subject_digest, free_subject, NULL});
}

TEST(test_a_view_knows_that_it_requires_grad) {
    ct_tensor *base = FLOATS(1, 2), *view = ct_narrow(base, 0, 0, 1);
    assert_ok(ct_mul_(base, leaf(FLOATS(3))));
    refuse_allocations(0, NEVER);
    bool requires_grad = ct_requires_grad(view), is_leaf = ct_is_leaf(view);
    assert_true(host.count > 0);
    refuse_allocations(NEVER, NEVER);
    assert_true(requires_grad && !is_leaf);
}

/* ---- Kernels on work that is large enough to be packed, blocked and shared ---- */

static ct_tensor *ramp(ct_dtype dtype, int rank, const int64_t *shape) {
    ct_tensor *x = ct_empty(dtype, rank, shape);
    assert_ok(ct_copy_(ct_view(x, SHAPE(-1)), ct_linspace(CT_FLOAT32, -1, 1, ct_numel(x))));
    return x;
}

static void wide_matrix(void) {
    ct_tensor *slope = ct_mul(ramp(CT_FLOAT64, SHAPE(34, 35)), ct_scalar(0.01));
    add_param(ct_add(ct_eye(CT_FLOAT64, 34, 35), slope), ct_none());
}

static ct_status factor(void) {
    ct_tensor *x = subject.params[0], *r = NULL, *vectors = NULL;
    ct_tensor *square = ct_einsum("ik,jk->ij", TENSORS(x, x));
    ct_tensor *q = ct_qr(x, &r), *values = ct_eigh(square, &vectors);
    ct_tensor *sum = ct_add_n(TENSORS(total(q), total(r), total(values), total(vectors),
                                      total(ct_cholesky_solve(x, ct_cholesky(square))),
                                      ct_det(square), ct_nuclear_norm(x)));
    return sum ? ct_tensor_set_grad(x, ct_expand(ct_detach(sum), SHAPE(34, 35))) : made(sum);
}

static ct_dtype dtype_of_layers;

static void large_layers(void) {
    add_param(ramp(dtype_of_layers, SHAPE(2, 32, 8, 8)), ct_none());
    add_param(ramp(dtype_of_layers, SHAPE(32, 32, 3, 3)), ct_none());
    add_param(ramp(dtype_of_layers, SHAPE(64, 36)), ct_none());
}

static ct_status through_large_layers(void) {
    ct_tensor *const *p = subject.params;
    ct_tensor *x = ct_flatten(ct_relu(ct_conv2d(p[0], p[1], ct_none(), NULL)), 2, 3);
    x = ct_layer_norm(ct_linear(x, p[2], ct_none()), 1, ct_none(), ct_none(), 1e-5);
    return ct_backward(total(ct_scaled_dot_product_attention(x, x, x, NULL)));
}

TEST(test_scratch_memory_of_kernels) {
    fail_each_allocation((trial){wide_matrix, factor, subject_digest, free_subject, NULL});
    for (int i = 0; i < 2; i++) {
        dtype_of_layers = i ? CT_BFLOAT16 : CT_FLOAT32;
        fail_each_allocation(
            (trial){large_layers, through_large_layers, subject_digest, free_subject, NULL});
    }
}

/* ---- Threads, whose stacks are memory too ---- */

static int threads_left = NEVER, threads_refused;

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    if (threads_left-- > 0)
        return __real_pthread_create(thread, attributes, start, argument);
    threads_refused++;
    return EAGAIN;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static uint64_t digest_with_threads(int allowed) {
    assert_ok(ct_set_num_threads(1)); /* which ends those of the pool */
    assert_ok(ct_set_num_threads(4));
    threads_left = allowed;
    threads_refused = 0;
    large_layers();
    assert_ok(through_large_layers());
    uint64_t digest = subject_digest();
    free_subject();
    return digest;
}

TEST(test_work_goes_on_without_the_threads_that_cannot_start) {
    dtype_of_layers = CT_FLOAT32;
    uint64_t expected = digest_with_threads(NEVER);
    for (int allowed = 0; allowed < 3; allowed++) {
        assert_int_equal(digest_with_threads(allowed), expected);
        assert_true(threads_refused > 0);
    }
    threads_left = NEVER;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_a_step_of_each_network),
        SCOPED(test_making_layers),
        SCOPED(test_an_update_is_whole_or_absent),
        SCOPED(test_an_iteration_of_lbfgs_is_whole_or_absent),
        SCOPED(test_all_gradients_change_or_none),
        SCOPED(test_results_that_are_not_asked_for),
        SCOPED(test_each_kind_of_node),
        SCOPED(test_a_view_knows_that_it_requires_grad),
        SCOPED(test_scratch_memory_of_kernels),
        SCOPED(test_work_goes_on_without_the_threads_that_cannot_start),
    };
    ct_set_num_threads(2);
    return cmocka_run_group_tests(tests, use_host_allocator, report_failures);
}
