/* Trading time for memory in a backward pass. */
#ifndef COTAN_CHECKPOINT_H
#define COTAN_CHECKPOINT_H

#include <cotan/autograd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Calls `function`, and stores its results in `outputs`, with their usual history. The tape keeps
 * none of the memory that their derivatives read: the first backward pass to need it calls
 * `function` again, with the same arguments, autocast setting and draws of the default generator.
 * It must then do the same work, and its writes happen twice. With grad mode off, or while tracing,
 * this is a plain call.
 *
 * `release` may be NULL. It is called exactly once, on failure too, when `context` is no longer
 * needed. */
CT_API ct_status ct_checkpoint(ct_function *function, void *context, void (*release)(void *context),
                               ct_tensor *const *args, int arg_count, ct_tensor **outputs,
                               int output_count);

#ifdef __cplusplus
}
#endif
#endif
