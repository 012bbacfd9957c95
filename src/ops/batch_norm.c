/* Batch and instance normalization of [batch, channels, ...]. */
#include "base/options.h"
#include "dispatch/run.h"
#include "ops/family.h"
#include "ops/layer_norm.h"

static cti_arg channel_shape(const ct_tensor *x) {
    return CTI_INTS(x->layout.shape + 1, 1);
}

static int64_t values_per_channel(const ct_tensor *x) {
    return x->layout.shape[0] * cti_product(x->layout.shape + 2, x->layout.rank - 2);
}

static ct_status check_batch(const ct_tensor *x, const ct_tensor *weight, const ct_tensor *bias,
                             double eps) {
    CTI_TRY(cti_require_float("the input", x));
    if (x->layout.rank < 2)
        return cti_fail(CT_ERROR_SHAPE, "the input must be [batch, channels, ...], but it is %s",
                        CTI_SHAPE(x));
    CTI_TRY(cti_check_affine("weight", weight, x, channel_shape(x)));
    CTI_TRY(cti_check_affine("bias", bias, x, channel_shape(x)));
    return cti_check_eps(eps);
}

/* A tensor like `x`, and two with a value per channel. Images keep their channels last in memory if
 * they have them so. */
static ct_status batch_layouts(const ct_tensor *x, cti_layout *outputs) {
    const cti_layout *given = &x->layout;
    CTI_TRY(cti_layout_init(&outputs[0], given->dtype, CTI_SHAPE_OF(x)));
    if (given->rank >= 4 && given->shape[1] > 1 && given->strides[1] == 1 && x->numel > 0 &&
        !x->contiguous) {
        int64_t stride = given->shape[1];
        outputs[0].strides[1] = 1;
        for (int axis = given->rank - 1; axis > 1; stride *= given->shape[axis--])
            outputs[0].strides[axis] = stride;
    }
    CTI_TRY(cti_layout_init(&outputs[1], cti_compute_dtype(given->dtype), 1, given->shape + 1));
    outputs[2] = outputs[1];
    return CT_OK;
}

static ct_status infer_backward(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *x = args[1].tensor;
    CTI_TRY(check_batch(x, args[2].tensor, NULL, args[3].real));
    CTI_TRY(cti_require_dtype("grad", args[0].tensor, x->layout.dtype));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, CTI_SHAPE_OF(x)));
    return batch_layouts(x, outputs);
}

static ct_status batch_standardize_backward(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *input = args[1].tensor, *grad = cti_widen(args[0].tensor);
    int64_t dims[CT_MAX_RANK];
    cti_standardized x = cti_standardize(input, cti_all_but_channels(input, dims), args[3].real);
    outputs[0] = ct_to(cti_scale_and_shift(cti_standardize_grad(&x, grad), args[2].tensor, NULL, 1),
                       input->layout.dtype);
    outputs[1] = ct_sum(ct_mul(grad, x.values), CTI_DIMS(x.dim), false);
    outputs[2] = ct_sum(grad, CTI_DIMS(x.dim), false);
    return CT_OK;
}

static cti_op op_batch_standardize_backward = {
    .name = "batch_standardize_backward",
    .signature = "Tensor grad, Tensor input, Tensor? weight, float eps -> input, weight, bias",
    .doc = "The gradients of batch_standardize's input, weight and bias, given that of its output.",
    .extra_outputs = 2,
    .infer = infer_backward,
    .decompose_many = batch_standardize_backward,
};

static ct_status infer_batch_standardize(const cti_arg *args, cti_layout *outputs) {
    CTI_TRY(check_batch(args[0].tensor, args[1].tensor, args[2].tensor, args[3].real));
    return batch_layouts(args[0].tensor, outputs);
}

static ct_status batch_standardize(const cti_arg *args, ct_tensor **outputs) {
    int64_t dims[CT_MAX_RANK];
    cti_standardized x =
        cti_standardize(args[0].tensor, cti_all_but_channels(args[0].tensor, dims), args[3].real);
    outputs[0] = cti_scale_and_shift(x.values, args[1].tensor, args[2].tensor, 1);
    outputs[1] = ct_flatten(x.mean, 0, -1);
    ct_tensor *count = ct_scalar_int(values_per_channel(args[0].tensor));
    outputs[2] = ct_sum(ct_mul(x.centered, ct_div(x.centered, count)), CTI_DIMS(x.dim), false);
    return CT_OK;
}

