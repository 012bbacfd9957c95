/* Putting one tensor into a region of another: diagonals, slices and triangles. */
#include "ops/family.h"

enum {
    BOTH = CTI_FUNCTION | CTI_METHOD,
    FACTORY = CTI_FUNCTION | CTI_FACTORY | CTI_NO_GRADIENT,
};

static ct_tensor *diag_embed(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int64_t offset = args[1].integer, shape[CT_MAX_RANK + 1];
    int rank = x->layout.rank + 1, row, column;
    if (rank == 1)
        return cti_fail_null(CT_ERROR_INDEX, "the tensor has no dimensions");
    if (cti_wrap_axis(args[2].integer, rank, &row) != CT_OK ||
        cti_wrap_axis(args[3].integer, rank, &column) != CT_OK)
        return NULL;
    if (offset < -INT32_MAX || offset > INT32_MAX)
        return cti_fail_null(CT_ERROR_SHAPE, "the offset %" PRId64 " is too large", offset);
    int64_t side = ct_size(x, -1) + cti_max(offset, -offset);
    for (int axis = 0, next = 0; axis < rank; axis++)
        shape[axis] = axis == row || axis == column ? side : x->layout.shape[next++];
    ct_tensor *result = ct_zeros(x->layout.dtype, rank, shape);
    return ct_copy_(ct_diagonal(result, offset, row, column), x) == CT_OK ? result : NULL;
}

static cti_op op_diag_embed = {
    .name = "diag_embed",
    .signature = "Tensor input, int offset=0, int dim1=-2, int dim2=-1",
    .doc = "Matrices of zeros in `dim1` and `dim2`, with the input's last dimension as a diagonal.",
    .flags = BOTH,
    .decompose = diag_embed,
};

ct_tensor *ct_diag_embed(ct_tensor *x, int64_t offset, int64_t dim1, int64_t dim2) {
    return CTI_CALL(op_diag_embed, CTI_TENSOR(x), CTI_INT(offset), CTI_INT(dim1), CTI_INT(dim2));
}

static ct_tensor *diag(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (x->layout.rank == 1)
        return ct_diag_embed(x, args[1].integer, 0, 1);
    if (x->layout.rank == 2)
        return ct_clone(ct_diagonal(x, args[1].integer, 0, 1));
    return cti_fail_null(CT_ERROR_SHAPE, "the input must be a vector or a matrix, but it is %s",
                         CTI_SHAPE(x));
}

static cti_op op_diag = {
    .name = "diag",
    .signature = "Tensor input, int diagonal=0",
    .doc = "A matrix of zeros with a vector as a diagonal, or a copy of a matrix's diagonal.",
    .flags = BOTH,
    .decompose = diag,
};

ct_tensor *ct_diag(ct_tensor *x, int64_t diagonal) {
    return CTI_CALL(op_diag, CTI_TENSOR(x), CTI_INT(diagonal));
}

static ct_tensor *diagflat(const cti_arg *args) {
    return ct_diag(ct_flatten(args[0].tensor, 0, -1), args[1].integer);
}

static cti_op op_diagflat = {
    .name = "diagflat",
    .signature = "Tensor input, int offset=0",
    .doc = "A matrix of zeros with all of the input's elements as a diagonal.",
    .flags = BOTH,
    .decompose = diagflat,
};

/* The dense copy that a view's elements are then written into. */
static ct_tensor *row_major_copy(ct_tensor *x) {
    return x->contiguous ? ct_clone(x) : ct_contiguous(x);
}

