/* Max pooling over windows that are unevenly spaced, and the inverse of max pooling. */
#include "ops/spatial.h"

ct_tensor *cti_window_winners(ct_tensor *windows) {
    ct_tensor *first = ct_argmax(windows, -1, true);
    if (!first)
        return NULL;
    ct_tensor *is_nan = ct_isnan(ct_gather(windows, -1, first));
    if (is_nan && !cti_tracing() && ct_item(ct_any(is_nan, NULL, 0, false)) == 0)
        return first;
    ct_tensor *from_end = ct_argmax(ct_flip(windows, CTI_DIM_LIST(-1)), -1, true);
    return ct_where(is_nan, ct_sub(ct_scalar_int(ct_size(windows, -1) - 1), from_end), first);
}

/* `tables` holds int64 [..., windows, taps] for each axis: the positions that each window covers.
 * Their leading axes broadcast to those of `x`. */
static void pool_by_tables(ct_tensor *x, int axes, ct_tensor *const *tables, const int64_t *sizes,
                           ct_tensor **outputs) {
    /* All axes' windows come first, and then all their taps. */
    ct_tensor *places = ct_scalar_int(0);
    for (int axis = 0; axis < axes; axis++) {
        ct_tensor *table = tables[axis];
        for (int other = axes - 1; other >= 0; other--)
            table = other == axis ? table : ct_unsqueeze(table, other - axes);
        for (int other = axes - 1; other >= 0; other--)
            table = other == axis ? table : ct_unsqueeze(table, other - 2 * axes);
        places = ct_addcmul(table, places, ct_scalar_int(ct_size(x, axis - axes)));
    }
    places = ct_flatten(ct_flatten(places, -axes, -1), -1 - axes, -2);
    if (!places)
        return;
    cti_layout all = x->layout;
    int leading = all.rank - axes;
    all.shape[leading] = ct_size(places, -2);
    all.shape[leading + 1] = ct_size(places, -1);
    places = ct_expand(places, leading + 2, all.shape);
    ct_tensor *channels = ct_flatten(x, -axes, -1);
    ct_tensor *windows = ct_view(ct_gather(ct_detach(channels), -1, ct_flatten(places, -2, -1)),
                                 leading + 2, all.shape);
    ct_tensor *winners = ct_flatten(ct_gather(places, -1, cti_window_winners(windows)), -2, -1);
    outputs[0] = cti_with_spatial_sizes(ct_gather(channels, -1, winners), x, axes, axes, sizes);
    outputs[1] = cti_with_spatial_sizes(winners, x, axes, axes, sizes);
}

/* Window i goes from floor(i * size / count) to ceil((i + 1) * size / count). A short one repeats
 * its end. */
static ct_tensor *adaptive_table(int64_t size, int64_t count) {
    ct_tensor *divisor = ct_scalar_int(cti_max(count, 1));
    ct_tensor *scaled = ct_unsqueeze(ct_mul(cti_iota(count), ct_scalar_int(size)), 1);
    ct_tensor *lasts = ct_floor_divide(ct_add(scaled, ct_scalar_int(size - 1)), divisor);
    int64_t longest = count > 0 ? cti_ceil_div(size, count) + (size % count != 0) : 1;
    return ct_minimum(ct_add(ct_floor_divide(scaled, divisor), cti_iota(longest)), lasts);
}

