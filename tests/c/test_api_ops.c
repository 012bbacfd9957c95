/* Each op's C function hands its arguments to the right op, in the right order. The Python tests
 * cover the ops themselves. */
#include "api_support.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

TEST(test_functions_of_libm) {
    static const struct {
        ct_tensor *(*op)(ct_tensor *);
        double (*reference)(double);
    } rows[] = {
        {ct_sqrt, sqrt}, {ct_exp, exp},   {ct_exp2, exp2},   {ct_expm1, expm1},
        {ct_log, log},   {ct_log2, log2}, {ct_log10, log10}, {ct_log1p, log1p},
        {ct_sin, sin},   {ct_cos, cos},   {ct_tan, tan},     {ct_asin, asin},
        {ct_acos, acos}, {ct_atan, atan}, {ct_sinh, sinh},   {ct_cosh, cosh},
        {ct_tanh, tanh}, {ct_erf, erf},   {ct_erfc, erfc},   {ct_sigmoid, sigmoid},
    };
    for (int i = 0; i < COUNT(rows); i++)
        assert_values(rows[i].op(DOUBLES(0.3, 0.9)), rows[i].reference(0.3),
                      rows[i].reference(0.9));
}

TEST(test_arithmetic) {
    ct_tensor *a = FLOATS(7, -7), *b = FLOATS(2, 4), *x = FLOATS(-1.5, 2.5);
    assert_values(ct_add(a, b), 9, -3);
    assert_values(ct_sub(a, b), 5, -11);
    assert_values(ct_mul(a, b), 14, -28);
    assert_values(ct_div(a, b), 3.5, -1.75);
    assert_values(ct_floor_divide(a, b), 3, -2);
    assert_values(ct_trunc_divide(a, b), 3, -1);
    assert_values(ct_remainder(a, b), 1, 1);
    assert_values(ct_fmod(a, b), 1, -3);
    assert_values(ct_pow(a, b), 49, 2401);
    assert_values(ct_maximum(a, b), 7, 4);
    assert_values(ct_minimum(a, b), 2, -7);
    assert_values(ct_atan2(a, b), atan2(7, 2), atan2(-7, 4));
    assert_values(ct_neg(x), 1.5, -2.5);
    assert_values(ct_abs(x), 1.5, 2.5);
    assert_values(ct_sign(x), -1, 1);
    assert_values(ct_square(x), 2.25, 6.25);
    assert_values(ct_reciprocal(b), 0.5, 0.25);
    assert_values(ct_rsqrt(b), sqrt(0.5), 0.5);
    assert_values(ct_floor(x), -2, 2);
    assert_values(ct_ceil(x), -1, 3);
    assert_values(ct_trunc(x), -1, 2);
    assert_values(ct_round(FLOATS(-1.5, 2.5, 0.7)), -2, 2, 1);
    assert_values(ct_addcmul(x, a, b), 12.5, -25.5);
    assert_values(ct_lerp(a, b, ct_scalar(0.25)), 5.75, -4.25);
    assert_values(ct_clamp(a, ct_scalar(-1), b), 2, -1);
    assert_values(ct_clamp(a, ct_none(), b), 2, -7);
    assert_values(ct_add_n(TENSORS(a, b, x)), 7.5, -0.5);
}

TEST(test_activations) {
    ct_tensor *x = DOUBLES(-1, 2);
    assert_values(ct_relu(x), 0, 2);
    assert_values(ct_silu(x), -sigmoid(-1), 2 * sigmoid(2));
    assert_values(ct_gelu(x), -erfc(M_SQRT1_2) / 2, erfc(-M_SQRT2));
    assert_values(ct_gelu_tanh(DOUBLES(2)), 1 + tanh(sqrt(2 / M_PI) * (2 + 0.044715 * 8)));
    assert_values(ct_leaky_relu(x, 0.1), -0.1, 2);
    assert_values(ct_elu(x, 3), 3 * expm1(-1), 2);
    assert_values(ct_softplus(x, 2, 3), log1p(exp(-2)) / 2, 2);
}

