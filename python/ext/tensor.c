/* The Tensor type. The registry adds the ops to it, and the package its methods in Python. */
#include "binding.h"

#include "dispatch/history.h"
#include <structmember.h>

PyTypeObject *ctp_tensor_type;

/* ---- Life cycle ---- */

static PyObject *adopt(PyObject *object, ct_tensor *tensor) {
    if (!object) {
        cti_unref(tensor);
        return NULL;
    }
    ((ctp_tensor *)object)->tensor = tensor;
    tensor->host = object;
    return object;
}

/* Objects whose tensors have gone. Nearly every op makes one and drops one. */
static struct {
    PyObject *objects[64];
    int count;
} spare;

static PyObject *new_object(void) {
    if (spare.count == 0)
        return PyType_GenericAlloc(ctp_tensor_type, 0);
    PyObject *object = PyObject_Init(spare.objects[--spare.count], ctp_tensor_type);
    PyObject_GC_Track(object);
    return object;
}

/* An op on numbers alone gives a number, which Python is to see as an ordinary tensor. */
static ct_tensor *strengthen(ct_tensor *weak) {
    ct_dtype dtype = cti_is_float(weak->layout.dtype) ? ct_get_default_dtype() : weak->layout.dtype;
    ct_tensor *tensor = ct_keep(ct_to(weak, dtype));
    cti_unref(weak);
    return tensor;
}

PyObject *ctp_wrap(ct_tensor *tensor) {
    if (CTI_UNLIKELY(tensor && tensor->weak))
        tensor = strengthen(tensor);
    if (CTI_UNLIKELY(!tensor))
        return ctp_raise();
    /* A finalizer can ask for the tensor while its object is being torn down. */
    PyObject *host = tensor->host;
    if (host && Py_REFCNT(host) > 0) {
        cti_unref(tensor);
        return Py_NewRef(host);
    }
    return adopt(new_object(), tensor);
}

PyObject *ctp_wrap_as(PyObject *model, ct_tensor *tensor) {
    if (!tensor || tensor->host)
        return ctp_wrap(tensor);
    PyObject *object = adopt(PyType_GenericAlloc(Py_TYPE(model), 0), tensor);
    PyObject *attributes = ((ctp_tensor *)model)->attributes;
    if (!object || !attributes)
        return object;
    ((ctp_tensor *)object)->attributes = PyDict_Copy(attributes);
    if (!((ctp_tensor *)object)->attributes)
        Py_CLEAR(object);
    return object;
}

PyObject *ctp_wrap_borrowed(ct_tensor *tensor) {
    return !tensor || tensor == &cti_none ? Py_NewRef(Py_None) : ctp_wrap(cti_ref(tensor));
}

PyObject *ctp_wrap_all(ct_tensor *const *tensors, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *item = ctp_wrap_borrowed(tensors[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Ops know nothing of subclasses, so one that overrides them would be ignored. */
static bool check_subclass(PyTypeObject *type) {
    if (!PyType_IsSubtype(type, ctp_tensor_type)) {
        PyErr_Format(PyExc_TypeError, "%R is not a subclass of Tensor", type);
        return false;
    }
    static const char *const overrides[] = {"__torch_function__", "__torch_dispatch__"};
    for (int i = 0; i < CTI_COUNT(overrides); i++)
        if (PyObject_HasAttrString((PyObject *)type, overrides[i])) {
            PyErr_Format(PyExc_NotImplementedError, "%R has %s, which is not implemented", type,
                         overrides[i]);
            return false;
        }
    return true;
}

static PyObject *as_subclass(PyObject *self, PyObject *cls) {
    if (!PyType_Check(cls)) {
        ctp_wrong_type(cls, "a class", "as_subclass(): 'cls'");
        return NULL;
    }
    ct_tensor *tensor = ctp_unwrap(self), *view = NULL;
    if (check_subclass((PyTypeObject *)cls))
        view = ctp_checked(ct_keep(ct_expand(tensor, tensor->layout.rank, tensor->layout.shape)));
    return view ? adopt(PyType_GenericAlloc((PyTypeObject *)cls, 0), view) : NULL;
}

static PyObject *make_subclass(PyObject *Py_UNUSED(unused), PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"cls", "data", "requires_grad", NULL};
    PyTypeObject *type = NULL;
    ct_tensor *data = NULL;
    int requires_grad = false;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O&|p:_make_subclass", keywords, &PyType_Type,
                                     &type, ctp_tensor_converter, &data, &requires_grad))
        return NULL;
    if (!check_subclass(type))
        return NULL;
    ct_tensor *tensor = ct_keep(ct_detach(data));
    if (!tensor || (requires_grad && ct_set_requires_grad(tensor, true) != CT_OK)) {
        ctp_raise();
        cti_unref(tensor);
        return NULL;
    }
    return adopt(PyType_GenericAlloc(type, 0), tensor);
}

