/* Losses that are the negative logarithm of a likelihood. */
#include "dispatch/formula.h"
#include "ops/check.h"
#include "ops/loss.h"

enum { INPUT, TARGET };
enum { BOTH = CTI_SAVE(0) | CTI_SAVE(1), ALL_THREE = BOTH | CTI_SAVE(2) };

static const double log_of_2pi = 1.8378770664093453;

static ct_tensor *complement(ct_tensor *p) {
    return ct_sub(ct_scalar(1), p);
}

/* A float input and a target of its shape. */
static ct_status check_binary(const cti_arg *args) {
    CTI_TRY(cti_require_float("the input", args[INPUT].tensor));
    return cti_require_shape("the target", args[TARGET].tensor, CTI_SHAPE_OF(args[INPUT].tensor));
}

/* `terms` times a `Tensor?` argument, which must not widen them. */
static ct_tensor *weighted(ct_tensor *terms, const cti_arg *weight, const char *role) {
    if (!terms || !cti_present(weight))
        return terms;
    if (!cti_broadcasts_to(&weight->tensor->layout, CTI_SHAPE_OF(terms)))
        return cti_fail_null(CT_ERROR_SHAPE, "%s is %s, which does not broadcast to the input's %s",
                             role, CTI_SHAPE(weight->tensor), CTI_SHAPE(terms));
    return ct_mul(terms, ct_to(weight->tensor, terms->layout.dtype));
}

/* ---- Of probabilities ---- */

static ct_tensor *limited(ct_tensor *logarithm) {
    return ct_clamp(logarithm, ct_scalar(-100), ct_none());
}

static ct_tensor *bernoulli_value(const cti_arg *args) {
    ct_tensor *p = args[INPUT].tensor, *target = args[TARGET].tensor;
    return ct_sub(ct_mul(ct_sub(target, ct_scalar(1)), limited(ct_log1p(ct_neg(p)))),
                  ct_mul(target, limited(ct_log(p))));
}

/* A prediction that is certain and wrong gets a large finite gradient, although the loss is flat.
 */
static ct_tensor *bernoulli_gradient(const cti_vjp *vjp) {
    ct_tensor *p = vjp->args[INPUT].tensor, *target = vjp->args[TARGET].tensor;
    if (vjp->arg == TARGET)
        return ct_mul(vjp->grad, ct_sub(limited(ct_log1p(ct_neg(p))), limited(ct_log(p))));
    ct_tensor *variance = ct_clamp(ct_mul(p, complement(p)), ct_scalar(1e-12F), ct_none());
    return ct_mul(vjp->grad, ct_div(ct_sub(p, target), variance));
}

static ct_tensor *bernoulli_terms(const cti_arg *args) {
    return CTI_FORMULA("binary_cross_entropy", args[INPUT].tensor, bernoulli_value(args));
}

static ct_tensor *bernoulli_terms_grad(cti_vjp *vjp) {
    return CTI_FORMULA("binary_cross_entropy_backward", vjp->grad, bernoulli_gradient(vjp));
}

/* NaN passes, and gives a loss of NaN, as it does in the other losses. */
static ct_status require_probabilities(ct_tensor *p, const char *message) {
    ct_tensor *is_outside = ct_logical_or(ct_lt(p, ct_scalar(0)), ct_gt(p, ct_scalar(1)));
    return cti_require_all(ct_logical_not(is_outside), message);
}

static ct_tensor *binary_cross_entropy(const cti_arg *args) {
    static cti_op terms = {.name = "binary_cross_entropy",
                           .infer = cti_infer_terms,
                           .decompose = bernoulli_terms,
                           .grad = bernoulli_terms_grad,
                           .saves = {BOTH, CTI_SAVE(INPUT)}};
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    if (check_binary(args) != CT_OK ||
        require_probabilities(wide[INPUT], "all elements of the input must be between 0 and 1") !=
            CT_OK ||
        require_probabilities(wide[TARGET], "all elements of the target must be between 0 and 1") !=
            CT_OK)
        return NULL;
    ct_tensor *losses = CTI_CALL(terms, CTI_TENSOR(wide[INPUT]), CTI_TENSOR(wide[TARGET]));
    return cti_reduce_losses(weighted(losses, &args[2], "weight"), &args[3], dtype);
}

