/* Convolution over one and three axes, and transposed convolution, all by way of that over two. */
#include "ops/index.h"
#include "ops/spatial.h"

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING };

typedef struct problem {
    ct_tensor *x, *weight, *bias; /* x has a batch */
    cti_window window;
    int64_t groups;
    int64_t sizes[CTI_MAX_SPATIAL]; /* of the result */
} problem;

static ct_status read_problem(problem *p, const cti_arg *args, int axes, cti_arg dilation,
                              int64_t groups, bool transposed) {
    ct_tensor *x = args[INPUT].tensor, *weight = args[WEIGHT].tensor;
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_require_dtype("weight", weight, x->layout.dtype));
    CTI_TRY(cti_require_spatial(x, axes));
    if (groups < 1 || groups > INT32_MAX)
        return cti_fail(CT_ERROR_VALUE, "groups must be from 1 to %d, not %" PRId64, INT32_MAX,
                        groups);
    const int64_t *shape = weight->layout.shape;
    int64_t channels = ct_size(x, -1 - axes);
    if (weight->layout.rank != axes + 2 || shape[0] % groups != 0 || shape[1] > INT32_MAX ||
        channels != (transposed ? shape[0] : shape[1] * groups))
        return cti_fail(CT_ERROR_SHAPE, "the input is %s but weight is %s, with groups=%" PRId64,
                        CTI_SHAPE(x), CTI_SHAPE(weight), groups);
    *p = (problem){.x = x->layout.rank == axes + 1 ? ct_unsqueeze(x, 0) : x,
                   .weight = weight,
                   .bias = ct_none(),
                   .groups = groups};
    if (cti_present(&args[BIAS])) {
        p->bias = args[BIAS].tensor;
        CTI_TRY(cti_require_dtype("bias", p->bias, x->layout.dtype));
        CTI_TRY(cti_require_shape("bias", p->bias,
                                  CTI_SIZE_LIST(transposed ? shape[1] * groups : shape[0])));
    }
    if (!p->x)
        return cti_failed();
    return cti_read_window(&p->window, axes, CTI_INTS(shape + 2, axes), args[STRIDE], args[PADDING],
                           dilation);
}

/* The settings of the last two axes. A signal is an image of one row. */
static ct_conv_options plane_options(const problem *p) {
    ct_conv_options options;
    ct_conv_options_init(&options, sizeof options);
    options.groups = p->groups;
    for (int i = 1, axis = p->window.axes - 1; i >= 0 && axis >= 0; i--, axis--) {
        options.stride[i] = p->window.stride[axis];
        options.padding[i] = p->window.padding[axis];
        options.dilation[i] = p->window.dilation[axis];
    }
    return options;
}

static ct_tensor *without_axis(ct_tensor *x, int64_t axis) {
    return ct_squeeze(x, &axis, 1);
}

static ct_tensor *batched_as_given(ct_tensor *result, const cti_arg *args, int axes) {
    return args[INPUT].tensor->layout.rank == axes + 1 ? without_axis(result, 0) : result;
}

/* In a tensor [batch, depth, channels, height, width], these pick [windows, channels, taps]. */
static void index_slabs(const problem *p, int64_t windows, int64_t channels, ct_tensor **indices) {
    indices[0] = ct_unsqueeze(cti_window_positions(&p->window, 0, windows), 1);
    indices[1] = ct_unsqueeze(cti_iota(channels), 1);
}

/* Each window along the depth becomes an image, whose taps are more channels. */
static ct_tensor *convolve_volumes(const problem *p, const ct_conv_options *options) {
    int64_t padding = p->window.padding[0];
    ct_tensor *x =
        padding ? cti_constant_pad(p->x, CTI_DIM_LIST(0, 0, 0, 0, padding, padding), 0) : p->x;
    ct_tensor *indices[2];
    index_slabs(p, p->sizes[0], ct_size(p->x, 1), indices);
    ct_tensor *slabs = cti_take_indexed(ct_transpose(x, 1, 2), CTI_TENSORS(indices, 2), 1);
    ct_tensor *images = ct_conv2d(ct_flatten(ct_flatten(slabs, 2, 3), 0, 1),
                                  ct_flatten(p->weight, 1, 2), p->bias, options);
    ct_tensor *volumes =
        ct_view(images, CTI_SIZE_LIST(ct_size(p->x, 0), p->sizes[0], ct_size(p->weight, 0),
                                      p->sizes[1], p->sizes[2]));
    return ct_contiguous(ct_transpose(volumes, 1, 2));
}

