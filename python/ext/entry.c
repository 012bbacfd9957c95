/* One trace of a Python function: making its program, and running it. */
#include "graphs.h"

#include "base/memory.h"
#include "ir/graph_text.h"

/* The first item of a recipe for a result. The second is the position of an output, any object, a
 * tuple of recipes, or a function of the outputs and the guards' values. */
enum recipe { OUTPUT, NUMBER, CONSTANT, TUPLE, CALL };

enum { FEW = 128 }; /* so many pointers go on the stack */

struct ctp_entry {
    PyObject_HEAD cti_program *program;
    ctp_guards *guards;
    PyObject *keywords; /* a tuple of names */
    PyObject *recipe;
    Py_ssize_t given_count;
    Py_ssize_t *sources; /* per argument of the program: the guard that loads it */
    Py_ssize_t source_count;
    int runs; /* that are going on */
};

PyTypeObject *ctp_entry_type;

void ctp_dealloc_cleared(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self), *base = type;
    while (PyType_GetSlot(base, Py_tp_base) != &PyBaseObject_Type)
        base = PyType_GetSlot(base, Py_tp_base);
    PyObject_GC_UnTrack(self);
    ((inquiry)PyType_GetSlot(base, Py_tp_clear))(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

/* ---- Running ---- */

/* The room that a call needs. */
typedef struct run {
    PyObject **values;
    ct_tensor **args, **outputs;
    Py_ssize_t value_count;
    int output_count;
    void *few[FEW];
} run;

static bool run_begin(run *call, const ctp_entry *entry) {
    call->value_count = ctp_guard_count(entry->guards);
    call->output_count = cti_program_output_count(entry->program);
    Py_ssize_t total = call->value_count + entry->source_count + call->output_count;
    void **room = total <= FEW ? call->few : PyMem_Malloc((size_t)total * sizeof(void *));
    if (!room) {
        PyErr_NoMemory();
        return false;
    }
    call->values = (PyObject **)room;
    call->args = (ct_tensor **)room + call->value_count;
    call->outputs = call->args + entry->source_count;
    return true;
}

static void gather_args(run *call, const ctp_entry *entry) {
    for (Py_ssize_t i = 0; i < entry->source_count; i++)
        call->args[i] = ctp_unwrap(call->values[entry->sources[i]]);
}

static void run_end(run *call) {
    if ((void **)call->values != call->few)
        PyMem_Free((void *)call->values);
}

static PyObject *call_builder(PyObject *builder, const run *call) {
    PyObject *values = PyTuple_New(call->value_count);
    for (Py_ssize_t i = 0; values && i < call->value_count; i++)
        PyTuple_SetItem(values, i, Py_NewRef(call->values[i] ? call->values[i] : Py_None));
    PyObject *outputs = values ? ctp_wrap_all(call->outputs, call->output_count) : NULL;
    PyObject *result =
        outputs ? PyObject_CallFunctionObjArgs(builder, outputs, values, NULL) : NULL;
    Py_XDECREF(outputs);
    Py_XDECREF(values);
    return result;
}

static PyObject *build(PyObject *recipe, const run *call) { /* NOLINT(misc-no-recursion) */
    PyObject *part = PyTuple_GetItem(recipe, 1);
    switch ((enum recipe)PyLong_AsLong(PyTuple_GetItem(recipe, 0))) {
    case OUTPUT: return ctp_wrap(cti_ref(call->outputs[PyLong_AsLong(part)]));
    case NUMBER: {
        ct_tensor *number = ctp_on_host(call->outputs[PyLong_AsLong(part)]);
        PyObject *value = number ? ctp_from_element(cti_data(number), number->layout.dtype) : NULL;
        cti_unref(number);
        return value;
    }
    case CONSTANT: return Py_NewRef(part);
    case CALL: return call_builder(part, call);
    case TUPLE: break;
    }
    Py_ssize_t count = PyTuple_Size(part);
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *item = build(PyTuple_GetItem(part, i), call);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *run_program(ctp_entry *entry, const run *call) {
    entry->runs++;
    ct_status status = cti_program_run(entry->program, call->args, call->outputs);
    entry->runs--;
    if (status != CT_OK)
        return ctp_raise();
    PyObject *result = build(entry->recipe, call);
    for (int i = 0; i < call->output_count; i++)
        cti_unref(call->outputs[i]);
    return result;
}

static bool fits_signature(const ctp_entry *entry, ctp_given given, PyObject *keywords) {
    if (given.count != entry->given_count)
        return false;
    if (!keywords)
        return PyTuple_Size(entry->keywords) == 0;
    return PyObject_RichCompareBool(keywords, entry->keywords, Py_EQ) > 0;
}

static Py_ssize_t check_guards(ctp_entry *entry, ctp_given given, run *call) {
    cti_program *idle = entry->runs ? NULL : entry->program;
    Py_ssize_t failed = ctp_check_guards(entry->guards, given, idle, call->values);
    if (failed == CTP_GUARDS_HOLD)
        gather_args(call, entry);
    return failed;
}

bool ctp_try_entry(ctp_entry *entry, ctp_given given, PyObject *keywords, PyObject **result) {
    if (!fits_signature(entry, given, keywords))
        return false;
    run call;
    *result = NULL;
    if (!run_begin(&call, entry))
        return true;
    Py_ssize_t failed = check_guards(entry, given, &call);
    bool is_done = failed == CTP_GUARDS_RAISED;
    if (failed == CTP_GUARDS_HOLD) {
        int arg = 0;
        is_done = !cti_program_mismatch(entry->program, call.args, &arg);
        if (is_done)
            *result = run_program(entry, &call);
        ctp_release_values(call.values, call.value_count);
    }
    run_end(&call);
    return is_done;
}

/* ---- Methods ---- */

/* The items of a tuple, borrowed. Free them with PyMem_Free. */
static PyObject **items_of(PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    PyObject **items = PyMem_Calloc((size_t)count + 1, sizeof(PyObject *));
    for (Py_ssize_t i = 0; items && i < count; i++)
        items[i] = PyTuple_GetItem(tuple, i);
    if (!items)
        PyErr_NoMemory();
    return items;
}

static PyObject *describe_mismatch(ctp_entry *entry, ctp_given given) {
    run call;
    if (!run_begin(&call, entry))
        return NULL;
    Py_ssize_t failed = check_guards(entry, given, &call);
    PyObject *result = failed >= 0 ? Py_BuildValue("On", Py_None, failed) : NULL;
    if (failed == CTP_GUARDS_HOLD) {
        int arg = 0;
        const char *change = cti_program_mismatch(entry->program, call.args, &arg);
        result = change ? Py_BuildValue("si", change, arg) : Py_NewRef(Py_None);
        ctp_release_values(call.values, call.value_count);
    }
    run_end(&call);
    return result;
}

static PyObject *entry_mismatch(PyObject *self, PyObject *args) {
    PyObject *tuple = NULL, *keywords = NULL;
    if (!PyArg_ParseTuple(args, "O!O!:mismatch", &PyTuple_Type, &tuple, &PyTuple_Type, &keywords))
        return NULL;
    PyObject **items = items_of(tuple);
    if (!items)
        return NULL;
    ctp_given given = {items, PyTuple_Size(tuple)};
    PyObject *result = fits_signature((ctp_entry *)self, given, keywords)
                           ? describe_mismatch((ctp_entry *)self, given)
                           : Py_BuildValue("si", "the number or the names of the arguments", -1);
    PyMem_Free((void *)items);
    return result;
}

static PyObject *entry_run(PyObject *self, PyObject *values) {
    ctp_entry *entry = (ctp_entry *)self;
    run call;
    if (!run_begin(&call, entry))
        return NULL;
    for (Py_ssize_t i = 0; i < call.value_count; i++)
        call.values[i] = PyList_GetItem(values, i);
    PyObject *result = NULL;
    if (!PyErr_Occurred()) {
        gather_args(&call, entry);
        result = run_program(entry, &call);
    }
    run_end(&call);
    return result;
}

static PyObject *entry_complete(PyObject *self, PyObject *args) {
    ctp_entry *entry = (ctp_entry *)self;
    PyObject *guards = NULL, *keywords = NULL, *sources = NULL, *recipe = NULL;
    Py_ssize_t count = 0;
    if (!PyArg_ParseTuple(args, "O!nO!O!O!:complete", ctp_guards_type, &guards, &count,
                          &PyTuple_Type, &keywords, &PyList_Type, &sources, &PyTuple_Type, &recipe))
        return NULL;
    entry->sources = PyMem_Calloc((size_t)PyList_Size(sources) + 1, sizeof(Py_ssize_t));
    if (!entry->sources)
        return PyErr_NoMemory();
    entry->source_count = PyList_Size(sources);
    for (Py_ssize_t i = 0; i < entry->source_count; i++)
        entry->sources[i] = PyLong_AsSsize_t(PyList_GetItem(sources, i));
    entry->given_count = count;
    entry->guards = (ctp_guards *)Py_NewRef(guards);
    entry->keywords = Py_NewRef(keywords);
    entry->recipe = Py_NewRef(recipe);
    Py_RETURN_NONE;
}

static PyObject *entry_text(PyObject *self, PyObject *given) {
    long form = PyLong_AsLong(given);
    if (PyErr_Occurred())
        return NULL;
    const cti_executable *executable = cti_program_executable(((ctp_entry *)self)->program);
    cti_buffer buffer = {0};
    PyObject *text = NULL;
    if (ctp_check(cti_write_routine(&buffer, cti_executable_routine(executable), form)))
        text = PyUnicode_DecodeUTF8(buffer.text, (Py_ssize_t)buffer.length, "replace");
    cti_buffer_free(&buffer);
    return text;
}

/* ---- Tracing ---- */

static ct_status append_outputs(cti_tensor_list *outputs, PyObject *returned) {
    ctp_tensor_list list;
    if (!ctp_tensor_list_read(&list, returned, false, "the outputs"))
        return ctp_callback_failed();
    ct_status status = CT_OK;
    for (int i = 0; i < list.count && status == CT_OK; i++) {
        status = cti_reserve((void *)&outputs->items, &outputs->capacity, outputs->count + 1,
                             sizeof(ct_tensor *));
        if (status == CT_OK)
            outputs->items[outputs->count++] = cti_ref(list.items[i]);
    }
    ctp_tensor_list_free(&list);
    return status;
}

ct_status ctp_call_traced(void *context, ct_tensor *const *args, cti_tensor_list *outputs) {
    const ctp_tracing *request = context;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return ctp_callback_failed();
    PyErr_Clear(); /* that of an attempt that is being repeated */
    Py_ssize_t count = PyTuple_Size(request->args);
    PyObject *stand_ins = PyTuple_New(count);
    for (Py_ssize_t i = 0; stand_ins && i < count; i++) {
        PyObject *stand_in = ctp_wrap_as(PyTuple_GetItem(request->args, i), cti_ref(args[i]));
        if (!stand_in || PyTuple_SetItem(stand_ins, i, stand_in) < 0)
            Py_CLEAR(stand_ins);
    }
    PyObject *returned = stand_ins ? PyObject_CallObject(request->function, stand_ins) : NULL;
    ct_status status = returned ? append_outputs(outputs, returned) : ctp_callback_failed();
    Py_XDECREF(returned);
    Py_XDECREF(stand_ins);
    return status;
}

static PyObject *trace(PyObject *Py_UNUSED(module), PyObject *args) {
    ctp_tracing request;
    int decompose = 0, fuse = 0;
    ctp_tensor_list tensors;
    if (!PyArg_ParseTuple(args, "OO!pp:trace", &request.function, &PyTuple_Type, &request.args,
                          &decompose, &fuse) ||
        !ctp_tensor_list_read(&tensors, request.args, false, "the arguments"))
        return NULL;
    ct_compile_options options;
    ct_compile_options_init(&options, sizeof options);
    options.decompose = decompose;
    options.fuse = fuse;
    cti_program *program =
        cti_program_trace(ctp_call_traced, &request, tensors.items, tensors.count, &options);
    PyObject *entry = program ? PyType_GenericAlloc(ctp_entry_type, 0) : ctp_raise();
    if (entry)
        ((ctp_entry *)entry)->program = program;
    else
        cti_program_unref(program);
    ctp_tensor_list_free(&tensors);
    return entry;
}

/* ---- The type ---- */

static int entry_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT((PyObject *)((ctp_entry *)self)->guards);
    Py_VISIT(((ctp_entry *)self)->recipe);
    return 0;
}

static int entry_clear(PyObject *self) {
    ctp_entry *entry = (ctp_entry *)self;
    cti_program *program = entry->program;
    entry->program = NULL;
    entry->given_count = -1; /* no call fits it now */
    PyMem_Free(entry->sources);
    entry->sources = NULL;
    Py_CLEAR(entry->guards);
    Py_CLEAR(entry->keywords);
    Py_CLEAR(entry->recipe);
    cti_program_unref(program);
    return 0;
}

static PyMethodDef methods[] = {
    {"complete", entry_complete, METH_VARARGS,
     "complete($self, guards, count, keywords, sources, recipe, /)\n--\n\n"
     "Says which calls the program fits, and how to build their result. Call it once, first."},
    {"run", entry_run, METH_O,
     "run($self, values, /)\n--\n\nRuns the call that was traced, with its guards' values."},
    {"mismatch", entry_mismatch, METH_VARARGS,
     "mismatch($self, given, keywords, /)\n--\n\n"
     "None if the call fits. Else None and the guard that fails, or what has changed and the "
     "position of that tensor argument."},
    {"text", entry_text, METH_O,
     "text($self, form, /)\n--\n\nThe optimized graph: 0 as text, 1 as DOT, 2 as names of ops."},
    {0},
};

static PyMethodDef functions[] = {
    {"trace", trace, METH_VARARGS,
     "trace($module, function, tensors, decompose, fuse, /)\n--\n\n"
     "Compiles what function(*tensors) does. That returns a list of tensors."},
    {0},
};

bool ctp_init_entry(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_traverse, entry_traverse},
        {Py_tp_clear, entry_clear},
        {Py_tp_dealloc, ctp_dealloc_cleared},
        {Py_tp_methods, methods},
        {0},
    };
    PyType_Spec spec = {"cotan._C.Entry", sizeof(ctp_entry), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        slots};
    ctp_entry_type = ctp_add_type(module, &spec);
    return ctp_entry_type && PyModule_AddFunctions(module, functions) == 0;
}
