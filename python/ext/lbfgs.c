/* L-BFGS steps over PyTorch's group and state dicts. */
#include "binding.h"

#include "optim/lbfgs.h"

/* ---- Reading. An entry that is missing or None keeps its default. ---- */

static PyObject *entry(PyObject *dict, const char *key) {
    PyObject *value = PyDict_GetItemString(dict, key);
    return value == Py_None ? NULL : value;
}

static bool to_number(PyObject *value, const char *key, double *number) {
    return !value || ctp_to_float(value, number) || ctp_wrong_type(value, "a number", "'%s'", key);
}

static bool read_number(PyObject *dict, const char *key, double *number) {
    return to_number(entry(dict, key), key, number);
}

/* Programs write 1e5 for a count too. */
static bool read_count(PyObject *dict, const char *key, int64_t *count) {
    double number = (double)*count;
    if (!read_number(dict, key, &number))
        return false;
    *count = number >= 0x1p62 ? INT64_C(1) << 62 : number >= 0 ? (int64_t)number : -1;
    return true;
}

static bool read_options(PyObject *group, ct_lbfgs_options *options) {
    ct_lbfgs_options_init(options, sizeof *options);
    PyObject *search = entry(group, "line_search_fn");
    options->strong_wolfe = search != NULL;
    if (search &&
        !(PyUnicode_Check(search) && PyUnicode_CompareWithASCIIString(search, "strong_wolfe") == 0))
        return ctp_fail(CT_ERROR_VALUE,
                        "LBFGS: line_search_fn must be 'strong_wolfe' or None, not %R", search);
    return read_number(group, "lr", &options->lr) &&
           read_count(group, "max_iter", &options->max_iter) &&
           read_count(group, "max_eval", &options->max_eval) &&
           read_number(group, "tolerance_grad", &options->tolerance_grad) &&
           read_number(group, "tolerance_change", &options->tolerance_change) &&
           read_count(group, "history_size", &options->history_size) &&
           ctp_check(cti_check_lbfgs_options(options));
}

static bool read_vector(PyObject *dict, const char *key, ct_tensor **vector) {
    PyObject *value = entry(dict, key);
    if (!value || !ctp_is_tensor(value))
        return ctp_fail(CT_ERROR_VALUE, "LBFGS: the state lacks the tensor '%s'", key);
    *vector = cti_ref(ctp_unwrap(value));
    return true;
}

static bool read_secants(PyObject *dict, cti_lbfgs_state *state) {
    PyObject *lists[] = {entry(dict, "old_stps"), entry(dict, "old_dirs"), entry(dict, "ro")};
    for (int i = 0; i < CTI_COUNT(lists); i++)
        if (!lists[i] || !PyList_Check(lists[i]) || PyList_Size(lists[i]) != PyList_Size(lists[0]))
            return ctp_fail(
                CT_ERROR_VALUE,
                "LBFGS: the state's 'old_stps', 'old_dirs' and 'ro' must be lists of one length");
    for (Py_ssize_t i = 0; i < PyList_Size(lists[0]); i++) {
        ct_tensor *move = NULL, *change = NULL;
        double weight = 0;
        if (!to_number(PyList_GetItem(lists[2], i), "ro", &weight) ||
            !ctp_tensor_converter(PyList_GetItem(lists[0], i), (void *)&move) ||
            !ctp_tensor_converter(PyList_GetItem(lists[1], i), (void *)&change) ||
            !ctp_check(cti_lbfgs_remember(state, move, change, weight)))
            return false;
    }
    return true;
}

static bool read_state(PyObject *dict, cti_lbfgs_state *state) {
    if (!read_count(dict, "n_iter", &state->iterations) ||
        !read_count(dict, "func_evals", &state->evaluations))
        return false;
    return state->iterations == 0 ||
           (read_vector(dict, "d", &state->direction) &&
            read_vector(dict, "prev_flat_grad", &state->gradient) &&
            read_number(dict, "t", &state->length) &&
            read_number(dict, "prev_loss", &state->loss) &&
            read_number(dict, "H_diag", &state->scale) && read_secants(dict, state));
}

/* ---- Writing ---- */