TEST(test_comparisons_and_bits) {
    ct_tensor *a = INTEGERS(1, 2, 3), *two = ct_scalar_int(2), *odd = FLOATS(NAN, INFINITY, 1);
    assert_values(ct_eq(a, two), 0, 1, 0);
    assert_values(ct_ne(a, two), 1, 0, 1);
    assert_values(ct_lt(a, two), 1, 0, 0);
    assert_values(ct_le(a, two), 1, 1, 0);
    assert_values(ct_gt(a, two), 0, 0, 1);
    assert_values(ct_ge(a, two), 0, 1, 1);
    assert_values(ct_isnan(odd), 1, 0, 0);
    assert_values(ct_isinf(odd), 0, 1, 0);
    assert_values(ct_isfinite(odd), 0, 0, 1);
    assert_values(ct_isclose(FLOATS(NAN, 105, 0.05), FLOATS(NAN, 100, 0), 0.1, 0, true), 1, 1, 0);
    assert_values(ct_bitwise_and(a, two), 0, 2, 2);
    assert_values(ct_bitwise_or(a, two), 3, 2, 3);
    assert_values(ct_bitwise_xor(a, two), 3, 0, 1);
    assert_values(ct_bitwise_left_shift(a, two), 4, 8, 12);
    assert_values(ct_bitwise_right_shift(a, ct_scalar_int(1)), 0, 1, 1);
    assert_values(ct_bitwise_not(a), -2, -3, -4);

    ct_tensor *p = BOOLS(0, 1, 1), *q = BOOLS(0, 0, 1);
    assert_values(ct_logical_and(p, q), 0, 0, 1);
    assert_values(ct_logical_or(p, q), 0, 1, 1);
    assert_values(ct_logical_xor(p, q), 0, 1, 0);
    assert_values(ct_logical_not(p), 1, 0, 0);
    assert_values(ct_where(p, a, ct_scalar_int(9)), 9, 2, 3);
    assert_values(ct_masked_fill(a, p, ct_scalar_int(9)), 1, 9, 9);
}

TEST(test_reductions) {
    ct_tensor *x = MATRIX(2, 1, 5, 3, 4, 2, 0), *positions;
    assert_values(ct_sum(x, DIMS(0), false), 5, 7, 3);
    assert_shape(ct_sum(x, DIMS(-1), true), 2, 1);
    assert_values(ct_prod(x, DIMS(1), false), 15, 0);
    assert_values(ct_cumsum(x, 1), 1, 6, 9, 4, 6, 6);
    assert_values(ct_mean(x, NULL, 0, false), 2.5);
    assert_values(ct_var(x, DIMS(1), 0, false), 8.0 / 3, 8.0 / 3);
    assert_values(ct_std(x, DIMS(1), 1, false), 2, 2);
    assert_values(ct_amax(x, DIMS(1), false), 5, 4);
    assert_values(ct_amin(x, DIMS(1), false), 1, 0);
    assert_values(ct_all(x, DIMS(1), false), 1, 0);
    assert_values(ct_any(ct_gt(x, ct_scalar(4)), DIMS(0), false), 0, 1, 0);
    assert_values(ct_argmax(x, 1, false), 1, 0);
    assert_values(ct_argmin(x, 1, false), 0, 2);
    assert_values(ct_max(x, 0, false, &positions), 4, 5, 3);
    assert_values(positions, 1, 0, 0);
    assert_values(ct_min(x, 0, false, NULL), 1, 2, 0);
    assert_values(ct_sort(x, 1, true, &positions), 5, 3, 1, 4, 2, 0);
    assert_values(positions, 1, 2, 0, 0, 1, 2);
    assert_values(ct_topk(x, 2, 1, false, &positions), 1, 3, 0, 2);
    assert_values(positions, 0, 2, 2, 1);
}

TEST(test_softmax_and_norms) {
    ct_tensor *logits = DOUBLES(0, log(3)), *x = DOUBLES(3, -4), *norm;
    assert_values(ct_logsumexp(logits, NULL, 0, false), log(4));
    assert_values(ct_softmax(logits, 0), 0.25, 0.75);
    assert_values(ct_log_softmax(logits, -1), log(0.25), log(0.75));
    assert_values(ct_norm(x, 1, NULL, 0, false), 7);
    assert_values(ct_normalize(x, 2, 0, 1e-12), 0.6, -0.8);
    assert_values(ct_l2_normalize(x, 0, 11, &norm), 0.5, -4.0 / 6);
    assert_values(norm, 6);
}

