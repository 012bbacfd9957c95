/* What the files of losses share. These run in the open scope. */
#ifndef COTAN_OPS_LOSS_H
#define COTAN_OPS_LOSS_H

#include "ops/family.h"

#define CTI_REDUCTION "{none|mean|sum} reduction='mean'"

/* Returns the float dtype of a loss of the first `count` arguments, and stores them in `operands`
 * in the type that it is computed in. */
ct_dtype cti_loss_operands(const cti_arg *args, int count, ct_tensor **operands);

/* Applies a CTI_REDUCTION argument, and rounds to `dtype`. */
ct_tensor *cti_reduce_losses(ct_tensor *losses, const cti_arg *reduction, ct_dtype dtype);

/* The shape rule of a step inside a loss that has its own derivative: a term for each element of
 * argument 0. */
ct_status cti_infer_terms(const cti_arg *args, cti_layout *output);

ct_status cti_require_labels(const ct_tensor *target);

/* ct_gather(ct_log_softmax(x, dim), dim, positions), for int64 positions of size 1 along `dim`. */
ct_tensor *cti_log_softmax_picks(ct_tensor *x, int64_t dim, ct_tensor *positions);

#endif
