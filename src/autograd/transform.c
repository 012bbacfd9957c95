/* Differentiating a function by its arguments and parameters. */
#include "autograd/transform.h"

#include "autograd/backward.h"
#include "autograd/host_function.h"
#include "base/memory.h"
#include "base/options.h"
#include "dispatch/history.h"
#include "ops/family.h"

typedef struct source {
    ct_tensor *held;   /* an argument's stand-in, or a parameter */
    bool was_constant; /* a parameter that requires grad for this call only */
} source;

struct cti_differentiation {
    int arg_count, count;
    bool was_enabled;
    ct_tensor **edges; /* the sources as they were at the start, whatever the function writes */
    source sources[];
};

static size_t run_bytes(int count) {
    return sizeof(cti_differentiation) + (size_t)count * (sizeof(source) + sizeof(ct_tensor *));
}

/* A node of its own makes the argument count apart from any other use of the same tensor. */
static ct_status add_argument(cti_differentiation *run, int i, ct_tensor *arg) {
    ct_tensor constant;
    cti_borrow_view(&constant, arg, &arg->layout);
    cti_node *node =
        cti_node_over(CTI_NODE_IDENTITY, run->was_enabled && arg->node ? arg : &constant, NULL);
    if (!node)
        return CT_ERROR_MEMORY;
    run->edges[i] = cti_with_history(arg, node, 0);
    ct_tensor *stand_in = run->sources[i].held = cti_with_history(arg, node, 0);
    cti_node_unref(node);
    if (!stand_in || !run->edges[i])
        return CT_ERROR_MEMORY;
    stand_in->untracked = arg->node || arg->untracked;
    return CT_OK;
}

static ct_status add_parameter(cti_differentiation *run, int i, ct_tensor *param) {
    run->sources[i] = (source){cti_ref(param), !param->node};
    CTI_TRY(ct_set_requires_grad(param, true));
    run->edges[i] = cti_with_history(param, cti_node_of(param), param->node_output);
    return run->edges[i] ? CT_OK : CT_ERROR_MEMORY;
}

static ct_status add_sources(cti_differentiation *run, ct_tensor *const *args,
                             ct_tensor *const *params) {
    for (int i = 0; i < run->count; i++) {
        bool is_arg = i < run->arg_count;
        ct_tensor *tensor = is_arg ? args[i] : params[i - run->arg_count];
        CTI_TRY(cti_check_and_refresh("grad", tensor));
        if (cti_require_float(is_arg ? "an argument to differentiate by" : "a parameter", tensor) !=
                CT_OK ||
            (is_arg ? add_argument : add_parameter)(run, i, tensor) != CT_OK)
            return cti_name_error("grad");
    }
    return CT_OK;
}

cti_differentiation *cti_differentiation_begin(ct_tensor *const *args, int arg_count,
                                               ct_tensor *const *params, int param_count,
                                               ct_tensor **stand_ins) {
    if (arg_count < 0 || param_count < 0 || (arg_count > 0 && !args) ||
        (param_count > 0 && !params))
        return cti_fail_null(CT_ERROR_VALUE, "grad: a list is NULL, or its count is negative");
    int count = arg_count + param_count;
    cti_differentiation *run = cti_alloc(run_bytes(count));
    if (!run) {
        cti_name_error("grad");
        return NULL;
    }
    *run = (cti_differentiation){arg_count, count, ct_set_grad_enabled(true),
                                 (ct_tensor **)(run->sources + count)};
    for (int i = 0; i < count; i++) {
        run->sources[i] = (source){0};
        run->edges[i] = NULL;
    }
    if (add_sources(run, args, params) != CT_OK) {
        cti_differentiation_end(run);
        return NULL;
    }
    for (int i = 0; i < arg_count; i++)
        stand_ins[i] = run->sources[i].held;
    return run;
}

