/* The opcodes on integers as wide as a `real`: all of int64's, and those that int32 can stand in
 * for. Whatever may overflow is done on unsigned lanes, which wrap. */
#include "backend/cpu/simd/map.h"
#include "backend/cpu/simd/vec_integer.h"

#if REAL_BYTES == 8

static inline int64_t truncated_quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static inline int64_t truncated_remainder(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

static inline bool truncation_rounds_up(int64_t a, int64_t b) {
    int64_t remainder = truncated_remainder(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0);
}

static inline int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (exponent = exponent < 0 ? exponent & 1 : exponent; exponent > 0; exponent >>= 1) {
        result *= exponent & 1 ? square : 1;
        square *= square;
    }
    return (int64_t)result;
}

/* clang-format off */
BINARY_MAP(map_shift_left, unsigned, (a << (b & 63)) & (uvec)(b < 64))
BINARY_MAP(map_shift_right, signed, a >> ((b | ((uvec)b > 63)) & 63))
SCALAR_BINARY_MAP(map_trunc_div, int64_t, truncated_quotient(a, b))
SCALAR_BINARY_MAP(map_floor_div, int64_t, truncated_quotient(a, b) - truncation_rounds_up(a, b))
SCALAR_BINARY_MAP(map_fmod, int64_t, truncated_remainder(a, b))
SCALAR_BINARY_MAP(map_remainder, int64_t,
                  truncated_remainder(a, b) + (truncation_rounds_up(a, b) ? b : 0))
SCALAR_BINARY_MAP(map_pow, int64_t, power(a, b))

#endif

UNARY_MAP(map_neg, unsigned, -a)
UNARY_MAP(map_abs, signed, ivec_max(a, (ivec)-(uvec)a))
UNARY_MAP(map_sign, signed, (a < 0) - (a > 0))
UNARY_MAP(map_relu, signed, a & (a > 0))
UNARY_MAP(map_not, signed, ~a)
BINARY_MAP(map_add, unsigned, a + b)
BINARY_MAP(map_sub, unsigned, a - b)
BINARY_MAP(map_mul, unsigned, a * b)
BINARY_MAP(map_maximum, signed, ivec_max(a, b))
BINARY_MAP(map_minimum, signed, ivec_min(a, b))
BINARY_MAP(map_and, signed, a & b)
BINARY_MAP(map_or, signed, a | b)
BINARY_MAP(map_xor, signed, a ^ b)
TERNARY_MAP(map_muladd, unsigned, a + b * c)
TERNARY_MAP(map_clamp, signed, ivec_min(ivec_max(a, b), c))
ORDER_MAPS(signed)

const cti_maps CTI_PER_REAL(cti_integer_maps) = {{
    [CTI_NEG] = map_neg, [CTI_ABS] = map_abs, [CTI_SIGN] = map_sign, [CTI_RELU] = map_relu,
    [CTI_NOT] = map_not, [CTI_ADD] = map_add, [CTI_SUB] = map_sub, [CTI_MUL] = map_mul,
    [CTI_MAXIMUM] = map_maximum, [CTI_MINIMUM] = map_minimum,
    [CTI_AND] = map_and, [CTI_OR] = map_or, [CTI_XOR] = map_xor,
    [CTI_MULADD] = map_muladd, [CTI_CLAMP] = map_clamp,
    ORDER_MAP_ENTRIES,
#if REAL_BYTES == 8
    [CTI_FLOOR_DIV] = map_floor_div, [CTI_TRUNC_DIV] = map_trunc_div,
    [CTI_REMAINDER] = map_remainder, [CTI_FMOD] = map_fmod, [CTI_POW] = map_pow,
    [CTI_SHIFT_LEFT] = map_shift_left, [CTI_SHIFT_RIGHT] = map_shift_right,
#endif
}};
/* clang-format on */
