/* fork and exit while other threads are inside the library. */
#include "api_support.h"
#include "workload_support.h"
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

enum { DEADLOCK_SECONDS = 100 };

/* The child's wait status, which is 0 if `check` held there. */
static int status_in_child(bool (*check)(void *), void *context) {
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        alarm(DEADLOCK_SECONDS);
        _exit(!check(context));
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static pthread_t start(void *(*function)(void *), void *context) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, context), 0);
    return thread;
}

/* ---- At any moment ---- */

static ct_status cube(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = total(ct_mul(args[0], ct_square(args[0])));
    return outputs[0] ? CT_OK : ct_error_status();
}

typedef struct crowd {
    ct_compiled *cube;
    double loss;
    atomic_bool is_over;
} crowd;

/* It takes the locks of a compiled function, the profiler, printing and the devices. */
static bool use_shared_things(crowd *c) {
    ct_scope_begin();
    ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(1000)), *y = NULL;
    ct_profile_free(ct_profile_start(NULL));
    bool is_right = ct_compiled_call(c->cube, &x, &y) == CT_OK && ct_item(y) == 1000 &&
                    ct_print("{}", &y, 1) == CT_OK && ct_device_get("cpu");
    ct_scope_end();
    ct_empty_cache();
    return is_right;
}

static void *keep_sharing(void *context) {
    for (crowd *c = context; !c->is_over;)
        use_shared_things(c);
    return NULL;
}

static void *keep_training(void *context) {
    for (crowd *c = context; !c->is_over;)
        run_workload();
    return NULL;
}

static bool share_and_train(void *context) {
    crowd *c = context;
    return use_shared_things(c) && run_workload() == c->loss;
}

TEST(test_a_child_trains_whatever_other_threads_were_doing) {
#ifdef COTAN_SANITIZE
    skip(); /* a child may find AddressSanitizer's own allocator locked */
#endif
    crowd c = {.cube = ct_compile(cube, NULL, 1, 1, NULL), .loss = run_workload()};
    assert_ok(ct_set_print_file("/dev/null"));
    pthread_t threads[] = {start(keep_sharing, &c), start(keep_sharing, &c),
                           start(keep_training, &c)};
    int status = 0;
    for (int turn = 0; turn < 12 && status == 0; turn++)
        status = status_in_child(share_and_train, &c);
    c.is_over = true;
    for (int i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_ok(ct_set_print_file(NULL));
    ct_compiled_free(c.cube);
    assert_int_equal(status, 0);
}

static void *keep_multiplying(void *products) {
    for (;; ++*(atomic_int *)products) {
        ct_scope_begin();
        ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(128, 128));
        ct_matmul(x, x);
        ct_scope_end();
    }
    return NULL;
}

static bool exit_amid_work(void *turn) {
    static atomic_int products;
    start(keep_multiplying, &products);
    start(keep_multiplying, &products);
    while (products < *(int *)turn)
        sched_yield();
    exit(0);
}

TEST(test_the_process_may_exit_while_threads_work) {
    for (int turn = 0; turn < FEWER_IF_SLOW(20); turn++)
        assert_int_equal(status_in_child(exit_amid_work, &turn), 0);
}

/* ---- With a thread held at a chosen place ---- */

static bool print_elsewhere(void *unused) {
    (void)unused;
    return ct_set_print_file("/dev/null") == CT_OK && ct_print("child", NULL, 0) == CT_OK;
}

static void *print_line(void *line) {
    return ct_print(line, NULL, 0) == CT_OK ? line : NULL;
}

