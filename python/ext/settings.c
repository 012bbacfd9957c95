/* Settings of the whole process, and printing. */
#include "binding.h"

#include "dispatch/promote.h"
#include <signal.h>

/* ---- Threads, instruction sets and memory ---- */

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLong(ct_get_num_threads());
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *args) {
    int count = 0;
    if (!PyArg_ParseTuple(args, "i:set_num_threads", &count))
        return NULL;
    return ctp_none_or_raise(ct_set_num_threads(count));
}

static PyObject *get_isa(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    const char *name = ct_get_isa();
    return name ? PyUnicode_FromString(name) : ctp_raise();
}

static PyObject *set_isa(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name = NULL;
    return PyArg_ParseTuple(args, "s:set_isa", &name) ? ctp_none_or_raise(ct_set_isa(name)) : NULL;
}

static PyObject *available_isas(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *names = PyList_New(0);
    for (int i = 0; names && ct_available_isa(i); i++) {
        PyObject *name = PyUnicode_FromString(ct_available_isa(i));
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *empty_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    ct_empty_cache();
    Py_RETURN_NONE;
}

static PyObject *memory_reserved(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(ct_memory_reserved());
}

static PyObject *set_cache_limit(PyObject *Py_UNUSED(module), PyObject *limit) {
    size_t bytes = PyLong_AsSize_t(limit);
    if (PyErr_Occurred())
        return NULL;
    ct_set_cache_limit(bytes);
    Py_RETURN_NONE;
}

/* ---- dtypes ---- */

static PyObject *get_default_dtype(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return ctp_from_dtype(ct_get_default_dtype());
}

static PyObject *set_default_dtype(PyObject *Py_UNUSED(module), PyObject *given) {
    ct_dtype dtype = CT_BOOL;
    return ctp_dtype_converter(given, &dtype) ? ctp_none_or_raise(ct_set_default_dtype(dtype))
                                              : NULL;
}

static PyObject *promote_types(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"type1", "type2", NULL};
    ct_dtype a = CT_BOOL, b = CT_BOOL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O&O&:promote_types", keywords,
                                     ctp_dtype_converter, &a, ctp_dtype_converter, &b))
        return NULL;
    return ctp_from_dtype(ct_promote_types(a, b));
}

static PyObject *result_type(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"tensor", "other", NULL};
    PyObject *given[2] = {NULL, NULL};
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO:result_type", keywords, given, given + 1))
        return NULL;
    ct_tensor *operands[2] = {NULL, NULL};
    bool ok = true;
    for (int i = 0; ok && i < 2; i++) {
        operands[i] = ctp_to_operand(given[i]);
        ok = operands[i] ||
             ctp_wrong_type(given[i], "a Tensor or a number", "result_type(): '%s'", keywords[i]);
    }
    PyObject *dtype = ok ? ctp_from_dtype(cti_result_type(operands, 2)) : NULL;
    cti_unref(operands[0]);
    cti_unref(operands[1]);
    return dtype;
}

/* ---- Printing ---- */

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
    return ok ? CT_OK : ct_set_error(CT_ERROR_CALLBACK, "a Python exception was raised");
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

/* ---- Signals ---- */

/* signal.getsignal knows nothing of a handler that C code installed since. */
static PyObject *has_foreign_handler(PyObject *Py_UNUSED(module), PyObject *args) {
    int number = 0;
    PyObject *handler = NULL;
    struct sigaction current, pythons = {.sa_handler = SIG_DFL};
    if (!PyArg_ParseTuple(args, "iO", &number, &handler))
        return NULL;
    if (sigaction(number, NULL, &current) != 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (PyCallable_Check(handler)) { /* installing it once more shows what Python uses for that */
        PyObject *signals = PyImport_ImportModule("signal");
        PyObject *old =
            signals ? PyObject_CallMethod(signals, "signal", "iO", number, handler) : NULL;
        sigaction(number, &current, &pythons);
        Py_XDECREF(signals);
        if (!old)
            return NULL;
        Py_DECREF(old);
    }
    return PyBool_FromLong(current.sa_handler != pythons.sa_handler);
}

static PyMethodDef functions[] = {
    {"_has_foreign_handler", has_foreign_handler, METH_VARARGS,
     "_has_foreign_handler($module, number, handler, /)\n--\n\n"
     "Whether C code has replaced `handler`, which Python has on record for this signal."},
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads($module, /)\n--\n\nHow many threads share a large kernel."},
    {"set_num_threads", set_num_threads, METH_VARARGS,
     "set_num_threads($module, count, /)\n--\n\n"
     "Sets how many threads share a large kernel. Results do not depend on it. The default is "
     "COTAN_NUM_THREADS, or else what the affinity mask and the cgroup allow."},
    {"get_isa", get_isa, METH_NOARGS,
     "get_isa($module, /)\n--\n\nThe instruction set that the kernels use."},
    {"set_isa", set_isa, METH_VARARGS,
     "set_isa($module, name, /)\n--\n\n"
     "Chooses the kernels' instruction set from available_isas(). The default is COTAN_ISA, or "
     "else the best. Call it while no op runs."},
    {"available_isas", available_isas, METH_NOARGS,
     "available_isas($module, /)\n--\n\nThe instruction sets that this CPU can run, best first."},
    {"empty_cache", empty_cache, METH_NOARGS,
     "empty_cache($module, /)\n--\n\nHands the memory that is kept for reuse back to the system."},
    {"memory_reserved", memory_reserved, METH_NOARGS,
     "memory_reserved($module, /)\n--\n\nThe bytes that Cotan holds, cached ones included."},
    {"set_cache_limit", set_cache_limit, METH_O,
     "set_cache_limit($module, limit, /)\n--\n\nBounds the bytes that are kept for reuse."},
    {"get_default_dtype", get_default_dtype, METH_NOARGS,
     "get_default_dtype($module, /)\n--\n\nThe dtype that Python's floats become."},
    {"set_default_dtype", set_default_dtype, METH_O,
     "set_default_dtype($module, dtype, /)\n--\n\n"
     "Sets the float dtype of new tensors, and of integers in div, exp and the like."},
    {"promote_types", CTP_FUNCTION(promote_types), METH_VARARGS | METH_KEYWORDS,
     "promote_types($module, /, type1, type2)\n--\n\n"
     "The dtype of an op on tensors of these two dtypes."},
    {"result_type", CTP_FUNCTION(result_type), METH_VARARGS | METH_KEYWORDS,
     "result_type($module, /, tensor, other)\n--\n\n"
     "The dtype of an arithmetic op on these two tensors or numbers."},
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

bool ctp_init_settings(PyObject *module) {
    ct_set_print_sink(write_to_stdout, NULL);
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddStringConstant(module, "version", ct_version()) == 0;
}
