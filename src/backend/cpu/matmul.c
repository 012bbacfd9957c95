/* The matmul and linear kernels: from tensors to a batch of matrix products. */
#include "backend/cpu/amx.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/gemm_bfloat.h"
#include "backend/cpu/product_call.h"
#include "backend/cpu/widen.h"
#include "base/numbers.h"
#include "base/threads.h"
#include <string.h>

enum {
    INTEGER_COLUMNS_PER_TASK = 256,
    COLUMNS_WORTH_A_COPY = 1536,
    ROWS_WORTH_A_COPY = 512,
    MIN_BFLOAT_COLUMNS = 8,
};

/* Lists the batch axes, and merges those that step evenly through both operands. */
static void describe_batch(cti_gemm_batch *batch, const cti_layout *a, const cti_layout *b) {
    int rank = (int)cti_max(a->rank, b->rank);
    batch->rank = 0;
    batch->count = 1;
    for (int axis = 0; axis < rank - 2; axis++) {
        int a_axis = axis - (rank - a->rank), b_axis = axis - (rank - b->rank);
        int64_t size =
            cti_max(a_axis < 0 ? 1 : a->shape[a_axis], b_axis < 0 ? 1 : b->shape[b_axis]);
        if (size == 1)
            continue;
        int64_t a_stride = cti_broadcast_stride(a, rank, axis);
        int64_t b_stride = cti_broadcast_stride(b, rank, axis);
        int last = batch->rank - 1;
        if (last >= 0 && batch->a_strides[last] == size * a_stride &&
            batch->b_strides[last] == size * b_stride) {
            batch->shape[last] *= size;
        } else {
            last = batch->rank++;
            batch->shape[last] = size;
        }
        batch->a_strides[last] = a_stride;
        batch->b_strides[last] = b_stride;
        batch->count *= size;
    }
}

/* Matrices of a that follow one another and share one b are a single, taller matrix. */
static void fold_batch_into_rows(cti_gemm *product, cti_gemm_batch *batch) {
    int last = batch->rank - 1;
    if (last < 0 || batch->b_strides[last] != 0)
        return;
    if (product->m == 1)
        product->a.row_stride = batch->a_strides[last];
    else if (batch->a_strides[last] != product->m * product->a.row_stride)
        return;
    product->m *= batch->shape[last];
    batch->count /= batch->shape[last];
    batch->rank--;
}

static cti_matrix transposed(cti_matrix matrix) {
    return (cti_matrix){matrix.data, matrix.column_stride, matrix.row_stride};
}

/* A column of results lies in memory as a row does, and only rows fill vectors. */
static inline void turn_column_into_row(cti_gemm *product) {
    *product = (cti_gemm){.m = 1,
                          .n = product->m,
                          .k = product->k,
                          .a = transposed(product->b),
                          .b = transposed(product->a),
                          .c = product->c,
                          .c_stride = product->m,
                          .row_bias = product->column_bias,
                          .accumulate = product->accumulate};
}

static void swap_operands(cti_gemm_batch *batch) {
    for (int axis = 0; axis < batch->rank; axis++) {
        int64_t stride = batch->a_strides[axis];
        batch->a_strides[axis] = batch->b_strides[axis];
        batch->b_strides[axis] = stride;
    }
}

typedef struct integer_job {
    const cti_gemm *product;
    const cti_gemm_batch *batch;
    int64_t tasks_per_row;
} integer_job;

/* Unsigned arithmetic wraps, and gives the bits that two's complement would. */
static void integer_task(void *context, int64_t task, int worker) {
    (void)worker;
    const integer_job *job = context;
    const cti_gemm *product = job->product;
    int64_t row = task / job->tasks_per_row, a_start, b_start;
    int64_t first = task % job->tasks_per_row * INTEGER_COLUMNS_PER_TASK;
    int64_t columns = cti_min(INTEGER_COLUMNS_PER_TASK, product->n - first);
    int64_t b_stride = product->b.column_stride;
    cti_gemm_batch_offsets(job->batch, row / product->m, &a_start, &b_start);
    const uint64_t *a =
        (const uint64_t *)product->a.data + a_start + row % product->m * product->a.row_stride;
    const uint64_t *b = (const uint64_t *)product->b.data + b_start + first * b_stride;
    uint64_t *restrict c = (uint64_t *)product->c + row * product->n + first;
    memset(c, 0, (size_t)columns * sizeof *c);
    for (int64_t depth = 0; depth < product->k; depth++) {
        uint64_t left = a[depth * product->a.column_stride];
        const uint64_t *right = b + depth * product->b.row_stride;
        for (int64_t column = 0; column < columns; column++)
            c[column] += left * right[column * b_stride];
    }
}

static void multiply_integers(const cti_gemm *product, const cti_gemm_batch *batch) {
    integer_job job = {product, batch, cti_ceil_div(product->n, INTEGER_COLUMNS_PER_TASK)};
    int64_t rows = batch->count * product->m;
    cti_parallel(cti_workers_for(0.5 * (double)(rows * product->n) * (double)product->k),
                 rows * job.tasks_per_row, integer_task, &job);
}

