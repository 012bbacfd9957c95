#include "ops/spatial.h"

#include "base/options.h"

ct_status cti_read_per_axis(const char *role, cti_arg arg, int axes, int64_t least,
                            int64_t *values) {
    bool valid = arg.count == 1 || arg.count == axes;
    for (int axis = 0; axis < axes && valid; axis++) {
        values[axis] = arg.ints[arg.count == 1 ? 0 : axis];
        valid = values[axis] >= least && values[axis] <= INT32_MAX;
    }
    if (valid)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "%s must be one integer%s from %" PRId64 " to %d, not %s", role,
                    axes == 1   ? ""
                    : axes == 2 ? " or two"
                                : " or three",
                    least, INT32_MAX, cti_shape_text(arg.count, arg.ints).text);
}

ct_status cti_read_window(cti_window *window, int axes, cti_arg kernel, cti_arg stride,
                          cti_arg padding, cti_arg dilation) {
    *window = (cti_window){.axes = axes, .dilation = {1, 1, 1}};
    CTI_TRY(cti_read_per_axis("kernel_size", kernel, axes, 1, window->kernel));
    CTI_TRY(cti_read_per_axis("stride", stride, axes, 1, window->stride));
    CTI_TRY(cti_read_per_axis("padding", padding, axes, 0, window->padding));
    return cti_present(&dilation)
               ? cti_read_per_axis("dilation", dilation, axes, 1, window->dilation)
               : CT_OK;
}

int64_t cti_window_count(const cti_window *window, int axis, int64_t size) {
    int64_t room = size + 2 * window->padding[axis] - cti_window_span(window, axis);
    return room < 0 ? 0 : room / window->stride[axis] + 1;
}

ct_tensor *cti_window_positions(const cti_window *window, int axis, int64_t count) {
    ct_tensor *starts = ct_mul(cti_iota(count), ct_scalar_int(window->stride[axis]));
    ct_tensor *taps = ct_mul(cti_iota(window->kernel[axis]), ct_scalar_int(window->dilation[axis]));
    return ct_add(ct_unsqueeze(starts, 1), taps);
}

ct_status cti_require_spatial(const ct_tensor *x, int axes) {
    static const char *const names[] = {"length", "height, width", "depth, height, width"};
    int leading = x->layout.rank - axes;
    if ((leading == 1 || leading == 2) && cti_product(cti_spatial_sizes(x, axes), axes) > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_SHAPE,
                    "the input must be [channels, %s] with some elements in a channel, or a batch "
                    "of that, but it is %s",
                    names[axes - 1], CTI_SHAPE(x));
}

ct_tensor *cti_with_spatial_sizes(ct_tensor *x, const ct_tensor *like, int axes, int count,
                                  const int64_t *sizes) {
    int64_t shape[2 * CT_MAX_RANK];
    int leading = like->layout.rank - axes;
    for (int axis = 0; axis < leading + count; axis++)
        shape[axis] = axis < leading ? like->layout.shape[axis] : sizes[axis - leading];
    return ct_reshape(x, leading + count, shape);
}

void ct_window_options_init(ct_window_options *options, size_t size) {
    ct_window_options defaults = {
        .size = sizeof defaults, .dilation = {1, 1, 1}, .groups = 1, .count_include_pad = true};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_status cti_check_spatial_call(const char *name, const ct_tensor *x, int axes,
                                 const int64_t *sizes) {
    CTI_TRY(cti_check_tensor(name, x));
    if (axes < 1 || axes > CTI_MAX_SPATIAL)
        return cti_fail(CT_ERROR_VALUE, "%s: there must be 1, 2 or 3 spatial axes, not %d", name,
                        axes);
    if (!sizes)
        return cti_fail(CT_ERROR_VALUE, "%s: the array of sizes is NULL", name);
    return CT_OK;
}

ct_status cti_read_window_options(const char *name, const ct_tensor *x, int axes,
                                  const int64_t *usual_strides, const ct_window_options *options,
                                  ct_window_options *chosen) {
    ct_window_options_init(chosen, sizeof *chosen);
    CTI_TRY(cti_check_spatial_call(name, x, axes, usual_strides));
    CTI_TRY(cti_read_options(name, chosen, sizeof *chosen, options));
    for (int axis = 0; axis < axes; axis++)
        chosen->stride[axis] = chosen->stride[axis] ? chosen->stride[axis] : usual_strides[axis];
    return CT_OK;
}
