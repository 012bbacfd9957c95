/* A function that runs again during the backward pass. */
#include "api_support.h"

typedef struct counts {
    int runs, releases;
} counts;

static ct_status noisy_square(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    ((counts *)context)->runs++;
    outputs[1] = ct_rand(CT_FLOAT64, SHAPE(1), NULL);
    outputs[0] = ct_mul(ct_mul(args[0], args[0]), outputs[1]);
    return outputs[0] ? CT_OK : ct_error_status();
}

static void count_release(void *context) {
    ((counts *)context)->releases++;
}

TEST(test_the_second_run_draws_the_same_numbers) {
    counts seen = {0};
    ct_tensor *x = leaf(DOUBLES(1, 3)), *outputs[2];
    assert_ok(ct_checkpoint(noisy_square, &seen, count_release, &x, 1, outputs, 2));
    assert_true(seen.runs == 1 && seen.releases == 0);
    assert_ok(ct_backward(total(outputs[0])));
    assert_true(seen.runs == 2 && seen.releases == 1);
    assert_grad(x, 2 * ct_item(outputs[1]), 6 * ct_item(outputs[1]));
}

TEST(test_the_context_is_released_at_once_if_nothing_is_saved) {
    counts seen = {0};
    ct_tensor *x = DOUBLES(1), *outputs[2];
    assert_ok(ct_checkpoint(noisy_square, &seen, count_release, &x, 1, outputs, 2));
    assert_fails(ct_checkpoint(noisy_square, &seen, count_release, NULL, 1, outputs, 2),
                 CT_ERROR_VALUE, "checkpoint: ");
    assert_true(seen.runs == 1 && seen.releases == 2 && !outputs[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_the_second_run_draws_the_same_numbers),
        SCOPED(test_the_context_is_released_at_once_if_nothing_is_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
