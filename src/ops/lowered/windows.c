/* Convolution and pooling. Each reads its windows out of the flattened planes by a table of places,
 * in which one place past the end stands for all of the padding. */
#include "ops/index.h"
#include "ops/lowered/lowered.h"
#include "ops/spatial.h"

/* Along one axis: int64 [taps, windows], with the axis's size for a tap that reads nothing. */
static ct_tensor *tap_positions(ct_tensor *begins, ct_tensor *ends, int64_t taps, int64_t dilation,
                                int64_t size) {
    ct_tensor *steps = ct_unsqueeze(ct_mul(cti_iota(taps), ct_scalar_int(dilation)), 1);
    ct_tensor *positions = ct_add(begins, steps);
    return ct_where(ct_logical_and(ct_ge(positions, ct_scalar_int(0)), ct_lt(positions, ends)),
                    positions, ct_scalar_int(size));
}

/* int64 [taps, windows], from the positions along each axis of a plane. */
static ct_tensor *places_in(const int64_t *plane, ct_tensor *const *positions) {
    ct_tensor *rows = ct_unsqueeze(ct_unsqueeze(positions[0], 1), 3);
    ct_tensor *columns = ct_unsqueeze(positions[1], 1), *width = ct_scalar_int(plane[1]);
    ct_tensor *outside = ct_scalar_int(plane[0] * plane[1]);
    ct_tensor *places = ct_minimum(ct_addcmul(columns, rows, width), outside);
    return ct_flatten(ct_flatten(ct_where(ct_eq(columns, width), outside, places), 2, 3), 0, 1);
}

static const int64_t *plane_of(const cti_layout *images) {
    return images->shape + images->rank - 2;
}

static ct_tensor *window_begins(int64_t count, int64_t stride, int64_t padding) {
    return ct_addcmul(ct_scalar_int(-padding), cti_iota(count), ct_scalar_int(stride));
}

/* `geometry` is the stride, the padding and the dilation. */
static ct_tensor *sliding_places(const cti_layout *input, const cti_layout *output, cti_arg kernel,
                                 const cti_arg *geometry) {
    ct_tensor *positions[2];
    for (int i = 0; i < 2; i++) {
        int64_t size = plane_of(input)[i];
        positions[i] = tap_positions(
            window_begins(plane_of(output)[i], cti_arg_pair(&geometry[0], i),
                          cti_arg_pair(&geometry[1], i)),
            ct_scalar_int(size), cti_arg_pair(&kernel, i), cti_arg_pair(&geometry[2], i), size);
    }
    return places_in(plane_of(input), positions);
}

static ct_tensor *padded_planes(ct_tensor *images, double padding) {
    return cti_constant_pad(ct_flatten(cti_widen(images), -2, -1), CTI_DIM_LIST(0, 1), padding);
}

/* [..., taps, windows] */
static ct_tensor *read_windows(ct_tensor *planes, ct_tensor *places) {
    return planes ? cti_take_indexed(planes, CTI_TENSORS(&places, 1), planes->layout.rank - 1)
                  : NULL;
}

/* The transpose of that, into images of a layout. `windows` broadcasts over the taps. */
static ct_tensor *add_windows(ct_tensor *windows, ct_tensor *places, const cti_layout *images) {
    if (!windows || !places)
        return NULL;
    cti_layout planes = *images, all = windows->layout;
    int64_t area = cti_product(plane_of(images), 2);
    planes.shape[--planes.rank - 1] = area + 1;
    all.shape[all.rank - 2] = places->layout.shape[0];
    ct_tensor *sums =
        ct_index_add(ct_zeros(all.dtype, planes.rank, planes.shape), -1, ct_flatten(places, 0, 1),
                     ct_flatten(ct_expand(windows, all.rank, all.shape), -2, -1));
    return ct_narrow(sums, -1, 0, area);
}

/* ---- Convolution ---- */

enum { GEOMETRY = 3, GROUPS = 6 };

typedef struct convolution {
    ct_tensor *places;
    int64_t batch, groups, filters, depth, windows; /* the third and fourth are of one group */
} convolution;

static convolution plan(const cti_arg *args, const cti_layout *input, const cti_layout *weight,
                        const cti_layout *output) {
    int64_t groups = args[GROUPS].integer;
    return (convolution){
        sliding_places(input, output, CTI_INTS(plane_of(weight), 2), &args[GEOMETRY]),
        input->shape[0],
        groups,
        weight->shape[0] / groups,
        cti_product(weight->shape + 1, 3),
        cti_product(plane_of(output), 2)};
}

static ct_tensor *patches(const convolution *c, ct_tensor *input) {
    return ct_reshape(read_windows(padded_planes(input, 0), c->places),
                      CTI_SIZE_LIST(c->batch, c->groups, c->depth, c->windows));
}

static ct_tensor *filters(const convolution *c, ct_tensor *weight) {
    return ct_reshape(cti_widen(weight), CTI_SIZE_LIST(c->groups, c->filters, c->depth));
}

static ct_tensor *responses(const convolution *c, ct_tensor *grad) {
    return ct_reshape(cti_widen(grad), CTI_SIZE_LIST(c->batch, c->groups, c->filters, c->windows));
}

ct_tensor *cti_lower_convolution(cti_lowering *call) {
    ct_tensor *input = call->args[0].tensor, *weight = call->args[1].tensor;
    ct_tensor *bias = call->args[2].tensor;
    convolution c = plan(call->args, &input->layout, &weight->layout, call->result);
    ct_tensor *sums = ct_matmul(filters(&c, weight), patches(&c, input));
    return bias ? ct_add(sums, ct_reshape(bias, CTI_SIZE_LIST(c.groups, c.filters, 1))) : sums;
}

