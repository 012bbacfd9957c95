/* Checks on the values in tensors, for composites. */
#ifndef COTAN_OPS_CHECK_H
#define COTAN_OPS_CHECK_H

#include <cotan/tensor.h>

/* Fails with CT_ERROR_VALUE unless all of `holds` is true. In a graph, it is the run that fails. */
ct_status cti_require_all(ct_tensor *holds, const char *message);

#endif
