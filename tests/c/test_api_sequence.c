#include "api_support.h"

TEST(test_attention) {
    ct_tensor *query = MATRIX(3, 0, 0, 1), *key = MATRIX(2, 0, log(3));
    ct_tensor *value = leaf(MATRIX(2, 4, 8));
    assert_values(ct_scaled_dot_product_attention(query, key, value, NULL), 6, 6, 7);

    ct_attention_options options;
    ct_attention_options_init(&options, sizeof options);
    options.is_causal = true;
    options.scale = -1;
    ct_tensor *output = ct_scaled_dot_product_attention(query, key, value, &options);
    assert_values(output, 4, 6, 5);
    assert_ok(ct_backward(total(output)));
    assert_grad(value, 2.25, 0.75);

    options.mask = BOOLS(0, 1);
    assert_values(ct_scaled_dot_product_attention(query, key, value, &options), 0, 8, 8);
    options.dropout = 1;
    assert_values(ct_scaled_dot_product_attention(query, key, value, &options), 0, 0, 0);
    assert_no_result(ct_scaled_dot_product_attention(query, key, query, NULL), CT_ERROR_SHAPE,
                     "scaled_dot_product_attention: query, key and value must be");
}

/* With these weights, a ReLU cell makes h = x + 2 h. */
#define DOUBLING MATRIX(1, 1), MATRIX(1, 2)

TEST(test_layers_carry_their_state) {
    ct_tensor *x = leaf(ct_clone(ct_view(FLOATS(1, 2, 3), SHAPE(3, 1, 1))));
    ct_recurrent_state carried;
    ct_tensor *output = ct_recurrent(CT_CELL_RELU, x, TENSORS(DOUBLING), NULL, &carried, NULL);
    assert_values(output, 1, 4, 11);
    assert_true(ct_is_none(carried.memory));
    assert_ok(ct_backward(total(output)));
    assert_grad(x, 7, 3, 1);
    assert_values(ct_recurrent(CT_CELL_RELU, x, TENSORS(DOUBLING), &carried, &carried, NULL), 23,
                  48, 99);
    assert_values(carried.hidden, 99);
    assert_no_result(ct_recurrent((ct_cell)9, x, TENSORS(DOUBLING), NULL, NULL, NULL),
                     CT_ERROR_VALUE, "recurrent: ");
}

TEST(test_sequences_of_different_lengths_in_both_directions) {
    ct_recurrent_options options;
    ct_recurrent_options_init(&options, sizeof options);
    options.bidirectional = true;
    options.batch_sizes = INT_ARRAY(2, 1);
    options.steps = 2;
    ct_tensor *x = MATRIX(3, 1, 5, 3);
    ct_recurrent_state last;
    assert_values(ct_recurrent(CT_CELL_RELU, x, TENSORS(DOUBLING, DOUBLING), NULL, &last, &options),
                  1, 7, 5, 5, 5, 3);
    assert_values(last.hidden, 5, 5, 7, 5);
    options.batch_sizes = INT_ARRAY(1, 2);
    assert_no_result(
        ct_recurrent(CT_CELL_RELU, x, TENSORS(DOUBLING, DOUBLING), NULL, NULL, &options),
        CT_ERROR_SHAPE, "recurrent: batch_sizes must");
}

TEST(test_a_cell_replaces_its_state_unless_it_fails) {
    ct_tensor *zeros = MATRIX(4, 0, 0, 0, 0), *candidate = MATRIX(4, 0, 0, 1, 0);
    ct_recurrent_state carried = {ct_none(), MATRIX(1, 3)};
    double memory = (3 + tanh(2)) / 2;
    assert_ok(ct_recurrent_cell(CT_CELL_LSTM, MATRIX(1, 2), TENSORS(candidate, zeros), &carried));
    assert_fails(ct_recurrent_cell(CT_CELL_LSTM, MATRIX(1, 2, 2), TENSORS(zeros, zeros), &carried),
                 CT_ERROR_SHAPE, "recurrent_cell: the last size of the input");
    assert_values(carried.memory, memory);
    assert_values(carried.hidden, tanh(memory) / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_attention),
        SCOPED(test_layers_carry_their_state),
        SCOPED(test_sequences_of_different_lengths_in_both_directions),
        SCOPED(test_a_cell_replaces_its_state_unless_it_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
