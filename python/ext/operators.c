/* Python's operators on tensors. They go straight to the dispatcher, past the argument parser. */
#include "ops.h"

/* The op, its slot, and the slot of its in-place form. */
#define BINARY_OPERATORS(M)                                                                        \
    M(add, Py_nb_add, Py_nb_inplace_add)                                                           \
    M(sub, Py_nb_subtract, Py_nb_inplace_subtract)                                                 \
    M(mul, Py_nb_multiply, Py_nb_inplace_multiply)                                                 \
    M(div, Py_nb_true_divide, Py_nb_inplace_true_divide)                                           \
    M(floor_divide, Py_nb_floor_divide, Py_nb_inplace_floor_divide)                                \
    M(remainder, Py_nb_remainder, Py_nb_inplace_remainder)                                         \
    M(bitwise_and, Py_nb_and, Py_nb_inplace_and)                                                   \
    M(bitwise_or, Py_nb_or, Py_nb_inplace_or)                                                      \
    M(bitwise_xor, Py_nb_xor, Py_nb_inplace_xor)                                                   \
    M(bitwise_left_shift, Py_nb_lshift, Py_nb_inplace_lshift)                                      \
    M(bitwise_right_shift, Py_nb_rshift, Py_nb_inplace_rshift)

#define UNARY_OPERATORS(M)                                                                         \
    M(neg, Py_nb_negative) M(abs, Py_nb_absolute) M(bitwise_not, Py_nb_invert)

#define OP_FIELD(name, ...) ctp_op *name;

static struct {
    BINARY_OPERATORS(OP_FIELD)
    UNARY_OPERATORS(OP_FIELD)
    ctp_op *pow, *matmul, *comparisons[Py_GE + 1];
} ops;

static PyObject *apply(const ctp_op *op, ct_tensor *a, ct_tensor *b, PyObject *target) {
    cti_arg args[CTI_MAX_ARGS];
    args[0] = CTI_TENSOR(a);
    args[1] = CTI_TENSOR(b);
    int count = op->signature.count;
    for (int place = 2; place < count; place++)
        args[place] = op->defaults[place];
    if (target)
        return ctp_check(cti_apply_in_place(op->op, args, count)) ? Py_NewRef(target) : NULL;
    ct_tensor *result = NULL;
    return ctp_check(cti_apply(op->op, args, count, &result)) ? ctp_wrap(result) : NULL;
}

/* At least one of `a` and `b` is a tensor. `target` is `a` for the in-place form, and else NULL. */
static PyObject *binary(const ctp_op *op, PyObject *a, PyObject *b, PyObject *target) {
    bool reflected = !ctp_is_tensor(a);
    if (!reflected && !PyFloat_CheckExact(b) && ctp_is_tensor(b))
        return apply(op, ctp_unwrap(a), ctp_unwrap(b), target);
    ct_tensor *other = ctp_to_operand(reflected ? a : b);
    if (!other)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_NotImplemented);
    PyObject *result =
        reflected ? apply(op, other, ctp_unwrap(b), NULL) : apply(op, ctp_unwrap(a), other, target);
    cti_unref(other);
    return result;
}

#define DEFINE_BINARY(name, ...)                                                                   \
    static PyObject *operator_##name(PyObject *a, PyObject *b) {                                   \
        return binary(ops.name, a, b, NULL);                                                       \
    }                                                                                              \
    static PyObject *operator_##name##_in_place(PyObject *a, PyObject *b) {                        \
        return binary(ops.name, a, b, a);                                                          \
    }
#define DEFINE_UNARY(name, ...)                                                                    \
    static PyObject *operator_##name(PyObject *x) {                                                \
        return apply(ops.name, ctp_unwrap(x), NULL, NULL);                                         \
    }

BINARY_OPERATORS(DEFINE_BINARY)
UNARY_OPERATORS(DEFINE_UNARY)

static PyObject *operator_pow(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? binary(ops.pow, a, b, NULL) : Py_NewRef(Py_NotImplemented);
}

static PyObject *operator_pow_in_place(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? binary(ops.pow, a, b, a) : Py_NewRef(Py_NotImplemented);
}

static PyObject *operator_matmul(PyObject *a, PyObject *b) {
    return binary(ops.matmul, a, b, NULL);
}

static PyObject *operator_positive(PyObject *x) {
    return Py_NewRef(x);
}

static PyObject *compare(PyObject *a, PyObject *b, int comparison) {
    return binary(ops.comparisons[comparison], a, b, NULL);
}

#define BINARY_SLOTS(name, slot, in_place_slot)                                                    \
    {slot, operator_##name}, {in_place_slot, operator_##name##_in_place},
#define UNARY_SLOT(name, slot) {slot, operator_##name},

const PyType_Slot ctp_operator_slots[] = {
    {Py_nb_power, operator_pow},
    {Py_nb_inplace_power, operator_pow_in_place},
    {Py_nb_matrix_multiply, operator_matmul},
    {Py_nb_positive, operator_positive},
    {Py_tp_richcompare, compare},
    BINARY_OPERATORS(BINARY_SLOTS) UNARY_OPERATORS(UNARY_SLOT){0},
};

#define OP_TO_FIND(name, ...) {#name, &ops.name},

bool ctp_init_operators(PyObject *Py_UNUSED(module)) {
    static const struct {
        const char *name;
        ctp_op **op;
    } wanted[] = {{"lt", &ops.comparisons[Py_LT]},
                  {"le", &ops.comparisons[Py_LE]},
                  {"eq", &ops.comparisons[Py_EQ]},
                  {"ne", &ops.comparisons[Py_NE]},
                  {"gt", &ops.comparisons[Py_GT]},
                  {"ge", &ops.comparisons[Py_GE]},
                  {"pow", &ops.pow},
                  {"matmul", &ops.matmul},
                  BINARY_OPERATORS(OP_TO_FIND) UNARY_OPERATORS(OP_TO_FIND)};
    for (int i = 0; i < CTI_COUNT(wanted); i++) {
        *wanted[i].op = ctp_find_op(wanted[i].name);
        if (!*wanted[i].op)
            return false;
    }
    return true;
}
