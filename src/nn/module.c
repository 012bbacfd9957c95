/* Finding and making a module's children and tensors. */
#include "nn/module.h"

#include "base/memory.h"
#include "dispatch/trace/hooks.h"
#include "io/header_json.h"
#include "io/table.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"
#include <cotan/autograd.h>
#include <cotan/create.h>
#include <stdio.h>
#include <string.h>

enum { MOST_DEPTH = 256 };

ct_status cti_check_module(const char *function, const ct_module *module) {
    if (!module && ct_error_status() == CT_OK)
        cti_report(CT_ERROR_VALUE, "%s: the module is NULL", function);
    return module ? CT_OK : cti_failed();
}

ct_status cti_require_built(const char *function, const ct_module *module) {
    CTI_TRY(cti_check_module(function, module));
    if (module->count > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_STATE,
                    "%s: the module has no tensors yet; call the network once, which makes them",
                    function);
}

static ct_status check_name(const char *function, const ct_module *module, const char *name) {
    CTI_TRY(cti_check_module(function, module));
    if (!name)
        return cti_fail(CT_ERROR_VALUE, "%s: the name is NULL", function);
    if (!*name || *name == '.' || name[strlen(name) - 1] == '.' || strstr(name, ".."))
        return cti_fail(CT_ERROR_VALUE, "%s: the name %s has an empty part", function,
                        cti_quoted(name).text);
    return CT_OK;
}

static ct_status refuse_in_trace(const char *name) {
    return cti_fail(CT_ERROR_COMPILE, "a graph cannot make %s; call the network once before it",
                    cti_quoted(name).text);
}

/* ---- The tree ---- */

static bool is_training(const ct_module *module) {
    return module->mode->layout.rank == 1;
}

static void set_mode(ct_module *module, bool training) {
    cti_layout layout = {.dtype = CT_FLOAT32, .rank = training ? 1 : 2, .strides = {1, 1}};
    cti_tensor_rebind(module->mode, module->mode->storage, &layout);
    for (ct_module *child = module->first_child; child; child = child->next_sibling)
        set_mode(child, training);
}

static ct_module *new_module(ct_module *parent, const char *name, size_t length) {
    int depth = 0;
    for (const ct_module *above = parent; above; above = above->parent)
        depth++;
    if (depth > MOST_DEPTH)
        return cti_fail_null(CT_ERROR_VALUE, "modules nest at most %d deep", MOST_DEPTH);
    ct_module *module = cti_alloc(sizeof *module + length);
    if (!module)
        return NULL;
    *module = (ct_module){.parent = parent, .name_length = length};
    memcpy(module->name, name, length);
    int outer = cti_enter_device(CTI_CPU);
    module->mode = cti_tensor_empty(CT_FLOAT32, 1, &(int64_t){0});
    cti_enter_device(outer);
    if (!module->mode) {
        cti_free(module, sizeof *module + length);
        return NULL;
    }
    if (parent) {
        set_mode(module, is_training(parent));
        module->next_sibling = parent->first_child;
        parent->first_child = module;
    }
    return module;
}

ct_module *ct_module_new(void) {
    if (cti_tracing())
        return cti_fail_null(CT_ERROR_COMPILE, "module_new: a graph cannot make a module");
    ct_module *module = new_module(NULL, "", 0);
    if (!module)
        cti_name_error("module_new");
    return module;
}

static void free_tree(ct_module *module) {
    while (module->first_child) {
        ct_module *child = module->first_child;
        module->first_child = child->next_sibling;
        free_tree(child);
    }
    cti_unref(module->mode);
    cti_free((void *)module->names, module->name_capacity * sizeof(char *));
    cti_free((void *)module->tensors, module->tensor_capacity * sizeof(ct_tensor *));
    cti_free((void *)module->parameters, module->parameter_capacity * sizeof(ct_tensor *));
    cti_free(module, sizeof *module + module->name_length);
}

void ct_module_free(ct_module *module) {
    if (!module || module->parent)
        return;
    for (size_t i = 0; i < module->count; i++) {
        cti_unref(module->tensors[i]);
        cti_free((void *)module->names[i], strlen(module->names[i]) + 1);
    }
    free_tree(module);
}

