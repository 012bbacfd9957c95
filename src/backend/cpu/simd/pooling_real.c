#include "backend/cpu/pooling.h"
#include "backend/cpu/simd/lines.h"

/* ---- Maxima. Each lane has one window of a pooled row. ---- */

/* What is known when a loop is compiled; 0 stands for anything. */
typedef struct window_form {
    int taps;   /* on both axes, which also means no dilation */
    int stride; /* across. If it is known, whole vectors are loaded, even past the ends of a row. */
    bool inside; /* no window reaches into the padding */
} window_form;

VEC_INLINE vec load_taps(const real *row, int64_t first, ivec columns, window_form form) {
    if (form.stride == 1)
        return vec_load(row + first);
    if (form.stride == 2)
        return vec_even_lanes_mixed(vec_load(row + first), vec_load(row + first + VEC_LANES));
    vec taps = {0};
    VEC_UNROLL for (int lane = 0; lane < VEC_LANES; lane++) {
        taps[lane] = row[columns[lane]];
    }
    return taps;
}

VEC_INLINE vec in_order(vec lanes, window_form form) {
    return form.stride == 2 ? vec_unmix(lanes) : lanes;
}

/* Taps go from last to first, so that the first of equal values and the last NaN are left. */
VEC_INLINE vec best_of_windows(const cti_max_pool *pool, const real *plane, int64_t top,
                               int64_t left, ivec *positions, window_form form) {
    int64_t width = pool->across.size, stride = form.stride ? form.stride : pool->across.stride;
    int64_t rows = form.taps ? form.taps : pool->down.taps;
    int64_t columns = form.taps ? form.taps : pool->across.taps;
    ivec lefts =
        (ivec)in_order((vec)vec_lane_numbers(), form) * (real_bits)stride + (real_bits)left;
    ivec corners = lefts + (real_bits)(top * width);
    vec best = vec_splat(-(real)INFINITY), offsets = (vec)-corners;
    for (int64_t i = rows - 1; i >= 0; i--) {
        int64_t drop = i * (form.taps ? 1 : pool->down.dilation);
        if (!form.inside && (uint64_t)(top + drop) >= (uint64_t)pool->down.size)
            continue;
        for (int64_t j = columns - 1; j >= 0; j--) {
            int64_t shift = j * (form.taps ? 1 : pool->across.dilation);
            ivec x = lefts + (real_bits)shift, outside = (x < 0) | (x > (real_bits)(width - 1));
            vec taps = load_taps(plane + (top + drop) * width, left + shift, x & ~outside, form);
            ivec keep = (taps < best) | vec_is_nan(best);
            if (form.inside && i == rows - 1 && j == columns - 1)
                keep = (ivec){0};
            else if (!form.inside)
                keep |= outside;
            best = vec_select(keep, best, taps);
            offsets =
                vec_select(keep, offsets, (vec)((ivec){0} + (real_bits)(drop * width + shift)));
        }
    }
    *positions = (ivec)in_order((vec)(corners + (ivec)offsets), form);
    return in_order(best, form);
}

/* Vectors that pass the end of a row are stored whole, where later rows will cover them. */
VEC_INLINE void pool_rows(const cti_max_pool *shared, int64_t begin, int64_t end,
                          window_form form) {
    const cti_max_pool pool = *shared;
    int64_t plane_size = pool.down.size * pool.across.size, windows = pool.across.windows;
    const real *plane = (const real *)pool.input + begin / pool.down.windows * plane_size;
    real *values = pool.values;
    for (int64_t row = begin, y = begin % pool.down.windows; row < end; row++) {
        for (int64_t x = 0; x < windows; x += VEC_LANES) {
            ivec positions;
            vec best =
                best_of_windows(&pool, plane, y * pool.down.stride - pool.down.padding,
                                x * pool.across.stride - pool.across.padding, &positions, form);
            int64_t at = row * windows + x, room = end * windows - at;
            vec_store_up_to(values + at, best, room);
            vec_store_positions(pool.indices + at, positions, room);
        }
        if (++y == pool.down.windows) {
            y = 0;
            plane += plane_size;
        }
    }
}

static int64_t last_tap(const cti_pool_axis *axis, int64_t window) {
    return window * axis->stride - axis->padding + (axis->taps - 1) * axis->dilation;
}

static bool stays_inside(const cti_pool_axis *axis) {
    return axis->padding == 0 && last_tap(axis, axis->windows - 1) < axis->size;
}

/* True if whole vectors can be loaded for a pooled row without leaving the input. */
static bool has_margins(const cti_max_pool *pool, int64_t row) {
    const cti_pool_axis *down = &pool->down, *across = &pool->across;
    int64_t above = row / down->windows * down->size, y = row % down->windows;
    int64_t first_row = above + cti_max(0, y * down->stride - down->padding);
    int64_t last_row = above + cti_min(down->size - 1, last_tap(down, y));
    int64_t reach = last_tap(across, cti_round_up(across->windows, VEC_LANES));
    return first_row * across->size >= across->padding &&
           last_row * across->size + reach <= pool->planes * down->size * across->size;
}

