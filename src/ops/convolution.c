/* Convolution. The forward op and its two gradients are each other's derivatives. */
#include "base/options.h"
#include "ops/lowered/lowered.h"
#include "ops/spatial.h"

#define GEOMETRY "int[] stride, int[] padding, int[] dilation, int groups"

/* All three ops end with GEOMETRY, from this argument on. */
enum { STRIDE = 3, PADDING, DILATION, GROUPS };

static cti_op op_convolution, op_convolution_input_grad, op_convolution_weight_grad;

/* Checks an input's and a weight's shape, and gives the layout of their convolution. */
static ct_status convolved_layout(const cti_arg *args, cti_arg input, cti_arg weight,
                                  cti_layout *output) {
    CTI_TRY(cti_require_float("the input", args[0].tensor));
    if (args[0].tensor->layout.dtype != args[1].tensor->layout.dtype)
        return cti_fail(CT_ERROR_DTYPE, "the input is %s but weight is %s",
                        CTI_DTYPE(args[0].tensor), CTI_DTYPE(args[1].tensor));
    CTI_TRY(cti_require_pair("stride", &args[STRIDE], 1));
    CTI_TRY(cti_require_pair("padding", &args[PADDING], 0));
    CTI_TRY(cti_require_pair("dilation", &args[DILATION], 1));
    CTI_TRY(cti_check_shape(input.count, input.ints));
    CTI_TRY(cti_check_shape(weight.count, weight.ints));
    int64_t groups = args[GROUPS].integer;
    if (groups < 1)
        return cti_fail(CT_ERROR_VALUE, "groups must be positive, not %" PRId64, groups);
    if (input.count != 4 || weight.count != 4 || weight.ints[0] % groups != 0 ||
        input.ints[1] % groups != 0 || input.ints[1] / groups != weight.ints[1])
        return cti_fail(CT_ERROR_SHAPE, "the input is %s but weight is %s, with groups=%" PRId64,
                        cti_shape_text(input.count, input.ints).text,
                        cti_shape_text(weight.count, weight.ints).text, groups);
    int64_t shape[4] = {input.ints[0], weight.ints[0]};
    for (int i = 0; i < 2; i++) {
        int64_t padded = input.ints[2 + i] + 2 * cti_arg_pair(&args[PADDING], i);
        int64_t taps = weight.ints[2 + i], dilation = cti_arg_pair(&args[DILATION], i);
        if (taps == 0 || input.ints[2 + i] == 0 || taps - 1 > (padded - 1) / dilation)
            return cti_fail(
                CT_ERROR_SHAPE, "the kernel of weight %s does not fit in the padded input %s",
                cti_shape_text(4, weight.ints).text, cti_shape_text(4, input.ints).text);
        shape[2 + i] = (padded - (taps - 1) * dilation - 1) / cti_arg_pair(&args[STRIDE], i) + 1;
    }
    return cti_layout_init(output, args[0].tensor->layout.dtype, 4, shape);
}

static ct_tensor *with_geometry(cti_op *op, cti_arg first, cti_arg second, cti_arg third,
                                const cti_arg *args) {
    return CTI_CALL(*op, first, second, third, args[STRIDE], args[PADDING], args[DILATION],
                    args[GROUPS]);
}

static ct_status infer_convolution(const cti_arg *args, cti_layout *output) {
    CTI_TRY(convolved_layout(args, cti_shape_arg(args[0].tensor), cti_shape_arg(args[1].tensor),
                             output));
    if (!cti_present(&args[2]))
        return CT_OK;
    CTI_TRY(cti_require_dtype("bias", args[2].tensor, output->dtype));
    return cti_require_shape("bias", args[2].tensor, 1, &output->shape[1]);
}

static ct_tensor *convolution_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    cti_arg grad = CTI_TENSOR(vjp->grad);
    if (vjp->arg == 0)
        return with_geometry(&op_convolution_input_grad, grad, args[1],
                             cti_shape_arg(args[0].tensor), args);
    if (vjp->arg == 1)
        return with_geometry(&op_convolution_weight_grad, grad, args[0],
                             cti_shape_arg(args[1].tensor), args);
    return ct_sum(vjp->grad, (int64_t[]){0, 2, 3}, 3, false);
}

static cti_op op_convolution = {
    .name = "convolution",
    .signature = "Tensor input, Tensor weight, Tensor? bias, " GEOMETRY,
    .doc = "The cross-correlation of a batch of images with a bank of filters.",
    .infer = infer_convolution,
    .lower = cti_lower_convolution,
    .grad = convolution_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(0)},
};

