#ifndef COTAN_BACKEND_GPU_KERNELS_CONVOLUTION_H
#define COTAN_BACKEND_GPU_KERNELS_CONVOLUTION_H

#include "backend/gpu/kernels/product.h"

typedef struct convolution_axis {
    int64_t input, output, taps, stride, padding, dilation;
} convolution_axis;

/* `inputs` and `outputs` are the channels of one group. A position is an image and an output pixel.
 */
typedef struct convolution_parameters {
    product_result result;
    int64_t images, groups, inputs, outputs;
    convolution_axis y, x;
    int64_t first, positions;          /* of a chunk of patches */
    int64_t first_input, chunk_inputs; /* the channels of each group that are folded */
    int64_t lanes;                     /* slices along a row of the weight's gradient */
} convolution_parameters;

#endif
