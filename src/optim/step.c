#include "optim/step.h"

#include "base/memory.h"
#include "ir/update.h"
#include "ops/family.h"
#include "ops/update.h"

enum { STEP }; /* the first state of every kind */

static const struct {
    const char *name;
    cti_op *op;
    int state_count;
    const char *state_names[CTI_MAX_STATE];
} kinds[] = {
    [CT_SGD] = {"SGD", &cti_sgd_update, 2, {"step", "momentum_buffer"}},
    [CT_ADAM] = {"Adam", &cti_adam_update, 4, {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"}},
    [CT_ADAMW] = {"AdamW",
                  &cti_adam_update,
                  4,
                  {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"}},
    [CT_ADAMAX] = {"Adamax", &cti_adamax_update, 3, {"step", "exp_avg", "exp_inf"}},
};

const char *cti_state_name(ct_optimizer_kind kind, int index) {
    return index < kinds[kind].state_count ? kinds[kind].state_names[index] : NULL;
}

void ct_optimizer_options_init(ct_optimizer_options *options, ct_optimizer_kind kind) {
    *options = (ct_optimizer_options){.size = sizeof *options,
                                      .lr = kind == CT_ADAMAX ? 0.002 : 0.001,
                                      .weight_decay = kind == CT_ADAMW ? 0.01 : 0,
                                      .beta1 = 0.9,
                                      .beta2 = 0.999,
                                      .eps = 1e-8};
}

static ct_status check_setting(ct_optimizer_kind kind, const char *name, double value,
                               double limit) {
    if (value >= 0 && value < limit)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "%s: Invalid %s: %g is not in [0, %g)", kinds[kind].name, name,
                    value, limit);
}

ct_status cti_check_optimizer_options(ct_optimizer_kind kind, const ct_optimizer_options *options) {
    if ((unsigned)kind >= CTI_COUNT(kinds))
        return cti_fail(CT_ERROR_VALUE, "optimizer: %d is not a kind of optimizer", (int)kind);
    CTI_TRY(check_setting(kind, "learning rate", options->lr, INFINITY));
    CTI_TRY(check_setting(kind, "weight_decay", options->weight_decay, INFINITY));
    if (kind != CT_SGD) {
        CTI_TRY(check_setting(kind, "beta parameter at index 0", options->beta1, 1));
        CTI_TRY(check_setting(kind, "beta parameter at index 1", options->beta2, 1));
        return check_setting(kind, "epsilon", options->eps, INFINITY);
    }
    if (options->nesterov && (options->momentum <= 0 || options->dampening != 0))
        return cti_fail(CT_ERROR_VALUE,
                        "SGD: Nesterov momentum requires a momentum and zero dampening");
    return check_setting(kind, "momentum", options->momentum, INFINITY);
}

static ct_tensor *settings_tensor(ct_optimizer_kind kind, const ct_optimizer_options *options) {
    if (cti_check_optimizer_options(kind, options) != CT_OK)
        return NULL;
    double settings[CTI_SETTING_COUNT] = {
        [CTI_SETTING_LR] = options->lr,
        [CTI_SETTING_BETA1] = kind == CT_SGD ? options->momentum : options->beta1,
        [CTI_SETTING_BETA2] = kind == CT_SGD ? options->dampening : options->beta2,
        [CTI_SETTING_EPS] = options->eps,
        [CTI_SETTING_GRAD_SIGN] = options->maximize ? -1 : 1,
        [CTI_SETTING_NESTEROV] = options->nesterov,
    };
    settings[kind == CT_ADAMW ? CTI_SETTING_DECOUPLED_DECAY : CTI_SETTING_WEIGHT_DECAY] =
        options->weight_decay;
    return ct_tensor_from(settings, CT_FLOAT64, 1, &(int64_t){CTI_SETTING_COUNT});
}

/* SGD counts steps only to tell its first, which differs from the rest only with dampening. */
static bool is_kept(ct_optimizer_kind kind, const ct_optimizer_options *options, int index) {
    if (kind == CT_SGD)
        return options->momentum != 0 && (index != STEP || options->dampening != 0);
    return index < CTI_MAX_STATE - 1 || options->amsgrad;
}

static void state_layout(cti_layout *layout, const ct_tensor *param, int index) {
    if (index == STEP)
        *layout = (cti_layout){.dtype = CT_FLOAT32};
    else
        cti_layout_like(layout, cti_compute_dtype(param->layout.dtype), &param->layout);
}

static ct_tensor *state_for(ct_optimizer_kind kind, const cti_optimizer_slot *slot, int index) {
    bool kept = is_kept(kind, slot->options, index);
    if (slot->state[index] && kept)
        return slot->state[index];
    if (index != STEP && !kept)
        return ct_empty(cti_compute_dtype(slot->param->layout.dtype), 1, &(int64_t){0});
    cti_layout layout;
    state_layout(&layout, slot->param, index);
    bool has_momentum = kind == CT_SGD && index == STEP && slot->state[1];
    return cti_filled(&layout, ct_scalar(has_momentum));
}

/* The one-pass kernel needs a gradient that lies in memory as its parameter does. */
static ct_tensor *matching_gradient(const ct_tensor *param) {
    ct_tensor *grad = cti_grad_of(param);
    if (cti_same_strides(&grad->layout, &param->layout) ||
        !cti_same_shape(&grad->layout, &param->layout))
        return grad;
    cti_layout layout;
    cti_layout_like(&layout, grad->layout.dtype, &param->layout);
    return cti_filled(&layout, grad);
}

/* `lists` has room for each of the op's lists, with `active` tensors in each. */
static ct_status update(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count,
                        ct_tensor **lists, int64_t active) {
    int list_count = CTI_UPDATE_STEPS + kinds[kind].state_count;
    const ct_optimizer_options *options = NULL;
    ct_tensor *settings = NULL, **column = lists;
    for (cti_optimizer_slot *slot = slots; slot < slots + count; slot++) {
        if (!cti_grad_of(slot->param))
            continue;
        if (slot->options != options) {
            options = slot->options;
            settings = settings_tensor(kind, options);
        }
        if (!settings)
            return cti_failed();
        column[CTI_UPDATE_PARAMS * active] = slot->param;
        column[CTI_UPDATE_GRADS * active] = matching_gradient(slot->param);
        column[CTI_UPDATE_SETTINGS * active] = settings;
        for (int index = 0; index < kinds[kind].state_count; index++)
            column[(CTI_UPDATE_STEPS + index) * active] = state_for(kind, slot, index);
        column++;
    }
    cti_arg args[CTI_MAX_ARGS];
    for (int list = 0; list < list_count; list++)
        args[list] = CTI_TENSORS(lists + list * active, (int)active);
    CTI_TRY(cti_apply(kinds[kind].op, args, list_count, NULL));

    column = lists;
    for (cti_optimizer_slot *slot = slots; slot < slots + count; slot++) {
        if (column == lists + active || *column != slot->param)
            continue;
        for (int index = 0; index < kinds[kind].state_count; index++)
            if (!slot->state[index] && is_kept(kind, slot->options, index))
                slot->state[index] = cti_ref(column[(CTI_UPDATE_STEPS + index) * active]);
        column++;
    }
    return CT_OK;
}

ct_status cti_optimizer_step(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count) {
    int64_t active = 0;
    for (int i = 0; i < count; i++)
        active += cti_grad_of(slots[i].param) != NULL;
    if (active == 0)
        return CT_OK;
    size_t bytes = (size_t)active * (CTI_UPDATE_STEPS + CTI_MAX_STATE) * sizeof(ct_tensor *);
    ct_tensor **lists = cti_alloc(bytes);
    cti_scope_enter();
    ct_status status = lists ? update(kind, slots, count, lists, active) : CT_ERROR_MEMORY;
    cti_free(lists, bytes);
    return cti_return_status("optimizer_step", status);
}

ct_tensor *cti_copy_state(ct_optimizer_kind kind, ct_tensor *param, int index, ct_tensor *value) {
    cti_layout layout;
    state_layout(&layout, param, index);
    cti_scope_enter();
    if (index == STEP && value->numel == 1)
        value = ct_view(ct_detach(value), 0, NULL);
    bool fits = value && cti_require_shape(cti_state_name(kind, index), value, layout.rank,
                                           layout.shape) == CT_OK;
    ct_tensor *copy = cti_scope_leave(fits ? cti_filled(&layout, value) : NULL);
    if (!copy)
        cti_name_error(kinds[kind].name);
    return copy;
}
