/* Reductions, and other ops along axes.
 *
 * `dims` lists `count` axes, and negative ones count from the end. A count of 0 means all axes.
 * With `keepdim` the reduced axes stay, with size 1. */
#ifndef COTAN_REDUCE_H
#define COTAN_REDUCE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Integers and bools give int64. */
CT_API ct_tensor *ct_sum(ct_tensor *x, const int64_t *dims, int count, bool keepdim);
CT_API ct_tensor *ct_prod(ct_tensor *x, const int64_t *dims, int count, bool keepdim);
CT_API ct_tensor *ct_cumsum(ct_tensor *x, int64_t dim);
CT_API ct_tensor *ct_cumprod(ct_tensor *x, int64_t dim);

CT_API ct_tensor *ct_mean(ct_tensor *x, const int64_t *dims, int count, bool keepdim);

/* The divisor is the number of elements less `correction`; PyTorch's default is 1. */
CT_API ct_tensor *ct_var(ct_tensor *x, const int64_t *dims, int count, double correction,
                         bool keepdim);
CT_API ct_tensor *ct_std(ct_tensor *x, const int64_t *dims, int count, double correction,
                         bool keepdim);

/* Equal extremes share the gradient. */
CT_API ct_tensor *ct_amax(ct_tensor *x, const int64_t *dims, int count, bool keepdim);
CT_API ct_tensor *ct_amin(ct_tensor *x, const int64_t *dims, int count, bool keepdim);

/* They give bool, but uint8 for uint8. */
CT_API ct_tensor *ct_all(ct_tensor *x, const int64_t *dims, int count, bool keepdim);
CT_API ct_tensor *ct_any(ct_tensor *x, const int64_t *dims, int count, bool keepdim);

/* The position of the first extreme along `dim`. */
CT_API ct_tensor *ct_argmax(ct_tensor *x, int64_t dim, bool keepdim);
CT_API ct_tensor *ct_argmin(ct_tensor *x, int64_t dim, bool keepdim);

/* These return the values, and store the int64 positions in `*indices` unless that is NULL. The
 * order is stable, and NaN counts as greatest. */
CT_API ct_tensor *ct_max(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices);
CT_API ct_tensor *ct_min(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices);
CT_API ct_tensor *ct_sort(ct_tensor *x, int64_t dim, bool descending, ct_tensor **indices);
CT_API ct_tensor *ct_topk(ct_tensor *x, int64_t k, int64_t dim, bool largest, ct_tensor **indices);
CT_API ct_tensor *ct_argsort(ct_tensor *x, int64_t dim, bool descending);

/* The same for the lower median, and for running extremes, where the last of equal values wins. A
 * NaN among the values is the result. */
CT_API ct_tensor *ct_median(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices);
CT_API ct_tensor *ct_cummax(ct_tensor *x, int64_t dim, ct_tensor **indices);
CT_API ct_tensor *ct_cummin(ct_tensor *x, int64_t dim, ct_tensor **indices);

/* The same for the `k`th least value, counting from 1, and for the least of the most frequent. */
CT_API ct_tensor *ct_kthvalue(ct_tensor *x, int64_t k, int64_t dim, bool keepdim,
                              ct_tensor **indices);
CT_API ct_tensor *ct_mode(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices);

/* Interpolates linearly. `q`, from 0 to 1, is a number, or a vector for a new first axis. */
CT_API ct_tensor *ct_quantile(ct_tensor *x, ct_tensor *q, int64_t dim, bool keepdim);

/* Where each value would go in the last axis of `sorted`: before those that equal it, or with
 * `right` after them. `sorted` is a vector, or has the other axes of `values`. */
CT_API ct_tensor *ct_searchsorted(ct_tensor *sorted, ct_tensor *values, bool right);

/* ---- Sets and counts ---- */

/* Stores three `results`: the distinct slices along `dim` in rising order, which of them each slice
 * of `x` is, and how often each occurs. With `consecutive`, only neighbours are merged. */
CT_API ct_status ct_unique(ct_tensor *x, int64_t dim, bool consecutive, ct_tensor **results);

/* Whether each element equals one of `members`. */
CT_API ct_tensor *ct_isin(ct_tensor *x, ct_tensor *members);

/* How often each of 0, 1, 2, ... occurs in a vector, or unless `weights` is ct_none() the sum of
 * its weights. */
CT_API ct_tensor *ct_bincount(ct_tensor *x, ct_tensor *weights, int64_t min_length);

/* The counts in equal bins from `min` to `max`, or if those are equal across the range of `x`. */
CT_API ct_tensor *ct_histc(ct_tensor *x, int64_t bins, double min, double max);

/* ---- The softmax family. Entries of +inf share all of the weight, and -inf ones get none, also
 * where a whole row is -inf. ---- */

/* An axis of length 0 gives -inf. */
CT_API ct_tensor *ct_logsumexp(ct_tensor *x, const int64_t *dims, int count, bool keepdim);
CT_API ct_tensor *ct_logcumsumexp(ct_tensor *x, int64_t dim);
CT_API ct_tensor *ct_softmax(ct_tensor *x, int64_t dim);
CT_API ct_tensor *ct_log_softmax(ct_tensor *x, int64_t dim);

/* ---- Norms, of floats. No power overflows or vanishes where the result fits. ---- */

/* The vector p-norm. `p` may be INFINITY, 0 or negative. */
CT_API ct_tensor *ct_norm(ct_tensor *x, double p, const int64_t *dims, int count, bool keepdim);

/* x / max(norm(x, p, dim), eps) */
CT_API ct_tensor *ct_normalize(ct_tensor *x, double p, int64_t dim, double eps);

/* x / n, where n = sqrt(sum(x^2, dim) + eps). Unless `norm` is NULL it gets n, with its axis kept.
 */
CT_API ct_tensor *ct_l2_normalize(ct_tensor *x, int64_t dim, double eps, ct_tensor **norm);

#ifdef __cplusplus
}
#endif
#endif
