/* Derivatives of any order.
 *
 * Ops on a tensor that requires grad are recorded on a tape, which a backward pass walks. With
 * `create_graph` that pass is recorded too, so its results can be differentiated again. */
#ifndef COTAN_AUTOGRAD_H
#define COTAN_AUTOGRAD_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes a float tensor that no recorded op produced into a leaf that collects gradients, or stops
 * that. */
CT_API ct_status ct_set_requires_grad(ct_tensor *x, bool requires_grad);
CT_API bool ct_requires_grad(ct_tensor *x);
CT_API bool ct_is_leaf(ct_tensor *x);

/* The same memory, with no history. */
CT_API ct_tensor *ct_detach(ct_tensor *x);

/* Turns recording on or off for this thread, and returns the setting that it had. */
CT_API bool ct_set_grad_enabled(bool enabled);
CT_API bool ct_is_grad_enabled(void);

/* The gradient that backward passes have added up in `x`, or ct_none(). */
CT_API ct_tensor *ct_tensor_grad(ct_tensor *x);

/* `grad` has the shape and dtype of `x`, or is ct_none(). */
CT_API ct_status ct_tensor_set_grad(ct_tensor *x, ct_tensor *grad);

/* Makes a tensor that is not a leaf collect its gradient too. */
CT_API ct_status ct_retain_grad(ct_tensor *x);

/* Adds the gradient of a one-element `loss` to each leaf that it depends on, and frees the values
 * that the tape saved. If it fails, no gradient has changed. */
CT_API ct_status ct_backward(ct_tensor *loss);

typedef struct ct_backward_options {
    size_t size;
    ct_tensor *const *cotangents; /* one per output; NULL or ct_none() is 1, for one element only */
    bool retain_graph;            /* keep the saved values, for another pass */
    bool create_graph;            /* record this pass; it implies retain_graph */
    bool allow_unused;            /* give ct_none() for an input that is not used, and no error */
} ct_backward_options;

CT_API void ct_backward_options_init(ct_backward_options *options, size_t size);

/* The general ct_backward. If `input_count` is not 0, only those tensors get gradients. */
CT_API ct_status ct_autograd_backward(ct_tensor *const *outputs, int output_count,
                                      ct_tensor *const *inputs, int input_count,
                                      const ct_backward_options *options);

/* Stores one gradient per input in `grads`, and adds to no leaf. */
CT_API ct_status ct_autograd_grad(ct_tensor *const *outputs, int output_count,
                                  ct_tensor *const *inputs, int input_count, ct_tensor **grads,
                                  const ct_backward_options *options);

/* With this on, on any thread, a backward pass fails at the first derivative that gives a NaN, and
 * names its op. A compiled call counts as one op, and passes inside one are not checked. It returns
 * the setting that there was. */
CT_API bool ct_set_detect_anomaly(bool enabled);

/* ---- Hooks ---- */

typedef struct ct_hook ct_hook;

/* Is lent the whole gradient of a tensor, which it must not write. It returns a reference to a
 * gradient to use in its place, or ct_none() to go on with this one, or NULL after a failure. */
typedef ct_tensor *ct_grad_hook(void *context, ct_tensor *grad);

/* Is lent a leaf, once a pass has added to all of the gradients that it reaches. */
typedef ct_status ct_leaf_hook(void *context, ct_tensor *leaf);

/* `x` requires grad. Its hooks run in the order that they were added, until they are removed or its
 * history is freed. `release` may be NULL, and is called exactly once, on failure too. Unless
 * `handle` is NULL, it gets a handle that ct_hook_remove must end. A traced function can neither
 * add a hook nor run a backward pass that reaches one: that is a CT_ERROR_COMPILE. */
CT_API ct_status ct_register_hook(ct_tensor *x, ct_grad_hook *hook, void *context,
                                  void (*release)(void *context), ct_hook **handle);
