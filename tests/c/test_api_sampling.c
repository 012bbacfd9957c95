/* Draws with parameters, and mixed precision. */
#include "api_support.h"

enum { DRAWS = 10000 };

/* Within five standard errors. */
static void assert_mean(ct_tensor *sample, double mean, double std) {
    assert_near(ct_item(ct_mean(sample, NULL, 0, false)), mean, 5 * std / sqrt(DRAWS));
}

TEST(test_draws_have_their_means) {
    ct_manual_seed(1);
    ct_tensor *x = ct_empty(CT_FLOAT64, SHAPE(DRAWS));
    assert_mean(ct_normal(ct_full_like(x, 3), ct_scalar(2), NULL), 3, 2);
    assert_mean(ct_poisson(ct_full_like(x, 16), NULL), 16, 4);
    assert_mean(ct_standard_gamma(ct_full_like(x, 0.25), NULL), 0.25, 0.5);
    assert_mean(ct_to(ct_multinomial(FLOATS(1, 0, 3), DRAWS, true, NULL), CT_FLOAT64), 1.5, 0.87);
    assert_ok(ct_exponential_(x, 4, NULL));
    assert_mean(x, 0.25, 0.25);
    assert_ok(ct_geometric_(x, 0.5, NULL));
    assert_mean(x, 2, sqrt(2));
    assert_ok(ct_log_normal_(x, 1, 2, NULL));
    assert_mean(ct_log(x), 1, 2);
    assert_ok(ct_cauchy_(x, 1, 2, NULL));
    assert_mean(ct_to(ct_lt(x, ct_scalar(3)), CT_FLOAT64), 0.75, 0.44);
}

TEST(test_mistakes) {
    ct_tensor *x = FLOATS(1, -1);
    assert_no_result(ct_multinomial(x, 1, false, NULL), CT_ERROR_VALUE, "multinomial");
    assert_no_result(ct_normal(x, x, NULL), CT_ERROR_VALUE, "normal: std");
    assert_no_result(ct_poisson(x, NULL), CT_ERROR_VALUE, "poisson");
    assert_no_result(ct_standard_gamma(x, NULL), CT_ERROR_VALUE, "standard_gamma");
    assert_fails(ct_exponential_(x, 0, NULL), CT_ERROR_VALUE, "exponential");
    assert_values(x, 1, -1);
    assert_fails(ct_set_autocast(CT_INT8), CT_ERROR_DTYPE, "set_autocast");
}

TEST(test_autocast) {
    ct_tensor *x = leaf(MATRIX(1, 1 + 0x1p-10));
    assert_ok(ct_set_autocast(CT_BFLOAT16));
    assert_int_equal(ct_get_autocast(), CT_BFLOAT16);
    ct_tensor *square = ct_matmul(x, x);
    assert_no_result(ct_matmul(x, FLOATS(1, 2)), CT_ERROR_SHAPE, "matmul");
    assert_ok(ct_set_autocast(CT_FLOAT32));
    assert_int_equal(ct_tensor_dtype(square), CT_BFLOAT16);
    assert_values(square, 1);
    assert_ok(ct_backward(total(square)));
    assert_grad(x, 2);
    assert_values(ct_matmul(x, x), 1 + 0x1p-9 + 0x1p-20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_draws_have_their_means),
        SCOPED(test_mistakes),
        SCOPED(test_autocast),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
