/* Views, writes and indexing, and how the tape follows them. */
#include "api_support.h"

TEST(test_views) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4, 5, 6), *cube = ct_zeros(CT_INT8, SHAPE(2, 1, 3));
    assert_shape(ct_view(x, SHAPE(-1, 2)), 3, 2);
    assert_no_result(ct_view(ct_transpose(x, 0, 1), SHAPE(6)), CT_ERROR_SHAPE, "view: ");
    assert_values(ct_reshape(ct_transpose(x, 0, 1), SHAPE(6)), 1, 4, 2, 5, 3, 6);
    assert_shape(ct_flatten(cube, 1, -1), 2, 3);
    assert_shape(ct_expand(cube, SHAPE(-1, 4, 3)), 2, 4, 3);
    assert_shape(ct_permute(cube, DIMS(2, 0, 1)), 3, 2, 1);
    assert_shape(ct_movedim(cube, 0, -1), 1, 3, 2);
    assert_shape(ct_squeeze(cube, NULL, 0), 2, 3);
    assert_shape(ct_unsqueeze(x, -1), 2, 3, 1);
    assert_values(ct_select(x, 1, -1), 3, 6);
    assert_values(ct_narrow(x, 1, 1, 2), 2, 3, 5, 6);
    assert_values(ct_slice(x, 1, 0, 99, 2), 1, 3, 4, 6);
    assert_values(ct_diagonal(x, 1, 0, 1), 2, 6);
    assert_values(ct_as_strided(x, SHAPE(2, 2), INT_ARRAY(1, 1), 3), 4, 5, 5, 6);
    ct_tensor *pieces[2];
    assert_ok(ct_split(x, DIMS(1, 2), 1, pieces));
    assert_values(pieces[0], 1, 4);
    assert_ok(ct_zero_(pieces[1]));
    assert_values(x, 1, 0, 0, 4, 0, 0);
}

TEST(test_in_place_ops) {
    ct_tensor *x = FLOATS(1, 2, 3);
    assert_ok(ct_add_(x, DOUBLES(1, 2, 3)));
    assert_ok(ct_mul_(x, x));
    assert_ok(ct_sub_(x, ct_scalar(8)));
    assert_ok(ct_div_(x, FLOATS(2)));
    assert_values(x, -2, 4, 14);
    assert_ok(ct_relu_(x));
    assert_ok(ct_clamp_(x, ct_none(), ct_scalar(5)));
    assert_values(x, 0, 4, 5);

    assert_fails(ct_add_(x, MATRIX(2, 1, 2)), CT_ERROR_SHAPE, "add");
    assert_fails(ct_mul_(INTEGERS(1), ct_scalar(0.5)), CT_ERROR_DTYPE, "mul");
    assert_fails(ct_add_(ct_expand(x, SHAPE(2, 3)), x), CT_ERROR_STATE, "add");
    assert_fails(ct_add_(ct_scalar(1), ct_scalar(1)), CT_ERROR_STATE, "add");
    assert_values(x, 0, 4, 5);
}

TEST(test_a_write_reads_overlapping_operands_first) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4), *y = FLOATS(1, 2, 3, 4);
    assert_ok(ct_add_(x, ct_transpose(x, 0, 1)));
    assert_values(x, 2, 5, 5, 8);
    assert_ok(ct_copy_(ct_narrow(y, 0, 1, 3), ct_narrow(y, 0, 0, 3)));
    assert_values(y, 1, 1, 2, 3);
    assert_ok(ct_sub_(y, ct_select(y, 0, 0)));
    assert_values(y, 0, 0, 1, 2);
}

TEST(test_overwriting_a_saved_value_is_noticed) {
    ct_tensor *x = leaf(FLOATS(1, 2)), *y = ct_exp(x), *factor = FLOATS(3, 4);
    assert_ok(ct_mul_(ct_select(y, 0, 0), ct_scalar(2)));
    assert_fails(ct_backward(total(y)), CT_ERROR_STATE, "backward of exp: one of the variables");
    y = total(ct_mul(x, factor));
    assert_ok(ct_zero_(ct_detach(factor)));
    assert_fails(ct_backward(y), CT_ERROR_STATE, "backward of mul: one of the variables");
    assert_true(ct_is_none(ct_tensor_grad(x)));

    y = total(ct_add(x, factor)); /* which saves nothing */
    assert_ok(ct_fill_(factor, 1));
    assert_ok(ct_backward(y));
    assert_grad(x, 1, 1);
}

TEST(test_a_leaf_is_written_only_with_grad_mode_off) {
    ct_tensor *x = leaf(FLOATS(1, 2));
    assert_fails(ct_add_(x, x), CT_ERROR_STATE, "add");
    assert_fails(ct_copy_(ct_select(x, 0, 0), ct_scalar(1)), CT_ERROR_STATE, "copy_: a view of");
    assert_true(ct_set_grad_enabled(false));
    assert_false(ct_is_grad_enabled());
    assert_ok(ct_add_(x, x));
    ct_tensor *untracked = ct_select(x, 0, 0);
    assert_false(ct_set_grad_enabled(true));
    assert_fails(ct_add_(untracked, ct_scalar(1)), CT_ERROR_STATE, "add");
    assert_values(x, 2, 4);
    assert_true(ct_is_leaf(x));
}

