/* Public structs that start with their size. The caller's may be from an older header, and shorter,
 * so nothing past that size is read or written. */
#ifndef COTAN_BASE_OPTIONS_H
#define COTAN_BASE_OPTIONS_H

#include <cotan/base.h>

/* The body of an _init function: fills the caller's `size` bytes from `defaults`. */
void cti_write_options(void *options, size_t size, const void *defaults, size_t own_size);

/* Copies the caller's struct over `defaults`. `given` may be NULL. */
ct_status cti_read_options(const char *function, void *defaults, size_t size, const void *given);

/* The other way: stores `values` in the caller's struct, whose size is set. */
ct_status cti_return_options(const char *function, void *given, const void *values, size_t size);

#endif
