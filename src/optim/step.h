/* One optimizer step over state that the caller holds: ct_optimizer's, or a binding's. */
#ifndef COTAN_OPTIM_STEP_H
#define COTAN_OPTIM_STEP_H

#include "optim/kinds.h"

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

/* Updates the parameters that have a gradient: all of them, or on failure none. No parameter may
 * appear twice. */
ct_status cti_optimizer_step(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count);

/* Stores the state that a step would make, as it is before the first update. */
ct_status cti_make_missing_state(ct_optimizer_kind kind, cti_optimizer_slot *slot);

/* A copy of `value` with the dtype and layout that this state of `param` has, as a reference that
 * no scope owns. It fails if the shape does not fit. */
ct_tensor *cti_copy_state(ct_optimizer_kind kind, ct_tensor *param, int index, ct_tensor *value);

#endif
