/* The 1-, 2- and infinity-norms of lines, and division by them. */
#include "backend/cpu/simd/lines.h"

enum { SCALE, DIVISOR, GIVEN_COUNT };

VEC_INLINE void sum_squares_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    vec x = take(line->x, at) * given[SCALE];
    fetch_ahead(line, line->x, at);
    *sum = vec_fma(x, x, *sum);
}
DEFINE_PASS(sum_squares, 1, FOLD_SUM, 1, 4)

VEC_INLINE void sum_sizes_step(const cti_line *line, cursor at, const vec *given, vec *sum) {
    fetch_ahead(line, line->x, at);
    *sum += vec_abs(take(line->x, at)) * given[SCALE];
}
DEFINE_PASS(sum_sizes, 1, FOLD_SUM, 1, 4)

VEC_INLINE void find_largest_step(const cti_line *line, cursor at, const vec *given, vec *largest) {
    (void)given;
    fetch_ahead(line, line->x, at);
    *largest = vec_maximum(vec_abs(take(line->x, at)), *largest);
}
DEFINE_PASS(find_largest, 0, FOLD_MAXIMUM, 1, 2)

VEC_INLINE void divide_step(const cti_line *line, cursor at, const vec *given, vec *tally) {
    (void)tally;
    fetch_ahead(line, line->x, at);
    fetch_ahead(line, line->out, at);
    put(line->out, at, take(line->x, at) * given[SCALE] / given[DIVISOR]);
}
DEFINE_PASS(divide, GIVEN_COUNT, NO_TALLIES)

/* The sum of the powers of the scaled values. It changes the scale from 1 only if it has to.
 * `floor` is a sum so small that less would make no difference to the result. */
VEC_INLINE vec sum_in_range(const cti_line *line, line_form form, real floor, vec *scale,
                            bool *rescaled) {
    vec sum;
    for (*rescaled = false;; *rescaled = true) {
        if (line->setting == 2)
            sum_squares(line, form, scale, &sum);
        else
            sum_sizes(line, form, scale, &sum);
        ivec large = sum > SAFE_LIMIT, small = sum + floor < 1 / SAFE_LIMIT;
        if (form == TILE)
            small &= vec_lane_numbers() < line->lines;
        if (*rescaled || !vec_any(large | small))
            return sum;
        *scale = safe_scale(large, small);
    }
}

VEC_INLINE void norm(const cti_line *line, line_form form) {
    real eps = (real)line->eps;
    bool eps_inside = line->out && line->reduced, rescaled = false;
    vec given[GIVEN_COUNT] = {[SCALE] = vec_splat(1)}, size;
    if (line->setting == 2) {
        size = sum_in_range(line, form, eps_inside ? LIBM(fabs)(eps) : (eps > 0 ? eps * eps : 0),
                            &given[SCALE], &rescaled);
        size = vec_sqrt(eps_inside ? size + eps * given[SCALE] * given[SCALE] : size);
    } else if (line->setting == 1) {
        size = sum_in_range(line, form, 1, &given[SCALE], &rescaled);
    } else {
        find_largest(line, form, NULL, &size);
        size = vec_max(vec_splat(0), size);
    }
    if (line->reduced)
        put_reduced(line, rescaled ? size / given[SCALE] : size);
    if (!line->out)
        return;
    given[DIVISOR] = eps_inside ? size : vec_max(eps * given[SCALE], size);
    if (rescaled) { /* scaling down could lose small elements, so do it only if the norm needs it */
        vec whole = given[DIVISOR] / given[SCALE];
        ivec fits = (whole >= 1) & (whole < (real)INFINITY);
        given[DIVISOR] = vec_select(fits, whole, given[DIVISOR]);
        given[SCALE] = vec_select(fits, vec_splat(1), given[SCALE]);
    }
    divide(line, form, given, NULL);
}
DEFINE_LINE_OP(norm, sizeof(real), 0.15)
