/* Clearing, measuring and clipping the gradients of many parameters. */
#include "binding.h"

#include "dispatch/history.h"

static PyObject *zero_grad(PyObject *Py_UNUSED(module), PyObject *given) {
    ctp_tensor_list params;
    bool ok = ctp_tensor_list_read(&params, given, false, "zero_grad");
    for (int i = 0; ok && i < params.count; i++)
        ok = ctp_check(ct_tensor_set_grad(params.items[i], ct_none()));
    ctp_tensor_list_free(&params);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* In a graph, a gradient that exists on only some paths goes on existing on those. */
static ct_status fill_grad_with_zeros(ct_tensor *param) {
    ct_tensor *grad = cti_grad_of(param);
    if (grad && grad->node) {
        cti_node *slot = cti_slot_of(param);
        grad = ct_detach(grad);
        CTI_TRY(grad ? cti_set_grad(slot, grad, slot->defined) : cti_failed());
    }
    return grad ? ct_zero_(grad) : CT_OK;
}

static PyObject *fill_grads_with_zeros(PyObject *Py_UNUSED(module), PyObject *given) {
    ctp_tensor_list params;
    bool ok = ctp_tensor_list_read(&params, given, false, "zero_grad");
    ct_scope_begin();
    for (int i = 0; ok && i < params.count; i++)
        ok = ctp_check(fill_grad_with_zeros(params.items[i]));
    ct_scope_end();
    ctp_tensor_list_free(&params);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *grad_norm(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given = NULL;
    double p = 0;
    ctp_tensor_list params;
    if (!PyArg_ParseTuple(args, "Od:grad_norm", &given, &p) ||
        !ctp_tensor_list_read(&params, given, false, "grad_norm"))
        return NULL;
    ct_tensor *results[2] = {NULL, NULL};
    results[0] = ct_keep(ct_grad_norm(params.items, params.count, p, &results[1]));
    PyObject *pair = results[0] ? ctp_wrap_all(results, 2) : ctp_raise();
    if (results[0])
        cti_unref(ct_keep(results[1]));
    cti_unref(results[0]);
    ctp_tensor_list_free(&params);
    return pair;
}

static PyObject *clip_grad_norm(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given = NULL;
    double max_norm = 0, p = 0;
    ctp_tensor_list params;
    if (!PyArg_ParseTuple(args, "Odd:clip_grad_norm_", &given, &max_norm, &p) ||
        !ctp_tensor_list_read(&params, given, false, "clip_grad_norm_"))
        return NULL;
    PyObject *total =
        ctp_wrap(ct_keep(ct_clip_grad_norm_(params.items, params.count, max_norm, p)));
    ctp_tensor_list_free(&params);
    return total;
}

static PyMethodDef functions[] = {
    {"zero_grad", zero_grad, METH_O,
     "zero_grad($module, params, /)\n--\n\nSets each .grad to None."},
    {"fill_grads_with_zeros", fill_grads_with_zeros, METH_O,
     "fill_grads_with_zeros($module, params, /)\n--\n\n"
     "Zeroes each .grad that exists, and drops its history."},
    {"grad_norm", grad_norm, METH_VARARGS,
     "grad_norm($module, params, p, /)\n--\n\n"
     "The p-norm of all the gradients together, and a vector of each parameter's own."},
    {"clip_grad_norm_", clip_grad_norm, METH_VARARGS,
     "clip_grad_norm_($module, params, max_norm, p, /)\n--\n\n"
     "Scales the gradients to a total p-norm of at most max_norm, and returns the norm they had."},
    {0},
};

bool ctp_init_gradients(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
