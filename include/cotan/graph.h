/* Graph mode: compiling a function, with its branches, loops, derivatives and optimizer steps.
 *
 * The function is traced: called on tensors that have a shape and no data, while its ops are
 * recorded. A compiled call then gives what a plain call gives, up to rounding: outputs, gradients,
 * writes and prints. What a graph cannot hold, such as ct_item, fails with CT_ERROR_COMPILE and
 * changes no tensor. Tensors that the function reaches through its context are read anew by every
 * call, as are an optimizer's settings. Other values of the host's are read only when tracing. */
#ifndef COTAN_GRAPH_H
#define COTAN_GRAPH_H

#include <cotan/autograd.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_compiled ct_compiled;

typedef struct ct_compile_options {
    size_t size;
    bool decompose; /* false; lower every composite op to primitives */
    bool fuse;      /* true; join elementwise ops and reductions into one pass over memory */
} ct_compile_options;

CT_API void ct_compile_options_init(ct_compile_options *options, size_t size);

/* Nothing is traced until the first call. `context` must outlast the result. NULL on failure. */
CT_API ct_compiled *ct_compile(ct_function *function, void *context, int arg_count,
                               int output_count, const ct_compile_options *options);

/* Runs the graph for these arguments, and stores one reference per output. It traces first if the
 * shapes, strides, dtypes, aliasing or gradient settings are new. The outputs can be differentiated
 * to any order. Several threads may call at once. */
CT_API ct_status ct_compiled_call(ct_compiled *compiled, ct_tensor *const *args,
                                  ct_tensor **outputs);

/* Forgets the graphs. Call it after changing anything but a tensor that the function reads. */
CT_API void ct_compiled_reset(ct_compiled *compiled);

CT_API int64_t ct_compiled_trace_count(const ct_compiled *compiled);

/* NULL is ignored. Outputs stay valid, and so does their history. */
CT_API void ct_compiled_free(ct_compiled *compiled);

typedef enum ct_graph_format {
    CT_GRAPH_TEXT = 0,
    CT_GRAPH_DOT = 1,      /* for Graphviz */
    CT_GRAPH_OP_NAMES = 2, /* one on each line */
} ct_graph_format;

/* Writes the optimized graph for these arguments without running it, as snprintf would: it returns
 * the whole length, and stores what fits in `capacity` with a closing NUL. -1 on failure. */
CT_API int64_t ct_compiled_graph(ct_compiled *compiled, ct_tensor *const *args,
                                 ct_graph_format format, char *text, size_t capacity);

/* True while this thread traces. */
CT_API bool ct_is_tracing(void);

/* ---- Control flow. A condition is a tensor of one element. These work in eager mode too. ---- */

/* Calls `if_true` or `if_false` on `args`. Their outputs must agree in shape and dtype. Tracing
 * calls both. */
CT_API ct_status ct_cond(ct_tensor *condition, ct_function *if_true, ct_function *if_false,
                         void *context, ct_tensor *const *args, ct_tensor **outputs,
                         int output_count);

/* While the one output of `condition` is true, replaces the `count` carried tensors by the outputs
 * of `body`, which keep their shapes and dtypes. Tracing calls each a few times. */
CT_API ct_status ct_while(ct_function *condition, ct_function *body, void *context,
                          ct_tensor *const *carried, int count, ct_tensor **results);

/* Fails with CT_ERROR_CHECK and `message` unless the condition is true. In a graph, it is the
 * compiled call that fails. */
CT_API ct_status ct_check(ct_tensor *condition, const char *message);

/* Has running graphs call `interrupt` every few milliseconds of a loop, on the thread that runs
 * them. If it returns true, the call fails with CT_ERROR_INTERRUPTED. NULL removes it. Call it
 * while no graph runs. */
CT_API void ct_set_interrupt(bool (*interrupt)(void *context), void *context);

#ifdef __cplusplus
}
#endif
#endif
