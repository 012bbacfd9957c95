/* Householder reflections, and the QR factorization. */
#include "backend/cpu/reflectors.h"

#include "backend/cpu/cpu.h"
#include "base/memory.h"
#include "base/numbers.h"
#include <math.h>

enum { PANEL = 32 }; /* reflections that are applied together, as matrix products */

double cti_make_reflector(double *x, int64_t count) {
    double squares = cti_dot(x + 1, x + 1, count - 1), scale = 1;
    if (!(squares > 0x1p-900 && squares < 0x1p900)) { /* some squares may not have fitted */
        double peak = cti_block_peak(cti_dense_block(x + 1, 1, count - 1));
        if (peak == 0)
            return 0;
        peak = fmax(peak, fabs(x[0]));
        scale = peak < 0x1p-400 ? 0x1p600 : peak > 0x1p400 ? 0x1p-600 : 1;
        cti_scale_block(cti_dense_block(x, 1, count), scale);
        squares = cti_dot(x + 1, x + 1, count - 1);
    }
    double first = x[0], image = -copysign(hypot(first, sqrt(squares)), first);
    cti_scale_block(cti_dense_block(x + 1, 1, count - 1), 1 / (first - image));
    x[0] = image / scale;
    return (image - first) / image;
}

void cti_reflect_rows(cti_block rows, const double *v, double scale) {
    for (int64_t i = 0; i < rows.rows && scale != 0; i++) {
        double *row = cti_entry(rows, i, 0);
        double share = scale * (row[0] + cti_dot(row + 1, v + 1, rows.columns - 1));
        row[0] -= share;
        cti_add_multiple(row + 1, -share, v + 1, rows.columns - 1);
    }
}

/* A row loses share[i] times each v[i]. Its products with them all are taken beforehand, and
 * corrected for the reflections that come earlier by the products of the v with each other. */
static ct_status reflect_together(cti_block rows, cti_block panel, const double *scales,
                                  bool last_first, double *scratch) {
    int64_t count = panel.rows;
    cti_block v = cti_dense_block(scratch, count, rows.columns);
    cti_block overlaps = cti_dense_block(v.data + count * v.columns, count, count);
    cti_block shares = cti_dense_block(overlaps.data + count * count, count, rows.rows);
    cti_copy_block(v, panel);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j <= i; j++)
            *cti_entry(v, i, j) = i == j;
    CTI_TRY(cti_multiply(overlaps, v, cti_turned(v)));
    CTI_TRY(cti_multiply(shares, v, cti_turned(rows)));
    for (int64_t step = 0; step < count; step++) {
        int64_t i = last_first ? count - 1 - step : step, first = last_first ? i + 1 : 0;
        for (int64_t j = first; j < first + step; j++)
            cti_add_multiple(cti_entry(shares, i, 0), -*cti_entry(overlaps, i, j),
                             cti_entry(shares, j, 0), rows.rows);
        cti_scale_block(cti_sub_block(shares, i, 0, 1, rows.rows), scales[i]);
    }
    return cti_subtract_product(rows, cti_turned(shares), v);
}

static ct_status reflect_by_panel(cti_block rows, cti_block panel, const double *scales,
                                  bool last_first) {
    if (rows.rows < PANEL) {
        for (int64_t step = 0; step < panel.rows; step++) {
            int64_t i = last_first ? panel.rows - 1 - step : step;
            cti_reflect_rows(cti_block_from(rows, 0, i), cti_entry(panel, i, i), scales[i]);
        }
        return CT_OK;
    }
    size_t bytes = (size_t)(panel.rows * (rows.columns + panel.rows + rows.rows)) * sizeof(double);
    double *scratch = cti_alloc(bytes);
    ct_status status =
        scratch ? reflect_together(rows, panel, scales, last_first, scratch) : CT_ERROR_MEMORY;
    cti_free(scratch, bytes);
    return status;
}

ct_status cti_reflected_axes(cti_block axes, cti_block reflectors, const double *scales) {
    cti_fill_block(axes, 1);
    for (int64_t end = reflectors.rows; end > 0; end -= PANEL) {
        int64_t first = cti_max(end - PANEL, 0);
        cti_block panel =
            cti_sub_block(reflectors, first, first, end - first, axes.columns - first);
        CTI_TRY(reflect_by_panel(cti_block_from(axes, first, first), panel, scales + first, true));
    }
    return CT_OK;
}

/* Leaves a lower triangle in `a`, and the reflections that made it above that. */
static ct_status triangulate_rows(cti_block a, double *scales) {
    int64_t steps = cti_min(a.rows, a.columns);
    for (int64_t first = 0; first < steps; first += PANEL) {
        int64_t count = cti_min(PANEL, steps - first);
        cti_block panel = cti_sub_block(a, first, first, count, a.columns - first);
        for (int64_t i = 0; i < count; i++) {
            double *v = cti_entry(panel, i, i);
            scales[first + i] = cti_make_reflector(v, panel.columns - i);
            cti_reflect_rows(cti_block_from(panel, i + 1, i), v, scales[first + i]);
        }
        CTI_TRY(reflect_by_panel(cti_block_from(a, first + count, first), panel, scales + first,
                                 false));
    }
    return CT_OK;
}

/* The transposes are worked on, so that each column is a run of memory. */
static ct_status qr_one(const cti_matrix_task *task) {
    cti_block q = task->outputs[0], r = task->outputs[1];
    int64_t m = task->input.rows, n = task->input.columns, steps = cti_min(m, n);
    double *scales = task->scratch;
    cti_block columns = cti_dense_block(scales + steps, n, m);
    cti_block axes = cti_dense_block(columns.data + n * m, q.columns, m);
    cti_copy_block(columns, cti_turned(task->input));
    CTI_TRY(triangulate_rows(columns, scales));
    for (int64_t i = 0; i < r.rows; i++)
        for (int64_t j = 0; j < n; j++)
            *cti_entry(r, i, j) = j < i ? 0 : *cti_entry(columns, j, i);
    CTI_TRY(cti_reflected_axes(axes, cti_sub_block(columns, 0, 0, steps, m), scales));
    cti_copy_block(q, cti_turned(axes));
    return CT_OK;
}

static ct_status qr(const cti_arg *args, ct_tensor *const *outputs) {
    int64_t m = cti_input_rows(args), n = cti_input_columns(args);
    int64_t axes = outputs[0]->layout.shape[outputs[0]->layout.rank - 1];
    cti_matrix_kernel kernel = {.run = qr_one, .outputs = 2, .scratch = m * (1 + n + axes)};
    return cti_for_each_matrix(kernel, args, outputs);
}

const cti_kernel cti_cpu_reflectors_kernels[] = {{"qr", NULL, qr}, {0}};
