/* The arguments of the optimizers' update ops, which follow PyTorch's rules.
 *
 * Each argument is a list with one tensor per parameter, and the ops have no outputs: they write
 * the parameters and their state in place, all of them or none.
 *
 *   sgd_update(params, grads, settings, steps, momentum_buffers)
 *   adam_update(params, grads, settings, steps, exp_avgs, exp_avg_sqs, max_exp_avg_sqs)
 *   adamax_update(params, grads, settings, steps, exp_avgs, exp_infs)
 *   nadam_update(params, grads, settings, steps, exp_avgs, exp_avg_sqs, mu_products)
 *   radam_update(params, grads, settings, steps, exp_avgs, exp_avg_sqs)
 *   rmsprop_update(params, grads, settings, steps, square_avgs, momentum_buffers, grad_avgs)
 *   adadelta_update(params, grads, settings, steps, square_avgs, acc_deltas)
 *   adagrad_update(params, grads, settings, steps, sums)
 *
 * Parameters are floats, not all of one dtype. A gradient has its parameter's dtype and shape. A
 * step is a float32 of rank 0, which the op first raises by 1. Other state has the parameter's
 * computing type and, but for a mu_product of rank 0, its shape. State that a parameter's settings
 * do not call for (momentum, amsgrad, centered) is a tensor of shape [0]. SGD's buffer becomes the
 * gradient itself when the step reaches 1.
 *
 * Settings are data, so that changing them changes no graph: each is a float64 vector. */
#ifndef COTAN_IR_UPDATE_H
#define COTAN_IR_UPDATE_H

typedef enum cti_update_kind {
    CTI_SGD,
    CTI_ADAM,
    CTI_ADAMAX,
    CTI_NADAM,
    CTI_RADAM,
    CTI_RMSPROP,
    CTI_ADADELTA,
    CTI_ADAGRAD,
    CTI_UPDATE_KINDS
} cti_update_kind;

enum { CTI_MAX_UPDATE_STATE = 3 };

enum {
    CTI_UPDATE_PARAMS,
    CTI_UPDATE_GRADS,
    CTI_UPDATE_SETTINGS,
    CTI_UPDATE_STEPS,
    CTI_UPDATE_STATE, /* the first list of the rest */
};

enum {
    CTI_SETTING_LR,
    CTI_SETTING_BETA1, /* SGD's and RMSprop's momentum */
    CTI_SETTING_BETA2, /* SGD's dampening, RMSprop's alpha, Adadelta's rho */
    CTI_SETTING_EPS,
    CTI_SETTING_GRAD_SIGN,       /* -1 to maximize, else 1 */
    CTI_SETTING_WEIGHT_DECAY,    /* times the parameter, added to the signed gradient unless 0 */
    CTI_SETTING_DECOUPLED_DECAY, /* AdamW's: the parameter is first scaled by 1 - lr * this */
    CTI_SETTING_NESTEROV,        /* 1 or 0 */
    CTI_SETTING_STEP_DECAY,      /* Adagrad's lr_decay, NAdam's momentum_decay */
    CTI_SETTING_COUNT
};

/* NAdam's momentum at step t is beta1 * (1 - this^(t * momentum_decay) / 2). */
#define CTI_NADAM_BASE 0.96

/* RAdam divides by the second moment once that stands for more gradients than this. */
#define CTI_RADAM_LEAST_LENGTH 5

#endif
