/* Resizing, one axis at a time. Tables say which positions each result mixes, and by what weights.
 */
#include "base/memory.h"
#include "base/options.h"
#include "ops/index.h"
#include "ops/spatial.h"

enum { POSITIONS = 1, WEIGHTS, DIM, SIZE };

static cti_op op_resample;

static ct_status resampled_layout(const cti_arg *args, bool backward, cti_layout *output) {
    const ct_tensor *x = args[0].tensor, *positions = args[POSITIONS].tensor;
    int axis;
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_wrap_axis(args[DIM].integer, x->layout.rank, &axis));
    CTI_TRY(cti_require_dtype("positions", positions, CT_INT64));
    CTI_TRY(cti_require_dtype("weights", args[WEIGHTS].tensor, CT_FLOAT64));
    CTI_TRY(cti_require_shape("weights", args[WEIGHTS].tensor, CTI_SHAPE_OF(positions)));
    if (x->layout.rank == 0 || positions->layout.rank != 2 || positions->numel == 0 ||
        (backward ? positions->layout.shape[0] != x->layout.shape[axis] || args[SIZE].integer < 1
                  : x->layout.shape[axis] == 0))
        return cti_fail(CT_ERROR_SHAPE, "tables of %s do not fit dimension %d of %s",
                        CTI_SHAPE(positions), axis, CTI_SHAPE(x));
    *output = x->layout;
    output->shape[axis] = backward ? args[SIZE].integer : positions->layout.shape[0];
    return cti_layout_init(output, output->dtype, output->rank, output->shape);
}

/* The weights, to multiply a tensor whose axis has become [results, taps]. */
static ct_tensor *weights_along(const cti_arg *args, int axis) {
    const ct_tensor *x = args[0].tensor;
    ct_tensor *weights = ct_to(args[WEIGHTS].tensor, cti_compute_dtype(x->layout.dtype));
    for (int later = axis + 1; later < x->layout.rank; later++)
        weights = ct_unsqueeze(weights, -1);
    return weights;
}

static ct_status infer_resample_backward(const cti_arg *args, cti_layout *output) {
    return resampled_layout(args, true, output);
}

static ct_tensor *resample_backward(const cti_arg *args) {
    ct_tensor *grad = args[0].tensor;
    cti_layout layout = grad->layout;
    int axis = cti_arg_axis(&args[DIM], layout.rank);
    layout.shape[axis] = args[SIZE].integer;
    ct_tensor *shares = ct_mul(ct_unsqueeze(cti_widen(grad), axis + 1), weights_along(args, axis));
    ct_tensor *zeros = ct_zeros(cti_compute_dtype(layout.dtype), layout.rank, layout.shape);
    return ct_to(ct_index_add(zeros, axis, ct_flatten(args[POSITIONS].tensor, 0, 1),
                              ct_flatten(shares, axis, axis + 1)),
                 layout.dtype);
}

static ct_tensor *resample_backward_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    return vjp->arg ? ct_none()
                    : CTI_CALL(op_resample, CTI_TENSOR(vjp->grad), args[POSITIONS], args[WEIGHTS],
                               args[DIM]);
}

static cti_op op_resample_backward = {
    .name = "resample_backward",
    .signature = "Tensor grad, Tensor positions, Tensor weights, int dim, int size",
    .doc = "The gradient of resample's input, which has `size` along `dim`.",
    .infer = infer_resample_backward,
    .decompose = resample_backward,
    .grad = resample_backward_grad,
    .saves = {CTI_SAVE(POSITIONS) | CTI_SAVE(WEIGHTS)},
};

static ct_status infer_resample(const cti_arg *args, cti_layout *output) {
    return resampled_layout(args, false, output);
}

static ct_tensor *resample(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int axis = cti_arg_axis(&args[DIM], x->layout.rank);
    ct_tensor *taps = cti_take_indexed(cti_widen(x), CTI_TENSORS(&args[POSITIONS].tensor, 1), axis);
    return ct_to(ct_sum(ct_mul(taps, weights_along(args, axis)), CTI_DIM_LIST(axis + 1), false),
                 x->layout.dtype);
}

static ct_tensor *resample_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (vjp->arg)
        return ct_none();
    return CTI_CALL(op_resample_backward, CTI_TENSOR(vjp->grad), args[POSITIONS], args[WEIGHTS],
                    args[DIM], CTI_INT(ct_size(args[0].tensor, (int)args[DIM].integer)));
}

static cti_op op_resample = {
    .name = "resample",
    .signature = "Tensor input, Tensor positions, Tensor weights, int dim",
    .doc = "Result i along `dim` sums the input at positions[i] times weights[i], which are "
           "constants.",
    .infer = infer_resample,
    .decompose = resample,
    .grad = resample_grad,
    .saves = {CTI_SAVE(POSITIONS) | CTI_SAVE(WEIGHTS)},
};

/* ---- The tables ---- */

typedef struct resizing {
    ct_interpolation mode;
    bool align_corners, antialias;
    int64_t from, to;
    double step; /* in the input, from one result to the next */
} resizing;

