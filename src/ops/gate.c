/* Activations that combine the input with other numbers: learned, drawn, or its own other half. */
#include "dispatch/formula.h"
#include "ops/family.h"
#include "ops/random.h"

static ct_tensor *leak(ct_tensor *x, ct_tensor *slopes) {
    return ct_addcmul(ct_relu(x), ct_clamp(x, ct_none(), ct_scalar(0)), slopes);
}

static ct_tensor *prelu(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *weight = args[1].tensor;
    int rank = x->layout.rank;
    int64_t channels = rank > 1 ? x->layout.shape[1] : 1;
    if (cti_require_float("the input", x) != CT_OK ||
        cti_require_dtype("weight", weight, x->layout.dtype) != CT_OK)
        return NULL;
    if (weight->layout.rank > 1 || (weight->numel != 1 && weight->numel != channels))
        return cti_fail_null(
            CT_ERROR_SHAPE,
            "weight must be one slope, or one for each channel of the input %s, but it is %s",
            CTI_SHAPE(x), CTI_SHAPE(weight));
    return CTI_FORMULA("prelu", x, leak(x, cti_along_axis(weight, 1, rank)));
}

static cti_op op_prelu = {
    .name = "prelu",
    .signature = "Tensor input, Tensor weight",
    .doc = "A leaky ReLU whose slopes are `weight`: one for all, or one for each channel.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_FUNCTIONAL,
    .decompose = prelu,
};

CTI_BINARY_FUNCTION(prelu)

static ct_tensor *draw_uniform_for(const ct_tensor *x, const cti_arg *generator) {
    return cti_draw_uniform(cti_shape_arg(x), cti_compute_dtype(x->layout.dtype), generator);
}

static ct_tensor *rrelu(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    double lower = args[1].real, upper = args[2].real;
    if (cti_require_float("the input", x) != CT_OK)
        return NULL;
    if (!(lower <= upper))
        return cti_fail_null(CT_ERROR_VALUE, "lower, %g, cannot be greater than upper, %g", lower,
                             upper);
    if (!args[3].integer)
        return ct_leaky_relu(x, (lower + upper) / 2);
    ct_tensor *slopes =
        ct_addcmul(ct_scalar(lower), draw_uniform_for(x, &args[4]), ct_scalar(upper - lower));
    return ct_to(leak(cti_widen(x), slopes), x->layout.dtype);
}

static cti_op op_rrelu = {
    .name = "rrelu",
    .signature = "Tensor input, float lower=0.125, float upper=0.3333333333333333, "
                 "bool training=False, Generator? generator=None",
    .doc = "A leaky ReLU whose slopes are drawn from a range in training, and else are its middle.",
    .flags = CTI_FUNCTION | CTI_IN_PLACE,
    .decompose = rrelu,
};

ct_tensor *ct_rrelu(ct_tensor *x, double lower, double upper, bool training,
                    ct_generator *generator) {
    return CTI_CALL(op_rrelu, CTI_TENSOR(x), CTI_FLOAT(lower), CTI_FLOAT(upper), CTI_INT(training),
                    cti_generator_arg(generator));
}

static ct_tensor *glu(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *halves[2];
    int64_t dim = args[1].integer;
    cti_axes axes;
    if (cti_require_float("the input", x) != CT_OK ||
        cti_wrap_axes(&dim, 1, x->layout.rank, &axes) != CT_OK)
        return NULL;
    int64_t length = x->layout.rank ? x->layout.shape[cti_arg_axis(&args[1], x->layout.rank)] : 1;
    if (length % 2)
        return cti_fail_null(CT_ERROR_SHAPE, "dimension %" PRId64 " of %s cannot be halved", dim,
                             CTI_SHAPE(x));
    if (ct_split(cti_widen(x), (int64_t[]){length / 2, length / 2}, 2, dim, halves) != CT_OK)
        return NULL;
    return ct_to(ct_mul(halves[0], ct_sigmoid(halves[1])), x->layout.dtype);
}

static cti_op op_glu = {
    .name = "glu",
    .signature = "Tensor input, int dim=-1",
    .doc = "The first half of the input along `dim`, times the sigmoid of the second.",
    .flags = CTI_FUNCTIONAL,
    .decompose = glu,
};

ct_tensor *ct_glu(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_glu, CTI_TENSOR(x), CTI_INT(dim));
}

static ct_tensor *gumbel_softmax(const cti_arg *args) {
    ct_tensor *logits = args[0].tensor;
    double tau = args[1].real;
    int64_t dim = args[3].integer;
    if (cti_require_float("logits", logits) != CT_OK)
        return NULL;
    if (!(tau > 0))
        return cti_fail_null(CT_ERROR_VALUE, "tau must be positive, not %g", tau);
    /* A draw of 0 would give noise of -inf. */
    ct_tensor *uniform =
        ct_clamp(draw_uniform_for(logits, &args[4]), ct_scalar(0x1p-54), ct_none());
    ct_tensor *noisy = ct_sub(cti_widen(logits), ct_log(ct_neg(ct_log(uniform))));
    ct_tensor *shares = ct_softmax(ct_div(noisy, ct_scalar(tau)), dim);
    if (args[2].integer && logits->numel > 0) {
        ct_tensor *one_hot =
            ct_scatter(ct_zeros_like(shares), dim, ct_argmax(noisy, dim, true), ct_scalar(1));
        shares = ct_add(one_hot, ct_sub(shares, ct_detach(shares)));
    }
    return ct_to(shares, logits->layout.dtype);
}

static cti_op op_gumbel_softmax = {
    .name = "gumbel_softmax",
    .signature =
        "Tensor logits, float tau=1.0, bool hard=False, int dim=-1, *, Generator? generator=None",
    .doc = "softmax((logits + Gumbel noise) / tau). `hard` makes its values, but not its gradient, "
           "one-hot.",
    .decompose = gumbel_softmax,
};

ct_tensor *ct_gumbel_softmax(ct_tensor *logits, double tau, bool hard, int64_t dim,
                             ct_generator *generator) {
    return CTI_CALL(op_gumbel_softmax, CTI_TENSOR(logits), CTI_FLOAT(tau), CTI_INT(hard),
                    CTI_INT(dim), cti_generator_arg(generator));
}

cti_op *const cti_gate_ops[] = {&op_prelu, &op_rrelu, &op_glu, &op_gumbel_softmax, NULL};
