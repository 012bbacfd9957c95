/* Records stretches of time. Each thread keeps running totals, and what a stretch contains is the
 * difference between those at its end and at its start. */
#include "base/profile.h"

#include "base/lock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/platform.h"
#include "base/pool.h"
#include "base/usage.h"
#include <string.h>

enum { DEFAULT_MAX_EVENTS = 1000000 };

struct ct_profile {
    ct_profile_options options;
    bool is_recording, is_incomplete;
    int64_t started_at;
    size_t own_bytes; /* of the memory in use, what the recording itself takes */
    ct_profile_entry total;
    cti_pool pool;
    cti_table names; /* to each name's own table, from shapes to rows */
    CTI_LIST(ct_profile_entry *) rows;
    CTI_LIST(ct_profile_entry *) events;
};

struct ct_profile_label {
    cti_stretch stretch;
    size_t bytes;
    char name[];
};

atomic_uint cti_recording;

static cti_mutex lock = CTI_MUTEX_INIT;
static ct_profile *current;
static unsigned profile_count;
static atomic_bool records_shapes;
static atomic_int thread_count;
/* `threads` and `peak_memory` are the most since the innermost open stretch began. */
static _Thread_local ct_profile_entry running;

/* ---- Stretches ---- */

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

void cti_count_tasks(int64_t tasks, int threads) {
    running.tasks += tasks;
    running.threads = (int)cti_max(running.threads, threads);
}

void cti_begin_stretch(cti_stretch *stretch) {
    if (running.thread == 0)
        running.thread = ++thread_count;
    stretch->recording = cti_recording;
    stretch->wants_shapes = records_shapes;
    stretch->before = running;
    running.threads = 1;
    running.peak_memory = 0;
    stretch->before.start = cti_monotonic_nanoseconds();
}

ct_profile_entry cti_measure_stretch(const cti_stretch *stretch) {
    const ct_profile_entry *before = &stretch->before;
    int64_t nanoseconds = cti_monotonic_nanoseconds() - before->start;
    ct_profile_entry measured = {.shapes = "",
                                 .thread = before->thread,
                                 .start = before->start,
                                 .calls = 1,
                                 .nanoseconds = nanoseconds,
                                 .self_nanoseconds = nanoseconds,
                                 .threads = 1};
    if (before->thread != running.thread)
        return measured;
    measured.self_nanoseconds -= running.self_nanoseconds - before->self_nanoseconds;
    measured.self_nanoseconds = cti_max(measured.self_nanoseconds, 0);
    measured.flops = running.flops - before->flops;
    measured.bytes = running.bytes - before->bytes;
    measured.tasks = running.tasks - before->tasks;
    measured.threads = running.threads;
    measured.peak_memory = running.peak_memory;
    return measured;
}

static void add_entry(ct_profile_entry *sum, const ct_profile_entry *entry) {
    sum->calls += entry->calls;
    sum->nanoseconds += entry->nanoseconds;
    sum->self_nanoseconds += entry->self_nanoseconds;
    sum->flops += entry->flops;
    sum->bytes += entry->bytes;
    sum->tasks += entry->tasks;
    sum->threads = (int)cti_max(sum->threads, entry->threads);
    sum->peak_memory = larger(sum->peak_memory, entry->peak_memory);
}

/* NULL on failure. */
static ct_profile_entry *find_row(ct_profile *profile, const ct_profile_entry *event) {
    cti_pool *pool = &profile->pool;
    size_t name_bytes = strlen(event->name) + 1, shapes_bytes = strlen(event->shapes) + 1;
    /* A label's key lacks the NUL, which keeps it apart from an op of the same name. */
    void **named = cti_table_slot(pool, &profile->names, event->name, name_bytes - event->is_label);
    if (!named || (!*named && !(*named = cti_pool_alloc(pool, sizeof(cti_table)))))
        return NULL;
    void **slot = cti_table_slot(pool, *named, event->shapes, shapes_bytes);
    if (!slot || *slot)
        return slot ? *slot : NULL;
    ct_profile_entry first = {.name = cti_pool_copy(pool, event->name, name_bytes),
                              .shapes = cti_pool_copy(pool, event->shapes, shapes_bytes),
                              .is_label = event->is_label,
                              .thread = event->thread,
                              .start = event->start};
    ct_profile_entry *row = cti_pool_copy(pool, &first, sizeof first);
    if (!first.name || !first.shapes || !row || CTI_PUSH(pool, profile->rows, row) != CT_OK)
        return NULL;
    return *slot = row;
}

static ct_status store(ct_profile *profile, ct_profile_entry *event) {
    ct_profile_entry *row = find_row(profile, event);
    if (!row)
        return CT_ERROR_MEMORY;
    add_entry(row, event);
    ct_profile_entry once = {.calls = 1, .self_nanoseconds = event->self_nanoseconds};
    add_entry(&profile->total, event->is_label ? &once : event);
    if (profile->events.count >= profile->options.max_events)
        return CT_OK;
    event->name = row->name;
    event->shapes = row->shapes;
    ct_profile_entry *kept = cti_pool_copy(&profile->pool, event, sizeof *event);
    return kept ? CTI_PUSH(&profile->pool, profile->events, kept) : CT_ERROR_MEMORY;
}

