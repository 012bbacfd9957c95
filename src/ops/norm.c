/* Vector norms, and scaling by them. Decompositions divide by the largest magnitude first, so that
 * no power overflows or vanishes. At the origin, every derivative of a norm is 0. */
#include "ops/norm.h"

#include "ops/family.h"
#include "ops/reduce.h"

/* A magnitude that is safe to divide by: 1 in place of 0, infinity and NaN. */
static ct_tensor *usable_scale(ct_tensor *magnitude) {
    ct_tensor *is_usable = ct_logical_and(ct_gt(magnitude, ct_scalar(0)), ct_isfinite(magnitude));
    return ct_where(is_usable, magnitude, ct_scalar(1));
}

ct_tensor *cti_scale_along(ct_tensor *x, const cti_arg *dim) {
    return usable_scale(cti_peak(ct_abs(x), dim, 0));
}

static ct_status check_order(const ct_tensor *x, double p, const cti_arg *dim) {
    CTI_TRY(cti_require_float("the input", x));
    if (isnan(p))
        return cti_fail(CT_ERROR_VALUE, "the order of a norm cannot be NaN");
    cti_axes axes;
    return cti_wrap_axes(CTI_DIMS(*dim), x->layout.rank, &axes);
}

static ct_status infer_p_norm(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    double p = args[1].real;
    ct_dtype dtype = (ct_dtype)args[4].integer;
    CTI_TRY(check_order(x, p, &args[2]));
    CTI_TRY(cti_reduced_layout(x, &args[2], args[3].integer, dtype, output));
    if (ct_promote_types(x->layout.dtype, dtype) != dtype)
        return cti_fail(CT_ERROR_DTYPE, "dtype is %s, which would narrow the %s input",
                        ct_dtype_name(dtype), CTI_DTYPE(x));
    if ((p < 0 || isinf(p)) && cti_reduced_count(x, &args[2]) == 0)
        return cti_fail(CT_ERROR_SHAPE, "the %g-norm of an empty dimension of %s is undefined", p,
                        CTI_SHAPE(x));
    return CT_OK;
}

static ct_tensor *p_norm(const cti_arg *args) {
    double p = args[1].real;
    bool keepdim = args[3].integer;
    ct_tensor *x = ct_abs(ct_to(args[0].tensor, cti_compute_dtype((ct_dtype)args[4].integer)));
    if (isinf(p))
        return (p > 0 ? ct_amax : ct_amin)(x, CTI_DIMS(args[2]), keepdim);
    if (p == 0 || p == 1)
        return ct_sum(p == 0 ? ct_ne(x, ct_scalar(0)) : x, CTI_DIMS(args[2]), keepdim);
    ct_tensor *scale =
        usable_scale(p > 0 ? cti_peak(x, &args[2], 0) : ct_amin(x, CTI_DIMS(args[2]), true));
    if (p != 2) /* a general power magnifies the rounding of the quotient */
        x = ct_to(x, CT_FLOAT64);
    ct_tensor *sum = ct_sum(ct_pow(ct_div(x, scale), ct_scalar(p)), CTI_DIMS(args[2]), keepdim);
    if (!sum)
        return NULL;
    return ct_mul(ct_pow(ct_to(sum, CT_FLOAT64), ct_scalar(1 / p)),
                  ct_reshape(scale, CTI_SHAPE_OF(sum)));
}

/* `grad` times the slope of `norm`, the p-norm of `x`. Both have their axes kept. */
static ct_tensor *along_norm_slope(ct_tensor *grad, ct_tensor *x, ct_tensor *norm, double p,
                                   const cti_arg *dim) {
    if (p == 0)
        return cti_broadcast_zeros(x);
    if (p == 1)
        return ct_mul(ct_sign(x), grad);
    if (isinf(p))
        return ct_mul(ct_sign(x), cti_share_among_extremes(grad, ct_abs(x), norm, dim));
    ct_tensor *at_origin = ct_eq(norm, ct_scalar(0));
    ct_tensor *unit = ct_div(x, ct_where(at_origin, ct_scalar(1), norm));
    grad = ct_where(at_origin, ct_scalar(0), grad);
    if (p == 2)
        return ct_mul(unit, grad);
    ct_tensor *is_flat = ct_logical_or(at_origin, ct_eq(unit, ct_scalar(0)));
    ct_tensor *magnitude = ct_where(is_flat, ct_scalar(1), ct_abs(unit));
    return ct_mul(ct_mul(ct_sign(unit), ct_pow(magnitude, ct_scalar(p - 1))), grad);
}