/* What reaches the input through the mean and the variance. */
static ct_tensor *statistics_grad(const cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor;
    int64_t dims[CT_MAX_RANK];
    ct_tensor *centered = cti_standardize(x, cti_all_but_channels(x, dims), 0).centered;
    ct_tensor *slope =
        vjp->grads[2] ? ct_mul(vjp->grads[2], ct_scalar(2)) : ct_zeros_like(vjp->grads[1]);
    if (!slope)
        return NULL;
    return ct_div(cti_scale_and_shift(centered, slope, vjp->grads[1], 1),
                  ct_scalar_int(values_per_channel(x)));
}

static ct_tensor *batch_standardize_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (!vjp->grad)
        return vjp->arg == 0 ? statistics_grad(vjp) : ct_none();
    if (!vjp->shared[0])
        CTI_CALL_MANY(op_batch_standardize_backward, vjp->shared, CTI_TENSOR(vjp->grad), args[0],
                      args[1], args[3]);
    if (vjp->arg == 0 && (vjp->grads[1] || vjp->grads[2]))
        return ct_add(vjp->shared[0], statistics_grad(vjp));
    return vjp->shared[vjp->arg];
}

enum { INPUT_AND_WEIGHT = CTI_SAVE(0) | CTI_SAVE(1) };

static cti_op op_batch_standardize = {
    .name = "batch_standardize",
    .signature = "Tensor input, Tensor? weight, Tensor? bias, float eps -> output, mean, variance",
    .doc = "Gives each channel mean 0 and variance 1, then scales and shifts it. Also returns the "
           "mean and the uncorrected variance that it had.",
    .extra_outputs = 2,
    .infer = infer_batch_standardize,
    .decompose_many = batch_standardize,
    .grad = batch_standardize_grad,
    .saves = {INPUT_AND_WEIGHT, INPUT_AND_WEIGHT, INPUT_AND_WEIGHT},
};

/* ---- The layers, with their running statistics ---- */

enum { INPUT, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR, TRAINING, MOMENTUM, EPS };

#define LAYER_SIGNATURE(training)                                                                  \
    "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "      \
    "bool " training ", Operand momentum, float eps, bool cudnn_enabled=False"

static ct_status check_layer(const cti_arg *args) {
    const ct_tensor *x = args[INPUT].tensor, *mean = args[RUNNING_MEAN].tensor,
                    *variance = args[RUNNING_VAR].tensor;
    CTI_TRY(check_batch(x, args[WEIGHT].tensor, args[BIAS].tensor, args[EPS].real));
    CTI_TRY(cti_check_affine("running_mean", mean, x, channel_shape(x)));
    CTI_TRY(cti_check_affine("running_var", variance, x, channel_shape(x)));
    CTI_TRY(cti_require_shape("momentum", args[MOMENTUM].tensor, 0, NULL));
    if ((!mean || !variance) && (mean || variance || !args[TRAINING].integer))
        return cti_fail(CT_ERROR_VALUE,
                        "running_mean and running_var are both needed, or in training neither");
    if (!mean || !args[TRAINING].integer)
        return CT_OK;
    CTI_TRY(cti_check_writable(mean));
    return cti_check_writable(variance);
}

/* The statistics are folded into a weight and a bias, so that the input is passed over once. */
static ct_tensor *by_running_statistics(const cti_arg *args) {
    ct_tensor *x = args[INPUT].tensor;
    ct_tensor *scale =
        ct_rsqrt(ct_add(cti_widen(args[RUNNING_VAR].tensor), ct_scalar(args[EPS].real)));
    if (cti_present(&args[WEIGHT]))
        scale = ct_mul(scale, args[WEIGHT].tensor);
    ct_tensor *shift = ct_mul(ct_neg(args[RUNNING_MEAN].tensor), scale);
    if (cti_present(&args[BIAS]))
        shift = ct_add(shift, args[BIAS].tensor);
    return shift ? ct_to(cti_scale_and_shift(x, scale, shift, 1), x->layout.dtype) : NULL;
}

/* `measured` has a value for each channel of each of `samples`. */
static ct_tensor *moved_towards(ct_tensor *running, ct_tensor *measured, int64_t samples,
                                double correction, ct_tensor *momentum) {
    if (samples > 1)
        measured = ct_mean(ct_view(measured, 2, (int64_t[]){samples, -1}), &(int64_t){0}, 1, false);
    return ct_addcmul(ct_mul(cti_widen(running), ct_sub(ct_scalar(1), momentum)), measured,
                      ct_mul(momentum, ct_scalar(correction)));
}

