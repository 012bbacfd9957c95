/* Vectors to and from narrower elements: bools and float16. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_BYTES_H
#define COTAN_BACKEND_CPU_SIMD_VEC_BYTES_H

#include "backend/cpu/simd/vec.h"
#include "tensor/half.h"

typedef uint8_t bvec __attribute__((vector_size(VEC_BYTES)));

#define VEC_REPEAT(type, element)                                                                  \
    do {                                                                                           \
        type bits;                                                                                 \
        memcpy(&bits, element, sizeof bits);                                                       \
        return (bvec)((type __attribute__((vector_size(VEC_BYTES)))){0} + bits); /* NOLINT */      \
    } while (0)

/* Copies of the bits of an element of 1, 2, 4 or 8 bytes. */
VEC_INLINE bvec vec_repeat_element(const void *element, int size) {
    switch (size) {
    case 1: VEC_REPEAT(uint8_t, element);
    case 2: VEC_REPEAT(uint16_t, element);
    case 4: VEC_REPEAT(uint32_t, element);
    default: VEC_REPEAT(uint64_t, element);
    }
}

/* A mask of the bytes that are not 0, among VEC_LANES of them. */
VEC_INLINE ivec vec_load_bools(const uint8_t *from) {
#if VEC_BYTES > 16
    __m128i bytes = {0};
    memcpy(&bytes, from, VEC_LANES);
#endif
#if VEC_LANES == 16
    ivec wide = (ivec)_mm512_cvtepu8_epi32(bytes);
#elif VEC_BYTES == 64
    ivec wide = (ivec)_mm512_cvtepu8_epi64(bytes);
#elif VEC_LANES == 8
    ivec wide = (ivec)_mm256_cvtepu8_epi32(bytes);
#elif VEC_BYTES == 32
    ivec wide = (ivec)_mm256_cvtepu8_epi64(bytes);
#elif defined(CTI_BUILD_NEON) && VEC_LANES == 4
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    ivec wide = (ivec)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
#else
    ivec wide = {0};
    for (int lane = 0; lane < VEC_LANES; lane++)
        wide[lane] = from[lane];
#endif
    return wide != 0;
}

/* Writes a mask as VEC_LANES bytes of 0 or 1. */
VEC_INLINE void vec_store_bools(uint8_t *to, ivec mask) {
#if VEC_LANES == 16
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)(mask & 1));
#elif VEC_BYTES == 64
    __m128i bytes = _mm512_cvtepi64_epi8((__m512i)(mask & 1));
#elif VEC_LANES == 8
    __m256i ones = (__m256i)(mask & 1);
    __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(ones), _mm256_extracti128_si256(ones, 1));
    __m128i bytes = _mm_packs_epi16(words, words);
#elif VEC_BYTES == 32
    /* The product moves bit i to bit 8 i. */
    uint32_t bytes = (uint32_t)_mm256_movemask_pd((__m256d)mask) * 0x204081 & 0x1010101;
#elif defined(CTI_BUILD_NEON) && VEC_LANES == 4
    uint16x4_t words = vmovn_u32((uint32x4_t)(mask & 1));
    uint8x8_t bytes = vmovn_u16(vcombine_u16(words, words));
#else
    uint8_t bytes[VEC_LANES];
    for (int lane = 0; lane < VEC_LANES; lane++)
        bytes[lane] = mask[lane] & 1;
#endif
    memcpy(to, &bytes, VEC_LANES);
}

static inline void vec_widen_float16(float *to, const uint16_t *from, int64_t count) {
    int64_t i = 0;
#if VEC_BYTES > 16
    _Pragma("GCC unroll 4") for (; i + 8 <= count; i += 8) {
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
    }
#elif defined(CTI_BUILD_NEON)
    _Pragma("GCC unroll 4") for (; i + 4 <= count; i += 4) {
        vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
    }
#endif
    for (; i < count; i++)
        to[i] = cti_from_float16(from[i]);
}

static inline void vec_narrow_to_float16(uint16_t *to, const float *from, int64_t count) {
    int64_t i = 0;
#if VEC_BYTES > 16
    _Pragma("GCC unroll 4") for (; i + 8 <= count; i += 8) {
        _mm_storeu_si128((void *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
#elif defined(CTI_BUILD_NEON)
    _Pragma("GCC unroll 4") for (; i + 4 <= count; i += 4) {
        vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
    }
#endif
    for (; i < count; i++)
        to[i] = cti_to_float16(from[i]);
}

#endif
