/* Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011). */
#include "backend/cpu/random.h"

/* Each word sits in the low half of a 64-bit lane, which has room for its products. */
#define CTI_BUILD_FLOAT64
#include "backend/cpu/simd/vec_lanes.h"

enum { ROUNDS = 10, CHAINS = 2 /* side by side, to hide the multiplier's latency */ };

_Static_assert(CTI_PHILOX_BATCH % (CHAINS * VEC_LANES) == 0, "a batch is whole vectors");

static const uint32_t multipliers[2] = {0xD2511F53, 0xCD9E8D57};
static const uint32_t key_increments[2] = {0x9E3779B9, 0xBB67AE85};

VEC_INLINE uvec splat_bits(uint64_t bits) {
    return bits + (uvec){0};
}

VEC_INLINE void mix(uvec state[4], const uvec key[2]) {
    uvec first = vec_multiply_low_halves(state[0], splat_bits(multipliers[0]));
    uvec second = vec_multiply_low_halves(state[2], splat_bits(multipliers[1]));
    state[0] = second >> 32 ^ (state[1] ^ key[0]);
    state[1] = second;
    state[2] = first >> 32 ^ (state[3] ^ key[1]);
    state[3] = first;
}

VEC_INLINE void store_blocks(uint32_t *words, const uvec state[4]) {
    vec front = (vec)((state[0] & UINT32_MAX) | state[1] << 32);
    vec back = (vec)((state[2] & UINT32_MAX) | state[3] << 32);
    vec_store((real *)words, vec_interleave_low(front, back));
    vec_store((real *)words + VEC_LANES, vec_interleave_high(front, back));
}

static void fill(uint32_t *words, uint64_t seed, uint64_t draw, uint64_t first_block,
                 int64_t blocks) {
    uvec keys[ROUNDS][2];
    for (uint64_t round = 0; round < ROUNDS; round++) {
        keys[round][0] = splat_bits(seed) + round * key_increments[0];
        keys[round][1] = splat_bits(seed >> 32) + round * key_increments[1];
    }
    uvec numbers = (uvec)vec_lane_numbers() + first_block;
    for (int64_t block = 0; block < blocks; block += (int64_t)CHAINS * VEC_LANES) {
        uvec states[CHAINS][4];
        VEC_UNROLL for (int chain = 0; chain < CHAINS; chain++) {
            states[chain][0] = numbers;
            states[chain][1] = numbers >> 32;
            states[chain][2] = splat_bits(draw);
            states[chain][3] = splat_bits(draw >> 32);
            numbers += VEC_LANES;
        }
        VEC_UNROLL for (int round = 0; round < ROUNDS; round++) {
            VEC_UNROLL for (int chain = 0; chain < CHAINS; chain++) {
                mix(states[chain], keys[round]);
            }
        }
        VEC_UNROLL for (int64_t chain = 0; chain < CHAINS; chain++) {
            store_blocks(words + 4 * (block + chain * VEC_LANES), states[chain]);
        }
    }
}

static void mark_below(uint8_t *restrict marks, const uint32_t *restrict words, int64_t count,
                       uint32_t threshold) {
    for (int64_t i = 0; i < count; i++)
        marks[i] = words[i] < threshold;
}

const cti_philox_code CTI_PER_ISA(cti_philox) = {fill, mark_below};
