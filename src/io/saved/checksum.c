#include "io/saved/checksum.h"

#include <pthread.h>
#include <string.h>

enum { SLICES = 8 };

/* tables[k][b] is what the byte b adds when k more bytes follow it. */
static uint32_t tables[SLICES][256];

static void make_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320U : 0);
        tables[0][byte] = crc;
    }
    for (int k = 1; k < SLICES; k++)
        for (int byte = 0; byte < 256; byte++)
            tables[k][byte] = tables[k - 1][byte] >> 8 ^ tables[0][tables[k - 1][byte] & 255];
}

uint32_t cti_crc32(uint32_t crc, const void *data, size_t bytes) {
    static pthread_once_t made = PTHREAD_ONCE_INIT;
    pthread_once(&made, make_tables);
    const uint8_t *next = data;
    crc = ~crc;
    for (; bytes >= SLICES; bytes -= SLICES, next += SLICES) {
        uint64_t word;
        memcpy(&word, next, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int k = 0; k < SLICES; k++)
            crc ^= tables[SLICES - 1 - k][word >> 8 * k & 255];
    }
    for (; bytes > 0; bytes--)
        crc = crc >> 8 ^ tables[0][(crc ^ *next++) & 255];
    return ~crc;
}
