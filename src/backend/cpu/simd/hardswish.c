/* float32 hardswish, its gradient and hardsigmoid, with the arithmetic of their decompositions. */
#include "backend/cpu/hardswish.h"
#include "backend/cpu/simd/map.h"

/* vec_max and vec_min keep a NaN in their second operand. */
VEC_INLINE vec within(vec x, real low, real high) {
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

VEC_INLINE vec gradient(vec grad, vec x) {
    vec on_parabola = vec_fma(within(x, -3, 3), vec_splat((real)(1.0 / 3)), vec_splat(0.5F));
    return (vec)((ivec)(grad * vec_select(x >= 3, vec_splat(1), on_parabola)) & ~(x <= -3));
}

UNARY_MAP(map_forward, real, vec_max(vec_splat(-3), a) * (within(a + 3, 0, 6) / 6))
BINARY_MAP(map_backward, real, gradient(a, b))
UNARY_MAP(map_hardsigmoid, real, within(a + 3, 0, 6) / 6)

const cti_hardswish_code CTI_PER_ISA(cti_hardswish) = {map_forward, map_backward, map_hardsigmoid};
