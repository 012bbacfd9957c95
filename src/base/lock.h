/* A mutex that a forked child can take, whichever thread of the parent held it. */
#ifndef COTAN_BASE_LOCK_H
#define COTAN_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct cti_mutex {
    pthread_mutex_t inner;
    atomic_uint forks; /* how many lay behind the process that last took it */
    /* Set in a child if it was held at the fork, so what it guards may be half changed. Its holder
     * may clear it. */
    bool was_abandoned;
} cti_mutex;

#define CTI_MUTEX_INIT                                                                             \
    { .inner = PTHREAD_MUTEX_INITIALIZER }

void cti_lock(cti_mutex *mutex);
bool cti_try_lock(cti_mutex *mutex);

static inline void cti_unlock(cti_mutex *mutex) {
    pthread_mutex_unlock(&mutex->inner);
}

#endif