/* The most memory that the program has had in use since the last call. */
static size_t take_peak(ct_profile *profile) {
    size_t peak = cti_take_memory_peak();
    peak = peak > profile->own_bytes ? peak - profile->own_bytes : 0;
    profile->total.peak_memory = larger(profile->total.peak_memory, peak);
    return peak;
}

void cti_record_stretch(const cti_stretch *stretch, const ct_profile_entry *measured) {
    ct_profile_entry event = *measured;
    cti_lock(&lock);
    if (current && stretch->recording == cti_recording) {
        event.start -= current->started_at;
        event.peak_memory = larger(event.peak_memory, take_peak(current));
        size_t before = cti_memory_taken_here();
        current->is_incomplete |= store(current, &event) != CT_OK;
        current->own_bytes += cti_memory_taken_here() - before;
    }
    cti_unlock(&lock);
    const ct_profile_entry *before = &stretch->before;
    if (before->thread != running.thread)
        return;
    running.self_nanoseconds += event.self_nanoseconds;
    running.flops = before->flops + event.flops;
    running.bytes = before->bytes + event.bytes;
    running.threads = (int)cti_max(before->threads, event.threads);
    running.peak_memory = larger(before->peak_memory, event.peak_memory);
}

ct_profile_label *ct_profile_begin(const char *name) {
    if (!cti_profiling() || !name)
        return NULL;
    size_t name_bytes = strlen(name) + 1, bytes = sizeof(ct_profile_label) + name_bytes;
    ct_profile_label *label = cti_alloc(bytes);
    if (!label) {
        cti_lock(&lock);
        if (current)
            current->is_incomplete = true;
        cti_unlock(&lock);
        return NULL;
    }
    label->bytes = bytes;
    memcpy(label->name, name, name_bytes);
    cti_begin_stretch(&label->stretch);
    return label;
}

void ct_profile_end(ct_profile_label *label) {
    if (!label)
        return;
    ct_profile_entry measured = cti_measure_stretch(&label->stretch);
    measured.name = label->name;
    measured.is_label = true;
    cti_record_stretch(&label->stretch, &measured);
    cti_free(label, label->bytes);
}

/* ---- Profiles ---- */

void ct_profile_options_init(ct_profile_options *options, size_t size) {
    ct_profile_options defaults = {.size = sizeof defaults, .max_events = DEFAULT_MAX_EVENTS};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

/* The parent's profile gets nothing from a child. */
static void stop_in_child(void) {
    cti_recording = 0;
    current = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, stop_in_child);
}

ct_profile *ct_profile_start(const ct_profile_options *options) {
    ct_profile_options chosen;
    ct_profile_options_init(&chosen, sizeof chosen);
    if (cti_read_options("profile_start", &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    if (chosen.max_events < 0 || chosen.max_events > INT32_MAX / 2)
        return cti_fail_null(CT_ERROR_VALUE, "profile_start: max_events must be from 0 to %d",
                             INT32_MAX / 2);
    ct_profile *profile = cti_alloc(sizeof *profile);
    if (!profile) {
        cti_name_error("profile_start");
        return NULL;
    }
    *profile = (ct_profile){.options = chosen,
                            .is_recording = true,
                            .started_at = cti_monotonic_nanoseconds(),
                            .total = {.name = "total", .shapes = "", .is_label = true}};
    cti_lock(&lock);
    bool is_free = !current;
    if (is_free) {
        (void)cti_take_memory_peak();
        current = profile;
        records_shapes = chosen.record_shapes;
        cti_recording = ++profile_count;
    }
    cti_unlock(&lock);
    if (is_free)
        return profile;
    cti_free(profile, sizeof *profile);
    return cti_fail_null(CT_ERROR_STATE, "profile_start: another profile is recording");
}

static void stop(ct_profile *profile) {
    cti_lock(&lock);
    if (current == profile) {
        cti_recording = 0;
        current = NULL;
        take_peak(profile);
        profile->total.nanoseconds = cti_monotonic_nanoseconds() - profile->started_at;
    }
    profile->is_recording = false;
    cti_unlock(&lock);
}

ct_status ct_profile_stop(ct_profile *profile) {
    if (!profile)
        return cti_failed();
    stop(profile);
    if (profile->is_incomplete)
        return cti_fail(CT_ERROR_MEMORY, "profile_stop: out of memory, so some calls are missing");
    return CT_OK;
}

void ct_profile_free(ct_profile *profile) {
    if (!profile)
        return;
    stop(profile);
    cti_pool_free(&profile->pool);
    cti_free(profile, sizeof *profile);
}

ct_status cti_check_profile(const char *function, const ct_profile *profile) {
    if (!profile)
        return cti_failed();
    if (profile->is_recording)
        return cti_fail(CT_ERROR_STATE, "%s: the profile is still recording", function);
    return CT_OK;
}

const ct_profile_entry *ct_profile_row(const ct_profile *profile, int64_t index) {
    if (cti_check_profile("profile_row", profile) != CT_OK)
        return NULL;
    return index >= 0 && index < profile->rows.count ? profile->rows.items[index] : NULL;
}

const ct_profile_entry *ct_profile_event(const ct_profile *profile, int64_t index) {
    if (cti_check_profile("profile_event", profile) != CT_OK)
        return NULL;
    return index >= 0 && index < profile->events.count ? profile->events.items[index] : NULL;
}

const ct_profile_entry *ct_profile_total(const ct_profile *profile) {
    return cti_check_profile("profile_total", profile) == CT_OK ? &profile->total : NULL;
}
