/* What Python asks of a running trace, and what a graph asks of Python. */
#include "graphs.h"

#include "base/memory.h"
#include "dispatch/control.h"

/* ---- Traced numbers ---- */

static PyObject *number_class;

ct_tensor *ctp_traced_number(PyObject *object) {
    if ((PyObject *)Py_TYPE(object) != number_class)
        return NULL;
    PyObject *holder = PyObject_GetAttrString(object, "tensor");
    ct_tensor *tensor = holder ? ctp_unwrap(holder) : NULL;
    Py_XDECREF(holder);
    return tensor;
}

static PyObject *set_number_class(PyObject *Py_UNUSED(module), PyObject *type) {
    number_class = Py_NewRef(type);
    Py_RETURN_NONE;
}

/* ---- Facts ---- */

static PyObject *is_tracing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return Py_NewRef(cti_tracing() ? Py_True : Py_False);
}

static PyObject *birth_now(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLong(cti_birth_now());
}

static PyObject *is_traced(PyObject *Py_UNUSED(module), PyObject *given) {
    ct_tensor *tensor = NULL;
    return ctp_tensor_converter(given, (void *)&tensor) ? PyBool_FromLong(cti_is_traced(tensor))
                                                        : NULL;
}

static PyObject *has_values(PyObject *Py_UNUSED(module), PyObject *given) {
    ct_tensor *tensor = NULL;
    return ctp_tensor_converter(given, (void *)&tensor) ? PyBool_FromLong(cti_has_values(tensor))
                                                        : NULL;
}

static PyObject *capture(PyObject *Py_UNUSED(module), PyObject *given) {
    ct_tensor *tensor = NULL;
    return ctp_tensor_converter(given, (void *)&tensor) ? ctp_none_or_raise(cti_capture(tensor))
                                                        : NULL;
}

static PyObject *traced(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count < 1 || count > 2)
        return PyErr_Format(PyExc_TypeError, "traced() takes 1 or 2 arguments, not %zd", count);
    if (!cti_tracing())
        return Py_NewRef(args[0]);
    return ctp_call_python("cotan._compile.calls", "traced", "(OO)", args[0],
                           count > 1 ? args[1] : Py_None);
}

static PyObject *call_untraced(PyObject *Py_UNUSED(module), PyObject *function) {
    void *paused = cti_pause_tracing();
    PyObject *result = PyObject_CallNoArgs(function);
    cti_resume_tracing(paused);
    return result;
}

/* ---- Effects ---- */

typedef struct python_effect {
    cti_effect effect;
    PyObject *held; /* the name, and the function */
} python_effect;

static ct_status run_effect(cti_effect *effect, ct_tensor *const *tensors, int count) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *function = PyTuple_GetItem(((python_effect *)effect)->held, 1);
    PyObject *args = ctp_wrap_all(tensors, count);
    PyObject *result = args ? PyObject_CallFunctionObjArgs(function, args, NULL) : NULL;
    bool ok = result != NULL;
    Py_XDECREF(result);
    Py_XDECREF(args);
    PyGILState_Release(state);
    return ok ? CT_OK : ctp_callback_failed();
}

static void release_effect(cti_effect *effect) {
    ctp_release_object(((python_effect *)effect)->held);
    cti_free(effect, sizeof(python_effect));
}

static PyObject *trace_effect(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name = NULL;
    PyObject *function = NULL, *given = NULL, *result = NULL;
    ctp_tensor_list tensors;
    if (!PyArg_ParseTuple(args, "sOO:trace_effect", &name, &function, &given) ||
        !ctp_tensor_list_read(&tensors, given, false, name))
        return NULL;
    PyObject *held = PyTuple_GetSlice(args, 0, 2);
    python_effect *effect = held ? cti_alloc(sizeof *effect) : NULL;
    if (effect) {
        *effect =
            (python_effect){{.name = name, .run = run_effect, .release = release_effect}, held};
        result = ctp_none_or_raise(cti_trace_effect(&effect->effect, tensors.items, tensors.count));
    } else {
        Py_XDECREF(held);
        ctp_raise();
    }
    ctp_tensor_list_free(&tensors);
    return result;
}

