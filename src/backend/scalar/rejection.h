/* Poisson and gamma numbers. Before this comes `double next_uniform(word_stream *)`, in (0, 1). */
#ifndef COTAN_BACKEND_SCALAR_REJECTION_H
#define COTAN_BACKEND_SCALAR_REJECTION_H

#include "backend/scalar/portable.h"

enum { STREAM_BITS = 16 }; /* element i reads the blocks from i << STREAM_BITS on */

/* The logarithm of the Poisson probability of k, by Stirling's series where its terms cancel. */
FUNCTION double log_poisson(double k, double rate) {
    if (k < 30)
        return k * log(rate) - rate - log(tgamma(k + 1));
    double correction = (1.0 / 12 - (1.0 / 360 - 1 / (1260 * k * k)) / (k * k)) / k;
    return (k - rate) - k * log1p((k - rate) / rate) - 0.5 * log(2 * M_PI * k) - correction;
}

/* A small mean counts arrivals. A large one takes the transformed rejection of Hormann (1993). */
FUNCTION double poisson(word_stream *s, double rate) {
    if (rate < 10) {
        double limit = exp(-rate), product = next_uniform(s);
        int count = 0;
        for (; product > limit; count++)
            product *= next_uniform(s);
        return count;
    }
    double b = 0.931 + 2.53 * sqrt(rate), a = -0.059 + 0.02483 * b;
    double height = 1.1239 + 1.1328 / (b - 3.4), surely = 0.9277 - 3.6224 / (b - 2);
    for (;;) {
        double u = next_uniform(s) - 0.5, v = next_uniform(s), edge = 0.5 - fabs(u);
        double k = floor((2 * a / edge + b) * u + rate + 0.43);
        if (edge >= 0.07 && v <= surely)
            return k;
        if (k >= 0 && log(v * height / (a / (edge * edge) + b)) <= log_poisson(k, rate))
            return k;
    }
}

/* By Marsaglia and Tsang (2000). A shape under 1 shrinks a draw of the shape 1 higher. */
FUNCTION double gamma_draw(word_stream *s, double shape) {
    double shrink = shape < 1 ? pow(next_uniform(s), 1 / shape) : 1;
    double d = shape + (shape < 1) - 1.0 / 3, c = 1 / (3 * sqrt(d));
    for (;;) {
        double radius = sqrt(-2 * log(next_uniform(s))),
               z = radius * cos(2 * M_PI * next_uniform(s));
        double root = 1 + c * z, v = root * root * root;
        if (root > 0 && log(next_uniform(s)) < 0.5 * z * z + d * (1 - v + log(v)))
            return fmax(d * v * shrink, DBL_MIN);
    }
}

FUNCTION double digamma(double x) {
    double shift = 0;
    for (int i = 0; i < 16; i++)
        shift += 1 / (x + i);
    double y = x + 16, r = 1 / (y * y);
    return log(y) - 0.5 / y - r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r / 240))) - shift;
}

/* -(dP / dshape) / density, from the power series of the distribution function P. That cancels by
 * the factor 1 - P, which costs a draw few digits. A large shape takes the Cornish-Fisher series.
 */
FUNCTION double gamma_slope(double shape, double x) {
    double excess = x - shape;
    if (!(shape < 1e5))
        return 1 + excess / (2 * shape) - (excess * excess / shape - 1) / (6 * shape);
    double term = x / shape, gap = digamma(shape + 1) - log(x), sum = 0, size = 0;
    for (int n = 1; term > size * DBL_EPSILON; n++) {
        sum += term * gap;
        size += term;
        term *= x / (shape + n);
        gap += 1 / (shape + n);
    }
    return sum;
}

#endif
