/* Settings of the whole process. */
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
    return ctp_from_names(ct_available_isa);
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
    if (PyErr_Occurred()) {
        PyErr_Clear();
        if (PyLong_Check(limit))
            ctp_fail(CT_ERROR_VALUE, "set_cache_limit: the limit must be from 0 to %zu bytes",
                     SIZE_MAX);
        else
            ctp_wrong_type(limit, "an int", "set_cache_limit(): 'limit'");
        return NULL;
    }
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
    {0},
};

bool ctp_init_settings(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddStringConstant(module, "version", ct_version()) == 0;
}
