/* Backward passes, derivatives of functions, custom gradients and assign. */
#include "api_support.h"

static ct_backward_options recording(void) {
    ct_backward_options options;
    ct_backward_options_init(&options, sizeof options);
    options.create_graph = true;
    return options;
}

/* The gradient of the sum of `y`, which can be differentiated again. */
static ct_tensor *derivative(ct_tensor *y, ct_tensor *x) {
    ct_backward_options options = recording();
    y = total(y);
    assert_ok(ct_autograd_grad(&y, 1, &x, 1, &y, &options));
    return y;
}

TEST(test_backward_adds_to_leaves) {
    ct_tensor *x = leaf(FLOATS(1, 2)), *scale = leaf(DOUBLES(3));
    ct_tensor *y = ct_mul(ct_mul(x, x), scale), *loss = total(y);
    assert_true(ct_requires_grad(y) && !ct_is_leaf(y) && !ct_requires_grad(ct_detach(y)));
    assert_ok(ct_retain_grad(y));
    assert_ok(ct_backward(loss));
    assert_grad(x, 6, 12);
    assert_grad(scale, 5);
    assert_grad(y, 1, 1);
    assert_int_equal(ct_tensor_dtype(ct_tensor_grad(x)), CT_FLOAT32);
    assert_fails(ct_backward(loss), CT_ERROR_STATE, "backward of mul: trying to backward");
    assert_ok(ct_backward(total(x)));
    assert_grad(x, 7, 13);
    assert_ok(ct_tensor_set_grad(x, ct_none()));
    assert_true(ct_is_none(ct_tensor_grad(x)));
}

TEST(test_gradients_share_no_memory) {
    ct_tensor *a = leaf(FLOATS(1, 2)), *b = leaf(FLOATS(3, 4)), *given = FLOATS(5, 6);
    ct_tensor *y = ct_add(a, b), *grads[2];
    ct_backward_options options;
    ct_backward_options_init(&options, sizeof options);
    options.cotangents = &given;
    assert_ok(ct_autograd_backward(&y, 1, NULL, 0, &options));
    assert_ok(ct_autograd_backward(&y, 1, &a, 1, &options));
    assert_grad(a, 10, 12);
    assert_grad(b, 5, 6);
    assert_ok(ct_autograd_grad(&y, 1, TENSORS(a, b), grads, &options));
    assert_ok(ct_zero_(grads[0]));
    assert_values(grads[1], 5, 6);
    assert_values(given, 5, 6);
}

TEST(test_a_cotangent_may_be_a_gradient_so_far) {
    ct_tensor *a = leaf(FLOATS(1)), *b = leaf(FLOATS(1)), *y = ct_add(a, b);
    for (int turn = 0; turn < 2; turn++) {
        assert_ok(ct_tensor_set_grad(a, FLOATS(3)));
        assert_ok(ct_tensor_set_grad(b, FLOATS(3)));
        ct_backward_options options;
        ct_backward_options_init(&options, sizeof options);
        options.cotangents = TENSOR_ARRAY(ct_tensor_grad(turn ? a : b));
        assert_ok(ct_autograd_backward(&y, 1, NULL, 0, &options));
        assert_grad(a, 6);
        assert_grad(b, 6);
    }
}

TEST(test_three_orders) {
    ct_tensor *x = leaf(DOUBLES(0.5)), *y = ct_mul(ct_exp(x), ct_sin(x));
    double e = exp(0.5), s = sin(0.5), c = cos(0.5);
    assert_values(y = derivative(y, x), e * (s + c));
    assert_values(y = derivative(y, x), 2 * e * c);
    assert_values(derivative(y, x), 2 * e * (c - s));
    assert_true(ct_is_none(ct_tensor_grad(x)));
}

TEST(test_a_recorded_gradient_does_not_keep_its_leaf_alive) {
    ct_tensor *x = leaf(DOUBLES(2)), *y = ct_pow(x, ct_scalar(3));
    ct_backward_options options = recording();
    assert_ok(ct_autograd_backward(&y, 1, NULL, 0, &options));
    assert_values(derivative(ct_tensor_grad(x), x), 12);
}

