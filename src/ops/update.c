/* The optimizers' updates. Their decompositions work out every new value before they write any. */
#include "ops/update.h"

#include "base/memory.h"
#include "ir/update.h"
#include "ops/family.h"

#define LISTS "Tensor[] params, Tensor[] grads, Tensor[] settings, Tensor[] steps, "

/* What an entry in a list of state is like. ABSENT ends an op's lists. */
typedef enum state_form { ABSENT, FULL, OPTIONAL, NUMBER } state_form;

static bool is_unused(const ct_tensor *state, const ct_tensor *param) {
    return state->layout.rank == 1 && state->numel == 0 &&
           !cti_same_shape(&state->layout, &param->layout);
}

static ct_status check_like(const char *role, const ct_tensor *tensor, ct_dtype dtype, int rank,
                            const int64_t *shape) {
    CTI_TRY(cti_require_dtype(role, tensor, dtype));
    return cti_require_shape(role, tensor, rank, shape);
}

static int count_states(const state_form *forms) {
    int count = 0;
    while (count < CTI_MAX_UPDATE_STATE && forms[count] != ABSENT)
        count++;
    return count;
}

static ct_status check_state(const ct_tensor *state, state_form form, const ct_tensor *param) {
    if (form == OPTIONAL && is_unused(state, param))
        return CT_OK;
    return check_like("a parameter's state", state, cti_compute_dtype(param->layout.dtype),
                      form == NUMBER ? 0 : param->layout.rank, param->layout.shape);
}

static ct_status check_lists(const cti_arg *args, const state_form *forms) {
    int lists = CTI_UPDATE_STATE + count_states(forms);
    for (int list = 1; list < lists; list++)
        if (args[list].count != args[0].count)
            return cti_fail(CT_ERROR_VALUE, "the lists must be equally long");
    for (int i = 0; i < args[0].count; i++) {
        const ct_tensor *param = args[CTI_UPDATE_PARAMS].tensors[i];
        ct_dtype dtype = param->layout.dtype;
        CTI_TRY(cti_require_float("a parameter", param));
        CTI_TRY(check_like("a gradient", args[CTI_UPDATE_GRADS].tensors[i], dtype,
                           CTI_SHAPE_OF(param)));
        CTI_TRY(check_like("the settings", args[CTI_UPDATE_SETTINGS].tensors[i], CT_FLOAT64, 1,
                           &(int64_t){CTI_SETTING_COUNT}));
        CTI_TRY(check_like("a step", args[CTI_UPDATE_STEPS].tensors[i], CT_FLOAT32, 0, NULL));
        for (int list = CTI_UPDATE_STATE; list < lists; list++)
            CTI_TRY(check_state(args[list].tensors[i], forms[list - CTI_UPDATE_STATE], param));
    }
    return CT_OK;
}

/* One parameter's update. A rule replaces `param` and `state` with their new values. */
typedef struct update {
    ct_tensor *param, *grad, *step, *settings;
    ct_tensor *state[CTI_MAX_UPDATE_STATE]; /* ct_none() where unused */
    ct_dtype dtype;                         /* the computing type */
} update;

static ct_tensor *setting(const update *u, int index) {
    return ct_select(u->settings, 0, index);
}

/* Settings and bias corrections are worked out in float64, and rounded once. */
static ct_tensor *rounded(const update *u, ct_tensor *number) {
    return ct_to(number, u->dtype);
}

static ct_tensor *one_minus(ct_tensor *x) {
    return ct_sub(ct_scalar(1), x);
}

static ct_tensor *bias_correction(const update *u, int beta) {
    return one_minus(ct_pow(setting(u, beta), u->step));
}

static void descend(update *u, ct_tensor *direction, ct_tensor *rate) {
    u->param = ct_addcmul(u->param, direction, rounded(u, ct_neg(rate)));
}

