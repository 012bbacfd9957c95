/* The frame of every loop program. loop_print.c defines what differs:
 *
 *   INDEX, WIDTH, OPERANDS, ROWS, SCALARS, BUFFERS
 *   INPUTS(X), STORED(X)   X(operand, element type)
 *   REDUCED(X)             X(operand, element type, value type, reduction, conversion, number)
 *   COMPUTE                one lane's instructions, from xK to yK or termK for operand K
 *   REDUCES, ACROSS        ACROSS if the lanes of a pack reduce into one total
 *   DIVIDES                if it divides integers
 *   SPILLS                 if the table is in memory, being too large for a launch */

typedef struct {
    u64 scalars[SCALARS];
    INDEX rows[ROWS][CTI_LOOP_STRIDES + OPERANDS + 1];
} loop_table;

typedef struct {
    cti_loop_walk walk;
#if !SPILLS
    loop_table table;
#endif
} loop_parameters;

#if SPILLS
#define GIVEN (*POINTER(const loop_table, table))
#else
#define GIVEN p.table
#endif

#define SCALAR_b8(n) ((int)GIVEN.scalars[n])
#define SCALAR_i64(n) ((i64)GIVEN.scalars[n])
#define SCALAR_f32(n) F32_FROM_BITS((u32)GIVEN.scalars[n])
#define SCALAR_f64(n) F64_FROM_BITS(GIVEN.scalars[n])

#define EACH_OPERAND UNROLL for (int k = 0; k <= OPERANDS; k++)
#define EACH_LANE UNROLL_ON_GPU for (int lane = 0; lane < WIDTH; lane++)
#define STRIDE(row, k) GIVEN.rows[row][CTI_LOOP_STRIDES + k]
#define HAS(lane) (at[OPERANDS] + (lane) * STRIDE(0, OPERANDS) < (INDEX)p.walk.inner_size)
#define WRITES (!DIVIDES || p.walk.phase != CTI_LOOP_CHECK)

/* Adds the offsets of an item to `at`. */
#define LOCATE(at, item, first, last)                                                              \
    {                                                                                              \
        INDEX rest = item;                                                                         \
        NO_UNROLL for (int row = first; row < last; row++) {                                       \
            INDEX high = JOIN(mul_high_, INDEX)(rest, GIVEN.rows[row][CTI_LOOP_MAGIC]);            \
            INDEX outer = (high + rest) >> GIVEN.rows[row][CTI_LOOP_SHIFT];                        \
            rest -= outer * GIVEN.rows[row][CTI_LOOP_SIZE];                                        \
            EACH_OPERAND at[k] += rest * STRIDE(row, k);                                           \
            rest = outer;                                                                          \
        }                                                                                          \
        EACH_OPERAND at[k] += rest * STRIDE(last, k);                                              \
    }
#define mul_high_u32 MUL_HIGH_U32
#define mul_high_u64 MUL_HIGH_U64