static ct_status fill_diagonal_of(ct_tensor *x, const cti_arg *args) {
    const cti_layout *layout = &args[0].tensor->layout;
    bool fits = layout->rank >= 2;
    for (int axis = 1; axis < layout->rank && layout->rank > 2; axis++)
        fits &= layout->shape[axis] == layout->shape[0];
    if (!fits)
        return cti_fail(CT_ERROR_SHAPE,
                        "the input must be a matrix or have equal sizes, but it is %s",
                        CTI_SHAPE(args[0].tensor));
    CTI_TRY(cti_require_shape("fill_value", args[1].tensor, 0, NULL));
    ct_tensor *line = x;
    while (line && line->layout.rank > 1)
        line = ct_diagonal(line, 0, 0, 1);
    CTI_TRY(ct_copy_(line, args[1].tensor));
    /* A tall matrix gets the diagonal again after each row that it skips. */
    int64_t period = layout->shape[1] + 1;
    for (int64_t row = period; args[2].integer && period > 1 && row < layout->shape[0];
         row += period)
        CTI_TRY(ct_copy_(ct_diagonal(x, -row, 0, 1), args[1].tensor));
    return CT_OK;
}

static ct_tensor *fill_diagonal(const cti_arg *args) {
    ct_tensor *result = row_major_copy(args[0].tensor);
    return fill_diagonal_of(result, args) == CT_OK ? result : NULL;
}

static ct_status fill_diagonal_in_place(const cti_arg *args) {
    return fill_diagonal_of(args[0].tensor, args);
}

static cti_op op_fill_diagonal = {
    .name = "fill_diagonal",
    .signature = "Tensor input, Operand fill_value, bool wrap=False",
    .doc = "The input, with `fill_value` wherever all of the positions are equal.",
    .flags = CTI_IN_PLACE,
    .decompose = fill_diagonal,
    .decompose_in_place = fill_diagonal_in_place,
};

ct_status ct_fill_diagonal_(ct_tensor *x, ct_tensor *value) {
    return CTI_CALL_IN_PLACE(op_fill_diagonal, CTI_TENSOR(x), CTI_TENSOR(value), CTI_INT(false));
}

/* `region` is a view of `result`. */
static ct_tensor *with_region(ct_tensor *result, ct_tensor *region, ct_tensor *source) {
    if (!region || cti_require_shape("src", source, CTI_SHAPE_OF(region)) != CT_OK)
        return NULL;
    return ct_copy_(region, source) == CT_OK ? result : NULL;
}

static ct_tensor *slice_scatter(const cti_arg *args) {
    ct_tensor *result = row_major_copy(args[0].tensor);
    int64_t end = cti_present(&args[4]) ? args[4].integer : INT64_MAX;
    return with_region(result,
                       ct_slice(result, args[2].integer, args[3].integer, end, args[5].integer),
                       args[1].tensor);
}

static cti_op op_slice_scatter = {
    .name = "slice_scatter",
    .signature = "Tensor input, Tensor src, int dim=0, int? start=None, int? end=None, int step=1",
    .doc = "The input, with `src` at start:end:step along `dim`.",
    .flags = BOTH,
    .decompose = slice_scatter,
};

ct_tensor *ct_slice_scatter(ct_tensor *x, ct_tensor *source, int64_t dim, int64_t start,
                            int64_t stop, int64_t step) {
    return CTI_CALL(op_slice_scatter, CTI_TENSOR(x), CTI_TENSOR(source), CTI_INT(dim),
                    CTI_INT(start), CTI_INT(stop), CTI_INT(step));
}

static ct_tensor *select_scatter(const cti_arg *args) {
    ct_tensor *result = row_major_copy(args[0].tensor);
    return with_region(result, ct_select(result, args[2].integer, args[3].integer), args[1].tensor);
}

static cti_op op_select_scatter = {
    .name = "select_scatter",
    .signature = "Tensor input, Tensor src, int dim, int index",
    .doc = "The input, with `src` at one position along `dim`.",
    .flags = BOTH,
    .decompose = select_scatter,
};

static ct_tensor *diagonal_scatter(const cti_arg *args) {
    ct_tensor *result = row_major_copy(args[0].tensor);
    return with_region(result,
                       ct_diagonal(result, args[2].integer, args[3].integer, args[4].integer),
                       args[1].tensor);
}

