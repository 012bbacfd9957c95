/* What a back end provides: loop programs, and kernels for ops by name.
 *
 * The op's shape rule has accepted the arguments, and the outputs are allocated, uninitialized and
 * row-major unless stated. Inputs may have any strides, 0 included. A kernel is not called if all
 * of its outputs are empty, but its inputs may be. An absent tensor argument has a NULL `tensor`.
 * Half types compute in float32 and round once.
 *
 * The ops that have kernels follow, with their arguments in order. A primitive's kernel takes
 * every case. An op marked (composite) has a decomposition, so its kernel may decline some.
 *
 * Products. The tensors of a call have one dtype: any but bool for these two, a float for the rest.
 *   matmul(a, b): PyTorch's, with vectors and broadcast batches
 *   linear(input, weight, bias?) (composite): weight is [out, in], and bias is [out]
 *
 * Convolution, on [N, C, H, W]. G stands for int[2] stride, int[2] padding, int[2] dilation,
 * int groups, and weight is [out channels, C / groups, kernel H, kernel W].
 *   convolution(input, weight, bias?, G)
 *   convolution_input_grad(grad, weight, int[] input_shape, G)
 *   convolution_weight_grad(grad, input, int[] weight_shape, G)
 *
 * Pooling, on the last two axes. W stands for int[2] kernel_size, int[2] stride, int[2] padding.
 *   max_pool(input, W, int[2] dilation, bool ceil_mode) -> values, int64 indices into each plane:
 *       the first of equal values wins, and the last NaN. It also takes integers.
 *   max_pool_backward(grad, indices, int[] input_shape, W?) (composite)
 *   avg_pool(input, W, bool ceil_mode, bool count_include_pad, int divisor_override or 0)
 *   avg_pool_backward(grad, W, the same three, int[] input_shape)
 *   adaptive_avg_pool(input, int[2] output_size)
 *   adaptive_avg_pool_backward(grad, int[] input_shape)
 *
 * Resampling, on floats, both (composite). The tables are [results, taps], int64 and float64.
 *   resample(input, positions, weights, int dim): result i sums input[positions[i]] * weights[i]
 *   resample_backward(grad, positions, weights, int dim, int size): its transpose
 *
 * Along axes, on floats, all (composite). `dim` is an int[] for cti_arg_axes. Where a row's maximum
 * is infinite, softmax shares 1 among the +inf entries, or is all 0 for a row of -inf; log_softmax
 * is its logarithm. Any NaN makes the row NaN. No power overflows or vanishes if the result fits.
 *   logsumexp(input, dim, bool keepdim): the final log and add are done in double
 *   softmax(input, dim), log_softmax(input, dim), both named with a `_along` suffix
 *   softmax_backward(grad, output, dim): output * (grad - sum(grad * output))
 *   log_softmax_backward(grad, output, dim): grad - exp(output) * sum(grad)
 *   p_norm(input, float p, dim, bool keepdim, dtype): the output is a float at least as wide
 *   var(input, dim, bool keepdim, float correction), and std likewise
 *   normalize(input, float p, dim, float eps): input / max(norm, eps)
 *   l2_normalize_with_norm(input, dim, float eps) -> input / n, n = sqrt(sum(input^2) + eps) with
 *       its axes kept
 *   layer_norm(input, int[] normalized_shape, weight?, bias?, float eps): weight and bias have the
 *       input's dtype, or float32 beside a half input
 *   layer_norm_backward(grad, input, int[] normalized_shape, weight?, float eps) -> the gradients
 *       of input, weight and bias; the last two in the computing type
 *
 * Many tensors at once, all (composite).
 *   tensor_norms(tensors, float p, dtype) -> [count]: each one's p-norm, 0 if it is empty. The
 *       tensors may differ in float dtype, and the output is float32 or float64.
 *   sgd_update, adam_update, adamax_update: see ir/update.h
 *
 * Searching, on any dtype. NaN counts as greatest for sorting, and wins both searches.
 *   arg_extreme(input, int dim, bool largest) -> int64, with the axis kept: the first such position
 *   sort_order(input, int dim, bool descending, int? count) -> the first int64 positions, stable
 *   nonzero_positions(bool input, int count) -> int64 [count, rank], in row-major order
 *   running_extreme(input, int dim, bool largest) -> int64: the last such position so far
 *   sorted_places(sorted, values, bool right) -> int64: PyTorch's searchsorted, on one dtype
 *
 * Linear algebra, on float batches of one shape. `info` is int32, and it and pivots are LAPACK's.
 * With `check`, a matrix whose `info` is not 0 is a CT_ERROR_LINALG, as one that is not finite is
 * for eigenvalues and singular values.
 *   solve_triangle(a, b, bool upper, bool unit_diagonal); solve_square(a, b, bool check) -> x, info
 *   lu_factor_ex(a, bool check) -> lu, pivots, info; pivot_order(pivots, int rows) -> int64
 *   cholesky_ex(a, bool upper, bool check) -> factor, info; qr(a, bool reduced) -> q, r
 *   det(a), slogdet(a), cofactors(a), matrix_exp(a)
 *   eigh(a, bool upper), linalg_svd(a, bool full); eigvalsh and svdvals (composite)
 *
 * Rare elementwise functions (backend/cpu/special.c) and other fused kernels: see their ops.
 *
 * Indexing, on any dtype, with int64 indices. An index out of range is a CT_ERROR_INDEX, "index 7
 * is out of bounds for dimension 0 with size 5", and no input has been written. The two that write
 * start from a copy of `input`, in an output of any strides, which may also be `input` itself. Of
 * repeated destinations the last wins, or with `accumulate` they add in order (half types in
 * float32), on any number of threads.
 *   gather(input, int dim, index): PyTorch's
 *   scatter_values(input, int dim, index, values, bool accumulate): values has index's shape
 *   take_indexed(input, indices, int dim, bool wrap): the indices broadcast together to a shape S,
 *       and address consecutive axes from `dim`, which S replaces. `wrap` allows negative ones.
 *   put_indexed(input, indices, int dim, bool wrap, values, bool accumulate): values has the shape
 *       that take_indexed gives
 *
 * Sources.
 *   iota(int count) -> int64 0, 1, 2, ...
 *   cumulative_sum(input, int dim): input is int64 or a float; floats add in double
 *   linear_scan(factors, terms, int dim, bool reverse): the same, where each sum is first
 *       multiplied by the factor that lies between it and the next term
 * `key` is int64 [seed, draw]. Element i depends only on the key and i, by Philox4x32-10, so that
 * any device and any number of threads give the same numbers.
 *   random_uniform(key, int[] size, dtype): float32 or float64, in [0, 1)
 *   random_normal(key, int[] size, dtype): float32 or float64
 *   random_integers(key, int[] size, int low, int high) -> int64 in [low, high)
 *   random_mask(key, int[] size, float p) -> bool, true with probability p */
#ifndef COTAN_IR_KERNEL_H
#define COTAN_IR_KERNEL_H

#include "ir/arg.h"
#include "ir/loop.h"

typedef struct cti_kernel {
    const char *op;
    /* Reads layouts and settings only, never data. NULL accepts everything. */
    bool (*accepts)(const cti_arg *args);
    ct_status (*run)(const cti_arg *args, ct_tensor *const *outputs);
} cti_kernel;

typedef struct cti_backend {
    ct_status (*run_loop)(const cti_loop *loop, ct_tensor *const *inputs,
                          ct_tensor *const *outputs);
    const cti_kernel *(*find_kernel)(const char *op); /* NULL if it has none */
} cti_backend;

#endif
