/* The thread pool. */
#ifndef COTAN_BASE_THREADS_H
#define COTAN_BASE_THREADS_H

#include <cotan/base.h>

enum { CTI_MAX_THREADS = 1024 };

/* `worker` is below the `workers` given to cti_parallel, and no two running tasks share one, so it
 * can index scratch memory. Tasks cannot set the error message: allocate before, and report after.
 */
typedef void cti_task_fn(void *context, int64_t task, int worker);

/* How many workers are worth waking for a job that one core does in about `nanoseconds`. */
int cti_workers_for(double nanoseconds);

/* Runs tasks 0 to `tasks` - 1 and returns when all are done. Each worker starts on its own run of
 * consecutive tasks, which keeps it on the same rows from op to op, and then helps the others. The
 * caller does everything if the pool is busy, or inside a task.
 *
 * The bits of a result must not depend on `workers`: where the split into tasks changes the order
 * of additions, derive it from the shapes alone. */
void cti_parallel(int workers, int64_t tasks, cti_task_fn *run, void *context);

/* Tasks `begin` to `end` - 1, of the `count` in one bundle. */
typedef struct cti_share {
    int64_t bundle, begin, end, count;
} cti_share;

typedef void cti_share_fn(void *context, cti_share share, int worker);

/* The same for bundles of `count` tasks, which are quicker together than apart: they need the same
 * operand packed, say. A worker takes up to a bundle at once, but leaves a quarter of its remaining
 * tasks for others to take. No result may depend on how a bundle is shared out. */
void cti_parallel_bundles(int workers, int64_t bundles, int64_t count, cti_share_fn *run,
                          void *context);

#endif
