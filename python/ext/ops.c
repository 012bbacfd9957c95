/* Turns the registry into the functions of cotan._C.ops and the methods of Tensor. */
#include "ops.h"

#include "ops/registry.h"
#include <string.h>

enum { MAX_ENTRIES = 1536 };

/* One form of an op. */
static struct entry {
    ctp_op *op;
    bool in_place;
} entries[MAX_ENTRIES];

static int entry_count;
static PyObject *ops_module;
static PyObject *function_names;   /* of the ops that the package itself shows */
static PyObject *functional_names; /* and of those in nn.functional */

static __attribute__((noinline)) PyObject *call_entry(PyObject *self, PyObject *const *args,
                                                      Py_ssize_t count, PyObject *keywords,
                                                      const struct entry *entry) {
    self = self == ops_module ? NULL : self;
    return entry->in_place ? ctp_call_op_in_place(entry->op, self, args, count, keywords)
                           : ctp_call_op(entry->op, self, args, count, keywords);
}

/* A built-in method carries no data, and the limited API has no other callable that the
 * interpreter calls as quickly. So each entry gets a C function of its own, numbered in octal. */
#define TIMES_8(M, n) M(n##0) M(n##1) M(n##2) M(n##3) M(n##4) M(n##5) M(n##6) M(n##7)
/* clang-format off */
#define TIMES_64(M, n) TIMES_8(M, n##0) TIMES_8(M, n##1) TIMES_8(M, n##2) TIMES_8(M, n##3) \
                       TIMES_8(M, n##4) TIMES_8(M, n##5) TIMES_8(M, n##6) TIMES_8(M, n##7)
#define TIMES_512(M, n) TIMES_64(M, n##0) TIMES_64(M, n##1) TIMES_64(M, n##2) TIMES_64(M, n##3) \
                        TIMES_64(M, n##4) TIMES_64(M, n##5) TIMES_64(M, n##6) TIMES_64(M, n##7)
/* clang-format on */
#define EACH_ENTRY(M) TIMES_512(M, 00) TIMES_512(M, 01) TIMES_512(M, 02)

#define DEFINE_THUNK(n)                                                                            \
    static PyObject *thunk_##n(PyObject *self, PyObject *const *args, Py_ssize_t count,            \
                               PyObject *keywords) {                                               \
        return call_entry(self, args, count, keywords, &entries[n]);                               \
    }
#define LIST_THUNK(n) CTP_FUNCTION(thunk_##n),

EACH_ENTRY(DEFINE_THUNK)

static const PyCFunction thunks[MAX_ENTRIES] = {EACH_ENTRY(LIST_THUNK)};

ctp_op *ctp_find_op(const char *name) {
    for (int i = 0; i < entry_count; i++)
        if (strcmp(entries[i].op->op->name, name) == 0)
            return entries[i].op;
    PyErr_Format(PyExc_ImportError, "the registry has no op '%s'", name);
    return NULL;
}

/* ---- Docstrings ---- */

typedef struct text {
    char chars[4096];
    size_t length;
} text;

static void append_word(text *out, cti_word word) {
    size_t length = (size_t)cti_min(word.length, (int64_t)(sizeof out->chars - 1 - out->length));
    memcpy(out->chars + out->length, word.text, length);
    out->length += length;
    out->chars[out->length] = '\0';
}

static void append(text *out, const char *chars) {
    append_word(out, (cti_word){chars, (int)strlen(chars)});
}

/* In the form that inspect.signature reads. */
static void append_parameters(text *out, const struct entry *entry, bool method) {
    const ctp_op *op = entry->op;
    bool starred = false;
    append(out, method ? "($self, /" : "($module, /");
    for (int place = method; place < op->signature.count; place++) {
        const cti_param *param = &op->signature.params[place];
        bool gathers = param->type == CTI_PARAM_SIZES;
        append(out, gathers ? ", *" : param->keyword_only && !starred ? ", *, " : ", ");
        starred |= gathers || param->keyword_only;
        append_word(out, param->name);
        if (param->default_text.length && !gathers) {
            append(out, "=");
            append_word(out, param->default_text);
        }
    }
    for (int place = CTP_OUT + method; !entry->in_place && place < CTP_PLACES; place++) {
        const char *name =
            op->names[place] ? PyUnicode_AsUTF8AndSize(op->names[place], NULL) : NULL;
        if (!name)
            continue;
        append(out, starred ? ", " : ", *, ");
        append(out, name);
        append(out, place == CTP_REQUIRES_GRAD || place == CTP_PIN_MEMORY ? "=False" : "=None");
        starred = true;
    }
    append(out, ")");
}

/* A table of one definition. It shares a block with its texts, which lasts as the module does. */
static PyMethodDef *define(const struct entry *entry, cti_word name, bool method) {
    text out;
    out.length = 0;
    append_word(&out, name);
    append(&out, entry->in_place ? "_" : "");
    size_t name_length = out.length;
    append_parameters(&out, entry, method);
    append(&out, "\n--\n\n");
    append(&out, entry->op->op->doc ? entry->op->op->doc : "");
    append(&out, entry->in_place ? "\n\nThis form works in place, and returns its tensor." : "");
    PyMethodDef *definition =
        PyMem_Calloc(1, 2 * sizeof *definition + name_length + out.length + 2);
    if (!definition) {
        PyErr_NoMemory();
        return NULL;
    }
    char *own_name = memcpy(definition + 2, out.chars, name_length);
    char *doc = memcpy(own_name + name_length + 1, out.chars, out.length);
    *definition =
        (PyMethodDef){own_name, thunks[entry - entries], METH_FASTCALL | METH_KEYWORDS, doc};
    return definition;
}

/* ---- Registration ---- */

static bool add_callable(const struct entry *entry, cti_word name, bool method) {
    PyMethodDef *definition = define(entry, name, method);
    if (!definition)
        return false;
    return method ? ctp_add_method(ctp_tensor_type, definition)
                  : PyModule_AddFunctions(ops_module, definition) == 0;
}

static bool list_function(const struct entry *entry, cti_word name) {
    unsigned flags = entry->in_place ? 0 : entry->op->op->flags;
    if (!(flags & (CTI_FUNCTION | CTI_FUNCTIONAL)))
        return true;
    PyObject *item = PyUnicode_FromStringAndSize(name.text, name.length);
    bool ok = item && (!(flags & CTI_FUNCTION) || PyList_Append(function_names, item) == 0) &&
              (!(flags & CTI_FUNCTIONAL) || PyList_Append(functional_names, item) == 0);
    Py_XDECREF(item);
    return ok;
}

static bool add_names(const struct entry *entry, const char *names, bool with_method) {
    while (names && *names) {
        cti_word name = {names, (int)strcspn(names, " ")};
        if (!add_callable(entry, name, false) || !list_function(entry, name) ||
            (with_method && !add_callable(entry, name, true)))
            return false;
        names += name.length + (names[name.length] == ' ');
    }
    return true;
}

static bool add_form(ctp_op *op, bool in_place, bool with_method) {
    if (entry_count == MAX_ENTRIES) {
        PyErr_SetString(PyExc_ImportError, "the registry has more ops than the binding has thunks");
        return false;
    }
    struct entry *entry = &entries[entry_count++];
    *entry = (struct entry){op, in_place};
    return add_names(entry, op->op->name, with_method) &&
           add_names(entry, op->op->aliases, with_method);
}

static bool add_op(cti_op *descriptor) {
    ctp_op *op = PyMem_Calloc(1, sizeof *op);
    if (!op) {
        PyErr_NoMemory();
        return false;
    }
    op->op = descriptor;
    bool is_method = descriptor->flags & CTI_METHOD;
    return ctp_prepare_op(op) && add_form(op, false, is_method) &&
           (!(descriptor->flags & CTI_IN_PLACE) || add_form(op, true, is_method));
}

/* ---- The table ---- */

static PyObject *flag_names(const cti_op *op) {
    const struct {
        bool set;
        const char *name;
    } flags[] = {
        {op->flags & CTI_FUNCTION, "function"},       {op->flags & CTI_METHOD, "method"},
        {op->flags & CTI_IN_PLACE, "in_place"},       {op->flags & CTI_FUNCTIONAL, "functional"},
        {op->flags & CTI_FACTORY, "factory"},         {op->flags & CTI_READS_DATA, "reads_data"},
        {op->flags & CTI_NO_GRADIENT, "no_gradient"}, {op->view != NULL, "view"},
        {op->decompose_list != NULL, "returns_list"},
    };
    PyObject *names = PyFrozenSet_New(NULL);
    for (int i = 0; names && i < CTI_COUNT(flags); i++) {
        if (!flags[i].set)
            continue;
        PyObject *name = PyUnicode_InternFromString(flags[i].name);
        if (!name || PySet_Add(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *describe(const cti_op *op) {
    PyObject *aliases = PyUnicode_FromString(op->aliases ? op->aliases : "");
    if (!aliases)
        return NULL;
    PyObject *row = Py_BuildValue("{ss sN ss ss sN si}", "name", op->name, "aliases",
                                  PyUnicode_Split(aliases, NULL, -1), "signature", op->signature,
                                  "doc", op->doc ? op->doc : "", "flags", flag_names(op), "outputs",
                                  cti_output_count(op));
    Py_DECREF(aliases);
    return row;
}

static PyObject *op_table(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *table = PyList_New(0);
    for (int i = 0; table && cti_op_at(i); i++) {
        PyObject *row = describe(cti_op_at(i));
        if (!row || PyList_Append(table, row) < 0)
            Py_CLEAR(table);
        Py_XDECREF(row);
    }
    return table;
}

static PyMethodDef functions[] = {
    {"op_table", op_table, METH_NOARGS,
     "op_table($module, /)\n--\n\n"
     "A dict for each op: its name, aliases, signature, doc, flags and number of outputs."},
    {0},
};

bool ctp_init_ops(PyObject *module) {
    ops_module = Py_XNewRef(PyImport_AddModule("cotan._C.ops"));
    function_names = ops_module ? PyList_New(0) : NULL;
    functional_names = function_names ? PyList_New(0) : NULL;
    if (!functional_names || PyModule_AddObjectRef(module, "ops", ops_module) < 0 ||
        PyModule_AddObjectRef(module, "function_names", function_names) < 0 ||
        PyModule_AddObjectRef(module, "functional_names", functional_names) < 0)
        return false;
    for (int i = 0; cti_op_at(i); i++)
        if (!add_op(cti_op_at(i)))
            return false;
    return PyModule_AddFunctions(module, functions) == 0;
}