/* It takes over `entries`. */
static bool update_with(PyObject *dict, PyObject *entries) {
    bool ok = entries && PyDict_Update(dict, entries) == 0;
    Py_XDECREF(entries);
    return ok;
}

static bool write_counts(PyObject *dict, const cti_lbfgs_state *state) {
    return update_with(dict, Py_BuildValue("{sLsL}", "func_evals", (long long)state->evaluations,
                                           "n_iter", (long long)state->iterations));
}

/* The moves, the changes or the weights, for a `part` of 0, 1 or 2. */
static PyObject *list_secants(const cti_lbfgs_state *state, int part) {
    PyObject *list = PyList_New((Py_ssize_t)state->count);
    for (size_t i = 0; list && i < state->count; i++) {
        const cti_secant *secant = &state->secants[i];
        PyObject *item = part == 2 ? PyFloat_FromDouble(secant->weight)
                                   : ctp_wrap_borrowed(part == 0 ? secant->move : secant->change);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static bool write_state(PyObject *dict, const cti_lbfgs_state *state) {
    if (!write_counts(dict, state))
        return false;
    return state->iterations == 0 ||
           update_with(
               dict, Py_BuildValue("{sNsdsNsNsNsdsNsd}", "d", ctp_wrap_borrowed(state->direction),
                                   "t", state->length, "old_stps", list_secants(state, 0),
                                   "old_dirs", list_secants(state, 1), "ro", list_secants(state, 2),
                                   "H_diag", state->scale, "prev_flat_grad",
                                   ctp_wrap_borrowed(state->gradient), "prev_loss", state->loss));
}

/* ---- A step ---- */

typedef struct step {
    PyObject *closure, *dict;
    cti_lbfgs_state state;
} step;

/* Closures that report progress read the counts. */
static ct_status call_closure(void *context, double *loss) {
    step *s = context;
    PyObject *result = write_counts(s->dict, &s->state) ? PyObject_CallNoArgs(s->closure) : NULL;
    bool ok = result && to_number(result, "loss", loss);
    Py_XDECREF(result);
    return ok ? CT_OK : ct_set_error(CT_ERROR_CALLBACK, "LBFGS: the closure failed");
}

/* The state is written after a failure too, since it goes with the iterations that were done. */
static bool run_step(step *s, const ctp_tensor_list *params, const ct_lbfgs_options *options) {
    bool ok = ctp_check(
        cti_lbfgs_step(params->items, params->count, options, &s->state, call_closure, s));
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    bool written = s->state.evaluations == 0 || write_state(s->dict, &s->state);
    if (!ok)
        PyErr_Restore(type, value, traceback);
    return ok && written;
}

static PyObject *lbfgs_step(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *group = NULL;
    step s = {0};
    ct_lbfgs_options options;
    ctp_tensor_list params;
    if (!PyArg_ParseTuple(args, "O!O!O:lbfgs_step", &PyDict_Type, &group, &PyDict_Type, &s.dict,
                          &s.closure) ||
        !read_options(group, &options))
        return NULL;
    PyObject *given = PyMapping_GetItemString(group, "params");
    bool ok = given && ctp_tensor_list_read(&params, given, false, "LBFGS");
    Py_XDECREF(given);
    if (!ok)
        return NULL;
    ok = read_state(s.dict, &s.state) && run_step(&s, &params, &options);
    cti_lbfgs_clear(&s.state);
    ctp_tensor_list_free(&params);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *check_lbfgs_group(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *group = NULL;
    ct_lbfgs_options options;
    bool ok = PyArg_ParseTuple(args, "O!:check_lbfgs_group", &PyDict_Type, &group) &&
              read_options(group, &options);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"lbfgs_step", lbfgs_step, METH_VARARGS,
     "lbfgs_step($module, group, state, closure, /)\n--\n\n"
     "Iterates on the group's parameters, and updates `state`. The closure returns a number."},
    {"check_lbfgs_group", check_lbfgs_group, METH_VARARGS,
     "check_lbfgs_group($module, group, /)\n--\n\nRaises if a setting makes no sense."},
    {0},
};

bool ctp_init_lbfgs(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
