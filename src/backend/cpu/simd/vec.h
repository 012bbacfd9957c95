/* One vector of `real`, for the instruction set and float type that this file is being built for.
 *
 * Kernels use C's operators on `vec`, and the functions here for the rest. Intrinsics stay in the
 * vec*.h headers, so that a new instruction set changes nothing else. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_H
#define COTAN_BACKEND_CPU_SIMD_VEC_H

#include <stdint.h>
#include <string.h>

#if defined(CTI_BUILD_AVX512)
#define CTI_PER_ISA(name) name##_avx512
#define VEC_BYTES 64
#define VEC_REGISTERS 32
#elif defined(CTI_BUILD_AVX2)
#define CTI_PER_ISA(name) name##_avx2
#define VEC_BYTES 32
#define VEC_REGISTERS 16
#else
#define CTI_PER_ISA(name) name##_portable
#define VEC_BYTES 16
#define VEC_REGISTERS 16
#endif

#if VEC_BYTES > 16
#include <immintrin.h>
#endif

#ifdef CTI_BUILD_FLOAT64
#define CTI_PER_REAL(name) CTI_PER_ISA(name##_f64)
#define REAL_BYTES 8
#define X86_REAL(name) name##_pd
typedef double real;
typedef int64_t real_bits;
#else
#define CTI_PER_REAL(name) CTI_PER_ISA(name##_f32)
#define REAL_BYTES 4
#define X86_REAL(name) name##_ps
typedef float real;
typedef int32_t real_bits;
#endif

#define VEC_LANES (VEC_BYTES / REAL_BYTES)
#define VEC_INLINE static inline __attribute__((always_inline))

typedef real vec __attribute__((vector_size(VEC_BYTES)));
/* What comparisons give: all ones or all zeros in each lane. Also a vec's bits. */
typedef real_bits ivec __attribute__((vector_size(VEC_BYTES)));

VEC_INLINE vec vec_splat(real value) {
    return value - (vec){0}; /* unlike an addition, this keeps -0 and compiles to a broadcast */
}

VEC_INLINE vec vec_load(const real *from) {
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

VEC_INLINE void vec_store(real *to, vec value) {
    memcpy(to, &value, sizeof value);
}

/* 0, 1, 2, ... */
VEC_INLINE ivec vec_lane_numbers(void) {
    ivec numbers = {0};
    for (int lane = 0; lane < VEC_LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

/* The first `count` lanes, 0 to VEC_LANES, and zeros after them. It touches no other memory. */
VEC_INLINE vec vec_load_first(const real *from, int count) {
#if VEC_BYTES == 64
    return X86_REAL(_mm512_maskz_loadu)((1U << count) - 1, from);
#elif VEC_BYTES == 32
    return X86_REAL(_mm256_maskload)(from, (__m256i)(vec_lane_numbers() < count));
#else
    vec value = {0};
    for (int lane = 0; lane < count; lane++)
        value[lane] = from[lane];
    return value;
#endif
}

VEC_INLINE void vec_store_first(real *to, vec value, int count) {
#if VEC_BYTES == 64
    X86_REAL(_mm512_mask_storeu)(to, (1U << count) - 1, value);
#else
    /* AVX2's masked store is very slow on AMD's cores. */
    for (int lane = 0; lane < VEC_LANES; lane++)
        if (lane < count)
            to[lane] = value[lane];
#endif
}

/* a * b + c. The portable build rounds twice. */
VEC_INLINE vec vec_fma(vec a, vec b, vec c) {
#if VEC_BYTES == 64
    return X86_REAL(_mm512_fmadd)(a, b, c);
#elif VEC_BYTES == 32
    return X86_REAL(_mm256_fmadd)(a, b, c);
#else
    return a * b + c;
#endif
}

VEC_INLINE vec vec_select(ivec mask, vec if_set, vec if_clear) {
    return (vec)((mask & (ivec)if_set) | (~mask & (ivec)if_clear));
}

#endif
