/* Loading and storing some lanes, interleaving them, and integer lanes. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_LANES_H
#define COTAN_BACKEND_CPU_SIMD_VEC_LANES_H

#include "backend/cpu/simd/vec.h"

/* As many lanes as there is room for, which must not be negative. */
VEC_INLINE vec vec_load_up_to(const real *from, int64_t room) {
    return room >= VEC_LANES ? vec_load(from) : vec_load_first(from, (int)room);
}

VEC_INLINE void vec_store_up_to(real *to, vec value, int64_t room) {
    if (room >= VEC_LANES)
        vec_store(to, value);
    else
        vec_store_first(to, value, (int)room);
}

#define LANE_ALTERNATE(lane, first) (2 * (lane) + (first))
#define LANE_INTERLEAVED(lane, half) ((lane) % 2 * VEC_LANES + ((half)*VEC_LANES + (lane)) / 2)

/* Lanes 0, 2, 4, ... and 1, 3, 5, ... of a and b, laid end to end. */
VEC_INLINE vec vec_even_lanes(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_ALTERNATE, 0);
}

VEC_INLINE vec vec_odd_lanes(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_ALTERNATE, 1);
}

/* vec_even_lanes in whatever order is quickest, and the shuffle that puts that order right, which
 * is its own inverse. AVX2 is slow to move lanes between its blocks of 16 bytes. */
#if VEC_BYTES == 32
#define LANE_IN_BLOCK(lane, n)                                                                     \
    (2 * (lane) % BLOCK_LANES + (lane) / BLOCK_LANES * BLOCK_LANES +                               \
     2 * (lane) / BLOCK_LANES % 2 * VEC_LANES)
#define LANE_UNMIXED(lane, run)                                                                    \
    ((lane) / (run) == 1 ? (lane) + (run) : (lane) / (run) == 2 ? (lane) - (run) : (lane))

VEC_INLINE vec vec_even_lanes_mixed(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_IN_BLOCK, 0);
}

VEC_INLINE vec vec_unmix(vec x) {
    return VEC_SHUFFLE(x, x, LANE_UNMIXED, VEC_LANES / 4);
}
#else
#define vec_even_lanes_mixed vec_even_lanes
#define vec_unmix(x) (x)
#endif

/* The two halves of a[0], b[0], a[1], b[1], ... */
VEC_INLINE vec vec_interleave_low(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_INTERLEAVED, 0);
}

VEC_INLINE vec vec_interleave_high(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_INTERLEAVED, 1);
}

/* As vec_store_up_to, but of integers, none negative, which become int64. */
VEC_INLINE void vec_store_positions(int64_t *to, ivec positions, int64_t room) {
    if (room < VEC_LANES) {
        for (int lane = 0; lane < room; lane++)
            to[lane] = positions[lane];
        return;
    }
#if REAL_BYTES == 8
    memcpy(to, &positions, sizeof positions);
#else
    vec low = vec_interleave_low((vec)positions, (vec){0});
    vec high = vec_interleave_high((vec)positions, (vec){0});
    memcpy(to, &low, sizeof low);
    memcpy(to + VEC_LANES / 2, &high, sizeof high);
#endif
}

#if REAL_BYTES == 8
/* The whole product of the low 32 bits of each lane. */
VEC_INLINE uvec vec_multiply_low_halves(uvec a, uvec b) {
#if VEC_BYTES == 64
    return (uvec)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif VEC_BYTES == 32
    return (uvec)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#elif defined(CTI_BUILD_NEON)
    return (uvec)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b));
#else
    return (uvec){(a[0] & UINT32_MAX) * (b[0] & UINT32_MAX),
                  (a[1] & UINT32_MAX) * (b[1] & UINT32_MAX)};
#endif
}
#endif

#endif
