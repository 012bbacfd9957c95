/* Conversions between dtypes. They are plain loops, which the compiler vectorizes. */
#include "backend/cpu/simd/map.h"

#define CONVERSION(name, To, From, statement)                                                      \
    static void name(MAP_PARAMETERS) {                                                             \
        (void)from_b, (void)from_c, (void)uniform;                                                 \
        To *restrict out = to; /* NOLINT(bugprone-macro-parentheses): a type */                    \
        const From *restrict in = from_a;                                                          \
        statement;                                                                                 \
    }

#define EACH_ELEMENT(expression)                                                                   \
    for (int64_t i = 0; i < count; i++)                                                            \
    out[i] = (expression)

#define FROM_BOOL(to, To) CONVERSION(bool_to_##to, To, uint8_t, EACH_ELEMENT((To)(in[i] != 0)))
#define TO_BOOL(from, From) CONVERSION(from##_to_bool, uint8_t, From, EACH_ELEMENT(in[i] != 0))
#define PLAIN(from, From, to, To) CONVERSION(from##_to_##to, To, From, EACH_ELEMENT((To)in[i]))

/* Vector units convert to 32 bits, so that is the route whenever every value fits. */
#define FLOAT_TO_INTEGER(from, From, to, To)                                                       \
    CONVERSION(from##_to_##to, To, From, {                                                         \
        if (from##_fit_32_bits(in, count))                                                         \
            EACH_ELEMENT((To)(int32_t)in[i]);                                                      \
        else                                                                                       \
            EACH_ELEMENT((To)cti_float_to_int(in[i]));                                             \
    })

static bool float32_fit_32_bits(const float *values, int64_t count) {
    int32_t misfits = 0;
    for (int64_t i = 0; i < count; i++)
        misfits |= !(fabsf(values[i]) < 0x1p31F);
    return !misfits;
}

static bool float64_fit_32_bits(const double *values, int64_t count) {
    int64_t misfits = 0;
    for (int64_t i = 0; i < count; i++)
        misfits |= !(fabs(values[i]) < 0x1p31);
    return !misfits;
}

/* Integers are written as unsigned, which wraps, so int8 and uint8 share their conversions. */
#define TO_INTEGERS(DEFINE, from, From)                                                            \
    DEFINE(from, From, 8_bits, uint8_t)                                                            \
    DEFINE(from, From, 16_bits, uint16_t)                                                          \
    DEFINE(from, From, 32_bits, uint32_t)                                                          \
    DEFINE(from, From, 64_bits, uint64_t)

#define FROM_NUMBER(TO_INTEGER, from, From)                                                        \
    TO_BOOL(from, From)                                                                            \
    TO_INTEGERS(TO_INTEGER, from, From)                                                            \
    PLAIN(from, From, float32, float)                                                              \
    PLAIN(from, From, float64, double)

/* clang-format off */
FROM_BOOL(8_bits, uint8_t)
FROM_BOOL(16_bits, uint16_t)
FROM_BOOL(32_bits, uint32_t)
FROM_BOOL(64_bits, uint64_t)
FROM_BOOL(float32, float)
FROM_BOOL(float64, double)
TO_BOOL(bool, uint8_t)
FROM_NUMBER(PLAIN, uint8, uint8_t)
FROM_NUMBER(PLAIN, int8, int8_t)
FROM_NUMBER(PLAIN, int16, int16_t)
FROM_NUMBER(PLAIN, int32, int32_t)
FROM_NUMBER(PLAIN, int64, int64_t)
FROM_NUMBER(FLOAT_TO_INTEGER, float32, float)
FROM_NUMBER(FLOAT_TO_INTEGER, float64, double)
CONVERSION(float16_to_float32, float, uint16_t, vec_widen_float16(out, in, count))
CONVERSION(float32_to_float16, uint16_t, float, vec_narrow_to_float16(out, in, count))
CONVERSION(bfloat16_to_float32, float, uint16_t, EACH_ELEMENT(cti_from_bfloat16(in[i])))
CONVERSION(float32_to_bfloat16, uint16_t, float, EACH_ELEMENT(cti_to_bfloat16(in[i])))

#define ENTRIES(from)                                                                              \
    [CT_BOOL] = from##_to_bool, [CT_UINT8] = from##_to_8_bits, [CT_INT8] = from##_to_8_bits,       \
    [CT_INT16] = from##_to_16_bits, [CT_INT32] = from##_to_32_bits,                                \
    [CT_INT64] = from##_to_64_bits, [CT_FLOAT32] = from##_to_float32,                              \
    [CT_FLOAT64] = from##_to_float64

const cti_conversions CTI_PER_ISA(cti_dtype_conversions) = {{
    [CT_BOOL] = {ENTRIES(bool)},
    [CT_UINT8] = {ENTRIES(uint8)},
    [CT_INT8] = {ENTRIES(int8)},
    [CT_INT16] = {ENTRIES(int16)},
    [CT_INT32] = {ENTRIES(int32)},
    [CT_INT64] = {ENTRIES(int64)},
    [CT_FLOAT16] = {[CT_FLOAT32] = float16_to_float32},
    [CT_BFLOAT16] = {[CT_FLOAT32] = bfloat16_to_float32},
    [CT_FLOAT32] = {ENTRIES(float32), [CT_FLOAT16] = float32_to_float16,
                    [CT_BFLOAT16] = float32_to_bfloat16},
    [CT_FLOAT64] = {ENTRIES(float64)},
}};
/* clang-format on */
