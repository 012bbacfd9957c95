/* The headers of this folder are both C and device code, so that the CPU and GPUs share one text.
 * They keep to gpu/kernels/prelude.cl, and this makes up for what either side lacks. */
#ifndef COTAN_BACKEND_SCALAR_PORTABLE_H
#define COTAN_BACKEND_SCALAR_PORTABLE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

#ifndef FUNCTION
#define FUNCTION static
#define TABLE static const

/* lgamma, without its write to a global. */
static inline double log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}
#else
#define log_gamma lgamma
#endif

#if defined(__CUDACC__) && !defined(M_PI)
#define M_PI 3.141592653589793
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#define M_2_SQRTPI 1.1283791670955126
#define DBL_EPSILON 2.220446049250313e-16
#define DBL_MIN 2.2250738585072014e-308
#endif

#endif
