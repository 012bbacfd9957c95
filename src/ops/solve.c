/* Linear systems, inverses, and the Cholesky factorization. */
#include "ops/solve.h"

#include "ops/matrix.h"

/* `args` is A and B. */
static ct_status infer_broadcast_solution(const cti_arg *args, cti_layout *output) {
    const ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    CTI_TRY(cti_require_square(args));
    CTI_TRY(cti_require_dtype("B", b, a->layout.dtype));
    int rank = 0;
    int64_t shape[CT_MAX_RANK] = {0};
    if (b->layout.rank < 2 || cti_rows(b) != cti_rows(a) ||
        !cti_broadcast_with(&rank, shape, a->layout.rank - 2, a->layout.shape) ||
        !cti_broadcast_with(&rank, shape, b->layout.rank - 2, b->layout.shape))
        return cti_fail(CT_ERROR_SHAPE, "A is %s, which does not fit right-hand sides of %s",
                        CTI_SHAPE(a), CTI_SHAPE(b));
    shape[rank] = cti_rows(b);
    shape[rank + 1] = cti_columns(b);
    return cti_layout_init(output, a->layout.dtype, rank + 2, shape);
}

static ct_status infer_solution(const cti_arg *args, cti_layout *output) {
    CTI_TRY(infer_broadcast_solution(args, output));
    CTI_TRY(cti_require_shape("B", args[1].tensor, output->rank, output->shape));
    cti_layout square = *output;
    square.shape[square.rank - 1] = cti_rows(args[0].tensor);
    return cti_require_shape("A", args[0].tensor, square.rank, square.shape);
}

/* Calls a primitive whose first two arguments are A and B, which need only broadcast. A matrix that
 * the whole batch shares is factored once, with all of the right-hand sides next to each other. */
static ct_status call_broadcasting(cti_op *op, const cti_arg *given, int count,
                                   ct_tensor **outputs) {
    ct_tensor *a = given[0].tensor, *b = given[1].tensor;
    if (!a || !b)
        return cti_failed();
    cti_layout x;
    CTI_TRY(infer_broadcast_solution(given, &x));
    bool is_shared = a->layout.rank == 2 && x.rank > 2;
    b = is_shared ? ct_movedim(b, -2, 0) : ct_expand(b, x.rank, x.shape);
    x.shape[x.rank - 1] = cti_rows(a);
    a = is_shared ? a : ct_expand(a, x.rank, x.shape);
    cti_arg args[CTI_MAX_ARGS] = {CTI_TENSOR(a), CTI_TENSOR(is_shared ? ct_flatten(b, 1, -1) : b)};
    for (int i = 2; i < count; i++)
        args[i] = given[i];
    CTI_TRY(cti_call_many(op, args, count, outputs));
    if (is_shared && b)
        outputs[0] = ct_contiguous(ct_movedim(ct_reshape(outputs[0], CTI_SHAPE_OF(b)), 0, -2));
    return CT_OK;
}

/* The gradient of A, given that of B. */
static ct_tensor *coefficients_grad(const cti_vjp *vjp) {
    return ct_matmul(ct_neg(vjp->shared[0]), cti_mt(vjp->outputs[0]));
}

/* ---- Triangular systems ---- */

static ct_tensor *solve_triangle_grad(cti_vjp *vjp) {
    bool upper = vjp->args[2].integer, is_unit = vjp->args[3].integer;
    if (!vjp->shared[0])
        vjp->shared[0] =
            ct_solve_triangular(cti_mt(vjp->args[0].tensor), vjp->grad, !upper, is_unit);
    if (vjp->arg == 1)
        return vjp->shared[0];
    return upper ? ct_triu(coefficients_grad(vjp), is_unit)
                 : ct_tril(coefficients_grad(vjp), -is_unit);
}

CTI_WIDENS(solve_triangle, 4, 1)

static cti_op op_solve_triangle = {
    .name = "solve_triangle",
    .signature = "Tensor A, Tensor B, bool upper, bool unitriangular",
    .doc = "The X with A @ X = B, for one triangle of A, and batches of one shape.",
    .variant = solve_triangle_variant,
    .infer = infer_solution,
    .grad = solve_triangle_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0), CTI_SAVE(0)},
};

static ct_tensor *turned_unless(bool stays, ct_tensor *x) {
    return stays || !x || x->layout.rank < 2 ? x : cti_mt(x);
}

static ct_tensor *solve_triangular(const cti_arg *args) {
    bool left = args[3].integer;
    ct_tensor *x = NULL;
    ct_status status = call_broadcasting(&op_solve_triangle,
                                         CTI_ARGS(CTI_TENSOR(turned_unless(left, args[0].tensor)),
                                                  CTI_TENSOR(turned_unless(left, args[1].tensor)),
                                                  CTI_INT((bool)args[2].integer == left), args[4]),
                                         &x);
    return status == CT_OK ? turned_unless(left, x) : NULL;
}

