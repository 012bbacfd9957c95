/* logsumexp, softmax and log_softmax, and the gradients of the last two. */
#include "backend/cpu/simd/lines.h"
#include "backend/cpu/simd/vec_math.h"
#include <float.h>

enum { SHIFT, TOTAL, GIVEN_COUNT };

/* NaN is passed over here, and reaches the result through the sum. */
VEC_INLINE void find_peak_step(const cti_line *line, cursor at, const vec *given, vec *peak) {
    (void)given;
    *peak = vec_max(take(line->x, at), *peak);
}
DEFINE_PASS(find_peak, FOLD_MAX, 1, 4)

VEC_INLINE vec shift_for(vec peak) {
    return vec_max(peak, vec_splat(-BY_PRECISION(FLT_MAX, DBL_MAX)));
}

/* At most 0, or NaN. Beside +inf, it is 0 for +inf and -inf for the rest. */
VEC_INLINE vec take_shifted(const cti_line *line, cursor at, const vec *given) {
    vec x = take(line->x, at);
    return (vec)((ivec)(x - given[SHIFT]) & (x != (real)INFINITY));
}

/* The sum is at least 1 and so loses the least terms, which need not be right. */
VEC_INLINE void sum_powers_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    vec x = vec_max(vec_splat(BY_PRECISION(-86, -700)), take_shifted(line, at, given));
    vec exponent, r = vec_exp_reduce(x, &exponent);
    fetch_ahead(line, line->x, at);
    *sum = vec_fma(vec_exp_near_zero(r), vec_power_of_two(exponent), *sum);
}
DEFINE_PASS(sum_powers, FOLD_SUM, 1, 2)

/* A line of -inf has the only sum below 1. */
VEC_INLINE vec at_least_one(vec sum) {
    return vec_max(vec_splat(1), sum);
}

enum { PEAK, SUM };

static void measure_chunk(const cti_line *row, int64_t begin, int64_t end, const vec *given,
                          vec *tally) {
    find_peak_chunk(row, begin, end, given, &tally[PEAK]);
    vec shift = shift_for(tally[PEAK]);
    sum_powers_chunk(row, begin, end, &shift, &tally[SUM]);
}

/* Each chunk has its own shift, so that it is read from memory once. */
static void measure_long_row(const cti_line *row, vec *peak, vec *sum) {
    real chunks[MAX_CHUNKS][MAX_TALLIES], greatest = -(real)INFINITY;
    int count = run_chunks(measure_chunk, row, NULL, chunks);
    for (int i = 0; i < count; i++)
        greatest = LIBM(fmax)(greatest, chunks[i][PEAK]);
    double total = 0;
    for (int i = 0; i < count; i++)
        total += chunks[i][SUM] *
                 (chunks[i][PEAK] == greatest ? 1 : exp((double)chunks[i][PEAK] - greatest));
    *peak = vec_splat(greatest);
    *sum = vec_splat((real)total);
}

/* The greatest value, and the sum of the powers below it. */
VEC_INLINE void measure(const cti_line *line, line_form form, vec *peak, vec *sum) {
    if (form == LONG_ROW) {
        measure_long_row(line, peak, sum);
        return;
    }
    find_peak(line, form, NULL, peak);
    vec shift = shift_for(*peak);
    sum_powers(line, form, &shift, sum);
}

VEC_INLINE void logsumexp(const cti_line *line, line_form form) {
    vec peak, sum;
    measure(line, form, &peak, &sum);
    if (REAL_BYTES == 8 && form == TILE) {
        put_reduced(line, form, peak + vec_log(sum));
        return;
    }
    for (int lane = 0; lane < line_count(line, form); lane++)
        ((real *)line->reduced)[lane] = (real)(peak[lane] + log(sum[lane]));
}
DEFINE_LINE_OP(logsumexp, sizeof(real), 0.3)

VEC_INLINE void write_powers_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    vec power = vec_exp_nonpositive(take_shifted(line, at, given));
    fetch_ahead(line, line->x, at);
    fetch_ahead(line, line->out, at);
    put(line->out, at, power);
    *sum += power;
}
DEFINE_PASS(write_powers, FOLD_SUM, 1, 2)

VEC_INLINE void scale_powers_step(const cti_line *line, cursor at, const vec *factor, vec *tally) {
    (void)tally;
    put(line->out, at, take(line->out, at) * *factor);
}
DEFINE_PASS(scale_powers, NO_TALLIES)

VEC_INLINE void softmax(const cti_line *line, line_form form) {
    vec peak, sum;
    find_peak(line, form, NULL, &peak);
    vec shift = shift_for(peak);
    write_powers(line, form, &shift, &sum);
    vec factor = 1 / at_least_one(sum);
    scale_powers(line, form, &factor, NULL);
}
DEFINE_LINE_OP(softmax, 0, 0.4)

VEC_INLINE void write_logs_step(const cti_line *line, cursor at, const vec *given, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->out, at);
    put(line->out, at, take_shifted(line, at, given) - given[TOTAL]);
}
DEFINE_PASS(write_logs, NO_TALLIES)

VEC_INLINE void log_softmax(const cti_line *line, line_form form) {
    vec peak, sum;
    measure(line, form, &peak, &sum);
    vec given[GIVEN_COUNT] = {[SHIFT] = shift_for(peak), [TOTAL] = vec_log(at_least_one(sum))};
    write_logs(line, form, given, NULL);
}
DEFINE_LINE_OP(log_softmax, 0, 0.4)

VEC_INLINE void sum_products_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    (void)given;
    *sum = vec_fma(take(line->x, at), take(line->y, at), *sum);
}
DEFINE_PASS(sum_products, FOLD_SUM, 1, 4)

VEC_INLINE void softmax_grad_step(const cti_line *line, cursor at, const vec *sum, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->x, at);
    fetch_ahead(line, line->y, at);
    put(line->out, at, take(line->y, at) * (take(line->x, at) - *sum));
}
DEFINE_PASS(softmax_grad, NO_TALLIES)

VEC_INLINE void softmax_backward(const cti_line *line, line_form form) {
    vec sum;
    sum_products(line, form, NULL, &sum);
    softmax_grad(line, form, &sum, NULL);
}
DEFINE_LINE_OP(softmax_backward, 0, 0.2)

VEC_INLINE void sum_grads_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    (void)given;
    *sum += take(line->x, at);
}
DEFINE_PASS(sum_grads, FOLD_SUM, 1, 4)

VEC_INLINE void log_softmax_grad_step(const cti_line *line, cursor at, const vec *sum, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->x, at);
    put(line->out, at, vec_fma(vec_exp(take(line->y, at)), -*sum, take(line->x, at)));
}
DEFINE_PASS(log_softmax_grad, NO_TALLIES)

VEC_INLINE void log_softmax_backward(const cti_line *line, line_form form) {
    vec sum;
    sum_grads(line, form, NULL, &sum);
    log_softmax_grad(line, form, &sum, NULL);
}
DEFINE_LINE_OP(log_softmax_backward, 0, 0.4)
