/* The layers and losses of neural networks. An optional tensor, such as a bias, may be ct_none().
 */
#ifndef COTAN_NN_H
#define COTAN_NN_H

#include <cotan/random.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Vectors, matrices and batches of them, which broadcast. */
CT_API ct_tensor *ct_matmul(ct_tensor *a, ct_tensor *b);

/* x @ weight^T + bias, where weight is [out, in]. */
CT_API ct_tensor *ct_linear(ct_tensor *x, ct_tensor *weight, ct_tensor *bias);

/* The rows of `weight` that `indices` name. Row `padding_index` gets no gradient; -1 means none. */
CT_API ct_tensor *ct_embedding(ct_tensor *indices, ct_tensor *weight, int64_t padding_index);

/* Normalizes over the last `axes` axes, then scales by `weight` and shifts by `bias`. */
CT_API ct_tensor *ct_layer_norm(ct_tensor *x, int axes, ct_tensor *weight, ct_tensor *bias,
                                double eps);

/* Divides by sqrt(the mean square over the last `axes` axes + eps), then scales by `weight`. */
CT_API ct_tensor *ct_rms_norm(ct_tensor *x, int axes, ct_tensor *weight, double eps);

/* ---- These norms take [batch, channels, ...]. Their other tensors have a value per channel. ----
 */

/* Normalizes each sample's channels in `groups` equal groups. */
CT_API ct_tensor *ct_group_norm(ct_tensor *x, int64_t groups, ct_tensor *weight, ct_tensor *bias,
                                double eps);

typedef struct ct_batch_norm_options {
    size_t size;
    ct_tensor *running_mean; /* ct_none() */
    ct_tensor *running_var;  /* ct_none() */
    bool training;           /* true */
    double momentum;         /* 0.1 */
    double eps;              /* 1e-5 */
} ct_batch_norm_options;

CT_API void ct_batch_norm_options_init(ct_batch_norm_options *options, size_t size);

/* In training, normalizes each channel over the batch, or for ct_instance_norm over each sample,
 * and moves the running statistics towards the measured ones by `momentum`, in place. Otherwise it
 * normalizes by the running statistics. */
CT_API ct_tensor *ct_batch_norm(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                                const ct_batch_norm_options *options);
CT_API ct_tensor *ct_instance_norm(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                                   const ct_batch_norm_options *options);

/* ---- Dropout ---- */

/* In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p). */
CT_API ct_tensor *ct_dropout(ct_tensor *x, double p, bool training, ct_generator *generator);

/* ---- Images are [batch, channels, height, width], or lack the batch. Pairs are height, width.
 * ---- */

typedef struct ct_conv_options {
    size_t size;
    int64_t stride[2];   /* 1 */
    int64_t padding[2];  /* 0 */
    int64_t dilation[2]; /* 1 */
    int64_t groups;      /* 1 */
} ct_conv_options;

CT_API void ct_conv_options_init(ct_conv_options *options, size_t size);

/* weight is [out channels, in channels / groups, kernel height, kernel width]. */
CT_API ct_tensor *ct_conv2d(ct_tensor *x, ct_tensor *weight, ct_tensor *bias,
                            const ct_conv_options *options);

typedef struct ct_pool_options {
    size_t size;
    int64_t stride[2];        /* 0, which means the window's size */
    int64_t padding[2];       /* 0 */
    int64_t dilation[2];      /* 1; for maxima only */
    bool ceil_mode;           /* false */
    bool count_include_pad;   /* true; for averages only */
    int64_t divisor_override; /* 0, which means none; for averages only */
} ct_pool_options;

CT_API void ct_pool_options_init(ct_pool_options *options, size_t size);

/* `height` and `width` are the window's. */
CT_API ct_tensor *ct_max_pool2d(ct_tensor *x, int64_t height, int64_t width,
                                const ct_pool_options *options);
CT_API ct_tensor *ct_avg_pool2d(ct_tensor *x, int64_t height, int64_t width,
                                const ct_pool_options *options);

/* `height` and `width` are the result's. */
CT_API ct_tensor *ct_adaptive_avg_pool2d(ct_tensor *x, int64_t height, int64_t width);

/* ---- Losses ---- */

typedef enum ct_reduction {
    CT_REDUCTION_NONE = 0,
    CT_REDUCTION_MEAN = 1,
    CT_REDUCTION_SUM = 2
} ct_reduction;

typedef struct ct_loss_options {
    size_t size;
    ct_reduction reduction; /* CT_REDUCTION_MEAN */
    ct_tensor *weight;      /* ct_none(); per class, or per element for L1 and MSE */
    int64_t ignore_index;   /* -100; a label that counts for nothing */
    double label_smoothing; /* 0; for cross-entropy only */
} ct_loss_options;

CT_API void ct_loss_options_init(ct_loss_options *options, size_t size);

CT_API ct_tensor *ct_l1_loss(ct_tensor *x, ct_tensor *target, const ct_loss_options *options);
CT_API ct_tensor *ct_mse_loss(ct_tensor *x, ct_tensor *target, const ct_loss_options *options);

/* The classes are on axis 1, or on axis 0 of a vector. The target holds int64 labels and lacks that
 * axis; for cross-entropy it may hold probabilities in the shape of the logits instead. */
CT_API ct_tensor *ct_cross_entropy(ct_tensor *logits, ct_tensor *target,
                                   const ct_loss_options *options);
CT_API ct_tensor *ct_nll_loss(ct_tensor *log_probabilities, ct_tensor *target,
                              const ct_loss_options *options);

#ifdef __cplusplus
}
#endif
#endif
