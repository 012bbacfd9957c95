/* Layer normalization of rows, and its gradients.
 *
 * A rounded mean is too coarse when the spread is small beside it. So the mean is kept in two
 * parts: a pivot near it, from which the distances are exact, and the mean of those distances. */
#include "backend/cpu/simd/lines.h"

/* A standardized value is (x * SCALE - PIVOT) * GAIN + LIFT. */
enum { SCALE, PIVOT, GAIN, LIFT, GRAD_MEAN, GRAD_SLOPE, GRAD_GAIN, GIVEN_COUNT };
enum { DISTANCES, SQUARES, GRADS, PRODUCTS };

VEC_INLINE vec take_distance(const cti_line *row, cursor at, const vec *given) {
    return vec_fma(take(row->x, at), given[SCALE], -given[PIVOT]);
}

VEC_INLINE vec take_standardized(const cti_line *row, cursor at, const vec *given) {
    return vec_fma(take_distance(row, at, given), given[GAIN], given[LIFT]);
}

VEC_INLINE vec weighted(const cti_line *row, cursor at, vec value) {
    return row->weight ? value * take(row->weight, within_row(at)) : value;
}

VEC_INLINE void sum_distances_step(const cti_line *row, cursor at, const vec *given, vec *sum) {
    *sum += take_distance(row, at, given);
}
DEFINE_PASS(sum_distances, PIVOT + 1, FOLD_SUM, 1, 4)

VEC_INLINE void sum_moments_step(const cti_line *row, cursor at, const vec *given, vec *sums) {
    vec distance = take_distance(row, at, given);
    fetch_ahead(row, row->x, at);
    sums[DISTANCES] += distance;
    sums[SQUARES] = vec_fma(distance, distance, sums[SQUARES]);
}
DEFINE_PASS(sum_moments, PIVOT + 1, FOLD_SUM, 2, 2)

VEC_INLINE void sum_with_grads_step(const cti_line *row, cursor at, const vec *given, vec *sums) {
    vec distance = take_distance(row, at, given), grad = weighted(row, at, take(row->y, at));
    sum_moments_step(row, at, given, sums);
    sums[GRADS] += grad;
    sums[PRODUCTS] = vec_fma(grad, distance, sums[PRODUCTS]);
}
DEFINE_PASS(sum_with_grads, PIVOT + 1, FOLD_SUM, 4, 1)

VEC_INLINE void measure(const cti_line *row, line_form form, bool with_grads, vec *given) {
    real share = 1 / (real)row->length, eps = (real)row->eps;
    vec sums[MAX_TALLIES], offset, variance, firsts = {0};
    VEC_UNROLL for (int lane = 0; lane < VEC_LANES; lane++) {
        firsts[lane] = ((const real *)row->x)[lane < row->lines ? lane * row->length : 0];
    }
    given[SCALE] = vec_splat(1);
    for (bool rescaled = false;; rescaled = true) {
        /* Starting from an element, a constant row has no distances to overflow. */
        given[PIVOT] = firsts * given[SCALE];
        sum_distances(row, form, given, sums);
        given[PIVOT] += sums[DISTANCES] * share;
        if (with_grads)
            sum_with_grads(row, form, given, sums);
        else
            sum_moments(row, form, given, sums);
        offset = sums[DISTANCES] * share;
        variance = vec_max(vec_splat(0), vec_fma(-offset, offset, sums[SQUARES] * share)) +
                   eps * given[SCALE] * given[SCALE];
        /* Around a pivot that is not small, no distance is small enough to vanish. */
        ivec large = ~(sums[SQUARES] <= SAFE_LIMIT);
        ivec small = (vec_abs(variance) < 1 / SAFE_LIMIT) & (vec_abs(given[PIVOT]) < (real)0x1p-10);
        if (rescaled || !vec_any(large | small))
            break;
        given[SCALE] = safe_scale(large, small);
    }
    given[GAIN] = 1 / vec_sqrt(variance);
    given[LIFT] = -offset * given[GAIN];
    if (with_grads) {
        given[GRAD_MEAN] = sums[GRADS] * share;
        given[GRAD_SLOPE] = vec_fma(sums[PRODUCTS], given[GAIN], sums[GRADS] * given[LIFT]) * share;
        given[GRAD_GAIN] = given[GAIN] * given[SCALE];
    }
}

VEC_INLINE void write_output_step(const cti_line *row, cursor at, const vec *given, vec *tally) {
    (void)tally;
    vec value = weighted(row, at, take_standardized(row, at, given));
    fetch_output_ahead(row, at);
    put(row->out, at, row->bias ? value + take(row->bias, within_row(at)) : value);
}
DEFINE_PASS(write_output, LIFT + 1, NO_TALLIES)

VEC_INLINE void layer_norm(const cti_line *row, line_form form) {
    vec given[GIVEN_COUNT];
    measure(row, form, false, given);
    write_output(row, form, given, NULL);
}
DEFINE_ROW_OP(layer_norm, 0.25)

VEC_INLINE void write_grads_step(const cti_line *row, cursor at, const vec *given, vec *tally) {
    (void)tally;
    vec standardized = take_standardized(row, at, given), grad = take(row->y, at);
    vec centered = weighted(row, at, grad) - given[GRAD_MEAN];
    fetch_ahead(row, row->y, at);
    fetch_output_ahead(row, at);
    put(row->out, at, vec_fma(-standardized, given[GRAD_SLOPE], centered) * given[GRAD_GAIN]);
    at = within_row(at);
    put(row->weight_sums, at, vec_fma(grad, standardized, take(row->weight_sums, at)));
    put(row->bias_sums, at, grad + take(row->bias_sums, at));
}
DEFINE_PASS(write_grads, GIVEN_COUNT, NO_TALLIES)

VEC_INLINE void layer_norm_backward(const cti_line *row, line_form form) {
    vec given[GIVEN_COUNT];
    measure(row, form, true, given);
    write_grads(row, form, given, NULL);
}
DEFINE_ROW_OP(layer_norm_backward, 0.4)
