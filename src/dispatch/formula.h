/* Running an expression of elementwise ops in one pass over memory, outside a graph.
 *
 * While a formula is open, an elementwise op allocates its result but only adds its instruction to
 * a loop program. Closing it runs the program for the one result, and the others are never written.
 * Any other kernel first has all of them written. The bits are those of the separate ops. */
#ifndef COTAN_DISPATCH_FORMULA_H
#define COTAN_DISPATCH_FORMULA_H

#include "dispatch/run.h"

/* The value of `expression`, whose ops mostly give the shape of the tensor `like`. No other tensor
 * that it makes may be used afterwards, nor may it read one's data. `name` is for the profiler. */
#define CTI_FORMULA(name, like, expression)                                                        \
    (cti_open_formula(name, like), cti_close_formula(expression))

/* It opens none for small tensors, in a graph, or if the tape may save what the ops make. */
void cti_open_formula(const char *name, const ct_tensor *like);
ct_tensor *cti_close_formula(ct_tensor *result);

/* ---- For the dispatcher ---- */

extern _Thread_local struct cti_formula *cti_current_formula;

/* Whether the open formula took the call, whose `output` is new. */
bool cti_add_to_formula(const cti_call *call, ct_tensor *output);

/* Writes the results of all of the calls that it has taken. */
ct_status cti_settle_formula(void);

/* The dtype to which an elementwise call converts its argument `arg`. */
ct_dtype cti_loaded_dtype(const cti_call *call, int arg, const ct_tensor *output);

/* As cti_run_kernel, for a large loop program outside a graph. */
ct_status cti_run_program(const char *name, const cti_loop *loop, ct_tensor *const *inputs,
                          ct_tensor *const *outputs);

#endif
