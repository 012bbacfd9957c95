/* cotan._C._distributed: process groups over a Python transport, and data-parallel models. */
#include "binding.h"

#include "dist/parallel.h"
#include "tensor/scope.h"

static const char group_name[] = "cotan.process_group", work_name[] = "cotan.work",
                  parallel_name[] = "cotan.data_parallel";

/* ---- The transport. A graph may call it without the GIL. ---- */

/* Calls method(view of the data, first, second), or with no data method(). */
static ct_status call_transport(void *transport, const char *method, void *data, size_t bytes,
                                int first, int second, bool *truth) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = NULL;
    if (data && !PyErr_Occurred())
        result = PyObject_CallMethod(transport, method, "Nii",
                                     PyMemoryView_FromMemory(data, (Py_ssize_t)bytes, PyBUF_WRITE),
                                     first, second);
    else if (!PyErr_Occurred())
        result = PyObject_CallMethod(transport, method, NULL);
    if (truth)
        *truth = result == Py_True;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result ? CT_OK : ct_set_error(CT_ERROR_COMMUNICATION, "an exchange raised an exception");
}

static ct_status start_all_reduce(void *context, void *data, int count, ct_dtype dtype,
                                  ct_reduce_op op) {
    return call_transport(context, "all_reduce", data, (size_t)count * cti_itemsize(dtype),
                          (int)dtype, (int)op, NULL);
}

static ct_status start_broadcast(void *context, void *data, int bytes, int root) {
    return call_transport(context, "broadcast", data, (size_t)bytes, root, 0, NULL);
}

/* The library's table gives the bytes of one rank, and a view needs those of all. */
static ct_status start_all_gather(void *context, void *data, int bytes) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *given = PyErr_Occurred() ? NULL : PyObject_GetAttrString(context, "size");
    size_t size = given ? PyLong_AsSize_t(given) : 0;
    Py_XDECREF(given);
    PyGILState_Release(state);
    return call_transport(context, "all_gather", data, size * (size_t)bytes, 0, 0, NULL);
}

static ct_status test_exchange(void *context, bool *is_done) {
    return call_transport(context, "test", NULL, 0, 0, 0, is_done);
}

static void release_transport(void *context, bool Py_UNUSED(is_clean)) {
    ctp_release_object(context);
}

/* ---- Groups ---- */

static void drop_group(PyObject *capsule) {
    cti_group_unref(PyCapsule_GetPointer(capsule, group_name));
}

static int group_converter(PyObject *object, void *group) {
    return (*(void **)group = PyCapsule_GetPointer(object, group_name)) != NULL;
}

static PyObject *new_group(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_transport table = {.size = sizeof table,
                          .all_reduce = start_all_reduce,
                          .broadcast = start_broadcast,
                          .all_gather = start_all_gather,
                          .test = test_exchange,
                          .release = release_transport};
    PyObject *transport = NULL;
    if (!PyArg_ParseTuple(args, "Oii", &transport, &table.rank, &table.world_size))
        return NULL;
    table.context = Py_NewRef(transport);
    ct_process_group *group = ct_process_group_new(&table);
    PyObject *capsule = group ? PyCapsule_New(group, group_name, drop_group) : ctp_raise();
    if (!capsule)
        cti_group_unref(group);
    return capsule;
}

static PyObject *set_timeout(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_process_group *group = NULL;
    double seconds = 0;
    if (!PyArg_ParseTuple(args, "O&d", group_converter, (void *)&group, &seconds))
        return NULL;
    return ctp_none_or_raise(ct_process_group_set_timeout(group, seconds));
}

static PyObject *leave(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_process_group *group = PyCapsule_GetPointer(capsule, group_name);
    return group ? ctp_none_or_raise(ct_process_group_free(cti_group_ref(group))) : NULL;
}

/* ---- Collectives ---- */

static void drop_work(PyObject *capsule) {
    cti_work_unref(PyCapsule_GetPointer(capsule, work_name));
}

