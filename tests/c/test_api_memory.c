/* The host's allocator, failed allocations, and memory over a long run. */
#include "network_support.h"

static struct {
    ct_allocator system;
    int64_t until_failure; /* negative for never */
    bool has_failed;
    size_t bytes;
} host = {.until_failure = -1};

static void *allocate(void *context, size_t bytes, size_t alignment) {
    if (host.until_failure-- == 0) {
        host.has_failed = true;
        return NULL;
    }
    host.bytes += bytes;
    return host.system.allocate(context, bytes, alignment);
}

static void deallocate(void *context, void *block, size_t bytes) {
    host.bytes -= bytes;
    host.system.deallocate(context, block, bytes);
}

static void use_host_allocator(size_t cache_limit) {
    ct_allocator_init(&host.system, sizeof host.system);
    ct_allocator own = host.system;
    own.allocate = allocate;
    own.deallocate = deallocate;
    host.until_failure = -1;
    assert_ok(ct_set_allocator(&own));
    ct_set_cache_limit(cache_limit);
}

TEST(test_all_memory_comes_from_the_host) {
    use_host_allocator(1 << 24);
    ct_scope_begin();
    assert_non_null(ct_zeros(CT_UINT8, SHAPE(100000)));
    assert_in_range(host.bytes, 100000, 120000);
    assert_int_equal(ct_memory_reserved(), host.bytes);
    assert_fails(ct_set_allocator(NULL), CT_ERROR_STATE, "set_allocator: ");
    ct_scope_end();
    ct_scope_end(); /* the outermost scope holds the list of references */
    assert_ok(ct_set_allocator(NULL));
    assert_int_equal(host.bytes, 0);
    ct_scope_begin();
}

/* Work whose allocations fail in turn. */
typedef struct trial {
    void (*set_up)(network *net);
    ct_status (*run)(network *net);
    uint64_t (*digest)(network *net); /* of all that `run` changes */
} trial;

/* Returns false once `position` is past the last allocation. `*result` gets the digest after a run
 * that works. */
static bool run_trial(const trial *work, int64_t position, uint64_t *result) {
    ct_scope_begin();
    network net = {0};
    work->set_up(&net);
    uint64_t before = work->digest(&net);
    ct_set_error(CT_ERROR_CALLBACK, "stale");
    host.has_failed = false;
    host.until_failure = position;
    ct_status status = work->run(&net);
    host.until_failure = -1;
    assert_true(ct_is_grad_enabled());
    /* Work that can do without the memory may succeed. */
    if (status != CT_OK) {
        if (status != CT_ERROR_MEMORY || !strstr(ct_error(), ": out of memory"))
            fail_msg("allocation %d: %s", (int)position, ct_error());
        if (work->digest(&net) != before)
            fail_msg("allocation %d left half an update: %s", (int)position, ct_error());
        assert_ok(work->run(&net));
    }
    *result = work->digest(&net);
    network_free(&net);
    ct_scope_end();
    return host.has_failed;
}

static void fail_each_allocation(trial work) {
    ct_scope_end();
    use_host_allocator(0);
    uint64_t expected, result;
    run_trial(&work, -1, &expected);
    int64_t position = 0;
    for (; run_trial(&work, position, &result); position++)
        if (result != expected || host.bytes != 0)
            fail_msg("allocation %d %s: %s", (int)position,
                     host.bytes ? "leaked" : "changed the result", ct_error());
    assert_true(position > 0);
    ct_scope_begin();
}

static ct_optimizer_kind kind;

static void new_network(network *net) {
    *net = network_new(kind, 2, 6);
}

static void trained_network(network *net) {
    new_network(net);
    assert_ok(network_step(net));
}

static ct_status repeatable_step(network *net) {
    ct_generator_set_state(net->generator, 2, 0);
    return network_step(net);
}

