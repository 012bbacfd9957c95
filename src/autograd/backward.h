/* A backward pass whose results are returned. */
#ifndef COTAN_AUTOGRAD_BACKWARD_H
#define COTAN_AUTOGRAD_BACKWARD_H

#include <cotan/autograd.h>

typedef struct cti_request {
    const char *name; /* of the public function, for messages */
    ct_tensor *const *outputs, *const *inputs;
    int output_count, input_count;
    /* For differentiating a function: outputs may lack history or have any shape, unused inputs get
     * zeros, and the pass stops at the first `barrier_count` inputs. */
    bool is_total;
    int barrier_count;
    ct_backward_options options;
    /* For the backward pass of a compiled call: gets the flag of each input's gradient. */
    int *defined;
} cti_request;

/* Stores references that no scope owns, or ct_none(). On failure they are NULL. */
ct_status cti_compute_grads(const cti_request *request, ct_tensor **grads);

#endif
