/* Vector forms of special functions. */
#ifndef COTAN_BACKEND_CPU_SPECIAL_FUNCTIONS_H
#define COTAN_BACKEND_CPU_SPECIAL_FUNCTIONS_H

#include "backend/cpu/primitives.h"

typedef struct cti_float32_specials {
    cti_map_fn *erfinv;
} cti_float32_specials;

CTI_DECLARE_PER_ISA(cti_float32_specials, cti_float32_special_maps);

#endif
