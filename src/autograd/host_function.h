/* Calling a ct_function of the host's. */
#ifndef COTAN_AUTOGRAD_HOST_FUNCTION_H
#define COTAN_AUTOGRAD_HOST_FUNCTION_H

#include <cotan/autograd.h>

/* Fails, with a message, unless the function succeeds and stores `count` tensors. Each output is
 * then still the caller's to release, and may be NULL or ct_none(). */
ct_status cti_call_host_function(const char *name, ct_function *function, void *context,
                                 ct_tensor *const *args, ct_tensor **outputs, int count);

/* The same in a scope of its own. It stores references that no scope owns, or on failure NULLs. */
ct_status cti_call_host_in_scope(const char *name, ct_function *function, void *context,
                                 ct_tensor *const *args, ct_tensor **outputs, int count);

/* Gives the outputs to the open scope, also those that the function has kept. On failure they are
 * released, and NULL. */
ct_status cti_adopt_outputs(const char *name, ct_tensor **outputs, int count);

#endif
