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

#endif
