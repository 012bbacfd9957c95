/* What cotan.profiler needs: profiles and labels as capsules, and entries as tuples. */
#include "binding.h"

#include "base/memory.h"
#include "io/profile_table.h"

static const char profile_name[] = "cotan.profile", label_name[] = "cotan.profile_label";

static void free_profile(PyObject *capsule) {
    ct_profile_free(PyCapsule_GetPointer(capsule, profile_name));
}

static void end_label(PyObject *capsule) {
    ct_profile_end(PyCapsule_GetPointer(capsule, label_name));
}

static PyObject *profile_start(PyObject *Py_UNUSED(module), PyObject *args) {
    int record_shapes = 0;
    long long max_events = 0;
    if (!PyArg_ParseTuple(args, "pL:profile", &record_shapes, &max_events))
        return NULL;
    ct_profile_options options;
    ct_profile_options_init(&options, sizeof options);
    options.record_shapes = record_shapes;
    options.max_events = max_events;
    ct_profile *profile = ct_profile_start(&options);
    if (!profile)
        return ctp_raise();
    PyObject *capsule = PyCapsule_New(profile, profile_name, free_profile);
    if (!capsule)
        ct_profile_free(profile);
    return capsule;
}

static PyObject *from_entry(const ct_profile_entry *entry) {
    return Py_BuildValue("ssNiLLLLddLin", entry->name, entry->shapes,
                         PyBool_FromLong(entry->is_label), entry->thread, (long long)entry->start,
                         (long long)entry->calls, (long long)entry->nanoseconds,
                         (long long)entry->self_nanoseconds, entry->flops, entry->bytes,
                         (long long)entry->tasks, entry->threads, (Py_ssize_t)entry->peak_memory);
}

/* For "O&". The entry borrows the tuple's strings. */
static int entry_converter(PyObject *tuple, void *address) {
    ct_profile_entry *entry = address;
    int is_label = 0;
    long long start = 0, calls = 0, nanoseconds = 0, self_nanoseconds = 0, tasks = 0;
    Py_ssize_t peak_memory = 0;
    if (!PyArg_ParseTuple(tuple, "sspiLLLLddLin", &entry->name, &entry->shapes, &is_label,
                          &entry->thread, &start, &calls, &nanoseconds, &self_nanoseconds,
                          &entry->flops, &entry->bytes, &tasks, &entry->threads, &peak_memory))
        return 0;
    entry->is_label = is_label;
    entry->start = start;
    entry->calls = calls;
    entry->nanoseconds = nanoseconds;
    entry->self_nanoseconds = self_nanoseconds;
    entry->tasks = tasks;
    entry->peak_memory = (size_t)peak_memory;
    return 1;
}

static PyObject *list_entries(const ct_profile *profile,
                              const ct_profile_entry *(*entry_at)(const ct_profile *, int64_t)) {
    PyObject *list = PyList_New(0);
    for (int64_t i = 0; list && entry_at(profile, i); i++) {
        PyObject *entry = from_entry(entry_at(profile, i));
        if (!entry || PyList_Append(list, entry) < 0)
            Py_CLEAR(list);
        Py_XDECREF(entry);
    }
    return list;
}

static PyObject *profile_stop(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_profile *profile = PyCapsule_GetPointer(capsule, profile_name);
    if (!profile || !ctp_check(ct_profile_stop(profile)))
        return NULL;
    PyObject *rows = list_entries(profile, ct_profile_row);
    PyObject *events = rows ? list_entries(profile, ct_profile_event) : NULL;
    PyObject *total = events ? from_entry(ct_profile_total(profile)) : NULL;
    return Py_BuildValue("NNN", rows, events, total);
}

static PyObject *profile_label(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "s:record_function", &name))
        return NULL;
    ct_profile_label *label = ct_profile_begin(name);
    if (!label)
        Py_RETURN_NONE;
    PyObject *capsule = PyCapsule_New(label, label_name, end_label);
    if (!capsule)
        ct_profile_end(label);
    return capsule;
}

static PyObject *profile_table(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given = NULL;
    ct_profile_entry total;
    if (!PyArg_ParseTuple(args, "O!O&:table", &PyTuple_Type, &given, entry_converter, &total))
        return NULL;
    Py_ssize_t count = PyTuple_Size(given), read = 0;
    ct_profile_entry *rows = cti_alloc((size_t)count * sizeof *rows);
    if (!rows)
        return ctp_raise();
    while (read < count && entry_converter(PyTuple_GetItem(given, read), &rows[read]))
        read++;
    PyObject *text = NULL;
    if (read == count) {
        cti_buffer buffer = {0};
        cti_format_profile(&buffer, rows, count, &total);
        text = buffer.failed ? ctp_raise()
                             : PyUnicode_FromStringAndSize(buffer.text, (Py_ssize_t)buffer.length);
        cti_buffer_free(&buffer);
    }
    cti_free(rows, (size_t)count * sizeof *rows);
    return text;
}

static PyMethodDef functions[] = {
    {"start", profile_start, METH_VARARGS,
     "start($module, record_shapes, max_events, /)\n--\n\nA profile that records."},
    {"stop", profile_stop, METH_O,
     "stop($module, profile, /)\n--\n\nStops it, and gives its rows, events and total."},
    {"label", profile_label, METH_VARARGS,
     "label($module, name, /)\n--\n\n"
     "Begins a labelled stretch, which ends when the result is freed."},
    {"table", profile_table, METH_VARARGS,
     "table($module, rows, total, /)\n--\n\nA tuple of rows as text."},
    {0},
};

bool ctp_init_profiler(PyObject *module) {
    return ctp_add_submodule(module, "profiler", functions) != NULL;
}
