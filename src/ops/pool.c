/* Pooling over the last two axes. */
#include "base/options.h"
#include "ops/lowered/lowered.h"
#include "ops/spatial.h"

#define WINDOW "int[] kernel_size, int[] stride, int[] padding"
#define AVERAGING WINDOW ", bool ceil_mode, bool count_include_pad, int divisor_override"

enum { KERNEL = 1, STRIDE, PADDING };

static cti_op op_avg_pool, op_adaptive_avg_pool;

/* Checks the shape of some images, and starts a layout as theirs. */
static ct_status images_layout(cti_arg shape, ct_dtype dtype, cti_layout *layout) {
    CTI_TRY(cti_layout_init(layout, dtype, shape.count, shape.ints));
    if ((shape.count == 3 || shape.count == 4) && shape.ints[shape.count - 2] > 0 &&
        shape.ints[shape.count - 1] > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE,
                    "the input must be [channels, height, width] with some pixels, or a batch of "
                    "that, but it is %s",
                    cti_shape_text(shape.count, shape.ints).text);
}

/* `args` has WINDOW after its first tensor. */
static ct_status pooled_layout(const cti_arg *args, cti_arg shape, cti_arg dilation, bool ceil_mode,
                               cti_layout *output) {
    CTI_TRY(images_layout(shape, args[0].tensor->layout.dtype, output));
    CTI_TRY(cti_require_pair("kernel_size", &args[KERNEL], 1));
    CTI_TRY(cti_require_pair("stride", &args[STRIDE], 1));
    CTI_TRY(cti_require_pair("padding", &args[PADDING], 0));
    CTI_TRY(cti_require_pair("dilation", &dilation, 1));
    for (int i = 0; i < 2; i++) {
        int64_t *size = &output->shape[output->rank - 2 + i],
                kernel = cti_arg_pair(&args[KERNEL], i);
        int64_t stride = cti_arg_pair(&args[STRIDE], i), padding = cti_arg_pair(&args[PADDING], i);
        if (padding > kernel / 2)
            return cti_fail(CT_ERROR_VALUE,
                            "padding %" PRId64 " is more than half of the kernel size %" PRId64,
                            padding, kernel);
        int64_t room = *size + 2 * padding - cti_arg_pair(&dilation, i) * (kernel - 1) - 1 +
                       (ceil_mode ? stride - 1 : 0);
        if (room < 0)
            return cti_fail(CT_ERROR_SHAPE, "the window %s does not fit in the input %s",
                            cti_shape_text(args[KERNEL].count, args[KERNEL].ints).text,
                            cti_shape_text(shape.count, shape.ints).text);
        /* Rounding up never adds a window that starts past the input. */
        int64_t last = room / stride;
        *size = ceil_mode && last * stride >= *size + padding ? last : last + 1;
    }
    return cti_layout_init(output, output->dtype, output->rank, output->shape);
}

static ct_status infer_max_pool_backward(const cti_arg *args, cti_layout *output) {
    const ct_tensor *grad = args[0].tensor;
    CTI_TRY(cti_require_float("grad", grad));
    CTI_TRY(images_layout(args[2], grad->layout.dtype, output));
    CTI_TRY(cti_require_dtype("indices", args[1].tensor, CT_INT64));
    CTI_TRY(cti_require_shape("indices", args[1].tensor, CTI_SHAPE_OF(grad)));
    if (cti_present(&args[3])) {
        CTI_TRY(cti_require_pair("kernel_size", &args[3], 1));
        CTI_TRY(cti_require_pair("stride", &args[4], 1));
        CTI_TRY(cti_require_pair("padding", &args[5], 0));
    }
    cti_layout planes = *output;
    for (int axis = output->rank - 2; axis < output->rank && axis < grad->layout.rank; axis++)
        planes.shape[axis] = grad->layout.shape[axis];
    return cti_require_shape("grad", grad, planes.rank, planes.shape);
}

static ct_tensor *max_pool_backward(const cti_arg *args) {
    ct_tensor *zeros =
        ct_flatten(ct_zeros(args[0].tensor->layout.dtype, args[2].count, args[2].ints), -2, -1);
    ct_tensor *planes = ct_scatter_add(zeros, -1, ct_flatten(args[1].tensor, -2, -1),
                                       ct_flatten(args[0].tensor, -2, -1));
    return ct_view(planes, args[2].count, args[2].ints);
}

