/* What the host tells the kernel of a loop program.
 *
 * A thread takes a pack of WIDTH elements along the innermost axis at a time. The axes are in two
 * lists, kept and reduced, each innermost first, and an item is a position in one list. */
#ifndef COTAN_BACKEND_GPU_KERNELS_LOOP_H
#define COTAN_BACKEND_GPU_KERNELS_LOOP_H

#include <stdint.h>

enum {
    CTI_LOOP_RUN,
    CTI_LOOP_CHECK, /* looks for a divisor of 0, and writes nothing */
    CTI_LOOP_SPLIT, /* each group reduces a chunk to a part */
    CTI_LOOP_JOIN,  /* reduces the parts */
};

/* A row of the table describes one axis. After the operands' strides comes one more, which counts
 * elements along the innermost axis. Row 0 has the steps from one lane of a pack to the next. */
enum { CTI_LOOP_SIZE, CTI_LOOP_MAGIC, CTI_LOOP_SHIFT, CTI_LOOP_STRIDES };

typedef struct cti_loop_walk {
    int64_t kept_items, reduced_items, inner_size;
    int64_t chunk;      /* reduced items for one group */
    int64_t part_bytes; /* for one output */
    uint32_t tiles;     /* groups that cover the kept items once */
    uint32_t splits;
    uint32_t packed;     /* bit k: a whole pack of operand k is one aligned access */
    int32_t sharer_bits; /* 2^this threads of a group share a kept item */
    int32_t kept_first, kept_last, reduced_first, reduced_last; /* rows */
    int32_t phase, unused;
} cti_loop_walk;

#endif
