/* A child renews each mutex when it first takes it. Taking them all before the fork could deadlock,
 * since a holder may be waiting for a pipe or for a lock of the host's. */
#include "base/lock.h"

#include "base/error.h"

static unsigned forks; /* it changes only while a child has one thread */
static pthread_mutex_t renewing = PTHREAD_MUTEX_INITIALIZER;

static void count_fork(void) {
    renewing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    forks++;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

static __attribute__((cold, noinline)) void renew(cti_mutex *mutex) {
    pthread_mutex_lock(&renewing);
    if (mutex->forks != forks) {
        if (pthread_mutex_trylock(&mutex->inner) == 0) {
            pthread_mutex_unlock(&mutex->inner);
        } else {
            mutex->inner = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
            mutex->was_abandoned = true;
        }
        mutex->forks = forks;
    }
    pthread_mutex_unlock(&renewing);
}

static pthread_mutex_t *usable(cti_mutex *mutex) {
    if (CTI_UNLIKELY(atomic_load_explicit(&mutex->forks, memory_order_acquire) != forks))
        renew(mutex);
    return &mutex->inner;
}

void cti_lock(cti_mutex *mutex) {
    pthread_mutex_lock(usable(mutex));
}

bool cti_try_lock(cti_mutex *mutex) {
    return pthread_mutex_trylock(usable(mutex)) == 0;
}
