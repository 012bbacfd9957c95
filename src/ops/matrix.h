/* What the ops of linear algebra share. These run in the open scope. */
#ifndef COTAN_OPS_MATRIX_H
#define COTAN_OPS_MATRIX_H

#include "ops/floats.h"

static inline int64_t cti_rows(const ct_tensor *matrices) {
    return matrices->layout.shape[matrices->layout.rank - 2];
}

static inline int64_t cti_columns(const ct_tensor *matrices) {
    return matrices->layout.shape[matrices->layout.rank - 1];
}

/* Argument 0 must be floats of rank 2 or more. */
ct_status cti_require_matrices(const cti_arg *args);
ct_status cti_require_square(const cti_arg *args);

/* The layout of a result that has `rank` axes of its own for each of the matrices. */
ct_status cti_per_matrix(cti_layout *layout, ct_dtype dtype, const ct_tensor *matrices, int rank,
                         const int64_t *shape);

/* An identity for each of some square matrices, as a view of one. */
ct_tensor *cti_identities(const ct_tensor *like);

/* A gradient of an op with several outputs, which is zeros where that output was not used. */
static inline ct_tensor *cti_grad_or_zeros(const cti_vjp *vjp, int output) {
    return vjp->grads[output] ? vjp->grads[output] : cti_broadcast_zeros(vjp->outputs[output]);
}

bool cti_all_have_one_half_dtype(const cti_arg *args, int count);
ct_status cti_call_widened(cti_op *op, const cti_arg *args, int count, ct_tensor **outputs);

/* Defines id_variant, with which op_id and its derivative see half types as float32. */
#define CTI_WIDENS(id, argument_count, output_count)                                               \
    static cti_op op_##id;                                                                         \
    static ct_status widened_##id(const cti_arg *args, ct_tensor **outputs) {                      \
        return cti_call_widened(&op_##id, args, argument_count, outputs);                          \
    }                                                                                              \
    static cti_op *id##_variant(const cti_arg *args) {                                             \
        static cti_op widened = {                                                                  \
            .name = #id, .extra_outputs = (output_count)-1, .decompose_many = widened_##id};       \
        return cti_all_have_one_half_dtype(args, argument_count) ? &widened : NULL;                \
    }

#endif
