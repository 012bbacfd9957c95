/* Settings, tensors, ownership and the generator. */
#include "api_support.h"

TEST(test_version_and_errors) {
    assert_string_equal(ct_version(), COTAN_VERSION);
    assert_fails(ct_set_error(CT_ERROR_IO, "disk %s"), CT_ERROR_IO, "disk %s");
    assert_int_equal(ct_set_error(CT_OK, "kept"), CT_ERROR_CALLBACK);
    assert_values(ct_neg(FLOATS(1)), -1);
    assert_string_equal(ct_error(), "kept");
}

TEST(test_threads_and_instruction_sets) {
    int threads = ct_get_num_threads();
    assert_ok(ct_set_num_threads(3));
    assert_fails(ct_set_num_threads(0), CT_ERROR_VALUE, "set_num_threads: ");
    assert_fails(ct_set_num_threads(1025), CT_ERROR_VALUE, "set_num_threads: ");
    assert_int_equal(ct_get_num_threads(), 3);
    assert_ok(ct_set_num_threads(threads));

    const char *isa = ct_get_isa();
    assert_ok(ct_set_isa("portable"));
    assert_fails(ct_set_isa("mmx"), CT_ERROR_VALUE, "set_isa asks for 'mmx'");
    assert_string_equal(ct_get_isa(), "portable");
    assert_non_null(ct_available_isa(0));
    assert_null(ct_available_isa(-1));
    assert_null(ct_available_isa(3));
    assert_ok(ct_set_isa(isa));
}

TEST(test_dtypes_and_promotion) {
    assert_string_equal(ct_dtype_name(CT_BFLOAT16), "bfloat16");
    assert_int_equal(ct_dtype_size(CT_INT16), 2);
    assert_int_equal(ct_promote_types(CT_UINT8, CT_INT8), CT_INT16);
    assert_int_equal(ct_promote_types(CT_BFLOAT16, CT_FLOAT16), CT_FLOAT32);
    assert_int_equal(ct_promote_types(CT_INT64, CT_FLOAT16), CT_FLOAT16);

    ct_tensor *half = ct_ones(CT_FLOAT16, SHAPE(2)), *bytes = ct_ones(CT_INT8, SHAPE(2));
    assert_int_equal(ct_tensor_dtype(ct_mul(half, ct_scalar(2))), CT_FLOAT16);
    assert_int_equal(ct_tensor_dtype(ct_mul(half, ct_ones(CT_FLOAT64, 0, NULL))), CT_FLOAT16);
    assert_int_equal(ct_tensor_dtype(ct_mul(bytes, ct_scalar_int(2))), CT_INT8);
    assert_int_equal(ct_tensor_dtype(ct_mul(bytes, ct_scalar(2))), CT_FLOAT32);
    assert_int_equal(ct_tensor_dtype(ct_mul(BOOLS(1), ct_scalar_bool(true))), CT_BOOL);

    assert_ok(ct_set_default_dtype(CT_FLOAT64));
    assert_fails(ct_set_default_dtype(CT_INT32), CT_ERROR_DTYPE, "set_default_dtype: ");
    assert_int_equal(ct_get_default_dtype(), CT_FLOAT64);
    assert_int_equal(ct_tensor_dtype(ct_exp(bytes)), CT_FLOAT64);
    assert_ok(ct_set_default_dtype(CT_FLOAT32));
}

TEST(test_data_is_copied_in_and_out) {
    int16_t data[] = {1, 2, 3, 4, 5, -6};
    ct_tensor *x = ct_tensor_from(data, CT_INT16, SHAPE(2, 3));
    data[0] = 9;
    assert_shape(x, 2, 3);
    assert_int_equal(ct_numel(x), 6);
    assert_int_equal(ct_size(x, -1), 3);
    assert_memory_equal(ct_strides(x), INT_ARRAY(3, 1), 2 * sizeof(int64_t));
    assert_true(ct_is_contiguous(x));
    assert_false(ct_is_contiguous(ct_transpose(x, 0, 1)));
    assert_int_equal(*(int16_t *)ct_data(ct_select(x, 0, 1)), 4);
    assert_values(ct_transpose(x, 0, 1), 1, 4, 2, 5, 3, -6);
    assert_fails(ct_tensor_read(x, data, CT_INT16, 5), CT_ERROR_SHAPE, "tensor_read: ");
    check_error(__FILE__, __LINE__, isnan(ct_item(x)), CT_ERROR_SHAPE, "item: ");
    check_error(__FILE__, __LINE__, ct_size(x, 2) == -1, CT_ERROR_INDEX, "size: ");
    assert_shape(ct_tensor_from(NULL, CT_FLOAT32, SHAPE(0, 3)), 0, 3);
    for (ct_dtype dtype = CT_BOOL; dtype <= CT_FLOAT64; dtype++)
        assert_near(ct_item(ct_full(dtype, 0, NULL, 3)), dtype == CT_BOOL ? 1 : 3, 0);
}

