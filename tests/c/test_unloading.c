/* dlclose. */
#include "api_support.h"
#include <dlfcn.h>
#include <glob.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static double (*train)(void);
static void (*empty_cache)(void);
static pthread_barrier_t meeting;

static void *load(void) {
    void *library = dlopen(UNLOADABLE, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    train = (double (*)(void))dlsym(library, "train");
    empty_cache = (void (*)(void))dlsym(library, "ct_empty_cache");
    return library;
}

static void unload(void *library) {
    assert_int_equal(dlclose(library), 0);
    assert_null(dlopen(SHARED_LIBRARY, RTLD_NOW | RTLD_NOLOAD));
}

static size_t count_threads(void) {
    glob_t found;
    assert_int_equal(glob("/proc/self/task/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* The system lists a thread for a moment after it was joined. */
static void assert_threads_fall_to(size_t count) {
    for (int turn = 0; turn < 10000 && count_threads() > count; turn++)
        usleep(1000);
    assert_int_equal(count_threads(), count);
}

static size_t mapped_bytes(void) {
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    assert_true(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    return strtoul(line, NULL, 10) * (size_t)getpagesize();
}

static void *train_and_outlive_the_library(void *empties_cache) {
    bool is_right = train() > 0;
    if (*(bool *)empties_cache)
        empty_cache();
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return is_right ? empties_cache : NULL;
}

static void load_train_and_unload(bool empties_cache) {
    size_t threads_before = count_threads();
    void *library = load(), *result;
    pthread_t thread;
    pthread_barrier_init(&meeting, NULL, 2);
    assert_int_equal(pthread_create(&thread, NULL, train_and_outlive_the_library, &empties_cache),
                     0);
    pthread_barrier_wait(&meeting);
    assert_true(train() > 0);
    assert_true(count_threads() > threads_before + 1); /* the pool runs */
    unload(library);
    pthread_barrier_wait(&meeting);
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
    assert_threads_fall_to(threads_before);
}

TEST(test_loading_again_and_again_takes_no_more_memory) {
    for (int turn = 0; turn < 2; turn++)
        load_train_and_unload(true);
    size_t heap = mallinfo2().uordblks, mapped = mapped_bytes();
    for (int turn = 0; turn < TRIALS(8); turn++)
        load_train_and_unload(true);
    assert_in_range(mallinfo2().uordblks, 0, heap + (32 << 10));
#ifndef COTAN_SANITIZE /* which holds freed memory back, and finds leaks by itself */
    assert_in_range(mapped_bytes(), 0, mapped + (4 << 20));
#endif
    (void)mapped;
}

TEST(test_a_thread_with_cached_blocks_may_end_after_the_unloading) {
    load_train_and_unload(false);
}

TEST(test_fork_calls_no_handler_of_the_unloaded_library) {
    load_train_and_unload(true);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void) {
    setenv("COTAN_NUM_THREADS", "3", true);
    mallopt(M_ARENA_MAX, 1); /* a thread's own arena would map 64 MiB */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_loading_again_and_again_takes_no_more_memory),
        cmocka_unit_test(test_a_thread_with_cached_blocks_may_end_after_the_unloading),
        cmocka_unit_test(test_fork_calls_no_handler_of_the_unloaded_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
