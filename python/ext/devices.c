/* cotan._C.devices, and a tensor's device. Python knows an open device by the library's id. */
#include "binding.h"

#include "backend/gpu/cuda/cuda.h"
#include "backend/placed.h"
#include "dispatch/run.h"
#include <cotan/plugin.h>
#include <string.h>

/* ---- For the rest of the binding ---- */

PyObject *ctp_from_device(int id) {
    static PyObject *objects[CTI_MAX_DEVICES];
    if (!objects[id])
        objects[id] = ctp_call_python("cotan._placement", "device", "(s)", cti_devices[id]->name);
    return Py_XNewRef(objects[id]);
}

static int device_converter(PyObject *object, void *device) {
    long id = PyLong_AsLong(object);
    if (id < 0 || id > cti_open_devices)
        return !PyErr_Occurred() && ctp_fail(CT_ERROR_DEVICE, "no open device has the id %ld", id);
    *(ct_device **)device = cti_devices[id];
    return true;
}

bool ctp_locate(const char *function, PyObject *where, PyObject *layout, int *id) {
    static PyObject *locate;
    if (!locate)
        locate = ctp_import("cotan._placement", "locate");
    PyObject *found = locate ? PyObject_CallFunction(locate, "sOO", function, where, layout) : NULL;
    ct_device *device = NULL;
    bool ok = found && (found == Py_None || device_converter(found, (void *)&device));
    Py_XDECREF(found);
    if (device)
        *id = device->id;
    return ok;
}

ct_tensor *ctp_moved(ct_tensor *tensor, int device) {
    if (!tensor || tensor->device == device)
        return tensor;
    ct_tensor *moved = ctp_checked(ct_keep(ct_to_device(tensor, cti_devices[device])));
    cti_unref(tensor);
    return moved;
}

ct_tensor *ctp_on_host(ct_tensor *tensor) {
    if (cti_require_values(tensor) != CT_OK)
        return ctp_checked(NULL);
    if (tensor->device == CTI_CPU)
        return cti_ref(tensor);
    void *token = cti_enter_long_work();
    ct_tensor *copy = cti_brought_to(CTI_CPU, tensor);
    cti_leave_long_work(token);
    return ctp_checked(copy);
}

/* ---- The module ---- */

/* Before CUDA is first looked for, the library learns where NVIDIA's wheels are. */
static bool prepare_kind(const char *name) {
    static bool is_told;
    if (is_told || strncmp(name, "cuda", strlen("cuda")) != 0)
        return true;
    PyObject *folders = ctp_call_python("cotan._nvidia_wheels", "library_folders", "()");
    bool ok = folders != NULL;
    for (Py_ssize_t i = 0; ok && i < PyList_Size(folders); i++) {
        const char *path = PyBytes_AsString(PyList_GetItem(folders, i));
        ok = path && ctp_check(cti_add_cuda_folder(path));
    }
    Py_XDECREF(folders);
    is_told |= ok;
    return ok;
}

static PyObject *open_device(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "s", &name) || !prepare_kind(name))
        return NULL;
    const ct_device *device = ct_device_get(name);
    return device ? PyLong_FromLong(device->id) : ctp_raise();
}

static PyObject *load_plugin(PyObject *Py_UNUSED(module), PyObject *given) {
    PyObject *path = NULL;
    if (!PyUnicode_FSConverter(given, (void *)&path))
        return NULL;
    const char *kind = ct_load_plugin(PyBytes_AsString(path));
    Py_DECREF(path);
    return kind ? PyUnicode_FromString(kind) : ctp_raise();
}

static PyObject *opened(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    int count = cti_open_devices + 1;
    PyObject *all = PyTuple_New(count);
    for (int id = 0; all && id < count; id++) {
        PyObject *device = ctp_from_device(id);
        if (!device || PyTuple_SetItem(all, id, device) < 0)
            Py_CLEAR(all);
    }
    return all;
}

static PyObject *kinds(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return ctp_from_names(ct_device_kind);
}

