/* The opcodes on floats. */
#include "backend/cpu/simd/map.h"
#include "backend/cpu/simd/vec_activation.h"
#include "backend/cpu/simd/vec_tanh.h"
#include "backend/cpu/simd/vec_trig.h"
#include "base/numbers.h"

/* Where truncating the quotient, which leaves `rest`, rounded it up. */
VEC_INLINE ivec truncation_rounds_up(vec rest, vec b) {
    return (rest != 0) & ((rest < 0) ^ (b < 0));
}

VEC_INLINE vec floored_remainder(vec a, vec b) {
    vec rest = vec_fmod(a, b);
    return vec_copysign(vec_select(truncation_rounds_up(rest, b), rest + b, rest), b);
}

/* floor(a / b) can be one too large, where the quotient rounds up to a whole number. */
VEC_INLINE vec floored_quotient(vec a, vec b) {
    vec rest = vec_fmod(a, b), quotient = (a - rest) / b;
    quotient = vec_select(truncation_rounds_up(rest, b), quotient - 1, quotient);
    vec below = vec_floor(quotient);
    quotient = vec_select(quotient - below > (real)0.5, below + 1, below);
    return vec_select(b == 0, a / b, vec_copysign(quotient, (vec)((ivec)a ^ (ivec)b)));
}

/* Unlike a square root, pow takes -0 and -inf as if they were positive. */
VEC_INLINE vec half_power(vec x) {
    return vec_sqrt(vec_select(x == -(real)INFINITY, -x, x + 0));
}

/* vec_max and vec_min keep a NaN in their second operand, so only the bounds need a test. */
VEC_INLINE vec clamped(vec x, vec low, vec high) {
    return (vec)((ivec)vec_min(high, vec_max(low, x)) | vec_is_nan(low) | vec_is_nan(high));
}

/* clang-format off */
UNARY_MAP(map_neg, real, -a)
UNARY_MAP(map_abs, real, vec_abs(a))
UNARY_MAP(map_sign, real, (vec)((vec_abs(a) > 0) & (ivec)vec_copysign(vec_splat(1), a)))
UNARY_MAP(map_relu, real, vec_max(vec_splat(0), a))
UNARY_MAP(map_floor, real, vec_floor(a))
UNARY_MAP(map_ceil, real, vec_ceil(a))
UNARY_MAP(map_trunc, real, vec_trunc(a))
UNARY_MAP(map_round, real, vec_round(a))
UNARY_MAP(map_sqrt, real, vec_sqrt(a))
UNARY_MAP(map_rsqrt, real, 1 / vec_sqrt(a))
UNARY_MAP(map_reciprocal, real, 1 / a)
UNARY_MAP(map_exp, real, vec_exp(a))
UNARY_MAP(map_exp2, real, vec_exp2(a))
UNARY_MAP(map_expm1, real, vec_expm1(a))
UNARY_MAP(map_log, real, vec_log(a))
UNARY_MAP(map_log2, real, vec_log2(a))
UNARY_MAP(map_log10, real, vec_log10(a))
UNARY_MAP(map_log1p, real, vec_log1p(a))
UNARY_MAP(map_sin, real, vec_sin(a))
UNARY_MAP(map_cos, real, vec_cos(a))
UNARY_MAP(map_tan, real, vec_tan(a))
UNARY_MAP(map_asin, real, vec_asin(a))
UNARY_MAP(map_acos, real, vec_acos(a))
UNARY_MAP(map_atan, real, vec_atan(a))
UNARY_MAP(map_sinh, real, vec_sinh(a))
UNARY_MAP(map_cosh, real, vec_cosh(a))
UNARY_MAP(map_tanh, real, vec_tanh(a))
UNARY_MAP(map_erf, real, vec_erf(a))
UNARY_MAP(map_erfc, real, vec_erfc(a))
UNARY_MAP(map_sigmoid, real, vec_sigmoid(a))
UNARY_MAP(map_gelu, real, vec_gelu(a))
UNARY_MAP(map_gelu_tanh, real, vec_gelu_tanh(a))
UNARY_MAP(map_silu, real, vec_silu(a))

BINARY_MAP(map_add, real, a + b)
BINARY_MAP(map_sub, real, a - b)
BINARY_MAP(map_mul, real, a * b)
BINARY_MAP(map_div, real, a / b)
BINARY_MAP(map_trunc_div, real, vec_trunc(a / b))
BINARY_MAP(map_atan2, real, vec_atan2(a, b))
BINARY_MAP(map_maximum, real, vec_maximum(a, b))
BINARY_MAP(map_minimum, real, vec_minimum(a, b))
BINARY_MAP(map_relu_backward, real, (vec)((ivec)a & ~(b <= 0)))
BINARY_MAP(map_tanh_backward, real, a * vec_fma(-b, b, vec_splat(1)))
BINARY_MAP(map_sigmoid_backward, real, a * b * (1 - b))
BINARY_MAP(map_gelu_backward, real, a * vec_gelu_slope(b))
BINARY_MAP(map_gelu_tanh_backward, real, a * vec_gelu_tanh_slope(b))
BINARY_MAP(map_silu_backward, real, a * vec_silu_slope(b))
BINARY_MAP(map_floor_div, real, floored_quotient(a, b))
BINARY_MAP(map_remainder, real, floored_remainder(a, b))
BINARY_MAP(map_fmod, real, vec_fmod(a, b))

