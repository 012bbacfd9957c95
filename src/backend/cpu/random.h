/* The vector code behind the random ops. */
#ifndef COTAN_BACKEND_CPU_RANDOM_H
#define COTAN_BACKEND_CPU_RANDOM_H

#include "backend/cpu/variant.h"

/* Words are made, and read, in whole batches of this many blocks of four. */
enum { CTI_PHILOX_BATCH = 16 };

typedef struct cti_philox_code {
    /* Block b is Philox4x32-10 of the counter (b, draw) under the key `seed`, low words first. */
    void (*fill)(uint32_t *words, uint64_t seed, uint64_t draw, uint64_t first_block,
                 int64_t blocks);
    void (*mark_below)(uint8_t *marks, const uint32_t *words, int64_t count, uint32_t threshold);
} cti_philox_code;

typedef struct cti_random_code {
    void (*uniform)(void *values, const uint32_t *words, int64_t count);
    void (*normal)(void *values, const uint32_t *words, int64_t count);
} cti_random_code;

CTI_DECLARE_PER_ISA(cti_philox_code, cti_philox);
CTI_DECLARE_PER_REAL(cti_random_code, cti_random);

#endif
