/* A relu before a max pool moves after it, and gives what eager mode gives. */
#include "api_support.h"
#include "compiler/executable.h"
#include <cotan/graph.h>

enum { POOLED, IMAGE_GRAD, BIAS_GRAD, EXTRA, OUTPUTS };

typedef struct variant {
    int64_t batch, window, stride, padding;
    bool differentiates, returns_relu;
    const char *expected_order;
} variant;

static ct_status pool_and_differentiate(void *context, ct_tensor *const *args,
                                        ct_tensor **outputs) {
    const variant *own = context;
    ct_pool_options options;
    ct_pool_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = own->stride;
    options.padding[0] = options.padding[1] = own->padding;
    ct_tensor *relu = ct_relu(ct_add(args[0], args[1]));
    ct_tensor *pooled = ct_max_pool2d(relu, own->window, own->window, &options);
    for (int i = POOLED; i < EXTRA; i++)
        outputs[i] = ct_detach(pooled);
    outputs[EXTRA] = ct_detach(own->returns_relu ? relu : pooled);
    /* Its gradient is not 0 where the pooled value is. */
    ct_tensor *loss = ct_sum(ct_exp(pooled), NULL, 0, false);
    return own->differentiates ? ct_autograd_grad(&loss, 1, args, 2, outputs + IMAGE_GRAD, NULL)
                               : CT_OK;
}

static void check(variant own) {
    ct_tensor *images = ct_randn(CT_FLOAT64, 4, (int64_t[]){own.batch, 3, 6, 7}, NULL);
    ct_tensor *args[] = {ct_sub(images, ct_scalar(0.7)),
                         ct_randn(CT_FLOAT64, 3, (int64_t[]){3, 1, 1}, NULL)};
    for (int i = 0; i < 2; i++)
        assert_ok(ct_set_requires_grad(args[i], true));
    ct_compiled *compiled = ct_compile(pool_and_differentiate, &own, 2, OUTPUTS, NULL);
    ct_tensor *expected[OUTPUTS], *actual[OUTPUTS];
    assert_ok(pool_and_differentiate(&own, args, expected));
    assert_ok(ct_compiled_call(compiled, args, actual));
    for (int i = 0; i < OUTPUTS; i++)
        assert_near(ct_item(ct_sum(ct_abs(ct_sub(actual[i], expected[i])), NULL, 0, false)), 0,
                    1e-10);
    char names[512];
    assert_in_range(ct_compiled_graph(compiled, args, CT_GRAPH_OP_NAMES, names, sizeof names), 1,
                    sizeof names - 1);
    if (!strstr(names, own.expected_order))
        fail_msg("%s", names);
    ct_compiled_free(compiled);
}

TEST(test_the_relu_moves_in_both_passes) {
    const char *order = "max_pool\nrelu\n";
    check((variant){2, 2, 2, 0, .differentiates = true, .expected_order = order});
    check((variant){1, 3, 1, 1, .differentiates = true, .expected_order = order});
    check((variant){2, 6, 6, 0, .differentiates = true, .expected_order = order});
    check((variant){2, 2, 2, 0, .expected_order = order});
}

TEST(test_a_relu_that_is_needed_whole_stays) {
    check((variant){2, 2, 2, 0, .differentiates = true, .returns_relu = true, "relu\nmax_pool\n"});
    check((variant){2, 2, 2, 0, .returns_relu = true, "relu\nmax_pool\n"});
}

int main(void) {
    cti_set_verifying(true);
    const struct CMUnitTest tests[] = {
        SCOPED(test_the_relu_moves_in_both_passes),
        SCOPED(test_a_relu_that_is_needed_whole_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
