/* float32 powers, as exp(y log x) in float64, where that loses nothing that float32 would show. */
#define CTI_BUILD_FLOAT64
#include "backend/cpu/simd/map.h"
#include "backend/cpu/simd/vec_math.h"

typedef float floats __attribute__((vector_size(VEC_BYTES / 2)));
typedef vec float_lanes;
enum { float_SIZE = sizeof(float) };

VEC_INLINE vec float_load(const void *from, int count) {
    floats narrow = {0};
    memcpy(&narrow, from, (size_t)count * sizeof(float));
    return __builtin_convertvector(narrow, vec);
}

VEC_INLINE void float_store(void *to, vec lanes, int count) {
    floats narrow = __builtin_convertvector(lanes, floats);
    memcpy(to, &narrow, (size_t)count * sizeof(float));
}

VEC_INLINE vec power(vec x, vec y) {
    vec size = vec_abs(x), result = vec_exp(y * vec_log(size));
    result = vec_select((size == 1) | (y == 0), vec_splat(1), result);
    if (!vec_any((ivec)x < 0))
        return result;
    ivec whole = vec_round(y) == y, odd = whole & (vec_round(y / 2) != y / 2);
    result = (vec)((ivec)result | (vec_sign_bit(x) & odd));
    return vec_select((x < 0) & (size < INFINITY) & ~whole, vec_splat(NAN), result);
}

VECTOR_MAP(map_power, float, float, float, none, power(a, b))

cti_map_fn *const CTI_PER_ISA(cti_float32_power) = map_power;
