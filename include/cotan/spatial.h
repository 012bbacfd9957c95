/* Layers over signals, images and volumes.
 *
 * Those have 1, 2 and 3 spatial axes. A tensor is [batch, channels, the spatial axes], and may lack
 * the batch unless stated. An array of sizes has a value for each spatial axis, outermost first. An
 * optional tensor, such as a bias, may be ct_none(). */
#ifndef COTAN_SPATIAL_H
#define COTAN_SPATIAL_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How a window moves. Each function reads the fields that PyTorch's has as arguments. */
typedef struct ct_window_options {
    size_t size;
    int64_t stride[3];         /* 0, which means the window's size for pooling, and else 1 */
    int64_t padding[3];        /* 0 */
    int64_t dilation[3];       /* 1 */
    int64_t output_padding[3]; /* 0; added at the far end of a transposed convolution's result */
    int64_t groups;            /* 1 */
    int64_t divisor_override;  /* 0, which means none */
    bool ceil_mode;            /* false */
    bool count_include_pad;    /* true */
} ct_window_options;

CT_API void ct_window_options_init(ct_window_options *options, size_t size);

/* ---- Convolution. The weight's rank gives the number of spatial axes. ---- */

/* weight is [out channels, in channels / groups, the kernel's sizes]. */
CT_API ct_tensor *ct_conv(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                          const ct_window_options *options);

/* The adjoint of ct_conv. weight is [in channels, out channels / groups, the kernel's sizes]. */
CT_API ct_tensor *ct_conv_transpose(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                                    const ct_window_options *options);

/* The windows of images as columns: [batch, channels * kernel[0] * kernel[1], windows]. ct_col2im
 * adds such columns up into images of `size`. They are nn.functional's unfold and fold. */
CT_API ct_tensor *ct_im2col(ct_tensor *x, const int64_t *kernel, const ct_window_options *options);
CT_API ct_tensor *ct_col2im(ct_tensor *columns, const int64_t *size, const int64_t *kernel,
                            const ct_window_options *options);

/* ---- Pooling. Unless `indices` is NULL, it gets each maximum's position in its flattened channel.
 * ---- */

CT_API ct_tensor *ct_max_pool(ct_tensor *x, int axes, const int64_t *kernel,
                              const ct_window_options *options, ct_tensor **indices);
CT_API ct_tensor *ct_avg_pool(ct_tensor *x, int axes, const int64_t *kernel,
                              const ct_window_options *options);

/* The p-th root of the sum of each window's p-th powers. */
CT_API ct_tensor *ct_lp_pool(ct_tensor *x, double p, int axes, const int64_t *kernel,
                             const ct_window_options *options);

/* These choose the windows so that the result has `size`. */
CT_API ct_tensor *ct_adaptive_avg_pool(ct_tensor *x, int axes, const int64_t *size);
CT_API ct_tensor *ct_adaptive_max_pool(ct_tensor *x, int axes, const int64_t *size,
                                       ct_tensor **indices);

/* `samples` is [batch, channels, axes], in [0, 1), and shifts each channel's windows. */
CT_API ct_tensor *ct_fractional_max_pool(ct_tensor *x, int axes, const int64_t *kernel,
                                         const int64_t *size, ct_tensor *samples,
                                         ct_tensor **indices);

/* Zeros of `size`, with `x` at the positions that a max pool gave. */
CT_API ct_tensor *ct_max_unpool(ct_tensor *x, ct_tensor *indices, int axes, const int64_t *size);

/* x / (k + alpha * the mean square of `size` neighbouring channels)^beta. It needs the batch. */
CT_API ct_tensor *ct_local_response_norm(ct_tensor *x, int64_t size, double alpha, double beta,
                                         double k);

/* ---- Padding and shuffling ---- */

typedef enum ct_pad_mode {
    CT_PAD_CONSTANT = 0,
    CT_PAD_REFLECT = 1, /* mirrors about the edge's element */
    CT_PAD_REPLICATE = 2,
    CT_PAD_CIRCULAR = 3,
} ct_pad_mode;

/* For any tensor. `pad` holds the amounts before and after the last axis, then those of the one
 * before it, and so on. A negative amount crops. `value` is for CT_PAD_CONSTANT, and else 0. */
CT_API ct_tensor *ct_pad(ct_tensor *x, const int64_t *pad, int count, ct_pad_mode mode,
                         double value);

/* From [..., channels * factor^2, height, width] to [..., channels, height * factor, width *
 * factor], and back. */
CT_API ct_tensor *ct_pixel_shuffle(ct_tensor *x, int64_t factor);
CT_API ct_tensor *ct_pixel_unshuffle(ct_tensor *x, int64_t factor);

/* Interleaves `groups` equal groups of channels. It needs the batch. */
CT_API ct_tensor *ct_channel_shuffle(ct_tensor *x, int64_t groups);

/* ---- Resampling, which needs the batch ---- */

typedef enum ct_interpolation {
    CT_INTERPOLATE_NEAREST = 0,
    CT_INTERPOLATE_LINEAR = 1,
    CT_INTERPOLATE_CUBIC = 2,
    CT_INTERPOLATE_NEAREST_EXACT = 3, /* measures from the pixels' centres */
    CT_INTERPOLATE_LANCZOS = 4,       /* needs `antialias` */
} ct_interpolation;

typedef struct ct_interpolate_options {
    size_t size;
    double scale[3];    /* 0, which means the ratio of the new size to the old one */
    bool align_corners; /* false; true maps the centres of the corner pixels onto each other */
    bool antialias;     /* false; true widens the filter where it shrinks an axis */
} ct_interpolate_options;

CT_API void ct_interpolate_options_init(ct_interpolate_options *options, size_t size);

/* Resizes floats, or uint8, to `size`. The nearest modes take any dtype. */
CT_API ct_tensor *ct_interpolate(ct_tensor *x, int axes, const int64_t *size, ct_interpolation mode,
                                 const ct_interpolate_options *options);

/* Reads images or volumes at the points of `grid`, which is [batch, the result's sizes, axes]. A
 * point's coordinates go from -1 to 1, innermost axis first. `mode` is one of the first three, and
 * `outside` is CT_PAD_CONSTANT for zeros, CT_PAD_REFLECT or CT_PAD_REPLICATE. */
CT_API ct_tensor *ct_grid_sample(ct_tensor *x, ct_tensor *grid, ct_interpolation mode,
                                 ct_pad_mode outside, bool align_corners);

/* The grid that applies the maps in `theta`, [batch, axes, axes + 1], for a result of `shape`. */
CT_API ct_tensor *ct_affine_grid(ct_tensor *theta, int rank, const int64_t *shape,
                                 bool align_corners);

#ifdef __cplusplus
}
#endif
#endif
