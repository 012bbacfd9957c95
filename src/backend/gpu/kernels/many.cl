/* A launch over many tensors: see many.h. It prints CAPACITY, ARRAY_COUNT, ARRAYS, which are the
 * buffers, and CASES, which pick a tensor's from them. */

typedef struct {
    i64 size;
    u32 first_group, slot;
} many_entry;

typedef struct {
    i64 chunk, setting;
    int count, unused;
    many_entry entries[CAPACITY];
} many_parameters;

#define PICK(n, name) arrays[n] = POINTER(char, name);

/* The group has `length` elements of `arrays`, from `offset`. */
#define FIND_CHUNK                                                                                 \
    int owner = 0;                                                                                 \
    NO_UNROLL for (int past = p.count; past - owner > 1;) {                                        \
        int middle = (owner + past) >> 1;                                                          \
        if (p.entries[middle].first_group <= (u32)GROUP)                                           \
            owner = middle;                                                                        \
        else                                                                                       \
            past = middle;                                                                         \
    }                                                                                              \
    GLOBAL char *arrays[ARRAY_COUNT];                                                              \
    switch (owner) { CASES }                                                                       \
    const u32 slot = p.entries[owner].slot, chunk = (u32)GROUP - p.entries[owner].first_group;     \
    const i64 offset = chunk * p.chunk, left = p.entries[owner].size - offset;                     \
    const i64 length = left < p.chunk ? left : p.chunk;
