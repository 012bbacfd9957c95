/* Makes a cti_map_fn out of an expression in `a`, `b` and `c`.
 *
 * A vector map names the kind of its result and of each operand. A kind K has a type K_lanes, an
 * element size K_SIZE, and functions K_load and K_store that take 1 to VEC_LANES elements. */
#ifndef COTAN_BACKEND_CPU_SIMD_MAP_H
#define COTAN_BACKEND_CPU_SIMD_MAP_H

#include "backend/cpu/primitives.h"
#include "backend/cpu/simd/vec_bytes.h"

typedef vec real_lanes;
typedef ivec signed_lanes;
typedef uvec unsigned_lanes;
typedef ivec mask_lanes;
typedef int none_lanes;

enum {
    real_SIZE = REAL_BYTES,
    signed_SIZE = REAL_BYTES,
    unsigned_SIZE = REAL_BYTES,
    mask_SIZE = 1,
    none_SIZE = 0,
};

VEC_INLINE vec real_load(const void *from, int count) {
    return count == VEC_LANES ? vec_load(from) : vec_load_first(from, count);
}

VEC_INLINE void real_store(void *to, vec lanes, int count) {
    if (count == VEC_LANES)
        vec_store(to, lanes);
    else
        vec_store_first(to, lanes, count);
}

#define signed_load(from, count) ((ivec)real_load(from, count))
#define signed_store(to, lanes, count) real_store(to, (vec)(lanes), count)
#define unsigned_load(from, count) ((uvec)real_load(from, count))
#define unsigned_store signed_store
#define none_load(from, count) 0

VEC_INLINE ivec mask_load(const void *from, int count) {
    if (count == VEC_LANES)
        return vec_load_bools(from);
    uint8_t bytes[VEC_LANES] = {0};
    memcpy(bytes, from, (size_t)count);
    return vec_load_bools(bytes);
}

VEC_INLINE void mask_store(void *to, ivec mask, int count) {
    uint8_t bytes[VEC_LANES];
    vec_store_bools(bytes, mask);
    memcpy(to, bytes, (size_t)count);
}

/* Walks over an operand. A uniform one stays on a vector of copies. */
typedef struct stream {
    const char *at;
    int64_t step;
} stream;

VEC_INLINE stream open_stream(const void *from, int size, bool uniform, bvec *copies) {
    if (size == 0 || !uniform)
        return (stream){from, (int64_t)size * VEC_LANES};
    *copies = vec_repeat_element(from, size);
    return (stream){(const char *)copies, 0};
}

#define MAP_PARAMETERS                                                                             \
    void *to, const void *from_a, const void *from_b, const void *from_c, int64_t count,           \
        unsigned uniform

#define MAP_LANES(TO, A, B, C, expression, lanes)                                                  \
    do {                                                                                           \
        A##_lanes a = A##_load(in_a.at, lanes);                                                    \
        B##_lanes b __attribute__((unused)) = B##_load(in_b.at, lanes);                            \
        C##_lanes c __attribute__((unused)) = C##_load(in_c.at, lanes);                            \
        TO##_store(out, expression, lanes);                                                        \
    } while (0)

#define VECTOR_MAP(name, TO, A, B, C, expression)                                                  \
    static void name(MAP_PARAMETERS) {                                                             \
        bvec copies[3];                                                                            \
        stream in_a = open_stream(from_a, A##_SIZE, B##_SIZE > 0 && (uniform & 1), &copies[0]);    \
        stream in_b = open_stream(from_b, B##_SIZE, uniform & 2, &copies[1]);                      \
        stream in_c = open_stream(from_c, C##_SIZE, uniform & 4, &copies[2]);                      \
        char *out = to;                                                                            \
        for (; count >= VEC_LANES; count -= VEC_LANES) {                                           \
            MAP_LANES(TO, A, B, C, expression, VEC_LANES);                                         \
            out += (int64_t)TO##_SIZE * VEC_LANES;                                                 \
            in_a.at += in_a.step;                                                                  \
            if (B##_SIZE > 0)                                                                      \
                in_b.at += in_b.step;                                                              \
            if (C##_SIZE > 0)                                                                      \
                in_c.at += in_c.step;                                                              \
        }                                                                                          \
        if (count > 0)                                                                             \
            MAP_LANES(TO, A, B, C, expression, (int)count);                                        \
    }

#define UNARY_MAP(name, K, expression) VECTOR_MAP(name, K, K, none, none, expression)
#define BINARY_MAP(name, K, expression) VECTOR_MAP(name, K, K, K, none, expression)
#define TERNARY_MAP(name, K, expression) VECTOR_MAP(name, K, K, K, K, expression)

/* The six comparisons, and `where`. */
#define ORDER_MAPS(K)                                                                              \
    VECTOR_MAP(map_eq, mask, K, K, none, a == b)                                                   \
    VECTOR_MAP(map_ne, mask, K, K, none, a != b)                                                   \
    VECTOR_MAP(map_lt, mask, K, K, none, a < b)                                                    \
    VECTOR_MAP(map_le, mask, K, K, none, a <= b)                                                   \
    VECTOR_MAP(map_gt, mask, K, K, none, a > b)                                                    \
    VECTOR_MAP(map_ge, mask, K, K, none, a >= b)                                                   \
    VECTOR_MAP(map_where, real, mask, real, real, vec_select(a, b, c))

#define ORDER_MAP_ENTRIES                                                                          \
    [CTI_EQ] = map_eq, [CTI_NE] = map_ne, [CTI_LT] = map_lt, [CTI_LE] = map_le, [CTI_GT] = map_gt, \
    [CTI_GE] = map_ge, [CTI_WHERE] = map_where

/* For what has no vector form: one pair of elements of `type` at a time. */
#define SCALAR_BINARY_MAP(name, type, expression)                                                  \
    static void name(MAP_PARAMETERS) {                                                             \
        (void)from_c;                                                                              \
        for (int64_t i = 0; i < count; i++) {                                                      \
            type a = ((const type *)from_a)[uniform & 1 ? 0 : i];                                  \
            type b = ((const type *)from_b)[uniform & 2 ? 0 : i];                                  \
            ((type *)to)[i] = (expression);                                                        \
        }                                                                                          \
    }

#endif
