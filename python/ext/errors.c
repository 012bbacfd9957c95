/* The library's failures and warnings as Python's. */
#include "binding.h"

static PyObject *classes[CT_ERROR_COMMUNICATION + 1];

/* A graph may run without the GIL. */
static ct_status warn(void *Py_UNUSED(context), const char *message) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok = PyErr_WarnFormat(PyExc_UserWarning, 1, "%s", message) == 0;
    PyGILState_Release(state);
    return ok ? CT_OK : CT_ERROR_CALLBACK;
}

bool ctp_init_errors(PyObject *Py_UNUSED(module)) {
    static const char *const own_classes[CTI_COUNT(classes)] = {
        [CT_ERROR_VALUE] = "ArgumentError",     [CT_ERROR_SHAPE] = "ShapeError",
        [CT_ERROR_DTYPE] = "DTypeError",        [CT_ERROR_INDEX] = "OutOfRangeError",
        [CT_ERROR_MEMORY] = "OutOfMemoryError", [CT_ERROR_ARITHMETIC] = "DivisionError",
        [CT_ERROR_COMPILE] = "CompileError",    [CT_ERROR_LINALG] = "LinAlgError",
        [CT_ERROR_DEVICE] = "DeviceError",
    };
    for (int status = 0; status < CTI_COUNT(classes); status++) {
        const char *name = own_classes[status];
        classes[status] = name ? ctp_import("cotan._errors", name) : PyExc_RuntimeError;
        if (!classes[status])
            return false;
    }
    classes[CT_ERROR_UNSUPPORTED] = PyExc_NotImplementedError;
    classes[CT_ERROR_IO] = PyExc_OSError;
    ct_set_warning_handler(warn, NULL);
    return true;
}

PyObject *ctp_raise(void) {
    if (!PyErr_Occurred())
        ctp_fail(ct_error_status(), "%s", ct_error());
    return NULL;
}

bool ctp_fail(ct_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyErr_FormatV(classes[status], format, values);
    va_end(values);
    return false;
}

bool ctp_wrong_type(PyObject *given, const char *expected, const char *what, ...) {
    if (PyErr_Occurred())
        return false;
    va_list values;
    va_start(values, what);
    PyObject *subject = PyUnicode_FromFormatV(what, values);
    va_end(values);
    PyObject *type = subject ? PyType_GetName(Py_TYPE(given)) : NULL;
    if (type)
        PyErr_Format(PyExc_TypeError, "%U must be %s, not %U", subject, expected, type);
    Py_XDECREF(type);
    Py_XDECREF(subject);
    return false;
}
