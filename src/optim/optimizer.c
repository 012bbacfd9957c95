/* ct_optimizer: groups of parameters, their settings and their state. */
#include "optim/optimizer.h"

#include "base/memory.h"
#include "base/options.h"
#include "dispatch/trace/hooks.h"
#include "ir/update.h"
#include "tensor/scope.h"
#include <cotan/autograd.h>
#include <math.h>
#include <string.h>

/* Graphs read each group's settings from a tensor, and guard its shape. So emptying it makes them
 * trace again, after a change that new numbers do not cover. */
void cti_retire_settings(ct_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->slot_count; i++) {
        ct_tensor *settings = optimizer->slots[i].settings;
        if (settings)
            cti_tensor_rebind(settings, settings->storage,
                              &(cti_layout){.dtype = CT_FLOAT64, .rank = 1});
        cti_unref(settings);
        optimizer->slots[i].settings = NULL;
    }
}

static ct_status make_settings(ct_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->slot_count; i++) {
        cti_optimizer_slot *slot = &optimizer->slots[i];
        if (slot->settings)
            continue;
        slot->settings = i > 0 && slot[-1].options == slot->options
                             ? cti_ref(slot[-1].settings)
                             : cti_tensor_empty(CT_FLOAT64, 1, &(int64_t){CTI_SETTING_COUNT});
        if (!slot->settings)
            return cti_name_error("optimizer_step");
        cti_write_settings(optimizer->kind, slot->options, cti_data(slot->settings));
    }
    return CT_OK;
}

/* A NULL optimizer is an earlier failure, as a NULL tensor is. */
static ct_status check_optimizer(const char *function, const ct_optimizer *optimizer) {
    if (!optimizer && ct_error_status() == CT_OK)
        cti_report(CT_ERROR_VALUE, "%s: the optimizer is NULL", function);
    return optimizer ? CT_OK : cti_failed();
}

static cti_optimizer_slot *find_slot(const ct_optimizer *optimizer, size_t count,
                                     const ct_tensor *param) {
    for (size_t i = 0; i < count; i++)
        if (optimizer->slots[i].param == param)
            return &optimizer->slots[i];
    return NULL;
}

static ct_status read_options(const char *function, const ct_optimizer *optimizer,
                              ct_optimizer_options *chosen, const ct_optimizer_options *given) {
    *chosen = optimizer->defaults;
    CTI_TRY(cti_read_options(function, chosen, sizeof *chosen, given));
    return cti_check_optimizer_options(optimizer->kind, chosen);
}

/* Fills the slots after the last, which count only once all is well. */
static ct_status stage_params(ct_optimizer *optimizer, ct_tensor *const *params, int count) {
    CTI_TRY(cti_check_parameters("optimizer", params, count));
    size_t first = optimizer->slot_count;
    if (cti_reserve(&optimizer->slots, &optimizer->slot_capacity, first + (size_t)count,
                    sizeof(cti_optimizer_slot)) != CT_OK)
        return cti_name_error("optimizer");
    for (int i = 0; i < count; i++) {
        if (find_slot(optimizer, first, params[i]))
            return cti_fail(CT_ERROR_VALUE, "optimizer: parameter %d was already given", i);
        optimizer->slots[first + (size_t)i] =
            (cti_optimizer_slot){.param = params[i], .birth = optimizer->birth};
    }
    return CT_OK;
}

ct_status ct_optimizer_add_group(ct_optimizer *optimizer, ct_tensor *const *params, int count,
                                 const ct_optimizer_options *options) {
    CTI_TRY(check_optimizer("optimizer_add_group", optimizer));
    CTI_TRY(stage_params(optimizer, params, count));
    ct_optimizer_options chosen, *group = NULL;
    CTI_TRY(read_options("optimizer", optimizer, &chosen, options));
    if (cti_reserve(&optimizer->groups, &optimizer->group_capacity, optimizer->group_count + 1,
                    sizeof(ct_optimizer_options *)) == CT_OK)
        group = cti_alloc(sizeof *group);
    if (!group)
        return cti_name_error("optimizer");
    cti_retire_settings(optimizer);
    *group = chosen;
    optimizer->groups[optimizer->group_count++] = group;
    for (int i = 0; i < count; i++) {
        optimizer->slots[optimizer->slot_count++].options = group;
        cti_ref(params[i]);
    }
    return CT_OK;
}

