/* Pooling on the last two axes. */
#include "backend/gpu/kernels/pooling.h"

#include "backend/gpu/elements.h"

extern const char cti_gpu_source_pooling[];

CTI_GPU_CODE(pool_maxima, pooling);
CTI_GPU_CODE(pool_averages, pooling);
CTI_GPU_CODE(unpool, pooling);

static int64_t plane_size(const ct_tensor *tensor, int axis) {
    return tensor->layout.shape[tensor->layout.rank - 2 + axis];
}

/* `window` is the kernel's size, the stride and the padding, or NULL for adaptive windows. */
static pool_parameters describe(const ct_tensor *whole, const ct_tensor *pooled,
                                const cti_arg *window, const cti_arg *dilation) {
    pool_parameters p = {.most_elements = cti_max(whole->numel, pooled->numel),
                         .is_adaptive = !window};
    for (int i = 0; i < 2; i++) {
        pool_axis *axis = i == 0 ? &p.down : &p.across;
        axis->size = cti_divisor_of(plane_size(whole, i));
        axis->windows = cti_divisor_of(plane_size(pooled, i));
        if (window) {
            axis->dilation = dilation ? cti_arg_pair(dilation, i) : 1;
            axis->extent = (cti_arg_pair(&window[0], i) - 1) * axis->dilation + 1;
            axis->stride = cti_divisor_of(cti_arg_pair(&window[1], i));
            axis->padding = cti_arg_pair(&window[2], i);
        } else {
            axis->extent = axis->size.size / axis->windows.size;
        }
    }
    return p;
}

/* The type that holds every position, with room for a window past the last. */
static const char *position_type(const pool_parameters *p) {
    enum { MOST = 1 << 29 };
    bool fits = p->most_elements < MOST;
    for (int i = 0; i < 2 && fits; i++) {
        const pool_axis *axis = i == 0 ? &p->down : &p->across;
        fits = (axis->extent | axis->stride.size | axis->dilation | axis->padding) < MOST &&
               (!p->is_adaptive || (double)axis->size.size * (double)axis->windows.size < MOST);
    }
    return fits ? "i32" : "i64";
}

static ct_status max_pool(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = outputs[0]->layout.dtype;
    pool_parameters p = describe(args[0].tensor, outputs[0], &args[1], &args[4]);
    p.count = outputs[0]->numel;
    int64_t greatest;
    if (!cti_is_float(dtype))
        cti_integer_range(dtype, &p.least, &greatest);
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold_packed(&held, args[0].tensor), cti_data(outputs[0]),
                             cti_data(outputs[1])};
    CTI_TRY(held.status);
    return CTI_GPU_LAUNCH(cti_gpu_find(&pool_maxima_code, "POSITION=%s T=%s IS_FLOAT=%d",
                                       position_type(&p), cti_gpu_type(dtype), cti_is_float(dtype)),
                          cti_gpu_groups(p.count), buffers, &p);
}

static ct_status unpool(pool_parameters p, ct_tensor *grad, ct_tensor *indices, ct_tensor *output) {
    p.count = output->numel;
    if (grad->numel == 0) { /* no window is over any pixel */
        p.is_adaptive = false;
        p.down.stride = p.across.stride = cti_divisor_of(1);
        p.down.windows.size = 0;
    }
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold_packed(&held, grad),
                             indices ? cti_gpu_hold_packed(&held, indices) : NULL,
                             cti_data(output)};
    CTI_TRY(held.status);
    return CTI_GPU_LAUNCH(cti_gpu_find(&unpool_code, "POSITION=%s T=%s OF_MAXIMA=%d",
                                       position_type(&p), cti_gpu_type(output->layout.dtype),
                                       indices != NULL),
                          cti_gpu_groups(p.count), buffers, &p);
}

static bool has_windows(const cti_arg *args) {
    return cti_present(&args[3]);
}

static ct_status max_pool_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return unpool(describe(outputs[0], args[0].tensor, &args[3], NULL), args[0].tensor,
                  args[1].tensor, outputs[0]);
}

/* `settings` are avg_pool's after the tensor, or NULL for adaptive windows. */
static pool_parameters describe_average(const ct_tensor *whole, const ct_tensor *pooled,
                                        const cti_arg *settings) {
    pool_parameters p = describe(whole, pooled, settings, NULL);
    p.counts_padding = settings && settings[4].integer;
    p.divisor = settings ? settings[5].integer : 0;
    return p;
}

static ct_status average(const cti_arg *settings, ct_tensor *input, ct_tensor *output) {
    enum { PIXELS_EACH = 4, MOST_LANE_BITS = 8 };
    pool_parameters p = describe_average(input, output, settings);
    p.count = output->numel;
    int64_t adjacent = cti_min(p.across.extent, p.across.size.size);
    if (adjacent == p.across.size.size)
        adjacent *= cti_min(p.down.extent, p.down.size.size);
    while (p.lane_bits < MOST_LANE_BITS && 2 * PIXELS_EACH << p.lane_bits <= adjacent)
        p.lane_bits++;
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold_packed(&held, input), cti_data(output)};
    CTI_TRY(held.status);
    return CTI_GPU_LAUNCH(cti_gpu_find(&pool_averages_code, "POSITION=%s T=%s SHARES_WINDOWS=%d",
                                       position_type(&p), cti_gpu_type(output->layout.dtype),
                                       p.lane_bits > 0),
                          cti_ceil_div(p.count << p.lane_bits, CTI_GPU_THREADS), buffers, &p);
}

static ct_status avg_pool(const cti_arg *args, ct_tensor *const *outputs) {
    return average(&args[1], args[0].tensor, outputs[0]);
}

static ct_status avg_pool_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return unpool(describe_average(outputs[0], args[0].tensor, &args[1]), args[0].tensor, NULL,
                  outputs[0]);
}

static ct_status adaptive_avg_pool(const cti_arg *args, ct_tensor *const *outputs) {
    return average(NULL, args[0].tensor, outputs[0]);
}

static ct_status adaptive_avg_pool_backward(const cti_arg *args, ct_tensor *const *outputs) {
    return unpool(describe_average(outputs[0], args[0].tensor, NULL), args[0].tensor, NULL,
                  outputs[0]);
}

const cti_kernel cti_gpu_pooling_kernels[] = {
    {"max_pool", NULL, max_pool},
    {"max_pool_backward", has_windows, max_pool_backward},
    {"avg_pool", NULL, avg_pool},
    {"avg_pool_backward", NULL, avg_pool_backward},
    {"adaptive_avg_pool", NULL, adaptive_avg_pool},
    {"adaptive_avg_pool_backward", NULL, adaptive_avg_pool_backward},
    {0},
};
