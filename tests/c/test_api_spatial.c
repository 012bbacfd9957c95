/* The functions of spatial.h and layers.h hand their arguments to the right op, in the right order.
 * The Python tests cover the ops themselves. */
#include "api_support.h"

#define SIGNAL(...) ct_view(FLOATS(__VA_ARGS__), SHAPE(1, 1, -1))
#define IMAGE(rows, ...) ct_view(FLOATS(__VA_ARGS__), SHAPE(1, 1, rows, -1))

/* A signal as an image or a volume that extends along its first spatial axis. */
static ct_tensor *with_axes(ct_tensor *signal, int axes) {
    return ct_view(signal, 2 + axes, INT_ARRAY(1, 1, -1, 1, 1));
}

TEST(test_convolution_and_pooling_along_the_first_axis) {
    for (int axes = 1; axes <= 3; axes++) {
        ct_tensor *x = with_axes(FLOATS(3, 4, 1, 2), axes),
                  *weight = with_axes(FLOATS(1, 10), axes), *indices;
        const int64_t *two = INT_ARRAY(2, 1, 1);
        assert_values(ct_conv(x, weight, FLOATS(100), NULL), 143, 114, 121);
        assert_values(ct_max_pool(x, axes, two, NULL, &indices), 4, 2);
        assert_values(
            ct_max_unpool(with_axes(FLOATS(7, 8), axes), indices, axes, INT_ARRAY(4, 1, 1)), 0, 7,
            0, 8);
        assert_values(ct_lp_pool(x, 2, axes, two, NULL), 5, sqrt(5));
        assert_values(ct_adaptive_avg_pool(x, axes, two), 3.5, 1.5);
        assert_values(ct_adaptive_max_pool(x, axes, INT_ARRAY(3, 1, 1), &indices), 4, 4, 2);
        assert_values(indices, 1, 1, 3);

        ct_window_options options;
        ct_window_options_init(&options, sizeof options);
        options.stride[0] = 2;
        options.padding[0] = options.output_padding[0] = 1;
        options.count_include_pad = false;
        assert_values(ct_avg_pool(x, axes, two, &options), 3, 2.5, 2);
        assert_values(ct_conv_transpose(weight, weight, ct_none(), &options), 10, 10, 100);
        options.dilation[0] = 2;
        assert_values(ct_conv(x, weight, ct_none(), &options), 40, 24);
        assert_values(ct_max_pool(x, axes, two, &options, NULL), 4, 4);
    }
}

TEST(test_moving_pixels) {
    ct_tensor *x = IMAGE(2, 1, 2, 3, 4), *columns = ct_im2col(x, INT_ARRAY(2, 1), NULL);
    assert_shape(columns, 1, 2, 2);
    assert_values(ct_col2im(columns, INT_ARRAY(3, 1), INT_ARRAY(2, 1), NULL), 1, 5, 4);
    assert_values(ct_pad(SIGNAL(1, 2), DIMS(1, 0), CT_PAD_CONSTANT, 9), 9, 1, 2);
    assert_values(ct_pad(SIGNAL(1, 2, 3), DIMS(1, 0), CT_PAD_REFLECT, 0), 2, 1, 2, 3);
    assert_values(ct_pad(SIGNAL(1, 2, 3), DIMS(1, 0), CT_PAD_REPLICATE, 0), 1, 1, 2, 3);
    assert_values(ct_pad(SIGNAL(1, 2, 3), DIMS(1, 0), CT_PAD_CIRCULAR, 0), 3, 1, 2, 3);
    assert_values(ct_pixel_shuffle(ct_channel_shuffle(ct_pixel_unshuffle(x, 2), 2), 2), 1, 3, 2, 4);
    assert_values(
        ct_fractional_max_pool(x, 2, INT_ARRAY(1, 2), INT_ARRAY(2, 1), SIGNAL(0, 0), NULL), 2, 4);
    assert_values(ct_local_response_norm(SIGNAL(2), 1, 3, 0.5, 4), 0.5);
}