static PyObject *count_devices(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *kind = NULL;
    if (!PyArg_ParseTuple(args, "s", &kind) || !prepare_kind(kind))
        return NULL;
    int count = ct_device_count(kind);
    return Py_BuildValue("iN", count, PyUnicode_FromFormat("%s", count ? "" : ct_error()));
}

static PyObject *description(PyObject *Py_UNUSED(module), PyObject *id) {
    ct_device *device = NULL;
    return device_converter(id, (void *)&device)
               ? PyUnicode_FromFormat("%s", ct_device_description(device))
               : NULL;
}

static PyObject *move(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_tensor *tensor = NULL;
    ct_device *device = NULL;
    if (!PyArg_ParseTuple(args, "O&O&", ctp_tensor_converter, &tensor, device_converter, &device))
        return NULL;
    return ctp_wrap(ctp_moved(cti_ref(tensor), device->id));
}

static PyObject *get_default(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return ctp_from_device(cti_default_device);
}

static PyObject *act_on(PyObject *id, ct_status (*action)(ct_device *)) {
    ct_device *device = NULL;
    if (!device_converter(id, (void *)&device))
        return NULL;
    void *token = cti_enter_long_work();
    ct_status status = action(device);
    cti_leave_long_work(token);
    return ctp_none_or_raise(status);
}

static PyObject *set_default(PyObject *Py_UNUSED(module), PyObject *id) {
    return act_on(id, ct_set_default_device);
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *id) {
    return act_on(id, ct_device_synchronize);
}

static PyObject *reset_peaks(PyObject *Py_UNUSED(module), PyObject *id) {
    return act_on(id, ct_device_reset_peaks);
}

static PyObject *empty_cache(PyObject *Py_UNUSED(module), PyObject *id) {
    return act_on(id, ct_device_empty_cache);
}

static PyObject *get_usage(PyObject *Py_UNUSED(module), PyObject *id) {
    ct_device *device = NULL;
    ct_device_usage usage;
    ct_device_usage_init(&usage, sizeof usage);
    if (!device_converter(id, (void *)&device) || !ctp_check(ct_device_get_usage(device, &usage)))
        return NULL;
    return Py_BuildValue("{sn sn sn sn sn}", "used", usage.used, "reserved", usage.reserved,
                         "peak_used", usage.peak_used, "peak_reserved", usage.peak_reserved,
                         "total", usage.total);
}

static PyObject *set_memory_limit(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_device *device = NULL;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(args, "O&n", device_converter, &device, &bytes))
        return NULL;
    return ctp_none_or_raise(ct_device_set_memory_limit(device, (size_t)bytes));
}

static PyMethodDef functions[] = {
    {"open", open_device, METH_VARARGS, "Opens a device by its name, and gives its id."},
    {"load_plugin", load_plugin, METH_O, "Adds a kind of device, and gives its name."},
    {"opened", opened, METH_NOARGS, "The devices that are open, by their ids."},
    {"kinds", kinds, METH_NOARGS, "The names of the kinds of device."},
    {"count", count_devices, METH_VARARGS, "How many there are of a kind, and why if none."},
    {"description", description, METH_O, "The maker's name for a device."},
    {"move", move, METH_VARARGS, "The tensor itself if it is on the device, and else a copy."},
    {"get_default", get_default, METH_NOARGS, "Where this thread makes new tensors."},
    {"set_default", set_default, METH_O, "Sets what `get_default` gives."},
    {"synchronize", synchronize, METH_O, "Waits for the work that is queued."},
    {"reset_peaks", reset_peaks, METH_O, "Lowers the peaks of memory to what is held now."},
    {"empty_cache", empty_cache, METH_O, "Hands the freed memory back to the driver."},
    {"get_usage", get_usage, METH_O, "The bytes of memory, by the names of ct_device_usage."},
    {"set_memory_limit", set_memory_limit, METH_VARARGS, "Bounds the memory; 0 lifts the bound."},
    {0},
};

bool ctp_init_devices(PyObject *module) {
    return ctp_add_submodule(module, "devices", functions) != NULL;
}