static ct_tensor *conv(const cti_arg *args, int axes) {
    problem p;
    if (read_problem(&p, args, axes, args[5], args[6].integer, false) != CT_OK)
        return NULL;
    for (int axis = 0; axis < axes; axis++) {
        p.sizes[axis] = cti_window_count(&p.window, axis, ct_size(p.x, 2 + axis));
        if (p.sizes[axis] == 0)
            return cti_fail_null(CT_ERROR_SHAPE,
                                 "the kernel of weight %s does not fit in the padded input %s",
                                 CTI_SHAPE(p.weight), CTI_SHAPE(args[INPUT].tensor));
    }
    ct_conv_options options = plane_options(&p);
    if (axes == 3)
        return batched_as_given(convolve_volumes(&p, &options), args, axes);
    ct_tensor *rows = ct_conv2d(ct_unsqueeze(p.x, 2), ct_unsqueeze(p.weight, 2), p.bias, &options);
    return batched_as_given(without_axis(rows, 2), args, axes);
}

#define CONV_FIELDS                                                                                \
    .signature = "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] "          \
                 "padding=0, int[] dilation=1, int groups=1",                                      \
    .doc = "The cross-correlation of a sample, or a batch of them, with a bank of filters."

CTI_SPATIAL_OP(conv, 1, CONV_FIELDS);
CTI_SPATIAL_OP(conv, 3, CONV_FIELDS);

static ct_status find_transposed_sizes(problem *p, cti_arg output_padding) {
    const cti_window *window = &p->window;
    int64_t extra[CTI_MAX_SPATIAL];
    CTI_TRY(cti_read_per_axis("output_padding", output_padding, window->axes, 0, extra));
    for (int axis = 0; axis < window->axes; axis++) {
        if (extra[axis] >= cti_max(window->stride[axis], window->dilation[axis]))
            return cti_fail(
                CT_ERROR_VALUE,
                "output_padding must be less than the stride or the dilation, but it is %s",
                cti_shape_text(window->axes, extra).text);
        int64_t steps = ct_size(p->x, 2 + axis) - 1;
        if (steps > INT64_MAX / 4 / window->stride[axis])
            return cti_fail(CT_ERROR_SHAPE, "the result for an input of %s is too large",
                            CTI_SHAPE(p->x));
        p->sizes[axis] = steps * window->stride[axis] + cti_window_span(window, axis) -
                         2 * window->padding[axis] + extra[axis];
        if (p->sizes[axis] < 1)
            return cti_fail(CT_ERROR_SHAPE,
                            "the padding %s leaves nothing of the result for an input of %s",
                            cti_shape_text(window->axes, window->padding).text, CTI_SHAPE(p->x));
    }
    return CT_OK;
}

/* The transposed convolution of images, over the problem's last two axes. */
static ct_tensor *spread_images(const problem *p, ct_tensor *x, ct_tensor *weight) {
    if (!x || !weight)
        return NULL;
    int last = p->window.axes - 1;
    int64_t shape[] = {ct_size(x, 0), ct_size(weight, 1) * p->groups,
                       last > 0 ? p->sizes[last - 1] : 1, p->sizes[last]};
    /* An output padding of a stride or more has room for further windows, which give nothing. */
    int64_t columns = cti_window_count(&p->window, last, shape[3]) - ct_size(x, 3);
    int64_t rows = last > 0 ? cti_window_count(&p->window, last - 1, shape[2]) - ct_size(x, 2) : 0;
    if (rows || columns)
        x = cti_constant_pad(x, CTI_DIM_LIST(0, columns, 0, rows), 0);
    ct_conv_options options = plane_options(p);
    return cti_conv2d_input_grad(x, weight, shape, &options);
}

/* The steps of convolve_volumes, each transposed, in the opposite order. */
static ct_tensor *spread_volumes(const problem *p, ct_tensor *x, ct_tensor *weight) {
    int64_t batch = ct_size(p->x, 0), depth = ct_size(p->x, 2),
            channels = ct_size(p->weight, 1) * p->groups;
    int64_t padding = p->window.padding[0];
    ct_tensor *images =
        spread_images(p, ct_flatten(ct_transpose(x, 1, 2), 0, 1), ct_flatten(weight, 1, 2));
    ct_tensor *slabs = ct_view(images, CTI_SIZE_LIST(batch, depth, channels, p->window.kernel[0],
                                                     p->sizes[1], p->sizes[2]));
    if (!slabs)
        return NULL;
    ct_tensor *sums =
        ct_zeros(slabs->layout.dtype, CTI_SIZE_LIST(batch, p->sizes[0] + 2 * padding, channels,
                                                    p->sizes[1], p->sizes[2]));
    ct_tensor *indices[2];
    index_slabs(p, depth, channels, indices);
    if (!sums || !indices[0] || !indices[1] ||
        cti_put_indexed_(sums, CTI_TENSORS(indices, 2), 1, slabs, true) != CT_OK)
        return NULL;
    return ct_contiguous(ct_transpose(ct_narrow(sums, 1, padding, p->sizes[0]), 1, 2));
}