TEST(test_a_child_prints_though_another_thread_was_printing) {
    static char line[1 << 20]; /* more than a pipe holds */
    char path[32];
    int ends[2];
    memset(line, 'x', sizeof line - 1);
    assert_int_equal(pipe(ends), 0);
    (void)snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    assert_ok(ct_set_print_file(path));
    pthread_t printer = start(print_line, line);
    for (int waiting = 0; waiting == 0; sched_yield())
        assert_int_equal(ioctl(ends[0], FIONREAD, &waiting), 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(DEADLOCK_SECONDS);
        _exit(!print_elsewhere(NULL));
    }
    char sink[4096];
    for (size_t got = 0; got < sizeof line;)
        got += (size_t)read(ends[0], sink, sizeof sink);
    pthread_join(printer, NULL);
    assert_ok(ct_set_print_file(NULL));
    close(ends[0]);
    close(ends[1]);
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static sem_t arrived, may_go_on;
static _Thread_local bool is_held;

static ct_status pass_gradient_on(void *context, ct_pullback *pullback) {
    (void)context;
    if (is_held) {
        sem_post(&arrived);
        sem_wait(&may_go_on);
    }
    return ct_pullback_set_grad(pullback, 0, ct_pullback_output_grad(pullback, 0));
}

static ct_status with_custom_rule(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    rule.backward = pass_gradient_on;
    return ct_custom_gradient(&rule, args, 1, TENSORS(ct_clone(ct_detach(args[0]))), outputs);
}

static bool differentiate(void *compiled) {
    ct_scope_begin();
    ct_tensor *x = ct_ones(CT_FLOAT32, 0, NULL), *y = NULL;
    bool is_right = ct_set_requires_grad(x, true) == CT_OK &&
                    ct_compiled_call(compiled, &x, &y) == CT_OK && ct_backward(y) == CT_OK &&
                    ct_item(ct_tensor_grad(x)) == 1;
    ct_scope_end();
    return is_right;
}

static void *differentiate_slowly(void *compiled) {
    is_held = true;
    return differentiate(compiled) ? compiled : NULL;
}

static bool is_refused_until_reset(void *compiled) {
    bool is_refused = !differentiate(compiled) && ct_error_status() == CT_ERROR_STATE &&
                      strstr(ct_error(), "forked") && !differentiate(compiled);
    ct_compiled_reset(compiled);
    return is_refused && differentiate(compiled);
}

TEST(test_a_child_is_told_of_a_derivative_that_was_half_traced) {
    ct_compiled *compiled = ct_compile(with_custom_rule, NULL, 1, 1, NULL);
    sem_init(&arrived, 0, 0);
    sem_init(&may_go_on, 0, 0);
    pthread_t tracer = start(differentiate_slowly, compiled);
    sem_wait(&arrived);
    int status = status_in_child(is_refused_until_reset, compiled);
    sem_post(&may_go_on);
    void *result;
    pthread_join(tracer, &result);
    assert_int_equal(status, 0);
    assert_non_null(result);
    assert_int_equal(status_in_child(differentiate, compiled), 0);
    ct_compiled_free(compiled);
}

/* ---- With an allocator that has a lock and handlers of its own ---- */

static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;
static ct_allocator system_allocator;

static void lock_heap_for_fork(void) {
    pthread_mutex_lock(&heap_lock);
    sem_post(&may_go_on);
}

static void unlock_heap(void) {
    pthread_mutex_unlock(&heap_lock);
}

static void deallocate_under_lock(void *context, void *block, size_t bytes) {
    if (is_held && bytes >= 4096) {
        sem_post(&arrived);
        sem_wait(&may_go_on);
    }
    pthread_mutex_lock(&heap_lock);
    system_allocator.deallocate(context, block, bytes);
    unlock_heap();
}

static void *free_slowly(void *tensor) {
    is_held = true;
    ct_release(tensor);
    ct_empty_cache();
    return NULL;
}

static bool allocate(void *unused) {
    (void)unused;
    return ct_ones(CT_FLOAT32, SHAPE(1024)) != NULL;
}

static bool fork_while_the_host_frees(void *unused) {
    ct_allocator_init(&system_allocator, sizeof system_allocator);
    ct_allocator locking = system_allocator;
    locking.deallocate = deallocate_under_lock;
    sem_init(&arrived, 0, 0);
    sem_init(&may_go_on, 0, 0);
    if (ct_set_allocator(&locking) != CT_OK)
        return false;
    start(free_slowly, ct_ones(CT_FLOAT32, SHAPE(1024)));
    pthread_atfork(lock_heap_for_fork, unlock_heap, unlock_heap);
    sem_wait(&arrived);
    return status_in_child(allocate, unused) == 0;
}

TEST(test_the_hosts_allocator_may_lock_itself_for_fork) {
    assert_int_equal(status_in_child(fork_while_the_host_frees, NULL), 0);
}

int main(void) {
    if (IS_EMULATED)
        return 0; /* qemu-user 7 aborts when a forked child starts a thread */
    setenv("COTAN_NUM_THREADS", "3", true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_hosts_allocator_may_lock_itself_for_fork),
        cmocka_unit_test(test_the_process_may_exit_while_threads_work),
        cmocka_unit_test(test_a_child_prints_though_another_thread_was_printing),
        cmocka_unit_test(test_a_child_is_told_of_a_derivative_that_was_half_traced),
        cmocka_unit_test(test_a_child_trains_whatever_other_threads_were_doing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
