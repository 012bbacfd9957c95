/* L-BFGS's part of the binding, which optim.c adds to the module. */
#ifndef COTAN_PYTHON_LBFGS_H
#define COTAN_PYTHON_LBFGS_H

#include "binding.h"

bool ctp_init_lbfgs(PyObject *module);

#endif
