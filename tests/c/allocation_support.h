/* An allocator that fails on demand, and a sweep that makes some work meet each failure in turn. */
#ifndef COTAN_TESTS_ALLOCATION_SUPPORT_H
#define COTAN_TESTS_ALLOCATION_SUPPORT_H

#include "api_support.h"
#include <errno.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_ALLOCATIONS = 1 << 17, NEVER = INT32_MAX };

static struct {
    ct_allocator system;
    atomic_int count; /* of the allocations that were asked for */
    atomic_int first_refused, last_refused;
    atomic_size_t bytes;
    uint64_t *callers; /* unless NULL, it gets a hash of each allocation's call stack */
    int64_t injected;
} host = {.first_refused = NEVER};

static inline uint64_t mix(uint64_t digest, uint64_t number) {
    digest = (digest + number + 1) * 0x9e3779b97f4a7c15U;
    return digest ^ digest >> 32;
}

static inline uint64_t hash_of_callers(void) {
    void *frames[10];
    uint64_t hash = 0;
    for (int i = backtrace(frames, COUNT(frames)); i > 0; i--)
        hash = mix(hash, (uintptr_t)frames[i - 1]);
    return hash;
}

/* Counts an allocation, which may be on any thread. */
static inline bool host_refuses(void) {
    int position = host.count++;
    if (host.callers && position < MOST_ALLOCATIONS)
        host.callers[position] = hash_of_callers();
    if (position < host.first_refused || position > host.last_refused)
        return false;
    errno = ENOMEM;
    return true;
}

/* It also starts the count again. */
static inline void refuse_allocations(int first, int last) {
    host.count = 0;
    host.first_refused = first;
    host.last_refused = last;
}

static inline void *host_allocate(void *context, size_t bytes, size_t alignment) {
    if (host_refuses())
        return NULL;
    host.bytes += bytes;
    return host.system.allocate(context, bytes, alignment);
}

static inline void host_deallocate(void *context, void *block, size_t bytes) {
    host.bytes -= bytes;
    host.system.deallocate(context, block, bytes);
}

/* A group's setup. The cache is off, so that the host sees every allocation. */
static inline int use_host_allocator(void **state __attribute__((unused))) {
    ct_allocator_init(&host.system, sizeof host.system);
    ct_set_cache_limit(0);
    return ct_set_allocator(
        &(ct_allocator){sizeof(ct_allocator), host_allocate, host_deallocate, host.system.context});
}

static inline int report_failures(void **state __attribute__((unused))) {
    print_message("%lld failures were injected\n", (long long)host.injected);
    return 0;
}

/* ---- The sweep ---- */

/* Mixes in a tensor's values. ct_none() adds nothing. */
static inline uint64_t mix_tensor(uint64_t digest, ct_tensor *x) {
    assert_non_null(x);
    if (ct_is_none(x))
        return digest;
    ct_scope_begin();
    ct_tensor *dense = ct_contiguous(ct_to_device(ct_detach(x), ct_device_get("cpu")));
    const char *bytes = ct_data(dense);
    size_t size = (size_t)ct_numel(x) * ct_dtype_size(ct_tensor_dtype(x));
    for (size_t at = 0; at < size; at += sizeof digest) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, size - at < sizeof word ? size - at : sizeof word);
        digest = mix(digest, word);
    }
    ct_scope_end();
    return digest;
}

/* Each attempt calls these in one scope, and only `run` meets failures. */
typedef struct trial {
    void (*set_up)(void);
    ct_status (*run)(void);
    /* Of all that `run` changes. A failure must leave it alone, and another try must then give that
     * of a run without failures. */
    uint64_t (*digest)(void);
    void (*tear_down)(void); /* may be NULL */
    void (*rewind)(void);    /* may be NULL; it undoes what a failure is allowed to leave behind */
} trial;

/* So that the next reference that the scope takes needs an allocation. */
static inline void fill_the_scope(void) {
    ct_tensor *filler = ct_scalar(0);
    refuse_allocations(0, NEVER);
    while (ct_retain(filler))
        continue;
}

