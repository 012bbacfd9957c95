/* Layer normalization, and the RMS norm, which works on rows as it does. */
#include "ops/layer_norm.h"

#include "ops/family.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include <float.h>

ct_status cti_check_eps(double eps) {
    return eps >= 0 ? CT_OK : cti_fail(CT_ERROR_VALUE, "eps must be at least 0, not %g", eps);
}

ct_status cti_check_affine(const char *role, const ct_tensor *factor, const ct_tensor *x,
                           cti_arg shape) {
    if (!factor)
        return CT_OK;
    if (factor->layout.dtype != cti_compute_dtype(x->layout.dtype))
        CTI_TRY(cti_require_dtype(role, factor, x->layout.dtype));
    return cti_require_shape(role, factor, shape.count, shape.ints);
}

ct_tensor *cti_scale_and_shift(ct_tensor *x, ct_tensor *weight, ct_tensor *bias, int axis) {
    if (!x)
        return NULL;
    ct_tensor *scale = cti_along_axis(weight, axis, x->layout.rank);
    ct_tensor *shift = cti_along_axis(bias, axis, x->layout.rank);
    if (weight)
        return bias ? ct_addcmul(shift, x, scale) : ct_mul(x, scale);
    return bias ? ct_add(x, shift) : x;
}

cti_arg cti_all_but_channels(const ct_tensor *x, int64_t *dims) {
    for (int i = 0; i < x->layout.rank - 1; i++)
        dims[i] = i + (i > 0);
    return CTI_INTS(dims, x->layout.rank - 1);
}

static ct_tensor *bounded_mean(ct_tensor *x, cti_arg dim, double count) {
    double scale = cti_power_of_two_against(count);
    ct_tensor *sum = ct_sum(ct_mul(x, ct_scalar(scale)), CTI_DIMS(dim), true);
    return ct_div(sum, ct_scalar(count * scale));
}

/* The second mean takes out what rounding the first one left. The squares are l2_normalize's, which
 * cannot overflow. */
cti_standardized cti_standardize(ct_tensor *x, cti_arg dim, double eps) {
    double count = (double)cti_reduced_count(x, &dim);
    cti_standardized result = {.dim = dim};
    x = cti_widen(x);
    double top = ct_tensor_dtype(x) == CT_FLOAT64 ? DBL_MAX : FLT_MAX;
    ct_tensor *pivot = bounded_mean(ct_detach(x), dim, count);
    pivot = ct_clamp(pivot, ct_scalar(-top), ct_scalar(top));
    ct_tensor *distances = ct_sub(x, pivot), *offset = bounded_mean(distances, dim, count), *norm;
    result.mean = ct_add(pivot, offset);
    result.centered = ct_sub(distances, offset);
    double scale = cti_power_of_two_against(sqrt(count));
    ct_tensor *unit = cti_l2_normalize(ct_mul(result.centered, ct_scalar(scale)), dim,
                                       eps * count * scale * scale, &norm);
    result.values = ct_mul(unit, ct_scalar(sqrt(count)));
    result.deviation = ct_div(norm, ct_scalar(sqrt(count) * scale));
    return result;
}

ct_tensor *cti_standardize_grad(const cti_standardized *x, ct_tensor *grad) {
    ct_tensor *centered = ct_sub(grad, ct_mean(grad, CTI_DIMS(x->dim), true));
    ct_tensor *radial = ct_mul(x->values, ct_mean(ct_mul(grad, x->values), CTI_DIMS(x->dim), true));
    return ct_div(ct_sub(centered, radial), x->deviation);
}

