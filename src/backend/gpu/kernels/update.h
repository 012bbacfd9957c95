#ifndef COTAN_BACKEND_GPU_KERNELS_UPDATE_H
#define COTAN_BACKEND_GPU_KERNELS_UPDATE_H

#include "ir/update.h"

/* The numbers of one step, worked out from a parameter's settings. Each is a cti_gpu_real. */
enum {
    CTI_RULE_GRAD_SIGN,
    CTI_RULE_WEIGHT_DECAY,
    CTI_RULE_SHRINK,     /* the parameter's factor */
    CTI_RULE_MINUS_RATE, /* over the first moment's bias correction */
    CTI_RULE_BETA1,
    CTI_RULE_BETA2,
    CTI_RULE_EPS,
    CTI_RULE_GAIN1, /* the gradient's factor in each moment */
    CTI_RULE_GAIN2,
    CTI_RULE_UNBIAS2, /* the factor of the second moment's root */
    CTI_RULE_OF_GRAD, /* NAdam's blend */
    CTI_RULE_OF_MEAN,
    CTI_RULE_NESTEROV,
    CTI_RULE_IS_EARLY, /* SGD's first step, and RAdam's that are not scaled */
    CTI_RULE_COUNT,
};

#endif