static uint64_t optimizer_digest(network *net) {
    static const char *const names[][3] = {[CT_SGD] = {"step", "momentum_buffer"},
                                           [CT_ADAM] = {"step", "exp_avg", "exp_avg_sq"},
                                           [CT_ADAMW] = {"step", "exp_avg", "exp_avg_sq"},
                                           [CT_ADAMAX] = {"step", "exp_avg", "exp_inf"}};
    uint64_t digest = 0;
    for (int i = 0; i < PARAM_COUNT; i++) {
        digest = add_to_digest(digest, ct_contiguous(ct_detach(net->params[i])));
        for (int k = 0; k < 3 && names[kind][k]; k++)
            digest = add_to_digest(
                digest, ct_optimizer_get_state(net->optimizer, net->params[i], names[kind][k]));
    }
    return digest;
}

TEST(test_failures_in_a_training_step) {
    for (kind = CT_SGD; kind <= CT_ADAMAX; kind++)
        fail_each_allocation((trial){kind == CT_ADAMW ? trained_network : new_network,
                                     repeatable_step, optimizer_digest});
}

/* The one-pass kernel does not take them. */
static void params_with_gaps(network *net) {
    for (int i = 0; i < PARAM_COUNT; i++) {
        net->params[i] = leaf(ct_slice(FLOATS(1, 2, 3), 0, 0, 3, 2));
        if (i < 2)
            assert_ok(ct_tensor_set_grad(net->params[i], FLOATS(4, 5)));
    }
    net->optimizer = ct_optimizer_new(kind, net->params, PARAM_COUNT, NULL);
}

static ct_status update(network *net) {
    return ct_optimizer_step(net->optimizer);
}

TEST(test_failures_in_a_decomposed_update) {
    kind = CT_ADAM;
    fail_each_allocation((trial){params_with_gaps, update, optimizer_digest});
}

/* Converting so many halves takes scratch memory for each thread. */
static void large_gradients(network *net) {
    for (int i = 0; i < 2; i++) {
        net->params[i] = leaf(ct_ones(CT_BFLOAT16, SHAPE(1 << 17)));
        assert_ok(ct_tensor_set_grad(net->params[i], ct_ones_like(net->params[i])));
    }
}

static uint64_t gradient_digest(network *net) {
    return add_to_digest(add_to_digest(0, ct_tensor_grad(net->params[0])),
                         ct_tensor_grad(net->params[1]));
}

static ct_status accumulate(network *net) {
    return ct_backward(total(ct_mul(net->params[0], net->params[1])));
}

static ct_status clip(network *net) {
    return ct_clip_grad_norm_(net->params, 2, 1, 2) ? CT_OK : ct_error_status();
}

TEST(test_failures_change_no_gradient) {
    int threads = ct_get_num_threads();
    assert_ok(ct_set_num_threads(8));
    fail_each_allocation((trial){large_gradients, accumulate, gradient_digest});
    fail_each_allocation((trial){large_gradients, clip, gradient_digest});
    assert_ok(ct_set_num_threads(threads));
}

static ct_status scale_by_saved(void *context, ct_pullback *pullback) {
    (void)context;
    ct_tensor *grad = ct_mul(ct_pullback_output_grad(pullback, 0), ct_pullback_saved(pullback, 0));
    return ct_pullback_set_grad(pullback, 0, grad);
}

/* Passes through each kind of node that the tape has. */
static ct_status tangled(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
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
                 (outputs[0] = ct_logsumexp(ct_cat(TENSORS(y, view), 0), NULL, 0, false));
    return works ? CT_OK : ct_error_status();
}

static void small_leaves(network *net) {
    net->params[0] = leaf(FLOATS(0.1, 0.2, 0.3));
    net->params[1] = leaf(FLOATS(1));
}

static ct_status second_order(network *net) {
    ct_tensor *value, *grad;
    ct_status status = ct_value_and_grad(tangled, NULL, net->params, 1, &value, 1, &grad, NULL);
    if (status == CT_OK && ct_format(grad, NULL, 0, NULL) < 0)
        return ct_error_status();
    return status == CT_OK ? ct_backward(total(ct_mul(grad, net->params[1]))) : status;
}

TEST(test_failures_in_second_derivatives) {
    fail_each_allocation((trial){small_leaves, second_order, gradient_digest});
}

