/* Small blocks are cached per thread, with no lock. Large ones are cached for the process, in bins
 * by size, and the least recently freed go first when the cache is over its bounds. */
#include "base/memory.h"

#include "base/error.h"
#include "base/options.h"
#include "base/platform.h"
#include "base/usage.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A cache would hide overruns and stale pointers from AddressSanitizer. */
#ifdef COTAN_SANITIZE
enum { CACHING = 0 };
#else
enum { CACHING = 1 };
#endif

enum {
    SMALL_BYTES = 2048,
    SMALL_CLASSES = SMALL_BYTES / CTI_ALIGNMENT + 1,
    SMALL_CACHE_BYTES = 1 << 20, /* per thread */
    BINS_PER_DOUBLING_LOG = 4,
    BINS = 64 << BINS_PER_DOUBLING_LOG,
    LARGE_PAGE = 2 << 20,
    PEAK_SLACK = 32 << 20,
    HIGH_PEAK = 1 << 30, /* from here, memory counts for more than the time to map it again */
};

typedef struct small_block {
    struct small_block *next;
} small_block;

typedef struct small_cache {
    small_block *free[SMALL_CLASSES];
    size_t room; /* 0 until the thread's exit is hooked */
    bool hooked;
} small_cache;

enum { BY_BIN, BY_AGE };

/* A cached block is on two circular lists, newest first. */
typedef struct large_block {
    struct large_block *next[2], *previous[2], *next_evicted;
    size_t bytes;
} large_block;

/* malloc would hold on to such blocks after the cache has let them go. */
static bool is_mapped(size_t bytes) {
    return CACHING && bytes >= (size_t)2 * LARGE_PAGE;
}

static void *system_allocate(void *context, size_t bytes, size_t alignment) {
    (void)context;
    if (is_mapped(bytes))
        return cti_map_large_pages(bytes, LARGE_PAGE);
    void *block;
    return posix_memalign(&block, alignment, bytes) == 0 ? block : NULL;
}

static void system_deallocate(void *context, void *block, size_t bytes) {
    (void)context;
    if (is_mapped(bytes))
        cti_unmap_pages(block, bytes);
    else
        free(block);
}

static ct_allocator host = {sizeof host, system_allocate, system_deallocate, NULL};
static atomic_size_t reserved;
static atomic_size_t cache_limit = SIZE_MAX > UINT32_MAX ? (size_t)(4ULL << 30) : (size_t)1 << 29;
static _Thread_local small_cache thread_cache;
static _Thread_local size_t taken_here;
static pthread_key_t thread_exit;
static atomic_bool has_thread_exit;

static struct {
    pthread_mutex_t lock; /* fork waits for it, so the host's allocator is never called under it */
    large_block *bins[BINS], *newest;
    size_t cached, in_use, peak;
    size_t recent_peak; /* since the profiler last asked */
} large = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void give_back(void *block, size_t bytes) {
    host.deallocate(host.context, block, bytes);
    atomic_fetch_sub_explicit(&reserved, bytes, memory_order_relaxed);
}

static void *take(size_t bytes, size_t asked) {
    void *block = host.allocate(host.context, bytes, CTI_ALIGNMENT);
    if (!block && CACHING && cache_limit > 0) {
        ct_empty_cache();
        block = host.allocate(host.context, bytes, CTI_ALIGNMENT);
    }
    if (!block)
        return cti_fail_null(CT_ERROR_MEMORY, "out of memory: could not allocate %zu bytes", asked);
    atomic_fetch_add_explicit(&reserved, bytes, memory_order_relaxed);
    return block;
}

static void empty_small_cache(small_cache *cache) {
    for (size_t class = 1; class < SMALL_CLASSES; class ++)
        while (cache->free[class]) {
            small_block *block = cache->free[class];
            cache->free[class] = block->next;
            give_back(block, class * CTI_ALIGNMENT);
        }
    cache->room = 0;
    cache->hooked = false;
}

static void on_thread_exit(void *cache) {
    empty_small_cache(cache);
}

static void lock_large(void) {
    pthread_mutex_lock(&large.lock);
}

static void unlock_large(void) {
    pthread_mutex_unlock(&large.lock);
}

