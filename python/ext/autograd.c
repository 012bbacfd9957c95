/* Backward passes, custom gradients and the differentiation of functions. */
#include "hooks.h"

#include "autograd/plan.h"
#include "autograd/transform.h"
#include "dispatch/history.h"

static PyObject *set_grad_enabled(PyObject *Py_UNUSED(module), PyObject *mode) {
    bool enabled = false;
    if (ctp_to_bool(mode, &enabled))
        return PyBool_FromLong(ct_set_grad_enabled(enabled));
    ctp_wrong_type(mode, "a bool", "the grad mode");
    return NULL;
}

static PyObject *is_grad_enabled(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(ct_is_grad_enabled());
}

static bool read_cotangents(ctp_tensor_list *cotangents, PyObject *given, int output_count) {
    return ctp_tensor_list_read(cotangents, given, true, "the outputs' gradients") &&
           (cotangents->count == output_count ||
            ctp_fail(CT_ERROR_VALUE, "%d gradients were given for %d outputs", cotangents->count,
                     output_count));
}

/* Takes the results of a public call out of the host's scope. */
static void keep_all(const ctp_tensor_list *list) {
    for (int i = 0; i < list->count; i++)
        if (!ct_is_none(list->items[i]))
            ct_keep(list->items[i]);
}

/* The results that a public call stored in `list`, or its failure. */
static PyObject *take_results(ct_status status, ctp_tensor_list *list) {
    if (status != CT_OK) {
        list->count = 0;
        return ctp_raise();
    }
    keep_all(list);
    return ctp_wrap_all(list->items, list->count);
}

/* ---- Backward passes ---- */

static PyObject *run_backward(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given_outputs = NULL, *given_cotangents = NULL, *given_inputs = NULL, *result = NULL;
    int retain_graph = 0, create_graph = 0, allow_unused = 0, accumulate = 0;
    if (!PyArg_ParseTuple(args, "OOOpppp:run_backward", &given_outputs, &given_cotangents,
                          &given_inputs, &retain_graph, &create_graph, &allow_unused, &accumulate))
        return NULL;
    ctp_tensor_list outputs = {0}, cotangents = {0}, inputs = {0}, grads = {0};
    if (ctp_tensor_list_read(&outputs, given_outputs, false, "the outputs") &&
        read_cotangents(&cotangents, given_cotangents, outputs.count) &&
        ctp_tensor_list_read(&inputs, given_inputs, false, "the inputs")) {
        ct_backward_options options;
        ct_backward_options_init(&options, sizeof options);
        options.cotangents = cotangents.items;
        options.retain_graph = retain_graph;
        options.create_graph = create_graph;
        options.allow_unused = allow_unused;
        if (accumulate)
            result = take_results(ct_autograd_backward(outputs.items, outputs.count, inputs.items,
                                                       inputs.count, &options),
                                  &grads);
        else if (ctp_tensor_list_new(&grads, inputs.count))
            result = take_results(ct_autograd_grad(outputs.items, outputs.count, inputs.items,
                                                   inputs.count, grads.items, &options),
                                  &grads);
    }
    ctp_tensor_list_free(&grads);
    ctp_tensor_list_free(&inputs);
    ctp_tensor_list_free(&cotangents);
    ctp_tensor_list_free(&outputs);
    return result;
}

/* ---- Custom gradients ---- */

static PyObject *gather(ct_pullback *pullback, ct_tensor *(*get)(ct_pullback *, int), int count) {
    ctp_tensor_list list;
    bool ok = ctp_tensor_list_new(&list, count);
    for (int i = 0; ok && i < count; i++) {
        list.items[i] = ctp_checked(get(pullback, i));
        ok = list.items[i] != NULL;
    }
    PyObject *tuple = ok ? ctp_wrap_all(list.items, count) : NULL;
    list.count = 0; /* they are borrowed */
    ctp_tensor_list_free(&list);
    return tuple;
}

