/* The profiler, from C. */
#include "api_support.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static ct_profile *record_product(const char *label) {
    ct_tensor *a = ct_ones(CT_FLOAT32, SHAPE(30, 40)), *b = ct_ones(CT_FLOAT32, SHAPE(40, 50));
    ct_profile_options options;
    ct_profile_options_init(&options, sizeof options);
    options.record_shapes = true;
    ct_profile *profile = ct_profile_start(&options);
    assert_non_null(profile);
    ct_profile_label *open = ct_profile_begin(label);
    assert_non_null(ct_matmul(a, b));
    assert_non_null(ct_matmul(a, b));
    ct_profile_end(open);
    assert_null(ct_profile_row(profile, 0));
    assert_null(ct_profile_start(NULL));
    assert_ok(ct_profile_stop(profile));
    return profile;
}

TEST(test_rows_events_and_table) {
    assert_null(ct_profile_begin("while off"));
    ct_profile *profile = record_product("step");
    const ct_profile_entry *product = ct_profile_row(profile, 0),
                           *step = ct_profile_row(profile, 1);
    assert_string_equal(product->name, "matmul");
    assert_string_equal(product->shapes, "[30, 40], [40, 50]");
    assert_int_equal(product->calls, 2);
    assert_near(step->flops, 2 * 2 * 30 * 40 * 50, 0);
    assert_true(step->is_label && step->peak_memory >= sizeof(float) * (1200 + 2000 + 2 * 1500));
    assert_null(ct_profile_row(profile, 2));
    assert_string_equal(ct_profile_event(profile, 2)->name, "step");
    assert_int_equal(ct_profile_total(profile)->calls, 3);
    char text[1024];
    int64_t length = ct_profile_table(profile, text, sizeof text);
    assert_int_equal(length, strlen(text));
    assert_non_null(strstr(text, "\nmatmul        2 "));
    ct_profile_free(profile);
}

TEST(test_a_label_may_outlast_its_profile) {
    ct_profile *first = ct_profile_start(NULL);
    ct_profile_label *label = ct_profile_begin("late");
    ct_profile_free(first);
    ct_profile *second = ct_profile_start(NULL);
    ct_profile_end(label);
    assert_ok(ct_profile_stop(second));
    assert_null(ct_profile_row(second, 0));
    ct_profile_free(second);
}

TEST(test_the_trace_keeps_a_label_as_text) {
    char path[] = "/tmp/cotan-trace-XXXXXX", text[2048] = {0};
    int file = mkstemp(path);
    assert_true(file >= 0);
    ct_profile *profile = record_product("\"}\n"), *not_text = record_product("\xff");
    assert_ok(ct_profile_save_trace(profile, path));
    assert_int_equal(ct_profile_save_trace(not_text, path), CT_ERROR_VALUE);
    assert_int_equal(ct_profile_save_trace(profile, "/dev/null/trace.json"), CT_ERROR_IO);
    (void)close(file); /* the trace has taken its place */
    file = open(path, O_RDONLY);
    assert_true(pread(file, text, sizeof text - 1, 0) > 0);
    assert_non_null(strstr(text, "{\"traceEvents\":[{\"ph\":\"X\",\"cat\":\"kernel\""));
    assert_non_null(strstr(text, "\"name\":\"\\\"}\\n\""));
    assert_int_equal(close(file) | unlink(path), 0);
    ct_profile_free(profile);
    ct_profile_free(not_text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_rows_events_and_table),
        SCOPED(test_a_label_may_outlast_its_profile),
        SCOPED(test_the_trace_keeps_a_label_as_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
