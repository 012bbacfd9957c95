/* cotan._C._files: the library's reading, checking and writing of files, around Python's JSON. */
#include "binding.h"

#include "io/safetensors.h"
#include <errno.h>
#include <string.h>

/* Python code gets and gives copies of this size, so it can keep no pointer into a tensor. */
enum { CHUNK_BYTES = 1 << 18 };

/* An OSError then has its usual class, errno and filename. `path` may be NULL. */
static PyObject *raise_for(PyObject *path) {
    if (!PyErr_Occurred() && ct_error_status() == CT_ERROR_IO)
        return PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, path);
    return ctp_raise();
}

/* ---- Reading ---- */

static ct_status read_descriptor(void *descriptor, int64_t position, void *data, size_t bytes) {
    int number = (int)PyLong_AsLong(descriptor);
    PyThreadState *thread = PyEval_SaveThread();
    ct_status status = cti_read_at(number, position, data, bytes);
    PyEval_RestoreThread(thread);
    return status;
}

static ct_status read_by_call(void *function, int64_t position, void *data, size_t bytes) {
    for (int64_t done = 0; done < (int64_t)bytes;) {
        int64_t wanted = cti_min((int64_t)bytes - done, CHUNK_BYTES);
        PyObject *chunk =
            PyObject_CallFunction(function, "LL", (long long)position + done, (long long)wanted);
        int64_t got = chunk ? cti_min(PyBytes_Size(chunk), wanted) : -1;
        if (got > 0)
            memcpy((char *)data + done, PyBytes_AsString(chunk), (size_t)got);
        Py_XDECREF(chunk);
        if (got <= 0)
            return got == 0 ? cti_refuse_shrunk_file() : ctp_callback_failed();
        done += got;
    }
    return CT_OK;
}

/* For "O&": a descriptor or a function read(position, count), and the size. */
static int source_converter(PyObject *pair, void *source) {
    PyObject *reader = NULL;
    long long size = 0;
    if (!PyArg_ParseTuple(pair, "OL", &reader, &size))
        return false;
    *(cti_source *)source =
        (cti_source){PyLong_Check(reader) ? read_descriptor : read_by_call, reader, size};
    return true;
}

static PyObject *read_header(PyObject *Py_UNUSED(module), PyObject *pair) {
    cti_source source;
    int64_t length = 0;
    if (!source_converter(pair, &source))
        return NULL;
    if (cti_read_header_length(&source, &length) != CT_OK)
        return raise_for(NULL);
    PyObject *text = PyBytes_FromStringAndSize(NULL, length);
    if (text && source.read(source.context, CTI_LENGTH_BYTES, PyBytes_AsString(text),
                            (size_t)length) != CT_OK) {
        raise_for(NULL);
        Py_CLEAR(text);
    }
    return text;
}

/* A list of ints, of which it stores the first `capacity`. It gives their number, or else -1. */
static int64_t read_integers(PyObject *list, int64_t *values, int64_t capacity) {
    if (!list || !PyList_Check(list))
        return -1;
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        PyObject *item = PyList_GetItem(list, i);
        int overflow = !PyLong_CheckExact(item);
        int64_t value = overflow ? 0 : PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow)
            return -1;
        if (i < capacity)
            values[i] = value;
    }
    return PyList_Size(list);
}

/* NULL, with no exception, for anything but a str that C can hold. */
static const char *text_of(PyObject *object) {
    Py_ssize_t length = 0;
    const char *text = object ? PyUnicode_AsUTF8AndSize(object, &length) : NULL;
    PyErr_Clear();
    return text && strlen(text) == (size_t)length ? text : NULL;
}

static ct_status read_name(cti_entry *entry, PyObject *name) {
    entry->name = text_of(name);
    return entry->name ? CT_OK : cti_fail(CT_ERROR_VALUE, "a name has a NUL, or is not Unicode");
}

static ct_status read_entry(cti_entry *entry, PyObject *name, PyObject *fields) {
    CTI_TRY(read_name(entry, name));
    if (!PyDict_Check(fields))
        return cti_refuse_entry(entry->name);
    int64_t range[2] = {0};
    entry->type = text_of(PyDict_GetItemString(fields, "dtype"));
    entry->rank = read_integers(PyDict_GetItemString(fields, "shape"), entry->shape, CT_MAX_RANK);
    if (!entry->type || entry->rank < 0 ||
        read_integers(PyDict_GetItemString(fields, "data_offsets"), range, 2) != 2)
        return cti_refuse_entry(entry->name);
    entry->begin = range[0];
    entry->end = range[1];
    return CT_OK;
}