TEST(test_bad_requests) {
    ct_tensor *x = leaf(FLOATS(1, 2)), *unused = leaf(FLOATS(1)), *y = total(x), *grads[2];
    assert_fails(ct_backward(ct_neg(x)), CT_ERROR_SHAPE, "backward: ");
    assert_fails(ct_backward(FLOATS(1)), CT_ERROR_STATE, "backward: ");
    assert_fails(ct_set_requires_grad(INTEGERS(1), true), CT_ERROR_DTYPE, "requires_grad: ");
    assert_fails(ct_set_requires_grad(y, false), CT_ERROR_STATE, "requires_grad: ");
    assert_fails(ct_tensor_set_grad(x, FLOATS(1)), CT_ERROR_SHAPE, "grad: ");
    assert_fails(ct_tensor_set_grad(x, DOUBLES(1, 2)), CT_ERROR_DTYPE, "grad: ");
    assert_fails(ct_autograd_grad(&y, 1, &x, 1, NULL, NULL), CT_ERROR_VALUE, "grad: ");
    assert_fails(ct_autograd_grad(&y, 1, TENSORS(x, unused), grads, NULL), CT_ERROR_STATE,
                 "grad: input 1");
    assert_true(!grads[0] && !grads[1]);
    ct_backward_options options = recording();
    options.allow_unused = true;
    assert_ok(ct_autograd_grad(&y, 1, TENSORS(x, unused), grads, &options));
    assert_values(grads[0], 1, 1);
    assert_true(ct_is_none(grads[1]));
}

TEST(test_a_number_becomes_a_leaf_only_before_its_use) {
    ct_tensor *x = leaf(ct_scalar(3)), *used = ct_scalar(2), *y = ct_mul(x, used);
    assert_fails(ct_set_requires_grad(used, true), CT_ERROR_STATE, "requires_grad: ");
    assert_ok(ct_backward(y));
    assert_grad(x, 2);
}

static ct_status store(ct_tensor **output, ct_tensor *value) {
    *output = value;
    return value ? CT_OK : ct_error_status();
}

static ct_status weighted_product(void *weight, ct_tensor *const *args, ct_tensor **outputs) {
    return store(outputs, ct_mul(ct_mul(ct_square(args[0]), args[1]), weight));
}

TEST(test_value_and_grad) {
    ct_tensor *x = FLOATS(2, 3), *weight = FLOATS(10), *value, *grads[4];
    ct_grad_options options;
    ct_grad_options_init(&options, sizeof options);
    options.params = &weight;
    options.param_count = 1;
    for (int enabled = 0; enabled < 2; enabled++) {
        ct_set_grad_enabled(enabled);
        assert_ok(ct_value_and_grad(weighted_product, weight, TENSORS(x, x, x), &value, 1, grads,
                                    &options));
        assert_values(value, 80, 270);
        assert_values(grads[0], 80, 180);
        assert_values(grads[1], 40, 90);
        assert_values(grads[2], 0, 0);
        assert_values(grads[3], 35);
        assert_true(ct_is_grad_enabled() == enabled && ct_requires_grad(value) == enabled);
        assert_false(ct_requires_grad(weight) || ct_requires_grad(x));
    }
}

/* The derivative of x^4 of the order that `context` points to. */
static ct_status nested(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    int lower = *(int *)context - 1;
    if (lower < 0)
        return store(outputs, ct_pow(args[0], ct_scalar(4)));
    ct_tensor *value;
    return ct_value_and_grad(nested, &lower, args, 1, &value, 1, outputs, NULL);
}

TEST(test_value_and_grad_nests) {
    const double expected[] = {81, 108, 108, 72, 24, 0};
    for (int order = 0; order < COUNT(expected); order++) {
        ct_tensor *x = DOUBLES(3), *result;
        ct_set_grad_enabled(order % 2);
        assert_ok(nested(&order, &x, &result));
        assert_values(result, expected[order]);
    }
}

TEST(test_a_gradient_may_replace_its_argument) {
    ct_tensor *x = DOUBLES(3), *value;
    assert_ok(ct_value_and_grad(nested, &(int){0}, &x, 1, &value, 1, &x, NULL));
    assert_values(x, 108);
}

static ct_status fail_silently(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = ct_retain(args[0]);
    return CT_ERROR_IO;
}

TEST(test_value_and_grad_passes_failures_on) {
    ct_tensor *x = FLOATS(1, 2), *value, *grads[2];
    assert_fails(
        ct_value_and_grad(weighted_product, FLOATS(1, 2, 3), TENSORS(x, x), &value, 1, grads, NULL),
        CT_ERROR_SHAPE, "mul: ");
    assert_fails(ct_value_and_grad(fail_silently, NULL, &x, 1, &value, 1, grads, NULL), CT_ERROR_IO,
                 "value_and_grad: ");
    assert_true(!value && !grads[0]);
    assert_fails(ct_value_and_grad(fail_silently, NULL, &x, 1, &value, 1, NULL, NULL),
                 CT_ERROR_VALUE, "value_and_grad: ");
    assert_fails(
        ct_value_and_grad(fail_silently, NULL, TENSORS(INTEGERS(1)), &value, 1, grads, NULL),
        CT_ERROR_DTYPE, "grad: ");
}

static void count_release(void *count) {
    ++*(int *)count;
}