CT_API ct_status ct_register_post_accumulate_grad_hook(ct_tensor *x, ct_leaf_hook *hook,
                                                       void *context,
                                                       void (*release)(void *context),
                                                       ct_hook **handle);

/* Removes the hook if it is still there, and ends the handle. NULL is ignored. */
CT_API void ct_hook_remove(ct_hook *hook);

/* ---- Differentiating a function ---- */

/* Stores references in `outputs`, which the caller takes over. Use ct_retain to return an argument.
 * Like every callback it must return, and not throw or longjmp. */
typedef ct_status ct_function(void *context, ct_tensor *const *args, ct_tensor **outputs);

typedef struct ct_grad_options {
    size_t size;
    ct_tensor *const *params; /* other tensors that the function reads, to differentiate by too */
    int param_count;
    ct_tensor *const *cotangents; /* one per output; NULL or ct_none() is all ones */
} ct_grad_options;

CT_API void ct_grad_options_init(ct_grad_options *options, size_t size);

/* Calls `function`, and stores its results in `outputs`, and in `grads` one gradient per argument
 * and then per parameter. Each argument counts apart, even if one tensor is passed twice, and what
 * the outputs do not depend on gets zeros. It works with grad mode off; with it on, the results
 * have history, so calls nest to any depth. It adds to no leaf. A parameter that does not
 * require grad does so during the call, so threads cannot share such a one. */
CT_API ct_status ct_value_and_grad(ct_function *function, void *context, ct_tensor *const *args,
                                   int arg_count, ct_tensor **outputs, int output_count,
                                   ct_tensor **grads, const ct_grad_options *options);

/* ---- Custom gradients ---- */

/* One run of a custom derivative. The tensors that it hands out are borrowed for that run. */
typedef struct ct_pullback ct_pullback;

/* The gradient of an output: zeros if nothing used it, or ct_none() with `skip_zeros`. */
CT_API ct_tensor *ct_pullback_output_grad(ct_pullback *pullback, int output);
CT_API ct_tensor *ct_pullback_saved(ct_pullback *pullback, int index);
CT_API bool ct_pullback_needs(const ct_pullback *pullback, int input);

/* Gives an input's gradient: in its shape, or in one that it broadcasts to. An input that is given
 * none, or ct_none(), gets no gradient. */
CT_API ct_status ct_pullback_set_grad(ct_pullback *pullback, int input, ct_tensor *grad);

typedef enum ct_output_role {
    CT_OUTPUT_DIFFERENTIABLE = 0,
    CT_OUTPUT_CONSTANT = 1,    /* has no gradient */
    CT_OUTPUT_OVERWRITTEN = 2, /* is an input that the forward pass changed in place */
} ct_output_role;

typedef struct ct_gradient_rule {
    size_t size;
    const char *name; /* for messages; it is copied */
    /* Written with ordinary ops, it can be differentiated again. Report failure by ct_set_error. */
    ct_status (*backward)(void *context, ct_pullback *pullback);
    void (*release)(void *context); /* optional; called exactly once, on failure too */
    void *context;
    ct_tensor *const *saved; /* what `backward` will read: inputs, outputs, others, or ct_none() */
    int saved_count;
    const ct_output_role *roles; /* one per output; NULL means that all float ones have gradients */
    bool skip_zeros;
} ct_gradient_rule;

CT_API void ct_gradient_rule_init(ct_gradient_rule *rule, size_t size);

/* Makes `rule` the derivative of `outputs` by `inputs`, in place of any history that the outputs
 * have; compute them with grad mode off. `results` gets one new reference per output, to the same
 * memory. An input may be ct_none(). */
CT_API ct_status ct_custom_gradient(const ct_gradient_rule *rule, ct_tensor *const *inputs,
                                    int input_count, ct_tensor *const *outputs, int output_count,
                                    ct_tensor **results);

#ifdef __cplusplus
}
#endif
#endif
