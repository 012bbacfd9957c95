#include "optim/kinds.h"

#include "base/options.h"
#include "ir/update.h"
#include "ops/family.h"
#include "ops/update.h"

#define MOMENTS "step", "exp_avg", "exp_avg_sq"

const cti_optimizer_kind cti_optimizer_kinds[CTI_OPTIMIZER_KINDS] = {
    [CT_SGD] = {"SGD", &cti_sgd_update, 0.001, 1e-8, 2, {"step", "momentum_buffer"}},
    [CT_ADAM] = {"Adam", &cti_adam_update, 0.001, 1e-8, 4, {MOMENTS, "max_exp_avg_sq"}},
    [CT_ADAMW] = {"AdamW", &cti_adam_update, 0.001, 1e-8, 4, {MOMENTS, "max_exp_avg_sq"}},
    [CT_ADAMAX] = {"Adamax", &cti_adamax_update, 0.002, 1e-8, 3, {"step", "exp_avg", "exp_inf"}},
    [CT_NADAM] = {"NAdam", &cti_nadam_update, 0.002, 1e-8, 4, {MOMENTS, "mu_product"}},
    [CT_RADAM] = {"RAdam", &cti_radam_update, 0.001, 1e-8, 3, {MOMENTS}},
    [CT_RMSPROP] = {"RMSprop",
                    &cti_rmsprop_update,
                    0.01,
                    1e-8,
                    4,
                    {"step", "square_avg", "momentum_buffer", "grad_avg"}},
    [CT_ADADELTA] =
        {"Adadelta", &cti_adadelta_update, 1, 1e-6, 3, {"step", "square_avg", "acc_delta"}},
    [CT_ADAGRAD] = {"Adagrad", &cti_adagrad_update, 0.01, 1e-10, 2, {"step", "sum"}},
};

const char *cti_state_name(ct_optimizer_kind kind, int index) {
    const cti_optimizer_kind *own = &cti_optimizer_kinds[kind];
    return index < own->state_count ? own->state_names[index] : NULL;
}

static bool is_kind(ct_optimizer_kind kind) {
    return (unsigned)kind < CTI_OPTIMIZER_KINDS;
}

void ct_optimizer_options_init(ct_optimizer_options *options, size_t size, ct_optimizer_kind kind) {
    const cti_optimizer_kind *own = &cti_optimizer_kinds[is_kind(kind) ? kind : CT_SGD];
    ct_optimizer_options defaults = {.size = sizeof defaults,
                                     .lr = own->lr,
                                     .weight_decay = kind == CT_ADAMW ? 0.01 : 0,
                                     .beta1 = 0.9,
                                     .beta2 = 0.999,
                                     .eps = own->eps,
                                     .momentum_decay = 0.004,
                                     .alpha = 0.99,
                                     .rho = 0.9};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_status cti_check_parameters(const char *function, ct_tensor *const *params, int count) {
    if (count < 0 || (count > 0 && !params))
        return cti_fail(CT_ERROR_VALUE, "%s: the parameters are NULL, or their count is negative",
                        function);
    for (int i = 0; i < count; i++) {
        CTI_TRY(cti_check_tensor(function, params[i]));
        if (!cti_is_float(params[i]->layout.dtype))
            return cti_fail(CT_ERROR_DTYPE, "%s: parameter %d is %s, not a float", function, i,
                            CTI_DTYPE(params[i]));
        if (!ct_is_leaf(params[i]))
            return cti_fail(CT_ERROR_VALUE,
                            "%s: parameter %d is not a leaf; it is the result of a recorded op",
                            function, i);
        for (int earlier = 0; earlier < i; earlier++)
            if (params[earlier] == params[i])
                return cti_fail(CT_ERROR_VALUE, "%s: parameter %d was already given", function, i);
    }
    return CT_OK;
}

static ct_status check_below(ct_optimizer_kind kind, const char *name, double value, double limit) {
    if (value >= 0 && value < limit)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "%s: Invalid %s: %g is not in [0, %g)",
                    cti_optimizer_kinds[kind].name, name, value, limit);
}

