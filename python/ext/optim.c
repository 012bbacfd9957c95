/* Optimizer steps over PyTorch's groups and state dicts. */
#include "graphs.h"

#include "dispatch/control.h"
#include "dispatch/history.h"
#include "ir/update.h"
#include "optim/step.h"

enum key {
    PARAMS,
    LR,
    BETAS,
    EPS,
    WEIGHT_DECAY,
    MOMENTUM,
    DAMPENING,
    NESTEROV,
    AMSGRAD,
    MAXIMIZE,
    DECOUPLED,
    CENTERED,
    MOMENTUM_DECAY,
    ALPHA,
    RHO,
    LR_DECAY,
    INITIAL_SUM,
    KEY_COUNT
};

static PyObject *keys[KEY_COUNT];
static PyObject *state_names[CTI_OPTIMIZER_KINDS][CTI_MAX_STATE]; /* NULL past a kind's last */

static int kind_converter(PyObject *name, void *kind) {
    for (int i = 0; PyUnicode_Check(name) && i < CTI_OPTIMIZER_KINDS; i++)
        if (PyUnicode_CompareWithASCIIString(name, cti_optimizer_kinds[i].name) == 0) {
            *(ct_optimizer_kind *)kind = (ct_optimizer_kind)i;
            return true;
        }
    return ctp_fail(CT_ERROR_VALUE, "%R is no kind of optimizer", name);
}

/* ---- Groups. A setting that is missing keeps its default. ---- */

static bool to_setting(PyObject *value, enum key key, double *setting) {
    return ctp_to_float(value, setting) || ctp_wrong_type(value, "a number", "%R", keys[key]);
}

static bool read_number(PyObject *group, enum key key, double *setting) {
    PyObject *value = PyDict_GetItem(group, keys[key]);
    return !value || to_setting(value, key, setting);
}

static bool read_flag(PyObject *group, enum key key, bool *setting) {
    PyObject *value = PyDict_GetItem(group, keys[key]);
    int truth = value ? PyObject_IsTrue(value) : *setting;
    *setting = truth > 0;
    return truth >= 0;
}

static bool read_betas(PyObject *group, ct_optimizer_options *options) {
    PyObject *value = PyDict_GetItem(group, keys[BETAS]);
    if (!value)
        return true;
    PyObject *betas = PySequence_Tuple(value);
    bool ok = betas &&
              (PyTuple_Size(betas) == 2 ||
               ctp_fail(CT_ERROR_VALUE, "'betas' must be two numbers, not %R", value)) &&
              to_setting(PyTuple_GetItem(betas, 0), BETAS, &options->beta1) &&
              to_setting(PyTuple_GetItem(betas, 1), BETAS, &options->beta2);
    Py_XDECREF(betas);
    return ok;
}

/* A kind reads only its own settings, since users keep theirs in the same dict. */
static bool read_own_settings(PyObject *group, ct_optimizer_kind kind,
                              ct_optimizer_options *options) {
    switch (kind) {
    case CT_SGD:
        return read_number(group, MOMENTUM, &options->momentum) &&
               read_number(group, DAMPENING, &options->dampening) &&
               read_flag(group, NESTEROV, &options->nesterov);
    case CT_RMSPROP:
        return read_number(group, MOMENTUM, &options->momentum) &&
               read_number(group, ALPHA, &options->alpha) &&
               read_flag(group, CENTERED, &options->centered);
    case CT_ADADELTA: return read_number(group, RHO, &options->rho);
    case CT_ADAGRAD:
        return read_number(group, LR_DECAY, &options->lr_decay) &&
               read_number(group, INITIAL_SUM, &options->initial_accumulator_value);
    default:
        return read_betas(group, options) && read_flag(group, AMSGRAD, &options->amsgrad) &&
               read_flag(group, DECOUPLED, &options->decoupled_weight_decay) &&
               (kind != CT_NADAM || read_number(group, MOMENTUM_DECAY, &options->momentum_decay));
    }
}

static bool read_group(PyObject *group, ct_optimizer_kind kind, ct_optimizer_options *options) {
    if (!PyDict_Check(group))
        return ctp_wrong_type(group, "a dict", "a group of parameters");
    ct_optimizer_options_init(options, sizeof *options, kind);
    return read_number(group, LR, &options->lr) && read_number(group, EPS, &options->eps) &&
           read_number(group, WEIGHT_DECAY, &options->weight_decay) &&
           read_flag(group, MAXIMIZE, &options->maximize) &&
           read_own_settings(group, kind, options);
}

static PyObject *check_optimizer_group(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_optimizer_kind kind = CT_SGD;
    ct_optimizer_options options;
    PyObject *group = NULL;
    if (!PyArg_ParseTuple(args, "O&O:check_optimizer_group", kind_converter, &kind, &group) ||
        !read_group(group, kind, &options))
        return NULL;
    return ctp_none_or_raise(cti_check_optimizer_options(kind, &options));
}

