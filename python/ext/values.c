/* Numbers, dtypes, shapes and lists of tensors, to and from Python objects. */
#include "binding.h"

#include "dispatch/control.h"

static PyObject *dtypes[CTI_DTYPE_COUNT];
static PyTypeObject *size_type;

/* A slice of a Size is a Size. */
static PyObject *size_subscript(PyObject *self, PyObject *key) {
    PyObject *item = ((binaryfunc)PyType_GetSlot(&PyTuple_Type, Py_mp_subscript))(self, key);
    if (!item || !PySlice_Check(key))
        return item;
    Py_ssize_t count = PyTuple_Size(item);
    PyObject *size = PyType_GenericAlloc(size_type, count);
    for (Py_ssize_t i = 0; size && i < count; i++)
        PyTuple_SetItem(size, i, Py_NewRef(PyTuple_GetItem(item, i)));
    Py_DECREF(item);
    return size;
}

bool ctp_init_values(PyObject *Py_UNUSED(module)) {
    for (int dtype = 0; dtype < CTI_DTYPE_COUNT; dtype++) {
        dtypes[dtype] = ctp_call_python("cotan._dtypes", "find_dtype", "(s)", ct_dtype_name(dtype));
        if (!dtypes[dtype])
            return false;
    }
    size_type = (PyTypeObject *)ctp_import("cotan._size", "Size");
    static PyMethodDef subscript = {"__getitem__", size_subscript, METH_O, NULL};
    return size_type && ctp_add_method(size_type, &subscript);
}

static bool read_long(PyObject *object, int64_t *value) {
    int overflow = 0;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        return ctp_fail(CT_ERROR_VALUE, "an integer is out of range for int64");
    return *value != -1 || !PyErr_Occurred();
}

/* The dtype of a tensor with one element, or of a NumPy scalar. */
static bool holds_one_number(PyObject *object, ct_dtype *dtype) {
    if (!ctp_is_tensor(object))
        return ctp_is_scalar_buffer(object, dtype);
    *dtype = ctp_unwrap(object)->layout.dtype;
    return ctp_unwrap(object)->numel == 1;
}

/* Gives false, and raises for a traced number. */
static bool refuse_traced(PyObject *object) {
    return ctp_traced_number(object) &&
           ctp_fail(CT_ERROR_COMPILE, "this argument is fixed in a graph, so it cannot be a number "
                                      "that comes from a tensor; use tensor arithmetic instead");
}

bool ctp_to_int(PyObject *object, int64_t *value) {
    if (PyLong_CheckExact(object))
        return read_long(object, value);
    if (ctp_traced_number(object))
        return refuse_traced(object);
    if (PyBool_Check(object) || !PyIndex_Check(object))
        return false;
    ct_dtype dtype = CT_INT64;
    if ((ctp_is_tensor(object) || PyObject_CheckBuffer(object)) &&
        !(holds_one_number(object, &dtype) && cti_is_integer(dtype)))
        return false;
    return read_long(object, value);
}

bool ctp_to_float(PyObject *object, double *value) {
    ct_dtype dtype = CT_FLOAT64;
    if (!PyFloat_Check(object) && !PyLong_Check(object)) {
        if (!holds_one_number(object, &dtype))
            return refuse_traced(object);
        if (ctp_is_tensor(object) && ct_is_grad_enabled() && ct_requires_grad(ctp_unwrap(object)))
            return ctp_fail(CT_ERROR_DTYPE, "a tensor that requires grad was given for a plain "
                                            "number, which gets no gradient; pass its .item()");
    }
    *value = PyFloat_AsDouble(object);
    return *value != -1 || !PyErr_Occurred();
}

bool ctp_to_bool(PyObject *object, bool *value) {
    ct_dtype dtype = CT_BOOL;
    if (!PyBool_Check(object) && !(holds_one_number(object, &dtype) && dtype == CT_BOOL))
        return refuse_traced(object);
    int truth = PyObject_IsTrue(object);
    *value = truth > 0;
    return truth >= 0;
}

bool ctp_is_dtype(PyObject *object, ct_dtype *dtype) {
    for (int candidate = CTI_DTYPE_COUNT - 1; candidate >= 0; candidate--)
        if (object == dtypes[candidate]) {
            *dtype = (ct_dtype)candidate;
            return true;
        }
    return false;
}

bool ctp_to_dtype(PyObject *object, ct_dtype *dtype) {
    if (ctp_is_dtype(object, dtype))
        return true;
    PyObject *found = ctp_call_python("cotan._dtypes", "find_dtype", "(O)", object);
    bool known = found && ctp_is_dtype(found, dtype);
    Py_XDECREF(found);
    return known;
}

