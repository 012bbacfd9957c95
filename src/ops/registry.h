/* All of the ops, for bindings and tests. */
#ifndef COTAN_OPS_REGISTRY_H
#define COTAN_OPS_REGISTRY_H

#include "ir/op.h"
#include <cotan/random.h>

/* The op at `index`, counting from 0, or NULL past the last. */
cti_op *cti_op_at(int index);

/* NULL if there is none, which is no failure. */
cti_op *cti_find_op(const char *name);

/* The value of a `Generator` argument, borrowed. NULL means the default generator. */
ct_tensor *cti_generator_state(ct_generator *generator);

#endif
