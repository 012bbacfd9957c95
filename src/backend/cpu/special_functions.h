/* The special functions that the C library lacks, on doubles. */
#ifndef COTAN_BACKEND_CPU_SPECIAL_FUNCTIONS_H
#define COTAN_BACKEND_CPU_SPECIAL_FUNCTIONS_H

#include "backend/cpu/primitives.h"

double cti_log_gamma(double x); /* lgamma, without its write to a global */
double cti_polygamma(double x, double order);
double cti_hurwitz_zeta(double s, double q);

/* The regularized incomplete gamma functions, which add up to 1. */
double cti_lower_gamma(double a, double x);
double cti_upper_gamma(double a, double x);

double cti_erfcx(double x);
double cti_erfinv(double y);
double cti_ndtri(double p);
double cti_log_ndtr(double x);

/* The modified Bessel function of the first kind, of a whole order; and that times exp(-|x|). */
double cti_bessel_i(double x, double order);
double cti_scaled_bessel_i(double x, double order);

/* Vector forms for float32. */
typedef struct cti_float32_specials {
    cti_map_fn *erfinv;
} cti_float32_specials;

CTI_DECLARE_PER_ISA(cti_float32_specials, cti_float32_special_maps);

#endif
