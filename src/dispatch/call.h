/* Applying ops for the public functions, whose results belong to the open scope. */
#ifndef COTAN_DISPATCH_CALL_H
#define COTAN_DISPATCH_CALL_H

#include "dispatch/dispatch.h"

#define CTI_ARGS(...)                                                                              \
    (const cti_arg[]){__VA_ARGS__}, (int)(sizeof((const cti_arg[]){__VA_ARGS__}) / sizeof(cti_arg))

#define CTI_CALL(op, ...) cti_call_one(&(op), CTI_ARGS(__VA_ARGS__))
#define CTI_CALL_MANY(op, outputs, ...) cti_call_many(&(op), CTI_ARGS(__VA_ARGS__), outputs)
#define CTI_CALL_IN_PLACE(op, ...) cti_apply_in_place(&(op), CTI_ARGS(__VA_ARGS__))

/* Output 0 of the op, or NULL. */
ct_tensor *cti_call_one(cti_op *op, const cti_arg *args, int count);

/* For an op with two outputs: returns the first, and stores the second unless `second` is NULL. */
ct_tensor *cti_call_pair(cti_op *op, const cti_arg *args, int count, ct_tensor **second);

/* On failure the outputs are NULL. */
ct_status cti_call_many(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs);

/* The same for an op that gives a list, of a length that the public function `name` knows. */
ct_status cti_call_list(const char *name, cti_op *op, const cti_arg *args, int count,
                        ct_tensor **outputs, int output_count);

/* Closes a scope of the library's at the end of the public function `name`, and passes on its
 * result. `input` is the argument that the result might be. */
ct_tensor *cti_return(const char *name, ct_tensor *result, const ct_tensor *input);
ct_status cti_return_status(const char *name, ct_status status);

#endif
