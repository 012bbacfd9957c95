/* Guards on the Python values that a traced function read. cotan._compile.reads writes them. */
#include "graphs.h"

#include <string.h>

#define LOADS(M)                                                                                   \
    M(ARGUMENT) M(CONSTANT) M(ATTRIBUTE) M(OWN_ATTRIBUTE) M(ITEM) M(INDEX) M(AGAIN) M(CELL)
#define CHECKS(M)                                                                                  \
    M(ANYTHING)                                                                                    \
    M(MISSING)                                                                                     \
    M(IS)                                                                                          \
    M(TYPE)                                                                                        \
    M(EQUAL)                                                                                       \
    M(SAME_AS) M(OTHER_THAN) M(LENGTH) M(KEYS) M(METHOD) M(TENSOR) M(SETTINGS) M(PASSES)
#define ENUMERATOR(name) name,

enum load { LOADS(ENUMERATOR) };
enum check { CHECKS(ENUMERATOR) };

typedef struct step {
    enum load load;
    enum check check;
    Py_ssize_t source; /* the step or argument that it loads from */
    Py_ssize_t number; /* `expected` as a position or a length */
    Py_ssize_t hint;   /* where the key was last found in its dict, or the index */
    PyObject *key, *expected;
    /* Only for a value that cannot change without a change to some module: what it last was. */
    PyObject *settled;
} step;

struct ctp_guards {
    PyObject_HEAD step *steps;
    Py_ssize_t count;
    uint64_t module_changes; /* when the settled steps were last checked */
};

PyTypeObject *ctp_guards_type;

static uint64_t module_changes = 1;
static PyObject *function_name, *cell_contents;
static descrgetfunc get_cell_contents;

Py_ssize_t ctp_guard_count(const ctp_guards *guards) {
    return guards->count;
}

void ctp_release_values(PyObject **values, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        Py_XDECREF(values[i]);
}

/* ---- One step ---- */

static PyObject *find_item(step *at, PyObject *dict) {
    PyObject *value = PyDict_GetItemWithError(dict, at->key), *key = NULL;
    /* It gives up for good if the dict has an equal key that is another object. */
    for (Py_ssize_t next = 0; value && at->hint >= 0 && key != at->key;) {
        at->hint = next;
        if (!PyDict_Next(dict, &next, &key, NULL))
            at->hint = -1;
    }
    return value;
}

/* Looking where the key was is several times quicker than hashing it. The result is borrowed. */
static inline PyObject *load_item(step *at, PyObject *dict) {
    PyObject *key = NULL, *value = NULL;
    Py_ssize_t position = at->hint;
    if (position >= 0 && PyDict_Next(dict, &position, &key, &value) && key == at->key)
        return value;
    return find_item(at, dict);
}

static inline PyObject *load_index(const step *at, PyObject *sequence) {
    if (PyList_Check(sequence))
        return Py_XNewRef(PyList_GetItem(sequence, at->hint));
    if (PyTuple_Check(sequence))
        return Py_XNewRef(PyTuple_GetItem(sequence, at->hint));
    return PyObject_GetItem(sequence, at->key);
}

/* NULL, perhaps with an exception, if there is no such value. */
static inline PyObject *load(step *at, ctp_given given, PyObject *const *values) {
    switch (at->load) {
    case ARGUMENT: return Py_NewRef(given.items[at->source]);
    case CONSTANT: return Py_NewRef(at->key);
    case ATTRIBUTE: return PyObject_GetAttr(values[at->source], at->key);
    case OWN_ATTRIBUTE: return PyObject_GenericGetAttr(values[at->source], at->key);
    case ITEM: return Py_XNewRef(load_item(at, values[at->source]));
    case INDEX: return load_index(at, values[at->source]);
    case CELL: return get_cell_contents(cell_contents, values[at->source], NULL);
    case AGAIN: return Py_NewRef(values[at->source]);
    }
    return NULL;
}

static bool same_bits(double a, double b) {
    uint64_t bits[2];
    memcpy(&bits[0], &a, sizeof a);
    memcpy(&bits[1], &b, sizeof b);
    return bits[0] == bits[1];
}

/* Unlike ==, it tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for itself. */
static bool is_equal(PyObject *value, PyObject *expected) { /* NOLINT(misc-no-recursion) */
    if (value == expected)
        return true;
    if (Py_TYPE(value) != Py_TYPE(expected))
        return false;
    if (PyFloat_Check(value))
        return same_bits(PyFloat_AsDouble(value), PyFloat_AsDouble(expected));
    if (!PyTuple_Check(value))
        return PyObject_RichCompareBool(value, expected, Py_EQ) > 0;
    Py_ssize_t count = PyTuple_Size(expected);
    bool equal = PyTuple_Size(value) == count;
    for (Py_ssize_t i = 0; equal && i < count; i++)
        equal = is_equal(PyTuple_GetItem(value, i), PyTuple_GetItem(expected, i));
    return equal;
}