/* Claims that the derivative is 5 times the saved tensor. */
static ct_status five_times_saved(void *context, ct_pullback *pullback) {
    (void)context;
    assert_true(ct_pullback_needs(pullback, 0) && !ct_pullback_needs(pullback, 1));
    ct_scope_begin();
    ct_tensor *slope = ct_mul(ct_pullback_saved(pullback, 0), ct_scalar(5));
    ct_status status =
        ct_pullback_set_grad(pullback, 0, ct_mul(slope, ct_pullback_output_grad(pullback, 0)));
    ct_scope_end();
    return status;
}

static ct_gradient_rule rule_saving(ct_tensor *const *saved) {
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    rule.name = "fivefold";
    rule.backward = five_times_saved;
    rule.saved = saved;
    rule.saved_count = 1;
    return rule;
}

TEST(test_a_custom_rule_is_differentiated_itself) {
    ct_tensor *x = leaf(DOUBLES(2)), *output = DOUBLES(7), *y;
    ct_gradient_rule rule = rule_saving(&x);
    assert_ok(ct_custom_gradient(&rule, TENSORS(x, ct_none()), &output, 1, &y));
    assert_values(y, 7);
    assert_values(y = derivative(y, x), 10);
    assert_values(derivative(y, x), 5);

    rule = rule_saving(&output);
    assert_ok(ct_custom_gradient(&rule, &x, 1, &output, 1, &y));
    assert_values(y = derivative(y, x), 35);
    assert_values(derivative(y, x), 175);
}

TEST(test_a_custom_rule_is_released_once) {
    ct_tensor *x = leaf(DOUBLES(2)), *output = DOUBLES(7), *y;
    int releases = 0;
    ct_gradient_rule rule = rule_saving(&x);
    rule.release = count_release;
    rule.context = &releases;
    assert_ok(ct_custom_gradient(&rule, &x, 1, &output, 1, &y));
    assert_int_equal(releases, 0);
    ct_release(y);
    assert_int_equal(releases, 1);
    assert_ok(ct_custom_gradient(&rule, TENSORS(ct_detach(x)), &output, 1, &y));
    assert_int_equal(releases, 2);
    assert_fails(ct_custom_gradient(&rule, &x, 1, &output, 1, NULL), CT_ERROR_VALUE,
                 "custom_gradient: ");
    assert_int_equal(releases, 3);
}

TEST(test_roles_of_custom_outputs) {
    ct_tensor *x = leaf(DOUBLES(2, 3)), *base = ct_clone(x), *part = ct_narrow(base, 0, 1, 1);
    ct_tensor *slope = DOUBLES(4), *results[2];
    ct_gradient_rule rule = rule_saving(&slope);
    rule.roles = (ct_output_role[]){CT_OUTPUT_OVERWRITTEN, CT_OUTPUT_CONSTANT};
    assert_ok(ct_custom_gradient(&rule, &part, 1, TENSORS(part, DOUBLES(0)), results));
    assert_false(ct_requires_grad(results[1]));
    assert_values(derivative(base, x), 1, 20);
    assert_fails(ct_custom_gradient(&rule, &x, 1, TENSORS(x, slope), results), CT_ERROR_STATE,
                 "fivefold: a leaf");
}

TEST(test_a_failing_rule_changes_no_gradient) {
    ct_tensor *x = leaf(DOUBLES(2, 3)), *other = leaf(DOUBLES(1)), *wrong = DOUBLES(1, 2, 3), *y;
    ct_gradient_rule rule = rule_saving(&wrong);
    assert_ok(ct_custom_gradient(&rule, &x, 1, TENSORS(DOUBLES(7)), &y));
    assert_fails(ct_backward(ct_add(y, other)), CT_ERROR_SHAPE, "backward of fivefold: ");
    assert_true(ct_is_none(ct_tensor_grad(other)));
}

TEST(test_a_custom_view_notices_a_write_to_its_input) {
    ct_tensor *x = leaf(DOUBLES(2)), *input = ct_clone(x), *slope = DOUBLES(4), *y;
    ct_gradient_rule rule = rule_saving(&slope);
    assert_ok(ct_custom_gradient(&rule, &input, 1, &input, 1, &y));
    ct_tensor *earlier = total(y), *view = ct_select(y, 0, 0);
    assert_fails(ct_mul_(y, slope), CT_ERROR_STATE, "mul");
    assert_ok(ct_mul_(input, slope));
    assert_fails(ct_backward(y), CT_ERROR_STATE, "backward of a custom gradient: ");
    assert_fails(ct_backward(view), CT_ERROR_STATE, "backward of a custom gradient: ");
    assert_ok(ct_backward(earlier));
    assert_grad(x, 20);
}

