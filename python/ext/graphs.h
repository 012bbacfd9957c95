/* What the binding's files for graph mode share. cotan._compile has the Python side. */
#ifndef COTAN_PYTHON_GRAPHS_H
#define COTAN_PYTHON_GRAPHS_H

#include "binding.h"

#include "compiler/program.h"

/* ---- guards.c ---- */

/* A list of steps, each of which loads one value and checks it. */
typedef struct ctp_guards ctp_guards;

extern PyTypeObject *ctp_guards_type;

/* What a call was given: positional arguments first, and then the values of keywords. */
typedef struct ctp_given {
    PyObject *const *items;
    Py_ssize_t count;
} ctp_given;

enum { CTP_GUARDS_HOLD = -1, CTP_GUARDS_RAISED = -2 };

Py_ssize_t ctp_guard_count(const ctp_guards *guards);

/* Gives the position of the first step that fails, or one of the above. If all hold, `values` has a
 * reference to each step's value. Where a step finds another tensor than before, `program` is told
 * to read that one; with a NULL program, such a step fails. */
Py_ssize_t ctp_check_guards(ctp_guards *guards, ctp_given given, cti_program *program,
                            PyObject **values);

void ctp_release_values(PyObject **values, Py_ssize_t count);

/* ---- optim.c ---- */

/* Brings the tensor in `settings`, which group_settings made, up to date with the group. It gives
 * false, perhaps with an exception, if the group now calls for another graph. */
bool ctp_refresh_settings(PyObject *settings, PyObject *group);

/* ---- entry.c ---- */

/* One trace of a function: its guards, its program, and how to build its result. */
typedef struct ctp_entry ctp_entry;

extern PyTypeObject *ctp_entry_type;

/* Runs the entry if it fits the call, and stores the result or NULL. `keywords` is a tuple of
 * names, or NULL. */
bool ctp_try_entry(ctp_entry *entry, ctp_given given, PyObject *keywords, PyObject **result);

typedef struct ctp_tracing {
    PyObject *function, *args; /* a tuple of tensors */
} ctp_tracing;

/* A cti_traced_function, whose context is one of those. */
ct_status ctp_call_traced(void *context, ct_tensor *const *args, cti_tensor_list *outputs);

/* The end of tp_dealloc, for a type with tp_clear. */
void ctp_dealloc_cleared(PyObject *self);

#endif
