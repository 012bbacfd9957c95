/* Factorizations into orthogonal matrices, and what follows from singular values. */
#include "ops/matrix.h"
#include "ops/solve.h"
#include <float.h>

static ct_tensor *product_of_three(ct_tensor *a, ct_tensor *b, ct_tensor *c) {
    return ct_matmul(ct_matmul(a, b), c);
}

static int64_t shorter_side(const ct_tensor *a) {
    return cti_min(cti_rows(a), cti_columns(a));
}

static ct_status matrix_layout(cti_layout *layout, const ct_tensor *a, int64_t rows,
                               int64_t columns) {
    return cti_per_matrix(layout, a->layout.dtype, a, 2, (int64_t[]){rows, columns});
}

/* ---- QR ---- */

static ct_status infer_qr(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *a = args[0].tensor;
    CTI_TRY(cti_require_matrices(args));
    int64_t inner = args[1].integer ? shorter_side(a) : cti_rows(a);
    CTI_TRY(matrix_layout(&outputs[0], a, cti_rows(a), inner));
    return matrix_layout(&outputs[1], a, inner, cti_columns(a));
}

static ct_tensor *tall_qr_grad(ct_tensor *q, ct_tensor *r, ct_tensor *q_grad, ct_tensor *r_grad) {
    ct_tensor *half =
        ct_tril(ct_sub(ct_matmul(r, cti_mt(r_grad)), ct_matmul(cti_mt(q_grad), q)), 0);
    ct_tensor *sum = ct_add(q_grad, ct_matmul(q, ct_add(half, cti_mt(ct_tril(half, -1)))));
    return cti_solve_from_right(cti_mt(r), sum, false, false);
}

static ct_tensor *qr_grad(cti_vjp *vjp) {
    ct_tensor *q = vjp->outputs[0], *r = vjp->outputs[1];
    ct_tensor *q_grad = cti_grad_or_zeros(vjp, 0), *r_grad = cti_grad_or_zeros(vjp, 1);
    int64_t side = cti_rows(r), extra = cti_columns(r) - side;
    if (extra < 0)
        return cti_fail_null(CT_ERROR_UNSUPPORTED,
                             "the complete factorization of a tall matrix has no derivative");
    if (extra == 0)
        return tall_qr_grad(q, r, q_grad, r_grad);
    /* The leading square decides Q, and the other columns of R are Q' times those of the input. */
    ct_tensor *rest_grad = ct_narrow(r_grad, -1, side, extra);
    q_grad = ct_add(q_grad, product_of_three(q, ct_narrow(r, -1, side, extra), cti_mt(rest_grad)));
    ct_tensor *parts[] = {
        tall_qr_grad(q, ct_narrow(r, -1, 0, side), q_grad, ct_narrow(r_grad, -1, 0, side)),
        ct_matmul(q, rest_grad)};
    return ct_cat(parts, 2, -1);
}

CTI_WIDENS(qr, 2, 2)

static cti_op op_qr = {
    .name = "qr",
    .signature = "Tensor input, bool some=True -> Q, R",
    .doc = "Orthonormal columns Q and an upper triangle R whose product is the input. Without "
           "`some`, Q is square.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .variant = qr_variant,
    .infer = infer_qr,
    .grad = qr_grad,
    .saves = {CTI_SAVE_OUTPUT(0) | CTI_SAVE_OUTPUT(1)},
};

ct_tensor *ct_qr(ct_tensor *a, ct_tensor **r) {
    return cti_call_pair(&op_qr, CTI_ARGS(CTI_TENSOR(a), CTI_INT(true)), r);
}

/* ---- Eigenvalues of symmetric matrices ---- */

/* Entry (i, j) is values[j] + sign * values[i], but 1 on the diagonal. */
static ct_tensor *pairs_off_diagonal(ct_tensor *values, double sign) {
    if (!values)
        return NULL;
    int64_t n = ct_size(values, -1);
    return cti_replaced(ct_add(ct_unsqueeze(values, -2), cti_times(ct_unsqueeze(values, -1), sign)),
                        ct_eye(CT_BOOL, n, n), 1);
}

