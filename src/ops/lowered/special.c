/* The rarer elementwise functions, on float64 vectors. They follow backend/cpu/special_functions.c,
 * with every branch worked out and every series of a fixed length. */
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

/* B(2), B(4), ... */
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

enum { TERMS = CTI_COUNT(bernoulli), SHIFT = 12 /* from where those reach full precision */ };

static ct_tensor *flat_operand(const cti_lowering *call, int arg, ct_dtype dtype) {
    ct_tensor *x = ct_to(cti_computing(call->args[arg].tensor, call->result->dtype), dtype);
    return ct_flatten(ct_expand(x, call->result->rank, call->result->shape), 0, -1);
}

static ct_tensor *operand(const cti_lowering *call, int arg) {
    return flat_operand(call, arg, CT_FLOAT64);
}

static ct_tensor *below(ct_tensor *x, double bound) {
    return ct_lt(x, ct_scalar(bound));
}

static ct_tensor *equals(ct_tensor *x, double value) {
    return ct_eq(x, ct_scalar(value));
}

static ct_tensor *minus(double value, ct_tensor *x) {
    return ct_sub(ct_scalar(value), x);
}

static ct_tensor *is_whole(ct_tensor *x) {
    return ct_eq(x, ct_floor(x));
}

/* The sum of coefficients[k] * x^k. */
static ct_tensor *polynomial(ct_tensor *x, const double *coefficients, int count) {
    ct_tensor *sum = cti_weak_float(coefficients[count - 1]);
    for (int k = count - 2; k >= 0 && sum; k--) {
        cti_scope_enter();
        ct_tensor *next = cti_scope_leave(ct_addcmul(ct_scalar(coefficients[k]), sum, x));
        cti_unref(sum);
        sum = next;
    }
    return cti_scoped(sum);
}

/* ---- Elementary functions ---- */

static ct_tensor *or_log_of_twice(ct_tensor *x, ct_tensor *if_small) {
    return ct_where(below(x, 0x1p28), if_small, cti_plus(ct_log(x), M_LN2));
}

ct_tensor *cti_lower_asinh(cti_lowering *call) {
    ct_tensor *x = operand(call, 0), *size = ct_abs(x), *square = ct_square(x);
    ct_tensor *excess = ct_div(square, cti_plus(ct_sqrt(cti_plus(square, 1)), 1));
    return ct_copysign(or_log_of_twice(size, ct_log1p(ct_add(size, excess))), x);
}

ct_tensor *cti_lower_acosh(cti_lowering *call) {
    ct_tensor *x = operand(call, 0), *t = cti_plus(x, -1);
    return or_log_of_twice(x, ct_log1p(ct_addcmul(t, ct_sqrt(t), ct_sqrt(cti_plus(x, 1)))));
}

ct_tensor *cti_lower_hypot(cti_lowering *call) {
    ct_tensor *a = operand(call, 0), *b = operand(call, 1), *size = ct_fmax(ct_abs(a), ct_abs(b));
    ct_tensor *scale = cti_replaced(ct_full_like(size, 0x1p-600), below(size, 0x1p400), 1);
    scale = cti_replaced(scale, below(size, 0x1p-400), 0x1p600);
    ct_tensor *squares = ct_add(ct_square(ct_mul(a, scale)), ct_square(ct_mul(b, scale)));
    return ct_where(ct_isinf(size), size, ct_div(ct_sqrt(squares), scale));
}

