/* Tiny networks of each family, and their training step as a trial for failing allocations. */
#ifndef COTAN_TESTS_LEARNER_SUPPORT_H
#define COTAN_TESTS_LEARNER_SUPPORT_H

#include "allocation_support.h"

#define FUNCTION(name)                                                                             \
    static inline ct_status name(void *context __attribute__((unused)),                            \
                                 ct_tensor *const *args __attribute__((unused)),                   \
                                 ct_tensor **outputs __attribute__((unused)))

static inline ct_status made(const ct_tensor *tensor) {
    return tensor ? CT_OK : ct_error_status();
}

/* ---- Networks. Each gives a loss for x, which is [batch, 3, 4]. ---- */

typedef ct_tensor *loss_function(ct_module *net, ct_tensor *x);

static inline ct_tensor *classified(ct_module *net, ct_tensor *features) {
    ct_tensor *logits = ct_module_linear(net, "head", ct_flatten(features, 1, -1), 2, NULL);
    return logits ? ct_cross_entropy(logits, ct_zeros(CT_INT64, 1, ct_shape(logits)), NULL) : NULL;
}

static inline ct_tensor *perceptron(ct_module *net, ct_tensor *x) {
    x = ct_gelu(ct_module_linear(net, "hidden", x, 5, NULL));
    return classified(net, ct_module_dropout(net, x, 0.2));
}

static inline ct_tensor *convolutional(ct_module *net, ct_tensor *x) {
    x = ct_module_conv2d(net, "conv", ct_unsqueeze(x, 1), 3, 2, 2, NULL);
    return classified(
        net, ct_max_pool2d(ct_relu(ct_module_batch_norm(net, "norm", x, NULL)), 2, 2, NULL));
}

static inline ct_tensor *transformer(ct_module *net, ct_tensor *x) {
    ct_tensor *places =
        ct_module_embedding(net, "places", ct_arange(CT_INT64, 0, 3, 1), 3, 4, NULL);
    x = ct_module_layer_norm(net, "norm", ct_add(x, places), NULL);
    return classified(net, ct_module_attention(net, "attention", x, 2, NULL));
}

static inline ct_tensor *recurrent(ct_module *net, ct_tensor *x) {
    x = ct_module_recurrent(net, "lstm", CT_CELL_LSTM, x, 2, NULL, NULL);
    return total(ct_module_recurrent(net, "gru", CT_CELL_GRU, x, 2, NULL, NULL));
}

FUNCTION(potential) {
    return made(outputs[0] = ct_tanh(ct_module_linear(context, "field", args[0], 2, NULL)));
}

static inline ct_tensor *gradient_penalty(ct_module *net, ct_tensor *x) {
    ct_tensor *value, *slope;
    ct_status status = ct_value_and_grad(potential, net, &x, 1, &value, 1, &slope, NULL);
    return status == CT_OK ? total(ct_square(slope)) : NULL;
}

FUNCTION(is_small) {
    return made(outputs[0] = ct_lt(total(args[0]), ct_scalar(60)));
}

FUNCTION(shifted) {
    ct_tensor *shift = ct_module_parameter(context, "shift", SHAPE(4), CT_INIT_CONSTANT, 0.1);
    return made(outputs[0] = ct_add(ct_exp(args[0]), shift));
}

FUNCTION(scaled) {
    ct_tensor *scale = ct_module_parameter(context, "scale", SHAPE(4), CT_INIT_CONSTANT, 2);
    return made(outputs[0] = ct_mul(args[0], scale));
}

FUNCTION(grown) {
    ct_tensor *is_tiny = ct_lt(total(args[0]), ct_scalar(20));
    return ct_cond(is_tiny, shifted, scaled, context, args, outputs, 1);
}

/* It takes both sides of the branch, whose parameters a graph then updates apart. */
static inline ct_tensor *looping(ct_module *net, ct_tensor *x) {
    return ct_while(is_small, grown, net, &x, 1, &x) == CT_OK ? total(x) : NULL;
}

static loss_function *const networks[] = {perceptron, convolutional,    transformer,
                                          recurrent,  gradient_penalty, looping};

/* ---- Training ---- */

/* What the next trial is about. */
static struct {
    loss_function *network;
    ct_optimizer_kind kind;
    int64_t batch;
} lesson = {perceptron, CT_ADAMW, 2};

