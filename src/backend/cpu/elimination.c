/* Triangular systems, and the LU and Cholesky factorizations. Each halves its matrix until that is
 * small, which leaves most of the work to matrix products. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/matrices.h"
#include "base/numbers.h"
#include <float.h>
#include <math.h>

enum { SMALL = 16 };

typedef enum triangle { LOWER = 0, UPPER = 1, UNIT_DIAGONAL = 2 } triangle;

static void substitute(cti_block t, cti_block b, triangle kind) {
    for (int64_t step = 0; step < t.rows; step++) {
        int64_t i = kind & UPPER ? t.rows - 1 - step : step, first = kind & UPPER ? i + 1 : 0;
        double *row = cti_entry(b, i, 0), pivot = *cti_entry(t, i, i);
        for (int64_t j = first; j < first + step; j++)
            cti_add_multiple(row, -*cti_entry(t, i, j), cti_entry(b, j, 0), b.columns);
        for (int64_t column = 0; column < b.columns && !(kind & UNIT_DIAGONAL); column++)
            row[column] /= pivot;
    }
}

/* Replaces b, whose columns are adjacent, by the x with t x = b. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as log2(rows), as are the others here */
static ct_status solve_triangle(cti_block t, cti_block b, triangle kind) {
    if (b.columns == 0)
        return CT_OK;
    if (t.rows <= SMALL) {
        substitute(t, b, kind);
        return CT_OK;
    }
    int64_t size = t.rows / 2, later_size = t.rows - size;
    int64_t start = kind & UPPER ? later_size : 0, later = kind & UPPER ? 0 : size;
    cti_block known = cti_sub_block(b, start, 0, size, b.columns);
    cti_block rest = cti_sub_block(b, later, 0, later_size, b.columns);
    CTI_TRY(solve_triangle(cti_sub_block(t, start, start, size, size), known, kind));
    CTI_TRY(cti_subtract_product(rest, cti_sub_block(t, later, start, later_size, size), known));
    return solve_triangle(cti_sub_block(t, later, later, later_size, later_size), rest, kind);
}

static ct_status solve_triangular_one(const cti_matrix_task *task) {
    cti_copy_block(task->outputs[0], task->other);
    return solve_triangle(task->input, task->outputs[0],
                          (task->args[2].integer ? UPPER : LOWER) |
                              (task->args[3].integer ? UNIT_DIAGONAL : 0));
}

static ct_status solve_triangle_kernel(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {.run = solve_triangular_one, .takes_other = true, .outputs = 1};
    return cti_for_each_matrix(kernel, args, outputs);
}

/* ---- LU. Pivots are as in LAPACK: step i swapped row i with the one that is pivots[i], from 1. */

static void eliminate(cti_block a, int64_t first, int64_t count, double *pivots) {
    for (int64_t i = first; i < first + count; i++) {
        int64_t best = i;
        for (int64_t row = i + 1; row < a.rows; row++)
            best = fabs(*cti_entry(a, row, i)) > fabs(*cti_entry(a, best, i)) ? row : best;
        pivots[i] = (double)(best + 1);
        cti_swap_rows(a, i, best);
        const double *pivot = cti_entry(a, i, i);
        for (int64_t row = i + 1; row < a.rows && *pivot != 0; row++) {
            double *below = cti_entry(a, row, i);
            *below /= *pivot;
            cti_add_multiple(below + 1, -*below, pivot + 1, first + count - i - 1);
        }
    }
}

