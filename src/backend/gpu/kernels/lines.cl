/* What kernels along lines share. T is the input's element, and R the type that they compute in.
 *
 * The threads of a line take it in batches, which they hold in registers. So a line of one batch is
 * read once. Measuring finds its extent, which is a maximum, and SUMS sums that are relative to
 * that. An op describes them with these macros:
 *
 *   ARRAYS_HELD            1 or 2
 *   TAKE_INPUTS            fills x, and perhaps y, with padding that adds nothing
 *   HAS_EXTENT             0 if the sums need none
 *   EXTENT_OF(x)
 *   BASIS(extent)          what ADD_TERMS is given
 *   ADD_TERMS(j, basis)    adds element j to `terms`
 *   RESCALE(n, from, to)   the factor of sum n when the extent grows
 *
 * No thread returns early, which PoCL miscompiles beside barriers. */

#if CUDA /* Left alone, the compiler takes so many registers that few groups run at once. */
#undef ENTRY
#define ENTRY                                                                                      \
    extern "C" __global__ __launch_bounds__(THREADS, sizeof(R) == 8 ? 2 : 5 - ARRAYS_HELD) void
#endif

#define HELD CTI_LINE_HELD
#define WIDTH_BITS (sizeof(T) == 2 ? 3 : sizeof(T) == 4 ? 2 : 1)
#define WIDTH (1 << WIDTH_BITS)
#define EACH_HELD UNROLL_ON_GPU for (int j = 0; j < HELD && (j & 3 || j < held); j++)
#define EACH_PLACE UNROLL_ON_GPU for (int j = 0; j < HELD; j++)
#define EACH_PACK UNROLL_ON_GPU for (int j = 0; j < HELD; j += WIDTH)
#define EACH_SUM EACH_OF(SUMS)

/* Combines each of `count` values over the threads whose numbers differ only in `bits`, which are
 * adjacent. Two stages take turns with two halves of the scratch, which saves barriers. */
#define SCRATCH(count) SHARED R scratch[CUDA ? 1 : 2][count][THREADS];
#define EACH_OF(count) UNROLL for (int n = 0; n < (count); n++)
#define COMBINE_IN_MEMORY(values, count, COMBINE, bits, stage)                                     \
    {                                                                                              \
        EACH_OF(count) scratch[stage][n][THREAD] = (values)[n];                                    \
        BARRIER();                                                                                 \
        int mask = bits, step = mask ? mask & -mask : 1;                                           \
        EACH_OF(count) (values)[n] = scratch[stage][n][THREAD & ~mask];                            \
        NO_UNROLL for (int other = step; other <= mask; other += step)                             \
            EACH_OF(count) (values)[n] =                                                           \
                COMBINE((values)[n], scratch[stage][n][(THREAD & ~mask) + other]);                 \
    }
#if CUDA
#define SHARE(values, count, COMBINE)                                                              \
    {                                                                                              \
        UNROLL for (int bit = 1; bit < 32; bit *= 2) if (sharer_mask & bit)                        \
            EACH_OF(count) (values)[n] =                                                           \
                COMBINE((values)[n], __shfl_xor_sync(0xffffffffu, (values)[n], bit));              \
        if (sharer_mask >= 32) {                                                                   \
            COMBINE_IN_MEMORY(values, count, COMBINE, sharer_mask & ~31, 0)                        \
            BARRIER();                                                                             \
        }                                                                                          \
    }
#else
#define SHARE(values, count, COMBINE)                                                              \
    {                                                                                              \
        COMBINE_IN_MEMORY(values, count, COMBINE, sharer_mask & 15, 0)                             \
        COMBINE_IN_MEMORY(values, count, COMBINE, sharer_mask & ~15, 1)                            \
    }
#endif

