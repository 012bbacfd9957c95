/* Every kernel has a thread, or a few, for each result, so a gradient looks up the windows over its
 * pixel and needs no atomics. */
#define SIZE(divisor) (POSITION)(divisor).size

typedef struct {
    POSITION begin, end, weight;
} stretch;

FUNCTION stretch window_at(pool_axis axis, POSITION number, int is_adaptive, int counts_padding) {
    stretch window;
    if (is_adaptive) {
        window.begin = quotient(number * SIZE(axis.size), axis.windows);
        window.end = quotient((number + 1) * SIZE(axis.size) - 1, axis.windows) + 1;
        window.weight = window.end - window.begin;
    } else {
        POSITION start = number * SIZE(axis.stride) - (POSITION)axis.padding;
        POSITION stop =
            LEAST(start + (POSITION)axis.extent, SIZE(axis.size) + (POSITION)axis.padding);
        window.begin = GREATEST(start, 0);
        window.end = LEAST(stop, SIZE(axis.size));
        window.weight = GREATEST(counts_padding ? stop - start : window.end - window.begin, 1);
    }
    return window;
}

FUNCTION stretch windows_over(pool_axis axis, POSITION pixel, int is_adaptive) {
    stretch windows = {0, 0, 0};
    if (is_adaptive) {
        windows.begin = quotient(pixel * SIZE(axis.windows), axis.size);
        windows.end = quotient((pixel + 1) * SIZE(axis.windows) - 1, axis.size) + 1;
    } else {
        POSITION padded = pixel + (POSITION)axis.padding;
        windows.begin = padded < (POSITION)axis.extent
                            ? 0
                            : quotient(padded - (POSITION)axis.extent, axis.stride) + 1;
        windows.end = quotient(padded, axis.stride) + 1;
        windows.end = LEAST(windows.end, SIZE(axis.windows));
    }
    return windows;
}

#define WINDOW(axis, number) window_at(p.axis, number, p.is_adaptive, p.counts_padding)
#define DIVISOR(rows, columns)                                                                     \
    (VALUE(T))(p.divisor ? p.divisor : (i64)(rows).weight * (columns).weight)

#if defined(ENTRY_pool_maxima)
FUNCTION stretch taps_of(pool_axis axis, POSITION number) {
    stretch taps = {number * SIZE(axis.stride) - (POSITION)axis.padding, 0, 0};
    taps.end = LEAST(taps.begin + (POSITION)axis.extent, SIZE(axis.size));
    while (taps.begin < 0)
        taps.begin += (POSITION)axis.dilation;
    return taps;
}

KERNEL(pool_maxima, pool_parameters, BUFFER(input), BUFFER(values), BUFFER(indices)) {
    BEGIN;
    FOR_EACH(i, p.count) {
        POSITION plane = (POSITION)i, width = SIZE(p.across.size), winner = -1;
        stretch columns = taps_of(p.across, split_off(&plane, p.across.windows));
        stretch rows = taps_of(p.down, split_off(&plane, p.down.windows));
        GLOBAL const T *pixels = POINTER(const T, input) + plane * SIZE(p.down.size) * width;
#if IS_FLOAT
        VALUE(T) best = -INFINITY;
#else
        VALUE(T) best = p.least;
#endif
        for (POSITION y = rows.begin; y < rows.end; y += (POSITION)p.down.dilation) {
            for (POSITION x = columns.begin; x < columns.end; x += (POSITION)p.across.dilation) {
                VALUE(T) value = LOAD(T, pixels, y * width + x);
                if (winner < 0 || value > best || value != value) {
                    best = value;
                    winner = y * width + x;
                }
            }
        }
        STORE(T, POINTER(T, values), i, best);
        POINTER(i64, indices)[i] = GREATEST(winner, 0);
    }
}

#elif defined(ENTRY_pool_averages)
KERNEL(pool_averages, pool_parameters, BUFFER(input), BUFFER(output)) {
#if SHARES_WINDOWS
    SHARED VALUE(T) scratch[THREADS];
#endif
    int lanes = SHARES_WINDOWS ? 1 << p.lane_bits : 1, lane = THREAD & (lanes - 1);
    i64 i = ITEM >> p.lane_bits;
    POSITION plane = (POSITION)LEAST(i, p.count - 1);
    stretch columns = WINDOW(across, split_off(&plane, p.across.windows));
    stretch rows = WINDOW(down, split_off(&plane, p.down.windows));
    POSITION width = SIZE(p.across.size), length = columns.end - columns.begin;
    int works = i < p.count && !*POINTER(const int, fault);
    POSITION height = works ? rows.end - rows.begin : 0;
    GLOBAL const T *pixels =
        POINTER(const T, input) + (plane * SIZE(p.down.size) + rows.begin) * width + columns.begin;
    if (length == width) {
        length *= height;
        height = 1;
    }
    VALUE(T) sum = 0;
    for (POSITION y = 0; y < height; y++) {
        VALUE(T) part = 0;
        for (POSITION x = lane; x < length; x += lanes)
            part += LOAD(T, pixels, y * width + x);
        sum += part;
    }
#if SHARES_WINDOWS
    LANES_REDUCE(VALUE(T), sum, SUM_OF, scratch, lanes);
#endif
    if (works && lane == 0)
        STORE(T, POINTER(T, output), i, sum / DIVISOR(rows, columns));
}

#else
/* The gradient of maxima if OF_MAXIMA is set, and else of averages. */
KERNEL(unpool, pool_parameters, BUFFER(grad), BUFFER(indices), BUFFER(output)) {
    BEGIN;
    FOR_EACH(i, p.count) {
        POSITION plane = (POSITION)i, x = split_off(&plane, p.across.size),
                 y = split_off(&plane, p.down.size);
        stretch rows = windows_over(p.down, y, !OF_MAXIMA && p.is_adaptive);
        stretch columns = windows_over(p.across, x, !OF_MAXIMA && p.is_adaptive);
        VALUE(T) sum = 0;
        for (POSITION row = rows.begin; row < rows.end; row++) {
            for (POSITION column = columns.begin; column < columns.end; column++) {
                POSITION at =
                    (plane * SIZE(p.down.windows) + row) * SIZE(p.across.windows) + column;
                VALUE(T) share = LOAD(T, POINTER(const T, grad), at);
#if OF_MAXIMA
                if (POINTER(const i64, indices)[at] == y * SIZE(p.across.size) + x)
                    sum += share;
#else
                sum += share / DIVISOR(WINDOW(down, row), WINDOW(across, column));
#endif
            }
        }
        STORE(T, POINTER(T, output), i, sum);
    }
}
#endif
