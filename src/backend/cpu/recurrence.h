/* The vector code behind `recurrence` and its gradients: one step for a part of the batch and a
 * band of the cells' units. ir/sequence.h says what the tensors hold. */
#ifndef COTAN_BACKEND_CPU_RECURRENCE_H
#define COTAN_BACKEND_CPU_RECURRENCE_H

#include "backend/cpu/variant.h"
#include "ir/sequence.h"

/* Row-major arrays. Those that the pass does not have are NULL. */
typedef struct cti_recurrent_layer {
    ct_cell cell;
    bool is_backward;
    int64_t width;
    const void *weight, *initial[2];
    void *hidden, *memory, *gates; /* which the backward pass only reads */
    const void *input, *bias;
    const void *products; /* of the initial state and the weight, if the caller has made them */
    const void *grad_hidden, *grad_memory, *grad_gates;
    void *of_input, *of_product, *of_state;
} cti_recurrent_layer;

/* Some units of the cells, no more than `widest_band`. `first` is a multiple of `lanes`. */
typedef struct cti_band {
    int64_t first, units;
    void *packed; /* its part of the weight: gates * width rows of whole vectors */
} cti_band;

/* The most sequences that one call takes. */
enum { CTI_SEQUENCES_AT_ONCE = 48 };

typedef struct cti_recurrent_step {
    cti_step_rows rows;
    cti_step_rows before, after; /* in the order of the forward pass */
    int64_t begin, end;          /* the sequences */
    const void *upcoming;        /* the packed weight that this thread is likely to read next */
} cti_recurrent_step;

typedef struct cti_recurrence_code {
    int64_t lanes, widest_band;
    void (*pack)(const cti_recurrent_layer *layer, const cti_band *band);
    /* Scratch holds four gates of the widest band, for CTI_SEQUENCES_AT_ONCE sequences. */
    void (*step)(const cti_recurrent_layer *layer, const cti_band *band,
                 const cti_recurrent_step *step, void *scratch);
} cti_recurrence_code;

CTI_DECLARE_PER_REAL(cti_recurrence_code, cti_recurrence);

#endif
