/* Optimizers and gradient norms. */
#include "api_support.h"

static ct_optimizer_options defaults(ct_optimizer_kind kind) {
    ct_optimizer_options options;
    ct_optimizer_options_init(&options, sizeof options, kind);
    return options;
}

/* One number under the rules that PyTorch documents. */
typedef struct reference {
    double value, mean, scale, greatest;
    int steps;
} reference;

static void reference_step(reference *r, ct_optimizer_kind kind, const ct_optimizer_options *o,
                           double grad) {
    r->steps++;
    grad = o->maximize ? -grad : grad;
    if (kind == CT_ADAMW)
        r->value *= 1 - o->lr * o->weight_decay;
    else
        grad += o->weight_decay * r->value;
    if (kind == CT_SGD) {
        r->mean = r->steps == 1 ? grad : o->momentum * r->mean + (1 - o->dampening) * grad;
        r->value -= o->lr * (o->nesterov ? grad + o->momentum * r->mean : r->mean);
        return;
    }
    r->mean = o->beta1 * r->mean + (1 - o->beta1) * grad;
    double rate = o->lr / (1 - pow(o->beta1, r->steps));
    if (kind == CT_ADAMAX) {
        r->scale = fmax(o->beta2 * r->scale, fabs(grad) + o->eps);
        r->value -= rate * r->mean / r->scale;
        return;
    }
    r->scale = o->beta2 * r->scale + (1 - o->beta2) * grad * grad;
    r->greatest = fmax(r->greatest, r->scale);
    double squares = (o->amsgrad ? r->greatest : r->scale) / (1 - pow(o->beta2, r->steps));
    r->value -= rate * r->mean / (sqrt(squares) + o->eps);
}

/* A `stride` of 2 leaves gaps in the parameters, which the one-pass kernel does not take. */
static void check_rule(ct_optimizer_kind kind, int64_t stride) {
    ct_optimizer_options options[] = {defaults(kind), defaults(kind), defaults(kind)};
    options[1].weight_decay = 0.1;
    options[1].momentum = options[2].momentum = 0.8;
    options[1].dampening = 0.3;
    options[1].beta2 = 0.5;
    options[1].amsgrad = options[2].nesterov = options[2].maximize = true;
    options[2].eps = 0.1;
    reference expected[3];
    ct_tensor *params[3];
    for (int i = 0; i < 3; i++) {
        expected[i] = (reference){.value = 2};
        params[i] = leaf(ct_slice(DOUBLES(2, 2, 2, 2), 0, 0, 2 * stride, stride));
    }
    ct_optimizer *optimizer = ct_optimizer_new(kind, params, 1, NULL);
    assert_ok(ct_optimizer_add_group(optimizer, params + 1, 1, &options[1]));
    assert_ok(ct_optimizer_add_group(optimizer, params + 2, 1, NULL));
    assert_ok(ct_optimizer_set_options(optimizer, 2, &options[2]));
    for (int step = 0; step < 6; step++) {
        assert_ok(ct_optimizer_set_lr(optimizer, 1, options[1].lr = 0.1 / (step + 1)));
        assert_ok(ct_optimizer_zero_grad(optimizer));
        double grad = 3 * cos(step) / (step + 1);
        for (int i = 0; i < 3; i++) {
            if (i == step)
                continue; /* no gradient, and so no update */
            assert_ok(ct_backward(total(ct_mul(params[i], ct_scalar(grad)))));
            reference_step(&expected[i], kind, &options[i], grad);
        }
        assert_ok(ct_optimizer_step(optimizer));
        for (int i = 0; i < 3; i++)
            assert_values(params[i], expected[i].value, expected[i].value);
    }
    ct_optimizer_free(optimizer);
}

TEST(test_the_rules_with_groups) {
    for (ct_optimizer_kind kind = CT_SGD; kind <= CT_ADAMAX; kind++) {
        check_rule(kind, 1);
        check_rule(kind, 2);
    }
    assert_near(defaults(CT_ADAMAX).lr, 0.002, 0);
    assert_near(defaults(CT_ADAMW).weight_decay, 0.01, 0);
}

