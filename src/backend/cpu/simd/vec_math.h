/* Exponentials and logarithms of vectors.
 *
 * exp and log are within 2 ULPs and the rest within 4, with or without fused multiply-adds,
 * subnormals included. A lane's result depends on that lane alone. The polynomials are minimax fits
 * to the relative error, with the constant term first. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_MATH_H
#define COTAN_BACKEND_CPU_SIMD_VEC_MATH_H

#include "backend/cpu/simd/vec.h"

#define FRACTION_BITS BY_PRECISION(23, 52)
#define EXPONENT_BIAS BY_PRECISION(127, 1023)
/* From here up, every real is a whole number. */
#define FIRST_COARSE_REAL BY_PRECISION(0x1p23F, 0x1p52)
#define LEAST_NORMAL_REAL BY_PRECISION(0x1p-126F, 0x1p-1022)
/* The high part is short enough for its product with any exponent to be exact. The low part is
 * positive too, so that an infinite exponent gives no NaN. */
#define LN2_HIGH BY_PRECISION(0x1.62e4p-1F, 0x1.62e42fefa2p-1)
#define LN2_LOW BY_PRECISION(0x1.7f7d1cp-20F, 0x1.9ef35793c7673p-41)
/* Adding this rounds to a whole number n, and leaves n plus twice the bias in the low bits. */
#define EXPONENT_ROUNDER (FIRST_COARSE_REAL * 3 / 2 + 2 * EXPONENT_BIAS)

VEC_INLINE vec vec_horner(vec x, const real *terms, int count) {
    int next = count - 2;
    vec sum = vec_splat(terms[count - 1]);
    if (count > 16 && count % 2 == 0) {
        /* One long chain would wait on itself, so the odd and even high terms go side by side. */
        vec square = x * x, even = vec_splat(terms[next--]);
        VEC_UNROLL for (; next > 4; next -= 2) {
            sum = vec_fma(sum, square, vec_splat(terms[next]));
            even = vec_fma(even, square, vec_splat(terms[next - 1]));
        }
        sum = vec_fma(sum, x, even);
    }
    VEC_UNROLL for (; next >= 0; next--) {
        sum = vec_fma(sum, x, vec_splat(terms[next]));
    }
    return sum;
}

#define VEC_POLYNOMIAL(x, terms) vec_horner(x, terms, (int)(sizeof(terms) / sizeof(real)))

