/* Sums of products of T. With INTEGER they are unsigned, and wrap as two's complement would. */

#if INTEGER
typedef u64 number;
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#else
typedef VALUE(T) number;
#define MULTIPLY_ADD fma
#endif

#define READ(buffer, i) ((number)LOAD(T, POINTER(const T, buffer), i))
#define PUT(result, slice, i, sum) \
    put_sum(result, POINTER(char, c), POINTER(const T, bias), slice, i, sum)

FUNCTION void put_sum(product_result result, GLOBAL char *c, GLOBAL const T *bias, i64 slice, i64 i,
                      number sum) {
    if (result.is_wide) {
        ((GLOBAL number *)c)[slice * result.count + i] = sum;
        return;
    }
    if (result.bias_count)
        sum += (number)LOAD(T, bias, i / result.bias_step % result.bias_count);
    STORE(T, (GLOBAL T *)c, i, sum);
}

#ifdef ENTRY_add_slices
KERNEL(add_slices, product_result, BUFFER(slices), BUFFER(bias), BUFFER(c)) {
    BEGIN;
    FOR_EACH(i, p.count) {
        number sum = p.adds ? POINTER(const number, c)[i] : (number)0;
        _Pragma("unroll 8") for (i64 slice = 0; slice < p.slices; slice++)
            sum += POINTER(const number, slices)[slice * p.count + i];
        PUT(p, 0, i, sum);
    }
}
#endif

#ifdef ENTRY_widen_factor
KERNEL(widen_factor, int64_t, BUFFER(narrow), BUFFER(wide)) {
    BEGIN;
    FOR_EACH(i, p)
        POINTER(number, wide)[i] = READ(narrow, i);
}
#endif

#define START_OF(factor, batch) \
    ((batch) / p.inner_batches * (factor).outer + (batch) % p.inner_batches * (factor).inner)

#ifdef ENTRY_multiply_dots
/* A thread has one slice of one element. */
KERNEL(multiply_dots, product_parameters, BUFFER(a), BUFFER(b), BUFFER(bias), BUFFER(c)) {
    BEGIN;
    i64 count = p.result.count, slices = p.result.slices;
    FOR_EACH(item, count * slices) {
        i64 i = p.slice_depth ? item % count : item / slices;
        i64 slice = p.slice_depth ? item / count : item % slices;
        i64 row = i / p.columns, batch = row / p.rows;
        i64 left = START_OF(p.a, batch) + row % p.rows * p.a.across;
        i64 right = START_OF(p.b, batch) + i % p.columns * p.b.across;
        i64 k = p.slice_depth ? slice * p.slice_depth : slice, step = p.slice_depth ? 1 : slices;
        i64 end = p.slice_depth && k + p.slice_depth < p.depth ? k + p.slice_depth : p.depth;
        number sum = 0;
        for (; k < end; k += step)
            sum = MULTIPLY_ADD(READ(a, left + k * p.a.down), READ(b, right + k * p.b.down), sum);
        PUT(p.result, slice, i, sum);
    }
}
#endif

#ifdef ENTRY_multiply_tiles
/* A group has one slice of a tile, and each of its 16 by 16 threads has 4 by 4 elements of that. */
enum { STEP = 64 / sizeof(number), PACKS = PRODUCT_TILE / 4, LINE = PRODUCT_TILE + 4 };
typedef PACK(number, 4) quad;

/* Neighbouring threads read neighbouring memory, whichever way the factor lies. */
FUNCTION void stage(LOCAL number *tile, GLOBAL const T *from, product_factor factor, i64 across,
                    i64 down) {
    UNROLL for (int pass = 0; pass < STEP * PRODUCT_TILE / THREADS; pass++) {
        int item = pass * THREADS + THREAD;
        int i = factor.down == 1 ? item / STEP : item % PRODUCT_TILE;
        int k = factor.down == 1 ? item % STEP : item / PRODUCT_TILE;
        tile[k * LINE + i] = i < across && k < down
                                 ? (number)LOAD(T, from, i * factor.across + k * factor.down)
                                 : (number)0;
    }
}

KERNEL(multiply_tiles, product_parameters, BUFFER(a), BUFFER(b), BUFFER(bias), BUFFER(c)) {
    SHARED number left[STEP * LINE] __attribute__((aligned(16)));
    SHARED number right[STEP * LINE] __attribute__((aligned(16)));
    /* PoCL miscompiles barriers that a path can skip, so a fault only stops the stores. */
    int is_stopped = *POINTER(const int, fault);
    i64 wide = (p.columns + PRODUCT_TILE - 1) / PRODUCT_TILE;
    i64 high = (p.rows + PRODUCT_TILE - 1) / PRODUCT_TILE;
    i64 column = GROUP % wide * PRODUCT_TILE, row = GROUP / wide % high * PRODUCT_TILE;
    i64 slice = GROUP / (wide * high) % p.result.slices;
    i64 batch = GROUP / (wide * high * p.result.slices);
    GLOBAL const T *a = POINTER(const T, a) + START_OF(p.a, batch) + row * p.a.across;
    GLOBAL const T *b = POINTER(const T, b) + START_OF(p.b, batch) + column * p.b.across;
    i64 k = slice * p.slice_depth;
    i64 end = k + p.slice_depth < p.depth ? k + p.slice_depth : p.depth;
    number sums[16];
    UNROLL for (int i = 0; i < 16; i++) sums[i] = 0;
    do {
        stage(left, a + k * p.a.down, p.a, p.rows - row, end - k);
        stage(right, b + k * p.b.down, p.b, p.columns - column, end - k);
        BARRIER();
        UNROLL for (int step = 0; step < STEP; step++) {
            quad x = ((LOCAL const quad *)left)[step * (LINE / 4) + THREAD / PACKS];
            quad y = ((LOCAL const quad *)right)[step * (LINE / 4) + THREAD % PACKS];
            UNROLL for (int i = 0; i < 16; i++) sums[i] = MULTIPLY_ADD(x.at[i / 4], y.at[i % 4], sums[i]);
        }
        BARRIER();
    } while ((k += STEP) < end);
    row += THREAD / PACKS * 4;
    column += THREAD % PACKS * 4;
    /* Unrolled, the stores would be most of the code, so they index a copy of the registers. */
    number done[16];
    UNROLL for (int i = 0; i < 16; i++) done[i] = sums[i];
    _Pragma("unroll 1") for (int i = 0; i < 16; i++) {
        i64 y = row + i / 4, x = column + i % 4;
        if (!is_stopped && y < p.rows && x < p.columns)
            PUT(p.result, slice, (batch * p.rows + y) * p.columns + x, done[i]);
    }
}
#endif
