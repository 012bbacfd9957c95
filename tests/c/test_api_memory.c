/* The host's allocator, the cache, and memory over a long run. */
#include "allocation_support.h"
#include "network_support.h"

TEST(test_all_memory_comes_from_the_host) {
    ct_set_cache_limit(1 << 24);
    assert_non_null(ct_zeros(CT_UINT8, SHAPE(100000)));
    assert_in_range(host.bytes, 100000, 120000);
    assert_int_equal(ct_memory_reserved(), host.bytes);
    assert_fails(ct_set_allocator(NULL), CT_ERROR_STATE, "set_allocator: ");
    ct_scope_end(); /* the outermost scope holds the list of references */
    assert_ok(ct_set_allocator(NULL));
    assert_int_equal(host.bytes, 0);
    assert_int_equal(use_host_allocator(NULL), 0);
    ct_scope_begin();
}

TEST(test_the_cache_is_given_back_before_an_allocation_fails) {
#ifdef COTAN_SANITIZE
    skip();
#endif
    ct_set_cache_limit(1 << 24);
    ct_release(ct_zeros(CT_UINT8, SHAPE(100000)));
    assert_true(host.bytes > 100000);
    refuse_allocations(0, 0);
    assert_non_null(ct_zeros(CT_UINT8, SHAPE(5000)));
    refuse_allocations(NEVER, NEVER);
    assert_true(host.bytes < 100000);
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
    ct_set_cache_limit(0);
    network net = {.params = {leaf(MATRIX(2, 1, 2, 3, 4))}};
    net.optimizer = ct_optimizer_new(CT_ADAMW, net.params, 1, NULL);
    ct_compiled *f = ct_compile(descend, &net, 1, 1, NULL);
    ct_tensor *x = MATRIX(3, 1, 0, 0, 1, 1, 1), *loss;
    for (int call = 0; call < 2; call++) {
        host.count = 0;
        assert_ok(ct_compiled_call(f, &x, &loss));
        ct_release(loss);
    }
    assert_int_equal(host.count, 2); /* the loss and its storage */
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
        SCOPED(test_the_cache_is_given_back_before_an_allocation_fails),
        SCOPED(test_a_warm_compiled_step_allocates_only_its_outputs),
        SCOPED(test_memory_stays_flat),
    };
    return cmocka_run_group_tests(tests, use_host_allocator, NULL);
}