#define BEGIN_LINE                                                                                 \
    const int held = p.held, packed = p.packed, sharer_bits = p.sharer_bits;                       \
    const int sharer_mask = ((1 << sharer_bits) - 1) << p.sharer_shift;                            \
    const int sharer = (THREAD & sharer_mask) >> p.sharer_shift;                                   \
    const u32 group = (u32)(p.phase == CTI_LINE_FINISH ? GROUPS - 1 - GROUP : GROUP);              \
    const u32 split = p.phase == CTI_LINE_WHOLE ? 0 : group / p.tiles;                             \
    const u32 line = (group - split * p.tiles) * (THREADS >> sharer_bits) +                        \
                     (p.sharer_shift ? THREAD & ~sharer_mask : THREAD >> sharer_bits);             \
    const int works = line < p.lines && !*POINTER(const int, fault);                               \
    const u32 outer = p.inner == 1 ? line : line / p.inner, inner = p.inner, stride = p.stride;    \
    const i64 start = (i64)outer * p.length * inner + (line - outer * inner);                      \
    const int first = split * p.chunk;                                                             \
    const int end = works ? (p.length - first < p.chunk ? p.length : first + p.chunk) : first;     \
    R x[HELD], y[HELD];                                                                            \
    EACH_PLACE x[j] = y[j] = 0;

/* `lead` is the place of the thread's first element, and it has `count` of them or HELD. */
#define BATCHES_FROM(from, goes_on, step)                                                          \
    NO_UNROLL for (int batch = from, grain = packed ? WIDTH_BITS : 0, lead, count;                 \
                   lead = batch + (sharer << grain),                                               \
                       count = (((end - lead - 1) >> (sharer_bits + grain)) + 1) * (1 << grain),   \
                       goes_on;                                                                    \
                   batch += step)
#define BATCH_LENGTH (held << sharer_bits)
#define EACH_BATCH BATCHES_FROM(first, batch < end, BATCH_LENGTH)

/* A second pass starts with what is still held, and goes back through what is likeliest to be
 * cached. Only whole batches, of a power of two, have others after them. */
#define LAST_BATCH (first + ((end - first - 1) & -(HELD << sharer_bits)))
#define EACH_BATCH_AGAIN BATCHES_FROM(LAST_BATCH, batch >= first, -BATCH_LENGTH)
#define IS_HELD (p.phase == CTI_LINE_WHOLE && end - batch <= BATCH_LENGTH)

#define STEPS(j) ((u64)stride * (u32)(j))

#define TAKE(values, type, origin, padding)                                                        \
    {                                                                                              \
        LANES(type, WIDTH) raw[HELD / WIDTH];                                                      \
        EACH_PLACE raw[j / WIDTH].at[j % WIDTH] = 0;                                               \
        GLOBAL const type *from = origin + (i64)lead * inner;                                      \
        if (packed) {                                                                              \
            EACH_PACK if (j < count && j < held) READ_LANES(raw[j / WIDTH], from + STEPS(j));      \
        } else {                                                                                   \
            EACH_HELD if (j < count) raw[j / WIDTH].at[j % WIDTH] = from[STEPS(j)];                \
        }                                                                                          \
        EACH_PLACE values[j] = j < count ? (R)WIDEN(type, raw[j / WIDTH].at[j % WIDTH]) : padding; \
    }

/* Writes x. */
#define PUT(origin)                                                                                \
    {                                                                                              \
        LANES(T, WIDTH) raw[HELD / WIDTH];                                                         \
        GLOBAL T *to = origin + (i64)lead * inner;                                                 \
        EACH_PLACE raw[j / WIDTH].at[j % WIDTH] = NARROW(T, x[j]);                                 \
        if (packed) {                                                                              \
            EACH_PACK if (j < count && j < held) WRITE_LANES(to + STEPS(j), raw[j / WIDTH]);       \
        } else {                                                                                   \
            EACH_HELD if (j < count) to[STEPS(j)] = raw[j / WIDTH].at[j % WIDTH];                  \
        }                                                                                          \
    }

