/* Running products and extremes along an axis, differences, and integrals. */
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

static ct_tensor *all_but_first(ct_tensor *x, int64_t dim) {
    return ct_slice(x, dim, 1, INT64_MAX, 1);
}

static ct_tensor *all_but_last(ct_tensor *x, int64_t dim) {
    return ct_slice(x, dim, 0, -1, 1);
}

static ct_status check_dim(const ct_tensor *x, int64_t dim) {
    int axis;
    return cti_wrap_axis(dim, x->layout.rank, &axis);
}

static ct_status require_axis(const ct_tensor *x, int64_t dim) {
    return x->layout.rank > 0
               ? check_dim(x, dim)
               : cti_fail(CT_ERROR_SHAPE, "the input must have at least 1 dimension");
}

static ct_status infer_linear_scan(const cti_arg *args, cti_layout *output) {
    const ct_tensor *terms = args[1].tensor;
    CTI_TRY(require_axis(terms, args[2].integer));
    if (terms->layout.dtype != CT_INT64)
        CTI_TRY(cti_require_float("terms that are not int64", terms));
    CTI_TRY(cti_require_dtype("factors", args[0].tensor, terms->layout.dtype));
    cti_layout between = terms->layout;
    int64_t *length = &between.shape[cti_arg_axis(&args[2], between.rank)];
    *length -= *length > 0;
    CTI_TRY(cti_require_shape("factors", args[0].tensor, between.rank, between.shape));
    return cti_layout_init(output, terms->layout.dtype, CTI_SHAPE_OF(terms));
}

static ct_tensor *linear_scan(ct_tensor *factors, ct_tensor *terms, int64_t dim, bool reverse);

/* The same recurrence from the other end. Nothing is divided, so zeros do no harm. */
static ct_tensor *linear_scan_grad(cti_vjp *vjp) {
    int64_t dim = vjp->args[2].integer;
    bool reverse = vjp->args[3].integer;
    if (!vjp->shared[0])
        vjp->shared[0] = linear_scan(vjp->args[0].tensor, vjp->grad, dim, !reverse);
    if (vjp->arg == 1)
        return vjp->shared[0];
    return ct_mul(all_but_first(reverse ? vjp->outputs[0] : vjp->shared[0], dim),
                  all_but_last(reverse ? vjp->shared[0] : vjp->outputs[0], dim));
}

static cti_op op_linear_scan = {
    .name = "linear_scan",
    .signature = "Tensor factors, Tensor terms, int dim, bool reverse",
    .doc = "Each result along `dim` is its term plus the previous result times the factor between "
           "them.",
    .infer = infer_linear_scan,
    .lower = cti_lower_linear_scan,
    .grad = linear_scan_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0), CTI_SAVE(0)},
};

static ct_tensor *linear_scan(ct_tensor *factors, ct_tensor *terms, int64_t dim, bool reverse) {
    return CTI_CALL(op_linear_scan, CTI_TENSOR(factors), CTI_TENSOR(terms), CTI_INT(dim),
                    CTI_INT(reverse));
}

static ct_dtype product_dtype(const cti_arg *args) {
    ct_dtype own = args[0].tensor->layout.dtype;
    return cti_dtype_or(&args[2], cti_is_float(own) ? own : CT_INT64);
}

static ct_status infer_cumprod(const cti_arg *args, cti_layout *output) {
    if (product_dtype(args) == CT_BOOL)
        return cti_fail(CT_ERROR_DTYPE, "the result cannot be bool");
    CTI_TRY(check_dim(args[0].tensor, args[1].integer));
    return cti_layout_init(output, product_dtype(args), CTI_SHAPE_OF(args[0].tensor));
}

static ct_tensor *cumprod(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t dim = args[1].integer;
    ct_dtype dtype = product_dtype(args);
    if (x->numel <= 1)
        return ct_clone(ct_to(x, dtype));
    x = cti_computing(ct_to(x, dtype), dtype);
    /* Adding -0 changes no product, nor the sign of one that is 0. */
    ct_tensor *rest = all_but_first(x, dim),
              *nothing = ct_full(cti_compute_dtype(dtype), 0, NULL, -0.0);
    if (!rest)
        return NULL;
    ct_tensor *terms[] = {ct_narrow(x, dim, 0, 1), ct_expand(nothing, CTI_SHAPE_OF(rest))};
    return ct_to(linear_scan(rest, ct_cat(terms, 2, dim), dim, false), dtype);
}

