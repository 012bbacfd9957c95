/* AVX-512 BF16. A lane of a vec holds a pair of bfloat16 values, the first in its low half. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_BFLOAT_H
#define COTAN_BACKEND_CPU_SIMD_VEC_BFLOAT_H

#include "backend/cpu/simd/vec.h"

#ifdef __AVX512F__

/* For a function that multiplies pairs. Not every CPU with AVX-512 may call it. */
#define VEC_BFLOAT_TARGET __attribute__((target("avx512bf16")))

/* Adds both products of each lane to its sum. */
VEC_INLINE VEC_BFLOAT_TARGET vec vec_dot_pairs(vec a, vec b, vec sums) {
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

/* Pairs of neighbours, from `count` values and then zeros. */
VEC_INLINE vec vec_load_pairs(const uint16_t *from, int count) {
    return (vec)_mm512_maskz_loadu_epi16((__mmask32)((1ULL << count) - 1), from);
}

/* One value in the low half of each of the first `count` lanes, and zeros elsewhere. */
VEC_INLINE uvec vec_load_low_halves(const uint16_t *from, int count) {
    return (uvec)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1U << count) - 1, from));
}

#endif

#endif
