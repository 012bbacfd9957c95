/* Choosing between values: by a mask, or the greater or the lesser. */
#include "dispatch/promote.h"
#include "dispatch/write.h"
#include "ops/family.h"

#define TWO_OPERANDS "Operand input, Operand other"

enum { BOTH = CTI_SAVE(0) | CTI_SAVE(1), ALL_THREE = BOTH | CTI_SAVE(2) };

enum { TOO_SMALL = 1, TOO_LARGE = 2 };

static ct_tensor *keep_failure(const cti_arg *args) {
    (void)args;
    return NULL;
}

/* The variant of an op that picks among `count` operands. It refuses a number that would be picked
 * and then wrap in an integer result. `picks` has, for each operand, the misfits that would be. */
static cti_op *refuse_misfit(const cti_arg *operands, int count, const unsigned *picks) {
    static cti_op refusing = {.name = "overflow", .decompose = keep_failure};
    ct_tensor *tensors[3];
    for (int i = 0; i < count; i++) {
        tensors[i] = operands[i].tensor;
        if (cti_is_float(tensors[i]->layout.dtype))
            return NULL;
    }
    for (int i = 0; i < count; i++) {
        double number;
        if (cti_known_number(tensors[i], &number) &&
            picks[i] & (number < 0 ? TOO_SMALL : TOO_LARGE) &&
            cti_check_scalar_fits(tensors[i], cti_result_type(tensors, count)) != CT_OK)
            return &refusing;
    }
    return NULL;
}

static ct_tensor *where_bytes(const cti_arg *args) {
    return ct_where(ct_to(args[0].tensor, CT_BOOL), args[1].tensor, args[2].tensor);
}

/* Programs from before PyTorch had bool still use uint8 masks. */
static cti_op *where_variant(const cti_arg *args) {
    static cti_op converting = {.name = "where", .decompose = where_bytes};
    if (args[0].tensor->layout.dtype == CT_UINT8)
        return &converting;
    return refuse_misfit(args + 1, 2, (unsigned[]){TOO_SMALL | TOO_LARGE, TOO_SMALL | TOO_LARGE});
}

static cti_op *greater_variant(const cti_arg *args) {
    return refuse_misfit(args, 2, (unsigned[]){TOO_LARGE, TOO_LARGE});
}

static cti_op *lesser_variant(const cti_arg *args) {
    return refuse_misfit(args, 2, (unsigned[]){TOO_SMALL, TOO_SMALL});
}

static ct_tensor *only_where(ct_tensor *condition, ct_tensor *grad) {
    return ct_where(condition, grad, ct_scalar(0));
}

static ct_tensor *except_where(ct_tensor *condition, ct_tensor *grad) {
    return ct_where(condition, ct_scalar(0), grad);
}

static ct_tensor *where_grad(cti_vjp *vjp) {
    return (vjp->arg == 1 ? only_where : except_where)(vjp->args[0].tensor, vjp->grad);
}

static cti_op op_where = {
    .name = "where",
    .signature = "Tensor condition, Operand input, Operand other",
    .doc = "`input` where the condition is true, and `other` elsewhere.",
    .flags = CTI_FUNCTION | CTI_TAKES_ALL,
    .variant = where_variant,
    .opcode = CTI_WHERE,
    .grad = where_grad,
    .saves = {0, CTI_SAVE(0), CTI_SAVE(0)},
};

ct_tensor *ct_where(ct_tensor *condition, ct_tensor *if_true, ct_tensor *if_false) {
    return CTI_CALL(op_where, CTI_TENSOR(condition), CTI_TENSOR(if_true), CTI_TENSOR(if_false));
}

static ct_tensor *masked_fill(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *value = args[2].tensor;
    if (cti_require_dtype("the mask", args[1].tensor, CT_BOOL) != CT_OK ||
        cti_require_shape("the value", value, 0, NULL) != CT_OK ||
        cti_check_scalar_fits(value, x->layout.dtype) != CT_OK)
        return NULL;
    return ct_contiguous(ct_where(args[1].tensor, ct_to(value, x->layout.dtype), x));
}

static cti_op op_masked_fill = {
    .name = "masked_fill",
    .signature = "Tensor input, Tensor mask, Operand value",
    .doc = "The input, with `value` wherever the mask is true.",
    .flags = CTI_EVERYWHERE,
    .decompose = masked_fill,
};

ct_tensor *ct_masked_fill(ct_tensor *x, ct_tensor *mask, ct_tensor *value) {
    return CTI_CALL(op_masked_fill, CTI_TENSOR(x), CTI_TENSOR(mask), CTI_TENSOR(value));
}

/* `loses` is ct_lt for a maximum and ct_gt for a minimum. Equal operands share the gradient. */
static ct_tensor *extreme_grad(cti_vjp *vjp, ct_tensor *(*loses)(ct_tensor *, ct_tensor *)) {
    ct_tensor *own = vjp->args[vjp->arg].tensor, *other = vjp->args[1 - vjp->arg].tensor;
    ct_tensor *shared = ct_where(ct_eq(own, other), ct_mul(vjp->grad, ct_scalar(0.5)), vjp->grad);
    return except_where(loses(own, other), shared);
}