/* ---- Settings that a graph reads at each call ---- */

/* What a graph depends on: which state its update op is given. */
static unsigned kept_state(ct_optimizer_kind kind, const ct_optimizer_options *options) {
    unsigned kept = 0;
    for (int index = 0; index < cti_optimizer_kinds[kind].state_count; index++)
        kept |= (unsigned)cti_keeps_state(kind, options, index) << index;
    return kept;
}

static bool read_valid_group(PyObject *group, ct_optimizer_kind kind,
                             ct_optimizer_options *options) {
    return read_group(group, kind, options) &&
           ctp_check(cti_check_optimizer_options(kind, options));
}

static PyObject *group_settings(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_optimizer_kind kind = CT_SGD;
    ct_optimizer_options options;
    PyObject *group = NULL;
    if (!PyArg_ParseTuple(args, "O&O:group_settings", kind_converter, &kind, &group))
        return NULL;
    void *paused = cti_pause_tracing();
    PyObject *tensor = NULL;
    if (read_valid_group(group, kind, &options))
        tensor = ctp_wrap(cti_tensor_empty(CT_FLOAT64, 1, &(int64_t){CTI_SETTING_COUNT}));
    cti_resume_tracing(paused);
    if (!tensor)
        return NULL;
    cti_write_settings(kind, &options, cti_data(ctp_unwrap(tensor)));
    return Py_BuildValue("NiI[]", tensor, (int)kind, kept_state(kind, &options));
}

/* `seen` has the keys and the values by turns. */
static bool is_as_seen(PyObject *group, PyObject *seen) {
    PyObject *key = NULL, *value = NULL;
    Py_ssize_t count = PyList_Size(seen), next = 0;
    for (Py_ssize_t position = 0; PyDict_Next(group, &position, &key, &value); next += 2)
        if (next == count || key != PyList_GetItem(seen, next) ||
            value != PyList_GetItem(seen, next + 1))
            return false;
    return next == count && count > 0;
}

static bool is_constant(PyObject *value) {
    return PyFloat_Check(value) || PyLong_Check(value) || value == Py_None;
}

static bool is_constant_setting(PyObject *value) {
    if (!PyTuple_Check(value))
        return is_constant(value);
    return PyTuple_Size(value) == 2 && is_constant(PyTuple_GetItem(value, 0)) &&
           is_constant(PyTuple_GetItem(value, 1));
}

/* It leaves `seen` empty if a setting could change in place. */
static bool note_group(PyObject *group, PyObject *seen) {
    bool ok = PyList_SetSlice(seen, 0, PY_SSIZE_T_MAX, NULL) == 0;
    for (int key = LR; key < KEY_COUNT; key++) {
        PyObject *value = PyDict_GetItem(group, keys[key]);
        if (value && !is_constant_setting(value))
            return ok;
    }
    PyObject *key = NULL, *value = NULL;
    for (Py_ssize_t position = 0; ok && PyDict_Next(group, &position, &key, &value);)
        ok = PyList_Append(seen, key) == 0 && PyList_Append(seen, value) == 0;
    return ok;
}

bool ctp_refresh_settings(PyObject *settings, PyObject *group) {
    PyObject *seen = PyTuple_GetItem(settings, 3);
    if (is_as_seen(group, seen))
        return true;
    ct_optimizer_kind kind = (ct_optimizer_kind)PyLong_AsLong(PyTuple_GetItem(settings, 1));
    ct_optimizer_options options;
    if (!read_valid_group(group, kind, &options) ||
        kept_state(kind, &options) != PyLong_AsUnsignedLong(PyTuple_GetItem(settings, 2)))
        return false;
    cti_write_settings(kind, &options, cti_data(ctp_unwrap(PyTuple_GetItem(settings, 0))));
    return note_group(group, seen);
}

/* ---- A step ---- */

typedef struct parameter_group {
    ct_optimizer_options options;
    unsigned kept_state; /* a bit per entry */
    PyObject *params;    /* a tuple */
    ct_tensor *settings; /* these two are for tracing, as in cti_optimizer_slot */
    uint32_t birth;
} parameter_group;

/* The parameters that one call of the library updates. The slots own their state. */
typedef struct batch {
    ct_optimizer_kind kind;
    cti_optimizer_slot *slots;
    struct owner {
        PyObject *param;
        unsigned missing, moved; /* a bit per entry of its state */
    } * owners;
    int count;
} batch;

