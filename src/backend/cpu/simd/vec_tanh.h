/* The hyperbolic tangent of a vector, within 2 ULPs. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_TANH_H
#define COTAN_BACKEND_CPU_SIMD_VEC_TANH_H

#include "backend/cpu/simd/vec_math.h"

#if VEC_LANES == 16

/* The entry that the low five bits of each lane name. */
VEC_INLINE vec vec_look_up(const real table[32], vec indices) {
    return _mm512_permutex2var_ps(vec_load(table), (__m512i)indices, vec_load(table + VEC_LANES));
}

/* Where a table lies in two registers, a polynomial for each piece of the axis needs no exponential
 * and no division. Piece n is a least-squares fit to the relative error around n * width. */
VEC_INLINE vec vec_tanh(vec x) {
    enum { DEGREE = 6, PIECES = 32 };
    /* clang-format off */
    static const _Alignas(VEC_BYTES) real terms[DEGREE + 1][PIECES] = {
        {0, 0x1.275f7ep-2F, 0x1.10af48p-1F, 0x1.6c643ep-1F, 0x1.a8dbccp-1F, 0x1.cdf83ap-1F,
         0x1.e3c0bp-1F, 0x1.f0348cp-1F, 0x1.f73776p-1F, 0x1.fb2174p-1F, 0x1.fd4e2p-1F,
         0x1.fe829p-1F, 0x1.ff2d36p-1F, 0x1.ff8b8ep-1F, 0x1.ffbfaep-1F, 0x1.ffdc7ap-1F,
         0x1.ffec62p-1F, 0x1.fff52ap-1F, 0x1.fffa04p-1F, 0x1.fffcb2p-1F, 0x1.fffe2cp-1F,
         0x1.fffefep-1F, 0x1.ffff72p-1F, 0x1.ffffb2p-1F, 0x1.ffffd4p-1F, 0x1.ffffe8p-1F,
         0x1.fffff2p-1F, 0x1.fffff8p-1F, 0x1.fffffcp-1F, 0x1.fffffep-1F, 0x1.fffffep-1F, 1},
        {1, 0x1.d56658p-1F, 0x1.6ec588p-1F, 0x1.f952c8p-2F, 0x1.3ee73p-2F, 0x1.7cb01cp-3F,
         0x1.b77d6ap-4F, 0x1.f1a2bap-5F, 0x1.16a7fcp-5F, 0x1.3627a6p-6F, 0x1.5807fp-7F,
         0x1.7ce18ap-8F, 0x1.a53bdp-9F, 0x1.d196fep-10F, 0x1.0139b6p-10F, 0x1.1c2b5p-11F,
         0x1.39e782p-12F, 0x1.5abb6cp-13F, 0x1.7efb44p-14F, 0x1.a7037ap-15F, 0x1.d339d2p-16F,
         0x1.02073ap-16F, 0x1.1cfe94p-17F, 0x1.3ac742p-18F, 0x1.5bacb2p-19F, 0x1.80022ep-20F,
         0x1.a823bp-21F, 0x1.d476d2p-22F, 0x1.02b5e4p-22F, 0x1.1dbf3ep-23F, 0x1.3b9be8p-24F, 0},
        {-0x1.942f4ap-24F, -0x1.0ecc08p-2F, -0x1.86ad0ap-2F, -0x1.67a3ccp-2F, -0x1.08a05ap-2F,
         -0x1.577d22p-3F, -0x1.9f3e34p-4F, -0x1.e248b8p-5F, -0x1.11e038p-5F, -0x1.333488p-6F,
         -0x1.563862p-7F, -0x1.7bc5c8p-8F, -0x1.a48e64p-9F, -0x1.d12d18p-10F, -0x1.011964p-10F,
         -0x1.1c1798p-11F, -0x1.39db7cp-12F, -0x1.5ab416p-13F, -0x1.7ef6cap-14F, -0x1.a700cp-15F,
         -0x1.d33828p-16F, -0x1.0206b8p-16F, -0x1.1cfe44p-17F, -0x1.3ac712p-18F, -0x1.5bac94p-19F,
         -0x1.80021cp-20F, -0x1.a823a6p-21F, -0x1.d476ccp-22F, -0x1.02b5ep-22F, -0x1.1dbf3ap-23F,
         -0x1.3b9be8p-24F, 0},
        {-0x1.5553p-2F, -0x1.d5a208p-3F, -0x1.23a3eep-5F, 0x1.5e0c98p-4F, 0x1.c5271cp-4F,
         0x1.6e10ep-4F, 0x1.ebad5p-5F, 0x1.2d87c8p-5F, 0x1.6095e4p-6F, 0x1.91cc8cp-7F,
         0x1.c37b74p-8F, 0x1.f76906p-9F, 0x1.17771p-9F, 0x1.358fe8p-10F, 0x1.5674cep-11F,
         0x1.7a93aep-12F, 0x1.a259f4p-13F, 0x1.ce3136p-14F, 0x1.fe911ap-15F, 0x1.19fcc4p-15F,
         0x1.3777f2p-16F, 0x1.580768p-17F, 0x1.7bfb0cp-18F, 0x1.a3b24cp-19F, 0x1.cf8f6ap-20F,
         0x1.0000a8p-20F, 0x1.1ac24cp-21F, 0x1.384ebep-22F, 0x1.58f0fp-23F, 0x1.7cfd68p-24F,
         0x1.a4ce98p-25F, 0},
        {-0x1.208172p-12F, 0x1.3c0044p-3F, 0x1.2b50d2p-3F, 0x1.ccd2eap-5F, -0x1.730baep-8F,
         -0x1.95319ap-6F, -0x1.7772b4p-6F, -0x1.06ed9ap-6F, -0x1.47e78ap-7F, -0x1.8256d8p-8F,
         -0x1.b9ec78p-9F, -0x1.f18a22p-10F, -0x1.15aa92p-10F, -0x1.3476dap-11F, -0x1.55caa2p-12F,
         -0x1.7a2a5p-13F, -0x1.a21782p-14F, -0x1.ce092p-15F, -0x1.fe791ep-16F, -0x1.19f4d8p-16F,
         -0x1.377322p-17F, -0x1.5804fep-18F, -0x1.7bf9e8p-19F, -0x1.a3b01ep-20F, -0x1.cf8fc6p-21F,
         -0x1.000054p-21F, -0x1.1ac15ep-22F, -0x1.384e0ep-23F, -0x1.58f38cp-24F, -0x1.7d00cp-25F,
         -0x1.a4cd96p-26F, 0},
        {0x1.18b4c8p-3F, 0x1.aa5b92p-5F, -0x1.914962p-5F, -0x1.d4ac04p-5F, -0x1.a057cap-6F,
         -0x1.ccbfe2p-9F, 0x1.04867ep-8F, 0x1.2e37c2p-8F, 0x1.bfb3c6p-9F, 0x1.1cdad4p-9F,
         0x1.5332cep-10F, 0x1.85f5f4p-11F, 0x1.b8686ep-12F, 0x1.ec345ap-13F, 0x1.11c848p-13F,
         0x1.2f88e8p-14F, 0x1.4ed6bep-15F, 0x1.729922p-16F, 0x1.99e12p-17F, 0x1.c43488p-18F,
         0x1.f40f44p-19F, 0x1.13f30ep-19F, 0x1.319c1ep-20F, 0x1.5132b2p-21F, 0x1.74417p-22F,
         0x1.9b3c0ep-23F, 0x1.c58f72p-24F, 0x1.f54deap-25F, 0x1.15648cp-25F, 0x1.324ep-26F,
         0x1.52175ap-27F, 0},
        {-0x1.7a9486p-6F, -0x1.25a822p-4F, -0x1.004502p-5F, 0x1.c7e038p-7F, 0x1.17e908p-6F,
         0x1.f10628p-8F, 0x1.a7ac6p-10F, -0x1.cf59d2p-12F, -0x1.903c3ep-11F, -0x1.3dae8ap-11F,
         -0x1.9b2564p-12F, -0x1.ecf184p-13F, -0x1.1d7e1ep-13F, -0x1.42bdcp-14F, -0x1.688p-15F,
         -0x1.937ea6p-16F, -0x1.bf504cp-17F, -0x1.ee4e28p-18F, -0x1.1125fap-18F, -0x1.2dd2b4p-19F,
         -0x1.4da4dep-20F, -0x1.6f79ecp-21F, -0x1.974246p-22F, -0x1.c2d122p-23F, -0x1.ef68ap-24F,
         -0x1.1254e8p-24F, -0x1.2f13f4p-25F, -0x1.4ec37p-26F, -0x1.6fc2cp-27F, -0x1.95e77ep-28F,
         -0x1.c364d8p-29F, 0},
    };
    /* clang-format on */
    const real width = 19 / 64.0F, rounder = FIRST_COARSE_REAL * 3 / 2;
    vec size = vec_min(vec_splat((PIECES - 1) * width), vec_abs(x));
    vec piece = vec_fma(size, vec_splat(1 / width), vec_splat(rounder));
    vec offset = vec_fma(piece - rounder, vec_splat(-width), size);
    vec sum = vec_look_up(terms[DEGREE], piece);
    VEC_UNROLL for (int power = DEGREE - 1; power >= 0; power--) {
        sum = vec_fma(sum, offset, vec_look_up(terms[power], piece));
    }
    return (vec)((ivec)sum | vec_sign_bit(x));
}

