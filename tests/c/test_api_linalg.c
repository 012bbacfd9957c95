/* Products, linear algebra, scans and searches from C, and their failed allocations. */
#include "api_support.h"

TEST(test_products) {
    ct_tensor *a = leaf(MATRIX(2, 1, 2, 3, 4)), *v = FLOATS(1, -1);
    assert_ok(ct_backward(ct_einsum("i,ij,j", TENSORS(v, a, v))));
    assert_grad(a, 1, -1, -1, 1);
    assert_values(ct_kron(v, FLOATS(2, 3)), 2, 3, -2, -3);
    assert_values(ct_cross(FLOATS(1, 0, 0), FLOATS(0, 2, 0), 0), 0, 0, 2);
    assert_values(ct_cdist(a, MATRIX(1, 0, 0), 1), 3, 7);
    assert_no_result(ct_einsum("ij->k", TENSORS(a)), CT_ERROR_VALUE, "einsum: the result's");
    assert_no_result(ct_einsum(NULL, TENSORS(a)), CT_ERROR_VALUE, "einsum: the equation");
}

TEST(test_systems_and_factors) {
    ct_tensor *a = MATRIX(2, 4, 2, 2, 10), *b = MATRIX(2, 8, 22), *second, *factors[3];
    assert_values(ct_solve(a, b), 1, 2);
    assert_values(ct_cholesky(a), 2, 0, 1, 3);
    assert_values(ct_cholesky_solve(b, ct_cholesky(a)), 1, 2);
    assert_values(ct_solve_triangular(a, b, false, true), 8, 6);
    assert_values(ct_det(a), 36);
    assert_values(ct_slogdet(a, &second), 1);
    assert_values(second, log(36));
    assert_values(ct_matrix_power(a, 2), 20, 28, 28, 104);
    assert_values(ct_matrix_exp(MATRIX(2, 0, 3, 0, 0)), 1, 3, 0, 1);
    assert_values(ct_eigh(MATRIX(2, 2, 1, 1, 2), NULL), 1, 3);
    assert_values(ct_qr(MATRIX(2, 3, 4), &second), -0.6, -0.8);
    assert_values(second, -5);
    assert_values(ct_pinv(MATRIX(1, 3, 4)), 0.12, 0.16);
    assert_ok(ct_svd(MATRIX(1, 3, 4), true, factors));
    assert_values(factors[1], 5);
    assert_shape(factors[2], 2, 2);
    assert_no_result(ct_inverse(MATRIX(2, 1, 2, 2, 4)), CT_ERROR_LINALG, "inverse: the matrix is");
}

TEST(test_scans_and_searches) {
    ct_tensor *x = FLOATS(2, 5, 1, 5), *places;
    assert_values(ct_cumprod(x, 0), 2, 10, 10, 50);
    assert_values(ct_cummax(x, 0, &places), 2, 5, 5, 5);
    assert_values(places, 0, 1, 1, 3);
    assert_values(ct_logcumsumexp(FLOATS(0, 0), 0), 0, M_LN2);
    assert_values(ct_median(x, 0, false, NULL), 2);
    assert_values(ct_quantile(x, ct_scalar(0.5), 0, false), 3.5);
    assert_values(ct_searchsorted(INTEGERS(1, 2, 3), x, true), 2, 3, 1, 3);
}

TEST(test_lu_factors_solve_a_system) {
    ct_tensor *a = MATRIX(2, 1, 2, 4, 4), *pivots, *lu = ct_lu_factor(a, &pivots);
    assert_values(ct_lu_factor(a, NULL), 4, 4, 0.25, 1);
    assert_values(pivots, 2, 2);
    assert_values(ct_lu_solve(lu, pivots, MATRIX(2, 5, 12)), 1, 2);
    assert_no_result(ct_lu_factor(MATRIX(2, 1, 2, 2, 4), &pivots), CT_ERROR_LINALG, "lu_factor");
    assert_null(pivots);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_products),
        SCOPED(test_systems_and_factors),
        SCOPED(test_scans_and_searches),
        SCOPED(test_lu_factors_solve_a_system),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
