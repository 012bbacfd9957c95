/* Reading images and volumes at any points, and the points of an affine map. */
#include "ops/spatial.h"

/* The op's choices, in the order of its signature. */
enum { ZEROS, REFLECTION, BORDER };

typedef struct sampling {
    int64_t mode, outside, size;
    bool align_corners;
} sampling;

/* Brings coordinates, in pixels, inside the axis. One that is held at the edge has no gradient. */
static ct_tensor *brought_inside(const sampling *s, ct_tensor *at) {
    if (s->outside == ZEROS)
        return at;
    double last = (double)(s->size - 1), margin = s->align_corners ? 0 : 0.5,
           span = last + 2 * margin;
    if (s->outside == REFLECTION && span > 0) {
        ct_tensor *turn = ct_remainder(ct_add(at, ct_scalar(margin)), ct_scalar(2 * span));
        ct_tensor *mirrored = ct_sub(ct_scalar(2 * span), turn);
        at = ct_sub(ct_where(ct_lt(turn, ct_scalar(span)), turn, mirrored), ct_scalar(margin));
    }
    at = ct_where(ct_le(at, ct_scalar(0)), ct_scalar(0), at);
    return ct_where(ct_ge(at, ct_scalar(last)), ct_scalar(last), at);
}

/* Keys' (1981) cubic convolution kernel with a = -0.75, for distances up to 2. */
static ct_tensor *cubic(ct_tensor *x, ct_tensor *is_inner) {
    ct_tensor *near =
        ct_addcmul(ct_scalar(1), ct_addcmul(ct_scalar(-2.25), x, ct_scalar(1.25)), ct_square(x));
    ct_tensor *far = ct_mul(ct_addcmul(ct_scalar(0.75), x, ct_scalar(-0.75)),
                            ct_square(ct_sub(x, ct_scalar(2))));
    return ct_where(is_inner, near, far);
}

/* For coordinates [batch, 1, points], stores the whole positions of the taps and their weights,
 * both [batch, taps, points]. The nearest mode has no weights. */
static void find_taps(const sampling *s, ct_tensor *coordinates, ct_tensor **positions,
                      ct_tensor **weights) {
    double half = (double)(s->size - s->align_corners) / 2;
    ct_tensor *at = ct_mul(ct_add(coordinates, ct_scalar(1)), ct_scalar(half));
    at = s->align_corners ? at : ct_sub(at, ct_scalar(0.5));
    bool is_cubic = s->mode == CT_INTERPOLATE_CUBIC;
    at = is_cubic ? at : brought_inside(s, at);
    if (s->mode == CT_INTERPOLATE_NEAREST) {
        *positions = ct_round(ct_detach(at));
        return;
    }
    ct_tensor *below = ct_floor(ct_detach(at)), *fraction = ct_sub(at, below);
    ct_tensor *steps = ct_unsqueeze(ct_sub(cti_iota(is_cubic ? 4 : 2), ct_scalar_int(is_cubic)), 1);
    ct_tensor *is_above = ct_gt(steps, ct_scalar_int(0));
    ct_tensor *distances = ct_where(is_above, ct_sub(steps, fraction), ct_sub(fraction, steps));
    *positions = is_cubic ? brought_inside(s, ct_add(below, steps)) : ct_add(below, steps);
    *weights =
        is_cubic ? cubic(distances, ct_eq(steps, is_above)) : ct_sub(ct_scalar(1), distances);
}

/* Each of the taps so far with each of one more axis. */
static ct_tensor *crossed(ct_tensor *(*combine)(ct_tensor *, ct_tensor *), ct_tensor *earlier,
                          ct_tensor *own) {
    return ct_flatten(combine(ct_unsqueeze(earlier, 2), ct_unsqueeze(own, 1)), 1, 2);
}

static ct_status infer_grid_sample(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor, *grid = args[1].tensor;
    int axes = x->layout.rank - 2;
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_require_dtype("grid", grid, x->layout.dtype));
    if (axes < 2 || axes > 3 || grid->layout.rank != axes + 2 ||
        grid->layout.shape[0] != x->layout.shape[0] || grid->layout.shape[axes + 1] != axes)
        return cti_fail(CT_ERROR_SHAPE,
                        "the input must be a batch of images or volumes, and grid as many points "
                        "in each, but they are %s and %s",
                        CTI_SHAPE(x), CTI_SHAPE(grid));
    if (args[2].integer < 0 || args[2].integer > CT_INTERPOLATE_CUBIC || args[3].integer < ZEROS ||
        args[3].integer > BORDER)
        return cti_fail(CT_ERROR_VALUE, "it has no such mode of interpolation or of padding");
    CTI_TRY(cti_require_spatial(x, axes));
    int64_t shape[CT_MAX_RANK] = {x->layout.shape[0], x->layout.shape[1]};
    for (int axis = 0; axis < axes; axis++)
        shape[2 + axis] = grid->layout.shape[1 + axis];
    return cti_layout_init(output, x->layout.dtype, axes + 2, shape);
}