static cti_arg last_axes(int count, int64_t *dims) {
    for (int i = 0; i < count; i++)
        dims[i] = -1 - i;
    return CTI_INTS(dims, count);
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
    CTI_TRY(cti_check_eps(eps));
    CTI_TRY(cti_check_affine("weight", args[2].tensor, x, args[1]));
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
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
    int64_t dims[CT_MAX_RANK];
    cti_standardized x = cti_standardize(args[1].tensor, last_axes(axes, dims), args[4].real);
    ct_tensor *grad = cti_widen(args[0].tensor);
    outputs[1] = cti_sum_to_shape(ct_mul(grad, x.values), axes, args[2].ints);
    outputs[2] = ct_clone(cti_sum_to_shape(grad, axes, args[2].ints));
    if (cti_present(&args[3]))
        grad = ct_mul(grad, args[3].tensor);
    outputs[0] = ct_to(cti_standardize_grad(&x, grad), args[1].tensor->layout.dtype);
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

ct_tensor *cti_rows_grad(ct_tensor *grad, ct_tensor *rows, double eps) {
    int64_t length = rows ? ct_size(rows, -1) : 0;
    return CTI_CALL(op_layer_norm_backward, CTI_TENSOR(grad), CTI_TENSOR(rows),
                    CTI_INTS(&length, 1), CTI_ABSENT, CTI_FLOAT(eps));
}

static ct_status infer_layer_norm(const cti_arg *args, cti_layout *output) {
    CTI_TRY(infer_normalized(args, args[4].real, output));
    return cti_check_affine("bias", args[3].tensor, args[0].tensor, args[1]);
}

static ct_tensor *layer_norm(const cti_arg *args) {
    int64_t dims[CT_MAX_RANK];
    cti_standardized x =
        cti_standardize(args[0].tensor, last_axes(args[1].count, dims), args[4].real);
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

/* The sizes of the last `axes` axes of `x`, for the public function `name`. */
static ct_status last_sizes(const char *name, const ct_tensor *x, int axes, cti_arg *shape) {
    CTI_TRY(cti_check_tensor(name, x));
    if (axes < 1 || axes > x->layout.rank)
        return cti_fail(CT_ERROR_INDEX, "%s: a tensor of shape %s has no last %d axes", name,
                        CTI_SHAPE(x), axes);
    *shape = CTI_INTS(x->layout.shape + x->layout.rank - axes, axes);
    return CT_OK;
}

ct_tensor *ct_layer_norm(ct_tensor *x, int axes, ct_tensor *weight, ct_tensor *bias, double eps) {
    cti_arg shape;
    if (last_sizes("layer_norm", x, axes, &shape) != CT_OK)
        return NULL;
    return CTI_CALL(op_layer_norm, CTI_TENSOR(x), shape, cti_optional(weight), cti_optional(bias),
                    CTI_FLOAT(eps));
}

static ct_tensor *rms_norm(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *weight = args[2].tensor, *norm;
    double least = x->layout.dtype == CT_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    double eps = cti_present(&args[3]) ? args[3].real : least;
    cti_layout output;
    /* As in PyTorch, the weight may have any dtype. */
    if (infer_normalized((cti_arg[]){args[0], args[1], CTI_ABSENT}, eps, &output) != CT_OK ||
        (weight && cti_require_shape("weight", weight, args[1].count, args[1].ints) != CT_OK))
        return NULL;
    int64_t dims[CT_MAX_RANK];
    double count = (double)cti_product(CTI_DIMS(args[1]));
    ct_tensor *unit =
        cti_l2_normalize(cti_widen(x), last_axes(args[1].count, dims), eps * count, &norm);
    ct_tensor *scale = ct_scalar(sqrt(count));
    return ct_to(ct_mul(unit, weight ? ct_mul(ct_to(weight, cti_compute_dtype(output.dtype)), scale)
                                     : scale),
                 output.dtype);
}

static cti_op op_rms_norm = {
    .name = "rms_norm",
    .signature = "Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None",
    .doc = "Divides the last dimensions by sqrt(their mean square + eps), then scales them. `eps` "
           "defaults to the precision of the computing type.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = rms_norm,
};

ct_tensor *ct_rms_norm(ct_tensor *x, int axes, ct_tensor *weight, double eps) {
    cti_arg shape;
    if (last_sizes("rms_norm", x, axes, &shape) != CT_OK)
        return NULL;
    return CTI_CALL(op_rms_norm, CTI_TENSOR(x), shape, cti_optional(weight), CTI_FLOAT(eps));
}

cti_op *const cti_layer_norm_ops[] = {&op_layer_norm, &op_layer_norm_backward, &op_rms_norm, NULL};
