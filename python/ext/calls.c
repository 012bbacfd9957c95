/* Calling an op from Python: its results, `out=` and the keywords of factories. */
#include "ops.h"

#include <string.h>

/* One of the binding's own keywords, or None. */
static PyObject *keyword(const ctp_call *call, int place) {
    return call->given_places >> place & 1 ? call->given[place] : Py_None;
}

static PyObject *name_outputs(ctp_op *op, PyObject *outputs) {
    const cti_word *names = op->signature.output_names;
    if (!outputs || !names[0].length)
        return outputs;
    if (!op->result_class)
        op->result_class = ctp_call_python("cotan._results", "result_class", "(s)", names[0].text);
    /* As tuple.__new__(result_class, outputs), which runs no Python. */
    newfunc new_tuple = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    PyObject *args = op->result_class ? PyTuple_Pack(1, outputs) : NULL;
    PyObject *result = args ? new_tuple((PyTypeObject *)op->result_class, args, NULL) : NULL;
    Py_XDECREF(args);
    Py_DECREF(outputs);
    return result;
}

static PyObject *apply_list(const ctp_op *op, const ctp_call *call) {
    cti_tensor_list outputs = {0};
    if (!ctp_check(cti_apply_list(op->op, call->args, op->signature.count, &outputs)))
        return NULL;
    PyObject *tuple = ctp_wrap_all(outputs.items, (Py_ssize_t)outputs.count);
    cti_tensor_list_free(&outputs);
    return tuple;
}

static PyObject *apply(ctp_op *op, const ctp_call *call) {
    if (op->op->decompose_list)
        return apply_list(op, call);
    ct_tensor *outputs[CTI_MAX_OUTPUTS];
    if (!ctp_check(cti_apply(op->op, call->args, op->signature.count, outputs)))
        return NULL;
    int count = cti_output_count(op->op);
    if (count == 1)
        return ctp_wrap(outputs[0]);
    if (count == 0)
        Py_RETURN_NONE;
    PyObject *tuple = ctp_wrap_all(outputs, count);
    for (int i = 0; i < count; i++)
        cti_unref(outputs[i]);
    return name_outputs(op, tuple);
}

/* Without `dtype=`, a factory makes what `out` holds. */
static void take_dtype(const ctp_op *op, ctp_call *call, const ct_tensor *out) {
    for (int place = 0; place < op->signature.count; place++)
        if (op->signature.params[place].type == CTI_PARAM_DTYPE && keyword(call, place) == Py_None)
            call->args[place] = CTI_INT(out->layout.dtype);
}

static PyObject *apply_out(ctp_op *op, ctp_call *call, PyObject *out) {
    const char *name = op->op->name;
    int count = cti_output_count(op->op);
    if (count == 1) {
        if (!ctp_is_tensor(out)) {
            ctp_wrong_type(out, "a Tensor", "%s(): 'out'", name);
            return NULL;
        }
        ct_tensor *target = ctp_unwrap(out);
        if (op->op->flags & CTI_FACTORY)
            take_dtype(op, call, target);
        ct_status status = cti_apply_out(op->op, call->args, op->signature.count, &target);
        return ctp_check(status) ? Py_NewRef(out) : NULL;
    }
    if (!(PyTuple_Check(out) || PyList_Check(out)) || PySequence_Size(out) != count)
        return PyErr_Format(PyExc_TypeError, "%s(): 'out' must be a tuple of %d Tensors", name,
                            count);
    ctp_tensor_list outs;
    PyObject *result = NULL;
    if (ctp_tensor_list_read(&outs, out, false, name) &&
        ctp_check(cti_apply_out(op->op, call->args, op->signature.count, outs.items)))
        result = name_outputs(op, ctp_wrap_all(outs.items, count));
    ctp_tensor_list_free(&outs);
    return result;
}

static PyObject *apply_or_fill(ctp_op *op, ctp_call *call, PyObject *out) {
    return out == Py_None ? apply(op, call) : apply_out(op, call, out);
}

/* zeros_like and its kin read only a layout, so they get a model that is on the device. */
static bool replace_model(ctp_call *call, int device) {
    const cti_layout *model = &call->args[0].tensor->layout;
    cti_layout layout;
    cti_layout_like(&layout, model->dtype, model);
    call->args[0].tensor = ctp_checked(cti_tensor_new_on(device, &layout));
    call->owning |= 1U;
    return call->args[0].tensor != NULL;
}

