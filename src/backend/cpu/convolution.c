/* The convolution kernels: from tensors to the way of computing that suits their shapes. */
#include "backend/cpu/convolution.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/sparse.h"
#include "backend/cpu/widen.h"
#include <string.h>

enum {
    ARG_STRIDE = 3,
    ARG_PADDING,
    ARG_DILATION,
    ARG_GROUPS,
    ARG_COUNT,
    /* With fewer terms in each sum, turning the result into planes is much of the direct way's
       work. */
    MIN_DIRECT_TERMS = 32,
    MIN_DIRECT_WEIGHT_GRAD_INPUTS = 4,
    /* Winograd's transforms cost as much as this many more channels, and this many more tiles. */
    TRANSFORM_CHANNELS = 7,
    WEIGHT_TRANSFORM_TILES = 8,
    /* Skipping zeros takes long runs of inputs and long sums, and holds the padding in memory. */
    MIN_SPARSE_INPUTS = 12,
    MIN_SPARSE_RUN = 48,
    MIN_SPARSE_OUTPUTS = 24,
    MIN_SPARSE_PIXELS = 64,
    MAX_SPARSE_SPREAD = 16,
};

static cti_conv_axis describe_axis(const cti_arg *args, const ct_tensor *const tensors[3],
                                   int item) {
    cti_conv_axis axis = {.input = tensors[0]->layout.shape[2 + item],
                          .taps = tensors[1]->layout.shape[2 + item],
                          .output = tensors[2]->layout.shape[2 + item],
                          .padding = cti_arg_pair(&args[ARG_PADDING], item)};
    /* A step that is never taken may be of any size, and would overflow in offsets. */
    axis.stride = axis.output > 1 ? cti_arg_pair(&args[ARG_STRIDE], item) : 1;
    axis.dilation = axis.taps > 1 ? cti_arg_pair(&args[ARG_DILATION], item) : 1;
    return axis;
}

/* `tensors` holds the input, the weight and the output, or their gradients. */
static cti_conv describe(const cti_arg *args, const ct_tensor *const tensors[3]) {
    int64_t groups = args[ARG_GROUPS].integer;
    return (cti_conv){.batch = tensors[0]->layout.shape[0],
                      .groups = groups,
                      .inputs = tensors[1]->layout.shape[1],
                      .outputs = tensors[1]->layout.shape[0] / groups,
                      .y = describe_axis(args, tensors, 0),
                      .x = describe_axis(args, tensors, 1),
                      .input = cti_data(tensors[0]),
                      .weight = cti_data(tensors[1]),
                      .output = cti_data(tensors[2])};
}

static bool is_pointwise(const cti_conv_axis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 &&
           axis->input == axis->output;
}

/* Each image is already the matrix of its patches. */
static ct_status run_pointwise(const cti_conv *conv, cti_conv_pass pass, ct_dtype dtype) {
    bool forward = pass == CTI_CONV_FORWARD;
    int64_t pixels = conv->y.output * conv->x.output;
    cti_gemm product = {.m = forward ? conv->outputs : conv->inputs,
                        .n = pixels,
                        .k = forward ? conv->inputs : conv->outputs,
                        .a = {conv->weight, forward ? conv->inputs : 1, forward ? 1 : conv->inputs},
                        .b = {forward ? conv->input : conv->output, pixels, 1},
                        .c = forward ? conv->output : conv->input,
                        .c_stride = pixels,
                        .row_bias = conv->bias};
    cti_gemm_batch batch = {
        .rank = 1, .count = conv->batch, .shape = {conv->batch}, .b_strides = {product.k * pixels}};
    return cti_gemm_run(dtype, &product, &batch);
}

/* The share of the lanes that `count` values fill. */
static double occupancy(int64_t count, int64_t lanes) {
    return (double)count / (double)cti_round_up(count, lanes);
}

