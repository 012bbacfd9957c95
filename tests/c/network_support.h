/* A small network with a layer of each kind, and its training step. Nothing here asserts, so any
 * thread may use it. */
#ifndef COTAN_TESTS_NETWORK_SUPPORT_H
#define COTAN_TESTS_NETWORK_SUPPORT_H

#include "api_support.h"

enum { KERNEL, KERNEL_BIAS, GAIN, WEIGHT, BIAS, PARAM_COUNT };

typedef struct network {
    ct_tensor *params[PARAM_COUNT], *images, *labels;
    ct_generator *generator;
    ct_optimizer *optimizer; /* NULL if anything failed */
} network;

/* Its tensors belong to the open scope. */
static inline network network_new(ct_optimizer_kind kind, int64_t batch, int64_t side) {
    network net = {.generator = ct_generator_new(1)};
    int64_t features = 4 * (side / 2 - 1) * (side / 2 - 1);
    net.images = ct_randn(CT_FLOAT32, SHAPE(batch, 2, side, side), net.generator);
    net.labels = ct_randint(0, 3, SHAPE(batch), net.generator);
    net.params[KERNEL] = ct_randn(CT_FLOAT32, SHAPE(4, 2, 3, 3), net.generator);
    net.params[KERNEL_BIAS] = ct_zeros(CT_FLOAT32, SHAPE(4));
    net.params[GAIN] = ct_ones(CT_FLOAT32, SHAPE(features));
    net.params[WEIGHT] = ct_zeros(CT_FLOAT32, SHAPE(3, features));
    net.params[BIAS] = ct_zeros(CT_FLOAT32, SHAPE(3));
    for (int i = 0; i < PARAM_COUNT; i++)
        if (ct_set_requires_grad(net.params[i], true) != CT_OK)
            return net;
    ct_optimizer_options options;
    ct_optimizer_options_init(&options, sizeof options, kind);
    options.momentum = 0.9;
    net.optimizer = ct_optimizer_new(kind, net.params, PARAM_COUNT, &options);
    return net;
}

static inline void network_free(network *net) {
    ct_optimizer_free(net->optimizer);
    ct_generator_free(net->generator);
}

static inline ct_tensor *network_loss(const network *net) {
    ct_tensor *const *p = net->params;
    ct_tensor *x = ct_relu(ct_conv2d(net->images, p[KERNEL], p[KERNEL_BIAS], NULL));
    x = ct_flatten(ct_max_pool2d(x, 2, 2, NULL), 1, -1);
    x = ct_dropout(ct_gelu(ct_layer_norm(x, 1, p[GAIN], ct_none(), 1e-5)), 0.1, true,
                   net->generator);
    return ct_cross_entropy(ct_linear(x, p[WEIGHT], p[BIAS]), net->labels, NULL);
}

static inline ct_status network_step(network *net) {
    ct_scope_begin();
    bool works = ct_optimizer_zero_grad(net->optimizer) == CT_OK &&
                 ct_backward(network_loss(net)) == CT_OK &&
                 ct_clip_grad_norm_(net->params, PARAM_COUNT, 1, 2) &&
                 ct_optimizer_step(net->optimizer) == CT_OK;
    ct_scope_end();
    return works ? CT_OK : ct_error_status();
}

/* Mixes in the bytes of a dense tensor. ct_none() adds nothing. */
static inline uint64_t add_to_digest(uint64_t digest, const ct_tensor *x) {
    if (ct_is_none(x))
        return digest;
    const unsigned char *bytes = ct_data(x);
    size_t count = (size_t)ct_numel(x) * ct_dtype_size(ct_tensor_dtype(x));
    for (size_t i = 0; i < count; i++)
        digest = (digest + bytes[i] + 1) * 0x100000001b3U;
    return digest;
}

static inline uint64_t network_digest(const network *net) {
    uint64_t digest = 0;
    for (int i = 0; i < PARAM_COUNT; i++)
        digest = add_to_digest(digest, net->params[i]);
    return digest;
}

#endif
