/* A loop, as the tracer and the tape know it. A backward loop is a relative of the loop that it
 * differentiates: it goes over the same trips, and can read what any relative made in each. */
#ifndef COTAN_DISPATCH_TRACE_CYCLE_H
#define COTAN_DISPATCH_TRACE_CYCLE_H

#include "dispatch/trace/merge.h"

/* A history that goes round the loop. The first's edges are its start and the end of a trip. */
typedef struct cti_carry {
    cti_node *node, *exit;
    const cti_layout *layout;
    int device;
    int number_position; /* among the carried values, of its cti_history_number */
} cti_carry;

struct cti_cycle {
    cti_cycle *outer;
    const cti_cycle *origin; /* the first of its relatives */
    bool runs_with_origin;   /* on every path */
    cti_statement *statement;
    cti_level *level;
    uint64_t first_sequence;
    CTI_LIST(cti_carry *) carries;
};

/* Makes the body current. `control` is the first condition, or for a relative the count of trips.
 */
cti_cycle *cti_open_cycle(cti_trace *trace, cti_ssa *control, const cti_cycle *relative);

/* Undoes the body's changes, and makes the level around it current. */
void cti_leave_cycle(cti_trace *trace, cti_cycle *cycle);

/* The same, and adds the loop to the graph. */
ct_status cti_place_cycle(cti_trace *trace, cti_cycle *cycle);

/* The innermost open loop that is a relative of this one, or NULL. */
const cti_cycle *cti_open_relative(const cti_trace *trace, const cti_cycle *cycle);

/* These may be called while levels inside the body are open. They return the new carried value's
 * position, or -1. */
int cti_carry_value(cti_trace *trace, cti_cycle *cycle, const cti_ssa *like, cti_ssa *initial);
int cti_carry_held(cti_trace *trace, cti_cycle *cycle, const cti_held *initial,
                   const cti_layout *layout, int device, bool as_zeros);
int cti_carry_flag(cti_trace *trace, cti_cycle *cycle, cti_flag initial);

/* The shells may be NULL. */
cti_carry *cti_carry_history(cti_trace *trace, cti_cycle *cycle, ct_tensor *initial,
                             const cti_layout *layout, int device);
ct_status cti_yield_history(cti_trace *trace, cti_cycle *cycle, cti_carry *carry, ct_tensor *next);

/* A carried value in the body, or after the loop. `carry` may be NULL. It is a reference that no
 * scope owns. */
ct_tensor *cti_carried_tensor(cti_trace *trace, cti_ssa *value, const cti_layout *layout,
                              int device, const cti_carry *carry, bool is_after);

static inline cti_ssa *cti_carried_param(const cti_cycle *cycle, int position) {
    return cycle->level->region->params.items[position];
}

static inline cti_ssa **cti_carried_yield(const cti_cycle *cycle, int position) {
    return &cycle->level->region->yields.items[position];
}

/* Position 0 is the count of trips. */
static inline cti_ssa *cti_carried_result(const cti_cycle *cycle, int position) {
    return cycle->statement->results.items[position].value;
}

#endif
