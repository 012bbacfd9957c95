/* The host's callbacks on a node of the tape. The node and the host's handle each hold a reference.
 */
#ifndef COTAN_DISPATCH_GRAD_HOOK_H
#define COTAN_DISPATCH_GRAD_HOOK_H

#include "dispatch/tape.h"

struct ct_hook {
    atomic_int refs;
    int runs;       /* that are going on; the context lasts until they end */
    cti_node *node; /* NULL once the hook is removed */
    ct_hook *next;  /* a later one */
    uint64_t serial;
    int output;
    ct_grad_hook *on_grad; /* one of these two */
    ct_leaf_hook *on_leaf;
    ct_tensor *leaf; /* not owned: it is there while the node collects */
    void *context;
    void (*release)(void *context);
};

/* Ends a handle, and leaves the hook in place. */
void cti_hook_unref(ct_hook *hook);

/* Takes the hook off its node, if it still is on one. */
void cti_hook_unlink(ct_hook *hook);

/* Lets each hook replace its output's entry of `grads`, which are owned. */
ct_status cti_run_grad_hooks(cti_node *node, ct_tensor **grads);

/* After a pass has added to this slot's `.grad`. */
ct_status cti_run_leaf_hooks(cti_node *slot);

#endif
