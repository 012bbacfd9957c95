/* logsumexp, softmax and log_softmax, and the gradients of the last two. */
#include "backend/cpu/simd/lines.h"
#include "backend/cpu/simd/vec_math.h"
#include <float.h>

/* UNBOUNDED is not 0, in any lane, if some line has +inf. */
enum { SHIFT, UNBOUNDED, LOG_SUM, GIVEN_COUNT };

/* NaN is passed over here, and reaches the result through the sum. */
VEC_INLINE void find_peak_step(const cti_line *line, cursor at, const vec *given, vec *peak) {
    (void)given;
    *peak = vec_max(take(line->x, at), *peak);
}
DEFINE_PASS(find_peak, 0, FOLD_MAX, 1, 4)

VEC_INLINE void shift_by(vec peak, vec *given) {
    given[SHIFT] = vec_max(peak, vec_splat(-BY_PRECISION(FLT_MAX, DBL_MAX)));
    given[UNBOUNDED] = vec_splat(vec_any(peak == (real)INFINITY));
}

/* At most 0, or NaN. Beside +inf, it is 0 for +inf and -inf for the rest. */
VEC_INLINE vec take_shifted(const cti_line *line, cursor at, const vec *given) {
    vec x = take(line->x, at), shifted = x - given[SHIFT];
    if (CTI_UNLIKELY(((ivec)given[UNBOUNDED])[0]))
        return (vec)((ivec)shifted & (x != (real)INFINITY));
    return shifted;
}

/* Powers are raised by this factor, which lifts the subnormal ones into the normal range. */
#define LIFT_BITS BY_PRECISION(32, 64)
#define LIFT BY_PRECISION(0x1p32F, 0x1p64)

/* LIFT * e^x, for an x of at most 0, is the result times `scale`. Without vec_exp's range and last
 * bit, it takes two thirds of the time. */
VEC_INLINE vec lifted_power(vec x, vec *scale) {
    const real rounder = FIRST_COARSE_REAL * 3 / 2 + EXPONENT_BIAS + LIFT_BITS;
    x = vec_max(vec_splat(-(EXPONENT_BIAS + LIFT_BITS) * (real)M_LN2), x); /* the scale is then 0 */
    vec exponent = vec_fma(x, vec_splat((real)M_LOG2E), vec_splat(rounder));
    vec minus_n = rounder - exponent;
    *scale = (vec)((uvec)exponent << FRACTION_BITS);
#if REAL_BYTES == 4 && VEC_HAS_FMA
    /* A minimax fit to 2^r, with a relative error under 1e-7. */
    static const real terms[] = {
        1, 0x1.62e42ap-1F, 0x1.ebf9c2p-3F, 0x1.c6b6dap-5F, 0x1.3ce8b2p-7F, 0x1.5bd97ap-10F};
    return VEC_POLYNOMIAL(vec_fma(x, vec_splat((real)M_LOG2E), minus_n), terms);
#else
    return vec_exp_near_zero(
        vec_fma(minus_n, vec_splat(LN2_LOW), vec_fma(minus_n, vec_splat(LN2_HIGH), x)));
#endif
}

VEC_INLINE void sum_powers_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    vec scale, power = lifted_power(take_shifted(line, at, given), &scale);
    fetch_ahead(line, line->x, at);
    *sum = vec_fma(power, scale, *sum);
}
DEFINE_PASS(sum_powers, UNBOUNDED + 1, FOLD_SUM, 1, 2)

enum { PEAK, SUM };

