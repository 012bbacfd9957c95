/* Moving pixels about: padding, shuffling, and windows as columns. */
#include "ops/index.h"
#include "ops/spatial.h"

/* Where each position of a padded axis reads. */
static ct_tensor *padded_sources(ct_pad_mode mode, int64_t size, int64_t before, int64_t after) {
    ct_tensor *places = ct_sub(cti_iota(size + before + after), ct_scalar_int(before));
    ct_tensor *last = ct_scalar_int(size - 1);
    if (mode == CT_PAD_REPLICATE)
        return ct_clamp(places, ct_scalar_int(0), last);
    if (mode == CT_PAD_REFLECT)
        return ct_sub(last, ct_abs(ct_sub(last, ct_abs(places))));
    /* It wraps around what cropping leaves. */
    ct_tensor *first = ct_scalar_int(cti_max(-before, 0));
    int64_t period = size + cti_min(before, 0) + cti_min(after, 0);
    return ct_add(ct_remainder(ct_sub(places, first), ct_scalar_int(cti_max(period, 1))), first);
}

static bool padding_fits(ct_pad_mode mode, int64_t size, int64_t before, int64_t after) {
    int64_t most = mode == CT_PAD_REFLECT ? size - 1 : mode == CT_PAD_CIRCULAR ? size : INT32_MAX;
    if (size == 0 || cti_max(before, after) > most || cti_min(before, after) < -INT32_MAX)
        return false;
    if (mode == CT_PAD_CIRCULAR && size + cti_min(before, 0) + cti_min(after, 0) <= 0)
        return size + before + after == 0;
    return size + before + after > 0;
}

static ct_tensor *pad(const cti_arg *args) {
    static const char *const verbs[] = {"", "reflected", "replicated", "wrapped"};
    ct_tensor *x = args[0].tensor, *result = x;
    int64_t mode = args[2].integer;
    if (mode < CT_PAD_CONSTANT || mode > CT_PAD_CIRCULAR)
        return cti_fail_null(CT_ERROR_VALUE, "%" PRId64 " is not a mode of padding", mode);
    if (mode == CT_PAD_CONSTANT)
        return cti_constant_pad(x, CTI_DIMS(args[1]), args[3].real);
    if (args[3].real != 0)
        return cti_fail_null(CT_ERROR_VALUE, "only the mode 'constant' takes a value");
    if (args[1].count % 2 != 0 || args[1].count / 2 > x->layout.rank)
        return cti_fail_null(
            CT_ERROR_VALUE,
            "pad must hold a pair for each of the last dimensions of %s, but it has %d values",
            CTI_SHAPE(x), args[1].count);
    for (int i = 0; i < args[1].count; i += 2) {
        int dim = -1 - i / 2;
        int64_t size = ct_size(x, dim), before = args[1].ints[i], after = args[1].ints[i + 1];
        if (before == 0 && after == 0)
            continue;
        if (!padding_fits((ct_pad_mode)mode, size, before, after))
            return cti_fail_null(
                CT_ERROR_SHAPE, "a tensor of shape %s is too small to be %s by the padding %s",
                CTI_SHAPE(x), verbs[mode], cti_shape_text(args[1].count, args[1].ints).text);
        result =
            ct_index_select(result, dim, padded_sources((ct_pad_mode)mode, size, before, after));
    }
    return result == x ? ct_clone(x) : result;
}

static cti_op op_pad = {
    .name = "pad",
    .signature = "Tensor input, int[] pad, {constant|reflect|replicate|circular} mode='constant', "
                 "float? value=None",
    .doc = "Extends the last dimension by pad[0] before and pad[1] after, then the one before it, "
           "and so on. A negative amount crops.",
    .flags = CTI_FUNCTIONAL,
    .decompose = pad,
};

ct_tensor *ct_pad(ct_tensor *x, const int64_t *pad, int count, ct_pad_mode mode, double value) {
    return CTI_CALL(op_pad, CTI_TENSOR(x), CTI_INTS(pad, count), CTI_INT(mode), CTI_FLOAT(value));
}

static ct_status check_shuffle(const ct_tensor *x, const char *role, int64_t factor) {
    CTI_TRY(cti_require_least_rank(x, 3));
    if (factor < 1 || factor > INT32_MAX)
        return cti_fail(CT_ERROR_VALUE, "%s must be from 1 to %d, not %" PRId64, role, INT32_MAX,
                        factor);
    return CT_OK;
}

/* A row-major copy, even of what is row-major already. */
static ct_tensor *packed_copy(ct_tensor *x) {
    return x && x->contiguous ? ct_clone(x) : ct_contiguous(x);
}

