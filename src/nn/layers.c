/* Layers: each asks its module for tensors of PyTorch's names and shapes, and calls an op. */
#include "nn/module.h"

#include "base/error.h"
#include "base/options.h"
#include "io/table.h"
#include "tensor/scope.h"
#include <cotan/cotan.h>
#include <math.h>

#define SHAPE(...)                                                                                 \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) {                       \
        __VA_ARGS__                                                                                \
    }

void ct_layer_options_init(ct_layer_options *options, size_t size) {
    ct_layer_options defaults = {.size = sizeof defaults,
                                 .bias = true,
                                 .scale = NAN,
                                 .eps = 1e-5,
                                 .momentum = 0.1,
                                 .mask = ct_none(),
                                 .stride = {1, 1},
                                 .dilation = {1, 1},
                                 .groups = 1};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

typedef struct layer {
    const char *function, *name;
    ct_module *module; /* its own */
    ct_layer_options options;
} layer;

/* If it succeeds it opens a scope, which `leave` closes. */
static bool enter(layer *l, const char *function, ct_module *parent, const char *name,
                  const ct_tensor *x, int least_rank, const ct_layer_options *options) {
    *l = (layer){.function = function, .name = name};
    ct_layer_options_init(&l->options, sizeof l->options);
    if (cti_check_module(function, parent) != CT_OK || cti_check_tensor(function, x) != CT_OK ||
        cti_read_options(function, &l->options, sizeof l->options, options) != CT_OK)
        return false;
    if (ct_rank(x) < least_rank) {
        cti_report(CT_ERROR_SHAPE, "%s: the input is %s, but needs at least %d axes", function,
                   CTI_SHAPE(x), least_rank);
        return false;
    }
    l->module = ct_module_child(parent, name);
    if (l->module)
        ct_scope_begin();
    else
        cti_name_error(function);
    return l->module != NULL;
}

static ct_tensor *leave(const layer *l, ct_tensor *result) {
    result = ct_scope_return(result);
    if (!result) {
        cti_add_error_context("layer %s", cti_quoted(l->name).text);
        cti_name_error(l->function);
    }
    return result;
}

static bool starts_as_usual(const layer *l) {
    return l->options.init == CT_INIT_FAN_IN && isnan(l->options.scale);
}

/* `init` and `scale` are PyTorch's, and hold unless the options have others. */
static ct_tensor *weight_of(const layer *l, const char *name, int rank, const int64_t *shape,
                            ct_init init, double scale) {
    if (!starts_as_usual(l)) {
        init = l->options.init;
        scale = isnan(l->options.scale) ? 1 : l->options.scale;
    }
    return ct_module_parameter(l->module, name, rank, shape, init, scale);
}

/* It follows a weight, so that a failure there is the one reported. */
static ct_tensor *bias_of(const layer *l, const char *name, const ct_tensor *weight, double bound) {
    if (!weight || !l->options.bias)
        return weight ? ct_none() : NULL;
    bool is_zero = bound == 0 || !starts_as_usual(l);
    return ct_module_parameter(l->module, name, 1, ct_shape(weight),
                               is_zero ? CT_INIT_CONSTANT : CT_INIT_UNIFORM, is_zero ? 0 : bound);
}

static double inverse_root(double count) {
    return count > 0 ? 1 / sqrt(count) : 0;
}

ct_tensor *ct_module_linear(ct_module *module, const char *name, ct_tensor *x, int64_t outputs,
                            const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_linear", module, name, x, 1, options))
        return NULL;
    int64_t inputs = ct_size(x, -1);
    ct_tensor *weight = weight_of(&l, "weight", SHAPE(outputs, inputs), CT_INIT_FAN_IN, 1);
    ct_tensor *bias = bias_of(&l, "bias", weight, inverse_root((double)inputs));
    return leave(&l, ct_linear(x, weight, bias));
}

ct_tensor *ct_module_conv2d(ct_module *module, const char *name, ct_tensor *x, int64_t channels,
                            int64_t height, int64_t width, const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_conv2d", module, name, x, 3, options))
        return NULL;
    const ct_layer_options *o = &l.options;
    int64_t inputs = ct_size(x, -3);
    if (o->groups < 1 || inputs % o->groups != 0 || channels % o->groups != 0)
        return leave(&l,
                     cti_fail_null(CT_ERROR_SHAPE,
                                   "%lld groups do not divide %lld channels in and %lld out",
                                   (long long)o->groups, (long long)inputs, (long long)channels));
    inputs /= o->groups;
    ct_tensor *weight =
        weight_of(&l, "weight", SHAPE(channels, inputs, height, width), CT_INIT_FAN_IN, 1);
    double fan_in = (double)inputs * (double)height * (double)width;
    ct_tensor *bias = bias_of(&l, "bias", weight, inverse_root(fan_in));
    ct_conv_options geometry = {sizeof geometry,
                                {o->stride[0], o->stride[1]},
                                {o->padding[0], o->padding[1]},
                                {o->dilation[0], o->dilation[1]},
                                o->groups};
    return leave(&l, ct_conv2d(x, weight, bias, &geometry));
}

ct_tensor *ct_module_embedding(ct_module *module, const char *name, ct_tensor *indices,
                               int64_t count, int64_t width, const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_embedding", module, name, indices, 0, options))
        return NULL;
    ct_tensor *weight = weight_of(&l, "weight", SHAPE(count, width), CT_INIT_NORMAL, 1);
    return leave(&l, ct_embedding(indices, weight, -1));
}

/* ---- Norms ---- */

static ct_tensor *gain_of(const layer *l, int64_t channels) {
    return weight_of(l, "weight", SHAPE(channels), CT_INIT_CONSTANT, 1);
}

ct_tensor *ct_module_layer_norm(ct_module *module, const char *name, ct_tensor *x,
                                const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_layer_norm", module, name, x, 1, options))
        return NULL;
    ct_tensor *gain = gain_of(&l, ct_size(x, -1));
    return leave(&l, ct_layer_norm(x, 1, gain, bias_of(&l, "bias", gain, 0), l.options.eps));
}

ct_tensor *ct_module_rms_norm(ct_module *module, const char *name, ct_tensor *x,
                              const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_rms_norm", module, name, x, 1, options))
        return NULL;
    return leave(&l, ct_rms_norm(x, 1, gain_of(&l, ct_size(x, -1)), l.options.eps));
}

ct_tensor *ct_module_group_norm(ct_module *module, const char *name, ct_tensor *x, int64_t groups,
                                const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_group_norm", module, name, x, 2, options))
        return NULL;
    ct_tensor *gain = gain_of(&l, ct_size(x, 1));
    return leave(&l, ct_group_norm(x, groups, gain, bias_of(&l, "bias", gain, 0), l.options.eps));
}

static ct_tensor *statistic(const layer *l, const char *name, const ct_tensor *gain, double start) {
    if (!gain)
        return NULL;
    return ct_module_buffer(l->module, name, ct_tensor_dtype(gain), 1, ct_shape(gain), start);
}

ct_tensor *ct_module_batch_norm(ct_module *module, const char *name, ct_tensor *x,
                                const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_batch_norm", module, name, x, 2, options))
        return NULL;
    ct_tensor *gain = gain_of(&l, ct_size(x, 1)), *bias = bias_of(&l, "bias", gain, 0);
    ct_batch_norm_options norm = {.size = sizeof norm,
                                  .training = ct_module_is_training(l.module),
                                  .momentum = l.options.momentum,
                                  .eps = l.options.eps};
    norm.running_mean = statistic(&l, "running_mean", bias ? gain : NULL, 0);
    norm.running_var = statistic(&l, "running_var", norm.running_mean, 1);
    ct_tensor *batches =
        norm.running_var ? ct_module_buffer(l.module, "num_batches_tracked", CT_INT64, 0, NULL, 0)
                         : NULL;
    ct_tensor *result = batches ? ct_batch_norm(x, gain, bias, &norm) : NULL;
    if (result && norm.training && ct_add_(batches, ct_scalar_int(1)) != CT_OK)
        result = NULL;
    return leave(&l, result);
}

ct_tensor *ct_module_dropout(ct_module *module, ct_tensor *x, double p) {
    if (cti_check_module("module_dropout", module) != CT_OK)
        return NULL;
    return ct_dropout(x, p, ct_module_is_training(module), NULL);
}

/* ---- Sequences ---- */

static ct_tensor *attend(const layer *l, ct_tensor *x, int64_t heads) {
    int64_t batch = ct_size(x, 0), steps = ct_size(x, 1), width = ct_size(x, 2);
    if (ct_rank(x) != 3 || heads < 1 || width % heads != 0)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input is %s, not [batch, steps, a multiple of %lld heads]",
                             CTI_SHAPE(x), (long long)heads);
    ct_tensor *weight = weight_of(l, "in_proj_weight", SHAPE(3 * width, width), CT_INIT_XAVIER, 1);
    ct_tensor *parts[3], *all = ct_linear(x, weight, bias_of(l, "in_proj_bias", weight, 0));
    if (ct_split(all, (int64_t[]){width, width, width}, 3, -1, parts) != CT_OK)
        return NULL;
    for (int i = 0; i < 3; i++)
        parts[i] = ct_transpose(ct_view(parts[i], SHAPE(batch, steps, heads, width / heads)), 1, 2);

    ct_attention_options attention;
    ct_attention_options_init(&attention, sizeof attention);
    attention.mask = l->options.mask;
    attention.is_causal = l->options.is_causal;
    if (l->options.dropout != 0 && ct_module_is_training(l->module))
        attention.dropout = l->options.dropout;
    x = ct_scaled_dot_product_attention(parts[0], parts[1], parts[2], &attention);
    x = ct_reshape(ct_transpose(x, 1, 2), SHAPE(batch, steps, width));
    weight = x ? weight_of(l, "out_proj.weight", SHAPE(width, width), CT_INIT_FAN_IN, 1) : NULL;
    return ct_linear(x, weight, bias_of(l, "out_proj.bias", weight, 0));
}

