/* The arguments of one application of an op, in the order of its signature. */
#ifndef COTAN_IR_ARG_H
#define COTAN_IR_ARG_H

#include "tensor/tensor.h"

enum { CTI_MAX_ARGS = 10, CTI_MAX_OUTPUTS = 3 };

typedef enum cti_arg_kind {
    CTI_ARG_NONE,    /* an absent optional argument: all fields are zero */
    CTI_ARG_TENSOR,  /* numbers that an op computes with are weak tensors */
    CTI_ARG_TENSORS, /* `count` of them */
    CTI_ARG_INT,     /* also bools, dtypes, and choices by their position */
    CTI_ARG_INTS,    /* `count` of them */
    CTI_ARG_FLOAT,
} cti_arg_kind;

/* It borrows what it points to. */
typedef struct cti_arg {
    union {
        ct_tensor *tensor;
        ct_tensor *const *tensors;
        int64_t integer;
        const int64_t *ints;
        double real;
    };
    int count;
    cti_arg_kind kind;
} cti_arg;

#define CTI_ABSENT ((cti_arg){.kind = CTI_ARG_NONE})
#define CTI_TENSOR(value) ((cti_arg){.tensor = (value), .kind = CTI_ARG_TENSOR})
#define CTI_TENSORS(values, n)                                                                     \
    ((cti_arg){.tensors = (values), .count = (n), .kind = CTI_ARG_TENSORS})
#define CTI_INT(value) ((cti_arg){.integer = (value), .kind = CTI_ARG_INT})
#define CTI_INTS(values, n) ((cti_arg){.ints = (values), .count = (n), .kind = CTI_ARG_INTS})
#define CTI_FLOAT(value) ((cti_arg){.real = (value), .kind = CTI_ARG_FLOAT})

/* A tensor of the public API that may be ct_none(). */
static inline cti_arg cti_optional(ct_tensor *tensor) {
    return tensor == &cti_none ? CTI_ABSENT : CTI_TENSOR(tensor);
}

static inline bool cti_present(const cti_arg *arg) {
    return arg->kind != CTI_ARG_NONE;
}

/* The tensors in an argument of any kind: none, one or a list. Returns their count. */
static inline int cti_arg_tensors(const cti_arg *arg, ct_tensor *const **tensors) {
    *tensors = arg->kind == CTI_ARG_TENSORS ? arg->tensors : &arg->tensor;
    return arg->kind == CTI_ARG_TENSORS ? arg->count : arg->kind == CTI_ARG_TENSOR;
}

/* The axes that an `int[] dim` argument names, once the op's shape rule has accepted it. */
static inline cti_axes cti_arg_axes(const cti_arg *arg, int rank) {
    cti_axes axes = 0;
    (void)cti_wrap_axes(arg->ints, arg->count, rank, &axes);
    return axes;
}

/* The axis that an accepted `int dim` argument names. It is 0 at rank 0. */
static inline int cti_arg_axis(const cti_arg *arg, int rank) {
    return rank == 0 ? 0 : (int)(arg->integer < 0 ? arg->integer + rank : arg->integer);
}

/* Item 0 or 1 of an accepted `int[2]` argument, where one value stands for both. */
static inline int64_t cti_arg_pair(const cti_arg *arg, int item) {
    return arg->ints[arg->count == 1 ? 0 : item];
}

#endif
