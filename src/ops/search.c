/* Ops that find positions: of extremes, of a sorted order, and of what is not zero. */
#include "ops/family.h"
#include "ops/lowered/lowered.h"
#include "ops/reduce.h"

static ct_status infer_arg_extreme(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    cti_arg dim = CTI_INTS(&args[1].integer, 1);
    CTI_TRY(cti_reduced_layout(x, &dim, true, CT_INT64, output));
    if (cti_reduced_count(x, &dim) > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_INDEX, "dimension %" PRId64 " of %s is empty, so there is no extreme",
                    args[1].integer, CTI_SHAPE(x));
}

static cti_op op_arg_extreme = {
    .name = "arg_extreme",
    .signature = "Tensor input, int dim, bool largest",
    .doc = "The position of the first maximum or minimum along `dim`, which is kept.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_arg_extreme,
    .lower = cti_lower_arg_extreme,
};

static ct_tensor *search(ct_tensor *x, int64_t dim, bool largest) {
    return CTI_CALL(op_arg_extreme, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(largest));
}

/* One thread searches a line, and in float64 if it must count far. So a long one is searched in
 * pieces first. */
static ct_tensor *search_any_length(ct_tensor *x, int64_t dim, bool largest) {
    enum { PIECE = 1 << 14, MIN_PIECES = 64 };
    int rank = x ? x->layout.rank : 0, axis = 0;
    if (!x || cti_wrap_axis(dim, rank, &axis) != CT_OK)
        return NULL;
    int64_t length = rank > 0 ? x->layout.shape[axis] : 1, pieces = length / PIECE;
    if (pieces < MIN_PIECES || rank == CT_MAX_RANK)
        return search(x, dim, largest);
    int64_t whole = pieces * PIECE, within = rank;
    ct_tensor *cut = ct_sliding_windows(x, axis, PIECE, PIECE);
    ct_tensor *starts = cti_along_axis(ct_mul(cti_iota(pieces), ct_scalar_int(PIECE)), axis, rank);
    ct_tensor *found = ct_add(ct_squeeze(search(cut, within, largest), &within, 1), starts);
    if (whole < length) {
        ct_tensor *last = search(ct_narrow(x, axis, whole, length - whole), axis, largest);
        found = ct_cat((ct_tensor *[]){found, ct_add(last, ct_scalar_int(whole))}, 2, axis);
    }
    return ct_gather(found, axis, search(ct_gather(x, axis, found), axis, largest));
}

static ct_tensor *drop_dim(ct_tensor *x, const cti_arg *args) {
    return args[2].integer ? x : ct_squeeze(x, &args[1].integer, 1);
}

static ct_tensor *position_of_extreme(const cti_arg *args, bool largest) {
    ct_tensor *x = args[0].tensor;
    if (cti_present(&args[1]))
        return drop_dim(search_any_length(x, args[1].integer, largest), args);
    ct_tensor *position = search_any_length(ct_flatten(x, 0, -1), 0, largest);
    return cti_along_axis(position, 0, args[2].integer ? x->layout.rank : 0);
}

static ct_status extreme_along(const cti_arg *args, bool largest, ct_tensor **outputs) {
    ct_tensor *positions = search_any_length(args[0].tensor, args[1].integer, largest);
    outputs[0] = drop_dim(ct_gather(args[0].tensor, args[1].integer, positions), args);
    outputs[1] = drop_dim(positions, args);
    return CT_OK;
}

