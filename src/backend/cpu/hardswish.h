/* The inner loops of hardswish, for float32. */
#ifndef COTAN_BACKEND_CPU_HARDSWISH_H
#define COTAN_BACKEND_CPU_HARDSWISH_H

#include "backend/cpu/primitives.h"

typedef struct cti_hardswish_code {
    cti_map_fn *forward, *backward; /* of (input), and of (grad, input) */
    cti_map_fn *hardsigmoid;
} cti_hardswish_code;

CTI_DECLARE_PER_ISA(cti_hardswish_code, cti_hardswish);

#endif
