/* NumPy's ways to join, cut and turn tensors. All are composites. */
#include "base/memory.h"
#include "dispatch/promote.h"
#include "ops/family.h"

enum { BOTH = CTI_FUNCTION | CTI_METHOD };

/* A vector becomes a row, and the third axis comes last. */
static ct_tensor *at_least(ct_tensor *x, int64_t rank) {
    while (x && x->layout.rank < rank)
        x = ct_unsqueeze(x, x->layout.rank == 2 ? 2 : 0);
    return x;
}

static ct_tensor *at_least_rank(const cti_arg *args) {
    return at_least(args[0].tensor, args[1].integer);
}

static cti_op op_at_least_rank = {
    .name = "at_least_rank",
    .signature = "Tensor input, int rank",
    .doc = "The tensor, or a view with the dimensions that atleast_1d and its kin add.",
    .decompose = at_least_rank,
};

static ct_tensor *as_column(ct_tensor *x, int64_t rank) {
    return x->layout.rank < rank ? ct_view(x, 2, (int64_t[]){x->numel, 1}) : x;
}

static ct_tensor *join(const cti_arg *tensors, ct_tensor *(*shaped)(ct_tensor *, int64_t), int rank,
                       int dim) {
    cti_tensor_list parts = {0};
    ct_status status = CT_OK;
    for (int i = 0; i < tensors->count && status == CT_OK; i++)
        status = cti_list_append(&parts, shaped(tensors->tensors[i], rank));
    ct_tensor *result = status == CT_OK ? ct_cat(parts.items, tensors->count, dim) : NULL;
    cti_free(parts.items, parts.capacity * sizeof(ct_tensor *));
    return result;
}

#define STACKING(id, other_names, shaped, rank, dim, text)                                         \
    static ct_tensor *id(const cti_arg *args) {                                                    \
        return join(&args[0], shaped, rank, dim);                                                  \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .aliases = (other_names),                                                                  \
        .signature = "Tensor[] tensors",                                                           \
        .doc = (text),                                                                             \
        .flags = CTI_FUNCTION,                                                                     \
        .decompose = (id),                                                                         \
    };

STACKING(hstack, NULL, at_least, 1, args[0].count > 0 && args[0].tensors[0]->layout.rank > 1,
         "Joins vectors end to end, and other tensors along dimension 1.")
STACKING(vstack, "row_stack", at_least, 2, 0, "Joins tensors along dimension 0. Vectors are rows.")
STACKING(dstack, NULL, at_least, 3, 2, "Joins tensors along dimension 2, adding it where need be.")
STACKING(column_stack, NULL, as_column, 2, 1,
         "Joins tensors along dimension 1. Vectors are columns.")

static ct_tensor *block_diag(const cti_arg *args) {
    int64_t shape[2] = {args[0].count == 0, 0}, corner[2] = {0};
    for (int i = 0; i < args[0].count; i++) {
        const ct_tensor *block = at_least(args[0].tensors[i], 2);
        if (!block)
            return NULL;
        if (block->layout.rank > 2)
            return cti_fail_null(CT_ERROR_SHAPE, "tensor %d is %s, which has over 2 dimensions", i,
                                 CTI_SHAPE(block));
        for (int axis = 0; axis < 2; axis++)
            shape[axis] = cti_min(shape[axis] + block->layout.shape[axis], INT64_MAX / 2);
    }
    ct_tensor *result = ct_zeros(args[0].count ? cti_result_type(args[0].tensors, args[0].count)
                                               : ct_get_default_dtype(),
                                 2, shape);
    for (int i = 0; i < args[0].count; i++) {
        ct_tensor *block = at_least(args[0].tensors[i], 2), *place = result;
        for (int axis = 0; axis < 2 && block; axis++) {
            place = ct_narrow(place, axis, corner[axis], block->layout.shape[axis]);
            corner[axis] += block->layout.shape[axis];
        }
        if (ct_copy_(place, block) != CT_OK)
            return NULL;
    }
    return result;
}

