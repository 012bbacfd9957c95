/* That each function of activation.h and loss.h hands its arguments to the right places. */
#include "api_support.h"

static const ct_reduction each = CT_REDUCTION_NONE, mean = CT_REDUCTION_MEAN,
                          sum = CT_REDUCTION_SUM;

static ct_tensor *rows(int64_t count, ct_tensor *vector) {
    return ct_view(vector, SHAPE(count, -1));
}

TEST(test_activations) {
    ct_tensor *x = FLOATS(-2, 1);
    assert_values(ct_selu(x), 1.7580993 * expm1(-2), 1.050701);
    assert_values(ct_celu(x, 2), 2 * expm1(-1), 1);
    assert_values(ct_mish(x), -2 * tanh(log1p(exp(-2))), tanh(log1p(M_E)));
    assert_values(ct_logsigmoid(x), -log1p(exp(2)), -log1p(exp(-1)));
    assert_values(ct_softsign(x), -2.0 / 3, 0.5);
    assert_values(ct_tanhshrink(x), tanh(2) - 2, 1 - tanh(1));
    assert_values(ct_hardtanh(x, -1, 0.5), -1, 0.5);
    assert_values(ct_relu6(FLOATS(-1, 7)), 0, 6);
    assert_values(ct_hardsigmoid(x), 1.0 / 6, 4.0 / 6);
    assert_values(ct_hardswish(x), -2.0 / 6, 4.0 / 6);
    assert_values(ct_hardshrink(x, 1.5), -2, 0);
    assert_values(ct_softshrink(x, 1.5), -0.5, 0);
    assert_values(ct_threshold(x, 0, 7), 7, 1);
    assert_values(ct_prelu(x, FLOATS(0.25)), -0.5, 1);
    assert_values(ct_rrelu(x, 0.25, 0.75, false, NULL), -1, 1);
    assert_values(ct_glu(FLOATS(3, 0), 0), 1.5);
    assert_values(ct_gumbel_softmax(FLOATS(-INFINITY, 0), 2, true, 0, NULL), 0, 1);
}

TEST(test_regression_and_likelihoods) {
    ct_tensor *x = FLOATS(1, 4), *zeros = FLOATS(0, 0), *p = FLOATS(0.25, 0.5),
              *yes_no = FLOATS(1, 0);
    assert_values(ct_huber_loss(x, zeros, 2, p, each), 0.125, 3);
    assert_values(ct_smooth_l1_loss(x, zeros, 2, sum), 3.25);
    assert_values(ct_binary_cross_entropy(p, yes_no, x, each), 2 * M_LN2, 4 * M_LN2);
    assert_values(ct_binary_cross_entropy_with_logits(zeros, yes_no, x, p, each), M_LN2 / 4,
                  4 * M_LN2);
    assert_values(ct_multilabel_soft_margin_loss(zeros, yes_no, x, each), 2.5 * M_LN2);
    assert_values(ct_soft_margin_loss(x, FLOATS(-1, 0), each), log1p(M_E), M_LN2);
    assert_values(ct_kl_div(ct_log(p), yes_no, false, mean), M_LN2);
    assert_values(ct_poisson_nll_loss(x, yes_no, false, true, 1, each), 1 - M_LN2, 4);
    assert_values(ct_gaussian_nll_loss(x, zeros, FLOATS(0, 1), false, 0.5, each), 1 - M_LN2 / 2, 8);

    /* Of the four paths of two steps, three spell the one label. */
    ct_tensor *even = leaf(ct_full(CT_FLOAT32, SHAPE(2, 1, 2), -M_LN2));
    ct_tensor *loss = ct_ctc_loss(even, INTEGERS(0), INTEGERS(2), INTEGERS(1), 1, false, sum);
    assert_values(loss, -log(0.75));
    assert_ok(ct_backward(loss));
    assert_grad(even, -1.0 / 6, 1.0 / 6, -1.0 / 6, 1.0 / 6);
}

TEST(test_distances_and_margins) {
    ct_tensor *a = FLOATS(3, 4), *b = FLOATS(4, 3), *signs = FLOATS(1, -1),
              *scores = MATRIX(1, 1, 2, 4);
    assert_values(ct_cosine_similarity(a, b, 0, 10), 0.24);
    assert_values(ct_pairwise_distance(a, b, 1, 2, false), 4);
    assert_values(ct_margin_ranking_loss(a, b, signs, 0.5, each), 1.5, 1.5);
    assert_values(ct_hinge_embedding_loss(a, signs, 5, each), 3, 1);
    assert_values(ct_cosine_embedding_loss(rows(1, a), rows(1, b), FLOATS(-1), 0.5, sum), 0.46);
    assert_values(ct_triplet_margin_loss(a, b, FLOATS(7, 3), 6, 1, 0, true, sum), 5);
    assert_values(ct_multi_margin_loss(scores, INTEGERS(1), 2, 2, FLOATS(1, 3, 1), sum), 17);
    assert_values(ct_multilabel_margin_loss(scores, rows(1, INTEGERS(0, 1, -1)), sum), 7.0 / 3);
}

TEST(test_mistakes) {
    ct_tensor *x = FLOATS(1, 4), *one = INTEGERS(1), *steps = MATRIX(2, 0, 0, 0, 0);
    assert_no_result(ct_huber_loss(x, x, 1, ct_none(), (ct_reduction)7), CT_ERROR_VALUE,
                     "huber_loss: 7 is not");
    assert_no_result(ct_kl_div(x, x, false, (ct_reduction)3), CT_ERROR_VALUE, "kl_div: 3 is not");
    assert_no_result(ct_binary_cross_entropy(x, x, ct_none(), sum), CT_ERROR_VALUE,
                     "binary_cross_entropy: all");
    assert_no_result(ct_ctc_loss(steps, one, INTEGERS(1, 1), one, 0, false, sum), CT_ERROR_SHAPE,
                     "ctc_loss: input_lengths");
    assert_no_result(ct_ctc_loss(steps, one, one, INTEGERS(-1), 0, false, sum), CT_ERROR_VALUE,
                     "ctc_loss: target_lengths");
    assert_no_result(ct_glu(FLOATS(1), 0), CT_ERROR_SHAPE, "glu");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_activations),
        SCOPED(test_regression_and_likelihoods),
        SCOPED(test_distances_and_margins),
        SCOPED(test_mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
