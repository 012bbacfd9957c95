/* Functions of one matrix: powers, the exponential and the trace. */
#include "ops/matrix.h"

static ct_status require_equal_sides(const ct_tensor *x) {
    CTI_TRY(cti_require_least_rank(x, 2));
    if (cti_rows(x) == cti_columns(x))
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE, "the matrices must be square, but they are %s", CTI_SHAPE(x));
}

ct_status cti_require_matrices(const cti_arg *args) {
    CTI_TRY(cti_require_least_rank(args[0].tensor, 2));
    return cti_require_float("the input", args[0].tensor);
}

ct_status cti_require_square(const cti_arg *args) {
    CTI_TRY(require_equal_sides(args[0].tensor));
    return cti_require_float("the input", args[0].tensor);
}

ct_status cti_per_matrix(cti_layout *layout, ct_dtype dtype, const ct_tensor *matrices, int rank,
                         const int64_t *shape) {
    int batch_rank = matrices->layout.rank - 2;
    for (int axis = 0; axis < batch_rank + rank; axis++)
        layout->shape[axis] =
            axis < batch_rank ? matrices->layout.shape[axis] : shape[axis - batch_rank];
    return cti_layout_init(layout, dtype, batch_rank + rank, layout->shape);
}

ct_tensor *cti_identities(const ct_tensor *like) {
    return ct_expand(ct_eye(like->layout.dtype, cti_rows(like), cti_rows(like)),
                     CTI_SHAPE_OF(like));
}

static bool is_float_data(const cti_arg *arg) {
    return arg->kind == CTI_ARG_TENSOR && !arg->tensor->weak &&
           cti_is_float(arg->tensor->layout.dtype);
}

bool cti_all_have_one_half_dtype(const cti_arg *args, int count) {
    ct_dtype dtype = args[0].tensor->layout.dtype;
    for (int i = 1; i < count; i++)
        if (is_float_data(&args[i]) && args[i].tensor->layout.dtype != dtype)
            return false;
    return cti_is_half(dtype);
}

ct_status cti_call_widened(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs) {
    cti_arg wide[CTI_MAX_ARGS];
    for (int i = 0; i < count; i++)
        wide[i] = is_float_data(&args[i]) ? CTI_TENSOR(cti_widen(args[i].tensor)) : args[i];
    CTI_TRY(cti_call_many(op, wide, count, outputs));
    for (int i = 0; i < cti_output_count(op); i++)
        if (cti_is_float(outputs[i]->layout.dtype))
            outputs[i] = ct_to(outputs[i], args[0].tensor->layout.dtype);
    return CT_OK;
}

/* `value`, with the shape and the history of `x`, whose gradient is then 0 and not missing. */
static ct_tensor *in_place_of(ct_tensor *x, ct_tensor *value) {
    return ct_where(ct_scalar_bool(true), value, x);
}

static ct_tensor *matrix_power(const cti_arg *args) {
    ct_tensor *base = args[0].tensor, *power = NULL;
    int64_t n = args[1].integer;
    if (require_equal_sides(base) != CT_OK)
        return NULL;
    if (n == 0 || n == 1)
        return n == 0 ? in_place_of(base, cti_identities(base)) : ct_clone(base);
    base = n < 0 ? ct_inverse(base) : base;
    for (uint64_t bits = n < 0 ? -(uint64_t)n : (uint64_t)n; base; base = ct_matmul(base, base)) {
        if (bits % 2 == 1)
            power = power ? ct_matmul(power, base) : base;
        if (bits == 1 || (bits % 2 == 1 && !power))
            return power;
        bits /= 2;
    }
    return NULL;
}

CTI_WIDENS(matrix_power, 2, 1)

static cti_op op_matrix_power = {
    .name = "matrix_power",
    .signature = "Tensor input, int n",
    .doc = "The product of `n` copies of each square matrix, or of its inverse if `n` is negative.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = matrix_power_variant,
    .decompose = matrix_power,
};

ct_tensor *ct_matrix_power(ct_tensor *a, int64_t n) {
    return CTI_CALL(op_matrix_power, CTI_TENSOR(a), CTI_INT(n));
}

