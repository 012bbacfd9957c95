/* The one argument parser, which an op's signature drives. */
#include "ops.h"

#include "ops/registry.h"
#include <string.h>

/* ---- Converting one argument. Failure without an exception means a wrong type. ---- */

static bool is_list_or_tuple(PyObject *object) {
    return PyTuple_Check(object) || PyList_Check(object);
}

static int64_t *reserve_ints(ctp_call *call, int place, Py_ssize_t count) {
    int64_t *ints = call->ints[place];
    if (count > CT_MAX_RANK) {
        ints = count <= INT_MAX ? PyMem_Malloc((size_t)count * sizeof *ints) : NULL;
        if (!ints) {
            PyErr_NoMemory();
            return NULL;
        }
        call->owning |= 1U << place;
    }
    call->args[place] = CTI_INTS(ints, (int)count);
    return ints;
}

static bool convert_item(const ctp_op *op, int place, PyObject *item, int64_t *value) {
    return ctp_to_int(item, value) ||
           ctp_wrong_type(item, "an int", "%s(): each item of %R", op->op->name, op->names[place]);
}

static bool convert_ints(ctp_call *call, const ctp_op *op, int place, PyObject *object) {
    if (!is_list_or_tuple(object)) {
        if (ctp_to_int(object, reserve_ints(call, place, 1)))
            return true;
        if (PyErr_Occurred() || PyUnicode_Check(object) || !PySequence_Check(object))
            return false;
    }
    PyObject *tuple = PyTuple_Check(object) ? Py_NewRef(object) : PySequence_Tuple(object);
    Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
    int64_t *ints = tuple ? reserve_ints(call, place, count) : NULL;
    bool ok = ints != NULL;
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = convert_item(op, place, PyTuple_GetItem(tuple, i), &ints[i]);
    Py_XDECREF(tuple);
    return ok;
}

static bool convert_tensors(ctp_call *call, const ctp_op *op, int place, PyObject *object) {
    ctp_tensor_list list;
    if (!is_list_or_tuple(object) || !ctp_tensor_list_read(&list, object, false, op->op->name))
        return false;
    call->args[place] = CTI_TENSORS(list.items, list.count);
    call->owning |= 1U << place;
    return true;
}

static bool convert_choice(const ctp_op *op, int place, PyObject *object, int64_t *position) {
    Py_ssize_t length = 0;
    const char *text = PyUnicode_Check(object) ? PyUnicode_AsUTF8AndSize(object, &length) : NULL;
    if (!text)
        return false;
    cti_word choices = op->signature.params[place].choices;
    *position = 0;
    for (const char *choice = choices.text; choice < choices.text + choices.length; ++*position) {
        size_t choice_length = strcspn(choice, "|}");
        if (choice_length == (size_t)length && memcmp(choice, text, choice_length) == 0)
            return true;
        choice += choice_length + 1;
    }
    PyObject *allowed = PyUnicode_FromStringAndSize(choices.text, choices.length);
    if (allowed)
        ctp_fail(CT_ERROR_VALUE, "%s: %R must be one of %U, not %R", op->op->name, op->names[place],
                 allowed, object);
    Py_XDECREF(allowed);
    return false;
}

