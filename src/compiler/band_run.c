/* Runs the bands of a CTI_WORK_BANDS step on the thread pool (see bands.h). */
#include "base/memory.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "compiler/steps.h"
#include <string.h>

enum { MOST_TASKS = 64 };

typedef struct band_job {
    const cti_step *step;
    const cti_frame *frame;
    const cti_storage *outer;
    int64_t bands, tasks;
    char *workers, *totals;
    size_t bases_bytes, worker_bytes; /* a worker has its bases, then its arena and its scratch */
    atomic_bool failed;
} band_job;

static void run_task(void *context, int64_t task, int worker) {
    band_job *job = context;
    const cti_band_plan *plan = job->step->bands;
    char *own = job->workers + (size_t)worker * job->worker_bytes;
    cti_storage *bases = (cti_storage *)own;
    bases[CTI_BASE_ARENA].data = own + job->bases_bytes;
    bases[CTI_BASE_SCRATCH].data = own + job->bases_bytes + plan->arena_bytes;
    bases[CTI_BASE_NUMBERS].data = job->outer[CTI_BASE_NUMBERS].data;
    bases[CTI_BASE_TOTALS].data =
        memset(job->totals + (size_t)task * plan->totals_bytes, 0, plan->totals_bytes);
    int64_t end = job->bands * (task + 1) / job->tasks;
    for (int64_t band = job->bands * task / job->tasks; band < end; band++) {
        int64_t row = band * plan->band_rows;
        for (int i = 0; i < plan->windows.count; i++) {
            const cti_moving_address *window = &plan->windows.items[i];
            bases[CTI_BASE_INPUTS + i].data =
                (char *)cti_at(job->outer, window->start) + row * window->row_bytes;
        }
        bool is_short = row + plan->band_rows > plan->rows;
        if (cti_run_band_steps(job->frame, bases, job->step + plan->bodies[is_short]) != CT_OK)
            job->failed = true;
    }
}

static size_t aligned(size_t bytes) {
    return (size_t)cti_round_up((int64_t)bytes, CTI_ALIGNMENT);
}

ct_status cti_run_bands(const cti_frame *frame, const cti_storage *bases, const cti_step *step) {
    const cti_band_plan *plan = step->bands;
    band_job job = {.step = step,
                    .frame = frame,
                    .outer = bases,
                    .bands = cti_ceil_div(plan->rows, plan->band_rows),
                    .bases_bytes =
                        aligned((size_t)(CTI_BASE_INPUTS + plan->windows.count) * sizeof *bases)};
    job.tasks = cti_min(job.bands, MOST_TASKS);
    job.worker_bytes = job.bases_bytes + plan->arena_bytes + aligned(plan->scratch_bytes);
    int workers = (int)cti_min(cti_workers_for(plan->nanoseconds), job.tasks);
    size_t workers_bytes = (size_t)workers * job.worker_bytes;
    size_t bytes = workers_bytes + (size_t)job.tasks * plan->totals_bytes;
    if (!(job.workers = cti_alloc(bytes)))
        return CT_ERROR_MEMORY;
    job.totals = job.workers + workers_bytes;
    cti_parallel(workers, job.tasks, run_task, &job);
    for (int i = 0; i < plan->sums.count; i++) {
        const cti_band_sum *sum = &plan->sums.items[i];
        const cti_gemm_functions *functions = CTI_PICK_REAL(cti_gemm_functions, sum->dtype);
        functions->add_parts(cti_at(bases, sum->to), job.totals + sum->offset, sum->count,
                             job.tasks, (int64_t)plan->totals_bytes / functions->itemsize);
    }
    cti_free(job.workers, bytes);
    return job.failed ? cti_fail(CT_ERROR_MEMORY, "out of memory for the totals of a reduction")
                      : CT_OK;
}