static ct_tensor *grid_sample(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *grid = args[1].tensor;
    int axes = x->layout.rank - 2;
    bool mixes = args[2].integer != CT_INTERPOLATE_NEAREST;
    ct_tensor *points = ct_transpose(ct_flatten(cti_widen(grid), 1, -2), 1, 2), *places = NULL,
              *weights = NULL;
    /* The input gets a rim of zeros, which every tap outside it reads. */
    for (int axis = 0; axis < axes; axis++) {
        sampling s = {args[2].integer, args[3].integer, ct_size(x, 2 + axis), args[4].integer};
        ct_tensor *positions = NULL, *own = NULL;
        find_taps(&s, ct_narrow(points, 1, axes - 1 - axis, 1), &positions, &own);
        positions = ct_where(ct_gt(positions, ct_scalar(-1)),
                             ct_minimum(positions, ct_scalar((double)s.size)), ct_scalar(-1));
        positions = ct_add(ct_to(positions, CT_INT64), ct_scalar_int(1));
        places = axis == 0 ? positions
                           : crossed(ct_add, ct_mul(places, ct_scalar_int(s.size + 2)), positions);
        weights = axis == 0 || !mixes ? own : crossed(ct_mul, weights, own);
    }
    if (!places)
        return NULL;
    int64_t shape[] = {ct_size(x, 0), ct_size(x, 1), ct_size(places, 1), ct_size(places, 2)};
    ct_tensor *rimmed = ct_flatten(
        cti_constant_pad(cti_widen(x), (int64_t[]){1, 1, 1, 1, 1, 1}, 2 * axes, 0), 2, -1);
    places = ct_expand(ct_unsqueeze(ct_flatten(places, 1, 2), 1), CTI_SIZE_LIST(-1, shape[1], -1));
    ct_tensor *values = ct_view(ct_gather(rimmed, 2, places), 4, shape);
    if (mixes)
        values = ct_sum(ct_mul(values, ct_unsqueeze(weights, 1)), CTI_DIM_LIST(2), false);
    return cti_with_spatial_sizes(ct_to(values, x->layout.dtype), x, axes, axes,
                                  grid->layout.shape + 1);
}

static cti_op op_grid_sample = {
    .name = "grid_sample",
    .signature = "Tensor input, Tensor grid, {nearest|bilinear|bicubic} mode='bilinear', "
                 "{zeros|reflection|border} padding_mode='zeros', bool? align_corners=None",
    .doc = "Reads images or volumes at the points of `grid`, whose coordinates go from -1 to 1, "
           "innermost dimension first.",
    .flags = CTI_FUNCTIONAL,
    .infer = infer_grid_sample,
    .decompose = grid_sample,
};

ct_tensor *ct_grid_sample(ct_tensor *x, ct_tensor *grid, ct_interpolation mode, ct_pad_mode outside,
                          bool align_corners) {
    return CTI_CALL(op_grid_sample, CTI_TENSOR(x), CTI_TENSOR(grid), CTI_INT(mode),
                    CTI_INT(outside), CTI_INT(align_corners));
}

static ct_tensor *affine_grid(const cti_arg *args) {
    ct_tensor *theta = args[0].tensor;
    const int64_t *shape = args[1].ints;
    int axes = args[1].count - 2;
    if (axes < 2 || axes > 3)
        return cti_fail_null(CT_ERROR_VALUE,
                             "size must be that of a batch of images or volumes, not %s",
                             cti_shape_text(args[1].count, shape).text);
    if (cti_require_float("theta", theta) != CT_OK ||
        cti_check_shape(args[1].count, shape) != CT_OK ||
        cti_require_shape("theta", theta, CTI_SIZE_LIST(shape[0], axes, axes + 1)) != CT_OK)
        return NULL;
    ct_dtype wide = cti_compute_dtype(theta->layout.dtype);
    ct_tensor *coordinates[CTI_MAX_SPATIAL + 1];
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = shape[2 + axis];
        double end = size <= 1 ? 0 : args[2].integer ? 1 : 1 - 1 / (double)size;
        coordinates[axes - 1 - axis] = ct_expand(
            cti_along_axis(ct_linspace(wide, -end, end, size), axis, axes), axes, shape + 2);
    }
    coordinates[axes] = ct_ones(wide, axes, shape + 2);
    ct_tensor *points = ct_matmul(ct_flatten(ct_stack(coordinates, axes + 1, -1), 0, -2),
                                  ct_transpose(cti_widen(theta), 1, 2));
    int64_t result[] = {shape[0], shape[2], shape[3], axes == 3 ? shape[4] : axes, axes};
    return ct_reshape(ct_to(points, theta->layout.dtype), axes + 2, result);
}

static cti_op op_affine_grid = {
    .name = "affine_grid",
    .signature = "Tensor theta, int[] size, bool? align_corners=None",
    .doc = "The grid with which grid_sample applies the affine maps in `theta`, for a result of "
           "the shape `size`.",
    .flags = CTI_FUNCTIONAL,
    .decompose = affine_grid,
};

ct_tensor *ct_affine_grid(ct_tensor *theta, int rank, const int64_t *shape, bool align_corners) {
    return CTI_CALL(op_affine_grid, CTI_TENSOR(theta), CTI_INTS(shape, rank),
                    CTI_INT(align_corners));
}

cti_op *const cti_grid_ops[] = {&op_grid_sample, &op_affine_grid, NULL};