static ct_tensor *less_its_transpose(ct_tensor *x) {
    return ct_sub(x, cti_mt(x));
}

/* left @ diag(values) @ right */
static ct_tensor *through_diagonal(ct_tensor *left, ct_tensor *values, ct_tensor *right) {
    return ct_matmul(ct_mul(left, ct_unsqueeze(values, -2)), right);
}

static ct_status infer_values(const cti_arg *args, cti_layout *output) {
    const ct_tensor *a = args[0].tensor;
    CTI_TRY(cti_require_matrices(args));
    return cti_per_matrix(output, a->layout.dtype, a, 1, &(int64_t){shorter_side(a)});
}

static ct_status infer_eigvalsh(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_square(args));
    return infer_values(args, output);
}

static ct_status infer_eigh(const cti_arg *args, cti_layout *outputs) {
    CTI_TRY(infer_eigvalsh(args, &outputs[0]));
    return cti_layout_init(&outputs[1], outputs[0].dtype, CTI_SHAPE_OF(args[0].tensor));
}

static ct_tensor *eigh_grad(cti_vjp *vjp) {
    ct_tensor *vectors = vjp->outputs[1], *rows = cti_mt(vectors);
    ct_tensor *grad = through_diagonal(vectors, cti_grad_or_zeros(vjp, 0), rows);
    if (!vjp->grads[1])
        return grad;
    ct_tensor *turn = ct_div(cti_times(less_its_transpose(ct_matmul(rows, vjp->grads[1])), 0.5),
                             pairs_off_diagonal(vjp->outputs[0], -1));
    return ct_add(grad, product_of_three(vectors, turn, rows));
}

CTI_WIDENS(eigh, 2, 2)

static cti_op op_eigh = {
    .name = "eigh",
    .signature = "Tensor A, {L|U} UPLO='L' -> eigenvalues, eigenvectors",
    .doc = "The rising eigenvalues of symmetric matrices, and their orthonormal eigenvectors as "
           "columns. Only the lower or the upper triangle is read.",
    .extra_outputs = 1,
    .variant = eigh_variant,
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_eigh,
    .grad = eigh_grad,
    .saves = {CTI_SAVE_OUTPUT(0) | CTI_SAVE_OUTPUT(1)},
};

ct_tensor *ct_eigh(ct_tensor *a, ct_tensor **vectors) {
    return cti_call_pair(&op_eigh, CTI_ARGS(CTI_TENSOR(a), CTI_INT(0)), vectors);
}

static ct_tensor *eigvalsh(const cti_arg *args) {
    return CTI_CALL(op_eigh, args[0], args[1]);
}

static cti_op op_eigvalsh = {
    .name = "eigvalsh",
    .signature = "Tensor A, {L|U} UPLO='L'",
    .doc = "The eigenvalues of eigh alone.",
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_eigvalsh,
    .decompose = eigvalsh,
};

/* ---- Singular values ---- */

static ct_status infer_svd(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *a = args[0].tensor;
    CTI_TRY(infer_values(args, &outputs[1]));
    int64_t m = cti_rows(a), n = cti_columns(a);
    CTI_TRY(matrix_layout(&outputs[0], a, m, args[1].integer ? m : shorter_side(a)));
    return matrix_layout(&outputs[2], a, args[1].integer ? n : shorter_side(a), n);
}

/* The share of the gradient that comes through the vectors of one side, which are the columns of
 * `own`. It is transposed for the right side. */
static ct_tensor *through_vectors(ct_tensor *own, ct_tensor *grad, ct_tensor *values,
                                  ct_tensor *other) {
    ct_tensor *within = ct_matmul(cti_mt(own), grad), *across = ct_unsqueeze(values, -2);
    ct_tensor *turn = ct_mul(ct_div(less_its_transpose(within), pairs_off_diagonal(values, -1)),
                             ct_div(across, pairs_off_diagonal(values, 1)));
    ct_tensor *share = ct_matmul(own, turn);
    if (share && cti_rows(share) > cti_columns(share))
        share = ct_add(share, ct_div(ct_sub(grad, ct_matmul(own, within)), across));
    return ct_matmul(share, cti_mt(other));
}

