/* Prefetching what is about to be written. */
#ifndef COTAN_BACKEND_CPU_SIMD_FETCH_H
#define COTAN_BACKEND_CPU_SIMD_FETCH_H

#include "backend/cpu/simd/vec.h"

/* Takes the line from other cores too, which would otherwise be a second wait. Compilers give a
 * prefetch for reading unless told that the CPU has this one, but all that have AVX2 accept it. */
VEC_INLINE void fetch_to_write(const real *address) {
#if VEC_BYTES > 16
    __asm__("prefetchw %a0" : : "p"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