/* Euclid's, for as many steps as neighbouring Fibonacci numbers of the widest operand take. */
ct_tensor *cti_lower_gcd(cti_lowering *call) {
    ct_tensor *operands[] = {flat_operand(call, 0, CT_INT64), flat_operand(call, 1, CT_INT64)};
    cti_scope_enter();
    ct_tensor *pair = cti_scope_leave(ct_stack(operands, 2, 0));
    size_t bytes = cti_itemsize(
        ct_promote_types(call->args[0].tensor->layout.dtype, call->args[1].tensor->layout.dtype));
    for (size_t step = 0; step < 12 * bytes + 2 && pair; step++) {
        cti_scope_enter();
        ct_tensor *a = ct_select(pair, 0, 0), *b = ct_select(pair, 0, 1), *is_done = cti_is_zero(b);
        ct_tensor *next[] = {ct_where(is_done, a, b), ct_fmod(a, ct_add(b, is_done))};
        cti_unref(pair);
        pair = cti_scope_leave(ct_stack(next, 2, 0));
    }
    return ct_abs(ct_select(cti_scoped(pair), 0, 0));
}

/* ---- The gamma family ---- */

/* [elements, SHIFT]: x, x + 1, ... */
static ct_tensor *first_terms(ct_tensor *x) {
    return ct_add(ct_unsqueeze(x, 1), cti_iota(SHIFT));
}

static ct_tensor *total(ct_tensor *terms) {
    return ct_sum(terms, &(int64_t){1}, 1, false);
}

/* The sum of B(2k) / 2k / x^(2k - 2), with each term also over 2k - 1 for Stirling's series. */
static ct_tensor *bernoulli_series(ct_tensor *x, bool is_stirlings) {
    double coefficients[TERMS];
    for (int k = 1; k <= TERMS; k++)
        coefficients[k - 1] = bernoulli[k - 1] / (2 * k) / (is_stirlings ? 2 * k - 1 : 1);
    return polynomial(ct_reciprocal(ct_square(x)), coefficients, TERMS);
}

/* pi times the distance to the nearest whole number. */
static ct_tensor *reduced_angle(ct_tensor *x) {
    return cti_times(ct_sub(x, ct_round(x)), M_PI);
}

ct_tensor *cti_lower_lgamma(cti_lowering *call) {
    ct_tensor *x = operand(call, 0), *is_left = below(x, -0.5);
    ct_tensor *near = ct_where(is_left, minus(1, x), x), *is_small = below(near, SHIFT);
    ct_tensor *far = ct_where(is_small, cti_plus(near, SHIFT), near);
    ct_tensor *value = ct_mul(cti_plus(far, -0.5), cti_plus(ct_log(far), -1));
    value =
        ct_add(value, cti_plus(ct_div(bernoulli_series(far, true), far), log(2 * M_PI) / 2 - 0.5));
    ct_tensor *rising = ct_log(ct_abs(ct_prod(first_terms(near), &(int64_t){1}, 1, false)));
    value = ct_where(is_small, ct_sub(value, rising), value);
    value = cti_replaced(value, ct_logical_or(equals(near, 1), equals(near, 2)), 0);
    ct_tensor *mirrored = minus(log(M_PI), ct_add(ct_log(ct_abs(ct_sin(reduced_angle(x)))), value));
    return cti_replaced(ct_where(is_left, mirrored, value), ct_logical_and(is_left, is_whole(x)),
                        INFINITY);
}

static ct_tensor *digamma(ct_tensor *x) {
    ct_tensor *is_left = below(x, 0), *near = ct_where(is_left, minus(1, x), x);
    ct_tensor *far = cti_plus(near, SHIFT);
    ct_tensor *tail = ct_div(cti_plus(ct_div(bernoulli_series(far, false), far), 0.5), far);
    ct_tensor *value = ct_sub(ct_sub(ct_log(far), tail), total(ct_reciprocal(first_terms(near))));
    ct_tensor *mirrored = ct_sub(value, ct_div(ct_scalar(M_PI), ct_tan(reduced_angle(x))));
    value = ct_where(is_left, cti_replaced(mirrored, is_whole(x), NAN), value);
    return ct_where(cti_is_zero(x), ct_neg(ct_reciprocal(x)), value);
}

