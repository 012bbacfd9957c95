#include "backend/cpu/update.h"
#include "ir/update.h"
#include "line_support.h"

enum { MAX_PARAMS = 7, LISTS = CTI_UPDATE_STATE + 3 };

static const char *const ops[] = {"sgd_update", "adam_update", "adamax_update"};
static const int state_counts[] = {1, 3, 2};

typedef struct call {
    int kind, count;
    ct_tensor *lists[LISTS][MAX_PARAMS];
    cti_arg args[LISTS];
} call;

/* The state starts at zero. `settings` is borrowed. */
static void add_param(call *update, ct_dtype dtype, int64_t rows, ct_tensor *settings,
                      int states_used) {
    int64_t shape[] = {rows, 3};
    int i = update->count++;
    update->lists[CTI_UPDATE_PARAMS][i] = random_tensor(dtype, 2, shape, -1, 1, false);
    update->lists[CTI_UPDATE_GRADS][i] = random_tensor(dtype, 2, shape, -1, 1, false);
    update->lists[CTI_UPDATE_SETTINGS][i] = cti_ref(settings);
    update->lists[CTI_UPDATE_STEPS][i] = random_tensor(CT_FLOAT32, 0, NULL, 0, 0, false);
    for (int which = 0; which < 3; which++)
        update->lists[CTI_UPDATE_STATE + which][i] =
            which < states_used ? random_tensor(cti_compute_dtype(dtype), 2, shape, 0, 0, false)
                                : blank_tensor(cti_compute_dtype(dtype), 1, (int64_t[]){0});
}

static void release(call *update) {
    for (int list = 0; list < LISTS; list++)
        for (int i = 0; i < update->count; i++)
            cti_unref(update->lists[list][i]);
}

static call copy_of(const call *update) {
    call copy = *update;
    for (int list = 0; list < LISTS; list++) {
        for (int i = 0; i < update->count; i++) {
            ct_tensor *from = update->lists[list][i];
            copy.lists[list][i] =
                blank_tensor(from->layout.dtype, from->layout.rank, from->layout.shape);
            assert_ok(cti_cpu_copy(copy.lists[list][i], from));
        }
    }
    return copy;
}

static const cti_arg *args_of(call *update) {
    for (int list = 0; list < LISTS; list++)
        update->args[list] = CTI_TENSORS(update->lists[list], update->count);
    return update->args;
}

static void run(call *update) {
    assert_ok(run_kernel(ops[update->kind], args_of(update), NULL));
}

static ct_tensor *settings_of(const double values[CTI_SETTING_COUNT]) {
    ct_tensor *settings = random_tensor(CT_FLOAT64, 1, (int64_t[]){CTI_SETTING_COUNT}, 0, 0, true);
    for (int i = 0; i < CTI_SETTING_COUNT; i++)
        set_value(settings, i, values[i]);
    return settings;
}

/* Returns the new parameter. State that is not in use is NaN. */
static double reference(int kind, const double *setting, double step, double param, double grad,
                        double state[3]) {
    double lr = setting[CTI_SETTING_LR], eps = setting[CTI_SETTING_EPS];
    double beta1 = setting[CTI_SETTING_BETA1], beta2 = setting[CTI_SETTING_BETA2];
    param *= 1 - lr * setting[CTI_SETTING_DECOUPLED_DECAY];
    grad = grad * setting[CTI_SETTING_GRAD_SIGN] + param * setting[CTI_SETTING_WEIGHT_DECAY];
    if (kind == CTI_SGD && beta1 == 0)
        return param - lr * grad;
    if (kind == CTI_SGD) {
        state[0] = step == 1 ? grad : beta1 * state[0] + (1 - beta2) * grad;
        return param -
               lr * (setting[CTI_SETTING_NESTEROV] != 0 ? grad + beta1 * state[0] : state[0]);
    }
    state[0] += (1 - beta1) * (grad - state[0]);
    double move = lr * state[0] / (1 - pow(beta1, step));
    if (kind == CTI_ADAMAX) {
        state[1] = fmax(beta2 * state[1], fabs(grad) + eps);
        return param - move / state[1];
    }
    state[1] += (1 - beta2) * (grad * grad - state[1]);
    state[2] = fmax(state[2], state[1]);
    return param - move / (sqrt(state[2] / (1 - pow(beta2, step))) + eps);
}

