/* Hooks on gradients, and the detection of anomalies. */
#ifndef COTAN_PYTHON_HOOKS_H
#define COTAN_PYTHON_HOOKS_H

#include "binding.h"

#include "dispatch/tape.h"

bool ctp_init_hooks(PyObject *module);

/* Whether any hook holds a Python object. */
bool ctp_has_hooks(void);

/* For the garbage collector: visits the Python hooks of a node. */
int ctp_visit_hooks(const cti_node *node, visitproc visit, void *arg);

#endif