static ct_tensor *p_norm_grad(cti_vjp *vjp) {
    double p = vjp->args[1].real;
    const cti_arg *dim = &vjp->args[2];
    ct_tensor *x = cti_widen(vjp->args[0].tensor), *norm = vjp->outputs[0];
    if (!x)
        return NULL;
    norm = cti_is_half(norm->layout.dtype) ? ct_norm(x, p, CTI_DIMS(*dim), true)
                                           : cti_with_axes_kept(norm, x, dim);
    return along_norm_slope(cti_with_axes_kept(cti_widen(vjp->grad), x, dim), x, norm, p, dim);
}

static cti_op op_p_norm = {
    .name = "p_norm",
    .signature = "Tensor input, float p, int[]? dim, bool keepdim, dtype dtype",
    .doc = "The p-norm over `dim`, in a dtype at least as wide as the input's.",
    .infer = infer_p_norm,
    .decompose = p_norm,
    .grad = p_norm_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

static ct_tensor *vector_norm(const cti_arg *args) {
    return CTI_CALL(op_p_norm, args[0], args[1], args[2], args[3],
                    CTI_INT(cti_dtype_or(&args[4], args[0].tensor->layout.dtype)));
}

static cti_op op_vector_norm = {
    .name = "vector_norm",
    .signature =
        "Tensor input, float ord=2, int[]? dim=None, bool keepdim=False, *, dtype? dtype=None",
    .doc = "The vector norm of order `ord` over `dim`, or over everything.",
    .decompose = vector_norm,
};

ct_tensor *ct_norm(ct_tensor *x, double p, const int64_t *dims, int count, bool keepdim) {
    return CTI_CALL(op_vector_norm, CTI_TENSOR(x), CTI_FLOAT(p), CTI_INTS(dims, count),
                    CTI_INT(keepdim), CTI_ABSENT);
}

static ct_status infer_normalize(const cti_arg *args, cti_layout *output) {
    CTI_TRY(check_order(args[0].tensor, args[1].real, &args[2]));
    return cti_layout_init(output, args[0].tensor->layout.dtype, CTI_SHAPE_OF(args[0].tensor));
}

static ct_tensor *normalize(const cti_arg *args) {
    ct_tensor *x = cti_widen(args[0].tensor);
    if (!x || x->numel == 0)
        return x;
    /* The 0-norm is a count, which scaling does not change. */
    ct_tensor *scale =
        args[1].real == 0 ? ct_scalar(1) : ct_maximum(cti_scale_along(x, &args[2]), ct_scalar(1));
    x = ct_div(x, scale);
    ct_tensor *norm = ct_norm(x, args[1].real, CTI_DIMS(args[2]), true);
    return ct_div(x, ct_maximum(norm, ct_div(ct_scalar(args[3].real), scale)));
}

static ct_tensor *clamped_quotient_grad(ct_tensor *grad, ct_tensor *x, double p, const cti_arg *dim,
                                        double least_norm) {
    ct_tensor *eps = ct_scalar(least_norm);
    x = cti_widen(x);
    grad = cti_widen(grad);
    if (!x || x->numel == 0)
        return grad && x ? grad : NULL;
    ct_tensor *norm = ct_norm(x, p, CTI_DIMS(*dim), true),
              *divisor = ct_clamp(norm, eps, ct_none());
    ct_tensor *output = ct_div(x, divisor);
    ct_tensor *radial = ct_neg(ct_sum(ct_mul(grad, output), CTI_DIMS(*dim), true));
    radial = ct_where(ct_ge(norm, eps), radial, ct_scalar(0));
    return ct_div(p == 2 ? ct_addcmul(grad, output, radial)
                         : ct_add(grad, along_norm_slope(radial, x, norm, p, dim)),
                  divisor);
}

static ct_tensor *l2_quotient_grad(ct_tensor *grad, ct_tensor *output, ct_tensor *norm,
                                   const cti_arg *dim) {
    grad = cti_widen(grad);
    ct_tensor *radial = ct_neg(ct_sum(ct_mul(grad, output), CTI_DIMS(*dim), true));
    return ct_div(ct_addcmul(grad, output, radial), norm);
}

static ct_status infer_normalize_backward(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[1].tensor;
    CTI_TRY(check_order(x, 2, &args[2]));
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, x->layout.dtype));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, CTI_SHAPE_OF(x)));
    if (args[4].integer && !(args[3].real >= 0))
        return cti_fail(CT_ERROR_VALUE, "eps must be at least 0, not %g", args[3].real);
    return cti_layout_init(output, x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_tensor *normalize_backward(const cti_arg *args) {
    ct_dtype dtype = args[1].tensor->layout.dtype;
    if (!args[4].integer)
        return ct_to(
            clamped_quotient_grad(args[0].tensor, args[1].tensor, 2, &args[2], args[3].real),
            dtype);
    ct_tensor *norm,
        *output = cti_l2_normalize(cti_widen(args[1].tensor), args[2], args[3].real, &norm);
    return ct_to(l2_quotient_grad(args[0].tensor, output, norm, &args[2]), dtype);
}

static cti_op op_normalize_backward = {
    .name = "normalize_backward",
    .signature = "Tensor grad, Tensor input, int[]? dim, float eps, bool eps_inside",
    .doc = "The gradient of the input of normalize with p=2, or with `eps_inside` of l2_normalize.",
    .infer = infer_normalize_backward,
    .decompose = normalize_backward,
};

static ct_tensor *normalize_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (args[1].real != 2)
        return clamped_quotient_grad(vjp->grad, args[0].tensor, args[1].real, &args[2],
                                     args[3].real);
    return CTI_CALL(op_normalize_backward, CTI_TENSOR(vjp->grad), args[0], args[2], args[3],
                    CTI_INT(false));
}

