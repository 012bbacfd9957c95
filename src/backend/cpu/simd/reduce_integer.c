/* Reductions of int64 and of bools. */
#define CTI_BUILD_FLOAT64 /* whose `ivec` has 64-bit lanes */
#include "backend/cpu/simd/fold.h"
#include "backend/cpu/simd/vec_integer.h"

/* Here a `vec` only carries the bits of integers. */
VEC_INLINE vec combine(cti_reduction reduction, vec a, vec b) {
    switch (reduction) {
    case CTI_REDUCE_SUM: return (vec)((uvec)a + (uvec)b);
    case CTI_REDUCE_PRODUCT: return (vec)((uvec)a * (uvec)b);
    case CTI_REDUCE_MAX: return (vec)ivec_max((ivec)a, (ivec)b);
    default: return (vec)ivec_min((ivec)a, (ivec)b);
    }
}

VEC_INLINE vec identity(cti_reduction reduction) {
    switch (reduction) {
    case CTI_REDUCE_SUM: return (vec)(ivec){0};
    case CTI_REDUCE_PRODUCT: return (vec)((ivec){0} + 1);
    case CTI_REDUCE_MAX: return (vec)((ivec){0} + INT64_MIN);
    default: return (vec)((ivec){0} + INT64_MAX);
    }
}

/* The greatest byte is not 0 if any is true, and the least if all are. */
#define BOOL_REDUCER(name, start, keeps)                                                           \
    static void name##_merge(void *totals, void *errors, const void *parts, int64_t count) {       \
        (void)errors;                                                                              \
        uint8_t *restrict out = totals;                                                            \
        const uint8_t *restrict in = parts;                                                        \
        for (int64_t i = 0; i < count; i++)                                                        \
            out[i] = (in[i] keeps out[i] ? in[i] : out[i]) != 0;                                   \
    }                                                                                              \
    static void name##_down(FOLD_PARAMETERS) {                                                     \
        memset(to, start, (size_t)columns);                                                        \
        for (int64_t row = 0; row < rows; row++)                                                   \
            name##_merge(to, NULL, (const char *)from + row * row_stride, columns);                \
    }                                                                                              \
    static void name##_across(FOLD_PARAMETERS) {                                                   \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            const uint8_t *in = (const uint8_t *)from + row * row_stride;                          \
            uint8_t kept = start;                                                                  \
            for (int64_t i = 0; i < columns; i++)                                                  \
                kept = in[i] keeps kept ? in[i] : kept;                                            \
            ((uint8_t *)to)[row] = kept != 0;                                                      \
        }                                                                                          \
    }

/* clang-format off */
FOLDS(sum, CTI_REDUCE_SUM)
FOLDS(product, CTI_REDUCE_PRODUCT)
FOLDS(max, CTI_REDUCE_MAX)
FOLDS(min, CTI_REDUCE_MIN)
PLAIN_MERGE(sum, CTI_REDUCE_SUM)
PLAIN_MERGE(product, CTI_REDUCE_PRODUCT)
PLAIN_MERGE(max, CTI_REDUCE_MAX)
PLAIN_MERGE(min, CTI_REDUCE_MIN)
BOOL_REDUCER(any, 0, >)
BOOL_REDUCER(all, 1, <)

const cti_reducers CTI_PER_ISA(cti_integer_reducers) = {{
    [CTI_REDUCE_SUM] = REDUCER(sum), [CTI_REDUCE_PRODUCT] = REDUCER(product),
    [CTI_REDUCE_MAX] = REDUCER(max), [CTI_REDUCE_MIN] = REDUCER(min),
}};

const cti_reducers CTI_PER_ISA(cti_bool_reducers) = {{
    [CTI_REDUCE_MAX] = REDUCER(any), [CTI_REDUCE_MIN] = REDUCER(all),
}};
/* clang-format on */
