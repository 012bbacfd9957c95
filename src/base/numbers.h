/* Small integer helpers. */
#ifndef COTAN_BASE_NUMBERS_H
#define COTAN_BASE_NUMBERS_H

#include <stdint.h>

#define CTI_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t cti_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cti_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t cti_ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static inline int64_t cti_round_up(int64_t a, int64_t multiple) {
    return cti_ceil_div(a, multiple) * multiple;
}

#endif