/* As in PyTorch, the vectors that only `full_matrices` gives pass no gradient on. */
static ct_tensor *svd_grad(cti_vjp *vjp) {
    ct_tensor *values = vjp->outputs[1];
    int64_t k = ct_size(values, -1);
    ct_tensor *u = ct_narrow(vjp->outputs[0], -1, 0, k), *vh = ct_narrow(vjp->outputs[2], -2, 0, k);
    ct_tensor *grad = through_diagonal(u, cti_grad_or_zeros(vjp, 1), vh), *v = cti_mt(vh);
    if (vjp->grads[0])
        grad = ct_add(grad, through_vectors(u, ct_narrow(vjp->grads[0], -1, 0, k), values, v));
    if (vjp->grads[2])
        grad = ct_add(grad, cti_mt(through_vectors(v, cti_mt(ct_narrow(vjp->grads[2], -2, 0, k)),
                                                   values, u)));
    return grad;
}

CTI_WIDENS(linalg_svd, 2, 3)

static cti_op op_linalg_svd = {
    .name = "linalg_svd",
    .signature = "Tensor A, bool full_matrices=True -> U, S, Vh",
    .doc = "The singular value decomposition, with falling values.",
    .extra_outputs = 2,
    .variant = linalg_svd_variant,
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_svd,
    .grad = svd_grad,
    .saves = {CTI_SAVE_OUTPUT(0) | CTI_SAVE_OUTPUT(1) | CTI_SAVE_OUTPUT(2)},
};

ct_status ct_svd(ct_tensor *a, bool full_matrices, ct_tensor **factors) {
    if (!factors)
        return cti_fail(CT_ERROR_VALUE, "svd: the array for the factors is NULL");
    return CTI_CALL_MANY(op_linalg_svd, factors, CTI_TENSOR(a), CTI_INT(full_matrices));
}

static ct_tensor *svdvals(const cti_arg *args) {
    ct_tensor *factors[3];
    return ct_svd(args[0].tensor, false, factors) == CT_OK ? factors[1] : NULL;
}

static cti_op op_svdvals = {
    .name = "svdvals",
    .signature = "Tensor A",
    .doc = "The singular values, the greatest first.",
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_values,
    .decompose = svdvals,
};

CTI_UNARY_FUNCTION(svdvals)

static ct_status svd(const cti_arg *args, ct_tensor **outputs) {
    CTI_TRY(ct_svd(args[0].tensor, !args[1].integer || !args[2].integer, outputs));
    outputs[2] = cti_mt(outputs[2]);
    for (int i = 0; i < 3 && !args[2].integer; i += 2)
        outputs[i] = ct_zeros_like(outputs[i]);
    return CT_OK;
}

static cti_op op_svd = {
    .name = "svd",
    .signature = "Tensor input, bool some=True, bool compute_uv=True -> U, S, V",
    .doc = "As linalg.svd, but it gives V and not its transpose, and is reduced by default.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 2,
    .decompose_many = svd,
};

/* ---- Ranks and pseudoinverses ---- */

#define WITH_TOLERANCES "Tensor A, *, Operand? atol=None, Operand? rtol=None, bool hermitian=False"

/* Which of the values, whose signs do not count, are above the tolerances. */
static ct_tensor *significant(const cti_arg *args, ct_tensor *values) {
    const ct_tensor *a = args[0].tensor;
    ct_tensor *sizes = ct_abs(ct_detach(values));
    if (!sizes || sizes->numel == 0)
        return ct_to(sizes, CT_BOOL);
    double epsilon = a->layout.dtype == CT_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    ct_tensor *atol = cti_present(&args[1]) ? args[1].tensor : ct_scalar(0), *rtol = args[2].tensor;
    if (!rtol)
        rtol = cti_times(ct_to(ct_le(atol, ct_scalar(0)), CT_FLOAT64),
                         epsilon * (double)cti_max(cti_rows(a), cti_columns(a)));
    ct_tensor *bar = ct_maximum(ct_mul(ct_amax(sizes, &(int64_t){-1}, 1, false), rtol), atol);
    return ct_gt(sizes, ct_unsqueeze(bar, -1));
}