static ct_tensor *maximum_grad(cti_vjp *vjp) {
    return extreme_grad(vjp, ct_lt);
}

static cti_op op_maximum = {
    .name = "maximum",
    .signature = TWO_OPERANDS,
    .doc = "The greater of each pair, or NaN if either is.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_TAKES_ALL,
    .variant = greater_variant,
    .opcode = CTI_MAXIMUM,
    .grad = maximum_grad,
    .saves = {BOTH, BOTH},
};

CTI_BINARY_FUNCTION(maximum)

static ct_tensor *minimum_grad(cti_vjp *vjp) {
    return extreme_grad(vjp, ct_gt);
}

static cti_op op_minimum = {
    .name = "minimum",
    .signature = TWO_OPERANDS,
    .doc = "The lesser of each pair, or NaN if either is.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_TAKES_ALL,
    .variant = lesser_variant,
    .opcode = CTI_MINIMUM,
    .grad = minimum_grad,
    .saves = {BOTH, BOTH},
};

CTI_BINARY_FUNCTION(minimum)

/* Unlike maximum and minimum, a clamp gives the input all of the gradient at a bound. */
static ct_tensor *clamp_min_grad(cti_vjp *vjp) {
    return only_where((vjp->arg == 0 ? ct_ge : ct_lt)(vjp->args[0].tensor, vjp->args[1].tensor),
                      vjp->grad);
}

static cti_op op_clamp_min = {
    .name = "clamp_min",
    .signature = "Tensor input, Operand min",
    .doc = "Raises the elements below `min` to it.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_ALL,
    .variant = greater_variant,
    .opcode = CTI_MAXIMUM,
    .grad = clamp_min_grad,
    .saves = {BOTH, BOTH},
};

static ct_tensor *clamp_max_grad(cti_vjp *vjp) {
    return only_where((vjp->arg == 0 ? ct_le : ct_gt)(vjp->args[0].tensor, vjp->args[1].tensor),
                      vjp->grad);
}

static cti_op op_clamp_max = {
    .name = "clamp_max",
    .signature = "Tensor input, Operand max",
    .doc = "Lowers the elements above `max` to it.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_ALL,
    .variant = lesser_variant,
    .opcode = CTI_MINIMUM,
    .grad = clamp_max_grad,
    .saves = {BOTH, BOTH},
};

static ct_tensor *clamp_without_min(const cti_arg *args) {
    if (!cti_present(&args[2]))
        return cti_fail_null(CT_ERROR_VALUE, "at least one of min and max is needed");
    return CTI_CALL(op_clamp_max, args[0], args[2]);
}

static cti_op *clamp_variant(const cti_arg *args) {
    static cti_op without_min = {.name = "clamp", .decompose = clamp_without_min};
    if (!cti_present(&args[1]))
        return &without_min;
    if (cti_present(&args[2]))
        return refuse_misfit(args, 3, (unsigned[]){0, TOO_LARGE, TOO_SMALL});
    cti_op *refusing = greater_variant(args);
    return refusing ? refusing : &op_clamp_min;
}

static ct_tensor *clamp_grad(cti_vjp *vjp) {
    ct_tensor *x = vjp->args[0].tensor, *min = vjp->args[1].tensor, *max = vjp->args[2].tensor;
    ct_tensor *chosen = vjp->arg == 0   ? ct_logical_and(ct_ge(x, min), ct_le(x, max))
                        : vjp->arg == 1 ? ct_logical_and(ct_lt(x, min), ct_le(min, max))
                                        : ct_logical_or(ct_gt(x, max), ct_lt(max, min));
    return only_where(chosen, vjp->grad);
}

static cti_op op_clamp = {
    .name = "clamp",
    .aliases = "clip",
    .signature = "Tensor input, Operand? min=None, Operand? max=None",
    .doc = "Limits each element to the range from `min` to `max`.",
    .flags = CTI_EVERYWHERE | CTI_TAKES_INTEGERS,
    .variant = clamp_variant,
    .opcode = CTI_CLAMP,
    .grad = clamp_grad,
    .saves = {ALL_THREE, ALL_THREE, ALL_THREE},
};

ct_tensor *ct_clamp(ct_tensor *x, ct_tensor *min, ct_tensor *max) {
    return CTI_CALL(op_clamp, CTI_TENSOR(x), cti_optional(min), cti_optional(max));
}

ct_status ct_clamp_(ct_tensor *x, ct_tensor *min, ct_tensor *max) {
    return CTI_CALL_IN_PLACE(op_clamp, CTI_TENSOR(x), cti_optional(min), cti_optional(max));
}

cti_op *const cti_choose_ops[] = {
    &op_where,     &op_masked_fill, &op_maximum, &op_minimum,
    &op_clamp_min, &op_clamp_max,   &op_clamp,   NULL,
};