TEST(test_factories) {
    assert_shape(ct_empty(CT_BOOL, SHAPE(2, 0)), 2, 0);
    assert_values(ct_zeros(CT_INT8, SHAPE(2)), 0, 0);
    assert_values(ct_ones(CT_BFLOAT16, SHAPE(2)), 1, 1);
    assert_values(ct_arange(CT_FLOAT32, 1, 0, -0.25), 1, 0.75, 0.5, 0.25);
    assert_values(ct_linspace(CT_FLOAT64, -1, 1, 5), -1, -0.5, 0, 0.5, 1);
    assert_values(ct_eye(CT_INT32, 2, 3), 1, 0, 0, 0, 1, 0);

    ct_tensor *x = ct_transpose(MATRIX(2, 1, 2, 3, -4.5), 0, 1);
    assert_int_equal(ct_strides(ct_empty_like(x))[0], 1);
    assert_values(ct_zeros_like(x), 0, 0, 0, 0);
    assert_values(ct_ones_like(x), 1, 1, 1, 1);
    assert_values(ct_full_like(x, 7), 7, 7, 7, 7);
    assert_values(ct_to(x, CT_INT32), 1, 3, 2, -4);
    assert_ptr_equal(ct_data(ct_to(x, CT_FLOAT32)), ct_data(x));
    assert_ptr_not_equal(ct_data(ct_clone(x)), ct_data(x));
    assert_near(((float *)ct_data(ct_contiguous(x)))[1], 3, 0);
}

static void count_release(void *count) {
    ++*(int *)count;
}

/* A tensor over `data` that counts in `*releases` when its memory is let go. */
static ct_tensor *watched(float *data, int *releases) {
    ct_wrap_options options;
    ct_wrap_options_init(&options, sizeof options);
    options.release = count_release;
    options.context = releases;
    return ct_tensor_wrap(data, CT_FLOAT32, SHAPE(2), &options);
}

TEST(test_wrapped_memory) {
    float data[] = {1, 2, 3, 4};
    ct_wrap_options options;
    ct_wrap_options_init(&options, sizeof options);
    options.strides = INT_ARRAY(2);
    assert_ok(ct_fill_(ct_tensor_wrap(data, CT_FLOAT32, SHAPE(2), &options), 0));
    assert_values(ct_tensor_wrap(data, CT_FLOAT32, SHAPE(4), NULL), 0, 2, 0, 4);

    options.read_only = true;
    ct_tensor *fixed = ct_tensor_wrap(data + 1, CT_FLOAT32, SHAPE(2), &options);
    assert_fails(ct_add_(ct_select(fixed, 0, 0), ct_scalar(1)), CT_ERROR_STATE, "add");
    assert_fails(ct_assign(fixed, FLOATS(0, 0)), CT_ERROR_STATE, "assign: ");
    assert_values(fixed, 2, 4);

    /* Two wrappers of one array overlap, though they share no storage. */
    assert_ok(ct_add_(ct_tensor_wrap(data + 1, CT_FLOAT32, SHAPE(3), NULL),
                      ct_tensor_wrap(data, CT_FLOAT32, SHAPE(3), NULL)));
    assert_values(ct_tensor_wrap(data, CT_FLOAT32, SHAPE(4), NULL), 0, 2, 2, 4);

    options.strides = INT_ARRAY(-1);
    assert_no_result(ct_tensor_wrap(data, CT_FLOAT32, SHAPE(2), &options), CT_ERROR_VALUE,
                     "tensor_wrap: ");
    assert_no_result(ct_tensor_wrap((char *)data + 1, CT_FLOAT32, SHAPE(2), NULL), CT_ERROR_VALUE,
                     "tensor_wrap: ");
    assert_no_result(ct_tensor_wrap(data, CT_FLOAT32, SHAPE(2), &(ct_wrap_options){0}),
                     CT_ERROR_VALUE, "tensor_wrap: ");
    int releases = 0;
    assert_null(watched(NULL, &releases));
    assert_int_equal(releases, 0);
}

TEST(test_scopes_release_what_is_left) {
    float data[2] = {1, 2};
    int outer = 0, inner = 0, kept = 0, early = 0;
    ct_scope_begin();
    ct_tensor *first = watched(data, &outer);
    ct_scope_begin();
    ct_tensor *released = watched(data, &early), *survivor = ct_keep(watched(data, &kept));
    assert_non_null(watched(data, &inner));
    assert_ptr_equal(ct_retain(first), first);
    ct_release(released);
    assert_true(early == 1 && inner == 0);
    ct_scope_end();
    assert_true(inner == 1 && outer == 0);
    ct_scope_end();
    assert_true(outer == 1 && early == 1 && kept == 0);
    ct_release(survivor);
    assert_int_equal(kept, 1);
}