static cti_op op_block_diag = {
    .name = "block_diag",
    .signature = "Tensor[] tensors",
    .doc = "A matrix with the tensors along its diagonal, and zeros elsewhere.",
    .decompose = block_diag,
};

ct_tensor *ct_block_diag(ct_tensor *const *tensors, int count) {
    return CTI_CALL(op_block_diag, CTI_TENSORS(tensors, count));
}

static ct_status broadcast_tensors(const cti_arg *args, cti_tensor_list *views) {
    int rank = 0;
    int64_t shape[CT_MAX_RANK] = {0};
    for (int i = 0; i < args[0].count; i++) {
        cti_text so_far = cti_shape_text(rank, shape);
        if (!cti_broadcast_with(&rank, shape, CTI_SHAPE_OF(args[0].tensors[i])))
            return cti_fail(CT_ERROR_SHAPE, "tensor %d is %s, which does not broadcast with %s", i,
                            CTI_SHAPE(args[0].tensors[i]), so_far.text);
    }
    for (int i = 0; i < args[0].count; i++)
        CTI_TRY(cti_list_append(views, ct_expand(args[0].tensors[i], rank, shape)));
    return CT_OK;
}

static cti_op op_broadcast_tensors = {
    .name = "broadcast_tensors",
    .signature = "Tensor[] tensors",
    .doc = "Views of the tensors in the shape that they broadcast to.",
    .decompose_list = broadcast_tensors,
};

ct_status ct_broadcast_tensors(ct_tensor *const *tensors, int count, ct_tensor **views) {
    return cti_call_list("broadcast_tensors", &op_broadcast_tensors,
                         CTI_ARGS(CTI_TENSORS(tensors, count)), views, count);
}

static ct_status grids_of(const cti_arg *vectors, bool swaps, cti_tensor_list *grids) {
    int rank = vectors->count;
    if (rank == 0 || rank > CT_MAX_RANK)
        return cti_fail(CT_ERROR_VALUE, "from 1 to %d tensors are needed, not %d", CT_MAX_RANK,
                        rank);
    int64_t shape[CT_MAX_RANK];
    int axes[CT_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        const ct_tensor *vector = vectors->tensors[i];
        if (vector->layout.rank > 1)
            return cti_fail(CT_ERROR_SHAPE, "tensor %d must be a vector, but it is %s", i,
                            CTI_SHAPE(vector));
        CTI_TRY(cti_require_dtype("each tensor", vector, vectors->tensors[0]->layout.dtype));
        axes[i] = swaps && rank > 1 && i < 2 ? 1 - i : i;
        shape[axes[i]] = vector->numel;
    }
    for (int i = 0; i < rank; i++)
        CTI_TRY(cti_list_append(
            grids, ct_expand(cti_along_axis(vectors->tensors[i], axes[i], rank), rank, shape)));
    return CT_OK;
}

static ct_status meshgrid(const cti_arg *args, cti_tensor_list *grids) {
    return grids_of(&args[0], args[1].integer, grids);
}

static cti_op op_meshgrid = {
    .name = "meshgrid",
    .signature = "Tensor[] tensors, {ij|xy} indexing='ij'",
    .doc = "A view of each vector along an axis of its own. 'xy' swaps the first two axes.",
    .decompose_list = meshgrid,
};

ct_status ct_meshgrid(ct_tensor *const *vectors, int count, ct_tensor **grids) {
    return cti_call_list("meshgrid", &op_meshgrid,
                         CTI_ARGS(CTI_TENSORS(vectors, count), CTI_INT(0)), grids, count);
}

static ct_tensor *cartesian_prod(const cti_arg *args) {
    cti_tensor_list grids = {0};
    ct_tensor *result = NULL;
    if (grids_of(&args[0], false, &grids) == CT_OK)
        result = ct_flatten(ct_stack(grids.items, args[0].count, -1), 0, -2);
    cti_free(grids.items, grids.capacity * sizeof(ct_tensor *));
    return args[0].count == 1 ? ct_select(result, 1, 0) : result;
}

static cti_op op_cartesian_prod = {
    .name = "cartesian_prod",
    .signature = "Tensor[] tensors",
    .doc = "A row for each way to take one element from each vector.",
    .decompose = cartesian_prod,
};

