/* Error functions, smooth activations and their slopes, on vectors.
 *
 * Values are within 4 ULPs, far into the tails too. A slope crosses zero, so it is within 4 ULPs of
 * 1 there, and within 8 of its own value in the tail. A lane's result depends on that lane alone.
 *
 * SiLU and both GELUs are x F(x), for a symmetric distribution function F. So each needs only its
 * negative side: f(x) = f(-|x|) + max(x, 0), and f'(x) = 1 - f'(-x). */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_ACTIVATION_H
#define COTAN_BACKEND_CPU_SIMD_VEC_ACTIVATION_H

#include "backend/cpu/simd/vec_math.h"

#define NORMAL_DENSITY_AT_ZERO ((real)(M_2_SQRTPI * M_SQRT1_2 / 2))

/* |x|, or a `limit` past which the function has vanished. Keeps NaN. */
VEC_INLINE vec vec_size_up_to(vec x, real limit) {
    return vec_min(vec_splat(limit), vec_abs(x));
}

/* f(x), from `dip` = -f(-|x|). */
VEC_INLINE vec vec_unfold_value(vec x, vec dip) {
    return vec_max(vec_splat(-(real)0), x) - dip;
}

/* f'(x), from f'(-|x|). */
VEC_INLINE vec vec_unfold_slope(vec x, vec slope) {
    return vec_select(x > 0, 1 - slope, slope);
}

/* A power of e, as `fraction` times a power of two. Factors go in before vec_scale applies that, so
 * that a product is accurate even where the power alone would be subnormal. */
typedef struct vec_unscaled {
    vec fraction, exponent;
} vec_unscaled;

/* e^(a b + small), as if the product were exact. */
VEC_INLINE vec_unscaled vec_exp_of_product(vec a, vec b, vec small) {
    vec exponent = vec_fma(a * b, vec_splat((real)M_LOG2E), vec_splat(EXPONENT_ROUNDER));
    vec n = exponent - EXPONENT_ROUNDER;
    vec r = vec_fused(a, b, n * -LN2_HIGH) + vec_fma(n, vec_splat(-LN2_LOW), small);
    return (vec_unscaled){vec_exp_near_zero(r), exponent};
}

VEC_INLINE vec vec_times_unscaled(vec factor, vec_unscaled power) {
    return vec_scale(factor * power.fraction, power.exponent);
}

/* ---- The logistic function ---- */

VEC_INLINE vec vec_sigmoid(vec x) {
    vec power = vec_exp_nonpositive(-vec_abs(x));
    return vec_select(x < 0, power, vec_splat(1)) / (1 + power);
}

/* a / (1 + e^z), where `power` is e^-z. */
VEC_INLINE vec vec_logistic_dip(vec a, vec_unscaled power) {
    vec denominator = 1 + vec_scale(power.fraction, power.exponent);
    return vec_times_unscaled(a / denominator, power);
}

/* The slope of that dip's function, where `growth` is a times the slope of z. */
VEC_INLINE vec vec_logistic_slope(vec growth, vec_unscaled power) {
    vec share = 1 / (1 + vec_scale(power.fraction, power.exponent));
    return vec_times_unscaled(share * vec_fma(-growth, share, vec_splat(1)), power);
}

#define SILU_LIMIT BY_PRECISION(112, 760)

VEC_INLINE vec_unscaled vec_silu_power(vec a) {
    vec exponent, r = vec_exp_reduce(-a, &exponent);
    return (vec_unscaled){vec_exp_near_zero(r), exponent};
}

VEC_INLINE vec vec_silu(vec x) {
    vec a = vec_size_up_to(x, SILU_LIMIT);
    return vec_unfold_value(x, vec_logistic_dip(a, vec_silu_power(a)));
}

VEC_INLINE vec vec_silu_slope(vec x) {
    vec a = vec_size_up_to(x, SILU_LIMIT);
    return vec_unfold_slope(x, vec_logistic_slope(a, vec_silu_power(a)));
}

/* GELU's tanh form is x sigmoid(z), with z = sqrt(8 / pi) (x + 0.044715 x^3). The linear term's
 * high part is short, so that subtracting a sum from it is exact. */
