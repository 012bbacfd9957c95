/* A vector's lanes as the bits of an integer, for float32. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_BITS_H
#define COTAN_BACKEND_CPU_SIMD_VEC_BITS_H

#include "backend/cpu/simd/vec.h"

/* Bit i is set unless lane i is 0 or -0. */
VEC_INLINE unsigned vec_nonzero_bits(vec x) {
#if VEC_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)((ivec){0} + INT32_MAX));
#elif VEC_BYTES == 32
    return (unsigned)_mm256_movemask_ps((__m256)(x != 0));
#elif defined(CTI_BUILD_NEON)
    return vaddvq_u32((uint32x4_t)((x != 0) & (ivec){1, 2, 4, 8}));
#else
    ivec bits = (x != 0) & (ivec){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

#endif