static ct_status adaptive_max_pool(const cti_arg *args, int axes, ct_tensor **outputs) {
    ct_tensor *x = args[0].tensor, *tables[CTI_MAX_SPATIAL];
    int64_t sizes[CTI_MAX_SPATIAL], kernel[CTI_MAX_SPATIAL];
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_require_spatial(x, axes));
    CTI_TRY(cti_read_per_axis("output_size", args[1], axes, 0, sizes));
    bool is_global = true, is_even = true;
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = ct_size(x, axis - axes);
        is_global &= sizes[axis] == 1;
        is_even &= sizes[axis] > 0 && size % sizes[axis] == 0;
        kernel[axis] = is_even ? size / sizes[axis] : 0;
    }
    if (is_global) {
        ct_tensor *channels = ct_flatten(x, -axes, -1);
        outputs[1] = cti_window_winners(ct_detach(channels));
        outputs[0] = ct_gather(channels, -1, outputs[1]);
        for (int i = 0; i < 2; i++)
            outputs[i] = cti_with_spatial_sizes(outputs[i], x, axes, axes, sizes);
    } else if (is_even) {
        outputs[0] = ct_max_pool(x, axes, kernel, NULL, &outputs[1]);
    } else {
        for (int axis = 0; axis < axes; axis++)
            tables[axis] = adaptive_table(ct_size(x, axis - axes), sizes[axis]);
        pool_by_tables(x, axes, tables, sizes, outputs);
    }
    return CT_OK;
}

#define ADAPTIVE_FIELDS                                                                            \
    .signature = "Tensor input, int[] output_size -> values, indices",                             \
    .doc =                                                                                         \
        "The maxima of windows that cover each channel in the given numbers, and their positions."

CTI_SPATIAL_PAIR_OP(adaptive_max_pool, 1, ADAPTIVE_FIELDS);
CTI_SPATIAL_PAIR_OP(adaptive_max_pool, 2, ADAPTIVE_FIELDS);
CTI_SPATIAL_PAIR_OP(adaptive_max_pool, 3, ADAPTIVE_FIELDS);

ct_tensor *ct_adaptive_max_pool(ct_tensor *x, int axes, const int64_t *size, ct_tensor **indices) {
    static cti_op *const ops[] = {&op_adaptive_max_pool1d, &op_adaptive_max_pool2d,
                                  &op_adaptive_max_pool3d};
    if (indices)
        *indices = NULL;
    if (cti_check_spatial_call("adaptive_max_pool", x, axes, size) != CT_OK)
        return NULL;
    return cti_call_pair(ops[axes - 1], CTI_ARGS(CTI_TENSOR(x), CTI_INTS(size, axes)), indices);
}

/* Graham's (2014) pseudorandom sequence, where the last window ends with the axis. */
static ct_tensor *fractional_table(ct_tensor *shifts, int64_t size, int64_t count, int64_t kernel) {
    ct_tensor *step = ct_scalar(count > 1 ? (double)(size - kernel) / (double)(count - 1) : 0);
    ct_tensor *order = cti_iota(count);
    ct_tensor *starts =
        ct_sub(ct_trunc(ct_mul(ct_add(order, shifts), step)), ct_trunc(ct_mul(shifts, step)));
    starts = ct_where(ct_eq(order, ct_scalar_int(count - 1)), ct_scalar_int(size - kernel),
                      ct_to(starts, CT_INT64));
    return ct_add(ct_unsqueeze(starts, -1), cti_iota(kernel));
}

static ct_status fractional_max_pool(const cti_arg *args, int axes, ct_tensor **outputs) {
    ct_tensor *x = args[0].tensor, *samples = args[3].tensor, *tables[CTI_MAX_SPATIAL];
    int64_t kernel[CTI_MAX_SPATIAL], sizes[CTI_MAX_SPATIAL];
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_require_float("the samples", samples));
    CTI_TRY(cti_require_spatial(x, axes));
    CTI_TRY(cti_read_per_axis("kernel_size", args[1], axes, 1, kernel));
    CTI_TRY(cti_read_per_axis("output_size", args[2], axes, 1, sizes));
    bool has_batch = x->layout.rank == axes + 2;
    int64_t batch = has_batch ? ct_size(x, 0) : samples->layout.rank > 0 ? ct_size(samples, 0) : 1;
    CTI_TRY(cti_require_shape("the samples", samples,
                              CTI_SIZE_LIST(batch, ct_size(x, -1 - axes), axes)));
    samples = cti_widen(ct_detach(has_batch ? samples : ct_select(samples, 0, 0)));
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = ct_size(x, axis - axes);
        if (sizes[axis] + kernel[axis] - 1 > size)
            return cti_fail(CT_ERROR_SHAPE, "%s windows of %s do not fit in the input %s",
                            cti_shape_text(axes, sizes).text, cti_shape_text(axes, kernel).text,
                            CTI_SHAPE(x));
        /* PyTorch gives an image's width the first sample, but a volume's the last. */
        ct_tensor *shifts = ct_narrow(samples, -1, axes == 2 ? 1 - axis : axis, 1);
        tables[axis] = fractional_table(shifts, size, sizes[axis], kernel[axis]);
    }
    pool_by_tables(x, axes, tables, sizes, outputs);
    return CT_OK;
}