static ct_status swish(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = ct_mul(args[0], ct_sigmoid(args[0]));
    return outputs[0] ? CT_OK : ct_error_status();
}

static ct_status through_a_checkpoint(network *net) {
    ct_tensor *y;
    ct_status status = ct_checkpoint(swish, NULL, NULL, net->params, 1, &y, 1);
    return status == CT_OK ? ct_backward(total(ct_mul(y, net->params[1]))) : status;
}

TEST(test_failures_in_a_checkpoint) {
    fail_each_allocation((trial){small_leaves, through_a_checkpoint, gradient_digest});
}

static ct_status is_small(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    return (outputs[0] = ct_lt(total(args[0]), ct_scalar(3))) ? CT_OK : ct_error_status();
}

static ct_status grown(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    outputs[0] = ct_add(ct_exp(args[0]), ((network *)context)->params[1]);
    return outputs[0] ? CT_OK : ct_error_status();
}

static ct_status grown_if_small(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    ct_tensor *condition = NULL;
    is_small(NULL, args, &condition);
    return ct_cond(condition, grown, grown, context, args, outputs, 1);
}

static ct_status grown_until_large(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    return ct_while(is_small, grown_if_small, context, args, 1, outputs);
}

static ct_status differentiate_a_graph(network *net) {
    ct_compiled *f = ct_compile(grown_until_large, net, 1, 1, NULL);
    ct_tensor *y = NULL;
    ct_status status = ct_compiled_call(f, net->params, &y);
    ct_compiled_free(f);
    return status == CT_OK ? ct_backward(total(y)) : status;
}

TEST(test_failures_in_compiling_and_differentiating_a_graph) {
    fail_each_allocation((trial){small_leaves, differentiate_a_graph, gradient_digest});
}

static ct_status descend(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    network *net = context;
    ct_tensor *hidden = ct_tanh(ct_linear(args[0], net->params[0], ct_none()));
    outputs[0] = total(ct_square(ct_linear(hidden, net->params[0], ct_none())));
    bool works = ct_backward(outputs[0]) == CT_OK && ct_optimizer_step(net->optimizer) == CT_OK;
    return works ? ct_optimizer_zero_grad(net->optimizer) : ct_error_status();
}

/* With the cache off, every allocation reaches the host. */
TEST(test_a_warm_compiled_step_allocates_only_its_outputs) {
    ct_scope_end();
    use_host_allocator(0);
    ct_scope_begin();
    network net = {.params = {leaf(MATRIX(2, 1, 2, 3, 4))}};
    net.optimizer = ct_optimizer_new(CT_ADAMW, net.params, 1, NULL);
    ct_compiled *f = ct_compile(descend, &net, 1, 1, NULL);
    ct_tensor *x = MATRIX(3, 1, 0, 0, 1, 1, 1), *loss;
    for (int call = 0; call < 2; call++) {
        host.until_failure = -1;
        assert_ok(ct_compiled_call(f, &x, &loss));
        ct_release(loss);
    }
    /* The loss and its storage, and scratch for the update, which the cache would have had. */
    assert_in_range(-1 - host.until_failure, 2, 3);
    ct_compiled_free(f);
    network_free(&net);
}

TEST(test_memory_stays_flat) {
    ct_set_cache_limit((size_t)1 << 30);
    network net = network_new(CT_ADAMAX, 1, 4);
    size_t warm = 0;
    for (int step = 0; step < FEWER_IF_SLOW(10000); step++) {
        assert_ok(network_step(&net));
        warm = step == 10 ? ct_memory_reserved() : warm;
    }
    assert_int_equal(ct_memory_reserved(), warm);
    network_free(&net);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_all_memory_comes_from_the_host),
        SCOPED(test_failures_in_a_training_step),
        SCOPED(test_failures_in_a_decomposed_update),
        SCOPED(test_failures_change_no_gradient),
        SCOPED(test_failures_in_second_derivatives),
        SCOPED(test_failures_in_a_checkpoint),
        SCOPED(test_failures_in_compiling_and_differentiating_a_graph),
        SCOPED(test_a_warm_compiled_step_allocates_only_its_outputs),
        SCOPED(test_memory_stays_flat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
