/* A module's checkpoint. Beside its tensors, one for training has "optimizer/PARAMETER/STATE" for
 * each state that exists, "optimizer/kind", and "random/state". */
#include "base/memory.h"
#include "base/text.h"
#include "dispatch/write.h"
#include "io/file_json.h"
#include "io/table.h"
#include "nn/module.h"
#include "optim/optimizer.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"
#include <cotan/cotan.h>
#include <string.h>

static const char KIND[] = "optimizer/kind", RANDOM[] = "random/state";

/* The module's tensors, then CTI_MAX_STATE for each of the optimizer's, then KIND and RANDOM. */
typedef struct contents {
    size_t count;
    const char **names; /* NULL for state that the kind does not have */
    ct_tensor **tensors;
    cti_buffer text; /* holds the names of state */
} contents;

static void free_contents(contents *c) {
    cti_free((void *)c->names, c->count * sizeof(char *));
    cti_free((void *)c->tensors, c->count * sizeof(ct_tensor *));
    cti_buffer_free(&c->text);
}

static ct_status name_state(contents *c, const ct_module *module, const ct_optimizer *optimizer) {
    int per_parameter = cti_optimizer_kinds[optimizer->kind].state_count;
    size_t place = 0;
    for (size_t i = 0; i < optimizer->slot_count; i++) {
        size_t tried = 0; /* the two lists are mostly in one order, so the search goes round */
        for (; tried < module->count && module->tensors[place] != optimizer->slots[i].param;
             tried++)
            place = (place + 1) % module->count;
        if (tried == module->count)
            return cti_fail(CT_ERROR_VALUE, "the optimizer's parameter %zu is not the module's", i);
        for (int state = 0; state < per_parameter; state++)
            cti_buffer_printf(&c->text, "optimizer/%s/%s%c", module->names[place],
                              cti_state_name(optimizer->kind, state), '\0');
    }
    if (c->text.failed)
        return CT_ERROR_MEMORY;
    const char *name = c->text.text;
    for (size_t i = 0; i < optimizer->slot_count; i++)
        for (int state = 0; state < per_parameter; state++, name += strlen(name) + 1)
            c->names[module->count + i * CTI_MAX_STATE + (size_t)state] = name;
    c->names[c->count - 2] = KIND;
    c->names[c->count - 1] = RANDOM;
    return CT_OK;
}

/* The tensors start as NULL. */
static ct_status list_names(contents *c, const ct_module *module, const ct_optimizer *optimizer) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "a graph cannot use files; do that outside the function");
    c->count = module->count + (optimizer ? optimizer->slot_count * CTI_MAX_STATE + 2 : 0);
    c->names = (const char **)cti_alloc(c->count * sizeof(char *));
    c->tensors = (ct_tensor **)cti_alloc(c->count * sizeof(ct_tensor *));
    if (!c->names || !c->tensors)
        return CT_ERROR_MEMORY;
    for (size_t i = 0; i < c->count; i++) {
        c->names[i] = i < module->count ? module->names[i] : NULL;
        c->tensors[i] = NULL;
    }
    return optimizer ? name_state(c, module, optimizer) : CT_OK;
}

static ct_tensor **state_at(const ct_optimizer *optimizer, size_t place) {
    return &optimizer->slots[place / CTI_MAX_STATE].state[place % CTI_MAX_STATE];
}

/* ---- Saving ---- */

static ct_status save(contents *c, const ct_module *module, const ct_optimizer *optimizer,
                      const char *path) {
    CTI_TRY(list_names(c, module, optimizer));
    memcpy((void *)c->tensors, (void *)module->tensors, module->count * sizeof(ct_tensor *));
    if (optimizer) {
        for (size_t i = module->count; i < c->count - 2; i++)
            c->tensors[i] = *state_at(optimizer, i - module->count);
        uint64_t random[2];
        ct_generator_get_state(NULL, &random[0], &random[1]);
        c->tensors[c->count - 2] = ct_tensor_from(&(int64_t){optimizer->kind}, CT_INT64, 0, NULL);
        c->tensors[c->count - 1] = ct_tensor_from(random, CT_INT64, 1, &(int64_t){2});
        if (!c->tensors[c->count - 2] || !c->tensors[c->count - 1])
            return cti_failed();
    }
    int present = 0;
    for (size_t i = 0; i < c->count; i++) {
        c->names[present] = c->names[i];
        c->tensors[present] = c->tensors[i];
        present += c->tensors[i] != NULL;
    }
    return ct_save(path, c->names, c->tensors, present, NULL);
}

ct_status ct_module_save(ct_module *module, ct_optimizer *optimizer, const char *path) {
    CTI_TRY(cti_require_built("module_save", module));
    contents c = {0};
    ct_scope_begin();
    ct_status status = save(&c, module, optimizer, path);
    ct_scope_end();
    free_contents(&c);
    return status == CT_OK ? CT_OK : cti_name_error("module_save");
}

/* ---- Loading. All is read and checked before the first write. ---- */

