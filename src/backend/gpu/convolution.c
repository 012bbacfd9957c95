/* The convolution kernels: from tensors to the way of computing that suits their shapes. */
#include "backend/gpu/convolution.h"

#include "backend/placed.h"
#include "base/numbers.h"

enum { ARG_STRIDE = 3, ARG_PADDING, ARG_DILATION, ARG_GROUPS };
enum {
    LEAST_PATCH_WORK = 1 << 18, /* multiply-adds */
    LEAST_PATCH_OUTPUTS = 8,    /* with fewer, as in a depthwise one, a patch is hardly reused */
    LEAST_PATCH_TERMS = 16,
    LEAST_POINTWISE_PIXELS = 64,
    MOST_LANES = 32,
    FEW_WEIGHTS = 1 << 15,
    MANY_POSITIONS = 1 << 12,
};

/* A step that is never taken may be of any size, and would overflow in offsets. */
static convolution_axis describe_axis(const cti_gpu_convolution *call, const cti_arg *args, int i) {
    convolution_axis axis = {.input = call->input->layout.shape[2 + i],
                             .output = call->output->layout.shape[2 + i],
                             .taps = call->weight->layout.shape[2 + i],
                             .padding = cti_arg_pair(&args[ARG_PADDING], i)};
    axis.stride = axis.output > 1 ? cti_arg_pair(&args[ARG_STRIDE], i) : 1;
    axis.dilation = axis.taps > 1 ? cti_arg_pair(&args[ARG_DILATION], i) : 1;
    return axis;
}

static ct_status fill_with_bias(const cti_gpu_conv *conv) {
    cti_gpu_sums sums = conv->sums;
    sums.result.slices = 0;
    return cti_gpu_add_slices(&sums, NULL);
}

static ct_status convolve_by_library(const cti_gpu_conv *conv, cti_gpu_convolution *call,
                                     bool *done) {
    const convolution_axis *axes[] = {&conv->p.y, &conv->p.x};
    for (int i = 0; i < 2; i++) {
        call->stride[i] = axes[i]->stride;
        call->padding[i] = axes[i]->padding;
        call->dilation[i] = axes[i]->dilation;
    }
    call->adds_to_result = conv->sums.bias;
    CTI_TRY(conv->sums.bias ? fill_with_bias(conv) : CT_OK);
    return cti_gpu_now()->dialect->convolve(cti_gpu_device_now(), call, done);
}

static ct_status convolve_directly(cti_gpu_conv *conv) {
    static const cti_gpu_code codes[] = {
        [CTI_GPU_OUTPUT] = CTI_GPU_CONVOLUTION_CODE("convolve"),
        [CTI_GPU_INPUT_GRAD] = CTI_GPU_CONVOLUTION_CODE("convolve_input_grad"),
        [CTI_GPU_WEIGHT_GRAD] = CTI_GPU_CONVOLUTION_CODE("convolve_weight_grad")};
    convolution_parameters *p = &conv->p;
    product_result *result = &conv->sums.result;
    if (conv->pass == CTI_GPU_WEIGHT_GRAD) {
        int64_t lines = p->images * p->y.output;
        int64_t slices = cti_gpu_slices_for(result->count, lines * p->x.output);
        p->lanes = cti_min(cti_min(slices, p->x.output), cti_max(MOST_LANES, slices / lines));
        result->slices = cti_min(slices / p->lanes, lines) * p->lanes;
    }
    return cti_gpu_launch_summing(cti_gpu_find_summing(&codes[conv->pass], conv->sums.dtype),
                                  cti_gpu_groups(result->count * result->slices), conv->a, conv->b,
                                  &conv->sums, p, sizeof *p);
}

static bool is_pointwise(const convolution_axis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 &&
           axis->input == axis->output;
}

/* Each image is already the matrix of its patches. */
static ct_status convolve_pointwise(const cti_gpu_conv *conv) {
    const convolution_parameters *p = &conv->p;
    bool is_forward = conv->pass == CTI_GPU_OUTPUT;
    int64_t pixels = p->y.output * p->x.output, depth = is_forward ? p->inputs : p->outputs;
    cti_gpu_product product = {.sums = conv->sums,
                               .outer_batches = p->images,
                               .inner_batches = p->groups,
                               .rows = is_forward ? p->outputs : p->inputs,
                               .columns = pixels,
                               .depth = depth,
                               .a = conv->b,
                               .a_steps = {0, p->outputs * p->inputs, is_forward ? p->inputs : 1,
                                           is_forward ? 1 : p->inputs},
                               .b = conv->a,
                               .b_steps = {p->groups * depth * pixels, depth * pixels, 1, pixels}};
    return cti_gpu_multiply(&product);
}