static struct learner {
    ct_module *net;
    ct_optimizer *optimizer;
    ct_compiled *step;
    ct_tensor *x, *loss;
    ct_tensor *kept[160]; /* copies of the module's tensors, to rewind to */
    uint64_t draws;
} learner;

static inline void mark_the_place(void) {
    const char *name;
    for (int i = 0; (name = ct_module_tensor_name(learner.net, i)); i++)
        learner.kept[i] = ct_clone(ct_detach(ct_module_get(learner.net, name)));
    ct_generator_get_state(NULL, NULL, &learner.draws);
}

/* A step that fails may have drawn random numbers and moved running statistics. */
static inline void rewind_learner(void) {
    const char *name;
    for (int i = 0; (name = ct_module_tensor_name(learner.net, i)); i++)
        if (!ct_requires_grad(ct_module_get(learner.net, name)))
            assert_ok(ct_copy_(ct_module_get(learner.net, name), learner.kept[i]));
    ct_generator_set_state(NULL, 1, learner.draws);
}

static inline void new_learner(void) {
    ct_manual_seed(1);
    learner = (struct learner){.net = ct_module_new(), .loss = ct_none()};
    learner.x = ct_rand(CT_FLOAT32, SHAPE(lesson.batch, 3, 4), NULL);
    assert_non_null(lesson.network(learner.net, learner.x));
    learner.optimizer = ct_module_optimizer(learner.net, lesson.kind, NULL);
    mark_the_place();
}

static inline void free_learner(void) {
    ct_compiled_free(learner.step);
    ct_optimizer_free(learner.optimizer);
    ct_module_free(learner.net);
}

FUNCTION(learn) {
    ct_module *net = learner.net;
    bool works =
        ct_optimizer_zero_grad(learner.optimizer) == CT_OK &&
        ct_backward(outputs[0] = lesson.network(net, args[0])) == CT_OK &&
        ct_clip_grad_norm_(ct_module_parameters(net), ct_module_parameter_count(net), 0.1, 2);
    return works ? ct_optimizer_step(learner.optimizer) : ct_error_status();
}

static inline ct_status eager_step(void) {
    ct_tensor *loss = NULL;
    ct_status status = learn(NULL, &learner.x, &loss);
    learner.loss = status == CT_OK ? loss : learner.loss;
    return status;
}

static inline void trained_learner(void) {
    new_learner();
    assert_ok(eager_step());
    mark_the_place();
}

static const char *const state_names[][5] = {
    [CT_SGD] = {"step", "momentum_buffer"},
    [CT_ADAM] = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
    [CT_ADAMW] = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
    [CT_ADAMAX] = {"step", "exp_avg", "exp_inf"},
    [CT_NADAM] = {"step", "exp_avg", "exp_avg_sq", "mu_product"},
    [CT_RADAM] = {"step", "exp_avg", "exp_avg_sq"},
    [CT_RMSPROP] = {"step", "square_avg", "momentum_buffer", "grad_avg"},
    [CT_ADADELTA] = {"step", "square_avg", "acc_delta"},
    [CT_ADAGRAD] = {"step", "sum"}};

static inline uint64_t mix_state(uint64_t digest, ct_optimizer *optimizer, ct_tensor *param) {
    for (const char *const *name = state_names[lesson.kind]; *name; name++)
        digest = mix_tensor(digest, ct_optimizer_get_state(optimizer, param, *name));
    return digest;
}

static inline uint64_t learner_digest(void) {
    uint64_t digest;
    ct_generator_get_state(NULL, NULL, &digest);
    const char *name;
    for (int i = 0; (name = ct_module_tensor_name(learner.net, i)); i++)
        digest = mix_tensor(digest, ct_module_get(learner.net, name));
    for (int i = 0; i < ct_module_parameter_count(learner.net); i++) {
        ct_tensor *param = ct_module_parameters(learner.net)[i];
        ct_tensor *steps = ct_optimizer_get_state(learner.optimizer, param, "step");
        if (!ct_is_none(steps) && ct_item(steps) > 0) /* tracing makes the state of step 0 */
            digest = mix_state(digest, learner.optimizer, param);
    }
    return mix_tensor(digest, learner.loss);
}

#endif