#define FRACTIONAL_FIELDS                                                                          \
    .signature =                                                                                   \
        "Tensor input, int[] kernel_size, int[] output_size, Tensor samples -> values, indices",   \
    .doc = "The maxima of windows that `samples`, in [0, 1), shift for each channel, and their "   \
           "positions."

CTI_SPATIAL_PAIR_OP(fractional_max_pool, 2, FRACTIONAL_FIELDS);
CTI_SPATIAL_PAIR_OP(fractional_max_pool, 3, FRACTIONAL_FIELDS);

ct_tensor *ct_fractional_max_pool(ct_tensor *x, int axes, const int64_t *kernel,
                                  const int64_t *size, ct_tensor *samples, ct_tensor **indices) {
    if (indices)
        *indices = NULL;
    if (cti_check_spatial_call("fractional_max_pool", x, axes, size) != CT_OK)
        return NULL;
    if (axes == 1)
        return cti_fail_null(CT_ERROR_VALUE,
                             "fractional_max_pool: there must be 2 or 3 spatial axes");
    return cti_call_pair(
        axes == 2 ? &op_fractional_max_pool2d : &op_fractional_max_pool3d,
        CTI_ARGS(CTI_TENSOR(x), CTI_INTS(kernel, axes), CTI_INTS(size, axes), CTI_TENSOR(samples)),
        indices);
}

static ct_tensor *max_unpool(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *indices = args[1].tensor;
    int axes = args[2].count;
    if (axes < 1 || axes > CTI_MAX_SPATIAL)
        return cti_fail_null(CT_ERROR_VALUE, "output_size must have 1, 2 or 3 values, not %d",
                             axes);
    cti_layout layout = x->layout;
    if (cti_require_spatial(x, axes) != CT_OK ||
        cti_require_dtype("indices", indices, CT_INT64) != CT_OK ||
        cti_require_shape("indices", indices, CTI_SHAPE_OF(x)) != CT_OK ||
        cti_read_per_axis("output_size", args[2], axes, 1, layout.shape + layout.rank - axes) !=
            CT_OK)
        return NULL;
    ct_tensor *zeros = ct_flatten(ct_zeros(layout.dtype, layout.rank, layout.shape), -axes, -1);
    return ct_view(ct_scatter(zeros, -1, ct_flatten(indices, -axes, -1), ct_flatten(x, -axes, -1)),
                   layout.rank, layout.shape);
}

static cti_op op_max_unpool = {
    .name = "max_unpool",
    .signature = "Tensor input, Tensor indices, int[] output_size",
    .doc = "Zeros, with the input at the positions in each flattened channel that a max pool gave.",
    .decompose = max_unpool,
};

ct_tensor *ct_max_unpool(ct_tensor *x, ct_tensor *indices, int axes, const int64_t *size) {
    return CTI_CALL(op_max_unpool, CTI_TENSOR(x), CTI_TENSOR(indices), CTI_INTS(size, axes));
}

cti_op *const cti_pool_uneven_ops[] = {
    &op_adaptive_max_pool1d,
    &op_adaptive_max_pool2d,
    &op_adaptive_max_pool3d,
    &op_fractional_max_pool2d,
    &op_fractional_max_pool3d,
    &op_max_unpool,
    NULL,
};
