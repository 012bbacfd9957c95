/* Graphs that are built by hand. cotan.static has the rest. */
#include "binding.h"

#include "compiler/program.h"
#include "tensor/device.h"

typedef struct draft_object {
    PyObject_HEAD cti_draft *draft;
} draft_object;

typedef struct plan_object {
    PyObject_HEAD cti_program *program;
    int input_count;
} plan_object;

static PyTypeObject *plan_type;

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* ---- A draft, compiled for some outputs ---- */

static void plan_dealloc(PyObject *self) {
    cti_program_unref(((plan_object *)self)->program);
    free_object(self);
}

static PyObject *run_plan(const plan_object *plan, const ctp_tensor_list *inputs) {
    if (inputs->count != plan->input_count)
        return PyErr_Format(PyExc_TypeError, "run: got %d inputs for %d", inputs->count,
                            plan->input_count);
    int place = 0;
    const char *change = cti_program_mismatch(plan->program, inputs->items, &place);
    if (change) {
        ctp_fail(CT_ERROR_COMPILE,
                 "run: the program no longer fits, as %s has changed since it was built; build "
                 "it again",
                 change);
        return NULL;
    }
    ctp_tensor_list outputs;
    if (!ctp_tensor_list_new(&outputs, cti_program_output_count(plan->program)))
        return NULL;
    bool ok = ctp_check(cti_program_run(plan->program, inputs->items, outputs.items));
    PyObject *result = ok ? ctp_wrap_all(outputs.items, outputs.count) : NULL;
    ctp_tensor_list_free(&outputs);
    return result;
}

static PyObject *plan_run(PyObject *self, PyObject *given) {
    ctp_tensor_list inputs;
    if (!ctp_tensor_list_read(&inputs, given, false, "the inputs"))
        return NULL;
    PyObject *result = run_plan((plan_object *)self, &inputs);
    ctp_tensor_list_free(&inputs);
    return result;
}

static PyMethodDef plan_methods[] = {
    {"run", plan_run, METH_O, "run($self, inputs, /)\n--\n\nThe outputs for these inputs."},
    {0},
};

/* ---- A draft ---- */

static cti_draft *draft_of(PyObject *self) {
    return ((draft_object *)self)->draft;
}

static PyObject *draft_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                           PyObject *Py_UNUSED(kwargs)) {
    cti_draft *draft = cti_draft_new();
    PyObject *self = draft ? PyType_GenericAlloc(type, 0) : ctp_raise();
    if (self)
        ((draft_object *)self)->draft = draft;
    else
        cti_draft_free(draft);
    return self;
}

static void draft_dealloc(PyObject *self) {
    cti_draft_free(draft_of(self));
    free_object(self);
}

static PyObject *draft_enter(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return ctp_none_or_raise(cti_draft_enter(draft_of(self)));
}

static PyObject *draft_leave(PyObject *self, PyObject *Py_UNUSED(unused)) {
    cti_draft_leave(draft_of(self));
    Py_RETURN_NONE;
}

static PyObject *draft_input(PyObject *self, PyObject *given) {
    ct_tensor *model = NULL;
    if (!ctp_tensor_converter(given, (void *)&model))
        return NULL;
    const cti_layout *layout = &model->layout;
    return ctp_wrap(cti_draft_input(draft_of(self), layout->dtype, layout->rank, layout->shape));
}

static PyObject *draft_compile(PyObject *self, PyObject *args) {
    int input_count = 0, device = CTI_CPU;
    PyObject *given = NULL;
    ctp_tensor_list outputs;
    if (!PyArg_ParseTuple(args, "iOi:compile", &input_count, &given, &device) ||
        !ctp_tensor_list_read(&outputs, given, false, "fetch_list"))
        return NULL;
    cti_program *program =
        device >= 0 && device <= cti_open_devices
            ? cti_draft_program(draft_of(self), outputs.items, outputs.count, device)
            : cti_fail_null(CT_ERROR_DEVICE, "run: there is no device %d", device);
    plan_object *plan = (plan_object *)(program ? PyType_GenericAlloc(plan_type, 0) : ctp_raise());
    if (plan) {
        plan->program = program;
        plan->input_count = input_count;
    } else {
        cti_program_unref(program);
    }
    ctp_tensor_list_free(&outputs);
    return (PyObject *)plan;
}

static PyMethodDef draft_methods[] = {
    {"enter", draft_enter, METH_NOARGS, "enter($self, /)\n--\n\nSends this thread's ops here."},
    {"leave", draft_leave, METH_NOARGS, "leave($self, /)\n--\n\nEnds what enter began."},
    {"input", draft_input, METH_O,
     "input($self, like, /)\n--\n\nWhile entered: the next input, with that shape and dtype."},
    {"compile", draft_compile, METH_VARARGS,
     "compile($self, input_count, outputs, device, /)\n--\n\nWhile not entered: a plan for the ops "
     "so "
     "far."},
    {0},
};

static PyObject *set_verifying(PyObject *Py_UNUSED(module), PyObject *wanted) {
    cti_set_verifying(wanted == Py_True);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"set_verifying", set_verifying, METH_O,
     "set_verifying($module, wanted, /)\n--\n\nHas the compiler check its graph after each pass."},
    {0},
};

bool ctp_init_draft(PyObject *module) {
    PyType_Slot plan_slots[] = {{Py_tp_dealloc, plan_dealloc}, {Py_tp_methods, plan_methods}, {0}};
    PyType_Slot draft_slots[] = {
        {Py_tp_new, draft_new},
        {Py_tp_dealloc, draft_dealloc},
        {Py_tp_methods, draft_methods},
        {0},
    };
    PyType_Spec plan = {"cotan._C.Plan", sizeof(plan_object), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, plan_slots};
    PyType_Spec draft = {"cotan._C.Draft", sizeof(draft_object), 0, Py_TPFLAGS_DEFAULT,
                         draft_slots};
    plan_type = ctp_add_type(module, &plan);
    return plan_type && ctp_add_type(module, &draft) &&
           PyModule_AddFunctions(module, functions) == 0;
}
