/* The kinds of optimizer: their settings, their state and their update ops. */
#ifndef COTAN_OPTIM_KINDS_H
#define COTAN_OPTIM_KINDS_H

#include "ir/op.h"
#include <cotan/optim.h>

enum {
    CTI_OPTIMIZER_KINDS = CT_ADAGRAD + 1,
    CTI_MAX_STATE = 4,
    CTI_STEP_STATE = 0, /* the first state of every kind */
};

typedef struct cti_optimizer_kind {
    const char *name;
    cti_op *op;
    double lr, eps; /* the defaults */
    int state_count;
    const char *state_names[CTI_MAX_STATE];
} cti_optimizer_kind;

extern const cti_optimizer_kind cti_optimizer_kinds[CTI_OPTIMIZER_KINDS];

/* "step", "exp_avg" and so on, or NULL past the kind's last. */
const char *cti_state_name(ct_optimizer_kind kind, int index);

/* Fails unless these are distinct float leaves. */
ct_status cti_check_parameters(const char *function, ct_tensor *const *params, int count);

/* Fails, naming the setting, for a negative learning rate and the like. */
ct_status cti_check_optimizer_options(ct_optimizer_kind kind, const ct_optimizer_options *options);

/* Stores the CTI_SETTING_COUNT numbers that the update ops read. */
void cti_write_settings(ct_optimizer_kind kind, const ct_optimizer_options *options,
                        double *settings);

/* Whether these options call for the state at `index`. */
bool cti_keeps_state(ct_optimizer_kind kind, const ct_optimizer_options *options, int index);

#endif
