/* Group normalization of [batch, channels, ...]: layer normalization of each group of channels. */
#include "ops/family.h"
#include "ops/layer_norm.h"

/* `args` starts with (input, num_groups, weight). */
static ct_status infer_grouped(const cti_arg *args, double eps, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    int64_t groups = args[1].integer;
    CTI_TRY(cti_require_float("the input", x));
    if (x->layout.rank < 2 || groups < 1 || x->layout.shape[1] % groups != 0)
        return cti_fail(CT_ERROR_SHAPE,
                        "the input must be [batch, channels, ...] with channels that make %" PRId64
                        " equal groups, but it is %s",
                        groups, CTI_SHAPE(x));
    CTI_TRY(cti_check_eps(eps));
    CTI_TRY(cti_check_affine("weight", args[2].tensor, x, CTI_INTS(x->layout.shape + 1, 1)));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_tensor *as_rows(ct_tensor *x, int64_t groups) {
    if (!x)
        return NULL;
    int64_t length = cti_product(x->layout.shape + 1, x->layout.rank - 1) / groups;
    return ct_reshape(cti_widen(x), 3, (int64_t[]){x->layout.shape[0], groups, length});
}

static ct_tensor *standardized(ct_tensor *rows, const ct_tensor *like, double eps) {
    return ct_view(ct_layer_norm(rows, 1, ct_none(), ct_none(), eps), CTI_SHAPE_OF(like));
}

static ct_status infer_backward(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *x = args[1].tensor;
    CTI_TRY(infer_grouped(args + 1, args[4].real, &outputs[0]));
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, x->layout.dtype));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, CTI_SHAPE_OF(x)));
    CTI_TRY(
        cti_layout_init(&outputs[1], cti_compute_dtype(x->layout.dtype), 1, x->layout.shape + 1));
    outputs[2] = outputs[1];
    return CT_OK;
}

static ct_status group_norm_backward(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *grad = cti_widen(args[0].tensor), *x = args[1].tensor;
    ct_tensor *rows = as_rows(x, args[2].integer);
    ct_tensor *weighted =
        as_rows(cti_scale_and_shift(grad, args[3].tensor, NULL, 1), args[2].integer);
    outputs[0] = ct_to(ct_view(cti_rows_grad(weighted, rows, args[4].real), CTI_SHAPE_OF(x)),
                       x->layout.dtype);
    int64_t dims[CT_MAX_RANK];
    cti_arg others = cti_all_but_channels(x, dims);
    outputs[1] = ct_sum(ct_mul(grad, standardized(rows, x, args[4].real)), CTI_DIMS(others), false);
    outputs[2] = ct_sum(grad, CTI_DIMS(others), false);
    return CT_OK;
}

static cti_op op_group_norm_backward = {
    .name = "group_norm_backward",
    .signature = "Tensor grad, Tensor input, int num_groups, Tensor? weight, float eps -> input, "
                 "weight, bias",
    .doc = "The gradients of group_norm's input, weight and bias.",
    .extra_outputs = 2,
    .infer = infer_backward,
    .decompose_many = group_norm_backward,
};

static ct_status infer_group_norm(const cti_arg *args, cti_layout *output) {
    CTI_TRY(infer_grouped(args, args[4].real, output));
    return cti_check_affine("bias", args[3].tensor, args[0].tensor, CTI_INTS(output->shape + 1, 1));
}

static ct_tensor *group_norm(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    return cti_scale_and_shift(standardized(as_rows(x, args[1].integer), x, args[4].real),
                               args[2].tensor, args[3].tensor, 1);
}

static ct_tensor *group_norm_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (!vjp->shared[0])
        CTI_CALL_MANY(op_group_norm_backward, vjp->shared, CTI_TENSOR(vjp->grad), args[0], args[1],
                      args[2], args[4]);
    return vjp->shared[vjp->arg == 0 ? 0 : vjp->arg - 1];
}

enum { INPUT_AND_WEIGHT = CTI_SAVE(0) | CTI_SAVE(2) };

static cti_op op_group_norm = {
    .name = "group_norm",
    .signature =
        "Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05",
    .doc = "Gives each group of a sample's channels mean 0 and variance 1, then scales and shifts "
           "each channel.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .infer = infer_group_norm,
    .decompose = group_norm,
    .grad = group_norm_grad,
    .saves = {[0] = INPUT_AND_WEIGHT, [2] = INPUT_AND_WEIGHT, [3] = INPUT_AND_WEIGHT},
};

ct_tensor *ct_group_norm(ct_tensor *x, int64_t groups, ct_tensor *weight, ct_tensor *bias,
                         double eps) {
    return CTI_CALL(op_group_norm, CTI_TENSOR(x), CTI_INT(groups), cti_optional(weight),
                    cti_optional(bias), CTI_FLOAT(eps));
}

cti_op *const cti_group_norm_ops[] = {&op_group_norm, &op_group_norm_backward, NULL};
