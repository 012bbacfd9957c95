/* Training that goes through most of the library, for tests of threads and of the host's state. It
 * reports failure by its result, so that any thread or child may run it. */
#ifndef COTAN_TESTS_WORKLOAD_SUPPORT_H
#define COTAN_TESTS_WORKLOAD_SUPPORT_H

#include <cotan/cotan.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORKLOAD_ROWS = 96, WORKLOAD_WIDTH = 64 }; /* enough to wake the pool */

typedef struct workload {
    ct_tensor *weights[2];
    ct_optimizer *optimizer;
} workload;

static inline ct_status is_large(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = ct_gt(ct_amax(ct_abs(args[0]), NULL, 0, false), ct_scalar(0.25));
    return outputs[0] ? CT_OK : ct_error_status();
}

static inline ct_status halve(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = ct_mul(args[0], ct_scalar(0.5));
    return outputs[0] ? CT_OK : ct_error_status();
}

static inline ct_status take_step(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    workload *w = context;
    ct_tensor *hidden = ct_tanh(ct_matmul(args[0], w->weights[0]));
    if (ct_while(is_large, halve, NULL, &hidden, 1, &hidden) != CT_OK)
        return ct_error_status();
    ct_tensor *loss = ct_mean(ct_square(ct_matmul(hidden, w->weights[1])), NULL, 0, false);
    outputs[0] = ct_detach(loss);
    bool is_done = ct_optimizer_zero_grad(w->optimizer) == CT_OK && ct_backward(loss) == CT_OK &&
                   ct_optimizer_step(w->optimizer) == CT_OK;
    return is_done ? CT_OK : ct_error_status();
}

static inline ct_tensor *waves(int64_t rows, int64_t columns) {
    ct_tensor *steps = ct_cumsum(ct_ones(CT_FLOAT32, 1, &(int64_t){rows * columns}), 0);
    return ct_clone(ct_view(ct_sin(ct_square(steps)), 2, (int64_t[]){rows, columns}));
}

/* Takes steps eagerly, compiled and as a loaded program, with a checkpoint in between. It gives the
 * last loss, whose bits are always the same, or -1 after printing the error. */
static inline double run_workload(void) {
    char path[] = "/tmp/cotan-workload-XXXXXX";
    const char *const names[] = {"first", "second"};
    int file = mkstemp(path);
    ct_scope_begin();
    workload w = {{waves(WORKLOAD_WIDTH, WORKLOAD_WIDTH), waves(WORKLOAD_WIDTH, 8)}, NULL};
    ct_tensor *x = waves(WORKLOAD_ROWS, WORKLOAD_WIDTH), *loss = NULL;
    ct_compiled *compiled = ct_compile(take_step, &w, 1, 1, NULL);
    ct_program *program = NULL;
    bool is_done =
        file >= 0 && close(file) == 0 && ct_set_requires_grad(w.weights[0], true) == CT_OK &&
        ct_set_requires_grad(w.weights[1], true) == CT_OK &&
        (w.optimizer = ct_optimizer_new(CT_ADAM, w.weights, 2, NULL)) &&
        take_step(&w, &x, &loss) == CT_OK && ct_save(path, names, w.weights, 2, NULL) == CT_OK &&
        ct_compiled_call(compiled, &x, &loss) == CT_OK &&
        ct_load(path, names, w.weights, 2) == CT_OK &&
        ct_compiled_call(compiled, &x, &loss) == CT_OK &&
        ct_compiled_save(compiled, path, &x, NULL) == CT_OK && (program = ct_program_load(path)) &&
        ct_program_run(program, &x, 1, &loss, 1) == CT_OK &&
        ct_program_run(program, &x, 1, &loss, 1) == CT_OK;
    double last_loss = is_done ? ct_item(loss) : -1;
    if (!is_done)
        (void)fprintf(stderr, "%s\n", ct_error());
    ct_program_free(program);
    ct_compiled_free(compiled);
    ct_optimizer_free(w.optimizer);
    ct_scope_end();
    unlink(path);
    return last_loss;
}

#endif