static bool suits_direct(const cti_conv *conv, cti_conv_pass pass, int64_t lanes) {
    if (cti_conv_is_depthwise(conv))
        return conv->groups >= lanes / 4 && conv->groups > 1;
    int64_t along = pass == CTI_CONV_INPUT_GRAD ? conv->inputs : conv->outputs;
    int64_t across = pass == CTI_CONV_INPUT_GRAD ? conv->outputs : conv->inputs;
    int64_t pixels = conv->y.output * conv->x.output;
    if (pixels < 2 * lanes)
        return true;
    if (2 * along < lanes)
        return false;
    if (pass == CTI_CONV_WEIGHT_GRAD)
        return across >= MIN_DIRECT_WEIGHT_GRAD_INPUTS;
    return pass == CTI_CONV_INPUT_GRAD || across * cti_conv_taps(conv) >= MIN_DIRECT_TERMS;
}

static bool has_three_adjacent_taps(const cti_conv_axis *axis) {
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1;
}

/* Pairs of a tap and an output position that read the input. */
static double reads_along(const cti_conv_axis *axis) {
    int64_t reads = 0;
    for (int64_t tap = 0; tap < axis->taps; tap++)
        reads += cti_conv_reach(axis, tap, (cti_range){0, axis->output}).count;
    return (double)reads;
}

/* Compares multiply-adds for each pair of channels. A tile of 2 by 2 pixels takes 16. */
static bool suits_winograd(const cti_conv *conv, cti_conv_pass pass) {
    if (!has_three_adjacent_taps(&conv->y) || !has_three_adjacent_taps(&conv->x))
        return false;
    bool backward = pass == CTI_CONV_INPUT_GRAD;
    int64_t tiles = conv->batch * cti_ceil_div(backward ? conv->y.input : conv->y.output, 2) *
                    cti_ceil_div(backward ? conv->x.input : conv->x.output, 2);
    double overhead =
        TRANSFORM_CHANNELS / (double)conv->inputs + TRANSFORM_CHANNELS / (double)conv->outputs;
    return 16 * (double)(tiles + WEIGHT_TRANSFORM_TILES) * (1 + overhead) <
           (double)conv->batch * reads_along(&conv->y) * reads_along(&conv->x);
}

static bool is_compact(const cti_conv_axis *axis) {
    return axis->stride <= 2 && axis->padding <= MAX_SPARSE_SPREAD &&
           (axis->taps - 1) * axis->dilation <= MAX_SPARSE_SPREAD;
}

/* The gradient that max pooling passes back is at least three quarters zeros. */
static bool suits_sparse(const cti_conv *conv, cti_conv_pass pass) {
    const double most_nonzeros = 0.3;
    int64_t pixels = conv->y.output * conv->x.output;
    return pass != CTI_CONV_FORWARD && conv->groups == 1 && conv->x.dilation == 1 &&
           is_compact(&conv->y) && is_compact(&conv->x) && conv->x.taps > 1 &&
           conv->inputs >= MIN_SPARSE_INPUTS && conv->inputs * conv->x.taps >= MIN_SPARSE_RUN &&
           conv->outputs >= MIN_SPARSE_OUTPUTS && pixels >= MIN_SPARSE_PIXELS &&
           cti_looks_sparse(conv->output, conv->batch * conv->outputs, pixels, pixels,
                            most_nonzeros);
}

static const cti_finite_conv *find_shortcut(const cti_conv *conv, cti_conv_pass pass) {
    if (suits_sparse(conv, pass))
        return CTI_PICK_ISA(cti_sparse_conv);
    return suits_winograd(conv, pass) ? CTI_PICK_ISA(cti_winograd_conv) : NULL;
}

