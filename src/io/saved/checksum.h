#ifndef COTAN_IO_SAVED_CHECKSUM_H
#define COTAN_IO_SAVED_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* The CRC-32 of zlib and PNG. `crc` is that of the bytes so far, and 0 at first. */
uint32_t cti_crc32(uint32_t crc, const void *data, size_t bytes);

#endif
