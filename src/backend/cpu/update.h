/* The vector code behind the optimizers' updates. */
#ifndef COTAN_BACKEND_CPU_UPDATE_H
#define COTAN_BACKEND_CPU_UPDATE_H

#include "backend/cpu/variant.h"
#include "ir/update.h"

/* The numbers of one step, worked out from a parameter's settings. */
typedef struct cti_update_rule {
    double grad_sign, weight_decay;
    double shrink; /* the parameter's factor */
    double rate;   /* the learning rate, over the first moment's bias correction */
    double beta1, beta2, eps;
    double gain1, gain2;     /* the gradient's factor in each moment */
    double unbias2;          /* the factor of the second moment's root */
    double of_grad, of_mean; /* NAdam's blend */
    bool nesterov, first_step;
    bool unscaled;         /* RAdam's first steps divide by `eps` alone */
    bool avoid_subnormals; /* changes only the speed */
} cti_update_rule;

/* Arrays of the computing type. State that is not in use is NULL. */
typedef struct cti_update_arrays {
    void *param;
    const void *grad;
    void *state[CTI_MAX_UPDATE_STATE];
} cti_update_arrays;

typedef struct cti_update_code {
    void (*of[CTI_UPDATE_KINDS])(const cti_update_rule *rule, const cti_update_arrays *arrays,
                                 int64_t count);
} cti_update_code;

CTI_DECLARE_PER_REAL(cti_update_code, cti_updates);

#endif
