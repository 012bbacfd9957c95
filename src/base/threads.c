/* One job runs at a time. Its owner opens a gate, does tasks until none is left to claim, closes
 * the gate and waits for the workers that got in. A worker that is asleep or descheduled therefore
 * delays nothing but the task it holds. */
#include "base/threads.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "base/profile.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    NANOSECONDS_PER_WORKER = 2000, /* below this, handing work over costs more than it saves */
    SPIN_NANOSECONDS = 300000,     /* outlasts the gaps between the ops of a training step */
    SPINS_PER_YIELD = 256,
    WORKER_STACK_BYTES = 1 << 20,
    /* The gate holds a count of the workers inside, an open bit, and the job's number above. */
    GATE_OPEN = 1 << 16,
    GATE_INSIDE = GATE_OPEN - 1,
    GATE_JOB_SHIFT = 17,
};

/* Its worker takes tasks from the front and the others from the back, so that those which change
 * hands are the same few from job to job. */
typedef struct task_range {
    _Alignas(CTI_ALIGNMENT) _Atomic int64_t unclaimed;
    _Atomic int64_t end;
    int64_t first;
} task_range;

typedef struct pool_job {
    cti_task_fn *run; /* or NULL, for bundles */
    cti_share_fn *run_share;
    int64_t bundle_tasks;
    void *context;
} pool_job;

static struct {
    _Alignas(CTI_ALIGNMENT) _Atomic uint64_t gate;
    pool_job job;
    int workers;
    unsigned float_mode; /* the owner's */
    atomic_int helpers;  /* that took a task of this job, counted only for the profiler */

    _Alignas(CTI_ALIGNMENT) atomic_bool owned;
    atomic_int sleepers;
    atomic_bool stopping;
    int started; /* threads, which are workers 1 and up */
    pthread_t threads[CTI_MAX_THREADS];
    task_range ranges[CTI_MAX_THREADS];
} pool;

static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static atomic_int thread_count; /* 0 until it is first needed */

/* Returns true at every yield. Yielding lets a thread that holds a task run on a crowded core. */
static bool spin(unsigned *spins) {
    if (++*spins % SPINS_PER_YIELD == 0) {
        sched_yield();
        return true;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return false;
}

/* Claims up to `most` tasks, and returns how many. */
static int64_t claim_tasks(task_range *range, int64_t most) {
    int64_t left = atomic_load_explicit(&range->unclaimed, memory_order_relaxed);
    if (left <= 0)
        return 0;
    int64_t wanted = cti_min(most, left - left / 4);
    left = atomic_fetch_sub_explicit(&range->unclaimed, wanted, memory_order_relaxed);
    return cti_max(cti_min(wanted, left), 0);
}

static void run_tasks(const pool_job *job, int64_t first, int64_t end, int worker) {
    if (job->run) {
        for (int64_t task = first; task < end; task++)
            job->run(job->context, task, worker);
        return;
    }
    int64_t count = job->bundle_tasks;
    for (int64_t bundle = first / count, start = bundle * count; start < end; start += count) {
        cti_share share = {bundle++, cti_max(first - start, 0), cti_min(end - start, count), count};
        job->run_share(job->context, share, worker);
    }
}

/* Returns whether any task was left for it. */
static bool do_tasks(int worker) {
    bool worked = false;
    int64_t bundle = pool.job.bundle_tasks, count;
    task_range *own = &pool.ranges[worker];
    while ((count = claim_tasks(own, bundle == 1 ? 1 : bundle - own->first % bundle)) > 0) {
        own->first += count;
        run_tasks(&pool.job, own->first - count, own->first, worker);
        worked = true;
    }
    for (int turn = 1; turn < pool.workers; turn++) {
        task_range *range = &pool.ranges[(worker + turn) % pool.workers];
        while ((count = claim_tasks(range, bundle)) > 0) {
            int64_t end = atomic_fetch_sub_explicit(&range->end, count, memory_order_relaxed);
            run_tasks(&pool.job, end - count, end, worker);
            worked = true;
        }
    }
    return worked;
}

static bool has_news(uint64_t last_job) {
    return pool.gate >> GATE_JOB_SHIFT != last_job || pool.stopping;
}

static void wait_for_job(uint64_t last_job) {
    int64_t deadline = 0;
    for (unsigned spins = 0; !has_news(last_job);) {
        if (!spin(&spins))
            continue;
        int64_t now = cti_monotonic_nanoseconds();
        deadline = deadline ? deadline : now + SPIN_NANOSECONDS;
        if (now < deadline)
            continue;
        pthread_mutex_lock(&sleep_lock);
        pool.sleepers++;
        while (!has_news(last_job))
            pthread_cond_wait(&wake, &sleep_lock);
        pool.sleepers--;
        pthread_mutex_unlock(&sleep_lock);
    }
}

static void *work(void *own_range) {
    int worker = (int)((task_range *)own_range - pool.ranges);
    unsigned float_mode = cti_float_mode();
    cti_set_float_mode(float_mode);
    for (uint64_t last_job = 0; !pool.stopping; wait_for_job(last_job)) {
        uint64_t gate = pool.gate;
        while ((gate & GATE_OPEN) && !atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1))
            ;
        last_job = gate >> GATE_JOB_SHIFT;
        if (!(gate & GATE_OPEN))
            continue;
        if (float_mode != pool.float_mode)
            cti_set_float_mode(float_mode = pool.float_mode);
        if (worker < pool.workers && do_tasks(worker) && cti_profiling())
            pool.helpers++;
        atomic_fetch_sub(&pool.gate, 1);
    }
    return NULL;
}