static PyObject *apply_on(int device, ctp_op *op, ctp_call *call, PyObject *out) {
    if (op->signature.params[0].type == CTI_PARAM_TENSOR &&
        call->args[0].tensor->device != device && !replace_model(call, device))
        return NULL;
    int outer = cti_enter_device(device);
    PyObject *result = apply_or_fill(op, call, out);
    cti_enter_device(outer);
    if (!result || out != Py_None || ctp_unwrap(result)->device == device)
        return result;
    /* It followed a tensor that was given for a number. */
    PyObject *moved = ctp_wrap(ctp_moved(cti_ref(ctp_unwrap(result)), device));
    Py_DECREF(result);
    return moved;
}

static PyObject *apply_placed(ctp_op *op, ctp_call *call, PyObject *out) {
    PyObject *where = keyword(call, CTP_DEVICE), *layout = keyword(call, CTP_LAYOUT);
    bool follows_out = (op->op->flags & CTI_FACTORY) && ctp_is_tensor(out);
    int device = follows_out ? ctp_unwrap(out)->device : -1;
    if ((where != Py_None || layout != Py_None) &&
        !ctp_locate(op->op->name, where, layout, &device))
        return NULL;
    if (follows_out && device != ctp_unwrap(out)->device) {
        ctp_fail(CT_ERROR_DEVICE, "%s: the device is %s, but 'out' is on %s", op->op->name,
                 cti_devices[device]->name, cti_devices[ctp_unwrap(out)->device]->name);
        return NULL;
    }
    return device >= 0 && cti_has_devices() ? apply_on(device, op, call, out)
                                            : apply_or_fill(op, call, out);
}

static PyObject *apply_with_keywords(ctp_op *op, ctp_call *call) {
    PyObject *out = keyword(call, CTP_OUT), *format = keyword(call, CTP_MEMORY_FORMAT);
    PyObject *flag = keyword(call, CTP_REQUIRES_GRAD);
    bool requires_grad = false;
    if (flag != Py_None && !ctp_to_bool(flag, &requires_grad)) {
        ctp_wrong_type(flag, "a bool", "%s(): 'requires_grad'", op->op->name);
        return NULL;
    }
    /* For such a tensor this only refuses, and it does so before `out` is written. */
    if (requires_grad && ctp_is_tensor(out) && !cti_is_float(ctp_unwrap(out)->layout.dtype) &&
        !ctp_check(ct_set_requires_grad(ctp_unwrap(out), true)))
        return NULL;
    PyObject *result = apply_placed(op, call, out);
    if (result && format != Py_None && out == Py_None)
        result = ctp_call_python("cotan._formats", "in_format", "(NO)", result, format);
    if (result && requires_grad && !ctp_check(ct_set_requires_grad(ctp_unwrap(result), true)))
        Py_CLEAR(result);
    return result;
}

/* After the arguments were refused. Trying x.view(dtype) last costs x.view(sizes) nothing. */
static PyObject *other_form(const ctp_op *op, PyObject *self, PyObject *const *args,
                            Py_ssize_t count, PyObject *keywords) {
    bool is_named = keywords && PyTuple_Size(keywords) == 1 &&
                    PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), "dtype") == 0;
    ct_dtype dtype = CT_BOOL;
    if (!self || count != !is_named || (keywords && !is_named) ||
        strcmp(op->op->name, "view") != 0 || !ctp_is_dtype(args[0], &dtype))
        return NULL;
    PyErr_Clear();
    return ctp_wrap(ct_keep(ct_view_dtype(ctp_unwrap(self), dtype)));
}

PyObject *ctp_call_op(ctp_op *op, PyObject *self, PyObject *const *args, Py_ssize_t count,
                      PyObject *keywords) {
    ctp_call call;
    call.suffix = "";
    if (!ctp_call_begin(&call, op, self, args, count, keywords))
        return other_form(op, self, args, count, keywords);
    PyObject *result =
        call.given_places >> CTP_OUT ? apply_with_keywords(op, &call) : apply(op, &call);
    ctp_call_end(&call);
    return result;
}

PyObject *ctp_call_op_in_place(ctp_op *op, PyObject *self, PyObject *const *args, Py_ssize_t count,
                               PyObject *keywords) {
    ctp_call call;
    call.suffix = "_";
    if (!ctp_call_begin(&call, op, self, args, count, keywords))
        return NULL;
    PyObject *target = keyword(&call, 0), *result = NULL;
    unsigned own_keywords = call.given_places >> CTP_OUT;
    if (own_keywords)
        PyErr_Format(PyExc_TypeError, "%s_() got an unexpected keyword argument %R", op->op->name,
                     op->names[CTP_OUT + __builtin_ctz(own_keywords)]);
    else if (!ctp_is_tensor(target))
        ctp_wrong_type(target, "a Tensor", "%s_(): %R", op->op->name, op->names[0]);
    else if (ctp_check(cti_apply_in_place(op->op, call.args, op->signature.count)))
        result = Py_NewRef(target);
    ctp_call_end(&call);
    return result;
}