/* Keeps NaN. */
VEC_INLINE vec vec_clamp(vec x, real low, real high) {
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

/* a * b + c without the rounding of the product, for a c that cancels much of it. */
VEC_INLINE vec vec_fused(vec a, vec b, vec c) {
#if VEC_HAS_FMA
    return vec_fma(a, b, c);
#else
    real_unsigned high_half = ~(real_unsigned)0 << (FRACTION_BITS / 2 + 1);
    vec a_high = (vec)((uvec)a & high_half), b_high = (vec)((uvec)b & high_half);
    return (a_high * b_high + c) + (a_high * (b - b_high) + (a - a_high) * b);
#endif
}

/* ---- Rounding ---- */

#if VEC_BYTES == 64
#define VEC_ROUND(x, mode) X86_REAL(_mm512_roundscale)(x, (mode) | _MM_FROUND_NO_EXC)
#elif VEC_BYTES == 32
#define VEC_ROUND(x, mode) X86_REAL(_mm256_round)(x, (mode) | _MM_FROUND_NO_EXC)
#endif

/* Ties go to even. */
VEC_INLINE vec vec_round(vec x) {
#ifdef VEC_ROUND
    return VEC_ROUND(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(CTI_BUILD_NEON)
    return NEON_REAL(vrndn)(x);
#else
    vec size = vec_abs(x), rounded = (size + FIRST_COARSE_REAL) - FIRST_COARSE_REAL;
    return vec_select(size < FIRST_COARSE_REAL, vec_copysign(rounded, x), x);
#endif
}

VEC_INLINE vec vec_floor(vec x) {
#ifdef VEC_ROUND
    return VEC_ROUND(x, _MM_FROUND_TO_NEG_INF);
#elif defined(CTI_BUILD_NEON)
    return NEON_REAL(vrndm)(x);
#else
    vec rounded = vec_round(x);
    return rounded - (vec)((rounded > x) & (ivec)vec_splat(1));
#endif
}

VEC_INLINE vec vec_ceil(vec x) {
    return -vec_floor(-x);
}

VEC_INLINE vec vec_trunc(vec x) {
    return vec_copysign(vec_floor(vec_abs(x)), x);
}

/* Exact, as C's fmod is. */
VEC_INLINE vec vec_fmod(vec a, vec b) {
    vec size = vec_abs(b), quotient = vec_floor(vec_abs(a) / size); /* NOLINT(*.DeadStores) */
    if (VEC_HAS_FMA && !vec_any(~((quotient < FIRST_COARSE_REAL) & (size < (real)INFINITY)))) {
        /* The quotient is right or one too large, and either way no bit of the rest is lost. */
        vec rest = vec_fma(-quotient, size, vec_abs(a));
        return vec_copysign(vec_select(rest < 0, rest + size, rest), a);
    }
    real lanes[VEC_LANES], divisors[VEC_LANES];
    vec_store(lanes, a);
    vec_store(divisors, b);
    for (int lane = 0; lane < VEC_LANES; lane++)
        lanes[lane] = LIBM(fmod)(lanes[lane], divisors[lane]);
    return vec_load(lanes);
}

/* ---- Exponentials ---- */

/* 2^n for an n in the normal range, where `exponent` is n + EXPONENT_ROUNDER. */
VEC_INLINE vec vec_power_of_two(vec exponent) {
    return (vec)(((uvec)exponent - EXPONENT_BIAS) << FRACTION_BITS);
}

/* x * 2^n with one rounding, for an x near 1 and an n of up to twice the normal range. */
VEC_INLINE vec vec_scale(vec x, vec exponent) {
#if VEC_BYTES == 64
    return X86_REAL(_mm512_scalef)(x, exponent - EXPONENT_ROUNDER);
#else
    uvec half = (uvec)exponent >> 1;
    return x * (vec)(half << FRACTION_BITS) * (vec)(((uvec)exponent - half) << FRACTION_BITS);
#endif
}

/* The r of x = n ln 2 + r. Sets `exponent` to n + EXPONENT_ROUNDER. */
VEC_INLINE vec vec_exp_reduce(vec x, vec *exponent) {
    *exponent = vec_fma(x, vec_splat((real)M_LOG2E), vec_splat(EXPONENT_ROUNDER));
    vec n = *exponent - EXPONENT_ROUNDER;
    return vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x));
}

/* (e^r - 1 - r) / r^2, for |r| up to ln 2 / 2. */
VEC_INLINE vec vec_exp_curvature(vec r) {
    static const real terms[] = {
#if REAL_BYTES == 4
        0x1.fffffcp-2F,
        0x1.55549p-3F,
        0x1.5558f4p-5F,
        0x1.123a36p-7F,
        0x1.6a23aep-10F,
#else
        0x1.000000000000ap-1,
        0x1.55555555554f9p-3,
        0x1.5555555550823p-5,
        0x1.1111111127d7cp-7,
        0x1.6c16c1843ec91p-10,
        0x1.a01a0129eef5ap-13,
        0x1.a01999d19fb53p-16,
        0x1.71df25ec29aa9p-19,
        0x1.28adab4e6b724p-22,
        0x1.ad7f006742731p-26,
#endif
    };
    return VEC_POLYNOMIAL(r, terms);
}

VEC_INLINE vec vec_exp_near_zero(vec r) {
    return vec_fma(vec_fma(vec_exp_curvature(r), r, vec_splat(1)), r, vec_splat(1));
}

VEC_INLINE vec vec_expm1_near_zero(vec r) {
    return vec_fma(vec_exp_curvature(r), r * r, r);
}