static ct_status infer_matrix_exp(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_square(args));
    return cti_layout_init(output, args[0].tensor->layout.dtype, CTI_SHAPE_OF(args[0].tensor));
}

static ct_tensor *joined(ct_tensor *first, ct_tensor *second, int64_t dim) {
    return ct_cat((ct_tensor *[]){first, second}, 2, dim);
}

/* The upper right block of the exponential of [A' G; 0 A']. That is linear in G, which is scaled
 * down so that it costs no squarings. */
static ct_tensor *matrix_exp_grad(cti_vjp *vjp) {
    ct_tensor *turned = cti_mt(vjp->args[0].tensor);
    int64_t n = cti_rows(vjp->grad);
    ct_tensor *scale = cti_plus(ct_norm(ct_detach(vjp->grad), 2, (int64_t[]){-2, -1}, 2, true), 1);
    ct_tensor *blocks = joined(joined(turned, ct_div(vjp->grad, scale), -1),
                               joined(cti_broadcast_zeros(turned), turned, -1), -2);
    return ct_mul(ct_narrow(ct_narrow(ct_matrix_exp(blocks), -2, 0, n), -1, n, n), scale);
}

CTI_WIDENS(matrix_exp, 1, 1)

static cti_op op_matrix_exp = {
    .name = "matrix_exp",
    .signature = "Tensor input",
    .doc = "The exponential of each square matrix.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = matrix_exp_variant,
    .infer = infer_matrix_exp,
    .grad = matrix_exp_grad,
    .saves = {CTI_SAVE(0)},
};

CTI_UNARY_FUNCTION(matrix_exp)

static ct_tensor *trace(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (x->layout.rank != 2)
        return cti_fail_null(CT_ERROR_SHAPE, "the input must be a matrix, but it is %s",
                             CTI_SHAPE(x));
    return ct_sum(ct_diagonal(x, 0, 0, 1), NULL, 0, false);
}

static cti_op op_trace = {
    .name = "trace",
    .signature = "Tensor input",
    .doc = "The sum of a matrix's diagonal.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = trace,
};

static ct_tensor *householder_product(const cti_arg *args) {
    ct_tensor *a = args[0].tensor, *tau = args[1].tensor;
    if (cti_require_matrices(args) != CT_OK ||
        cti_require_dtype("tau", tau, a->layout.dtype) != CT_OK)
        return NULL;
    int64_t count = tau->layout.rank > 0 ? ct_size(tau, -1) : 0;
    cti_layout expected = {0};
    if (cti_per_matrix(&expected, a->layout.dtype, a, 1, &count) != CT_OK)
        return NULL;
    if (cti_rows(a) < cti_columns(a) || count > cti_columns(a) ||
        !cti_same_shape(&expected, &tau->layout))
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input must be [*, m, n] and tau [*, k], with "
                             "m >= n >= k, but they are %s and %s",
                             CTI_SHAPE(a), CTI_SHAPE(tau));
    ct_tensor *axes = ct_eye(a->layout.dtype, cti_rows(a), cti_columns(a));
    ct_tensor *vectors = ct_add(ct_tril(a, -1), axes);
    ct_tensor *q = in_place_of(a, axes);
    for (int64_t i = count - 1; i >= 0 && q; i--) {
        cti_scope_enter();
        ct_tensor *v = ct_narrow(vectors, -1, i, 1);
        ct_tensor *step = ct_mul(v, ct_neg(ct_unsqueeze(ct_narrow(tau, -1, i, 1), -1)));
        q = cti_scoped(cti_scope_leave(ct_addcmul(q, step, ct_matmul(cti_mt(v), q))));
    }
    return q;
}

CTI_WIDENS(householder_product, 2, 1)

static cti_op op_householder_product = {
    .name = "householder_product",
    .signature = "Tensor input, Tensor tau",
    .doc = "The first columns of the product of the reflections I - tau[i] * v @ v.T, where v is "
           "column i below the diagonal, after a 1.",
    .variant = householder_product_variant,
    .decompose = householder_product,
};

cti_op *const cti_matrix_ops[] = {&op_matrix_power, &op_matrix_exp, &op_trace,
                                  &op_householder_product, NULL};
