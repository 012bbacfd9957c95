/* One vector of `real`, for the instruction set and float type that this file is being built for.
 *
 * Kernels use C's operators on `vec`, and the functions here for the rest. Intrinsics stay in the
 * vec*.h headers, so that a new instruction set changes nothing else. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_H
#define COTAN_BACKEND_CPU_SIMD_VEC_H

#include <math.h>
#include <stdbool.h>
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
#elif defined(CTI_BUILD_NEON)
#define CTI_PER_ISA(name) name##_neon
#define VEC_BYTES 16
#define VEC_REGISTERS 32
#else
#define CTI_PER_ISA(name) name##_portable
#define VEC_BYTES 16
#define VEC_REGISTERS 16
#endif

#if VEC_BYTES > 16
#include <immintrin.h>
#define VEC_HAS_FMA 1
#elif defined(CTI_BUILD_NEON)
#include <arm_neon.h>
#define VEC_HAS_FMA 1
#else
#define VEC_HAS_FMA 0
#endif

#ifdef CTI_BUILD_FLOAT64
#define CTI_PER_REAL(name) CTI_PER_ISA(name##_f64)
#define REAL_BYTES 8
#define X86_REAL(name) name##_pd
#define NEON_REAL(name) name##q_f64
#define LIBM(name) name
#define BY_PRECISION(for_float32, for_float64) (for_float64)
typedef double real;
typedef int64_t real_bits;
typedef uint64_t real_unsigned;
#else
#define CTI_PER_REAL(name) CTI_PER_ISA(name##_f32)
#define REAL_BYTES 4
#define X86_REAL(name) name##_ps
#define NEON_REAL(name) name##q_f32
#define LIBM(name) name##f
#define BY_PRECISION(for_float32, for_float64) (for_float32)
typedef float real;
typedef int32_t real_bits;
typedef uint32_t real_unsigned;
#endif

#define VEC_LANES (VEC_BYTES / REAL_BYTES)
#define VEC_INLINE static inline __attribute__((always_inline))
#define VEC_UNROLL _Pragma("GCC unroll 16")

typedef real vec __attribute__((vector_size(VEC_BYTES)));
/* What comparisons give: all ones or all zeros in each lane. Also a vec's bits. */
typedef real_bits ivec __attribute__((vector_size(VEC_BYTES)));
/* For arithmetic on bits, which wraps. */
typedef real_unsigned uvec __attribute__((vector_size(VEC_BYTES)));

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
#elif defined(CTI_BUILD_NEON)
    /* Constant lane numbers keep the vector in its register. */
    vec value = {0};
    VEC_UNROLL for (int lane = 0; lane < VEC_LANES; lane++) {
        if (lane < count)
            value[lane] = from[lane];
    }
    return value;
#else
    vec value = {0};
    for (int lane = 0; lane < count; lane++)
        value[lane] = from[lane]; /* NOLINT(*.uninitialized.Assign): `count` lanes are set */
    return value;
#endif
}

VEC_INLINE void vec_store_first(real *to, vec value, int count) {
#if VEC_BYTES == 64
    X86_REAL(_mm512_mask_storeu)(to, (1U << count) - 1, value);
#elif VEC_BYTES == 32
    /* AVX2's masked store is very slow on AMD's cores, so this stores ever smaller pieces. */
    if (count == VEC_LANES) {
        vec_store(to, value);
        return;
    }
    char *at = (char *)to;
    int bytes = count * REAL_BYTES;
    __m128i piece = _mm256_castsi256_si128((__m256i)value);
    if (bytes & 16) {
        memcpy(at, &piece, 16);
        piece = _mm256_extracti128_si256((__m256i)value, 1);
    }
    if (bytes & 8) {
        memcpy(at + (bytes & 16), &piece, 8);
        piece = _mm_unpackhi_epi64(piece, piece);
    }
    if (bytes & 4)
        memcpy(at + (bytes & 24), &piece, 4);
#else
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
#elif defined(CTI_BUILD_NEON)
    return NEON_REAL(vfma)(c, a, b);
#else
    return a * b + c;
#endif
}

