/* The optimizers' updates: one pass over all of the parameters. */
#include "backend/cpu/update.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/primitives.h"
#include "backend/cpu/split.h"
#include "backend/updates.h"
#include "base/memory.h"
#include "base/numbers.h"
#include <math.h>

enum { UNIT = 256 /* the elements in an item of work */, HALF_PIECE = 1024, FEW_PARAMS = 32 };

typedef struct update_job {
    cti_update_kind optimizer;
    const cti_arg *args;
    int count;
    /* Each worker has a share of every parameter, as it most likely had of the gradient. */
    int shares;
    int64_t *starts; /* within a share: each parameter's first unit, and then the number of units */
    cti_update_rule *rules;
} update_job;

/* Elsewhere they cost less than avoiding them does. */
static bool subnormals_are_slow(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

static double setting(const ct_tensor *settings, int which) {
    return ((const double *)cti_data(settings))[which * settings->layout.strides[0]];
}

static void rectify(cti_update_rule *rule, double step) {
    double power = pow(rule->beta2, step), limit = 2 / (1 - rule->beta2) - 1;
    double length = limit - 2 * step * power / (1 - power);
    rule->unbias2 = 1;
    rule->unscaled = !(length > CTI_RADAM_LEAST_LENGTH);
    if (rule->unscaled)
        rule->eps = 1;
    else
        rule->rate *= sqrt((length - 4) * (length - 2) / length /
                           ((limit - 4) * (limit - 2) / limit) * (1 - power));
}

/* Also advances the product of the momenta so far. */
static void blend_moments(cti_update_rule *rule, const ct_tensor *settings, double step,
                          const ct_tensor *product) {
    double decay = setting(settings, CTI_SETTING_STEP_DECAY);
    double now = rule->beta1 * (1 - pow(CTI_NADAM_BASE, step * decay) / 2);
    double next = rule->beta1 * (1 - pow(CTI_NADAM_BASE, (step + 1) * decay) / 2);
    double *wide = cti_data(product), so_far = 0;
    float *narrow = cti_data(product);
    if (product->layout.dtype == CT_FLOAT64)
        so_far = *wide *= now;
    else
        so_far = *narrow = (float)(*narrow * now);
    rule->of_grad = (1 - now) / (1 - so_far);
    rule->of_mean = next / (1 - so_far * next);
}

static cti_update_rule rule_for(cti_update_kind optimizer, const ct_tensor *settings, double step) {
    double lr = setting(settings, CTI_SETTING_LR);
    cti_update_rule rule = {.grad_sign = setting(settings, CTI_SETTING_GRAD_SIGN),
                            .weight_decay = setting(settings, CTI_SETTING_WEIGHT_DECAY),
                            .shrink = 1 - lr * setting(settings, CTI_SETTING_DECOUPLED_DECAY),
                            .rate = lr,
                            .beta1 = setting(settings, CTI_SETTING_BETA1),
                            .beta2 = setting(settings, CTI_SETTING_BETA2),
                            .eps = setting(settings, CTI_SETTING_EPS),
                            .nesterov = setting(settings, CTI_SETTING_NESTEROV) != 0,
                            .first_step = step == 1,
                            .avoid_subnormals = subnormals_are_slow()};
    rule.gain1 = 1 - (optimizer == CTI_SGD ? rule.beta2 : rule.beta1);
    rule.gain2 = 1 - rule.beta2;
    if (optimizer == CTI_ADAM || optimizer == CTI_ADAMAX || optimizer == CTI_RADAM)
        rule.rate /= 1 - pow(rule.beta1, step);
    if (optimizer == CTI_ADAM || optimizer == CTI_NADAM)
        rule.unbias2 = 1 / sqrt(1 - pow(rule.beta2, step));
    if (optimizer == CTI_RADAM)
        rectify(&rule, step);
    if (optimizer == CTI_ADAGRAD)
        rule.rate /= 1 + (step - 1) * setting(settings, CTI_SETTING_STEP_DECAY);
    return rule;
}

static void *element(const ct_tensor *tensor, int64_t at) {
    return (char *)cti_data(tensor) + at * (int64_t)cti_itemsize(tensor->layout.dtype);
}

static cti_update_arrays arrays_at(const update_job *job, int index, int64_t at) {
    cti_update_arrays arrays = {.param = element(job->args[CTI_UPDATE_PARAMS].tensors[index], at),
                                .grad = element(job->args[CTI_UPDATE_GRADS].tensors[index], at)};
    if (job->optimizer == CTI_SGD && job->rules[index].beta1 == 0)
        return arrays;
    for (int which = 0; which < cti_update_state_counts[job->optimizer]; which++) {
        const ct_tensor *state = job->args[CTI_UPDATE_STATE + which].tensors[index];
        arrays.state[which] = state->numel > 0 ? element(state, at) : NULL;
    }
    return arrays;
}

static void update_halves(const update_job *job, int index, ct_dtype dtype, int64_t at,
                          int64_t end) {
    _Alignas(CTI_ALIGNMENT) float param[HALF_PIECE], grad[HALF_PIECE];
    cti_map_fn *widen = cti_find_conversion(dtype, CT_FLOAT32);
    for (; at < end; at += HALF_PIECE) {
        int64_t count = cti_min(HALF_PIECE, end - at);
        cti_update_arrays arrays = arrays_at(job, index, at);
        void *halves = arrays.param;
        widen(param, halves, NULL, NULL, count, 0);
        widen(grad, arrays.grad, NULL, NULL, count, 0);
        arrays.param = param;
        arrays.grad = grad;
        CTI_PICK_REAL(cti_updates, dtype)->of[job->optimizer](&job->rules[index], &arrays, count);
        cti_find_conversion(CT_FLOAT32, dtype)(halves, param, NULL, NULL, count, 0);
    }
}

static void update_share(const update_job *job, int64_t share, int64_t begin, int64_t end) {
    for (int i = cti_find_owner(job->starts, job->count, begin); job->starts[i] < end; i++) {
        const ct_tensor *param = job->args[CTI_UPDATE_PARAMS].tensors[i];
        int64_t units = job->starts[i + 1] - job->starts[i];
        int64_t first = (share * units + cti_max(begin - job->starts[i], 0)) * UNIT;
        int64_t last =
            cti_min((share * units + cti_min(end - job->starts[i], units)) * UNIT, param->numel);
        if (first >= last)
            continue;
        ct_dtype dtype = param->layout.dtype;
        if (cti_is_half(dtype)) {
            update_halves(job, i, dtype, first, last);
        } else {
            cti_update_arrays arrays = arrays_at(job, i, first);
            CTI_PICK_REAL(cti_updates, dtype)
                ->of[job->optimizer](&job->rules[i], &arrays, last - first);
        }
    }
}

static void update_units(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const update_job *job = context;
    int64_t units = job->starts[job->count];
    for (int64_t share = begin / units; share * units < end; share++)
        update_share(job, share, cti_max(begin - share * units, 0),
                     cti_min(end - share * units, units));
}

static double nanoseconds_of(cti_update_kind optimizer, const cti_arg *params) {
    int64_t elements = 0;
    for (int i = 0; i < params->count; i++)
        elements += params->tensors[i]->numel;
    return (optimizer == CTI_SGD ? 0.2 : 0.4) * (double)elements;
}

/* `starts` and `rules` are room for the job's. */
static void update_with(cti_update_kind optimizer, const cti_arg *args, int64_t *starts,
                        cti_update_rule *rules) {
    double nanoseconds = nanoseconds_of(optimizer, &args[CTI_UPDATE_PARAMS]);
    update_job job = {.optimizer = optimizer,
                      .args = args,
                      .count = args[CTI_UPDATE_PARAMS].count,
                      .shares = cti_workers_for(nanoseconds),
                      .starts = starts,
                      .rules = rules};
    job.starts[0] = 0;
    ct_tensor *const *settings = args[CTI_UPDATE_SETTINGS].tensors;
    float previous = 0;
    for (int i = 0; i < job.count; i++) {
        float step = ++*(float *)cti_data(args[CTI_UPDATE_STEPS].tensors[i]);
        if (i > 0 && settings[i] == settings[i - 1] && step == previous)
            job.rules[i] = job.rules[i - 1];
        else
            job.rules[i] = rule_for(optimizer, settings[i], step);
        if (optimizer == CTI_NADAM)
            blend_moments(&job.rules[i], settings[i], step,
                          args[CTI_UPDATE_STATE + cti_update_state_counts[CTI_NADAM]].tensors[i]);
        previous = step;
        job.starts[i + 1] = job.starts[i] + cti_ceil_div(args[CTI_UPDATE_PARAMS].tensors[i]->numel,
                                                         (int64_t)UNIT * job.shares);
    }
    cti_run_split((cti_split){job.shares * job.starts[job.count], nanoseconds, job.shares},
                  update_units, &job);
}

static void update_few_at_a_time(cti_update_kind optimizer, const cti_arg *args) {
    int64_t starts[FEW_PARAMS + 1];
    cti_update_rule rules[FEW_PARAMS];
    int lists = CTI_UPDATE_STATE + cti_update_state_counts[optimizer] + (optimizer == CTI_NADAM);
    for (int first = 0, count = args[CTI_UPDATE_PARAMS].count; first < count; first += FEW_PARAMS) {
        cti_arg few[CTI_MAX_ARGS] = {0};
        for (int list = 0; list < lists; list++)
            few[list] =
                CTI_TENSORS(args[list].tensors + first, (int)cti_min(count - first, FEW_PARAMS));
        update_with(optimizer, few, starts, rules);
    }
}

/* It cannot fail, so that a graph with several updates makes all of them or none. */
static ct_status update(cti_update_kind optimizer, const cti_arg *args) {
    size_t count = (size_t)args[CTI_UPDATE_PARAMS].count;
    size_t bytes = (count + 1) * sizeof(int64_t) + count * sizeof(cti_update_rule);
    int64_t *starts = count > FEW_PARAMS ? cti_alloc(bytes) : NULL;
    if (starts)
        update_with(optimizer, args, starts, (cti_update_rule *)(starts + count + 1));
    else
        update_few_at_a_time(optimizer, args);
    cti_free(starts, bytes);
    return CT_OK;
}

CTI_DEFINE_UPDATES(cti_update_layouts_agree, update)

const cti_kernel cti_cpu_update_kernels[] = CTI_UPDATE_TABLE;
