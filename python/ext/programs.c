/* cotan._C._programs: saving a traced function, and loaded programs. cotan._program has the rest.
 */
#include "graphs.h"

#include "io/saved/contents.h"

static PyTypeObject *program_type;

/* (tensors, metadata), both as dicts. */
static PyObject *describe(const cti_program_contents *contents) {
    PyObject *tensors = PyDict_New();
    for (int i = 0; tensors && i < contents->names.count; i++) {
        PyObject *tensor = ctp_wrap_borrowed(contents->tensors.items[i]);
        if (!tensor || PyDict_SetItemString(tensors, contents->names.items[i], tensor) < 0)
            Py_CLEAR(tensors);
        Py_XDECREF(tensor);
    }
    const char *const *keys = cti_program_keys, *const *values = contents->metadata;
    return tensors ? Py_BuildValue("(N{ssssss})", tensors, keys[0], values[0], keys[1], values[1],
                                   keys[2], values[2])
                   : NULL;
}

/* ---- Saving a function ---- */

/* The texts of a list of `count` strings, borrowed. Free the result with PyMem_Free. */
static const char **texts_of(PyObject *list, Py_ssize_t count) {
    const char **texts = (const char **)PyMem_Calloc((size_t)count + 1, sizeof *texts);
    if (!texts)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; texts && i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        if (!item || !PyArg_Parse(item, "s", &texts[i])) {
            PyMem_Free((void *)texts);
            return NULL;
        }
    }
    return texts;
}

static bool name_state(cti_export *export, PyObject *labels) {
    for (Py_ssize_t i = 0; i < PyList_Size(labels); i++) {
        const char *name = NULL;
        ct_tensor *tensor = NULL;
        int is_rate = 0;
        if (!PyArg_ParseTuple(PyList_GetItem(labels, i), "sO&p", &name, ctp_tensor_converter,
                              (void *)&tensor, &is_rate) ||
            !ctp_check(cti_name_state(export, name, tensor, is_rate)))
            return false;
    }
    return true;
}

static PyObject *contents_with(cti_export *export, int input_count, PyObject *names) {
    PyObject *inputs = NULL, *outputs = NULL, *labels = NULL, *result = NULL;
    const char *note = NULL;
    if (!PyArg_ParseTuple(names, "O!O!O!s", &PyList_Type, &inputs, &PyList_Type, &outputs,
                          &PyList_Type, &labels, &note) ||
        !name_state(export, labels))
        return NULL;
    const char **input_names = texts_of(inputs, input_count);
    const char **output_names =
        input_names ? texts_of(outputs, cti_export_output_count(export)) : NULL;
    cti_program_contents contents = {0};
    if (output_names &&
        ctp_check(cti_export_contents(export, input_names, output_names, note, &contents)))
        result = describe(&contents);
    cti_program_contents_free(&contents);
    PyMem_Free((void *)input_names);
    PyMem_Free((void *)output_names);
    return result;
}

static PyObject *export_function(PyObject *Py_UNUSED(module), PyObject *args) {
    ctp_tracing request;
    PyObject *namer = NULL;
    int decompose = 0;
    ctp_tensor_list tensors;
    if (!PyArg_ParseTuple(args, "OO!pO:export", &request.function, &PyTuple_Type, &request.args,
                          &decompose, &namer) ||
        !ctp_tensor_list_read(&tensors, request.args, false, "the arguments"))
        return NULL;
    cti_export *export =
        cti_export_new(ctp_call_traced, &request, tensors.items, tensors.count, decompose);
    PyObject *names = export ? PyObject_CallNoArgs(namer) : ctp_raise();
    PyObject *result = names ? contents_with(export, tensors.count, names) : NULL;
    Py_XDECREF(names);
    cti_export_free(export);
    ctp_tensor_list_free(&tensors);
    return result;
}

