#include "backend/cpu/split.h"

#include "base/numbers.h"

enum { NANOSECONDS_PER_TASK = 2000, TASKS_WANTED = 64, TASKS_PER_WORKER = 8 };
/* Estimates are for data in the cache, where a job of this many tasks seldom finds it. */
enum { LEAST_NANOSECONDS_PER_TASK = 1250 };
enum { NANOSECONDS_PER_BUNDLED_TASK = 3000 }; /* cutting a bundle repeats some work */
enum { LINE_ELEMENTS = 16 };                  /* of four bytes or more */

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
    if (split.nanoseconds >= TASKS_WANTED * LEAST_NANOSECONDS_PER_TASK)
        tasks = cti_max(tasks, TASKS_WANTED);
    tasks = cti_min(tasks, split.items);
    ranges job = {run, context, split.items / tasks, split.items % tasks};
    cti_parallel(split.workers, tasks, run_range, &job);
}

typedef struct elements {
    cti_range_fn *run;
    void *context;
    int64_t count;
} elements;

static void run_lines(void *context, int64_t begin, int64_t end, int worker) {
    const elements *job = context;
    job->run(job->context, begin * LINE_ELEMENTS, cti_min(end * LINE_ELEMENTS, job->count), worker);
}

void cti_run_on_elements(int64_t count, double nanoseconds_each, cti_range_fn *run, void *context) {
    cti_run_split(
        cti_split_items(cti_ceil_div(count, LINE_ELEMENTS), nanoseconds_each * LINE_ELEMENTS),
        run_lines, &(elements){run, context, count});
}

int64_t cti_tasks_per_bundle(int workers, double nanoseconds, int64_t bundles, int64_t most) {
    bool is_large = workers > 1 && nanoseconds >= TASKS_WANTED * NANOSECONDS_PER_BUNDLED_TASK;
    int64_t wanted = is_large ? cti_max(TASKS_WANTED, 2 * (int64_t)workers) : workers;
    return bundles >= wanted ? 1 : cti_max(cti_min(cti_ceil_div(wanted, bundles), most), 1);
}

cti_range cti_share_of(cti_share share, cti_range items, int64_t unit) {
    if (share.end - share.begin == share.count)
        return items;
    while (unit > 1 && cti_ceil_div(items.count, unit) < share.count)
        unit /= 2;
    int64_t units = cti_ceil_div(items.count, unit);
    int64_t begin = units * share.begin / share.count * unit;
    int64_t end = cti_min(units * share.end / share.count * unit, items.count);
    return (cti_range){items.first + begin, end - begin};
}
