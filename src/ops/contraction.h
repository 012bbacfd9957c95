/* Sums of products over labelled axes. They run in the open scope. */
#ifndef COTAN_OPS_CONTRACTION_H
#define COTAN_OPS_CONTRACTION_H

#include <cotan/tensor.h>

enum { CTI_LABELS = 68, CTI_MAX_OPERANDS = 64 };

/* A label, from 0, for each axis of a tensor. */
typedef struct cti_subscripts {
    int count;
    uint8_t labels[CT_MAX_RANK];
} cti_subscripts;

ct_status cti_check_operand_count(int count, int least, int most);

/* Sums over the labels that the result lacks. Each one that it has is in an input. */
ct_tensor *cti_contract(ct_tensor *const *operands, const cti_subscripts *inputs, int count,
                        const cti_subscripts *result);

#endif
