/* The state of a random generator. cotan.Generator adds the rest in Python. */
#include "binding.h"

#include "ops/registry.h"

typedef struct generator_object {
    PyObject_HEAD ct_generator *generator; /* NULL for the default one */
} generator_object;

static PyTypeObject *generator_type;

static ct_generator *generator_of(PyObject *self) {
    return ((generator_object *)self)->generator;
}

int ctp_generator_converter(PyObject *object, void *generator) {
    if (object != Py_None && !PyObject_TypeCheck(object, generator_type))
        return ctp_wrong_type(object, "a Generator", "'generator'");
    *(ct_generator **)generator = object == Py_None ? NULL : generator_of(object);
    return true;
}

static PyObject *generator_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                               PyObject *Py_UNUSED(kwargs)) {
    ct_generator *generator = ct_generator_new(0);
    if (!generator)
        return ctp_raise();
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self)
        ((generator_object *)self)->generator = generator;
    else
        ct_generator_free(generator);
    return self;
}

static void generator_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    if (generator_of(self))
        ct_generator_free(generator_of(self));
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *default_generator(PyObject *type, PyObject *Py_UNUSED(unused)) {
    return PyType_GenericAlloc((PyTypeObject *)type, 0);
}

static PyObject *get_counter(PyObject *self, PyObject *Py_UNUSED(unused)) {
    if (cti_tracing()) {
        ctp_fail(CT_ERROR_COMPILE,
                 "a generator's state is not known while tracing; read it outside "
                 "the compiled function");
        return NULL;
    }
    uint64_t seed = 0, draws = 0;
    ct_generator_get_state(generator_of(self), &seed, &draws);
    return Py_BuildValue("KK", (unsigned long long)seed, (unsigned long long)draws);
}

static PyObject *set_counter(PyObject *self, PyObject *args) {
    unsigned long long seed = 0, draws = 0;
    if (!PyArg_ParseTuple(args, "KK:_set_counter", &seed, &draws))
        return NULL;
    if (cti_tracing()) {
        uint64_t words[] = {seed, draws};
        ct_tensor *state = cti_generator_state(generator_of(self));
        ct_tensor *given =
            ct_keep(ct_tensor_from(words, CT_INT64, 1, &(int64_t){CTI_COUNT(words)}));
        ct_status status = ct_copy_(state, given);
        cti_unref(given);
        return ctp_none_or_raise(status);
    }
    ct_generator_set_state(generator_of(self), seed, draws);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"_default", default_generator, METH_NOARGS | METH_CLASS,
     "An instance that stands for the default generator."},
    {"_get_counter", get_counter, METH_NOARGS, "The seed and the number of draws."},
    {"_set_counter", set_counter, METH_VARARGS, "Sets the seed and the number of draws."},
    {0},
};

bool ctp_init_generator(PyObject *module) {
    PyType_Slot slots[] = {
        {Py_tp_new, generator_new},
        {Py_tp_dealloc, generator_dealloc},
        {Py_tp_methods, methods},
        {0},
    };
    PyType_Spec spec = {"cotan._C.GeneratorBase", sizeof(generator_object), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    generator_type = ctp_add_type(module, &spec);
    return generator_type != NULL;
}
