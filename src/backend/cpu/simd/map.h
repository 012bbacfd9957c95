/* Makes a cti_map_fn out of an expression in `a`, `b` and `c`.
 *
 * A vector map names the kind of its result and of each operand. A kind K has a type K_lanes, an
 * element size K_SIZE, and functions K_load and K_store that take 1 to VEC_LANES elements. */
#ifndef COTAN_BACKEND_CPU_SIMD_MAP_H
#define COTAN_BACKEND_CPU_SIMD_MAP_H

#include "backend/cpu/primitives.h"
#include "backend/cpu/simd/vec_bytes.h"
#include "base/numbers.h"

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
    if (count == VEC_LANES) {
        vec_store_bools(to, mask);
        return;
    }
    uint8_t bytes[VEC_LANES];
    vec_store_bools(bytes, mask);
    memcpy(to, bytes, (size_t)count);
}

/* Walks over an operand, two vectors at a time. A uniform one stays on two vectors of copies. */
typedef struct stream {
    const char *at;
    int64_t step;
} stream;

VEC_INLINE stream open_stream(const void *from, int size, bool uniform, bvec copies[2]) {
    if (size == 0 || !uniform)
        return (stream){from, (int64_t)2 * VEC_LANES * size};
    copies[0] = copies[1] = vec_repeat_element(from, size);
    return (stream){(const char *)copies, 0};
}

#define MAP_PARAMETERS                                                                             \
    void *to, const void *from_a, const void *from_b, const void *from_c, int64_t count,           \
        unsigned uniform

#define VECTOR_MAP(name, TO, A, B, C, expression)                                                  \
    VEC_INLINE TO##_lanes name##_at(stream in[3], int64_t first, int lanes) {                      \
        A##_lanes a = A##_load(in[0].at + first * A##_SIZE, lanes);                                \
        B##_lanes b __attribute__((unused)) = B##_load(in[1].at + first * B##_SIZE, lanes);        \
        C##_lanes c __attribute__((unused)) = C##_load(in[2].at + first * C##_SIZE, lanes);        \
        return expression;                                                                         \
    }                                                                                              \
    static void name(MAP_PARAMETERS) {                                                             \
        enum { ARITY = 1 + (B##_SIZE > 0) + (C##_SIZE > 0), PAIR = 2 * VEC_LANES };                \
        bvec copies[3][2];                                                                         \
        stream in[3] = {open_stream(from_a, A##_SIZE, ARITY > 1 && (uniform & 1), copies[0]),      \
                        open_stream(from_b, B##_SIZE, uniform & 2, copies[1]),                     \
                        open_stream(from_c, C##_SIZE, uniform & 4, copies[2])};                    \
        char *out = to;                                                                            \
        for (; count >= PAIR; count -= PAIR, out += (int64_t)PAIR * TO##_SIZE) {                   \
            TO##_lanes first = name##_at(in, 0, VEC_LANES);                                        \
            TO##_lanes second = name##_at(in, VEC_LANES, VEC_LANES);                               \
            TO##_store(out, first, VEC_LANES);                                                     \
            TO##_store(out + (int64_t)VEC_LANES * TO##_SIZE, second, VEC_LANES);                   \
            for (int i = 0; i < ARITY; i++)                                                        \
                in[i].at += in[i].step;                                                            \
        }                                                                                          \
        _Pragma("GCC unroll 1") for (int64_t done = 0; done < count; done += VEC_LANES) {          \
            int lanes = (int)cti_min(count - done, VEC_LANES);                                     \
            TO##_store(out + done * TO##_SIZE, name##_at(in, done, lanes), lanes);                 \
        }                                                                                          \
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