static ct_tensor *pixel_shuffle(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t factor = args[1].integer;
    if (check_shuffle(x, "upscale_factor", factor) != CT_OK)
        return NULL;
    const int64_t *size = cti_spatial_sizes(x, 3);
    if (size[0] % (factor * factor) != 0)
        return cti_fail_null(CT_ERROR_SHAPE, "the channels of %s must be a multiple of %" PRId64,
                             CTI_SHAPE(x), factor * factor);
    int64_t channels = size[0] / (factor * factor),
            images = cti_product(x->layout.shape, x->layout.rank - 3);
    ct_tensor *parts =
        ct_reshape(x, CTI_SIZE_LIST(images * channels, factor, factor, size[1], size[2]));
    ct_tensor *moved = packed_copy(ct_permute(parts, CTI_DIM_LIST(0, 3, 1, 4, 2)));
    return moved ? cti_with_spatial_sizes(
                       moved, x, 3, CTI_SIZE_LIST(channels, size[1] * factor, size[2] * factor))
                 : NULL;
}

static cti_op op_pixel_shuffle = {
    .name = "pixel_shuffle",
    .signature = "Tensor input, int upscale_factor",
    .doc = "Turns each r * r channels of [..., channels, height, width] into squares of r by r "
           "pixels.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = pixel_shuffle,
};

ct_tensor *ct_pixel_shuffle(ct_tensor *x, int64_t factor) {
    return CTI_CALL(op_pixel_shuffle, CTI_TENSOR(x), CTI_INT(factor));
}

static ct_tensor *pixel_unshuffle(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t factor = args[1].integer;
    if (check_shuffle(x, "downscale_factor", factor) != CT_OK)
        return NULL;
    const int64_t *size = cti_spatial_sizes(x, 3);
    if (size[1] % factor != 0 || size[2] % factor != 0)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the height and width of %s must be multiples of %" PRId64,
                             CTI_SHAPE(x), factor);
    int64_t height = size[1] / factor, width = size[2] / factor,
            planes = cti_product(x->layout.shape, x->layout.rank - 2);
    ct_tensor *parts = ct_reshape(x, CTI_SIZE_LIST(planes, height, factor, width, factor));
    ct_tensor *moved = packed_copy(ct_permute(parts, CTI_DIM_LIST(0, 2, 4, 1, 3)));
    return moved ? cti_with_spatial_sizes(moved, x, 3,
                                          CTI_SIZE_LIST(size[0] * factor * factor, height, width))
                 : NULL;
}

static cti_op op_pixel_unshuffle = {
    .name = "pixel_unshuffle",
    .signature = "Tensor input, int downscale_factor",
    .doc = "The inverse of pixel_shuffle.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = pixel_unshuffle,
};

ct_tensor *ct_pixel_unshuffle(ct_tensor *x, int64_t factor) {
    return CTI_CALL(op_pixel_unshuffle, CTI_TENSOR(x), CTI_INT(factor));
}

static ct_tensor *channel_shuffle(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t groups = args[1].integer;
    if (check_shuffle(x, "groups", groups) != CT_OK)
        return NULL;
    const int64_t *size = x->layout.shape;
    if (size[1] % groups != 0)
        return cti_fail_null(CT_ERROR_SHAPE, "the channels of %s must be a multiple of %" PRId64,
                             CTI_SHAPE(x), groups);
    ct_tensor *parts = ct_reshape(x, CTI_SIZE_LIST(size[0], groups, size[1] / groups,
                                                   cti_product(size + 2, x->layout.rank - 2)));
    return ct_view(packed_copy(ct_transpose(parts, 1, 2)), CTI_SHAPE_OF(x));
}

static cti_op op_channel_shuffle = {
    .name = "channel_shuffle",
    .signature = "Tensor input, int groups",
    .doc = "Interleaves `groups` equal groups of the channels of [batch, channels, ...].",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = channel_shuffle,
};

ct_tensor *ct_channel_shuffle(ct_tensor *x, int64_t groups) {
    return CTI_CALL(op_channel_shuffle, CTI_TENSOR(x), CTI_INT(groups));
}

/* `args` is (kernel_size, dilation, padding, stride). The indices pick [kernel height, kernel
 * width, windows down, windows across] from padded images of `sizes`. */
static ct_status index_windows(const cti_arg *args, const int64_t *sizes, cti_window *window,
                               ct_tensor **indices) {
    CTI_TRY(cti_read_window(window, 2, args[0], args[3], args[2], args[1]));
    for (int axis = 0; axis < 2; axis++) {
        int64_t count = cti_window_count(window, axis, sizes[axis]);
        if (count == 0)
            return cti_fail(CT_ERROR_SHAPE, "the window %s does not fit in padded images of %s",
                            cti_shape_text(2, window->kernel).text, cti_shape_text(2, sizes).text);
        ct_tensor *taps = ct_transpose(cti_window_positions(window, axis, count), 0, 1);
        indices[axis] = ct_unsqueeze(axis == 0 ? ct_unsqueeze(taps, 2) : taps, 1);
        if (!indices[axis])
            return cti_failed();
    }
    return CT_OK;
}