/* The context is a tuple: the Python function, and the numbers of saved tensors and of outputs. */
static ct_status run_rule(void *context, ct_pullback *pullback) {
    PyObject *function = NULL;
    int saved_count = 0, output_count = 0;
    if (!PyArg_ParseTuple(context, "Oii", &function, &saved_count, &output_count))
        return ctp_callback_failed();
    PyObject *saved = gather(pullback, ct_pullback_saved, saved_count);
    PyObject *given = saved ? gather(pullback, ct_pullback_output_grad, output_count) : NULL;
    PyObject *returned = given ? PyObject_CallFunctionObjArgs(function, saved, given, NULL) : NULL;
    Py_XDECREF(given);
    Py_XDECREF(saved);
    ctp_tensor_list grads = {0};
    bool ok = returned && ctp_tensor_list_read(&grads, returned, true, "a custom gradient");
    Py_XDECREF(returned);
    ct_status status = ok ? CT_OK : ctp_callback_failed();
    for (int input = 0; status == CT_OK && input < grads.count; input++)
        status = ct_pullback_set_grad(pullback, input, grads.items[input]);
    ctp_tensor_list_free(&grads);
    return status;
}

static atomic_int live_rules;

static void release_rule(void *context) {
    live_rules--;
    ctp_release_object(context);
}

static cti_node *solely_owned_node(const ct_tensor *tensor) {
    cti_node *node = tensor && tensor->refs == 1 ? cti_node_of(tensor) : NULL;
    return node && node->refs == 1 ? node : NULL;
}

int ctp_visit_rules(const ct_tensor *tensor, visitproc visit, void *arg) {
    /* The bounds keep a collection quick. A cycle that lies beyond them is left alone. */
    enum { MAX_PENDING = 64, MAX_NODES = 1024 };
    if (!live_rules && !ctp_has_hooks())
        return 0;
    /* A leaf holds its node twice: as its history, and for its `.grad`. */
    const cti_node *slot = tensor && tensor->refs == 1 ? cti_slot_of(tensor) : NULL;
    if (slot && slot == cti_node_of(tensor))
        return slot->refs == 2 ? ctp_visit_hooks(slot, visit, arg) : 0;
    cti_node *pending[MAX_PENDING] = {solely_owned_node(tensor)};
    int count = pending[0] != NULL;
    for (int visited = 0; count > 0 && visited < MAX_NODES; visited++) {
        const cti_node *node = pending[--count];
        if (node->kind == CTI_NODE_CUSTOM && node->release == release_rule)
            Py_VISIT((PyObject *)node->context);
        int stop = ctp_visit_hooks(node, visit, arg);
        if (stop)
            return stop;
        for (int i = 0; i < node->input_count && count < MAX_PENDING; i++) {
            pending[count] = solely_owned_node(node->values[i].tensor);
            count += pending[count] != NULL;
        }
    }
    return 0;
}

/* A tuple with a role per output, or None if all are differentiable. */
static ct_output_role *read_roles(PyObject *given, int count) {
    ct_output_role *roles = PyMem_Calloc((size_t)count + 1, sizeof *roles);
    if (!roles)
        PyErr_NoMemory();
    for (int i = 0; roles && given != Py_None && i < count; i++) {
        PyObject *role = PyTuple_GetItem(given, i);
        roles[i] = role ? (ct_output_role)PyLong_AsLong(role) : CT_OUTPUT_CONSTANT;
        if (PyErr_Occurred()) {
            PyMem_Free(roles);
            roles = NULL;
        }
    }
    return roles;
}