static bool add_slot(batch *work, PyObject *param, const parameter_group *group, PyObject *state) {
    if (!ctp_is_tensor(param))
        return ctp_wrong_type(param, "a Tensor", "a parameter");
    if (!cti_grad_of(ctp_unwrap(param)))
        return true;
    cti_optimizer_slot *slot = &work->slots[work->count];
    struct owner *owner = &work->owners[work->count++];
    *slot = (cti_optimizer_slot){.param = ctp_unwrap(param),
                                 .options = &group->options,
                                 .settings = group->settings,
                                 .birth = group->birth};
    *owner = (struct owner){.param = param, .missing = group->kept_state};
    PyObject *entries = PyDict_GetItemWithError(state, param);
    if (!entries)
        return !PyErr_Occurred();
    if (!PyDict_Check(entries))
        return ctp_wrong_type(entries, "a dict", "a parameter's state");
    PyObject *const *names = state_names[work->kind];
    for (int i = 0; i < CTI_MAX_STATE && names[i]; i++) {
        PyObject *value = PyDict_GetItem(entries, names[i]);
        if (!value || value == Py_None)
            continue;
        if (!ctp_is_tensor(value))
            return ctp_wrong_type(value, "a Tensor", "the state %R", names[i]);
        slot->state[i] = cti_ref(ctp_unwrap(value));
        owner->missing &= ~(1U << i);
        if (slot->state[i]->device == slot->param->device)
            continue;
        /* The parameter has moved, and its state follows for good. */
        owner->moved |= 1U << i;
        void *paused = cti_pause_tracing();
        slot->state[i] = ctp_moved(slot->state[i], slot->param->device);
        cti_resume_tracing(paused);
        if (!slot->state[i])
            return false;
    }
    return true;
}

/* It comes before the update, so that nothing is left to fail after that. */
static bool store_new_state(const batch *work, int index, PyObject *state) {
    const struct owner *owner = &work->owners[index];
    bool ok = !owner->missing || ctp_check(cti_make_missing_state(work->kind, &work->slots[index]));
    for (int i = 0; ok && (owner->missing | owner->moved) >> i; i++) {
        if (!((owner->missing | owner->moved) >> i & 1))
            continue;
        PyObject *entries = PyObject_GetItem(state, owner->param);
        PyObject *value = entries ? ctp_wrap_borrowed(work->slots[index].state[i]) : NULL;
        ok = value && PyObject_SetItem(entries, state_names[work->kind][i], value) == 0;
        Py_XDECREF(value);
        Py_XDECREF(entries);
    }
    return ok;
}

static void remove_new_state(const batch *work, PyObject *state) {
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    for (const struct owner *owner = work->owners; owner < work->owners + work->count; owner++) {
        PyObject *entries = owner->missing ? PyDict_GetItem(state, owner->param) : NULL;
        if (!entries || !PyDict_Check(entries))
            continue;
        for (int i = 0; i < CTI_MAX_STATE; i++)
            if (owner->missing >> i & 1 && PyDict_GetItem(entries, state_names[work->kind][i]))
                PyDict_DelItem(entries, state_names[work->kind][i]);
        if (PyDict_Size(entries) == 0)
            PyDict_DelItem(state, owner->param);
    }
    PyErr_Restore(type, error, traceback);
}

static bool step_batch(batch *work, const parameter_group *groups, Py_ssize_t count,
                       PyObject *state) {
    bool ok = true;
    for (const parameter_group *group = groups; group < groups + count; group++) {
        Py_ssize_t size = PyTuple_Size(group->params);
        for (Py_ssize_t i = 0; ok && i < size; i++)
            ok = add_slot(work, PyTuple_GetItem(group->params, i), group, state);
    }
    bool was_read = ok;
    for (int index = 0; ok && index < work->count; index++)
        ok = store_new_state(work, index, state);
    ok =
        ok && (!work->count || ctp_check(cti_optimizer_step(work->kind, work->slots, work->count)));
    if (was_read && !ok)
        remove_new_state(work, state);
    for (int index = 0; index < work->count; index++)
        for (int i = 0; i < CTI_MAX_STATE; i++)
            cti_unref(work->slots[index].state[i]);
    return ok;
}

static bool step_groups(ct_optimizer_kind kind, const parameter_group *groups, Py_ssize_t count,
                        PyObject *state) {
    size_t params = 1;
    for (Py_ssize_t i = 0; i < count; i++)
        params += (size_t)PyTuple_Size(groups[i].params);
    batch work = {.kind = kind,
                  .slots = PyMem_Malloc(params * sizeof *work.slots),
                  .owners = PyMem_Malloc(params * sizeof *work.owners)};
    bool ok = work.slots && work.owners;
    if (!ok)
        PyErr_NoMemory();
    ok = ok && step_batch(&work, groups, count, state);
    PyMem_Free(work.owners);
    PyMem_Free(work.slots);
    return ok;
}

