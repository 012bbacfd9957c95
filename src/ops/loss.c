/* Losses. Half types are widened first, and round once at the end. */
#include "ops/loss.h"

#include "base/options.h"
#include "dispatch/formula.h"
#include "dispatch/promote.h"

#define CLASSIFIED                                                                                 \
    "Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, " CTI_REDUCTION

/* A mean divides by the sum of `weights`, or by the count if that is ct_none(). */
static ct_tensor *reduce_losses(ct_tensor *losses, ct_tensor *weights, const cti_arg *reduction,
                                ct_dtype dtype) {
    if ((uint64_t)reduction->integer > CT_REDUCTION_SUM)
        return cti_fail_null(CT_ERROR_VALUE, "%" PRId64 " is not a reduction", reduction->integer);
    if (reduction->integer == CT_REDUCTION_NONE)
        return ct_to(losses, dtype);
    ct_tensor *sum = ct_sum(losses, NULL, 0, false);
    if (!sum || reduction->integer == CT_REDUCTION_SUM)
        return ct_to(sum, dtype);
    return ct_to(ct_div(sum, ct_is_none(weights) ? ct_scalar_int(losses->numel)
                                                 : ct_sum(weights, NULL, 0, false)),
                 dtype);
}

ct_tensor *cti_reduce_losses(ct_tensor *losses, const cti_arg *reduction, ct_dtype dtype) {
    return reduce_losses(losses, ct_none(), reduction, dtype);
}

ct_dtype cti_loss_operands(const cti_arg *args, int count, ct_tensor **operands) {
    for (int i = 0; i < count; i++)
        operands[i] = args[i].tensor;
    ct_dtype dtype = cti_result_type(operands, count);
    dtype = cti_is_float(dtype) ? dtype : ct_get_default_dtype();
    for (int i = 0; i < count; i++)
        operands[i] = ct_to(operands[i], cti_compute_dtype(dtype));
    return dtype;
}

ct_status cti_infer_terms(const cti_arg *args, cti_layout *output) {
    cti_layout_like(output, args[0].tensor->layout.dtype, &args[0].tensor->layout);
    return CT_OK;
}

static ct_status distance_dtype(const cti_arg *args, ct_dtype *dtype) {
    *dtype = cti_result_type((ct_tensor *[]){args[0].tensor, args[1].tensor}, 2);
    if (cti_is_float(*dtype))
        return CT_OK;
    return cti_fail(CT_ERROR_DTYPE, "the input must have a floating point dtype, not %s",
                    ct_dtype_name(*dtype));
}

static ct_tensor *wide_difference(ct_tensor *a, ct_tensor *b, ct_dtype dtype) {
    return ct_sub(ct_to(a, cti_compute_dtype(dtype)), ct_to(b, cti_compute_dtype(dtype)));
}

static ct_tensor *distance_loss(const cti_arg *args, ct_tensor *(*penalty)(ct_tensor *)) {
    ct_tensor *weight = args[3].tensor;
    ct_dtype dtype;
    if (distance_dtype(args, &dtype) != CT_OK)
        return NULL;
    if (weight && cti_require_shape("weight", weight, CTI_SHAPE_OF(args[0].tensor)) != CT_OK)
        return NULL;
    ct_tensor *losses = penalty(wide_difference(args[0].tensor, args[1].tensor, dtype));
    weight = weight ? ct_to(weight, cti_compute_dtype(dtype)) : ct_none();
    return reduce_losses(ct_is_none(weight) ? losses : ct_mul(losses, weight), weight, &args[2],
                         dtype);
}

static ct_tensor *l1_loss(const cti_arg *args) {
    return distance_loss(args, ct_abs);
}

static cti_op op_l1_loss = {
    .name = "l1_loss",
    .signature = "Tensor input, Tensor target, " CTI_REDUCTION ", Tensor? weight=None",
    .doc = "The absolute error.",
    .decompose = l1_loss,
};

static ct_tensor *weighted_mse_loss(const cti_arg *args) {
    return distance_loss(args, ct_square);
}

