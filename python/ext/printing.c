/* How tensors are shown, and where cotan.print writes. */
#include "binding.h"

static PyObject *get_format_options(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    ct_format_options options;
    ct_format_options_init(&options, sizeof options);
    return Py_BuildValue("iLiii", options.precision, (long long)options.threshold,
                         options.edge_items, options.line_width, options.scientific);
}

static PyObject *set_format_options(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_format_options options;
    ct_format_options_init(&options, sizeof options);
    long long threshold = 0;
    if (!PyArg_ParseTuple(args, "iLiii:set_printoptions", &options.precision, &threshold,
                          &options.edge_items, &options.line_width, &options.scientific))
        return NULL;
    options.threshold = threshold;
    return ctp_none_or_raise(ct_set_format_options(&options));
}

/* A saved program prints while other threads run. */
static ct_status write_to_stdout(void *Py_UNUSED(context), const char *line, size_t length) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *stream = Py_XNewRef(PySys_GetObject("stdout"));
    PyObject *text = PyUnicode_DecodeUTF8(line, (Py_ssize_t)length, "replace");
    bool ok = text &&
              (!stream || stream == Py_None || PyFile_WriteObject(text, stream, Py_PRINT_RAW) == 0);
    Py_XDECREF(text);
    Py_XDECREF(stream);
    PyGILState_Release(state);
    return ok ? CT_OK : ctp_callback_failed();
}

static PyObject *print_format(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *format = NULL;
    if (!PyArg_ParseTuple(args, "s:print", &format))
        return NULL;
    return ctp_none_or_raise(ct_print(format, NULL, 0));
}

static PyObject *set_print_file(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *path = NULL;
    if (given != Py_None && !PyUnicode_FSConverter(given, (void *)&path))
        return NULL;
    ct_status status = ct_set_print_file(path ? PyBytes_AsString(path) : NULL);
    Py_XDECREF(path);
    return ctp_none_or_raise(status);
}

static PyMethodDef functions[] = {
    {"get_format_options", get_format_options, METH_NOARGS,
     "get_format_options($module, /)\n--\n\nThe arguments of set_format_options as they stand."},
    {"set_format_options", set_format_options, METH_VARARGS,
     "set_format_options($module, precision, threshold, edge_items, line_width, scientific, "
     "/)\n--\n\n"
     "Sets how tensors are shown."},
    {"print_format", print_format, METH_VARARGS,
     "print_format($module, format, /)\n--\n\nWrites a line, whose braces must be doubled."},
    {"set_print_file", set_print_file, METH_O,
     "set_print_file($module, path, /)\n--\n\n"
     "Makes cotan.print append to a file, which is created now if need be. None goes back to "
     "sys.stdout."},
    {0},
};

bool ctp_init_printing(PyObject *module) {
    ct_set_print_sink(write_to_stdout, NULL);
    return PyModule_AddFunctions(module, functions) == 0;
}
