/* Trigonometric functions of vectors, within 4 ULPs. A lane's result depends on that lane alone. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_TRIG_H
#define COTAN_BACKEND_CPU_SIMD_VEC_TRIG_H

#include "backend/cpu/simd/vec_math.h"

/* Up to here, the count of quarter turns times each piece of pi / 2 is exact. */
#define GREATEST_REDUCIBLE_ANGLE BY_PRECISION(25000.0F, 1.5e6)

/* An angle as n quarter turns, and the sine and cosine of the rest. */
typedef struct vec_angle {
    uvec quarters; /* n, in the low bits */
    vec sine, cosine;
} vec_angle;

VEC_INLINE vec_angle vec_reduce_angle(vec x) {
#if REAL_BYTES == 4
    static const real quarter_turn[] = {0x1.92p+0F, 0x1.fb8p-12F, -0x1.5ep-23F, 0x1.0b8p-34F,
                                        -0x1.cf72cep-45F};
    static const real sine[] = {-0x1.555546p-3F, 0x1.110726p-7F, -0x1.993a6ep-13F};
    static const real cosine[] = {1, -0.5F, 0x1.55553ep-5F, -0x1.6c0828p-10F, 0x1.991f9cp-16F};
#else
    static const real quarter_turn[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                        0x1.b839a252049c1p-104};
    static const real sine[] = {-0x1.5555555555548p-3,  0x1.111111110f707p-7,
                                -0x1.a01a019be12dp-13,  0x1.71de354c29beep-19,
                                -0x1.ae5e430724b98p-26, 0x1.5d8881da1e488p-33};
    static const real cosine[] = {1,
                                  -0.5,
                                  0x1.555555555553ap-5,
                                  -0x1.6c16c16c13c66p-10,
                                  0x1.a01a019b3694ep-16,
                                  -0x1.27e4f72dcba67p-22,
                                  0x1.1ee96c51ebfecp-29,
                                  -0x1.8f743269c9507p-37};
#endif
    real rounder = FIRST_COARSE_REAL * 3 / 2;
    vec shifted = vec_fma(x, vec_splat((real)M_2_PI), vec_splat(rounder)), n = shifted - rounder;
    VEC_UNROLL for (size_t i = 0; i < sizeof quarter_turn / sizeof(real); i++) {
        x = vec_fma(n, vec_splat(-quarter_turn[i]), x);
    }
    vec square = x * x;
    return (vec_angle){(uvec)shifted, vec_fma(VEC_POLYNOMIAL(square, sine) * square, x, x),
                       VEC_POLYNOMIAL(square, cosine)};
}

/* Leaves huge angles, which are rare, to the C library. */
VEC_INLINE vec vec_redo_huge_angles(vec x, vec result, real (*function)(real)) {
    ivec huge = vec_abs(x) > GREATEST_REDUCIBLE_ANGLE;
    if (__builtin_expect(!vec_any(huge), 1))
        return result;
    real angles[VEC_LANES], results[VEC_LANES];
    vec_store(angles, x);
    for (int lane = 0; lane < VEC_LANES; lane++)
        results[lane] = function(angles[lane]);
    return vec_select(huge, vec_load(results), result);
}

/* The sine of a non-negative angle plus some quarter turns. */
VEC_INLINE vec vec_shifted_sine(vec size, real_unsigned quarters) {
    vec_angle angle = vec_reduce_angle(size);
    uvec n = angle.quarters + quarters;
    return (vec)((uvec)vec_select((n & 1) == 0, angle.sine, angle.cosine) ^
                 (n & 2) << (8 * REAL_BYTES - 2));
}

VEC_INLINE vec vec_sin(vec x) {
    vec result = (vec)((ivec)vec_shifted_sine(vec_abs(x), 0) ^ vec_sign_bit(x));
    return vec_redo_huge_angles(x, result, LIBM(sin));
}

VEC_INLINE vec vec_cos(vec x) {
    return vec_redo_huge_angles(x, vec_shifted_sine(vec_abs(x), 1), LIBM(cos));
}

VEC_INLINE vec vec_tan(vec x) {
    vec_angle angle = vec_reduce_angle(vec_abs(x));
    ivec even = (angle.quarters & 1) == 0;
    vec result =
        vec_select(even, angle.sine, -angle.cosine) / vec_select(even, angle.cosine, angle.sine);
    return vec_redo_huge_angles(x, (vec)((ivec)result ^ vec_sign_bit(x)), LIBM(tan));
}