/* Row `i` of the result counts on from row `i - 1`, as an odometer whose digits never fall. */
static ct_tensor *chosen_positions(int64_t size, int64_t taken, bool repeats) {
    int64_t pool = repeats ? size + taken - 1 : size, count = taken <= pool;
    for (int64_t i = 0; i < cti_min(taken, pool - taken); i++) {
        if (__builtin_mul_overflow(count, pool - i, &count))
            return cti_fail_null(CT_ERROR_SHAPE, "there are too many combinations");
        count /= i + 1;
    }
    ct_tensor *positions = cti_scoped(cti_tensor_empty(CT_INT64, 2, (int64_t[]){count, taken}));
    int64_t *row = positions ? cti_data(positions) : NULL, step = !repeats;
    for (int64_t i = 0; row && i < count; i++, row += taken) {
        int64_t moved = i == 0 ? 0 : taken - 1;
        while (i > 0 && row[moved - taken] == size - 1 - step * (taken - 1 - moved))
            moved--;
        for (int64_t k = 0; k < taken; k++)
            row[k] = k > moved ? row[k - 1] + step : i == 0 ? 0 : row[k - taken] + (k == moved);
    }
    return positions;
}

static ct_tensor *combinations(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t taken = args[1].integer;
    if (x->layout.rank != 1)
        return cti_fail_null(CT_ERROR_SHAPE, "the input must be a vector, but it is %s",
                             CTI_SHAPE(x));
    if (taken < 0 || taken > INT32_MAX)
        return cti_fail_null(CT_ERROR_VALUE, "r must be from 0 to %d, not %" PRId64, INT32_MAX,
                             taken);
    if (taken == 0)
        return ct_empty(x->layout.dtype, 1, &taken);
    return ct_take(x, chosen_positions(x->numel, taken, args[2].integer));
}

static cti_op op_combinations = {
    .name = "combinations",
    .signature = "Tensor input, int r=2, bool with_replacement=False",
    .doc = "A row for each way to choose `r` elements of a vector, in the order of itertools.",
    .flags = CTI_FUNCTION,
    .decompose = combinations,
};

static ct_status split_sections(const cti_arg *args, cti_tensor_list *pieces) {
    int64_t length, sections = args[1].integer;
    CTI_TRY(cti_length_along(args[0].tensor, args[2].integer, &length));
    if (sections <= 0)
        return cti_fail(CT_ERROR_VALUE, "sections must be greater than 0, not %" PRId64, sections);
    CTI_TRY(cti_reserve(&pieces->items, &pieces->capacity, (size_t)sections, sizeof(ct_tensor *)));
    for (int64_t i = 0, start = 0; i < sections; i++) {
        int64_t size = length / sections + (i < length % sections);
        CTI_TRY(cti_list_append(pieces, ct_narrow(args[0].tensor, args[2].integer, start, size)));
        start += size;
    }
    return CT_OK;
}

static cti_op op_split_sections = {
    .name = "tensor_split_sections",
    .signature = "Tensor input, int sections, int dim=0",
    .doc = "Cuts a dimension into so many views, of which the first may be longer by one.",
    .decompose_list = split_sections,
};

static ct_status split_at(const cti_arg *args, cti_tensor_list *pieces) {
    for (int i = 0; i <= args[1].count; i++) {
        int64_t start = i > 0 ? args[1].ints[i - 1] : 0;
        int64_t stop = i < args[1].count ? args[1].ints[i] : INT64_MAX;
        CTI_TRY(cti_list_append(pieces, ct_slice(args[0].tensor, args[2].integer, start, stop, 1)));
    }
    return CT_OK;
}

static cti_op op_split_at = {
    .name = "tensor_split_at",
    .signature = "Tensor input, int[] indices, int dim=0",
    .doc = "Cuts a dimension into views, before each of the positions.",
    .decompose_list = split_at,
};

static ct_tensor *ravel(const cti_arg *args) {
    return ct_flatten(ct_contiguous(args[0].tensor), 0, -1);
}