static bool is_nearest(ct_interpolation mode) {
    return mode == CT_INTERPOLATE_NEAREST || mode == CT_INTERPOLATE_NEAREST_EXACT;
}

/* Keys' (1981) cubic convolution kernel. */
static double cubic(double x, double a) {
    return x < 1   ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static double filter(const resizing *r, double distance) {
    double x = fabs(distance);
    if (r->mode == CT_INTERPOLATE_CUBIC)
        return cubic(x, r->antialias ? -0.5 : -0.75);
    if (r->mode == CT_INTERPOLATE_LANCZOS)
        return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    return fmax(1 - x, 0);
}

static int filter_radius(ct_interpolation mode) {
    return mode == CT_INTERPOLATE_LINEAR ? 1 : mode == CT_INTERPOLATE_CUBIC ? 2 : 3;
}

static int64_t tap_count(const resizing *r) {
    if (is_nearest(r->mode))
        return 1;
    int64_t width = 2 * filter_radius(r->mode);
    return r->antialias ? (int64_t)fmin(ceil((double)width * fmax(r->step, 1)) + 1, (double)r->from)
                        : width;
}

static int64_t within(const resizing *r, double position) {
    return (int64_t)fmin(fmax(floor(position), 0), (double)(r->from - 1));
}

/* The filter stretches with the step, and what falls outside the input is left out. */
static void fill_smoothed(const resizing *r, int64_t result, int64_t taps, int64_t *positions,
                          double *weights) {
    double stretch = fmax(r->step, 1), reach = filter_radius(r->mode) * stretch;
    double centre = r->step * ((double)result + 0.5), total = 0;
    int64_t first = within(r, centre - reach + 0.5), last = within(r, centre + reach - 0.5);
    for (int64_t tap = 0; tap < taps; tap++) {
        positions[tap] = cti_min(first + tap, last);
        weights[tap] =
            first + tap <= last ? filter(r, ((double)(first + tap) + 0.5 - centre) / stretch) : 0;
        total += weights[tap];
    }
    for (int64_t tap = 0; tap < taps && total != 0; tap++)
        weights[tap] /= total;
}

static void fill_row(const resizing *r, int64_t result, int64_t taps, int64_t *positions,
                     double *weights) {
    if (is_nearest(r->mode)) {
        /* In float, so that a result on the edge between two pixels takes the one that PyTorch's
         * does. */
        float offset = r->mode == CT_INTERPOLATE_NEAREST ? 0 : 0.5F;
        positions[0] = within(r, ((float)result + offset) * (float)r->step);
    } else if (r->antialias) {
        fill_smoothed(r, result, taps, positions, weights);
    } else {
        double centre =
            r->align_corners ? r->step * (double)result : r->step * ((double)result + 0.5) - 0.5;
        if (r->mode == CT_INTERPOLATE_LINEAR)
            centre = fmax(centre, 0);
        for (int64_t tap = 0; tap < taps; tap++) {
            double position = floor(centre) + (double)(tap + 1 - filter_radius(r->mode));
            positions[tap] = within(r, position);
            weights[tap] = filter(r, position - centre);
        }
    }
}

static ct_tensor *resize_axis(ct_tensor *x, int axis, const resizing *r) {
    int64_t taps = tap_count(r), shape[] = {r->to, taps};
    if (!x || cti_check_shape(2, shape) != CT_OK)
        return NULL;
    size_t bytes = (size_t)(r->to * taps) * sizeof(int64_t);
    int64_t *positions = cti_alloc(bytes);
    double *weights = positions ? cti_alloc(bytes) : NULL;
    ct_tensor *result = NULL;
    if (weights) {
        for (int64_t i = 0; i < r->to; i++)
            fill_row(r, i, taps, positions + i * taps, weights + i * taps);
        if (is_nearest(r->mode))
            result = ct_index_select(x, axis, ct_tensor_from(positions, CT_INT64, 1, shape));
        else
            result =
                CTI_CALL(op_resample, CTI_TENSOR(x),
                         CTI_TENSOR(ct_tensor_from(positions, CT_INT64, 2, shape)),
                         CTI_TENSOR(ct_tensor_from(weights, CT_FLOAT64, 2, shape)), CTI_INT(axis));
    }
    cti_free(positions, bytes);
    cti_free(weights, bytes);
    return result;
}

/* ---- The op ---- */

enum { OUTPUT_SIZE = 1, MODE, ALIGN_CORNERS, ANTIALIAS, SCALES };

static ct_status read_resizings(const cti_arg *args, resizing *axes) {
    const ct_tensor *x = args[0].tensor;
    int count = args[OUTPUT_SIZE].count;
    int64_t mode = args[MODE].integer, sizes[CTI_MAX_SPATIAL];
    if (mode < CT_INTERPOLATE_NEAREST || mode > CT_INTERPOLATE_LANCZOS)
        return cti_fail(CT_ERROR_VALUE, "%" PRId64 " is not a mode of interpolation", mode);
    if (count < 1 || count > CTI_MAX_SPATIAL || x->layout.rank != count + 2)
        return cti_fail(CT_ERROR_SHAPE,
                        "the input must be [batch, channels] and 1 to 3 more dimensions, one for "
                        "each size of %s, but it is %s",
                        cti_shape_text(count, args[OUTPUT_SIZE].ints).text, CTI_SHAPE(x));
    CTI_TRY(cti_require_spatial(x, count));
    CTI_TRY(cti_read_per_axis("size", args[OUTPUT_SIZE], count, 1, sizes));
    resizing common = {.mode = (ct_interpolation)mode,
                       .align_corners = args[ALIGN_CORNERS].integer,
                       .antialias = args[ANTIALIAS].integer};
    if (is_nearest(common.mode) && (common.align_corners || common.antialias))
        return cti_fail(CT_ERROR_VALUE,
                        "the nearest modes take neither align_corners nor antialias");
    if (common.mode == CT_INTERPOLATE_LANCZOS && !common.antialias)
        return cti_fail(CT_ERROR_VALUE, "the mode 'lanczos' needs antialias");
    if (!is_nearest(common.mode) && x->layout.dtype != CT_UINT8)
        CTI_TRY(cti_require_float("the input", x));
    for (int axis = 0; axis < count; axis++) {
        double scale = args[SCALES + axis].real;
        if (!(scale == 0 || isnormal(scale)) || scale < 0)
            return cti_fail(CT_ERROR_VALUE, "a scale must be positive and finite, not %g", scale);
        resizing *r = &axes[axis];
        *r = common;
        r->from = x->layout.shape[2 + axis];
        r->to = sizes[axis];
        if (r->align_corners)
            r->step = r->to > 1 ? (double)(r->from - 1) / (double)(r->to - 1) : 0;
        else
            r->step = scale > 0 ? 1 / scale : (double)r->from / (double)r->to;
    }
    return CT_OK;
}

/* As in PyTorch, only some modes look at a scale that leaves the size as it is. */
static bool changes_nothing(const resizing *r) {
    return r->from == r->to && (r->step == 1 || r->antialias || r->mode == CT_INTERPOLATE_LINEAR);
}

static ct_tensor *interpolate(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    resizing axes[CTI_MAX_SPATIAL];
    if (read_resizings(args, axes) != CT_OK)
        return NULL;
    ct_dtype dtype = x->layout.dtype;
    bool mixes = !is_nearest(axes[0].mode);
    ct_tensor *result = mixes && dtype != CT_FLOAT64 ? ct_to(x, CT_FLOAT32) : x;
    /* The last axis is the slow one, so it is resized while the others are at their smallest. */
    int last = args[OUTPUT_SIZE].count - 1;
    for (int axis = 0; axis < last; axis++)
        if (axes[axis].to < axes[axis].from)
            result = resize_axis(result, 2 + axis, &axes[axis]);
    for (int axis = last; axis >= 0; axis--)
        if ((axis == last || axes[axis].to >= axes[axis].from) && !changes_nothing(&axes[axis]))
            result = resize_axis(result, 2 + axis, &axes[axis]);
    if (mixes && dtype == CT_UINT8)
        result =
            ct_clamp(ct_floor(ct_add(result, ct_scalar(0.5))), ct_scalar(0), ct_scalar(UINT8_MAX));
    return result == x ? ct_clone(x) : ct_to(result, dtype);
}

static cti_op op_interpolate = {
    .name = "interpolate",
    .signature = "Tensor input, int[] size, {nearest|linear|cubic|exact|lanczos} mode='nearest', "
                 "bool align_corners=False, bool antialias=False, float scale0=0.0, float "
                 "scale1=0.0, float scale2=0.0",
    .doc = "Resizes the dimensions after the batch and channels. A scale of 0 is the ratio of the "
           "sizes.",
    .decompose = interpolate,
};

void ct_interpolate_options_init(ct_interpolate_options *options, size_t size) {
    ct_interpolate_options defaults = {.size = sizeof defaults};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_tensor *ct_interpolate(ct_tensor *x, int axes, const int64_t *size, ct_interpolation mode,
                          const ct_interpolate_options *options) {
    ct_interpolate_options o;
    ct_interpolate_options_init(&o, sizeof o);
    if (cti_check_tensor("interpolate", x) != CT_OK ||
        cti_read_options("interpolate", &o, sizeof o, options) != CT_OK)
        return NULL;
    return CTI_CALL(op_interpolate, CTI_TENSOR(x), CTI_INTS(size, axes), CTI_INT(mode),
                    CTI_INT(o.align_corners), CTI_INT(o.antialias), CTI_FLOAT(o.scale[0]),
                    CTI_FLOAT(o.scale[1]), CTI_FLOAT(o.scale[2]));
}

cti_op *const cti_interpolate_ops[] = {&op_resample, &op_resample_backward, &op_interpolate, NULL};
