/* What differs between operating systems. */
#ifndef COTAN_BASE_PLATFORM_H
#define COTAN_BASE_PLATFORM_H

#include <stddef.h>
#include <stdint.h>

/* The cores that this process may use, by its affinity mask and its cgroup's quota. */
int cti_usable_cores(void);

/* The bytes of one core's level 1 data cache or level 2 cache, or a usual size if unknown. */
size_t cti_cache_bytes(int level);

/* Asks for large pages under a block, which saves page faults and TLB misses. */
void cti_advise_large_pages(void *block, size_t bytes);

int64_t cti_monotonic_nanoseconds(void);

#endif
