/* What the files of activations share. */
#ifndef COTAN_OPS_ACTIVATION_H
#define COTAN_OPS_ACTIVATION_H

#include <cotan/tensor.h>

/* `grad` where `gate` is positive, and 0 elsewhere. Unlike a mask, it keeps `gate` in the history,
 * so the next derivative is 0 rather than missing. */
ct_tensor *cti_where_positive(ct_tensor *gate, ct_tensor *grad);

#endif
