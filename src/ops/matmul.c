/* Matrix products. */
#include "ops/family.h"

static ct_status check_factors(const char *role_a, const ct_tensor *a, const char *role_b,
                               const ct_tensor *b) {
    if (a->layout.dtype != b->layout.dtype)
        return cti_fail(CT_ERROR_DTYPE, "%s is %s but %s is %s", role_a, CTI_DTYPE(a), role_b,
                        CTI_DTYPE(b));
    return a->layout.dtype != CT_BOOL ? CT_OK
                                      : cti_fail(CT_ERROR_DTYPE, "bool tensors are not supported");
}

static ct_status infer_matmul(const cti_arg *args, cti_layout *output) {
    const ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    CTI_TRY(check_factors("input", a, "other", b));
    int a_rank = a->layout.rank, b_rank = b->layout.rank, rank = 0;
    int64_t shape[CT_MAX_RANK] = {0};
    if (a_rank == 0 || b_rank == 0 ||
        a->layout.shape[a_rank - 1] != b->layout.shape[b_rank > 1 ? b_rank - 2 : 0] ||
        !cti_broadcast_with(&rank, shape, (int)cti_max(a_rank - 2, 0), a->layout.shape) ||
        !cti_broadcast_with(&rank, shape, (int)cti_max(b_rank - 2, 0), b->layout.shape))
        return cti_fail(CT_ERROR_SHAPE, "the shapes %s and %s cannot be multiplied", CTI_SHAPE(a),
                        CTI_SHAPE(b));
    if (a_rank > 1)
        shape[rank++] = a->layout.shape[a_rank - 2];
    if (b_rank > 1)
        shape[rank++] = b->layout.shape[b_rank - 1];
    return cti_layout_init(output, a->layout.dtype, rank, shape);
}

/* All leading axes as the rows of one matrix. */
static ct_tensor *as_rows(ct_tensor *x) {
    if (!x || x->layout.rank == 2)
        return x;
    return x->layout.rank == 1 ? ct_unsqueeze(x, 0) : ct_flatten(x, 0, -2);
}

static ct_tensor *matmul_grad(cti_vjp *vjp) {
    ct_tensor *a = vjp->args[0].tensor, *b = vjp->args[1].tensor, *grad = vjp->grad;
    bool a_is_vector = a->layout.rank == 1, b_is_vector = b->layout.rank == 1;
    grad = b_is_vector ? ct_unsqueeze(grad, -1) : grad;
    grad = a_is_vector ? ct_unsqueeze(grad, -2) : grad;
    if (vjp->arg == 0)
        return ct_matmul(grad, b_is_vector ? ct_unsqueeze(b, 0) : cti_mt(b));
    /* A factor that the whole batch shares gets one long product, not a sum of many. */
    if (b->layout.rank <= 2)
        grad = as_rows(grad);
    if (b->layout.rank <= 2 || a_is_vector)
        a = as_rows(a);
    if (b_is_vector)
        return ct_matmul(ct_select(grad, 1, 0), a);
    /* The gradient of a transposed weight comes out transposed too, and so needs no copy. */
    bool is_column_major = !b->contiguous && b->layout.strides[b->layout.rank - 2] == 1;
    return is_column_major ? cti_mt(ct_matmul(cti_mt(grad), a)) : ct_matmul(cti_mt(a), grad);
}

static cti_op op_matmul = {
    .name = "matmul",
    .signature = "Tensor input, Tensor other",
    .doc = "The product of vectors, matrices or batches of matrices, which broadcast.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .infer = infer_matmul,
    .grad = matmul_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(0)},
};

CTI_BINARY_FUNCTION(matmul)

static ct_status check_ranks(const cti_arg *args, int first, int second) {
    const ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    if (a->layout.rank == first && b->layout.rank == second &&
        (first < 3 || a->layout.shape[0] == b->layout.shape[0]))
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE,
                    "the operands must have %d and %d dimensions%s, but they are %s and %s", first,
                    second, first == 3 ? " and one batch size" : "", CTI_SHAPE(a), CTI_SHAPE(b));
}

/* A matmul whose operands must have these ranks. */
#define PRODUCT(id, first, second, parameter, text)                                                \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return check_ranks(args, first, second) == CT_OK                                           \
                   ? ct_matmul(args[0].tensor, args[1].tensor)                                     \
                   : NULL;                                                                         \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, Tensor " parameter,                                            \
        .doc = (text),                                                                             \
        .flags = CTI_FUNCTION | CTI_METHOD,                                                        \
        .decompose = (id),                                                                         \
    };