TEST(test_resampling) {
    ct_tensor *x = SIGNAL(0, 4);
    assert_values(ct_interpolate(x, 1, INT_ARRAY(3), CT_INTERPOLATE_NEAREST, NULL), 0, 0, 4);
    assert_values(ct_interpolate(x, 1, INT_ARRAY(3), CT_INTERPOLATE_NEAREST_EXACT, NULL), 0, 4, 4);
    assert_values(ct_interpolate(x, 1, INT_ARRAY(4), CT_INTERPOLATE_LINEAR, NULL), 0, 1, 3, 4);
    ct_interpolate_options options;
    ct_interpolate_options_init(&options, sizeof options);
    options.align_corners = true;
    assert_values(ct_interpolate(x, 1, INT_ARRAY(5), CT_INTERPOLATE_LINEAR, &options), 0, 1, 2, 3,
                  4);

    ct_tensor *shift = ct_view(FLOATS(1, 0, 1, 0, 1, 0), SHAPE(1, 2, 3)),
              *image = IMAGE(1, 1, 2, 3);
    ct_tensor *grid = ct_affine_grid(shift, SHAPE(1, 1, 1, 3), true);
    assert_values(ct_grid_sample(image, grid, CT_INTERPOLATE_LINEAR, CT_PAD_CONSTANT, true), 2, 3,
                  0);
    assert_values(ct_grid_sample(image, grid, CT_INTERPOLATE_NEAREST, CT_PAD_REFLECT, true), 2, 3,
                  2);
    assert_values(ct_grid_sample(image, grid, CT_INTERPOLATE_CUBIC, CT_PAD_REPLICATE, true), 2, 3,
                  3);
}

TEST(test_rarer_layers) {
    ct_tensor *table = MATRIX(3, 3, 4, 6, 8, 1, 9);
    assert_values(ct_embedding_bag(INTEGERS(0, 1, 2), table, INTEGERS(0, 1), CT_BAG_MAX, NULL), 3,
                  4, 6, 9);
    ct_bag_options options;
    ct_bag_options_init(&options, sizeof options);
    options.per_sample_weights = FLOATS(2, 1, 1);
    options.padding_index = 1;
    assert_values(ct_embedding_bag(INTEGERS(0, 1, 2), table, INTEGERS(0), CT_BAG_SUM, &options), 7,
                  17);
    assert_int_equal(ct_embedding_renorm_(table, INTEGERS(0, 1), 7, 1), CT_OK);
    assert_values(table, 3, 4, 3, 4, 1, 9);
    assert_values(ct_bilinear(FLOATS(2), FLOATS(1, 10), SIGNAL(3, 4), FLOATS(1)), 87);
    assert_values(ct_feature_dropout(SIGNAL(1, 2), 1, true, NULL), 0, 0);
    assert_values(ct_alpha_dropout(SIGNAL(1, 2), 0.5, false, NULL), 1, 2);
    ct_generator *own = ct_generator_new(1);
    uint64_t draws;
    assert_non_null(ct_alpha_dropout(SIGNAL(1, 2), 0.5, true, own));
    ct_generator_get_state(own, NULL, &draws);
    assert_int_equal(draws, 1);
    ct_generator_free(own);
    assert_values(ct_feature_alpha_dropout(SIGNAL(1, 2), 1, true, NULL), 0, 0);
}

TEST(test_mistakes) {
    ct_tensor *x = SIGNAL(1, 2), *indices = x;
    assert_no_result(ct_conv(x, FLOATS(1), ct_none(), NULL), CT_ERROR_VALUE, "conv: there must be");
    assert_no_result(ct_max_pool(x, 4, INT_ARRAY(1), NULL, &indices), CT_ERROR_VALUE,
                     "max_pool: there must be");
    assert_null(indices);
    assert_no_result(ct_adaptive_avg_pool(x, 1, NULL), CT_ERROR_VALUE,
                     "adaptive_avg_pool: the array");
    assert_no_result(ct_pad(x, DIMS(1, 1), (ct_pad_mode)4, 0), CT_ERROR_VALUE, "pad: 4 is not");
    assert_no_result(
        ct_grid_sample(IMAGE(1, 1), IMAGE(1, 0, 0), CT_INTERPOLATE_LINEAR, CT_PAD_CIRCULAR, false),
        CT_ERROR_VALUE, "grid_sample: it has no");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_convolution_and_pooling_along_the_first_axis),
        SCOPED(test_moving_pixels),
        SCOPED(test_resampling),
        SCOPED(test_rarer_layers),
        SCOPED(test_mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
