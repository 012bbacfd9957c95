/* Sharing a count of independent items among the threads. */
#ifndef COTAN_BACKEND_CPU_SPLIT_H
#define COTAN_BACKEND_CPU_SPLIT_H

#include "base/threads.h"

/* Does items `begin` to `end` - 1. Where the ranges are cut depends on the number of threads, so
 * no result may depend on it. */
typedef void cti_range_fn(void *context, int64_t begin, int64_t end, int worker);

typedef struct cti_split {
    int64_t items;
    double nanoseconds; /* for all of them, on one core */
    int workers;
} cti_split;

static inline cti_split cti_split_items(int64_t items, double nanoseconds_each) {
    double nanoseconds = (double)items * nanoseconds_each;
    int workers = items > 1 ? cti_workers_for(nanoseconds) : 1;
    return (cti_split){items, nanoseconds, workers < items || workers == 1 ? workers : (int)items};
}

void cti_run_split_threaded(cti_split split, cti_range_fn *run, void *context);

static inline void cti_run_split(cti_split split, cti_range_fn *run, void *context) {
    if (split.workers > 1)
        cti_run_split_threaded(split, run, context);
    else if (split.items > 0)
        run(context, 0, split.items, 0);
}

typedef struct cti_range {
    int64_t first, count;
} cti_range;

/* The same for the elements of arrays, in ranges of whole cache lines: vector stores that straddle
 * two take twice as long. */
void cti_run_on_elements(int64_t count, double nanoseconds_each, cti_range_fn *run, void *context);

/* How many tasks, up to `most`, each of the bundles of a job should have. */
int64_t cti_tasks_per_bundle(int workers, double nanoseconds, int64_t bundles, int64_t most);

/* What a share takes of its bundle's items, which may be none. The cuts fall at multiples of `unit`
 * if there are enough of those. */
cti_range cti_share_of(cti_share share, cti_range items, int64_t unit);

/* For the items of several tensors, numbered through: the tensor that has `item`. `starts` holds
 * each one's first item. */
static inline int cti_find_owner(const int64_t *starts, int count, int64_t item) {
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (starts[middle] <= item)
            low = middle;
        else
            high = middle;
    }
    return low;
}

#endif