static ct_tensor *weak_number(PyObject *number, ct_dtype dtype) {
    if (cti_is_float(dtype)) {
        double real = PyFloat_AsDouble(number);
        return real == -1 && PyErr_Occurred() ? NULL : ctp_checked(cti_weak_float(real));
    }
    if (dtype == CT_BOOL) {
        bool truth = false;
        return ctp_to_bool(number, &truth) ? ctp_checked(cti_weak_int(truth, CT_BOOL)) : NULL;
    }
    int64_t integer = 0;
    return read_long(number, &integer) ? ctp_checked(cti_weak_int(integer, CT_INT64)) : NULL;
}

ct_tensor *ctp_to_operand(PyObject *object) {
    if (PyFloat_CheckExact(object))
        return weak_number(object, CT_FLOAT64);
    if (PyLong_CheckExact(object))
        return weak_number(object, CT_INT64);
    if (ctp_is_tensor(object))
        return cti_ref(ctp_unwrap(object));
    ct_dtype dtype = PyBool_Check(object) ? CT_BOOL : PyLong_Check(object) ? CT_INT64 : CT_FLOAT64;
    if (PyLong_Check(object) || PyFloat_Check(object) || ctp_is_scalar_buffer(object, &dtype))
        return weak_number(object, dtype);
    ct_tensor *number = ctp_traced_number(object);
    if (number)
        return ctp_checked(cti_as_weak(number));
    if (!PyObject_CheckBuffer(object) || !PyObject_HasAttrString(object, "__array__"))
        return NULL;
    /* A copy, since the tape may save it and would not notice NumPy's writes. */
    return ctp_from_nested(object, NULL);
}

int ctp_tensor_converter(PyObject *object, void *tensor) {
    if (!ctp_is_tensor(object))
        return ctp_wrong_type(object, "a Tensor", "the argument");
    *(ct_tensor **)tensor = ctp_unwrap(object);
    return true;
}

int ctp_dtype_converter(PyObject *object, void *dtype) {
    if (ctp_to_dtype(object, dtype))
        return true;
    return !PyErr_Occurred() && ctp_fail(CT_ERROR_DTYPE, "%R is not a dtype of Cotan's", object);
}

PyObject *ctp_from_dtype(ct_dtype dtype) {
    return Py_NewRef(dtypes[dtype]);
}

PyObject *ctp_from_element(const void *element, ct_dtype dtype) {
    if (cti_is_float(dtype))
        return PyFloat_FromDouble(cti_load_float(element, dtype));
    int64_t value = cti_load_int(element, dtype);
    return dtype == CT_BOOL ? PyBool_FromLong((long)value) : PyLong_FromLongLong(value);
}

static PyObject *fill_with_ints(PyObject *tuple, const int64_t *values, int count) {
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *ctp_from_ints(const int64_t *values, int count) {
    return fill_with_ints(PyTuple_New(count), values, count);
}

PyObject *ctp_from_shape(const cti_layout *layout) {
    int rank = layout->rank;
    return fill_with_ints(PyType_GenericAlloc(size_type, rank), layout->shape, rank);
}

PyObject *ctp_from_names(const char *(*name_at)(int)) {
    PyObject *names = PyList_New(0);
    for (int i = 0; names && name_at(i); i++) {
        PyObject *name = PyUnicode_FromString(name_at(i));
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

bool ctp_tensor_list_new(ctp_tensor_list *list, Py_ssize_t count) {
    list->items = count <= INT_MAX ? PyMem_Calloc((size_t)count + 1, sizeof(ct_tensor *)) : NULL;
    list->count = list->items ? (int)count : 0;
    if (!list->items)
        PyErr_NoMemory();
    return list->items != NULL;
}

bool ctp_tensor_list_read(ctp_tensor_list *list, PyObject *iterable, bool allow_none,
                          const char *what) {
    *list = (ctp_tensor_list){0};
    PyObject *tuple = PySequence_Tuple(iterable);
    bool ok = tuple && ctp_tensor_list_new(list, PyTuple_Size(tuple));
    for (int i = 0; ok && i < list->count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (ctp_is_tensor(item))
            list->items[i] = cti_ref(ctp_unwrap(item));
        else if (allow_none && item == Py_None)
            list->items[i] = ct_none();
        else
            ok = ctp_wrong_type(item, "a Tensor", "%s: item %d", what, i);
    }
    Py_XDECREF(tuple);
    if (!ok)
        ctp_tensor_list_free(list);
    return ok;
}

void ctp_tensor_list_free(ctp_tensor_list *list) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] != &cti_none)
            cti_unref(list->items[i]);
    PyMem_Free((void *)list->items);
    *list = (ctp_tensor_list){0};
}