static PyObject *tensor_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    return ctp_call_python("cotan._creation", "construct", "(OOO)", type, args,
                           kwargs ? kwargs : Py_None);
}

static int tensor_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((ctp_tensor *)self)->attributes);
    return ctp_visit_rules(ctp_unwrap(self), visit, arg);
}

static int tensor_clear(PyObject *self) {
    Py_CLEAR(((ctp_tensor *)self)->attributes);
    return 0;
}

static void tensor_dealloc(PyObject *self) {
    ctp_tensor *object = (ctp_tensor *)self;
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (object->tensor->host == self)
        object->tensor->host = NULL;
    if (object->weak_references)
        PyObject_ClearWeakRefs(self);
    Py_CLEAR(object->attributes);
    cti_unref(object->tensor);
    if (type == ctp_tensor_type && spare.count < CTI_COUNT(spare.objects))
        spare.objects[spare.count++] = self;
    else
        PyObject_GC_Del(self);
    Py_DECREF(type);
}

/* ---- Layout ---- */

static const cti_layout *layout_of(PyObject *self) {
    return &ctp_unwrap(self)->layout;
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return ctp_from_shape(layout_of(self));
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return ctp_from_dtype(layout_of(self)->dtype);
}

static PyObject *get_ndim(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(layout_of(self)->rank);
}

static PyObject *dim(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return get_ndim(self, NULL);
}

static PyObject *numel(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLongLong(ctp_unwrap(self)->numel);
}

static PyObject *storage_offset(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromLongLong(layout_of(self)->offset);
}

static PyObject *data_ptr(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const ct_tensor *tensor = ctp_unwrap(self);
    return ctp_check(cti_require_values(tensor)) ? PyLong_FromVoidPtr(cti_data(tensor)) : NULL;
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return ctp_from_device(ctp_unwrap(self)->device);
}

static PyObject *get_is_cpu(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(ctp_unwrap(self)->device == CTI_CPU);
}

static PyObject *is_row_major(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(ctp_unwrap(self)->contiguous);
}

/* Reads the optional `dim` of size() and stride(). `axis` is -1 without one. */
static bool read_axis(const char *name, int rank, PyObject *const *args, Py_ssize_t count,
                      PyObject *keywords, int *axis) {
    Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
    PyObject *keyword = keyword_count ? PyTuple_GetItem(keywords, 0) : NULL;
    if (keyword && PyUnicode_CompareWithASCIIString(keyword, "dim") != 0 &&
        PyUnicode_CompareWithASCIIString(keyword, "axis") != 0) {
        PyErr_Format(PyExc_TypeError, "%s() got an unexpected argument %R", name, keyword);
        return false;
    }
    if (count + keyword_count > 1) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most one argument, 'dim'", name);
        return false;
    }
    *axis = -1;
    if (count + keyword_count == 0 || args[0] == Py_None)
        return true;
    int64_t given = 0;
    if (!ctp_to_int(args[0], &given))
        return ctp_wrong_type(args[0], "an int", "%s(): 'dim'", name);
    if (given < -rank || given >= rank)
        return ctp_fail(CT_ERROR_INDEX, "%s: dim %lld is out of range for a tensor of rank %d",
                        name, (long long)given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return true;
}

static PyObject *size(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    const cti_layout *layout = layout_of(self);
    int axis = -1;
    if (!read_axis("size", layout->rank, args, count, keywords, &axis))
        return NULL;
    return axis < 0 ? ctp_from_shape(layout) : PyLong_FromLongLong(layout->shape[axis]);
}

static PyObject *stride(PyObject *self, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords) {
    const cti_layout *layout = layout_of(self);
    int axis = -1;
    if (!read_axis("stride", layout->rank, args, count, keywords, &axis))
        return NULL;
    return axis < 0 ? ctp_from_ints(layout->strides, layout->rank)
                    : PyLong_FromLongLong(layout->strides[axis]);
}

