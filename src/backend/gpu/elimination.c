/* Triangular systems, and the LU and Cholesky factorizations, in float64 as on the CPU. Each goes a
 * narrow panel at a time, and takes what that contributes from the rest of the matrix. The right
 * side of a system stands beside its matrix, so that factoring does the first half of solving. */
#include "backend/gpu/kernels/elimination.h"

#include "backend/gpu/elements.h"
#include "backend/placed.h"

extern const char cti_gpu_source_elimination[];

CTI_GPU_CODE(substitute, elimination);
CTI_GPU_CODE(subtract_product, elimination);
CTI_GPU_CODE(factor_corner, elimination);
CTI_GPU_CODE(factor_panel, elimination);
CTI_GPU_CODE(read_diagonal, elimination);
CTI_GPU_CODE(set_entries, elimination);
CTI_GPU_CODE(order_rows, elimination);

enum { WORK, PIVOTS, INFO, RESULTS };
enum { DETERMINANT = 2, SIGN, LOGARITHM, RESULT_COUNT };

typedef struct batch {
    elimination_parameters p;
    int64_t rows, columns,
        width; /* the work matrices are wider than the input, by what is beside */
    ct_tensor *work;
    const void *buffers[4];
} batch;

static matrix_part part_at(const batch *job, int64_t row, int64_t column) {
    return (matrix_part){row * job->width + column, job->width, 1};
}

static matrix_part moved(matrix_part part, int64_t rows, int64_t columns) {
    part.start += rows * part.down + columns * part.across;
    return part;
}

static matrix_part turned(matrix_part part) {
    return (matrix_part){part.start, part.across, part.down};
}

static ct_status copy_part(const batch *job, matrix_part part, ct_tensor *tensor, bool is_output) {
    cti_layout layout = tensor->layout;
    layout.dtype = CT_FLOAT64;
    layout.offset = part.start;
    layout.strides[layout.rank - 2] = part.down;
    layout.strides[layout.rank - 1] = part.across;
    for (int64_t axis = layout.rank - 3, stride = job->p.entries; axis >= 0; axis--) {
        layout.strides[axis] = stride;
        stride *= layout.shape[axis];
    }
    ct_tensor view;
    cti_borrow_view(&view, job->work, &layout);
    return is_output ? cti_placed_copy(tensor, &view) : cti_placed_copy(&view, tensor);
}

static ct_status copy_result(const batch *job, int number, ct_tensor *output) {
    cti_layout layout = output->layout;
    layout.dtype = CT_FLOAT64;
    layout.offset = job->p.matrices * (job->p.entries + number);
    ct_tensor view;
    cti_borrow_view(&view, job->work, &layout);
    return cti_placed_copy(output, &view);
}

/* `pivots` and `info` are outputs, or NULL. */
static ct_status start(batch *job, cti_gpu_held *held, const ct_tensor *input, int64_t beside,
                       const ct_tensor *pivots, const ct_tensor *info) {
    int rank = input->layout.rank;
    *job = (batch){.rows = input->layout.shape[rank - 2], .columns = input->layout.shape[rank - 1]};
    job->width = job->columns + beside;
    job->p = (elimination_parameters){.matrices = cti_product(input->layout.shape, rank - 2),
                                      .entries = job->rows * job->width,
                                      .steps = cti_min(job->rows, job->columns),
                                      .is_batch = rank > 2};
    int64_t shape[] = {job->p.matrices, job->p.entries + RESULT_COUNT + job->p.steps + 1};
    job->work = cti_gpu_empty(CT_FLOAT64, 2, shape);
    const char *data = cti_gpu_hold(held, job->work);
    CTI_TRY(held->status);
    const char *results = data + 8 * job->p.matrices * job->p.entries;
    const char *spare = results + 8 * job->p.matrices * RESULT_COUNT;
    job->buffers[WORK] = data;
    job->buffers[RESULTS] = results;
    job->buffers[INFO] = info ? cti_data(info) : spare;
    job->buffers[PIVOTS] = pivots ? cti_gpu_data_or_null(pivots) : spare + 4 * job->p.matrices;
    return CT_OK;
}

/* On a target of that many rows and columns, with a thread for each of its entries. */
static ct_status launch(batch *job, const cti_gpu_code *code, int64_t rows, int64_t columns) {
    job->p.rows = cti_divisor_of(rows);
    job->p.columns = cti_divisor_of(columns);
    return rows == 0 || columns == 0
               ? CT_OK
               : CTI_GPU_LAUNCH(cti_gpu_find_plain(code),
                                cti_gpu_groups(job->p.matrices * rows * columns), job->buffers,
                                &job->p);
}

