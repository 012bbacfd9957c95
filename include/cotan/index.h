/* Indexing. An index out of range is an error, and a write that fails has changed nothing. */
#ifndef COTAN_INDEX_H
#define COTAN_INDEX_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ct_subscript_kind {
    CT_INDEX_AT = 0,       /* the position `start` */
    CT_INDEX_RANGE = 1,    /* start:stop:step; a stop of INT64_MAX is the end */
    CT_INDEX_TENSOR = 2,   /* integer positions, or a bool mask */
    CT_INDEX_NEW_AXIS = 3, /* Python's None */
    CT_INDEX_ELLIPSIS = 4, /* all the axes that the other subscripts leave */
} ct_subscript_kind;

typedef struct ct_subscript {
    ct_subscript_kind kind;
    int64_t start, stop, step;
    ct_tensor *tensor;
} ct_subscript;

/* x[subscripts], as in PyTorch. Without a tensor among them, the result is a view. */
CT_API ct_tensor *ct_index(ct_tensor *x, const ct_subscript *subscripts, int count);

/* x[subscripts] = values, or += with `accumulate`, which counts repeated positions each time. */
CT_API ct_status ct_index_put_(ct_tensor *x, const ct_subscript *subscripts, int count,
                               ct_tensor *values, bool accumulate);

CT_API ct_tensor *ct_index_select(ct_tensor *x, int64_t dim, ct_tensor *index);
CT_API ct_tensor *ct_index_add(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source);
CT_API ct_tensor *ct_gather(ct_tensor *x, int64_t dim, ct_tensor *index);
CT_API ct_tensor *ct_scatter(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source);
CT_API ct_tensor *ct_scatter_add(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source);

/* Copies of `x` with `source`, or one number, at the positions along `dim` that `index` names. */
CT_API ct_tensor *ct_index_copy(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source);
CT_API ct_tensor *ct_index_fill(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *value);

typedef enum ct_fold {
    CT_FOLD_SUM = 0,
    CT_FOLD_PROD = 1,
    CT_FOLD_MEAN = 2, /* rounded down, for integers */
    CT_FOLD_AMAX = 3,
    CT_FOLD_AMIN = 4,
} ct_fold;

/* ct_scatter that reduces all that goes to one place, and with `include_self` what was there. */
CT_API ct_tensor *ct_scatter_reduce(ct_tensor *x, int64_t dim, ct_tensor *index, ct_tensor *source,
                                    ct_fold fold, bool include_self);

/* Reads `x` as if it were flat. The result has the shape of `index`. */
CT_API ct_tensor *ct_take(ct_tensor *x, ct_tensor *index);

/* ct_gather that broadcasts the other axes, and takes negative positions. */
CT_API ct_tensor *ct_take_along_dim(ct_tensor *x, ct_tensor *indices, int64_t dim);

/* The elements where the bool `mask` is true, and a copy of `x` with those taken from `source`. */
CT_API ct_tensor *ct_masked_select(ct_tensor *x, ct_tensor *mask);
CT_API ct_tensor *ct_masked_scatter(ct_tensor *x, ct_tensor *mask, ct_tensor *source);

/* The positions of the elements that are not zero, as int64 [count, rank]. */
CT_API ct_tensor *ct_nonzero(ct_tensor *x);

/* The first `size` of those rows, and then rows of `fill_value`. A graph can hold this one. */
CT_API ct_tensor *ct_nonzero_static(ct_tensor *x, int64_t size, int64_t fill_value);

/* int64, with a new last axis of `classes`. -1 takes the greatest label plus one. */
CT_API ct_tensor *ct_one_hot(ct_tensor *labels, int64_t classes);

#ifdef __cplusplus
}
#endif
#endif