/* Defines argmax and max_along, or the same for minima. */
#define EXTREME(id, largest)                                                                       \
    static ct_tensor *arg##id(const cti_arg *args) {                                               \
        return position_of_extreme(args, largest);                                                 \
    }                                                                                              \
    static ct_status id##_along(const cti_arg *args, ct_tensor **outputs) {                        \
        return extreme_along(args, largest, outputs);                                              \
    }                                                                                              \
    static cti_op op_arg##id = {                                                                   \
        .name = "arg" #id,                                                                         \
        .signature = "Tensor input, int? dim=None, bool keepdim=False",                            \
        .doc = "The position of the first " #id "imum along `dim`, or in the flattened tensor.",   \
        .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,                                      \
        .decompose = arg##id,                                                                      \
    };                                                                                             \
    static cti_op op_##id##_along = {                                                              \
        .name = #id,                                                                               \
        .aliases = #id "_along",                                                                   \
        .signature = "Tensor input, int dim, bool keepdim=False -> values, indices",               \
        .doc = "The first " #id "imum along `dim`, and its position.",                             \
        .extra_outputs = 1,                                                                        \
        .decompose_many = id##_along,                                                              \
    };                                                                                             \
    ct_tensor *ct_arg##id(ct_tensor *x, int64_t dim, bool keepdim) {                               \
        return CTI_CALL(op_arg##id, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(keepdim));                \
    }                                                                                              \
    ct_tensor *ct_##id(ct_tensor *x, int64_t dim, bool keepdim, ct_tensor **indices) {             \
        return cti_call_pair(&op_##id##_along,                                                     \
                             CTI_ARGS(CTI_TENSOR(x), CTI_INT(dim), CTI_INT(keepdim)), indices);    \
    }

EXTREME(max, true)
EXTREME(min, false)

static ct_status infer_sort_order(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    int axis;
    CTI_TRY(cti_wrap_axis(args[1].integer, x->layout.rank, &axis));
    int64_t length = x->layout.rank > 0 ? x->layout.shape[axis] : 1;
    int64_t count = cti_present(&args[3]) ? args[3].integer : length;
    if (count < 0 || count > length)
        return cti_fail(CT_ERROR_VALUE,
                        "k is %" PRId64 ", which is out of range for dimension %d of %s", count,
                        axis, CTI_SHAPE(x));
    cti_layout_copy(output, &x->layout);
    output->shape[axis] = count;
    return cti_layout_init(output, CT_INT64, output->rank, output->shape);
}

static cti_op op_sort_order = {
    .name = "sort_order",
    .signature = "Tensor input, int dim, bool descending, int? count=None",
    .doc = "The positions that put `dim` in a stable order, or the first `count` of them.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_sort_order,
    .lower = cti_lower_sort_order,
};

static ct_tensor *argsort(const cti_arg *args) {
    return CTI_CALL(op_sort_order, args[0], args[1], args[2], CTI_ABSENT);
}

static cti_op op_argsort = {
    .name = "argsort",
    .signature = "Tensor input, int dim=-1, bool descending=False, bool stable=False",
    .doc = "The positions that sort `dim`. The order is always stable, and NaN is greatest.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,
    .decompose = argsort,
};

ct_tensor *ct_argsort(ct_tensor *x, int64_t dim, bool descending) {
    return CTI_CALL(op_argsort, CTI_TENSOR(x), CTI_INT(dim), CTI_INT(descending), CTI_INT(true));
}

static ct_status sort(const cti_arg *args, ct_tensor **outputs) {
    outputs[1] = argsort(args);
    outputs[0] = ct_gather(args[0].tensor, args[1].integer, outputs[1]);
    return CT_OK;
}

static cti_op op_sort = {
    .name = "sort",
    .signature =
        "Tensor input, int dim=-1, bool descending=False, bool stable=False -> values, indices",
    .doc = "The values sorted along `dim`, and where they were. The order is always stable.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .decompose_many = sort,
};

ct_tensor *ct_sort(ct_tensor *x, int64_t dim, bool descending, ct_tensor **indices) {
    return cti_call_pair(&op_sort,
                         CTI_ARGS(CTI_TENSOR(x), CTI_INT(dim), CTI_INT(descending), CTI_INT(true)),
                         indices);
}

static ct_status topk(const cti_arg *args, ct_tensor **outputs) {
    bool is_maximum = args[1].integer == 1 && args[3].integer && args[0].tensor->numel > 0;
    outputs[1] = is_maximum ? CTI_CALL(op_arg_extreme, args[0], args[2], args[3])
                            : CTI_CALL(op_sort_order, args[0], args[2], args[3], args[1]);
    outputs[0] = ct_gather(args[0].tensor, args[2].integer, outputs[1]);
    return CT_OK;
}