/* Follows the parts of `name` up to `end`, and makes those that are missing. */
static ct_module *descend(ct_module *module, const char *name, const char *end) {
    for (const char *part = name; module && part < end;) {
        size_t length = strcspn(part, ".");
        ct_module *child = module->first_child;
        while (child && (child->name_length != length || memcmp(child->name, part, length) != 0))
            child = child->next_sibling;
        if (!child && cti_tracing()) {
            refuse_in_trace(name);
            return NULL;
        }
        if (!child && cti_check_utf8(name) != CT_OK)
            return NULL;
        module = child ? child : new_module(module, part, length);
        part += length + (part[length] == '.');
    }
    return module;
}

ct_module *ct_module_child(ct_module *module, const char *name) {
    if (check_name("module_child", module, name) != CT_OK)
        return NULL;
    ct_module *child = descend(module, name, name + strlen(name));
    if (!child)
        cti_name_error("module_child");
    return child;
}

ct_module *ct_module_child_at(ct_module *module, const char *name, int index) {
    char number[16];
    (void)snprintf(number, sizeof number, "%d", index);
    return ct_module_child(ct_module_child(module, name), number);
}

ct_status ct_module_set_training(ct_module *module, bool training) {
    CTI_TRY(cti_check_module("module_set_training", module));
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "module_set_training: a graph cannot change the mode; "
                                          "change it between its calls");
    set_mode(module, training);
    return CT_OK;
}

bool ct_module_is_training(ct_module *module) {
    if (cti_check_module("module_is_training", module) != CT_OK)
        return false;
    if (cti_tracing())
        cti_trace_outcome(cti_capture(module->mode));
    return is_training(module);
}

/* ---- Tensors ---- */

/* Where in `names` this one is, or `count`. */
static size_t place_of(const ct_module *module, const char *name) {
    size_t i = 0;
    while (i < module->count && strcmp(module->names[i], name) != 0)
        i++;
    return i;
}

static ct_status make_room(ct_module *owner) {
    for (ct_module *m = owner; m; m = m->parent) {
        CTI_TRY(cti_reserve((void *)&m->names, &m->name_capacity, m->count + 1, sizeof(char *)));
        CTI_TRY(cti_reserve((void *)&m->tensors, &m->tensor_capacity, m->count + 1,
                            sizeof(ct_tensor *)));
        CTI_TRY(cti_reserve((void *)&m->parameters, &m->parameter_capacity, m->parameter_count + 1,
                            sizeof(ct_tensor *)));
    }
    return CT_OK;
}

/* Lists the tensor in its owner and all above that, or on failure in none. */
static ct_status add_tensor(ct_module *owner, const char *name, ct_tensor *tensor,
                            bool is_parameter) {
    CTI_TRY(make_room(owner));
    size_t own_bytes = strlen(name) + 1, bytes = own_bytes;
    for (const ct_module *m = owner; m->parent; m = m->parent)
        bytes += m->name_length + 1;
    char *start = cti_alloc(bytes);
    if (!start)
        return CT_ERROR_MEMORY;
    start = memcpy(start + bytes - own_bytes, name, own_bytes);
    for (ct_module *m = owner; m; m = m->parent) {
        m->names[m->count] = start;
        m->tensors[m->count++] = tensor;
        if (is_parameter)
            m->parameters[m->parameter_count++] = tensor;
        if (m->parent) {
            *--start = '.';
            start = memcpy(start - m->name_length, m->name, m->name_length);
        }
    }
    cti_ref(tensor);
    return CT_OK;
}

typedef struct request {
    bool is_parameter;
    ct_dtype dtype;
    int rank;
    const int64_t *shape;
    ct_init init;
    double scale;
} request;

static ct_tensor *make_tensor(ct_module *owner, const char *name, const request *wanted) {
    if (cti_tracing()) {
        refuse_in_trace(name);
        return NULL;
    }
    /* A name that no file can hold is refused now, and not after the training. */
    if (cti_check_utf8(name) != CT_OK)
        return NULL;
    if (strcmp(name, CTI_METADATA_NAME) == 0)
        return cti_fail_null(CT_ERROR_VALUE, "files reserve the name " CTI_METADATA_NAME);
    for (const ct_module *m = owner; m; m = m->parent)
        if (m->closed_by)
            return cti_fail_null(CT_ERROR_STATE, "%s is new, but %s without it",
                                 cti_quoted(name).text, m->closed_by);
    ct_tensor *tensor = ct_empty(wanted->dtype, wanted->rank, wanted->shape);
    if (tensor && cti_initialize(tensor, wanted->init, wanted->scale) == CT_OK &&
        ct_set_requires_grad(tensor, wanted->is_parameter) == CT_OK &&
        add_tensor(owner, name, tensor, wanted->is_parameter) == CT_OK)
        return tensor;
    ct_release(tensor);
    return NULL;
}