ct_status cti_differentiation_finish(cti_differentiation *run, ct_tensor *const *outputs,
                                     ct_tensor *const *cotangents, int count, ct_tensor **grads) {
    cti_request request = {
        .name = "grad",
        .outputs = outputs,
        .output_count = count,
        .inputs = run->edges,
        .input_count = run->count,
        .is_total = true,
        .barrier_count = run->arg_count,
        /* The function may have read results whose history the caller still needs. */
        .options = {.cotangents = cotangents,
                    .retain_graph = true,
                    .create_graph = run->was_enabled,
                    .allow_unused = true},
    };
    return cti_compute_grads(&request, grads);
}

void cti_differentiation_end(cti_differentiation *run) {
    ct_set_grad_enabled(run->was_enabled);
    for (int i = 0; i < run->count; i++) {
        if (run->sources[i].was_constant)
            cti_set_history(run->sources[i].held, NULL, 0);
        cti_unref(run->sources[i].held);
        cti_unref(run->edges[i]);
    }
    cti_free(run, run_bytes(run->count));
}

void ct_grad_options_init(ct_grad_options *options, size_t size) {
    ct_grad_options defaults = {.size = sizeof defaults};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static void drop_all(ct_tensor **tensors, int count) {
    for (int i = 0; i < count; i++) {
        ct_release(tensors[i]);
        tensors[i] = NULL;
    }
}

/* With grad mode off outside, results have no history. */
static ct_status detach_all(ct_tensor **outputs, int count) {
    for (int i = 0; i < count; i++) {
        ct_tensor *recorded = outputs[i];
        outputs[i] = ct_detach(recorded);
        ct_release(recorded);
        if (!outputs[i])
            return cti_failed();
    }
    return CT_OK;
}

ct_status ct_value_and_grad(ct_function *function, void *context, ct_tensor *const *args,
                            int arg_count, ct_tensor **outputs, int output_count, ct_tensor **grads,
                            const ct_grad_options *options) {
    ct_grad_options chosen;
    ct_grad_options_init(&chosen, sizeof chosen);
    CTI_TRY(cti_read_options("value_and_grad", &chosen, sizeof chosen, options));
    int grad_count = arg_count + chosen.param_count;
    if (!function || arg_count < 0 || output_count < 0 || chosen.param_count < 0 ||
        (output_count > 0 && !outputs) || (grad_count > 0 && !grads))
        return cti_fail(CT_ERROR_VALUE,
                        "value_and_grad: the function or an array is NULL, or a count is negative");
    size_t bytes = (size_t)arg_count * sizeof(ct_tensor *);
    ct_tensor **stand_ins = cti_alloc(bytes);
    cti_differentiation *run = NULL;
    if (stand_ins)
        run = cti_differentiation_begin(args, arg_count, chosen.params, chosen.param_count,
                                        stand_ins);
    else
        cti_name_error("value_and_grad");
    /* Only now, since either may be the array of the arguments. */
    for (int i = 0; i < output_count; i++)
        outputs[i] = NULL;
    for (int i = 0; i < grad_count; i++)
        grads[i] = NULL;
    ct_status status = run ? cti_call_host_function("value_and_grad", function, context, stand_ins,
                                                    outputs, output_count)
                           : cti_failed();
    if (status == CT_OK)
        status = cti_adopt_outputs("value_and_grad", outputs, output_count);
    if (status == CT_OK)
        status = cti_differentiation_finish(run, outputs, chosen.cotangents, output_count, grads);
    if (run)
        cti_differentiation_end(run);
    cti_free(stand_ins, bytes);
    if (status == CT_OK && cti_scoped_all(grads, grad_count) != CT_OK)
        status = cti_name_error("value_and_grad");
    if (status == CT_OK && !ct_is_grad_enabled())
        status = detach_all(outputs, output_count);
    if (status != CT_OK) {
        drop_all(outputs, output_count);
        drop_all(grads, grad_count);
    }
    return status;
}
