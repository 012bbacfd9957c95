/* What the ops over spatial axes share. Functions that return a tensor run in the open scope. */
#ifndef COTAN_OPS_SPATIAL_H
#define COTAN_OPS_SPATIAL_H

#include "ops/family.h"

enum { CTI_MAX_SPATIAL = 3 };

/* Spread a list of integers over the parameters of a public function, as a shape or as dims. */
#define CTI_SIZE_LIST(...)                                                                         \
    CTI_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]) {                                           \
        __VA_ARGS__                                                                                \
    }
#define CTI_DIM_LIST(...) (int64_t[]){__VA_ARGS__}, CTI_COUNT(((int64_t[]){__VA_ARGS__}))

/* Define op_<family><axes>d from `family(args, axes)`, or `family(args, axes, outputs)` for one
 * that also gives indices. The rest are fields of its descriptor. */
#define CTI_SPATIAL_OP(family, axes, ...)                                                          \
    static ct_tensor *family##axes##d(const cti_arg *args) {                                       \
        return family(args, axes);                                                                 \
    }                                                                                              \
    static cti_op op_##family##axes##d = {                                                         \
        .name = #family #axes "d", .decompose = family##axes##d, __VA_ARGS__}
#define CTI_SPATIAL_PAIR_OP(family, axes, ...)                                                     \
    static ct_status family##axes##d(const cti_arg *args, ct_tensor **outputs) {                   \
        return family(args, axes, outputs);                                                        \
    }                                                                                              \
    static cti_op op_##family##axes##d = {.name = #family #axes "d",                               \
                                          .extra_outputs = 1,                                      \
                                          .decompose_many = family##axes##d,                       \
                                          __VA_ARGS__}

/* Position p of the result reads positions p * stride + tap * dilation - padding of the input. */
typedef struct cti_window {
    int axes;
    int64_t kernel[CTI_MAX_SPATIAL], stride[CTI_MAX_SPATIAL];
    int64_t padding[CTI_MAX_SPATIAL], dilation[CTI_MAX_SPATIAL];
} cti_window;

/* Reads one value for all axes, or one for each, from `least` up to a bound that rules out
 * overflow. */
ct_status cti_read_per_axis(const char *role, cti_arg arg, int axes, int64_t least,
                            int64_t *values);

/* An absent dilation is 1. */
ct_status cti_read_window(cti_window *window, int axes, cti_arg kernel, cti_arg stride,
                          cti_arg padding, cti_arg dilation);

/* The distance from a window's first tap to just past its last. */
static inline int64_t cti_window_span(const cti_window *window, int axis) {
    return (window->kernel[axis] - 1) * window->dilation[axis] + 1;
}

/* How many windows fit along `axis`, whose size is `size` before padding. */
int64_t cti_window_count(const cti_window *window, int axis, int64_t size);

/* int64 [count, taps]: the positions in the padded axis that each window reads. */
ct_tensor *cti_window_positions(const cti_window *window, int axis, int64_t count);

/* Checks for [channels, `axes` spatial axes], or a batch of that, where no spatial axis is empty.
 */
ct_status cti_require_spatial(const ct_tensor *x, int axes);

static inline const int64_t *cti_spatial_sizes(const ct_tensor *x, int axes) {
    return x->layout.shape + x->layout.rank - axes;
}

/* Reshapes `x` to the shape of `like`, with `count` sizes in place of its last `axes`. */
ct_tensor *cti_with_spatial_sizes(ct_tensor *x, const ct_tensor *like, int axes, int count,
                                  const int64_t *sizes);

/* Checks the arguments of the public function `name` that pick its op. */
ct_status cti_check_spatial_call(const char *name, const ct_tensor *x, int axes,
                                 const int64_t *sizes);

/* The same, and it fills `chosen`. Strides of 0 become those in `usual_strides`. */
ct_status cti_read_window_options(const char *name, const ct_tensor *x, int axes,
                                  const int64_t *usual_strides, const ct_window_options *options,
                                  ct_window_options *chosen);

/* ---- Ops of other files that these build on ---- */

ct_tensor *cti_constant_pad(ct_tensor *x, const int64_t *pad, int count, double value);

/* The gradient of the input of ct_conv2d, which has the four sizes in `shape`. */
ct_tensor *cti_conv2d_input_grad(ct_tensor *grad, ct_tensor *weight, const int64_t *shape,
                                 const ct_conv_options *options);

/* Its public function gives no indices. */
extern cti_op *const cti_max_pool2d_op;

/* Where a max pool finds the maximum along the last axis, which is kept: at the first of equal
 * values, but at the last NaN. */
ct_tensor *cti_window_winners(ct_tensor *windows);

#endif