static ct_status read_all(contents *c, const ct_file *file, bool has_optimizer) {
    bool is_program = cti_file_metadata(file, cti_program_keys[CTI_KEY_TEXT]) != NULL;
    if (is_program && has_optimizer)
        return cti_fail(CT_ERROR_VALUE, "the file is a program, which gives only its weights; pass "
                                        "no optimizer, or go on with ct_program_load");
    size_t place = 0;
    for (int i = 0; i < ct_file_count(file); i++) {
        const char *name = ct_file_name(file, i);
        if (!has_optimizer && strchr(name, '/'))
            continue;
        size_t tried = 0;
        for (; tried < c->count && !(c->names[place] && strcmp(c->names[place], name) == 0);
             tried++)
            place = (place + 1) % c->count;
        if (tried == c->count && is_program)
            continue;
        if (tried == c->count)
            return cti_fail(CT_ERROR_VALUE, "the file has %s, but the %s has no place for it",
                            cti_quoted(name).text, strchr(name, '/') ? "optimizer" : "module");
        c->tensors[place] = ct_file_read(file, name);
        if (!c->tensors[place])
            return cti_failed();
    }
    return CT_OK;
}

static ct_status fit_tensors(contents *c, const ct_module *module) {
    for (size_t i = 0; i < module->count; i++) {
        ct_tensor *value = c->tensors[i], *target = module->tensors[i];
        if (!value)
            return cti_fail(CT_ERROR_VALUE, "the file has no tensor %s",
                            cti_quoted(c->names[i]).text);
        if (!cti_same_shape(&value->layout, &target->layout))
            return cti_fail(CT_ERROR_SHAPE, "%s is %s in the file, but %s in the module",
                            cti_quoted(c->names[i]).text, CTI_SHAPE(value), CTI_SHAPE(target));
        CTI_TRY(cti_check_target(target, true));
        c->tensors[i] =
            ct_to_device(ct_to(value, ct_tensor_dtype(target)), ct_tensor_device(target));
        if (!c->tensors[i])
            return cti_failed();
    }
    return CT_OK;
}

static ct_status fit_state(contents *c, size_t first, const ct_optimizer *optimizer,
                           uint64_t *random) {
    ct_tensor *kind = c->tensors[c->count - 2], *generator = c->tensors[c->count - 1];
    if (!kind || !generator)
        return cti_fail(CT_ERROR_VALUE, "the file was saved without an optimizer");
    if (ct_item(kind) != optimizer->kind)
        return cti_fail(CT_ERROR_VALUE, "the file was saved with an optimizer that is not %s",
                        cti_optimizer_kinds[optimizer->kind].name);
    CTI_TRY(ct_tensor_read(generator, random, CT_INT64, 2));
    for (size_t i = 0; first + i < c->count - 2; i++) {
        ct_tensor **state = &c->tensors[first + i];
        if (!*state)
            continue;
        *state =
            cti_scoped(cti_copy_state(optimizer->kind, optimizer->slots[i / CTI_MAX_STATE].param,
                                      (int)(i % CTI_MAX_STATE), *state));
        if (!*state)
            return cti_add_error_context("%s", cti_quoted(c->names[first + i]).text);
    }
    return CT_OK;
}

static ct_status load(contents *c, ct_module *module, ct_optimizer *optimizer,
                      const ct_file *file) {
    uint64_t random[2];
    CTI_TRY(list_names(c, module, optimizer));
    CTI_TRY(read_all(c, file, optimizer != NULL));
    CTI_TRY(fit_tensors(c, module));
    if (optimizer)
        CTI_TRY(fit_state(c, module->count, optimizer, random));

    for (size_t i = 0; i < module->count; i++)
        CTI_TRY(ct_copy_(module->tensors[i], c->tensors[i]));
    module->closed_by = "the module was loaded";
    if (!optimizer)
        return CT_OK;
    for (size_t i = module->count; i < c->count - 2; i++) {
        ct_tensor **state = state_at(optimizer, i - module->count);
        cti_unref(*state);
        *state = c->tensors[i] ? cti_ref(c->tensors[i]) : NULL;
    }
    cti_retire_settings(optimizer);
    ct_generator_set_state(NULL, random[0], random[1]);
    return CT_OK;
}

ct_status ct_module_load(ct_module *module, ct_optimizer *optimizer, const char *path) {
    CTI_TRY(cti_require_built("module_load", module));
    ct_file *file = ct_file_open(path);
    if (!file)
        return cti_name_error("module_load");
    contents c = {0};
    bool was_enabled = ct_set_grad_enabled(false);
    ct_scope_begin();
    ct_status status = load(&c, module, optimizer, file);
    ct_scope_end();
    ct_set_grad_enabled(was_enabled);
    free_contents(&c);
    ct_file_close(file);
    if (status == CT_OK)
        return CT_OK;
    cti_add_error_context("%s", cti_quoted(path).text);
    return cti_name_error("module_load");
}