static PyObject *custom_gradient(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    PyObject *function = NULL, *given_inputs = NULL, *given_outputs = NULL, *given_saved = NULL;
    PyObject *given_roles = NULL, *result = NULL;
    int skip_zeros = 0;
    if (!PyArg_ParseTuple(args, "sOOOOOp:custom_gradient", &rule.name, &function, &given_inputs,
                          &given_outputs, &given_saved, &given_roles, &skip_zeros))
        return NULL;
    ctp_tensor_list inputs = {0}, outputs = {0}, saved = {0}, results = {0};
    bool ok = ctp_tensor_list_read(&inputs, given_inputs, true, "the inputs") &&
              ctp_tensor_list_read(&outputs, given_outputs, false, "the outputs") &&
              ctp_tensor_list_read(&saved, given_saved, true, "save_for_backward") &&
              ctp_tensor_list_new(&results, outputs.count);
    ct_output_role *roles = ok ? read_roles(given_roles, outputs.count) : NULL;
    rule.context = roles ? Py_BuildValue("Oii", function, saved.count, outputs.count) : NULL;
    if (rule.context) {
        live_rules++;
        rule.backward = run_rule;
        rule.release = release_rule;
        rule.saved = saved.items;
        rule.saved_count = saved.count;
        rule.roles = roles;
        rule.skip_zeros = skip_zeros;
        result = take_results(ct_custom_gradient(&rule, inputs.items, inputs.count, outputs.items,
                                                 outputs.count, results.items),
                              &results);
    }
    PyMem_Free(roles);
    ctp_tensor_list_free(&results);
    ctp_tensor_list_free(&saved);
    ctp_tensor_list_free(&outputs);
    ctp_tensor_list_free(&inputs);
    return result;
}

/* ---- Differentiating a function ---- */

static PyObject *call_and_finish(cti_differentiation *run, PyObject *function,
                                 const ctp_tensor_list *stand_ins, int grad_count) {
    PyObject *args = ctp_wrap_all(stand_ins->items, stand_ins->count);
    PyObject *returned = args ? PyObject_CallObject(function, args) : NULL;
    PyObject *given_outputs = NULL, *given_cotangents = NULL, *value = NULL, *result = NULL;
    ctp_tensor_list outputs = {0}, cotangents = {0}, grads = {0};
    if (returned && PyArg_ParseTuple(returned, "OOO", &value, &given_outputs, &given_cotangents) &&
        ctp_tensor_list_read(&outputs, given_outputs, false, "the function's outputs") &&
        read_cotangents(&cotangents, given_cotangents, outputs.count) &&
        ctp_tensor_list_new(&grads, grad_count)) {
        if (ctp_check(cti_differentiation_finish(run, outputs.items, cotangents.items,
                                                 outputs.count, grads.items)))
            result = Py_BuildValue("ON", value, ctp_wrap_all(grads.items, grads.count));
        else
            grads.count = 0;
    }
    ctp_tensor_list_free(&grads);
    ctp_tensor_list_free(&cotangents);
    ctp_tensor_list_free(&outputs);
    Py_XDECREF(returned);
    Py_XDECREF(args);
    return result;
}

static PyObject *differentiate(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *function = NULL, *given_inputs = NULL, *given_params = NULL, *result = NULL;
    if (!PyArg_UnpackTuple(args, "differentiate", 3, 3, &function, &given_inputs, &given_params))
        return NULL;
    ctp_tensor_list inputs = {0}, params = {0}, stand_ins = {0};
    if (ctp_tensor_list_read(&inputs, given_inputs, false, "grad: the arguments") &&
        ctp_tensor_list_read(&params, given_params, false, "grad: 'params'") &&
        ctp_tensor_list_new(&stand_ins, inputs.count)) {
        cti_differentiation *run = cti_differentiation_begin(
            inputs.items, inputs.count, params.items, params.count, stand_ins.items);
        result = run ? call_and_finish(run, function, &stand_ins, inputs.count + params.count)
                     : ctp_raise();
        if (run)
            cti_differentiation_end(run);
    }
    stand_ins.count = 0; /* they were borrowed */
    ctp_tensor_list_free(&stand_ins);
    ctp_tensor_list_free(&params);
    ctp_tensor_list_free(&inputs);
    return result;
}

static bool is_source(const cti_plan *plan, const cti_visit *visit) {
    for (int i = 0; !visit->is_barrier && i < visit->node->input_count; i++)
        if (cti_visit_of(plan, visit->node->values[i].tensor))
            return false;
    return true;
}

