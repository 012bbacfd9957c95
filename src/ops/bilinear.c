/* The bilinear layer. */
#include "ops/spatial.h"

static ct_status check_bilinear(const cti_arg *args) {
    const ct_tensor *a = args[0].tensor, *b = args[1].tensor, *weight = args[2].tensor;
    CTI_TRY(cti_require_dtype("input2", b, a->layout.dtype));
    CTI_TRY(cti_require_dtype("weight", weight, a->layout.dtype));
    cti_layout expected = a->layout;
    if (weight->layout.rank != 3 || expected.rank == 0 ||
        expected.shape[expected.rank - 1] != weight->layout.shape[1])
        return cti_fail(CT_ERROR_SHAPE, "input1 is %s but weight is %s", CTI_SHAPE(a),
                        CTI_SHAPE(weight));
    expected.shape[expected.rank - 1] = weight->layout.shape[2];
    CTI_TRY(cti_require_shape("input2", b, expected.rank, expected.shape));
    if (!cti_present(&args[3]))
        return CT_OK;
    CTI_TRY(cti_require_dtype("bias", args[3].tensor, a->layout.dtype));
    return cti_require_shape("bias", args[3].tensor, 1, weight->layout.shape);
}

static ct_tensor *bilinear(const cti_arg *args) {
    if (check_bilinear(args) != CT_OK)
        return NULL;
    ct_tensor *a = args[0].tensor, *weight = args[2].tensor;
    ct_tensor *rows =
        ct_linear(cti_widen(args[1].tensor), ct_flatten(cti_widen(weight), 0, 1), ct_none());
    ct_tensor *matrices = cti_with_spatial_sizes(rows, a, 1, 2, weight->layout.shape);
    ct_tensor *result = ct_sum(ct_mul(matrices, ct_unsqueeze(a, -2)), CTI_DIM_LIST(-1), false);
    return ct_to(cti_present(&args[3]) ? ct_add(result, args[3].tensor) : result, a->layout.dtype);
}

static cti_op op_bilinear = {
    .name = "bilinear",
    .signature = "Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None",
    .doc = "Result k is input1 @ weight[k] @ input2 + bias[k], for each pair of vectors.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = bilinear,
};

ct_tensor *ct_bilinear(ct_tensor *a, ct_tensor *b, ct_tensor *weight, ct_tensor *bias) {
    return CTI_CALL(op_bilinear, CTI_TENSOR(a), CTI_TENSOR(b), CTI_TENSOR(weight),
                    cti_optional(bias));
}

cti_op *const cti_bilinear_ops[] = {&op_bilinear, NULL};