static cti_op op_binary_cross_entropy = {
    .name = "binary_cross_entropy",
    .signature = "Tensor input, Tensor target, Tensor? weight=None, " CTI_REDUCTION,
    .doc =
        "The cross-entropy of probabilities with a target. No logarithm counts as less than -100.",
    .decompose = binary_cross_entropy,
};

ct_tensor *ct_binary_cross_entropy(ct_tensor *probabilities, ct_tensor *target, ct_tensor *weight,
                                   ct_reduction reduction) {
    return CTI_CALL(op_binary_cross_entropy, CTI_TENSOR(probabilities), CTI_TENSOR(target),
                    cti_optional(weight), CTI_INT(reduction));
}

/* ---- Of logits ---- */

/* -(yes * logsigmoid(x) + no * logsigmoid(-x)), for the arguments (x, yes, no). */
static ct_tensor *logistic_value(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *yes = args[1].tensor, *no = args[2].tensor;
    ct_tensor *against = ct_where(ct_gt(x, ct_scalar(0)), no, yes), *size = ct_abs(x);
    /* An infinite logit that is right costs nothing, rather than 0 * inf. */
    ct_tensor *linear = ct_where(ct_eq(against, ct_scalar(0)), ct_scalar(0), ct_mul(against, size));
    return ct_addcmul(linear, ct_add(yes, no), ct_log1p(ct_exp(ct_neg(size))));
}

static ct_tensor *logistic_gradient(const cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor, *yes = vjp->args[1].tensor, *no = vjp->args[2].tensor;
    if (vjp->arg > 0)
        return ct_neg(ct_mul(vjp->grad, ct_logsigmoid(vjp->arg == 1 ? x : ct_neg(x))));
    return ct_mul(vjp->grad, ct_sub(ct_mul(no, ct_sigmoid(x)), ct_mul(yes, ct_sigmoid(ct_neg(x)))));
}

static ct_tensor *logistic_terms(const cti_arg *args) {
    return CTI_FORMULA("binary_cross_entropy_with_logits", args[INPUT].tensor,
                       logistic_value(args));
}

static ct_tensor *logistic_terms_grad(cti_vjp *vjp) {
    return CTI_FORMULA("binary_cross_entropy_with_logits_backward", vjp->grad,
                       logistic_gradient(vjp));
}

static ct_tensor *logistic(ct_tensor *x, ct_tensor *yes, ct_tensor *no) {
    static cti_op terms = {.name = "binary_cross_entropy_with_logits",
                           .infer = cti_infer_terms,
                           .decompose = logistic_terms,
                           .grad = logistic_terms_grad,
                           .saves = {ALL_THREE, CTI_SAVE(0), CTI_SAVE(0)}};
    return CTI_CALL(terms, CTI_TENSOR(x), CTI_TENSOR(yes), CTI_TENSOR(no));
}

static ct_tensor *binary_cross_entropy_with_logits(const cti_arg *args) {
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    if (check_binary(args) != CT_OK)
        return NULL;
    ct_tensor *losses = logistic(wide[INPUT], weighted(wide[TARGET], &args[3], "pos_weight"),
                                 complement(wide[TARGET]));
    return cti_reduce_losses(weighted(losses, &args[2], "weight"), &args[4], dtype);
}

static cti_op op_binary_cross_entropy_with_logits = {
    .name = "binary_cross_entropy_with_logits",
    .signature =
        "Tensor input, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, " CTI_REDUCTION,
    .doc = "The cross-entropy of sigmoid(input) with a target, computed without overflow.",
    .decompose = binary_cross_entropy_with_logits,
};

ct_tensor *ct_binary_cross_entropy_with_logits(ct_tensor *logits, ct_tensor *target,
                                               ct_tensor *weight, ct_tensor *positive_weight,
                                               ct_reduction reduction) {
    return CTI_CALL(op_binary_cross_entropy_with_logits, CTI_TENSOR(logits), CTI_TENSOR(target),
                    cti_optional(weight), cti_optional(positive_weight), CTI_INT(reduction));
}

static ct_tensor *multilabel_soft_margin_loss(const cti_arg *args) {
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    if (check_binary(args) != CT_OK)
        return NULL;
    ct_tensor *terms =
        weighted(logistic(wide[INPUT], wide[TARGET], complement(wide[TARGET])), &args[2], "weight");
    return cti_reduce_losses(ct_mean(terms, &(int64_t){-1}, 1, false), &args[3], dtype);
}

