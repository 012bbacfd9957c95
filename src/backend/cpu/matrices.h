/* What the kernels of linear algebra share. They all work in double, on one matrix at a time. */
#ifndef COTAN_BACKEND_CPU_MATRICES_H
#define COTAN_BACKEND_CPU_MATRICES_H

#include "backend/cpu/vectors.h"
#include "ir/arg.h"

/* A view, whose strides count elements. */
typedef struct cti_block {
    double *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} cti_block;

static inline cti_block cti_dense_block(double *data, int64_t rows, int64_t columns) {
    return (cti_block){data, rows, columns, columns, 1};
}

static inline double *cti_entry(cti_block a, int64_t row, int64_t column) {
    return a.data + row * a.row_stride + column * a.column_stride;
}

static inline cti_block cti_sub_block(cti_block a, int64_t row, int64_t column, int64_t rows,
                                      int64_t columns) {
    /* An empty part may start past the end of the memory. */
    double *first = rows > 0 && columns > 0 ? cti_entry(a, row, column) : a.data;
    return (cti_block){first, rows, columns, a.row_stride, a.column_stride};
}

static inline cti_block cti_block_from(cti_block a, int64_t row, int64_t column) {
    return cti_sub_block(a, row, column, a.rows - row, a.columns - column);
}

static inline cti_block cti_turned(cti_block a) {
    return (cti_block){a.data, a.columns, a.rows, a.column_stride, a.row_stride};
}

void cti_copy_block(cti_block to, cti_block from);
void cti_scale_block(cti_block a, double factor);
void cti_fill_block(cti_block a, double diagonal); /* and 0 elsewhere */
void cti_swap_rows(cti_block a, int64_t first, int64_t second);

/* The greatest magnitude, or NaN if there is one. */
double cti_block_peak(cti_block a);

/* c = a b, and c -= a b. The columns of c are adjacent. They fail only for want of memory. */
ct_status cti_multiply(cti_block c, cti_block a, cti_block b);
ct_status cti_subtract_product(cti_block c, cti_block a, cti_block b);

/* The operands of one matrix's work, all row-major. */
typedef struct cti_matrix_task {
    const cti_arg *args;
    cti_block input;                    /* a copy of argument 0, which may be overwritten */
    cti_block other;                    /* argument 1, if the kernel takes it: only to be read */
    cti_block outputs[CTI_MAX_OUTPUTS]; /* a vector is one row */
    double *scratch;
} cti_matrix_task;

typedef struct cti_matrix_kernel {
    /* It reports nothing, and gives CT_ERROR_LINALG for a matrix that it cannot take. */
    ct_status (*run)(const cti_matrix_task *task);
    const char *flaw; /* of such a matrix, such as "is singular" */
    bool takes_other;
    int outputs;
    int64_t scratch; /* in doubles */
} cti_matrix_kernel;

/* Runs the kernel on each matrix of a batch, whose shape all of the tensors share. */
ct_status cti_for_each_matrix(cti_matrix_kernel kernel, const cti_arg *args,
                              ct_tensor *const *outputs);

/* Of the matrices in argument 0. */
static inline int64_t cti_input_rows(const cti_arg *args) {
    return args[0].tensor->layout.shape[args[0].tensor->layout.rank - 2];
}

static inline int64_t cti_input_columns(const cti_arg *args) {
    return args[0].tensor->layout.shape[args[0].tensor->layout.rank - 1];
}

#endif
