/* One vector's place in several arrays of the same layout. */
#ifndef COTAN_BACKEND_CPU_SIMD_CURSOR_H
#define COTAN_BACKEND_CPU_SIMD_CURSOR_H

#include "backend/cpu/simd/vec_lanes.h"

/* Where a mask costs nothing, a tile of any width touches only its own lines. */
#define MASKED_TILES (VEC_BYTES == 64)

typedef struct cursor {
    int64_t offset;
    int lanes;
    int64_t position; /* along a line: that of the first lane in a row, and of all in a tile */
    bool in_tile;
} cursor;

VEC_INLINE vec take(const void *array, cursor at) {
    if (MASKED_TILES && at.in_tile)
        return vec_load_first((const real *)array + at.offset, at.lanes);
    return vec_load_up_to((const real *)array + at.offset, at.lanes);
}

VEC_INLINE void put(void *array, cursor at, vec value) {
    if (MASKED_TILES && at.in_tile)
        vec_store_first((real *)array + at.offset, value, at.lanes);
    else
        vec_store_up_to((real *)array + at.offset, value, at.lanes);
}

#endif