static cti_op *mse_loss_variant(const cti_arg *args) {
    static cti_op weighted = {.name = "mse_loss", .decompose = weighted_mse_loss};
    return cti_present(&args[3]) ? &weighted : NULL;
}

static ct_status infer_mse_loss(const cti_arg *args, cti_layout *output) {
    ct_dtype dtype;
    CTI_TRY(distance_dtype(args, &dtype));
    CTI_TRY(
        cti_broadcast_layout(output, dtype, (ct_tensor *[]){args[0].tensor, args[1].tensor}, 2));
    return args[2].integer == CT_REDUCTION_NONE ? CT_OK : cti_layout_init(output, dtype, 0, NULL);
}

static ct_tensor *square_in_place(ct_tensor *x) {
    return ct_mul_(x, x) == CT_OK ? x : NULL;
}

static ct_tensor *mse_loss(const cti_arg *args) {
    return distance_loss(args, square_in_place);
}

static ct_tensor *mse_loss_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    ct_dtype dtype;
    if (distance_dtype(args, &dtype) != CT_OK)
        return NULL;
    ct_tensor *difference =
        wide_difference(args[vjp->arg].tensor, args[1 - vjp->arg].tensor, dtype);
    if (!difference)
        return NULL;
    double count = args[2].integer == CT_REDUCTION_MEAN ? (double)difference->numel : 1;
    ct_tensor *scale = ct_div(cti_widen(vjp->grad), ct_scalar(count / 2));
    return ct_mul_(difference, scale) == CT_OK ? difference : NULL;
}

static cti_op op_mse_loss = {
    .name = "mse_loss",
    .signature = "Tensor input, Tensor target, " CTI_REDUCTION ", Tensor? weight=None",
    .doc = "The squared error.",
    .flags = CTI_FUSES,
    .variant = mse_loss_variant,
    .infer = infer_mse_loss,
    .decompose = mse_loss,
    .grad = mse_loss_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE(1), CTI_SAVE(0) | CTI_SAVE(1)},
};

/* The arguments are (error, delta, divisor). */
static ct_tensor *huber_slope(const cti_arg *args, ct_tensor **limited) {
    *limited = ct_clamp(args[0].tensor, ct_scalar(-args[1].real), ct_scalar(args[1].real));
    return args[2].real == 1 ? *limited : ct_div(*limited, ct_scalar(args[2].real));
}

static ct_tensor *huber_curve(const cti_arg *args) {
    ct_tensor *limited, *slope = huber_slope(args, &limited);
    return ct_mul(slope, ct_addcmul(args[0].tensor, limited, ct_scalar(-0.5)));
}

static ct_tensor *huber_terms(const cti_arg *args) {
    return CTI_FORMULA("huber_loss", args[0].tensor, huber_curve(args));
}

static ct_tensor *huber_terms_grad(cti_vjp *vjp) {
    ct_tensor *limited;
    return CTI_FORMULA("huber_loss_backward", vjp->args[0].tensor,
                       ct_mul(vjp->grad, huber_slope(vjp->args, &limited)));
}

static ct_tensor *huber(ct_tensor *error, double delta, double divisor) {
    static cti_op terms = {.name = "huber_loss",
                           .infer = cti_infer_terms,
                           .decompose = huber_terms,
                           .grad = huber_terms_grad,
                           .saves = {CTI_SAVE(0)}};
    return CTI_CALL(terms, CTI_TENSOR(error), CTI_FLOAT(delta), CTI_FLOAT(divisor));
}

static ct_tensor *huber_loss(const cti_arg *args) {
    ct_tensor *weight = args[4].tensor;
    double delta = args[3].real;
    ct_dtype dtype;
    if (!(delta > 0))
        return cti_fail_null(CT_ERROR_VALUE, "delta must be positive, not %g", delta);
    if (distance_dtype(args, &dtype) != CT_OK ||
        (weight && cti_require_shape("weight", weight, CTI_SHAPE_OF(args[0].tensor)) != CT_OK))
        return NULL;
    ct_tensor *losses = huber(wide_difference(args[0].tensor, args[1].tensor, dtype), delta, 1);
    return cti_reduce_losses(weight ? ct_mul(losses, weight) : losses, &args[2], dtype);
}

