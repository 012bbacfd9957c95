/* The profiler: where the time of ops and compiled kernels goes. */
#ifndef COTAN_PROFILE_H
#define COTAN_PROFILE_H

#include <cotan/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_profile ct_profile;

typedef struct ct_profile_options {
    size_t size;
    bool record_shapes; /* false; if true, an op has a row for each set of input shapes */
    int64_t max_events; /* 1,000,000; later calls count in the rows, but are not kept as events */
} ct_profile_options;

CT_API void ct_profile_options_init(ct_profile_options *options, size_t size);

/* Starts to record the kernels of all threads. It fails while another profile records. */
CT_API ct_profile *ct_profile_start(const ct_profile_options *options);

/* Ends the recording, after which the profile can be read. It fails if memory ran out meanwhile;
 * what was recorded stays. */
CT_API ct_status ct_profile_stop(ct_profile *profile);

/* Stops the profile if need be. NULL is ignored. */
CT_API void ct_profile_free(ct_profile *profile);

/* Marks a stretch of the program with a label, which is UTF-8 and is copied. Stretches may nest.
 * While nothing records, the first gives NULL, which the second ignores. */
typedef struct ct_profile_label ct_profile_label;
CT_API ct_profile_label *ct_profile_begin(const char *name);
CT_API void ct_profile_end(ct_profile_label *label);

/* One call, which is an event, or the sum of all calls of one name, which is a row. The profile
 * owns it, and later versions may add fields at its end. A label's figures include those of the
 * kernels that its thread ran inside it. */
typedef struct ct_profile_entry {
    const char *name;
    const char *shapes; /* of the inputs, as in "[64, 784], [10]"; empty unless recorded */
    bool is_label;
    int thread;    /* of the first call, numbered from 1 */
    int64_t start; /* of the first call, in nanoseconds since the profile started */
    int64_t calls;
    int64_t nanoseconds;
    int64_t self_nanoseconds; /* without the entries inside it */
    double flops;             /* arithmetic operations, by the definition of the op */
    double bytes;             /* of the operands and results */
    int64_t tasks;            /* that the thread pool was given */
    int threads;              /* the most that took tasks of one job, the caller included */
    size_t peak_memory;       /* the most bytes in use, in blocks of over 2 KiB */
} ct_profile_entry;

/* Rows are in the order of their first calls' ends, and events in that of their own. These give
 * NULL past the last, and while the profile records. */
CT_API const ct_profile_entry *ct_profile_row(const ct_profile *profile, int64_t index);
CT_API const ct_profile_entry *ct_profile_event(const ct_profile *profile, int64_t index);

/* The whole recording as one entry, whose `calls` counts events that were not kept too. */
CT_API const ct_profile_entry *ct_profile_total(const ct_profile *profile);

/* Writes the rows as a table, by falling self time, as snprintf would: it returns the whole length,
 * and stores what fits in `capacity` with a closing NUL. -1 on failure. */
CT_API int64_t ct_profile_table(const ct_profile *profile, char *text, size_t capacity);

/* Writes the events in Chrome's trace format, which Perfetto opens. */
CT_API ct_status ct_profile_save_trace(const ct_profile *profile, const char *path);

#ifdef __cplusplus
}
#endif
#endif
