/* The passes over a routine, in the order in which they run. */
#ifndef COTAN_COMPILER_PASSES_H
#define COTAN_COMPILER_PASSES_H

#include "ir/graph.h"

/* Copies `from` into the empty graph of `to`, folding and sharing what it can. The later passes
 * rely on the form that it gives:
 *   - A loop has no axis of size 1. Each of its operands has the loop's shape, or rank 0 if it is
 *     one element, so two name the same elements only if their layouts are the same pointer.
 *   - Only tensors of more than 8 bytes are unspecified. An empty stack is a constant.
 *   - A value has a home only if that input has a final. */
ct_status cti_simplify(cti_routine *to, const cti_routine *from);

ct_status cti_remove_dead_code(cti_routine *routine);

/* Moves all work to a device, but for the statements that write an input elsewhere. It decomposes
 * the composites that have no kernel there. The routine has to be simplified again afterwards. */
ct_status cti_retarget(cti_routine *routine, int device);

ct_status cti_pool_before_relu(cti_routine *routine);

/* Joins loop programs that pass elements to one another. */
ct_status cti_fuse(cti_routine *routine);

#endif
