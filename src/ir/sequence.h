/* The arguments of the attention and recurrent ops that have kernels. All are composites as well,
 * and take float32 or float64 only. */
#ifndef COTAN_IR_SEQUENCE_H
#define COTAN_IR_SEQUENCE_H

#include "ir/arg.h"
#include <cotan/sequence.h>

/* attention -> output, statistics
 * attention_backward(the same, grad, [output, statistics]) -> the gradients of query, key and value
 *
 * Query, key, value and the optional additive mask have the same leading axes. With a random key,
 * the weights that stay are those of random_mask(key, the shape of the scores, 1 - dropout).
 * `statistics` is [..., 2, queries]: each query's greatest score, and its greatest weight. The
 * other results have the last axis innermost, and the rest in the order of their argument's. */
enum {
    CTI_ATTENTION_QUERY,
    CTI_ATTENTION_KEY,
    CTI_ATTENTION_VALUE,
    CTI_ATTENTION_MASK,
    CTI_ATTENTION_RANDOM_KEY,
    CTI_ATTENTION_DROPOUT,
    CTI_ATTENTION_IS_CAUSAL,
    CTI_ATTENTION_SCALE,
    CTI_ATTENTION_GRAD,
    CTI_ATTENTION_RESULTS,
};

/* recurrence(input, the first five below, bias?) -> hidden, memory, gates
 * recurrence_backward([hidden, memory, gates], the same five, their three gradients, each optional)
 *     -> the gradients of input, of the products with the weight, and of the initial state
 *
 * One direction of one layer. Every tensor but the state and the weights has a row for each step
 * of each sequence, step by step, and `input` is already multiplied by its own weight. No batch
 * sizes means that every step has all sequences. The state is [hidden], or [hidden, memory].
 *
 * `gates` are after their activations. A GRU's `memory` is the term that its reset gate scales.
 * Plain cells have no columns in either. Only a GRU has columns in the second gradient, which for
 * other cells would equal the first. The third is what does not pass through the weight: that of
 * an LSTM's memory, or part of that of a GRU's hidden state. */
enum {
    CTI_RECURRENCE_INPUT,
    CTI_RECURRENCE_STATE,
    CTI_RECURRENCE_WEIGHT,
    CTI_RECURRENCE_CELL,
    CTI_RECURRENCE_BATCH_SIZES,
    CTI_RECURRENCE_REVERSE,
    CTI_RECURRENCE_BIAS,
    CTI_RECURRENCE_RESULTS = CTI_RECURRENCE_INPUT,
    CTI_RECURRENCE_GRADS = CTI_RECURRENCE_BIAS,
};

static inline int cti_gate_count(ct_cell cell) {
    return cell == CT_CELL_LSTM ? 4 : cell == CT_CELL_GRU ? 3 : 1;
}

/* The steps of a batch of sequences, in the order in which they are taken. */
typedef struct cti_steps {
    const int64_t *sizes; /* NULL if all are `batch` */
    int64_t count, batch, rows;
    bool reverse;
} cti_steps;

/* The rows of one step. Sequence i has row `first` + i, if i is below `size`. */
typedef struct cti_step_rows {
    int64_t first, size;
} cti_step_rows;

static inline cti_steps cti_steps_of(const cti_arg *batch_sizes, int64_t batch, int64_t rows,
                                     bool reverse) {
    bool is_even = batch_sizes->count == 0;
    return (cti_steps){.sizes = is_even ? NULL : batch_sizes->ints,
                       .count = !is_even    ? batch_sizes->count
                                : batch > 0 ? rows / batch
                                            : 0,
                       .batch = batch,
                       .rows = rows,
                       .reverse = reverse};
}

/* The rows at turn number `turn`, given those of the turn before. Past the end there are none. */
static inline cti_step_rows cti_next_step(const cti_steps *steps, int64_t turn,
                                          cti_step_rows before) {
    if (turn >= steps->count)
        return (cti_step_rows){0, 0};
    int64_t step = steps->reverse ? steps->count - 1 - turn : turn;
    int64_t size = steps->sizes ? steps->sizes[step] : steps->batch;
    if (steps->reverse)
        return (cti_step_rows){(turn == 0 ? steps->rows : before.first) - size, size};
    return (cti_step_rows){turn == 0 ? 0 : before.first + before.size, size};
}

static inline cti_steps cti_steps_reversed(cti_steps steps) {
    steps.reverse = !steps.reverse;
    return steps;
}

#endif
