/* The uniform numbers that one element draws from, as in backend/cpu/rejection.c. */
typedef struct {
    u64 seed, draw, block, spare;
    int has_spare;
} word_stream;

FUNCTION double next_uniform(word_stream *s) {
    u64 bits = s->spare;
    if (!s->has_spare) {
        u32 words[4];
        philox(words, s->seed, s->draw, s->block++);
        bits = joined(words);
        s->spare = joined(words + 2);
    }
    s->has_spare = !s->has_spare;
    return ((double)(i64)(bits >> 12) + 0.5) * (1.0 / 4503599627370496.0);
}