/* Takes what the `count` factored columns from `first` contribute from the next `later` ones. */
static ct_status update_columns(cti_block a, int64_t first, int64_t count, int64_t later) {
    int64_t next = first + count;
    cti_block upper = cti_sub_block(a, first, next, count, later);
    CTI_TRY(solve_triangle(cti_sub_block(a, first, first, count, count), upper, UNIT_DIAGONAL));
    return cti_subtract_product(cti_sub_block(a, next, next, a.rows - next, later),
                                cti_sub_block(a, next, first, a.rows - next, count), upper);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static ct_status factor_columns(cti_block a, int64_t first, int64_t count, double *pivots) {
    if (count <= SMALL) {
        eliminate(a, first, count, pivots);
        return CT_OK;
    }
    int64_t half = count / 2;
    CTI_TRY(factor_columns(a, first, half, pivots));
    CTI_TRY(update_columns(a, first, half, count - half));
    return factor_columns(a, first + half, count - half, pivots);
}

static ct_status factor_lu(cti_block a, double *pivots) {
    int64_t steps = cti_min(a.rows, a.columns);
    CTI_TRY(factor_columns(a, 0, steps, pivots));
    return steps < a.columns ? update_columns(a, 0, steps, a.columns - steps) : CT_OK;
}

static ct_status solve_with_lu(cti_block lu, const double *pivots, cti_block b) {
    for (int64_t i = 0; i < lu.rows; i++)
        cti_swap_rows(b, i, (int64_t)pivots[i] - 1);
    CTI_TRY(solve_triangle(lu, b, UNIT_DIAGONAL));
    return solve_triangle(lu, b, UPPER);
}

/* Stores the place of the first pivot that is 0, from 1, or else 0. */
static ct_status note_singularity(cti_block lu, double *info, bool is_error) {
    *info = 0;
    for (int64_t i = cti_min(lu.rows, lu.columns); i > 0; i--)
        *info = *cti_entry(lu, i - 1, i - 1) == 0 ? (double)i : *info;
    return *info != 0 && is_error ? CT_ERROR_LINALG : CT_OK;
}

static ct_status lu_factor_one(const cti_matrix_task *task) {
    cti_copy_block(task->outputs[0], task->input);
    CTI_TRY(factor_lu(task->outputs[0], task->outputs[1].data));
    return note_singularity(task->outputs[0], task->outputs[2].data, task->args[1].integer);
}

static ct_status lu_factor_ex(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {.run = lu_factor_one, .flaw = "is singular", .outputs = 3};
    return cti_for_each_matrix(kernel, args, outputs);
}

static ct_status pivot_order_one(const cti_matrix_task *task) {
    cti_block order = cti_turned(task->outputs[0]);
    for (int64_t i = 0; i < order.rows; i++)
        order.data[i] = (double)i;
    for (int64_t i = 0; i < task->input.columns; i++) {
        if (task->input.data[i] < 1 || task->input.data[i] > (double)order.rows)
            return CT_ERROR_LINALG;
        cti_swap_rows(order, i, (int64_t)task->input.data[i] - 1);
    }
    return CT_OK;
}

static ct_status pivot_order(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {
        .run = pivot_order_one, .flaw = "has a pivot that names no row", .outputs = 1};
    return cti_for_each_matrix(kernel, args, outputs);
}

static ct_status solve_one(const cti_matrix_task *task) {
    CTI_TRY(factor_lu(task->input, task->scratch));
    CTI_TRY(note_singularity(task->input, task->outputs[1].data, task->args[2].integer));
    cti_copy_block(task->outputs[0], task->other);
    return solve_with_lu(task->input, task->scratch, task->outputs[0]);
}

static ct_status solve_square(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {.run = solve_one,
                                .flaw = "is singular",
                                .takes_other = true,
                                .outputs = 2,
                                .scratch = cti_input_rows(args)};
    return cti_for_each_matrix(kernel, args, outputs);
}

/* ---- Determinants ---- */

/* The determinant is this times 2 ** *exponent, so that no partial product overflows. */
static double pivot_product(cti_block lu, const double *pivots, int *exponent) {
    double fraction = 1;
    *exponent = 0;
    for (int64_t i = 0; i < lu.rows; i++) {
        int shift = 0;
        fraction *= pivots[i] == (double)(i + 1) ? *cti_entry(lu, i, i) : -*cti_entry(lu, i, i);
        fraction = isfinite(fraction) ? frexp(fraction, &shift) : fraction;
        *exponent += shift;
    }
    return fraction;
}

static ct_status det_one(const cti_matrix_task *task) {
    CTI_TRY(factor_lu(task->input, task->scratch));
    int exponent;
    double fraction = pivot_product(task->input, task->scratch, &exponent);
    *task->outputs[0].data = ldexp(fraction, exponent);
    return CT_OK;
}

static ct_status slogdet_one(const cti_matrix_task *task) {
    CTI_TRY(factor_lu(task->input, task->scratch));
    int exponent;
    double fraction = pivot_product(task->input, task->scratch, &exponent);
    *task->outputs[0].data = (fraction > 0) - (fraction < 0);
    *task->outputs[1].data = log(fabs(2 * fraction)) + (exponent - 1) * M_LN2;
    return CT_OK;
}

/* The determinant times the transposed inverse. That product is continuous where a pivot is 0, so
 * such a pivot is moved by far less than the rounding of the others. */
static ct_status cofactors_one(const cti_matrix_task *task) {
    cti_block lu = task->input;
    cti_block inverse = cti_dense_block(task->scratch + lu.rows, lu.rows, lu.rows);
    double nudge = fmax(cti_block_peak(lu) * DBL_EPSILON / 1024, sqrt(DBL_MIN));
    CTI_TRY(factor_lu(lu, task->scratch));
    for (int64_t i = 0; i < lu.rows; i++)
        *cti_entry(lu, i, i) += *cti_entry(lu, i, i) == 0 ? nudge : 0;
    cti_fill_block(inverse, 1);
    CTI_TRY(solve_with_lu(lu, task->scratch, inverse));
    int exponent;
    double fraction = pivot_product(lu, task->scratch, &exponent);
    for (int64_t i = 0; i < lu.rows * lu.rows; i++)
        inverse.data[i] = ldexp(inverse.data[i] * fraction, exponent);
    cti_copy_block(task->outputs[0], cti_turned(inverse));
    return CT_OK;
}

static ct_status det(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {.run = det_one, .outputs = 1, .scratch = cti_input_rows(args)};
    return cti_for_each_matrix(kernel, args, outputs);
}

static ct_status slogdet(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {.run = slogdet_one, .outputs = 2, .scratch = cti_input_rows(args)};
    return cti_for_each_matrix(kernel, args, outputs);
}

static ct_status cofactors(const cti_arg *args, ct_tensor *const *outputs) {
    int64_t n = cti_input_rows(args);
    cti_matrix_kernel kernel = {.run = cofactors_one, .outputs = 1, .scratch = n * (n + 1)};
    return cti_for_each_matrix(kernel, args, outputs);
}

/* ---- Cholesky ---- */

/* Replaces the upper triangle of the `count` rows and columns from `first` by the u with u' u = a.
 * It stops at the first leading minor that is not positive, whose order goes to `info`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static ct_status factor_cholesky(cti_block a, int64_t first, int64_t count, double *info) {
    int64_t half = count / 2, next = first + half, end = first + count;
    if (count > SMALL) {
        cti_block beside = cti_sub_block(a, first, next, half, count - half);
        CTI_TRY(factor_cholesky(a, first, half, info));
        CTI_TRY(
            solve_triangle(cti_turned(cti_sub_block(a, first, first, half, half)), beside, LOWER));
        CTI_TRY(cti_subtract_product(cti_sub_block(a, next, next, count - half, count - half),
                                     cti_turned(beside), beside));
        return factor_cholesky(a, next, count - half, info);
    }
    for (int64_t i = first; i < end; i++) {
        double *row = cti_entry(a, i, 0);
        if (!(row[i] > 0)) {
            *info = (double)(i + 1);
            return CT_ERROR_LINALG;
        }
        row[i] = sqrt(row[i]);
        for (int64_t j = i + 1; j < end; j++)
            row[j] /= row[i];
        for (int64_t j = i + 1; j < end; j++)
            cti_add_multiple(cti_entry(a, j, j), -row[j], row + j, end - j);
    }
    return CT_OK;
}

static ct_status cholesky_one(const cti_matrix_task *task) {
    bool upper = task->args[1].integer, is_checked = task->args[2].integer;
    cti_block factor =
        upper ? task->input : cti_dense_block(task->scratch, task->input.rows, task->input.rows);
    if (!upper)
        cti_copy_block(factor, cti_turned(task->input));
    *task->outputs[1].data = 0;
    ct_status status = factor_cholesky(factor, 0, factor.rows, task->outputs[1].data);
    for (int64_t i = 0; i < factor.rows; i++)
        for (int64_t j = 0; j < i; j++)
            factor.data[i * factor.rows + j] = 0;
    cti_copy_block(task->outputs[0], upper ? factor : cti_turned(factor));
    return status == CT_ERROR_LINALG && !is_checked ? CT_OK : status;
}

static ct_status cholesky_ex(const cti_arg *args, ct_tensor *const *outputs) {
    cti_matrix_kernel kernel = {.run = cholesky_one,
                                .flaw = "is not positive-definite",
                                .outputs = 2,
                                .scratch = cti_input_rows(args) * cti_input_rows(args)};
    return cti_for_each_matrix(kernel, args, outputs);
}

const cti_kernel cti_cpu_elimination_kernels[] = {
    {"solve_triangle", NULL, solve_triangle_kernel},
    {"lu_factor_ex", NULL, lu_factor_ex},
    {"pivot_order", NULL, pivot_order},
    {"solve_square", NULL, solve_square},
    {"det", NULL, det},
    {"slogdet", NULL, slogdet},
    {"cofactors", NULL, cofactors},
    {"cholesky_ex", NULL, cholesky_ex},
    {0},
};
