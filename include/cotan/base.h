/* Errors, threads, instruction sets and memory.
 *
 * The library never aborts, exits or prints on its own. A call that fails returns NULL or a
 * status, and leaves a message for the calling thread in ct_error(). */
#ifndef COTAN_BASE_H
#define COTAN_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(CT_API)
#define CT_API __attribute__((visibility("default")))
#elif !defined(CT_API)
#define CT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ct_status {
    CT_OK = 0,
    CT_ERROR_VALUE = 1,        /* an argument has a value that makes no sense */
    CT_ERROR_SHAPE = 2,        /* shapes do not fit together, or a size is too large */
    CT_ERROR_DTYPE = 3,        /* the op does not take this dtype */
    CT_ERROR_INDEX = 4,        /* an index or an axis is out of range */
    CT_ERROR_MEMORY = 5,       /* an allocation failed */
    CT_ERROR_STATE = 6,        /* the call is not allowed now: a read-only tensor, a freed tape */
    CT_ERROR_ARITHMETIC = 7,   /* integer division by zero */
    CT_ERROR_UNSUPPORTED = 8,  /* Cotan does not implement this case */
    CT_ERROR_IO = 9,           /* a file could not be read or written */
    CT_ERROR_CALLBACK = 10,    /* a function of the host failed */
    CT_ERROR_COMPILE = 11,     /* a graph cannot hold what the traced function does */
    CT_ERROR_INTERRUPTED = 12, /* the host stopped a running graph */
    CT_ERROR_CHECK = 13,       /* a condition given to ct_check was false */
    CT_ERROR_LINALG = 14,      /* a matrix is singular, or cannot be factored */
    CT_ERROR_DEVICE = 15, /* tensors are on different devices, or a device is missing or failed */
    CT_ERROR_LIMIT = 16,  /* a run went past a cap that the host set */
    CT_ERROR_COMMUNICATION = 17, /* an exchange with other processes failed */
} ct_status;

/* The version, as "major.minor.patch". */
CT_API const char *ct_version(void);

/* The message of this thread's latest failure, valid until its next one. Success does not clear
 * it. It is empty before the first failure. */
CT_API const char *ct_error(void);

/* The status of this thread's latest failure: the way to get it from a call that returned NULL. */
CT_API ct_status ct_error_status(void);

/* Sets this thread's message and returns `status`. Callbacks report their failures with it. */
CT_API ct_status ct_set_error(ct_status status, const char *message);

/* Sets the function that is told of what works but is probably not wanted, such as an op that runs
 * on the CPU for a device. A status other than CT_OK makes the call fail. The default, NULL,
 * ignores warnings. Call it while no op runs. */
CT_API void ct_set_warning_handler(ct_status (*handler)(void *context, const char *message),
                                   void *context);

/* Sets how many threads share large kernels, the caller included: 1 to 1024. Results do not depend
 * on it. The default is COTAN_NUM_THREADS, or else what the affinity mask and the cgroup allow. */
CT_API ct_status ct_set_num_threads(int count);
CT_API int ct_get_num_threads(void); /* -1 if COTAN_NUM_THREADS is no such count; ops fail too */

/* Chooses the kernels' instruction set: "avx512", "avx2", "neon" or "portable". It fails if the CPU
 * lacks that one. The default is COTAN_ISA, or else the best that the CPU has. Call it while no op
 * runs. */
CT_API ct_status ct_set_isa(const char *name);

/* The instruction set in use, or NULL if COTAN_ISA or COTAN_NUM_THREADS cannot be used. */
CT_API const char *ct_get_isa(void);

/* The name of the `index`th instruction set that this CPU can run, best first, or NULL. */
CT_API const char *ct_available_isa(int index);

/* Where the library gets all of its memory. Both functions may be called from any thread. A block
 * comes back with the `bytes` that it was asked for with, and `alignment` is always the same. */
typedef struct ct_allocator {
    size_t size;                                                      /* sizeof(ct_allocator) */
    void *(*allocate)(void *context, size_t bytes, size_t alignment); /* NULL on failure */
    void (*deallocate)(void *context, void *block, size_t bytes);
    void *context;
} ct_allocator;

/* Fills in the default allocator, which uses the C library's. */
CT_API void ct_allocator_init(ct_allocator *allocator, size_t size);

/* Replaces the allocator; NULL restores the default. It fails while the library holds memory, so
 * call it first. */
CT_API ct_status ct_set_allocator(const ct_allocator *allocator);

/* Bounds the freed memory that is kept for reuse. The default is 4 GiB, and 0 keeps nothing.
 * Whatever the bound, the cache never grows the process much past its peak of memory in use. */
CT_API void ct_set_cache_limit(size_t bytes);

/* Hands cached memory back to the allocator. */
CT_API void ct_empty_cache(void);

/* The bytes taken from the allocator and not yet handed back, cached ones included. */
CT_API size_t ct_memory_reserved(void);

#ifdef __cplusplus
}
#endif
#endif