static void locate(cti_buffer *out, const char *message) {
    PyObject *text = ctp_call_python("cotan._compile.origins", "located_here", "(s)", message);
    const char *chars = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    cti_buffer_printf(out, "%s", chars ? chars : message);
    Py_XDECREF(text);
    PyErr_Clear();
}

/* ---- Custom rules that are traced for the backward pass of a compiled call ---- */

static void *begin_watch(void) {
    PyObject *watch = ctp_call_python("cotan._compile.watch", "Watch", "()");
    if (!watch)
        ctp_callback_failed();
    return watch;
}

/* The watch raises the pending exception again, or a better one. */
static ct_status end_watch(void *watch, ct_status traced) {
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    if (traced != CT_OK) {
        ctp_raise();
        PyErr_Fetch(&type, &error, &traceback);
        PyErr_NormalizeException(&type, &error, &traceback);
        if (traceback)
            PyException_SetTraceback(error, traceback);
    }
    PyObject *done = PyObject_CallMethod(watch, "end", "(O)", error ? error : Py_None);
    ct_status status = done ? traced : ctp_callback_failed();
    ctp_release_values((PyObject *[]){type, error, traceback, done}, 4);
    return status;
}

static bool watch_still_holds(void *watch, cti_program *backward) {
    PyObject *guards = PyObject_GetAttrString(watch, "guards");
    Py_ssize_t count = guards ? ctp_guard_count((ctp_guards *)guards) : 0;
    PyObject **values = guards ? PyMem_Calloc((size_t)count + 1, sizeof(PyObject *)) : NULL;
    bool holds = values && ctp_check_guards((ctp_guards *)guards, (ctp_given){0}, backward,
                                            values) == CTP_GUARDS_HOLD;
    if (holds)
        ctp_release_values(values, count);
    PyMem_Free((void *)values);
    Py_XDECREF(guards);
    PyErr_Clear();
    return holds;
}

static PyMethodDef functions[] = {
    {"is_tracing", is_tracing, METH_NOARGS,
     "is_tracing($module, /)\n--\n\nWhether this thread's ops go into a graph."},
    {"traced", CTP_FUNCTION(traced), METH_FASTCALL,
     "traced($module, function, context=None, /)\n--\n\n"
     "What to call for a function of the user's: that function, unless it is to be traced."},
    {"call_untraced", call_untraced, METH_O,
     "call_untraced($module, function, /)\n--\n\nCalls it with ops that really run."},
    {"birth_now", birth_now, METH_NOARGS,
     "birth_now($module, /)\n--\n\nThe tracer's stamp for what is made now."},
    {"is_traced", is_traced, METH_O,
     "is_traced($module, tensor, /)\n--\n\nWhether the running trace made the tensor."},
    {"has_values", has_values, METH_O,
     "has_values($module, tensor, /)\n--\n\nWhether the elements can be read now."},
    {"capture", capture, METH_O,
     "capture($module, tensor, /)\n--\n\nGuards the layout of a tensor from outside the trace."},
    {"trace_effect", trace_effect, METH_VARARGS,
     "trace_effect($module, name, function, tensors, /)\n--\n\n"
     "Has each run call function(tensors) at this point."},
    {"set_number_class", set_number_class, METH_O,
     "set_number_class($module, cls, /)\n--\n\n"
     "Names the class of traced numbers, which keep their value in `tensor`."},
    {0},
};

bool ctp_init_tracing(PyObject *module) {
    static const cti_rule_watch watch = {begin_watch, end_watch, watch_still_holds,
                                         ctp_release_object};
    cti_set_rule_watch(&watch);
    cti_set_locator(locate);
    return PyModule_AddFunctions(module, functions) == 0;
}