/* The network and the figures are those of MindSpore's test of its Adamax. */
TEST(test_known_values_of_adamax) {
    static const struct {
        double lr[2], beta2, eps, weight[4], bias[4];
    } rows[] = {
        {{0.001, 0.001}, 0.999, 1e-7, {0, 11.184156, -6.708555}, {0, 0.863494, -0.516336}},
        {{0.01, 0.01}, 0.98, 1e-6, {0, -4.028914, 3.108592}, {0, -0.048095, 0.062057}},
        {{0.0018, 0.0022}, 0.999, 1e-8, {0, 11.072789, -6.816749}, {0, 0.856145, -0.523488}},
    };
    for (int row = 0; row < COUNT(rows); row++) {
        ct_tensor *w1 = leaf(MATRIX(
            4, 0.03909272, 0.08893055, -0.259909, -0.459185, -0.0195536, 0.12977135, -0.62942827,
            -0.53132117, 0.1542052, 0.6513571, -0.06453168, 0.44788414, -0.3775454, 0.6520292,
            0.444174, -0.59306043, 0.2712369, 0.20890862, 0.6859066, 0.6629662, 0.4724893,
            -0.34384444, -0.16007674, 0.21797538, -0.3865972, 0.26727962, 0.23178828, -0.24629539,
            -0.68038213, -0.31262863, 0.10493469, -0.28973007));
        ct_tensor *w2 = leaf(MATRIX(1, -0.6079024, -1.005364, 0.59004724, 0.7289244));
        ct_tensor *b1 = leaf(FLOATS(0, 0, 0, 0)), *b2 = leaf(FLOATS(0));
        ct_optimizer_options options = defaults(CT_ADAMAX);
        options.lr = rows[row].lr[0];
        options.beta2 = rows[row].beta2;
        options.eps = rows[row].eps;
        ct_optimizer *optimizer = ct_optimizer_new(CT_ADAMAX, TENSORS(w1, b1), &options);
        options.lr = rows[row].lr[1];
        assert_ok(ct_optimizer_add_group(optimizer, TENSORS(w2, b2), &options));
        for (int step = 0; step < 20; step++) {
            ct_tensor *hidden = ct_relu(ct_linear(ct_full(CT_FLOAT32, SHAPE(2, 8), step), w1, b1));
            ct_tensor *label = ct_full(CT_FLOAT32, SHAPE(2, 1), step + 1);
            assert_ok(ct_optimizer_zero_grad(optimizer));
            assert_ok(ct_backward(ct_l1_loss(ct_linear(hidden, w2, b2), label, NULL)));
            assert_ok(ct_optimizer_step(optimizer));
        }
        const float *weight = ct_data(ct_optimizer_get_state(optimizer, w1, "exp_avg"));
        const float *bias = ct_data(ct_optimizer_get_state(optimizer, b1, "exp_avg"));
        for (int i = 0; i < 32; i++)
            assert_near(weight[i], rows[row].weight[i / 8], 1e-4);
        for (int i = 0; i < 4; i++)
            assert_near(bias[i], rows[row].bias[i], 1e-4);
        ct_optimizer_free(optimizer);
    }
}

static void step_with(ct_optimizer *optimizer, ct_tensor *param, ct_tensor *grad) {
    assert_ok(ct_tensor_set_grad(param, grad));
    assert_ok(ct_optimizer_step(optimizer));
}

TEST(test_state_resumes_and_is_not_shared) {
    ct_tensor *a = leaf(DOUBLES(1));
    ct_optimizer *first = ct_optimizer_new(CT_ADAM, &a, 1, NULL);
    assert_true(ct_is_none(ct_optimizer_get_state(first, a, "step")));
    step_with(first, a, DOUBLES(2));
    ct_tensor *b = leaf(ct_clone(ct_detach(a)));
    ct_optimizer *second = ct_optimizer_new(CT_ADAM, &b, 1, NULL);
    const char *names[] = {"step", "exp_avg", "exp_avg_sq"};
    for (int i = 0; i < COUNT(names); i++)
        assert_ok(ct_optimizer_set_state(second, b, names[i],
                                         ct_optimizer_get_state(first, a, names[i])));
    step_with(second, b, DOUBLES(-5));
    assert_values(ct_optimizer_get_state(first, a, "step"), 1);
    assert_values(ct_optimizer_get_state(first, a, "exp_avg"), 0.2);
    step_with(first, a, DOUBLES(-5));
    assert_values(b, ct_item(a));
    ct_optimizer_free(first);
    ct_optimizer_free(second);
}

TEST(test_half_parameters_have_float32_state) {
    for (ct_optimizer_kind kind = CT_ADAM; kind <= CT_ADAMAX; kind += 2) {
        ct_tensor *param = leaf(vector_of(CT_FLOAT16, NUMBERS(1, 1)));
        ct_optimizer *optimizer = ct_optimizer_new(kind, &param, 1, NULL);
        assert_ok(ct_optimizer_set_lr(optimizer, 0, 0.125));
        step_with(optimizer, param, vector_of(CT_FLOAT16, NUMBERS(0, 1)));
        assert_values(param, 1, 0.875);
        assert_ok(ct_optimizer_set_state(optimizer, param, "exp_avg", param));
        ct_tensor *mean = ct_optimizer_get_state(optimizer, param, "exp_avg");
        assert_int_equal(ct_tensor_dtype(mean), CT_FLOAT32);
        ct_optimizer_free(optimizer);
    }
}