static cti_op op_diagonal_scatter = {
    .name = "diagonal_scatter",
    .signature = "Tensor input, Tensor src, int offset=0, int dim1=0, int dim2=1",
    .doc = "The input, with `src` as a diagonal of two dimensions.",
    .flags = BOTH,
    .decompose = diagonal_scatter,
};

/* The columns of a row that lie in the triangle, from `*first`. */
static int64_t triangle_row(const cti_arg *args, bool is_upper, int64_t row, int64_t *first) {
    int64_t columns = args[1].integer;
    int64_t offset = cti_max(cti_min(args[2].integer, columns), -args[0].integer);
    int64_t edge = cti_max(cti_min(row + offset + !is_upper, columns), 0);
    *first = is_upper ? edge : 0;
    return is_upper ? columns - edge : edge;
}

/* They depend on no tensor, so they are written out here, and a graph keeps them as a constant. */
static ct_tensor *triangle_indices(const cti_arg *args, bool is_upper) {
    int64_t rows = args[0].integer, count = 0, first;
    if (cti_min(rows, args[1].integer) < 0 || cti_max(rows, args[1].integer) > INT32_MAX)
        return cti_fail_null(CT_ERROR_SHAPE, "row and col must be from 0 to %d", INT32_MAX);
    /* Only the rows that the diagonal crosses differ. The others are whole or empty. */
    int64_t columns = args[1].integer, offset = cti_max(cti_min(args[2].integer, columns), -rows);
    int64_t top = cti_max(-offset, 0), bottom = cti_min(columns - offset, rows);
    int64_t start = is_upper ? 0 : top, end = columns == 0 ? 0 : is_upper ? bottom : rows;
    if (bottom > top)
        count = (triangle_row(args, is_upper, top, &first) +
                 triangle_row(args, is_upper, bottom - 1, &first)) *
                (bottom - top) / 2;
    count += columns * (is_upper ? top : rows - bottom);
    ct_tensor *indices = cti_scoped(cti_tensor_empty(CT_INT64, 2, (int64_t[]){2, count}));
    int64_t *next = indices ? cti_data(indices) : NULL;
    for (int64_t row = start; next && row < end; row++)
        for (int64_t left = triangle_row(args, is_upper, row, &first); left > 0; left--, next++) {
            next[0] = row;
            next[count] = first++;
        }
    return ct_clone(ct_to(indices, cti_dtype_or(&args[3], CT_INT64)));
}

static ct_tensor *tril_indices(const cti_arg *args) {
    return triangle_indices(args, false);
}

static cti_op op_tril_indices = {
    .name = "tril_indices",
    .signature = "int row, int col, int offset=0, *, dtype? dtype=None",
    .doc = "The rows, and then the columns, of the elements that `tril` keeps.",
    .flags = FACTORY,
    .decompose = tril_indices,
};

ct_tensor *ct_tril_indices(int64_t rows, int64_t columns, int64_t diagonal) {
    return CTI_CALL(op_tril_indices, CTI_INT(rows), CTI_INT(columns), CTI_INT(diagonal),
                    CTI_ABSENT);
}

static ct_tensor *triu_indices(const cti_arg *args) {
    return triangle_indices(args, true);
}

static cti_op op_triu_indices = {
    .name = "triu_indices",
    .signature = "int row, int col, int offset=0, *, dtype? dtype=None",
    .doc = "The rows, and then the columns, of the elements that `triu` keeps.",
    .flags = FACTORY,
    .decompose = triu_indices,
};

ct_tensor *ct_triu_indices(int64_t rows, int64_t columns, int64_t diagonal) {
    return CTI_CALL(op_triu_indices, CTI_INT(rows), CTI_INT(columns), CTI_INT(diagonal),
                    CTI_ABSENT);
}

cti_op *const cti_embed_ops[] = {
    &op_diag_embed,       &op_diag,
    &op_diagflat,         &op_fill_diagonal,
    &op_slice_scatter,    &op_select_scatter,
    &op_diagonal_scatter, &op_tril_indices,
    &op_triu_indices,     NULL,
};
