/* The module cotan._C.autocast. */
#include "binding.h"

static PyObject *get_dtype(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return ctp_from_dtype(ct_get_autocast());
}

static PyObject *set_dtype(PyObject *Py_UNUSED(module), PyObject *given) {
    ct_dtype dtype = CT_FLOAT32;
    return ctp_dtype_converter(given, &dtype) ? ctp_none_or_raise(ct_set_autocast(dtype)) : NULL;
}

static PyMethodDef functions[] = {
    {"get_dtype", get_dtype, METH_NOARGS,
     "get_dtype($module, /)\n--\n\nWhat this thread's products compute in. float32 means off."},
    {"set_dtype", set_dtype, METH_O,
     "set_dtype($module, dtype, /)\n--\n\nSets what `get_dtype` gives."},
    {0},
};

bool ctp_init_autocast(PyObject *module) {
    PyObject *inner = PyImport_AddModule("cotan._C.autocast");
    return inner && PyModule_AddFunctions(inner, functions) == 0 &&
           PyModule_AddObjectRef(module, "autocast", inner) == 0;
}