static bool has_keys(PyObject *dict, PyObject *keys) {
    PyObject *present = PySequence_Tuple(dict);
    Py_ssize_t count = PyTuple_Size(keys);
    bool same = present && PyTuple_Size(present) == count;
    for (Py_ssize_t i = 0; same && i < count; i++) {
        PyObject *key = PyTuple_GetItem(present, i), *expected = PyTuple_GetItem(keys, i);
        same = key == expected || (!ctp_is_tensor(key) && is_equal(key, expected));
    }
    Py_XDECREF(present);
    return same;
}

/* It takes over `result`, which may be NULL. */
static bool is_this(PyObject *result, const PyObject *expected) {
    bool same = result == expected;
    Py_XDECREF(result);
    return same;
}

static inline bool passes(const step *at, PyObject *value, PyObject *const *values) {
    if (CTI_UNLIKELY(!value))
        return at->check == MISSING;
    switch (at->check) {
    case ANYTHING: return true;
    case MISSING: return false;
    case IS: return value == at->expected;
    case TYPE: return (PyObject *)Py_TYPE(value) == at->expected;
    case EQUAL: return is_equal(value, at->expected);
    case SAME_AS: return value == values[at->number];
    case OTHER_THAN: return value != values[at->number];
    case LENGTH: return PyObject_Size(value) == at->number;
    case KEYS: return has_keys(value, at->expected);
    case METHOD: return is_this(PyObject_GetAttr(value, function_name), at->expected);
    case TENSOR: return Py_TYPE(value) == Py_TYPE(at->expected);
    case SETTINGS: return ctp_refresh_settings(at->expected, value);
    case PASSES: return is_this(PyObject_CallFunctionObjArgs(at->expected, value, NULL), Py_True);
    }
    return false;
}

/* ---- Tensors that have been replaced ---- */

static bool is_replaced(const step *at, const PyObject *value) {
    return at->check == TENSOR && value != at->expected;
}

static bool holds_tensor(const step *at) {
    return at->check == TENSOR || (at->check == IS && ctp_is_tensor(at->expected));
}

/* The first replacement that another step has too, or CTP_GUARDS_HOLD. `is_swap` is set if one is
 * what another step had before. */
static Py_ssize_t find_shared(const ctp_guards *guards, PyObject *const *values, bool *is_swap) {
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        if (!is_replaced(&guards->steps[i], values[i]))
            continue;
        for (Py_ssize_t other = 0; other < guards->count; other++) {
            if (other == i || !holds_tensor(&guards->steps[other]))
                continue;
            if (values[other] == values[i])
                return i;
            *is_swap |= guards->steps[other].expected == values[i];
        }
    }
    return CTP_GUARDS_HOLD;
}

static void replace(step *at, PyObject *tensor, cti_program *program) {
    PyObject *old = at->expected;
    cti_program_recapture(program, ctp_unwrap(old), ctp_unwrap(tensor));
    at->expected = Py_NewRef(tensor);
    Py_DECREF(old);
}

/* The program knows its tensors by address, so those that trade places go by way of others. */
static bool set_aside(ctp_guards *guards, PyObject *const *values, cti_program *program) {
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        step *at = &guards->steps[i];
        if (!is_replaced(at, values[i]))
            continue;
        ct_tensor *old = ctp_unwrap(at->expected);
        PyObject *aside = ctp_wrap_as(at->expected, cti_tensor_over(old->storage, &old->layout));
        if (!aside)
            return false;
        replace(at, aside, program);
        Py_DECREF(aside);
    }
    return true;
}

static Py_ssize_t recapture(ctp_guards *guards, PyObject *const *values, cti_program *program) {
    bool is_swap = false;
    Py_ssize_t shared = find_shared(guards, values, &is_swap);
    if (shared != CTP_GUARDS_HOLD)
        return shared;
    if (is_swap && !set_aside(guards, values, program))
        return CTP_GUARDS_RAISED;
    for (Py_ssize_t i = 0; i < guards->count; i++)
        if (is_replaced(&guards->steps[i], values[i]))
            replace(&guards->steps[i], values[i], program);
    return CTP_GUARDS_HOLD;
}

/* ---- All of the steps ---- */

static void settle(ctp_guards *guards, PyObject *const *values, uint64_t changes) {
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        PyObject *old = guards->steps[i].settled;
        if (old && values[i]) {
            guards->steps[i].settled = Py_NewRef(values[i]);
            Py_DECREF(old);
        }
    }
    guards->module_changes = changes;
}

/* A value that cannot be loaded has changed. Only an interrupt and the like is passed on. */
static bool swallow_exception(void) {
    if (!PyErr_Occurred())
        return true;
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return true;
}