static inline int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

static inline const char *try_again(const trial *work, ct_status status, uint64_t before) {
    if (status != CT_ERROR_MEMORY || ct_error_status() != status ||
        !strstr(ct_error(), ": out of memory"))
        return "gave the wrong error";
    if (!ct_is_grad_enabled() || ct_is_tracing())
        return "left the thread in another mode";
    if (work->rewind)
        work->rewind();
    if (work->digest() != before)
        return "left half of a change";
    return work->run() == CT_OK ? NULL : "made the next try fail";
}

typedef struct outcome {
    const char *fault; /* NULL if all is well */
    char message[256];
    uint64_t digest;
    int allocations;
} outcome;

static inline outcome attempt(const trial *work, int first, int last, uint64_t *callers) {
    size_t reserved = ct_memory_reserved();
    int descriptor = lowest_free_descriptor();
    ct_scope_begin();
    work->set_up();
    uint64_t before = work->digest();
    fill_the_scope();
    ct_set_error(CT_ERROR_CALLBACK, "stale");
    refuse_allocations(first, last);
    host.callers = callers;
    ct_status status = work->run();
    host.callers = NULL;
    outcome result = {.allocations = host.count};
    refuse_allocations(NEVER, NEVER);
    host.injected += result.allocations > first;
    strncpy(result.message, ct_error(), sizeof result.message - 1);
    /* Work that can do without the memory may succeed. */
    result.fault = status == CT_OK ? NULL : try_again(work, status, before);
    result.digest = work->digest();
    if (!result.fault && result.digest == before)
        result.fault = "changed nothing that the digest shows";
    if (work->tear_down)
        work->tear_down();
    ct_scope_end();
    if (!result.fault && ct_memory_reserved() != reserved)
        result.fault = "leaked memory";
    if (!result.fault && lowest_free_descriptor() != descriptor)
        result.fault = "left a file open";
    return result;
}

static inline bool is_new_in_this_process(uint64_t callers) {
    static uint64_t seen[MOST_ALLOCATIONS];
    uint64_t at = callers;
    while (seen[at % MOST_ALLOCATIONS] && seen[at % MOST_ALLOCATIONS] != callers)
        at++;
    bool is_new = !seen[at % MOST_ALLOCATIONS];
    seen[at % MOST_ALLOCATIONS] = callers;
    return is_new;
}

/* Fails each allocation once, and then with all that follow it. A sanitized build makes each piece
 * of a pool an allocation, which is too many, so it takes the first from each call stack. */
static inline void fail_each_allocation(trial work) {
#ifdef COTAN_SANITIZE
    static uint64_t room[MOST_ALLOCATIONS];
    uint64_t *callers = room;
#else
    uint64_t *callers = NULL;
#endif
    ct_scope_end(); /* the outermost scope holds the list of references, which may grow */
    outcome usual = attempt(&work, NEVER, NEVER, callers);
    if (usual.fault)
        fail_msg("a run without failures %s: %s", usual.fault, usual.message);
    assert_in_range(usual.allocations, 1, MOST_ALLOCATIONS);
    int faults = 0, stride = IS_EMULATED ? usual.allocations / 8 + 1 : 1;
    for (int position = 0; position < usual.allocations && faults < 8; position += stride) {
        if (callers && !is_new_in_this_process(callers[position]))
            continue;
        /* If the work asks for nothing after a failure, the second way is the same as the first. */
        for (int lasts = 0, ways = 2; lasts < ways; lasts++) {
            outcome result = attempt(&work, position, lasts ? NEVER : position, NULL);
            ways = result.allocations > position + 1 ? 2 : 1;
            if (!result.fault && result.digest == usual.digest)
                continue;
            print_error("failing allocation %d of %d%s %s: %s\n", position, usual.allocations,
                        lasts ? " and the rest" : "",
                        result.fault ? result.fault : "changed the result", result.message);
            faults++;
        }
    }
    ct_scope_begin();
    assert_int_equal(faults, 0);
}

#endif
