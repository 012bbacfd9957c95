#ifndef COTAN_BACKEND_GPU_KERNELS_SCANS_H
#define COTAN_BACKEND_GPU_KERNELS_SCANS_H

#include "backend/gpu/kernels/elements.h"

/* Lines are laid out as [outer, length, inner], and a thread takes one piece of a line. The
 * threads, and whatever there is one of for each, are laid out as [outer, pieces, inner]. */
typedef struct scan_parameters {
    int64_t count, length, piece_length;
    cti_divisor pieces, inner;
    int32_t gives_totals; /* of the pieces, instead of the running results */
    int32_t is_first;     /* it reads the op's input, and not the results of another pass */
    int32_t is_aligned;   /* both the input and the output, to 16 bytes */
    int32_t reverse;
    int64_t input_length;
    cti_ordering order;
} scan_parameters;

typedef struct mask_parameters {
    int64_t count, pieces, piece_length, expected;
    int32_t rank, gives_totals;
    cti_divisor shape[CTI_WALK_AXES];
} mask_parameters;

#endif
