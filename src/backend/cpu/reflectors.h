/* Householder reflections, I - scale v v', where v starts with 1. They are kept in rows, and act on
 * rows. A matrix of them has number i in row i, from column i on, with that 1 left out. */
#ifndef COTAN_BACKEND_CPU_REFLECTORS_H
#define COTAN_BACKEND_CPU_REFLECTORS_H

#include "backend/cpu/matrices.h"

/* Finds the reflection that takes x to a multiple of its first axis, and returns its scale. That
 * multiple replaces x[0], and v replaces the rest. The signs are LAPACK's. */
double cti_make_reflector(double *x, int64_t count);

/* Reflects each row. v[0] is not read. */
void cti_reflect_rows(cti_block rows, const double *v, double scale);

/* Fills `axes` with the first of the orthonormal rows that the reflections, the last one first,
 * make of the identity's. It has at least as many rows as there are reflections. */
ct_status cti_reflected_axes(cti_block axes, cti_block reflectors, const double *scales);

#endif
