/* A backward pass while tracing, when the tape has branches and loops.
 *
 * Each gradient has a flag that says on which paths it exists, and is zeros on the others. A rule
 * runs under the flag of its gradient, so the side not taken computes nothing and leaks no NaN. A
 * loop's nodes are visited once, inside a loop that goes back over the same trips. */
#ifndef COTAN_AUTOGRAD_REGIONS_H
#define COTAN_AUTOGRAD_REGIONS_H

#include "autograd/plan.h"

/* Gives the plan's visits their flags. Nothing is open until cti_enter_visit. */
ct_status cti_begin_traced_pass(cti_plan *plan);

/* Opens and closes regions for the visit. It deals with a node where paths meet by itself. */
ct_status cti_enter_visit(const cti_plan *plan, cti_visit *visit, bool *runs_rule);

/* Closes what is open, ahead of a visit that is in no loop. For one that is, it stores false. */
ct_status cti_close_regions_before(const cti_plan *plan, const cti_visit *visit, bool *is_closed);

/* Call it before changing a gradient of the receiver. */
ct_status cti_before_delivery(cti_visit *receiver, const ct_tensor *input);

/* Whether the node is not visited again, by another trip or another side of a branch. */
bool cti_may_free_saved_values(const cti_plan *plan, const cti_node *node);

/* Always call it. It closes what is open, and gives the status to go on with. */
ct_status cti_end_traced_pass(const cti_plan *plan, ct_status status);

#endif
