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
    CT_ADAMAX = 3,
    CT_NADAM = 4,
    CT_RADAM = 5,
    CT_RMSPROP = 6,
    CT_ADADELTA = 7,
    CT_ADAGRAD = 8,
} ct_optimizer_kind;

/* The settings of one group of parameters. A kind ignores those that it does not have. */
typedef struct ct_optimizer_options {
    size_t size;
    double lr;           /* 0.001; Adamax and NAdam 0.002; RMSprop and Adagrad 0.01; Adadelta 1 */
    double weight_decay; /* 0; AdamW 0.01 */
    bool maximize;       /* false */
    bool amsgrad;        /* false; Adam and AdamW */
    bool nesterov;       /* false; SGD */
    bool centered;       /* false; RMSprop */
    bool decoupled_weight_decay;      /* false; Adam, NAdam and RAdam. AdamW always decouples. */
    double beta1, beta2;              /* 0.9 and 0.999; the Adam family */
    double eps;                       /* 1e-8; Adadelta 1e-6; Adagrad 1e-10; not SGD */
    double momentum;                  /* 0; SGD and RMSprop */
    double dampening;                 /* 0; SGD */
    double momentum_decay;            /* 0.004; NAdam */
    double alpha;                     /* 0.99; RMSprop */
    double rho;                       /* 0.9; Adadelta */
    double lr_decay;                  /* 0; Adagrad */
    double initial_accumulator_value; /* 0; Adagrad */
} ct_optimizer_options;

CT_API void ct_optimizer_options_init(ct_optimizer_options *options, size_t size,
                                      ct_optimizer_kind kind);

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

/* A group's settings. Call ct_optimizer_options_init first, which gives `options` its size. A
 * compiled function that reads them traces again whenever they change. */
CT_API ct_status ct_optimizer_get_options(const ct_optimizer *optimizer, int group,
                                          ct_optimizer_options *options);
CT_API double ct_optimizer_get_lr(const ct_optimizer *optimizer, int group); /* NaN on failure */

/* Removes the parameters' gradients. */
CT_API ct_status ct_optimizer_zero_grad(ct_optimizer *optimizer);

/* Updates every parameter that has a gradient, or on failure none. */
CT_API ct_status ct_optimizer_step(ct_optimizer *optimizer);

/* A parameter's state, or ct_none() before its first update. State is float32 for half parameters.
 * Each kind has a "step", and then:
 *
 *   SGD            momentum_buffer
 *   Adam, AdamW    exp_avg, exp_avg_sq, max_exp_avg_sq
 *   Adamax         exp_avg, exp_inf
 *   NAdam          exp_avg, exp_avg_sq, mu_product
 *   RAdam          exp_avg, exp_avg_sq
 *   RMSprop        square_avg, momentum_buffer, grad_avg
 *   Adadelta       square_avg, acc_delta
 *   Adagrad        sum */
CT_API ct_tensor *ct_optimizer_get_state(ct_optimizer *optimizer, ct_tensor *param,
                                         const char *name);

/* Sets a parameter's state to a copy of `value`, to resume from. */
CT_API ct_status ct_optimizer_set_state(ct_optimizer *optimizer, ct_tensor *param, const char *name,
                                        ct_tensor *value);

/* ---- L-BFGS, which evaluates the loss many times in a step ---- */

typedef struct ct_lbfgs ct_lbfgs;

typedef struct ct_lbfgs_options {
    size_t size;
    double lr;        /* 1 */
    int64_t max_iter; /* 20, in one step */
    int64_t max_eval; /* of the loss in one step; the default, 0, stands for max_iter * 5 / 4 */
    double tolerance_grad;   /* 1e-7: a step ends once no gradient is larger */
    double tolerance_change; /* 1e-9: or once the loss or the parameters change by less */
    int64_t history_size;    /* 100 */
    bool strong_wolfe;       /* false: whether to search along each direction */
} ct_lbfgs_options;

CT_API void ct_lbfgs_options_init(ct_lbfgs_options *options, size_t size);

/* It keeps its own references to `params`, which are float leaves. NULL on failure. */
CT_API ct_lbfgs *ct_lbfgs_new(ct_tensor *const *params, int count, const ct_lbfgs_options *options);
CT_API void ct_lbfgs_free(ct_lbfgs *lbfgs);

/* Computes the loss and its gradients, and stores the loss. It is called in a scope of its own,
 * with grad mode on, and with the parameters' gradients removed. */
typedef ct_status ct_closure(void *context, double *loss);

/* Takes up to `max_iter` iterations. Unless `loss` is NULL it gets the loss from before the first.
 * If the closure fails, the parameters stay where the last whole iteration left them, and another
 * step can go on from there. A graph cannot hold a step, but the closure may call one. */
CT_API ct_status ct_lbfgs_step(ct_lbfgs *lbfgs, ct_closure *closure, void *context, double *loss);

/* ---- Gradient norms ---- */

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
