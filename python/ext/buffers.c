/* Memory shared with NumPy and others, through the buffer protocol. */
#include "binding.h"

#include <string.h>

/* ---- Importing ---- */

typedef struct element_format {
    ct_dtype dtype;
    bool swapped;
    bool widened; /* unsigned, and `dtype` is the signed type that is to hold it */
} element_format;

static bool read_format(const Py_buffer *view, element_format *format) {
    static const ct_dtype by_size[3][9] = {
        {[1] = CT_INT8, [2] = CT_INT16, [4] = CT_INT32, [8] = CT_INT64},
        {[1] = CT_UINT8, [2] = CT_INT32, [4] = CT_INT64, [8] = CT_INT64},
        {[2] = CT_FLOAT16, [4] = CT_FLOAT32, [8] = CT_FLOAT64},
    };
    const char *code = view->format ? view->format : "B";
    char order = code[0] && strchr("@=^<>!", code[0]) ? *code++ : '@';
    bool little_endian = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    *format = (element_format){
        .dtype = CT_BOOL,
        .swapped =
            view->itemsize > 1 && (little_endian ? order == '>' || order == '!' : order == '<'),
    };
    if (!code[0] || code[1] || view->itemsize > 8)
        return false;
    if (code[0] == '?')
        return view->itemsize == 1;
    int kind = strchr("bhilqn", *code)   ? 0
               : strchr("BHILQN", *code) ? 1
               : strchr("efd", *code)    ? 2
                                         : -1;
    format->dtype = kind < 0 ? CT_BOOL : by_size[kind][view->itemsize];
    format->widened = kind == 1 && view->itemsize > 1;
    return format->dtype != CT_BOOL;
}

bool ctp_is_scalar_buffer(PyObject *object, ct_dtype *dtype) {
    Py_buffer view;
    if (!PyObject_CheckBuffer(object))
        return false;
    if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return false;
    }
    element_format format;
    bool scalar = view.ndim == 0 && read_format(&view, &format);
    if (scalar)
        *dtype = format.dtype;
    PyBuffer_Release(&view);
    return scalar;
}

/* Fills in the strides in elements, if a tensor can view this memory as it is. */
static bool can_share(const Py_buffer *view, const element_format *format, int64_t *strides) {
    bool shareable = !format->swapped && !format->widened && view->len > 0 &&
                     (uintptr_t)view->buf % (size_t)view->itemsize == 0;
    int64_t row_major = view->itemsize;
    for (int axis = view->ndim - 1; shareable && axis >= 0; axis--) {
        int64_t bytes = view->strides && view->shape[axis] > 1 ? view->strides[axis] : row_major;
        shareable = bytes >= 0 && bytes % view->itemsize == 0;
        strides[axis] = bytes / view->itemsize;
        row_major *= view->shape[axis];
    }
    return shareable;
}

static void swap_bytes(char *data, int64_t count, Py_ssize_t size) {
    for (; count > 0; count--, data += size)
        for (Py_ssize_t i = 0; i < size / 2; i++) {
            char byte = data[i];
            data[i] = data[size - 1 - i];
            data[size - 1 - i] = byte;
        }
}

/* The unsigned values are packed at the start of the tensor, so this works from the end. */
static bool widen_in_place(ct_tensor *tensor, Py_ssize_t size) {
    char *data = cti_data(tensor);
    ct_dtype dtype = tensor->layout.dtype;
    for (int64_t i = tensor->numel - 1; i >= 0; i--) {
        union {
            uint16_t of_2;
            uint32_t of_4;
            uint64_t of_8;
        } bits;
        memcpy(&bits, data + i * size, (size_t)size);
        uint64_t value = size == 2 ? bits.of_2 : size == 4 ? bits.of_4 : bits.of_8;
        if (value > INT64_MAX)
            return ctp_fail(CT_ERROR_VALUE, "%llu is out of range for int64",
                            (unsigned long long)value);
        cti_store_int(data + (size_t)i * cti_itemsize(dtype), dtype, (int64_t)value);
    }
    return true;
}