static cti_op op_max_pool_backward = {
    .name = "max_pool_backward",
    .signature = "Tensor grad, Tensor indices, int[] input_shape, int[]? kernel_size=None, "
                 "int[]? stride=None, int[]? padding=None",
    .doc = "The gradient of max_pool's input. If windows are given, each index lies in its own.",
    .infer = infer_max_pool_backward,
    .decompose = max_pool_backward,
};

static ct_status infer_max_pool(const cti_arg *args, cti_layout *outputs) {
    if (args[0].tensor->layout.dtype == CT_BOOL)
        return cti_fail(CT_ERROR_DTYPE, "bool tensors are not supported");
    CTI_TRY(
        pooled_layout(args, cti_shape_arg(args[0].tensor), args[4], args[5].integer, &outputs[0]));
    return cti_layout_init(&outputs[1], CT_INT64, outputs[0].rank, outputs[0].shape);
}

/* A dilated window may have no tap in the plane, and then its index is not in it. */
static ct_tensor *max_pool_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    bool is_dilated = cti_arg_pair(&args[4], 0) > 1 || cti_arg_pair(&args[4], 1) > 1;
    return CTI_CALL(op_max_pool_backward, CTI_TENSOR(vjp->grad), CTI_TENSOR(vjp->outputs[1]),
                    cti_shape_arg(args[0].tensor), is_dilated ? CTI_ABSENT : args[KERNEL],
                    args[STRIDE], args[PADDING]);
}

static cti_op op_max_pool = {
    .name = "max_pool",
    .signature = "Tensor input, " WINDOW ", int[] dilation, bool ceil_mode -> values, indices",
    .doc = "The maximum of each window, and its position in the flattened plane.",
    .extra_outputs = 1,
    .infer = infer_max_pool,
    .lower = cti_lower_max_pool,
    .grad = max_pool_grad,
    .saves = {CTI_SAVE_OUTPUT(1)},
};

/* Windows lie side by side unless a stride is given. */
static cti_arg stride_of(const cti_arg *args) {
    return args[STRIDE].count > 0 ? args[STRIDE] : args[KERNEL];
}

/* The pooling kernel works on many windows at once, so for one large one a search is far quicker.
 */
static bool is_one_large_window(const cti_arg *args) {
    enum { LEAST_AREA = 16 };
    const ct_tensor *x = args[0].tensor;
    bool is_whole = cti_product(cti_spatial_sizes(x, 2), 2) >= LEAST_AREA;
    for (int i = 0; i < 2; i++)
        is_whole &= cti_arg_pair(&args[KERNEL], i) == ct_size(x, i - 2) &&
                    cti_arg_pair(&args[PADDING], i) == 0 && cti_arg_pair(&args[4], i) == 1;
    return is_whole;
}

static ct_status max_pool2d(const cti_arg *args, ct_tensor **outputs) {
    cti_arg call[] = {args[0], args[KERNEL], stride_of(args), args[PADDING], args[4], args[5]};
    cti_layout layouts[2];
    CTI_TRY(infer_max_pool(call, layouts));
    if (!is_one_large_window(call))
        return cti_call_many(&op_max_pool, call, CTI_COUNT(call), outputs);
    ct_tensor *planes = ct_flatten(args[0].tensor, -2, -1);
    outputs[1] = cti_window_winners(ct_detach(planes));
    outputs[0] = ct_gather(planes, -1, outputs[1]);
    for (int i = 0; i < 2; i++)
        outputs[i] = ct_view(outputs[i], layouts[0].rank, layouts[0].shape);
    return CT_OK;
}

static cti_op op_max_pool2d = {
    .name = "max_pool2d",
    .signature = "Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, int[] "
                 "dilation=1, bool ceil_mode=False -> values, indices",
    .doc = "The maximum of each window, and its position in the flattened plane.",
    .extra_outputs = 1,
    .decompose_many = max_pool2d,
};

cti_op *const cti_max_pool2d_op = &op_max_pool2d;

