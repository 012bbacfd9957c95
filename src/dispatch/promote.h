/* Broadcasting and type promotion. */
#ifndef COTAN_DISPATCH_PROMOTE_H
#define COTAN_DISPATCH_PROMOTE_H

#include "dispatch/run.h"

/* PyTorch's rule: tensors of rank 0, and after them weak ones, count only if they are of a higher
 * category (bool, integer, float) than the rest. */
ct_dtype cti_result_type(ct_tensor *const *tensors, int count);

/* The dense layout that the tensors broadcast to, which follows their order of axes in memory. */
ct_status cti_broadcast_layout(cti_layout *layout, ct_dtype dtype, ct_tensor *const *tensors,
                               int count);

/* The shape and dtype rule of an elementwise op. */
ct_status cti_infer_elementwise(cti_call *call, cti_layout *output);

#endif
