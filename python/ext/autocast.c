/* The module cotan._C.autocast. */
#include "binding.h"

#include "ops/autocast.h"

static PyObject *get_dtype(PyObject *Py_UNUSED(module), PyObject *on_devices) {
    return ctp_from_dtype(cti_get_autocast_on(on_devices == Py_True));
}

static PyObject *set_dtype(PyObject *Py_UNUSED(module), PyObject *args) {
    int on_devices = false;
    ct_dtype dtype = CT_FLOAT32;
    if (!PyArg_ParseTuple(args, "pO&:set_dtype", &on_devices, ctp_dtype_converter, &dtype))
        return NULL;
    return ctp_none_or_raise(cti_set_autocast_on(on_devices, dtype));
}

static PyMethodDef functions[] = {
    {"get_dtype", get_dtype, METH_O,
     "get_dtype($module, on_devices, /)\n--\n\n"
     "What this thread's products compute in, on devices or on the CPU. float32 means off."},
    {"set_dtype", set_dtype, METH_VARARGS,
     "set_dtype($module, on_devices, dtype, /)\n--\n\nSets what `get_dtype` gives."},
    {0},
};

bool ctp_init_autocast(PyObject *module) {
    return ctp_add_submodule(module, "autocast", functions) != NULL;
}