static void check_param(const call *before, const call *after, int i) {
    ct_tensor *const(*old)[MAX_PARAMS] = before->lists, *const(*now)[MAX_PARAMS] = after->lists;
    ct_dtype dtype = old[CTI_UPDATE_PARAMS][i]->layout.dtype;
    double step = value_at(old[CTI_UPDATE_STEPS][i], 0) + 1;
    assert_near(value_at(now[CTI_UPDATE_STEPS][i], 0), step, 0);
    for (int64_t at = 0; at < old[CTI_UPDATE_PARAMS][i]->numel; at++) {
        double state[3];
        for (int which = 0; which < 3; which++) {
            const ct_tensor *held = old[CTI_UPDATE_STATE + which][i];
            state[which] = held->numel > 0 ? value_at(held, at) : NAN;
        }
        double param = reference(before->kind, cti_data(old[CTI_UPDATE_SETTINGS][i]), step,
                                 value_at(old[CTI_UPDATE_PARAMS][i], at),
                                 value_at(old[CTI_UPDATE_GRADS][i], at), state);
        assert_near(value_at(now[CTI_UPDATE_PARAMS][i], at), param, 2 * allowance(dtype, 2));
        for (int which = 0; which < 3 && now[CTI_UPDATE_STATE + which][i]->numel > 0; which++)
            assert_near(value_at(now[CTI_UPDATE_STATE + which][i], at), state[which],
                        allowance(cti_compute_dtype(dtype), 4));
    }
}

static void step_and_check(call *update) {
    call before = copy_of(update);
    assert_ok(ct_set_num_threads(1));
    run(update);
    for (int i = 0; i < update->count; i++)
        check_param(&before, update, i);
    for (int threads = 2; threads <= 5; threads += 3) {
        call again = copy_of(&before);
        assert_ok(ct_set_num_threads(threads));
        run(&again);
        for (int list = 0; list < LISTS; list++) {
            for (int i = 0; list != CTI_UPDATE_SETTINGS && i < update->count; i++) {
                const ct_tensor *tensor = again.lists[list][i];
                assert_memory_equal(cti_data(tensor), cti_data(update->lists[list][i]),
                                    (size_t)tensor->numel * cti_itemsize(tensor->layout.dtype));
            }
        }
        release(&again);
    }
    release(&before);
}

static ct_tensor *random_settings(int kind) {
    bool decoupled = kind == CTI_ADAM && random_below(2);
    double values[CTI_SETTING_COUNT] = {[CTI_SETTING_LR] = 0.01, [CTI_SETTING_EPS] = 0.01};
    values[CTI_SETTING_BETA1] = random_below(4) ? random_between(0.3, 0.95) : 0;
    values[CTI_SETTING_BETA2] = random_between(0.5, 0.999);
    values[CTI_SETTING_GRAD_SIGN] = random_below(2) ? 1 : -1;
    values[decoupled ? CTI_SETTING_DECOUPLED_DECAY : CTI_SETTING_WEIGHT_DECAY] =
        0.1 * (double)random_below(2);
    values[CTI_SETTING_NESTEROV] = kind == CTI_SGD && random_below(2);
    return settings_of(values);
}