/* Past these, e^x is 0 or infinite. */
#define EXP_LEAST_INPUT BY_PRECISION(-105, -746)
#define EXP_GREATEST_INPUT BY_PRECISION(89, 710)

/* vec_exp's bits, a little sooner, where x is at most 0 or is NaN. A result of 0, as masks and far
 * tails give, is not left to an underflow, which takes Intel's CPUs ten times as long. */
VEC_INLINE vec vec_exp_nonpositive(vec x) {
    ivec vanishes = x < EXP_LEAST_INPUT;
    vec exponent, r = vec_exp_reduce((vec)((ivec)x & ~vanishes), &exponent);
    return (vec)((ivec)vec_scale(vec_exp_near_zero(r), exponent) & ~vanishes);
}

VEC_INLINE vec vec_exp(vec x) {
    return vec_exp_nonpositive(vec_min(vec_splat(EXP_GREATEST_INPUT), x));
}

VEC_INLINE vec vec_exp2(vec x) {
    x = vec_clamp(x, -EXPONENT_BIAS - FRACTION_BITS - 2, EXPONENT_BIAS + 2);
    vec exponent = x + EXPONENT_ROUNDER;
    return vec_scale(vec_exp_near_zero((x - (exponent - EXPONENT_ROUNDER)) * (real)M_LN2),
                     exponent);
}

VEC_INLINE vec vec_expm1(vec x) {
    vec exponent, r = vec_exp_reduce(vec_clamp(x, -40, EXP_GREATEST_INPUT), &exponent);
    /* Half of 2^n, since 2^n itself may overflow where the result does not. */
    vec half = vec_power_of_two(exponent - 1);
    vec result = vec_fma(vec_expm1_near_zero(r), half, half - (real)0.5) * 2;
    return vec_select(vec_abs(x) < 1 / FIRST_COARSE_REAL / 2, x, result);
}

/* e^x / 2 for an x of at least 0, which is finite a little longer than e^x is. */
VEC_INLINE vec vec_half_exp(vec x) {
    vec exponent, r = vec_exp_reduce(vec_min(vec_splat(EXP_GREATEST_INPUT + 1), x), &exponent);
    return vec_scale(vec_exp_near_zero(r), exponent - 1);
}

VEC_INLINE vec vec_cosh(vec x) {
    vec half = vec_half_exp(vec_abs(x));
    return half + (real)0.25 / half;
}

VEC_INLINE vec vec_sinh(vec x) {
    /* Taylor's series, from x^3 on. */
    static const real terms[] = {
        (real)(1 / 6.0),
        (real)(1 / 120.0),
        (real)(1 / 5040.0),
        (real)(1 / 362880.0),
#if REAL_BYTES == 8
        1 / 39916800.0,
        1 / 6227020800.0,
        1 / 1307674368000.0,
        1 / 355687428096000.0,
#endif
    };
    vec size = vec_abs(x), square = x * x, half = vec_half_exp(size);
    vec near_zero = vec_fma(VEC_POLYNOMIAL(square, terms) * square, size, size);
    return vec_copysign(vec_select(size < 1, near_zero, half - (real)0.25 / half), x);
}

/* ---- Logarithms ---- */

/* Is some lane negative, 0, subnormal, infinite or NaN? */
VEC_INLINE bool vec_any_not_normal(vec x) {
#if VEC_BYTES == 64
    enum { ALL_CLASSES = 0xff };
    return __builtin_expect(BY_PRECISION(_mm512_fpclass_ps_mask((__m512)x, ALL_CLASSES),
                                         _mm512_fpclass_pd_mask((__m512d)x, ALL_CLASSES)) != 0,
                            false);
#else
    return __builtin_expect(vec_any(~((x >= LEAST_NORMAL_REAL) & (x < (real)INFINITY))), false);
#endif
}

