/* Joining, embedding, selecting and scattering, as C spells them. */
#include "api_support.h"

TEST(test_joining_and_spreading) {
    ct_tensor *a = FLOATS(1, 2), *b = FLOATS(3, 4, 5), *views[2];
    assert_values(ct_block_diag(TENSORS(a, FLOATS(3))), 1, 2, 0, 0, 0, 3);
    assert_ok(ct_meshgrid(TENSORS(a, b), views));
    assert_values(views[0], 1, 1, 1, 2, 2, 2);
    assert_values(views[1], 3, 4, 5, 3, 4, 5);
    assert_ok(ct_broadcast_tensors(TENSORS(a, FLOATS(7)), views));
    assert_values(views[1], 7, 7);
    assert_fails(ct_broadcast_tensors(TENSORS(a, b), views), CT_ERROR_SHAPE, "broadcast_tensors: ");
    assert_true(!views[0] && !views[1]);
    assert_values(ct_repeat_interleave(a, INTEGERS(2, 1), 0), 1, 1, 2);
    assert_values(ct_sliding_windows(b, 0, 2, 1), 3, 4, 4, 5);
    assert_values(ct_rot90(MATRIX(2, 1, 2, 3, 4), 1, 0, 1), 2, 4, 1, 3);
    assert_values(ct_logspace(CT_FLOAT64, 0, 2, 3, 2), 1, 2, 4);
    assert_values(ct_view_dtype(FLOATS(2), CT_INT32), 0x40000000);
}

TEST(test_diagonals_and_regions) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4);
    assert_values(ct_diag(x, 0), 1, 4);
    assert_values(ct_diag_embed(FLOATS(5), -1, 0, 1), 0, 0, 5, 0);
    assert_values(ct_slice_scatter(FLOATS(1, 2, 3), FLOATS(8, 9), 0, 0, 3, 2), 8, 2, 9);
    assert_values(ct_tril_indices(2, 2, 0), 0, 1, 1, 0, 0, 1);
    assert_values(ct_triu_indices(2, 2, 1), 0, 1);
    assert_ok(ct_fill_diagonal_(x, ct_scalar(0)));
    assert_values(x, 0, 2, 3, 0);
}

TEST(test_positions_and_masks) {
    ct_tensor *x = FLOATS(1, 2, 3), *ends = INTEGERS(2, 0), *mask = BOOLS(1, 0, 1);
    assert_values(ct_take(x, ends), 3, 1);
    assert_values(ct_take_along_dim(x, INTEGERS(-1), 0), 3);
    assert_values(ct_index_copy(x, 0, ends, FLOATS(8, 9)), 9, 2, 8);
    assert_values(ct_index_fill(x, 0, ends, ct_scalar(0)), 0, 2, 0);
    assert_values(ct_masked_select(x, mask), 1, 3);
    assert_values(ct_masked_scatter(x, mask, FLOATS(8, 9)), 8, 2, 9);
    assert_values(ct_scatter_reduce(x, 0, INTEGERS(1, 1), FLOATS(4, 5), CT_FOLD_PROD, false), 1, 20,
                  3);
    assert_no_result(ct_scatter_reduce(x, 0, ends, x, (ct_fold)5, true), CT_ERROR_VALUE,
                     "scatter_reduce: ");
}

TEST(test_ranks_sets_and_counts) {
    ct_tensor *x = INTEGERS(3, 1, 3, 0), *second, *results[3];
    assert_values(ct_kthvalue(x, 2, 0, false, &second), 1);
    assert_values(second, 1);
    assert_values(ct_mode(x, 0, false, &second), 3);
    assert_values(second, 2);
    assert_ok(ct_unique(x, 0, false, results));
    assert_values(results[0], 0, 1, 3);
    assert_values(results[1], 2, 1, 2, 0);
    assert_values(results[2], 1, 1, 2);
    assert_fails(ct_unique(x, 0, false, NULL), CT_ERROR_VALUE, "unique: ");
    assert_values(ct_isin(x, INTEGERS(0, 3)), 1, 0, 1, 1);
    assert_values(ct_bincount(x, ct_none(), 5), 1, 1, 0, 2, 0);
    assert_values(ct_bincount(x, FLOATS(1, 2, 4, 8), 0), 8, 2, 0, 5);
    assert_values(ct_histc(FLOATS(0, 1, 3, 9), 2, 0, 4), 2, 1);
    assert_values(ct_frexp(FLOATS(6), &second), 0.75);
    assert_values(second, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_joining_and_spreading),
        SCOPED(test_diagonals_and_regions),
        SCOPED(test_positions_and_masks),
        SCOPED(test_ranks_sets_and_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
