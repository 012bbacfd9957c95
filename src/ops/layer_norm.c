/* Layer normalization. */
#include "ops/family.h"
#include "ops/norm.h"

static ct_status check_affine(const char *role, const ct_tensor *factor, const ct_tensor *x,
                              const cti_arg *shape) {
    if (!factor)
        return CT_OK;
    if (factor->layout.dtype != cti_compute_dtype(x->layout.dtype))
        CTI_TRY(cti_require_dtype(role, factor, x->layout.dtype));
    return cti_require_shape(role, factor, shape->count, shape->ints);
}

/* `args` starts with (input, normalized_shape, weight). */
static ct_status infer_normalized(const cti_arg *args, double eps, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    int axes = args[1].count, leading = x->layout.rank - axes;
    CTI_TRY(cti_require_float("the input", x));
    bool matches = axes > 0 && leading >= 0;
    for (int i = 0; i < axes && matches; i++)
        matches = x->layout.shape[leading + i] == args[1].ints[i];
    if (!matches)
        return cti_fail(CT_ERROR_SHAPE,
                        "normalized_shape is %s, but the input's shape %s does not end with it",
                        cti_shape_text(axes, args[1].ints).text, CTI_SHAPE(x));
    if (!(eps >= 0))
        return cti_fail(CT_ERROR_VALUE, "eps must be at least 0, not %g", eps);
    CTI_TRY(check_affine("weight", args[2].tensor, x, &args[1]));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

typedef struct standardized {
    int64_t dims[CT_MAX_RANK];
    ct_tensor *values, *deviation; /* sqrt(variance + eps) */
} standardized;

/* Through l2_normalize, whose squares cannot overflow. */
static void standardize(standardized *result, ct_tensor *x, const cti_arg *shape, double eps) {
    for (int i = 0; i < shape->count; i++)
        result->dims[i] = -1 - i;
    double count = (double)cti_product(shape->ints, shape->count);
    x = cti_widen(x);
    ct_tensor *centered = ct_sub(x, ct_mean(x, result->dims, shape->count, true)), *norm;
    ct_tensor *unit =
        cti_l2_normalize(centered, CTI_INTS(result->dims, shape->count), eps * count, &norm);
    result->values = ct_mul(unit, ct_scalar(sqrt(count)));
    result->deviation = ct_div(norm, ct_scalar(sqrt(count)));
}

static ct_status infer_backward(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *x = args[1].tensor;
    CTI_TRY(infer_normalized(args + 1, args[4].real, &outputs[0]));
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, x->layout.dtype));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, CTI_SHAPE_OF(x)));
    CTI_TRY(cti_layout_init(&outputs[1], cti_compute_dtype(x->layout.dtype), args[2].count,
                            args[2].ints));
    outputs[2] = outputs[1];
    return CT_OK;
}

static ct_status layer_norm_backward(const cti_arg *args, ct_tensor **outputs) {
    int axes = args[2].count;
    standardized x;
    standardize(&x, args[1].tensor, &args[2], args[4].real);
    ct_tensor *grad = cti_widen(args[0].tensor);
    outputs[1] = cti_sum_to_shape(ct_mul(grad, x.values), axes, args[2].ints);
    outputs[2] = ct_clone(cti_sum_to_shape(grad, axes, args[2].ints));
    if (cti_present(&args[3]))
        grad = ct_mul(grad, args[3].tensor);
    ct_tensor *centered = ct_sub(grad, ct_mean(grad, x.dims, axes, true));
    ct_tensor *radial = ct_mul(x.values, ct_mean(ct_mul(grad, x.values), x.dims, axes, true));
    outputs[0] = ct_to(ct_div(ct_sub(centered, radial), x.deviation), args[1].tensor->layout.dtype);
    return CT_OK;
}

static cti_op op_layer_norm_backward = {
    .name = "layer_norm_backward",
    .signature = "Tensor grad, Tensor input, int[] normalized_shape, Tensor? weight, float eps -> "
                 "input, weight, bias",
    .doc = "The gradients of layer_norm's input, weight and bias.",
    .extra_outputs = 2,
    .infer = infer_backward,
    .decompose_many = layer_norm_backward,
};

static ct_status infer_layer_norm(const cti_arg *args, cti_layout *output) {
    CTI_TRY(infer_normalized(args, args[4].real, output));
    return check_affine("bias", args[3].tensor, args[0].tensor, &args[1]);
}

static ct_tensor *layer_norm(const cti_arg *args) {
    standardized x;
    standardize(&x, args[0].tensor, &args[1], args[4].real);
    ct_tensor *result = cti_present(&args[2]) ? ct_mul(x.values, args[2].tensor) : x.values;
    return cti_present(&args[3]) ? ct_add(result, args[3].tensor) : result;
}

static ct_tensor *layer_norm_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (!vjp->shared[0])
        CTI_CALL_MANY(op_layer_norm_backward, vjp->shared, CTI_TENSOR(vjp->grad), args[0], args[1],
                      args[2], args[4]);
    return vjp->shared[vjp->arg == 0 ? 0 : vjp->arg - 1];
}

enum { INPUT_AND_WEIGHT = CTI_SAVE(0) | CTI_SAVE(2) };

static cti_op op_layer_norm = {
    .name = "layer_norm",
    .signature = "Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
                 "float eps=1e-05",
    .doc = "Gives the last dimensions mean 0 and variance 1, then scales and shifts them.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .infer = infer_layer_norm,
    .decompose = layer_norm,
    .grad = layer_norm_grad,
    .saves = {[0] = INPUT_AND_WEIGHT, [2] = INPUT_AND_WEIGHT, [3] = INPUT_AND_WEIGHT},
};

ct_tensor *ct_layer_norm(ct_tensor *x, int axes, ct_tensor *weight, ct_tensor *bias, double eps) {
    if (cti_check_tensor("layer_norm", x) != CT_OK ||
        cti_check_optional("layer_norm", weight) != CT_OK ||
        cti_check_optional("layer_norm", bias) != CT_OK)
        return NULL;
    if (axes < 1 || axes > x->layout.rank)
        return cti_fail_null(CT_ERROR_INDEX, "layer_norm: a tensor of shape %s has no last %d axes",
                             CTI_SHAPE(x), axes);
    return CTI_CALL(op_layer_norm, CTI_TENSOR(x),
                    CTI_INTS(x->layout.shape + x->layout.rank - axes, axes), cti_optional(weight),
                    cti_optional(bias), CTI_FLOAT(eps));
}

cti_op *const cti_layer_norm_ops[] = {&op_layer_norm, &op_layer_norm_backward, NULL};
