/* The host's signals and floating-point mode. */
#include "api_support.h"
#include "base/threads.h"
#include "workload_support.h"
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>

enum { WORKERS = 3 };

typedef struct roll_call {
    void (*run)(void *context, int worker);
    void *context;
    atomic_int present;
} roll_call;

static void answer(void *context, int64_t task, int worker) {
    (void)task;
    roll_call *call = context;
    call->run(call->context, worker);
    for (call->present++; call->present < WORKERS;)
        sched_yield();
}

/* Worker 0 is the caller. */
static void on_each_worker(void (*run)(void *context, int worker), void *context) {
    cti_parallel(WORKERS, WORKERS, answer, &(roll_call){run, context, 0});
}

/* ---- Signals ---- */

static void ignore(int number) {
    (void)number;
}

/* It comes first, so that the pool starts here. */
TEST(test_handlers_and_the_mask_stay) {
    struct sigaction before[NSIG] = {0};
    sigset_t mask, mask_after;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    assert_int_equal(pthread_sigmask(SIG_SETMASK, &mask, NULL), 0);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    assert_true(run_workload() > 0);
    assert_int_equal(pthread_sigmask(SIG_SETMASK, NULL, &mask_after), 0);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        assert_true(after.sa_handler == before[number].sa_handler);
        assert_int_equal(after.sa_flags, before[number].sa_flags);
        assert_int_equal(sigismember(&mask_after, number), sigismember(&mask, number));
    }
}

static void read_mask(void *masks, int worker) {
    pthread_sigmask(SIG_SETMASK, NULL, (sigset_t *)masks + worker);
}

/* A fault whose signal is blocked would kill the process without a call of the host's handler. */
TEST(test_workers_block_all_signals_but_their_own_faults) {
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    const int others[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGALRM, SIGUSR1, SIGPIPE, SIGRTMIN};
    sigset_t masks[WORKERS];
    on_each_worker(read_mask, masks);
    for (int worker = 1; worker < WORKERS; worker++) {
        for (int i = 0; i < COUNT(faults); i++)
            assert_false(sigismember(&masks[worker], faults[i]));
        for (int i = 0; i < COUNT(others); i++)
            assert_true(sigismember(&masks[worker], others[i]));
    }
}

typedef struct slow_reader {
    char path[64];
    pthread_t writer, self;
    size_t bytes;
} slow_reader;

static void interrupt(pthread_t thread) {
    for (int turn = 0; turn < 3; turn++) {
        usleep(1000);
        pthread_kill(thread, SIGUSR1);
    }
}

/* Interrupts the writer while it waits to open the pipe, and then whenever the pipe is full. */
static void *read_slowly(void *context) {
    slow_reader *reader = context;
    static char sink[1 << 16];
    interrupt(reader->writer);
    int file = open(reader->path, O_RDONLY | O_CLOEXEC);
    for (ssize_t got = 1; got > 0; reader->bytes += (size_t)got) {
        interrupt(reader->writer);
        got = read(file, sink, sizeof sink);
    }
    close(file);
    return NULL;
}

/* How many bytes `write_to` got through a named pipe. */
static size_t bytes_despite_signals(ct_status (*write_to)(const char *path)) {
    slow_reader reader = {.writer = pthread_self()};
    (void)snprintf(reader.path, sizeof reader.path, "/tmp/cotan-pipe-%d", (int)getpid());
    assert_int_equal(mkfifo(reader.path, 0600), 0);
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL), 0);
    assert_int_equal(pthread_create(&reader.self, NULL, read_slowly, &reader), 0);
    ct_status status = write_to(reader.path);
    if (status != CT_OK)
        pthread_cancel(reader.self);
    pthread_join(reader.self, NULL);
    unlink(reader.path);
    assert_ok(status);
    return reader.bytes;
}

enum { PIPED_BYTES = 1 << 18 };

static ct_status print_long_line(const char *path) {
    static char line[PIPED_BYTES];
    memset(line, 'x', sizeof line - 1);
    ct_status status = ct_set_print_file(path);
    status = status == CT_OK ? ct_print(line, NULL, 0) : status;
    return ct_set_print_file(NULL) == CT_OK ? status : ct_error_status();
}

static ct_status save_large_tensor(const char *path) {
    return ct_save(path, (const char *[]){"x"}, TENSORS(ct_ones(CT_UINT8, SHAPE(PIPED_BYTES))),
                   NULL);
}

