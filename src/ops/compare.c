/* Comparisons, logic and bits. */
#include "dispatch/promote.h"
#include "dispatch/write.h"
#include "ops/family.h"

#define TWO_OPERANDS "Operand input, Operand other"

#define BINARY(id, other_names, code, dtypes, text)                                                \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .aliases = (other_names),                                                                  \
        .signature = TWO_OPERANDS,                                                                 \
        .doc = (text),                                                                             \
        .flags = CTI_EVERYWHERE | CTI_NO_GRADIENT | (dtypes),                                      \
        .opcode = (code),                                                                          \
    };                                                                                             \
    CTI_BINARY_FUNCTION(id)

enum { BITS = CTI_TAKES_ALL | CTI_REFUSES_FLOAT, SHIFTS = CTI_TAKES_INTEGERS | CTI_REFUSES_FLOAT };

BINARY(eq, NULL, CTI_EQ, CTI_TAKES_ALL, "input == other.")
BINARY(ne, "not_equal", CTI_NE, CTI_TAKES_ALL, "input != other.")
BINARY(lt, "less", CTI_LT, CTI_TAKES_ALL, "input < other.")
BINARY(le, "less_equal", CTI_LE, CTI_TAKES_ALL, "input <= other.")
BINARY(gt, "greater", CTI_GT, CTI_TAKES_ALL, "input > other.")
BINARY(ge, "greater_equal", CTI_GE, CTI_TAKES_ALL, "input >= other.")
BINARY(bitwise_and, NULL, CTI_AND, BITS, "input & other.")
BINARY(bitwise_or, NULL, CTI_OR, BITS, "input | other.")
BINARY(bitwise_xor, NULL, CTI_XOR, BITS, "input ^ other.")
BINARY(bitwise_left_shift, NULL, CTI_SHIFT_LEFT, SHIFTS, "input << other.")
BINARY(bitwise_right_shift, NULL, CTI_SHIFT_RIGHT, SHIFTS, "input >> other, keeping the sign.")

static cti_op op_bitwise_not = {
    .name = "bitwise_not",
    .signature = "Tensor input",
    .doc = "~input.",
    .flags = CTI_EVERYWHERE | CTI_NO_GRADIENT | BITS,
    .opcode = CTI_NOT,
};

CTI_UNARY_FUNCTION(bitwise_not)

#define LOGICAL(operation)                                                                         \
    static ct_tensor *logical_##operation(const cti_arg *args) {                                   \
        return ct_bitwise_##operation(ct_to(args[0].tensor, CT_BOOL),                              \
                                      ct_to(args[1].tensor, CT_BOOL));                             \
    }                                                                                              \
    static cti_op op_logical_##operation = {                                                       \
        .name = "logical_" #operation,                                                             \
        .signature = "Tensor input, Tensor other",                                                 \
        .doc = "The logical " #operation " of two tensors, in which all but 0 is true.",           \
        .flags = CTI_EVERYWHERE | CTI_NO_GRADIENT,                                                 \
        .decompose = logical_##operation,                                                          \
    };                                                                                             \
    CTI_BINARY_FUNCTION(logical_##operation)

LOGICAL(and)
LOGICAL(or)
LOGICAL(xor)

/* `test` is an expression of x. */
#define PREDICATE(id, forms, test, text)                                                           \
    static ct_tensor *test_##id(const cti_arg *args) {                                             \
        ct_tensor *x = args[0].tensor;                                                             \
        return test;                                                                               \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input",                                                               \
        .doc = (text),                                                                             \
        .flags = (forms) | CTI_NO_GRADIENT,                                                        \
        .decompose = test_##id,                                                                    \
    };                                                                                             \
    CTI_UNARY_FUNCTION(id)

static ct_tensor *magnitude(ct_tensor *x) {
    return cti_is_float(x->layout.dtype) ? ct_abs(x) : x; /* an integer only has to be finite */
}

/* As float32, so that no default dtype rounds a large integer up to it. */
static ct_tensor *infinity(void) {
    return ct_full(CT_FLOAT32, 0, NULL, INFINITY);
}

PREDICATE(logical_not, CTI_EVERYWHERE, ct_eq(x, ct_scalar_bool(false)),
          "True where the input is 0.")
PREDICATE(isnan, CTI_FUNCTION | CTI_METHOD, ct_ne(x, x), "True where the input is NaN.")
PREDICATE(isinf, CTI_FUNCTION | CTI_METHOD, ct_eq(magnitude(x), infinity()),
          "True where the input is infinite.")
PREDICATE(isfinite, CTI_FUNCTION | CTI_METHOD, ct_lt(magnitude(x), infinity()),
          "True where the input is neither infinite nor NaN.")

static ct_tensor *isclose(const cti_arg *args) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    if (cti_require_dtype("other", b, a->layout.dtype) != CT_OK)
        return NULL;
    if (!(args[2].real >= 0 && args[3].real >= 0))
        return cti_fail_null(CT_ERROR_VALUE, "rtol and atol must be at least 0");
    ct_dtype dtype =
        cti_is_float(a->layout.dtype) ? cti_compute_dtype(a->layout.dtype) : CT_FLOAT64;
    ct_tensor *distance = ct_abs(ct_sub(ct_to(a, dtype), ct_to(b, dtype)));
    ct_tensor *allowed =
        ct_addcmul(ct_scalar(args[3].real), ct_abs(ct_to(b, dtype)), ct_scalar(args[2].real));
    ct_tensor *close =
        ct_logical_or(ct_eq(a, b), ct_logical_and(ct_isfinite(distance), ct_le(distance, allowed)));
    return args[4].integer ? ct_logical_or(close, ct_logical_and(ct_isnan(a), ct_isnan(b))) : close;
}

static cti_op op_isclose = {
    .name = "isclose",
    .signature =
        "Tensor input, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False",
    .doc = "True where |input - other| <= atol + rtol * |other|.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,
    .decompose = isclose,
};

ct_tensor *ct_isclose(ct_tensor *a, ct_tensor *b, double rtol, double atol, bool equal_nan) {
    return CTI_CALL(op_isclose, CTI_TENSOR(a), CTI_TENSOR(b), CTI_FLOAT(rtol), CTI_FLOAT(atol),
                    CTI_INT(equal_nan));
}

cti_op *const cti_compare_ops[] = {
    &op_eq,
    &op_ne,
    &op_lt,
    &op_le,
    &op_gt,
    &op_ge,
    &op_bitwise_and,
    &op_bitwise_or,
    &op_bitwise_xor,
    &op_bitwise_not,
    &op_bitwise_left_shift,
    &op_bitwise_right_shift,
    &op_logical_and,
    &op_logical_or,
    &op_logical_xor,
    &op_logical_not,
    &op_isnan,
    &op_isinf,
    &op_isfinite,
    &op_isclose,
    NULL,
};
