/* Products and linear algebra.
 *
 * A matrix is the last two axes of a tensor, and the others are a batch. Factorizations take
 * floats, and work in double. One that does not exist fails with CT_ERROR_LINALG. Where a function
 * has a second result, it is stored unless its pointer is NULL. */
#ifndef COTAN_LINALG_H
#define COTAN_LINALG_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Products. ct_matmul is in nn.h. ---- */

/* Einstein summation, such as "bqd,bkd->bqk", with NumPy's grammar and at most 64 operands. */
CT_API ct_tensor *ct_einsum(const char *equation, ct_tensor *const *operands, int count);

CT_API ct_tensor *ct_kron(ct_tensor *a, ct_tensor *b);

/* The cross products of the vectors along `dim`, which has size 3. */
CT_API ct_tensor *ct_cross(ct_tensor *a, ct_tensor *b, int64_t dim);

/* The p-norm of the difference between each row of `a` and each row of `b`. */
CT_API ct_tensor *ct_cdist(ct_tensor *a, ct_tensor *b, double p);

/* ---- Systems: the x with a x = b. Batches broadcast. ---- */

/* `b` is matrices, or a vector for each matrix. */
CT_API ct_tensor *ct_solve(ct_tensor *a, ct_tensor *b);

/* Reads one triangle of `a`, and not its diagonal if that is taken as ones. */
CT_API ct_tensor *ct_solve_triangular(ct_tensor *a, ct_tensor *b, bool upper, bool unit_diagonal);

/* `lower` is ct_cholesky(a). */
CT_API ct_tensor *ct_cholesky_solve(ct_tensor *b, ct_tensor *lower);

/* `lu` and `pivots` are from ct_lu_factor(a), and `b` is matrices. */
CT_API ct_tensor *ct_lu_solve(ct_tensor *lu, ct_tensor *pivots, ct_tensor *b);

/* ---- Functions of a matrix ---- */

CT_API ct_tensor *ct_inverse(ct_tensor *a);
CT_API ct_tensor *ct_pinv(ct_tensor *a); /* the pseudoinverse, of any shape and rank */
CT_API ct_tensor *ct_det(ct_tensor *a);
CT_API ct_tensor *ct_slogdet(ct_tensor *a, ct_tensor **logabsdet); /* returns the sign */
CT_API ct_tensor *ct_matrix_power(ct_tensor *a, int64_t n);
CT_API ct_tensor *ct_matrix_exp(ct_tensor *a);

/* `order` is 1, 2 or INFINITY: the greatest column sum, singular value or row sum. With a minus
 * sign it is the least. The Frobenius norm is ct_norm over both axes. */
CT_API ct_tensor *ct_matrix_norm(ct_tensor *a, double order);
CT_API ct_tensor *ct_nuclear_norm(ct_tensor *a); /* the sum of the singular values */

/* ---- Factorizations. Of a symmetric matrix, only the lower triangle is read. ---- */

/* The lower triangle l with l l' = a, for a symmetric positive-definite matrix. */
CT_API ct_tensor *ct_cholesky(ct_tensor *a);

/* Returns both triangles of the LU factorization in one matrix. The pivots are LAPACK's. */
CT_API ct_tensor *ct_lu_factor(ct_tensor *a, ct_tensor **pivots);

/* Returns the q of a = q r, with as many orthonormal columns as the shorter side of `a`. */
CT_API ct_tensor *ct_qr(ct_tensor *a, ct_tensor **r);

/* Returns the rising eigenvalues of a symmetric matrix. The vectors are columns. */
CT_API ct_tensor *ct_eigh(ct_tensor *a, ct_tensor **vectors);

/* Stores the three `factors` of a = u diag(s) vh, where s falls. With `full_matrices`, u and vh are
 * square. */
CT_API ct_status ct_svd(ct_tensor *a, bool full_matrices, ct_tensor **factors);
CT_API ct_tensor *ct_svdvals(ct_tensor *a);

#ifdef __cplusplus
}
#endif

#endif