static void mixed_parameters_follow_the_formulas(void **state) {
    (void)state;
    static const int64_t rows[MAX_PARAMS] = {1, 0, 7001, 5, 700, 86, 0};
    FOR_EACH_ISA for (int trial = 0; trial < 4 * CTI_COUNT(ops); trial++) {
        call update = {.kind = trial % CTI_COUNT(ops)};
        ct_tensor *groups[] = {random_settings(update.kind), random_settings(update.kind)};
        for (int i = 0; i < MAX_PARAMS; i++) {
            ct_tensor *settings = groups[i / 4];
            bool spare = update.kind == CTI_SGD ? value_at(settings, CTI_SETTING_BETA1) == 0
                                                : update.kind == CTI_ADAM && random_below(2);
            add_param(&update, (ct_dtype)(CT_FLOAT16 + (i + trial) % 4), rows[i], settings,
                      state_counts[update.kind] - spare);
        }
        set_value(update.lists[CTI_UPDATE_STEPS][3], 0, 40);
        for (int step = 0; step < 3; step++) {
            step_and_check(&update);
            for (int i = 0; i < MAX_PARAMS; i++)
                for (int64_t at = 0; at < 3 * rows[i]; at++)
                    set_value(update.lists[CTI_UPDATE_GRADS][i], at,
                              random_between(-1, 1) / (1 + step));
        }
        release(&update);
        cti_unref(groups[0]);
        cti_unref(groups[1]);
    }
}

static const double usual[CTI_SETTING_COUNT] = {[CTI_SETTING_LR] = 0.125,
                                                [CTI_SETTING_BETA1] = 0.9,
                                                [CTI_SETTING_BETA2] = 0.999,
                                                [CTI_SETTING_EPS] = 1e-8,
                                                [CTI_SETTING_GRAD_SIGN] = 1};

static void a_zero_gradient_leaves_a_float16_parameter_alone(void **state) {
    (void)state;
    ct_tensor *settings = settings_of(usual);
    FOR_EACH_ISA for (int kind = CTI_ADAM; kind <= CTI_ADAMAX; kind++) {
        call update = {.kind = kind};
        add_param(&update, CT_FLOAT16, 1, settings, 2);
        for (int at = 0; at < 2; at++) {
            set_value(update.lists[CTI_UPDATE_PARAMS][0], at, 1);
            set_value(update.lists[CTI_UPDATE_GRADS][0], at, at);
        }
        run(&update);
        assert_near(value_at(update.lists[CTI_UPDATE_PARAMS][0], 0), 1, 0);
        assert_near(value_at(update.lists[CTI_UPDATE_PARAMS][0], 1), 0.875, 0);
        release(&update);
    }
    cti_unref(settings);
}

static double times(ct_dtype dtype, double value, double factor) {
    return dtype == CT_FLOAT32 ? (float)value * (float)factor : value * factor;
}

/* They round as a plain multiplication does, and still move a parameter that is 0. */
static void subnormal_moments_are_not_flushed(void **state) {
    (void)state;
    ct_tensor *settings = settings_of(usual);
    FOR_EACH_ISA for (int trial = 0; trial < 2 * CTI_COUNT(ops); trial++) {
        ct_dtype dtype = trial % 2 ? CT_FLOAT64 : CT_FLOAT32;
        call update = {.kind = trial / 2};
        add_param(&update, dtype, 100, settings, update.kind == CTI_SGD ? 1 : 2);
        set_value(update.lists[CTI_UPDATE_STEPS][0], 0, 1e6);
        int moments = update.kind == CTI_ADAM ? 2 : 1;
        for (int at = 0; at < 300; at++) {
            double size = ldexp(random_between(1, 2), (trial % 2 ? -1074 : -149) + at / 5);
            set_value(update.lists[CTI_UPDATE_PARAMS][0], at, at % 2);
            set_value(update.lists[CTI_UPDATE_GRADS][0], at, 0);
            for (int which = 0; which < moments; which++)
                set_value(update.lists[CTI_UPDATE_STATE + which][0], at,
                          which || at % 3 ? size : -size);
        }
        call before = copy_of(&update);
        run(&update);
        for (int at = 0; at < 300; at++) {
            for (int which = 0; which < moments; which++)
                assert_near(value_at(update.lists[CTI_UPDATE_STATE + which][0], at),
                            times(dtype, value_at(before.lists[CTI_UPDATE_STATE + which][0], at),
                                  usual[CTI_SETTING_BETA1 + which]),
                            0);
            double moment = value_at(update.lists[CTI_UPDATE_STATE][0], at);
            double moved = times(dtype, update.kind == CTI_SGD ? moment : moment / 1e-8, -0.125);
            assert_near(value_at(update.lists[CTI_UPDATE_PARAMS][0], at), at % 2 ? 1 : moved,
                        1e-5 * fabs(moved));
        }
        release(&before);
        release(&update);
    }
    cti_unref(settings);
}

