/* A row-major tensor as [outer, length, inner], for work along some adjacent axes. A *line* is the
 * `length` elements that share an outer and an inner position. */
#ifndef COTAN_BACKEND_CPU_ALONG_H
#define COTAN_BACKEND_CPU_ALONG_H

#include "tensor/tensor.h"

typedef struct cti_along {
    int64_t outer, length, inner;
} cti_along;

/* True if no other axis, but of size 1, lies between two of `axes`. */
bool cti_axes_are_adjacent(const cti_layout *layout, cti_axes axes);

/* Axes that are not adjacent count as if they had been moved next to the first of them. */
static inline cti_along cti_along_axes(const cti_layout *layout, cti_axes axes) {
    cti_along along = {1, 1, 1};
    for (int axis = 0; axis < layout->rank; axis++) {
        if (axes >> axis & 1)
            along.length *= layout->shape[axis];
        else if (along.length == 1)
            along.outer *= layout->shape[axis];
        else
            along.inner *= layout->shape[axis];
    }
    return along;
}

/* The operands of a reduction. They may point into the struct. */
typedef struct cti_reduced {
    ct_tensor *input, *output;
    cti_axes axes;
    cti_along along;
    ct_tensor views[2];
} cti_reduced;

/* Sets up a reduction, whose output may have dropped them. The axes of a dense
 * input are taken in their order in memory, so that only the smaller output needs a copy. */
void cti_reduced_init(cti_reduced *reduced, ct_tensor *input, cti_axes axes, ct_tensor *output);

#endif