/* Solves for the panel's rows of `side`, by the corner of `triangle`, and updates those below. */
static ct_status eliminate(batch *job, matrix_part triangle, matrix_part side, matrix_part factors,
                           int64_t rows_below, int64_t columns) {
    job->p.left = triangle;
    job->p.target = job->p.right = side;
    CTI_TRY(launch(job, &substitute_code, 1, columns));
    job->p.left = factors;
    job->p.target = moved(side, job->p.depth, 0);
    return launch(job, &subtract_product_code, rows_below, columns);
}

/* An upper triangle is a lower one that is read from its far corner. */
static ct_status solve_beside(batch *job, int64_t columns, bool upper, bool unit_diagonal) {
    int64_t size = job->rows;
    matrix_part triangle = part_at(job, 0, 0), side = part_at(job, 0, size);
    if (upper) {
        triangle = (matrix_part){part_at(job, size - 1, size - 1).start, -job->width, -1};
        side = (matrix_part){part_at(job, size - 1, size).start, -job->width, 1};
    }
    job->p.option = unit_diagonal;
    for (int64_t first = 0; first < size; first += PANEL) {
        int64_t end = cti_min(first + PANEL, size);
        job->p.depth = end - first;
        CTI_TRY(eliminate(job, moved(triangle, first, first), moved(side, first, 0),
                          moved(triangle, end, first), size - end, columns));
    }
    return CT_OK;
}

/* Factors the input, which is in place, and changes the `beside` columns along with it. */
static ct_status factor_lu(batch *job, int64_t beside, bool is_checked, bool nudges) {
    enum { ROWS_EACH = 4, MOST_LANE_BITS = 8 };
    elimination_parameters *p = &job->p;
    int64_t columns = job->columns + beside;
    while (p->lane_bits < MOST_LANE_BITS && ROWS_EACH << p->lane_bits < job->rows)
        p->lane_bits++;
    for (p->first = 0; p->first < p->steps; p->first += PANEL) {
        int64_t first = p->first, end = cti_min(first + PANEL, p->steps);
        p->depth = end - first;
        p->target = part_at(job, 0, 0);
        p->rows = cti_divisor_of(job->rows);
        p->columns = cti_divisor_of(columns);
        CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find_plain(&factor_panel_code),
                               cti_ceil_div(p->matrices << p->lane_bits, CTI_GPU_THREADS),
                               job->buffers, p));
        p->option = true;
        CTI_TRY(eliminate(job, part_at(job, first, first), part_at(job, first, end),
                          part_at(job, end, first), job->rows - end, columns - end));
    }
    p->target = part_at(job, 0, 0);
    p->left = part_at(job, 0, columns);
    p->option = nudges;
    p->is_checked = is_checked;
    CTI_TRY(launch(job, &read_diagonal_code, 1, 1));
    return is_checked ? cti_gpu_check_fault() : CT_OK;
}

/* Replaces the upper triangle by the u with u' u = a. Even an empty matrix gets its `info`. */
static ct_status factor_cholesky(batch *job) {
    for (int64_t first = 0, size = job->rows; first == 0 || first < size; first += PANEL) {
        int64_t end = cti_min(first + PANEL, size);
        job->p.first = first;
        job->p.depth = end - first;
        job->p.target = part_at(job, 0, 0);
        CTI_TRY(launch(job, &factor_corner_code, 1, 1));
        matrix_part side = part_at(job, first, end);
        CTI_TRY(eliminate(job, turned(part_at(job, first, first)), side, turned(side), size - end,
                          size - end));
    }
    return CT_OK;
}

static ct_status set_entries(batch *job, matrix_part part, int how) {
    job->p.target = part;
    job->p.option = how;
    return launch(job, &set_entries_code, job->rows, job->rows);
}

/* ---- The ops ---- */

static int64_t columns_of(const ct_tensor *matrices) {
    return matrices->layout.shape[matrices->layout.rank - 1];
}

static ct_status start_system(batch *job, cti_gpu_held *held, const cti_arg *args,
                              const ct_tensor *info) {
    CTI_TRY(start(job, held, args[0].tensor, columns_of(args[1].tensor), NULL, info));
    CTI_TRY(copy_part(job, part_at(job, 0, 0), args[0].tensor, false));
    return copy_part(job, part_at(job, 0, job->rows), args[1].tensor, false);
}

static ct_status solve_triangle(const cti_arg *args, ct_tensor *const *outputs) {
    batch job;
    CTI_GPU_HOLD(held);
    CTI_TRY(start_system(&job, &held, args, NULL));
    CTI_TRY(solve_beside(&job, columns_of(outputs[0]), args[2].integer, args[3].integer));
    return copy_part(&job, part_at(&job, 0, job.rows), outputs[0], true);
}

