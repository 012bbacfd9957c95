/* A process group, and its queue of exchanges.
 *
 * An exchange starts with a small all-reduce of what each rank thinks that it is. So ranks that
 * disagree find out before MPI is given buffers that do not match. */
#ifndef COTAN_DIST_GROUP_H
#define COTAN_DIST_GROUP_H

#include "tensor/tensor.h"
#include <cotan/distributed.h>
#include <pthread.h>

typedef enum cti_exchange_kind {
    CTI_BARRIER,
    CTI_ALL_REDUCE,
    CTI_BROADCAST,
    CTI_ALL_GATHER,
    CTI_GRADIENTS,   /* an all-reduce */
    CTI_MODEL_CHECK, /* these two are barriers */
    CTI_FAREWELL,
} cti_exchange_kind;

typedef struct cti_exchange {
    ct_process_group *group;
    cti_exchange_kind kind;
    ct_reduce_op op;
    int root;
    uint64_t tag; /* a hash of whatever else the ranks must agree on */
} cti_exchange;

enum { CTI_CLAIM_KIND, CTI_CLAIM_SETTING, CTI_CLAIM_DTYPE, CTI_CLAIM_COUNT, CTI_CLAIM_TAG };
enum { CTI_CLAIMS = CTI_CLAIM_TAG + 1, CTI_MESSAGE_BYTES = 320 };

struct ct_work {
    atomic_int refs;
    ct_work *next;
    cti_exchange exchange;
    ct_dtype dtype; /* these two describe the tensors that were given */
    int64_t count;
    int64_t claims[2 * CTI_CLAIMS]; /* then their complements, so that a maximum gives both ends */
    ct_tensor *buffer;              /* row-major and on the CPU, or NULL */
    ct_tensor *target;              /* gets the result as soon as it is there, unless it is NULL */
    ct_status (*deliver)(ct_work *work);
    size_t sent; /* bytes */
    bool is_claimed, is_agreed, is_done;
    ct_status status;
    char message[CTI_MESSAGE_BYTES];
};

struct ct_process_group {
    atomic_int refs;
    atomic_bool is_busy;
    ct_process_group *next; /* an older one */
    pthread_t user;         /* the thread that last added to the queue */
    ct_transport transport;
    double timeout;
    ct_work *first, *last, *abandoned;
    uint64_t model_count;
    bool is_in_flight, is_closed;
    char failure[CTI_MESSAGE_BYTES]; /* why it can no longer be used, or empty */
};

static inline uint64_t cti_mix_tag(uint64_t tag, int64_t value) {
    tag = (tag ^ (uint64_t)value) * 0x9e3779b97f4a7c15U;
    return tag ^ tag >> 29;
}

static inline bool cti_is_reduction(const cti_exchange *exchange) {
    return exchange->kind == CTI_ALL_REDUCE || exchange->kind == CTI_GRADIENTS;
}

const char *cti_exchange_name(cti_exchange_kind kind);

/* Fails for NULL, leaving an earlier message alone. */
ct_status cti_check_group(const char *function, const ct_process_group *group);

static inline ct_process_group *cti_group_ref(ct_process_group *group) {
    cti_count_up(&group->refs);
    return group;
}

void cti_group_unref(ct_process_group *group);

/* It has no buffer, and is in no queue. NULL on failure. */
ct_work *cti_work_new(const cti_exchange *exchange);
void cti_work_unref(ct_work *work);

/* The queue takes a reference of its own. */
ct_status cti_enqueue(ct_work *work);

/* Moves the queue along as far as it goes without waiting. Failures stay with their work. */
void cti_poll(ct_process_group *group);

/* Polls the other groups that this thread has work in too: a peer may be waiting for that work. */
void cti_poll_all(ct_process_group *group);

/* Tells the other ranks that this one has ended, without waiting. NULL on failure. */
ct_work *cti_start_farewell(ct_process_group *group);

ct_status cti_await(ct_work *work);

#endif