static void sgd_rule(update *u) {
    ct_tensor *direction = u->grad, *momentum = rounded(u, setting(u, CTI_SETTING_BETA1));
    if (!ct_is_none(u->state[0])) {
        ct_tensor *damped = ct_mul(u->grad, rounded(u, one_minus(setting(u, CTI_SETTING_BETA2))));
        u->state[0] = ct_where(ct_eq(u->step, ct_scalar(1)), u->grad,
                               ct_addcmul(damped, u->state[0], momentum));
        ct_tensor *is_nesterov = ct_ne(setting(u, CTI_SETTING_NESTEROV), ct_scalar(0));
        direction = ct_where(is_nesterov, ct_addcmul(u->grad, u->state[0], momentum), u->state[0]);
    }
    descend(u, direction, setting(u, CTI_SETTING_LR));
}

static ct_tensor *plus_eps(const update *u, ct_tensor *x) {
    return ct_add(x, rounded(u, setting(u, CTI_SETTING_EPS)));
}

/* These two give a running mean after one more value. */

static ct_tensor *mean_with(const update *u, ct_tensor *mean, ct_tensor *value, int beta) {
    return ct_lerp(mean, value, rounded(u, one_minus(setting(u, beta))));
}

static ct_tensor *mean_square_with(const update *u, ct_tensor *mean, ct_tensor *value) {
    ct_tensor *beta2 = setting(u, CTI_SETTING_BETA2);
    return ct_addcmul(ct_mul(mean, rounded(u, beta2)), ct_mul(value, rounded(u, one_minus(beta2))),
                      value);
}

/* Updates the mean of the gradients, and steps along it divided by `scale`. */
static void descend_scaled(update *u, ct_tensor *scale, ct_tensor *rate) {
    u->state[0] = mean_with(u, u->state[0], u->grad, CTI_SETTING_BETA1);
    descend(u, ct_div(u->state[0], scale), ct_div(rate, bias_correction(u, CTI_SETTING_BETA1)));
}

static ct_tensor *unbiased_root(const update *u, ct_tensor *squares) {
    return plus_eps(
        u, ct_div(ct_sqrt(squares), rounded(u, ct_sqrt(bias_correction(u, CTI_SETTING_BETA2)))));
}

static void adam_rule(update *u) {
    ct_tensor *squares = u->state[1] = mean_square_with(u, u->state[1], u->grad);
    if (!ct_is_none(u->state[2]))
        squares = u->state[2] = ct_maximum(u->state[2], squares);
    descend_scaled(u, unbiased_root(u, squares), setting(u, CTI_SETTING_LR));
}

static void adamax_rule(update *u) {
    ct_tensor *decayed = ct_mul(u->state[1], rounded(u, setting(u, CTI_SETTING_BETA2)));
    u->state[1] = ct_maximum(decayed, plus_eps(u, ct_abs(u->grad)));
    descend_scaled(u, u->state[1], setting(u, CTI_SETTING_LR));
}

static ct_tensor *nadam_momentum(const update *u, int steps_ahead) {
    ct_tensor *step = ct_add(ct_to(u->step, CT_FLOAT64), ct_scalar(steps_ahead));
    ct_tensor *fading =
        ct_pow(ct_scalar(CTI_NADAM_BASE), ct_mul(step, setting(u, CTI_SETTING_STEP_DECAY)));
    return ct_mul(setting(u, CTI_SETTING_BETA1), one_minus(ct_mul(fading, ct_scalar(0.5))));
}

static void nadam_rule(update *u) {
    u->state[0] = mean_with(u, u->state[0], u->grad, CTI_SETTING_BETA1);
    u->state[1] = mean_square_with(u, u->state[1], u->grad);
    ct_tensor *now = nadam_momentum(u, 0), *next = nadam_momentum(u, 1);
    u->state[2] = rounded(u, ct_mul(u->state[2], now));
    ct_tensor *product = ct_to(u->state[2], CT_FLOAT64);
    ct_tensor *of_grad = rounded(u, ct_div(one_minus(now), one_minus(product)));
    ct_tensor *of_mean = rounded(u, ct_div(next, one_minus(ct_mul(product, next))));
    ct_tensor *blend = ct_addcmul(ct_mul(u->grad, of_grad), u->state[0], of_mean);
    descend(u, ct_div(blend, unbiased_root(u, u->state[1])), setting(u, CTI_SETTING_LR));
}

