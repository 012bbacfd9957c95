/* Public functions that nothing in the library calls. The table of ops checks their values in full,
 * so this checks that each reaches its op, with its arguments in order. */
#include "api_support.h"

TEST(test_special_functions) {
    ct_tensor *half = DOUBLES(0.5), *one = DOUBLES(1), *two = DOUBLES(2);
    assert_values(ct_asinh(two), asinh(2));
    assert_values(ct_acosh(two), acosh(2));
    assert_values(ct_atanh(half), atanh(0.5));
    assert_values(ct_sinc(half), M_2_PI);
    assert_values(ct_logit(DOUBLES(0.75)), log(3));
    assert_values(ct_entr(half), log(2) / 2);
    assert_values(ct_log_ndtr(one), log(erfc(-M_SQRT1_2) / 2));
    assert_values(ct_mvlgamma(two, 2), log(M_PI) / 2 + lgamma(2) + lgamma(1.5));
    assert_values(ct_igamma(one, two), 1 - exp(-2));
    assert_values(ct_igammac(one, two), exp(-2));
    assert_values(ct_xlog1py(two, half), 2 * log(1.5));
    assert_values(ct_logaddexp(one, two), log(exp(1) + exp(2)));
    assert_values(ct_logaddexp2(one, two), log2(6));

    double i0 = 0, i1 = 0; /* their power series at 2 */
    for (int k = 0; k < 20; k++) {
        i0 += 1 / (tgamma(k + 1) * tgamma(k + 1));
        i1 += 1 / (tgamma(k + 1) * tgamma(k + 2));
    }
    assert_values(ct_i0(two), i0);
    assert_values(ct_i1(two), i1);
    assert_values(ct_i1e(two), i1 * exp(-2));
}

TEST(test_the_parts_of_numbers) {
    ct_tensor *x = DOUBLES(-2.5, 0);
    assert_near(ct_item(ct_nextafter(DOUBLES(1), DOUBLES(2))), nextafter(1, 2), 0);
    assert_values(ct_signbit(x), 1, 0);
    assert_values(ct_fmin(x, DOUBLES(NAN, -1)), -2.5, -1);
    assert_values(ct_heaviside(x, DOUBLES(7)), 0, 7);
    assert_values(ct_float_power(INTEGERS(2), INTEGERS(-1)), 0.5);
    assert_values(ct_lcm(INTEGERS(4), INTEGERS(6)), 12);
    assert_values(ct_frac(x), -0.5, 0);
    assert_values(ct_angle(x), M_PI, 0);
    assert_values(ct_deg2rad(DOUBLES(90)), M_PI_2);
    assert_values(ct_rad2deg(DOUBLES(M_PI)), 180);
}

TEST(test_positions) {
    ct_tensor *indices;
    assert_values(ct_cummin(FLOATS(2, 3, 1), 0, &indices), 2, 2, 1);
    assert_values(indices, 0, 0, 2);
    assert_values(ct_nonzero_static(FLOATS(0, 5), 2, -3), 1, -3);
}

TEST(test_norms) {
    ct_tensor *x = ct_view(DOUBLES(1, 3, 10, 30), SHAPE(1, 2, 2));
    ct_tensor *weight = DOUBLES(2, 3), *bias = DOUBLES(0, 1);
    double a = 1 / sqrt(1 + 1e-5), b = 10 / sqrt(100 + 1e-5);
    assert_values(ct_instance_norm(x, weight, bias, NULL), -2 * a, 2 * a, 1 - 3 * b, 1 + 3 * b);
    assert_values(ct_group_norm(x, 2, weight, bias, 0), -2, 2, -2, 4);
    assert_values(ct_rms_norm(DOUBLES(1, 7), 1, weight, 0), 0.4, 4.2);
}

static ct_tensor *doubled(void *context, ct_tensor *grad) {
    (void)context;
    return ct_add(grad, grad);
}

TEST(test_a_removed_hook_no_longer_runs) {
    ct_tensor *x = leaf(FLOATS(1));
    ct_hook *hook;
    assert_ok(ct_register_hook(x, doubled, NULL, NULL, &hook));
    assert_ok(ct_backward(total(x)));
    assert_grad(x, 2);
    ct_hook_remove(hook);
    assert_ok(ct_backward(total(x)));
    assert_grad(x, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_special_functions),
        SCOPED(test_the_parts_of_numbers),
        SCOPED(test_positions),
        SCOPED(test_norms),
        SCOPED(test_a_removed_hook_no_longer_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
