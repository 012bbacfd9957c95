/* Tensors from and to nested Python sequences. The recursion here is bounded by the rank. */
#include "binding.h"

#include "dispatch/control.h"

/* The data is walked twice: first for its shape and dtype, and then to copy it. */
typedef struct walk {
    int rank; /* -1 until the first element is found */
    int known_axes;
    int64_t shape[CT_MAX_RANK];
    bool has_dtype;
    bool is_symbolic; /* only a graph will know some of the elements */
    ct_dtype dtype;
    char *next; /* where the next element goes; NULL in the first pass */
} walk;

static bool meet_axis(walk *state, int axis, int64_t length) {
    if (axis == CT_MAX_RANK)
        return ctp_fail(CT_ERROR_SHAPE, "tensor: the data has more than %d axes", CT_MAX_RANK);
    if (axis == state->rank)
        return ctp_fail(CT_ERROR_SHAPE,
                        "tensor: the data is ragged: expected a number at depth %d, "
                        "but found a sequence",
                        axis);
    if (axis == state->known_axes)
        state->shape[state->known_axes++] = length;
    return state->shape[axis] == length ||
           ctp_fail(CT_ERROR_SHAPE,
                    "tensor: the data is ragged: expected a sequence of length %lld "
                    "at depth %d, but found %lld",
                    (long long)state->shape[axis], axis, (long long)length);
}

static bool meet_elements(walk *state, int depth, ct_dtype dtype) {
    if (depth < state->known_axes)
        return ctp_fail(CT_ERROR_SHAPE,
                        "tensor: the data is ragged: expected a sequence of length "
                        "%lld at depth %d, but found a number",
                        (long long)state->shape[depth], depth);
    state->rank = depth;
    if (!state->next)
        state->dtype = state->has_dtype ? ct_promote_types(state->dtype, dtype) : dtype;
    state->has_dtype = true;
    return true;
}

static bool store_integer(walk *state, PyObject *number) {
    int64_t least = 0, greatest = 0, value = 0;
    int overflow = 0;
    if (PyLong_Check(number)) {
        value = PyLong_AsLongLongAndOverflow(number, &overflow);
    } else {
        double real = PyFloat_AsDouble(number);
        overflow = !(real >= -0x1p63 && real < 0x1p63);
        value = cti_float_to_int(real);
    }
    cti_integer_range(state->dtype, &least, &greatest);
    if (overflow || value < least || value > greatest)
        return ctp_fail(CT_ERROR_VALUE, "tensor: %R is out of range for %s", number,
                        ct_dtype_name(state->dtype));
    cti_store_int(state->next, state->dtype, value);
    return true;
}

static bool visit_number(walk *state, PyObject *number, int depth, ct_dtype dtype) {
    if (!meet_elements(state, depth, dtype))
        return false;
    if (!state->next)
        return true;
    if (cti_is_integer(state->dtype)) {
        if (!store_integer(state, number))
            return false;
    } else {
        double real = PyFloat_AsDouble(number);
        if (real == -1 && PyErr_Occurred())
            return false;
        cti_store_float(state->next, state->dtype, real);
    }
    state->next += cti_itemsize(state->dtype);
    return true;
}

/* `rank` of the block's axes count. */
static bool visit_block(walk *state, ct_tensor *block, int rank, int depth) {
    for (int axis = 0; axis < rank; axis++)
        if (!meet_axis(state, depth + axis, block->layout.shape[axis]))
            return false;
    if (!meet_elements(state, depth + rank, block->layout.dtype))
        return false;
    state->is_symbolic |= ctp_is_symbolic(block);
    if (!state->next)
        return true;
    char *start = state->next;
    state->next += (size_t)block->numel * cti_itemsize(state->dtype);
    return ctp_check(ct_tensor_read(block, start, state->dtype, block->numel));
}

/* While tracing too, an array's elements are known: the guards on it see to that. */
static bool visit_array(walk *state, PyObject *array, int depth) {
    void *paused = cti_pause_tracing();
    ct_tensor *block = array ? ctp_from_buffer(array, true) : NULL;
    bool ok = block && visit_block(state, block, block->layout.rank, depth);
    cti_unref(block);
    cti_resume_tracing(paused);
    return ok;
}

static bool visit(walk *state, PyObject *data, int depth);

static bool visit_sequence(walk *state, PyObject *sequence, int depth) {
    Py_ssize_t length = PySequence_Size(sequence);
    bool ok = length >= 0 && meet_axis(state, depth, length);
    for (Py_ssize_t i = 0; ok && i < length; i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        ok = item && visit(state, item, depth + 1);
        Py_XDECREF(item);
    }
    return ok;
}

static bool visit(walk *state, PyObject *data, int depth) {
    if (PyFloat_CheckExact(data))
        return visit_number(state, data, depth, ct_get_default_dtype());
    if (PyLong_Check(data))
        return visit_number(state, data, depth, PyBool_Check(data) ? CT_BOOL : CT_INT64);
    if (PyList_Check(data) || PyTuple_Check(data))
        return visit_sequence(state, data, depth);
    if (ctp_is_tensor(data)) {
        /* As in PyTorch, a tensor inside a sequence stands for its one element. */
        ct_tensor *tensor = ctp_unwrap(data);
        if (depth > 0 && tensor->numel != 1)
            return ctp_fail(CT_ERROR_SHAPE,
                            "tensor: a tensor in a sequence must have one element, "
                            "but its shape is %s; use stack()",
                            CTI_SHAPE(tensor));
        return visit_block(state, tensor, depth ? 0 : tensor->layout.rank, depth);
    }
    const ct_tensor *number = ctp_traced_number(data);
    if (number) {
        ct_dtype dtype = number->layout.dtype;
        state->is_symbolic = true;
        return meet_elements(state, depth, cti_is_float(dtype) ? ct_get_default_dtype() : dtype);
    }
    if (PyObject_CheckBuffer(data))
        return visit_array(state, data, depth);
    if (PyFloat_Check(data))
        return visit_number(state, data, depth, ct_get_default_dtype());
    if (PyObject_HasAttrString(data, "__array__")) {
        PyObject *array = PyObject_CallMethod(data, "__array__", NULL);
        bool ok = visit_array(state, array, depth);
        Py_XDECREF(array);
        return ok;
    }
    if (PySequence_Check(data) && !PyUnicode_Check(data))
        return visit_sequence(state, data, depth);
    return ctp_wrong_type(data, "numbers, arrays or sequences of them", "tensor: the data");
}