/* (length - 4) (length - 2) / length */
static ct_tensor *radam_spread(ct_tensor *length) {
    return ct_div(ct_mul(ct_sub(length, ct_scalar(4)), ct_sub(length, ct_scalar(2))), length);
}

static void radam_rule(update *u) {
    u->state[1] = mean_square_with(u, u->state[1], u->grad);
    ct_tensor *beta2 = setting(u, CTI_SETTING_BETA2), *power = ct_pow(beta2, u->step);
    ct_tensor *limit = ct_sub(ct_div(ct_scalar(2), one_minus(beta2)), ct_scalar(1));
    ct_tensor *length =
        ct_sub(limit, ct_div(ct_mul(ct_add(u->step, u->step), power), one_minus(power)));
    ct_tensor *adapts = ct_gt(length, ct_scalar(CTI_RADAM_LEAST_LENGTH));
    ct_tensor *gain =
        ct_sqrt(ct_mul(ct_div(radam_spread(length), radam_spread(limit)), one_minus(power)));
    descend_scaled(u, ct_where(adapts, plus_eps(u, ct_sqrt(u->state[1])), ct_scalar(1)),
                   ct_mul(setting(u, CTI_SETTING_LR), ct_where(adapts, gain, ct_scalar(1))));
}

static void rmsprop_rule(update *u) {
    ct_tensor *spread = u->state[0] = mean_square_with(u, u->state[0], u->grad);
    if (!ct_is_none(u->state[2])) {
        u->state[2] = mean_with(u, u->state[2], u->grad, CTI_SETTING_BETA2);
        spread = ct_maximum(ct_sub(spread, ct_square(u->state[2])), ct_scalar(0));
    }
    ct_tensor *direction = ct_div(u->grad, plus_eps(u, ct_sqrt(spread)));
    if (!ct_is_none(u->state[1]))
        direction = u->state[1] =
            ct_addcmul(direction, u->state[1], rounded(u, setting(u, CTI_SETTING_BETA1)));
    descend(u, direction, setting(u, CTI_SETTING_LR));
}

static void adadelta_rule(update *u) {
    u->state[0] = mean_square_with(u, u->state[0], u->grad);
    ct_tensor *ratio = ct_div(ct_sqrt(plus_eps(u, u->state[1])), ct_sqrt(plus_eps(u, u->state[0])));
    ct_tensor *delta = ct_mul(ratio, u->grad);
    u->state[1] = mean_square_with(u, u->state[1], delta);
    descend(u, delta, setting(u, CTI_SETTING_LR));
}

static void adagrad_rule(update *u) {
    u->state[0] = ct_addcmul(u->state[0], u->grad, u->grad);
    ct_tensor *slowing = ct_mul(ct_sub(u->step, ct_scalar(1)), setting(u, CTI_SETTING_STEP_DECAY));
    descend(u, ct_div(u->grad, plus_eps(u, ct_sqrt(u->state[0]))),
            ct_div(setting(u, CTI_SETTING_LR), ct_add(slowing, ct_scalar(1))));
}

static void begin_update(update *u, const cti_arg *args, int state_count, int i) {
    ct_tensor *param = args[CTI_UPDATE_PARAMS].tensors[i];
    *u = (update){.settings = args[CTI_UPDATE_SETTINGS].tensors[i],
                  .dtype = cti_compute_dtype(param->layout.dtype)};
    for (int k = 0; k < state_count; k++) {
        ct_tensor *state = args[CTI_UPDATE_STATE + k].tensors[i];
        u->state[k] = is_unused(state, param) ? ct_none() : state;
    }
    u->step = ct_add(args[CTI_UPDATE_STEPS].tensors[i], ct_scalar(1));
    ct_tensor *shrinkage =
        ct_mul(setting(u, CTI_SETTING_LR), setting(u, CTI_SETTING_DECOUPLED_DECAY));
    u->param = ct_mul(cti_widen(param), rounded(u, one_minus(shrinkage)));
    ct_tensor *grad = ct_mul(cti_widen(args[CTI_UPDATE_GRADS].tensors[i]),
                             rounded(u, setting(u, CTI_SETTING_GRAD_SIGN)));
    ct_tensor *decay = rounded(u, setting(u, CTI_SETTING_WEIGHT_DECAY));
    u->grad = ct_where(ct_eq(decay, ct_scalar(0)), grad, ct_addcmul(grad, u->param, decay));
}