static ct_tensor *zeta_of_positive(ct_tensor *s, ct_tensor *q) {
    cti_scope_enter();
    ct_tensor *start = cti_plus(q, SHIFT), *power = ct_pow(start, ct_neg(s));
    ct_tensor *sum = total(ct_pow(first_terms(q), ct_unsqueeze(ct_neg(s), 1)));
    ct_tensor *term = ct_div(ct_mul(power, s), cti_times(start, 2)), *tail = cti_times(power, 0.5);
    for (int k = 1; k <= TERMS; k++) {
        tail = ct_addcmul(tail, term, ct_scalar(bernoulli[k - 1]));
        ct_tensor *rise =
            ct_mul(ct_div(cti_plus(s, 2 * k - 1), start), ct_div(cti_plus(s, 2 * k), start));
        term = ct_mul(term, cti_times(rise, 1.0 / ((2 * k + 1) * (2 * k + 2))));
    }
    tail = ct_add(cti_replaced(tail, cti_is_zero(power), 0),
                  ct_div(ct_pow(start, minus(1, s)), cti_plus(s, -1)));
    return cti_scoped(cti_scope_leave(ct_add(sum, tail)));
}

static ct_tensor *zeta(ct_tensor *s, ct_tensor *q) {
    ct_tensor *is_left = ct_le(q, ct_scalar(0)), *fraction = ct_sub(q, ct_floor(q));
    ct_tensor *value = zeta_of_positive(s, ct_where(is_left, fraction, q));
    ct_tensor *left =
        ct_sub(zeta_of_positive(s, minus(1, fraction)), zeta_of_positive(s, minus(1, q)));
    left = ct_addcmul(value, left, ct_pow(ct_scalar(-1), s)); /* NaN unless s is whole */
    value = ct_where(is_left, cti_replaced(left, cti_is_zero(fraction), INFINITY), value);
    return cti_replaced(cti_replaced(value, below(s, 1), NAN), equals(s, 1), INFINITY);
}

ct_tensor *cti_lower_zeta(cti_lowering *call) {
    return zeta(operand(call, 0), operand(call, 1));
}

ct_tensor *cti_lower_polygamma(cti_lowering *call) {
    ct_tensor *x = operand(call, 0);
    int64_t order = call->args[1].integer;
    return order == 0 ? digamma(x)
                      : cti_times(zeta(ct_full_like(x, (double)order + 1), x),
                                  (order % 2 ? 1 : -1) * tgamma((double)order + 1));
}

/* ---- The error functions ---- */

ct_tensor *cti_lower_erfcx(cti_lowering *call) {
    /* exp would magnify the rounding of the square, and that of a float32 has none. */
    ct_tensor *x = operand(call, 0), *head = ct_to(ct_to(x, CT_FLOAT32), CT_FLOAT64);
    ct_tensor *rest = ct_mul(ct_sub(x, head), ct_add(x, head));
    ct_tensor *near = ct_mul(ct_mul(ct_exp(ct_square(head)), ct_exp(rest)), ct_erfc(x));
    double coefficients[9] = {M_2_SQRTPI / 2};
    for (int k = 1; k < CTI_COUNT(coefficients); k++)
        coefficients[k] = coefficients[k - 1] * (0.5 - k);
    ct_tensor *far = polynomial(ct_reciprocal(ct_square(x)), coefficients, CTI_COUNT(coefficients));
    return cti_replaced(ct_where(below(x, 25), near, ct_div(far, x)), below(x, -27), INFINITY);
}

