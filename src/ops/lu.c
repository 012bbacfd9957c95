/* Determinants, and the LU factorization that they come from. */
#include "ops/matrix.h"
#include "ops/solve.h"

static ct_tensor *for_each_entry(ct_tensor *numbers) {
    return ct_unsqueeze(ct_unsqueeze(numbers, -1), -1);
}

static ct_status infer_det(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_square(args));
    return cti_per_matrix(output, args[0].tensor->layout.dtype, args[0].tensor, 0, NULL);
}

static ct_status infer_cofactors(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_square(args));
    return cti_layout_init(output, args[0].tensor->layout.dtype, CTI_SHAPE_OF(args[0].tensor));
}

static ct_tensor *transposed_inverse(ct_tensor *a) {
    return cti_solve_unchecked(cti_mt(a), cti_identities(a));
}

/* The greatest magnitude over the last one or two axes, or 1 for zeros. It has no history. */
static ct_tensor *magnitude(ct_tensor *x, int axes) {
    ct_tensor *peak = ct_amax(ct_abs(ct_detach(x)), (int64_t[]){-1, -2}, axes, true);
    return cti_replaced(peak, cti_is_zero(peak), 1);
}

static cti_op op_cofactors;

/* A determinant is linear in each row. So its slope along `grad` is the sum of n determinants, each
 * with one row taken from `grad`, and this is the gradient of that sum. It needs no inverse. */
static ct_tensor *cofactors_grad_by_rows(ct_tensor *a, ct_tensor *grad) {
    ct_tensor *is_taken = ct_unsqueeze(ct_eye(CT_BOOL, cti_rows(a), cti_rows(a)), -1);
    /* Elimination's error follows the largest row, so the rows get the size of the matrix. */
    ct_tensor *size = magnitude(a, 2), *row_sizes = magnitude(grad, 1);
    ct_tensor *rows = ct_mul(ct_div(grad, row_sizes), size);
    ct_tensor *mixed = ct_where(is_taken, ct_unsqueeze(rows, -2), ct_unsqueeze(a, -3));
    ct_tensor *terms = cti_replaced(CTI_CALL(op_cofactors, CTI_TENSOR(mixed)), is_taken, 0);
    /* A row of zeros gives exactly 0, but still has a derivative. */
    ct_tensor *is_blank = ct_all(cti_is_zero(grad), (int64_t[]){-1}, 1, true);
    terms = ct_where(ct_unsqueeze(is_blank, -1), ct_sub(terms, ct_detach(terms)), terms);
    terms = ct_mul(ct_div(terms, ct_unsqueeze(size, -1)), ct_unsqueeze(row_sizes, -1));
    return ct_sum(terms, (int64_t[]){-3}, 1, false);
}

/* The way by rows costs n factorizations, so large matrices use the inverse, and must have one. */
static ct_tensor *cofactors_grad(cti_vjp *vjp) {
    enum { MOST_ROWS = 16 };
    ct_tensor *a = vjp->args[0].tensor;
    if (a->numel > 0 && cti_rows(a) <= MOST_ROWS && a->layout.rank < CT_MAX_RANK)
        return cofactors_grad_by_rows(a, vjp->grad);
    ct_tensor *c = vjp->outputs[0], *inverse = transposed_inverse(a);
    ct_tensor *along = ct_sum(ct_mul(vjp->grad, c), (int64_t[]){-2, -1}, 2, true);
    return ct_sub(ct_mul(along, inverse), ct_matmul(ct_matmul(c, cti_mt(vjp->grad)), inverse));
}

CTI_WIDENS(cofactors, 1, 1)