static cti_op op_multilabel_soft_margin_loss = {
    .name = "multilabel_soft_margin_loss",
    .signature = "Tensor input, Tensor target, Tensor? weight=None, " CTI_REDUCTION,
    .doc = "The mean of binary_cross_entropy_with_logits over the last axis.",
    .decompose = multilabel_soft_margin_loss,
};

ct_tensor *ct_multilabel_soft_margin_loss(ct_tensor *logits, ct_tensor *target, ct_tensor *weight,
                                          ct_reduction reduction) {
    return CTI_CALL(op_multilabel_soft_margin_loss, CTI_TENSOR(logits), CTI_TENSOR(target),
                    cti_optional(weight), CTI_INT(reduction));
}

static ct_tensor *soft_margin_loss(const cti_arg *args) {
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    if (cti_require_float("the input", args[INPUT].tensor) != CT_OK)
        return NULL;
    ct_tensor *agreement = weighted(wide[INPUT], &args[TARGET], "the target");
    return cti_reduce_losses(ct_neg(ct_logsigmoid(agreement)), &args[2], dtype);
}

static cti_op op_soft_margin_loss = {
    .name = "soft_margin_loss",
    .signature = "Tensor input, Tensor target, " CTI_REDUCTION,
    .doc = "log(1 + exp(-target * input)), computed without overflow.",
    .decompose = soft_margin_loss,
};

ct_tensor *ct_soft_margin_loss(ct_tensor *x, ct_tensor *target, ct_reduction reduction) {
    return CTI_CALL(op_soft_margin_loss, CTI_TENSOR(x), CTI_TENSOR(target), CTI_INT(reduction));
}

/* ---- Of other distributions ---- */

enum { BATCH_MEAN = CT_REDUCTION_SUM + 1 };

/* A class that the target rules out adds nothing to the loss or to a gradient. */
static ct_tensor *kl_div(const cti_arg *args) {
    const ct_tensor *x = args[INPUT].tensor;
    bool log_target = args[3].integer;
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    if (cti_require_float("the input", x) != CT_OK)
        return NULL;
    ct_tensor *p = log_target ? ct_exp(wide[TARGET]) : wide[TARGET],
              *is_ruled_out = ct_eq(p, ct_scalar(0));
    ct_tensor *log_p = log_target ? wide[TARGET] : ct_log(ct_where(is_ruled_out, ct_scalar(1), p));
    ct_tensor *terms = ct_mul(p, ct_where(is_ruled_out, ct_scalar(0), ct_sub(log_p, wide[INPUT])));
    if (args[2].integer != BATCH_MEAN)
        return cti_reduce_losses(terms, &args[2], dtype);
    int64_t batch = x->layout.rank ? x->layout.shape[0] : 1;
    return ct_to(ct_div(ct_sum(terms, NULL, 0, false), ct_scalar_int(batch)), dtype);
}

static cti_op op_kl_div = {
    .name = "kl_div",
    .signature = "Tensor input, Tensor target, {none|mean|sum|batchmean} reduction='mean', bool "
                 "log_target=False",
    .doc = "target * (log(target) - input), the terms of the Kullback-Leibler divergence.",
    .decompose = kl_div,
};

ct_tensor *ct_kl_div(ct_tensor *log_probabilities, ct_tensor *target, bool log_target,
                     ct_reduction reduction) {
    if ((int)reduction == BATCH_MEAN)
        return cti_fail_null(CT_ERROR_VALUE, "kl_div: %d is not a reduction", BATCH_MEAN);
    return CTI_CALL(op_kl_div, CTI_TENSOR(log_probabilities), CTI_TENSOR(target),
                    CTI_INT(reduction), CTI_INT(log_target));
}

/* Stirling's approximation of log(count!), and 0 up to a count of 1. */
static ct_tensor *log_factorial(ct_tensor *count) {
    ct_tensor *is_small = ct_le(count, ct_scalar(1));
    count = ct_where(is_small, ct_scalar(1), count);
    ct_tensor *estimate = ct_addcmul(ct_sub(ct_scalar(log_of_2pi / 2), count),
                                     ct_add(count, ct_scalar(0.5)), ct_log(count));
    return ct_where(is_small, ct_scalar(0), estimate);
}