static PyObject *work_of(ct_status status, ct_work *const *work) {
    PyObject *capsule = status == CT_OK && !PyErr_Occurred()
                            ? PyCapsule_New(*work, work_name, drop_work)
                            : ctp_raise();
    if (!capsule)
        cti_work_unref(*work);
    return capsule;
}

static PyObject *all_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_process_group *group = NULL;
    ct_tensor *x = NULL;
    ct_work *work = NULL;
    int op = 0;
    if (!PyArg_ParseTuple(args, "O&O&i:all_reduce", group_converter, (void *)&group,
                          ctp_tensor_converter, (void *)&x, &op))
        return NULL;
    return work_of(ct_all_reduce_(x, (ct_reduce_op)op, group, &work), &work);
}

static PyObject *broadcast(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_process_group *group = NULL;
    ct_tensor *x = NULL;
    ct_work *work = NULL;
    int root = 0;
    if (!PyArg_ParseTuple(args, "O&O&i:broadcast", group_converter, (void *)&group,
                          ctp_tensor_converter, (void *)&x, &root))
        return NULL;
    return work_of(ct_broadcast_(x, root, group, &work), &work);
}

static PyObject *all_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_process_group *group = NULL;
    ct_tensor *gathered = NULL, *x = NULL;
    ct_work *work = NULL;
    if (!PyArg_ParseTuple(args, "O&O&O&:all_gather", group_converter, (void *)&group,
                          ctp_tensor_converter, (void *)&gathered, ctp_tensor_converter,
                          (void *)&x))
        return NULL;
    return work_of(ct_all_gather_(gathered, x, group, &work), &work);
}

static PyObject *barrier(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_process_group *group = PyCapsule_GetPointer(capsule, group_name);
    ct_work *work = NULL;
    return group ? work_of(ct_barrier(group, &work), &work) : NULL;
}

static PyObject *farewell(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_process_group *group = PyCapsule_GetPointer(capsule, group_name);
    ct_work *work = group ? cti_start_farewell(group) : NULL;
    return group ? work_of(work ? CT_OK : cti_failed(), &work) : NULL;
}

static PyObject *is_done(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_work *work = PyCapsule_GetPointer(capsule, work_name);
    bool has_ended = work && ct_work_is_done(work);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(has_ended);
}

static PyObject *wait_for(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_work *work = PyCapsule_GetPointer(capsule, work_name);
    if (!work)
        return NULL;
    cti_count_up(&work->refs); /* the capsule keeps its own */
    return ct_work_wait(work) == CT_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : ctp_raise();
}

/* ---- Data parallelism ---- */

static void drop_parallel(PyObject *capsule) {
    ct_data_parallel *parallel = PyCapsule_GetPointer(capsule, parallel_name);
    PyObject *function = parallel->refresh_context;
    parallel->refresh_buffers = NULL;
    ct_data_parallel_free(parallel);
    Py_XDECREF(function);
}

static int parallel_converter(PyObject *object, void *parallel) {
    return (*(void **)parallel = PyCapsule_GetPointer(object, parallel_name)) != NULL;
}

static PyObject *new_parallel(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_process_group *group = NULL;
    PyObject *given_params = NULL, *given_buffers = NULL, *capsule = NULL;
    int shares_buffers = 0, shares_first = 0;
    Py_ssize_t bucket_bytes = 0;
    ctp_tensor_list params = {0}, buffers = {0};
    if (PyArg_ParseTuple(args, "O&OOppn", group_converter, (void *)&group, &given_params,
                         &given_buffers, &shares_buffers, &shares_first, &bucket_bytes) &&
        ctp_tensor_list_read(&params, given_params, false, "the parameters") &&
        ctp_tensor_list_read(&buffers, given_buffers, false, "the buffers")) {
        ct_data_parallel_options options = {sizeof options, buffers.items, buffers.count,
                                            shares_buffers, shares_first,  (size_t)bucket_bytes};
        ct_data_parallel *parallel =
            ct_data_parallel_new(group, params.items, params.count, &options);
        capsule = parallel ? PyCapsule_New(parallel, parallel_name, drop_parallel) : ctp_raise();
        if (!capsule)
            ct_data_parallel_free(parallel);
    }
    ctp_tensor_list_free(&params);
    ctp_tensor_list_free(&buffers);
    return capsule;
}

