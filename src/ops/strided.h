/* Gradients between two layouts over one storage. The tensors that give the layouts need no data.
 * These run in the open scope. */
#ifndef COTAN_OPS_STRIDED_H
#define COTAN_OPS_STRIDED_H

#include "tensor/tensor.h"

/* The gradient of `base`, given that of `view`. */
ct_tensor *cti_view_grad(const ct_tensor *base, const ct_tensor *view, ct_tensor *grad);

/* Splits the gradient of `base` after a write to `view` into that of the written value, which it
 * stores, and that of the old base, which it returns. With `may_reuse` it may overwrite `grad`. */
ct_tensor *cti_write_grads(const ct_tensor *base, const ct_tensor *view, ct_tensor *grad,
                           bool may_reuse, ct_tensor **value_grad);

#endif