#else

VEC_INLINE vec vec_tanh(vec x) {
    static const real terms[] = {
#if REAL_BYTES == 4
        -0x1.555534p-2F,
        0x1.110768p-3F,
        -0x1.b8444cp-5F,
        0x1.5256eep-6F,
        -0x1.76ac7ep-8F,
#else
        -0x1.5555555555503p-2,
        0x1.111111110b0cep-3,
        -0x1.ba1ba1b5314a3p-5,
        0x1.664f4782011e5p-6,
        -0x1.226e16dae001cp-7,
        0x1.d6cf3cbc0c25bp-9,
        -0x1.7d696b311e522p-10,
        0x1.336aea0d049b8p-11,
        -0x1.df7aa5762d6b6p-13,
        0x1.43e1acb903a0ap-14,
        -0x1.0e3dbd76326fbp-16,
#endif
    };
    vec size = vec_min(vec_splat(20), vec_abs(x)), square = size * size;
    vec near_zero = vec_fma(VEC_POLYNOMIAL(square, terms) * square, size, size);
    vec exponent, r = vec_exp_reduce(size + size, &exponent);
    vec far = 1 - 2 / vec_fma(vec_exp_near_zero(r), vec_power_of_two(exponent), vec_splat(1));
    return (vec)((ivec)vec_select(size < (real)0.625, near_zero, far) | vec_sign_bit(x));
}

#endif

#endif
