/* What the back ends' kernels for the optimizers' updates share. */
#ifndef COTAN_BACKEND_UPDATES_H
#define COTAN_BACKEND_UPDATES_H

#include "ir/kernel.h"
#include "ir/update.h"

/* The lists of state that have the parameters' shapes. NAdam's products follow its two. */
static const int cti_update_state_counts[CTI_UPDATE_KINDS] = {
    [CTI_SGD] = 1,   [CTI_ADAM] = 3,    [CTI_ADAMAX] = 2,   [CTI_NADAM] = 2,
    [CTI_RADAM] = 2, [CTI_RMSPROP] = 3, [CTI_ADADELTA] = 2, [CTI_ADAGRAD] = 1};

static inline bool cti_is_laid_out_like(const ct_tensor *tensor, const ct_tensor *param) {
    if (tensor->numel == 0 || (tensor->contiguous && param->contiguous))
        return true;
    return cti_same_strides(&tensor->layout, &param->layout) && cti_is_dense(&param->layout);
}

/* Whether each parameter, its gradient and its state can be walked as flat arrays. */
static inline bool cti_update_layouts_agree(cti_update_kind optimizer, const cti_arg *args) {
    for (int i = 0; i < args[CTI_UPDATE_PARAMS].count; i++) {
        const ct_tensor *param = args[CTI_UPDATE_PARAMS].tensors[i];
        if (!cti_is_laid_out_like(args[CTI_UPDATE_GRADS].tensors[i], param))
            return false;
        for (int which = 0; which < cti_update_state_counts[optimizer]; which++)
            if (!cti_is_laid_out_like(args[CTI_UPDATE_STATE + which].tensors[i], param))
                return false;
    }
    return true;
}

/* clang-format off */
#define CTI_EACH_UPDATE(DO, ...)                                                                   \
    DO(sgd_update, CTI_SGD, __VA_ARGS__)           DO(adam_update, CTI_ADAM, __VA_ARGS__)          \
    DO(adamax_update, CTI_ADAMAX, __VA_ARGS__)     DO(nadam_update, CTI_NADAM, __VA_ARGS__)        \
    DO(radam_update, CTI_RADAM, __VA_ARGS__)       DO(rmsprop_update, CTI_RMSPROP, __VA_ARGS__)    \
    DO(adadelta_update, CTI_ADADELTA, __VA_ARGS__) DO(adagrad_update, CTI_ADAGRAD, __VA_ARGS__)
/* clang-format on */

#define CTI_DEFINE_UPDATE(name, optimizer, accepts, update)                                        \
    static bool name##_accepts(const cti_arg *args) {                                              \
        return accepts(optimizer, args);                                                           \
    }                                                                                              \
    static ct_status name(const cti_arg *args, ct_tensor *const *outputs) {                        \
        (void)outputs;                                                                             \
        return update(optimizer, args);                                                            \
    }
#define CTI_LIST_UPDATE(name, ...) {#name, name##_accepts, name},

/* A kernel for each optimizer, from two functions of (optimizer, args), and the table of them. */
#define CTI_DEFINE_UPDATES(accepts, update) CTI_EACH_UPDATE(CTI_DEFINE_UPDATE, accepts, update)
#define CTI_UPDATE_TABLE                                                                           \
    {                                                                                              \
        CTI_EACH_UPDATE(CTI_LIST_UPDATE, ) {                                                       \
            0                                                                                      \
        }                                                                                          \
    }

#endif