static cti_op op_normalize = {
    .name = "normalize",
    .signature = "Tensor input, float p=2.0, int[]? dim=1, float eps=1e-12",
    .doc = "input / max(norm, eps), with the p-norm taken over `dim`.",
    .flags = CTI_FUNCTIONAL,
    .infer = infer_normalize,
    .decompose = normalize,
    .grad = normalize_grad,
    .saves = {CTI_SAVE(0)},
};

ct_tensor *ct_normalize(ct_tensor *x, double p, int64_t dim, double eps) {
    return CTI_CALL(op_normalize, CTI_TENSOR(x), CTI_FLOAT(p), CTI_INTS(&dim, 1), CTI_FLOAT(eps));
}

static ct_status infer_l2_normalize(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(cti_require_float("the input", x));
    if (!(args[2].real >= 0))
        return cti_fail(CT_ERROR_VALUE, "eps must be at least 0, not %g", args[2].real);
    CTI_TRY(cti_reduced_layout(x, &args[1], true, x->layout.dtype, &outputs[1]));
    return cti_layout_init(&outputs[0], x->layout.dtype, CTI_SHAPE_OF(x));
}

static ct_status l2_normalize(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *x = cti_widen(args[0].tensor), *floor = ct_scalar(sqrt(args[2].real));
    ct_tensor *scale = usable_scale(ct_maximum(cti_peak(ct_abs(x), &args[1], 0), floor));
    x = ct_div(x, scale);
    ct_tensor *squares = ct_sum(ct_square(x), CTI_DIMS(args[1]), true);
    ct_tensor *norm = ct_sqrt(ct_add(squares, ct_square(ct_div(floor, scale))));
    outputs[0] = ct_div(x, norm);
    outputs[1] = ct_mul(norm, scale);
    return CT_OK;
}

