/* Calling a compiled function: it finds the entry that fits, and leaves the rest to Python. */
#include "graphs.h"

#include "dispatch/tape.h"

#include <structmember.h>

typedef struct compiled {
    PyObject_HEAD PyObject *entries; /* a list, with the latest used first */
} compiled;

enum { FEW_ARGUMENTS = 16 };

static bool runs_eagerly;

static void move_to_front(PyObject *entries, PyObject *entry, Py_ssize_t position) {
    if (position >= PyList_Size(entries) || PyList_GetItem(entries, position) != entry)
        return; /* the list has changed during the run */
    for (Py_ssize_t i = position; i > 0; i--)
        PyList_SetItem(entries, i, Py_NewRef(PyList_GetItem(entries, i - 1)));
    PyList_SetItem(entries, 0, Py_NewRef(entry));
}

static bool try_entries(PyObject *entries, ctp_given given, PyObject *keywords, PyObject **result) {
    bool is_done = false;
    for (Py_ssize_t i = 0; !is_done && i < PyList_Size(entries); i++) {
        PyObject *entry = Py_NewRef(PyList_GetItem(entries, i));
        is_done = ctp_try_entry((ctp_entry *)entry, given, keywords, result);
        if (is_done && i > 0)
            move_to_front(entries, entry, i);
        Py_DECREF(entry);
    }
    return is_done;
}

static bool try_call(PyObject *entries, PyObject *args, PyObject *kwargs, PyObject **result) {
    Py_ssize_t count = PyTuple_Size(args), named = kwargs ? PyDict_Size(kwargs) : 0;
    PyObject *few[FEW_ARGUMENTS];
    PyObject **items = count + named <= FEW_ARGUMENTS
                           ? few
                           : PyMem_Malloc((size_t)(count + named) * sizeof(PyObject *));
    if (!items)
        return !PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        items[i] = PyTuple_GetItem(args, i);
    for (Py_ssize_t i = 0, position = 0; i < named; i++)
        PyDict_Next(kwargs, &position, NULL, &items[count + i]);
    PyObject *keywords = named ? PySequence_Tuple(kwargs) : NULL;
    bool is_done = (named && !keywords) ||
                   try_entries(entries, (ctp_given){items, count + named}, keywords, result);
    Py_XDECREF(keywords);
    if (items != few)
        PyMem_Free((void *)items);
    return is_done;
}

static PyObject *call_method(PyObject *self, const char *name, PyObject *args, PyObject *kwargs) {
    PyObject *method = PyObject_GetAttrString(self, name);
    PyObject *result = method ? PyObject_Call(method, args, kwargs) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *compiled_call(PyObject *self, PyObject *args, PyObject *kwargs) {
    if (CTI_UNLIKELY(runs_eagerly || cti_detects_anomalies) || cti_tracing())
        return call_method(self, "_call_in_place", args, kwargs);
    PyObject *result = NULL;
    if (try_call(((compiled *)self)->entries, args, kwargs, &result))
        return result;
    return call_method(self, "_trace_and_run", args, kwargs);
}

static PyObject *compiled_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                              PyObject *Py_UNUSED(kwargs)) {
    compiled *self = (compiled *)PyType_GenericAlloc(type, 0);
    if (self)
        self->entries = PyList_New(0);
    if (self && !self->entries)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int compiled_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((compiled *)self)->entries);
    return 0;
}

static int compiled_clear(PyObject *self) {
    Py_CLEAR(((compiled *)self)->entries);
    return 0;
}

static PyObject *set_runs_eagerly(PyObject *Py_UNUSED(module), PyObject *wanted) {
    runs_eagerly = wanted == Py_True;
    Py_RETURN_NONE;
}

/* A signal's handler raises, and the call passes that on. */
static bool is_interrupted(void *Py_UNUSED(context)) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

static PyMemberDef members[] = {
    {"_entries", T_OBJECT_EX, offsetof(compiled, entries), READONLY, NULL},
    {0},
};

static PyMethodDef functions[] = {
    {"set_runs_eagerly", set_runs_eagerly, METH_O,
     "set_runs_eagerly($module, wanted, /)\n--\n\nHas compiled functions run op by op, or not."},
    {0},
};

bool ctp_init_compiled(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_new, compiled_new},
        {Py_tp_call, compiled_call},
        {Py_tp_traverse, compiled_traverse},
        {Py_tp_clear, compiled_clear},
        {Py_tp_dealloc, ctp_dealloc_cleared},
        {Py_tp_members, members},
        {0},
    };
    PyType_Spec spec = {"cotan._C.CompiledBase", sizeof(compiled), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};
    ct_set_interrupt(is_interrupted, NULL);
    return ctp_add_type(module, &spec) && PyModule_AddFunctions(module, functions) == 0;
}
