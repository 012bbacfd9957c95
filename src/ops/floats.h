/* What functions of floats share. Their operands promote together, integers become the default
 * float dtype, and half types compute in float32. These run in the open scope. */
#ifndef COTAN_OPS_FLOATS_H
#define COTAN_OPS_FLOATS_H

#include "dispatch/promote.h"
#include "ops/family.h"

/* The float dtype of a function of the first one or two arguments. */
static inline ct_dtype cti_float_result(const cti_arg *args, int count) {
    ct_dtype dtype = cti_result_type((ct_tensor *[]){args[0].tensor, args[count - 1].tensor}, 2);
    return cti_is_float(dtype) ? dtype : ct_get_default_dtype();
}

/* `x` in the type that a result of `dtype` is computed in. */
static inline ct_tensor *cti_computing(ct_tensor *x, ct_dtype dtype) {
    return ct_to(x, cti_compute_dtype(dtype));
}

static inline ct_tensor *cti_plus(ct_tensor *x, double term) {
    return ct_add(x, ct_scalar(term));
}

static inline ct_tensor *cti_is_zero(ct_tensor *x) {
    return ct_eq(x, ct_scalar_int(0));
}

/* `x`, with `value` where the condition holds. */
static inline ct_tensor *cti_replaced(ct_tensor *x, ct_tensor *condition, double value) {
    return ct_where(condition, ct_scalar(value), x);
}

/* Shape rules for such functions of one and of two tensors. */
ct_status cti_infer_float_of_one(const cti_arg *args, cti_layout *output);
ct_status cti_infer_float_of_two(const cti_arg *args, cti_layout *output);

/* Defines a composite and its public function. `value` is an expression of x, the input. */
#define CTI_FLOAT_COMPOSITE(id, forms, value, text)                                                \
    static ct_tensor *compose_##id(const cti_arg *args) {                                          \
        ct_dtype dtype = cti_float_result(args, 1);                                                \
        ct_tensor *x = cti_computing(args[0].tensor, dtype);                                       \
        return ct_to(value, dtype);                                                                \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input",                                                               \
        .doc = (text),                                                                             \
        .flags = (forms),                                                                          \
        .decompose = compose_##id,                                                                 \
    };                                                                                             \
    CTI_UNARY_FUNCTION(id)

#endif
