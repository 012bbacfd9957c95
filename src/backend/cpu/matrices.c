#include "backend/cpu/matrices.h"

#include "backend/cpu/gemm.h"
#include "backend/cpu/primitives.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/memory.h"
#include <inttypes.h>
#include <math.h>

#define FOR_EACH_ENTRY(a)                                                                          \
    for (int64_t row = 0; row < (a).rows; row++)                                                   \
        for (int64_t column = 0; column < (a).columns; column++)

enum { MANY_ENTRIES = 256 }; /* from here, a call to vector code pays */

void cti_copy_block(cti_block to, cti_block from) {
    if (to.rows * to.columns >= MANY_ENTRIES) {
        const int64_t size = sizeof(double);
        cti_find_move()(
            &(cti_grid){(char *)to.data, to.row_stride * size, to.column_stride * size},
            &(cti_grid){(char *)from.data, from.row_stride * size, from.column_stride * size},
            to.rows, to.columns, sizeof(double));
        return;
    }
    FOR_EACH_ENTRY(to) {
        *cti_entry(to, row, column) = *cti_entry(from, row, column);
    }
}

void cti_scale_block(cti_block a, double factor) {
    FOR_EACH_ENTRY(a) {
        *cti_entry(a, row, column) *= factor;
    }
}

void cti_fill_block(cti_block a, double diagonal) {
    FOR_EACH_ENTRY(a) {
        *cti_entry(a, row, column) = row == column ? diagonal : 0;
    }
}

double cti_block_peak(cti_block a) {
    double peak = 0;
    FOR_EACH_ENTRY(a) {
        double magnitude = fabs(*cti_entry(a, row, column));
        peak = magnitude > peak || isnan(magnitude) ? magnitude : peak;
    }
    return peak;
}

void cti_swap_rows(cti_block a, int64_t first, int64_t second) {
    for (int64_t column = 0; column < a.columns && first != second; column++) {
        double kept = *cti_entry(a, first, column);
        *cti_entry(a, first, column) = *cti_entry(a, second, column);
        *cti_entry(a, second, column) = kept;
    }
}

static ct_status run_product(cti_block c, cti_block a, cti_block b, bool accumulate) {
    if (c.rows == 0 || c.columns == 0 || a.columns == 0) {
        if (!accumulate)
            cti_fill_block(c, 0);
        return CT_OK;
    }
    const cti_gemm_functions *functions = CTI_PICK_REAL(cti_gemm_functions, CT_FLOAT64);
    cti_gemm product = {.m = c.rows,
                        .n = c.columns,
                        .k = a.columns,
                        .a = {a.data, a.row_stride, a.column_stride},
                        .b = {b.data, b.row_stride, b.column_stride},
                        .c = c.data,
                        .c_stride = c.row_stride,
                        .accumulate = accumulate};
    cti_gemm_plan plan;
    functions->plan(&product, &plan);
    void *scratch = plan.scratch_bytes ? cti_alloc(plan.scratch_bytes) : NULL;
    if (plan.scratch_bytes && !scratch)
        return CT_ERROR_MEMORY;
    functions->run(&product, &plan, scratch);
    cti_free(scratch, plan.scratch_bytes);
    return CT_OK;
}

ct_status cti_multiply(cti_block c, cti_block a, cti_block b) {
    return run_product(c, a, b, false);
}

/* Unlike a change of sign, this never makes -0. */
static void take_from_zero(cti_block a) {
    FOR_EACH_ENTRY(a) {
        a.data[row * a.row_stride + column] = 0 - a.data[row * a.row_stride + column];
    }
}

ct_status cti_subtract_product(cti_block c, cti_block a, cti_block b) {
    take_from_zero(c);
    CTI_TRY(run_product(c, a, b, true));
    take_from_zero(c);
    return CT_OK;
}

typedef struct batch_job {
    cti_matrix_kernel kernel;
    cti_matrix_task first; /* with the input itself, and the first worker's scratch */
    int64_t room;          /* each worker's, for the kernel's scratch and the copy of the input */
    ct_status *statuses;   /* for each matrix */
} batch_job;

/* The first matrix, vector or number of a tensor whose leading axes are the batch. */
static cti_block first_block(const void *data, const ct_tensor *tensor, int batch_rank) {
    int rank = tensor->layout.rank;
    return cti_dense_block((double *)data,
                           rank > batch_rank + 1 ? tensor->layout.shape[rank - 2] : 1,
                           rank > batch_rank ? tensor->layout.shape[rank - 1] : 1);
}

static cti_block block_number(cti_block first, int64_t item) {
    if (first.data)
        first.data += item * first.rows * first.columns;
    return first;
}

static void run_matrices(void *context, int64_t begin, int64_t end, int worker) {
    const batch_job *job = context;
    cti_matrix_task task = job->first;
    task.scratch += worker * job->room;
    task.input.data = task.scratch + job->kernel.scratch;
    for (int64_t item = begin; item < end; item++) {
        cti_copy_block(task.input, block_number(job->first.input, item));
        task.other = block_number(job->first.other, item);
        for (int i = 0; i < job->kernel.outputs; i++)
            task.outputs[i] = block_number(job->first.outputs[i], item);
        job->statuses[item] = job->kernel.run(&task);
    }
}

static ct_status report_first_failure(const batch_job *job, int64_t count, bool is_batch) {
    int64_t item = 0;
    while (item < count && job->statuses[item] == CT_OK)
        item++;
    if (item == count)
        return CT_OK;
    if (job->statuses[item] == CT_ERROR_MEMORY)
        return cti_fail(CT_ERROR_MEMORY, "out of memory");
    return is_batch ? cti_fail(CT_ERROR_LINALG, "matrix %" PRId64 " of the batch %s", item,
                               job->kernel.flaw)
                    : cti_fail(CT_ERROR_LINALG, "the matrix %s", job->kernel.flaw);
}

ct_status cti_for_each_matrix(cti_matrix_kernel kernel, const cti_arg *args,
                              ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    int batch_rank = input->layout.rank - 2;
    int64_t count = cti_product(input->layout.shape, batch_rank);
    batch_job job = {.kernel = kernel, .first = {.args = args}};
    cti_stage stage;
    cti_stage_begin(&stage);
    job.first.input = first_block(cti_stage_input(&stage, input, CT_FLOAT64), input, batch_rank);
    for (int i = 0; i < kernel.outputs; i++)
        job.first.outputs[i] =
            first_block(cti_stage_output(&stage, outputs[i], CT_FLOAT64), outputs[i], batch_rank);
    if (kernel.takes_other)
        job.first.other = first_block(cti_stage_input(&stage, args[1].tensor, CT_FLOAT64),
                                      args[1].tensor, batch_rank);
    int64_t size = job.first.input.rows * job.first.input.columns;
    int64_t passes = cti_min(job.first.input.rows, job.first.input.columns);
    cti_split split = cti_split_items(count, 50 + 0.1 * (double)size *
                                                      (double)(passes + job.first.other.columns));
    job.kernel.scratch = cti_round_up(kernel.scratch, CTI_ALIGNMENT / sizeof(double));
    job.room = cti_round_up(job.kernel.scratch + size + 1, CTI_ALIGNMENT / sizeof(double));
    job.first.scratch = cti_stage_scratch(&stage, job.room * split.workers, sizeof(double));
    job.statuses = cti_stage_scratch(&stage, count, sizeof(ct_status));
    if (stage.status == CT_OK) {
        cti_run_split(split, run_matrices, &job);
        stage.status = report_first_failure(&job, count, batch_rank > 0);
    }
    return cti_stage_end(&stage);
}