static ct_status solve_square(const cti_arg *args, ct_tensor *const *outputs) {
    batch job;
    CTI_GPU_HOLD(held);
    CTI_TRY(start_system(&job, &held, args, outputs[1]));
    CTI_TRY(factor_lu(&job, columns_of(outputs[0]), args[2].integer, false));
    CTI_TRY(solve_beside(&job, columns_of(outputs[0]), true, false));
    return copy_part(&job, part_at(&job, 0, job.rows), outputs[0], true);
}

static ct_status lu_factor_ex(const cti_arg *args, ct_tensor *const *outputs) {
    batch job;
    CTI_GPU_HOLD(held);
    CTI_TRY(start(&job, &held, args[0].tensor, 0, outputs[1], outputs[2]));
    CTI_TRY(copy_part(&job, part_at(&job, 0, 0), args[0].tensor, false));
    CTI_TRY(factor_lu(&job, 0, args[1].integer, false));
    return copy_part(&job, part_at(&job, 0, 0), outputs[0], true);
}

static ct_status determinants(ct_tensor *input, int first, int count, ct_tensor *const *outputs) {
    batch job;
    CTI_GPU_HOLD(held);
    CTI_TRY(start(&job, &held, input, 0, NULL, NULL));
    CTI_TRY(copy_part(&job, part_at(&job, 0, 0), input, false));
    CTI_TRY(factor_lu(&job, 0, false, false));
    for (int i = 0; i < count; i++)
        CTI_TRY(copy_result(&job, first + i, outputs[i]));
    return CT_OK;
}

static ct_status det(const cti_arg *args, ct_tensor *const *outputs) {
    return determinants(args[0].tensor, DETERMINANT, 1, outputs);
}

static ct_status slogdet(const cti_arg *args, ct_tensor *const *outputs) {
    return determinants(args[0].tensor, SIGN, 2, outputs);
}

/* The determinant times the transposed inverse. A second copy of the input scales the nudge. */
static ct_status cofactors(const cti_arg *args, ct_tensor *const *outputs) {
    batch job;
    int64_t size = columns_of(args[0].tensor);
    CTI_GPU_HOLD(held);
    CTI_TRY(start(&job, &held, args[0].tensor, 2 * size, NULL, NULL));
    matrix_part inverse = part_at(&job, 0, size);
    CTI_TRY(copy_part(&job, part_at(&job, 0, 0), args[0].tensor, false));
    CTI_TRY(copy_part(&job, part_at(&job, 0, 2 * size), args[0].tensor, false));
    CTI_TRY(set_entries(&job, inverse, SET_IDENTITY));
    CTI_TRY(factor_lu(&job, size, false, true));
    CTI_TRY(solve_beside(&job, size, true, false));
    CTI_TRY(set_entries(&job, inverse, TIMES_DETERMINANT));
    return copy_part(&job, turned(inverse), outputs[0], true);
}

static ct_status cholesky_ex(const cti_arg *args, ct_tensor *const *outputs) {
    batch job;
    CTI_GPU_HOLD(held);
    CTI_TRY(start(&job, &held, args[0].tensor, 0, NULL, outputs[1]));
    matrix_part whole = part_at(&job, 0, 0), given = args[1].integer ? whole : turned(whole);
    CTI_TRY(copy_part(&job, given, args[0].tensor, false));
    job.p.is_checked = args[2].integer != 0;
    ct_status status = factor_cholesky(&job);
    CTI_TRY(job.p.is_checked ? cti_gpu_check_fault() : CT_OK);
    CTI_TRY(status);
    CTI_TRY(set_entries(&job, whole, CLEAR_BELOW));
    return copy_part(&job, given, outputs[0], true);
}

static ct_status pivot_order(const cti_arg *args, ct_tensor *const *outputs) {
    elimination_parameters p = {.matrices = outputs[0]->numel / args[1].integer,
                                .entries = args[1].integer,
                                .steps = columns_of(args[0].tensor),
                                .is_batch = args[0].tensor->layout.rank > 2};
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold(&held, cti_packed(args[0].tensor, CT_INT64)),
                             cti_data(outputs[0])};
    CTI_TRY(held.status);
    CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find_plain(&order_rows_code), cti_gpu_groups(p.matrices),
                           buffers, &p));
    return cti_gpu_check_fault();
}

const cti_kernel cti_gpu_elimination_kernels[] = {
    {"solve_triangle", cti_gpu_has_float64, solve_triangle},
    {"solve_square", cti_gpu_has_float64, solve_square},
    {"lu_factor_ex", cti_gpu_has_float64, lu_factor_ex},
    {"pivot_order", cti_gpu_has_float64, pivot_order},
    {"det", cti_gpu_has_float64, det},
    {"slogdet", cti_gpu_has_float64, slogdet},
    {"cofactors", cti_gpu_has_float64, cofactors},
    {"cholesky_ex", cti_gpu_has_float64, cholesky_ex},
    {0},
};
