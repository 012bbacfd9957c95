#include "backend/cpu/scalar_maps.h"

#include <math.h>

/* clang-format off */
#define ORDER_MAPS(MAP, dtype, type)                                                               \
    MAP(EQ, dtype, type, uint8_t, a == b) MAP(NE, dtype, type, uint8_t, a != b)                    \
    MAP(LT, dtype, type, uint8_t, a < b)  MAP(LE, dtype, type, uint8_t, a <= b)                    \
    MAP(GT, dtype, type, uint8_t, a > b)  MAP(GE, dtype, type, uint8_t, a >= b)

#define RING_MAPS(MAP, dtype, type)                                                                \
    MAP(ADD, dtype, type, type, a + b) MAP(SUB, dtype, type, type, a - b)                          \
    MAP(MUL, dtype, type, type, a * b) MAP(NEG, dtype, type, type, -a)

#define FLOAT_MAPS(MAP, dtype, type, suffix)                                                       \
    RING_MAPS(MAP, dtype, type) ORDER_MAPS(MAP, dtype, type) MAP(DIV, dtype, type, type, a / b)    \
    MAP(ABS, dtype, type, type, fabs##suffix(a)) MAP(SQRT, dtype, type, type, sqrt##suffix(a))

#define EACH_MAP(MAP)                                                                              \
    FLOAT_MAPS(MAP, FLOAT32, float, f) FLOAT_MAPS(MAP, FLOAT64, double, )                          \
    RING_MAPS(MAP, INT64, uint64_t) ORDER_MAPS(MAP, INT64, int64_t)                                \
    MAP(AND, BOOL, uint8_t, uint8_t, a && b) MAP(OR, BOOL, uint8_t, uint8_t, a || b)               \
    MAP(NOT, BOOL, uint8_t, uint8_t, !a)

#define EACH_CONVERSION(CONVERSION)                                                                \
    CONVERSION(FLOAT32, float, FLOAT64, double) CONVERSION(FLOAT64, double, FLOAT32, float)        \
    CONVERSION(INT64, int64_t, FLOAT64, double)
/* clang-format on */

#define PARAMETERS                                                                                 \
    void *to, const void *from_a, const void *from_b __attribute__((unused)),                      \
        const void *from_c __attribute__((unused)), int64_t count __attribute__((unused)),         \
        unsigned uniform __attribute__((unused))

#define DEFINE_MAP(opcode, dtype, type, result, expression)                                        \
    static void opcode##_##dtype(PARAMETERS) {                                                     \
        typedef type operand;                                                                      \
        typedef result value;                                                                      \
        operand a = *(const operand *)from_a;                                                      \
        operand b __attribute__((unused)) =                                                        \
            *(const operand *)(cti_opcode_arity(CTI_##opcode) > 1 ? from_b : from_a);              \
        *(value *)to = (expression);                                                               \
    }

#define DEFINE_CONVERSION(from_dtype, from_type, to_dtype, to_type)                                \
    static void from_dtype##_to_##to_dtype(PARAMETERS) {                                           \
        typedef from_type operand;                                                                 \
        typedef to_type value;                                                                     \
        *(value *)to = (value)(*(const operand *)from_a);                                          \
    }

EACH_MAP(DEFINE_MAP)
EACH_CONVERSION(DEFINE_CONVERSION)

#define LIST_MAP(opcode, dtype, ...) {CTI_##opcode, CT_##dtype, CT_##dtype, opcode##_##dtype},
#define LIST_CONVERSION(from_dtype, from_type, to_dtype, to_type)                                  \
    {CTI_CAST, CT_##from_dtype, CT_##to_dtype, from_dtype##_to_##to_dtype},

static const struct scalar_map {
    cti_opcode opcode;
    ct_dtype dtype, to_dtype; /* the second is a conversion's */
    cti_map_fn *map;
} maps[] = {EACH_MAP(LIST_MAP) EACH_CONVERSION(LIST_CONVERSION){0}};

cti_map_fn *cti_map_for_one(cti_map_fn *map) {
    for (const struct scalar_map *each = maps; each->map; each++)
        if (map == (each->opcode == CTI_CAST ? cti_find_conversion(each->dtype, each->to_dtype)
                                             : cti_find_map(each->opcode, each->dtype)))
            return each->map;
    return map;
}