static bool has_shape(const ct_tensor *tensor, int rank, const int64_t *shape) {
    return tensor->layout.rank == rank &&
           (rank == 0 || memcmp(tensor->layout.shape, shape, (size_t)rank * sizeof *shape) == 0);
}

static bool has_parameter(const ct_module *owner, const ct_tensor *tensor) {
    for (size_t i = 0; i < owner->parameter_count; i++)
        if (owner->parameters[i] == tensor)
            return true;
    return false;
}

static ct_tensor *find_or_make(ct_module *module, const char *name, const request *wanted) {
    if (wanted->rank < 0 || wanted->rank > CT_MAX_RANK || (wanted->rank > 0 && !wanted->shape))
        return cti_fail_null(CT_ERROR_SHAPE, "the rank is not 0 to %d, or the shape is NULL",
                             CT_MAX_RANK);
    const char *dot = strrchr(name, '.'), *own_name = dot ? dot + 1 : name;
    ct_module *owner = descend(module, name, own_name);
    if (!owner)
        return NULL;
    size_t place = place_of(owner, own_name);
    if (place >= owner->count)
        return make_tensor(owner, own_name, wanted);
    ct_tensor *tensor = owner->tensors[place];
    if (!has_shape(tensor, wanted->rank, wanted->shape))
        return cti_fail_null(CT_ERROR_SHAPE, "%s was made as %s, but is now needed as %s",
                             cti_quoted(name).text, CTI_SHAPE(tensor),
                             cti_shape_text(wanted->rank, wanted->shape).text);
    if (has_parameter(owner, tensor) != wanted->is_parameter)
        return cti_fail_null(CT_ERROR_VALUE, "%s was made as a %s", cti_quoted(name).text,
                             wanted->is_parameter ? "buffer" : "parameter");
    if (!wanted->is_parameter && tensor->layout.dtype != wanted->dtype)
        return cti_fail_null(CT_ERROR_DTYPE, "%s was made as %s", cti_quoted(name).text,
                             CTI_DTYPE(tensor));
    return ct_retain(tensor);
}

static ct_tensor *provide(const char *function, ct_module *module, const char *name,
                          const request *wanted) {
    if (check_name(function, module, name) != CT_OK)
        return NULL;
    ct_tensor *tensor = find_or_make(module, name, wanted);
    if (!tensor)
        cti_name_error(function);
    return tensor;
}

ct_tensor *ct_module_parameter(ct_module *module, const char *name, int rank, const int64_t *shape,
                               ct_init init, double scale) {
    request wanted = {true, ct_get_default_dtype(), rank, shape, init, scale};
    return provide("module_parameter", module, name, &wanted);
}

ct_tensor *ct_module_buffer(ct_module *module, const char *name, ct_dtype dtype, int rank,
                            const int64_t *shape, double value) {
    request wanted = {false, dtype, rank, shape, CT_INIT_CONSTANT, value};
    return provide("module_buffer", module, name, &wanted);
}

ct_tensor *ct_module_get(ct_module *module, const char *name) {
    if (check_name("module_get", module, name) != CT_OK)
        return NULL;
    size_t place = place_of(module, name);
    if (place == module->count)
        return cti_fail_null(CT_ERROR_VALUE, "module_get: the module has no tensor %s",
                             cti_quoted(name).text);
    return ct_retain(module->tensors[place]);
}

const char *ct_module_tensor_name(const ct_module *module, int index) {
    bool exists = cti_check_module("module_tensor_name", module) == CT_OK && index >= 0 &&
                  (size_t)index < module->count;
    return exists ? module->names[index] : NULL;
}

ct_tensor *const *ct_module_parameters(const ct_module *module) {
    return cti_check_module("module_parameters", module) == CT_OK ? module->parameters : NULL;
}

int ct_module_parameter_count(const ct_module *module) {
    bool exists = cti_check_module("module_parameter_count", module) == CT_OK;
    return exists ? (int)module->parameter_count : -1;
}

ct_optimizer *ct_module_optimizer(ct_module *module, ct_optimizer_kind kind,
                                  const ct_optimizer_options *options) {
    if (cti_require_built("module_optimizer", module) != CT_OK)
        return NULL;
    ct_optimizer *optimizer =
        ct_optimizer_new(kind, module->parameters, (int)module->parameter_count, options);
    if (optimizer)
        module->closed_by = "the optimizer was made";
    return optimizer;
}
