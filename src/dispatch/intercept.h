/* Letting a later layer change the arguments of the ops that a thread applies. */
#ifndef COTAN_DISPATCH_INTERCEPT_H
#define COTAN_DISPATCH_INTERCEPT_H

#include "dispatch/run.h"

/* While set, cti_apply calls it in place of cti_finish_call. */
extern _Thread_local ct_status (*cti_interceptor)(cti_call *call, ct_tensor **outputs);

#endif