/* With `is_weight`, b is the transpose of the factor. k is not 0. */
static ct_status multiply(const ct_tensor *a, const ct_tensor *b, bool is_weight, const void *bias,
                          ct_tensor *output) {
    const cti_layout *a_layout = &a->layout, *b_layout = &b->layout;
    ct_dtype dtype = output->layout.dtype;
    int a_last = a_layout->rank - 1, b_last = b_layout->rank - 1;
    int b_across = is_weight ? 0 : b_last, b_down = is_weight ? 1 : b_last - (b_last > 0);
    int64_t n = b_last > 0 ? b_layout->shape[b_across] : 1;
    cti_gemm product = {
        .m = a_last > 0 ? a_layout->shape[a_last - 1] : 1,
        .n = n,
        .k = a_layout->shape[a_last],
        .a = {cti_data(a), a_last > 0 ? a_layout->strides[a_last - 1] : 0,
              a_layout->strides[a_last]},
        .b = {cti_data(b), b_layout->strides[b_down], b_layout->strides[b_across]},
        .c = cti_data(output),
        .c_stride = n,
        .column_bias = bias,
    };
    cti_gemm_batch batch;
    batch.rank = 0;
    batch.count = 1;
    if (a_last > 1 || b_last > 1) {
        describe_batch(&batch, a_layout, b_layout);
        fold_batch_into_rows(&product, &batch);
    }
    if (dtype == CT_BFLOAT16 && cti_suits_amx(dtype, &product))
        return CTI_PICK_ISA(cti_amx_products)->run(dtype, &product, &batch, product.k);
    if (dtype == CT_BFLOAT16)
        return CTI_PICK_ISA(cti_bfloat_products)->run(&product, &batch);
    if (n == 1) {
        turn_column_into_row(&product);
        swap_operands(&batch);
    }
    if (dtype == CT_INT64) {
        multiply_integers(&product, &batch);
        return CT_OK;
    }
    if (batch.count == 1 && CTI_PICK_REAL(cti_gemm_functions, dtype)->run_small(&product))
        return CT_OK;
    return cti_gemm_run(dtype, &product, &batch);
}

static ct_status fill_with_zeros(ct_tensor *output) {
    memset(cti_data(output), 0, (size_t)output->numel * cti_itemsize(output->layout.dtype));
    return CT_OK;
}

/* A result with few columns would leave most of each vector empty. */
static bool needs_widening(const ct_tensor *output, const ct_tensor *b) {
    const cti_layout *layout = &output->layout;
    if (layout->dtype != CT_BFLOAT16)
        return layout->dtype != cti_compute_dtype(layout->dtype);
    return b->layout.rank == 1 || layout->shape[layout->rank - 1] < MIN_BFLOAT_COLUMNS ||
           !cti_can_multiply_bfloats();
}

static ct_status run_matmul(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    if (a->numel == 0)
        return fill_with_zeros(outputs[0]);
    if (needs_widening(outputs[0], b))
        return cti_cpu_run_widened(run_matmul, args, 2, outputs[0]);
    /* A transposed a is packed again for each block of b's columns. With many, one copy is less.
     * But a copy would hide from cti_suits_amx that the product is x.T @ x. */
    bool is_copied = a->layout.rank == 2 && a->layout.strides[1] != 1 &&
                     cti_data(a) != cti_data(b) && a->layout.shape[0] >= ROWS_WORTH_A_COPY &&
                     outputs[0]->numel / a->layout.shape[0] >= COLUMNS_WORTH_A_COPY;
    if (!is_copied)
        return multiply(a, b, false, NULL, outputs[0]);
    ct_tensor *copy = cti_cpu_packed(a, a->layout.dtype);
    ct_status status = copy ? multiply(copy, b, false, NULL, outputs[0]) : CT_ERROR_MEMORY;
    cti_unref(copy);
    return status;
}

static bool accepts_linear(const cti_arg *args) {
    const cti_layout *weight = &args[1].tensor->layout;
    const ct_tensor *bias = args[2].tensor;
    return cti_is_float(weight->dtype) && weight->rank == 2 &&
           (!bias || (bias->layout.rank == 1 && bias->numel == weight->shape[0]));
}

static ct_status run_linear(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor, *weight = args[1].tensor, *bias = args[2].tensor;
    ct_dtype dtype = input->layout.dtype;
    if (input->numel == 0)
        return bias ? cti_cpu_copy(outputs[0], bias) : fill_with_zeros(outputs[0]);
    if (needs_widening(outputs[0], weight))
        return cti_cpu_run_widened(run_linear, args, 3, outputs[0]);
    if (!bias || bias->contiguous)
        return multiply(input, weight, true, bias ? cti_data(bias) : NULL, outputs[0]);
    ct_tensor *packed = cti_cpu_packed(bias, dtype);
    if (!packed)
        return cti_failed();
    ct_status status = multiply(input, weight, true, cti_data(packed), outputs[0]);
    cti_unref(packed);
    return status;
}

void cti_plan_product(cti_product_call *call, const cti_layout *a, const cti_layout *b,
                      bool is_weight, bool accumulate) {
    call->functions = CTI_PICK_REAL(cti_gemm_functions, a->dtype);
    cti_gemm product = call->product =
        (cti_gemm){.m = a->shape[0],
                   .n = b->shape[!is_weight],
                   .k = a->shape[1],
                   .a = {NULL, a->strides[0], a->strides[1]},
                   .b = {NULL, b->strides[is_weight], b->strides[!is_weight]},
                   .c_stride = b->shape[!is_weight],
                   .accumulate = accumulate};
    if (product.n == 1)
        turn_column_into_row(&product);
    call->functions->plan(&product, &call->plan);
}

void cti_run_product(const cti_product_call *call, void *c, const void *a, const void *b,
                     const void *bias, void *scratch) {
    cti_gemm product = call->product;
    product.a.data = a;
    product.b.data = b;
    product.c = c;
    product.column_bias = bias;
    if (product.n == 1)
        turn_column_into_row(&product);
    if (!call->functions->run_small(&product))
        call->functions->run(&product, &call->plan, scratch);
}

const cti_kernel cti_cpu_matmul_kernels[] = {
    {.op = "matmul", .run = run_matmul},
    {.op = "linear", .accepts = accepts_linear, .run = run_linear},
    {0},
};
