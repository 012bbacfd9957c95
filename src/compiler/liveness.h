/* Where values are read.
 *
 * Positions count from 1 in program order: one for each statement, then one for the end of each of
 * its regions, after their statements. A read inside a loop of a value from outside counts at the
 * end of that loop's body. */
#ifndef COTAN_COMPILER_LIVENESS_H
#define COTAN_COMPILER_LIVENESS_H

#include "ir/graph.h"

typedef CTI_LIST(int) cti_positions;

typedef struct cti_liveness {
    cti_positions *reads; /* by value, ascending */
    cti_positions ends;   /* by position: for a statement, the end of its first region; and for
                             the end of a first branch, that of the second */
} cti_liveness;

/* The positions after `after` and up to `last`: a branch that the path at hand does not take. */
typedef struct cti_untaken {
    int after, last;
    const struct cti_untaken *outer;
} cti_untaken;

ct_status cti_find_liveness(cti_liveness *liveness, cti_pool *pool, const cti_routine *routine);

bool cti_is_read_after(const cti_liveness *liveness, const cti_ssa *value, int position,
                       const cti_untaken *untaken);

#endif