__attribute__((constructor)) static void install_hooks(void) {
    has_thread_exit = pthread_key_create(&thread_exit, on_thread_exit) == 0;
    pthread_atfork(lock_large, unlock_large, unlock_large);
}

/* For dlclose, and at exit. Its priority puts it after the end of the pool's workers. */
__attribute__((destructor(101))) static void unload(void) {
    /* A thread that ends later must not call into the library. */
    if (atomic_exchange(&has_thread_exit, false))
        pthread_key_delete(thread_exit);
    /* By now a host's allocator may be gone, and an exit may have interrupted the lock's holder. */
    if (host.deallocate != system_deallocate || pthread_mutex_trylock(&large.lock) != 0)
        return;
    unlock_large();
    ct_empty_cache();
}

static __attribute__((noinline)) void free_small_uncached(void *block, size_t bytes) {
    small_cache *cache = &thread_cache;
    if (CACHING && !cache->hooked && cache_limit >= SMALL_CACHE_BYTES) {
        cache->hooked = has_thread_exit && pthread_setspecific(thread_exit, cache) == 0;
        cache->room = cache->hooked ? SMALL_CACHE_BYTES : 0;
    }
    give_back(block, bytes);
}

/* Rounds `bytes` up to the size of its bin, by at most a sixteenth. */
static int bin_of(size_t *bytes) {
    int shift = 63 - __builtin_clzll(*bytes - 1) - BINS_PER_DOUBLING_LOG;
    size_t steps = ((*bytes - 1) >> shift) + 1;
    *bytes = steps << shift;
    return (shift << BINS_PER_DOUBLING_LOG) + (int)steps;
}

static void push_block(large_block **head, large_block *block, int list) {
    large_block *first = *head ? *head : block;
    large_block *last = *head ? first->previous[list] : block;
    block->next[list] = first;
    block->previous[list] = last;
    first->previous[list] = last->next[list] = block;
    *head = block;
}

static void unlink_block(large_block **head, large_block *block, int list) {
    block->next[list]->previous[list] = block->previous[list];
    block->previous[list]->next[list] = block->next[list];
    if (*head == block)
        *head = block->next[list] == block ? NULL : block->next[list];
}

static void uncache(large_block *block) {
    size_t bytes = block->bytes;
    unlink_block(&large.bins[bin_of(&bytes)], block, BY_BIN);
    unlink_block(&large.newest, block, BY_AGE);
    large.cached -= bytes;
}

static void shrink_cache_and_unlock(size_t bytes) {
    large_block *evicted = NULL;
    while (large.newest && large.cached > bytes) {
        large_block *oldest = large.newest->previous[BY_AGE];
        uncache(oldest);
        oldest->next_evicted = evicted;
        evicted = oldest;
    }
    unlock_large();
    for (large_block *next; evicted; evicted = next) {
        next = evicted->next_evicted;
        give_back(evicted, evicted->bytes);
    }
}

/* These two are called with the lock held. */
static void count_taken(size_t bytes) {
    taken_here += bytes;
    large.in_use += bytes;
    large.peak = large.in_use > large.peak ? large.in_use : large.peak;
    large.recent_peak = large.in_use > large.recent_peak ? large.in_use : large.recent_peak;
}

static void count_freed(size_t bytes) {
    taken_here -= bytes;
    large.in_use -= bytes;
}

/* Keeps the counts in a build that caches nothing. */
static void count_uncached(void (*count)(size_t), size_t bytes) {
    if (bytes <= SMALL_BYTES)
        return;
    lock_large();
    count(bytes);
    unlock_large();
}

size_t cti_take_memory_peak(void) {
    lock_large();
    size_t peak = large.recent_peak;
    large.recent_peak = large.in_use;
    unlock_large();
    return peak;
}

size_t cti_memory_taken_here(void) {
    return taken_here;
}