/* A lone array needs no first pass. */
static ct_tensor *copy_array(PyObject *array, const ct_dtype *dtype) {
    ct_tensor *source = ctp_from_buffer(array, true);
    if (!source)
        return NULL;
    const cti_layout *layout = &source->layout;
    ct_dtype wanted = dtype ? *dtype : layout->dtype;
    ct_tensor *copy = cti_tensor_empty(wanted, layout->rank, layout->shape);
    if (!copy || ct_tensor_read(source, cti_data(copy), wanted, source->numel) != CT_OK) {
        ctp_raise();
        cti_unref(copy);
        copy = NULL;
    }
    cti_unref(source);
    return copy;
}

static ct_tensor *trace_nested(PyObject *data, ct_dtype dtype) {
    PyObject *made = ctp_call_python("cotan._compile.numbers", "tensor_from", "(ON)", data,
                                     ctp_from_dtype(dtype));
    ct_tensor *tensor = made ? cti_ref(ctp_unwrap(made)) : NULL;
    Py_XDECREF(made);
    return tensor;
}

ct_tensor *ctp_from_nested(PyObject *data, const ct_dtype *dtype) {
    if (PyObject_CheckBuffer(data) && !cti_tracing())
        return copy_array(data, dtype);
    walk state = {.rank = -1, .dtype = ct_get_default_dtype()};
    if (!visit(&state, data, 0))
        return NULL;
    state.rank = state.known_axes;
    state.dtype = dtype ? *dtype : state.dtype;
    if (state.is_symbolic)
        return trace_nested(data, state.dtype);
    ct_tensor *tensor = ctp_checked(cti_tensor_empty(state.dtype, state.rank, state.shape));
    if (!tensor)
        return NULL;
    state.next = cti_data(tensor);
    if (visit(&state, data, 0))
        return tensor;
    cti_unref(tensor);
    return NULL;
}

static PyObject *list_axis(const cti_layout *layout, const char *data, int axis) {
    if (axis == layout->rank)
        return ctp_from_element(data, layout->dtype);
    int64_t step = layout->strides[axis] * (int64_t)cti_itemsize(layout->dtype);
    PyObject *list = PyList_New(layout->shape[axis]);
    for (int64_t i = 0; list && i < layout->shape[axis]; i++) {
        PyObject *item = list_axis(layout, data + i * step, axis + 1);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *ctp_tolist(PyObject *self, PyObject *Py_UNUSED(unused)) {
    if (ctp_is_symbolic(ctp_unwrap(self)))
        return ctp_call_python("cotan._compile.numbers", "tolist", "(O)", self);
    ct_tensor *values = ctp_on_host(ctp_unwrap(self));
    PyObject *list = values ? list_axis(&values->layout, cti_data(values), 0) : NULL;
    cti_unref(values);
    return list;
}

static ct_tensor *copy_tensor(ct_tensor *source, ct_dtype dtype, int device) {
    cti_layout layout;
    if (!ctp_check(cti_layout_init(&layout, dtype, source->layout.rank, source->layout.shape)))
        return NULL;
    ct_tensor *copy = cti_tensor_new_on(device, &layout);
    ct_tensor *values = copy ? ct_keep(ct_detach(source)) : NULL;
    if (!ctp_check(ct_copy_(copy, values))) {
        cti_unref(copy);
        copy = NULL;
    }
    cti_unref(values);
    return copy;
}

static PyObject *from_nested(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *data = NULL, *given = Py_None, *where = NULL;
    ct_dtype dtype = CT_BOOL;
    if (!PyArg_UnpackTuple(args, "from_nested", 1, 3, &data, &given, &where) ||
        (given != Py_None && !ctp_dtype_converter(given, &dtype)))
        return NULL;
    ct_tensor *source = cti_has_devices() && ctp_is_tensor(data) ? ctp_unwrap(data) : NULL;
    int device = source ? source->device : CTI_CPU;
    if (where && cti_device_now() != CTI_CPU)
        device = cti_device_now();
    if (where && where != Py_None && !ctp_locate("tensor", where, Py_None, &device))
        return NULL;
    if (source && source->device)
        return ctp_wrap(
            copy_tensor(source, given == Py_None ? source->layout.dtype : dtype, device));
    return ctp_wrap(ctp_moved(ctp_from_nested(data, given == Py_None ? NULL : &dtype), device));
}

static PyMethodDef functions[] = {
    {"from_nested", from_nested, METH_VARARGS,
     "from_nested($module, data, dtype=None, device=..., /)\n--\n\n"
     "A row-major copy of a number, an array or nested sequences of them.\n\n"
     "Without `device` it is where the data is. None stands for the default device, if one is "
     "set."},
    {0},
};

bool ctp_init_nested(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
