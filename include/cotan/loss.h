/* More losses, and the distances that they use. The commonest losses are in nn.h. A weight may be
 * ct_none(), and leaves the divisor of a mean as it is. */
#ifndef COTAN_LOSS_H
#define COTAN_LOSS_H

#include <cotan/nn.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Regression ---- */

/* Half the squared error up to an error of `delta`, and a straight line from there. */
CT_API ct_tensor *ct_huber_loss(ct_tensor *x, ct_tensor *target, double delta, ct_tensor *weight,
                                ct_reduction reduction);

/* The Huber loss with a delta of `beta`, divided by `beta`. A beta of 0 gives the L1 loss. */
CT_API ct_tensor *ct_smooth_l1_loss(ct_tensor *x, ct_tensor *target, double beta,
                                    ct_reduction reduction);

/* ---- Likelihoods ---- */

/* Both tensors have one shape and values from 0 to 1. No logarithm counts as less than -100. */
CT_API ct_tensor *ct_binary_cross_entropy(ct_tensor *probabilities, ct_tensor *target,
                                          ct_tensor *weight, ct_reduction reduction);

/* The same of sigmoid(logits), with no such limit. `positive_weight` scales the target's own term.
 * Both weights broadcast. */
CT_API ct_tensor *ct_binary_cross_entropy_with_logits(ct_tensor *logits, ct_tensor *target,
                                                      ct_tensor *weight, ct_tensor *positive_weight,
                                                      ct_reduction reduction);

/* The mean of those losses over the last axis. */
CT_API ct_tensor *ct_multilabel_soft_margin_loss(ct_tensor *logits, ct_tensor *target,
                                                 ct_tensor *weight, ct_reduction reduction);

/* log(1 + exp(-target * x)), for targets of 1 and -1. */
CT_API ct_tensor *ct_soft_margin_loss(ct_tensor *x, ct_tensor *target, ct_reduction reduction);

/* p * (log(p) - log_probabilities), or 0 where p is 0. `target` is p, or with `log_target` log(p).
 * The divergence per sample is the sum divided by the size of the batch. */
CT_API ct_tensor *ct_kl_div(ct_tensor *log_probabilities, ct_tensor *target, bool log_target,
                            ct_reduction reduction);

/* rate - target * log(rate). `x` is log(rate) with `log_input`, and else the rate, which gets `eps`
 * added under the logarithm. `full` adds Stirling's approximation of log(target!). */
CT_API ct_tensor *ct_poisson_nll_loss(ct_tensor *x, ct_tensor *target, bool log_input, bool full,
                                      double eps, ct_reduction reduction);

/* (log(variance) + (mean - target)^2 / variance) / 2, and with `full` log(2 pi) / 2 more. The
 * variance broadcasts, or lacks the last axis. One below `eps` counts as `eps`. */
CT_API ct_tensor *ct_gaussian_nll_loss(ct_tensor *mean, ct_tensor *target, ct_tensor *variance,
                                       bool full, double eps, ct_reduction reduction);

/* Connectionist temporal classification. `log_probabilities` is [time, batch, classes], and comes
 * from a log-softmax: the gradient relies on that. `targets` is [batch, longest], or all labels in
 * one vector. The lengths are integers, one per sample. The mean first divides each loss by its
 * target's length. A target that cannot fit has an infinite loss, or 0 with `zero_infinity`. */
CT_API ct_tensor *ct_ctc_loss(ct_tensor *log_probabilities, ct_tensor *targets,
                              ct_tensor *input_lengths, ct_tensor *target_lengths, int64_t blank,
                              bool zero_infinity, ct_reduction reduction);

/* ---- Distances ---- */

/* The cosine of the angle between vectors along `dim`. A norm below `eps` counts as `eps`. */
CT_API ct_tensor *ct_cosine_similarity(ct_tensor *a, ct_tensor *b, int64_t dim, double eps);

/* The p-norm of a - b + eps over the last axis. */
CT_API ct_tensor *ct_pairwise_distance(ct_tensor *a, ct_tensor *b, double p, double eps,
                                       bool keepdim);

/* ---- Margins. The first three take targets of 1 and -1. ---- */

/* max(0, margin - target * (a - b)) */
CT_API ct_tensor *ct_margin_ranking_loss(ct_tensor *a, ct_tensor *b, ct_tensor *target,
                                         double margin, ct_reduction reduction);

/* x for a target of 1, and max(0, margin - x) for -1. */
CT_API ct_tensor *ct_hinge_embedding_loss(ct_tensor *x, ct_tensor *target, double margin,
                                          ct_reduction reduction);

/* With the cosine of each pair of rows: 1 - cosine for a target of 1, and max(0, cosine - margin)
 * for -1. */
CT_API ct_tensor *ct_cosine_embedding_loss(ct_tensor *a, ct_tensor *b, ct_tensor *target,
                                           double margin, ct_reduction reduction);

/* max(0, margin + d(anchor, positive) - d(anchor, negative)), where d is ct_pairwise_distance.
 * With `swap`, d(positive, negative) takes the last term's place where it is less. */
CT_API ct_tensor *ct_triplet_margin_loss(ct_tensor *anchor, ct_tensor *positive,
                                         ct_tensor *negative, double margin, double p, double eps,
                                         bool swap, ct_reduction reduction);

/* For scores [batch, classes]: the sum of max(0, margin - x[label] + x[i])^p over the other classes
 * i, times weight[label], divided by the number of classes. `p` is 1 or 2. */
CT_API ct_tensor *ct_multi_margin_loss(ct_tensor *x, ct_tensor *labels, int64_t p, double margin,
                                       ct_tensor *weight, ct_reduction reduction);

/* The same with a margin and a p of 1, summed over several labels. `labels` has the shape of `x`,
 * and each row lists its labels up to the first -1. */
CT_API ct_tensor *ct_multilabel_margin_loss(ct_tensor *x, ct_tensor *labels,
                                            ct_reduction reduction);

#ifdef __cplusplus
}
#endif
#endif