static void avoiding_subnormals_changes_no_bit(void **state) {
    (void)state;
    enum { COUNT = 512, ARRAYS = 2 + CTI_MAX_UPDATE_STATE };
    FOR_EACH_ISA for (int trial = 0; trial < 40 * CTI_COUNT(ops); trial++) {
        ct_dtype dtype = trial % 2 ? CT_FLOAT64 : CT_FLOAT32;
        int least = trial % 2 ? -1074 : -149, kind = trial % CTI_COUNT(ops);
        ct_tensor *routes[2];
        for (int careful = 0; careful < 2; careful++)
            routes[careful] = blank_tensor(dtype, 2, (int64_t[]){ARRAYS, COUNT});
        for (int at = 0; at < ARRAYS * COUNT; at++) {
            int exponent = (int)(random_below(2) ? least + random_below(60) : -random_below(60));
            double value = ldexp(random_between(at < 3 * COUNT ? -1 : 0, 1), exponent);
            value *= at / COUNT == 1 && random_below(4) ? 0 : 1;
            set_value(routes[0], at, value);
            set_value(routes[1], at, value);
        }
        cti_update_rule rule = {
            .grad_sign = 1, .shrink = 1, .gain1 = 0.1, .gain2 = 0.001, .unbias2 = 3};
        rule.rate = random_below(4) ? 0.01 : 1e30;
        rule.eps = random_below(4) ? 1e-8 : 1e-25;
        rule.beta1 = random_between(0, 1.2);
        rule.beta2 = random_between(0, 1);
        rule.nesterov = random_below(2);
        bool amsgrad = random_below(2);
        for (int careful = 0; careful < 2; careful++) {
            cti_update_arrays arrays = {
                element_at(routes[careful], 0), element_at(routes[careful], COUNT), {NULL}};
            for (int which = 0; which < 2 + amsgrad; which++)
                arrays.state[which] = element_at(routes[careful], (2 + which) * COUNT);
            rule.avoid_subnormals = careful;
            CTI_PICK_REAL(cti_updates, dtype)->of[kind](&rule, &arrays, COUNT);
        }
        assert_memory_equal(cti_data(routes[0]), cti_data(routes[1]),
                            ARRAYS * COUNT * cti_itemsize(dtype));
        cti_unref(routes[0]);
        cti_unref(routes[1]);
    }
}

static void strides_must_agree(void **state) {
    (void)state;
    ct_tensor *settings = settings_of(usual);
    call update = {.kind = CTI_SGD};
    add_param(&update, CT_FLOAT32, 3, settings, 1);
    static const int lists[] = {CTI_UPDATE_PARAMS, CTI_UPDATE_GRADS, CTI_UPDATE_STATE};
    for (int i = 0; i < CTI_COUNT(lists); i++) {
        ct_tensor *tensor = update.lists[lists[i]][0];
        cti_layout transposed = tensor->layout;
        transposed.strides[0] = 1;
        transposed.strides[1] = 3;
        cti_tensor_rebind(tensor, tensor->storage, &transposed);
        assert_int_equal(cti_cpu_backend.find_kernel(ops[CTI_SGD])->accepts(args_of(&update)),
                         i == 2);
    }
    call before = copy_of(&update);
    run(&update);
    check_param(&before, &update, 0);
    release(&before);
    release(&update);
    cti_unref(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mixed_parameters_follow_the_formulas),
        cmocka_unit_test(a_zero_gradient_leaves_a_float16_parameter_alone),
        cmocka_unit_test(subnormal_moments_are_not_flushed),
        cmocka_unit_test(avoiding_subnormals_changes_no_bit),
        cmocka_unit_test(strides_must_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