/* A lane past the end repeats the first, so that it computes nothing that a real one does not. */
#define FETCH(k, T)                                                                                \
    typedef LANES(T, WIDTH) pack##k;                                                               \
    pack##k x##k;                                                                                  \
    {                                                                                              \
        GLOBAL const T *from = POINTER(const T, operand##k) + at[k];                               \
        if (packed >> k & 1)                                                                       \
            READ_LANES(x##k, from);                                                                \
        else if (!RUNS_ON_CPU && STRIDE(0, k) == 0)                                                \
            EACH_LANE x##k.at[lane] = *from;                                                       \
        else                                                                                       \
            EACH_LANE x##k.at[lane] = from[HAS(lane) ? lane * STRIDE(0, k) : 0];                   \
    }

#define MAKE_ROOM(k, T)                                                                            \
    typedef LANES(T, WIDTH) pack##k;                                                               \
    pack##k y##k;

#define PUT(k, T)                                                                                  \
    if (WRITES) {                                                                                  \
        GLOBAL T *to = POINTER(T, operand##k) + at[k];                                             \
        if (packed >> k & 1)                                                                       \
            WRITE_LANES(to, y##k);                                                                 \
        else                                                                                       \
            EACH_LANE if (HAS(lane)) to[lane * STRIDE(0, k)] = y##k.at[lane];                      \
    }

#define BEGIN_PACK                                                                                 \
    u32 packed = HAS(WIDTH - 1) ? p.walk.packed : 0;                                               \
    INPUTS(FETCH)                                                                                  \
    STORED(MAKE_ROOM)

#if !REDUCES

KERNEL(loop, loop_parameters, BUFFERS) {
    BEGIN;
    INDEX at[OPERANDS + 1], item = (INDEX)ITEM;
    if (item >= (INDEX)p.walk.kept_items)
        return;
    EACH_OPERAND at[k] = 0;
    LOCATE(at, item, 1, p.walk.kept_last)
    if (!HAS(0)) /* in a tile that overhangs */
        return;
    BEGIN_PACK
    EACH_LANE {
        COMPUTE
    }
    STORED(PUT)
}

#else

#define SLOTS (ACROSS ? 1 : WIDTH)
#define EACH_SLOT UNROLL_ON_GPU for (int slot = 0; slot < SLOTS; slot++)
#define PARTS(V, n, split)                                                                         \
    ((GLOBAL V *)(POINTER(char, parts) + n * p.walk.part_bytes) +                                  \
     ((split) * p.walk.kept_items + item) * SLOTS)

#define START(k, T, V, how, convert, n)                                                            \
    value_##V total##k[SLOTS], error##k[SLOTS];                                                    \
    EACH_SLOT total##k[slot] = how##_of_none_##V, error##k[slot] = 0;

#define GROW(k, V, how, slot, term)                                                                \
    total##k[slot] = grown_##how(V, total##k[slot], term, &error##k[slot]);
#define grown_sum(V, total, term, error) compensated_sum_##V(total, term, error)
#define grown_product(V, total, term, error) product_##V(total, term)
#define grown_maximum(V, total, term, error) maximum_##V(total, term)
#define grown_minimum(V, total, term, error) minimum_##V(total, term)

#define BEGIN_TERMS(k, T, V, how, convert, n) value_##V term##k, terms##k = how##_of_none_##V;
#define ADD_PART(k, T, V, how, convert, n)                                                         \
    EACH_SLOT GROW(k, V, how, slot, PARTS(value_##V, n, (i64)part)[slot])

#if ACROSS
#define ADD_TERM(k, T, V, how, convert, n) terms##k = how##_##V(terms##k, term##k);
#define END_TERMS(k, T, V, how, convert, n) GROW(k, V, how, 0, terms##k)
#define SHARE(k, T, V, how, convert, n)                                                            \
    LANES_REDUCE(value_##V, total##k[0], how##_##V, (LOCAL value_##V *)scratch, sharers);
#else
#define ADD_TERM(k, T, V, how, convert, n) GROW(k, V, how, lane, term##k)
#define END_TERMS(k, T, V, how, convert, n)
#define TAKE_FROM(k, V, how, distance)                                                             \
    EACH_SLOT total##k[slot] =                                                                     \
        how##_##V(total##k[slot], mine[slot * THREADS + (distance) * places]);
#define SHARE(k, T, V, how, convert, n)                                                            \
    {                                                                                              \
        LOCAL value_##V *mine = (LOCAL value_##V *)scratch + THREAD;                               \
        EACH_SLOT mine[slot * THREADS] = total##k[slot];                                           \
        BARRIER();                                                                                 \
        if (sharer < 16) {                                                                         \
            NO_UNROLL for (int other = 16; other < sharers; other += 16)                           \
                TAKE_FROM(k, V, how, other)                                                        \
            EACH_SLOT mine[slot * THREADS] = total##k[slot];                                       \
        }                                                                                          \
        BARRIER();                                                                                 \
        if (sharer == 0)                                                                           \
            NO_UNROLL for (int other = 1; other < 16 && other < sharers; other++)                  \
                TAKE_FROM(k, V, how, other)                                                        \
        BARRIER();                                                                                 \
    }
#endif

#define FINISH(k, T, V, how, convert, n)                                                           \
    EACH_SLOT {                                                                                    \
        if (p.walk.phase == CTI_LOOP_SPLIT)                                                        \
            PARTS(value_##V, n, (i64)split)[slot] = total##k[slot];                                \
        else if (HAS(slot))                                                                        \
            POINTER(T, operand##k)[at[k] + slot * STRIDE(0, k)] =                                  \
                narrow_##T(convert(total##k[slot]));                                               \
    }

KERNEL(loop, loop_parameters, BUFFER(parts), BUFFERS) {
    SHARED SCRATCH scratch[SLOTS * THREADS];
    int sharers = 1 << p.walk.sharer_bits, places = THREADS >> p.walk.sharer_bits;
    int sharer = ACROSS ? THREAD & (sharers - 1) : (THREAD << p.walk.sharer_bits) / THREADS;
    int place = ACROSS ? THREAD >> p.walk.sharer_bits : THREAD & (places - 1);
    u32 split = p.walk.phase == CTI_LOOP_RUN ? 0 : (u32)GROUP / p.walk.tiles;
    INDEX item = (INDEX)((u32)GROUP - split * p.walk.tiles) * places + place;
    INDEX start[OPERANDS + 1];
    EACH_OPERAND start[k] = 0;
    LOCATE(start, item, p.walk.kept_first, p.walk.kept_last)
    REDUCED(START)
    int works = item < (INDEX)p.walk.kept_items && !*POINTER(const int, fault);

    if (works) {
        if (p.walk.phase == CTI_LOOP_JOIN) {
            NO_UNROLL for (u32 part = sharer; part < p.walk.splits; part += sharers) {
                REDUCED(ADD_PART)
            }
        } else {
            INDEX first = split * (INDEX)p.walk.chunk, end = first + (INDEX)p.walk.chunk;
            end = end < (INDEX)p.walk.reduced_items ? end : (INDEX)p.walk.reduced_items;
            NO_UNROLL for (INDEX next = first + sharer; next < end; next += sharers) {
                INDEX at[OPERANDS + 1];
                EACH_OPERAND at[k] = start[k];
                LOCATE(at, next, p.walk.reduced_first, p.walk.reduced_last)
                BEGIN_PACK
                REDUCED(BEGIN_TERMS)
                EACH_LANE {
                    COMPUTE
                    if (!ACROSS || HAS(lane)) {
                        REDUCED(ADD_TERM)
                    }
                }
                REDUCED(END_TERMS)
                STORED(PUT)
            }
        }
    }

    REDUCED(SHARE)
    if (works && sharer == 0 && WRITES) {
        const INDEX *at = start;
        REDUCED(FINISH)
    }
}

#endif
