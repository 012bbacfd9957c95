/* Optimizers and gradient norms, with PyTorch's rules, defaults and names of state. */
#ifndef COTAN_OPTIM_H
#define COTAN_OPTIM_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_optimizer ct_optimizer;

typedef enum ct_optimizer_kind {
    CT_SGD = 0,
    CT_ADAM = 1,
    CT_ADAMW = 2,
    CT_ADAMAX = 3
} ct_optimizer_kind;

/* The settings of one group of parameters. A kind ignores those that it does not have. */
typedef struct ct_optimizer_options {
    size_t size;
    double lr;           /* 0.001; Adamax 0.002 */
    double weight_decay; /* 0; AdamW 0.01 */
    bool maximize;       /* false */
    bool amsgrad;        /* false; Adam and AdamW */
    bool nesterov;       /* false; SGD */
    double beta1, beta2; /* 0.9 and 0.999; all but SGD */
    double eps;          /* 1e-8; all but SGD */
    double momentum;     /* 0; SGD */
    double dampening;    /* 0; SGD */
} ct_optimizer_options;

CT_API void ct_optimizer_options_init(ct_optimizer_options *options, ct_optimizer_kind kind);

/* An optimizer whose group 0 holds `params`, which are float leaves. It keeps its own references to
 * them. NULL on failure. */
CT_API ct_optimizer *ct_optimizer_new(ct_optimizer_kind kind, ct_tensor *const *params, int count,
                                      const ct_optimizer_options *options);
CT_API void ct_optimizer_free(ct_optimizer *optimizer);

/* Adds the next group. NULL options are those that the optimizer was made with. */
CT_API ct_status ct_optimizer_add_group(ct_optimizer *optimizer, ct_tensor *const *params,
                                        int count, const ct_optimizer_options *options);

/* Changes a group's settings between steps: all of them, or only its learning rate. */
CT_API ct_status ct_optimizer_set_options(ct_optimizer *optimizer, int group,
                                          const ct_optimizer_options *options);
CT_API ct_status ct_optimizer_set_lr(ct_optimizer *optimizer, int group, double lr);

/* Removes the parameters' gradients. */
CT_API ct_status ct_optimizer_zero_grad(ct_optimizer *optimizer);

/* Updates every parameter that has a gradient, or on failure none. */
CT_API ct_status ct_optimizer_step(ct_optimizer *optimizer);

/* A parameter's state, or ct_none() before its first update: "step", "exp_avg", "exp_avg_sq",
 * "max_exp_avg_sq", "exp_inf" or "momentum_buffer". State is float32 for half parameters. */
CT_API ct_tensor *ct_optimizer_state(ct_optimizer *optimizer, ct_tensor *param, const char *name);

/* Sets a parameter's state to a copy of `value`, to resume from. */
CT_API ct_status ct_optimizer_set_state(ct_optimizer *optimizer, ct_tensor *param, const char *name,
                                        ct_tensor *value);

/* The p-norm of all the parameters' gradients together, for p > 0 or INFINITY. Unless `norms` is
 * NULL it gets a vector with each parameter's own, 0 where there is no gradient. Both are float64.
 */
CT_API ct_tensor *ct_grad_norm(ct_tensor *const *params, int count, double p, ct_tensor **norms);

/* Scales the gradients so that their total p-norm is at most `max_norm`, and returns the norm that
 * they had: float64 if any of them is, and else float32. */
CT_API ct_tensor *ct_clip_grad_norm_(ct_tensor *const *params, int count, double max_norm,
                                     double p);

#ifdef __cplusplus
}
#endif
#endif
