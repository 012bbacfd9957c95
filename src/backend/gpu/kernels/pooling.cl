/* Every kernel has a thread, or a few, for each result, so a gradient looks up the windows over its
 * pixel and needs no atomics. */
typedef struct {
    i64 begin, end, weight;
} stretch;

FUNCTION stretch window_at(pool_axis axis, i64 number, int is_adaptive, int counts_padding) {
    stretch window;
    if (is_adaptive) {
        window.begin = quotient(number * axis.size.size, axis.windows);
        window.end = quotient((number + 1) * axis.size.size - 1, axis.windows) + 1;
        window.weight = window.end - window.begin;
    } else {
        i64 start = number * axis.stride.size - axis.padding;
        i64 stop = LEAST(start + axis.extent, axis.size.size + axis.padding);
        window.begin = GREATEST(start, 0);
        window.end = LEAST(stop, axis.size.size);
        window.weight = GREATEST(counts_padding ? stop - start : window.end - window.begin, 1);
    }
    return window;
}

FUNCTION stretch windows_over(pool_axis axis, i64 pixel, int is_adaptive) {
    stretch windows = {0, 0, 0};
    if (is_adaptive) {
        windows.begin = quotient(pixel * axis.windows.size, axis.size);
        windows.end = quotient((pixel + 1) * axis.windows.size - 1, axis.size) + 1;
    } else {
        i64 padded = pixel + axis.padding;
        windows.begin = padded < axis.extent ? 0 : quotient(padded - axis.extent, axis.stride) + 1;
        windows.end = quotient(padded, axis.stride) + 1;
        windows.end = LEAST(windows.end, axis.windows.size);
    }
    return windows;
}

#define WINDOW(axis, number) window_at(p.axis, number, p.is_adaptive, p.counts_padding)
#define DIVISOR(rows, columns) (VALUE(T))(p.divisor ? p.divisor : (rows).weight * (columns).weight)

#if defined(ENTRY_pool_maxima)
FUNCTION stretch taps_of(pool_axis axis, i64 number) {
    stretch taps = {number * axis.stride.size - axis.padding, 0, 0};
    taps.end = LEAST(taps.begin + axis.extent, axis.size.size);
    while (taps.begin < 0)
        taps.begin += axis.dilation;
    return taps;
}

KERNEL(pool_maxima, pool_parameters, BUFFER(input), BUFFER(values), BUFFER(indices)) {
    BEGIN;
    FOR_EACH(i, p.count) {
        i64 plane = i, width = p.across.size.size, winner = -1;
        stretch columns = taps_of(p.across, split_off(&plane, p.across.windows));
        stretch rows = taps_of(p.down, split_off(&plane, p.down.windows));
        GLOBAL const T *pixels = POINTER(const T, input) + plane * p.down.size.size * width;
#if IS_FLOAT
        VALUE(T) best = -INFINITY;
#else
        VALUE(T) best = p.least;
#endif
        for (i64 y = rows.begin; y < rows.end; y += p.down.dilation) {
            for (i64 x = columns.begin; x < columns.end; x += p.across.dilation) {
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
    i64 i = ITEM >> p.lane_bits, plane = LEAST(i, p.count - 1);
    stretch columns = WINDOW(across, split_off(&plane, p.across.windows));
    stretch rows = WINDOW(down, split_off(&plane, p.down.windows));
    i64 width = p.across.size.size, length = columns.end - columns.begin;
    int works = i < p.count && !*POINTER(const int, fault);
    i64 height = works ? rows.end - rows.begin : 0;
    GLOBAL const T *pixels =
        POINTER(const T, input) + (plane * p.down.size.size + rows.begin) * width + columns.begin;
    if (length == width) {
        length *= height;
        height = 1;
    }
    VALUE(T) sum = 0;
    for (i64 y = 0; y < height; y++) {
        VALUE(T) part = 0;
        for (i64 x = lane; x < length; x += lanes)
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
        i64 plane = i, x = split_off(&plane, p.across.size), y = split_off(&plane, p.down.size);
        stretch rows = windows_over(p.down, y, !OF_MAXIMA && p.is_adaptive);
        stretch columns = windows_over(p.across, x, !OF_MAXIMA && p.is_adaptive);
        VALUE(T) sum = 0;
        for (i64 row = rows.begin; row < rows.end; row++) {
            for (i64 column = columns.begin; column < columns.end; column++) {
                i64 at = (plane * p.down.windows.size + row) * p.across.windows.size + column;
                VALUE(T) share = LOAD(T, POINTER(const T, grad), at);
#if OF_MAXIMA
                if (POINTER(const i64, indices)[at] == y * p.across.size.size + x)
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
