/* One direction of one recurrent layer, for the ops that stack layers. These run in the open scope.
 */
#ifndef COTAN_OPS_RECURRENCE_H
#define COTAN_OPS_RECURRENCE_H

#include "ir/sequence.h"

/* Both take the arguments of `recurrence` in ir/sequence.h, and give its hidden states and
 * memories. The second multiplies each hidden state by an LSTM's `projection`, and checks nothing.
 */
ct_status cti_recurrence(const cti_arg *args, ct_tensor **outputs);
ct_status cti_projected_recurrence(const cti_arg *args, ct_tensor *projection, ct_tensor **outputs);

/* Checks that the steps have these rows in all, the first has all sequences, and none grows. */
ct_status cti_check_steps(const cti_steps *steps);

/* The row that each sequence has at its last turn, of a matrix with a row for each of its steps. */
ct_tensor *cti_last_rows(ct_tensor *matrix, const cti_steps *steps);

#endif