PRODUCT(dot, 1, 1, "tensor", "The inner product of two vectors.")
PRODUCT(vdot, 1, 1, "other", "The same as dot, as there are no complex numbers.")
PRODUCT(mv, 2, 1, "vec", "The product of a matrix and a vector.")
PRODUCT(mm, 2, 2, "mat2", "The product of two matrices.")
PRODUCT(bmm, 3, 3, "mat2", "The products of two batches of matrices.")

static ct_tensor *outer(const cti_arg *args) {
    return check_ranks(args, 1, 1) == CT_OK
               ? ct_mul(ct_unsqueeze(args[0].tensor, 1), args[1].tensor)
               : NULL;
}

static cti_op op_outer = {
    .name = "outer",
    .aliases = "ger",
    .signature = "Tensor input, Tensor vec2",
    .doc = "The matrix of the products of two vectors' elements.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = outer,
};

static ct_tensor *linear(const cti_arg *args) {
    ct_tensor *weight = cti_widen(args[1].tensor), *bias = args[2].tensor;
    if (check_factors("x", args[0].tensor, "weight", args[1].tensor) != CT_OK ||
        (bias && check_factors("x", args[0].tensor, "bias", bias) != CT_OK))
        return NULL;
    ct_tensor *product = ct_matmul(cti_widen(args[0].tensor), ct_transpose(weight, 0, -1));
    if (product && bias)
        product = ct_add(product, ct_expand(bias, CTI_SHAPE_OF(product)));
    return ct_to(product, args[0].tensor->layout.dtype);
}

/* A vector as the weight, or a bias that broadcasts, is left to the ops that `linear` stands for.
 */
static cti_op *linear_variant(const cti_arg *args) {
    static cti_op general = {.name = "linear", .decompose = linear};
    const ct_tensor *weight = args[1].tensor, *bias = args[2].tensor;
    return weight->layout.rank == 1 || (bias && (bias->layout.rank != 1 ||
                                                 (bias->numel == 1 && weight->layout.rank == 2 &&
                                                  weight->layout.shape[0] != 1)))
               ? &general
               : NULL;
}

static ct_status infer_linear(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor, *weight = args[1].tensor, *bias = args[2].tensor;
    int rank = x->layout.rank;
    CTI_TRY(check_factors("x", x, "weight", weight));
    if (rank == 0 || weight->layout.rank != 2 ||
        x->layout.shape[rank - 1] != weight->layout.shape[1])
        return cti_fail(CT_ERROR_SHAPE, "x is %s but weight is %s", CTI_SHAPE(x),
                        CTI_SHAPE(weight));
    if (bias) {
        CTI_TRY(check_factors("x", x, "bias", bias));
        CTI_TRY(cti_require_shape("bias", bias, 1, weight->layout.shape));
    }
    cti_layout_copy(output, &x->layout);
    output->shape[rank - 1] = weight->layout.shape[0];
    return cti_layout_init(output, x->layout.dtype, rank, output->shape);
}

static ct_tensor *linear_grad(cti_vjp *vjp) {
    if (vjp->arg == 0)
        return ct_matmul(vjp->grad, vjp->args[1].tensor);
    return vjp->arg == 1 ? ct_matmul(cti_mt(as_rows(vjp->grad)), as_rows(vjp->args[0].tensor))
                         : vjp->grad;
}

static cti_op op_linear = {
    .name = "linear",
    .signature = "Tensor input, Tensor weight, Tensor? bias=None",
    .doc = "input @ weight.T + bias.",
    .flags = CTI_FUNCTIONAL,
    .variant = linear_variant,
    .infer = infer_linear,
    .decompose = linear,
    .grad = linear_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(0)},
};

ct_tensor *ct_linear(ct_tensor *x, ct_tensor *weight, ct_tensor *bias) {
    return CTI_CALL(op_linear, CTI_TENSOR(x), CTI_TENSOR(weight), cti_optional(bias));
}

cti_op *const cti_matmul_ops[] = {&op_matmul, &op_dot,   &op_vdot,   &op_mv, &op_mm,
                                  &op_bmm,    &op_outer, &op_linear, NULL};
