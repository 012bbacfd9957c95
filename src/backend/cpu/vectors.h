/* The inner loops of the factorizations, on runs of doubles that do not overlap. */
#ifndef COTAN_BACKEND_CPU_VECTORS_H
#define COTAN_BACKEND_CPU_VECTORS_H

#include "backend/cpu/variant.h"

typedef struct cti_rotation {
    double cosine, sine;
} cti_rotation;

typedef struct cti_vector_loops {
    double (*dot)(const double *a, const double *b, int64_t count);
    void (*add_multiple)(double *to, double factor, const double *from, int64_t count);
    void (*rotate)(cti_rotation turn, double *x, double *y, int64_t count);
    /* Rotates each of `steps` adjacent rows of `count` elements with the next, in order. */
    void (*sweep)(const cti_rotation *turns, int64_t steps, double *rows, int64_t count);
    /* A row of a symmetric matrix loses a * w + b * v. */
    void (*subtract_two)(double *row, double a, const double *w, double b, const double *v,
                         int64_t count);
    /* Adds factor * row to `to`, and returns row . v. */
    double (*spread_and_dot)(double *to, double factor, const double *row, const double *v,
                             int64_t count);
} cti_vector_loops;

CTI_DECLARE_PER_ISA(cti_vector_loops, cti_vector_loops);

enum { CTI_SHORT_RUN = 12 }; /* on fewer elements, a call costs more than vectors save */

static inline double cti_dot(const double *a, const double *b, int64_t count) {
    if (count >= CTI_SHORT_RUN)
        return CTI_PICK_ISA(cti_vector_loops)->dot(a, b, count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static inline void cti_add_multiple(double *to, double factor, const double *from, int64_t count) {
    if (count >= CTI_SHORT_RUN)
        CTI_PICK_ISA(cti_vector_loops)->add_multiple(to, factor, from, count);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] += factor * from[i];
}

static inline void cti_rotate_pair(cti_rotation turn, double *x, double *y) {
    double first = *x, second = *y;
    *x = turn.cosine * first + turn.sine * second;
    *y = turn.cosine * second - turn.sine * first;
}

static inline void cti_rotate(cti_rotation turn, double *x, double *y, int64_t count) {
    if (count >= CTI_SHORT_RUN)
        CTI_PICK_ISA(cti_vector_loops)->rotate(turn, x, y, count);
    else
        for (int64_t i = 0; i < count; i++)
            cti_rotate_pair(turn, &x[i], &y[i]);
}

#endif
