/* Compiled kernels on disk. Nothing here fails: what cannot be read or written is compiled again.
 *
 * The folder is kernels/ in COTAN_CACHE_DIR, or else in $XDG_CACHE_HOME/cotan or ~/.cache/cotan. An
 * empty COTAN_CACHE_DIR turns the cache off. */
#ifndef COTAN_BACKEND_GPU_CACHE_H
#define COTAN_BACKEND_GPU_CACHE_H

#include "base/text.h"

enum { CTI_GPU_CACHE_BYTES = 256 << 20 }; /* past this, the entries that were used longest ago go */

uint64_t cti_gpu_hash(uint64_t seed, const void *data, size_t bytes);

/* Whether there is a folder that this user can write to, and nobody else. */
bool cti_gpu_has_cache(void);

/* `binary` starts empty, and the caller frees it in any case. */
bool cti_gpu_read_cached(const char *identity, const char *source, cti_buffer *binary);
void cti_gpu_write_cached(const char *identity, const char *source, const char *binary,
                          size_t bytes);

/* For COTAN_DUMP_KERNELS. */
void cti_gpu_dump_source(const char *entry, const char *source);

#endif
