/* Vectors of integers as wide as a `real`. */
#ifndef COTAN_BACKEND_CPU_SIMD_VEC_INTEGER_H
#define COTAN_BACKEND_CPU_SIMD_VEC_INTEGER_H

#include "backend/cpu/simd/vec.h"

VEC_INLINE ivec ivec_select(ivec mask, ivec if_set, ivec if_clear) {
    return (ivec)vec_select(mask, (vec)if_set, (vec)if_clear);
}

VEC_INLINE ivec ivec_max(ivec a, ivec b) {
    return ivec_select(a > b, a, b);
}

VEC_INLINE ivec ivec_min(ivec a, ivec b) {
    return ivec_select(a < b, a, b);
}

#endif