static bool convert_by_type(ctp_call *call, const ctp_op *op, int place, PyObject *object) {
    cti_arg *arg = &call->args[place];
    switch (op->signature.params[place].type) {
    case CTI_PARAM_TENSOR:
        *arg = CTI_TENSOR(ctp_is_tensor(object) ? ctp_unwrap(object) : NULL);
        return arg->tensor != NULL;
    case CTI_PARAM_OPERAND:
        *arg = CTI_TENSOR(ctp_to_operand(object));
        call->owning |= 1U << place;
        return arg->tensor != NULL;
    case CTI_PARAM_GENERATOR: {
        ct_generator *generator = NULL;
        bool ok = ctp_generator_converter(object, (void *)&generator);
        *arg = CTI_TENSOR(cti_generator_state(generator));
        return ok;
    }
    case CTI_PARAM_TENSORS: return convert_tensors(call, op, place, object);
    case CTI_PARAM_INTS:
    case CTI_PARAM_SIZES: return convert_ints(call, op, place, object);
    case CTI_PARAM_INT: *arg = CTI_INT(0); return ctp_to_int(object, &arg->integer);
    case CTI_PARAM_FLOAT: *arg = CTI_FLOAT(0); return ctp_to_float(object, &arg->real);
    case CTI_PARAM_CHOICE:
        *arg = CTI_INT(0);
        return convert_choice(op, place, object, &arg->integer);
    case CTI_PARAM_BOOL: {
        bool value = false;
        bool ok = ctp_to_bool(object, &value);
        *arg = CTI_INT(value);
        return ok;
    }
    case CTI_PARAM_DTYPE: {
        ct_dtype dtype = CT_BOOL;
        bool ok = ctp_to_dtype(object, &dtype);
        *arg = CTI_INT(dtype);
        return ok;
    }
    }
    return false;
}

static bool refuse_argument(const ctp_op *op, int place, PyObject *object) {
    static const char *const expected[] = {
        [CTI_PARAM_TENSOR] = "a Tensor",
        [CTI_PARAM_OPERAND] = "a Tensor or a number",
        [CTI_PARAM_TENSORS] = "a list or tuple of Tensors",
        [CTI_PARAM_INT] = "an int",
        [CTI_PARAM_INTS] = "an int or a sequence of ints",
        [CTI_PARAM_SIZES] = "ints or a sequence of ints",
        [CTI_PARAM_FLOAT] = "a number",
        [CTI_PARAM_BOOL] = "a bool",
        [CTI_PARAM_CHOICE] = "a string",
        [CTI_PARAM_GENERATOR] = "a Generator",
    };
    cti_param_type type = op->signature.params[place].type;
    if (type != CTI_PARAM_DTYPE)
        return ctp_wrong_type(object, expected[type], "%s(): %R", op->op->name, op->names[place]);
    return !PyErr_Occurred() &&
           ctp_fail(CT_ERROR_DTYPE, "%s: %R is not a dtype of Cotan's", op->op->name, object);
}

static bool convert(ctp_call *call, const ctp_op *op, int place, PyObject *object) {
    if (object == Py_None && op->signature.params[place].optional) {
        call->args[place] = CTI_ABSENT;
        return true;
    }
    return convert_by_type(call, op, place, object) || refuse_argument(op, place, object);
}

/* ---- Matching arguments to parameters ---- */

static void give(ctp_call *call, int place, PyObject *object) {
    call->given[place] = object;
    call->given_places |= 1U << place;
}

static const ctp_keyword *find_keyword(const ctp_op *op, PyObject *name) {
    for (int i = 0; i < op->keyword_count; i++)
        if (op->keywords[i].name == name)
            return &op->keywords[i];
    for (int i = 0; i < op->keyword_count; i++)
        if (PyUnicode_Compare(op->keywords[i].name, name) == 0)
            return &op->keywords[i];
    return NULL;
}

static bool match_keywords(ctp_call *call, const ctp_op *op, PyObject *const *values,
                           PyObject *keywords) {
    for (Py_ssize_t i = 0, count = PyTuple_Size(keywords); i < count; i++) {
        PyObject *name = PyTuple_GetItem(keywords, i);
        const ctp_keyword *keyword = find_keyword(op, name);
        if (!keyword) {
            PyErr_Format(PyExc_TypeError, "%s%s() got an unexpected keyword argument %R",
                         op->op->name, call->suffix, name);
            return false;
        }
        if (call->given_places >> keyword->place & 1) {
            PyErr_Format(PyExc_TypeError, "%s%s() got multiple values for argument %R",
                         op->op->name, call->suffix, op->names[keyword->place]);
            return false;
        }
        give(call, keyword->place, values[i]);
    }
    return true;
}

