/* What the files of the CPython binding share.
 *
 * A function that returns NULL or false has set a Python exception, unless it says otherwise. The
 * binding opens no scopes, but a callback may run inside one, so its references are unscoped. */
#ifndef COTAN_PYTHON_BINDING_H
#define COTAN_PYTHON_BINDING_H

#include <Python.h>

#include "base/numbers.h"
#include "dispatch/dispatch.h"
#include "tensor/tracing.h"
#include <cotan/cotan.h>

/* For PyMethodDef, whose field has one type for every calling convention. */
#define CTP_FUNCTION(function) ((PyCFunction)(void (*)(void))(function))

/* ---- module.c ---- */

/* Calls a function of one of the package's Python modules. `format` is Py_BuildValue's, for a
 * tuple. */
PyObject *ctp_call_python(const char *module, const char *function, const char *format, ...);

PyObject *ctp_import(const char *module, const char *name);

/* Makes a type and adds it to the module. The result is borrowed, and lasts. */
PyTypeObject *ctp_add_type(PyObject *module, PyType_Spec *spec);

/* Makes cotan._C.<name> with these functions. The result is borrowed, and lasts. */
PyObject *ctp_add_submodule(PyObject *module, const char *name, PyMethodDef *functions);

bool ctp_add_method(PyTypeObject *type, PyMethodDef *definition);

/* Ends a reference to a Python object: from any thread, and also once Python has ended. */
void ctp_release_object(void *object);

/* ---- errors.c ---- */

bool ctp_init_errors(PyObject *module);

/* Raises the library's latest failure, unless a callback left an exception. Returns NULL. */
PyObject *ctp_raise(void) __attribute__((cold));

/* Raises the class of exception that stands for `status`. The format is PyErr_Format's. */
bool ctp_fail(ct_status status, const char *format, ...) __attribute__((cold));

/* Raises TypeError: "<what> must be <expected>, not <the type of given>". */
bool ctp_wrong_type(PyObject *given, const char *expected, const char *what, ...)
    __attribute__((cold));

/* For a callback whose Python function raised. */
static inline ct_status ctp_callback_failed(void) {
    return ct_set_error(CT_ERROR_CALLBACK, "a Python exception was raised");
}

static inline bool ctp_check(ct_status status) {
    if (CTI_UNLIKELY(status != CT_OK))
        ctp_raise();
    return status == CT_OK;
}

static inline PyObject *ctp_none_or_raise(ct_status status) {
    return status == CT_OK ? Py_NewRef(Py_None) : ctp_raise();
}

/* Passes on the result of a library call, and raises if that is NULL. */
static inline ct_tensor *ctp_checked(ct_tensor *tensor) {
    if (CTI_UNLIKELY(!tensor))
        ctp_raise();
    return tensor;
}

/* The first element, for the host to read. It raises on a device, and without values. */
static inline char *ctp_data(const ct_tensor *tensor) {
    char *data = ct_data(tensor);
    if (CTI_UNLIKELY(!data))
        ctp_raise();
    return data;
}

/* ---- devices.c ---- */

bool ctp_init_devices(PyObject *module);

PyObject *ctp_from_device(int id);

/* Reads a `device=`, opening the device, and checks a `layout=`. None leaves `id` as it is. */
bool ctp_locate(const char *function, PyObject *where, PyObject *layout, int *id);

/* The tensor on `device`. It takes over the reference, which may be NULL. */
ct_tensor *ctp_moved(ct_tensor *tensor, int device);

/* A reference to the tensor, or to a copy on the CPU, whose cti_data the host may read. */
ct_tensor *ctp_on_host(ct_tensor *tensor);

/* ---- tensor.c ---- */

typedef struct ctp_tensor {
    PyObject_HEAD ct_tensor *tensor;
    PyObject *attributes;
    PyObject *weak_references;
} ctp_tensor;

extern PyTypeObject *ctp_tensor_type;

bool ctp_init_tensor(PyObject *module);

static inline bool ctp_is_tensor(PyObject *object) {
    return PyObject_TypeCheck(object, ctp_tensor_type);
}

static inline ct_tensor *ctp_unwrap(PyObject *tensor) {
    return ((ctp_tensor *)tensor)->tensor;
}

/* The tensor's one Python object. It takes over the reference, and raises for NULL. */
PyObject *ctp_wrap(ct_tensor *tensor);

/* As ctp_wrap, but a new object has the class and the attributes of `model`. */
PyObject *ctp_wrap_as(PyObject *model, ct_tensor *tensor);

/* As ctp_wrap, for a borrowed tensor. NULL and ct_none() give None. */
PyObject *ctp_wrap_borrowed(ct_tensor *tensor);

/* A tuple of those. */
PyObject *ctp_wrap_all(ct_tensor *const *tensors, Py_ssize_t count);

/* ---- values.c ---- */

bool ctp_init_values(PyObject *module);

