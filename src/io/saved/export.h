/* What the tracing and the naming of a function to be saved share. */
#ifndef COTAN_IO_SAVED_EXPORT_H
#define COTAN_IO_SAVED_EXPORT_H

#include "io/saved/contents.h"

/* A gradient that one call leaves for the next, and so is state. */
typedef struct cti_carried_grad {
    ct_tensor *owner, *grad;
    ct_tensor *exists; /* a bool, or NULL if it always does */
} cti_carried_grad;

typedef struct cti_label {
    const char *name;
    ct_tensor *tensor;
    bool is_rate;
    struct cti_label *next; /* of those for the same memory, once all are known */
} cti_label;

/* Its tensors are references. */
struct cti_export {
    cti_pool pool;
    cti_traced_function *function;
    void *context;
    CTI_LIST(ct_tensor *) args; /* like the examples, but row-major and apart from all else */
    CTI_LIST(cti_carried_grad) grads;
    CTI_LIST(cti_label) labels;
    cti_table grad_of, label_of; /* by tensor: positions in those lists */
    cti_program *program;
};

#endif