static ct_status refresh_buffers(void *function, ct_data_parallel *parallel) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *given = PyErr_Occurred() ? NULL : PyObject_CallNoArgs(function);
    ctp_tensor_list buffers = {0};
    ct_status status =
        given && ctp_tensor_list_read(&buffers, given, false, "the buffers")
            ? cti_data_parallel_set_buffers(parallel, buffers.items, buffers.count)
            : ct_set_error(CT_ERROR_STATE, "listing the buffers raised an exception");
    ctp_tensor_list_free(&buffers);
    Py_XDECREF(given);
    PyGILState_Release(state);
    return status;
}

static PyObject *follow_buffers(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_data_parallel *parallel = NULL;
    PyObject *function = NULL;
    if (!PyArg_ParseTuple(args, "O&O", parallel_converter, (void *)&parallel, &function))
        return NULL;
    PyObject *before = parallel->refresh_context;
    parallel->refresh_buffers = refresh_buffers;
    parallel->refresh_context = Py_NewRef(function);
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

static PyObject *is_averaging(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(cti_is_averaging());
}

static PyObject *syncs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ct_data_parallel *parallel = PyCapsule_GetPointer(capsule, parallel_name);
    return parallel ? PyBool_FromLong(cti_data_parallel_syncs(parallel)) : NULL;
}

static PyObject *set_sync(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_data_parallel *parallel = NULL;
    int wanted = 0;
    if (!PyArg_ParseTuple(args, "O&p", parallel_converter, (void *)&parallel, &wanted))
        return NULL;
    return ctp_none_or_raise(ct_data_parallel_set_sync(parallel, wanted));
}

static PyObject *tie_output(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_data_parallel *parallel = NULL;
    ct_tensor *output = NULL;
    if (!PyArg_ParseTuple(args, "O&O&", parallel_converter, (void *)&parallel, ctp_tensor_converter,
                          (void *)&output))
        return NULL;
    cti_scope_enter(); /* in which the usual result is the argument itself, not an alias */
    return ctp_wrap(cti_scope_leave(ct_data_parallel_output(parallel, output)));
}

static PyMethodDef functions[] = {
    {"new_group", new_group, METH_VARARGS, "A group over a transport, given the rank and size."},
    {"set_timeout", set_timeout, METH_VARARGS, "Sets how many seconds a rank waits."},
    {"leave", leave, METH_O, "Closes a group. It raises if another rank is still at work."},
    {"all_reduce", all_reduce, METH_VARARGS, "Starts one, and returns its work."},
    {"broadcast", broadcast, METH_VARARGS, "Starts one, and returns its work."},
    {"all_gather", all_gather, METH_VARARGS, "Starts one, and returns its work."},
    {"barrier", barrier, METH_O, "Starts one, and returns its work."},
    {"farewell", farewell, METH_O, "Starts to say that this rank has ended, and returns the work."},
    {"is_done", is_done, METH_O, "Whether waiting would return at once."},
    {"wait", wait_for, METH_O, "Waits for some work, and raises its failure."},
    {"new_parallel", new_parallel, METH_VARARGS, "Averages gradients while the result lives."},
    {"follow_buffers", follow_buffers, METH_VARARGS, "Sets the function that lists the buffers."},
    {"is_averaging", is_averaging, METH_NOARGS, "Whether a pass that averages is under way."},
    {"syncs", syncs, METH_O, "Whether backward passes average."},
    {"set_sync", set_sync, METH_VARARGS, "Sets whether backward passes average."},
    {"tie_output", tie_output, METH_VARARGS, "The output, whose backward pass takes part."},
    {0},
};

bool ctp_init_distributed(PyObject *module) {
    return ctp_add_submodule(module, "_distributed", functions) != NULL;
}