static cti_op op_huber_loss = {
    .name = "huber_loss",
    .signature =
        "Tensor input, Tensor target, " CTI_REDUCTION ", float delta=1.0, Tensor? weight=None",
    .doc = "Half the squared error up to an error of `delta`, and a straight line from there.",
    .decompose = huber_loss,
};

ct_tensor *ct_huber_loss(ct_tensor *x, ct_tensor *target, double delta, ct_tensor *weight,
                         ct_reduction reduction) {
    return CTI_CALL(op_huber_loss, CTI_TENSOR(x), CTI_TENSOR(target), CTI_INT(reduction),
                    CTI_FLOAT(delta), cti_optional(weight));
}

static ct_tensor *smooth_l1_loss(const cti_arg *args) {
    double beta = args[3].real;
    ct_dtype dtype;
    if (!(beta >= 0))
        return cti_fail_null(CT_ERROR_VALUE, "beta must be 0 or more, not %g", beta);
    if (distance_dtype(args, &dtype) != CT_OK)
        return NULL;
    ct_tensor *error = wide_difference(args[0].tensor, args[1].tensor, dtype);
    return cti_reduce_losses(beta == 0 ? ct_abs(error) : huber(error, beta, beta), &args[2], dtype);
}

static cti_op op_smooth_l1_loss = {
    .name = "smooth_l1_loss",
    .signature = "Tensor input, Tensor target, " CTI_REDUCTION ", float beta=1.0",
    .doc = "The absolute error less beta / 2, with a parabola in place of the corner.",
    .decompose = smooth_l1_loss,
};

ct_tensor *ct_smooth_l1_loss(ct_tensor *x, ct_tensor *target, double beta, ct_reduction reduction) {
    return CTI_CALL(op_smooth_l1_loss, CTI_TENSOR(x), CTI_TENSOR(target), CTI_INT(reduction),
                    CTI_FLOAT(beta));
}

enum { INPUT, TARGET, WEIGHT, IGNORE_INDEX, REDUCTION_MODE, SMOOTHING };

static int64_t class_axis(const ct_tensor *x) {
    return x->layout.rank > 1;
}

static ct_status check_classes(const cti_arg *args) {
    const ct_tensor *x = args[INPUT].tensor, *weight = args[WEIGHT].tensor;
    CTI_TRY(cti_require_float("the input", x));
    if (x->layout.rank == 0)
        return cti_fail(CT_ERROR_SHAPE, "the input needs a dimension for the classes");
    if (!weight)
        return CT_OK;
    CTI_TRY(cti_require_float("weight", weight));
    return cti_require_shape("weight", weight, 1, &x->layout.shape[class_axis(x)]);
}

/* A masked class that a factor of 0 rules out adds nothing, rather than 0 * inf. */
static ct_tensor *times(ct_tensor *log_probabilities, ct_tensor *factors) {
    ct_tensor *is_ruled_out = ct_logical_and(ct_eq(factors, ct_scalar(0)),
                                             ct_eq(log_probabilities, ct_scalar(-INFINITY)));
    return ct_mul(ct_where(is_ruled_out, ct_scalar(0), log_probabilities), factors);
}

/* Each class's term, times that class's weight. */
static ct_tensor *weighted(ct_tensor *terms, const cti_arg *args) {
    const ct_tensor *x = args[INPUT].tensor;
    if (!cti_present(&args[WEIGHT]))
        return terms;
    return times(terms, cti_along_axis(args[WEIGHT].tensor, (int)class_axis(x), x->layout.rank));
}

ct_status cti_require_labels(const ct_tensor *target) {
    if (cti_is_integer(target->layout.dtype))
        return CT_OK;
    return cti_fail(CT_ERROR_DTYPE, "the target must hold integer labels, but it is %s",
                    CTI_DTYPE(target));
}

