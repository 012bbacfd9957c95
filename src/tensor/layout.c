#include "tensor/layout.h"

#include "base/error.h"
#include "base/numbers.h"
#include "tensor/dtype.h"
#include <inttypes.h>
#include <stdio.h>

/* Leaves room to multiply by an element's size, and to add two sizes, without overflow. */
static const int64_t max_elements = PTRDIFF_MAX / 16;

cti_text cti_shape_text(int rank, const int64_t *shape) {
    cti_text result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < rank && axis < CT_MAX_RANK; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape[axis]);
    result.text[length] = ']';
    return result;
}

ct_status cti_check_shape(int rank, const int64_t *shape) {
    if (rank < 0 || rank > CT_MAX_RANK)
        return cti_fail(CT_ERROR_SHAPE, "a tensor has 0 to %d dimensions, not %d", CT_MAX_RANK,
                        rank);
    if (rank > 0 && !shape)
        return cti_fail(CT_ERROR_VALUE, "the shape is NULL");
    int64_t elements = 1; /* an empty axis counts as 1, since it does in the strides */
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0)
            return cti_fail(CT_ERROR_SHAPE, "the shape %s has a negative size",
                            cti_shape_text(rank, shape).text);
        if (__builtin_mul_overflow(elements, cti_max(shape[axis], 1), &elements) ||
            elements > max_elements)
            return cti_fail(CT_ERROR_SHAPE, "the shape %s has too many elements to address",
                            cti_shape_text(rank, shape).text);
    }
    return CT_OK;
}

static void set_row_major(cti_layout *layout, ct_dtype dtype, int rank, const int64_t *shape) {
    layout->dtype = dtype;
    layout->rank = rank;
    layout->offset = 0;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        layout->shape[axis] = shape[axis];
        layout->strides[axis] = stride;
        stride *= cti_max(shape[axis], 1);
    }
}

ct_status cti_layout_init(cti_layout *layout, ct_dtype dtype, int rank, const int64_t *shape) {
    if (!cti_is_dtype(dtype))
        return cti_fail(CT_ERROR_DTYPE, "%d is not a dtype", (int)dtype);
    CTI_TRY(cti_check_shape(rank, shape));
    set_row_major(layout, dtype, rank, shape);
    return CT_OK;
}

ct_status cti_set_strides(cti_layout *layout, const int64_t *strides) {
    int64_t reach = 0;
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t step;
        if (strides[axis] < 0 ||
            __builtin_mul_overflow(strides[axis], cti_max(layout->shape[axis], 1), &step) ||
            __builtin_add_overflow(reach, step, &reach) || reach > max_elements)
            return cti_fail(CT_ERROR_VALUE, "the strides %s are negative or too large",
                            cti_shape_text(layout->rank, strides).text);
        layout->strides[axis] = strides[axis];
    }
    return CT_OK;
}

/* Positive if axis `a` lies outside axis `b` in memory, negative if inside, 0 if nothing says. */
static int compare_axes(const cti_layout *const *operands, int count, int rank, int a, int b) {
    for (int i = 0; i < count; i++) {
        int64_t stride_a = cti_broadcast_stride(operands[i], rank, a);
        int64_t stride_b = cti_broadcast_stride(operands[i], rank, b);
        if (stride_a != 0 && stride_b != 0 && stride_a != stride_b)
            return stride_a > stride_b ? 1 : -1;
    }
    return 0;
}

void cti_follow_strides(cti_layout *layout, const cti_layout *const *operands, int count) {
    int rank = layout->rank;
    int order[CT_MAX_RANK]; /* innermost first */
    for (int placed = 0; placed < rank; placed++) {
        int at = placed;
        order[at] = rank - 1 - placed;
        for (int inner = placed - 1; inner >= 0; inner--) {
            int comparison = compare_axes(operands, count, rank, order[inner], order[at]);
            if (comparison < 0)
                break;
            if (comparison > 0) {
                int moved = order[inner];
                order[inner] = order[at];
                order[at] = moved;
                at = inner;
            }
        }
    }
    int64_t stride = 1;
    for (int i = 0; i < rank; i++) {
        layout->strides[order[i]] = stride;
        stride *= cti_max(layout->shape[order[i]], 1);
    }
}

