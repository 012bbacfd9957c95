/* Products of float32 or float64 matrices, for matmul and convolution. */
#ifndef COTAN_BACKEND_CPU_GEMM_H
#define COTAN_BACKEND_CPU_GEMM_H

#include "backend/cpu/variant.h"
#include "base/numbers.h"

/* Strides count elements. */
typedef struct cti_matrix {
    const void *data;
    int64_t row_stride, column_stride;
} cti_matrix;

static inline bool cti_has_unit_stride(const cti_matrix *matrix) {
    return matrix->column_stride == 1 || matrix->row_stride == 1;
}

/* c = a b, where a is m by k and b is k by n, and none of the three is 0. */
typedef struct cti_gemm {
    int64_t m, n, k;
    cti_matrix a, b;
    void *c;
    int64_t c_stride;        /* between rows; the columns are adjacent */
    const void *row_bias;    /* NULL, or m values to add */
    const void *column_bias; /* NULL, or n values to add, if there is no row_bias */
    bool accumulate;         /* adds to what c holds */
} cti_gemm;

typedef enum cti_gemm_method {
    CTI_GEMM_TILES,  /* vectors run along the rows of b and c */
    CTI_GEMM_STREAM, /* the same for so few rows that b is best read once, where it lies */
    CTI_GEMM_DOTS,   /* vectors run along k, which is the unit stride of both operands */
    CTI_GEMM_TURNED, /* tiles of the transposed product, which read b where it lies */
} cti_gemm_method;

/* A plan also serves any product with the same strides and no greater sizes, which
 * accumulates only if the planned one does. Only `method`, `depth_block` and `dots_last_rows`
 * affect the bits, so every part of a product gives what the whole would, if turned rows are cut
 * between vectors. */
typedef struct cti_gemm_plan {
    cti_gemm_method method;
    int64_t depth_block;    /* how much of k is summed in registers */
    int64_t column_block;   /* how many columns of b stay in the level 2 cache */
    int64_t turned_columns; /* how many columns of c are turned at a time */
    bool dots_last_rows;    /* those that do not fill a vector when they are turned */
    bool pack_a, pack_b;
    bool fetch_b, fetch_c; /* prefetches its next block or tile */
    bool keeps_b;          /* all blocks of b are packed side by side, for `run_again` */
    size_t scratch_bytes;  /* a multiple of CTI_ALIGNMENT */
    size_t packed_b_bytes; /* likewise, at the start of the scratch */
} cti_gemm_plan;

typedef struct cti_gemm_functions {
    int64_t itemsize;
    int64_t lanes;
    int64_t tile_rows, tile_columns;
    /* Reads only sizes and strides. */
    void (*plan)(const cti_gemm *product, cti_gemm_plan *plan);
    /* Works on the calling thread. */
    void (*run)(const cti_gemm *product, const cti_gemm_plan *plan, void *scratch);
    /* The same for a plan that `keeps_b`, where the last run on this scratch had the same b. For
     * CTI_GEMM_TURNED, it is a that must be the same. */
    void (*run_again)(const cti_gemm *product, const cti_gemm_plan *plan, void *scratch);
    /* The same with no plan, for a product so small that one would take much of the time. It does
     * nothing and returns false for any other. */
    bool (*run_small)(const cti_gemm *product);
    /* Adds up `parts` runs of `count` values that start `stride` apart, in double. */
    void (*add_parts)(void *to, const void *from, int64_t count, int64_t parts, int64_t stride);
} cti_gemm_functions;

CTI_DECLARE_PER_REAL(cti_gemm_functions, cti_gemm_functions);

static inline const void *cti_advanced(const void *data, int64_t bytes) {
    return data ? (const char *)data + bytes : NULL;
}

/* The part of a product from this row and column on. */
static inline cti_gemm cti_gemm_block(const cti_gemm *product, int64_t itemsize, int64_t row,
                                      int64_t column) {
    cti_gemm block = *product;
    block.m -= row;
    block.n -= column;
    block.a.data = (const char *)block.a.data + row * block.a.row_stride * itemsize;
    block.b.data = (const char *)block.b.data + column * block.b.column_stride * itemsize;
    block.c = (char *)block.c + (row * block.c_stride + column) * itemsize;
    block.row_bias = cti_advanced(block.row_bias, row * itemsize);
    block.column_bias = cti_advanced(block.column_bias, column * itemsize);
    return block;
}

/* Operands that repeat a product. The results follow one another in c. */
typedef struct cti_gemm_batch {
    int rank;
    int64_t count;
    int64_t shape[CT_MAX_RANK], a_strides[CT_MAX_RANK], b_strides[CT_MAX_RANK];
} cti_gemm_batch;

/* Runs a batch of products on the thread pool. c is dense, and is not accumulated into. */
ct_status cti_gemm_run(ct_dtype dtype, const cti_gemm *product, const cti_gemm_batch *batch);

/* Where item number `item` of a batch starts in a and in b. */
static inline void cti_gemm_batch_offsets(const cti_gemm_batch *batch, int64_t item, int64_t *a,
                                          int64_t *b) {
    *a = *b = 0;
    for (int axis = batch->rank - 1; axis >= 0; axis--) {
        int64_t outer = axis > 0 ? item / batch->shape[axis] : 0;
        int64_t index = item - outer * batch->shape[axis];
        *a += index * batch->a_strides[axis];
        *b += index * batch->b_strides[axis];
        item = outer;
    }
}

/* The size of the fewest equal blocks, none over `limit`, that cover `size`. */
static inline int64_t cti_even_block(int64_t size, int64_t limit) {
    return size <= limit ? size : cti_ceil_div(size, cti_ceil_div(size, limit));
}

/* Roughly how long one core takes over this many multiply-adds. */
static inline double cti_gemm_nanoseconds(const cti_gemm_functions *functions, double products) {
    return products / (double)(5 * functions->lanes);
}

/* cti_gemm_functions.add_parts on the thread pool, for parts that follow one another. */
void cti_gemm_add_parts(const cti_gemm_functions *functions, void *to, const void *from,
                        int64_t count, int64_t parts);

#endif