TEST(test_signals_do_not_cut_a_print_short) {
    assert_int_equal(bytes_despite_signals(print_long_line), PIPED_BYTES);
}

TEST(test_signals_do_not_cut_a_save_short) {
    assert_in_range(bytes_despite_signals(save_large_tensor), PIPED_BYTES + 8, PIPED_BYTES + 256);
}

/* ---- Floating point ---- */

#ifdef __x86_64__
enum { FLUSH_TO_ZERO = 0x8040 };

static unsigned control(void) {
    return __builtin_ia32_stmxcsr() & ~0x3fU; /* without the flags that arithmetic raises */
}

static void set_control(unsigned bits) {
    __builtin_ia32_ldmxcsr(bits);
}
#else
enum { FLUSH_TO_ZERO = 1 << 24 };

static unsigned control(void) {
    return __builtin_aarch64_get_fpcr();
}

static void set_control(unsigned bits) {
    __builtin_aarch64_set_fpcr(bits);
}
#endif

static void set_mode(int rounding, bool flushes) {
    fesetround(rounding);
    set_control(flushes ? control() | FLUSH_TO_ZERO : control() & ~(unsigned)FLUSH_TO_ZERO);
}

static const struct {
    int rounding;
    bool flushes;
} modes[] = {
    {FE_TONEAREST, true}, {FE_UPWARD, false}, {FE_TOWARDZERO, true}, {FE_TONEAREST, false}};

TEST(test_the_mode_stays_and_results_do_not_depend_on_the_threads) {
    for (int i = 0; i < COUNT(modes); i++) {
        assert_true(run_workload() > 0); /* the workers start in another mode */
        set_mode(modes[i].rounding, modes[i].flushes);
        unsigned before = control();
        double together = run_workload();
        assert_ok(ct_set_num_threads(1));
        assert_true(together > 0 && run_workload() == together);
        assert_ok(ct_set_num_threads(WORKERS));
        assert_int_equal(control(), before);
        assert_int_equal(fegetround(), modes[i].rounding);
    }
}

static void compute(void *results, int worker) {
    volatile float tiny = 0x1p-126F, one = 1;
    float *own = ((float(*)[3])results)[worker];
    own[0] = tiny / 2;
    own[1] = one + tiny;
    own[2] = one - tiny;
}

TEST(test_workers_compute_in_the_mode_of_each_caller) {
    for (int i = 0; i < COUNT(modes); i++) {
        float results[WORKERS][3];
        set_mode(modes[i].rounding, modes[i].flushes);
        on_each_worker(compute, results);
        set_mode(FE_TONEAREST, false);
        for (int worker = 0; worker < WORKERS; worker++) {
            assert_int_equal(results[worker][0] == 0, modes[i].flushes);
            assert_int_equal(results[worker][1] > 1, modes[i].rounding == FE_UPWARD);
            assert_int_equal(results[worker][2] < 1, modes[i].rounding == FE_TOWARDZERO);
        }
    }
}

static void divide_by_zero_on_workers(void *results, int worker) {
    volatile float zero = 0;
    ((float *)results)[worker] = worker > 0 ? 1 / zero : 0;
}

TEST(test_workers_do_not_inherit_the_traps_of_the_thread_that_starts_them) {
    float results[WORKERS];
    assert_ok(ct_set_num_threads(1));
    assert_ok(ct_set_num_threads(WORKERS));
    feenableexcept(FE_DIVBYZERO);
    on_each_worker(divide_by_zero_on_workers, results);
    fedisableexcept(FE_DIVBYZERO);
    assert_true(isinf(results[1]) && isinf(results[2]));
}

int main(void) {
    setenv("COTAN_NUM_THREADS", "3", true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_handlers_and_the_mask_stay),
        cmocka_unit_test(test_workers_block_all_signals_but_their_own_faults),
        SCOPED(test_signals_do_not_cut_a_print_short),
        SCOPED(test_signals_do_not_cut_a_save_short),
        cmocka_unit_test(test_workers_compute_in_the_mode_of_each_caller),
        cmocka_unit_test(test_the_mode_stays_and_results_do_not_depend_on_the_threads),
        cmocka_unit_test(test_workers_do_not_inherit_the_traps_of_the_thread_that_starts_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
