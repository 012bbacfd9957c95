/* Views, and ops that move elements. A negative dim counts from the end. */
#ifndef COTAN_SHAPE_H
#define COTAN_SHAPE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Views share the memory of `x`: a write through one is a write to `x`. ---- */

/* One size may be -1. ct_view fails where the strides do not allow a view; ct_reshape copies. */
CT_API ct_tensor *ct_view(ct_tensor *x, int rank, const int64_t *shape);
CT_API ct_tensor *ct_reshape(ct_tensor *x, int rank, const int64_t *shape);

/* Merges the axes from `start_dim` to `end_dim`, both included, as ct_reshape would. */
CT_API ct_tensor *ct_flatten(ct_tensor *x, int64_t start_dim, int64_t end_dim);

/* Repeats axes of size 1 without copying. A size of -1 keeps that axis as it is. */
CT_API ct_tensor *ct_expand(ct_tensor *x, int rank, const int64_t *shape);

CT_API ct_tensor *ct_permute(ct_tensor *x, const int64_t *dims, int count);
CT_API ct_tensor *ct_transpose(ct_tensor *x, int64_t dim0, int64_t dim1);
CT_API ct_tensor *ct_movedim(ct_tensor *x, int64_t source, int64_t destination);

/* Drops those of `dims` that have size 1, or all such axes if `count` is 0. */
CT_API ct_tensor *ct_squeeze(ct_tensor *x, const int64_t *dims, int count);
CT_API ct_tensor *ct_unsqueeze(ct_tensor *x, int64_t dim);

/* One position along `dim`, without that axis. */
CT_API ct_tensor *ct_select(ct_tensor *x, int64_t dim, int64_t index);

/* `length` positions from `start`, all of which must exist. */
CT_API ct_tensor *ct_narrow(ct_tensor *x, int64_t dim, int64_t start, int64_t length);

/* Python's start:stop:step, whose ends are clipped. The step is positive. */
CT_API ct_tensor *ct_slice(ct_tensor *x, int64_t dim, int64_t start, int64_t stop, int64_t step);

CT_API ct_tensor *ct_diagonal(ct_tensor *x, int64_t offset, int64_t dim1, int64_t dim2);

/* Any view of the storage under `x`. The strides and the offset count elements. */
CT_API ct_tensor *ct_as_strided(ct_tensor *x, int rank, const int64_t *shape,
                                const int64_t *strides, int64_t offset);

/* The windows of `size` that start every `step` along `dim`, each along a new last axis. It is
 * PyTorch's Tensor.unfold. */
CT_API ct_tensor *ct_sliding_windows(ct_tensor *x, int64_t dim, int64_t size, int64_t step);

/* The same bytes as another dtype, with no history. The last axis takes up a change of width. The
 * tape does not notice writes through the result, and a traced function cannot make one. */
CT_API ct_tensor *ct_view_dtype(ct_tensor *x, ct_dtype dtype);

/* Store `count` views: in the shape that all broadcast to, or of each vector along its own axis. */
CT_API ct_status ct_broadcast_tensors(ct_tensor *const *tensors, int count, ct_tensor **views);
CT_API ct_status ct_meshgrid(ct_tensor *const *vectors, int count, ct_tensor **grids);

/* Cuts `dim` into `count` views of the given sizes, which must add up to its length. */
CT_API ct_status ct_split(ct_tensor *x, const int64_t *sizes, int count, int64_t dim,
                          ct_tensor **pieces);

/* ---- Copies ---- */

CT_API ct_tensor *ct_cat(ct_tensor *const *tensors, int count, int64_t dim);
CT_API ct_tensor *ct_stack(ct_tensor *const *tensors, int count, int64_t dim);
CT_API ct_tensor *ct_repeat(ct_tensor *x, const int64_t *repeats, int count);
CT_API ct_tensor *ct_flip(ct_tensor *x, const int64_t *dims, int count);
CT_API ct_tensor *ct_roll(ct_tensor *x, int64_t shift, int64_t dim);

/* Zero what is above, or below, the given diagonal of the last two axes. */
CT_API ct_tensor *ct_tril(ct_tensor *x, int64_t diagonal);
CT_API ct_tensor *ct_triu(ct_tensor *x, int64_t diagonal);

/* int64 [2, count]: the rows, and then the columns, of the elements that those keep. */
CT_API ct_tensor *ct_tril_indices(int64_t rows, int64_t columns, int64_t diagonal);
CT_API ct_tensor *ct_triu_indices(int64_t rows, int64_t columns, int64_t diagonal);

/* Turns by right angles, from one axis towards the other. */
CT_API ct_tensor *ct_rot90(ct_tensor *x, int64_t turns, int64_t from_dim, int64_t to_dim);

/* Repeats each position along `dim` in a row: ct_scalar_int times, or as a vector of counts says.
 */
CT_API ct_tensor *ct_repeat_interleave(ct_tensor *x, ct_tensor *repeats, int64_t dim);

/* A matrix of zeros with a vector as a diagonal, or a matrix's diagonal. */
CT_API ct_tensor *ct_diag(ct_tensor *x, int64_t diagonal);

/* Zeros whose ct_diagonal, with the same arguments, is `x`. */
CT_API ct_tensor *ct_diag_embed(ct_tensor *x, int64_t offset, int64_t dim1, int64_t dim2);

/* A matrix with the tensors, of up to two axes each, along its diagonal. */
CT_API ct_tensor *ct_block_diag(ct_tensor *const *tensors, int count);

/* A copy of `x` whose ct_slice, with the same arguments, is `source`. */
CT_API ct_tensor *ct_slice_scatter(ct_tensor *x, ct_tensor *source, int64_t dim, int64_t start,
                                   int64_t stop, int64_t step);

/* Writes a number along the diagonal of a matrix, or of a tensor whose sizes are all equal. */
CT_API ct_status ct_fill_diagonal_(ct_tensor *x, ct_tensor *value);

#ifdef __cplusplus
}
#endif
#endif
