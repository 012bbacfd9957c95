/* The inner loops of the factorizations, which need no float32 build. */
#define CTI_BUILD_FLOAT64
#include "backend/cpu/vectors.h"

#include "backend/cpu/simd/vec_lanes.h"

enum { STRIP = 8 }; /* vectors */

static double dot(const double *a, const double *b, int64_t count) {
    enum { SUMS = 4 };
    vec sums[SUMS] = {0};
    int64_t i = 0;
    while (count - i >= (int64_t)SUMS * VEC_LANES)
        for (int part = 0; part < SUMS; part++, i += VEC_LANES)
            sums[part] = vec_fma(vec_load(a + i), vec_load(b + i), sums[part]);
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        sums[0] = vec_fma(vec_load(a + i), vec_load(b + i), sums[0]);
    double sum = vec_reduce_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* No fused multiply-add: equal rows then cancel alike in the vectors and in what is left over. */
static void add_multiple(double *to, double factor, const double *from, int64_t count) {
    int64_t i = 0;
    for (; i < count && (uintptr_t)(to + i) % VEC_BYTES != 0; i++)
        to[i] += factor * from[i];
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vec_store(to + i, vec_load(to + i) + factor * vec_load(from + i));
    for (; i < count; i++)
        to[i] += factor * from[i];
}

static void rotate(cti_rotation turn, double *x, double *y, int64_t count) {
    vec cosine = vec_splat(turn.cosine), sine = vec_splat(turn.sine);
    int64_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES) {
        vec first = vec_load(x + i), second = vec_load(y + i);
        vec_store(x + i, vec_fma(cosine, first, sine * second));
        vec_store(y + i, vec_fma(cosine, second, -sine * first));
    }
    for (; i < count; i++)
        cti_rotate_pair(turn, &x[i], &y[i]);
}

/* The row that two rotations share stays in registers. `room` is for a lone vector. */
VEC_INLINE void sweep_strip(const cti_rotation *turns, int64_t steps, double *at, int64_t stride,
                            int vectors, int64_t room) {
    vec carried[STRIP];
    VEC_UNROLL for (int64_t i = 0; i < vectors; i++) {
        carried[i] = vec_load_up_to(at + i * VEC_LANES, room);
    }
    for (int64_t step = 0; step < steps; step++, at += stride) {
        vec cosine = vec_splat(turns[step].cosine), sine = vec_splat(turns[step].sine);
        VEC_UNROLL for (int64_t i = 0; i < vectors; i++) {
            vec next = vec_load_up_to(at + stride + i * VEC_LANES, room);
            vec_store_up_to(at + i * VEC_LANES, vec_fma(cosine, carried[i], sine * next), room);
            carried[i] = vec_fma(-sine, carried[i], cosine * next);
        }
    }
    VEC_UNROLL for (int64_t i = 0; i < vectors; i++) {
        vec_store_up_to(at + i * VEC_LANES, carried[i], room);
    }
}

static void sweep(const cti_rotation *turns, int64_t steps, double *rows, int64_t count) {
    int64_t i = 0;
    for (; count - i >= (int64_t)STRIP * VEC_LANES; i += (int64_t)STRIP * VEC_LANES)
        sweep_strip(turns, steps, rows + i, count, STRIP, VEC_LANES);
    for (; i < count; i += VEC_LANES)
        sweep_strip(turns, steps, rows + i, count, 1, count - i);
}

static void subtract_two(double *row, double a, const double *w, double b, const double *v,
                         int64_t count) {
    int64_t i = 0;
    for (; i < count % VEC_LANES; i++)
        row[i] = row[i] - a * w[i] - b * v[i];
    for (; i < count; i += VEC_LANES)
        vec_store(row + i, vec_load(row + i) - a * vec_load(w + i) - b * vec_load(v + i));
}

/* The odd elements come first, so that rows which end together have their vectors in one place. */
static double spread_and_dot(double *to, double factor, const double *row, const double *v,
                             int64_t count) {
    double sum = 0;
    vec sums = {0};
    int64_t i = 0;
    for (; i < count % VEC_LANES; i++) {
        to[i] += factor * row[i];
        sum += row[i] * v[i];
    }
    for (; i < count; i += VEC_LANES) {
        vec values = vec_load(row + i);
        vec_store(to + i, vec_load(to + i) + factor * values);
        sums += values * vec_load(v + i);
    }
    return sum + vec_reduce_sum(sums);
}

const cti_vector_loops CTI_PER_ISA(cti_vector_loops) = {dot,   add_multiple, rotate,
                                                        sweep, subtract_two, spread_and_dot};