TEST(test_gradients_follow_writes_through_views) {
    ct_tensor *x = leaf(DOUBLES(1, 2, 3)), *w = leaf(DOUBLES(5)), *y = ct_clone(x);
    ct_tensor *tail = ct_narrow(y, 0, 1, 2), *head = ct_narrow(y, 0, 0, 2);
    assert_ok(ct_mul_(head, head));
    assert_ok(ct_mul_(ct_select(y, 0, 2), ct_select(w, 0, 0)));
    assert_ok(ct_backward(total(ct_square(tail)))); /* x1^4 + (x2 w)^2 */
    assert_grad(x, 0, 32, 150);
    assert_grad(w, 90);
}

TEST(test_a_write_gives_history_to_earlier_views) {
    ct_tensor *x = leaf(FLOATS(2)), *buffer = ct_zeros(CT_FLOAT32, SHAPE(2, 2));
    ct_tensor *row = ct_select(buffer, 0, 1);
    assert_ok(ct_copy_(ct_select(buffer, 1, 0), x));
    assert_true(ct_requires_grad(row));
    assert_ok(ct_backward(total(ct_mul(row, FLOATS(3, 7)))));
    assert_grad(x, 3);
}

TEST(test_second_derivatives_follow_writes) {
    ct_tensor *x = leaf(DOUBLES(2, 3)), *y = ct_square(x), *first;
    assert_ok(ct_mul_(ct_select(y, 0, 0), ct_select(y, 0, 1)));
    y = total(y); /* x0^2 x1^2 + x1^2 */
    ct_backward_options options;
    ct_backward_options_init(&options, sizeof options);
    options.create_graph = options.retain_graph = true;
    assert_ok(ct_autograd_grad(&y, 1, &x, 1, &first, &options));
    assert_values(first, 36, 30);
    assert_ok(ct_backward(ct_select(first, 0, 1)));
    assert_grad(x, 24, 10);
}

TEST(test_reading_by_subscripts) {
    ct_tensor *x = MATRIX(3, 0, 1, 2, 3, 4, 5, 6, 7, 8);
    ct_tensor *view = ct_index(x, SUBSCRIPTS(AT(-1), RANGE(0, INT64_MAX, 2)));
    assert_values(view, 6, 8);
    assert_ptr_equal(ct_data(view), (float *)ct_data(x) + 6);
    assert_shape(ct_index(x, SUBSCRIPTS({.kind = CT_INDEX_ELLIPSIS}, {.kind = CT_INDEX_NEW_AXIS})),
                 3, 3, 1);
    assert_values(ct_index(x, SUBSCRIPTS(BY(INTEGERS(2, 0)), BY(INTEGERS(-1, 1)))), 8, 1);
    assert_values(ct_index(x, SUBSCRIPTS(BY(BOOLS(1, 0, 1)), AT(1))), 1, 7);
    assert_values(ct_index(x, SUBSCRIPTS(BY(ct_gt(x, ct_scalar(5))))), 6, 7, 8);
}

TEST(test_writing_by_subscripts) {
    ct_tensor *x = ct_zeros(CT_FLOAT32, SHAPE(4)), *values = leaf(FLOATS(1, 2, 3));
    assert_ok(ct_index_put_(x, SUBSCRIPTS(BY(INTEGERS(0, 3, 0))), values, true));
    assert_ok(ct_index_put_(x, SUBSCRIPTS(AT(1)), ct_scalar(9), false));
    assert_ok(ct_index_put_(x, SUBSCRIPTS(BY(BOOLS(0, 0, 1, 1))), ct_scalar(5), false));
    assert_fails(ct_index_put_(x, SUBSCRIPTS(BY(INTEGERS(0, 4))), ct_scalar(7), false),
                 CT_ERROR_INDEX, "index_put_: ");
    assert_values(x, 4, 9, 5, 5);
    assert_ok(ct_backward(total(ct_square(x))));
    assert_grad(values, 8, 0, 8);
}

TEST(test_indexing_ops) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4), *column = MATRIX(2, 10, 20);
    ct_tensor *index = ct_view(INTEGERS(1, 0), SHAPE(2, 1));
    assert_values(ct_index_select(x, 1, INTEGERS(1, 1)), 2, 2, 4, 4);
    assert_values(ct_index_add(x, 1, INTEGERS(1), column), 1, 12, 3, 24);
    assert_values(ct_gather(x, 1, index), 2, 3);
    assert_values(ct_scatter(x, 1, index, column), 1, 10, 20, 4);
    assert_values(ct_scatter_add(x, 1, index, column), 1, 12, 23, 4);
    assert_values(ct_nonzero(MATRIX(2, 0, 5, 6, 0)), 0, 1, 1, 0);
    assert_values(ct_one_hot(INTEGERS(2, 0), -1), 0, 0, 1, 1, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_views),
        SCOPED(test_in_place_ops),
        SCOPED(test_a_write_reads_overlapping_operands_first),
        SCOPED(test_overwriting_a_saved_value_is_noticed),
        SCOPED(test_a_leaf_is_written_only_with_grad_mode_off),
        SCOPED(test_gradients_follow_writes_through_views),
        SCOPED(test_a_write_gives_history_to_earlier_views),
        SCOPED(test_second_derivatives_follow_writes),
        SCOPED(test_reading_by_subscripts),
        SCOPED(test_writing_by_subscripts),
        SCOPED(test_indexing_ops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