static PyObject *check_table(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *entries = NULL, *name, *fields;
    long long data_bytes = 0;
    const char *version = NULL;
    if (!PyArg_ParseTuple(args, "O!Lz", &PyDict_Type, &entries, &data_bytes, &version))
        return NULL;
    cti_contents table;
    ct_status status = cti_contents_init(&table, (size_t)PyDict_Size(entries));
    for (Py_ssize_t at = 0, i = 0; status == CT_OK && PyDict_Next(entries, &at, &name, &fields);)
        status = read_entry(&table.entries[i++], name, fields);
    if (status == CT_OK)
        status = cti_contents_check(&table, data_bytes, version);
    cti_contents_free(&table);
    return ctp_none_or_raise(status);
}

static PyObject *entry_dtype(PyObject *Py_UNUSED(module), PyObject *args) {
    cti_entry entry = {0};
    ct_dtype dtype = CT_BOOL;
    if (!PyArg_ParseTuple(args, "ss", &entry.name, &entry.type))
        return NULL;
    return cti_entry_dtype(&entry, &dtype) == CT_OK ? ctp_from_dtype(dtype) : ctp_raise();
}

static PyObject *read_elements(PyObject *Py_UNUSED(module), PyObject *args) {
    cti_source source;
    long long position = 0;
    ct_dtype dtype = CT_BOOL;
    PyObject *sizes = NULL;
    if (!PyArg_ParseTuple(args, "O&LO&O", source_converter, &source, &position, ctp_dtype_converter,
                          &dtype, &sizes))
        return NULL;
    int64_t shape[CT_MAX_RANK];
    int64_t rank = read_integers(sizes, shape, CT_MAX_RANK);
    if (rank < 0 || rank > CT_MAX_RANK) {
        ctp_fail(CT_ERROR_VALUE, "the file is damaged: a size is no 64-bit integer");
        return NULL;
    }
    ct_tensor *tensor = cti_read_elements(&source, position, dtype, (int)rank, shape);
    return tensor ? ctp_wrap(tensor) : raise_for(NULL);
}

/* ---- Writing ---- */

static ct_status write_to_disk(void *replacement, const void *data, size_t bytes) {
    PyThreadState *thread = PyEval_SaveThread();
    ct_status status = cti_replacement_write(replacement, data, bytes);
    PyEval_RestoreThread(thread);
    return status == CT_OK && PyErr_CheckSignals() < 0 ? ctp_callback_failed() : status;
}

static ct_status write_by_call(void *function, const void *data, size_t bytes) {
    for (int64_t done = 0; done < (int64_t)bytes; done += CHUNK_BYTES) {
        Py_ssize_t count = cti_min((int64_t)bytes - done, CHUNK_BYTES);
        PyObject *chunk = PyBytes_FromStringAndSize((const char *)data + done, count);
        PyObject *result = chunk ? PyObject_CallFunctionObjArgs(function, chunk, NULL) : NULL;
        Py_XDECREF(chunk);
        if (!result)
            return ctp_callback_failed();
        Py_DECREF(result);
    }
    return CT_OK;
}

/* NULL with an exception on failure. */
static cti_replacement *begin_replacing(PyObject *target) {
    PyObject *path = NULL;
    if (!PyUnicode_FSConverter(target, (void *)&path))
        return NULL;
    const char *name = PyBytes_AsString(path);
    PyThreadState *thread = PyEval_SaveThread();
    cti_replacement *file = cti_replacement_begin(name);
    PyEval_RestoreThread(thread);
    if (!file)
        raise_for(target);
    Py_DECREF(path);
    return file;
}

static bool end_replacing(PyObject *target, cti_replacement *file, ct_status status) {
    PyThreadState *thread = PyEval_SaveThread();
    status = cti_replacement_end(file, status);
    PyEval_RestoreThread(thread);
    if (status != CT_OK)
        raise_for(target);
    return status == CT_OK;
}