TERNARY_MAP(map_muladd, real, vec_fma(b, c, a))
TERNARY_MAP(map_clamp, real, clamped(a, b, c))
ORDER_MAPS(real)

UNARY_MAP(map_power_0, real, ((void)a, vec_splat(1)))
UNARY_MAP(map_power_1, real, a)
UNARY_MAP(map_power_2, real, a * a)
UNARY_MAP(map_power_3, real, a * a * a)
UNARY_MAP(map_power_minus_2, real, 1 / a / a)
UNARY_MAP(map_power_half, real, half_power(a))
UNARY_MAP(map_power_minus_half, real, 1 / half_power(a))
#if REAL_BYTES == 8
SCALAR_BINARY_MAP(map_any_power, real, pow(a, b))
#else
extern cti_map_fn *const CTI_PER_ISA(cti_float32_power);
#define map_any_power CTI_PER_ISA(cti_float32_power)
#endif

static void map_pow(MAP_PARAMETERS) {
    static const struct {
        real exponent;
        cti_map_fn *map;
    } shortcuts[] = {
        {2, map_power_2}, {1, map_power_1}, {3, map_power_3}, {0, map_power_0},
        {-1, map_reciprocal}, {-2, map_power_minus_2},
        {0.5F, map_power_half}, {-0.5F, map_power_minus_half},
    };
    cti_map_fn *map = map_any_power;
    if ((uniform & 2) || count == 1)
        for (int i = 0; i < CTI_COUNT(shortcuts); i++)
            if (shortcuts[i].exponent == *(const real *)from_b)
                map = shortcuts[i].map;
    map(to, from_a, from_b, from_c, count, uniform);
}

const cti_maps CTI_PER_REAL(cti_float_maps) = {{
    [CTI_NEG] = map_neg, [CTI_ABS] = map_abs, [CTI_SIGN] = map_sign, [CTI_RELU] = map_relu,
    [CTI_FLOOR] = map_floor, [CTI_CEIL] = map_ceil, [CTI_TRUNC] = map_trunc,
    [CTI_ROUND] = map_round, [CTI_SQRT] = map_sqrt, [CTI_RSQRT] = map_rsqrt,
    [CTI_RECIPROCAL] = map_reciprocal, [CTI_EXP] = map_exp, [CTI_EXP2] = map_exp2,
    [CTI_EXPM1] = map_expm1, [CTI_LOG] = map_log, [CTI_LOG2] = map_log2, [CTI_LOG10] = map_log10,
    [CTI_LOG1P] = map_log1p, [CTI_SIN] = map_sin, [CTI_COS] = map_cos, [CTI_TAN] = map_tan,
    [CTI_ASIN] = map_asin, [CTI_ACOS] = map_acos, [CTI_ATAN] = map_atan, [CTI_SINH] = map_sinh,
    [CTI_COSH] = map_cosh, [CTI_TANH] = map_tanh, [CTI_ERF] = map_erf, [CTI_ERFC] = map_erfc,
    [CTI_SIGMOID] = map_sigmoid, [CTI_GELU] = map_gelu, [CTI_GELU_TANH] = map_gelu_tanh,
    [CTI_SILU] = map_silu, [CTI_ADD] = map_add, [CTI_SUB] = map_sub, [CTI_MUL] = map_mul,
    [CTI_DIV] = map_div, [CTI_FLOOR_DIV] = map_floor_div, [CTI_TRUNC_DIV] = map_trunc_div,
    [CTI_REMAINDER] = map_remainder, [CTI_FMOD] = map_fmod, [CTI_POW] = map_pow,
    [CTI_ATAN2] = map_atan2, [CTI_MAXIMUM] = map_maximum, [CTI_MINIMUM] = map_minimum,
    [CTI_RELU_BACKWARD] = map_relu_backward, [CTI_TANH_BACKWARD] = map_tanh_backward,
    [CTI_SIGMOID_BACKWARD] = map_sigmoid_backward, [CTI_GELU_BACKWARD] = map_gelu_backward,
    [CTI_GELU_TANH_BACKWARD] = map_gelu_tanh_backward, [CTI_SILU_BACKWARD] = map_silu_backward,
    [CTI_MULADD] = map_muladd, [CTI_CLAMP] = map_clamp,
    ORDER_MAP_ENTRIES,
}};
/* clang-format on */
