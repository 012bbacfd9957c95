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

/* The two halves of a[0], b[0], a[1], b[1], ... */
VEC_INLINE vec vec_interleave_low(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_INTERLEAVED, 0);
}

VEC_INLINE vec vec_interleave_high(vec a, vec b) {
    return VEC_SHUFFLE(a, b, LANE_INTERLEAVED, 1);
}

/* As vec_store_up_to, but of integers, which become int64. */
VEC_INLINE void vec_store_positions(int64_t *to, ivec positions, int64_t room) {
    if (room < VEC_LANES) {
        for (int lane = 0; lane < room; lane++)
            to[lane] = positions[lane];
        return;
    }
#if REAL_BYTES == 8
    memcpy(to, &positions, sizeof positions);
#else
    typedef int64_t widened __attribute__((vector_size(2 * VEC_BYTES)));
    widened wide = __builtin_convertvector(positions, widened);
    memcpy(to, &wide, sizeof wide);
#endif
}

#if REAL_BYTES == 8
/* The whole product of the low 32 bits of each lane. */
VEC_INLINE uvec vec_multiply_low_halves(uvec a, uvec b) {
#if VEC_BYTES == 64
    return (uvec)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif VEC_BYTES == 32
    return (uvec)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return (uvec){(a[0] & UINT32_MAX) * (b[0] & UINT32_MAX),
                  (a[1] & UINT32_MAX) * (b[1] & UINT32_MAX)};
#endif
}
#endif

#endif