static ct_tensor *matrix_rank(const cti_arg *args) {
    ct_tensor *a = cti_widen(args[0].tensor);
    ct_tensor *values =
        args[3].integer ? CTI_CALL(op_eigvalsh, CTI_TENSOR(a), CTI_INT(0)) : ct_svdvals(a);
    return ct_sum(significant(args, values), &(int64_t){-1}, 1, false);
}

static cti_op op_matrix_rank = {
    .name = "matrix_rank",
    .signature = WITH_TOLERANCES,
    .doc = "How many singular values are above both `atol` and `rtol` times the greatest.",
    .flags = CTI_NO_GRADIENT,
    .decompose = matrix_rank,
};

static ct_status infer_pinv(const cti_arg *args, cti_layout *output) {
    const ct_tensor *a = args[0].tensor;
    CTI_TRY(cti_require_matrices(args));
    for (int i = 1; i < 3; i++)
        if (args[i].tensor &&
            !cti_broadcasts_to(&args[i].tensor->layout, a->layout.rank - 2, a->layout.shape))
            return cti_fail(CT_ERROR_SHAPE, "a tolerance of %s does not fit the batch of %s",
                            CTI_SHAPE(args[i].tensor), CTI_SHAPE(a));
    return matrix_layout(output, a, cti_columns(a), cti_rows(a));
}

static ct_tensor *pinv(const cti_arg *args) {
    ct_tensor *factors[3] = {0};
    if (args[3].integer) {
        factors[1] = ct_eigh(args[0].tensor, &factors[0]);
        factors[2] = cti_mt(factors[0]);
    } else if (ct_svd(args[0].tensor, false, factors) != CT_OK) {
        return NULL;
    }
    ct_tensor *inverses =
        ct_where(significant(args, factors[1]), ct_reciprocal(factors[1]), ct_scalar(0));
    return through_diagonal(cti_mt(factors[2]), inverses, cti_mt(factors[0]));
}

/* For a constant rank. Unlike that of the decomposition, it holds where singular values repeat. */
static ct_tensor *pinv_grad(cti_vjp *vjp) {
    if (vjp->arg > 0)
        return ct_none();
    ct_tensor *a = vjp->args[0].tensor, *p = vjp->outputs[0], *grad = vjp->grad;
    bool is_tall = cti_rows(a) > cti_columns(a);
    if (is_tall) { /* so that the squares below have the shorter side */
        a = cti_mt(a);
        p = cti_mt(p);
        grad = cti_mt(grad);
    }
    ct_tensor *pt = cti_mt(p), *mixed = ct_matmul(cti_mt(grad), p);
    ct_tensor *left =
        ct_matmul(ct_sub(ct_sub(mixed, cti_mt(mixed)), product_of_three(a, p, mixed)), pt);
    ct_tensor *right = product_of_three(pt, p, ct_sub(cti_mt(grad), ct_matmul(mixed, a)));
    return is_tall ? cti_mt(ct_add(left, right)) : ct_add(left, right);
}

CTI_WIDENS(pinv, 4, 1)

static cti_op op_pinv = {
    .name = "pinv",
    .signature = WITH_TOLERANCES,
    .doc = "The pseudoinverse, from the singular values that matrix_rank counts.",
    .variant = pinv_variant,
    .infer = infer_pinv,
    .decompose = pinv,
    .grad = pinv_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

ct_tensor *ct_pinv(ct_tensor *a) {
    return CTI_CALL(op_pinv, CTI_TENSOR(a), CTI_ABSENT, CTI_ABSENT, CTI_INT(false));
}

cti_op *const cti_spectra_ops[] = {
    &op_qr,  &op_eigh,        &op_eigvalsh, &op_linalg_svd, &op_svdvals,
    &op_svd, &op_matrix_rank, &op_pinv,     NULL,
};