static cti_op op_solve_triangular = {
    .name = "solve_triangular",
    .signature = "Tensor A, Tensor B, *, bool upper, bool left=True, bool unitriangular=False",
    .doc = "The X with A @ X = B, or with X @ A = B. Only one triangle of A is read, and not its "
           "diagonal if that is taken as ones.",
    .decompose = solve_triangular,
};

ct_tensor *ct_solve_triangular(ct_tensor *a, ct_tensor *b, bool upper, bool unit_diagonal) {
    return CTI_CALL(op_solve_triangular, CTI_TENSOR(a), CTI_TENSOR(b), CTI_INT(upper),
                    CTI_INT(true), CTI_INT(unit_diagonal));
}

ct_tensor *cti_solve_from_right(ct_tensor *a, ct_tensor *b, bool upper, bool unit_diagonal) {
    return CTI_CALL(op_solve_triangular, CTI_TENSOR(a), CTI_TENSOR(b), CTI_INT(upper),
                    CTI_INT(false), CTI_INT(unit_diagonal));
}

/* ---- General systems ---- */

static ct_status infer_solve_square(const cti_arg *args, cti_layout *outputs) {
    CTI_TRY(infer_solution(args, &outputs[0]));
    return cti_per_matrix(&outputs[1], CT_INT32, args[0].tensor, 0, NULL);
}

static ct_tensor *solve_square_grad(cti_vjp *vjp) {
    if (!vjp->shared[0])
        vjp->shared[0] = cti_solve_unchecked(cti_mt(vjp->args[0].tensor), vjp->grad);
    return vjp->arg == 1 ? vjp->shared[0] : coefficients_grad(vjp);
}

CTI_WIDENS(solve_square, 3, 2)

static cti_op op_solve_square = {
    .name = "solve_square",
    .signature = "Tensor A, Tensor B, bool check_errors -> result, info",
    .doc = "As solve_ex, for matrices in batches of one shape.",
    .extra_outputs = 1,
    .variant = solve_square_variant,
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_solve_square,
    .grad = solve_square_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0), CTI_SAVE(0)},
};

ct_tensor *cti_solve_unchecked(ct_tensor *a, ct_tensor *b) {
    return CTI_CALL(op_solve_square, CTI_TENSOR(a), CTI_TENSOR(b), CTI_INT(false));
}

static bool is_vectors_for(const ct_tensor *b, const ct_tensor *a) {
    bool matches = b->layout.rank == a->layout.rank - 1;
    for (int axis = 0; axis < b->layout.rank && matches; axis++)
        matches = b->layout.shape[axis] == a->layout.shape[axis];
    return matches || b->layout.rank == 1;
}

static ct_status solve_ex(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    bool left = args[2].integer, is_vector = is_vectors_for(b, a);
    if (is_vector && !left)
        return cti_fail(CT_ERROR_SHAPE, "with left=False, B must be matrices and not vectors");
    b = is_vector ? ct_unsqueeze(b, -1) : turned_unless(left, b);
    CTI_TRY(call_broadcasting(&op_solve_square,
                              CTI_ARGS(CTI_TENSOR(turned_unless(left, a)), CTI_TENSOR(b), args[3]),
                              outputs));
    outputs[0] = is_vector ? ct_select(outputs[0], -1, 0) : turned_unless(left, outputs[0]);
    return CT_OK;
}

static cti_op op_solve_ex = {
    .name = "solve_ex",
    .signature = "Tensor A, Tensor B, *, bool left=True, bool check_errors=False -> result, info",
    .doc = "As solve. A singular matrix is no error, but has an `info` that is not 0.",
    .extra_outputs = 1,
    .decompose_many = solve_ex,
};

static ct_tensor *solve(const cti_arg *args) {
    return CTI_CALL(op_solve_ex, args[0], args[1], args[2], CTI_INT(true));
}

static cti_op op_solve = {
    .name = "solve",
    .signature = "Tensor A, Tensor B, *, bool left=True",
    .doc = "The X with A @ X = B, or with X @ A = B. B is matrices, or a vector for each of A's.",
    .decompose = solve,
};

ct_tensor *ct_solve(ct_tensor *a, ct_tensor *b) {
    return CTI_CALL(op_solve, CTI_TENSOR(a), CTI_TENSOR(b), CTI_INT(true));
}

static ct_status inv_ex(const cti_arg *args, ct_tensor **outputs) {
    CTI_TRY(cti_require_square(args));
    return CTI_CALL_MANY(op_solve_square, outputs, args[0],
                         CTI_TENSOR(cti_identities(args[0].tensor)), args[1]);
}

static cti_op op_inv_ex = {
    .name = "inv_ex",
    .signature = "Tensor A, *, bool check_errors=False -> inverse, info",
    .doc = "As inv. A singular matrix is no error, but has an `info` that is not 0.",
    .extra_outputs = 1,
    .decompose_many = inv_ex,
};

static ct_tensor *inverse(const cti_arg *args) {
    return CTI_CALL(op_inv_ex, args[0], CTI_INT(true));
}

static cti_op op_inverse = {
    .name = "inverse",
    .signature = "Tensor input",
    .doc = "The inverse of each square matrix.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = inverse,
};

CTI_UNARY_FUNCTION(inverse)

/* ---- Cholesky ---- */

