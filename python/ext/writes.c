/* Writes into whole tensors. They return the tensor. */
#include "binding.h"

static PyObject *written(PyObject *self, ct_status status) {
    return ctp_check(status) ? Py_NewRef(self) : NULL;
}

static PyObject *write_operand(PyObject *self, PyObject *given, const char *name, bool is_fill) {
    ct_tensor *source = ctp_to_operand(given);
    if (!source) {
        ctp_wrong_type(given, "a Tensor or a number", "%s(): the value", name);
        return NULL;
    }
    ct_status status = is_fill && source->layout.rank > 0
                           ? cti_fail(CT_ERROR_SHAPE, "the value must have rank 0, but it is %s",
                                      CTI_SHAPE(source))
                           : ct_copy_(ctp_unwrap(self), source);
    cti_unref(source);
    return written(self, status == CT_OK ? CT_OK : cti_name_error(name));
}

static PyObject *copy(PyObject *self, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"src", "non_blocking", NULL};
    PyObject *source = NULL;
    int non_blocking = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O|p:copy_", keywords, &source, &non_blocking))
        return NULL;
    return write_operand(self, source, "copy_", false);
}

static PyObject *fill(PyObject *self, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"value", NULL};
    PyObject *value = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O:fill_", keywords, &value))
        return NULL;
    return write_operand(self, value, "fill_", true);
}

static PyObject *zero(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return written(self, ct_zero_(ctp_unwrap(self)));
}

static PyObject *uniform(PyObject *self, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"from", "to", "generator", NULL};
    double low = 0, high = 1;
    ct_generator *generator = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|dd$O&:uniform_", keywords, &low, &high,
                                     ctp_generator_converter, &generator))
        return NULL;
    return written(self, ct_uniform_(ctp_unwrap(self), low, high, generator));
}

static PyObject *normal(PyObject *self, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"mean", "std", "generator", NULL};
    double mean = 0, std = 1;
    ct_generator *generator = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|dd$O&:normal_", keywords, &mean, &std,
                                     ctp_generator_converter, &generator))
        return NULL;
    return written(self, ct_normal_(ctp_unwrap(self), mean, std, generator));
}

static PyObject *assign(PyObject *Py_UNUSED(module), PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"target", "value", NULL};
    PyObject *target = NULL, *value = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O!:assign", keywords, ctp_tensor_type,
                                     &target, ctp_tensor_type, &value))
        return NULL;
    return written(target, ct_assign(ctp_unwrap(target), ctp_unwrap(value)));
}

static PyMethodDef methods[] = {
    {"copy_", CTP_FUNCTION(copy), METH_VARARGS | METH_KEYWORDS,
     "copy_($self, /, src, non_blocking=False)\n--\n\n"
     "Writes `src`, broadcast and converted. Gradients flow back into it."},
    {"fill_", CTP_FUNCTION(fill), METH_VARARGS | METH_KEYWORDS,
     "fill_($self, /, value)\n--\n\nSets every element to a number, or to a tensor of rank 0."},
    {"zero_", zero, METH_NOARGS, "zero_($self, /)\n--\n\nSets every element to zero."},
    {"uniform_", CTP_FUNCTION(uniform), METH_VARARGS | METH_KEYWORDS,
     "uniform_($self, low=0.0, /, to=1.0, *, generator=None)\n--\n\n"
     "Fills the tensor with uniform random numbers in [low, to)."},
    {"normal_", CTP_FUNCTION(normal), METH_VARARGS | METH_KEYWORDS,
     "normal_($self, /, mean=0.0, std=1.0, *, generator=None)\n--\n\n"
     "Fills the tensor with normal random numbers."},
};

static PyMethodDef functions[] = {
    {"assign", CTP_FUNCTION(assign), METH_VARARGS | METH_KEYWORDS,
     "assign($module, /, target, value)\n--\n\n"
     "Copies `value` into a parameter or buffer of the same shape and dtype, and returns it.\n\n"
     "Every view sees the change, but ops that read the target earlier keep the old value for "
     "their backward pass. The target's gradient sums over all of its reads, and none flows into "
     "`value`."},
    {0},
};

bool ctp_init_writes(PyObject *module) {
    for (int i = 0; i < CTI_COUNT(methods); i++)
        if (!ctp_add_method(ctp_tensor_type, &methods[i]))
            return false;
    return PyModule_AddFunctions(module, functions) == 0;
}
