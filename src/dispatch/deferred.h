/* Saved values that the tape does not keep, because running their code again gives them back. */
#ifndef COTAN_DISPATCH_DEFERRED_H
#define COTAN_DISPATCH_DEFERRED_H

#include "tensor/tensor.h"

typedef struct cti_deferred cti_deferred;
typedef struct cti_deferral cti_deferral;

/* Code that saves the same values in the same order each time that it runs. */
typedef struct cti_repeatable {
    ct_status (*run)(struct cti_repeatable *code, bool is_again);
    void (*release)(struct cti_repeatable *code);
} cti_repeatable;

/* Runs the code, and then drops the memory of all that it saved. The code is released once none of
 * that can be needed, and on failure too. */
ct_status cti_run_deferring(cti_repeatable *code);

/* The rest is for the tape. */

/* The innermost such run on this thread, or NULL. */
extern _Thread_local cti_deferral *cti_current_deferral;

/* Notes a stand-in that the tape saves in that run. It stores what will bring its memory back, or
 * NULL if the stand-in keeps that as usual. */
ct_status cti_defer(ct_tensor *tensor, cti_deferred **deferred);

/* The memory, borrowed, for which the code may have to run again. NULL on failure. */
cti_storage *cti_deferred_storage(cti_deferred *deferred);

void cti_deferred_drop(cti_deferred *deferred);

#endif