static ct_status check_labels(const ct_tensor *x, const ct_tensor *labels) {
    CTI_TRY(cti_require_labels(labels));
    if (x->layout.rank == 1 && labels->layout.rank == 1 && labels->numel == 1)
        return CT_OK; /* PyTorch lets one sample's label be a vector */
    bool matches = labels->layout.rank == x->layout.rank - 1;
    for (int axis = 0; axis < labels->layout.rank && matches; axis++)
        matches = labels->layout.shape[axis] == x->layout.shape[axis + (axis > 0)];
    return matches ? CT_OK
                   : cti_fail(CT_ERROR_SHAPE, "the input is %s but the target is %s", CTI_SHAPE(x),
                              CTI_SHAPE(labels));
}

/* With ct_none() for `log_probabilities`, it takes those that it needs from the input, as logits.
 */
static ct_tensor *label_loss(ct_tensor *log_probabilities, const cti_arg *args, double smoothing) {
    const ct_tensor *x = args[INPUT].tensor;
    int64_t axis = class_axis(x);
    ct_tensor *labels = ct_to(args[TARGET].tensor, CT_INT64);
    if (x->layout.rank == 1)
        labels = ct_view(labels, 0, NULL);
    ct_tensor *counts = ct_ne(labels, ct_scalar_int(args[IGNORE_INDEX].integer)), *weights = counts;
    ct_tensor *positions = ct_unsqueeze(ct_where(counts, labels, ct_scalar_int(0)), axis);
    ct_tensor *picks = ct_is_none(log_probabilities)
                           ? cti_log_softmax_picks(cti_widen(args[INPUT].tensor), axis, positions)
                           : ct_gather(log_probabilities, axis, positions);
    ct_tensor *gains = cti_widen(ct_squeeze(picks, &axis, 1));
    if (gains && cti_present(&args[WEIGHT])) {
        weights = ct_index_select(cti_widen(args[WEIGHT].tensor), 0, ct_flatten(positions, 0, -1));
        weights = ct_where(counts, ct_view(weights, CTI_SHAPE_OF(gains)), ct_scalar(0));
        gains = times(gains, weights);
    }
    if (smoothing > 0) {
        ct_tensor *uniform = ct_mean(weighted(log_probabilities, args), &axis, 1, false);
        gains = smoothing == 1 ? uniform
                               : ct_addcmul(ct_mul(gains, ct_scalar(1 - smoothing)), uniform,
                                            ct_scalar(smoothing));
    }
    return reduce_losses(ct_where(counts, ct_neg(gains), ct_scalar(0)), weights,
                         &args[REDUCTION_MODE], x->layout.dtype);
}

static ct_tensor *nll_loss(const cti_arg *args) {
    if (check_classes(args) != CT_OK ||
        check_labels(args[INPUT].tensor, args[TARGET].tensor) != CT_OK)
        return NULL;
    return label_loss(args[INPUT].tensor, args, 0);
}

static cti_op op_nll_loss = {
    .name = "nll_loss",
    .signature = CLASSIFIED,
    .doc = "The negative of each label's log-probability.",
    .decompose = nll_loss,
};

static ct_tensor *probability_loss(ct_tensor *log_probabilities, const cti_arg *args,
                                   double smoothing) {
    ct_tensor *operands[] = {args[INPUT].tensor, args[TARGET].tensor},
              *target = cti_widen(operands[1]);
    int64_t axis = class_axis(operands[0]);
    if (smoothing > 0)
        target = ct_addcmul(ct_scalar(smoothing / (double)operands[0]->layout.shape[axis]), target,
                            ct_scalar(1 - smoothing));
    ct_tensor *terms = times(log_probabilities, target);
    return reduce_losses(ct_neg(ct_sum(weighted(terms, args), &axis, 1, false)), ct_none(),
                         &args[REDUCTION_MODE], cti_result_type(operands, 2));
}

