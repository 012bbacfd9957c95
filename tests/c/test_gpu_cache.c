/* The cache of compiled kernels on disk. */
#include "backend/gpu/cache.h"
#include "backend/gpu/gpu.h"
#include "device_support.h"
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[64], *program;

static const char *inside(const char *name) {
    static char path[256];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static int make_folder(void **state) {
    (void)state;
    (void)snprintf(folder, sizeof folder, "/tmp/cotan-cache-XXXXXX");
    return mkdtemp(folder) ? setenv("COTAN_CACHE_DIR", folder, 1) : -1;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int remove_folder(void **state) {
    (void)state;
    return nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static int count_files(const char *pattern, char first[256]) {
    glob_t found;
    int count = glob(inside(pattern), 0, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
    if (first && count > 0)
        (void)snprintf(first, 256, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static void store(const char *source, const char *binary) {
    cti_gpu_write_cached("card", source, binary, strlen(binary) + 1);
}

static bool holds(const char *identity, const char *source, const char *expected) {
    cti_buffer binary = {0};
    bool is_found = cti_gpu_read_cached(identity, source, &binary);
    if (is_found)
        assert_string_equal(binary.text, expected);
    cti_buffer_free(&binary);
    return is_found;
}

static void flip(const char *path, off_t place) {
    int file = open(path, O_RDWR);
    char byte;
    assert_int_equal(pread(file, &byte, 1, place), 1);
    byte ^= 0x10;
    assert_int_equal(pwrite(file, &byte, 1, place), 1);
    (void)close(file);
}

static int exit_code_of(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* It must be the first to write, since a process trims at its first write and seldom later. */
TEST(test_the_oldest_entries_go) {
    const char *names[] = {"kernels/0000000000000001.bin", "kernels/0000000000000002.bin",
                           "kernels/notes.txt"};
    assert_true(cti_gpu_has_cache());
    for (int i = 0; i < COUNT(names); i++) {
        int file = open(inside(names[i]), O_WRONLY | O_CREAT, 0600);
        const struct timespec times[] = {{.tv_sec = 1000 - i}, {.tv_sec = 1000 - i}};
        assert_int_equal(ftruncate(file, CTI_GPU_CACHE_BYTES / 2), 0);
        assert_int_equal(futimens(file, times), 0);
        (void)close(file);
    }
    store("source", "binary");
    assert_true(holds("card", "source", "binary"));
    for (int i = 0; i < COUNT(names); i++)
        assert_int_equal(count_files(names[i], NULL), i != 1);
}

TEST(test_the_key_is_identity_and_source) {
    char first[256], other[256];
    store("source", "binary");
    assert_int_equal(count_files("kernels/*", first), 1);
    assert_false(holds("card 2", "source", ""));
    assert_false(holds("cards", "ource", ""));
    /* As if the names of two entries collided. */
    assert_int_equal(rename(first, inside("kept")), 0);
    store("sourcf", "other");
    assert_int_equal(count_files("kernels/*", other), 1);
    assert_int_equal(rename(inside("kept"), other), 0);
    assert_false(holds("card", "sourcf", ""));
}

TEST(test_any_damage_is_a_miss) {
    char path[256];
    struct stat status;
    store("source", "a binary of some length");
    assert_int_equal(count_files("kernels/*", path), 1);
    assert_int_equal(stat(path, &status), 0);
    for (off_t place = 0; place < status.st_size; place++) {
        assert_true(holds("card", "source", "a binary of some length"));
        flip(path, place);
        assert_false(holds("card", "source", ""));
        flip(path, place);
        assert_int_equal(truncate(path, place), 0);
        assert_false(holds("card", "source", ""));
        store("source", "a binary of some length");
    }
}

TEST(test_it_is_private) {
    char path[256];
    struct stat status;
    store("source", "binary");
    assert_int_equal(count_files("kernels/*", path), 1);
    assert_true(stat(path, &status) == 0 && (status.st_mode & 077) == 0);
    assert_true(stat(inside("kernels"), &status) == 0 && (status.st_mode & 077) == 0);
    assert_int_equal(chmod(inside("kernels"), 0777), 0);
    assert_false(cti_gpu_has_cache());
    assert_false(holds("card", "source", ""));
}

TEST(test_the_choice_of_folder) {
    (void)setenv("COTAN_CACHE_DIR", "", 1);
    assert_false(cti_gpu_has_cache());
    (void)close(open(inside("file"), O_WRONLY | O_CREAT, 0600));
    (void)setenv("COTAN_CACHE_DIR", inside("file/below"), 1);
    store("source", "binary");
    assert_false(cti_gpu_has_cache() || holds("card", "source", ""));
    (void)unsetenv("COTAN_CACHE_DIR");
    (void)setenv("HOME", inside("home"), 1);
    (void)setenv("XDG_CACHE_HOME", inside("xdg"), 1);
    store("source", "binary");
    assert_int_equal(count_files("xdg/cotan/kernels/*", NULL), 1);
    (void)setenv("XDG_CACHE_HOME", "relative", 1);
    store("source", "binary");
    assert_int_equal(count_files("home/.cache/cotan/kernels/*", NULL), 1);
}

TEST(test_readers_never_see_a_part) {
    static char binary[100000];
    memset(binary, 'x', sizeof binary - 1);
    store("source", binary);
    pid_t writers[3];
    for (int i = 0; i < COUNT(writers); i++) {
        if ((writers[i] = fork()) != 0)
            continue;
        for (int k = 0; k < 50; k++)
            store("source", binary);
        _exit(0);
    }
    for (int k = 0; k < 500; k++)
        assert_true(holds("card", "source", binary));
    for (int i = 0; i < COUNT(writers); i++)
        assert_int_equal(exit_code_of(writers[i]), 0);
    assert_int_equal(count_files("kernels/*", NULL), 1);
}

/* ---- Whole processes ---- */

enum { NO_DEVICE = 100, WRONG };

/* Its exit code is the number of kernels that it compiled. */
static int run_as_child(bool waits) {
    device = ct_device_get(test_device_name());
    if (!device)
        return NO_DEVICE;
    ct_scope_begin();
    ct_tensor *x = ct_to_device(FLOATS(1, 2, 3), device);
    ct_tensor *product = ct_matmul(x, x);
    bool is_right = waits ? ct_item(product) == 14 : product != NULL;
    ct_scope_end();
    return is_right ? (int)cti_gpu_functions_compiled : WRONG;
}

static pid_t start_child(char *order) {
    pid_t child;
    assert_int_equal(
        posix_spawn(&child, program, NULL, NULL, (char *[]){program, order, NULL}, environ), 0);
    return child;
}

TEST(test_processes_share_kernels) {
#ifdef COTAN_EMULATED
    skip();
#endif
    pid_t first = start_child("wait"), second = start_child("wait");
    int compiled = exit_code_of(first) + exit_code_of(second);
    if (compiled == 2 * NO_DEVICE)
        skip();
    assert_in_range(compiled, 1, 2);
    assert_int_equal(exit_code_of(start_child("wait")), 0);
    char path[256];
    struct stat status;
    assert_int_equal(count_files("kernels/*", path), 1);
    assert_int_equal(stat(path, &status), 0);
    flip(path, status.st_size - 100);
    assert_int_equal(exit_code_of(start_child("wait")), 1);
    assert_int_equal(exit_code_of(start_child("wait")), 0);
    (void)setenv("COTAN_CACHE_DIR", path, 1);
    assert_int_equal(exit_code_of(start_child("wait")), 1);
}

TEST(test_a_process_may_exit_with_work_queued) {
#ifdef COTAN_EMULATED
    skip();
#endif
    (void)setenv("POCL_CACHE_DIR", inside("pocl"), 1);
    (void)setenv("POCL_WORK_GROUP_SPECIALIZATION", "1", 1);
    int compiled = exit_code_of(start_child("leave"));
    if (compiled == NO_DEVICE)
        skip();
    assert_int_equal(compiled, 1);
}

#define IN_FOLDER(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

int main(int count, char **arguments) {
    program = arguments[0];
    if (count > 1)
        return run_as_child(strcmp(arguments[1], "wait") == 0);
    const struct CMUnitTest tests[] = {
        IN_FOLDER(test_the_oldest_entries_go),
        IN_FOLDER(test_the_key_is_identity_and_source),
        IN_FOLDER(test_any_damage_is_a_miss),
        IN_FOLDER(test_it_is_private),
        IN_FOLDER(test_readers_never_see_a_part),
        IN_FOLDER(test_processes_share_kernels),
        IN_FOLDER(test_a_process_may_exit_with_work_queued),
        IN_FOLDER(test_the_choice_of_folder), /* last, as it moves HOME */
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