ct_optimizer *ct_optimizer_new(ct_optimizer_kind kind, ct_tensor *const *params, int count,
                               const ct_optimizer_options *options) {
    ct_optimizer *optimizer = cti_alloc(sizeof *optimizer);
    if (!optimizer) {
        cti_name_error("optimizer");
        return NULL;
    }
    *optimizer = (ct_optimizer){.kind = kind, .birth = cti_birth_now()};
    ct_optimizer_options_init(&optimizer->defaults, sizeof optimizer->defaults, kind);
    if (ct_optimizer_add_group(optimizer, params, count, options) != CT_OK) {
        ct_optimizer_free(optimizer);
        return NULL;
    }
    optimizer->defaults = *optimizer->groups[0];
    return optimizer;
}

void ct_optimizer_free(ct_optimizer *optimizer) {
    if (!optimizer)
        return;
    for (size_t i = 0; i < optimizer->slot_count; i++) {
        cti_unref(optimizer->slots[i].param);
        cti_unref(optimizer->slots[i].settings);
        for (int index = 0; index < CTI_MAX_STATE; index++)
            cti_unref(optimizer->slots[i].state[index]);
    }
    for (size_t i = 0; i < optimizer->group_count; i++)
        cti_free(optimizer->groups[i], sizeof(ct_optimizer_options));
    cti_free(optimizer->groups, optimizer->group_capacity * sizeof(ct_optimizer_options *));
    cti_free(optimizer->slots, optimizer->slot_capacity * sizeof(cti_optimizer_slot));
    cti_free(optimizer, sizeof *optimizer);
}

static ct_status check_group(const char *function, const ct_optimizer *optimizer, int group) {
    CTI_TRY(check_optimizer(function, optimizer));
    if (group >= 0 && (size_t)group < optimizer->group_count)
        return CT_OK;
    return cti_fail(CT_ERROR_INDEX, "%s: there is no group %d among the %zu", function, group,
                    optimizer->group_count);
}

static bool same_settings(ct_optimizer_kind kind, const ct_optimizer_options *a,
                          const ct_optimizer_options *b) {
    double settings[2][CTI_SETTING_COUNT];
    cti_write_settings(kind, a, settings[0]);
    cti_write_settings(kind, b, settings[1]);
    for (int i = 0; i < CTI_SETTING_COUNT; i++)
        if (settings[0][i] != settings[1][i])
            return false;
    return true;
}

static bool is_from_outside_the_trace(const ct_optimizer *optimizer) {
    return cti_tracing() && optimizer->birth < cti_first_stamp;
}

static ct_status make_settings_outside(ct_optimizer *optimizer) {
    void *paused = cti_pause_tracing();
    ct_status status = make_settings(optimizer);
    cti_resume_tracing(paused);
    return status;
}

/* Has the graph trace again after cti_retire_settings, even if it takes no step. */
static ct_status guard_state(ct_optimizer *optimizer) {
    if (!is_from_outside_the_trace(optimizer) || optimizer->slot_count == 0)
        return CT_OK;
    CTI_TRY(make_settings_outside(optimizer));
    return cti_capture(optimizer->slots[0].settings);
}

/* And when a setting changes, for a function that reads one as a number. */
static ct_status guard_settings(const ct_optimizer *reader) {
    ct_optimizer *optimizer = (ct_optimizer *)reader;
    if (is_from_outside_the_trace(optimizer))
        optimizer->has_fixed_settings = true;
    return guard_state(optimizer);
}

ct_status ct_optimizer_set_options(ct_optimizer *optimizer, int group,
                                   const ct_optimizer_options *options) {
    CTI_TRY(check_group("optimizer_set_options", optimizer, group));
    if (is_from_outside_the_trace(optimizer))
        return cti_fail(CT_ERROR_COMPILE, "optimizer_set_options: a graph cannot change settings; "
                                          "change them between its calls");
    ct_optimizer_options chosen;
    CTI_TRY(read_options("optimizer_set_options", optimizer, &chosen, options));
    ct_optimizer_options *own = optimizer->groups[group];
    for (int index = 0; index < CTI_MAX_STATE; index++)
        if (cti_keeps_state(optimizer->kind, own, index) !=
            cti_keeps_state(optimizer->kind, &chosen, index))
            cti_retire_settings(optimizer);
    if (optimizer->has_fixed_settings && !same_settings(optimizer->kind, own, &chosen))
        cti_retire_settings(optimizer);
    *own = chosen;
    for (size_t i = 0; i < optimizer->slot_count; i++)
        if (optimizer->slots[i].options == own && optimizer->slots[i].settings)
            cti_write_settings(optimizer->kind, own, cti_data(optimizer->slots[i].settings));
    return CT_OK;
}

