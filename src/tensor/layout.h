/* Shapes and strides, apart from any data. */
#ifndef COTAN_TENSOR_LAYOUT_H
#define COTAN_TENSOR_LAYOUT_H

#include <cotan/tensor.h>

/* A set of axes: bit i stands for axis i. */
typedef uint32_t cti_axes;

/* Only the first `rank` sizes and strides mean anything. Strides count elements, and are never
 * negative. */
typedef struct cti_layout {
    ct_dtype dtype;
    int rank;
    int64_t offset;
    int64_t shape[CT_MAX_RANK];
    int64_t strides[CT_MAX_RANK];
} cti_layout;

/* Text for messages, such as "[64, 784]". Use it as cti_shape_text(rank, shape).text. */
typedef struct cti_text {
    char text[CT_MAX_RANK * 22 + 4];
} cti_text;

cti_text cti_shape_text(int rank, const int64_t *shape);

/* Checks a rank, and sizes that came from a user: none negative, and the bytes addressable. */
ct_status cti_check_shape(int rank, const int64_t *shape);

/* Sets a row-major layout, after cti_check_shape. `shape` may be the layout's own. */
ct_status cti_layout_init(cti_layout *layout, ct_dtype dtype, int rank, const int64_t *shape);

/* Sets strides that came from a user: none negative, and their reach addressable. */
ct_status cti_set_strides(cti_layout *layout, const int64_t *strides);

/* Sets a dense layout with the shape of `like` and its order of axes in memory. */
void cti_layout_like(cti_layout *layout, ct_dtype dtype, const cti_layout *like);

/* Reorders the strides of a row-major `layout` to follow those of operands that broadcast to it.
 * The first operand that tells two axes apart decides. */
void cti_follow_strides(cti_layout *layout, const cti_layout *const *operands, int count);

static inline void cti_layout_copy(cti_layout *to, const cti_layout *from) {
    to->dtype = from->dtype;
    to->rank = from->rank;
    to->offset = from->offset;
    /* A fixed, short copy is far quicker than a loop, and most ranks are small. */
    __builtin_memcpy(to->shape, from->shape, 4 * sizeof(int64_t));
    __builtin_memcpy(to->strides, from->strides, 4 * sizeof(int64_t));
    for (int axis = 4; axis < from->rank; axis++) {
        to->shape[axis] = from->shape[axis];
        to->strides[axis] = from->strides[axis];
    }
}

static inline int64_t cti_product(const int64_t *sizes, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++)
        product *= sizes[i];
    return product;
}

static inline bool cti_same_shape(const cti_layout *a, const cti_layout *b) {
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis])
            return false;
    return true;
}

/* The stride along `axis` of a shape of `rank` axes that `layout` is broadcast to. */
static inline int64_t cti_broadcast_stride(const cti_layout *layout, int rank, int axis) {
    int own = axis - (rank - layout->rank);
    return own < 0 || layout->shape[own] == 1 ? 0 : layout->strides[own];
}

/* Same shape, and the same strides wherever they matter. */
bool cti_same_strides(const cti_layout *a, const cti_layout *b);

bool cti_is_row_major(const cti_layout *layout);

/* Row-major after some permutation of the axes: no gaps and no overlap. */
bool cti_is_dense(const cti_layout *layout);

/* False only if no two elements share memory. */
bool cti_may_overlap_itself(const cti_layout *layout);

/* The elements from the first one to just past the last. */
int64_t cti_span(const cti_layout *layout);

/* Widens `shape` to its broadcast with `other`. False if they do not broadcast. */
bool cti_broadcast_with(int *rank, int64_t *shape, int other_rank, const int64_t *other);

bool cti_broadcasts_to(const cti_layout *layout, int rank, const int64_t *shape);

/* Turns a possibly negative `dim` into an axis. A rank of 0 takes 0 and -1, as in PyTorch. */
ct_status cti_wrap_axis(int64_t dim, int rank, int *axis);

/* Turns dims into a set, refusing repeats. No dims means all axes. At rank 0 the set is empty. */
ct_status cti_wrap_axes(const int64_t *dims, int count, int rank, cti_axes *axes);

#endif
