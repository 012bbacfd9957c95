/* Linear systems, for the derivatives of factorizations. They run in the open scope. */
#ifndef COTAN_OPS_SOLVE_H
#define COTAN_OPS_SOLVE_H

#include <cotan/tensor.h>

/* The x with x a = b, for a triangular a. */
ct_tensor *cti_solve_from_right(ct_tensor *a, ct_tensor *b, bool upper, bool unit_diagonal);

/* ct_solve for batches of one shape, where a singular matrix gives infinities and no error. */
ct_tensor *cti_solve_unchecked(ct_tensor *a, ct_tensor *b);

#endif
