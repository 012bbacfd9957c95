/* The opcodes on bools. */
#include "backend/cpu/simd/map.h"

/* `expression` works on bits: it is given vectors of masks, and then single bytes of 0 or 1. */
#define BOOL_MAP(name, arity, expression)                                                          \
    static void name(MAP_PARAMETERS) {                                                             \
        const uint8_t *from[3] = {from_a, (arity) > 1 ? from_b : from_a,                           \
                                  (arity) > 2 ? from_c : from_a};                                  \
        uniform |= 7U << (arity);                                                                  \
        int64_t i = 0;                                                                             \
        for (; i + VEC_BYTES <= count; i += VEC_BYTES) {                                           \
            bvec a = masks_at(from[0], i, uniform & 1), b = masks_at(from[1], i, uniform & 2);     \
            bvec c = masks_at(from[2], i, uniform & 4), result = (expression)&1;                   \
            (void)b, (void)c;                                                                      \
            memcpy((uint8_t *)to + i, &result, sizeof result);                                     \
        }                                                                                          \
        for (; i < count; i++) {                                                                   \
            int a = from[0][uniform & 1 ? 0 : i] != 0, b = from[1][uniform & 2 ? 0 : i] != 0;      \
            int c = from[2][uniform & 4 ? 0 : i] != 0;                                             \
            (void)b, (void)c;                                                                      \
            ((uint8_t *)to)[i] = (expression)&1;                                                   \
        }                                                                                          \
    }

VEC_INLINE bvec masks_at(const uint8_t *from, int64_t i, bool uniform) {
    bvec bytes;
    if (uniform)
        bytes = vec_repeat_element(from, 1);
    else
        memcpy(&bytes, from + i, sizeof bytes);
    return (bvec)(bytes != 0);
}

/* clang-format off */
BOOL_MAP(map_not, 1, ~a)
BOOL_MAP(map_and, 2, a & b)
BOOL_MAP(map_or, 2, a | b)
BOOL_MAP(map_eq, 2, ~(a ^ b))
BOOL_MAP(map_ne, 2, a ^ b)
BOOL_MAP(map_lt, 2, ~a & b)
BOOL_MAP(map_le, 2, ~a | b)
BOOL_MAP(map_gt, 2, a & ~b)
BOOL_MAP(map_ge, 2, a | ~b)
BOOL_MAP(map_where, 3, (a & b) | (~a & c))

const cti_maps CTI_PER_ISA(cti_bool_maps) = {{
    [CTI_NOT] = map_not, [CTI_XOR] = map_ne,
    [CTI_ADD] = map_or, [CTI_MAXIMUM] = map_or, [CTI_OR] = map_or,
    [CTI_MUL] = map_and, [CTI_MINIMUM] = map_and, [CTI_AND] = map_and,
    ORDER_MAP_ENTRIES,
}};
/* clang-format on */
