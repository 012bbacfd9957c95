/* Tensors as text. Apart from the names of dtypes and of grad_fn, the texts are PyTorch's. */
#include "api_support.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *text_of(ct_tensor *x, const ct_format_options *options) {
    static char text[1024];
    int64_t length = ct_format(x, text, sizeof text, options);
    assert_int_equal(length, strlen(text));
    return text;
}

#define assert_text(x, expected) assert_string_equal(text_of(x, NULL), expected)

TEST(test_numbers) {
    assert_text(ct_full(CT_FLOAT32, 0, NULL, 2), "tensor(2.)");
    assert_text(FLOATS(-1.5, 20), "tensor([-1.5000, 20.0000])");
    assert_text(FLOATS(1e-5, 1), "tensor([1.0000e-05, 1.0000e+00])");
    assert_text(FLOATS(NAN, -INFINITY, 1), "tensor([nan, -inf, 1.])");
    assert_text(INTEGERS(1, -20), "tensor([  1, -20])");
    assert_text(BOOLS(1, 0), "tensor([ True, False])");
}

TEST(test_notes) {
    assert_text(DOUBLES(1), "tensor([1.], dtype=cotan.float64)");
    assert_text(leaf(FLOATS(1)), "tensor([1.], requires_grad=True)");
    assert_text(ct_neg(leaf(FLOATS(1))), "tensor([-1.], grad_fn=<neg>)");
    assert_text(ct_zeros(CT_INT64, SHAPE(0, 3)), "tensor([], size=(0, 3), dtype=cotan.int64)");
}

TEST(test_axes) {
    assert_text(ct_transpose(MATRIX(2, 1, 2, 3, 4), 0, 1), "tensor([[1., 3.],\n        [2., 4.]])");
    assert_text(ct_view(INTEGERS(1, 2), SHAPE(2, 1, 1)), "tensor([[[1]],\n\n        [[2]]])");
    assert_text(ct_arange(CT_INT64, 0, 1001, 1),
                "tensor([   0,    1,    2,  ...,  998,  999, 1000])");
}

TEST(test_options) {
    ct_format_options usual, options;
    ct_format_options_init(&usual, sizeof usual);
    options = usual;
    options.precision = 1;
    options.line_width = 18;
    const char *narrow = "tensor([0.5, 1.5,\n        2.5])";
    assert_string_equal(text_of(FLOATS(0.5, 1.5, 2.5), &options), narrow);
    assert_ok(ct_set_format_options(&options));
    options.precision = -1;
    assert_fails(ct_set_format_options(&options), CT_ERROR_VALUE, "set_format_options: ");
    assert_text(FLOATS(0.5, 1.5, 2.5), narrow);
    assert_ok(ct_set_format_options(&usual));
}

TEST(test_a_short_buffer) {
    char text[5];
    assert_int_equal(ct_format(FLOATS(1), text, sizeof text, NULL), strlen("tensor([1.])"));
    assert_string_equal(text, "tens");
    assert_int_equal(ct_format(FLOATS(1), NULL, 0, NULL), strlen("tensor([1.])"));
    assert_int_equal(ct_format(ct_none(), text, sizeof text, NULL), -1);
    assert_string_equal(text, "");
}

TEST(test_printing_appends_to_a_file) {
    char path[] = "print_XXXXXX", text[64] = "";
    int file = mkstemp(path);
    assert_int_equal(write(file, "old\n", 4), 4);
    assert_ok(ct_set_print_file(path));
    assert_int_equal(unlink(path), 0);
    assert_ok(ct_print("{{{}}} and {}", TENSORS(INTEGERS(1), INTEGERS(2))));
    assert_fails(ct_print("{} {}", TENSORS(INTEGERS(1))), CT_ERROR_VALUE, "print: ");
    assert_fails(ct_print("{}", TENSORS(ct_none())), CT_ERROR_VALUE, "print: ");
    assert_fails(ct_set_print_file("."), CT_ERROR_IO, "set_print_file: ");
    assert_ok(ct_print("end", NULL, 0));
    assert_ok(ct_set_print_file(NULL));
    assert_true(pread(file, text, sizeof text - 1, 0) > 0);
    assert_string_equal(text, "old\n{tensor([1])} and tensor([2])\nend\n");
    assert_int_equal(close(file), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_numbers), SCOPED(test_notes),          SCOPED(test_axes),
        SCOPED(test_options), SCOPED(test_a_short_buffer), SCOPED(test_printing_appends_to_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
