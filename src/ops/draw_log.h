/* The keys that one thread takes from the default generator, so that code can draw the same numbers
 * again while other threads go on drawing. */
#ifndef COTAN_OPS_DRAW_LOG_H
#define COTAN_OPS_DRAW_LOG_H

#include <cotan/base.h>

typedef struct cti_key {
    uint64_t seed, draws;
} cti_key;

typedef struct cti_draw_log {
    struct cti_draw_log *outer;
    cti_key first; /* the generator's state at the start of the recording */
    cti_key *keys;
    size_t count, capacity, next;
    bool is_replayed;
    /* The code reached the generator's state in another way, so a replay has to rewind that. */
    bool has_gaps;
    cti_key resumed; /* after such a replay */
} cti_draw_log;

/* Both last until cti_draw_log_leave, and they nest. The log starts as zeros. */
void cti_draw_log_record(cti_draw_log *log);
void cti_draw_log_replay(cti_draw_log *log);
void cti_draw_log_leave(cti_draw_log *log);

void cti_draw_log_free(cti_draw_log *log);

/* For a draw that this thread is about to make: whether a replay has its key. */
bool cti_replayed_key(cti_key *key);

/* For each draw, replayed or not. */
ct_status cti_log_key(cti_key key);

/* For any other use of the generator's state. */
void cti_log_gap(void);

#endif