static ct_status backward_inside(void *loss, ct_pullback *pullback) {
    (void)pullback;
    return ct_backward(loss);
}

TEST(test_a_rule_runs_though_its_leaf_is_gone) {
    ct_tensor *gone = leaf(DOUBLES(1)), *weight = leaf(DOUBLES(3)), *y;
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    rule.backward = backward_inside;
    rule.context = ct_square(weight);
    assert_ok(ct_custom_gradient(&rule, &gone, 1, TENSORS(DOUBLES(7)), &y));
    ct_release(gone);
    assert_ok(ct_backward(y));
    assert_grad(weight, 6);
}

static bool is_greater(ct_tensor *a, ct_tensor *b) {
    return ct_item(ct_gt(a, b)) == 1;
}

static ct_status assigning(void *p, ct_tensor *const *args, ct_tensor **outputs) {
    ct_tensor *x = args[0], *y = args[1];
    assert_ok(ct_assign(p, x));
    if (is_greater(p, y)) {
        assert_ok(ct_assign(p, x = ct_mul(x, x)));
        if (is_greater(p, y))
            assert_ok(ct_assign(p, x = ct_add(x, p)));
    }
    assert_ok(ct_print("p is {}", TENSORS(ct_detach(p))));
    return store(outputs, ct_retain(x));
}

static ct_status count_line(void *count, const char *line, size_t length) {
    assert_int_equal(length, strlen("p is tensor([162.])\n"));
    assert_memory_equal(line, "p is tensor([162.])\n", length);
    ++*(int *)count;
    return CT_OK;
}

TEST(test_effects_happen_once_and_in_order) {
    ct_tensor *p = leaf(FLOATS(3)), *value, *grads[3];
    ct_grad_options options;
    ct_grad_options_init(&options, sizeof options);
    options.params = &p;
    options.param_count = 1;
    options.cotangents = TENSOR_ARRAY(FLOATS(18));
    int lines = 0;
    ct_set_print_sink(count_line, &lines);
    assert_ok(
        ct_value_and_grad(assigning, p, TENSORS(FLOATS(9), FLOATS(6)), &value, 1, grads, &options));
    ct_set_print_sink(NULL, NULL);
    assert_int_equal(lines, 1);
    assert_values(value, 162);
    assert_values(p, 162);
    assert_values(grads[0], 324);
    assert_values(grads[1], 0);
    assert_values(grads[2], 18);
}

TEST(test_reads_before_an_assign_keep_their_value) {
    ct_tensor *p = leaf(DOUBLES(2)), *view = ct_select(p, 0, 0), *value = leaf(DOUBLES(5));
    ct_tensor *y = ct_pow(p, ct_scalar(3));
    assert_ok(ct_assign(p, value));
    assert_values(view, 5);
    y = ct_add(y, ct_pow(view, ct_scalar(3)));
    assert_ok(ct_assign(p, DOUBLES(0)));
    ct_tensor *first = derivative(y, p);
    assert_values(first, 12 + 75);
    assert_ok(ct_assign(p, DOUBLES(-1)));
    assert_ok(ct_backward(first));
    assert_grad(p, 12 + 30);
    assert_true(ct_is_none(ct_tensor_grad(value)));
    assert_fails(ct_assign(p, FLOATS(1)), CT_ERROR_DTYPE, "assign: ");
    assert_fails(ct_assign(p, DOUBLES(1, 2)), CT_ERROR_SHAPE, "assign: ");
    assert_fails(ct_assign(y, value), CT_ERROR_STATE, "assign: ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_backward_adds_to_leaves),
        SCOPED(test_gradients_share_no_memory),
        SCOPED(test_a_cotangent_may_be_a_gradient_so_far),
        SCOPED(test_three_orders),
        SCOPED(test_a_recorded_gradient_does_not_keep_its_leaf_alive),
        SCOPED(test_bad_requests),
        SCOPED(test_a_number_becomes_a_leaf_only_before_its_use),
        SCOPED(test_value_and_grad),
        SCOPED(test_value_and_grad_nests),
        SCOPED(test_a_gradient_may_replace_its_argument),
        SCOPED(test_value_and_grad_passes_failures_on),
        SCOPED(test_a_custom_rule_is_differentiated_itself),
        SCOPED(test_a_custom_rule_is_released_once),
        SCOPED(test_roles_of_custom_outputs),
        SCOPED(test_a_failing_rule_changes_no_gradient),
        SCOPED(test_a_custom_view_notices_a_write_to_its_input),
        SCOPED(test_a_rule_runs_though_its_leaf_is_gone),
        SCOPED(test_effects_happen_once_and_in_order),
        SCOPED(test_reads_before_an_assign_keep_their_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
