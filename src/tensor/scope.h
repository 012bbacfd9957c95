/* Scopes, as the library itself uses them. */
#ifndef COTAN_TENSOR_SCOPE_H
#define COTAN_TENSOR_SCOPE_H

#include "tensor/tensor.h"

/* Hands a reference to the open scope, if there is one, and returns it. Every public function
 * returns its tensors through this. On failure the reference is ended and NULL is returned. */
ct_tensor *cti_scoped(ct_tensor *tensor);

/* The same for several: on failure all are ended, and set to NULL. */
ct_status cti_scoped_all(ct_tensor **tensors, int count);

/* Makes room, so that handing over this many cannot fail after a call has changed things. */
ct_status cti_reserve_claims(int count);

/* Opens a scope for the library's own temporaries. No host code runs inside one. */
void cti_scope_enter(void);

/* Closes it, and returns `result` as a reference that no scope owns. It may be NULL. */
ct_tensor *cti_scope_leave(ct_tensor *result);

bool cti_in_library_scope(void);

typedef struct cti_interruption {
    size_t library_depth;
    int device;
} cti_interruption;

/* Opens a scope in which host code may run after all. Closing it takes what opening it returned. */
cti_interruption cti_host_scope_enter(void);
void cti_host_scope_leave(cti_interruption outer);

#endif