#define BEGIN_SUMS(least)                                                                          \
    R extent = least, sums[SUMS], errors[SUMS], terms[SUMS];                                       \
    EACH_SUM sums[n] = errors[n] = 0;

#define EXTEND_TO(wider)                                                                           \
    {                                                                                              \
        EACH_SUM {                                                                                 \
            R factor = RESCALE(n, extent, wider);                                                  \
            sums[n] *= factor, errors[n] *= factor;                                                \
        }                                                                                          \
        extent = wider;                                                                            \
    }

#define ADD_UP_TERMS EACH_SUM sums[n] = OF(compensated_sum)(sums[n], terms[n], &errors[n]);

/* fmax passes over NaN, which reaches the result through the sums. */
#define MEASURE_BATCHES                                                                            \
    EACH_BATCH {                                                                                   \
        TAKE_INPUTS                                                                                \
        R wider = extent;                                                                          \
        if (HAS_EXTENT)                                                                            \
            EACH_HELD wider = fmax(wider, EXTENT_OF(x[j]));                                        \
        if (HAS_EXTENT && batch > first)                                                           \
            EXTEND_TO(wider)                                                                       \
        extent = wider;                                                                            \
        R basis = BASIS(extent);                                                                   \
        EACH_SUM terms[n] = 0;                                                                     \
        EACH_HELD ADD_TERMS(j, basis);                                                             \
        ADD_UP_TERMS                                                                               \
    }

#define SHARE_SUMS                                                                                 \
    if (HAS_EXTENT) {                                                                              \
        R widest = extent;                                                                         \
        SHARE(&widest, 1, fmax)                                                                    \
        EXTEND_TO(widest)                                                                          \
    }                                                                                              \
    SHARE(sums, SUMS, SUM_OF)

#define PART(split, n) POINTER(R, parts)[((i64)(split) * CTI_LINE_PART_SIZE + (n)) * p.lines + line]

/* Afterwards every thread has its line's extent and sums, if it `finishes`. */
#define MEASURE_LINE(least)                                                                        \
    SCRATCH(SUMS)                                                                                  \
    BEGIN_LINE                                                                                     \
    BEGIN_SUMS(least)                                                                              \
    if (p.phase != CTI_LINE_FINISH) {                                                              \
        MEASURE_BATCHES                                                                            \
    } else if (works) {                                                                            \
        NO_UNROLL for (u32 part = sharer; part < p.splits; part += 1 << sharer_bits) {             \
            R its_extent = PART(part, SUMS), wider = fmax(extent, its_extent);                     \
            EXTEND_TO(wider)                                                                       \
            EACH_SUM terms[n] = PART(part, n) * RESCALE(n, its_extent, wider);                     \
            ADD_UP_TERMS                                                                           \
        }                                                                                          \
    }                                                                                              \
    const R own_extent = extent;                                                                   \
    SHARE_SUMS                                                                                     \
    if (p.phase == CTI_LINE_MEASURE && works && sharer == 0) {                                     \
        EACH_SUM PART(split, n) = sums[n];                                                         \
        PART(split, SUMS) = extent;                                                                \
    }                                                                                              \
    const int finishes = works && p.phase != CTI_LINE_MEASURE;

#define LINE_KERNEL(name)                                                                          \
    KERNEL(name, cti_gpu_lines, BUFFER(x), BUFFER(y), BUFFER(weight), BUFFER(bias), BUFFER(out),   \
           BUFFER(reduced), BUFFER(parts))
#define LINE_OF(name) POINTER(T, name) + start

/* The power of two near an extent that values are divided by. It and its inverse are normal. */
FUNCTION R unit_of(R extent) {
#if HAS_F64
    if (sizeof(R) == 8)
        return F64_FROM_BITS(F64_BITS(fmin(fmax((double)extent, 0x1p-1022), 0x1p1022)) >> 52 << 52);
#endif
    return F32_FROM_BITS(F32_BITS(fmin(fmax((float)extent, 0x1p-126f), 0x1p126f)) >> 23 << 23);
}