static ct_tensor *copy_buffer(const Py_buffer *view, const element_format *format,
                              const int64_t *shape) {
    ct_tensor *tensor = ctp_checked(cti_tensor_empty(format->dtype, view->ndim, shape));
    if (!tensor)
        return NULL;
    bool ok = view->len == 0 || PyBuffer_ToContiguous(cti_data(tensor), view, view->len, 'C') == 0;
    if (ok && format->swapped)
        swap_bytes(cti_data(tensor), tensor->numel, view->itemsize);
    if (!ok || (format->widened && !widen_in_place(tensor, view->itemsize))) {
        cti_unref(tensor);
        return NULL;
    }
    tensor->storage->read_only = view->readonly;
    return tensor;
}

/* `owner` is a memoryview that keeps the memory in place. */
static ct_tensor *import_view(PyObject *owner, const Py_buffer *view, bool widen) {
    element_format format;
    if (!read_format(view, &format) || (format.widened && !widen)) {
        ctp_fail(CT_ERROR_DTYPE,
                 "Cotan has no dtype for an array of %zd-byte elements in the format "
                 "'%s'; convert it with astype() first",
                 view->itemsize, view->format);
        return NULL;
    }
    if (view->ndim > CT_MAX_RANK) {
        ctp_fail(CT_ERROR_SHAPE, "an array has %d axes, but a tensor at most %d", view->ndim,
                 CT_MAX_RANK);
        return NULL;
    }
    int64_t shape[CT_MAX_RANK] = {0}, strides[CT_MAX_RANK];
    for (int axis = 0; axis < view->ndim; axis++)
        shape[axis] = view->shape[axis];
    if (!can_share(view, &format, strides))
        return copy_buffer(view, &format, shape);
    ct_wrap_options options;
    ct_wrap_options_init(&options, sizeof options);
    options.strides = strides;
    options.read_only = view->readonly;
    options.release = ctp_release_object;
    options.context = owner;
    ct_tensor *tensor =
        ct_keep(ct_tensor_wrap(view->buf, format.dtype, view->ndim, shape, &options));
    if (tensor)
        Py_INCREF(owner);
    return ctp_checked(tensor);
}

ct_tensor *ctp_from_buffer(PyObject *object, bool widen) {
    PyObject *owner = PyMemoryView_FromObject(object);
    ct_tensor *tensor = NULL;
    Py_buffer view;
    if (owner && PyObject_GetBuffer(owner, &view, PyBUF_RECORDS_RO) == 0) {
        tensor = import_view(owner, &view, widen);
        PyBuffer_Release(&view);
    }
    Py_XDECREF(owner);
    return tensor;
}

static PyObject *from_buffer(PyObject *Py_UNUSED(module), PyObject *object) {
    if (cti_tracing()) {
        /* A graph holds a copy, so a write could not reach the array. */
        ct_tensor *copy = ctp_from_nested(object, NULL);
        if (copy)
            copy->storage->read_only = true;
        return ctp_wrap(copy);
    }
    return ctp_wrap(ctp_from_buffer(object, false));
}

/* ---- Exporting ---- */

/* It holds the storage and not the tensor, which may come to view something else. */
typedef struct memory {
    PyObject_HEAD cti_storage *storage;
    Py_buffer view;
    Py_ssize_t shape[CT_MAX_RANK], strides[CT_MAX_RANK];
} memory;