static ct_status run_pass(const cti_conv *conv, cti_conv_pass pass, ct_dtype dtype) {
    int64_t lanes = CTI_PICK_REAL(cti_gemm_functions, dtype)->lanes;
    int64_t pixels = conv->y.output * conv->x.output;
    if (pass != CTI_CONV_WEIGHT_GRAD && conv->groups == 1 && is_pointwise(&conv->y) &&
        is_pointwise(&conv->x) && pixels >= 4 * lanes && occupancy(pixels, lanes) > 0.9)
        return run_pointwise(conv, pass, dtype);
    const cti_finite_conv *shortcut = dtype == CT_FLOAT32 ? find_shortcut(conv, pass) : NULL;
    if (shortcut) {
        bool is_finite;
        CTI_TRY(shortcut->run(conv, pass, &is_finite));
        if (is_finite)
            return CT_OK;
    }
    const cti_conv_functions *functions = CTI_PICK_REAL(cti_conv_functions, dtype);
    return (suits_direct(conv, pass, lanes) ? functions->direct
                                            : functions->by_patches)[pass](conv);
}

/* The result where every sum has no terms. */
static ct_status fill_with_bias(ct_tensor *result, const ct_tensor *bias) {
    if (!bias) {
        memset(cti_data(result), 0, (size_t)result->numel * cti_itemsize(result->layout.dtype));
        return CT_OK;
    }
    cti_layout planes = {.dtype = bias->layout.dtype,
                         .rank = 3,
                         .offset = bias->layout.offset,
                         .shape = {bias->numel, 1, 1},
                         .strides = {bias->layout.strides[0]}};
    ct_tensor view;
    cti_borrow_view(&view, bias, &planes);
    return cti_cpu_copy(result, &view);
}

static ct_status convolve(cti_conv_pass pass, const cti_arg *args, ct_tensor *result) {
    ct_dtype dtype = result->layout.dtype;
    ct_tensor *bias = pass == CTI_CONV_FORWARD ? args[2].tensor : NULL;
    if (args[0].tensor->numel == 0 || args[1].tensor->numel == 0)
        return fill_with_bias(result, bias);
    ct_tensor *first = cti_cpu_packed(args[0].tensor, dtype);
    ct_tensor *second = first ? cti_cpu_packed(args[1].tensor, dtype) : NULL;
    ct_tensor *packed_bias = second && bias ? cti_cpu_packed(bias, dtype) : NULL;
    ct_status status;
    if (second && (packed_bias || !bias)) {
        const ct_tensor *const roles[CTI_CONV_PASS_COUNT][3] = {
            [CTI_CONV_FORWARD] = {first, second, result},
            [CTI_CONV_INPUT_GRAD] = {result, second, first},
            [CTI_CONV_WEIGHT_GRAD] = {second, result, first}};
        cti_conv conv = describe(args, roles[pass]);
        conv.bias = packed_bias ? cti_data(packed_bias) : NULL;
        status = run_pass(&conv, pass, dtype);
    } else {
        status = cti_failed();
    }
    cti_unref(first);
    cti_unref(second);
    cti_unref(packed_bias);
    return status;
}

static ct_status run_forward(const cti_arg *args, ct_tensor *const *outputs) {
    if (cti_is_half(outputs[0]->layout.dtype))
        return cti_cpu_run_widened(run_forward, args, ARG_COUNT, outputs[0]);
    return convolve(CTI_CONV_FORWARD, args, outputs[0]);
}

static ct_status run_input_grad(const cti_arg *args, ct_tensor *const *outputs) {
    if (cti_is_half(outputs[0]->layout.dtype))
        return cti_cpu_run_widened(run_input_grad, args, ARG_COUNT, outputs[0]);
    return convolve(CTI_CONV_INPUT_GRAD, args, outputs[0]);
}

static ct_status run_weight_grad(const cti_arg *args, ct_tensor *const *outputs) {
    if (cti_is_half(outputs[0]->layout.dtype))
        return cti_cpu_run_widened(run_weight_grad, args, ARG_COUNT, outputs[0]);
    return convolve(CTI_CONV_WEIGHT_GRAD, args, outputs[0]);
}

const cti_kernel cti_cpu_convolution_kernels[] = {
    {.op = "convolution", .run = run_forward},
    {.op = "convolution_input_grad", .run = run_input_grad},
    {.op = "convolution_weight_grad", .run = run_weight_grad},
    {0},
};