ct_status ct_optimizer_set_lr(ct_optimizer *optimizer, int group, double lr) {
    CTI_TRY(check_group("optimizer_set_lr", optimizer, group));
    ct_optimizer_options changed = *optimizer->groups[group];
    changed.lr = lr;
    return ct_optimizer_set_options(optimizer, group, &changed);
}

ct_status ct_optimizer_get_options(const ct_optimizer *optimizer, int group,
                                   ct_optimizer_options *options) {
    CTI_TRY(check_group("optimizer_get_options", optimizer, group));
    CTI_TRY(guard_settings(optimizer));
    return cti_return_options("optimizer_get_options", options, optimizer->groups[group],
                              sizeof *options);
}

double ct_optimizer_get_lr(const ct_optimizer *optimizer, int group) {
    if (check_group("optimizer_get_lr", optimizer, group) != CT_OK)
        return NAN;
    ct_status status = guard_settings(optimizer);
    if (status == CT_OK)
        return optimizer->groups[group]->lr;
    cti_trace_outcome(status); /* the function may go on with the NaN */
    return NAN;
}

ct_status ct_optimizer_zero_grad(ct_optimizer *optimizer) {
    CTI_TRY(check_optimizer("optimizer_zero_grad", optimizer));
    for (size_t i = 0; i < optimizer->slot_count; i++)
        CTI_TRY(ct_tensor_set_grad(optimizer->slots[i].param, ct_none()));
    return CT_OK;
}

ct_status ct_optimizer_step(ct_optimizer *optimizer) {
    CTI_TRY(check_optimizer("optimizer_step", optimizer));
    if (is_from_outside_the_trace(optimizer))
        CTI_TRY(make_settings_outside(optimizer));
    return cti_optimizer_step(optimizer->kind, optimizer->slots, (int)optimizer->slot_count);
}

/* Returns the slot, and stores the index of the state. */
static cti_optimizer_slot *find_state(const char *function, ct_optimizer *optimizer,
                                      const ct_tensor *param, const char *name, int *index) {
    if (check_optimizer(function, optimizer) != CT_OK || cti_check_tensor(function, param) != CT_OK)
        return NULL;
    cti_optimizer_slot *slot = find_slot(optimizer, optimizer->slot_count, param);
    if (!slot)
        return cti_fail_null(CT_ERROR_VALUE,
                             "%s: the tensor is not one of the optimizer's parameters", function);
    for (*index = 0; name && cti_state_name(optimizer->kind, *index); ++*index)
        if (strcmp(cti_state_name(optimizer->kind, *index), name) == 0)
            return slot;
    return cti_fail_null(CT_ERROR_VALUE, "%s: this kind of optimizer has no state '%s'", function,
                         name ? name : "");
}

ct_tensor *ct_optimizer_get_state(ct_optimizer *optimizer, ct_tensor *param, const char *name) {
    int index;
    cti_optimizer_slot *slot = find_state("optimizer_get_state", optimizer, param, name, &index);
    if (!slot)
        return NULL;
    if (!slot->state[index] && is_from_outside_the_trace(optimizer) &&
        cti_keeps_state(optimizer->kind, slot->options, index))
        return cti_fail_null(CT_ERROR_COMPILE,
                             "optimizer_get_state: there is no '%s' yet, but later calls would "
                             "find one; take one step before compiling, or read it after the step",
                             name);
    if (guard_state(optimizer) != CT_OK)
        return NULL;
    return slot->state[index] ? ct_detach(slot->state[index]) : ct_none();
}

ct_status ct_optimizer_set_state(ct_optimizer *optimizer, ct_tensor *param, const char *name,
                                 ct_tensor *value) {
    CTI_TRY(cti_check_tensor("optimizer_set_state", value));
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "optimizer_set_state: a graph cannot replace state; "
                                          "write to what ct_optimizer_get_state gives");
    int index;
    cti_optimizer_slot *slot = find_state("optimizer_set_state", optimizer, param, name, &index);
    ct_tensor *copy = slot ? cti_copy_state(optimizer->kind, param, index, value) : NULL;
    if (!copy)
        return cti_failed();
    cti_retire_settings(optimizer);
    cti_unref(slot->state[index]);
    slot->state[index] = copy;
    return CT_OK;
}
