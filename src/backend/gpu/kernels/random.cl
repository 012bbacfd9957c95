/* A thread makes the EACH elements of one Philox block, by the rules in backend/cpu/random.c. */
typedef PACK(T, EACH) drawn;

#if defined(NORMAL)
#if EACH == 4
typedef u32 word;
typedef i32 signed_word;
#define WORD(words, i) (words)[i]
#define LAST_BIT 2.3283064365386963e-10f
#define HALF_PI 1.5707963267948966f
#else
typedef u64 word;
typedef i64 signed_word;
#define WORD(words, i) joined((words) + 2 * (i))
#define LAST_BIT 5.421010862427522e-20
#define HALF_PI 1.5707963267948966
#endif

/* Whole quarters of a turn are taken off exactly, so small results keep their digits. */
FUNCTION void box_muller(T *pair, word size, word turns) {
    const int top = 8 * (int)sizeof(word) - 2;
    T radius = sqrt(-2 * log(((T)(signed_word)(size >> 1) + (T)0.5f) * (2 * LAST_BIT)));
    T rest = (T)(signed_word)(turns << 2) * (LAST_BIT * HALF_PI);
    T along = cos(rest) * radius, across = sin(rest) * radius;
    int quarters = (int)((turns + ((word)1 << (top - 1))) >> top);
    T cosine = quarters & 1 ? across : along, sine = quarters & 1 ? along : across;
    pair[0] = (quarters + 1) & 2 ? -cosine : cosine;
    pair[1] = quarters & 2 ? -sine : sine;
}
#endif

KERNEL(draw, draw_parameters, BUFFER(key), BUFFER(output)) {
    BEGIN;
    u64 seed = POINTER(const u64, key)[0], number = POINTER(const u64, key)[p.key_stride];
    FOR_EACH(block, (p.count + EACH - 1) / EACH) {
        u32 words[4];
        philox(words, seed, number, (u64)block);
        drawn x;
        UNROLL for (int i = 0; i < EACH; i++) {
#if defined(MASK)
            x.at[i] = words[i] < p.threshold;
#elif defined(INTEGERS)
            u64 coarse = joined(words + 2), below = MUL_HIGH_U64(p.range, joined(words));
            u64 carry = p.range * coarse + below < below;
            x.at[i] = (i64)(p.low + MUL_HIGH_U64(p.range, coarse) + carry);
#elif defined(NORMAL)
            if (i % 2 == 0)
                box_muller(x.at + i, WORD(words, i), WORD(words, i + 1));
#elif EACH == 4
            x.at[i] = (float)(words[i] >> 8) * (1.0f / 16777216);
#else
            x.at[i] = (double)(i64)(joined(words + 2 * i) >> 11) * (1.0 / 9007199254740992.0);
#endif
        }
        if (p.is_aligned && (block + 1) * EACH <= p.count) {
            POINTER(drawn, output)[block] = x;
        } else {
            UNROLL for (int i = 0; i < EACH; i++) {
                if (block * EACH + i < p.count)
                    POINTER(T, output)[block * EACH + i] = x.at[i];
            }
        }
    }
}
