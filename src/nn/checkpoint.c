/* A module's checkpoint. One for training also has the optimizer's state and the generator's, under
 * the names that a saved program gives them, and the kind of optimizer in its metadata. */
#include "base/pool.h"
#include "base/text.h"
#include "dispatch/write.h"
#include "io/file_json.h"
#include "io/table.h"
#include "nn/module.h"
#include "optim/optimizer.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"
#include <cotan/cotan.h>
#include <stdio.h>
#include <string.h>

static const char KIND_KEY[] = "cotan.optimizer", OPTIMIZER[] = "optimizer.",
                  RANDOM[] = "random_state";

/* The module's tensors, then CTI_MAX_STATE for each of the optimizer's, then the generator's. */
typedef struct contents {
    cti_pool pool;
    size_t count;
    const char **names; /* NULL for state that the kind does not have */
    ct_tensor **tensors;
    cti_table places; /* from a name to its place in `tensors` */
} contents;

static ct_tensor **place_of(const contents *c, const char *name) {
    return (ct_tensor **)cti_table_find(&c->places, name, strlen(name));
}

static ct_status set_name(contents *c, size_t place, const char *name) {
    size_t length = strlen(name);
    c->names[place] = cti_pool_copy(&c->pool, name, length + 1);
    void **slot = cti_table_slot(&c->pool, &c->places, name, length);
    if (!c->names[place] || !slot)
        return CT_ERROR_MEMORY;
    if (*slot)
        return cti_fail(CT_ERROR_VALUE, "the module has a tensor %s, as the optimizer does",
                        cti_quoted(name).text);
    *slot = (void *)&c->tensors[place];
    return CT_OK;
}

static ct_status name_state(contents *c, const ct_module *module, const ct_optimizer *optimizer) {
    cti_table names = {0}; /* by tensor */
    for (size_t i = 0; i < module->count; i++) {
        void **slot =
            cti_table_slot(&c->pool, &names, (void *)&module->tensors[i], sizeof(ct_tensor *));
        if (!slot)
            return CT_ERROR_MEMORY;
        *slot = (void *)module->names[i];
    }
    for (size_t i = 0; i < optimizer->slot_count; i++) {
        const char *param =
            cti_table_find(&names, (void *)&optimizer->slots[i].param, sizeof(ct_tensor *));
        if (!param)
            return cti_fail(CT_ERROR_VALUE, "the optimizer's parameter %zu is not the module's", i);
        for (int state = 0; cti_state_name(optimizer->kind, state); state++) {
            cti_buffer name = {0};
            cti_buffer_printf(&name, "%s%s.%s", OPTIMIZER, param,
                              cti_state_name(optimizer->kind, state));
            size_t place = module->count + i * CTI_MAX_STATE + (size_t)state;
            ct_status status = name.failed ? CT_ERROR_MEMORY : set_name(c, place, name.text);
            cti_buffer_free(&name);
            CTI_TRY(status);
        }
    }
    return CT_OK;
}

/* As in a program, the name gets a number if the module has taken it. */
static ct_status name_generator(contents *c) {
    char name[sizeof RANDOM + 16];
    memcpy(name, RANDOM, sizeof RANDOM);
    for (int number = 1; place_of(c, name); number++)
        (void)snprintf(name, sizeof name, "%s%d", RANDOM, number);
    return set_name(c, c->count - 1, name);
}

/* The tensors start as NULL. */
static ct_status list_names(contents *c, const ct_module *module, const ct_optimizer *optimizer) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "a graph cannot use files; do that outside the function");
    c->count = module->count + (optimizer ? optimizer->slot_count * CTI_MAX_STATE + 1 : 0);
    c->names = (const char **)cti_pool_alloc(&c->pool, c->count * sizeof(char *));
    c->tensors = (ct_tensor **)cti_pool_alloc(&c->pool, c->count * sizeof(ct_tensor *));
    if (!c->names || !c->tensors)
        return CT_ERROR_MEMORY;
    for (size_t i = 0; i < module->count; i++)
        CTI_TRY(set_name(c, i, module->names[i]));
    if (!optimizer)
        return CT_OK;
    CTI_TRY(name_state(c, module, optimizer));
    return name_generator(c);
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
        for (size_t i = module->count; i < c->count - 1; i++)
            c->tensors[i] = *state_at(optimizer, i - module->count);
        uint64_t random[2];
        ct_generator_get_state(NULL, &random[0], &random[1]);
        c->tensors[c->count - 1] = ct_tensor_from(random, CT_INT64, 1, &(int64_t){2});
        if (!c->tensors[c->count - 1])
            return cti_failed();
    }
    int present = 0;
    for (size_t i = 0; i < c->count; i++) {
        c->names[present] = c->names[i];
        c->tensors[present] = c->tensors[i];
        present += c->tensors[i] != NULL;
    }
    const char *key = KIND_KEY, *kind = optimizer ? cti_optimizer_kinds[optimizer->kind].name : "";
    ct_save_options options = {sizeof options, &key, &kind, optimizer != NULL};
    return cti_save_file(path, c->names, c->tensors, present, &options);
}