static ct_status averaged_layout(const cti_arg *args, cti_arg shape, cti_layout *output) {
    CTI_TRY(cti_require_float("the input", args[0].tensor));
    return pooled_layout(args, shape, CTI_INTS(&(int64_t){1}, 1), args[4].integer, output);
}

static ct_status infer_avg_pool_backward(const cti_arg *args, cti_layout *output) {
    CTI_TRY(averaged_layout(args, args[7], output));
    CTI_TRY(cti_require_shape("grad", args[0].tensor, output->rank, output->shape));
    return cti_layout_init(output, output->dtype, args[7].count, args[7].ints);
}

static ct_tensor *avg_pool_backward_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    return CTI_CALL(op_avg_pool, CTI_TENSOR(vjp->grad), args[1], args[2], args[3], args[4], args[5],
                    args[6]);
}

static cti_op op_avg_pool_backward = {
    .name = "avg_pool_backward",
    .signature = "Tensor grad, " AVERAGING ", int[] input_shape",
    .doc = "The gradient of avg_pool's input.",
    .infer = infer_avg_pool_backward,
    .lower = cti_lower_avg_pool_backward,
    .grad = avg_pool_backward_grad,
};

static ct_status infer_avg_pool(const cti_arg *args, cti_layout *output) {
    return averaged_layout(args, cti_shape_arg(args[0].tensor), output);
}

static ct_tensor *avg_pool_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    return CTI_CALL(op_avg_pool_backward, CTI_TENSOR(vjp->grad), args[1], args[2], args[3], args[4],
                    args[5], args[6], cti_shape_arg(args[0].tensor));
}

static cti_op op_avg_pool = {
    .name = "avg_pool",
    .signature = "Tensor input, " AVERAGING,
    .doc = "The mean of each window. A divisor_override of 0 means none.",
    .infer = infer_avg_pool,
    .lower = cti_lower_avg_pool,
    .grad = avg_pool_grad,
};

static ct_tensor *avg_pool2d(const cti_arg *args) {
    if (cti_present(&args[6]) && args[6].integer == 0)
        return cti_fail_null(CT_ERROR_VALUE, "divisor_override must not be 0");
    return CTI_CALL(op_avg_pool, args[0], args[KERNEL], stride_of(args), args[PADDING], args[4],
                    args[5], CTI_INT(args[6].integer));
}

static cti_op op_avg_pool2d = {
    .name = "avg_pool2d",
    .signature = "Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, bool "
                 "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None",
    .doc = "The mean of each window of an image, or of a batch of them.",
    .flags = CTI_FUNCTIONAL,
    .decompose = avg_pool2d,
};