static bool write_to(PyObject *target, PyObject *header, const cti_contents *table,
                     ct_tensor *const *tensors) {
    char *text = NULL;
    Py_ssize_t length = 0;
    if (PyBytes_AsStringAndSize(header, &text, &length) < 0)
        return false;
    if (PyCallable_Check(target)) {
        cti_sink sink = {write_by_call, target};
        return ctp_check(cti_write_safetensors(&sink, text, (size_t)length, table, tensors));
    }
    cti_sink sink = {write_to_disk, begin_replacing(target)};
    return sink.context &&
           end_replacing(target, sink.context,
                         cti_write_safetensors(&sink, text, (size_t)length, table, tensors));
}

static PyObject *replace(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *target = NULL, *chunks = NULL, *chunk;
    if (!PyArg_ParseTuple(args, "OO", &target, &chunks) || !(chunks = PyObject_GetIter(chunks)))
        return NULL;
    cti_replacement *file = begin_replacing(target);
    ct_status status = CT_OK;
    while (file && status == CT_OK && (chunk = PyIter_Next(chunks))) {
        const char *data = PyBytes_AsString(chunk);
        status =
            data ? write_to_disk(file, data, (size_t)PyBytes_Size(chunk)) : ctp_callback_failed();
        Py_DECREF(chunk);
    }
    bool ok =
        file && end_replacing(target, file, PyErr_Occurred() ? ctp_callback_failed() : status);
    Py_DECREF(chunks);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* The table as the dict that its JSON is made of. */
static PyObject *describe(const cti_contents *table) {
    PyObject *entries = PyDict_New();
    for (size_t i = 0; entries && i < table->count; i++) {
        const cti_entry *entry = &table->entries[i];
        PyObject *fields =
            Py_BuildValue("{sssNs(LL)}", "dtype", entry->type, "shape",
                          ctp_from_ints(entry->shape, (int)entry->rank), "data_offsets",
                          (long long)entry->begin, (long long)entry->end);
        if (!fields || PyDict_SetItemString(entries, entry->name, fields) < 0)
            Py_CLEAR(entries);
        Py_XDECREF(fields);
    }
    return entries;
}

static ct_status plan(cti_contents *table, PyObject *names, const ctp_tensor_list *tensors) {
    CTI_TRY(cti_contents_init(table, (size_t)tensors->count));
    for (int i = 0; i < tensors->count; i++)
        CTI_TRY(read_name(&table->entries[i], PyTuple_GetItem(names, i)));
    return cti_contents_plan(table, tensors->items);
}

static PyObject *write_file(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *target = NULL, *names = NULL, *values = NULL, *to_json = NULL;
    ctp_tensor_list tensors;
    if (!PyArg_ParseTuple(args, "OO!OO", &target, &PyTuple_Type, &names, &values, &to_json) ||
        !ctp_tensor_list_read(&tensors, values, false, "tensors"))
        return NULL;
    cti_contents table;
    PyObject *entries = ctp_check(plan(&table, names, &tensors)) ? describe(&table) : NULL;
    PyObject *header = entries ? PyObject_CallFunctionObjArgs(to_json, entries, NULL) : NULL;
    bool ok = header && write_to(target, header, &table, tensors.items);
    Py_XDECREF(header);
    Py_XDECREF(entries);
    cti_contents_free(&table);
    ctp_tensor_list_free(&tensors);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"read_header", read_header, METH_O, "The JSON of a safetensors file."},
    {"check_table", check_table, METH_VARARGS, "Checks a parsed header against the data's size."},
    {"entry_dtype", entry_dtype, METH_VARARGS, "The dtype that an entry's type stands for."},
    {"read_elements", read_elements, METH_VARARGS, "A tensor with the bytes at a position."},
    {"write_file", write_file, METH_VARARGS, "Writes to a path, or through a function."},
    {"replace", replace, METH_VARARGS, "Gives a path all of these chunks of bytes, or none."},
    {0},
};

bool ctp_init_files(PyObject *module) {
    PyObject *files = ctp_add_submodule(module, "_files", functions);
    return files && PyModule_AddIntConstant(files, "FORMAT_VERSION", CTI_FORMAT_VERSION) == 0;
}
