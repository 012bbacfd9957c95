/* Mixed precision. */
#ifndef COTAN_AUTOCAST_H
#define COTAN_AUTOCAST_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* With CT_BFLOAT16 or CT_FLOAT16, this thread's matrix products, convolutions and attention convert
 * their inputs to that dtype, and its losses and factorizations convert theirs to float32. Tensors
 * of float64, in-place ops and the derivatives of ops are left alone. A gradient has the dtype of
 * its tensor, so the weights stay in float32. CT_FLOAT32 turns it off, as it is at first. */
CT_API ct_status ct_set_autocast(ct_dtype dtype);
CT_API ct_dtype ct_get_autocast(void);

#ifdef __cplusplus
}
#endif

#endif
