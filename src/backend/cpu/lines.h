/* Ops that make a few passes over each line of a tensor, such as softmax (see along.h).
 *
 * Such an op is written once, with simd/lines.h, and built in three forms. What is declared here
 * brings the lines of any tensor into one of them, and shares them among the threads. */
#ifndef COTAN_BACKEND_CPU_LINES_H
#define COTAN_BACKEND_CPU_LINES_H

#include "backend/cpu/along.h"
#include "backend/cpu/stage.h"
#include "backend/cpu/variant.h"

/* Up to a vector's worth of lines: *rows*, each with its elements adjacent and one after the other,
 * or a *tile*, whose lines lie side by side. */
typedef struct cti_line {
    const void *x, *y; /* y is a second input, if any */
    void *out;         /* NULL for a reduction; it may be x */
    void *reduced;     /* one value for each line, or NULL */
    int64_t length;
    int64_t step;  /* a tile's, in elements */
    int64_t ahead; /* from an element to one that will soon be needed */
    int lines;
    double setting, eps;
    const void *weight, *bias; /* these four are the same for all rows */
    void *weight_sums, *bias_sums;
} cti_line;

/* With no arrays. Field by field, since compilers clear a struct of this size with a string
 * instruction that takes longer than a short row does. */
static inline void cti_line_init(cti_line *line, int64_t length, double setting, double eps) {
    line->x = line->y = line->weight = line->bias = NULL;
    line->out = line->reduced = line->weight_sums = line->bias_sums = NULL;
    line->length = length;
    line->step = line->ahead = line->lines = 0;
    line->setting = setting;
    line->eps = eps;
}

typedef struct cti_line_op {
    void (*rows)(const cti_line *first, int64_t count); /* sets `lines` and `ahead` itself */
    void (*long_row)(const cti_line *row); /* likewise, and shares one row among the threads */
    void (*tile)(const cti_line *tile);    /* NULL if the op is only for the last axes */
    size_t reduced_size;                   /* the bytes of a reduced value */
    double nanoseconds;                    /* for one element */
} cti_line_op;

/* A few long rows are each cut into chunks, by a rule that reads only the shape. */
static inline bool cti_rows_are_long(int64_t rows, int64_t length) {
    return length >= 1 << 16 && rows < 32;
}

/* Longer lines would make tiles that do not fit in the cache. */
enum { CTI_MAX_TILE_LENGTH = 4096 };

typedef struct cti_along_call {
    const cti_line_op *op;
    ct_dtype dtype; /* that the op was built for */
    cti_axes axes;
    ct_tensor *x, *y, *out, *reduced, *weight, *bias;
    double setting, eps;
} cti_along_call;

/* A `reduced` of an integer dtype is written as it is. */
ct_status cti_run_along(const cti_along_call *call);

typedef struct cti_lines_code {
    /* `all` points at whole row-major tensors. It leaves any failure in the stage. */
    void (*run)(const cti_line_op *op, const cti_line *all, cti_along along, cti_stage *stage);
} cti_lines_code;

CTI_DECLARE_PER_REAL(cti_lines_code, cti_lines);

/* `setting` is 1 for the largest and -1 for the smallest. */
CTI_DECLARE_PER_REAL(cti_line_op, cti_arg_extreme_line);
enum { CTI_MAX_FLOAT32_SEARCH = 1 << 30 };

/* The sum, over `setting`. */
CTI_DECLARE_PER_REAL(cti_line_op, cti_mean_line);

CTI_DECLARE_PER_REAL(cti_line_op, cti_logsumexp_line);
CTI_DECLARE_PER_REAL(cti_line_op, cti_softmax_line);
CTI_DECLARE_PER_REAL(cti_line_op, cti_log_softmax_line);

/* x is the gradient, and y the forward op's output. */
CTI_DECLARE_PER_REAL(cti_line_op, cti_softmax_backward_line);
CTI_DECLARE_PER_REAL(cti_line_op, cti_log_softmax_backward_line);

/* `setting` is p: 1, 2 or infinity. It is p_norm with `reduced`, normalize with `out`, and
 * l2_normalize_with_norm with both. */
CTI_DECLARE_PER_REAL(cti_line_op, cti_norm_line);

CTI_DECLARE_PER_REAL(cti_line_op, cti_layer_norm_line);

/* y is the gradient. It adds each row's share to `weight_sums` and `bias_sums`. */
CTI_DECLARE_PER_REAL(cti_line_op, cti_layer_norm_backward_line);

#endif
