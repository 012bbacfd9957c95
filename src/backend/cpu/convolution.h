/* What the ways of computing a convolution share.
 *
 * The direct way sums only over taps that fall inside the image, so there the padding is absent
 * rather than zero. As in PyTorch, that shows only in what an infinite or NaN factor does at the
 * border. */
#ifndef COTAN_BACKEND_CPU_CONVOLUTION_H
#define COTAN_BACKEND_CPU_CONVOLUTION_H

#include "backend/cpu/gemm.h"
#include "backend/cpu/split.h"
#include "base/numbers.h"

/* Output position p reads input position p * stride + tap * dilation - padding. */
typedef struct cti_conv_axis {
    int64_t input, output, taps;
    int64_t stride, padding, dilation;
} cti_conv_axis;

/* No size is 0. All four tensors are row-major, and each pass writes one of them. */
typedef struct cti_conv {
    int64_t batch, groups;
    int64_t inputs, outputs; /* the channels of one group */
    cti_conv_axis y, x;
    void *input, *weight, *output; /* or their gradients */
    const void *bias;              /* may be NULL */
} cti_conv;

typedef enum cti_conv_pass {
    CTI_CONV_FORWARD,
    CTI_CONV_INPUT_GRAD,
    CTI_CONV_WEIGHT_GRAD,
    CTI_CONV_PASS_COUNT
} cti_conv_pass;

typedef ct_status cti_conv_fn(const cti_conv *conv);

typedef struct cti_conv_functions {
    /* Vectors run along channels, so it needs many: of the result in each group, or groups of one
     * channel. Small images, strides and padding cost it nothing. */
    cti_conv_fn *direct[CTI_CONV_PASS_COUNT];
    /* Matrix products with the patches of a few rows at a time. Vectors run along pixels. */
    cti_conv_fn *by_patches[CTI_CONV_PASS_COUNT];
} cti_conv_functions;

CTI_DECLARE_PER_REAL(cti_conv_functions, cti_conv_functions);

/* A way that is right only for finite values: if `is_finite` comes back false, the pass must be
 * done again in another way. */
typedef struct cti_finite_conv {
    ct_status (*run)(const cti_conv *conv, cti_conv_pass pass, bool *is_finite);
} cti_finite_conv;

/* For float32, 3 by 3 taps, and strides and dilations of 1. Its sums subtract inputs from one
 * another, so it may turn an infinity into NaN. */
CTI_DECLARE_PER_ISA(cti_finite_conv, cti_winograd_conv);

static inline int64_t cti_conv_taps(const cti_conv *conv) {
    return conv->y.taps * conv->x.taps;
}

static inline bool cti_conv_is_depthwise(const cti_conv *conv) {
    return conv->inputs == 1 && conv->outputs == 1;
}

/* Multiply-adds in one pass. */
static inline double cti_conv_products(const cti_conv *conv) {
    return (double)(conv->batch * conv->groups * conv->outputs * conv->y.output * conv->x.output) *
           (double)(conv->inputs * cti_conv_taps(conv));
}

/* Part number `part`, when `size` is cut into `parts` that differ by at most 1. */
static inline cti_range cti_range_part(int64_t size, int64_t parts, int64_t part) {
    int64_t least = size / parts, longer = size % parts;
    return (cti_range){part * least + cti_min(part, longer), least + (part < longer)};
}

/* The output positions among `outputs` at which a tap falls inside the input. */
static inline cti_range cti_conv_reach(const cti_conv_axis *axis, int64_t tap, cti_range outputs) {
    int64_t first = cti_max(0, axis->padding - tap * axis->dilation);
    int64_t end = cti_max(0, axis->input + axis->padding - tap * axis->dilation);
    if (axis->stride > 1) {
        first = cti_ceil_div(first, axis->stride);
        end = cti_ceil_div(end, axis->stride);
    }
    first = cti_max(first, outputs.first);
    end = cti_min(end, outputs.first + outputs.count);
    return first < end ? (cti_range){first, end - first} : (cti_range){outputs.first, 0};
}

static inline int64_t cti_conv_source(const cti_conv_axis *axis, int64_t position, int64_t tap) {
    return position * axis->stride + tap * axis->dilation - axis->padding;
}

/* The input positions from the first tap of the first output to the last tap of the last. */
static inline cti_range cti_conv_inputs_of(const cti_conv_axis *axis, cti_range outputs) {
    int64_t first = cti_max(0, cti_conv_source(axis, outputs.first, 0));
    int64_t last = cti_min(
        axis->input - 1, cti_conv_source(axis, outputs.first + outputs.count - 1, axis->taps - 1));
    return first <= last ? (cti_range){first, last + 1 - first} : (cti_range){0, 0};
}

/* The most input positions that `count` adjacent outputs span. */
static inline int64_t cti_conv_inputs_spanned(const cti_conv_axis *axis, int64_t count) {
    return cti_min(axis->input, (count - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1);
}

/* Pixels that are worked on together: whole images, whole rows of one, or part of a row. So in each
 * of its images, a box is one run of a plane. */
typedef struct cti_box {
    cti_range images, y, x;
} cti_box;

typedef struct cti_boxes {
    int64_t batch, height, width;
    int64_t image_parts, y_parts, x_parts;
    int64_t count;
} cti_boxes;

/* Boxes of at most `pixels` pixels. The first is the largest in every direction. */
static inline cti_boxes cti_cut_into_boxes(int64_t batch, int64_t height, int64_t width,
                                           int64_t pixels) {
    cti_boxes boxes = {batch,
                       height,
                       width,
                       cti_ceil_div(batch, cti_max(1, pixels / (height * width))),
                       cti_ceil_div(height, cti_max(1, pixels / width)),
                       cti_ceil_div(width, pixels),
                       0};
    boxes.count = boxes.image_parts * boxes.y_parts * boxes.x_parts;
    return boxes;
}

static inline cti_box cti_box_at(const cti_boxes *boxes, int64_t index) {
    int64_t rows = index / boxes->x_parts;
    return (cti_box){cti_range_part(boxes->batch, boxes->image_parts, rows / boxes->y_parts),
                     cti_range_part(boxes->height, boxes->y_parts, rows % boxes->y_parts),
                     cti_range_part(boxes->width, boxes->x_parts, index % boxes->x_parts)};
}

/* The most tasks that a box can be shared among. */
static inline int64_t cti_box_most_tasks(const cti_boxes *boxes) {
    enum { LEAST_PIXELS = 6 };
    cti_box largest = cti_box_at(boxes, 0);
    int64_t most = cti_max(largest.images.count, largest.y.count);
    return most > 1 ? most : largest.x.count / LEAST_PIXELS;
}

/* Some images of a box, or else some rows of each, or part of its one row. It may be empty. */
static inline cti_box cti_share_of_box(cti_share share, cti_box box) {
    cti_range *cut = box.images.count >= cti_min(share.count, box.y.count) ? &box.images : &box.y;
    cut = cut->count > 1 ? cut : &box.x;
    *cut = cti_share_of(share, *cut, 1);
    return box;
}

static inline int64_t cti_box_pixels(const cti_box *box) {
    return box->images.count * box->y.count * box->x.count;
}

#endif