Py_ssize_t ctp_check_guards(ctp_guards *guards, ctp_given given, cti_program *program,
                            PyObject **values) {
    uint64_t changes = module_changes;
    bool is_settled = guards->module_changes == changes;
    Py_ssize_t replaced = CTP_GUARDS_HOLD;
    for (Py_ssize_t i = 0; i < guards->count; i++) {
        step *at = &guards->steps[i];
        if (at->settled && is_settled) {
            values[i] = Py_NewRef(at->settled);
            continue;
        }
        PyObject *value = values[i] = load(at, given, values);
        bool holds = passes(at, value, values);
        if (CTI_UNLIKELY(!holds || !value)) {
            bool goes_on = swallow_exception();
            if (!holds || !goes_on) {
                ctp_release_values(values, i + 1);
                return goes_on ? i : CTP_GUARDS_RAISED;
            }
        }
        if (is_replaced(at, value))
            replaced = i;
    }
    if (replaced != CTP_GUARDS_HOLD && program)
        replaced = recapture(guards, values, program);
    if (replaced != CTP_GUARDS_HOLD)
        ctp_release_values(values, guards->count);
    else if (!is_settled)
        settle(guards, values, changes);
    return replaced;
}

/* ---- The type ---- */

static bool read_step(step *at, PyObject *given) {
    int how = 0, check = 0, is_settled = 0;
    PyObject *key = NULL, *expected = NULL;
    if (!PyArg_ParseTuple(given, "inOiOp", &how, &at->source, &key, &check, &expected, &is_settled))
        return false;
    at->load = (enum load)how;
    at->check = (enum check)check;
    at->key = Py_NewRef(key);
    at->expected = Py_NewRef(expected);
    at->settled = is_settled ? Py_NewRef(Py_None) : NULL;
    if (how == INDEX)
        at->hint = PyLong_AsSsize_t(key);
    if (check == SAME_AS || check == OTHER_THAN || check == LENGTH)
        at->number = PyLong_AsSsize_t(expected);
    return !PyErr_Occurred();
}

static PyObject *guards_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *list = NULL;
    if (!PyArg_ParseTuple(args, "O!:Guards", &PyList_Type, &list))
        return NULL;
    ctp_guards *guards = (ctp_guards *)PyType_GenericAlloc(type, 0);
    if (!guards)
        return NULL;
    Py_ssize_t count = PyList_Size(list);
    guards->steps = PyMem_Calloc((size_t)count + 1, sizeof(step));
    guards->count = guards->steps ? count : 0;
    bool ok = guards->steps || PyErr_NoMemory();
    for (Py_ssize_t i = 0; ok && i < guards->count; i++)
        ok = read_step(&guards->steps[i], PyList_GetItem(list, i));
    if (!ok)
        Py_CLEAR(guards);
    return (PyObject *)guards;
}

static int guards_traverse(PyObject *self, visitproc visit, void *arg) {
    const ctp_guards *guards = (ctp_guards *)self;
    Py_VISIT(Py_TYPE(self));
    for (const step *at = guards->steps; at < guards->steps + guards->count; at++) {
        PyObject *held[] = {at->key, at->expected, at->settled};
        for (int i = 0; i < CTI_COUNT(held); i++)
            Py_VISIT(held[i]);
    }
    return 0;
}

static int guards_clear(PyObject *self) {
    ctp_guards *guards = (ctp_guards *)self;
    step *steps = guards->steps;
    Py_ssize_t count = guards->count;
    guards->steps = NULL;
    guards->count = 0;
    for (Py_ssize_t i = 0; i < count; i++)
        ctp_release_values((PyObject *[]){steps[i].key, steps[i].expected, steps[i].settled}, 3);
    PyMem_Free(steps);
    return 0;
}

static PyObject *note_module_change(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    module_changes++;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"note_module_change", note_module_change, METH_NOARGS,
     "note_module_change($module, /)\n--\n\n"
     "Has compiled functions check again what they know of modules."},
    {0},
};

#define ADD_LOAD(name) PyModule_AddIntConstant(module, "LOAD_" #name, name) == 0 &&
#define ADD_CHECK(name) PyModule_AddIntConstant(module, "CHECK_" #name, name) == 0 &&

bool ctp_init_guards(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_new, guards_new},
        {Py_tp_traverse, guards_traverse},
        {Py_tp_clear, guards_clear},
        {Py_tp_dealloc, ctp_dealloc_cleared},
        {0},
    };
    PyType_Spec spec = {"cotan._C.Guards", sizeof(ctp_guards), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
    ctp_guards_type = ctp_add_type(module, &spec);
    function_name = PyUnicode_InternFromString("__func__");
    PyObject *cell = ctp_import("types", "CellType");
    cell_contents = cell ? PyObject_GetAttrString(cell, "cell_contents") : NULL;
    Py_XDECREF(cell);
    if (!cell_contents)
        return false;
    get_cell_contents = (descrgetfunc)PyType_GetSlot(Py_TYPE(cell_contents), Py_tp_descr_get);
    return ctp_guards_type && function_name &&
           LOADS(ADD_LOAD) CHECKS(ADD_CHECK) PyModule_AddFunctions(module, functions) == 0;
}
