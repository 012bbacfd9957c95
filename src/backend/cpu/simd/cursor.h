/* One vector's place in several arrays of the same layout. */
#ifndef COTAN_BACKEND_CPU_SIMD_CURSOR_H
#define COTAN_BACKEND_CPU_SIMD_CURSOR_H

#include "backend/cpu/simd/vec_lanes.h"

typedef struct cursor {
    int64_t offset;
    int lanes;
    int64_t position; /* along a line: that of the first lane in a row, and of all in a tile */
    bool in_tile;
} cursor;

VEC_INLINE vec take(const void *array, cursor at) {
    return vec_load_up_to((const real *)array + at.offset, at.lanes);
}

VEC_INLINE void put(void *array, cursor at, vec value) {
    vec_store_up_to((real *)array + at.offset, value, at.lanes);
}

#endif
