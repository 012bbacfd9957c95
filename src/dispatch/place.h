/* Choosing the device on which a call runs. */
#ifndef COTAN_DISPATCH_PLACE_H
#define COTAN_DISPATCH_PLACE_H

#include "dispatch/run.h"

/* Sets the call's device, or fails if its tensors do not go together. `op` is before `variant`. */
ct_status cti_place_call(cti_call *call, const cti_op *op);

/* Fails if the host asks for a result of this call in a tensor on another device. */
ct_status cti_check_destination(const cti_call *call, const ct_tensor *target);

/* Reports that these two cannot be used together. */
ct_status cti_refuse_devices(int first, int second);

/* The tensor itself if it is on `device`, or else a copy with history, in the open scope. */
ct_tensor *cti_moved_to(int device, ct_tensor *tensor);

#endif
