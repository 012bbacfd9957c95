/* The AVX-512 intrinsics that the kernels use, for a CPU that has only AVX2.
 *
 * COTAN_EMULATE_AVX512 puts this before each source of the avx512 build, so that the tests cover
 * its lane counts and blockings anywhere. An intrinsic that is not named here fails to compile. */
#ifndef COTAN_TESTS_AVX512_EMULATION_H
#define COTAN_TESTS_AVX512_EMULATION_H

#include <immintrin.h>
#include <math.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/test.h>
#include <string.h>

#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_fmadd_pd simde_mm512_fmadd_pd
#define _mm512_max_ps simde_mm512_max_ps
#define _mm512_max_pd simde_mm512_max_pd
#define _mm512_min_ps simde_mm512_min_ps
#define _mm512_min_pd simde_mm512_min_pd
#undef _mm512_roundscale_ps
#undef _mm512_roundscale_pd
#define _mm512_roundscale_ps(a, mode) simde_mm512_roundscale_ps((a), (mode))
#define _mm512_roundscale_pd(a, mode) simde_mm512_roundscale_pd((a), (mode))
#define _mm512_sqrt_ps simde_mm512_sqrt_ps
#define _mm512_sqrt_pd simde_mm512_sqrt_pd
#define _mm512_mul_epu32(a, b)                                                                     \
    ((__m512i)simde_mm512_mul_epu32((simde__m512i)(a), (simde__m512i)(b)))
#define _mm512_test_epi32_mask(a, b)                                                               \
    simde_mm512_test_epi32_mask((simde__m512i)(a), (simde__m512i)(b))

/* SIMDe lacks the rest, except for a scalef that overflows and flushes where Intel's does not. */
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#define _mm512_maskz_loadu_pd emulated_maskz_loadu_pd
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm512_mask_storeu_pd emulated_mask_storeu_pd
#define _mm512_scalef_ps emulated_scalef_ps
#define _mm512_scalef_pd emulated_scalef_pd
#undef _mm512_fpclass_ps_mask
#undef _mm512_fpclass_pd_mask
#define _mm512_fpclass_ps_mask(a, all_classes) emulated_any_class_ps(a)
#define _mm512_fpclass_pd_mask(a, all_classes) emulated_any_class_pd(a)
#define _mm512_permutex2var_ps emulated_permutex2var_ps
#define _mm512_cvtepu8_epi32 emulated_widen_epi32
#define _mm512_cvtepu8_epi64 emulated_widen_epi64
#define _mm512_cvtepi32_epi8 emulated_narrow_epi32
#define _mm512_cvtepi64_epi8 emulated_narrow_epi64

/* a * 2^floor(b), exactly unless a double cannot hold it. An infinite b outweighs a quiet NaN. */
static inline double emulated_scale(double a, double b) {
    if (isinf(b))
        return (isnan(a) ? 1 : a) * (b > 0 ? b : 0);
    return isnan(b) ? b : ldexp(a, (int)fmax(fmin(floor(b), 9999), -9999));
}

/* Lanes outside a mask touch no memory. */
#define EMULATE_FLOATS(suffix, Vector, Mask, Lane)                                                 \
    static inline Vector emulated_maskz_loadu_##suffix(Mask mask, const void *from) {              \
        Vector lanes = {0};                                                                        \
        for (size_t i = 0; i < 64 / sizeof(Lane); i++)                                             \
            if (mask >> i & 1)                                                                     \
                memcpy((Lane *)&lanes + i, (const Lane *)from + i, sizeof(Lane));                  \
        return lanes;                                                                              \
    }                                                                                              \
    static inline void emulated_mask_storeu_##suffix(void *to, Mask mask, Vector lanes) {          \
        for (size_t i = 0; i < 64 / sizeof(Lane); i++)                                             \
            if (mask >> i & 1)                                                                     \
                memcpy((Lane *)to + i, (const Lane *)&lanes + i, sizeof(Lane));                    \
    }                                                                                              \
    static inline Mask emulated_any_class_##suffix(Vector a) {                                     \
        Mask mask = 0;                                                                             \
        for (size_t i = 0; i < 64 / sizeof(Lane); i++)                                             \
            mask |= (Mask)(!(isnormal(a[i]) && a[i] > 0) << i);                                    \
        return mask;                                                                               \
    }                                                                                              \
    static inline Vector emulated_scalef_##suffix(Vector a, Vector b) {                            \
        for (size_t i = 0; i < 64 / sizeof(Lane); i++)                                             \
            a[i] = (Lane)emulated_scale(a[i], b[i]);                                               \
        return a;                                                                                  \
    }

/* Widening extends the first bytes with zeros. Narrowing truncates, and clears the bytes after. */
#define EMULATE_INTEGERS(suffix, Lane)                                                             \
    typedef Lane emulated_##suffix __attribute__((vector_size(64)));                               \
    static inline __m512i emulated_widen_##suffix(__m128i bytes) {                                 \
        emulated_##suffix lanes = {0};                                                             \
        for (size_t i = 0; i < 64 / sizeof(Lane); i++)                                             \
            lanes[i] = ((emulated_bytes)bytes)[i];                                                 \
        return (__m512i)lanes;                                                                     \
    }                                                                                              \
    static inline __m128i emulated_narrow_##suffix(__m512i lanes) {                                \
        emulated_bytes bytes = {0};                                                                \
        for (size_t i = 0; i < 64 / sizeof(Lane); i++)                                             \
            bytes[i] = (uint8_t)((emulated_##suffix)lanes)[i];                                     \
        return (__m128i)bytes;                                                                     \
    }

typedef uint8_t emulated_bytes __attribute__((vector_size(16)));

/* clang-format off */
EMULATE_FLOATS(ps, __m512, __mmask16, float)
EMULATE_FLOATS(pd, __m512d, __mmask8, double)
EMULATE_INTEGERS(epi32, uint32_t)
EMULATE_INTEGERS(epi64, uint64_t)
/* clang-format on */

static inline __m512 emulated_permutex2var_ps(__m512 low, __m512i indices, __m512 high) {
    __m512 lanes = {0};
    for (size_t i = 0; i < 16; i++) {
        uint32_t index = ((emulated_epi32)indices)[i];
        lanes[i] = (index & 16 ? high : low)[index & 15];
    }
    return lanes;
}

#endif