static Py_ssize_t tensor_length(PyObject *self) {
    if (layout_of(self)->rank > 0)
        return (Py_ssize_t)layout_of(self)->shape[0];
    PyErr_SetString(PyExc_TypeError, "len() of a tensor of rank 0");
    return -1;
}

/* ---- Values ---- */

static PyObject *only_element(PyObject *self, const char *name) {
    ct_tensor *tensor = ctp_unwrap(self);
    if (CTI_UNLIKELY(tensor->device) && tensor->numel == 1) {
        ct_tensor *copy = ctp_on_host(tensor);
        PyObject *element = copy ? ctp_from_element(cti_data(copy), copy->layout.dtype) : NULL;
        cti_unref(copy);
        return element;
    }
    if (tensor->numel == 1) {
        const char *data = ctp_data(tensor);
        return data ? ctp_from_element(data, tensor->layout.dtype) : NULL;
    }
    ctp_fail(CT_ERROR_SHAPE, "%s: needs a tensor with one element, but its shape is %s", name,
             CTI_SHAPE(tensor));
    return NULL;
}

static PyObject *item(PyObject *self, PyObject *Py_UNUSED(unused)) {
    if (ctp_is_symbolic(ctp_unwrap(self)) && ctp_unwrap(self)->numel == 1)
        return ctp_call_python("cotan._compile.numbers", "item", "(O)", self);
    return only_element(self, "item");
}

static PyObject *convert_element(PyObject *self, const char *name, unaryfunc convert) {
    PyObject *element = only_element(self, name);
    PyObject *converted = element ? convert(element) : NULL;
    Py_XDECREF(element);
    return converted;
}

static PyObject *tensor_int(PyObject *self) {
    return convert_element(self, "int", PyNumber_Long);
}

static PyObject *tensor_float(PyObject *self) {
    return convert_element(self, "float", PyNumber_Float);
}

static PyObject *tensor_index(PyObject *self) {
    const ct_tensor *tensor = ctp_unwrap(self);
    if (tensor->numel == 1 && ctp_is_symbolic(tensor) && !cti_is_float(tensor->layout.dtype)) {
        ctp_fail(CT_ERROR_COMPILE,
                 "sizes and the bounds of slices are fixed in a graph, so they "
                 "cannot come from a tensor; index with arange(n) + start instead");
        return NULL;
    }
    if (tensor->numel == 1 && !cti_is_float(tensor->layout.dtype))
        return tensor_int(self);
    ctp_fail(CT_ERROR_DTYPE,
             "only an integer tensor with one element can stand for an int, but "
             "this is %s %s",
             CTI_DTYPE(tensor), CTI_SHAPE(tensor));
    return NULL;
}

static int tensor_bool(PyObject *self) {
    const ct_tensor *tensor = ctp_unwrap(self);
    if (tensor->numel == 1 && ctp_is_symbolic(tensor)) {
        ctp_fail(CT_ERROR_COMPILE,
                 "a tensor's values are not known while tracing, and this condition on one is "
                 "not rewritten; use ct.cond, ct.while_loop or ct.where");
        return -1;
    }
    if (CTI_UNLIKELY(tensor->device) && tensor->numel == 1) {
        PyObject *element = only_element(self, "bool");
        int truth = element ? PyObject_IsTrue(element) : -1;
        Py_XDECREF(element);
        return truth;
    }
    if (tensor->numel == 1) {
        const char *data = ctp_data(tensor);
        return data ? cti_load_float(data, tensor->layout.dtype) != 0 : -1;
    }
    ctp_fail(CT_ERROR_SHAPE,
             "bool: the truth of a tensor of shape %s is ambiguous; use .any() or "
             ".all()",
             CTI_SHAPE(tensor));
    return -1;
}

static PyObject *tensor_repr(PyObject *self) {
    /* The length is only known afterwards, and another thread may change it between two tries. */
    for (int64_t capacity = 4096;;) {
        char *text = PyMem_Malloc((size_t)capacity);
        if (!text)
            return PyErr_NoMemory();
        int64_t length = ct_format(ctp_unwrap(self), text, (size_t)capacity, NULL);
        PyObject *result = NULL;
        if (length < capacity)
            result = length < 0 ? ctp_raise() : PyUnicode_FromStringAndSize(text, length);
        PyMem_Free(text);
        if (length < capacity)
            return result;
        capacity = length + 1;
    }
}

/* ---- Gradients ---- */