/* `x` has the channels of `samples` samples side by side, and so do the weight and the bias. */
static ct_tensor *by_own_statistics(const cti_arg *args, ct_tensor *x, cti_arg weight, cti_arg bias,
                                    int64_t samples) {
    double count = (double)values_per_channel(x);
    if (count == 1)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "training needs more than 1 value per channel, but the input is %s",
                             CTI_SHAPE(args[INPUT].tensor));
    ct_tensor *results[3], *mean = args[RUNNING_MEAN].tensor, *variance = args[RUNNING_VAR].tensor;
    if (CTI_CALL_MANY(op_batch_standardize, results, CTI_TENSOR(x), weight, bias, args[EPS]) !=
        CT_OK)
        return NULL;
    if (!mean || x->numel == 0)
        return results[0];
    bool was_enabled = ct_set_grad_enabled(false);
    ct_tensor *new_mean = moved_towards(mean, results[1], samples, 1, args[MOMENTUM].tensor);
    ct_tensor *new_variance =
        moved_towards(variance, results[2], samples, count / (count - 1), args[MOMENTUM].tensor);
    bool is_stored = new_variance && ct_copy_(mean, new_mean) == CT_OK &&
                     ct_copy_(variance, new_variance) == CT_OK;
    ct_set_grad_enabled(was_enabled);
    return is_stored ? results[0] : NULL;
}

static ct_tensor *batch_norm(const cti_arg *args) {
    if (check_layer(args) != CT_OK)
        return NULL;
    return args[TRAINING].integer
               ? by_own_statistics(args, args[INPUT].tensor, args[WEIGHT], args[BIAS], 1)
               : by_running_statistics(args);
}

static cti_op op_batch_norm = {
    .name = "batch_norm",
    .signature = LAYER_SIGNATURE("training"),
    .doc = "Normalizes each channel. In training that is by the batch's statistics, towards which "
           "the running ones move by `momentum`.",
    .flags = CTI_FUNCTION,
    .decompose = batch_norm,
};

static cti_arg for_each_sample(cti_arg vector, int64_t samples) {
    return cti_present(&vector) ? CTI_TENSOR(ct_repeat(vector.tensor, &samples, 1)) : vector;
}

static ct_tensor *instance_norm(const cti_arg *args) {
    if (check_layer(args) != CT_OK)
        return NULL;
    if (!args[TRAINING].integer)
        return by_running_statistics(args);
    ct_tensor *x = args[INPUT].tensor;
    int64_t samples = x->layout.shape[0];
    ct_tensor *joined = ct_unsqueeze(ct_contiguous(ct_flatten(x, 0, 1)), 0);
    if (!joined)
        return NULL;
    return ct_view(by_own_statistics(args, joined, for_each_sample(args[WEIGHT], samples),
                                     for_each_sample(args[BIAS], samples), samples),
                   CTI_SHAPE_OF(x));
}

static cti_op op_instance_norm = {
    .name = "instance_norm",
    .signature = LAYER_SIGNATURE("use_input_stats"),
    .doc = "As batch_norm, but each sample has statistics of its own.",
    .flags = CTI_FUNCTION,
    .decompose = instance_norm,
};

void ct_batch_norm_options_init(ct_batch_norm_options *options, size_t size) {
    ct_batch_norm_options defaults = {.size = sizeof defaults,
                                      .running_mean = ct_none(),
                                      .running_var = ct_none(),
                                      .training = true,
                                      .momentum = 0.1,
                                      .eps = 1e-5};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static ct_tensor *call_layer(cti_op *op, ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                             const ct_batch_norm_options *options) {
    ct_batch_norm_options chosen;
    ct_batch_norm_options_init(&chosen, sizeof chosen);
    if (cti_check_tensor(op->name, x) != CT_OK ||
        cti_read_options(op->name, &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    /* In no scope of the library's, where tensors of the CPU would be let through to a device. */
    ct_tensor *momentum = cti_weak_float(chosen.momentum);
    ct_tensor *result = CTI_CALL(*op, CTI_TENSOR(x), cti_optional(weight), cti_optional(bias),
                                 cti_optional(chosen.running_mean),
                                 cti_optional(chosen.running_var), CTI_INT(chosen.training),
                                 CTI_TENSOR(momentum), CTI_FLOAT(chosen.eps), CTI_INT(false));
    if (!momentum)
        cti_name_error(op->name);
    cti_unref(momentum);
    return result;
}

ct_tensor *ct_batch_norm(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                         const ct_batch_norm_options *options) {
    return call_layer(&op_batch_norm, x, weight, bias, options);
}

ct_tensor *ct_instance_norm(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                            const ct_batch_norm_options *options) {
    return call_layer(&op_instance_norm, x, weight, bias, options);
}

cti_op *const cti_batch_norm_ops[] = {&op_batch_standardize, &op_batch_standardize_backward,
                                      &op_batch_norm, &op_instance_norm, NULL};
