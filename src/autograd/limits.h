/* Where a traced backward pass has to stop, and when that is refused. */
#ifndef COTAN_AUTOGRAD_LIMITS_H
#define COTAN_AUTOGRAD_LIMITS_H

#include "autograd/backward.h"
#include "autograd/plan.h"

/* True for the caller's history, and for an edge to an earlier trip of a loop around the pass. */
bool cti_stops_traced_pass(const cti_node *node);

/* True if each trip of a loop that has ended made the node anew. */
bool cti_is_in_past_loop(const cti_node *node);

/* Fails where stopping, or not knowing which tensor an input is, would change a gradient. */
ct_status cti_check_traced_pass(const cti_plan *plan, const cti_request *request);

#endif
