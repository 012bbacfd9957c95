/* The module cotan._C. */
#include "binding.h"

PyObject *ctp_import(const char *module, const char *name) {
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *value = imported ? PyObject_GetAttrString(imported, name) : NULL;
    Py_XDECREF(imported);
    return value;
}

PyObject *ctp_call_python(const char *module, const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *args = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *callable = args ? ctp_import(module, function) : NULL;
    PyObject *result = callable ? PyObject_CallObject(callable, args) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(args);
    return result;
}

PyTypeObject *ctp_add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0)
        Py_CLEAR(type);
    return type;
}

PyObject *ctp_add_submodule(PyObject *module, const char *name, PyMethodDef *functions) {
    PyObject *full_name = PyUnicode_FromFormat("cotan._C.%s", name);
    PyObject *inner = full_name ? PyImport_AddModuleObject(full_name) : NULL;
    Py_XDECREF(full_name);
    bool ok = inner && PyModule_AddFunctions(inner, functions) == 0 &&
              PyModule_AddObjectRef(module, name, inner) == 0;
    return ok ? inner : NULL;
}

bool ctp_add_method(PyTypeObject *type, PyMethodDef *definition) {
    PyObject *method = PyDescr_NewMethod(type, definition);
    bool ok = method && PyObject_SetAttrString((PyObject *)type, definition->ml_name, method) == 0;
    Py_XDECREF(method);
    return ok;
}

void ctp_release_object(void *object) {
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(state);
}

static void *release_gil(void) {
    return PyEval_SaveThread();
}

static void acquire_gil(void *thread) {
    PyEval_RestoreThread(thread);
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "cotan._C",
    .m_doc = "Cotan's C library. Use it through the cotan package.",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__C(void);

PyMODINIT_FUNC PyInit__C(void) {
    static bool (*const parts[])(PyObject *) = {
        ctp_init_errors,      ctp_init_values,   ctp_init_tensor,    ctp_init_generator,
        ctp_init_buffers,     ctp_init_nested,   ctp_init_ops,       ctp_init_operators,
        ctp_init_optim,       ctp_init_autograd, ctp_init_settings,  ctp_init_writes,
        ctp_init_guards,      ctp_init_entry,    ctp_init_compiled,  ctp_init_regions,
        ctp_init_tracing,     ctp_init_draft,    ctp_init_autocast,  ctp_init_profiler,
        ctp_init_dlpack,      ctp_init_files,    ctp_init_programs,  ctp_init_devices,
        ctp_init_distributed, ctp_init_lbfgs,    ctp_init_gradients, ctp_init_printing,
    };
    PyObject *module = PyModule_Create(&definition);
    for (int i = 0; module && i < CTI_COUNT(parts); i++)
        if (!parts[i](module))
            Py_CLEAR(module);
    if (module)
        cti_set_long_kernel_hooks(release_gil, acquire_gil);
    return module;
}
