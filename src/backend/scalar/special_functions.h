/* The special functions that the C library lacks, on doubles. */
#ifndef COTAN_BACKEND_SCALAR_SPECIAL_FUNCTIONS_H
#define COTAN_BACKEND_SCALAR_SPECIAL_FUNCTIONS_H

#include "backend/scalar/portable.h"

enum { BERNOULLI_COUNT = 8 };

/* B(2), B(4), ... */
TABLE double bernoulli[BERNOULLI_COUNT] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                           5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

enum { ASYMPTOTIC_FROM = 12 }; /* where series in those numbers reach full precision */

FUNCTION bool is_odd(double whole) {
    return fabs(fmod(whole, 2.0)) == 1;
}

FUNCTION double digamma(double x) {
    if (x == 0)
        return copysign((double)INFINITY, -x);
    double result = 0;
    if (x < 0) {
        if (x == floor(x))
            return NAN;
        result = -M_PI / tan(M_PI * (x - rint(x)));
        x = 1 - x;
    }
    while (x < ASYMPTOTIC_FROM)
        result -= 1 / x++;
    double series = 0;
    for (int k = BERNOULLI_COUNT; k > 0; k--)
        series = (series + bernoulli[k - 1] / (2 * k)) / (x * x);
    return result + log(x) - 0.5 / x - series;
}

/* Some terms as they are, and the rest by the Euler-Maclaurin formula. */
FUNCTION double zeta_of_positive(double s, double q) {
    double sum = 0, start = q + ASYMPTOTIC_FROM, power = pow(start, -s);
    for (int k = ASYMPTOTIC_FROM - 1; k >= 0; k--)
        sum += pow(q + k, -s);
    double tail = pow(start, 1 - s) / (s - 1) + power / 2, term = power * s / (2 * start);
    for (int k = 1; k <= BERNOULLI_COUNT && power > 0; k++) {
        tail += bernoulli[k - 1] * term;
        term *= (s + 2 * k - 1) / start * (s + 2 * k) / start / ((2 * k + 1) * (2 * k + 2));
    }
    return sum + tail;
}

FUNCTION double hurwitz_zeta(double s, double q) {
    if (s <= 1)
        return s == 1 ? INFINITY : NAN;
    if (!(q <= 0))
        return zeta_of_positive(s, q);
    double fraction = q - floor(q);
    if (fraction == 0)
        return INFINITY;
    if (s != floor(s))
        return NAN;
    /* The terms left of 0, mirrored, are a stretch of another such sum. */
    double left = zeta_of_positive(s, 1 - fraction) - zeta_of_positive(s, 1 - q);
    return zeta_of_positive(s, fraction) + (is_odd(s) ? -left : left);
}

FUNCTION double polygamma(double x, double order) {
    if (order == 0)
        return digamma(x);
    return (is_odd(order) ? 1 : -1) * tgamma(order + 1) * hurwitz_zeta(order + 1, x);
}

FUNCTION double lower_gamma_series(double a, double x) {
    double term = 1 / a, sum = term;
    for (int k = 1; term > sum * DBL_EPSILON / 4; k++) {
        term *= x / (a + k);
        sum += term;
    }
    return sum;
}

/* Legendre's continued fraction, summed as the differences of its convergents. */
FUNCTION double upper_gamma_fraction(double a, double x) {
    double ratio = 1 / (x + 1 - a), term = ratio, sum = term;
    for (int k = 1; fabs(term) > sum * DBL_EPSILON / 4; k++) {
        double shrink = k * (k - a) * ratio;
        ratio = 1 / (x + 1 - a + 2 * k - shrink);
        term *= shrink * ratio;
        sum += term;
    }
    return sum;
}

FUNCTION double incomplete_gamma(double a, double x, bool upper) {
    bool is_full = a == 0 || isinf(x), is_empty = x == 0 || isinf(a);
    if (!(a >= 0 && x >= 0) || (is_full && is_empty))
        return NAN;
    if (is_full || is_empty)
        return is_full != upper;
    if (a > 1e7) { /* Wilson and Hilferty's normal limit is closer than the sums would get. */
        double z = (expm1(log1p((x - a) / a) / 3) + 1 / (9 * a)) * 3 * sqrt(a);
        return erfc((upper ? z : -z) * M_SQRT1_2) / 2;
    }
    bool takes_series = x < a + 1;
    double part = exp(a * log(x) - x - log_gamma(a)) *
                  (takes_series ? lower_gamma_series(a, x) : upper_gamma_fraction(a, x));
    return takes_series == upper ? 1 - part : part;
}

