/* An op of the registry, made ready for calls from Python. */
#ifndef COTAN_PYTHON_OPS_H
#define COTAN_PYTHON_OPS_H

#include "binding.h"

#include "ir/signature.h"

/* Keywords that the binding handles itself. Their places follow those of the op's parameters. */
enum {
    CTP_OUT = CTI_MAX_ARGS,
    CTP_REQUIRES_GRAD,
    CTP_DEVICE,
    CTP_LAYOUT,
    CTP_PIN_MEMORY,
    CTP_MEMORY_FORMAT,
    CTP_PLACES
};

enum { CTP_SPELLINGS = 4 };

typedef struct ctp_keyword {
    PyObject *name; /* interned */
    int place;
} ctp_keyword;

typedef struct ctp_op {
    cti_op *op;
    cti_signature signature;
    int positional_count;
    unsigned required;              /* a bit per parameter without a default */
    cti_arg defaults[CTI_MAX_ARGS]; /* what they point to lasts */
    int64_t default_ints[CTI_MAX_ARGS];
    PyObject *names[CTP_PLACES]; /* NULL where the op has no such parameter or keyword */
    /* The names, then their other spellings. */
    ctp_keyword keywords[CTP_PLACES + CTP_SPELLINGS];
    int keyword_count;
    PyObject *result_class; /* the named tuple of its outputs, made on first use */
} ctp_op;

/* The arguments of one call, and what they own. */
typedef struct ctp_call {
    const char *suffix; /* of the op's name in messages; set it before ctp_call_begin */
    cti_arg args[CTI_MAX_ARGS];
    PyObject *given[CTP_PLACES];
    unsigned given_places; /* only these entries of `given` are set */
    unsigned owning;       /* the arguments that hold references or memory */
    int64_t ints[CTI_MAX_ARGS][CT_MAX_RANK];
} ctp_call;

/* ---- arguments.c ---- */

/* Reads the signature of `op->op`, and fills in the rest. */
bool ctp_prepare_op(ctp_op *op);

/* Matches and converts the arguments. `self` is NULL for a function. After success, end the call
 * with ctp_call_end. */
bool ctp_call_begin(ctp_call *call, const ctp_op *op, PyObject *self, PyObject *const *args,
                    Py_ssize_t count, PyObject *keywords);

void ctp_call_release(ctp_call *call);

static inline void ctp_call_end(ctp_call *call) {
    if (call->owning)
        ctp_call_release(call);
}

/* ---- calls.c ---- */

PyObject *ctp_call_op(ctp_op *op, PyObject *self, PyObject *const *args, Py_ssize_t count,
                      PyObject *keywords);

/* Returns argument 0. */
PyObject *ctp_call_op_in_place(ctp_op *op, PyObject *self, PyObject *const *args, Py_ssize_t count,
                               PyObject *keywords);

/* ---- ops.c ---- */

ctp_op *ctp_find_op(const char *name);

#endif