static bool open_group(PyObject *given, ct_optimizer_kind kind, parameter_group *group) {
    if (!given || !read_valid_group(given, kind, &group->options))
        return false;
    group->kept_state = kept_state(kind, &group->options);
    PyObject *params = PyObject_GetItem(given, keys[PARAMS]);
    group->params = params ? PySequence_Tuple(params) : NULL;
    Py_XDECREF(params);
    return group->params != NULL;
}

static PyObject *optimizer_step(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_optimizer_kind kind = CT_SGD;
    PyObject *given = NULL, *state = NULL, *settings = NULL;
    unsigned birth = 0;
    if (!PyArg_ParseTuple(args, "O&O!O!|O!I:optimizer_step", kind_converter, &kind, &PyList_Type,
                          &given, &PyDict_Type, &state, &PyList_Type, &settings, &birth))
        return NULL;
    Py_ssize_t count = PyList_Size(given);
    parameter_group *groups = PyMem_Calloc((size_t)count + 1, sizeof *groups);
    if (!groups)
        return PyErr_NoMemory();
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *tensor = settings ? PyList_GetItem(settings, i) : Py_None;
        groups[i].birth = birth;
        ok = tensor &&
             (tensor == Py_None || ctp_tensor_converter(tensor, (void *)&groups[i].settings)) &&
             open_group(PyList_GetItem(given, i), kind, &groups[i]);
    }
    ok = ok && step_groups(kind, groups, count, state);
    for (Py_ssize_t i = 0; i < count; i++)
        Py_XDECREF(groups[i].params);
    PyMem_Free(groups);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *copy_optimizer_state(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_optimizer_kind kind = CT_SGD;
    ct_tensor *param = NULL;
    PyObject *name = NULL, *given = NULL;
    if (!PyArg_ParseTuple(args, "O&O&UO:copy_optimizer_state", kind_converter, &kind,
                          ctp_tensor_converter, &param, &name, &given))
        return NULL;
    for (int i = 0; i < CTI_MAX_STATE && state_names[kind][i]; i++) {
        if (PyUnicode_Compare(name, state_names[kind][i]) != 0)
            continue;
        ct_tensor *value = ctp_to_operand(given);
        if (!value) {
            ctp_wrong_type(given, "a Tensor or a number", "the state %R", name);
            return NULL;
        }
        PyObject *copy = ctp_wrap(cti_copy_state(kind, param, i, value));
        cti_unref(value);
        return copy;
    }
    ctp_fail(CT_ERROR_VALUE, "this kind of optimizer has no state named %R", name);
    return NULL;
}

static PyMethodDef functions[] = {
    {"optimizer_step", optimizer_step, METH_VARARGS,
     "optimizer_step($module, kind, param_groups, state, settings=..., birth=0, /)\n--\n\n"
     "Updates every parameter that has a gradient, and adds new state to the dicts in `state`."},
    {"group_settings", group_settings, METH_VARARGS,
     "group_settings($module, kind, group, /)\n--\n\n"
     "A tensor with the group's settings that outlasts the trace, and what its guard needs."},
    {"check_optimizer_group", check_optimizer_group, METH_VARARGS,
     "check_optimizer_group($module, kind, group, /)\n--\n\nRaises if a setting makes no sense."},
    {"copy_optimizer_state", copy_optimizer_state, METH_VARARGS,
     "copy_optimizer_state($module, kind, param, name, value, /)\n--\n\n"
     "A copy of `value`, with the dtype and layout that this state of `param` has."},
    {0},
};

bool ctp_init_optim(PyObject *module) {
    static const char *const key_names[KEY_COUNT] = {
        [PARAMS] = "params",
        [LR] = "lr",
        [BETAS] = "betas",
        [EPS] = "eps",
        [WEIGHT_DECAY] = "weight_decay",
        [MOMENTUM] = "momentum",
        [DAMPENING] = "dampening",
        [NESTEROV] = "nesterov",
        [AMSGRAD] = "amsgrad",
        [MAXIMIZE] = "maximize",
        [DECOUPLED] = "decoupled_weight_decay",
        [CENTERED] = "centered",
        [MOMENTUM_DECAY] = "momentum_decay",
        [ALPHA] = "alpha",
        [RHO] = "rho",
        [LR_DECAY] = "lr_decay",
        [INITIAL_SUM] = "initial_accumulator_value",
    };
    for (int key = 0; key < KEY_COUNT; key++) {
        keys[key] = PyUnicode_InternFromString(key_names[key]);
        if (!keys[key])
            return false;
    }
    for (int kind = 0; kind < CTI_OPTIMIZER_KINDS; kind++)
        for (int i = 0; i < CTI_MAX_STATE && cti_state_name(kind, i); i++) {
            state_names[kind][i] = PyUnicode_InternFromString(cti_state_name(kind, i));
            if (!state_names[kind][i])
                return false;
        }
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddIntConstant(module, "SETTING_LR", CTI_SETTING_LR) == 0;
}