void ct_pool_options_init(ct_pool_options *options, size_t size) {
    ct_pool_options defaults = {
        .size = sizeof defaults, .dilation = {1, 1}, .count_include_pad = true};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static bool read_options(const char *name, const ct_tensor *x, const int64_t *window,
                         const ct_pool_options *options, ct_pool_options *chosen) {
    ct_pool_options_init(chosen, sizeof *chosen);
    if (cti_check_tensor(name, x) != CT_OK ||
        cti_read_options(name, chosen, sizeof *chosen, options) != CT_OK)
        return false;
    for (int i = 0; i < 2; i++)
        chosen->stride[i] = chosen->stride[i] ? chosen->stride[i] : window[i];
    return true;
}

ct_tensor *ct_max_pool2d(ct_tensor *x, int64_t height, int64_t width,
                         const ct_pool_options *options) {
    int64_t window[] = {height, width};
    ct_pool_options chosen;
    if (!read_options("max_pool2d", x, window, options, &chosen))
        return NULL;
    return CTI_CALL(op_max_pool2d, CTI_TENSOR(x), CTI_INTS(window, 2), CTI_INTS(chosen.stride, 2),
                    CTI_INTS(chosen.padding, 2), CTI_INTS(chosen.dilation, 2),
                    CTI_INT(chosen.ceil_mode));
}

ct_tensor *ct_avg_pool2d(ct_tensor *x, int64_t height, int64_t width,
                         const ct_pool_options *options) {
    int64_t window[] = {height, width};
    ct_pool_options chosen;
    if (!read_options("avg_pool2d", x, window, options, &chosen))
        return NULL;
    return CTI_CALL(op_avg_pool2d, CTI_TENSOR(x), CTI_INTS(window, 2), CTI_INTS(chosen.stride, 2),
                    CTI_INTS(chosen.padding, 2), CTI_INT(chosen.ceil_mode),
                    CTI_INT(chosen.count_include_pad),
                    chosen.divisor_override ? CTI_INT(chosen.divisor_override) : CTI_ABSENT);
}

static ct_status adapted_layout(const ct_tensor *x, cti_arg shape, cti_arg size,
                                cti_layout *output) {
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(images_layout(shape, x->layout.dtype, output));
    CTI_TRY(cti_require_pair("output_size", &size, 0));
    for (int i = 0; i < 2; i++)
        output->shape[output->rank - 2 + i] = cti_arg_pair(&size, i);
    return cti_layout_init(output, output->dtype, output->rank, output->shape);
}

static cti_arg plane_of(const ct_tensor *images) {
    int leading = (int)cti_max(images->layout.rank - 2, 0);
    return CTI_INTS(images->layout.shape + leading, images->layout.rank - leading);
}

static ct_status infer_adaptive_backward(const cti_arg *args, cti_layout *output) {
    const ct_tensor *grad = args[0].tensor;
    CTI_TRY(adapted_layout(grad, args[1], plane_of(grad), output));
    CTI_TRY(cti_require_shape("grad", grad, output->rank, output->shape));
    return cti_layout_init(output, output->dtype, args[1].count, args[1].ints);
}

static ct_tensor *adaptive_backward_grad(cti_vjp *vjp) {
    return CTI_CALL(op_adaptive_avg_pool, CTI_TENSOR(vjp->grad), plane_of(vjp->args[0].tensor));
}

static cti_op op_adaptive_avg_pool_backward = {
    .name = "adaptive_avg_pool_backward",
    .signature = "Tensor grad, int[] input_shape",
    .doc = "The gradient of adaptive_avg_pool's input.",
    .infer = infer_adaptive_backward,
    .lower = cti_lower_adaptive_avg_pool_backward,
    .grad = adaptive_backward_grad,
};

static ct_status infer_adaptive(const cti_arg *args, cti_layout *output) {
    return adapted_layout(args[0].tensor, cti_shape_arg(args[0].tensor), args[1], output);
}

static ct_tensor *adaptive_grad(cti_vjp *vjp) {
    return CTI_CALL(op_adaptive_avg_pool_backward, CTI_TENSOR(vjp->grad),
                    cti_shape_arg(vjp->args[0].tensor));
}

static cti_op op_adaptive_avg_pool = {
    .name = "adaptive_avg_pool",
    .signature = "Tensor input, int[] output_size",
    .doc = "The means of windows that cover each plane in the given numbers.",
    .infer = infer_adaptive,
    .lower = cti_lower_adaptive_avg_pool,
    .grad = adaptive_grad,
};

static ct_tensor *adaptive_avg_pool2d(const cti_arg *args) {
    cti_layout output;
    if (infer_adaptive(args, &output) != CT_OK)
        return NULL;
    if (cti_arg_pair(&args[1], 0) == 1 && cti_arg_pair(&args[1], 1) == 1)
        return ct_mean(args[0].tensor, (int64_t[]){-2, -1}, 2, true);
    return CTI_CALL(op_adaptive_avg_pool, args[0], args[1]);
}

static cti_op op_adaptive_avg_pool2d = {
    .name = "adaptive_avg_pool2d",
    .signature = "Tensor input, int[] output_size",
    .doc = "Averages an image, or a batch of them, down to `output_size`.",
    .decompose = adaptive_avg_pool2d,
};

ct_tensor *ct_adaptive_avg_pool2d(ct_tensor *x, int64_t height, int64_t width) {
    int64_t size[] = {height, width};
    return CTI_CALL(op_adaptive_avg_pool2d, CTI_TENSOR(x), CTI_INTS(size, 2));
}

cti_op *const cti_pool_ops[] = {
    &op_max_pool,
    &op_max_pool_backward,
    &op_max_pool2d,
    &op_avg_pool,
    &op_avg_pool_backward,
    &op_avg_pool2d,
    &op_adaptive_avg_pool,
    &op_adaptive_avg_pool_backward,
    &op_adaptive_avg_pool2d,
    NULL,
};