static cti_op op_ravel = {
    .name = "ravel",
    .signature = "Tensor input",
    .doc = "The elements as a row-major vector, which is a view if they already lie so.",
    .flags = BOTH,
    .decompose = ravel,
};

static ct_tensor *narrow_copy(const cti_arg *args) {
    ct_tensor *view = ct_narrow(args[0].tensor, args[1].integer, args[2].integer, args[3].integer);
    return view && view->contiguous ? ct_clone(view) : ct_contiguous(view);
}

static cti_op op_narrow_copy = {
    .name = "narrow_copy",
    .signature = "Tensor input, int dim, int start, int length",
    .doc = "A copy of what `narrow` gives.",
    .flags = BOTH,
    .decompose = narrow_copy,
};

static ct_tensor *flip_axis(ct_tensor *x, int64_t axis) {
    return cti_require_least_rank(x, (int)axis + 1) == CT_OK ? ct_flip(x, &axis, 1) : NULL;
}

static ct_tensor *fliplr(const cti_arg *args) {
    return flip_axis(args[0].tensor, 1);
}

static cti_op op_fliplr = {
    .name = "fliplr",
    .signature = "Tensor input",
    .doc = "A copy with dimension 1 reversed.",
    .flags = BOTH,
    .decompose = fliplr,
};

static ct_tensor *flipud(const cti_arg *args) {
    return flip_axis(args[0].tensor, 0);
}

static cti_op op_flipud = {
    .name = "flipud",
    .signature = "Tensor input",
    .doc = "A copy with dimension 0 reversed.",
    .flags = BOTH,
    .decompose = flipud,
};

static ct_tensor *rot90(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    const int64_t *dims = cti_present(&args[2]) ? args[2].ints : (const int64_t[]){0, 1};
    if (cti_present(&args[2]) && args[2].count != 2)
        return cti_fail_null(CT_ERROR_VALUE, "dims must name 2 dimensions, not %d", args[2].count);
    cti_axes axes;
    if (cti_require_least_rank(x, 2) != CT_OK ||
        cti_wrap_axes(dims, 2, x->layout.rank, &axes) != CT_OK)
        return NULL;
    int64_t turns = (args[1].integer % 4 + 4) % 4;
    if (turns % 2 == 0)
        return ct_flip(x, dims, (int)turns);
    return ct_transpose(ct_flip(x, &dims[turns == 1], 1), dims[0], dims[1]);
}

static cti_op op_rot90 = {
    .name = "rot90",
    .signature = "Tensor input, int k=1, int[]? dims=None",
    .doc = "A copy turned by `k` right angles, from the first of `dims` (0 and 1) to the second.",
    .flags = BOTH,
    .decompose = rot90,
};

ct_tensor *ct_rot90(ct_tensor *x, int64_t turns, int64_t from_dim, int64_t to_dim) {
    int64_t dims[] = {from_dim, to_dim};
    return CTI_CALL(op_rot90, CTI_TENSOR(x), CTI_INT(turns), CTI_INTS(dims, 2));
}

static ct_tensor *sum_to_size(const cti_arg *args) {
    if (args[1].count == 0)
        return ct_sum(args[0].tensor, NULL, 0, false);
    return cti_sum_to_shape(args[0].tensor, args[1].count, args[1].ints);
}

static cti_op op_sum_to_size = {
    .name = "sum_to_size",
    .signature = "Tensor input, int... size",
    .doc = "Undoes broadcasting: the sum along the dimensions in which `size` would be repeated.",
    .flags = CTI_METHOD,
    .decompose = sum_to_size,
};

cti_op *const cti_assemble_ops[] = {
    &op_at_least_rank,
    &op_hstack,
    &op_vstack,
    &op_dstack,
    &op_column_stack,
    &op_block_diag,
    &op_broadcast_tensors,
    &op_meshgrid,
    &op_cartesian_prod,
    &op_combinations,
    &op_split_sections,
    &op_split_at,
    &op_ravel,
    &op_narrow_copy,
    &op_fliplr,
    &op_flipud,
    &op_rot90,
    &op_sum_to_size,
    NULL,
};