static void measure_chunk(const cti_line *row, int64_t begin, int64_t end, const vec *unused,
                          real *tally) {
    vec given[GIVEN_COUNT];
    find_peak_chunk(row, begin, end, unused, &tally[PEAK]);
    shift_by(vec_splat(tally[PEAK]), given);
    sum_powers_chunk(row, begin, end, given, &tally[SUM]);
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

/* Sets the greatest value and its shift, and returns the sum of the powers below it. That is at
 * least 1, except that a line of -inf has 0. */
VEC_INLINE vec measure(const cti_line *line, line_form form, vec *peak, vec *given) {
    vec sum;
    if (form == LONG_ROW)
        measure_long_row(line, peak, &sum);
    else
        find_peak(line, form, NULL, peak);
    shift_by(*peak, given);
    if (form != LONG_ROW)
        sum_powers(line, form, given, &sum);
    return sum * (1 / LIFT);
}

/* peak + log(sum) in double, for the float32 build. It reads whole vectors of floats. */
#define add_logs CTI_PER_ISA(cti_add_logs)
void add_logs(float *totals, const float *peaks, const float *sums, int count);

#if REAL_BYTES == 8
void add_logs(float *totals, const float *peaks, const float *sums, int count) {
    typedef float narrow __attribute__((vector_size(VEC_BYTES / 2)));
    for (int done = 0; done < count; done += VEC_LANES) {
        narrow peak, sum;
        memcpy(&peak, peaks + done, sizeof peak);
        memcpy(&sum, sums + done, sizeof sum);
        vec total = __builtin_convertvector(peak, vec) + vec_log(__builtin_convertvector(sum, vec));
        peak = __builtin_convertvector(total, narrow);
        memcpy(totals + done, &peak, sizeof peak);
    }
}
#endif

VEC_INLINE void logsumexp(const cti_line *line, line_form form) {
    vec given[GIVEN_COUNT], peak, sum = measure(line, form, &peak, given);
#if REAL_BYTES == 8
    put_reduced(line, peak + vec_log(sum));
#else
    real peaks[VEC_LANES], sums[VEC_LANES];
    vec_store(peaks, peak);
    vec_store(sums, sum);
    add_logs(line->lines == VEC_LANES ? line->reduced : sums, peaks, sums, line->lines);
    if (line->lines < VEC_LANES)
        put_reduced(line, vec_load(sums));
#endif
}
DEFINE_LINE_OP(logsumexp, sizeof(real), 0.3)

VEC_INLINE void write_powers_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    vec scale, power = lifted_power(take_shifted(line, at, given), &scale);
    power *= scale;
    fetch_ahead(line, line->x, at);
    fetch_ahead(line, line->out, at);
    put(line->out, at, power);
    *sum += power;
}
DEFINE_PASS(write_powers, UNBOUNDED + 1, FOLD_SUM, 1, 2)

VEC_INLINE void scale_powers_step(const cti_line *line, cursor at, const vec *factor, vec *tally) {
    (void)tally;
    put(line->out, at, take(line->out, at) * *factor);
}
DEFINE_PASS(scale_powers, 1, NO_TALLIES)

VEC_INLINE void softmax(const cti_line *line, line_form form) {
    vec given[GIVEN_COUNT], peak, sum;
    find_peak(line, form, NULL, &peak);
    shift_by(peak, given);
    write_powers(line, form, given, &sum);
    vec factor = 1 / vec_max(vec_splat(LIFT), sum);
    scale_powers(line, form, &factor, NULL);
}
DEFINE_LINE_OP(softmax, 0, 0.4)

VEC_INLINE void write_logs_step(const cti_line *line, cursor at, const vec *given, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->out, at);
    put(line->out, at, take_shifted(line, at, given) - given[LOG_SUM]);
}
DEFINE_PASS(write_logs, GIVEN_COUNT, NO_TALLIES)

VEC_INLINE void log_softmax(const cti_line *line, line_form form) {
    vec given[GIVEN_COUNT], peak, sum = measure(line, form, &peak, given);
    given[LOG_SUM] = vec_log(vec_max(vec_splat(1), sum));
    write_logs(line, form, given, NULL);
}
DEFINE_LINE_OP(log_softmax, 0, 0.4)

VEC_INLINE void sum_products_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    (void)given;
    *sum = vec_fma(take(line->x, at), take(line->y, at), *sum);
}
DEFINE_PASS(sum_products, 0, FOLD_SUM, 1, 4)

VEC_INLINE void softmax_grad_step(const cti_line *line, cursor at, const vec *sum, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->x, at);
    fetch_ahead(line, line->y, at);
    put(line->out, at, take(line->y, at) * (take(line->x, at) - *sum));
}
DEFINE_PASS(softmax_grad, 1, NO_TALLIES)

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
DEFINE_PASS(sum_grads, 0, FOLD_SUM, 1, 4)

VEC_INLINE void log_softmax_grad_step(const cti_line *line, cursor at, const vec *sum, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->x, at);
    put(line->out, at, vec_fma(vec_exp(take(line->y, at)), -*sum, take(line->x, at)));
}
DEFINE_PASS(log_softmax_grad, 1, NO_TALLIES)

VEC_INLINE void log_softmax_backward(const cti_line *line, line_form form) {
    vec sum;
    sum_grads(line, form, NULL, &sum);
    log_softmax_grad(line, form, &sum, NULL);
}
DEFINE_LINE_OP(log_softmax_backward, 0, 0.4)