/* A conversion that fails without an exception means that the object is of another kind. */
bool ctp_to_int(PyObject *object, int64_t *value);
bool ctp_to_float(PyObject *object, double *value);
bool ctp_to_bool(PyObject *object, bool *value);
bool ctp_to_dtype(PyObject *object, ct_dtype *dtype);

/* The same for one of Cotan's own dtype objects alone. It never raises. */
bool ctp_is_dtype(PyObject *object, ct_dtype *dtype);

/* A new reference: to a tensor, to a number as a weak tensor, or to a tensor over an array. It too
 * may fail without an exception. */
ct_tensor *ctp_to_operand(PyObject *object);

/* For "O&": these store a borrowed ct_tensor *, and a ct_dtype. */
int ctp_tensor_converter(PyObject *object, void *tensor);
int ctp_dtype_converter(PyObject *object, void *dtype);

PyObject *ctp_from_dtype(ct_dtype dtype);
PyObject *ctp_from_element(const void *element, ct_dtype dtype);
PyObject *ctp_from_ints(const int64_t *values, int count);
PyObject *ctp_from_shape(const cti_layout *layout);

/* A list of the texts at 0, 1 and so on, up to the first NULL. */
PyObject *ctp_from_names(const char *(*name_at)(int));

/* References of its own, since another thread may change the Python list while a kernel runs. */
typedef struct ctp_tensor_list {
    ct_tensor **items;
    int count;
} ctp_tensor_list;

/* Reads an iterable. With `allow_none`, None gives ct_none(). `what` is for messages. On failure
 * the list is empty. */
bool ctp_tensor_list_read(ctp_tensor_list *list, PyObject *iterable, bool allow_none,
                          const char *what);

/* `count` NULLs, for a call to fill with references. */
bool ctp_tensor_list_new(ctp_tensor_list *list, Py_ssize_t count);

void ctp_tensor_list_free(ctp_tensor_list *list);

/* ---- buffers.c ---- */

bool ctp_init_buffers(PyObject *module);

/* Whether the object has the buffer protocol and no axes, as NumPy's scalars do. If so, this gives
 * its dtype, or the next that can hold it. It never raises. */
bool ctp_is_scalar_buffer(PyObject *object, ct_dtype *dtype);

/* Shares the object's memory where a tensor can, and else copies it. With `widen`, unsigned
 * integers of over 8 bits are converted instead of refused. */
ct_tensor *ctp_from_buffer(PyObject *object, bool widen);

/* ---- nested.c ---- */

bool ctp_init_nested(PyObject *module);

/* Copies a number, an array or nested sequences of them. A NULL `dtype` is inferred. */
ct_tensor *ctp_from_nested(PyObject *data, const ct_dtype *dtype);

PyObject *ctp_tolist(PyObject *self, PyObject *unused);

/* ---- indexing.c ---- */

PyObject *ctp_get_subscript(PyObject *self, PyObject *key);
int ctp_set_subscript(PyObject *self, PyObject *key, PyObject *value);

/* ---- operators.c ---- */

/* Tensor's slots for arithmetic and comparison, up to one whose id is 0. */
extern const PyType_Slot ctp_operator_slots[];

bool ctp_init_operators(PyObject *module);

/* ---- generator.c ---- */

bool ctp_init_generator(PyObject *module);

/* For "O&": it stores a borrowed ct_generator *, which is NULL for the default one and for None. */
int ctp_generator_converter(PyObject *object, void *generator);

/* ---- autograd.c ---- */

bool ctp_init_autograd(PyObject *module);

/* For the garbage collector: visits the Python rules in the history that only this tensor holds. */
int ctp_visit_rules(const ct_tensor *tensor, visitproc visit, void *arg);

/* ---- tracing.c ---- */

bool ctp_init_tracing(PyObject *module);

/* The tensor behind a traced number, borrowed, or NULL for any other object. */
ct_tensor *ctp_traced_number(PyObject *object);

/* Whether only the graph that is being traced will know the elements. */
static inline bool ctp_is_symbolic(const ct_tensor *tensor) {
    return cti_tracing() && !cti_has_values(tensor);
}

/* ---- The other files add only functions. ---- */

bool ctp_init_ops(PyObject *module);
bool ctp_init_writes(PyObject *module);
bool ctp_init_optim(PyObject *module);
bool ctp_init_lbfgs(PyObject *module);
bool ctp_init_gradients(PyObject *module);
bool ctp_init_settings(PyObject *module);
bool ctp_init_printing(PyObject *module);
bool ctp_init_guards(PyObject *module);
bool ctp_init_entry(PyObject *module);
bool ctp_init_compiled(PyObject *module);
bool ctp_init_regions(PyObject *module);
bool ctp_init_draft(PyObject *module);
bool ctp_init_autocast(PyObject *module);
bool ctp_init_profiler(PyObject *module);
bool ctp_init_dlpack(PyObject *module);
bool ctp_init_files(PyObject *module);
bool ctp_init_programs(PyObject *module);
bool ctp_init_distributed(PyObject *module);

#endif