static ct_tensor *l2_normalize_grad(cti_vjp *vjp) {
    const cti_arg *dim = &vjp->args[1];
    ct_tensor *output = vjp->outputs[0], *norm = vjp->outputs[1], *result = NULL;
    /* A GPU's kernel measures the norm again for free. */
    if (!vjp->grads[1] && output->device != CTI_CPU)
        return CTI_CALL(op_normalize_backward, CTI_TENSOR(vjp->grads[0]), vjp->args[0], *dim,
                        vjp->args[2], CTI_INT(true));
    if (cti_is_half(output->layout.dtype))
        output = cti_l2_normalize(cti_widen(vjp->args[0].tensor), *dim, vjp->args[2].real, &norm);
    if (vjp->grads[0])
        result = l2_quotient_grad(vjp->grads[0], output, norm, dim);
    if (!vjp->grads[1])
        return result;
    return vjp->grads[0] ? ct_addcmul(result, output, vjp->grads[1])
                         : ct_mul(output, vjp->grads[1]);
}

static cti_op op_l2_normalize_with_norm = {
    .name = "l2_normalize_with_norm",
    .signature = "Tensor input, int[]? dim=1, float eps=1e-12 -> out, norm",
    .doc = "input / n and n, where n = sqrt(sum(input ** 2, dim) + eps) keeps its dimensions.",
    .extra_outputs = 1,
    .infer = infer_l2_normalize,
    .decompose_many = l2_normalize,
    .grad = l2_normalize_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0) | CTI_SAVE_OUTPUT(1)},
};

ct_tensor *cti_l2_normalize(ct_tensor *x, cti_arg dim, double eps, ct_tensor **norm) {
    return cti_call_pair(&op_l2_normalize_with_norm, CTI_ARGS(CTI_TENSOR(x), dim, CTI_FLOAT(eps)),
                         norm);
}

ct_tensor *ct_l2_normalize(ct_tensor *x, int64_t dim, double eps, ct_tensor **norm) {
    return cti_l2_normalize(x, CTI_INTS(&dim, 1), eps, norm);
}

static ct_status infer_tensor_norms(const cti_arg *args, cti_layout *output) {
    if (!(args[1].real > 0))
        return cti_fail(CT_ERROR_VALUE, "the order of the norm must be positive, not %g",
                        args[1].real);
    if (args[2].integer != CT_FLOAT32 && args[2].integer != CT_FLOAT64)
        return cti_fail(CT_ERROR_DTYPE, "the dtype must be float32 or float64");
    for (int i = 0; i < args[0].count; i++)
        CTI_TRY(cti_require_float("each tensor", args[0].tensors[i]));
    return cti_layout_init(output, (ct_dtype)args[2].integer, 1, &(int64_t){args[0].count});
}

static ct_tensor *tensor_norms(const cti_arg *args) {
    ct_tensor *norms = ct_zeros(CT_FLOAT64, 1, &(int64_t){args[0].count});
    for (int i = 0; i < args[0].count && norms; i++) {
        ct_tensor *x = args[0].tensors[i];
        if (x->numel > 0 && ct_copy_(ct_select(norms, 0, i),
                                     CTI_CALL(op_p_norm, CTI_TENSOR(x), args[1], CTI_ABSENT,
                                              CTI_INT(false), CTI_INT(CT_FLOAT64))) != CT_OK)
            return NULL;
    }
    return norms;
}

static cti_op op_tensor_norms = {
    .name = "tensor_norms",
    .signature = "Tensor[] tensors, float p, dtype dtype",
    .doc = "A vector with each tensor's p-norm, which is 0 for an empty one.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_tensor_norms,
    .decompose = tensor_norms,
};

ct_tensor *cti_tensor_norms(ct_tensor *const *tensors, int count, double p) {
    return CTI_CALL(op_tensor_norms, CTI_TENSORS(tensors, count), CTI_FLOAT(p),
                    CTI_INT(CT_FLOAT64));
}

cti_op *const cti_norm_ops[] = {
    &op_p_norm,
    &op_vector_norm,
    &op_normalize,
    &op_normalize_backward,
    &op_l2_normalize_with_norm,
    &op_tensor_norms,
    NULL,
};
