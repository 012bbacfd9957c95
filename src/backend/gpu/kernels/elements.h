/* Finding elements in strided tensors, and ordering them whatever their dtype. */
#ifndef COTAN_BACKEND_GPU_KERNELS_ELEMENTS_H
#define COTAN_BACKEND_GPU_KERNELS_ELEMENTS_H

#include <stdint.h>

enum { CTI_WALK_AXES = 16, CTI_WALK_CURSORS = 3 };

/* A positive size, with what divides by it in a multiplication and a shift. */
typedef struct cti_divisor {
    int64_t size;
    uint32_t multiplier, shift;
} cti_divisor;

/* Axes, the innermost first, along which a cursor moves in each of some tensors. */
typedef struct cti_gpu_walk {
    int64_t count;
    int32_t rank, unused;
    struct {
        cti_divisor length;
        int64_t steps[CTI_WALK_CURSORS];
    } axes[CTI_WALK_AXES];
} cti_gpu_walk;

/* What turns an element's bits into an unsigned key with the same order. */
typedef struct cti_ordering {
    uint64_t sign;     /* 0 for an unsigned dtype */
    uint64_t infinity; /* 0 for an integer */
    uint64_t flip;     /* all ones reverses the order */
    int32_t bytes, unused;
} cti_ordering;

#endif