static ct_status check_own_options(ct_optimizer_kind kind, const ct_optimizer_options *options) {
    switch (kind) {
    case CT_SGD:
        if (options->nesterov && (options->momentum <= 0 || options->dampening != 0))
            return cti_fail(CT_ERROR_VALUE,
                            "SGD: Nesterov momentum requires a momentum and zero dampening");
        return check_below(kind, "momentum", options->momentum, INFINITY);
    case CT_RMSPROP:
        CTI_TRY(check_below(kind, "alpha", options->alpha, INFINITY));
        return check_below(kind, "momentum", options->momentum, INFINITY);
    case CT_ADADELTA:
        if (options->rho >= 0 && options->rho <= 1)
            return CT_OK;
        return cti_fail(CT_ERROR_VALUE, "Adadelta: Invalid rho: %g is not in [0, 1]", options->rho);
    case CT_ADAGRAD:
        CTI_TRY(check_below(kind, "lr_decay", options->lr_decay, INFINITY));
        return check_below(kind, "initial_accumulator_value", options->initial_accumulator_value,
                           INFINITY);
    default:
        if (kind == CT_NADAM)
            CTI_TRY(check_below(kind, "momentum_decay", options->momentum_decay, INFINITY));
        CTI_TRY(check_below(kind, "beta parameter at index 0", options->beta1, 1));
        return check_below(kind, "beta parameter at index 1", options->beta2, 1);
    }
}

ct_status cti_check_optimizer_options(ct_optimizer_kind kind, const ct_optimizer_options *options) {
    if (!is_kind(kind))
        return cti_fail(CT_ERROR_VALUE, "optimizer: %d is not a kind of optimizer", (int)kind);
    /* A schedule that ends at 0 may pass it by a rounding error, as PyTorch's do. */
    if (!(options->lr < 0 && options->lr > -1e-15))
        CTI_TRY(check_below(kind, "learning rate", options->lr, INFINITY));
    CTI_TRY(check_below(kind, "weight_decay", options->weight_decay, INFINITY));
    if (kind != CT_SGD)
        CTI_TRY(check_below(kind, "epsilon", options->eps, INFINITY));
    return check_own_options(kind, options);
}

static bool decouples(ct_optimizer_kind kind, const ct_optimizer_options *options) {
    bool may = kind == CT_ADAM || kind == CT_NADAM || kind == CT_RADAM;
    return kind == CT_ADAMW || (may && options->decoupled_weight_decay);
}

void cti_write_settings(ct_optimizer_kind kind, const ct_optimizer_options *options,
                        double *settings) {
    const double values[CTI_SETTING_COUNT] = {
        [CTI_SETTING_LR] = options->lr,
        [CTI_SETTING_BETA1] =
            kind == CT_SGD || kind == CT_RMSPROP ? options->momentum : options->beta1,
        [CTI_SETTING_BETA2] = kind == CT_SGD        ? options->dampening
                              : kind == CT_RMSPROP  ? options->alpha
                              : kind == CT_ADADELTA ? options->rho
                                                    : options->beta2,
        [CTI_SETTING_EPS] = options->eps,
        [CTI_SETTING_GRAD_SIGN] = options->maximize ? -1 : 1,
        [CTI_SETTING_NESTEROV] = options->nesterov,
        [CTI_SETTING_STEP_DECAY] = kind == CT_ADAGRAD ? options->lr_decay : options->momentum_decay,
    };
    for (int i = 0; i < CTI_SETTING_COUNT; i++)
        settings[i] = values[i];
    settings[decouples(kind, options) ? CTI_SETTING_DECOUPLED_DECAY : CTI_SETTING_WEIGHT_DECAY] =
        options->weight_decay;
}

bool cti_keeps_state(ct_optimizer_kind kind, const ct_optimizer_options *options, int index) {
    switch (kind) {
    case CT_SGD: /* It counts steps only to tell its first, which differs only with dampening. */
        return options->momentum != 0 && (index != CTI_STEP_STATE || options->dampening != 0);
    case CT_ADAM:
    case CT_ADAMW: return index != 3 || options->amsgrad;
    case CT_RMSPROP: return index == 2 ? options->momentum != 0 : index != 3 || options->centered;
    default: return true;
    }
}
