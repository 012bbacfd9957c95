/* What the ways of computing a convolution share. */
#ifndef COTAN_BACKEND_GPU_CONVOLUTION_H
#define COTAN_BACKEND_GPU_CONVOLUTION_H

#include "backend/gpu/dialect.h"
#include "backend/gpu/kernels/convolution.h"
#include "backend/gpu/product.h"

extern const char cti_gpu_source_convolution[];
#define CTI_GPU_CONVOLUTION_CODE(entry)                                                            \
    {                                                                                              \
        entry, {                                                                                   \
            cti_gpu_source_product, cti_gpu_source_convolution                                     \
        }                                                                                          \
    }

/* a and b are the op's first two arguments, row-major and not empty. */
typedef struct cti_gpu_conv {
    cti_gpu_convolved pass;
    convolution_parameters p;
    const char *a, *b;
    cti_gpu_sums sums;
} cti_gpu_conv;

/* As matrix products over patches, which are made a chunk at a time. */
ct_status cti_gpu_convolve_by_patches(cti_gpu_conv *conv);

/* The scratch memory that a chunk aims at. Tests lower it. */
extern size_t cti_gpu_patch_bytes;

#endif