static cti_op op_cumprod = {
    .name = "cumprod",
    .signature = "Tensor input, int dim, *, dtype? dtype=None",
    .doc = "The running product along `dim`. Integers and bools give int64.",
    .flags = CTI_EVERYWHERE,
    .infer = infer_cumprod,
    .decompose = cumprod,
};

ct_tensor *ct_cumprod(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_cumprod, CTI_TENSOR(x), CTI_INT(dim), CTI_ABSENT);
}

static ct_tensor *vander(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t length = x->layout.rank > 0 ? ct_size(x, -1) : 1;
    int64_t count = cti_present(&args[1]) ? args[1].integer : length;
    if (count < 0)
        return cti_fail_null(CT_ERROR_VALUE, "N cannot be negative");
    ct_tensor *is_first = cti_is_zero(cti_iota(count));
    x = x->layout.rank > 0 ? x : ct_unsqueeze(x, 0);
    ct_tensor *powers = ct_cumprod(ct_where(is_first, ct_scalar_int(1), ct_unsqueeze(x, -1)), -1);
    return args[2].integer ? powers : ct_flip(powers, &(int64_t){-1}, 1);
}

static cti_op op_vander = {
    .name = "vander",
    .signature = "Tensor x, int? N=None, bool increasing=False",
    .doc = "A row for each element, with its powers from N - 1 down to 0, or up from 0.",
    .flags = CTI_FUNCTION,
    .decompose = vander,
};

/* ---- Running extremes ---- */

static ct_status infer_running_extreme(const cti_arg *args, cti_layout *output) {
    CTI_TRY(check_dim(args[0].tensor, args[1].integer));
    return cti_layout_init(output, CT_INT64, CTI_SHAPE_OF(args[0].tensor));
}

static cti_op op_running_extreme = {
    .name = "running_extreme",
    .signature = "Tensor input, int dim, bool largest",
    .doc = "The position of the last maximum or minimum so far along `dim`. NaN wins.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_running_extreme,
    .lower = cti_lower_running_extreme,
};

#define RUNNING_EXTREME(id, largest)                                                               \
    static ct_status cum##id(const cti_arg *args, ct_tensor **outputs) {                           \
        outputs[1] = CTI_CALL(op_running_extreme, args[0], args[1], CTI_INT(largest));             \
        outputs[0] = ct_gather(args[0].tensor, args[1].integer, outputs[1]);                       \
        return CT_OK;                                                                              \
    }                                                                                              \
    static cti_op op_cum##id = {                                                                   \
        .name = "cum" #id,                                                                         \
        .signature = "Tensor input, int dim -> values, indices",                                   \
        .doc = "The running " #id "imum along `dim`, and the last position that has it.",          \
        .flags = CTI_FUNCTION | CTI_METHOD,                                                        \
        .extra_outputs = 1,                                                                        \
        .decompose_many = cum##id,                                                                 \
    };                                                                                             \
    ct_tensor *ct_cum##id(ct_tensor *x, int64_t dim, ct_tensor **indices) {                        \
        return cti_call_pair(&op_cum##id, CTI_ARGS(CTI_TENSOR(x), CTI_INT(dim)), indices);         \
    }

RUNNING_EXTREME(max, true)
RUNNING_EXTREME(min, false)

static ct_tensor *below_peak(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *peak = args[1].tensor;
    return ct_where(ct_logical_and(ct_eq(x, peak), ct_isinf(x)), ct_minimum(x, ct_scalar(0)),
                    ct_sub(x, peak));
}

static ct_tensor *below_peak_grad(cti_vjp *vjp) {
    return vjp->arg == 0 ? vjp->grad : ct_neg(vjp->grad);
}

static cti_op op_below_peak = {
    .name = "below_peak",
    .signature = "Tensor input, Tensor peak",
    .doc = "input - peak, where +inf is level with +inf, and -inf is below -inf.",
    .flags = CTI_FUSES,
    .infer = cti_infer_float_of_two,
    .decompose = below_peak,
    .grad = below_peak_grad,
};

