/* Elements on the card, for the stand-ins of cuBLAS and cuDNN, which add in double. */
#ifndef COTAN_TESTS_CUDA_ELEMENTS_H
#define COTAN_TESTS_CUDA_ELEMENTS_H

#include "card.h"
#include <library_types.h>

typedef struct array {
    const void *address;
    cudaDataType type;
} array;

static inline void *element_at(array in, int64_t i) {
    size_t bytes = in.type == CUDA_R_64F ? 8 : in.type == CUDA_R_32F ? 4 : 2;
    REQUIRE((uintptr_t)in.address % bytes == 0, "an array is misaligned");
    return card_memory((uintptr_t)in.address + (uint64_t)i * bytes, bytes);
}

static inline double load(array in, int64_t i) {
    const void *element = element_at(in, i);
    return in.type == CUDA_R_64F   ? *(const double *)element
           : in.type == CUDA_R_32F ? *(const float *)element
                                   : widen(*(const uint16_t *)element, in.type == CUDA_R_16BF);
}

/* With a `beta` of 0, what was there is not read. */
static inline void blend(array in, int64_t i, double value, double beta) {
    void *element = element_at(in, i);
    value += beta == 0 ? 0 : beta * load(in, i);
    if (in.type == CUDA_R_64F)
        *(double *)element = value;
    else if (in.type == CUDA_R_32F)
        *(float *)element = (float)value;
    else
        *(uint16_t *)element = narrow((float)value, in.type == CUDA_R_16BF);
}

/* Factors are doubles beside doubles, and otherwise floats. */
static inline double factor(const void *address, cudaDataType beside) {
    return beside == CUDA_R_64F ? *(const double *)address : *(const float *)address;
}

#endif
