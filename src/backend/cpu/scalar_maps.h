/* Plain C for the commonest opcodes on one element, where setting up vectors is all of the cost. */
#ifndef COTAN_BACKEND_CPU_SCALAR_MAPS_H
#define COTAN_BACKEND_CPU_SCALAR_MAPS_H

#include "backend/cpu/primitives.h"

/* A map that gives the same bits as `map` for a count of 1, and takes no other. It may be `map`. */
cti_map_fn *cti_map_for_one(cti_map_fn *map);

#endif