static bool check_assigned(PyObject *value, const char *name) {
    if (value)
        return true;
    PyErr_Format(PyExc_AttributeError, "a tensor's '%s' cannot be deleted", name);
    return false;
}

static PyObject *get_requires_grad(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(ct_requires_grad(ctp_unwrap(self)));
}

static int set_requires_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    bool wanted = false;
    bool ok = check_assigned(value, "requires_grad") &&
              (ctp_to_bool(value, &wanted) || ctp_wrong_type(value, "a bool", "requires_grad")) &&
              ctp_check(ct_set_requires_grad(ctp_unwrap(self), wanted));
    return ok ? 0 : -1;
}

static PyObject *get_is_leaf(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(ct_is_leaf(ctp_unwrap(self)));
}

static PyObject *get_retains_grad(PyObject *self, void *Py_UNUSED(closure)) {
    const cti_node *slot = cti_slot_of(ctp_unwrap(self));
    return PyBool_FromLong(slot && slot->collects && !ct_is_leaf(ctp_unwrap(self)));
}

static PyObject *get_grad(PyObject *self, void *Py_UNUSED(closure)) {
    if (!cti_tracing())
        return ctp_wrap_borrowed(cti_grad_of(ctp_unwrap(self)));
    ct_tensor *grad = ct_tensor_grad(ctp_unwrap(self));
    return grad == &cti_none ? Py_NewRef(Py_None) : ctp_wrap(ct_keep(grad));
}

static int set_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    bool absent = !value || value == Py_None;
    bool ok =
        (absent || ctp_is_tensor(value) || ctp_wrong_type(value, "a Tensor or None", "grad")) &&
        ctp_check(ct_tensor_set_grad(ctp_unwrap(self), absent ? ct_none() : ctp_unwrap(value)));
    return ok ? 0 : -1;
}

static PyObject *get_data(PyObject *self, void *Py_UNUSED(closure)) {
    return ctp_wrap(cti_untracked_alias(ctp_unwrap(self)));
}

static int set_data(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    bool ok = check_assigned(value, "data") &&
              (ctp_is_tensor(value) || ctp_wrong_type(value, "a Tensor", "data")) &&
              ctp_check(cti_set_data(ctp_unwrap(self), ctp_unwrap(value)));
    return ok ? 0 : -1;
}

static PyObject *get_history_name(PyObject *self, void *Py_UNUSED(closure)) {
    const char *name = cti_history_name(ctp_unwrap(self));
    return name ? PyUnicode_FromString(name) : Py_NewRef(Py_None);
}

static PyObject *get_version(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLong(ctp_unwrap(self)->storage->version);
}

static PyObject *detach(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return ctp_wrap(ct_keep(ct_detach(ctp_unwrap(self))));
}

static PyObject *detach_in_place(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return ctp_check(cti_detach_in_place(ctp_unwrap(self))) ? Py_NewRef(self) : NULL;
}

static PyObject *retain_grad(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return ctp_none_or_raise(ct_retain_grad(ctp_unwrap(self)));
}

static PyObject *whole_storage(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const ct_tensor *tensor = ctp_unwrap(self);
    cti_layout layout = {.dtype = tensor->layout.dtype, .rank = 1, .strides = {1}};
    layout.shape[0] = (int64_t)(tensor->storage->bytes / cti_itemsize(layout.dtype));
    return ctp_wrap(cti_tensor_over(tensor->storage, &layout));
}

/* ---- The type ---- */

static PyGetSetDef properties[] = {
    {"shape", get_shape, NULL, "The size of each axis.", NULL},
    {"dtype", get_dtype, NULL, "The type of the elements.", NULL},
    {"device", get_device, NULL, "Where the tensor lives.", NULL},
    {"is_cpu", get_is_cpu, NULL, "Whether the tensor lives on the CPU.", NULL},
    {"ndim", get_ndim, NULL, "The number of axes.", NULL},
    {"requires_grad", get_requires_grad, set_requires_grad,
     "Whether ops on this tensor are recorded for differentiation.", NULL},
    {"is_leaf", get_is_leaf, NULL, "Whether no recorded op made this tensor.", NULL},
    {"retains_grad", get_retains_grad, NULL, "Whether this is no leaf, yet collects .grad.", NULL},
    {"grad", get_grad, set_grad, "The gradient that backward passes have added up, or None.", NULL},
    {"_grad", get_grad, set_grad, "The same as grad. Programs assign to it.", NULL},
    {"data", get_data, set_data,
     "The same memory with no history. The tape does not notice writes through it. Assigning to it "
     "makes this tensor view other memory.",
     NULL},
    {"_history_name", get_history_name, NULL, "The op that made this tensor, or None.", NULL},
    {"_version", get_version, NULL, "The number of writes to this tensor's memory.", NULL},
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"__dictoffset__", T_PYSSIZET, offsetof(ctp_tensor, attributes), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(ctp_tensor, weak_references), READONLY, NULL},
    {0},
};