static ct_tensor *conv_transpose(const cti_arg *args, int axes) {
    problem p;
    if (read_problem(&p, args, axes, args[7], args[6].integer, true) != CT_OK ||
        find_transposed_sizes(&p, args[5]) != CT_OK)
        return NULL;
    ct_tensor *x = cti_widen(p.x), *weight = cti_widen(p.weight), *result;
    if (axes == 1)
        result = without_axis(spread_images(&p, ct_unsqueeze(x, 2), ct_unsqueeze(weight, 2)), 2);
    else
        result = axes == 2 ? spread_images(&p, x, weight) : spread_volumes(&p, x, weight);
    if (!ct_is_none(p.bias))
        result = ct_add(result, cti_along_axis(p.bias, 0, axes + 1));
    return batched_as_given(ct_to(result, p.x->layout.dtype), args, axes);
}

#define TRANSPOSE_FIELDS                                                                           \
    .signature = "Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, int[] "          \
                 "padding=0, int[] output_padding=0, int groups=1, int[] dilation=1",              \
    .doc = "The adjoint of a convolution. `weight` is [in channels, out channels / groups, ...].", \
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL

CTI_SPATIAL_OP(conv_transpose, 1, TRANSPOSE_FIELDS);
CTI_SPATIAL_OP(conv_transpose, 2, TRANSPOSE_FIELDS);
CTI_SPATIAL_OP(conv_transpose, 3, TRANSPOSE_FIELDS);

/* The number of spatial axes, or 0 on failure. */
static int read_call(const char *name, const ct_tensor *x, const ct_tensor *weight,
                     const ct_tensor *bias, const ct_window_options *options,
                     ct_window_options *chosen) {
    if (cti_check_tensor(name, x) != CT_OK || cti_check_tensor(name, weight) != CT_OK ||
        cti_check_optional(name, bias) != CT_OK)
        return 0;
    int axes = weight->layout.rank - 2;
    return cti_read_window_options(name, x, axes, (int64_t[]){1, 1, 1}, options, chosen) == CT_OK
               ? axes
               : 0;
}

ct_tensor *ct_conv(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                   const ct_window_options *options) {
    ct_window_options o;
    int axes = read_call("conv", x, weight, bias, options, &o);
    if (axes == 0)
        return NULL;
    if (axes == 2)
        return ct_conv2d(x, weight, bias,
                         &(ct_conv_options){sizeof(ct_conv_options),
                                            {o.stride[0], o.stride[1]},
                                            {o.padding[0], o.padding[1]},
                                            {o.dilation[0], o.dilation[1]},
                                            o.groups});
    return CTI_CALL(*(axes == 1 ? &op_conv1d : &op_conv3d), CTI_TENSOR(x), CTI_TENSOR(weight),
                    cti_optional(bias), CTI_INTS(o.stride, axes), CTI_INTS(o.padding, axes),
                    CTI_INTS(o.dilation, axes), CTI_INT(o.groups));
}

ct_tensor *ct_conv_transpose(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                             const ct_window_options *options) {
    static cti_op *const ops[] = {&op_conv_transpose1d, &op_conv_transpose2d, &op_conv_transpose3d};
    ct_window_options o;
    int axes = read_call("conv_transpose", x, weight, bias, options, &o);
    if (axes == 0)
        return NULL;
    return CTI_CALL(*ops[axes - 1], CTI_TENSOR(x), CTI_TENSOR(weight), cti_optional(bias),
                    CTI_INTS(o.stride, axes), CTI_INTS(o.padding, axes),
                    CTI_INTS(o.output_padding, axes), CTI_INT(o.groups),
                    CTI_INTS(o.dilation, axes));
}

cti_op *const cti_convolution_form_ops[] = {
    &op_conv1d, &op_conv3d, &op_conv_transpose1d, &op_conv_transpose2d, &op_conv_transpose3d, NULL,
};
