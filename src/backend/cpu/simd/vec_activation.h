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

/* ---- The normal distribution ---- */

#define GELU_LIMIT BY_PRECISION(15, 40)

VEC_INLINE vec_unscaled vec_bell(vec a) {
    return vec_exp_of_product(a, a * (real)-0.5, vec_splat(-(real)0));
}

#if REAL_BYTES == 4

VEC_INLINE vec vec_erfc_of_size(vec x) {
    /* (a + 1.5) erfc(a) e^(a^2), in a / (a + 1.5) */
    static const real terms[] = {0x1.8p+0F,       -0x1.09f20cp+0F, -0x1.9f83ecp-3F, 0x1.a09bc8p-3F,
                                 0x1.092826p-3F,  0x1.67afacp-3F,  -0x1.f146bep-2F, 0x1.9f9548p-1F,
                                 -0x1.01678cp+0F, 0x1.3c73b2p-1F,  -0x1.213c6ap-3F};
    vec a = vec_size_up_to(x, 10.5F), shifted = a + 1.5F;
    return vec_times_unscaled(VEC_POLYNOMIAL(a / shifted, terms) / shifted,
                              vec_exp_of_product(a, -a, vec_splat(-0.0F)));
}

VEC_INLINE vec vec_erfc(vec x) {
    vec tail = vec_erfc_of_size(x);
    return vec_select(x < 0, 2 - tail, tail);
}

VEC_INLINE vec vec_erf(vec x) {
    static const real terms[] = {0x1.06eba8p-3F, -0x1.81273ep-2F,  0x1.ce2d2p-4F,  -0x1.b7fbb4p-6F,
                                 0x1.5419f4p-8F, -0x1.a485ecp-11F, 0x1.4ae4d2p-14F};
    vec a = vec_size_up_to(x, 4), near_zero = vec_fma(VEC_POLYNOMIAL(a * a, terms), a, a);
    return vec_copysign(vec_select(a < 1, near_zero, 1 - vec_erfc_of_size(a)), x);
}

/* (a + 2.5) times the upper tail at a, times e^(a^2 / 2), where `ratio` is a / (a + 2.5). */
VEC_INLINE vec vec_scaled_tail(vec ratio) {
    static const real terms[] = {0x1.4p+0F,      -0x1.3e4ef4p+0F, 0x1.5b5cfp-3F,  0x1.2accb8p-2F,
                                 0x1.cf63bp-5F,  -0x1.36e322p-3F, 0x1.23cd9ap-3F, -0x1.4697f4p-2F,
                                 0x1.223a92p-2F, -0x1.4b013ap-4F};
    return VEC_POLYNOMIAL(ratio, terms);
}

VEC_INLINE vec vec_gelu(vec x) {
    vec a = vec_size_up_to(x, GELU_LIMIT), ratio = a / (a + 2.5F);
    return vec_unfold_value(x, vec_times_unscaled(ratio * vec_scaled_tail(ratio), vec_bell(a)));
}

VEC_INLINE vec vec_gelu_slope(vec x) {
    vec a = vec_size_up_to(x, GELU_LIMIT), inverse = 1 / (a + 2.5F);
    vec factor = vec_fma(vec_scaled_tail(a * inverse), inverse, a * -NORMAL_DENSITY_AT_ZERO);
    return vec_unfold_slope(x, vec_times_unscaled(factor, vec_bell(a)));
}

#else

VEC_INLINE vec vec_each_lane(double (*function)(double), vec x) {
    double lanes[VEC_LANES];
    vec_store(lanes, x);
    for (int lane = 0; lane < VEC_LANES; lane++)
        lanes[lane] = function(lanes[lane]);
    return vec_load(lanes);
}

VEC_INLINE vec vec_erfc(vec x) {
    return vec_each_lane(erfc, x);
}

VEC_INLINE vec vec_erf(vec x) {
    return vec_each_lane(erf, x);
}

/* The upper tail at a. Far out, erfc magnifies the rounding of a / sqrt(2), so that is undone. */
VEC_INLINE vec vec_normal_tail(vec a) {
    vec scaled = a * M_SQRT1_2, tail = vec_erfc(scaled) / 2;
    vec lost = vec_fused(a, vec_splat(M_SQRT1_2), -scaled) + a * -0x1.bdd3413b26456p-55;
    return vec_fma(tail * -2, scaled * lost, tail);
}

VEC_INLINE vec vec_gelu(vec x) {
    vec a = vec_size_up_to(x, GELU_LIMIT);
    return vec_unfold_value(x, a * vec_normal_tail(a));
}

VEC_INLINE vec vec_gelu_slope(vec x) {
    vec a = vec_size_up_to(x, GELU_LIMIT);
    return vec_unfold_slope(x, vec_normal_tail(a) -
                                   vec_times_unscaled(a * NORMAL_DENSITY_AT_ZERO, vec_bell(a)));
}

#endif

#endif