#define PLAIN_METHOD(name, function, doc)                                                          \
    { name, function, METH_NOARGS, name "($self, /)\n--\n\n" doc }

static PyMethodDef methods[] = {
    {"size", CTP_FUNCTION(size), METH_FASTCALL | METH_KEYWORDS,
     "size($self, /, dim=None)\n--\n\nThe shape, or the size of one axis."},
    {"stride", CTP_FUNCTION(stride), METH_FASTCALL | METH_KEYWORDS,
     "stride($self, /, dim=None)\n--\n\nThe steps between elements along each axis, or along one."},
    PLAIN_METHOD("dim", dim, "The number of axes."),
    PLAIN_METHOD("ndimension", dim, "The number of axes."),
    PLAIN_METHOD("numel", numel, "The number of elements."),
    PLAIN_METHOD("nelement", numel, "The number of elements."),
    PLAIN_METHOD("storage_offset", storage_offset, "Where the first element lies in its storage."),
    PLAIN_METHOD("data_ptr", data_ptr,
                 "The address of the first element. On a device, it only tells memory apart."),
    PLAIN_METHOD("item", item, "The value of a tensor with one element, as a Python number."),
    PLAIN_METHOD("tolist", ctp_tolist, "The values as nested lists, or as a number at rank 0."),
    PLAIN_METHOD("detach", detach, "The same memory, with no history."),
    PLAIN_METHOD("detach_", detach_in_place, "Forgets the history, and returns this tensor."),
    PLAIN_METHOD("retain_grad", retain_grad, "Makes a tensor that is no leaf collect its .grad."),
    PLAIN_METHOD("_is_row_major", is_row_major, "Whether the elements lie in row-major order."),
    PLAIN_METHOD("_whole_storage", whole_storage, "A vector over all of the memory behind this."),
    {"as_subclass", as_subclass, METH_O,
     "as_subclass($self, cls, /)\n--\n\nA view of the class `cls`, which keeps the history."},
    {"_make_subclass", CTP_FUNCTION(make_subclass), METH_VARARGS | METH_KEYWORDS | METH_STATIC,
     "_make_subclass(cls, data, requires_grad=False)\n--\n\n"
     "A leaf of the class `cls` that shares the memory of `data`."},
    {0},
};

static const char tensor_doc[] =
    "An array of numbers of one dtype, as a strided view of memory.\n\n"
    "Make one with cotan.tensor, cotan.zeros and the like. Tensor(data) copies its data in the "
    "default dtype, and Tensor(2, 3) is uninitialized.";

bool ctp_init_tensor(PyObject *module) {
    PyType_Slot slots[64] = {
        {Py_tp_doc, (void *)tensor_doc},
        {Py_tp_new, tensor_new},
        {Py_tp_dealloc, tensor_dealloc},
        {Py_tp_traverse, tensor_traverse},
        {Py_tp_clear, tensor_clear},
        {Py_tp_repr, tensor_repr},
        {Py_tp_hash, PyType_GetSlot(&PyBaseObject_Type, Py_tp_hash)},
        {Py_tp_getset, properties},
        {Py_tp_members, members},
        {Py_tp_methods, methods},
        {Py_mp_length, tensor_length},
        {Py_mp_subscript, ctp_get_subscript},
        {Py_mp_ass_subscript, ctp_set_subscript},
        {Py_nb_bool, tensor_bool},
        {Py_nb_int, tensor_int},
        {Py_nb_float, tensor_float},
        {Py_nb_index, tensor_index},
    };
    PyType_Slot *end = slots;
    while (end->slot)
        end++;
    for (const PyType_Slot *slot = ctp_operator_slots; slot->slot; slot++)
        *end++ = *slot;
    PyType_Spec spec = {
        .name = "cotan.Tensor",
        .basicsize = sizeof(ctp_tensor),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
        .slots = slots,
    };
    ctp_tensor_type = ctp_add_type(module, &spec);
    return ctp_tensor_type != NULL;
}