/* The regularized incomplete gamma functions, which add up to 1. */
FUNCTION double lower_gamma(double a, double x) {
    return incomplete_gamma(a, x, false);
}

FUNCTION double upper_gamma(double a, double x) {
    return incomplete_gamma(a, x, true);
}

FUNCTION double scaled_erfc(double x) {
    if (x < -27)
        return INFINITY;
    if (x < 25) { /* exp would magnify the rounding of the square, so that is put back */
        double square = x * x;
        return exp(square) * (1 + fma(x, x, -square)) * erfc(x);
    }
    double series = 1;
    for (int k = 8; k > 0; k--)
        series = 1 - series * (k - 0.5) / (x * x);
    return series * (M_2_SQRTPI / 2) / x;
}

/* The x with erf(x) = y. `rest` is 1 - |y|, which the caller knows to more digits. */
FUNCTION double invert_erf(double y, double rest) {
    if (!(rest > 0))
        return rest == 0 ? copysign((double)INFINITY, y) : NAN;
    if (rest > 0.5) { /* Halley's method, from the start of the Maclaurin series */
        double t = y / M_2_SQRTPI, x = t * (1 + t * t * (1.0 / 3 + t * t * 7 / 30));
        for (int step = 0; step < 2; step++) {
            double miss = (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
            x -= miss / (1 + x * miss);
        }
        return x;
    }
    /* Halley's method on log(erfc(x)), which is close to a parabola. */
    double target = log(rest), x = sqrt(-target - log1p(-M_PI * target) / 2 + 0.11);
    for (int step = 0; step < 3; step++) {
        double slope = M_2_SQRTPI / scaled_erfc(x);
        double miss = (log(M_2_SQRTPI / slope) - x * x - target) / slope;
        x += miss / (1 + miss * (slope / 2 - x));
        if (fabs(miss) < 1e-6)
            break;
    }
    return copysign(x, y);
}

FUNCTION double inverse_erf(double y) {
    return invert_erf(y, 1 - fabs(y));
}

FUNCTION double ndtri(double p) {
    return M_SQRT2 * invert_erf(2 * p - 1, 2 * (p < 0.5 ? p : 1 - p));
}

FUNCTION double log_ndtr(double x) {
    double t = x * M_SQRT1_2;
    return x < -1 ? log(scaled_erfc(-t) / 2) - x * x / 2 : log1p(-erfc(t) / 2);
}

FUNCTION bool is_bessel_asymptotic(double x, double order) {
    return fabs(x) > 25 + order * order;
}

FUNCTION double bessel_i_series(double x, double order) {
    double term = pow(x / 2, order) / tgamma(order + 1), sum = term;
    for (int k = 1; fabs(term) > fabs(sum) * DBL_EPSILON / 4; k++) {
        term *= x * x / (4 * k * (k + order));
        sum += term;
    }
    return sum;
}

FUNCTION double scaled_bessel_i(double x, double order) {
    if (!is_bessel_asymptotic(x, order))
        return bessel_i_series(x, order) * exp(-fabs(x));
    double term = 1, sum = 1;
    for (int k = 1; fabs(term) > DBL_EPSILON / 4; k++) {
        term *= ((k - 0.5) * (k - 0.5) - order * order) / (2 * k * fabs(x));
        sum += term;
    }
    return (x < 0 && is_odd(order) ? -sum : sum) / sqrt(2 * M_PI) / sqrt(fabs(x));
}

/* The modified Bessel function of the first kind, of a whole order. */
FUNCTION double bessel_i(double x, double order) {
    if (!is_bessel_asymptotic(x, order))
        return bessel_i_series(x, order);
    if (isinf(x))
        return is_odd(order) ? x : INFINITY;
    double root = exp(fabs(x) / 2); /* its square may overflow where the result does not */
    return scaled_bessel_i(x, order) * root * root;
}

#endif
