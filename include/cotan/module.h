/* Networks with named parameters.
 *
 * A network is a C function that calls the layers below. Each layer makes its parameters the first
 * time that its name is used, sized for its input and initialized as in PyTorch, and finds them
 * again afterwards. So call the function once before making an optimizer, loading or compiling:
 *
 *     ct_tensor *forward(ct_module *net, ct_tensor *x) {
 *         x = ct_relu(ct_module_linear(net, "hidden", x, 128, NULL));
 *         return ct_module_linear(net, "output", x, 10, NULL);
 *     }
 *
 * The tensors are named in UTF-8 as in PyTorch's state_dict, here "hidden.weight", and are made
 * with the default dtype, device and generator. Like a NULL tensor, a NULL module makes a call fail
 * and leaves the message alone. Threads may share a module that has all of its tensors. */
#ifndef COTAN_MODULE_H
#define COTAN_MODULE_H

#include <cotan/optim.h>
#include <cotan/sequence.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_module ct_module;

/* An empty module, in training mode. NULL on failure. */
CT_API ct_module *ct_module_new(void);

/* Frees what ct_module_new gave, with its children. References to its tensors stay valid. NULL and
 * children are ignored. */
CT_API void ct_module_free(ct_module *module);

/* The part of `module` whose names start with "NAME.", or with "NAME.INDEX.". It is a module too,
 * made on first use, and lasts as long as its parent. A dot in any name steps into a child. */
CT_API ct_module *ct_module_child(ct_module *module, const char *name);
CT_API ct_module *ct_module_child_at(ct_module *module, const char *name, int index);

/* The mode of a module and its children, which dropout and batch norm follow. A compiled function
 * that asks for it keeps a graph for each mode. */
CT_API ct_status ct_module_set_training(ct_module *module, bool training);
CT_API bool ct_module_is_training(ct_module *module);

/* ---- Tensors ---- */

/* How a tensor starts. Its fan-in is the product of all of its sizes but the first, and its fan-out
 * that of all but the second. A vector's are both its length. */
typedef enum ct_init {
    CT_INIT_FAN_IN = 0,   /* uniform within scale / sqrt(fan-in), as PyTorch's layers start */
    CT_INIT_CONSTANT = 1, /* all `scale` */
    CT_INIT_UNIFORM = 2,  /* uniform within `scale` of 0 */
    CT_INIT_NORMAL = 3,   /* normal, with a deviation of `scale` */
    CT_INIT_XAVIER = 4,   /* uniform within scale * sqrt(6 / (fan-in + fan-out)) */
    CT_INIT_KAIMING = 5,  /* normal, with a deviation of scale * sqrt(2 / fan-in) */
} ct_init;

/* The tensor of this name, made if it is new, and else checked against what is asked for. A
 * parameter requires grad. A buffer is saved but not trained, and starts with `value` throughout.
 */
CT_API ct_tensor *ct_module_parameter(ct_module *module, const char *name, int rank,
                                      const int64_t *shape, ct_init init, double scale);
CT_API ct_tensor *ct_module_buffer(ct_module *module, const char *name, ct_dtype dtype, int rank,
                                   const int64_t *shape, double value);

/* A parameter or buffer that exists. */
CT_API ct_tensor *ct_module_get(ct_module *module, const char *name);

/* The name of the `index`th parameter or buffer, in the order that they were made, or NULL. */
CT_API const char *ct_module_tensor_name(const ct_module *module, int index);

/* The parameters, in that order, as ct_clip_grad_norm_ and ct_optimizer_add_group take them. The
 * list is borrowed, and lasts until another is made. The count is -1 on failure. */
CT_API ct_tensor *const *ct_module_parameters(const ct_module *module);
CT_API int ct_module_parameter_count(const ct_module *module);

/* ---- Layers ---- */

/* A layer ignores the settings that it does not have. It starts as in PyTorch, unless `init` or
 * `scale` is changed; then its bias starts at 0. */
