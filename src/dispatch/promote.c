#include "dispatch/promote.h"

#include "base/numbers.h"
#include "tensor/scope.h"

ct_dtype cti_result_type(ct_tensor *const *tensors, int count) {
    enum { WEAK, RANK_0, OTHER, TIERS };
    ct_dtype tiers[TIERS] = {CT_BOOL, CT_BOOL, CT_BOOL}; /* bool changes nothing */
    for (int i = 0; i < count; i++) {
        const ct_tensor *tensor = tensors[i];
        ct_dtype dtype = tensor->layout.dtype;
        int tier = tensor->weak ? WEAK : tensor->layout.rank == 0 ? RANK_0 : OTHER;
        if (tier == WEAK && cti_is_float(dtype))
            dtype = ct_get_default_dtype();
        tiers[tier] = tiers[tier] == CT_BOOL || tiers[tier] == dtype
                          ? dtype
                          : ct_promote_types(tiers[tier], dtype);
    }
    ct_dtype result = tiers[OTHER];
    for (int tier = RANK_0; tier >= WEAK; tier--)
        if (cti_category(tiers[tier]) > cti_category(result))
            result = tiers[tier];
    return result;
}

ct_status cti_broadcast_layout(cti_layout *layout, ct_dtype dtype, ct_tensor *const *tensors,
                               int count) {
    enum { FOLLOWED = 4 };
    const cti_layout *followed[FOLLOWED];
    int rank = 0;
    int64_t shape[CT_MAX_RANK] = {0};
    bool contiguous = true;
    for (int i = 0; i < count; i++) {
        const cti_layout *operand = &tensors[i]->layout;
        contiguous &= tensors[i]->contiguous;
        if (i < FOLLOWED)
            followed[i] = operand;
        if (cti_broadcast_with(&rank, shape, operand->rank, operand->shape))
            continue;
        int other = 0;
        for (; other < i - 1; other++) {
            cti_layout pair = tensors[other]->layout;
            if (!cti_broadcast_with(&pair.rank, pair.shape, operand->rank, operand->shape))
                break;
        }
        return cti_fail(CT_ERROR_SHAPE, "the shapes %s and %s do not broadcast",
                        CTI_SHAPE(tensors[other]), CTI_SHAPE(tensors[i]));
    }
    CTI_TRY(cti_layout_init(layout, dtype, rank, shape));
    if (!contiguous)
        cti_follow_strides(layout, followed, (int)cti_min(count, FOLLOWED));
    return CT_OK;
}

static ct_status check_promoted(const cti_op *op, ct_dtype *dtype) {
    if (cti_is_float(*dtype)) {
        if (!(op->flags & CTI_REFUSES_FLOAT))
            return CT_OK;
    } else if (op->flags & CTI_GIVES_FLOAT) {
        *dtype = ct_get_default_dtype();
        return CT_OK;
    } else if (op->flags & (*dtype == CT_BOOL ? CTI_TAKES_BOOL : CTI_TAKES_INTEGERS)) {
        return CT_OK;
    }
    return cti_fail(CT_ERROR_DTYPE, "%s tensors are not supported", ct_dtype_name(*dtype));
}

ct_status cti_infer_elementwise(cti_call *call, cti_layout *output) {
    cti_opcode opcode = call->op->opcode;
    int arity = cti_opcode_arity(opcode);
    ct_tensor *operands[3] = {call->args[0].tensor};
    const ct_tensor *first = operands[0];
    bool alike = first->contiguous && first->layout.rank > 0, all_weak = first->weak;
    for (int i = 1; i < arity; i++) {
        const ct_tensor *operand = operands[i] = call->args[i].tensor;
        all_weak &= operand->weak;
        alike = alike && (operand->weak ? cti_is_float(first->layout.dtype)
                                        : operand->contiguous &&
                                              operand->layout.dtype == first->layout.dtype &&
                                              cti_same_shape(&operand->layout, &first->layout));
    }
    int condition = opcode == CTI_WHERE;
    if (condition && first->layout.dtype != CT_BOOL)
        return cti_fail(CT_ERROR_DTYPE, "the condition must be bool, not %s", CTI_DTYPE(first));
    ct_dtype dtype =
        alike ? first->layout.dtype : cti_result_type(operands + condition, arity - condition);
    CTI_TRY(check_promoted(call->op, &dtype));
    /* A rule's arithmetic on numbers, such as exponent - 1, loses neither precision nor weakness.
     */
    call->weak = all_weak && cti_in_library_scope();
    call->promoted = call->weak && cti_is_float(dtype) ? CT_FLOAT64 : dtype;
    dtype = cti_is_comparison(opcode) ? CT_BOOL : call->promoted;
    if (!alike)
        return cti_broadcast_layout(output, dtype, operands, arity);
    cti_layout_copy(output, &first->layout);
    output->dtype = dtype;
    output->offset = 0;
    return CT_OK;
}
