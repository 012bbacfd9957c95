#include "backend/cpu/split.h"

#include "base/numbers.h"

enum { NANOSECONDS_PER_TASK = 2000, TASKS_WANTED = 64, TASKS_PER_WORKER = 8 };

typedef struct ranges {
    cti_range_fn *run;
    void *context;
    int64_t length, longer; /* the first `longer` ranges have one more item */
} ranges;

static void run_range(void *context, int64_t task, int worker) {
    const ranges *job = context;
    int64_t begin = task * job->length + cti_min(task, job->longer);
    job->run(job->context, begin, begin + job->length + (task < job->longer), worker);
}

void cti_run_split_threaded(cti_split split, cti_range_fn *run, void *context) {
    int64_t tasks = cti_max(TASKS_WANTED, (int64_t)TASKS_PER_WORKER * split.workers);
    if (split.nanoseconds < (double)tasks * NANOSECONDS_PER_TASK)
        tasks = cti_round_up((int64_t)(split.nanoseconds / NANOSECONDS_PER_TASK), split.workers);
    tasks = cti_min(tasks, split.items);
    ranges job = {run, context, split.items / tasks, split.items % tasks};
    cti_parallel(split.workers, tasks, run_range, &job);
}