/* Lists pairs of a target and its new value. */
static ct_status plan_writes(const cti_arg *args, int state_count, void (*rule)(update *),
                             cti_tensor_list *writes) {
    for (int i = 0; i < args[0].count; i++) {
        update u;
        begin_update(&u, args, state_count, i);
        rule(&u);
        ct_tensor *values[CTI_UPDATE_STATE + CTI_MAX_UPDATE_STATE] = {
            u.param, ct_none(), ct_none(), u.step, u.state[0], u.state[1], u.state[2]};
        for (int list = 0; list < CTI_UPDATE_STATE + state_count; list++) {
            if (ct_is_none(values[list]))
                continue;
            CTI_TRY(cti_list_append(writes, args[list].tensors[i]));
            CTI_TRY(cti_list_append(writes, values[list]));
        }
    }
    return CT_OK;
}

static ct_status apply_rule(const cti_arg *args, int state_count, void (*rule)(update *)) {
    cti_tensor_list writes = {0};
    ct_status status = plan_writes(args, state_count, rule, &writes);
    for (size_t i = 0; i < writes.count && status == CT_OK; i += 2)
        status = ct_copy_(writes.items[i], writes.items[i + 1]);
    cti_free(writes.items, writes.capacity * sizeof(ct_tensor *));
    return status;
}

#define UPDATE(id, state_lists, ...)                                                               \
    static const state_form id##_forms[CTI_MAX_UPDATE_STATE] = {__VA_ARGS__};                      \
    static ct_status infer_##id(const cti_arg *args, cti_layout *outputs) {                        \
        (void)outputs;                                                                             \
        return check_lists(args, id##_forms);                                                      \
    }                                                                                              \
    static ct_status decompose_##id(const cti_arg *args, ct_tensor **outputs) {                    \
        (void)outputs;                                                                             \
        return apply_rule(args, count_states(id##_forms), id##_rule);                              \
    }                                                                                              \
    cti_op cti_##id##_update = {                                                                   \
        .name = #id "_update",                                                                     \
        .signature = LISTS state_lists,                                                            \
        .doc = "One step of " #id " on many parameters, in place.",                                \
        .flags = CTI_NO_OUTPUT | CTI_NO_GRADIENT,                                                  \
        .writes = ~(CTI_SAVE(CTI_UPDATE_GRADS) | CTI_SAVE(CTI_UPDATE_SETTINGS)),                   \
        .infer = infer_##id,                                                                       \
        .decompose_many = decompose_##id,                                                          \
    };

#define MOMENTS "Tensor[] exp_avgs, Tensor[] exp_avg_sqs"

UPDATE(sgd, "Tensor[] momentum_buffers", OPTIONAL)
UPDATE(adam, MOMENTS ", Tensor[] max_exp_avg_sqs", FULL, FULL, OPTIONAL)
UPDATE(adamax, "Tensor[] exp_avgs, Tensor[] exp_infs", FULL, FULL)
UPDATE(nadam, MOMENTS ", Tensor[] mu_products", FULL, FULL, NUMBER)
UPDATE(radam, MOMENTS, FULL, FULL)
UPDATE(rmsprop, "Tensor[] square_avgs, Tensor[] momentum_buffers, Tensor[] grad_avgs", FULL,
       OPTIONAL, OPTIONAL)
UPDATE(adadelta, "Tensor[] square_avgs, Tensor[] acc_deltas", FULL, FULL)
UPDATE(adagrad, "Tensor[] sums", FULL)

cti_op *const cti_update_ops[] = {&cti_sgd_update,      &cti_adam_update,    &cti_adamax_update,
                                  &cti_nadam_update,    &cti_radam_update,   &cti_rmsprop_update,
                                  &cti_adadelta_update, &cti_adagrad_update, NULL};