void cti_layout_like(cti_layout *layout, ct_dtype dtype, const cti_layout *like) {
    set_row_major(layout, dtype, like->rank, like->shape);
    if (!cti_is_row_major(like))
        cti_follow_strides(layout, &like, 1);
}

bool cti_same_strides(const cti_layout *a, const cti_layout *b) {
    if (!cti_same_shape(a, b))
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return cti_product(a->shape, a->rank) == 0;
    return true;
}

bool cti_is_row_major(const cti_layout *layout) {
    int64_t expected = 1;
    bool matches = true;
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        matches &= layout->shape[axis] == 1 || layout->strides[axis] == expected;
        expected *= layout->shape[axis];
    }
    return matches || expected == 0;
}

int64_t cti_span(const cti_layout *layout) {
    int64_t span = 1;
    for (int axis = 0; axis < layout->rank; axis++) {
        if (layout->shape[axis] == 0)
            return 0;
        span += (layout->shape[axis] - 1) * layout->strides[axis];
    }
    return span;
}

/* No overlap is certain if each stride steps over all that the smaller ones reach. */
bool cti_may_overlap_itself(const cti_layout *layout) {
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t reach = 0;
        for (int other = 0; other < layout->rank; other++)
            if (other != axis && layout->strides[other] <= layout->strides[axis])
                reach += (layout->shape[other] - 1) * layout->strides[other];
        if (layout->shape[axis] > 1 && layout->strides[axis] <= reach)
            return cti_span(layout) > 0;
    }
    return false;
}

bool cti_is_dense(const cti_layout *layout) {
    return cti_is_row_major(layout) ||
           (cti_span(layout) == cti_product(layout->shape, layout->rank) &&
            !cti_may_overlap_itself(layout));
}

bool cti_broadcast_with(int *rank, int64_t *shape, int other_rank, const int64_t *other) {
    int added = other_rank - *rank;
    if (added > 0) {
        for (int axis = other_rank - 1; axis >= 0; axis--)
            shape[axis] = axis >= added ? shape[axis - added] : 1;
        *rank = other_rank;
    }
    int64_t *aligned = shape + (*rank - other_rank);
    for (int axis = 0; axis < other_rank; axis++) {
        if (aligned[axis] == 1)
            aligned[axis] = other[axis];
        else if (other[axis] != 1 && other[axis] != aligned[axis])
            return false;
    }
    return true;
}

bool cti_broadcasts_to(const cti_layout *layout, int rank, const int64_t *shape) {
    if (layout->rank > rank)
        return false;
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->shape[axis] != 1 && layout->shape[axis] != shape[axis + rank - layout->rank])
            return false;
    return true;
}

ct_status cti_wrap_axis(int64_t dim, int rank, int *axis) {
    int count = rank > 0 ? rank : 1;
    if (dim < -count || dim >= count)
        return cti_fail(CT_ERROR_INDEX,
                        "dimension out of range (expected to be in range of [%d, %d], but got "
                        "%" PRId64 ")",
                        -count, count - 1, dim);
    *axis = (int)(dim < 0 ? dim + count : dim);
    return CT_OK;
}

ct_status cti_wrap_axes(const int64_t *dims, int count, int rank, cti_axes *axes) {
    cti_axes all = ((cti_axes)1 << rank) - 1, named = 0;
    for (int i = 0; i < count; i++) {
        int axis;
        CTI_TRY(cti_wrap_axis(dims[i], rank, &axis));
        if (named >> axis & 1)
            return cti_fail(CT_ERROR_VALUE, "dim %d appears more than once", axis);
        named |= (cti_axes)1 << axis;
    }
    *axes = count > 0 ? named & all : all;
    return CT_OK;
}
