#include "backend/gpu/product.h"

#include "backend/gpu/dialect.h"
#include "base/numbers.h"
#include <limits.h>
#include <math.h>

/* Work is counted in multiply-adds. */
enum {
    LEAST_TILED_WORK = 1 << 18,
    LEAST_TILED_SIDE = 8,
    WORK_WORTH_A_CALL = 1 << 26,
    WORK_WORTH_COPIES = 1 << 28,
    THREADS_PER_UNIT = 1024,
    LEAST_SLICED_TERMS = 256,
    LEAST_SLICE_TERMS = 32,
};

static double work_of(const cti_gpu_product *product) {
    return (double)(product->outer_batches * product->inner_batches * product->rows *
                    product->columns) *
           (double)product->depth;
}

/* ---- Sums in slices ---- */

cti_gpu_function *cti_gpu_find_summing(const cti_gpu_code *code, ct_dtype dtype) {
    return cti_gpu_find(code, "T=%s INTEGER=%d", cti_gpu_type(dtype), !cti_is_float(dtype));
}

int64_t cti_gpu_slices_for(int64_t threads, int64_t terms) {
    if (terms < LEAST_SLICED_TERMS)
        return 1;
    /* One thread adds an element's slices, so there must not be far more than each has terms. */
    int64_t most = cti_min(terms / LEAST_SLICE_TERMS, 2 * (int64_t)sqrt((double)terms));
    return cti_max(
        1, cti_min(most, (int64_t)cti_gpu_limits_now()->units * THREADS_PER_UNIT / threads));
}

ct_status cti_gpu_add_slices(const cti_gpu_sums *sums, const char *slices) {
    static const cti_gpu_code code = {"add_slices", {cti_gpu_source_product}};
    const void *buffers[] = {slices, sums->bias, sums->c};
    return CTI_GPU_LAUNCH(cti_gpu_find_summing(&code, sums->dtype),
                          cti_gpu_groups(sums->result.count), buffers, &sums->result);
}

ct_status cti_gpu_launch_summing(cti_gpu_function *function, int64_t groups, const void *a,
                                 const void *b, const cti_gpu_sums *sums, void *parameters,
                                 size_t parameter_bytes) {
    product_result *result = parameters;
    *result = sums->result;
    bool is_final = result->slices == 1 && !result->adds;
    char *to = is_final ? sums->c
                        : cti_gpu_alloc((size_t)(result->slices * result->count) *
                                        cti_gpu_sum_bytes(sums->dtype));
    if (!to)
        return cti_failed();
    result->is_wide |= !is_final;
    ct_status status =
        cti_gpu_launch(function, groups, CTI_GPU_THREADS, (const void *[]){a, b, sums->bias, to}, 4,
                       parameters, parameter_bytes);
    if (is_final)
        return status;
    status = status == CT_OK ? cti_gpu_add_slices(sums, to) : status;
    cti_gpu_free(to);
    return status;
}

/* ---- Our own kernels ---- */

static ct_status multiply_by_kernel(cti_gpu_product *product) {
    static const cti_gpu_code dots = {"multiply_dots", {cti_gpu_source_product}};
    static const cti_gpu_code tiles = {"multiply_tiles", {cti_gpu_source_product}};
    product_result *result = &product->sums.result;
    product_parameters p = {.inner_batches = product->inner_batches,
                            .rows = product->rows,
                            .columns = product->columns,
                            .depth = product->depth,
                            .a = product->a_steps,
                            .b = product->b_steps};
    bool is_tiled =
        work_of(product) >= LEAST_TILED_WORK && cti_min(p.rows, p.columns) >= LEAST_TILED_SIDE;
    int64_t tile_count = product->outer_batches * p.inner_batches *
                         cti_ceil_div(p.rows, PRODUCT_TILE) * cti_ceil_div(p.columns, PRODUCT_TILE);
    int64_t slices =
        cti_gpu_slices_for(is_tiled ? tile_count * CTI_GPU_THREADS : result->count, p.depth);
    p.slice_depth = cti_round_up(cti_max(1, cti_ceil_div(p.depth, slices)), LEAST_SLICE_TERMS);
    result->slices = cti_max(1, cti_ceil_div(p.depth, p.slice_depth));
    /* Neighbouring threads should read neighbouring elements of the larger factor. */
    if (!is_tiled && (p.rows >= p.columns ? p.a.down : p.b.down) == 1)
        p.slice_depth = 0;
    return cti_gpu_launch_summing(
        cti_gpu_find_summing(is_tiled ? &tiles : &dots, product->sums.dtype),
        is_tiled ? tile_count * result->slices : cti_gpu_groups(result->count * result->slices),
        product->a, product->b, &product->sums, &p, sizeof p);
}

