/* How threads share the lines of a row-major [outer, length, inner] tensor. */
#ifndef COTAN_BACKEND_GPU_KERNELS_LINES_H
#define COTAN_BACKEND_GPU_KERNELS_LINES_H

#include "backend/gpu/gpu.h"

enum {
    CTI_LINE_HELD = 16,     /* the most elements that a thread holds at a time */
    CTI_LINE_PART_SIZE = 3, /* the numbers that sum up a chunk */
};

enum {
    CTI_LINE_WHOLE,
    CTI_LINE_MEASURE, /* each group sums up a chunk of its lines */
    CTI_LINE_FINISH,  /* each joins those parts, and writes its chunk */
};

typedef struct cti_gpu_lines {
    cti_gpu_real eps, least_extent;
    uint32_t lines, inner;
    uint32_t stride;        /* inner << sharer_bits */
    uint32_t tiles, splits; /* tiles are the groups that cover the lines once */
    int32_t length, chunk;
    int32_t held; /* a multiple of 4 */
    /* These bits of a thread's number tell apart the threads that share a line. */
    int32_t sharer_bits, sharer_shift;
    int32_t packed; /* whether 16 bytes move at a time */
    int32_t phase;
    int32_t has_weight, has_bias;
} cti_gpu_lines;

#endif