static ct_tensor *im2col(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *indices[2];
    cti_window window;
    if (cti_require_spatial(x, 2) != CT_OK ||
        index_windows(args + 1, cti_spatial_sizes(x, 2), &window, indices) != CT_OK)
        return NULL;
    const int64_t *margin = window.padding;
    ct_tensor *padded =
        margin[0] || margin[1]
            ? cti_constant_pad(x, CTI_DIM_LIST(margin[1], margin[1], margin[0], margin[0]), 0)
            : x;
    ct_tensor *windows = cti_take_indexed(padded, CTI_TENSORS(indices, 2), x->layout.rank - 2);
    return ct_flatten(ct_flatten(windows, -2, -1), -4, -2);
}

#define WINDOW "int[] kernel_size, int[] dilation=1, int[] padding=0, int[] stride=1"

static cti_op op_im2col = {
    .name = "im2col",
    .signature = "Tensor input, " WINDOW,
    .doc = "The windows of images as columns: [batch, channels * the kernel's area, windows].",
    .decompose = im2col,
};

static ct_tensor *col2im(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *indices[2];
    cti_window window;
    int64_t sizes[2];
    if (cti_require_spatial(x, 1) != CT_OK ||
        cti_read_per_axis("output_size", args[1], 2, 1, sizes) != CT_OK ||
        index_windows(args + 2, sizes, &window, indices) != CT_OK)
        return NULL;
    int64_t area = window.kernel[0] * window.kernel[1], down = ct_size(indices[0], -2),
            across = ct_size(indices[1], -1);
    if (ct_size(x, -2) % area != 0 || ct_size(x, -1) % down != 0 || ct_size(x, -1) / down != across)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input must hold %" PRId64 " by %" PRId64
                             " columns of a multiple of %" PRId64 " values, but it is %s",
                             down, across, area, CTI_SHAPE(x));
    int64_t channels = ct_size(x, -2) / area, *margin = window.padding;
    int64_t shape[] = {ct_size(x, 0), channels, sizes[0] + 2 * margin[0], sizes[1] + 2 * margin[1]};
    int rank = x->layout.rank + 1;
    ct_tensor *sums = ct_zeros(x->layout.dtype, rank, shape + 4 - rank);
    ct_tensor *windows = cti_with_spatial_sizes(
        x, x, 2, CTI_SIZE_LIST(channels, window.kernel[0], window.kernel[1], down, across));
    if (!sums || cti_put_indexed_(sums, CTI_TENSORS(indices, 2), rank - 2, windows, true) != CT_OK)
        return NULL;
    return ct_contiguous(
        ct_narrow(ct_narrow(sums, -2, margin[0], sizes[0]), -1, margin[1], sizes[1]));
}

static cti_op op_col2im = {
    .name = "col2im",
    .signature = "Tensor input, int[] output_size, " WINDOW,
    .doc = "Adds columns, as im2col gives them, up into images.",
    .decompose = col2im,
};

ct_tensor *ct_im2col(ct_tensor *x, const int64_t *kernel, const ct_window_options *options) {
    ct_window_options o;
    if (cti_read_window_options("im2col", x, 2, (int64_t[]){1, 1}, options, &o) != CT_OK)
        return NULL;
    return CTI_CALL(op_im2col, CTI_TENSOR(x), CTI_INTS(kernel, 2), CTI_INTS(o.dilation, 2),
                    CTI_INTS(o.padding, 2), CTI_INTS(o.stride, 2));
}

ct_tensor *ct_col2im(ct_tensor *columns, const int64_t *size, const int64_t *kernel,
                     const ct_window_options *options) {
    ct_window_options o;
    if (cti_read_window_options("col2im", columns, 2, (int64_t[]){1, 1}, options, &o) != CT_OK)
        return NULL;
    return CTI_CALL(op_col2im, CTI_TENSOR(columns), CTI_INTS(size, 2), CTI_INTS(kernel, 2),
                    CTI_INTS(o.dilation, 2), CTI_INTS(o.padding, 2), CTI_INTS(o.stride, 2));
}

cti_op *const cti_pixel_ops[] = {
    &op_pad, &op_pixel_shuffle, &op_pixel_unshuffle, &op_channel_shuffle, &op_im2col, &op_col2im,
    NULL,
};