typedef struct ct_layer_options {
    size_t size;
    bool bias;           /* true */
    bool is_causal;      /* false; attention */
    ct_init init;        /* CT_INIT_FAN_IN; of the weight */
    double scale;        /* NaN, which counts as 1 */
    double eps;          /* 1e-5; the norms */
    double momentum;     /* 0.1; batch norm */
    double dropout;      /* 0; attention, in training */
    ct_tensor *mask;     /* ct_none(); attention, as in ct_attention_options */
    int64_t stride[2];   /* 1; this and the rest are for convolution */
    int64_t padding[2];  /* 0 */
    int64_t dilation[2]; /* 1 */
    int64_t groups;      /* 1 */
} ct_layer_options;

CT_API void ct_layer_options_init(ct_layer_options *options, size_t size);

/* nn.Linear, on the last axis. */
CT_API ct_tensor *ct_module_linear(ct_module *module, const char *name, ct_tensor *x,
                                   int64_t outputs, const ct_layer_options *options);

/* nn.Conv2d. `height` and `width` are the kernel's. */
CT_API ct_tensor *ct_module_conv2d(ct_module *module, const char *name, ct_tensor *x,
                                   int64_t channels, int64_t height, int64_t width,
                                   const ct_layer_options *options);

/* nn.Embedding, with `count` rows. */
CT_API ct_tensor *ct_module_embedding(ct_module *module, const char *name, ct_tensor *indices,
                                      int64_t count, int64_t width,
                                      const ct_layer_options *options);

/* nn.LayerNorm and nn.RMSNorm, on the last axis. */
CT_API ct_tensor *ct_module_layer_norm(ct_module *module, const char *name, ct_tensor *x,
                                       const ct_layer_options *options);
CT_API ct_tensor *ct_module_rms_norm(ct_module *module, const char *name, ct_tensor *x,
                                     const ct_layer_options *options);

/* nn.BatchNorm1d to 3d and nn.GroupNorm, on [batch, channels, ...]. */
CT_API ct_tensor *ct_module_batch_norm(ct_module *module, const char *name, ct_tensor *x,
                                       const ct_layer_options *options);
CT_API ct_tensor *ct_module_group_norm(ct_module *module, const char *name, ct_tensor *x,
                                       int64_t groups, const ct_layer_options *options);

/* nn.MultiheadAttention of x with itself, on [batch, steps, width]. */
CT_API ct_tensor *ct_module_attention(ct_module *module, const char *name, ct_tensor *x,
                                      int64_t heads, const ct_layer_options *options);

/* One layer of nn.RNN, nn.LSTM or nn.GRU, on [steps, batch, width]. It starts from `state` and
 * leaves the last one there, as in ct_recurrent. NULL starts from zeros. */
CT_API ct_tensor *ct_module_recurrent(ct_module *module, const char *name, ct_cell cell,
                                      ct_tensor *x, int64_t width, ct_recurrent_state *state,
                                      const ct_layer_options *options);

/* ct_dropout, in the module's mode. */
CT_API ct_tensor *ct_module_dropout(ct_module *module, ct_tensor *x, double p);

/* ---- Training and checkpoints ---- */

/* An optimizer of all of the parameters. After this or a load, the module refuses to make more,
 * since they would be left out. */
CT_API ct_optimizer *ct_module_optimizer(ct_module *module, ct_optimizer_kind kind,
                                         const ct_optimizer_options *options);

/* Writes the tensors as ct_save does. Unless `optimizer` is NULL it adds what training needs to go
 * on: the optimizer's state, but not its settings, and that of the default generator. */
CT_API ct_status ct_module_save(ct_module *module, ct_optimizer *optimizer, const char *path);

/* Reads such a file, or a state_dict that Python saved. Its names and shapes must be the module's.
 * With an optimizer, it must have been saved with one of the same kind. Without, it may also be a
 * saved program, whose other state is ignored, and which may lack integer buffers. On failure
 * nothing changes. */
CT_API ct_status ct_module_load(ct_module *module, ct_optimizer *optimizer, const char *path);

#ifdef __cplusplus
}
#endif
#endif