TEST(test_rearranging) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4), *y = MATRIX(2, 5, 6, 7, 8);
    assert_values(ct_cat(TENSORS(x, y), 1), 1, 2, 5, 6, 3, 4, 7, 8);
    assert_values(ct_stack(TENSORS(x, y), -1), 1, 5, 2, 6, 3, 7, 4, 8);
    assert_values(ct_repeat(x, DIMS(1, 2)), 1, 2, 1, 2, 3, 4, 3, 4);
    assert_values(ct_flip(x, DIMS(0)), 3, 4, 1, 2);
    assert_values(ct_roll(FLOATS(1, 2, 3), 1, 0), 3, 1, 2);
    assert_values(ct_tril(x, 0), 1, 0, 3, 4);
    assert_values(ct_triu(x, 1), 0, 2, 0, 0);
}

TEST(test_layers) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4), *weight = MATRIX(2, 5, 6, 7, 8);
    assert_values(ct_matmul(x, weight), 19, 22, 43, 50);
    assert_values(ct_linear(x, weight, FLOATS(100, 200)), 117, 223, 139, 253);
    assert_values(ct_linear(x, weight, ct_none()), 17, 23, 39, 53);
    assert_values(ct_layer_norm(x, 1, FLOATS(2, 4), FLOATS(10, 20), 0.75), 9, 22, 9, 22);
    ct_tensor *rows = ct_embedding(INTEGERS(1, 0, 1), leaf(weight), 0);
    assert_values(rows, 7, 8, 5, 6, 7, 8);
    assert_ok(ct_backward(total(rows)));
    assert_grad(weight, 0, 0, 2, 2);
}

TEST(test_images) {
    ct_tensor *image = ct_view(ct_arange(CT_FLOAT32, 1, 10, 1), SHAPE(1, 1, 3, 3));
    ct_tensor *kernel = ct_view(FLOATS(1, 0, 0, 2), SHAPE(1, 1, 2, 2));
    assert_values(ct_conv2d(image, kernel, FLOATS(0.5), NULL), 11.5, 14.5, 20.5, 23.5);
    ct_conv_options conv;
    ct_conv_options_init(&conv, sizeof conv);
    conv.stride[0] = 2;
    conv.padding[1] = 1;
    assert_values(ct_conv2d(image, kernel, ct_none(), &conv), 8, 11, 14, 3);

    assert_values(ct_max_pool2d(image, 1, 3, NULL), 3, 6, 9);
    ct_pool_options pool;
    ct_pool_options_init(&pool, sizeof pool);
    pool.ceil_mode = true;
    assert_values(ct_max_pool2d(image, 2, 2, &pool), 5, 6, 8, 9);
    assert_values(ct_avg_pool2d(image, 2, 2, &pool), 3, 4.5, 7.5, 9);
    assert_values(ct_adaptive_avg_pool2d(image, 1, 2), 4.5, 5.5);
}

TEST(test_losses) {
    ct_tensor *x = FLOATS(1, 5), *target = FLOATS(2, 2), *labels = INTEGERS(1, 0);
    ct_tensor *logits = ct_log(MATRIX(2, 1, 3, 1, 1));
    assert_values(ct_l1_loss(x, target, NULL), 2);
    assert_values(ct_mse_loss(x, target, NULL), 5);
    assert_values(ct_cross_entropy(logits, labels, NULL), -(log(0.75) + log(0.5)) / 2);
    ct_loss_options options;
    ct_loss_options_init(&options, sizeof options);
    options.reduction = CT_REDUCTION_NONE;
    options.weight = FLOATS(2, 3);
    assert_values(ct_mse_loss(x, target, &options), 2, 27);
    options.ignore_index = 0;
    assert_values(ct_nll_loss(logits, labels, &options), -3 * log(3), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_functions_of_libm),
        SCOPED(test_arithmetic),
        SCOPED(test_activations),
        SCOPED(test_comparisons_and_bits),
        SCOPED(test_reductions),
        SCOPED(test_softmax_and_norms),
        SCOPED(test_rearranging),
        SCOPED(test_layers),
        SCOPED(test_images),
        SCOPED(test_losses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
