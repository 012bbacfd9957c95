/* For kernels that share work among a power of two of threads. */
#ifndef COTAN_BACKEND_GPU_SHARING_H
#define COTAN_BACKEND_GPU_SHARING_H

#include "backend/gpu/gpu.h"

enum { CTI_GPU_THREAD_BITS = 8, CTI_GPU_WARP_BITS = 5 };
_Static_assert(1 << CTI_GPU_THREAD_BITS == CTI_GPU_THREADS, "a group's threads");

/* The least n such that 2^n is at least `count`. */
static inline int cti_gpu_bits_to_hold(int64_t count) {
    return count > 1 ? 64 - __builtin_clzll((uint64_t)count - 1) : 0;
}

/* The groups that fill the device. A CPU is given many, so that each one's data stays in cache. */
static inline int64_t cti_gpu_groups_at_once(void) {
    const cti_gpu_limits *limits = cti_gpu_limits_now();
    return limits->is_cpu ? 256 : 8 * (int64_t)limits->units;
}

#endif