ct_tensor *cti_lower_convolution_input_grad(cti_lowering *call) {
    ct_tensor *grad = call->args[0].tensor, *weight = call->args[1].tensor;
    convolution c = plan(call->args, call->result, &weight->layout, &grad->layout);
    ct_tensor *windows = ct_matmul(cti_mt(filters(&c, weight)), responses(&c, grad));
    return add_windows(
        ct_reshape(windows, CTI_SIZE_LIST(c.batch, call->result->shape[1], -1, c.windows)),
        c.places, call->result);
}

/* [groups, rows, batch * windows] */
static ct_tensor *batch_last(ct_tensor *x) {
    return ct_flatten(ct_movedim(x, 0, 2), 2, 3);
}

ct_tensor *cti_lower_convolution_weight_grad(cti_lowering *call) {
    ct_tensor *grad = call->args[0].tensor, *input = call->args[1].tensor;
    convolution c = plan(call->args, &input->layout, call->result, &grad->layout);
    return ct_matmul(batch_last(responses(&c, grad)), cti_mt(batch_last(patches(&c, input))));
}

/* ---- Pooling ---- */

enum { KERNEL = 1, STRIDE, PADDING, COUNTS_PADDING = 5, DIVISOR };

ct_tensor *cti_lower_max_pool(cti_lowering *call) {
    ct_tensor *x = call->args[0].tensor;
    int64_t least = 0, greatest, area = cti_product(plane_of(&x->layout), 2), taps = -2;
    if (!cti_is_float(x->layout.dtype))
        cti_integer_range(x->layout.dtype, &least, &greatest);
    ct_tensor *planes = padded_planes(x, cti_is_float(x->layout.dtype) ? -INFINITY : (double)least);
    ct_tensor *places =
        sliding_places(&x->layout, call->result, call->args[KERNEL], &call->args[STRIDE]);
    ct_tensor *windows = read_windows(planes, places);
    ct_tensor *is_best = ct_eq(windows, ct_amax(windows, &taps, 1, true));
    ct_tensor *first = ct_amin(ct_where(is_best, places, ct_scalar_int(area)), &taps, 1, false);
    ct_tensor *last_nan =
        ct_amax(ct_where(ct_isnan(windows), places, ct_scalar_int(-1)), &taps, 1, false);
    ct_tensor *winners = ct_where(ct_ge(last_nan, ct_scalar_int(0)), last_nan, first);
    call->second = ct_where(ct_eq(winners, ct_scalar_int(area)), ct_scalar_int(0), winners);
    return ct_gather(planes, -1, winners);
}

typedef struct averaging {
    ct_tensor *places, *divisors;
} averaging;

/* `args` is NULL for the adaptive kind. */
static averaging plan_averages(const cti_arg *args, const cti_layout *input,
                               const cti_layout *output) {
    ct_tensor *positions[2], *counts[2];
    for (int i = 0; i < 2; i++) {
        int64_t size = plane_of(input)[i], count = plane_of(output)[i];
        int64_t taps = args ? cti_arg_pair(&args[KERNEL], i) : cti_ceil_div(size, count) + 1;
        ct_tensor *begins, *ends;
        if (args) {
            int64_t padding = cti_arg_pair(&args[PADDING], i);
            begins = window_begins(count, cti_arg_pair(&args[STRIDE], i), padding);
            ends = ct_minimum(ct_add(begins, ct_scalar_int(taps)), ct_scalar_int(size + padding));
            counts[i] = ct_sub(ends, begins);
            begins = ct_relu(begins);
            ends = ct_minimum(ends, ct_scalar_int(size));
        } else {
            begins = ct_trunc_divide(window_begins(count, size, 0), ct_scalar_int(count));
            ends =
                ct_trunc_divide(window_begins(count, size, 1 - size - count), ct_scalar_int(count));
        }
        if (!args || !args[COUNTS_PADDING].integer)
            counts[i] = ct_sub(ends, begins);
        positions[i] = tap_positions(begins, ends, cti_min(taps, size), 1, size);
    }
    ct_tensor *divisors = args && args[DIVISOR].integer
                              ? ct_scalar_int(args[DIVISOR].integer)
                              : ct_flatten(ct_mul(ct_unsqueeze(counts[0], 1), counts[1]), 0, 1);
    return (averaging){places_in(plane_of(input), positions), divisors};
}

static ct_tensor *average(const cti_lowering *call, const cti_arg *args) {
    ct_tensor *x = call->args[0].tensor;
    averaging a = plan_averages(args, &x->layout, call->result);
    return ct_div(ct_sum(read_windows(padded_planes(x, 0), a.places), CTI_DIM_LIST(-2), false),
                  a.divisors);
}

static ct_tensor *share_out(const cti_lowering *call, const cti_arg *args) {
    ct_tensor *grad = call->args[0].tensor;
    if (grad->numel == 0)
        return ct_zeros(call->result->dtype, call->result->rank, call->result->shape);
    averaging a = plan_averages(args, call->result, &grad->layout);
    ct_tensor *shares = ct_div(ct_flatten(cti_widen(grad), -2, -1), a.divisors);
    return add_windows(ct_unsqueeze(shares, -2), a.places, call->result);
}

ct_tensor *cti_lower_avg_pool(cti_lowering *call) {
    return average(call, call->args);
}

ct_tensor *cti_lower_avg_pool_backward(cti_lowering *call) {
    return share_out(call, call->args);
}

ct_tensor *cti_lower_adaptive_avg_pool(cti_lowering *call) {
    return average(call, NULL);
}

ct_tensor *cti_lower_adaptive_avg_pool_backward(cti_lowering *call) {
    return share_out(call, NULL);
}
