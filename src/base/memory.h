/* The caching allocator. All of the library's memory comes from here. */
#ifndef COTAN_BASE_MEMORY_H
#define COTAN_BASE_MEMORY_H

#include <cotan/base.h>

enum { CTI_ALIGNMENT = 64 };

/* Uninitialized memory aligned to CTI_ALIGNMENT, or NULL with the error set. It is cheap when
 * warm, so kernels take their scratch from it on every call. */
void *cti_alloc(size_t bytes) __attribute__((malloc));

/* `bytes` is what was asked for. NULL is ignored. Any thread may free a block. */
void cti_free(void *block, size_t bytes);

/* Makes room for `needed` items in a growing array. On failure the array is as it was. Free it
 * with cti_free(*items, *capacity * item_size). */
ct_status cti_reserve(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);

#endif
