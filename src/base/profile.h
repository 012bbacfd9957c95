/* What the profiler's hooks call. */
#ifndef COTAN_BASE_PROFILE_H
#define COTAN_BASE_PROFILE_H

#include "base/error.h"
#include <cotan/profile.h>
#include <stdatomic.h>

/* The number of the profile that records, or 0. */
extern atomic_uint cti_recording;

static inline bool cti_profiling(void) {
    return CTI_UNLIKELY(atomic_load_explicit(&cti_recording, memory_order_relaxed));
}

/* A stretch of one thread's time that has begun. */
typedef struct cti_stretch {
    unsigned recording;
    bool wants_shapes;
    ct_profile_entry before; /* the thread's running totals */
} cti_stretch;

void cti_begin_stretch(cti_stretch *stretch);

/* Stops the clock, so that describing the work does not count as part of it. */
ct_profile_entry cti_measure_stretch(const cti_stretch *stretch);

/* Records what was measured, with a name, shapes and any work of its own filled in. */
void cti_record_stretch(const cti_stretch *stretch, const ct_profile_entry *measured);

/* For the thread pool: this thread handed out a job. */
void cti_count_tasks(int64_t tasks, int threads);

/* Fails, naming `function`, unless the profile can be read. */
ct_status cti_check_profile(const char *function, const ct_profile *profile);

#endif
