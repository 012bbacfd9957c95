/* NAdam, RAdam, RMSprop, Adadelta, Adagrad and L-BFGS. */
#include "api_support.h"

/* One number under the published rules. */
typedef struct reference {
    double value, mean, square, other, product;
    int steps;
} reference;

static double running(double *average, double keep, double value) {
    return *average = keep * *average + (1 - keep) * value;
}

static double nadam_move(reference *r, const ct_optimizer_options *o, double grad) {
    double mu = o->beta1 * (1 - pow(0.96, r->steps * o->momentum_decay) / 2);
    double next_mu = o->beta1 * (1 - pow(0.96, (r->steps + 1) * o->momentum_decay) / 2);
    r->product *= mu;
    double ahead = next_mu * running(&r->mean, o->beta1, grad) / (1 - r->product * next_mu);
    double square = running(&r->square, o->beta2, grad * grad) / (1 - pow(o->beta2, r->steps));
    return (ahead + (1 - mu) * grad / (1 - r->product)) / (sqrt(square) + o->eps);
}

static double radam_move(reference *r, const ct_optimizer_options *o, double grad) {
    double mean = running(&r->mean, o->beta1, grad) / (1 - pow(o->beta1, r->steps));
    double square = running(&r->square, o->beta2, grad * grad), faded = pow(o->beta2, r->steps);
    double limit = 2 / (1 - o->beta2) - 1, rho = limit - 2 * r->steps * faded / (1 - faded);
    double rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho);
    return rho > 5 ? mean * sqrt(rectifier * (1 - faded)) / (sqrt(square) + o->eps) : mean;
}

static double rmsprop_move(reference *r, const ct_optimizer_options *o, double grad) {
    double mean = running(&r->mean, o->alpha, grad);
    double variance = running(&r->square, o->alpha, grad * grad) - mean * mean;
    return r->other = o->momentum * r->other + grad / (sqrt(variance) + o->eps);
}

static double adadelta_move(reference *r, const ct_optimizer_options *o, double grad) {
    double move =
        grad * sqrt((r->other + o->eps) / (running(&r->square, o->rho, grad * grad) + o->eps));
    running(&r->other, o->rho, move * move);
    return move;
}

static double adagrad_move(reference *r, const ct_optimizer_options *o, double grad) {
    r->square += grad * grad;
    return grad / (sqrt(o->initial_accumulator_value + r->square) + o->eps) /
           (1 + (r->steps - 1) * o->lr_decay);
}

TEST(test_the_rules) {
    static const struct {
        ct_optimizer_kind kind;
        double (*move)(reference *, const ct_optimizer_options *, double);
        double default_lr;
        const char *state;
    } rules[] = {
        {CT_NADAM, nadam_move, 0.002, "mu_product"},  {CT_RADAM, radam_move, 0.001, "exp_avg_sq"},
        {CT_RMSPROP, rmsprop_move, 0.01, "grad_avg"}, {CT_ADADELTA, adadelta_move, 1, "acc_delta"},
        {CT_ADAGRAD, adagrad_move, 0.01, "sum"},
    };
    for (int i = 0; i < COUNT(rules); i++) {
        ct_optimizer_options o;
        ct_optimizer_options_init(&o, sizeof o, rules[i].kind);
        assert_near(o.lr, rules[i].default_lr, 0);
        o.lr = o.eps = o.weight_decay = 0.1;
        o.momentum = o.momentum_decay = o.alpha = o.lr_decay = 0.6;
        o.rho = o.beta2 = o.initial_accumulator_value = 0.9;
        o.centered = true;
        reference expected = {.value = 2, .product = 1};
        ct_tensor *x = leaf(DOUBLES(2));
        ct_optimizer *optimizer = ct_optimizer_new(rules[i].kind, &x, 1, &o);
        for (expected.steps = 1; expected.steps <= 8; expected.steps++) {
            double grad = 3 * cos(expected.steps);
            assert_ok(ct_tensor_set_grad(x, DOUBLES(grad)));
            assert_ok(ct_optimizer_step(optimizer));
            double move = rules[i].move(&expected, &o, grad + o.weight_decay * expected.value);
            expected.value -= o.lr * move;
            assert_values(x, expected.value);
        }
        assert_int_equal(ct_numel(ct_optimizer_get_state(optimizer, x, rules[i].state)), 1);
        ct_optimizer_free(optimizer);
    }
}

typedef struct valley {
    ct_tensor *x, *y;
    int calls_left;
} valley;

/* Rosenbrock's function, which is least at (1, 1). */
static ct_status descend(void *context, double *loss) {
    valley *v = context;
    if (v->calls_left-- == 0)
        return ct_set_error(CT_ERROR_CALLBACK, "no more calls");
    ct_tensor *across = ct_square(ct_sub(v->y, ct_square(v->x)));
    ct_tensor *height = ct_addcmul(ct_square(ct_sub(v->x, ct_scalar(1))), across, ct_scalar(100));
    *loss = ct_item(height);
    return ct_backward(height);
}

TEST(test_lbfgs_goes_on_after_its_closure_failed) {
    valley v = {leaf(DOUBLES(-1.2)), leaf(DOUBLES(1)), 1};
    ct_lbfgs_options options;
    ct_lbfgs_options_init(&options, sizeof options);
    options.max_iter = 100;
    options.tolerance_change = 0;
    options.strong_wolfe = true;
    ct_lbfgs *lbfgs = ct_lbfgs_new(TENSORS(v.x, v.y), &options);
    assert_int_equal(ct_lbfgs_step(lbfgs, descend, &v, NULL), CT_ERROR_CALLBACK);
    assert_values(v.x, -1.2);
    double loss;
    assert_ok(ct_lbfgs_step(lbfgs, descend, &v, &loss));
    assert_near(loss, 24.2, 1e-12);
    assert_near(ct_item(v.x), 1, 1e-6);
    assert_near(ct_item(v.y), 1, 1e-6);
    ct_lbfgs_free(lbfgs);
}

TEST(test_lbfgs_refuses_bad_arguments) {
    ct_tensor *x = leaf(DOUBLES(1));
    ct_lbfgs_options options;
    ct_lbfgs_options_init(&options, sizeof options);
    options.lr = -1;
    assert_no_result(ct_lbfgs_new(&x, 1, &options), CT_ERROR_VALUE, "LBFGS: Invalid learning rate");
    assert_no_result(ct_lbfgs_new(TENSORS(x, x), NULL), CT_ERROR_VALUE, "LBFGS");
    assert_no_result(ct_lbfgs_new(TENSORS(INTEGERS(1)), NULL), CT_ERROR_DTYPE, "LBFGS");
    ct_lbfgs *lbfgs = ct_lbfgs_new(&x, 1, NULL);
    assert_fails(ct_lbfgs_step(lbfgs, NULL, NULL, NULL), CT_ERROR_VALUE, "LBFGS");
    ct_lbfgs_free(lbfgs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_the_rules),
        SCOPED(test_lbfgs_goes_on_after_its_closure_failed),
        SCOPED(test_lbfgs_refuses_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
