/* What the allocator tells the profiler. It counts only blocks of over 2 KiB. */
#ifndef COTAN_BASE_USAGE_H
#define COTAN_BASE_USAGE_H

#include <stddef.h>

/* The most bytes that were in use at once since the last call. */
size_t cti_take_memory_peak(void);

/* The bytes that this thread has allocated, less those that it has freed. It may wrap around. */
size_t cti_memory_taken_here(void);

#endif
