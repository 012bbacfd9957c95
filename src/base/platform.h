/* What differs between operating systems. */
#ifndef COTAN_BASE_PLATFORM_H
#define COTAN_BASE_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The cores that this process may use, by its affinity mask and its cgroup's quota. */
int cti_usable_cores(void);

/* The bytes of one core's level 1 data cache or level 2 cache, or a usual size if unknown. */
size_t cti_cache_bytes(int level);

/* Whether the CPU has AMX for bfloat16, and the system lets this process use it. From then on, a
 * signal's frame is 8 KiB larger, and sigaltstack refuses a stack too small for that. */
bool cti_request_amx(void);

/* Fresh memory that starts on a large page, or NULL. Such pages save page faults and TLB misses. */
void *cti_map_large_pages(size_t bytes, size_t large_page);
void cti_unmap_pages(void *block, size_t bytes);

/* getenv for a variable that names code to load or files to write: a setuid program sees none. */
const char *cti_trusted_getenv(const char *name);

int64_t cti_monotonic_nanoseconds(void);

#endif
