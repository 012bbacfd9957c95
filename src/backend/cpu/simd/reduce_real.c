/* Reductions of floats. */
#include "backend/cpu/simd/fold.h"

VEC_INLINE vec combine(cti_reduction reduction, vec a, vec b) {
    switch (reduction) {
    case CTI_REDUCE_SUM: return a + b;
    case CTI_REDUCE_PRODUCT: return a * b;
    case CTI_REDUCE_MAX: return vec_maximum(a, b);
    default: return vec_minimum(a, b);
    }
}

VEC_INLINE vec identity(cti_reduction reduction) {
    switch (reduction) {
    case CTI_REDUCE_SUM: return vec_splat(0);
    case CTI_REDUCE_PRODUCT: return vec_splat(1);
    case CTI_REDUCE_MAX: return vec_splat(-(real)INFINITY);
    default: return vec_splat((real)INFINITY);
    }
}

/* Kahan's summation. The error of an infinite total would turn it into NaN, so that is dropped. */
VEC_INLINE void add_compensated(real *totals, real *errors, const real *parts, int lanes) {
    vec before = real_load(totals, lanes),
        part = real_load(parts, lanes) + real_load(errors, lanes);
    vec after = before + part, error = part - (after - before);
    real_store(totals, after, lanes);
    real_store(errors, (vec)((ivec)error & (vec_abs(error) < (real)INFINITY)), lanes);
}

static void sum_merge(void *totals, void *errors, const void *parts, int64_t count) {
    int64_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        add_compensated((real *)totals + i, (real *)errors + i, (const real *)parts + i, VEC_LANES);
    if (i < count)
        add_compensated((real *)totals + i, (real *)errors + i, (const real *)parts + i,
                        (int)(count - i));
}

/* clang-format off */
FOLDS(sum, CTI_REDUCE_SUM)
FOLDS(product, CTI_REDUCE_PRODUCT)
FOLDS(max, CTI_REDUCE_MAX)
FOLDS(min, CTI_REDUCE_MIN)
PLAIN_MERGE(product, CTI_REDUCE_PRODUCT)
PLAIN_MERGE(max, CTI_REDUCE_MAX)
PLAIN_MERGE(min, CTI_REDUCE_MIN)

const cti_reducers CTI_PER_REAL(cti_float_reducers) = {{
    [CTI_REDUCE_SUM] = REDUCER(sum), [CTI_REDUCE_PRODUCT] = REDUCER(product),
    [CTI_REDUCE_MAX] = REDUCER(max), [CTI_REDUCE_MIN] = REDUCER(min),
}};
/* clang-format on */
