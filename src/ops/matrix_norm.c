/* The norms of matrices that are no norm of their elements as a vector. */
#include "ops/family.h"
#include "ops/reduce.h"

#define OVER_TWO_DIMS "int[] dim, bool keepdim=False, *, dtype? dtype=None"

enum { DIM, KEEPDIM, DTYPE }; /* from where OVER_TWO_DIMS begins */

/* `x` in the dtype that is asked for, with the two axes last. It gives the result's layout too. */
static ct_tensor *matrices_of(ct_tensor *x, const cti_arg *options, cti_layout *result) {
    const cti_arg *dim = &options[DIM];
    int rank = x->layout.rank;
    if (dim->count != 2 || rank < 2)
        return cti_fail_null(CT_ERROR_SHAPE, "dim is %s, which names no matrices in %s",
                             cti_shape_text(dim->count, dim->ints).text, CTI_SHAPE(x));
    ct_dtype dtype = cti_dtype_or(&options[DTYPE], x->layout.dtype);
    if (cti_require_float("the input", x) != CT_OK ||
        cti_reduced_layout(x, dim, options[KEEPDIM].integer, dtype, result) != CT_OK)
        return NULL;
    if (ct_promote_types(x->layout.dtype, dtype) != dtype)
        return cti_fail_null(CT_ERROR_DTYPE, "dtype is %s, which would narrow the %s input",
                             ct_dtype_name(dtype), CTI_DTYPE(x));
    int64_t rows = (dim->ints[0] + rank) % rank, columns = (dim->ints[1] + rank) % rank;
    ct_tensor *columns_last = ct_movedim(cti_widen(ct_to(x, dtype)), columns, -1);
    return ct_movedim(columns_last, rows - (rows > columns), -2);
}

static ct_tensor *laid_out(ct_tensor *norms, const cti_layout *result) {
    return norms ? ct_reshape(ct_to(norms, result->dtype), result->rank, result->shape) : NULL;
}

static ct_tensor *matrix_norm(const cti_arg *args) {
    double order = args[1].real, size = fabs(order);
    if (size != 1 && size != 2 && !isinf(size))
        return cti_fail_null(CT_ERROR_VALUE, "ord=%g is no norm of a matrix", order);
    cti_layout result = {0};
    ct_tensor *matrices = matrices_of(args[0].tensor, args + 2, &result);
    /* The extreme among the singular values, the sums of the columns, or those of the rows. */
    ct_tensor *candidates = size == 2
                                ? ct_svdvals(matrices)
                                : ct_norm(matrices, 1, &(int64_t){size == 1 ? -2 : -1}, 1, false);
    if (!candidates)
        return NULL;
    const int64_t last = -1;
    if (order > 0 && ct_size(candidates, last) == 0)
        return laid_out(ct_sum(candidates, &last, 1, false), &result);
    return laid_out((order > 0 ? ct_amax : ct_amin)(candidates, &last, 1, false), &result);
}

static cti_op op_matrix_norm = {
    .name = "matrix_norm",
    .signature = "Tensor input, float ord, " OVER_TWO_DIMS,
    .doc = "The norm of order 1, 2 or inf of the matrices in `dim`. A negative order takes the "
           "least where the positive one takes the greatest.",
    .decompose = matrix_norm,
};

ct_tensor *ct_matrix_norm(ct_tensor *a, double order) {
    const int64_t dims[] = {-2, -1};
    return CTI_CALL(op_matrix_norm, CTI_TENSOR(a), CTI_FLOAT(order), CTI_INTS(dims, 2),
                    CTI_INT(false), CTI_ABSENT);
}

static ct_tensor *nuclear_norm(const cti_arg *args) {
    cti_layout result = {0};
    ct_tensor *values = ct_svdvals(matrices_of(args[0].tensor, args + 1, &result));
    return laid_out(ct_sum(values, &(int64_t){-1}, 1, false), &result);
}

static cti_op op_nuclear_norm = {
    .name = "nuclear_norm",
    .signature = "Tensor input, " OVER_TWO_DIMS,
    .doc = "The sum of the singular values of the matrices in `dim`.",
    .decompose = nuclear_norm,
};

ct_tensor *ct_nuclear_norm(ct_tensor *a) {
    const int64_t dims[] = {-2, -1};
    return CTI_CALL(op_nuclear_norm, CTI_TENSOR(a), CTI_INTS(dims, 2), CTI_INT(false), CTI_ABSENT);
}

cti_op *const cti_matrix_norm_ops[] = {&op_matrix_norm, &op_nuclear_norm, NULL};