static ct_tensor *exp_of_difference(ct_tensor *x, ct_tensor *peak) {
    return ct_exp(CTI_CALL(op_below_peak, CTI_TENSOR(x), CTI_TENSOR(peak)));
}

/* Each sum is kept as a multiple of the exponential of the greatest element so far. */
static ct_tensor *logcumsumexp(const cti_arg *args) {
    ct_tensor *x = cti_widen(args[0].tensor);
    int64_t dim = args[1].integer;
    if (cti_require_float("the input", args[0].tensor) != CT_OK ||
        check_dim(args[0].tensor, dim) != CT_OK)
        return NULL;
    if (args[0].tensor->numel <= 1)
        return ct_clone(args[0].tensor);
    ct_tensor *peaks = ct_cummax(ct_detach(x), dim, NULL);
    ct_tensor *decays = exp_of_difference(all_but_last(peaks, dim), all_but_first(peaks, dim));
    ct_tensor *sums = linear_scan(decays, exp_of_difference(x, peaks), dim, false);
    return ct_to(ct_add(peaks, ct_log(cti_replaced(sums, cti_is_zero(sums), 1))),
                 args[0].tensor->layout.dtype);
}

static cti_op op_logcumsumexp = {
    .name = "logcumsumexp",
    .signature = "Tensor input, int dim",
    .doc = "log(cumsum(exp(input), dim)), without overflow.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = logcumsumexp,
};

ct_tensor *ct_logcumsumexp(ct_tensor *x, int64_t dim) {
    return CTI_CALL(op_logcumsumexp, CTI_TENSOR(x), CTI_INT(dim));
}

/* ---- Neighbours ---- */

static ct_tensor *steps_along(ct_tensor *x, int64_t dim) {
    bool is_bool = x && x->layout.dtype == CT_BOOL;
    return (is_bool ? ct_ne : ct_sub)(all_but_first(x, dim), all_but_last(x, dim));
}

static ct_tensor *diff(const cti_arg *args) {
    int64_t n = args[1].integer, dim = args[2].integer;
    if (require_axis(args[0].tensor, dim) != CT_OK)
        return NULL;
    if (n <= 0)
        return n == 0 ? ct_clone(args[0].tensor)
                      : cti_fail_null(CT_ERROR_VALUE, "n cannot be negative");
    ct_tensor *parts[] = {args[3].tensor, args[0].tensor, args[4].tensor};
    int first = !parts[0], count = 3 - first - !parts[2];
    ct_tensor *x = count > 1 ? ct_cat(parts + first, count, dim) : parts[1];
    ct_dtype dtype = x ? x->layout.dtype : CT_BOOL;
    x = n > 1 ? cti_widen(x) : x;
    do
        x = steps_along(x, dim);
    while (--n > 0 && x && ct_size(x, dim) > 0);
    return ct_to(x, dtype);
}

static cti_op op_diff = {
    .name = "diff",
    .signature = "Tensor input, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None",
    .doc = "The differences between neighbours along `dim`, taken `n` times.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = diff,
};

/* The widths between sample points, which are along `axis` of `y` or broadcast with it. */
static ct_tensor *widths_between(ct_tensor *points, const ct_tensor *y, int axis) {
    int rank = y->layout.rank;
    if (points->layout.rank == 1 && points->numel != y->layout.shape[axis])
        return cti_fail_null(CT_ERROR_SHAPE, "x is %s, which does not fit dimension %d of y, %s",
                             CTI_SHAPE(points), axis, CTI_SHAPE(y));
    if (points->layout.rank == 1)
        points = cti_along_axis(points, axis, rank);
    while (points && points->layout.rank < rank)
        points = ct_unsqueeze(points, 0);
    return steps_along(cti_widen(points), axis);
}

