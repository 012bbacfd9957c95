/* Replays what the fuzzers of tests/fuzz have found, without libFuzzer. */
#include "../fuzz/trials.h"
#include "support.h"
#include <stdio.h>

enum { MOST_BYTES = 1 << 20 };

static char content[MOST_BYTES];

static size_t read_content(const char *path) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(content, 1, sizeof content - 1, file);
    assert_true(feof(file));
    assert_int_equal(fclose(file), 0);
    content[size] = '\0';
    return size;
}

/* A case is a line "# accepted: why" or "# refused: part of the message", and then a text. */
static void test_programs(void **state) {
    (void)state;
    static const char refused[] = "# refused: ";
    read_content(TESTS "fuzz/findings.txt");
    assert_int_equal(content[0], '#');
    for (char *at = content; *at;) {
        char *text = strchr(at, '\n') + 1, *gap = strstr(text, "\n\n");
        size_t size = gap ? (size_t)(gap - text) + 1 : strlen(text);
        text[-1] = '\0';
        bool is_accepted = try_program((const uint8_t *)text, size) == CT_OK;
        if (strncmp(at, refused, strlen(refused)) == 0
                ? is_accepted || !strstr(ct_error(), at + strlen(refused))
                : !is_accepted)
            fail_msg("%s\nbut: %s", at, is_accepted ? "it was accepted" : ct_error());
        at = text + size + (gap != NULL);
    }
}

static void test_a_file_whole_and_cut(void **state) {
    (void)state;
    size_t size = read_content(TESTS "programs/step-v1.safetensors");
    assert_ok(try_safetensors((const uint8_t *)content, size));
    for (size_t kept = 0; kept < size; kept += 1 + kept / 2)
        assert_int_equal(try_safetensors((const uint8_t *)content, kept), CT_ERROR_VALUE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_programs),
        cmocka_unit_test(test_a_file_whole_and_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
