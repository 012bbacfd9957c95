/* Work that runs along an axis, by doubling: after the round for a distance d, each element has
 * taken in the 2d that end at it. A round has its own scope, so that its memory is soon free. */
#include "ops/check.h"
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

typedef ct_tensor *combiner(ct_tensor *, ct_tensor *);

static ct_tensor *later(ct_tensor *x, int64_t dim, int64_t distance) {
    return ct_slice(x, dim, distance, INT64_MAX, 1);
}

static ct_tensor *earlier(ct_tensor *x, int64_t dim, int64_t distance) {
    return ct_slice(x, dim, 0, -distance, 1);
}

static ct_tensor *with_later(ct_tensor *x, int64_t dim, int64_t distance, ct_tensor *values) {
    return ct_cat((ct_tensor *[]){ct_narrow(x, dim, 0, distance), values}, 2, dim);
}

/* With `segments`, it starts again wherever those change. */
static ct_tensor *scan(combiner *combine, ct_tensor *x, int64_t dim, ct_tensor *segments) {
    int64_t length = x && x->layout.rank > 0 ? ct_size(x, dim) : 0;
    ct_tensor *held = NULL;
    for (int64_t distance = 1; x && distance < length; distance *= 2) {
        cti_scope_enter();
        ct_tensor *own = later(x, dim, distance), *both = combine(earlier(x, dim, distance), own);
        if (segments)
            both = ct_where(ct_eq(earlier(segments, dim, distance), later(segments, dim, distance)),
                            both, own);
        x = cti_scope_leave(with_later(x, dim, distance, both));
        cti_unref(held);
        held = x;
    }
    return held ? cti_scoped(held) : x;
}

static ct_tensor *widest(ct_tensor *x) {
    return cti_is_float(x->layout.dtype) ? ct_to(x, CT_FLOAT64) : x;
}

ct_tensor *cti_lower_cumulative_sum(cti_lowering *call) {
    return scan(ct_add, widest(call->args[0].tensor), call->args[1].integer, NULL);
}

ct_tensor *cti_lower_running_extreme(cti_lowering *call) {
    ct_tensor *x = call->args[0].tensor;
    int rank = x->layout.rank, axis = cti_arg_axis(&call->args[1], rank);
    if (rank == 0)
        return cti_iota(1);
    ct_tensor *best = scan(call->args[2].integer ? ct_maximum : ct_minimum, x, axis, NULL);
    ct_tensor *positions = cti_along_axis(cti_iota(x->layout.shape[axis]), axis, rank);
    return scan(ct_maximum, ct_mul(positions, ct_logical_or(ct_eq(x, best), ct_isnan(x))), axis,
                NULL);
}

/* ---- Recurrences ---- */

/* A product of many factors may overflow where no result does, so its power of two is kept apart.
 */
typedef struct product {
    ct_tensor *fraction, *exponent;
} product;

enum { MOST_EXPONENT = 1022 };

static ct_tensor *within(ct_tensor *x, double bound) {
    return ct_clamp(x, ct_scalar(-bound), ct_scalar(bound));
}

static product normalized(ct_tensor *fraction, ct_tensor *exponent) {
    if (!fraction || !cti_is_float(fraction->layout.dtype))
        return (product){fraction, NULL};
    ct_tensor *more = within(ct_round(ct_log2(ct_abs(fraction))), MOST_EXPONENT);
    return (product){ct_mul(fraction, ct_exp2(ct_neg(more))), ct_add(exponent, more)};
}

/* For each term from `distance` on, `p` is the product of the factors back to the one that far. */
static ct_tensor *carried(product p, ct_tensor *sums, int axis, int64_t distance) {
    ct_tensor *from = earlier(sums, axis, distance);
    if (!from || !cti_is_float(from->layout.dtype))
        return ct_mul(p.fraction, from);
    /* A sum of no more than zeros, which has yet to reach the start, makes no NaN of an infinity.
     */
    ct_tensor *positions = cti_along_axis(cti_iota(ct_size(from, axis)), axis, from->layout.rank);
    ct_tensor *is_idle =
        ct_logical_and(cti_is_zero(from), ct_ge(positions, ct_scalar_int(distance)));
    return cti_replaced(ct_ldexp(ct_mul(p.fraction, from), within(p.exponent, 2 * MOST_EXPONENT)),
                        is_idle, -0.0);
}