static ct_tensor *integrate(const cti_arg *args, bool is_running) {
    ct_tensor *y = args[0].tensor, *points = args[1].tensor, *spacing = args[2].tensor;
    int64_t dim = args[3].integer;
    if (require_axis(y, dim) != CT_OK)
        return NULL;
    if (points && spacing)
        return cti_fail_null(CT_ERROR_VALUE, "give x or dx, and not both");
    if (y->layout.dtype == CT_BOOL)
        return cti_fail_null(CT_ERROR_DTYPE, "bool tensors are not supported");
    ct_dtype dtype = cti_float_result(args, points ? 2 : 1);
    int axis = cti_arg_axis(&args[3], y->layout.rank);
    ct_tensor *widths = points ? widths_between(points, y, axis) : spacing ? spacing : ct_scalar(1);
    y = cti_computing(y, dtype);
    ct_tensor *areas =
        cti_times(ct_mul(ct_add(all_but_last(y, dim), all_but_first(y, dim)), widths), 0.5);
    return ct_to(is_running ? ct_cumsum(areas, axis) : ct_sum(areas, &(int64_t){axis}, 1, false),
                 dtype);
}

#define INTEGRAL(id, other_names, is_running, text)                                                \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return integrate(args, is_running);                                                        \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .aliases = (other_names),                                                                  \
        .signature = "Tensor y, Tensor? x=None, *, Operand? dx=None, int dim=-1",                  \
        .doc = text " along `dim` by the trapezoidal rule, over the points x, or over points "     \
                    "that are `dx` apart.",                                                        \
        .flags = CTI_FUNCTION,                                                                     \
        .decompose = (id),                                                                         \
    };

INTEGRAL(trapezoid, "trapz", false, "The integral")
INTEGRAL(cumulative_trapezoid, NULL, true, "The running integral")

static ct_tensor *at(ct_tensor *x, int64_t dim, int64_t position) {
    return ct_narrow(x, dim, position, 1);
}

/* Between two slopes, the parabola through their three points has one that is linear in the place.
 */
static ct_tensor *slopes_along(const cti_arg *args) {
    ct_tensor *y = args[0].tensor, *spacing = args[1].tensor;
    int64_t dim = args[2].integer, order = args[3].integer;
    if (require_axis(y, dim) != CT_OK)
        return NULL;
    if (order != 1 && order != 2)
        return cti_fail_null(CT_ERROR_VALUE, "edge_order must be 1 or 2, not %" PRId64, order);
    if (ct_size(y, dim) <= order || spacing->layout.rank > 1)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "it needs more points than edge_order, and a number or a vector as "
                             "the spacing, but has %s and %s",
                             CTI_SHAPE(y), CTI_SHAPE(spacing));
    ct_dtype dtype = cti_float_result(args, 2);
    int axis = cti_arg_axis(&args[2], y->layout.rank);
    ct_tensor *widths = spacing->layout.rank == 1 ? widths_between(spacing, y, axis) : spacing;
    ct_tensor *slopes = ct_div(steps_along(cti_computing(y, dtype), dim), widths);
    if (!slopes)
        return NULL;
    widths = ct_expand(cti_computing(widths, dtype), CTI_SHAPE_OF(slopes));
    ct_tensor *before = all_but_last(widths, dim);
    ct_tensor *bends = ct_div(steps_along(slopes, dim), ct_add(before, all_but_first(widths, dim)));
    ct_tensor *parts[] = {at(slopes, dim, 0), ct_addcmul(all_but_last(slopes, dim), bends, before),
                          at(slopes, dim, -1)};
    if (order == 2) {
        parts[0] = ct_sub(parts[0], ct_mul(at(bends, dim, 0), at(widths, dim, 0)));
        parts[2] = ct_add(parts[2], ct_mul(at(bends, dim, -1), at(widths, dim, -1)));
    }
    return ct_to(ct_cat(parts, 3, dim), dtype);
}

static cti_op op_gradient = {
    .name = "gradient",
    .signature = "Tensor input, Operand spacing, int dim, int edge_order",
    .doc = "The slopes along `dim` by central differences. `spacing` is a width, or the points.",
    .decompose = slopes_along,
};

cti_op *const cti_scan_ops[] = {
    &op_linear_scan,
    &op_cumprod,
    &op_vander,
    &op_running_extreme,
    &op_cummax,
    &op_cummin,
    &op_below_peak,
    &op_logcumsumexp,
    &op_diff,
    &op_gradient,
    &op_trapezoid,
    &op_cumulative_trapezoid,
    NULL,
};