ct_tensor *ct_module_attention(ct_module *module, const char *name, ct_tensor *x, int64_t heads,
                               const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_attention", module, name, x, 3, options))
        return NULL;
    return leave(&l, attend(&l, x, heads));
}

/* `weights` gets the count that this returns. */
static int recurrent_weights(const layer *l, ct_cell cell, int64_t inputs, int64_t width,
                             ct_tensor **weights) {
    int64_t rows = (cell == CT_CELL_LSTM ? 4 : cell == CT_CELL_GRU ? 3 : 1) * width;
    double bound = inverse_root((double)width);
    weights[0] = weight_of(l, "weight_ih_l0", SHAPE(rows, inputs), CT_INIT_UNIFORM, bound);
    weights[1] = weights[0]
                     ? weight_of(l, "weight_hh_l0", SHAPE(rows, width), CT_INIT_UNIFORM, bound)
                     : NULL;
    weights[2] = bias_of(l, "bias_ih_l0", weights[1], bound);
    weights[3] = bias_of(l, "bias_hh_l0", weights[2] ? weights[1] : NULL, bound);
    return l->options.bias ? 4 : 2;
}

ct_tensor *ct_module_recurrent(ct_module *module, const char *name, ct_cell cell, ct_tensor *x,
                               int64_t width, ct_recurrent_state *state,
                               const ct_layer_options *options) {
    layer l;
    if (!enter(&l, "module_recurrent", module, name, x, 3, options))
        return NULL;
    if (width < 1 || width > INT32_MAX)
        return leave(&l, cti_fail_null(CT_ERROR_SHAPE, "the width is %lld", (long long)width));
    ct_tensor *weights[4];
    int count = recurrent_weights(&l, cell, ct_size(x, -1), width, weights);
    ct_recurrent_state last;
    ct_tensor *result = ct_recurrent(cell, x, weights, count, state, state ? &last : NULL, NULL);
    if (!result || !state)
        return leave(&l, result);
    /* All three reach the caller's scope, or none does. */
    ct_tensor *kept[] = {ct_keep(result), ct_keep(last.hidden), ct_keep(last.memory)};
    ct_scope_end();
    if (cti_scoped_all(kept, ct_is_none(last.memory) ? 2 : 3) != CT_OK)
        return NULL;
    *state = last;
    return result;
}
