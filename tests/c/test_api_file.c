/* Tensors in files. The expected bytes follow the safetensors specification. */
#include "api_support.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__})
#define PATH "weights"
#define ENTRY(name, type, shape, begin, end)                                                       \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" #begin         \
    "," #end "]}"

static char folder[] = "file_XXXXXX";

static int enter_folder(void **state __attribute__((unused))) {
    return mkdtemp(folder) ? chdir(folder) : -1;
}

/* It fails if a save has left a draft behind. */
static int remove_folder(void **state __attribute__((unused))) {
    return unlink(PATH) || chdir("..") || rmdir(folder);
}

static void write_parts(const void *length, size_t length_bytes, const char *text, const void *data,
                        size_t bytes) {
    FILE *file = fopen(PATH, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(length, 1, length_bytes, file), length_bytes);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

static void write_file(const char *header, const void *data, size_t bytes) {
    write_parts(&(uint64_t){strlen(header)}, sizeof(uint64_t), header, data, bytes);
}

static ct_tensor *read_one(const char *name) {
    ct_file *file = ct_file_open(PATH);
    ct_tensor *tensor = ct_file_read(file, name);
    ct_file_close(file);
    return tensor;
}

static void assert_refused(ct_status status, const char *part) {
    assert_null(ct_file_open(PATH));
    assert_int_equal(ct_error_status(), status);
    if (!strstr(ct_error(), part))
        fail_msg("\"%s\" lacks \"%s\"", ct_error(), part);
}

TEST(test_every_dtype_round_trips) {
    for (ct_dtype dtype = CT_BOOL; dtype <= CT_FLOAT64; dtype++) {
        ct_tensor *odd = BOOLS(1, 0, 1), *x = vector_of(dtype, NUMBERS(1, 0, 0, 1));
        assert_ok(ct_save(PATH, NAMES("odd", "x"), TENSORS(odd, x), NULL));
        assert_int_equal(ct_tensor_dtype(read_one("x")), dtype);
        assert_values(read_one("x"), 1, 0, 0, 1);
        assert_values(read_one("odd"), 1, 0, 1);
    }
}

TEST(test_the_bytes_of_a_file) {
    ct_tensor *transposed = ct_transpose(leaf(MATRIX(2, 1, 2, 3, 4)), 0, 1);
    assert_ok(ct_save(PATH, NAMES("t"), TENSORS(transposed), NULL));
    static const char header[] =
        "{\"__metadata__\":{\"format\":\"pt\",\"cotan.version\":\"1\"}," ENTRY("t", "F32", "2,2", 0,
                                                                               16) "}";
    struct {
        uint64_t length;
        char text[(sizeof header + 6) / 8 * 8];
        float values[4];
    } found;
    FILE *file = fopen(PATH, "rb");
    assert_int_equal(fread(&found, sizeof found, 1, file), 1);
    assert_int_equal(fgetc(file), EOF);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(found.length, sizeof found.text);
    assert_memory_equal(found.text, header, strlen(header));
    assert_memory_equal(found.values, ((float[]){1, 3, 2, 4}), sizeof found.values);
}

TEST(test_names_and_metadata) {
    ct_save_options options;
    ct_save_options_init(&options, sizeof options);
    options.metadata_keys = NAMES("note");
    options.metadata_values = NAMES("caf\xc3\xa9 \"1\"\n");
    options.metadata_count = 1;
    ct_tensor *empty = ct_zeros(CT_INT8, SHAPE(0, 3)), *number = ct_full(CT_INT64, 0, NULL, 7);
    assert_ok(ct_save(PATH, NAMES("z", "a"), TENSORS(empty, number), &options));
    ct_file *file = ct_file_open(PATH);
    assert_int_equal(ct_file_count(file), 2);
    assert_string_equal(ct_file_name(file, 0), "z");
    assert_string_equal(ct_file_metadata(file, "note"), options.metadata_values[0]);
    assert_shape(ct_file_read(file, "z"), 0, 3);
    assert_values(ct_file_read(file, "a"), 7);
    assert_no_result(ct_file_name(file, 2), CT_ERROR_INDEX, "file_name: ");
    assert_no_result(ct_file_metadata(file, "other"), CT_ERROR_VALUE, "file_metadata: ");
    assert_no_result(ct_file_read(file, "b"), CT_ERROR_VALUE, "file_read: the file has no tensor");
    ct_file_close(file);
}

TEST(test_a_header_with_spaces_before_unaligned_data) {
    write_file("  {" ENTRY("x", "F64", "2", 0, 16) "," ENTRY("c", "C64", "0", 16, 16) "} ",
               (double[]){1.5, -2}, 16);
    assert_values(read_one("x"), 1.5, -2);
    assert_no_result(read_one("c"), CT_ERROR_DTYPE,
                     "file_read: the tensor 'c' has the dtype 'C64'");
}

TEST(test_a_load_changes_all_or_nothing) {
    assert_ok(ct_save(PATH, NAMES("a", "b"), TENSORS(DOUBLES(1, 2), FLOATS(3)), NULL));
    ct_tensor *a = leaf(FLOATS(0, 0)), *b = FLOATS(0);
    assert_fails(ct_load(PATH, NAMES("a", "c"), TENSORS(a, b)), CT_ERROR_VALUE, "load: ");
    assert_fails(ct_load(PATH, NAMES("a", "b"), TENSORS(a, FLOATS(0, 0))), CT_ERROR_SHAPE,
                 "load: 'weights': 'b' is [1] in the file, but [2]");
    assert_values(a, 0, 0);
    assert_ok(ct_load(PATH, NAMES("b", "a"), TENSORS(b, a)));
    assert_values(a, 1, 2);
    assert_values(b, 3);
}

TEST(test_damaged_files) {
    static const struct {
        const char *header, *message;
    } cases[] = {
        {"{" ENTRY("x", "F32", "3", 0, 12) "}", "truncated"},
        {"{" ENTRY("x", "F32", "1", 0, 4) "}", "4 bytes follow"},
        {"{" ENTRY("x", "F32", "1", 4, 8) "}", "follows a gap"},
        {"{" ENTRY("x", "F32", "2", 0, 8) "," ENTRY("y", "F32", "1", 4, 8) "}", "overlaps"},
        {"{" ENTRY("x", "F32", "1", 0, 4) "," ENTRY("x", "F32", "1", 4, 8) "}", "duplicate"},
        {"{" ENTRY("x", "F32", "3", 0, 8) "}", "takes 12 bytes, not 8"},
        {"{" ENTRY("x", "F32", "-2", 0, 8) "}", "negative size"},
        {"{" ENTRY("x", "F32", "4294967296,4294967296", 0, 8) "}", "too many elements"},
        {"{" ENTRY("x", "F32", "2.0", 0, 8) "}", "needs a dtype, a shape"},
        {"{\"__metadata__\":{\"a\":1}}", "not all text"},
        {"[]", "no JSON object"},
        {"{\"x\":", "JSON"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        write_file(cases[i].header, (float[]){1, 2}, 8);
        assert_refused(CT_ERROR_VALUE, cases[i].message);
    }
    write_file("{\"__metadata__\":{\"cotan.version\":\"2\"}}", "", 0);
    assert_refused(CT_ERROR_UNSUPPORTED, "use a newer Cotan");
    write_parts("", 0, "version https://git-lfs.github.com/spec/v1\n", "", 0);
    assert_refused(CT_ERROR_VALUE, "Git LFS pointer");
}

TEST(test_every_truncation_is_refused) {
    assert_ok(ct_save(PATH, NAMES("x"), TENSORS(FLOATS(1, 2, 3)), NULL));
    struct stat status;
    assert_int_equal(stat(PATH, &status), 0);
    for (off_t size = status.st_size - 1; size >= 0; size--) {
        assert_int_equal(truncate(PATH, size), 0);
        assert_refused(CT_ERROR_VALUE, "truncated");
    }
}

TEST(test_a_failed_save_leaves_the_old_file) {
    ct_tensor *x = FLOATS(1);
    assert_ok(ct_save(PATH, NAMES("x"), TENSORS(x), NULL));
    assert_fails(ct_save(PATH, NAMES("y", "y"), TENSORS(x, x), NULL), CT_ERROR_VALUE, "save: ");
    assert_fails(ct_save(PATH, NAMES("\xff"), TENSORS(x), NULL), CT_ERROR_VALUE, "save: ");
    assert_fails(ct_save(PATH, NAMES("__metadata__"), TENSORS(x), NULL), CT_ERROR_VALUE, "save: ");
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max}), 0);
    ct_status status = ct_save(PATH, NAMES("x"), TENSORS(ct_zeros(CT_INT64, SHAPE(999))), NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_fails(status, CT_ERROR_IO, "save: 'weights': could not write");
    assert_values(read_one("x"), 1);
}

TEST(test_bad_arguments) {
    assert_no_result(ct_file_read(ct_file_open("absent"), "x"), CT_ERROR_IO, "file_open: 'absent'");
    assert_no_result(ct_file_open("."), CT_ERROR_IO, "file_open: ");
    assert_no_result(ct_file_open(NULL), CT_ERROR_VALUE, "file_open: ");
    assert_fails(ct_save("absent/x", NULL, NULL, 0, NULL), CT_ERROR_IO, "save: ");
    assert_fails(ct_save(PATH, NULL, NULL, 1, NULL), CT_ERROR_VALUE, "save: ");
    assert_ok(ct_save(PATH, NULL, NULL, 0, NULL));
    assert_ok(ct_load(PATH, NULL, NULL, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_every_dtype_round_trips),
        SCOPED(test_the_bytes_of_a_file),
        SCOPED(test_names_and_metadata),
        SCOPED(test_a_header_with_spaces_before_unaligned_data),
        SCOPED(test_a_load_changes_all_or_nothing),
        SCOPED(test_damaged_files),
        SCOPED(test_every_truncation_is_refused),
        SCOPED(test_a_failed_save_leaves_the_old_file),
        SCOPED(test_bad_arguments),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
