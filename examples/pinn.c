/* A physics-informed network: it learns the solution of u'' + u = 0 with u(0) = 0 and u'(0) = 1
 * from the equation alone, and is then checked against sin(x). The whole step is compiled, with its
 * second derivative and the optimizer. */
#include <cotan/cotan.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 3, PARAMS = 2 * LAYERS, WIDTH = 24, POINTS = 48, STEPS = 3000 };
static const double END = 3, LEARNING_RATE = 0.01, TOLERANCE = 0.005;

typedef struct model {
    ct_tensor *params[PARAMS]; /* each layer's weight, then its bias */
    ct_optimizer *optimizer;
} model;

static bool init_model(model *m) {
    const int64_t widths[LAYERS + 1] = {1, WIDTH, WIDTH, 1};
    for (int i = 0; i < PARAMS; i++) {
        int64_t shape[] = {widths[i / 2 + 1], widths[i / 2]};
        double bound = 1 / sqrt((double)shape[1]);
        m->params[i] = ct_empty(CT_FLOAT32, i % 2 ? 1 : 2, shape);
        if (ct_uniform_(m->params[i], -bound, bound, NULL) != CT_OK ||
            ct_set_requires_grad(m->params[i], true) != CT_OK)
            return false;
    }
    m->optimizer = ct_optimizer_new(CT_ADAM, m->params, PARAMS, NULL);
    return m->optimizer != NULL;
}

/* x + x² net(x) meets both conditions at 0, whatever the weights. */
static ct_tensor *solution(const model *m, ct_tensor *x) {
    ct_tensor *h = x;
    for (int i = 0; i < PARAMS; i += 2)
        h = ct_linear(i ? ct_tanh(h) : h, m->params[i], m->params[i + 1]);
    return ct_addcmul(x, ct_square(x), h);
}

/* Each row of y depends on that row of x alone, so the gradient of the sum has all the slopes. */
static ct_tensor *slope(ct_tensor *y, ct_tensor *x) {
    ct_backward_options options;
    ct_backward_options_init(&options, sizeof options);
    options.create_graph = true;
    ct_tensor *sum = ct_sum(y, NULL, 0, false), *result = NULL;
    ct_autograd_grad(&sum, 1, &x, 1, &result, &options);
    return result;
}

/* Draws new points, learns from them, and puts out the loss. */
static ct_status train_step(void *context, ct_tensor *const *args, ct_tensor **loss) {
    (void)args;
    const model *m = context;
    ct_tensor *x = ct_mul(ct_rand(CT_FLOAT32, 2, (int64_t[]){POINTS, 1}, NULL), ct_scalar(END));
    ct_set_requires_grad(x, true);
    ct_optimizer_zero_grad(m->optimizer);
    ct_tensor *u = solution(m, x);
    *loss = ct_mean(ct_square(ct_add(slope(slope(u, x), x), u)), NULL, 0, false);
    return ct_backward(*loss) == CT_OK ? ct_optimizer_step(m->optimizer) : ct_error_status();
}

static bool train(model *m) {
    ct_compiled *step = ct_compile(train_step, m, 0, 1, NULL);
    bool ok = step != NULL;
    for (int i = 0; ok && i < STEPS; i++) {
        ct_tensor *loss = NULL;
        ok = ct_optimizer_set_lr(m->optimizer, 0, LEARNING_RATE * (STEPS - i) / STEPS) == CT_OK &&
             ct_compiled_call(step, NULL, &loss) == CT_OK;
        if (ok && (i + 1) % 500 == 0)
            printf("step %4d  loss %.2e\n", i + 1, ct_item(loss));
        ct_release(loss);
    }
    ct_compiled_free(step);
    return ok;
}

/* NaN on failure. */
static double largest_error(const model *m) {
    ct_tensor *x = ct_unsqueeze(ct_linspace(CT_FLOAT32, 0, END, 200), 1);
    return ct_item(ct_amax(ct_abs(ct_sub(solution(m, x), ct_sin(x))), NULL, 0, false));
}

int main(void) {
    model m = {0};
    ct_scope_begin();
    ct_manual_seed(1);
    double error = init_model(&m) && train(&m) ? largest_error(&m) : NAN;
    if (isnan(error))
        fprintf(stderr, "error: %s\n", ct_error());
    else
        printf("largest error against sin(x): %.5f\n", error);
    ct_optimizer_free(m.optimizer);
    ct_scope_end();
    return error < TOLERANCE ? EXIT_SUCCESS : EXIT_FAILURE;
}