VEC_INLINE vec vec_select(ivec mask, vec if_set, vec if_clear) {
    return (vec)((mask & (ivec)if_set) | (~mask & (ivec)if_clear));
}

VEC_INLINE bool vec_any(ivec mask) {
#if VEC_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif VEC_BYTES == 32
    return _mm256_movemask_epi8((__m256i)mask) != 0;
#elif defined(CTI_BUILD_NEON)
    return vmaxvq_u32((uint32x4_t)mask) != 0;
#else
    uint64_t halves[2];
    memcpy(halves, &mask, sizeof halves);
    return (halves[0] | halves[1]) != 0;
#endif
}

VEC_INLINE ivec vec_is_nan(vec x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

VEC_INLINE ivec vec_sign_bit(vec x) {
    return (ivec)x & (ivec)vec_splat(-(real)0);
}

VEC_INLINE vec vec_abs(vec x) {
#ifdef CTI_BUILD_NEON
    return NEON_REAL(vabs)(x);
#else
    return (vec)((ivec)x & ~(ivec)vec_splat(-(real)0));
#endif
}

VEC_INLINE vec vec_copysign(vec magnitude, vec sign) {
    return (vec)((ivec)vec_abs(magnitude) | vec_sign_bit(sign));
}

/* a > b ? a : b, so it gives b if either is NaN. */
VEC_INLINE vec vec_max(vec a, vec b) {
#if VEC_BYTES == 64
    return X86_REAL(_mm512_max)(a, b);
#elif VEC_BYTES == 32
    return X86_REAL(_mm256_max)(a, b);
#else
    return vec_select(a > b, a, b);
#endif
}

/* a < b ? a : b, so it gives b if either is NaN. */
VEC_INLINE vec vec_min(vec a, vec b) {
#if VEC_BYTES == 64
    return X86_REAL(_mm512_min)(a, b);
#elif VEC_BYTES == 32
    return X86_REAL(_mm256_min)(a, b);
#else
    return vec_select(a < b, a, b);
#endif
}

/* These two give NaN if either is. */
VEC_INLINE vec vec_maximum(vec a, vec b) {
    return vec_select(vec_is_nan(a), a, vec_max(a, b));
}

VEC_INLINE vec vec_minimum(vec a, vec b) {
    return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

VEC_INLINE vec vec_sqrt(vec x) {
#if VEC_BYTES == 64
    return X86_REAL(_mm512_sqrt)(x);
#elif VEC_BYTES == 32
    return X86_REAL(_mm256_sqrt)(x);
#elif defined(CTI_BUILD_NEON)
    return NEON_REAL(vsqrt)(x);
#else
    for (int lane = 0; lane < VEC_LANES; lane++)
        x[lane] = LIBM(sqrt)(x[lane]);
    return x;
#endif
}

/* ---- Across lanes ---- */

#define VEC_2_LANES(F, n, first) F(first, n), F((first) + 1, n)
#define VEC_4_LANES(F, n, first) VEC_2_LANES(F, n, first), VEC_2_LANES(F, n, (first) + 2)
#define VEC_8_LANES(F, n, first) VEC_4_LANES(F, n, first), VEC_4_LANES(F, n, (first) + 4)
#if VEC_LANES == 2
#define VEC_ALL_LANES(F, n) VEC_2_LANES(F, n, 0)
#elif VEC_LANES == 4
#define VEC_ALL_LANES(F, n) VEC_4_LANES(F, n, 0)
#elif VEC_LANES == 8
#define VEC_ALL_LANES(F, n) VEC_8_LANES(F, n, 0)
#else
#define VEC_ALL_LANES(F, n) VEC_8_LANES(F, n, 0), VEC_8_LANES(F, n, 8)
#endif

/* Lane i is lane SOURCE(i, n) of a and b, laid end to end. `n` is a constant. */
#ifdef __clang__
#define VEC_SHUFFLE(a, b, SOURCE, n) __builtin_shufflevector(a, b, VEC_ALL_LANES(SOURCE, n))
#else
#define VEC_SHUFFLE(a, b, SOURCE, n) __builtin_shuffle(a, b, (ivec){VEC_ALL_LANES(SOURCE, n)})
#endif

#define LANE_PARTNER(lane, distance) (((lane) ^ (distance)) % VEC_LANES)

/* Swaps lanes that are `distance` apart, which is a power of two below VEC_LANES. */
VEC_INLINE vec vec_swap_lanes(vec x, int distance) {
    switch (distance) {
    case 1: return VEC_SHUFFLE(x, x, LANE_PARTNER, 1);
    case 2: return VEC_SHUFFLE(x, x, LANE_PARTNER, 2);
    case 4: return VEC_SHUFFLE(x, x, LANE_PARTNER, 4);
    default: return VEC_SHUFFLE(x, x, LANE_PARTNER, 8);
    }
}

VEC_INLINE real vec_reduce_sum(vec x) {
    VEC_UNROLL for (int distance = VEC_LANES / 2; distance > 0; distance >>= 1) {
        x += vec_swap_lanes(x, distance);
    }
    return x[0];
}

/* These two give NaN if any lane is. */
VEC_INLINE real vec_reduce_max(vec x) {
    VEC_UNROLL for (int distance = VEC_LANES / 2; distance > 0; distance >>= 1) {
        x = vec_maximum(x, vec_swap_lanes(x, distance));
    }
    return x[0];
}

VEC_INLINE real vec_reduce_min(vec x) {
    return -vec_reduce_max(-x);
}

/* Shuffles within 16 bytes are the cheapest, so a transpose does those first. */
#define BLOCK_LANES (16 / REAL_BYTES)
#define LANE_ZIPPED(lane, half)                                                                    \
    ((lane) % 2 * VEC_LANES + (lane) / BLOCK_LANES * BLOCK_LANES + (lane) % BLOCK_LANES / 2 +      \
     (half)*BLOCK_LANES / 2)
#define LANE_OF_EVEN_RUNS(lane, run) ((lane) & (run) ? VEC_LANES + (lane) - (run) : (lane))
#define LANE_OF_ODD_RUNS(lane, run) ((lane) & (run) ? VEC_LANES + (lane) : (lane) + (run))
#define VEC_EXCHANGE_RUNS(rows, run)                                                               \
    VEC_UNROLL for (int row = 0; row < VEC_LANES; row++) {                                         \
        if (row & (run))                                                                           \
            continue;                                                                              \
        vec first = (rows)[row], second = (rows)[row | (run)];                                     \
        (rows)[row] = VEC_SHUFFLE(first, second, LANE_OF_EVEN_RUNS, run);                          \
        (rows)[row | (run)] = VEC_SHUFFLE(first, second, LANE_OF_ODD_RUNS, run);                   \
    }

/* Transposes a square in registers. It only moves bits. */
VEC_INLINE void vec_transpose(vec rows[VEC_LANES]) {
    VEC_UNROLL for (int distance = BLOCK_LANES / 2; distance > 0; distance >>= 1) {
        VEC_UNROLL for (int row = 0; row < VEC_LANES; row++) {
            if (row & distance)
                continue;
            vec first = rows[row], second = rows[row | distance];
            rows[row] = VEC_SHUFFLE(first, second, LANE_ZIPPED, 0);
            rows[row | distance] = VEC_SHUFFLE(first, second, LANE_ZIPPED, 1);
        }
    }
#if VEC_BYTES >= 32
    VEC_EXCHANGE_RUNS(rows, BLOCK_LANES)
#endif
#if VEC_BYTES == 64
    VEC_EXCHANGE_RUNS(rows, 2 * BLOCK_LANES)
#endif
}

#endif
