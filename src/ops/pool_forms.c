/* Pooling over one and three axes, by way of that over two, and what else is made of averages.
 *
 * A volume is pooled plane by plane, and then along its depth with each plane as one row. */
#include "ops/spatial.h"

enum { KERNEL = 1, STRIDE, PADDING };

static ct_status read_pooling(cti_window *window, const ct_tensor *x, int axes, const cti_arg *args,
                              cti_arg padding, cti_arg dilation) {
    CTI_TRY(cti_require_spatial(x, axes));
    return cti_read_window(window, axes, args[KERNEL],
                           args[args[STRIDE].count > 0 ? STRIDE : KERNEL], padding, dilation);
}

/* Two of a window's axes. For one that it lacks, the window covers one position. */
static cti_window two_axes(const cti_window *window, int rows, int columns) {
    cti_window part = {.axes = 2, .kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    for (int i = 0; i < 2; i++) {
        int axis = i == 0 ? rows : columns;
        if (axis < 0)
            continue;
        part.kernel[i] = window->kernel[axis];
        part.stride[i] = window->stride[axis];
        part.padding[i] = window->padding[axis];
        part.dilation[i] = window->dilation[axis];
    }
    return part;
}

/* Images of the last two axes, or of one row each. For volumes they are [n, depth, height, width].
 */
static ct_tensor *as_images(ct_tensor *x, int axes) {
    return axes == 1 ? ct_unsqueeze(x, -2) : axes == 2 ? x : ct_flatten(x, 0, -4);
}

/* Undoes as_images for a result that is pooled along all axes. A volume's `planes` were pooled
 * first. */
static ct_tensor *as_given(ct_tensor *result, const ct_tensor *x, int axes, ct_tensor *planes) {
    if (axes < 3 || !result)
        return axes == 1 ? ct_squeeze(result, CTI_DIM_LIST(-2)) : result;
    return cti_with_spatial_sizes(
        result, x, 3, CTI_SIZE_LIST(ct_size(result, -2), ct_size(planes, -2), ct_size(planes, -1)));
}

static ct_status max_of_images(ct_tensor *x, cti_window window, cti_arg ceil_mode,
                               ct_tensor **outputs) {
    return CTI_CALL_MANY(*cti_max_pool2d_op, outputs, CTI_TENSOR(x), CTI_INTS(window.kernel, 2),
                         CTI_INTS(window.stride, 2), CTI_INTS(window.padding, 2),
                         CTI_INTS(window.dilation, 2), ceil_mode);
}

static ct_status max_pool(const cti_arg *args, int axes, ct_tensor **outputs) {
    ct_tensor *x = args[0].tensor, *planes[2];
    cti_window window;
    CTI_TRY(read_pooling(&window, x, axes, args, args[PADDING], args[4]));
    CTI_TRY(
        max_of_images(as_images(x, axes), two_axes(&window, axes - 2, axes - 1), args[5], planes));
    ct_tensor *results[] = {planes[0], planes[1]};
    if (axes == 3) {
        CTI_TRY(max_of_images(ct_flatten(planes[0], -2, -1), two_axes(&window, 0, -1), args[5],
                              results));
        ct_tensor *winners = ct_flatten(results[1], 1, -1);
        ct_tensor *depths = ct_floor_divide(winners, ct_scalar_int(ct_size(results[1], -1)));
        ct_tensor *places = ct_addcmul(ct_gather(ct_flatten(planes[1], 1, -1), 1, winners), depths,
                                       ct_scalar_int(ct_size(x, -2) * ct_size(x, -1)));
        results[1] = ct_view(places, CTI_SHAPE_OF(results[0]));
    }
    for (int i = 0; i < 2; i++)
        outputs[i] = as_given(results[i], x, axes, planes[0]);
    return CT_OK;
}

#define MAX_FIELDS                                                                                 \
    .signature = "Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, int[] "    \
                 "dilation=1, bool ceil_mode=False -> values, indices",                            \
    .doc = "The maximum of each window, and its position in the flattened channel."

CTI_SPATIAL_PAIR_OP(max_pool, 1, MAX_FIELDS);
CTI_SPATIAL_PAIR_OP(max_pool, 3, MAX_FIELDS);

static ct_tensor *average_images(ct_tensor *x, cti_window window, ct_pool_options options) {
    for (int i = 0; i < 2; i++) {
        options.stride[i] = window.stride[i];
        options.padding[i] = window.padding[i];
    }
    return ct_avg_pool2d(x, window.kernel[0], window.kernel[1], &options);
}

static ct_tensor *average(ct_tensor *x, const cti_window *window, bool ceil_mode,
                          bool count_include_pad, int64_t divisor) {
    if (!x)
        return NULL;
    int axes = window->axes;
    ct_pool_options options;
    ct_pool_options_init(&options, sizeof options);
    options.ceil_mode = ceil_mode;
    options.count_include_pad = count_include_pad;
    options.divisor_override = divisor;
    ct_tensor *planes = average_images(as_images(axes == 3 ? cti_widen(x) : x, axes),
                                       two_axes(window, axes - 2, axes - 1), options);
    options.divisor_override = divisor != 0;
    ct_tensor *result =
        axes == 3 ? average_images(ct_flatten(planes, -2, -1), two_axes(window, 0, -1), options)
                  : planes;
    return as_given(ct_to(result, x->layout.dtype), x, axes, planes);
}

static ct_tensor *avg_pool(const cti_arg *args, int axes) {
    cti_window window;
    if (read_pooling(&window, args[0].tensor, axes, args, args[PADDING], CTI_ABSENT) != CT_OK)
        return NULL;
    if (cti_present(&args[6]) && args[6].integer == 0)
        return cti_fail_null(CT_ERROR_VALUE, "divisor_override must not be 0");
    return average(args[0].tensor, &window, args[4].integer, args[5].integer, args[6].integer);
}

#define AVG_FIELDS                                                                                 \
    .signature = "Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, bool "     \
                 "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None",       \
    .doc = "The mean of each window of a sample, or of a batch of them."

CTI_SPATIAL_OP(avg_pool, 1, AVG_FIELDS, .flags = CTI_FUNCTION | CTI_FUNCTIONAL);
CTI_SPATIAL_OP(avg_pool, 3, AVG_FIELDS, .flags = CTI_FUNCTIONAL);

static ct_tensor *adaptive_avg_pool(const cti_arg *args, int axes) {
    ct_tensor *x = args[0].tensor;
    int64_t sizes[CTI_MAX_SPATIAL];
    if (cti_require_spatial(x, axes) != CT_OK ||
        cti_read_per_axis("output_size", args[1], axes, 0, sizes) != CT_OK)
        return NULL;
    if (axes == 1)
        return as_given(ct_adaptive_avg_pool2d(as_images(x, 1), 1, sizes[0]), x, 1, NULL);
    ct_tensor *planes = ct_adaptive_avg_pool2d(as_images(cti_widen(x), 3), sizes[1], sizes[2]);
    int64_t area = sizes[1] * sizes[2];
    /* Rows without elements cannot be pooled, and need only their number. */
    ct_tensor *rows = ct_flatten(planes, -2, -1);
    ct_tensor *result = area > 0
                            ? ct_adaptive_avg_pool2d(rows, sizes[0], area)
                            : ct_expand(ct_narrow(rows, 1, 0, 1), CTI_SIZE_LIST(-1, sizes[0], 0));
    return as_given(ct_to(result, x->layout.dtype), x, 3, planes);
}

#define ADAPTIVE_FIELDS                                                                            \
    .signature = "Tensor input, int[] output_size",                                                \
    .doc = "Averages a sample, or a batch of them, down to `output_size`."

CTI_SPATIAL_OP(adaptive_avg_pool, 1, ADAPTIVE_FIELDS, .flags = CTI_FUNCTION | CTI_FUNCTIONAL);
CTI_SPATIAL_OP(adaptive_avg_pool, 3, ADAPTIVE_FIELDS);

static ct_tensor *lp_pool(const cti_arg *args, int axes) {
    ct_tensor *x = args[0].tensor;
    double p = args[1].real;
    cti_window window;
    if (cti_require_float("the input", x) != CT_OK ||
        read_pooling(&window, x, axes, args + 1, CTI_INTS(&(int64_t){0}, 1), CTI_ABSENT) != CT_OK)
        return NULL;
    if (p == 0 || isnan(p))
        return cti_fail_null(CT_ERROR_VALUE, "norm_type must be a number other than 0, not %g", p);
    if (isinf(p)) {
        ct_window_options options;
        ct_window_options_init(&options, sizeof options);
        options.ceil_mode = args[4].integer;
        for (int axis = 0; axis < axes; axis++)
            options.stride[axis] = window.stride[axis];
        ct_tensor *sign = ct_scalar(p > 0 ? 1 : -1);
        return ct_mul(ct_max_pool(ct_mul(ct_abs(x), sign), axes, window.kernel, &options, NULL),
                      sign);
    }
    /* As in PyTorch, a window that hangs over the edge is scaled up to the full count. */
    double count = 1;
    for (int axis = 0; axis < axes; axis++)
        count *= (double)window.kernel[axis];
    /* In doubles, the powers of narrower types have room where their root fits. */
    ct_tensor *powers = ct_pow(cti_widest(x), ct_scalar(p));
    ct_tensor *sums = cti_times(average(powers, &window, args[4].integer, true, 0), count);
    /* The root has no slope at 0, so there it passes no gradient on. */
    ct_tensor *steady = ct_where(ct_eq(sums, ct_scalar(0)), ct_scalar(0), sums);
    return ct_to(ct_pow(steady, ct_scalar(1 / p)), x->layout.dtype);
}

#define LP_FIELDS                                                                                  \
    .signature = "Tensor input, float norm_type, int[] kernel_size, int[]? stride=None, bool "     \
                 "ceil_mode=False",                                                                \
    .doc = "The p-th root of the sum of each window's p-th powers, where p is `norm_type`.",       \
    .flags = CTI_FUNCTIONAL

CTI_SPATIAL_OP(lp_pool, 1, LP_FIELDS);
CTI_SPATIAL_OP(lp_pool, 2, LP_FIELDS);
CTI_SPATIAL_OP(lp_pool, 3, LP_FIELDS);

static ct_tensor *local_response_norm(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t size = args[1].integer;
    if (cti_require_float("the input", x) != CT_OK)
        return NULL;
    if (x->layout.rank < 3)
        return cti_fail_null(
            CT_ERROR_SHAPE,
            "the input must be [batch, channels, ...] with 3 or more dimensions, but it is %s",
            CTI_SHAPE(x));
    if (size < 1)
        return cti_fail_null(CT_ERROR_VALUE, "size must be positive, not %" PRId64, size);
    if (x->numel == 0)
        return ct_clone(x);
    ct_tensor *wide = cti_widest(x), *squares = ct_flatten(ct_square(wide), 2, -1);
    squares = cti_constant_pad(squares, CTI_DIM_LIST(0, 0, size / 2, (size - 1) / 2), 0);
    cti_window window = {.axes = 2, .kernel = {size, 1}, .stride = {1, 1}};
    ct_tensor *means = ct_view(average(squares, &window, false, true, 0), CTI_SHAPE_OF(x));
    ct_tensor *base = ct_add(ct_mul(means, ct_scalar(args[2].real)), ct_scalar(args[4].real));
    return ct_to(ct_div(wide, ct_pow(base, ct_scalar(args[3].real))), x->layout.dtype);
}

static cti_op op_local_response_norm = {
    .name = "local_response_norm",
    .signature = "Tensor input, int size, float alpha=0.0001, float beta=0.75, float k=1.0",
    .doc = "x / (k + alpha * the mean square of `size` neighbouring channels)^beta.",
    .flags = CTI_FUNCTIONAL,
    .decompose = local_response_norm,
};

ct_tensor *ct_local_response_norm(ct_tensor *x, int64_t size, double alpha, double beta, double k) {
    return CTI_CALL(op_local_response_norm, CTI_TENSOR(x), CTI_INT(size), CTI_FLOAT(alpha),
                    CTI_FLOAT(beta), CTI_FLOAT(k));
}

ct_tensor *ct_max_pool(ct_tensor *x, int axes, const int64_t *kernel,
                       const ct_window_options *options, ct_tensor **indices) {
    ct_window_options o;
    if (indices)
        *indices = NULL;
    if (cti_read_window_options("max_pool", x, axes, kernel, options, &o) != CT_OK)
        return NULL;
    return cti_call_pair(axes == 1   ? &op_max_pool1d
                         : axes == 2 ? cti_max_pool2d_op
                                     : &op_max_pool3d,
                         CTI_ARGS(CTI_TENSOR(x), CTI_INTS(kernel, axes), CTI_INTS(o.stride, axes),
                                  CTI_INTS(o.padding, axes), CTI_INTS(o.dilation, axes),
                                  CTI_INT(o.ceil_mode)),
                         indices);
}

ct_tensor *ct_avg_pool(ct_tensor *x, int axes, const int64_t *kernel,
                       const ct_window_options *options) {
    ct_window_options o;
    if (cti_read_window_options("avg_pool", x, axes, kernel, options, &o) != CT_OK)
        return NULL;
    if (axes == 2)
        return ct_avg_pool2d(x, kernel[0], kernel[1],
                             &(ct_pool_options){sizeof(ct_pool_options),
                                                {o.stride[0], o.stride[1]},
                                                {o.padding[0], o.padding[1]},
                                                {1, 1},
                                                o.ceil_mode,
                                                o.count_include_pad,
                                                o.divisor_override});
    return CTI_CALL(*(axes == 1 ? &op_avg_pool1d : &op_avg_pool3d), CTI_TENSOR(x),
                    CTI_INTS(kernel, axes), CTI_INTS(o.stride, axes), CTI_INTS(o.padding, axes),
                    CTI_INT(o.ceil_mode), CTI_INT(o.count_include_pad),
                    o.divisor_override ? CTI_INT(o.divisor_override) : CTI_ABSENT);
}

ct_tensor *ct_lp_pool(ct_tensor *x, double p, int axes, const int64_t *kernel,
                      const ct_window_options *options) {
    static cti_op *const ops[] = {&op_lp_pool1d, &op_lp_pool2d, &op_lp_pool3d};
    ct_window_options o;
    if (cti_read_window_options("lp_pool", x, axes, kernel, options, &o) != CT_OK)
        return NULL;
    return CTI_CALL(*ops[axes - 1], CTI_TENSOR(x), CTI_FLOAT(p), CTI_INTS(kernel, axes),
                    CTI_INTS(o.stride, axes), CTI_INT(o.ceil_mode));
}

ct_tensor *ct_adaptive_avg_pool(ct_tensor *x, int axes, const int64_t *size) {
    if (cti_check_spatial_call("adaptive_avg_pool", x, axes, size) != CT_OK)
        return NULL;
    if (axes == 2)
        return ct_adaptive_avg_pool2d(x, size[0], size[1]);
    return CTI_CALL(*(axes == 1 ? &op_adaptive_avg_pool1d : &op_adaptive_avg_pool3d), CTI_TENSOR(x),
                    CTI_INTS(size, axes));
}

cti_op *const cti_pool_form_ops[] = {
    &op_max_pool1d,          &op_max_pool3d,          &op_avg_pool1d, &op_avg_pool3d,
    &op_adaptive_avg_pool1d, &op_adaptive_avg_pool3d, &op_lp_pool1d,  &op_lp_pool2d,
    &op_lp_pool3d,           &op_local_response_norm, NULL,
};