/* `first` is the place of args[0]. An `int...` parameter takes all that are left over. */
static bool gather_sizes(ctp_call *call, const ctp_op *op, int first, PyObject *const *args,
                         Py_ssize_t count) {
    if (op->positional_count <= first ||
        op->signature.params[op->positional_count - 1].type != CTI_PARAM_SIZES) {
        PyErr_Format(PyExc_TypeError, "%s%s() takes at most %d positional arguments, but got %zd",
                     op->op->name, call->suffix, op->positional_count - first, count);
        return false;
    }
    int place = op->positional_count - 1;
    Py_ssize_t skipped = place - first;
    int64_t *ints = reserve_ints(call, place, count - skipped);
    bool ok = ints != NULL;
    for (Py_ssize_t i = skipped; ok && i < count; i++)
        ok = convert_item(op, place, args[i], &ints[i - skipped]);
    return ok;
}

/* PyTorch's older x.add_(alpha, other) and x.addcmul_(value, a, b), which optimizers still use. */
static bool puts_factor_first(const ctp_op *op, int first, PyObject *const *args,
                              Py_ssize_t count) {
    int factor = op->positional_count;
    if (count + first != factor + 1 || factor < 2 || factor == op->signature.count ||
        ctp_is_tensor(args[1 - first]))
        return false;
    for (Py_ssize_t i = 2 - first; i < count; i++)
        if (!ctp_is_tensor(args[i]))
            return false;
    return PyUnicode_CompareWithASCIIString(op->names[factor], "alpha") == 0 ||
           PyUnicode_CompareWithASCIIString(op->names[factor], "value") == 0;
}

static bool read_arguments(ctp_call *call, const ctp_op *op, PyObject *self, PyObject *const *args,
                           Py_ssize_t count, PyObject *keywords) {
    int first = self != NULL;
    if (self)
        give(call, 0, self);
    for (int place = first; place < op->positional_count && place - first < count; place++)
        give(call, place, args[place - first]);
    int gathered = -1;
    if (puts_factor_first(op, first, args, count)) {
        give(call, op->positional_count, args[1 - first]);
        for (int place = 1; place < op->positional_count; place++)
            give(call, place, args[place + 1 - first]);
    } else if (count + first > op->positional_count) {
        if (!gather_sizes(call, op, first, args, count))
            return false;
        gathered = op->positional_count - 1;
    }
    if (keywords && !match_keywords(call, op, args + count, keywords))
        return false;
    unsigned missing = op->required & ~call->given_places;
    if (missing) {
        PyErr_Format(PyExc_TypeError, "%s%s() is missing its argument %R", op->op->name,
                     call->suffix, op->names[__builtin_ctz(missing)]);
        return false;
    }
    for (int place = 0; place < op->signature.count; place++) {
        if (!(call->given_places >> place & 1))
            call->args[place] = op->defaults[place];
        else if (place != gathered && !convert(call, op, place, call->given[place]))
            return false;
    }
    return true;
}

bool ctp_call_begin(ctp_call *call, const ctp_op *op, PyObject *self, PyObject *const *args,
                    Py_ssize_t count, PyObject *keywords) {
    call->given_places = call->owning = 0;
    if (read_arguments(call, op, self, args, count, keywords))
        return true;
    ctp_call_end(call);
    return false;
}

void ctp_call_release(ctp_call *call) {
    for (unsigned owning = call->owning; owning; owning &= owning - 1) {
        cti_arg *arg = &call->args[__builtin_ctz(owning)];
        if (arg->kind == CTI_ARG_TENSOR)
            cti_unref(arg->tensor);
        else if (arg->kind == CTI_ARG_TENSORS)
            ctp_tensor_list_free(&(ctp_tensor_list){(ct_tensor **)arg->tensors, arg->count});
        else
            PyMem_Free((void *)arg->ints);
    }
}

/* ---- Preparing an op ---- */

