/* x[key] and x[key] = value. */
#include "binding.h"

/* Each axis, as many new ones, and an ellipsis. */
enum { MAX_SUBSCRIPTS = 2 * CT_MAX_RANK + 1 };

typedef struct subscripts {
    int count;
    ct_subscript items[MAX_SUBSCRIPTS]; /* they own their tensors */
} subscripts;

static void release_subscripts(subscripts *list) {
    for (int i = 0; i < list->count; i++)
        cti_unref(list->items[i].tensor);
}

static bool read_position(PyObject *object, ct_subscript *subscript) {
    Py_ssize_t position = PyNumber_AsSsize_t(object, PyExc_IndexError);
    *subscript = (ct_subscript){.kind = CT_INDEX_AT, .start = position};
    return position != -1 || !PyErr_Occurred();
}

static bool read_slice(PyObject *object, ct_subscript *subscript) {
    Py_ssize_t start = 0, stop = 0, step = 0;
    if (PySlice_Unpack(object, &start, &stop, &step) < 0)
        return false;
    *subscript = (ct_subscript){.kind = CT_INDEX_RANGE, .start = start, .stop = stop, .step = step};
    return true;
}

static ct_tensor *index_tensor(PyObject *object) {
    if (ctp_is_tensor(object))
        return cti_ref(ctp_unwrap(object));
    if (ctp_traced_number(object))
        return cti_ref(ctp_traced_number(object));
    if (PyUnicode_Check(object) ||
        !(PyBool_Check(object) || PySequence_Check(object) || PyObject_CheckBuffer(object))) {
        ctp_fail(CT_ERROR_INDEX,
                 "index: %R is not an int, a slice, None, an ellipsis, or a tensor "
                 "or sequence of ints or bools",
                 object);
        return NULL;
    }
    ct_tensor *tensor = ctp_from_nested(object, NULL);
    if (!tensor || tensor->layout.dtype == CT_BOOL || tensor->layout.dtype == CT_INT64 ||
        (cti_is_float(tensor->layout.dtype) && tensor->numel > 0))
        return tensor;
    /* NumPy's narrow integers are positions, and so is an empty list. */
    ct_tensor *positions = ctp_checked(ct_keep(ct_to(tensor, CT_INT64)));
    cti_unref(tensor);
    return positions;
}

static bool read_subscript(PyObject *object, ct_subscript *subscript) {
    if (PySlice_Check(object))
        return read_slice(object, subscript);
    if (PyLong_Check(object) && !PyBool_Check(object))
        return read_position(object, subscript);
    if (object == Py_None || object == Py_Ellipsis) {
        *subscript =
            (ct_subscript){.kind = object == Py_None ? CT_INDEX_NEW_AXIS : CT_INDEX_ELLIPSIS};
        return true;
    }
    if (PyIndex_Check(object) && !PyBool_Check(object) && !ctp_is_tensor(object) &&
        !PyObject_CheckBuffer(object) && !ctp_traced_number(object))
        return read_position(object, subscript);
    ct_tensor *tensor = index_tensor(object);
    if (!tensor)
        return false;
    *subscript = (ct_subscript){.kind = CT_INDEX_TENSOR, .tensor = tensor};
    /* As in PyTorch, an integer of rank 0 is a plain position, and so gives a view. */
    ct_dtype dtype = tensor->layout.dtype;
    if (tensor->layout.rank > 0 || !cti_is_integer(dtype) || dtype == CT_UINT8 ||
        ctp_is_symbolic(tensor))
        return true;
    *subscript = (ct_subscript){.kind = CT_INDEX_AT};
    bool ok = ctp_check(cti_read_int(tensor, &subscript->start));
    cti_unref(tensor);
    return ok;
}

/* PyTorch reads a short list as a tuple if it holds anything but plain positions. */
static bool stands_for_tuple(PyObject *list) {
    Py_ssize_t count = PyList_Size(list);
    for (Py_ssize_t i = 0; count < 32 && i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        if (ctp_is_tensor(item) || PySequence_Check(item) || PySlice_Check(item) ||
            item == Py_None || item == Py_Ellipsis)
            return true;
    }
    return false;
}

static bool read_tuple(PyObject *tuple, subscripts *list) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > MAX_SUBSCRIPTS)
        return ctp_fail(CT_ERROR_INDEX, "index: too many indices: %zd", count);
    for (; list->count < count; list->count++)
        if (!read_subscript(PyTuple_GetItem(tuple, list->count), &list->items[list->count]))
            return false;
    return true;
}

/* Release the list afterwards, on failure too. */
static bool read_key(PyObject *key, subscripts *list) {
    list->count = 0;
    if (PyTuple_Check(key))
        return read_tuple(key, list);
    if (!PyList_Check(key) || !stands_for_tuple(key)) {
        list->count = read_subscript(key, &list->items[0]);
        return list->count == 1;
    }
    PyObject *tuple = PyList_AsTuple(key);
    bool ok = tuple && read_tuple(tuple, list);
    Py_XDECREF(tuple);
    return ok;
}

PyObject *ctp_get_subscript(PyObject *self, PyObject *key) {
    subscripts list;
    PyObject *result = NULL;
    if (read_key(key, &list))
        result = ctp_wrap(ct_keep(ct_index(ctp_unwrap(self), list.items, list.count)));
    release_subscripts(&list);
    return result;
}

static ct_tensor *read_values(PyObject *value, const ct_tensor *target) {
    if (!value) {
        PyErr_SetString(PyExc_TypeError, "a tensor's elements cannot be deleted");
        return NULL;
    }
    if (ctp_is_tensor(value))
        return cti_ref(ctp_unwrap(value));
    ct_tensor *values = ctp_from_nested(value, &target->layout.dtype);
    return values && values->layout.rank > 0 ? ctp_moved(values, target->device) : values;
}

int ctp_set_subscript(PyObject *self, PyObject *key, PyObject *value) {
    ct_tensor *target = ctp_unwrap(self);
    ct_tensor *values = read_values(value, target);
    if (!values)
        return -1;
    subscripts list;
    bool ok = read_key(key, &list) &&
              ctp_check(ct_index_put_(target, list.items, list.count, values, false));
    release_subscripts(&list);
    cti_unref(values);
    return ok ? 0 : -1;
}