static PyObject *trace_text(PyObject *Py_UNUSED(module), PyObject *args) {
    int raises = 0;
    const char *format = NULL;
    PyObject *given = NULL;
    ctp_tensor_list tensors;
    if (!PyArg_ParseTuple(args, "psO:trace_text", &raises, &format, &given) ||
        !ctp_tensor_list_read(&tensors, given, false, "print"))
        return NULL;
    ct_status status = cti_trace_saved_effect(raises, format, tensors.items, tensors.count);
    ctp_tensor_list_free(&tensors);
    return ctp_none_or_raise(status);
}

/* ---- A loaded program ---- */

typedef struct program_object {
    PyObject_HEAD ct_program *program;
} program_object;

static ct_program *program_of(PyObject *self) {
    return ((program_object *)self)->program;
}

static ct_tensor *read_entry(void *function, const char *name) {
    PyObject *object = PyObject_CallFunction(function, "s", name);
    ct_tensor *tensor = NULL;
    if (object && ctp_tensor_converter(object, (void *)&tensor))
        cti_ref(tensor);
    else
        ctp_callback_failed();
    Py_XDECREF(object);
    return tensor;
}

static PyObject *open_program(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given = NULL, *read = NULL;
    const char *device_name = NULL, *metadata[CTI_PROGRAM_KEY_COUNT] = {0};
    if (!PyArg_ParseTuple(args, "O!Os:open", &PyDict_Type, &given, &read, &device_name))
        return NULL;
    for (int key = 0; key < CTI_PROGRAM_KEY_COUNT; key++) {
        PyObject *text = PyDict_GetItemString(given, cti_program_keys[key]);
        if (text && !PyArg_Parse(text, "s", &metadata[key])) {
            PyErr_Clear();
            metadata[key] = "?"; /* C cannot hold it, so it is damaged */
        }
    }
    ct_device *device = ct_device_get(device_name);
    ct_program *program = device ? cti_open_program(metadata, read_entry, read, device->id) : NULL;
    PyObject *self = program ? PyType_GenericAlloc(program_type, 0) : ctp_raise();
    if (self)
        ((program_object *)self)->program = program;
    else
        ct_program_free(program);
    return self;
}

static void program_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ct_program_free(program_of(self));
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *program_run(PyObject *self, PyObject *given) {
    ctp_tensor_list inputs, outputs;
    if (!ctp_tensor_list_read(&inputs, given, false, "the inputs"))
        return NULL;
    PyObject *result = NULL;
    if (ctp_tensor_list_new(&outputs, ct_program_count(program_of(self), CT_PROGRAM_OUTPUTS))) {
        bool ok = ctp_check(ct_program_run(program_of(self), inputs.items, inputs.count,
                                           outputs.items, outputs.count));
        for (int i = 0; ok && i < outputs.count; i++)
            ct_keep(outputs.items[i]);
        result = ok ? ctp_wrap_all(outputs.items, outputs.count) : NULL;
        ctp_tensor_list_free(&outputs);
    }
    ctp_tensor_list_free(&inputs);
    return result;
}

static PyObject *program_entries(PyObject *self, PyObject *args) {
    int list = 0;
    if (!PyArg_ParseTuple(args, "i:entries", &list))
        return NULL;
    int count = ct_program_count(program_of(self), (ct_program_list)list);
    PyObject *entries = count >= 0 ? PyList_New(count) : ctp_raise();
    for (int i = 0; entries && i < count; i++) {
        const ct_program_entry *entry =
            ct_program_entry_at(program_of(self), (ct_program_list)list, i);
        PyObject *item = Py_BuildValue("(sNN)", entry->name, ctp_from_dtype(entry->dtype),
                                       ctp_from_ints(entry->shape, entry->rank));
        if (!item || PyList_SetItem(entries, i, item) < 0)
            Py_CLEAR(entries);
    }
    return entries;
}

