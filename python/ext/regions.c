/* Branches and loops of the graph that is being traced. */
#include "graphs.h"

#include "dispatch/control.h"

/* A region is open from its making until it is ended or closed. */
typedef struct region {
    PyObject_HEAD cti_branch *branch;
    cti_repeat *repeat;
    int carried_count;
} region;

static PyObject *refuse_closed(void) {
    ctp_fail(CT_ERROR_STATE, "this region is closed");
    return NULL;
}

/* None becomes NULL. */
static bool read_optional(ctp_tensor_list *list, PyObject *given) {
    bool ok = ctp_tensor_list_read(list, given, true, "a region's variables");
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == &cti_none)
            list->items[i] = NULL;
    return ok;
}

static bool check_count(int count, int expected) {
    return count == expected ||
           ctp_fail(CT_ERROR_VALUE, "a region has %d variables, not %d", expected, count);
}

/* What a call stored in `list`, or its failure. */
static PyObject *take(ct_status status, ctp_tensor_list *list) {
    if (status == CT_OK)
        return ctp_wrap_all(list->items, list->count);
    list->count = 0;
    return ctp_raise();
}

static region *open_region(PyTypeObject *type, PyObject *args, ct_tensor **condition) {
    if (!PyArg_ParseTuple(args, "O&", ctp_tensor_converter, (void *)condition))
        return NULL;
    return (region *)PyType_GenericAlloc(type, 0);
}

static PyObject *opened(region *self) {
    if (!self || self->branch || self->repeat)
        return (PyObject *)self;
    Py_DECREF(self);
    return ctp_raise();
}

static PyObject *close_region(PyObject *object, PyObject *Py_UNUSED(unused)) {
    region *self = (region *)object;
    if (self->branch)
        cti_if_abandon(self->branch);
    if (self->repeat)
        cti_while_free(self->repeat);
    self->branch = NULL;
    self->repeat = NULL;
    Py_RETURN_NONE;
}

/* ---- Branch ---- */

static PyObject *branch_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    ct_tensor *condition = NULL;
    region *self = open_region(type, args, &condition);
    if (self)
        self->branch = cti_if_begin(condition);
    return opened(self);
}

static PyObject *branch_otherwise(PyObject *self, PyObject *Py_UNUSED(unused)) {
    if (!((region *)self)->branch)
        return refuse_closed();
    cti_if_else(((region *)self)->branch);
    Py_RETURN_NONE;
}

static PyObject *branch_end(PyObject *object, PyObject *args) {
    region *self = (region *)object;
    PyObject *given[2] = {NULL, NULL}, *result = NULL;
    if (!self->branch)
        return refuse_closed();
    ctp_tensor_list if_true = {0}, if_false = {0}, results = {0};
    if (PyArg_UnpackTuple(args, "end", 2, 2, &given[0], &given[1]) &&
        read_optional(&if_true, given[0]) && read_optional(&if_false, given[1]) &&
        check_count(if_false.count, if_true.count) &&
        ctp_tensor_list_new(&results, if_true.count)) {
        cti_branch *branch = self->branch;
        self->branch = NULL;
        result =
            take(cti_if_end(branch, if_true.items, if_false.items, results.count, results.items),
                 &results);
    }
    ctp_tensor_list_free(&results);
    ctp_tensor_list_free(&if_false);
    ctp_tensor_list_free(&if_true);
    return result;
}

/* ---- Repeat ---- */

static PyObject *repeat_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    ct_tensor *condition = NULL;
    region *self = open_region(type, args, &condition);
    if (self)
        self->repeat = cti_while_begin(condition);
    return opened(self);
}

static PyObject *repeat_begin_pass(PyObject *object, PyObject *args) {
    region *self = (region *)object;
    PyObject *given[2] = {NULL, NULL}, *result = NULL;
    if (!self->repeat)
        return refuse_closed();
    ctp_tensor_list initial = {0}, likes = {0}, carried = {0};
    if (PyArg_UnpackTuple(args, "begin_pass", 2, 2, &given[0], &given[1]) &&
        read_optional(&initial, given[0]) &&
        ctp_tensor_list_read(&likes, given[1], false, "a loop's variables") &&
        check_count(likes.count, initial.count) && ctp_tensor_list_new(&carried, likes.count)) {
        self->carried_count = carried.count;
        result = take(
            cti_while_pass(self->repeat, initial.items, likes.items, likes.count, carried.items),
            &carried);
    }
    ctp_tensor_list_free(&carried);
    ctp_tensor_list_free(&likes);
    ctp_tensor_list_free(&initial);
    return result;
}

static PyObject *repeat_end_pass(PyObject *object, PyObject *args) {
    region *self = (region *)object;
    ct_tensor *condition = NULL;
    PyObject *given = NULL, *result = NULL;
    if (!self->repeat)
        return refuse_closed();
    ctp_tensor_list next = {0}, results = {0};
    if (PyArg_ParseTuple(args, "O&O:end_pass", ctp_tensor_converter, (void *)&condition, &given) &&
        ctp_tensor_list_read(&next, given, false, "a loop's variables") &&
        check_count(next.count, self->carried_count) && ctp_tensor_list_new(&results, next.count)) {
        bool is_kept = false;
        ct_status status =
            cti_while_end_pass(self->repeat, condition, next.items, results.items, &is_kept);
        result = status == CT_OK && !is_kept ? Py_NewRef(Py_None) : take(status, &results);
    }
    ctp_tensor_list_free(&results);
    ctp_tensor_list_free(&next);
    return result;
}

/* ---- The types ---- */

#define CLOSE_METHOD                                                                               \
    {                                                                                              \
        "close", close_region, METH_NOARGS,                                                        \
            "close($self, /)\n--\n\nUndoes what was traced but not ended. Always call it."         \
    }

static PyMethodDef branch_methods[] = {
    {"otherwise", branch_otherwise, METH_NOARGS,
     "otherwise($self, /)\n--\n\nGoes on to the false side."},
    {"end", branch_end, METH_VARARGS,
     "end($self, if_true, if_false, /)\n--\n\nMerges pairs of tensors; one may be None."},
    CLOSE_METHOD,
    {0},
};

static PyMethodDef repeat_methods[] = {
    {"begin_pass", repeat_begin_pass, METH_VARARGS,
     "begin_pass($self, initial, likes, /)\n--\n\nThe carried tensors, as the body sees them."},
    {"end_pass", repeat_end_pass, METH_VARARGS,
     "end_pass($self, condition, following, /)\n--\n\n"
     "The tensors after the loop, or None if it takes another pass."},
    CLOSE_METHOD,
    {0},
};

static bool add_type(PyObject *module, const char *name, newfunc make, PyMethodDef *methods) {
    PyType_Slot slots[] = {{Py_tp_new, make}, {Py_tp_methods, methods}, {0}};
    PyType_Spec spec = {name, sizeof(region), 0, Py_TPFLAGS_DEFAULT, slots};
    return ctp_add_type(module, &spec) != NULL;
}

bool ctp_init_regions(PyObject *module) {
    return add_type(module, "cotan._C.Branch", branch_new, branch_methods) &&
           add_type(module, "cotan._C.Repeat", repeat_new, repeat_methods);
}