static ct_tensor *poisson_nll_loss(const cti_arg *args) {
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    bool log_input = args[2].integer;
    ct_tensor *rate = log_input ? ct_exp(wide[INPUT]) : wide[INPUT];
    ct_tensor *log_rate = log_input ? wide[INPUT] : ct_log(ct_add(rate, ct_scalar(args[4].real)));
    ct_tensor *losses = ct_sub(rate, ct_mul(wide[TARGET], log_rate));
    return cti_reduce_losses(args[3].integer ? ct_add(losses, log_factorial(wide[TARGET])) : losses,
                             &args[5], dtype);
}

static cti_op op_poisson_nll_loss = {
    .name = "poisson_nll_loss",
    .signature = "Tensor input, Tensor target, bool log_input=True, bool full=False, float "
                 "eps=1e-8, " CTI_REDUCTION,
    .doc = "rate - target * log(rate), where the input is the rate or its logarithm.",
    .decompose = poisson_nll_loss,
};

ct_tensor *ct_poisson_nll_loss(ct_tensor *x, ct_tensor *target, bool log_input, bool full,
                               double eps, ct_reduction reduction) {
    return CTI_CALL(op_poisson_nll_loss, CTI_TENSOR(x), CTI_TENSOR(target), CTI_INT(log_input),
                    CTI_INT(full), CTI_FLOAT(eps), CTI_INT(reduction));
}

/* A view of the variance that broadcasts to the input `x`. */
static ct_tensor *aligned_variance(ct_tensor *variance, const ct_tensor *x) {
    if (!variance || variance->layout.rank == 0)
        return variance;
    ct_tensor *aligned =
        variance->layout.rank < x->layout.rank ? ct_unsqueeze(variance, -1) : variance;
    if (!aligned || (aligned->layout.rank == x->layout.rank &&
                     cti_broadcasts_to(&aligned->layout, CTI_SHAPE_OF(x))))
        return aligned;
    return cti_fail_null(CT_ERROR_SHAPE, "the input is %s but var is %s", CTI_SHAPE(x),
                         CTI_SHAPE(variance));
}

static ct_tensor *gaussian_nll_loss(const cti_arg *args) {
    ct_tensor *wide[3], *eps = ct_scalar(args[4].real);
    ct_dtype dtype = cti_loss_operands(args, 3, wide);
    if (cti_require_float("the input", args[INPUT].tensor) != CT_OK)
        return NULL;
    ct_tensor *variance = aligned_variance(wide[2], args[INPUT].tensor);
    if (cti_require_all(ct_logical_not(ct_lt(variance, ct_scalar(0))),
                        "var has a negative element") != CT_OK)
        return NULL;
    /* A variance that is raised to eps keeps its gradient, or it could never recover. */
    variance = ct_where(ct_lt(variance, eps), ct_add(ct_sub(variance, ct_detach(variance)), eps),
                        variance);
    ct_tensor *error = ct_sub(wide[INPUT], wide[TARGET]);
    ct_tensor *doubled = ct_addcmul(ct_log(variance), error, ct_div(error, variance));
    ct_tensor *constant = ct_scalar(args[3].integer ? log_of_2pi / 2 : 0);
    return cti_reduce_losses(ct_addcmul(constant, doubled, ct_scalar(0.5)), &args[5], dtype);
}

static cti_op op_gaussian_nll_loss = {
    .name = "gaussian_nll_loss",
    .signature =
        "Tensor input, Tensor target, Operand var, bool full=False, float eps=1e-6, " CTI_REDUCTION,
    .doc = "(log(var) + (input - target) ** 2 / var) / 2, where var is at least `eps`.",
    .flags = CTI_FUNCTIONAL,
    .decompose = gaussian_nll_loss,
};

ct_tensor *ct_gaussian_nll_loss(ct_tensor *mean, ct_tensor *target, ct_tensor *variance, bool full,
                                double eps, ct_reduction reduction) {
    return CTI_CALL(op_gaussian_nll_loss, CTI_TENSOR(mean), CTI_TENSOR(target),
                    CTI_TENSOR(variance), CTI_INT(full), CTI_FLOAT(eps), CTI_INT(reduction));
}

cti_op *const cti_likelihood_ops[] = {
    &op_binary_cross_entropy,
    &op_binary_cross_entropy_with_logits,
    &op_multilabel_soft_margin_loss,
    &op_soft_margin_loss,
    &op_kl_div,
    &op_poisson_nll_loss,
    &op_gaussian_nll_loss,
    NULL,
};