static void pool_rows_by_lane(const cti_max_pool *pool, int64_t begin, int64_t end) {
    if (begin < end)
        pool_rows(pool, begin, end, (window_form){0});
}

static void pool_rows_by_vector(const cti_max_pool *pool, int64_t begin, int64_t end) {
    const cti_pool_axis *down = &pool->down, *across = &pool->across;
    bool square = down->taps == across->taps && down->dilation == 1 && across->dilation == 1;
    if (across->stride == 1 && square && across->taps == 3)
        pool_rows(pool, begin, end, (window_form){.taps = 3, .stride = 1});
    else if (across->stride == 1)
        pool_rows(pool, begin, end, (window_form){.stride = 1});
    else if (square && across->taps == 2 && stays_inside(down) && stays_inside(across))
        pool_rows(pool, begin, end, (window_form){.taps = 2, .stride = 2, .inside = true});
    else if (square && across->taps == 3)
        pool_rows(pool, begin, end, (window_form){.taps = 3, .stride = 2});
    else
        pool_rows(pool, begin, end, (window_form){.stride = 2});
}

static void max_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const cti_max_pool *pool = context;
    int64_t first = pool->across.stride > 2 ? end : begin, last = end;
    while (first < end && !has_margins(pool, first))
        first++;
    while (last > first && !has_margins(pool, last - 1))
        last--;
    pool_rows_by_lane(pool, begin, first);
    if (first < last)
        pool_rows_by_vector(pool, first, last);
    pool_rows_by_lane(pool, last, end);
}

/* ---- Averages. Sums are doubles, since a window may be a whole large plane. ---- */

VEC_INLINE double sum_of_run(const double *values, int64_t count) {
    double sum = 0;
    if (count >= 8) {
        double parts[4] = {0};
        for (; count >= 4; count -= 4, values += 4)
            for (int i = 0; i < 4; i++)
                parts[i] += values[i];
        sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
    }
    for (int64_t i = 0; i < (count & 7); i++)
        sum += values[i];
    return sum;
}

static void average_rows(void *context, int64_t begin, int64_t end, int worker) {
    const cti_average_pool pool = *(const cti_average_pool *)context;
    double *restrict sums = pool.scratch + worker * pool.scratch_stride;
    const real *plane =
        (const real *)pool.from + begin / pool.pooled_height * pool.height * pool.width;
    for (int64_t row = begin, y = begin % pool.pooled_height; row < end; row++) {
        cti_window down = pool.down[y];
        if (down.begin == down.end)
            memset(sums, 0, (size_t)pool.width * sizeof *sums);
        else
            for (int64_t x = 0; x < pool.width; x++)
                sums[x] = plane[down.begin * pool.width + x];
        for (int64_t i = down.begin + 1; i < down.end; i++)
            for (int64_t x = 0; x < pool.width; x++)
                sums[x] += plane[i * pool.width + x];
        real *averages = (real *)pool.to + row * pool.pooled_width;
        for (int64_t x = 0; x < pool.pooled_width; x++) {
            cti_window across = pool.across[x];
            averages[x] = (real)(sum_of_run(sums + across.begin, across.end - across.begin) /
                                 (down.weight * across.weight));
        }
        if (++y == pool.pooled_height) {
            y = 0;
            plane += pool.height * pool.width;
        }
    }
}

static void spread_planes(void *context, int64_t begin, int64_t end, int worker) {
    const cti_average_pool pool = *(const cti_average_pool *)context;
    double *restrict shares = pool.scratch + worker * pool.scratch_stride;
    const real *grad = (const real *)pool.from + begin * pool.pooled_height * pool.pooled_width;
    for (int64_t number = begin; number < end; number++) {
        real *restrict plane = (real *)pool.to + number * pool.height * pool.width;
        memset(plane, 0, (size_t)(pool.height * pool.width) * sizeof *plane);
        for (int64_t y = 0; y < pool.pooled_height; y++) {
            cti_window down = pool.down[y];
            memset(shares, 0, (size_t)pool.width * sizeof *shares);
            for (int64_t x = 0; x < pool.pooled_width; x++) {
                cti_window across = pool.across[x];
                double share = *grad++ / (down.weight * across.weight);
                for (int64_t i = across.begin; i < across.end; i++)
                    shares[i] += share;
            }
            for (int64_t i = down.begin; i < down.end; i++)
                for (int64_t x = 0; x < pool.width; x++)
                    plane[i * pool.width + x] += (real)shares[x];
        }
    }
}

VEC_INLINE void sum_values_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    (void)given;
    *sum += take(line->x, at);
}
DEFINE_PASS(sum_values, 0, FOLD_SUM, 1, 4)

VEC_INLINE void mean(const cti_line *line, line_form form) {
    vec sum;
    sum_values(line, form, NULL, &sum);
    put_reduced(line, sum / (real)line->setting);
}
DEFINE_LINE_OP(mean, sizeof(real), 0.08)

const cti_pooling_code CTI_PER_REAL(cti_pooling) = {max_rows, average_rows, spread_planes};
