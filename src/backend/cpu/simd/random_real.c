/* From random words to floats, by the rules in ../random.c. */
#include "backend/cpu/random.h"
#include "backend/cpu/simd/vec_lanes.h"
#include "backend/cpu/simd/vec_math.h"

#define REAL_BITS (8 * REAL_BYTES)
#define LAST_BIT_FRACTION BY_PRECISION(0x1p-32F, 0x1p-64) /* 2^-REAL_BITS */

VEC_INLINE vec to_real(uvec integers) {
    return __builtin_convertvector((ivec)integers, vec);
}

static void uniform(void *values, const uint32_t *words, int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        uvec bits = (uvec)vec_load((const real *)words + i) >> (REAL_BITS - FRACTION_BITS - 1);
        vec_store_up_to((real *)values + i, to_real(bits) * (1 / FIRST_COARSE_REAL / 2), count - i);
    }
}

/* Of an angle given as a fraction of a turn. Taylor's series do for an eighth of one. */
VEC_INLINE void sine_and_cosine(uvec turns, vec *sine, vec *cosine) {
    static const real sine_terms[] = {
        1,
        (real)(-1.0 / 6),
        (real)(1.0 / 120),
        (real)(-1.0 / 5040),
        (real)(1.0 / 362880),
        (real)(-1.0 / 39916800),
        (real)(1.0 / 6227020800),
        (real)(-1.0 / 1307674368000),
        (real)(1.0 / 355687428096000),
    };
    static const real cosine_terms[] = {
        1,
        (real)(-1.0 / 2),
        (real)(1.0 / 24),
        (real)(-1.0 / 720),
        (real)(1.0 / 40320),
        (real)(-1.0 / 3628800),
        (real)(1.0 / 479001600),
        (real)(-1.0 / 87178291200),
        (real)(1.0 / 20922789888000),
    };
    const real_unsigned half = (real_unsigned)1 << (REAL_BITS - 1), quarter = half / 2;
    vec rest = to_real(turns << 2) * (LAST_BIT_FRACTION * (real)M_PI_2), square = rest * rest;
    vec along = vec_horner(square, cosine_terms, BY_PRECISION(5, 9));
    vec across = vec_horner(square, sine_terms, BY_PRECISION(5, 9)) * rest;
    uvec quarters = turns + quarter / 2; /* the nearest number of them, in the top two bits */
    ivec swapped = (quarters & quarter) != 0;
    *sine = (vec)((uvec)vec_select(swapped, along, across) ^ (quarters & half));
    *cosine = (vec)((uvec)vec_select(swapped, across, along) ^ ((quarters + quarter) & half));
}

static void normal(void *values, const uint32_t *words, int64_t count) {
    for (int64_t i = 0; i < count; i += (int64_t)2 * VEC_LANES) {
        vec first = vec_load((const real *)words + i);
        vec second = vec_load((const real *)words + i + VEC_LANES);
        vec share = to_real((uvec)vec_even_lanes(first, second) >> 1) + (real)0.5;
        vec radius = vec_sqrt(-2 * vec_log(share * (2 * LAST_BIT_FRACTION)));
        vec sine, cosine;
        sine_and_cosine((uvec)vec_odd_lanes(first, second), &sine, &cosine);
        sine *= radius;
        cosine *= radius;
        vec_store_up_to((real *)values + i, vec_interleave_low(cosine, sine), count - i);
        if (count - i > VEC_LANES)
            vec_store_up_to((real *)values + i + VEC_LANES, vec_interleave_high(cosine, sine),
                            count - i - VEC_LANES);
    }
}

const cti_random_code CTI_PER_REAL(cti_random) = {uniform, normal};
