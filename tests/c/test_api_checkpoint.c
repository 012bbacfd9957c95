/* A function that runs again during the backward pass. */
#include "api_support.h"
#include <pthread.h>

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

static void *draw(void *result) {
    ct_tensor *number = ct_rand(CT_FLOAT64, SHAPE(1), NULL);
    *(double *)result = ct_item(number);
    ct_release(number);
    return NULL;
}

/* In its first run only, another thread draws just before it does. */
static ct_status disturbed_square(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    pthread_t other;
    double drawn;
    if (((counts *)context)->runs == 0) {
        assert_int_equal(pthread_create(&other, NULL, draw, &drawn), 0);
        pthread_join(other, NULL);
    }
    return noisy_square(context, args, outputs);
}

static ct_status nested_square(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    ct_status status = ct_checkpoint(disturbed_square, context, NULL, args, 1, outputs, 2);
    outputs[0] = ct_square(outputs[0]);
    return outputs[0] ? status : ct_error_status();
}

TEST(test_another_thread_may_draw_meanwhile) {
    for (int nests = 0; nests < 2; nests++) {
        counts seen = {0};
        ct_tensor *x = leaf(DOUBLES(1)), *outputs[2];
        ct_manual_seed(0);
        assert_ok(ct_checkpoint(nests ? nested_square : disturbed_square, &seen, NULL, &x, 1,
                                outputs, 2));
        assert_ok(ct_backward(total(outputs[0])));
        double noise = ct_item(outputs[1]);
        assert_grad(x, nests ? 4 * noise * noise : 2 * noise);
        uint64_t draws;
        ct_generator_get_state(NULL, NULL, &draws);
        assert_int_equal(draws, 2);
    }
}

static ct_status call_compiled(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    ct_status status = ct_compiled_call(context, args, outputs);
    outputs[0] = ct_mul(outputs[0], ct_rand(CT_FLOAT64, SHAPE(1), NULL));
    return outputs[0] ? status : ct_error_status();
}

TEST(test_a_compiled_call_draws_the_same_numbers_too) {
    counts seen = {0};
    ct_compiled *compiled = ct_compile(noisy_square, &seen, 1, 2, NULL);
    ct_tensor *x = leaf(DOUBLES(1)), *outputs[2];
    assert_ok(ct_checkpoint(call_compiled, compiled, NULL, &x, 1, outputs, 2));
    assert_ok(ct_backward(total(outputs[0])));
    assert_grad(x, 2 * ct_item(outputs[0]));
    ct_compiled_free(compiled);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_the_second_run_draws_the_same_numbers),
        SCOPED(test_another_thread_may_draw_meanwhile),
        SCOPED(test_a_compiled_call_draws_the_same_numbers_too),
        SCOPED(test_the_context_is_released_at_once_if_nothing_is_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
