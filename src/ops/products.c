/* Products beyond matmul: those that are added to a tensor, and those of vectors. */
#include "ops/matrix.h"

/* ---- beta * input + alpha * product. As in BLAS, an input times 0 is not read. ---- */

#define FACTORS ", *, Operand beta=1, Operand alpha=1"

static bool is_number(const ct_tensor *factor, double number) {
    double value;
    return cti_known_number(factor, &value) && value == number;
}

static ct_tensor *scaled(ct_tensor *x, ct_tensor *factor) {
    if (!x || is_number(factor, 1))
        return x;
    return ct_mul(x, cti_is_float(x->layout.dtype) ? factor : ct_to(factor, x->layout.dtype));
}

static ct_tensor *add_product(const cti_arg *args, ct_tensor *product, ct_dtype dtype) {
    ct_tensor *input = args[0].tensor, *beta = args[3].tensor;
    if (!product)
        return NULL;
    if (!cti_broadcasts_to(&input->layout, CTI_SHAPE_OF(product)))
        return cti_fail_null(CT_ERROR_SHAPE, "the input is %s, but the product is %s",
                             CTI_SHAPE(input), CTI_SHAPE(product));
    if (!is_number(beta, 1))
        input =
            scaled(ct_where(cti_is_zero(beta), cti_broadcast_zeros(input), cti_widen(input)), beta);
    return ct_to(ct_add(scaled(product, args[4].tensor), input), dtype);
}

static ct_status check_operands(const cti_arg *args, int first_rank, int second_rank) {
    const ct_tensor *a = args[1].tensor, *b = args[2].tensor;
    if (a->layout.rank != first_rank || b->layout.rank != second_rank ||
        (first_rank == 3 && a->layout.shape[0] != b->layout.shape[0]) ||
        (first_rank > 1 && cti_columns(a) != b->layout.shape[second_rank == 3]))
        return cti_fail(CT_ERROR_SHAPE,
                        "the factors must have %d and %d dimensions that fit "
                        "together, but they are %s and %s",
                        first_rank, second_rank, CTI_SHAPE(a), CTI_SHAPE(b));
    if (first_rank == 1)
        return CT_OK;
    CTI_TRY(cti_require_dtype("the first factor", a, args[0].tensor->layout.dtype));
    return cti_require_dtype("the second factor", b, args[0].tensor->layout.dtype);
}

/* The sum over a batch is one product, with the batch as a part of the inner dimension. */
static ct_tensor *sum_of_products(ct_tensor *a, ct_tensor *b) {
    return ct_matmul(ct_flatten(ct_transpose(a, 0, 1), 1, 2), ct_flatten(b, 0, 1));
}

static ct_tensor *outer_product(ct_tensor *a, ct_tensor *b) {
    return ct_mul(ct_unsqueeze(a, 1), b);
}

#define ADDED_PRODUCT(id, first, first_rank, second, second_rank, multiply, text)                  \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        ct_tensor *tensors[] = {args[0].tensor, args[1].tensor, args[2].tensor};                   \
        if (check_operands(args, first_rank, second_rank) != CT_OK)                                \
            return NULL;                                                                           \
        return add_product(args, multiply(cti_widen(tensors[1]), cti_widen(tensors[2])),           \
                           cti_result_type(tensors, 3));                                           \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, Tensor " #first ", Tensor " #second FACTORS,                   \
        .doc = "beta * input + alpha * " text,                                                     \
        .flags = CTI_EVERYWHERE,                                                                   \
        .decompose = (id),                                                                         \
    };

ADDED_PRODUCT(addmm, mat1, 2, mat2, 2, ct_matmul, "(mat1 @ mat2).")
ADDED_PRODUCT(addmv, mat, 2, vec, 1, ct_matmul, "(mat @ vec).")
ADDED_PRODUCT(baddbmm, batch1, 3, batch2, 3, ct_matmul, "(batch1 @ batch2).")
ADDED_PRODUCT(addbmm, batch1, 3, batch2, 3, sum_of_products, "(batch1 @ batch2).sum(0).")
ADDED_PRODUCT(addr, vec1, 1, vec2, 1, outer_product, "outer(vec1, vec2).")