#define GELU_LINEAR_HIGH BY_PRECISION(0x1.9884p+0F, 0x1.9884533d44p+0)
#define GELU_LINEAR_LOW BY_PRECISION(0x1.4cf50ep-18F, -0x1.35ee5e069876p-41)
#define GELU_CUBIC_HIGH BY_PRECISION(0x1.2444f2p-4F, 0x1.2444f2a4d8b4bp-4)
#define GELU_CUBIC_LOW BY_PRECISION(0x1.49b16ap-29F, -0x1.6c843a29d1c7p-61)
#define GELU_TANH_LIMIT BY_PRECISION(11.5F, 22.0)

/* e^-z. An error in z is that much relative error here, so z / a is held in two parts. */
VEC_INLINE vec_unscaled vec_gelu_tanh_power(vec a) {
    vec cubic = vec_splat(GELU_CUBIC_HIGH), square = a * a;
    vec high = vec_fma(square, cubic, vec_splat(GELU_LINEAR_HIGH));
    vec low = vec_fma(square, vec_splat(GELU_CUBIC_LOW), vec_splat(GELU_LINEAR_LOW));
    low = vec_fma(vec_fused(a, a, -square), cubic, low) +
          vec_fused(square, cubic, GELU_LINEAR_HIGH - high);
    return vec_exp_of_product(-a, high, -a * low);
}

VEC_INLINE vec vec_gelu_tanh(vec x) {
    vec a = vec_size_up_to(x, GELU_TANH_LIMIT);
    return vec_unfold_value(x, vec_logistic_dip(a, vec_gelu_tanh_power(a)));
}

VEC_INLINE vec vec_gelu_tanh_slope(vec x) {
    vec a = vec_size_up_to(x, GELU_TANH_LIMIT);
    vec growth = a * vec_fma(a * a, vec_splat(3 * GELU_CUBIC_HIGH),
                             vec_splat(GELU_LINEAR_HIGH + GELU_LINEAR_LOW));
    return vec_unfold_slope(x, vec_logistic_slope(growth, vec_gelu_tanh_power(a)));
}

/* ---- The normal distribution ----
 *
 * A tail is a bell curve, times a factor that falls off like 1 / a. That factor times a + shift is
 * smooth in the ratio a / (a + shift), and is fitted as a polynomial about a ratio of 1/2. */

#define ERFC_SHIFT BY_PRECISION(2.0F, 2.5)
#define GELU_SHIFT BY_PRECISION(2.5F, 3.5)
#define GELU_LIMIT BY_PRECISION(15, 40)

/* erfc(|x|) */
VEC_INLINE vec vec_erfc_of_size(vec x) {
    static const real terms[] = {
#if REAL_BYTES == 4
        0x1.058672p+0F,
        -0x1.5fd39p+0F,
        0x1.1e2dcp+0F,
        -0x1.2a7a4ep-2F,
        -0x1.604bp-2F,
        0x1.a5936cp-3F,
        0x1.8ea572p-3F,
        -0x1.7b2d0ep-4F,
        -0x1.14792ap-3F,
        -0x1.8c9abap-6F,
#else
        0x1.0dd50785280a5p+0,
        -0x1.9bfb53c4039d8p+0,
        0x1.d0cedcb8c8fc8p+0,
        -0x1.5eb8eba1dfc01p+0,
        0x1.d0acf6920767ap-2,
        0x1.1305f565438e9p-2,
        -0x1.3bcdce3e93b07p-2,
        -0x1.cc8b11d5aeb02p-5,
        0x1.7069f5c411f0fp-3,
        0x1.e91ee8b1335e7p-6,
        -0x1.d84cc52cc8933p-4,
        -0x1.47b0198c11efap-5,
        0x1.321b50ad14443p-4,
        0x1.c520cc198511ap-5,
        -0x1.396f4eb4d55fep-5,
        -0x1.06a691c0eeca8p-4,
        0x1.705a12f861301p-17,
        0x1.d6c2f4a21a982p-5,
        0x1.15c46e8d9c6d6p-5,
        -0x1.01fd14a26193cp-5,
        -0x1.7f41d73ff053p-5,
        -0x1.b442d59275733p-10,
        0x1.bfe7b6f379b19p-6,
        0x1.b7b428f31ca1p-7,
#endif
    };
    vec a = vec_size_up_to(x, BY_PRECISION(10.5F, 28.0)), shifted = a + ERFC_SHIFT;
    return vec_times_unscaled(VEC_POLYNOMIAL(a / shifted - (real)0.5, terms) / shifted,
                              vec_exp_of_product(a, -a, vec_splat(-(real)0)));
}

