#ifndef COTAN_BACKEND_GPU_KERNELS_SORT_H
#define COTAN_BACKEND_GPU_KERNELS_SORT_H

#include "backend/gpu/kernels/elements.h"

enum { SORTED_EACH = 4, SORTED_TILE = 1024, MERGED_EACH = 8 };

/* A pass writes sorted runs, each from `span` elements of a line, of which it keeps the first
 * `kept`. They lie `kept` apart, in lines that are laid out as [outer, room, inner]. */
typedef struct sort_parameters {
    int64_t lines, length, span, kept, room;
    cti_divisor inner, runs; /* `runs` is for each line */
    int32_t writes_keys, span_bits;

    cti_divisor input_inner;
    cti_ordering order;

    int64_t earlier_kept, earlier_room; /* of the pass that a merge reads */
    cti_divisor pieces;                 /* of a merged run */
} sort_parameters;

typedef struct bisect_parameters {
    int64_t count, length;
    cti_divisor values_per_line;
    cti_ordering order;
    int32_t right, unused;
} bisect_parameters;

#endif