static PyObject *count_sources(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given_outputs = NULL, *given_leaves = NULL, *result = NULL;
    if (!PyArg_UnpackTuple(args, "_count_sources", 2, 2, &given_outputs, &given_leaves))
        return NULL;
    ctp_tensor_list outputs = {0}, leaves = {0};
    cti_plan plan = {0};
    bool ok = ctp_tensor_list_read(&outputs, given_outputs, false, "the outputs") &&
              ctp_tensor_list_read(&leaves, given_leaves, false, "the leaves");
    for (int i = 0; ok && i < outputs.count; i++)
        ok = ctp_check(cti_refresh_history(outputs.items[i]));
    if (ok && ctp_check(cti_plan_pass(&plan, outputs.items, outputs.count, NULL, 0, 0))) {
        long count = 0;
        for (size_t i = 0; i < plan.count; i++)
            count += is_source(&plan, &plan.visits[i]);
        for (int i = 0; i < leaves.count; i++)
            count -= cti_visit_of(&plan, leaves.items[i]) != NULL;
        result = PyLong_FromLong(count);
    }
    cti_plan_free(&plan);
    ctp_tensor_list_free(&leaves);
    ctp_tensor_list_free(&outputs);
    return result;
}

/* ---- Checkpoints ---- */

static ct_status run_checkpointed(void *function, ct_tensor *const *Py_UNUSED(args),
                                  ct_tensor **Py_UNUSED(outputs)) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallNoArgs(function);
    bool ok = result != NULL;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return ok ? CT_OK : ctp_callback_failed();
}

static PyObject *checkpoint(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *function = NULL, *given = NULL;
    ctp_tensor_list tensors;
    if (!PyArg_UnpackTuple(args, "_checkpoint", 2, 2, &function, &given) ||
        !ctp_tensor_list_read(&tensors, given, false, "checkpoint"))
        return NULL;
    PyObject *result =
        ctp_none_or_raise(ct_checkpoint(run_checkpointed, Py_NewRef(function), ctp_release_object,
                                        tensors.items, tensors.count, NULL, 0));
    ctp_tensor_list_free(&tensors);
    return result;
}

static PyMethodDef functions[] = {
    {"set_grad_enabled", set_grad_enabled, METH_O,
     "set_grad_enabled($module, mode, /)\n--\n\nSets this thread's grad mode, and returns the "
     "old."},
    {"is_grad_enabled", is_grad_enabled, METH_NOARGS,
     "is_grad_enabled($module, /)\n--\n\nWhether this thread records ops for differentiation."},
    {"run_backward", run_backward, METH_VARARGS,
     "run_backward($module, outputs, cotangents, inputs, retain_graph, create_graph, allow_unused, "
     "accumulate, /)\n--\n\nAdds gradients to .grad, or else returns one per input."},
    {"custom_gradient", custom_gradient, METH_VARARGS,
     "custom_gradient($module, name, backward, inputs, outputs, saved, roles, skip_zeros, "
     "/)\n--\n\n"
     "The outputs, with backward(saved, output_grads) as their derivative by the inputs."},
    {"differentiate", differentiate, METH_VARARGS,
     "differentiate($module, function, args, params, /)\n--\n\n"
     "Calls function(*args), which returns (value, outputs, cotangents). Returns the value, and a "
     "gradient per argument and then per parameter."},
    {"_count_sources", count_sources, METH_VARARGS,
     "_count_sources($module, outputs, leaves, /)\n--\n\n"
     "How many beginnings the history of the outputs has, beside these distinct leaves."},
    {"_checkpoint", checkpoint, METH_VARARGS,
     "_checkpoint($module, function, tensors, /)\n--\n\n"
     "Calls function(), which reads the tensors: now, and when what it saved is needed."},
    {0},
};

bool ctp_init_autograd(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0 && ctp_init_hooks(module) &&
           PyModule_AddIntConstant(module, "OUTPUT_DIFFERENTIABLE", CT_OUTPUT_DIFFERENTIABLE) ==
               0 &&
           PyModule_AddIntConstant(module, "OUTPUT_CONSTANT", CT_OUTPUT_CONSTANT) == 0 &&
           PyModule_AddIntConstant(module, "OUTPUT_OVERWRITTEN", CT_OUTPUT_OVERWRITTEN) == 0;
}
