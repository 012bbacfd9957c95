/* Neighbouring elements that move in one access, of 2 to 32 bytes. They are held as words, so that
 * a compiler neither splits the access nor waits for it in order to unpack them. */

#define LANES(T, count)                                                                            \
    union {                                                                                        \
        T at[count];                                                                               \
        u16 two;                                                                                   \
        u32 four;                                                                                  \
        uint2 eight;                                                                               \
        uint4 sixteen[sizeof(T) * (count) > 16 ? 2 : 1];                                           \
    }

/* The address is aligned to the size of the lanes, or to 16 bytes. */
#define MOVE_LANES(MOVE, lanes, address)                                                           \
    do {                                                                                           \
        if (sizeof((lanes).at) == 2)                                                               \
            MOVE((lanes).two, *(GLOBAL u16 *)(address));                                           \
        if (sizeof((lanes).at) == 4)                                                               \
            MOVE((lanes).four, *(GLOBAL u32 *)(address));                                          \
        if (sizeof((lanes).at) == 8)                                                               \
            MOVE((lanes).eight, *(GLOBAL uint2 *)(address));                                       \
        if (sizeof((lanes).at) >= 16)                                                              \
            MOVE((lanes).sixteen[0], *(GLOBAL uint4 *)(address));                                  \
        if (sizeof((lanes).at) == 32)                                                              \
            MOVE((lanes).sixteen[sizeof((lanes).at) / 32], ((GLOBAL uint4 *)(address))[1]);        \
    } while (0)
#define TO_LEFT(a, b) a = b
#if CUDA /* A plain store is split up again, to share code with a path that goes lane by lane. */
#define TO_RIGHT(a, b) __stwb(&(b), a)
#else
#define TO_RIGHT(a, b) b = a
#endif
#define READ_LANES(lanes, address) MOVE_LANES(TO_LEFT, lanes, address)
#define WRITE_LANES(address, lanes) MOVE_LANES(TO_RIGHT, lanes, address)

/* A GPU needs unrolled loops to keep arrays in registers. A CPU only compiles them more slowly. */
#if defined(__x86_64__) && !CUDA || defined(__aarch64__) && !CUDA
#define RUNS_ON_CPU 1
#define UNROLL_ON_GPU NO_UNROLL
#else
#define RUNS_ON_CPU 0
#define UNROLL_ON_GPU UNROLL
#endif
#define NO_UNROLL _Pragma("unroll 1")
