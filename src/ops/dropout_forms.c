/* Dropout of whole channels, and the dropout that suits SELU. */
#include "ops/family.h"
#include "ops/random.h"

/* SELU's limit at minus infinity, negated: its scale times its alpha. */
static const double saturation = 1.7580993408473766;

/* What plain dropout makes of ones: of one for each element, or for each channel of each sample. */
static ct_tensor *draw_factors(const cti_arg *args, bool by_channel) {
    cti_layout layout = args[0].tensor->layout;
    if (by_channel && layout.rank < 2)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input must be [batch, channels, ...], but it is %s",
                             CTI_SHAPE(args[0].tensor));
    for (int axis = 2; axis < layout.rank && by_channel; axis++)
        layout.shape[axis] = 1;
    if (cti_require_float("the input", args[0].tensor) != CT_OK)
        return NULL;
    return cti_dropout(ct_ones(cti_compute_dtype(layout.dtype), layout.rank, layout.shape),
                       args[1].real, &args[3]);
}

static ct_tensor *drop(const cti_arg *args, bool by_channel, bool keeps_moments) {
    ct_tensor *x = args[0].tensor;
    double p = args[1].real;
    if (!args[2].integer || p == 0)
        return ct_dropout(x, p, false, NULL); /* which checks p */
    ct_tensor *factors = draw_factors(args, by_channel), *is_kept = ct_ne(factors, ct_scalar(0));
    if (!keeps_moments || p == 1)
        return ct_to(ct_where(is_kept, ct_mul(cti_widen(x), factors), ct_scalar(0)),
                     x->layout.dtype);
    double scale = 1 / sqrt((1 - p) * (1 + p * saturation * saturation));
    ct_tensor *dropped = ct_where(is_kept, cti_widen(x), ct_scalar(-saturation));
    return ct_to(ct_mul(ct_add(dropped, ct_scalar(p * saturation)), ct_scalar(scale)),
                 x->layout.dtype);
}

#define DROPOUT(id, by_channel, keeps_moments, text)                                               \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return drop(args, by_channel, keeps_moments);                                              \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, float p, bool train, *, Generator? generator=None",            \
        .doc = (text),                                                                             \
        .flags = CTI_FUNCTION | CTI_IN_PLACE,                                                      \
        .decompose = (id),                                                                         \
    };                                                                                             \
    ct_tensor *ct_##id(ct_tensor *x, double p, bool training, ct_generator *generator) {           \
        return CTI_CALL(op_##id, CTI_TENSOR(x), CTI_FLOAT(p), CTI_INT(training),                   \
                        cti_generator_arg(generator));                                             \
    }

DROPOUT(feature_dropout, true, false, "Dropout of whole channels of [batch, channels, ...].")
DROPOUT(alpha_dropout, false, true, "Dropout that keeps a mean of 0 and a variance of 1, for SELU.")
DROPOUT(feature_alpha_dropout, true, true,
        "alpha_dropout of whole channels of [batch, channels, ...].")

cti_op *const cti_dropout_form_ops[] = {&op_feature_dropout, &op_alpha_dropout,
                                        &op_feature_alpha_dropout, NULL};