ct_status ct_module_save(ct_module *module, ct_optimizer *optimizer, const char *path) {
    CTI_TRY(cti_require_built("module_save", module));
    contents c = {0};
    ct_scope_begin();
    ct_status status = save(&c, module, optimizer, path);
    ct_scope_end();
    cti_pool_free(&c.pool);
    return status == CT_OK ? CT_OK : cti_locate_failure("module_save", path);
}

/* ---- Loading. All is read and checked before the first write. ---- */

/* Loading it checks its version and its checksums, and gives tied weights all of their names. */
static ct_status read_program(contents *c, const ct_module *module, const ct_file *file,
                              const ct_optimizer *optimizer) {
    if (optimizer)
        return cti_fail(CT_ERROR_VALUE, "the file is a program, which gives only its weights; pass "
                                        "no optimizer, or go on with ct_program_load");
    ct_program *program = cti_program_in(file, CTI_CPU);
    if (!program)
        return cti_failed();
    ct_status status = CT_OK;
    for (int i = 0; status == CT_OK && i < ct_program_count(program, CT_PROGRAM_STATE); i++) {
        const char *name = ct_program_entry_at(program, CT_PROGRAM_STATE, i)->name;
        ct_tensor **place = place_of(c, name);
        if (place) {
            *place = ct_program_get_state(program, name);
            status = *place ? CT_OK : cti_failed();
        }
    }
    ct_program_free(program);
    /* A program leaves out a count that it does not use, as a batch norm's is in inference. */
    for (size_t i = 0; i < module->count; i++)
        if (!c->tensors[i] && !cti_is_float(module->tensors[i]->layout.dtype))
            c->tensors[i] = module->tensors[i];
    return status;
}

static bool is_for_training(const char *name) {
    return strncmp(name, OPTIMIZER, strlen(OPTIMIZER)) == 0 ||
           strncmp(name, RANDOM, strlen(RANDOM)) == 0;
}

static ct_status read_checkpoint(contents *c, const ct_file *file, const ct_optimizer *optimizer) {
    const char *kind = cti_file_metadata(file, KIND_KEY);
    if (optimizer && !kind)
        return cti_fail(CT_ERROR_VALUE, "the file was saved without an optimizer");
    if (optimizer && strcmp(kind, cti_optimizer_kinds[optimizer->kind].name) != 0)
        return cti_fail(CT_ERROR_VALUE, "the file was saved with the optimizer %s, not %s",
                        cti_quoted(kind).text, cti_optimizer_kinds[optimizer->kind].name);
    for (int i = 0; i < ct_file_count(file); i++) {
        const char *name = ct_file_name(file, i);
        ct_tensor **place = place_of(c, name);
        bool is_state = kind && is_for_training(name);
        if (!place && is_state && !optimizer)
            continue;
        if (!place)
            return cti_fail(CT_ERROR_VALUE, "the file has %s, but the %s has no place for it",
                            cti_quoted(name).text, is_state ? "optimizer" : "module");
        *place = ct_file_read(file, name);
        if (!*place)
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
    ct_tensor *generator = c->tensors[c->count - 1];
    if (!generator)
        return cti_fail(CT_ERROR_VALUE, "the file has no tensor %s",
                        cti_quoted(c->names[c->count - 1]).text);
    CTI_TRY(ct_tensor_read(generator, random, CT_INT64, 2));
    for (size_t i = 0; first + i < c->count - 1; i++) {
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
    bool is_program = cti_file_metadata(file, cti_program_keys[CTI_KEY_VERSION]) ||
                      cti_file_metadata(file, cti_program_keys[CTI_KEY_TEXT]);
    CTI_TRY(is_program ? read_program(c, module, file, optimizer)
                       : read_checkpoint(c, file, optimizer));
    CTI_TRY(fit_tensors(c, module));
    if (optimizer)
        CTI_TRY(fit_state(c, module->count, optimizer, random));

    for (size_t i = 0; i < module->count; i++)
        CTI_TRY(ct_copy_(module->tensors[i], c->tensors[i]));
    module->closed_by = "the module was loaded";
    if (!optimizer)
        return CT_OK;
    for (size_t i = module->count; i < c->count - 1; i++) {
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
    ct_file *file = cti_open_file(path);
    if (!file)
        return cti_locate_failure("module_load", path);
    contents c = {0};
    bool was_enabled = ct_set_grad_enabled(false);
    ct_scope_begin();
    ct_status status = load(&c, module, optimizer, file);
    ct_scope_end();
    ct_set_grad_enabled(was_enabled);
    cti_pool_free(&c.pool);
    ct_file_close(file);
    return status == CT_OK ? CT_OK : cti_locate_failure("module_load", path);
}