static __attribute__((noinline)) void *alloc_large(size_t asked) {
    if (asked > SIZE_MAX / 4)
        return cti_fail_null(CT_ERROR_MEMORY, "out of memory: could not allocate %zu bytes", asked);
    size_t bytes = asked;
    int bin = bin_of(&bytes);
    lock_large();
    large_block *block = large.bins[bin];
    if (block) {
        uncache(block);
    } else {
        /* Sizes that keep changing would otherwise fill the cache with blocks nobody asks for. */
        size_t ceiling = large.peak + large.peak / (large.peak < HIGH_PEAK ? 2 : 64) + PEAK_SLACK;
        size_t needed = large.in_use + bytes;
        shrink_cache_and_unlock(ceiling > needed ? ceiling - needed : 0);
        block = take(bytes, asked);
        if (!block)
            return NULL;
        lock_large();
    }
    count_taken(bytes);
    unlock_large();
    return block;
}

static __attribute__((noinline)) void free_large(large_block *block, size_t bytes) {
    int bin = bin_of(&bytes);
    block->bytes = bytes;
    lock_large();
    push_block(&large.bins[bin], block, BY_BIN);
    push_block(&large.newest, block, BY_AGE);
    large.cached += bytes;
    count_freed(bytes);
    shrink_cache_and_unlock(cache_limit);
}

static size_t small_class(size_t bytes) {
    return bytes ? (bytes + CTI_ALIGNMENT - 1) / CTI_ALIGNMENT : 1;
}

void *cti_alloc(size_t bytes) {
    if (!CACHING) {
        void *block = take(bytes ? bytes : 1, bytes);
        count_uncached(count_taken, block ? bytes : 0);
        return block;
    }
    if (bytes > SMALL_BYTES)
        return alloc_large(bytes);
    size_t class = small_class(bytes);
    small_cache *cache = &thread_cache;
    small_block *block = cache->free[class];
    if (CTI_UNLIKELY(!block))
        return take(class * CTI_ALIGNMENT, bytes);
    cache->free[class] = block->next;
    cache->room += class * CTI_ALIGNMENT;
    return block;
}

void cti_free(void *block, size_t bytes) {
    if (!block)
        return;
    if (!CACHING) {
        give_back(block, bytes ? bytes : 1);
        count_uncached(count_freed, bytes);
        return;
    }
    if (bytes > SMALL_BYTES) {
        free_large(block, bytes);
        return;
    }
    size_t class = small_class(bytes);
    small_cache *cache = &thread_cache;
    if (CTI_UNLIKELY(cache->room < class * CTI_ALIGNMENT)) {
        free_small_uncached(block, class * CTI_ALIGNMENT);
        return;
    }
    ((small_block *)block)->next = cache->free[class];
    cache->free[class] = block;
    cache->room -= class * CTI_ALIGNMENT;
}

ct_status cti_reserve(void *items_pointer, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return CT_OK;
    size_t grown = *capacity ? *capacity * 2 : 16;
    grown = grown < needed ? needed : grown;
    void *larger = cti_alloc(grown <= SIZE_MAX / item_size ? grown * item_size : SIZE_MAX);
    if (!larger)
        return CT_ERROR_MEMORY;
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    if (items)
        memcpy(larger, items, *capacity * item_size);
    cti_free(items, *capacity * item_size);
    memcpy(items_pointer, &larger, sizeof larger);
    *capacity = grown;
    return CT_OK;
}

void ct_empty_cache(void) {
    empty_small_cache(&thread_cache);
    lock_large();
    large.peak = large.in_use;
    shrink_cache_and_unlock(0);
}

void ct_set_cache_limit(size_t bytes) {
    cache_limit = bytes;
    ct_empty_cache();
}

size_t ct_memory_reserved(void) {
    return reserved;
}

void ct_allocator_init(ct_allocator *allocator, size_t size) {
    ct_allocator defaults = {sizeof defaults, system_allocate, system_deallocate, NULL};
    cti_write_options(allocator, size, &defaults, sizeof defaults);
}

ct_status ct_set_allocator(const ct_allocator *allocator) {
    ct_allocator chosen;
    ct_allocator_init(&chosen, sizeof chosen);
    CTI_TRY(cti_read_options("set_allocator", &chosen, sizeof chosen, allocator));
    if (!chosen.allocate || !chosen.deallocate)
        return cti_fail(CT_ERROR_VALUE, "set_allocator: both functions are needed");
    ct_empty_cache();
    if (reserved > 0)
        return cti_fail(CT_ERROR_STATE,
                        "set_allocator: %zu bytes from the old allocator are still in use",
                        (size_t)reserved);
    host = chosen;
    return CT_OK;
}