/* The f of x = 2^n (1 + f), with 1 + f from sqrt(1/2) to sqrt(2), for a positive and normal x. */
VEC_INLINE vec vec_log_reduce_normal(vec x, vec *n) {
    uvec least = (uvec)vec_splat((real)M_SQRT1_2);
    uvec bits = (uvec)x + ((uvec)vec_splat(1) - least);
    vec biased = (vec)(bits >> FRACTION_BITS | (uvec)vec_splat(FIRST_COARSE_REAL));
    *n = biased - (FIRST_COARSE_REAL + EXPONENT_BIAS);
    return (vec)((bits & (((real_unsigned)1 << FRACTION_BITS) - 1)) + least) - 1;
}

/* For any x. If its logarithm is not finite, n is that logarithm, and f is finite. */
VEC_INLINE vec vec_log_reduce(vec x, vec *n) {
    if (!vec_any_not_normal(x))
        return vec_log_reduce_normal(x, n);
    ivec subnormal = x < LEAST_NORMAL_REAL;
    vec f = vec_log_reduce_normal(vec_select(subnormal, x * FIRST_COARSE_REAL, x), n);
    *n -= (vec)(subnormal & (ivec)vec_splat(FRACTION_BITS));
    *n = vec_select(x < (real)INFINITY, *n, x);
    *n = vec_select(x == 0, vec_splat(-(real)INFINITY), *n);
    *n = vec_select(x < 0, vec_splat((real)NAN), *n);
    return f;
}

/* log(1 + f) - f, for an f from vec_log_reduce. */
VEC_INLINE vec vec_log_correction(vec f) {
#if REAL_BYTES == 4
    static const real terms[] = {-0.5F,           0x1.555554p-2F,  -0x1.000226p-2F,
                                 0x1.99a008p-3F,  -0x1.54724ep-3F, 0x1.22da1ep-3F,
                                 -0x1.0d84fap-3F, 0x1.055b28p-3F,  -0x1.38b5fcp-4F};
    return VEC_POLYNOMIAL(f, terms) * (f * f);
#else
    /* log(1 + f) is 2 atanh(s), and 2 s is f - f s. */
    static const real terms[] = {0x1.5555555555592p-1, 0x1.999999997fd87p-2, 0x1.24924941f42d4p-2,
                                 0x1.c71c5206a5cc7p-3, 0x1.74663f83268e6p-3, 0x1.39a1a9fcae786p-3,
                                 0x1.2f0616d5eea5ep-3};
    vec s = f / (f + 2), square = s * s;
    return s * vec_fma(VEC_POLYNOMIAL(square, terms), square, -f);
#endif
}

/* log(x) + addend, for an addend that is tiny beside 1. */
VEC_INLINE vec vec_log_plus(vec x, vec addend) {
    vec n, f = vec_log_reduce(x, &n);
    vec low = vec_fma(n, vec_splat(LN2_LOW), vec_log_correction(f) + addend);
    return vec_fma(n, vec_splat(LN2_HIGH), f + low);
}

VEC_INLINE vec vec_log(vec x) {
    return vec_log_plus(x, vec_splat(-(real)0));
}

VEC_INLINE vec vec_log1p(vec x) {
    vec sum = x + 1, lost = x - (sum - 1);
    vec share = lost / sum; /* NaN where the sum is 0 or infinite */
    return vec_select(x == 0, x, vec_log_plus(sum, (vec)((ivec)share & ~vec_is_nan(share))));
}

VEC_INLINE vec vec_log2(vec x) {
    vec n, f = vec_log_reduce(x, &n);
    return vec_fma(f + vec_log_correction(f), vec_splat((real)M_LOG2E), n);
}

VEC_INLINE vec vec_log10(vec x) {
    vec high = vec_splat(BY_PRECISION(0x1.344p-2F, 0x1.34413509f6p-2)); /* log10(2), split */
    real low = BY_PRECISION(0x1.3509f8p-18F, 0x1.9fef311f12b36p-42);
    vec n, f = vec_log_reduce(x, &n);
    vec rest = vec_fma(f + vec_log_correction(f), vec_splat((real)M_LOG10E), n * low);
    return vec_fma(n, high, rest);
}

#endif