static void wake_sleepers(void) {
    pthread_mutex_lock(&sleep_lock);
    pthread_cond_broadcast(&wake);
    pthread_mutex_unlock(&sleep_lock);
}

/* The child has none of the threads, so it starts new ones when it needs them. */
static void forget_threads(void) {
    sleep_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool.gate = 0;
    pool.sleepers = 0;
    pool.started = 0;
    pool.stopping = false;
    pool.owned = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}

/* If the system refuses a thread, the others take its tasks. */
static void start_threads(int count) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return;
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    /* The host's signals belong on its own threads. A blocked fault would bypass its handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int i = 0; i < CTI_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    while (pool.started < count && pthread_create(&pool.threads[pool.started], &attributes, work,
                                                  &pool.ranges[pool.started + 1]) == 0)
        pool.started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

static bool try_to_own(void) {
    return !atomic_exchange_explicit(&pool.owned, true, memory_order_acquire);
}

static void disown(void) {
    atomic_store_explicit(&pool.owned, false, memory_order_release);
}

/* Does nothing while a job runs. Spare threads are harmless: they take no tasks. */
__attribute__((destructor)) static void stop_threads(void) {
    if (atomic_exchange(&pool.owned, true))
        return;
    pool.stopping = true;
    wake_sleepers();
    while (pool.started > 0)
        pthread_join(pool.threads[--pool.started], NULL);
    pool.stopping = false;
    disown();
}

static void run_job(int workers, int64_t tasks, const pool_job *job) {
    workers = (int)cti_min(workers, tasks);
    if (workers <= 1 || !try_to_own()) {
        run_tasks(job, 0, tasks, 0);
        if (cti_profiling())
            cti_count_tasks(tasks, 1);
        return;
    }
    if (pool.started < workers - 1)
        start_threads(workers - 1);
    pool.job = *job;
    pool.workers = workers;
    pool.float_mode = cti_float_mode();
    atomic_store_explicit(&pool.helpers, 0, memory_order_relaxed);
    for (int worker = 0; worker < workers; worker++) {
        task_range *range = &pool.ranges[worker];
        int64_t end = tasks * (worker + 1) / workers;
        range->first = tasks * worker / workers;
        atomic_store_explicit(&range->end, end, memory_order_relaxed);
        atomic_store_explicit(&range->unclaimed, end - range->first, memory_order_relaxed);
    }
    atomic_fetch_add(&pool.gate, ((uint64_t)1 << GATE_JOB_SHIFT) + GATE_OPEN);
    if (pool.sleepers > 0)
        wake_sleepers();
    bool worked = do_tasks(0);
    atomic_fetch_sub(&pool.gate, GATE_OPEN);
    for (unsigned spins = 0; pool.gate & GATE_INSIDE;)
        spin(&spins);
    if (cti_profiling())
        cti_count_tasks(tasks, worked + pool.helpers);
    disown();
}

void cti_parallel(int workers, int64_t tasks, cti_task_fn *run, void *context) {
    run_job(workers, tasks, &(pool_job){.run = run, .bundle_tasks = 1, .context = context});
}

void cti_parallel_bundles(int workers, int64_t bundles, int64_t count, cti_share_fn *run,
                          void *context) {
    run_job(workers, bundles * count,
            &(pool_job){.run_share = run, .bundle_tasks = count, .context = context});
}

int cti_workers_for(double nanoseconds) {
    if (nanoseconds < 2 * NANOSECONDS_PER_WORKER)
        return 1;
    int threads = (int)cti_max(ct_get_num_threads(), 1);
    double worthwhile = nanoseconds / NANOSECONDS_PER_WORKER;
    return worthwhile < threads ? (int)worthwhile : threads;
}

static int default_thread_count(void) {
    const char *setting = getenv("COTAN_NUM_THREADS");
    if (!setting || !*setting)
        return (int)cti_min(cti_usable_cores(), CTI_MAX_THREADS);
    char *rest;
    long count = strtol(setting, &rest, 10);
    if (!*rest && count >= 1 && count <= CTI_MAX_THREADS)
        return (int)count;
    cti_report(CT_ERROR_VALUE, "COTAN_NUM_THREADS is '%s', which is not a count from 1 to %d",
               setting, CTI_MAX_THREADS);
    return 0;
}

int ct_get_num_threads(void) {
    int count = atomic_load_explicit(&thread_count, memory_order_relaxed);
    if (count == 0) {
        atomic_compare_exchange_strong(&thread_count, &count, default_thread_count());
        count = thread_count;
    }
    return count > 0 ? count : -1;
}

ct_status ct_set_num_threads(int count) {
    if (count < 1 || count > CTI_MAX_THREADS)
        return cti_fail(CT_ERROR_VALUE, "set_num_threads: the count must be from 1 to %d, not %d",
                        CTI_MAX_THREADS, count);
    if (atomic_exchange(&thread_count, count) > count)
        stop_threads();
    return CT_OK;
}