static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    static char *const formats[CTI_DTYPE_COUNT] = {
        "?", "B", "b", "h", "i", sizeof(long) == 8 ? "l" : "q", "e", "H", "f", "d"};
    ct_tensor *tensor = NULL;
    if (!PyArg_ParseTuple(args, "O&:Memory", ctp_tensor_converter, &tensor))
        return NULL;
    char *data = ctp_data(tensor);
    memory *self = data ? (memory *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self)
        return NULL;
    const cti_layout *layout = &tensor->layout;
    Py_ssize_t itemsize = (Py_ssize_t)cti_itemsize(layout->dtype);
    for (int axis = 0; axis < layout->rank; axis++) {
        self->shape[axis] = layout->shape[axis];
        self->strides[axis] = layout->strides[axis] * itemsize;
    }
    self->storage = cti_storage_ref(tensor->storage);
    self->view = (Py_buffer){
        .buf = data,
        .len = tensor->numel * itemsize,
        .itemsize = itemsize,
        .readonly = tensor->storage->read_only || ct_requires_grad(tensor),
        .ndim = layout->rank,
        .format = formats[layout->dtype],
        .shape = layout->rank ? self->shape : NULL,
        .strides = layout->rank ? self->strides : NULL,
    };
    return (PyObject *)self;
}

static void memory_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    cti_storage_unref(((memory *)self)->storage);
    PyObject_Free(self);
    Py_DECREF(type);
}

static bool asks_for(int flags, int request) {
    return (flags & request) == request;
}

static bool has_requested_order(const Py_buffer *view, int flags) {
    if (!asks_for(flags, PyBUF_STRIDES) || asks_for(flags, PyBUF_C_CONTIGUOUS))
        return PyBuffer_IsContiguous(view, 'C');
    if (asks_for(flags, PyBUF_F_CONTIGUOUS))
        return PyBuffer_IsContiguous(view, 'F');
    return !asks_for(flags, PyBUF_ANY_CONTIGUOUS) || PyBuffer_IsContiguous(view, 'A');
}

static int memory_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    *view = ((memory *)self)->view;
    bool refuses_writes = view->readonly && asks_for(flags, PyBUF_WRITABLE);
    if (refuses_writes || !has_requested_order(view, flags)) {
        PyErr_SetString(PyExc_BufferError, refuses_writes ? "the tensor's memory is read-only"
                                                          : "the tensor is not contiguous");
        return -1;
    }
    view->obj = Py_NewRef(self);
    view->format = asks_for(flags, PyBUF_FORMAT) ? view->format : NULL;
    view->strides = asks_for(flags, PyBUF_STRIDES) ? view->strides : NULL;
    if (!asks_for(flags, PyBUF_ND)) {
        view->ndim = 1;
        view->shape = NULL;
    }
    return 0;
}

static PyObject *copy_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_dtype dtype = CT_BOOL;
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "y*O&:copy_bytes", &bytes, ctp_dtype_converter, &dtype))
        return NULL;
    int64_t count = bytes.len / (Py_ssize_t)cti_itemsize(dtype);
    int outer = cti_enter_device(CTI_CPU);
    PyObject *result = ctp_wrap(ct_keep(ct_tensor_from(bytes.buf, dtype, 1, &count)));
    cti_enter_device(outer);
    PyBuffer_Release(&bytes);
    return result;
}

static PyMethodDef functions[] = {
    {"from_buffer", from_buffer, METH_O,
     "from_buffer($module, array, /)\n--\n\n"
     "A tensor over the array's memory, or over a copy where its layout allows no view."},
    {"copy_bytes", copy_bytes, METH_VARARGS,
     "copy_bytes($module, data, dtype, /)\n--\n\nA vector whose elements have these bytes."},
    {0},
};

bool ctp_init_buffers(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_doc, "Memory(tensor, /)\n--\n\n"
                    "A tensor's elements as a buffer. bfloat16 appears as uint16."},
        {Py_tp_new, memory_new},
        {Py_tp_dealloc, memory_dealloc},
        {Py_bf_getbuffer, memory_get_buffer},
        {0},
    };
    PyType_Spec spec = {"cotan._C.Memory", sizeof(memory), 0, Py_TPFLAGS_DEFAULT, slots};
    return ctp_add_type(module, &spec) && PyModule_AddFunctions(module, functions) == 0;
}