/* ---- The dialect's library ---- */

/* False unless one axis is dense, and the other steps past it. */
static bool as_matrix(cti_gpu_matrix *matrix, int64_t rows, int64_t row_step, int64_t columns,
                      int64_t column_step) {
    for (int is_transposed = 0; is_transposed < 2; is_transposed++) {
        int64_t lines = is_transposed ? columns : rows, length = is_transposed ? rows : columns;
        int64_t step = is_transposed ? row_step : column_step;
        matrix->lead = lines == 1 ? length : is_transposed ? column_step : row_step;
        matrix->transposed = is_transposed;
        if ((step == 1 || length == 1) && matrix->lead >= length && matrix->lead <= INT_MAX)
            return true;
    }
    return false;
}

static bool is_for_library(const cti_gpu_product *product) {
    const cti_gpu *gpu = cti_gpu_now();
    return gpu->dialect->gemm && cti_is_float(product->sums.dtype) && product->depth > 0 &&
           work_of(product) >= gpu->least_gemm_work &&
           cti_max(cti_max(product->rows, product->columns),
                   cti_max(product->depth, product->inner_batches)) <= INT_MAX;
}

static bool describe(const cti_gpu_product *product, cti_gpu_gemm *gemm) {
    const cti_gpu_sums *sums = &product->sums;
    const product_factor *a = &product->a_steps, *b = &product->b_steps;
    *gemm = (cti_gpu_gemm){
        .dtype = sums->dtype,
        .c_dtype = sums->result.is_wide ? cti_compute_dtype(sums->dtype) : sums->dtype,
        .batches = product->inner_batches,
        .rows = product->rows,
        .columns = product->columns,
        .depth = product->depth,
        .a = {.data = product->a, .batch_stride = a->inner},
        .b = {.data = product->b, .batch_stride = b->inner},
        .c = {sums->c, product->columns, product->rows * product->columns, false},
        .adds_to_c = sums->result.adds};
    /* The outer batches are calls of their own. A sum that was half added cannot start again. */
    return (product->outer_batches == 1 ||
            (!sums->result.adds &&
             work_of(product) / (double)product->outer_batches >= WORK_WORTH_A_CALL)) &&
           as_matrix(&gemm->a, gemm->rows, a->across, gemm->depth, a->down) &&
           as_matrix(&gemm->b, gemm->depth, b->down, gemm->columns, b->across);
}

bool cti_gpu_prefers_packed(const cti_gpu_product *product) {
    return work_of(product) >= WORK_WORTH_COPIES && is_for_library(product) &&
           !describe(product, &(cti_gpu_gemm){0});
}

static ct_status call_library(const cti_gpu_product *product, cti_gpu_gemm gemm, bool *done) {
    int64_t bytes = (int64_t)cti_itemsize(gemm.dtype);
    for (int64_t i = 0; i < product->outer_batches && (i == 0 || *done); i++) {
        *done = false;
        CTI_TRY(cti_gpu_now()->dialect->gemm(cti_gpu_device_now(), &gemm, done));
        gemm.a.data += product->a_steps.outer * bytes;
        gemm.b.data += product->b_steps.outer * bytes;
        gemm.c.data += gemm.batches * gemm.c.batch_stride * (int64_t)cti_itemsize(gemm.c_dtype);
    }
    return CT_OK;
}