VEC_INLINE vec vec_erfc(vec x) {
    vec tail = vec_erfc_of_size(x);
    return vec_select(x < 0, 2 - tail, tail);
}

VEC_INLINE vec vec_erf(vec x) {
    static const real terms[] = {
#if REAL_BYTES == 4
        0x1.06eba8p-3F,
        -0x1.81273ep-2F,
        0x1.ce2d2p-4F,
        -0x1.b7fbb4p-6F,
        0x1.5419f4p-8F,
        -0x1.a485ecp-11F,
        0x1.4ae4d2p-14F,
#else
        0x1.06eba8214db68p-3,
        -0x1.812746b0379c2p-2,
        0x1.ce2f21a041014p-4,
        -0x1.b82ce31206203p-6,
        0x1.565bccfa995a1p-8,
        -0x1.c02db072d16dcp-11,
        0x1.f9a2bf717593ap-14,
        -0x1.f4ca947c78de2p-17,
        0x1.b9827a4db035dp-20,
        -0x1.5c16dfd0ee631p-23,
        0x1.d7848677431e7p-27,
        -0x1.acdfeaec8d9fp-31,
#endif
    };
    vec a = vec_size_up_to(x, 7), near_zero = vec_fma(VEC_POLYNOMIAL(a * a, terms), a, a);
    return vec_copysign(vec_select(a < 1, near_zero, 1 - vec_erfc_of_size(a)), x);
}

/* e^(-a^2 / 2) */
VEC_INLINE vec_unscaled vec_bell(vec a) {
    return vec_exp_of_product(a, a * (real)-0.5, vec_splat(-(real)0));
}

/* The upper tail at a, over the bell curve, times a + GELU_SHIFT. */
VEC_INLINE vec vec_scaled_tail(vec ratio) {
    static const real terms[] = {
#if REAL_BYTES == 4
        0x1.69cee6p-1F,
        -0x1.bc19c2p-1F,
        0x1.0e4f8ap-1F,
        0x1.2ea4cap-4F,
        -0x1.0c8c1cp-2F,
        -0x1.a41468p-5F,
        0x1.4c5f74p-3F,
        0x1.6a4b42p-4F,
        -0x1.51663ap-4F,
        -0x1.5a142cp-4F,
#else
        0x1.7d241a953a614p-1,
        -0x1.2191517fa27b8p+0,
        0x1.42fec3680acabp+0,
        -0x1.db5837f7f5554p-1,
        0x1.1d35bdee16a2ep-2,
        0x1.a86cec766c6d8p-3,
        -0x1.a200796a5bf7ep-3,
        -0x1.d2a1410f957b7p-5,
        0x1.f3cfaacfdcdfcp-4,
        0x1.192861ff08ffp-5,
        -0x1.3d066b7bd2bd7p-4,
        -0x1.3b39a74cf14ep-5,
        0x1.821940ae6a6b3p-5,
        0x1.7b4a76267376ap-5,
        -0x1.38b8bef8ee5b7p-6,
        -0x1.8d0986e54e1eap-5,
        -0x1.33dd1a319dbf8p-7,
        0x1.3bf9b3c411b3ep-5,
        0x1.0a90f43e07412p-5,
        -0x1.018e0f58308d7p-6,
        -0x1.39773c9b219eep-5,
        -0x1.0f21f8fc43f61p-7,
        0x1.5477a5a4e60bap-6,
        0x1.a070f67772797p-7,
#endif
    };
    return VEC_POLYNOMIAL(ratio - (real)0.5, terms);
}

VEC_INLINE vec vec_gelu(vec x) {
    vec a = vec_size_up_to(x, GELU_LIMIT), ratio = a / (a + GELU_SHIFT);
    return vec_unfold_value(x, vec_times_unscaled(ratio * vec_scaled_tail(ratio), vec_bell(a)));
}

VEC_INLINE vec vec_gelu_slope(vec x) {
    vec a = vec_size_up_to(x, GELU_LIMIT), inverse = 1 / (a + GELU_SHIFT);
    vec factor = vec_fma(vec_scaled_tail(a * inverse), inverse, a * -NORMAL_DENSITY_AT_ZERO);
    return vec_unfold_slope(x, vec_times_unscaled(factor, vec_bell(a)));
}

#endif
