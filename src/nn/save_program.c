/* Saves a function that was compiled in C, with the names of its module and optimizers. */
#include "base/options.h"
#include "io/file_json.h"
#include "io/header_json.h"
#include "ir/update.h"
#include "nn/module.h"
#include "optim/optimizer.h"
#include "tensor/scope.h"
#include <cotan/shape.h>
#include <stdio.h>

void ct_program_names_init(ct_program_names *names, size_t size) {
    ct_program_names defaults = {.size = sizeof defaults};
    cti_write_options(names, size, &defaults, sizeof defaults);
}

static bool has_null(const void *const *list, int count) {
    for (int i = 0; i < count; i++)
        if (!list || !list[i])
            return true;
    return count < 0;
}

#define HAS_NULL(list, count) has_null((const void *const *)(list), count)

static ct_status check_lists(const ct_program_names *names, ct_tensor *const *args, int arg_count,
                             int output_count) {
    if ((names->inputs && HAS_NULL(names->inputs, arg_count)) ||
        (names->outputs && HAS_NULL(names->outputs, output_count)) ||
        HAS_NULL(names->state_names, names->state_count) ||
        HAS_NULL(names->optimizers, names->optimizer_count) ||
        (names->state_count > 0 && !names->state) || (arg_count > 0 && !args))
        return cti_fail(CT_ERROR_VALUE, "compiled_save: a list is NULL, holds a NULL, or has a "
                                        "negative count");
    for (int i = 0; i < arg_count; i++)
        CTI_TRY(cti_check_tensor("compiled_save", args[i]));
    for (int i = 0; i < names->state_count; i++)
        CTI_TRY(cti_check_tensor("compiled_save", names->state[i]));
    return CT_OK;
}

/* The graph's text could hold any bytes, but Python could not load them. */
static ct_status check_names(const char *const *names, int count) {
    for (int i = 0; names && i < count; i++)
        if (cti_check_utf8(names[i]) != CT_OK)
            return cti_name_error("compiled_save");
    return CT_OK;
}

static ct_status name_tensors(cti_export *export, const ct_program_names *names) {
    const ct_module *module = names->module;
    for (size_t i = 0; module && i < module->count; i++)
        CTI_TRY(cti_name_state(export, module->names[i], module->tensors[i], false));
    for (int i = 0; i < names->state_count; i++)
        CTI_TRY(cti_name_state(export, names->state_names[i], names->state[i], false));
    return CT_OK;
}

/* Gives the name "START.MIDDLE.END". */
static ct_status name_part(cti_export *export, const char *const parts[3], ct_tensor *tensor,
                           bool is_rate) {
    cti_buffer name = {0};
    cti_buffer_printf(&name, "%s.%s.%s", parts[0], parts[1], parts[2]);
    ct_status status =
        tensor && !name.failed ? cti_name_state(export, name.text, tensor, is_rate) : cti_failed();
    cti_buffer_free(&name);
    return status;
}

static ct_status name_optimizer(cti_export *export, const ct_optimizer *optimizer, int position) {
    char start[32], number[32];
    (void)snprintf(start, sizeof start, position > 0 ? "optimizer%d" : "optimizer", position);
    for (size_t i = 0, group = 0; i < optimizer->slot_count; i++) {
        const cti_optimizer_slot *slot = &optimizer->slots[i];
        (void)snprintf(number, sizeof number, "%zu", i);
        const char *param = cti_state_name_of(export, slot->param);
        for (int index = 0; index < CTI_MAX_STATE; index++) {
            const char *parts[] = {start, param ? param : number,
                                   cti_state_name(optimizer->kind, index)};
            CTI_TRY(slot->state[index] ? name_part(export, parts, slot->state[index], false)
                                       : CT_OK);
        }
        if (!slot->settings || (i > 0 && slot[-1].settings == slot->settings))
            continue;
        while (optimizer->groups[group] != slot->options)
            group++;
        (void)snprintf(number, sizeof number, "%zu", group);
        CTI_TRY(
            name_part(export, (const char *[]){start, "settings", number}, slot->settings, false));
        CTI_TRY(name_part(export, (const char *[]){start, "lr", number},
                          ct_select(slot->settings, 0, CTI_SETTING_LR), true));
    }
    return CT_OK;
}

static ct_status save(cti_export *export, const char *path, const ct_program_names *names) {
    cti_scope_enter();
    ct_status status = name_tensors(export, names);
    for (int i = 0; i < names->optimizer_count && status == CT_OK; i++)
        status = name_optimizer(export, names->optimizers[i], i);
    cti_scope_leave(NULL);
    CTI_TRY(status);
    cti_program_contents contents;
    status = cti_export_contents(export, names->inputs, names->outputs, NULL, &contents);
    status = status == CT_OK ? cti_save_contents(path, &contents) : status;
    cti_program_contents_free(&contents);
    return status;
}

ct_status ct_compiled_save(ct_compiled *compiled, const char *path, ct_tensor *const *args,
                           const ct_program_names *names) {
    if (!compiled)
        return cti_failed();
    ct_program_names chosen;
    ct_program_names_init(&chosen, sizeof chosen);
    CTI_TRY(cti_read_options("compiled_save", &chosen, sizeof chosen, names));
    int arg_count, output_count;
    ct_compile_options options;
    cti_traced_function *function =
        cti_compiled_function(compiled, &arg_count, &output_count, &options);
    CTI_TRY(check_lists(&chosen, args, arg_count, output_count));
    CTI_TRY(check_names(chosen.inputs, arg_count));
    CTI_TRY(check_names(chosen.outputs, output_count));
    CTI_TRY(check_names(chosen.state_names, chosen.state_count));
    cti_export *export = cti_export_new(function, compiled, args, arg_count, options.decompose);
    ct_status status = export ? save(export, path, &chosen) : cti_failed();
    cti_export_free(export);
    return status == CT_OK ? CT_OK : cti_locate_failure("compiled_save", path);
}