TEST(test_bad_arguments_change_nothing) {
    ct_tensor *x = leaf(FLOATS(1)), *y = leaf(FLOATS(1));
    assert_no_result(ct_optimizer_new(CT_SGD, TENSORS(x, x), NULL), CT_ERROR_VALUE, "optimizer: ");
    assert_no_result(ct_optimizer_new(CT_SGD, TENSORS(ct_neg(x)), NULL), CT_ERROR_VALUE,
                     "optimizer: ");
    assert_no_result(ct_optimizer_new(CT_SGD, TENSORS(INTEGERS(1)), NULL), CT_ERROR_DTYPE,
                     "optimizer: ");
    ct_optimizer *optimizer = ct_optimizer_new(CT_SGD, &x, 1, NULL);
    assert_fails(ct_optimizer_add_group(optimizer, TENSORS(y, x), NULL), CT_ERROR_VALUE,
                 "optimizer: ");
    assert_fails(ct_optimizer_set_lr(optimizer, 1, 0.1), CT_ERROR_INDEX, "optimizer_set_lr: ");
    assert_fails(ct_optimizer_set_lr(optimizer, 0, NAN), CT_ERROR_VALUE, "SGD: ");
    assert_no_result(ct_optimizer_get_state(optimizer, y, "step"), CT_ERROR_VALUE,
                     "optimizer_get_state: ");
    assert_no_result(ct_optimizer_get_state(optimizer, x, "exp_inf"), CT_ERROR_VALUE,
                     "optimizer_get_state: ");
    assert_fails(ct_optimizer_set_state(optimizer, x, "momentum_buffer", FLOATS(1, 2)),
                 CT_ERROR_SHAPE, "SGD: ");
    step_with(optimizer, x, FLOATS(100));
    assert_values(x, 0.9);

    ct_tensor *read_only = leaf(ct_scalar(1));
    assert_ok(ct_optimizer_add_group(optimizer, &read_only, 1, NULL));
    assert_ok(ct_backward(read_only));
    assert_fails(ct_optimizer_step(optimizer), CT_ERROR_STATE, "optimizer_step: ");
    assert_values(x, 0.9);
    ct_optimizer_free(optimizer);
}

TEST(test_a_step_spoils_the_tape_that_read_the_parameter) {
    ct_tensor *x = leaf(FLOATS(1)), *loss = ct_square(x);
    ct_optimizer *optimizer = ct_optimizer_new(CT_SGD, &x, 1, NULL);
    step_with(optimizer, x, FLOATS(1));
    assert_fails(ct_backward(loss), CT_ERROR_STATE, "backward of ");
    ct_optimizer_free(optimizer);
}

static ct_tensor *with_grad(ct_tensor *grad) {
    ct_tensor *param = leaf(ct_zeros_like(grad));
    assert_ok(ct_tensor_set_grad(param, grad));
    return param;
}

TEST(test_gradient_norms) {
    ct_tensor *params[] = {with_grad(FLOATS(3, -4)), leaf(FLOATS(1)), with_grad(DOUBLES(12)),
                           with_grad(ct_zeros(CT_FLOAT32, SHAPE(0)))};
    ct_tensor *each;
    assert_values(ct_grad_norm(params, 4, 2, &each), 13);
    assert_values(each, 5, 0, 12, 0);
    assert_values(ct_grad_norm(params, 4, 1, NULL), 19);
    assert_values(ct_grad_norm(params, 4, INFINITY, NULL), 12);
    assert_values(ct_grad_norm(NULL, 0, 2, NULL), 0);
    assert_no_result(ct_grad_norm(params, 4, 0, &each), CT_ERROR_VALUE, "grad_norm: ");
    assert_null(each);
}

TEST(test_clipping) {
    ct_tensor *a = with_grad(FLOATS(3)), *b = with_grad(FLOATS(-4));
    assert_values(ct_clip_grad_norm_(TENSORS(a, b), 6, 2), 5);
    assert_no_result(ct_clip_grad_norm_(TENSORS(a, b), -1, 2), CT_ERROR_VALUE, "clip_grad_norm_: ");
    assert_grad(a, 3);
    assert_values(ct_clip_grad_norm_(TENSORS(a, b), 1, 2), 5);
    assert_grad(a, 0.6);
    assert_grad(b, -0.8);

    ct_tensor *half = with_grad(vector_of(CT_FLOAT16, NUMBERS(6e4, 6e4)));
    ct_tensor *norm = ct_clip_grad_norm_(&half, 1, 1, 2);
    assert_int_equal(ct_tensor_dtype(norm), CT_FLOAT32);
    assert_values(norm, 6e4 * M_SQRT2);
    assert_grad(half, 0.70703125, 0.70703125);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_the_rules_with_groups),
        SCOPED(test_known_values_of_adamax),
        SCOPED(test_state_resumes_and_is_not_shared),
        SCOPED(test_half_parameters_have_float32_state),
        SCOPED(test_bad_arguments_change_nothing),
        SCOPED(test_a_step_spoils_the_tape_that_read_the_parameter),
        SCOPED(test_gradient_norms),
        SCOPED(test_clipping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