ct_tensor *cti_lower_linear_scan(cti_lowering *call) {
    int axis = cti_arg_axis(&call->args[2], call->result->rank);
    bool reverses = call->args[3].integer;
    ct_tensor *factors = widest(call->args[0].tensor), *sums = widest(call->args[1].tensor);
    if (reverses) {
        factors = ct_flip(factors, &call->args[2].integer, 1);
        sums = ct_flip(sums, &call->args[2].integer, 1);
    }
    product p = normalized(factors, ct_scalar(0));
    for (int64_t distance = 1; distance < call->result->shape[axis]; distance *= 2) {
        cti_scope_enter();
        ct_tensor *added = ct_add(later(sums, axis, distance), carried(p, sums, axis, distance));
        sums = cti_scoped(cti_scope_leave(with_later(sums, axis, distance, added)));
        p = normalized(
            ct_mul(earlier(p.fraction, axis, distance), later(p.fraction, axis, distance)),
            cti_is_float(call->result->dtype)
                ? ct_add(earlier(p.exponent, axis, distance), later(p.exponent, axis, distance))
                : NULL);
    }
    return reverses ? ct_flip(sums, &call->args[2].integer, 1) : sums;
}

/* ---- What builds on scans ---- */

ct_tensor *cti_lower_fold_at(cti_lowering *call) {
    const cti_arg *args = call->args;
    ct_tensor *x = args[0].tensor, *order = NULL;
    combiner *combine = args[3].integer == CT_FOLD_PROD   ? ct_mul
                        : args[3].integer == CT_FOLD_AMAX ? ct_maximum
                                                          : ct_minimum;
    ct_tensor *places = ct_sort(args[1].tensor, 0, false, &order);
    ct_tensor *folded = scan(combine, ct_index_select(args[2].tensor, 0, order), 0,
                             cti_along_axis(places, 0, x->layout.rank));
    if (args[4].integer)
        folded = combine(ct_index_select(x, 0, places), folded);
    return ct_index_copy(x, 0, places, folded); /* the last of each place has it all */
}

/* However the sums were rounded, it never picks a weight of 0. */
static ct_tensor *pick(ct_tensor *weights, ct_tensor *shares) {
    ct_tensor *sums = cti_replaced(scan(ct_add, weights, 1, NULL), cti_is_zero(weights), 0);
    sums = scan(ct_maximum, sums, 1, NULL);
    ct_tensor *targets = ct_mul(shares, ct_narrow(sums, 1, -1, 1));
    return ct_minimum(ct_searchsorted(sums, targets, true), ct_argmax(sums, 1, true));
}

static ct_status check_weights(ct_tensor *weights, int64_t needed) {
    int64_t dim = 1;
    ct_tensor *totals = ct_sum(weights, &dim, 1, false), *zero = ct_scalar(0);
    CTI_TRY(cti_require_all(ct_logical_not(ct_lt(weights, zero)),
                            "the probabilities contain a negative number"));
    CTI_TRY(cti_require_all(ct_isfinite(totals),
                            "the probabilities contain inf or nan, or their sum overflows"));
    CTI_TRY(cti_require_all(ct_gt(totals, zero), "the probabilities are all 0"));
    return cti_require_all(
        ct_ge(ct_sum(ct_gt(weights, zero), &dim, 1, false), ct_scalar_int(needed)),
        "too few of the probabilities are above 0 to draw without replacement");
}

ct_tensor *cti_lower_pick_categories(cti_lowering *call) {
    ct_tensor *weights = widest(call->args[0].tensor), *shares = call->args[1].tensor;
    int64_t rounds = call->args[2].integer ? 1 : call->result->shape[1];
    if (check_weights(weights, rounds) != CT_OK)
        return NULL;
    if (rounds == 1)
        return pick(weights, shares);
    ct_tensor *picks = ct_zeros(CT_INT64, 2, call->result->shape);
    weights = ct_clone(weights);
    for (int64_t i = 0; i < rounds && picks; i++) {
        cti_scope_enter();
        ct_tensor *picked = pick(weights, ct_narrow(shares, 1, i, 1));
        if (ct_copy_(ct_narrow(picks, 1, i, 1), picked) != CT_OK ||
            ct_copy_(weights, ct_scatter(weights, 1, picked, ct_scalar(0))) != CT_OK)
            picks = NULL;
        cti_scope_leave(NULL);
    }
    return picks;
}
