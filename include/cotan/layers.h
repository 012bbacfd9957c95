/* The rarer kinds of dropout, embedding and linear map. An optional tensor may be ct_none(). */
#ifndef COTAN_LAYERS_H
#define COTAN_LAYERS_H

#include <cotan/random.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Dropout ---- */

/* As ct_dropout, for whole channels of [batch, channels, ...]. */
CT_API ct_tensor *ct_feature_dropout(ct_tensor *x, double p, bool training,
                                     ct_generator *generator);

/* The dropout that keeps a mean of 0 and a variance of 1, for SELU: by element, and by channel. */
CT_API ct_tensor *ct_alpha_dropout(ct_tensor *x, double p, bool training, ct_generator *generator);
CT_API ct_tensor *ct_feature_alpha_dropout(ct_tensor *x, double p, bool training,
                                           ct_generator *generator);

/* ---- Embeddings ---- */

/* Scales the rows that `indices` name down to a p-norm of `max_norm`, where theirs is greater. For
 * a leaf that requires grad, turn grad mode off. */
CT_API ct_status ct_embedding_renorm_(ct_tensor *weight, ct_tensor *indices, double max_norm,
                                      double p);

typedef enum ct_bag_mode { CT_BAG_SUM = 0, CT_BAG_MEAN = 1, CT_BAG_MAX = 2 } ct_bag_mode;

typedef struct ct_bag_options {
    size_t size;
    ct_tensor *per_sample_weights; /* ct_none(); a factor for each index, for CT_BAG_SUM only */
    int64_t padding_index;         /* -1, which means none; a row that is left out of every bag */
    bool include_last_offset;      /* false; true means that the last offset ends the last bag */
    bool scale_grad_by_freq; /* false; true divides a row's gradient by how often it is named */
} ct_bag_options;

CT_API void ct_bag_options_init(ct_bag_options *options, size_t size);

/* Reduces bags of the rows of `weight`. A bag is a row of a matrix of `indices`, or the part of a
 * vector of them from one of `offsets` to the next. An empty bag gives zeros. */
CT_API ct_tensor *ct_embedding_bag(ct_tensor *indices, ct_tensor *weight, ct_tensor *offsets,
                                   ct_bag_mode mode, const ct_bag_options *options);

/* ---- Linear maps ---- */

/* Result k is a @ weight[k] @ b + bias[k], for each pair of vectors along the last axes. */
CT_API ct_tensor *ct_bilinear(ct_tensor *a, ct_tensor *b, ct_tensor *weight, ct_tensor *bias);

#ifdef __cplusplus
}
#endif
#endif