static ct_tensor *cross_entropy(const cti_arg *args) {
    ct_tensor *x = args[INPUT].tensor, *target = args[TARGET].tensor;
    double smoothing = args[SMOOTHING].real;
    if (!(smoothing >= 0 && smoothing <= 1))
        return cti_fail_null(CT_ERROR_VALUE, "label_smoothing must be between 0 and 1, not %g",
                             smoothing);
    bool has_probabilities =
        cti_is_float(target->layout.dtype) && cti_same_shape(&x->layout, &target->layout);
    if (check_classes(args) != CT_OK)
        return NULL;
    if (!has_probabilities && x->layout.rank > 1 && target->layout.rank == x->layout.rank)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input is %s but the target is %s %s; labels lack the classes' "
                             "dimension, and probabilities are floats in the input's shape",
                             CTI_SHAPE(x), CTI_DTYPE(target), CTI_SHAPE(target));
    if (!has_probabilities && check_labels(x, target) != CT_OK)
        return NULL;
    if (has_probabilities && args[IGNORE_INDEX].integer >= 0)
        return cti_fail_null(CT_ERROR_VALUE,
                             "ignore_index needs labels, but the target holds probabilities");
    if (!has_probabilities && smoothing == 0)
        return label_loss(ct_none(), args, 0);
    return (has_probabilities ? probability_loss : label_loss)(
        ct_log_softmax(cti_widen(x), class_axis(x)), args, smoothing);
}

static cti_op op_cross_entropy = {
    .name = "cross_entropy",
    .signature = CLASSIFIED ", float label_smoothing=0.0",
    .doc = "The cross-entropy between the softmax of logits and labels or probabilities.",
    .decompose = cross_entropy,
};

void ct_loss_options_init(ct_loss_options *options, size_t size) {
    ct_loss_options defaults = {.size = sizeof defaults,
                                .reduction = CT_REDUCTION_MEAN,
                                .weight = ct_none(),
                                .ignore_index = -100};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static ct_tensor *call_loss(cti_op *op, ct_tensor *x, ct_tensor *target,
                            const ct_loss_options *options) {
    ct_loss_options chosen;
    ct_loss_options_init(&chosen, sizeof chosen);
    if (cti_check_tensor(op->name, x) != CT_OK || cti_check_tensor(op->name, target) != CT_OK ||
        cti_read_options(op->name, &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    if ((unsigned)chosen.reduction > CT_REDUCTION_SUM)
        return cti_fail_null(CT_ERROR_VALUE, "%s: %d is not a reduction", op->name,
                             (int)chosen.reduction);
    cti_arg weight = cti_optional(chosen.weight), reduction = CTI_INT(chosen.reduction);
    if (op == &op_l1_loss || op == &op_mse_loss)
        return CTI_CALL(*op, CTI_TENSOR(x), CTI_TENSOR(target), reduction, weight);
    return CTI_CALL(*op, CTI_TENSOR(x), CTI_TENSOR(target), weight, CTI_INT(chosen.ignore_index),
                    reduction, CTI_FLOAT(chosen.label_smoothing));
}

ct_tensor *ct_l1_loss(ct_tensor *x, ct_tensor *target, const ct_loss_options *options) {
    return call_loss(&op_l1_loss, x, target, options);
}

ct_tensor *ct_mse_loss(ct_tensor *x, ct_tensor *target, const ct_loss_options *options) {
    return call_loss(&op_mse_loss, x, target, options);
}

ct_tensor *ct_nll_loss(ct_tensor *log_probabilities, ct_tensor *target,
                       const ct_loss_options *options) {
    return call_loss(&op_nll_loss, log_probabilities, target, options);
}

ct_tensor *ct_cross_entropy(ct_tensor *logits, ct_tensor *target, const ct_loss_options *options) {
    return call_loss(&op_cross_entropy, logits, target, options);
}

cti_op *const cti_loss_ops[] = {
    &op_l1_loss,       &op_mse_loss, &op_huber_loss, &op_smooth_l1_loss, &op_nll_loss,
    &op_cross_entropy, NULL};