static cti_op op_cofactors = {
    .name = "cofactors",
    .signature = "Tensor input",
    .doc = "The cofactors of each square matrix, which are the gradient of its determinant.",
    .variant = cofactors_variant,
    .infer = infer_cofactors,
    .grad = cofactors_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

static ct_tensor *det_grad(cti_vjp *vjp) {
    return ct_mul(for_each_entry(vjp->grad), CTI_CALL(op_cofactors, vjp->args[0]));
}

CTI_WIDENS(det, 1, 1)

static cti_op op_det = {
    .name = "det",
    .signature = "Tensor input",
    .doc = "The determinant of each square matrix.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = det_variant,
    .infer = infer_det,
    .grad = det_grad,
    .saves = {CTI_SAVE(0)},
};

CTI_UNARY_FUNCTION(det)

static ct_status infer_slogdet(const cti_arg *args, cti_layout *outputs) {
    CTI_TRY(infer_det(args, &outputs[0]));
    return infer_det(args, &outputs[1]);
}

static ct_tensor *slogdet_grad(cti_vjp *vjp) {
    if (!vjp->grads[1])
        return cti_zero_grad(vjp);
    return ct_mul(for_each_entry(vjp->grads[1]), transposed_inverse(vjp->args[0].tensor));
}

CTI_WIDENS(slogdet, 1, 2)

static cti_op op_slogdet = {
    .name = "slogdet",
    .signature = "Tensor input -> sign, logabsdet",
    .doc = "The sign of each determinant, and the logarithm of its magnitude.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .variant = slogdet_variant,
    .infer = infer_slogdet,
    .grad = slogdet_grad,
    .saves = {CTI_SAVE(0)},
};

ct_tensor *ct_slogdet(ct_tensor *a, ct_tensor **logabsdet) {
    return cti_call_pair(&op_slogdet, CTI_ARGS(CTI_TENSOR(a)), logabsdet);
}

static ct_tensor *logdet(const cti_arg *args) {
    ct_tensor *logarithm = NULL, *sign = ct_slogdet(args[0].tensor, &logarithm);
    return cti_replaced(logarithm, ct_lt(sign, ct_scalar(0)), NAN);
}

static cti_op op_logdet = {
    .name = "logdet",
    .signature = "Tensor input",
    .doc = "The logarithm of each determinant, which is NaN for a negative one.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = logdet,
};

/* ---- The factors ---- */

static ct_status infer_pivot_order(const cti_arg *args, cti_layout *output) {
    const ct_tensor *pivots = args[0].tensor;
    CTI_TRY(cti_require_dtype("the pivots", pivots, CT_INT32));
    if (pivots->layout.rank < 2 || cti_rows(pivots) != 1 || cti_columns(pivots) > args[1].integer)
        return cti_fail(CT_ERROR_SHAPE, "pivots of %s do not fit %" PRId64 " rows",
                        CTI_SHAPE(pivots), args[1].integer);
    return cti_per_matrix(output, CT_INT64, pivots, 2, (int64_t[]){1, args[1].integer});
}

static cti_op op_pivot_order = {
    .name = "pivot_order",
    .signature = "Tensor pivots, int rows",
    .doc = "For each row of LAPACK's pivots, a row with the order that their swaps give.",
    .infer = infer_pivot_order,
};

static ct_status lu_unpack(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *lu = args[0].tensor;
    CTI_TRY(cti_require_matrices(args));
    int64_t m = cti_rows(lu), k = cti_min(m, cti_columns(lu));
    cti_layout expected;
    CTI_TRY(cti_per_matrix(&expected, CT_INT32, lu, 1, &k));
    CTI_TRY(cti_require_shape("the pivots", args[1].tensor, expected.rank, expected.shape));
    ct_tensor *order =
        CTI_CALL(op_pivot_order, CTI_TENSOR(ct_unsqueeze(args[1].tensor, -2)), CTI_INT(m));
    outputs[0] = ct_to(ct_eq(ct_unsqueeze(cti_iota(m), -1), order), lu->layout.dtype);
    outputs[1] = ct_add(ct_tril(ct_narrow(lu, -1, 0, k), -1), ct_eye(lu->layout.dtype, m, k));
    outputs[2] = ct_triu(ct_narrow(lu, -2, 0, k), 0);
    for (int i = 0; i < 3; i++)
        if (outputs[i] && !args[i == 0 ? 3 : 2].integer)
            outputs[i] = ct_zeros(lu->layout.dtype, 1, &(int64_t){0});
    return CT_OK;
}

static cti_op op_lu_unpack = {
    .name = "lu_unpack",
    .signature = "Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, "
                 "bool unpack_pivots=True -> P, L, U",
    .doc = "The permutation and the triangles in the results of lu_factor. Those that are not "
           "asked for are empty.",
    .flags = CTI_FUNCTION,
    .extra_outputs = 2,
    .decompose_many = lu_unpack,
};

static ct_status unpack(ct_tensor *lu, ct_tensor *pivots, ct_tensor **factors) {
    return CTI_CALL_MANY(op_lu_unpack, factors, CTI_TENSOR(lu), CTI_TENSOR(pivots), CTI_INT(true),
                         CTI_INT(true));
}

static ct_status infer_lu_factor(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *a = args[0].tensor;
    CTI_TRY(cti_require_matrices(args));
    CTI_TRY(cti_layout_init(&outputs[0], a->layout.dtype, CTI_SHAPE_OF(a)));
    CTI_TRY(cti_per_matrix(&outputs[1], CT_INT32, a, 1,
                           &(int64_t){cti_min(cti_rows(a), cti_columns(a))}));
    return cti_per_matrix(&outputs[2], CT_INT32, a, 0, NULL);
}

/* `x` in the corner of a square of side n, whose diagonal goes on with `diagonal`. */
static ct_tensor *squared_off(ct_tensor *x, int64_t n, double diagonal) {
    for (int dim = -2; dim < 0 && x; dim++) {
        cti_layout rest = x->layout;
        int64_t had = rest.shape[rest.rank + dim];
        rest.shape[rest.rank + dim] = n - had;
        ct_tensor *filler = cti_times(
            ct_eye(rest.dtype, dim == -2 ? n : cti_rows(x), dim == -1 ? n : cti_columns(x)),
            diagonal);
        filler = ct_expand(ct_narrow(filler, dim, had, n - had), rest.rank, rest.shape);
        x = had == n ? x : ct_cat((ct_tensor *[]){x, filler}, 2, dim);
    }
    return x;
}

/* The factors of a matrix that is not square are corners of those of a square one. */
static ct_tensor *lu_factor_grad(cti_vjp *vjp) {
    ct_tensor *factors[3];
    if (unpack(vjp->outputs[0], vjp->outputs[1], factors) != CT_OK)
        return NULL;
    int64_t m = cti_rows(vjp->grad), n = cti_columns(vjp->grad), side = cti_max(m, n);
    ct_tensor *lt = cti_mt(squared_off(factors[1], side, 1));
    ct_tensor *ut = cti_mt(squared_off(factors[2], side, 1));
    ct_tensor *grad = squared_off(vjp->grad, side, 0);
    grad = ct_add(ct_tril(ct_matmul(lt, ct_tril(grad, -1)), -1),
                  ct_triu(ct_matmul(ct_triu(grad, 0), ut), 0));
    grad = cti_solve_from_right(ut, ct_solve_triangular(lt, grad, true, true), false, false);
    return ct_matmul(factors[0], ct_narrow(ct_narrow(grad, -2, 0, m), -1, 0, n));
}

CTI_WIDENS(lu_factor_ex, 2, 3)

static cti_op op_lu_factor_ex = {
    .name = "lu_factor_ex",
    .signature = "Tensor A, *, bool check_errors=False -> LU, pivots, info",
    .doc = "Both triangles of the LU factorization with partial pivoting, in one matrix; LAPACK's "
           "pivots; and the place, from 1, of the first 0 on the diagonal.",
    .extra_outputs = 2,
    .variant = lu_factor_ex_variant,
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_lu_factor,
    .grad = lu_factor_grad,
    .saves = {CTI_SAVE_OUTPUT(0) | CTI_SAVE_OUTPUT(1)},
};

ct_tensor *ct_lu_factor(ct_tensor *a, ct_tensor **pivots) {
    ct_tensor *results[3];
    CTI_CALL_MANY(op_lu_factor_ex, results, CTI_TENSOR(a), CTI_INT(true));
    ct_release(results[2]);
    if (pivots)
        *pivots = results[1];
    else
        ct_release(results[1]);
    return results[0];
}

static ct_tensor *lu_solve(const cti_arg *args) {
    ct_tensor *factors[3], *x = args[2].tensor;
    bool left = args[3].integer;
    if (cti_require_square(args) != CT_OK ||
        unpack(args[0].tensor, args[1].tensor, factors) != CT_OK)
        return NULL;
    if (x->layout.rank < 2)
        return cti_fail_null(CT_ERROR_SHAPE, "B must be matrices, but it is %s", CTI_SHAPE(x));
    x = left ? x : cti_mt(x);
    if (left != (bool)args[4].integer) {
        x = ct_solve_triangular(factors[1], ct_matmul(cti_mt(factors[0]), x), false, true);
        x = ct_solve_triangular(factors[2], x, true, false);
    } else {
        x = ct_solve_triangular(cti_mt(factors[2]), x, false, false);
        x = ct_matmul(factors[0], ct_solve_triangular(cti_mt(factors[1]), x, true, true));
    }
    return left ? x : cti_mt(x);
}

CTI_WIDENS(lu_solve, 5, 1)

static cti_op op_lu_solve = {
    .name = "lu_solve",
    .signature = "Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False",
    .doc = "As solve, from the results of lu_factor. With `adjoint`, for the transposed matrix.",
    .variant = lu_solve_variant,
    .decompose = lu_solve,
};

ct_tensor *ct_lu_solve(ct_tensor *lu, ct_tensor *pivots, ct_tensor *b) {
    return CTI_CALL(op_lu_solve, CTI_TENSOR(lu), CTI_TENSOR(pivots), CTI_TENSOR(b), CTI_INT(true),
                    CTI_INT(false));
}

cti_op *const cti_lu_ops[] = {
    &op_cofactors, &op_det,          &op_slogdet,  &op_logdet, &op_pivot_order,
    &op_lu_unpack, &op_lu_factor_ex, &op_lu_solve, NULL,
};