/* The x with erf(x) = y, by Halley's method. `rest` is 1 - |y|, to more digits. */
static ct_tensor *invert_erf(ct_tensor *y, ct_tensor *rest) {
    ct_tensor *t = cti_times(y, 1 / M_2_SQRTPI);
    ct_tensor *near = ct_mul(t, polynomial(ct_square(t), (double[]){1, 1.0 / 3, 7.0 / 30}, 3));
    for (int step = 0; step < 2; step++) {
        ct_tensor *miss = ct_mul(ct_sub(ct_erf(near), y), ct_exp(ct_square(near)));
        near = ct_sub(near, ct_div(miss, ct_addcmul(ct_scalar(M_2_SQRTPI), near, miss)));
    }
    ct_tensor *target = ct_log(rest),
              *half_log = cti_times(ct_log1p(cti_times(target, -M_PI)), 0.5);
    ct_tensor *far = ct_sqrt(minus(0.11, ct_add(target, half_log)));
    for (int step = 0; step < 3; step++) {
        ct_tensor *scaled = ct_erfcx(far), *slope = ct_div(ct_scalar(M_2_SQRTPI), scaled);
        ct_tensor *miss = ct_div(ct_sub(ct_sub(ct_log(scaled), ct_square(far)), target), slope);
        far = ct_add(
            far, ct_div(miss, ct_addcmul(ct_scalar(1), miss, ct_sub(cti_times(slope, 0.5), far))));
    }
    far = cti_replaced(far, cti_is_zero(rest), INFINITY);
    return ct_copysign(ct_where(ct_gt(rest, ct_scalar(0.5)), near, far), y);
}

ct_tensor *cti_lower_erfinv(cti_lowering *call) {
    ct_tensor *y = operand(call, 0);
    return invert_erf(y, minus(1, ct_abs(y)));
}

ct_tensor *cti_lower_ndtri(cti_lowering *call) {
    ct_tensor *twice = cti_times(operand(call, 0), 2);
    return cti_times(invert_erf(cti_plus(twice, -1), ct_minimum(twice, minus(2, twice))), M_SQRT2);
}

ct_tensor *cti_lower_log_ndtr(cti_lowering *call) {
    ct_tensor *x = operand(call, 0), *t = cti_times(x, M_SQRT1_2);
    ct_tensor *left =
        ct_sub(ct_log(cti_times(ct_erfcx(ct_neg(t)), 0.5)), cti_times(ct_square(x), 0.5));
    return ct_where(below(x, -1), left, ct_log1p(cti_times(ct_erfc(t), -0.5)));
}

/* ---- Bessel functions ---- */

static ct_tensor *bessel(const cti_lowering *call, bool is_scaled) {
    ct_tensor *x = operand(call, 0), *size = ct_abs(x);
    double order = (double)call->args[1].integer, limit = 25 + order * order;
    /* The series is in (x / limit)^2, whose coefficients do not vanish. 480 do for order 25. */
    double rising[480] = {1};
    int count = (int)fmin(limit / 2 + 6 * sqrt(limit), CTI_COUNT(rising));
    for (int k = 1; k < count; k++)
        rising[k] = rising[k - 1] * (limit * limit / (4 * k * (k + order)));
    ct_tensor *near = polynomial(ct_square(ct_div(x, ct_scalar(limit))), rising, count);
    near =
        ct_mul(near, cti_times(ct_pow(cti_times(x, 0.5), ct_scalar(order)), 1 / tgamma(order + 1)));
    double coefficients[24] = {1 / sqrt(2 * M_PI)};
    for (int k = 1; k < CTI_COUNT(coefficients); k++)
        coefficients[k] = coefficients[k - 1] * ((k - 0.5) * (k - 0.5) - order * order) / (2 * k);
    ct_tensor *far = ct_div(polynomial(ct_reciprocal(size), coefficients, CTI_COUNT(coefficients)),
                            ct_sqrt(size));
    if (is_scaled) {
        near = ct_mul(near, ct_exp(ct_neg(size)));
    } else {
        ct_tensor *root = ct_exp(cti_times(size, 0.5));
        far = ct_where(ct_isinf(size), size, ct_mul(ct_mul(far, root), root));
    }
    return ct_where(ct_le(size, ct_scalar(limit)), near,
                    call->args[1].integer % 2 ? ct_mul(far, ct_sign(x)) : far);
}

ct_tensor *cti_lower_bessel_i(cti_lowering *call) {
    return bessel(call, false);
}

ct_tensor *cti_lower_scaled_bessel_i(cti_lowering *call) {
    return bessel(call, true);
}