static PyObject *read_literal(cti_word word) {
    switch (word.text[0]) {
    case 'N': return Py_NewRef(Py_None);
    case 'T': return Py_NewRef(Py_True);
    case 'F': return Py_NewRef(Py_False);
    case '(': return PyTuple_New(0);
    case '\'': return PyUnicode_FromStringAndSize(word.text + 1, word.length - 2);
    default: break;
    }
    PyObject *text = PyUnicode_FromStringAndSize(word.text, word.length);
    bool whole = (int)strspn(word.text, "-0123456789") == word.length;
    PyObject *number = text ? (whole ? PyNumber_Long : PyFloat_FromString)(text) : NULL;
    Py_XDECREF(text);
    return number;
}

static bool prepare_default(ctp_op *op, int place) {
    ctp_call call;
    call.owning = 0;
    PyObject *literal = read_literal(op->signature.params[place].default_text);
    bool ok = literal && convert(&call, op, place, literal);
    Py_XDECREF(literal);
    if (!ok)
        return false;
    cti_arg *arg = &op->defaults[place];
    *arg = call.args[place];
    if (arg->kind == CTI_ARG_INTS) {
        op->default_ints[place] = arg->count ? arg->ints[0] : 0;
        arg->ints = &op->default_ints[place];
    }
    return true;
}

static int place_of(const ctp_op *op, const char *name) {
    for (int place = 0; place < CTP_PLACES; place++)
        if (op->names[place] && PyUnicode_CompareWithASCIIString(op->names[place], name) == 0)
            return place;
    return -1;
}

/* It takes over `name`, which may be NULL after a failure. */
static bool add_keyword(ctp_op *op, int place, PyObject *name) {
    if (!name)
        return false;
    PyUnicode_InternInPlace(&name);
    if (!op->names[place])
        op->names[place] = name;
    op->keywords[op->keyword_count++] = (ctp_keyword){name, place};
    return true;
}

static bool takes_keyword(const cti_op *op, int place) {
    if (place == CTP_OUT)
        return !op->decompose_list && cti_output_count(op) > 0;
    if (place == CTP_MEMORY_FORMAT &&
        (!strcmp(op->name, "clone") || !strcmp(op->name, "contiguous")))
        return true;
    return op->flags & CTI_FACTORY;
}

bool ctp_prepare_op(ctp_op *op) {
    static const char *const own_keywords[CTP_PLACES] = {
        [CTP_OUT] = "out",       [CTP_REQUIRES_GRAD] = "requires_grad",
        [CTP_DEVICE] = "device", [CTP_PIN_MEMORY] = "pin_memory",
        [CTP_LAYOUT] = "layout", [CTP_MEMORY_FORMAT] = "memory_format",
    };
    static const char *const spellings[CTP_SPELLINGS][2] = {
        {"axis", "dim"}, {"keepdims", "keepdim"}, {"epsilon", "eps"}, {"x", "input"}};
    bool ok = ctp_check(cti_parse_signature(op->op, &op->signature));
    for (int place = 0; ok && place < op->signature.count; place++) {
        const cti_param *param = &op->signature.params[place];
        op->positional_count += !param->keyword_only;
        op->required |= (unsigned)!param->default_text.length << place;
        ok = add_keyword(op, place,
                         PyUnicode_FromStringAndSize(param->name.text, param->name.length)) &&
             (!param->default_text.length || prepare_default(op, place));
    }
    for (int place = CTP_OUT; ok && place < CTP_PLACES; place++)
        if (takes_keyword(op->op, place))
            ok = add_keyword(op, place, PyUnicode_FromString(own_keywords[place]));
    for (int i = 0; ok && i < CTP_SPELLINGS; i++) {
        int place = place_of(op, spellings[i][1]);
        if (place >= 0 && place_of(op, spellings[i][0]) < 0)
            ok = add_keyword(op, place, PyUnicode_FromString(spellings[i][0]));
    }
    return ok;
}