static ct_status infer_cholesky(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *a = args[0].tensor;
    CTI_TRY(cti_require_square(args));
    CTI_TRY(cti_layout_init(&outputs[0], a->layout.dtype, CTI_SHAPE_OF(a)));
    return cti_per_matrix(&outputs[1], CT_INT32, a, 0, NULL);
}

/* The input is taken to be symmetric, and so its gradient is. */
static ct_tensor *cholesky_grad(cti_vjp *vjp) {
    bool is_lower = !vjp->args[1].integer;
    ct_tensor *lower = turned_unless(is_lower, vjp->outputs[0]), *upper = cti_mt(lower);
    ct_tensor *half = ct_tril(ct_matmul(upper, ct_tril(turned_unless(is_lower, vjp->grad), 0)), 0);
    ct_tensor *middle = cti_times(ct_add(half, cti_mt(ct_tril(half, -1))), 0.5);
    return cti_solve_from_right(lower, ct_solve_triangular(upper, middle, true, false), false,
                                false);
}

CTI_WIDENS(cholesky_ex, 3, 2)

static cti_op op_cholesky_ex = {
    .name = "cholesky_ex",
    .signature = "Tensor input, *, bool upper=False, bool check_errors=False -> L, info",
    .doc = "As cholesky. A matrix that is not positive-definite is no error: its `info` is the "
           "order of the first leading minor that is not positive, in place of 0.",
    .extra_outputs = 1,
    .variant = cholesky_ex_variant,
    .flags = CTI_CHECKS_FLOATS,
    .infer = infer_cholesky,
    .grad = cholesky_grad,
    .saves = {CTI_SAVE_OUTPUT(0)},
};

static ct_tensor *cholesky(const cti_arg *args) {
    return CTI_CALL(op_cholesky_ex, args[0], args[1], CTI_INT(true));
}

static cti_op op_cholesky = {
    .name = "cholesky",
    .signature = "Tensor input, bool upper=False",
    .doc = "The lower triangle L with L @ L.mT = input, or its transpose, for symmetric "
           "positive-definite matrices. Only that triangle of the input is read.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = cholesky,
};

ct_tensor *ct_cholesky(ct_tensor *a) {
    return CTI_CALL(op_cholesky, CTI_TENSOR(a), CTI_INT(false));
}

static ct_tensor *cholesky_solve(const cti_arg *args) {
    ct_tensor *lower = turned_unless(!args[2].integer, args[1].tensor);
    ct_tensor *halfway = ct_solve_triangular(lower, args[0].tensor, false, false);
    return halfway ? ct_solve_triangular(cti_mt(lower), halfway, true, false) : NULL;
}

static ct_status infer_cholesky_solve(const cti_arg *args, cti_layout *output) {
    return infer_broadcast_solution((cti_arg[]){args[1], args[0]}, output);
}

/* As in PyTorch, the factor's gradient is not confined to its triangle. */
static ct_tensor *cholesky_solve_grad(cti_vjp *vjp) {
    bool is_lower = !vjp->args[2].integer;
    ct_tensor *lower = turned_unless(is_lower, vjp->args[1].tensor);
    if (!vjp->shared[0])
        vjp->shared[0] = ct_cholesky_solve(vjp->grad, lower);
    if (vjp->arg == 0)
        return vjp->shared[0];
    ct_tensor *half = coefficients_grad(vjp);
    return turned_unless(is_lower, ct_matmul(ct_add(half, cti_mt(half)), lower));
}

CTI_WIDENS(cholesky_solve, 3, 1)

static cti_op op_cholesky_solve = {
    .name = "cholesky_solve",
    .signature = "Tensor input, Tensor input2, bool upper=False",
    .doc = "The X with A @ X = input, where `input2` is the Cholesky factor of A.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = cholesky_solve_variant,
    .infer = infer_cholesky_solve,
    .decompose = cholesky_solve,
    .grad = cholesky_solve_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(1) | CTI_SAVE_OUTPUT(0)},
};

ct_tensor *ct_cholesky_solve(ct_tensor *b, ct_tensor *lower) {
    return CTI_CALL(op_cholesky_solve, CTI_TENSOR(b), CTI_TENSOR(lower), CTI_INT(false));
}

static ct_tensor *cholesky_inverse(const cti_arg *args) {
    if (cti_require_square(args) != CT_OK)
        return NULL;
    return CTI_CALL(op_cholesky_solve, CTI_TENSOR(cti_identities(args[0].tensor)), args[0],
                    args[1]);
}

static cti_op op_cholesky_inverse = {
    .name = "cholesky_inverse",
    .signature = "Tensor input, bool upper=False",
    .doc = "The inverse of the matrix whose Cholesky factor is the input.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = cholesky_inverse,
};

cti_op *const cti_solve_ops[] = {
    &op_solve_triangle, &op_solve_triangular, &op_solve_square,     &op_solve_ex,
    &op_solve,          &op_inv_ex,           &op_inverse,          &op_cholesky_ex,
    &op_cholesky,       &op_cholesky_solve,   &op_cholesky_inverse, NULL,
};