/* Both gradients take (grad, the other operand, the shape of the result). */
static ct_status infer_gradient(const cti_arg *args, cti_arg input, cti_arg weight,
                                cti_layout *output) {
    CTI_TRY(convolved_layout(args, input, weight, output));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, output->rank, output->shape));
    return cti_layout_init(output, output->dtype, args[2].count, args[2].ints);
}

static ct_status infer_input_grad(const cti_arg *args, cti_layout *output) {
    return infer_gradient(args, args[2], cti_shape_arg(args[1].tensor), output);
}

static ct_tensor *input_grad_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (vjp->arg == 0)
        return with_geometry(&op_convolution, CTI_TENSOR(vjp->grad), args[1], CTI_ABSENT, args);
    return with_geometry(&op_convolution_weight_grad, args[0], CTI_TENSOR(vjp->grad),
                         cti_shape_arg(args[1].tensor), args);
}

static cti_op op_convolution_input_grad = {
    .name = "convolution_input_grad",
    .signature = "Tensor grad, Tensor weight, int[] input_shape, " GEOMETRY,
    .doc = "The gradient of a convolution's input.",
    .infer = infer_input_grad,
    .lower = cti_lower_convolution_input_grad,
    .grad = input_grad_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(0)},
};

ct_tensor *cti_conv2d_input_grad(ct_tensor *grad, ct_tensor *weight, const int64_t *shape,
                                 const ct_conv_options *options) {
    return CTI_CALL(op_convolution_input_grad, CTI_TENSOR(grad), CTI_TENSOR(weight),
                    CTI_INTS(shape, 4), CTI_INTS(options->stride, 2), CTI_INTS(options->padding, 2),
                    CTI_INTS(options->dilation, 2), CTI_INT(options->groups));
}

static ct_status infer_weight_grad(const cti_arg *args, cti_layout *output) {
    return infer_gradient(args, cti_shape_arg(args[1].tensor), args[2], output);
}

static ct_tensor *weight_grad_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (vjp->arg == 0)
        return with_geometry(&op_convolution, args[1], CTI_TENSOR(vjp->grad), CTI_ABSENT, args);
    return with_geometry(&op_convolution_input_grad, args[0], CTI_TENSOR(vjp->grad),
                         cti_shape_arg(args[1].tensor), args);
}

static cti_op op_convolution_weight_grad = {
    .name = "convolution_weight_grad",
    .signature = "Tensor grad, Tensor input, int[] weight_shape, " GEOMETRY,
    .doc = "The gradient of a convolution's weight.",
    .infer = infer_weight_grad,
    .lower = cti_lower_convolution_weight_grad,
    .grad = weight_grad_grad,
    .saves = {CTI_SAVE(1), CTI_SAVE(0)},
};

static ct_tensor *conv2d(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    bool is_one_image = x->layout.rank == 3;
    ct_tensor *result = with_geometry(
        &op_convolution, CTI_TENSOR(is_one_image ? ct_unsqueeze(x, 0) : x), args[1], args[2], args);
    return is_one_image ? ct_squeeze(result, &(int64_t){0}, 1) : result;
}

static cti_op op_conv2d = {
    .name = "conv2d",
    .signature = "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] padding=0, "
                 "int[] dilation=1, int groups=1",
    .doc = "The cross-correlation of an image, or a batch of them, with a bank of filters.",
    .decompose = conv2d,
};

void ct_conv_options_init(ct_conv_options *options, size_t size) {
    ct_conv_options defaults = {
        .size = sizeof defaults, .stride = {1, 1}, .dilation = {1, 1}, .groups = 1};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_tensor *ct_conv2d(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                     const ct_conv_options *options) {
    ct_conv_options chosen;
    ct_conv_options_init(&chosen, sizeof chosen);
    if (cti_check_tensor("conv2d", x) != CT_OK || cti_check_tensor("conv2d", weight) != CT_OK ||
        cti_check_optional("conv2d", bias) != CT_OK ||
        cti_read_options("conv2d", &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    return CTI_CALL(op_conv2d, CTI_TENSOR(x), CTI_TENSOR(weight), cti_optional(bias),
                    CTI_INTS(chosen.stride, 2), CTI_INTS(chosen.padding, 2),
                    CTI_INTS(chosen.dilation, 2), CTI_INT(chosen.groups));
}

cti_op *const cti_convolution_ops[] = {
    &op_convolution, &op_convolution_input_grad, &op_convolution_weight_grad, &op_conv2d, NULL,
};
