/* One optimizer step over state that the caller holds: ct_optimizer's, or a binding's. */
#ifndef COTAN_OPTIM_STEP_H
#define COTAN_OPTIM_STEP_H

#include <cotan/optim.h>

enum { CTI_MAX_STATE = 4 };

typedef struct cti_optimizer_slot {
    ct_tensor *param;
    const ct_optimizer_options *options;
    /* For tracing. `settings` has those of `options` as cti_write_settings gives them, so that each
     * run reads them anew; with NULL they are constants. `birth` is the optimizer's: if that was
     * made in this trace then so is missing state, and otherwise it is made for good. */
    ct_tensor *settings;
    uint32_t birth;
    /* In the order of cti_state_name. Where one is NULL and needed, a step that succeeds stores a
     * reference that no scope owns, for the caller to keep. The others are borrowed. */
    ct_tensor *state[CTI_MAX_STATE];
} cti_optimizer_slot;

/* "step", "exp_avg" and so on, or NULL past the kind's last. */
const char *cti_state_name(ct_optimizer_kind kind, int index);

/* Fails, naming the setting, for a negative learning rate and the like. */
ct_status cti_check_optimizer_options(ct_optimizer_kind kind, const ct_optimizer_options *options);

/* Stores the CTI_SETTING_COUNT numbers that the update ops read. */
void cti_write_settings(ct_optimizer_kind kind, const ct_optimizer_options *options,
                        double *settings);

/* Whether these options call for the state at `index`. */
bool cti_keeps_state(ct_optimizer_kind kind, const ct_optimizer_options *options, int index);

/* Updates the parameters that have a gradient: all of them, or on failure none. No parameter may
 * appear twice. */
ct_status cti_optimizer_step(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count);

/* A copy of `value` with the dtype and layout that this state of `param` has, as a reference that
 * no scope owns. It fails if the shape does not fit. */
ct_tensor *cti_copy_state(ct_optimizer_kind kind, ct_tensor *param, int index, ct_tensor *value);

#endif
