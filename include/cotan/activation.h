/* More activations. The commonest ones are in elementwise.h. */
#ifndef COTAN_ACTIVATION_H
#define COTAN_ACTIVATION_H

#include <cotan/random.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Smooth ones. Values and slopes are right at any input, the infinities too. ---- */

/* ELU, with the constants that keep a layer's mean at 0 and its variance at 1. */
CT_API ct_tensor *ct_selu(ct_tensor *x);

/* x where it is positive, and else alpha * (exp(x / alpha) - 1). */
CT_API ct_tensor *ct_celu(ct_tensor *x, double alpha);

CT_API ct_tensor *ct_mish(ct_tensor *x);       /* x * tanh(softplus(x)) */
CT_API ct_tensor *ct_logsigmoid(ct_tensor *x); /* log(sigmoid(x)) */
CT_API ct_tensor *ct_softsign(ct_tensor *x);   /* x / (1 + |x|) */
CT_API ct_tensor *ct_tanhshrink(ct_tensor *x); /* x - tanh(x) */

/* ---- Ones with corners ---- */

/* Clamps x. Unlike ct_clamp's, its slope at the bounds is 0. */
CT_API ct_tensor *ct_hardtanh(ct_tensor *x, double min, double max);

CT_API ct_tensor *ct_relu6(ct_tensor *x);       /* hardtanh(x, 0, 6) */
CT_API ct_tensor *ct_hardsigmoid(ct_tensor *x); /* relu6(x + 3) / 6 */
CT_API ct_tensor *ct_hardswish(ct_tensor *x);   /* x * hardsigmoid(x) */

/* 0 where |x| <= lambda. Elsewhere the hard one gives x, and the soft one moves it by lambda
 * towards 0. */
CT_API ct_tensor *ct_hardshrink(ct_tensor *x, double lambda);
CT_API ct_tensor *ct_softshrink(ct_tensor *x, double lambda);

/* `value` where x <= threshold, and else x. */
CT_API ct_tensor *ct_threshold(ct_tensor *x, double threshold, double value);

/* ---- Others ---- */

/* A leaky ReLU whose slopes are `weight`: one for all, or one for each position on axis 1. */
CT_API ct_tensor *ct_prelu(ct_tensor *x, ct_tensor *weight);

/* A leaky ReLU whose slopes are drawn from [lower, upper) in training, and else are their mean. */
CT_API ct_tensor *ct_rrelu(ct_tensor *x, double lower, double upper, bool training,
                           ct_generator *generator);

/* The first half of x along `dim`, times the sigmoid of the second. */
CT_API ct_tensor *ct_glu(ct_tensor *x, int64_t dim);

/* softmax((logits + Gumbel noise) / tau). With `hard` the values are one-hot, and so a draw from
 * softmax(logits), while the gradient stays that of the soft ones. */
CT_API ct_tensor *ct_gumbel_softmax(ct_tensor *logits, double tau, bool hard, int64_t dim,
                                    ct_generator *generator);

#ifdef __cplusplus
}
#endif
#endif
