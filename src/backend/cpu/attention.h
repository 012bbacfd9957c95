/* Attention for one head on one thread, in square blocks of scores that stay in the cache. */
#ifndef COTAN_BACKEND_CPU_ATTENTION_H
#define COTAN_BACKEND_CPU_ATTENTION_H

#include "backend/cpu/gemm.h"
#include "backend/cpu/random.h"

/* A block on the diagonal of causal attention is cut into a staircase. */
enum { CTI_ATTENTION_BLOCK = 64, CTI_ATTENTION_STAIR = 16 };

/* Scratch holds this many blocks of scores, and this many of rows as wide as the widest operand. */
enum { CTI_ATTENTION_SQUARES = 4, CTI_ATTENTION_PANELS = 7 };

/* A result, whose columns are adjacent. */
typedef struct cti_rows {
    void *data;
    int64_t stride;
} cti_rows;

typedef struct cti_attention_dropout {
    const cti_philox_code *philox; /* NULL without dropout */
    uint64_t seed, draw;
    uint32_t last_kept; /* the greatest random word that keeps a weight */
    double gain;        /* of those that stay */
} cti_attention_dropout;

typedef struct cti_attention_head {
    int64_t index; /* among all heads */
    int64_t queries, keys, width, value_width;
    int64_t panel_width; /* the greater of the two widths, in whole lines of the cache */
    cti_matrix query, key, value, mask; /* the mask's data may be NULL */
    double scale;
    bool is_causal;
    cti_attention_dropout dropout;
    /* The forward pass writes the output and the statistics. The backward pass reads them, and
     * writes the three gradients. */
    cti_rows results[3];
    cti_matrix grad, output, statistics;
    const struct cti_attention_head *upcoming; /* what this thread is likely to do next, or NULL */
} cti_attention_head;

/* Whole blocks, of which the last may be short. */
typedef struct cti_row_range {
    int64_t begin, end;
} cti_row_range;

typedef struct cti_attention_code {
    /* Without a mask, the queries may also be some whole stairs of one block. */
    void (*forward)(const cti_attention_head *head, cti_row_range queries, void *scratch);
    /* The gradients of these queries, and of these keys and their values. Either may be none. */
    void (*backward)(const cti_attention_head *head, cti_row_range queries, cti_row_range keys,
                     void *scratch);
} cti_attention_code;

CTI_DECLARE_PER_REAL(cti_attention_code, cti_attention);

#endif