TEST(test_references_without_a_scope) {
    ct_scope_end();
    ct_scope_end(); /* one too many does nothing */
    float data[2] = {1, 2};
    int releases = 0;
    ct_tensor *x = watched(data, &releases), *again = ct_retain(x), *view = ct_select(x, 0, 1);
    ct_tensor *same = ct_contiguous(x);
    assert_ptr_not_equal(same, x);
    ct_release(x);
    ct_release(again);
    ct_release(same);
    assert_int_equal(releases, 0);
    assert_near(ct_item(view), 2, 0);
    ct_release(view);
    assert_int_equal(releases, 1);
    ct_release(NULL);
    ct_release(ct_retain(ct_keep(ct_none())));
    assert_true(ct_is_none(ct_none()) && !ct_is_none(NULL));
    ct_scope_begin();
}

TEST(test_backward_lets_go_of_saved_memory) {
    float data[2] = {1, 2};
    int releases = 0;
    ct_tensor *x = watched(data, &releases), *w = leaf(FLOATS(3, 4));
    ct_tensor *loss = total(ct_mul(x, w));
    ct_release(x);
    assert_int_equal(releases, 0);
    assert_ok(ct_backward(loss));
    assert_int_equal(releases, 1);
    assert_grad(w, 1, 2);
}

static bool are_equal(ct_tensor *a, ct_tensor *b) {
    return ct_item(ct_all(ct_eq(a, b), NULL, 0, false)) == 1;
}

TEST(test_a_generator_repeats_and_resumes) {
    ct_generator *generator = ct_generator_new(7);
    ct_tensor *first = ct_rand(CT_FLOAT32, SHAPE(9), generator);
    uint64_t seed, draws;
    ct_generator_get_state(generator, &seed, &draws);
    assert_true(seed == 7 && draws == 1);
    ct_tensor *second = ct_rand(CT_FLOAT32, SHAPE(9), generator);
    assert_false(are_equal(first, second));
    ct_generator_set_state(generator, seed, draws);
    assert_true(are_equal(second, ct_rand(CT_FLOAT32, SHAPE(9), generator)));
    ct_generator_free(generator);
    ct_manual_seed(7);
    assert_true(are_equal(first, ct_rand(CT_FLOAT32, SHAPE(9), NULL)));
    ct_manual_seed(8);
    assert_false(are_equal(first, ct_rand(CT_FLOAT32, SHAPE(9), NULL)));
}

/* Within five standard errors. */
static void assert_moments(ct_tensor *sample, double mean, double std) {
    sample = ct_to(sample, CT_FLOAT64);
    double tolerance = 5 * std / sqrt((double)ct_numel(sample));
    assert_near(ct_item(ct_mean(sample, NULL, 0, false)), mean, tolerance);
    assert_near(ct_item(ct_std(sample, NULL, 0, 1, false)), std, tolerance);
}

TEST(test_distributions) {
    enum { DRAWS = 10000 };
    ct_manual_seed(1);
    ct_tensor *x = ct_empty(CT_FLOAT32, SHAPE(DRAWS));
    assert_moments(ct_rand(CT_FLOAT64, SHAPE(DRAWS), NULL), 0.5, sqrt(1.0 / 12));
    assert_moments(ct_randn(CT_FLOAT32, SHAPE(DRAWS), NULL), 0, 1);
    assert_moments(ct_randint(1, 7, SHAPE(DRAWS), NULL), 3.5, sqrt(35.0 / 12));
    assert_moments(ct_bernoulli(ct_full_like(x, 0.2), NULL), 0.2, 0.4);
    assert_moments(ct_dropout(ct_ones_like(x), 0.2, true, NULL), 1, 0.5);
    assert_values(ct_dropout(FLOATS(1, 2), 0.9, false, NULL), 1, 2);
    assert_ok(ct_uniform_(x, -1, 5, NULL));
    assert_moments(x, 2, sqrt(3));
    assert_ok(ct_normal_(x, 3, 2, NULL));
    assert_moments(x, 3, 2);
    ct_tensor *shuffled = ct_randperm(50, NULL), *ordered = ct_arange(CT_INT64, 0, 50, 1);
    assert_false(are_equal(shuffled, ordered));
    assert_true(are_equal(ct_sort(shuffled, 0, false, NULL), ordered));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_version_and_errors),
        SCOPED(test_threads_and_instruction_sets),
        SCOPED(test_dtypes_and_promotion),
        SCOPED(test_data_is_copied_in_and_out),
        SCOPED(test_factories),
        SCOPED(test_wrapped_memory),
        SCOPED(test_scopes_release_what_is_left),
        SCOPED(test_references_without_a_scope),
        SCOPED(test_backward_lets_go_of_saved_memory),
        SCOPED(test_a_generator_repeats_and_resumes),
        SCOPED(test_distributions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
