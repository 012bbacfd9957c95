/* The inner loops of the factorizations, which need no float32 build. */
#define CTI_BUILD_FLOAT64
#include "backend/cpu/vectors.h"

#include "backend/cpu/simd/vec.h"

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

const cti_vector_loops CTI_PER_ISA(cti_vector_loops) = {dot, add_multiple, rotate};
