/* The optimizers' update ops, whose arguments ir/update.h describes. */
#ifndef COTAN_OPS_UPDATE_H
#define COTAN_OPS_UPDATE_H

#include "ir/op.h"

extern cti_op cti_sgd_update, cti_adam_update, cti_adamax_update, cti_nadam_update,
    cti_radam_update, cti_rmsprop_update, cti_adadelta_update, cti_adagrad_update;

#endif