/* The angle of a point in the first quadrant. */
VEC_INLINE vec vec_acute_angle(vec rise, vec run) {
    static const real terms[] = {
#if REAL_BYTES == 4
        -0x1.55554p-2F,
        0x1.999276p-3F,
        -0x1.2426f8p-3F,
        0x1.c0d27ep-4F,
        -0x1.58dc64p-4F,
        0x1.dd0eb4p-5F,
        -0x1.01af7ep-5F,
        0x1.6a8faep-7F,
        -0x1.deff4ap-10F,
#else
        -0x1.555555555552ap-2,
        0x1.9999999995ae1p-3,
        -0x1.249249239226ap-3,
        0x1.c71c718424239p-4,
        -0x1.745d11fafcae1p-4,
        0x1.3b136a1578111p-4,
        -0x1.110e6d85d0d89p-4,
        0x1.e1bcf72905df3p-5,
        -0x1.ae644afef0747p-5,
        0x1.82eea82e64836p-5,
        -0x1.59d7e16ff223p-5,
        0x1.2c97fc58513p-5,
        -0x1.eb48d97f29b01p-6,
        0x1.69d8244d9f6cdp-6,
        -0x1.ca970d64911c3p-7,
        0x1.dc03d2bc14209p-8,
        -0x1.7ea5e1a50e1d5p-9,
        0x1.ba3c2faff70ecp-11,
        -0x1.44a39168391e7p-13,
        0x1.c4a2bb35b96f5p-17,
#endif
    };
    ivec steep = rise > run;
    vec slope = vec_select(steep, run, rise) / vec_select(steep, rise, run), square = slope * slope;
    vec angle = vec_fma(VEC_POLYNOMIAL(square, terms) * square, slope, slope);
    return vec_select(steep, (real)M_PI_2 - angle, angle);
}

VEC_INLINE vec vec_atan(vec x) {
    return vec_copysign(vec_acute_angle(vec_abs(x), vec_splat(1)), x);
}

VEC_INLINE vec vec_atan2(vec y, vec x) {
    vec rise = vec_abs(y), run = vec_abs(x), angle = vec_acute_angle(rise, run);
    /* Two zeros and two infinities have no quotient. */
    angle = vec_select(rise == run, (vec)((rise > 0) & (ivec)vec_splat((real)M_PI_4)), angle);
    return vec_copysign(vec_select((ivec)x < 0, (real)M_PI - angle, angle), y);
}

/* asin(|x|) up to 1/2, and acos(|x|) / 2 from there, where `far` is set. */
VEC_INLINE vec vec_small_arcsine(vec x, ivec *far) {
    static const real terms[] = {
#if REAL_BYTES == 4
        0x1.5555cap-3F,
        0x1.33014ep-4F,
        0x1.748c6p-5F,
        0x1.8ba292p-6F,
        0x1.59da94p-5F,
#else
        0x1.5555555555387p-3,
        0x1.333333336f8c7p-4,
        0x1.6db6db41d1c24p-5,
        0x1.f1c72c6ddd7aap-6,
        0x1.6e89ef6ec9e02p-6,
        0x1.1c6c2849785ccp-6,
        0x1.c6f874bc9899bp-7,
        0x1.8ee4d831978ep-7,
        0x1.aab2447ed328bp-8,
        0x1.40b2adcecead5p-6,
        -0x1.0af5db70d4b0dp-6,
        0x1.05cea19c3870dp-5,
#endif
    };
    vec size = vec_abs(x);
    *far = size > (real)0.5;
    vec square = vec_select(*far, (1 - size) / 2, x * x);
    vec sine = vec_select(*far, vec_sqrt(square), size);
    return vec_fma(VEC_POLYNOMIAL(square, terms) * square, sine, sine);
}

VEC_INLINE vec vec_asin(vec x) {
    ivec far;
    vec angle = vec_small_arcsine(x, &far);
    return vec_copysign(vec_select(far, (real)M_PI_2 - 2 * angle, angle), x);
}

VEC_INLINE vec vec_acos(vec x) {
    ivec far;
    vec angle = vec_small_arcsine(x, &far);
    return vec_select(far, vec_select(x < 0, (real)M_PI - 2 * angle, 2 * angle),
                      (real)M_PI_2 - vec_copysign(angle, x));
}

#endif
