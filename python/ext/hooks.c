#include "hooks.h"

#include "dispatch/grad_hook.h"

static atomic_int live_hooks;

static void release_hook(void *function) {
    live_hooks--;
    ctp_release_object(function);
}

bool ctp_has_hooks(void) {
    return live_hooks > 0;
}

int ctp_visit_hooks(const cti_node *node, visitproc visit, void *arg) {
    for (const ct_hook *hook = node->hooks; hook; hook = hook->next)
        if (hook->release == release_hook)
            Py_VISIT((PyObject *)hook->context);
    return 0;
}

static PyObject *call_with(PyObject *function, ct_tensor *tensor) {
    PyObject *argument = ctp_wrap_borrowed(tensor);
    PyObject *returned = argument ? PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;
    Py_XDECREF(argument);
    return returned;
}

static ct_tensor *on_grad(void *function, ct_tensor *grad) {
    PyObject *returned = call_with(function, grad);
    ct_tensor *result = NULL;
    if (returned == Py_None)
        result = ct_none();
    else if (returned && (ctp_is_tensor(returned) ||
                          ctp_wrong_type(returned, "a Tensor or None", "a hook's result")))
        result = ct_retain(ctp_unwrap(returned));
    Py_XDECREF(returned);
    if (!result)
        ctp_callback_failed();
    return result;
}

static ct_status on_leaf(void *function, ct_tensor *leaf) {
    PyObject *returned = call_with(function, leaf);
    bool ok = returned && (returned == Py_None ||
                           ctp_wrong_type(returned, "None", "a post-accumulate hook's result"));
    Py_XDECREF(returned);
    return ok ? CT_OK : ctp_callback_failed();
}

static const char capsule_name[] = "cotan.hook";

static void drop_handle(PyObject *capsule) {
    cti_hook_unref(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *add_hook(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_tensor *tensor = NULL;
    PyObject *function = NULL;
    int is_after = 0;
    if (!PyArg_ParseTuple(args, "O&Op:_add_hook", ctp_tensor_converter, &tensor, &function,
                          &is_after))
        return NULL;
    ct_hook *hook = NULL;
    live_hooks++;
    Py_INCREF(function);
    if (!ctp_check(is_after ? ct_register_post_accumulate_grad_hook(tensor, on_leaf, function,
                                                                    release_hook, &hook)
                            : ct_register_hook(tensor, on_grad, function, release_hook, &hook)))
        return NULL;
    PyObject *handle = PyCapsule_New(hook, capsule_name, drop_handle);
    if (!handle)
        ct_hook_remove(hook);
    return handle;
}

static PyObject *remove_hook(PyObject *Py_UNUSED(module), PyObject *handle) {
    ct_hook *hook = PyCapsule_GetPointer(handle, capsule_name);
    if (!hook)
        return NULL;
    cti_hook_unlink(hook);
    Py_RETURN_NONE;
}

/* The package keeps each text for good. A place that cannot be found is left out. */
static const char *locate_caller(void) {
    if (PyErr_Occurred())
        return NULL;
    PyObject *place = ctp_call_python("cotan.autograd.anomaly_mode", "_calling_line", "()");
    const char *text = place ? PyUnicode_AsUTF8AndSize(place, NULL) : NULL;
    Py_XDECREF(place);
    PyErr_Clear();
    return text;
}

static PyObject *set_detect_anomaly(PyObject *Py_UNUSED(module), PyObject *wanted) {
    cti_locate_caller = locate_caller;
    return PyBool_FromLong(ct_set_detect_anomaly(wanted == Py_True));
}

static PyObject *is_anomaly_enabled(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(cti_detects_anomalies);
}

static PyMethodDef functions[] = {
    {"_add_hook", add_hook, METH_VARARGS,
     "_add_hook($module, tensor, function, after_accumulating, /)\n--\n\n"
     "Registers a hook, and returns a handle for _remove_hook."},
    {"_remove_hook", remove_hook, METH_O,
     "_remove_hook($module, handle, /)\n--\n\nRemoves a hook, unless it is gone already."},
    {"_set_detect_anomaly", set_detect_anomaly, METH_O,
     "_set_detect_anomaly($module, wanted, /)\n--\n\nSets the mode, and returns the old."},
    {"_is_anomaly_enabled", is_anomaly_enabled, METH_NOARGS,
     "_is_anomaly_enabled($module, /)\n--\n\nWhether backward passes look for NaN."},
    {0},
};

bool ctp_init_hooks(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
