/* What the library writes and reads is the same in any locale. The build compiles two into LOCALES:
 * Turkish has a decimal comma and its own rules for case, and Pashto a point of two bytes. */
#include "api_support.h"
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *const locales[] = {"tr_TR.ISO-8859-9", "ps_AF.UTF-8"};
static char path[] = "/tmp/cotan-locale-XXXXXX";

typedef struct text {
    char bytes[1 << 14];
    size_t length;
} text;

static void add_written(text *out, int64_t length) {
    assert_in_range(length, 1, sizeof out->bytes - out->length - 1);
    out->length += (size_t)length;
}

#define REST(out) (out)->bytes + (out)->length, sizeof(out)->bytes - (out)->length

static void add_file(text *out) {
    FILE *file = fopen(path, "rbe");
    assert_non_null(file);
    add_written(out,
                (int64_t)fread(out->bytes + out->length, 1, sizeof out->bytes - out->length, file));
    assert_int_equal(fclose(file), 0);
}

static void assert_same_in_each_locale(void (*write_to)(text *, void *), void *context) {
    text expected = {0};
    write_to(&expected, context);
    for (int i = 0; i < COUNT(locales); i++) {
        text actual = {0};
        char half[8];
        assert_non_null(setlocale(LC_ALL, locales[i]));
        write_to(&actual, context);
        (void)snprintf(half, sizeof half, "%.1f", 0.5);
        assert_non_null(setlocale(LC_ALL, "C"));
        assert_string_not_equal(half, "0.5"); /* the host still has its own */
        assert_string_equal(actual.bytes, expected.bytes);
        assert_memory_equal(&actual, &expected, sizeof actual);
    }
}

static ct_status scale_and_print(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = ct_softmax(ct_mul(args[0], ct_scalar(1.25)), 0);
    return ct_print("{}", outputs, 1);
}

static void write_tensors(text *out, void *unused) {
    (void)unused;
    add_written(out, ct_format(FLOATS(1.5, 1234.25), REST(out), NULL));
    add_written(out, ct_format(DOUBLES(1.5e-20, INFINITY), REST(out), NULL));
}

TEST(test_tensors) {
    assert_same_in_each_locale(write_tensors, NULL);
}

static void write_error(text *out, void *unused) {
    (void)unused;
    assert_null(ct_clip_grad_norm_(NULL, 0, -1.5, 2));
    assert_non_null(strstr(ct_error(), "-1"));
    add_written(out, snprintf(REST(out), "%s", ct_error()));
}

TEST(test_errors) {
    assert_same_in_each_locale(write_error, NULL);
}

static void write_graphs(text *out, void *compiled) {
    ct_tensor *x = FLOATS(1, 2);
    add_written(out, ct_compiled_graph(compiled, &x, CT_GRAPH_TEXT, REST(out)));
    add_written(out, ct_compiled_graph(compiled, &x, CT_GRAPH_DOT, REST(out)));
}

static ct_status add_line(void *out, const char *line, size_t length) {
    add_written(out, snprintf(REST((text *)out), "%.*s", (int)length, line));
    return CT_OK;
}

static void write_and_run_program(text *out, void *compiled) {
    ct_tensor *x = FLOATS(1, 2), *y;
    assert_ok(ct_compiled_save(compiled, path, &x, NULL));
    ct_program *program = ct_program_load(path);
    assert_ok(ct_program_set_print_sink(program, add_line, out));
    assert_ok(ct_program_run(program, &x, 1, &y, 1));
    ct_program_free(program);
    add_file(out);
}

TEST(test_graphs_and_programs) {
    ct_compiled *compiled = ct_compile(scale_and_print, NULL, 1, 1, NULL);
    assert_same_in_each_locale(write_and_run_program, compiled);
    assert_same_in_each_locale(write_graphs, compiled);
    ct_compiled_free(compiled);
}

static void write_checkpoint(text *out, void *unused) {
    (void)unused;
    ct_manual_seed(0);
    ct_module *net = ct_module_new();
    ct_tensor *y = ct_module_linear(net, "INPUT", FLOATS(1, 2), 1, NULL);
    ct_optimizer *optimizer = ct_module_optimizer(net, CT_ADAM, NULL);
    assert_ok(ct_backward(y));
    assert_ok(ct_optimizer_step(optimizer));
    assert_ok(ct_module_save(net, optimizer, path));
    assert_ok(ct_module_load(net, optimizer, path));
    ct_optimizer_free(optimizer);
    ct_module_free(net);
    add_file(out);
}

static void read_header_with_a_fraction(text *out, void *unused) {
    (void)unused;
    const char header[] = "{\"x\":{\"dtype\":\"I8\",\"shape\":[1.5],\"data_offsets\":[0,0]}}";
    FILE *file = fopen(path, "wbe");
    assert_int_equal(fwrite(&(uint64_t){sizeof header - 1}, sizeof(uint64_t), 1, file), 1);
    assert_true(fputs(header, file) >= 0 && fclose(file) == 0);
    assert_null(ct_file_open(path));
    add_written(out, snprintf(REST(out), "%s", ct_error()));
}

TEST(test_files) {
    assert_same_in_each_locale(write_checkpoint, NULL);
    assert_same_in_each_locale(read_header_with_a_fraction, NULL);
}

static void write_table(text *out, void *profile) {
    add_written(out, ct_profile_table(profile, REST(out)));
}

static void write_trace(text *out, void *profile) {
    assert_ok(ct_profile_save_trace(profile, path));
    add_file(out);
}

TEST(test_profiles) {
    ct_profile *profile = ct_profile_start(NULL);
    assert_non_null(ct_exp(FLOATS(1, 2)));
    assert_ok(ct_profile_stop(profile));
    assert_same_in_each_locale(write_trace, profile);
    assert_same_in_each_locale(write_table, profile);
    ct_profile_free(profile);
}

int main(void) {
    setenv("LOCPATH", LOCALES, true);
    close(mkstemp(path));
    const struct CMUnitTest tests[] = {
        SCOPED(test_tensors),  SCOPED(test_errors), SCOPED(test_graphs_and_programs),
        SCOPED(test_profiles), SCOPED(test_files),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
