#ifndef COTAN_BACKEND_GPU_KERNELS_INDEXING_H
#define COTAN_BACKEND_GPU_KERNELS_INDEXING_H

#include "backend/gpu/kernels/elements.h"

/* A walk's cursors. The table is the tensor that is indexed, and the plain one is the other. */
enum { AT_PLAIN, AT_TABLE, AT_INDEX };

typedef struct read_parameters {
    cti_gpu_walk walk;
    int64_t least, size, dim; /* of the indices */
    int64_t scale;            /* the table's stride along them */
    int32_t adds, unused;     /* to the places that are there */
} read_parameters;

/* The places form lines of `updates` each, and only those of one line can be equal. The walk's
 * AT_INDEX is a slot among them, and its AT_PLAIN is the value of the line's first update. */
typedef struct write_parameters {
    cti_gpu_walk walk;
    cti_divisor updates;
    int64_t value_step;
    int32_t is_sorted, forgets_table;
} write_parameters;

#endif
