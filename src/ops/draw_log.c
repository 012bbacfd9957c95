#include "ops/draw_log.h"

#include "base/memory.h"
#include "ops/registry.h"
#include "tensor/tensor.h"

static _Thread_local cti_draw_log *innermost;

static _Atomic uint64_t *state_words(void) {
    return cti_data(cti_generator_state(NULL));
}

static cti_key read_state(void) {
    return (cti_key){state_words()[0], state_words()[1]};
}

static void write_state(cti_key state) {
    state_words()[0] = state.seed;
    state_words()[1] = state.draws;
}

static void enter(cti_draw_log *log) {
    log->outer = innermost;
    innermost = log;
}

void cti_draw_log_record(cti_draw_log *log) {
    log->first = read_state();
    enter(log);
}

void cti_draw_log_replay(cti_draw_log *log) {
    log->is_replayed = true;
    log->next = log->has_gaps ? log->count : 0;
    if (log->has_gaps) {
        log->resumed = read_state();
        write_state(log->first);
    }
    enter(log);
}

void cti_draw_log_leave(cti_draw_log *log) {
    innermost = log->outer;
    if (log->is_replayed && log->has_gaps)
        write_state(log->resumed);
}

void cti_draw_log_free(cti_draw_log *log) {
    cti_free(log->keys, log->capacity * sizeof *log->keys);
}

bool cti_replayed_key(cti_key *key) {
    cti_draw_log *log = innermost;
    while (log && !log->is_replayed)
        log = log->outer;
    if (!log || log->next == log->count)
        return false;
    *key = log->keys[log->next++];
    return true;
}

/* Recordings around a replay skip its draws: replaying them repeats that replay too. */
ct_status cti_log_key(cti_key key) {
    for (cti_draw_log *log = innermost; log && !log->is_replayed; log = log->outer) {
        CTI_TRY(cti_reserve(&log->keys, &log->capacity, log->count + 1, sizeof key));
        log->keys[log->count++] = key;
    }
    return CT_OK;
}

void cti_log_gap(void) {
    for (cti_draw_log *log = innermost; log && !log->is_replayed; log = log->outer)
        log->has_gaps = true;
}
