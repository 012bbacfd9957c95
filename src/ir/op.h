/* An op is defined once, by its descriptor. The Python function, its method, its in-place form and
 * its type stub all come from it.
 *
 * The fields that are set give an op its kind:
 *   view          `view` works out a layout over the memory of argument 0.
 *   elementwise   `opcode` runs on the leading arguments, which broadcast and promote.
 *   reduction     `reduction` runs over (input, int[] dim, ...), and `infer` gives the result.
 *   primitive     `infer` gives the results, and each back end has a kernel of the op's name.
 *   composite     `decompose` calls other ops. Alone, it needs no other rule: shapes, errors and
 *                 derivatives come from those ops. Beside `opcode` or `infer`, it is what runs
 * where no kernel takes the case, or where a derivative is needed and `grad` is not set. */
#ifndef COTAN_IR_OP_H
#define COTAN_IR_OP_H

#include "ir/kernel.h"

/* What a derivative rule is given. It is called once for each tensor that needs a gradient. */
typedef struct cti_vjp {
    const cti_arg *args; /* tensors that `saves` does not name have a layout and no data */
    int arg, item;       /* whose gradient is wanted: the argument, and the place in its list */
    ct_tensor *grad;     /* of output 0. With several outputs, an unused one's is NULL. */
    ct_tensor *grads[CTI_MAX_OUTPUTS];
    ct_tensor *outputs[CTI_MAX_OUTPUTS]; /* those that `saves` names */
    /* Zero at first, and kept between the calls of one backward pass, for work that they share. */
    ct_tensor *shared[CTI_MAX_OUTPUTS];
    int64_t cursor[2];
} cti_vjp;

/* What a lowering is given, for a call whose results have elements. It returns the first result's
 * elements in row-major order, in any shape and any dtype. */
typedef struct cti_lowering {
    const cti_arg *args;
    const cti_layout *result;
    ct_tensor *second; /* where it puts a second result */
} cti_lowering;

typedef ct_tensor *cti_lowering_fn(cti_lowering *call);

/* For `saves`. */
#define CTI_SAVE(arg) (1U << (arg))
#define CTI_SAVE_OUTPUT(output) (1U << (CTI_MAX_ARGS + (output)))

/* The results of an op that returns any number of tensors. They belong to the open scope. */
typedef struct cti_tensor_list {
    ct_tensor **items;
    size_t count, capacity;
} cti_tensor_list;

enum cti_op_flags {
    /* Where Python shows it. An op with none of these is private. */
    CTI_FUNCTION = 1 << 0,   /* cotan.name */
    CTI_METHOD = 1 << 1,     /* Tensor.name */
    CTI_IN_PLACE = 1 << 2,   /* Tensor.name_, which writes the result into argument 0 */
    CTI_FUNCTIONAL = 1 << 3, /* cotan.nn.functional.name */
    CTI_FACTORY = 1 << 4,    /* it makes a new leaf, so it also takes device= and requires_grad= */
    CTI_EVERYWHERE = CTI_FUNCTION | CTI_METHOD | CTI_IN_PLACE,

    /* The promoted dtypes that an elementwise op takes, beside floats. */
    CTI_TAKES_BOOL = 1 << 5,
    CTI_TAKES_INTEGERS = 1 << 6,
    CTI_TAKES_ALL = CTI_TAKES_BOOL | CTI_TAKES_INTEGERS,
    CTI_GIVES_FLOAT = 1 << 7, /* it takes them all, and gives the default float dtype for them */
    CTI_REFUSES_FLOAT = 1 << 8,

    CTI_REGION = 1 << 9,         /* a view of some elements, each once, whatever the strides */
    CTI_UPDATES_INPUT = 1 << 10, /* its kernel may be given argument 0 itself as the output */
    CTI_READS_DATA = 1 << 11,    /* the values of its tensors decide a shape */
    CTI_NO_GRADIENT = 1 << 12,   /* its results never require grad */
    CTI_NO_OUTPUT = 1 << 13,     /* it is run only for what it `writes` */
    CTI_FUSES = 1 << 14,         /* a graph takes its decomposition, which fuses with other ops */
    CTI_TAKES_CPU_INTEGERS = 1 << 15, /* its lengths or positions may be on the CPU */
    CTI_CHECKS_FLOATS = 1 << 16,      /* its kernel refuses some, such as a singular matrix */
};

typedef struct cti_op {
    const char *name;
    const char *aliases;   /* other Python names, with spaces between */
    const char *signature; /* see ir/signature.h */
    const char *doc;
    unsigned flags;
    int extra_outputs; /* beyond the first */
    unsigned writes;   /* CTI_SAVE bits of the arguments that it changes in place */

    /* Picks the op that really runs, on the same arguments, or NULL for this one. */
    struct cti_op *(*variant)(const cti_arg *args);

    /* `layout` starts as that of argument 0. */
    ct_status (*view)(const cti_arg *args, cti_layout *layout);
    cti_opcode opcode;
    cti_reduction reduction;
    /* Checks the arguments and gives a dense layout per output. It never reads data. */
    ct_status (*infer)(const cti_arg *args, cti_layout *outputs);

    /* These and `grad` run in a scope, so they can be written as expressions of public ops. They
     * may return an argument as it is. */
    ct_tensor *(*decompose)(const cti_arg *args);
    ct_status (*decompose_many)(const cti_arg *args, ct_tensor **outputs);
    ct_status (*decompose_list)(const cti_arg *args, cti_tensor_list *outputs);
    /* The in-place form, for a composite that can write argument 0 without copying all of it. */
    ct_status (*decompose_in_place)(const cti_arg *args);
    /* A primitive as simpler ones, only for a device that lacks its kernel. It records no history.
     */
    cti_lowering_fn *lower;

    /* The gradient may have a shape that the argument broadcasts to, and any float dtype. ct_none()
     * means that there is none. */
    ct_tensor *(*grad)(cti_vjp *vjp);
    uint16_t saves[CTI_MAX_ARGS]; /* the values that the gradient of each argument reads */

    _Atomic(const cti_kernel *) kernel; /* the dispatcher's cache */
} cti_op;

static inline int cti_output_count(const cti_op *op) {
    return op->flags & CTI_NO_OUTPUT ? 0 : 1 + op->extra_outputs;
}

#endif