static ct_status multiply_by_library(const cti_gpu_product *product, bool *done) {
    const cti_gpu_sums *sums = &product->sums;
    cti_gpu_gemm gemm;
    if (!describe(product, &gemm))
        return CT_OK;
    if (sums->bias && sums->result.bias_step == 1 && sums->result.bias_count == gemm.columns) {
        gemm.bias = sums->bias;
        CTI_TRY(call_library(product, gemm, done));
        gemm.bias = NULL;
    }
    if (sums->bias && !*done) {
        CTI_TRY(cti_gpu_add_slices(sums, NULL));
        gemm.adds_to_c = true;
    }
    return *done ? CT_OK : call_library(product, gemm, done);
}

static int64_t span_of(const cti_gpu_product *product, const product_factor *steps,
                       int64_t across) {
    return 1 + (product->outer_batches - 1) * steps->outer +
           (product->inner_batches - 1) * steps->inner + (across - 1) * steps->across +
           (product->depth - 1) * steps->down;
}

static ct_status widen(ct_dtype dtype, const char *narrow, const char *wide, int64_t count) {
    static const cti_gpu_code code = {"widen_factor", {cti_gpu_source_product}};
    const void *buffers[] = {narrow, wide};
    return CTI_GPU_LAUNCH(cti_gpu_find_summing(&code, dtype), cti_gpu_groups(count), buffers,
                          &count);
}

/* Without the memory for float32 copies, it declines. */
static ct_status multiply_widened(const cti_gpu_product *product, bool *done) {
    int64_t a_count = span_of(product, &product->a_steps, product->rows);
    int64_t b_count = span_of(product, &product->b_steps, product->columns);
    cti_gpu_sums sums = product->sums;
    if (!describe(product, &(cti_gpu_gemm){0}))
        return CT_OK;
    char *a = cti_gpu_alloc((size_t)a_count * sizeof(float));
    char *b = a ? cti_gpu_alloc((size_t)b_count * sizeof(float)) : NULL;
    char *c = b ? cti_gpu_alloc((size_t)sums.result.count * sizeof(float)) : NULL;
    cti_gpu_product wide = *product;
    wide.sums = (cti_gpu_sums){.dtype = CT_FLOAT32, .c = c};
    wide.a = a;
    wide.b = b;
    ct_status status = c ? widen(sums.dtype, product->a, a, a_count) : CT_OK;
    status = c && status == CT_OK ? widen(sums.dtype, product->b, b, b_count) : status;
    status = c && status == CT_OK ? multiply_by_library(&wide, done) : status;
    sums.result.slices = 1;
    status = *done && status == CT_OK ? cti_gpu_add_slices(&sums, c) : status;
    cti_gpu_free(a);
    cti_gpu_free(b);
    cti_gpu_free(c);
    return status;
}

ct_status cti_gpu_multiply(const cti_gpu_product *given) {
    cti_gpu_product product = *given;
    if (product.inner_batches == 1) {
        product.inner_batches = product.outer_batches;
        product.outer_batches = 1;
        product.a_steps.inner = product.a_steps.outer;
        product.b_steps.inner = product.b_steps.outer;
    }
    product.sums.result.slices = 0;
    product.sums.result.count =
        product.outer_batches * product.inner_batches * product.rows * product.columns;
    bool done = false;
    if (is_for_library(&product))
        CTI_TRY(cti_is_half(product.sums.dtype) && cti_gpu_now()->gemm_lacks_halves
                    ? multiply_widened(&product, &done)
                    : multiply_by_library(&product, &done));
    return done ? CT_OK : multiply_by_kernel(&product);
}
