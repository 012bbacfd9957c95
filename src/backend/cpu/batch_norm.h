/* The inner loops of batch and group normalization, over a block of some rows and some channels. */
#ifndef COTAN_BACKEND_CPU_BATCH_NORM_H
#define COTAN_BACKEND_CPU_BATCH_NORM_H

#include "backend/cpu/variant.h"

/* A block of several rows and several channels has at most this many elements in a row. */
enum { CTI_BATCH_COLUMNS = 256 };

/* Sums of the distance d = x - pivot, of d^2, and in a backward pass of grad and grad * d. */
enum { CTI_DISTANCES, CTI_SQUARES, CTI_GRADS, CTI_PRODUCTS, CTI_BATCH_SUMS };

/* A forward pass writes d * slope + lift, and a backward pass (d * slope + lift + (grad -
 * grad_pivot) * grad_weight) * gain. The pivots are values of the computing type. */
enum { CTI_PIVOT, CTI_SLOPE, CTI_LIFT, CTI_GRAD_PIVOT, CTI_GRAD_WEIGHT, CTI_GAIN, CTI_BATCH_TERMS };

typedef struct cti_batch_block {
    const void *x, *grad; /* the latter is NULL in a forward pass */
    void *out;
    int64_t rows, row_stride;
    int64_t channels, length; /* a row has `length` adjacent elements of each channel in turn */
    double (*terms)[CTI_BATCH_TERMS];
    double (*sums)[CTI_BATCH_SUMS];
} cti_batch_block;

typedef struct cti_batch_norm_code {
    void (*measure)(
        const cti_batch_block *block); /* reads each channel's pivot, and sets its sums */
    void (*write)(const cti_batch_block *block);
} cti_batch_norm_code;

CTI_DECLARE_PER_REAL(cti_batch_norm_code, cti_batch_norm);

#endif