/* A few long sums fill the device only if they are cut up. Our kernels do that, and a library's
 * repeatable algorithm need not. Half types still go there, for its tensor cores. */
static bool is_for_library(const cti_gpu_conv *conv) {
    const convolution_parameters *p = &conv->p;
    bool has_few_long_sums = conv->pass == CTI_GPU_WEIGHT_GRAD &&
                             conv->sums.result.count < FEW_WEIGHTS &&
                             p->images * p->y.output * p->x.output >= MANY_POSITIONS;
    return cti_gpu_now()->dialect->convolve &&
           (!has_few_long_sums || cti_is_half(conv->sums.dtype));
}

static ct_status run_pass(cti_gpu_conv *conv, cti_gpu_convolution *call) {
    bool done = false;
    CTI_TRY(is_for_library(conv) ? convolve_by_library(conv, call, &done) : CT_OK);
    if (done)
        return CT_OK;
    const convolution_parameters *p = &conv->p;
    int64_t terms = p->inputs * p->y.taps * p->x.taps;
    if ((double)call->output->numel * (double)terms < LEAST_PATCH_WORK ||
        p->outputs < LEAST_PATCH_OUTPUTS || terms < LEAST_PATCH_TERMS)
        return convolve_directly(conv);
    return conv->pass != CTI_GPU_WEIGHT_GRAD && is_pointwise(&p->y) && is_pointwise(&p->x) &&
                   p->y.output * p->x.output >= LEAST_POINTWISE_PIXELS
               ? convolve_pointwise(conv)
               : cti_gpu_convolve_by_patches(conv);
}

static ct_status convolve_packed(cti_gpu_convolved pass, const cti_arg *args, ct_tensor *a,
                                 ct_tensor *b, const ct_tensor *bias, ct_tensor *result) {
    cti_gpu_conv conv = {.pass = pass,
                         .a = cti_data(a),
                         .b = cti_data(b),
                         .sums = {.dtype = result->layout.dtype,
                                  .result = {.count = result->numel,
                                             .slices = 1,
                                             .bias_step = cti_product(result->layout.shape + 2, 2),
                                             .bias_count = bias ? bias->numel : 0},
                                  .bias = bias ? cti_data(bias) : NULL,
                                  .c = cti_data(result)}};
    if (a->numel == 0 || b->numel == 0)
        return fill_with_bias(&conv);
    cti_gpu_convolution call = {.result = pass,
                                .input = pass == CTI_GPU_OUTPUT       ? a
                                         : pass == CTI_GPU_INPUT_GRAD ? result
                                                                      : b,
                                .weight = pass == CTI_GPU_WEIGHT_GRAD ? result : b,
                                .output = pass == CTI_GPU_OUTPUT ? result : a,
                                .groups = args[ARG_GROUPS].integer};
    conv.p = (convolution_parameters){.images = call.input->layout.shape[0],
                                      .groups = call.groups,
                                      .inputs = call.weight->layout.shape[1],
                                      .outputs = call.weight->layout.shape[0] / call.groups,
                                      .y = describe_axis(&call, args, 0),
                                      .x = describe_axis(&call, args, 1)};
    return run_pass(&conv, &call);
}

static ct_status convolve(cti_gpu_convolved pass, const cti_arg *args, ct_tensor *result) {
    int count = pass == CTI_GPU_OUTPUT && args[2].tensor ? 3 : 2;
    ct_tensor *packed[3] = {NULL};
    ct_status status = CT_OK;
    for (int i = 0; i < count && status == CT_OK; i++) {
        packed[i] = cti_packed(args[i].tensor, result->layout.dtype);
        status = packed[i] ? CT_OK : cti_failed();
    }
    if (status == CT_OK)
        status = convolve_packed(pass, args, packed[0], packed[1], packed[2], result);
    for (int i = 0; i < count; i++)
        cti_unref(packed[i]);
    return status;
}

static ct_status run_forward(const cti_arg *args, ct_tensor *const *outputs) {
    return convolve(CTI_GPU_OUTPUT, args, outputs[0]);
}

static ct_status run_input_grad(const cti_arg *args, ct_tensor *const *outputs) {
    return convolve(CTI_GPU_INPUT_GRAD, args, outputs[0]);
}

static ct_status run_weight_grad(const cti_arg *args, ct_tensor *const *outputs) {
    return convolve(CTI_GPU_WEIGHT_GRAD, args, outputs[0]);
}

const cti_kernel cti_gpu_convolution_kernels[] = {
    {.op = "convolution", .run = run_forward},
    {.op = "convolution_input_grad", .run = run_input_grad},
    {.op = "convolution_weight_grad", .run = run_weight_grad},
    {0},
};
