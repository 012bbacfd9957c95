/* Structs that start with their size, as programs built with other versions' headers pass them. */
#include "api_support.h"

enum { UNTOUCHED = 0x5a };

static void assert_untouched(const void *whole, size_t from, size_t size) {
    for (size_t i = from; i < size; i++)
        assert_int_equal(((const unsigned char *)whole)[i], UNTOUCHED);
}

#define assert_init_keeps_to_its_size(type)                                                        \
    do {                                                                                           \
        type filled;                                                                               \
        size_t older = sizeof filled - sizeof(size_t);                                             \
        memset(&filled, UNTOUCHED, sizeof filled);                                                 \
        type##_init(&filled, older);                                                               \
        assert_int_equal(filled.size, older);                                                      \
        assert_untouched(&filled, older, sizeof filled);                                           \
    } while (0)

TEST(test_no_init_writes_past_an_older_struct) {
    assert_init_keeps_to_its_size(ct_allocator);
    assert_init_keeps_to_its_size(ct_attention_options);
    assert_init_keeps_to_its_size(ct_backward_options);
    assert_init_keeps_to_its_size(ct_bag_options);
    assert_init_keeps_to_its_size(ct_batch_norm_options);
    assert_init_keeps_to_its_size(ct_compile_options);
    assert_init_keeps_to_its_size(ct_conv_options);
    assert_init_keeps_to_its_size(ct_data_parallel_options);
    assert_init_keeps_to_its_size(ct_device_usage);
    assert_init_keeps_to_its_size(ct_format_options);
    assert_init_keeps_to_its_size(ct_grad_options);
    assert_init_keeps_to_its_size(ct_gradient_rule);
    assert_init_keeps_to_its_size(ct_interpolate_options);
    assert_init_keeps_to_its_size(ct_layer_options);
    assert_init_keeps_to_its_size(ct_lbfgs_options);
    assert_init_keeps_to_its_size(ct_loss_options);
    assert_init_keeps_to_its_size(ct_pool_options);
    assert_init_keeps_to_its_size(ct_profile_options);
    assert_init_keeps_to_its_size(ct_program_names);
    assert_init_keeps_to_its_size(ct_recurrent_options);
    assert_init_keeps_to_its_size(ct_save_options);
    assert_init_keeps_to_its_size(ct_window_options);
    assert_init_keeps_to_its_size(ct_wrap_options);
}

TEST(test_an_older_struct_gets_the_defaults_of_later_fields) {
    ct_tensor *x = leaf(FLOATS(1));
    ct_optimizer_options older;
    size_t size = offsetof(ct_optimizer_options, beta1);
    memset(&older, UNTOUCHED, sizeof older);
    ct_optimizer_options_init(&older, size, CT_ADAM);
    older.lr = 0.5;
    ct_optimizer *optimizer = ct_optimizer_new(CT_ADAM, &x, 1, &older);
    assert_ok(ct_optimizer_set_lr(optimizer, 0, ct_optimizer_get_lr(optimizer, 0) / 2));
    assert_ok(ct_optimizer_get_options(optimizer, 0, &older));
    assert_near(older.lr, 0.25, 0);
    assert_untouched(&older, size, sizeof older);

    ct_optimizer_options whole;
    ct_optimizer_options_init(&whole, sizeof whole, CT_SGD);
    whole.beta2 = 0;
    assert_ok(ct_optimizer_get_options(optimizer, 0, &whole));
    assert_int_equal(whole.size, sizeof whole);
    assert_near(whole.beta2, 0.999, 0);
    assert_fails(ct_optimizer_get_options(optimizer, 0, NULL), CT_ERROR_VALUE,
                 "optimizer_get_options: ");
    assert_true(isnan(ct_optimizer_get_lr(optimizer, 1)));
    ct_optimizer_free(optimizer);
}

TEST(test_a_newer_struct_and_the_size_of_a_pointer_are_refused) {
    struct {
        ct_loss_options known;
        double later;
    } newer;
    ct_tensor *x = FLOATS(1);
    ct_loss_options_init(&newer.known, sizeof newer);
    assert_no_result(ct_mse_loss(x, x, &newer.known), CT_ERROR_VALUE, "mse_loss: the options give");
    ct_loss_options_init(&newer.known, sizeof(void *));
    assert_no_result(ct_mse_loss(x, x, &newer.known), CT_ERROR_VALUE, "mse_loss: the options give");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_no_init_writes_past_an_older_struct),
        SCOPED(test_an_older_struct_gets_the_defaults_of_later_fields),
        SCOPED(test_a_newer_struct_and_the_size_of_a_pointer_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