/* ---- Vectors along a dimension ---- */

static ct_tensor *vecdot(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (cti_require_dtype("y", args[1].tensor, x->layout.dtype) != CT_OK)
        return NULL;
    return ct_sum(ct_mul(x, args[1].tensor), &args[2].integer, 1, false);
}

CTI_WIDENS(vecdot, 3, 1)

static cti_op op_vecdot = {
    .name = "vecdot",
    .signature = "Tensor x, Tensor y, *, int dim=-1",
    .doc = "The inner products of the vectors along `dim`, after broadcasting.",
    .variant = vecdot_variant,
    .decompose = vecdot,
};

static ct_status find_axis_of_three(const cti_arg *args, int *axis) {
    const cti_layout *a = &args[0].tensor->layout, *b = &args[1].tensor->layout;
    if (cti_present(&args[2]))
        CTI_TRY(cti_wrap_axis(args[2].integer, a->rank, axis));
    else
        for (*axis = 0; *axis < a->rank && a->shape[*axis] != 3;)
            ++*axis;
    if (a->rank == b->rank && *axis < a->rank && a->shape[*axis] == 3 && b->shape[*axis] == 3)
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE,
                    "the inputs must have one rank, and a size of 3 along dim, "
                    "but they are %s and %s",
                    CTI_SHAPE(args[0].tensor), CTI_SHAPE(args[1].tensor));
}

static ct_tensor *cross(const cti_arg *args) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor, *parts[3];
    int axis;
    if (find_axis_of_three(args, &axis) != CT_OK ||
        cti_require_dtype("other", b, a->layout.dtype) != CT_OK)
        return NULL;
    for (int i = 0; i < 3; i++) {
        int j = (i + 1) % 3, k = (i + 2) % 3;
        parts[i] = ct_sub(ct_mul(ct_select(a, axis, j), ct_select(b, axis, k)),
                          ct_mul(ct_select(a, axis, k), ct_select(b, axis, j)));
    }
    return ct_stack(parts, 3, axis);
}

CTI_WIDENS(cross, 3, 1)

static cti_op op_cross = {
    .name = "cross",
    .signature = "Tensor input, Tensor other, int? dim=None",
    .doc = "The cross products of the vectors along `dim`, or along the first dimension of size 3.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .variant = cross_variant,
    .decompose = cross,
};

ct_tensor *ct_cross(ct_tensor *a, ct_tensor *b, int64_t dim) {
    return CTI_CALL(op_cross, CTI_TENSOR(a), CTI_TENSOR(b), CTI_INT(dim));
}

/* Each axis of the result is one of the input's, and within that one of the other's. */
static ct_tensor *kron(const cti_arg *args) {
    int rank = (int)cti_max(args[0].tensor->layout.rank, args[1].tensor->layout.rank), count = 0;
    int64_t shapes[2][2 * CT_MAX_RANK], shape[CT_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = 1;
        for (int side = 0; side < 2; side++) {
            const cti_layout *layout = &args[side].tensor->layout;
            int own = axis - (rank - layout->rank);
            if (own < 0 || layout->shape[own] == 1)
                continue;
            if (__builtin_mul_overflow(shape[axis], layout->shape[own], &shape[axis]))
                return cti_fail_null(CT_ERROR_SHAPE, "the result is too large");
            shapes[side][count] = layout->shape[own];
            shapes[1 - side][count++] = 1;
        }
    }
    ct_tensor *product = ct_mul(ct_reshape(args[0].tensor, count, shapes[0]),
                                ct_reshape(args[1].tensor, count, shapes[1]));
    return ct_reshape(product, rank, shape);
}

static cti_op op_kron = {
    .name = "kron",
    .signature = "Tensor input, Tensor other",
    .doc = "The Kronecker product: a copy of `other` times each element of the input.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = kron,
};

CTI_BINARY_FUNCTION(kron)

cti_op *const cti_products_ops[] = {
    &op_addmm, &op_addmv, &op_baddbmm, &op_addbmm, &op_addr, &op_vecdot, &op_cross, &op_kron, NULL,
};