static cti_op op_topk = {
    .name = "topk",
    .signature =
        "Tensor input, int k, int dim=-1, bool largest=True, bool sorted=True -> values, indices",
    .doc = "The `k` greatest or least values along `dim`, always in order, and where they were.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .extra_outputs = 1,
    .decompose_many = topk,
};

ct_tensor *ct_topk(ct_tensor *x, int64_t k, int64_t dim, bool largest, ct_tensor **indices) {
    return cti_call_pair(
        &op_topk,
        CTI_ARGS(CTI_TENSOR(x), CTI_INT(k), CTI_INT(dim), CTI_INT(largest), CTI_INT(true)),
        indices);
}

static ct_status infer_nonzero_positions(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_dtype("the input", args[0].tensor, CT_BOOL));
    return cti_layout_init(output, CT_INT64, 2,
                           (int64_t[]){args[1].integer, args[0].tensor->layout.rank});
}

static cti_op op_nonzero_positions = {
    .name = "nonzero_positions",
    .signature = "Tensor input, int count",
    .doc = "The positions of a mask's true elements, of which there are `count`.",
    .infer = infer_nonzero_positions,
    .lower = cti_lower_nonzero_positions,
};

static ct_tensor *nonzero(const cti_arg *args) {
    ct_tensor *mask = ct_to(args[0].tensor, CT_BOOL);
    int64_t count;
    return cti_read_int(ct_sum(mask, NULL, 0, false), &count) == CT_OK
               ? CTI_CALL(op_nonzero_positions, CTI_TENSOR(mask), CTI_INT(count))
               : NULL;
}

static cti_op op_nonzero = {
    .name = "nonzero",
    .signature = "Tensor input",
    .doc = "The positions of the elements that are not 0, one row each.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_READS_DATA | CTI_NO_GRADIENT,
    .decompose = nonzero,
};

CTI_UNARY_FUNCTION(nonzero)

/* The nth element that is not 0 is where the running count of them first passes n. */
static ct_tensor *nonzero_static(const cti_arg *args) {
    const ct_tensor *x = args[0].tensor;
    int rank = x->layout.rank;
    int64_t size = args[1].integer;
    if (size < 0)
        return cti_fail_null(CT_ERROR_VALUE, "size must not be negative, but it is %" PRId64, size);
    ct_tensor *filler = ct_scalar_int(args[2].integer);
    if (rank == 0 || x->numel == 0)
        return ct_add(ct_zeros(CT_INT64, 2, (int64_t[]){size, rank}), filler);
    ct_tensor *counts = ct_cumsum(ct_flatten(ct_to(args[0].tensor, CT_BOOL), 0, -1), 0);
    ct_tensor *places = ct_searchsorted(counts, cti_iota(size), true);
    ct_tensor *is_found = ct_lt(places, ct_scalar_int(x->numel)), *columns[CT_MAX_RANK];
    for (int axis = rank - 1; axis >= 0; axis--) {
        ct_tensor *length = ct_scalar_int(x->layout.shape[axis]);
        columns[axis] = ct_where(is_found, ct_remainder(places, length), filler);
        places = axis > 0 ? ct_floor_divide(places, length) : places;
    }
    return ct_stack(columns, rank, 1);
}

static cti_op op_nonzero_static = {
    .name = "nonzero_static",
    .signature = "Tensor input, *, int size, int fill_value=-1",
    .doc = "The first `size` rows of nonzero, then rows of `fill_value`. A graph can hold it.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,
    .decompose = nonzero_static,
};

ct_tensor *ct_nonzero_static(ct_tensor *x, int64_t size, int64_t fill_value) {
    return CTI_CALL(op_nonzero_static, CTI_TENSOR(x), CTI_INT(size), CTI_INT(fill_value));
}

cti_op *const cti_search_ops[] = {
    &op_arg_extreme, &op_argmax,         &op_argmin, &op_max_along, &op_min_along,
    &op_sort_order,  &op_argsort,        &op_sort,   &op_topk,      &op_nonzero_positions,
    &op_nonzero,     &op_nonzero_static, NULL,
};
