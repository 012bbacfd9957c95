/* The inner loop of bilinear grid_sample, for float32 images. */
#ifndef COTAN_BACKEND_CPU_GRID_H
#define COTAN_BACKEND_CPU_GRID_H

#include "backend/cpu/variant.h"

/* A plane has at least two pixels each way, and float32 counts all of them exactly. */
enum { CTI_GRID_MOST_PIXELS = 1 << 24 };

typedef struct cti_grid_sampling {
    const float *image, *grid;
    float *output;
    int64_t channels, height, width, points;
    bool align_corners, keeps_inside;
} cti_grid_sampling;

typedef struct cti_grid_code {
    /* Points `begin` to `end` - 1 of one image, in all of its channels. */
    void (*sample)(const cti_grid_sampling *sampling, int64_t begin, int64_t end);
} cti_grid_code;

CTI_DECLARE_PER_ISA(cti_grid_code, cti_grid_sample);

#endif