static PyObject *program_get_state(PyObject *self, PyObject *args) {
    const char *name = NULL;
    return PyArg_ParseTuple(args, "s:get_state", &name)
               ? ctp_wrap(ct_keep(ct_program_get_state(program_of(self), name)))
               : NULL;
}

static PyObject *program_set_state(PyObject *self, PyObject *args) {
    const char *name = NULL;
    ct_tensor *value = NULL;
    return PyArg_ParseTuple(args, "sO&:set_state", &name, ctp_tensor_converter, (void *)&value)
               ? ctp_none_or_raise(ct_program_set_state(program_of(self), name, value))
               : NULL;
}

static PyObject *program_get_lr(PyObject *self, PyObject *args) {
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "z:get_lr", &name))
        return NULL;
    ct_set_error(CT_ERROR_CALLBACK, ""); /* to tell a failure from a rate that is NaN */
    double lr = ct_program_get_lr(program_of(self), name);
    return ct_error_status() != CT_ERROR_CALLBACK ? ctp_raise() : PyFloat_FromDouble(lr);
}

static PyObject *program_set_lr(PyObject *self, PyObject *args) {
    const char *name = NULL;
    double lr = 0;
    return PyArg_ParseTuple(args, "zd:set_lr", &name, &lr)
               ? ctp_none_or_raise(ct_program_set_lr(program_of(self), name, lr))
               : NULL;
}

static PyObject *program_set_limits(PyObject *self, PyObject *args) {
    long long trips = 0;
    Py_ssize_t bytes = 0;
    return PyArg_ParseTuple(args, "Ln:set_limits", &trips, &bytes)
               ? ctp_none_or_raise(ct_program_set_limits(program_of(self), trips, (size_t)bytes))
               : NULL;
}

static PyObject *program_cancel(PyObject *self, PyObject *Py_UNUSED(unused)) {
    ct_program_cancel(program_of(self));
    Py_RETURN_NONE;
}

static PyObject *program_save(PyObject *self, PyObject *write) {
    cti_program_contents contents;
    if (!ctp_check(cti_begin_saving(program_of(self), &contents)))
        return NULL;
    PyObject *args = describe(&contents), *result = args ? PyObject_CallObject(write, args) : NULL;
    Py_XDECREF(args);
    cti_end_saving(program_of(self), &contents);
    return result;
}

static PyObject *program_note(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("y", cti_program_note(program_of(self)));
}

static PyMethodDef methods[] = {
    {"run", program_run, METH_O, "The outputs for a list of inputs."},
    {"entries", program_entries, METH_VARARGS, "The name, dtype and shape of each in a list."},
    {"get_state", program_get_state, METH_VARARGS, "A copy of some state."},
    {"set_state", program_set_state, METH_VARARGS, "Copies a value into some state."},
    {"get_lr", program_get_lr, METH_VARARGS, "A learning rate, or with None the first."},
    {"set_lr", program_set_lr, METH_VARARGS, "Sets a learning rate, or with None all."},
    {"set_limits", program_set_limits, METH_VARARGS, "Caps a run's trips and bytes."},
    {"cancel", program_cancel, METH_NOARGS, "Makes this run or the next fail."},
    {"save", program_save, METH_O, "Calls write(tensors, metadata)."},
    {"note", program_note, METH_NOARGS, "What was noted when it was saved, or None."},
    {0},
};

static PyMethodDef functions[] = {
    {"export", export_function, METH_VARARGS, "The tensors and metadata of a function's file."},
    {"trace_text", trace_text, METH_VARARGS, "Has a saved program print or raise at this point."},
    {"open", open_program, METH_VARARGS, "The program in a file's metadata and tensors."},
    {0},
};

bool ctp_init_programs(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_dealloc, program_dealloc}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {"cotan._C._programs.Program", sizeof(program_object), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    PyObject *programs = ctp_add_submodule(module, "_programs", functions);
    program_type = programs ? ctp_add_type(programs, &spec) : NULL;
    return program_type != NULL;
}
