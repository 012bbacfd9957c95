/* The first position of a line's greatest value, after a multiplication by its setting. */
#include "backend/cpu/simd/lines.h"

/* Position p is folded as the float whose bits are this minus p: earlier ones are greater, and all
 * are normal. */
#define EARLIEST ((uvec)vec_splat((real)INFINITY) - 1)

enum { SIGN, EXTREME };

VEC_INLINE void find_extreme_step(const cti_line *line, cursor at, const vec *given, vec *extreme) {
    *extreme = vec_maximum(take(line->x, at) * given[SIGN], *extreme);
}
DEFINE_PASS(find_extreme, 1, FOLD_MAXIMUM, 1, 4)

VEC_INLINE void find_first_step(const cti_line *line, cursor at, const vec *given, vec *earliest) {
    vec x = take(line->x, at);
    uvec lanes = at.in_tile ? (uvec){0} : (uvec)vec_lane_numbers();
    ivec matches = (x == given[EXTREME]) | vec_is_nan(x);
    fetch_ahead(line, line->x, at);
    *earliest =
        vec_max(*earliest, (vec)((uvec)matches & (EARLIEST - lanes - (real_unsigned)at.position)));
}
DEFINE_PASS(find_first, 2, FOLD_MAX, 1, 2)

VEC_INLINE void arg_extreme(const cti_line *line, line_form form) {
    vec given[2] = {[SIGN] = vec_splat((real)line->setting)}, extreme, earliest;
    find_extreme(line, form, given, &extreme);
    given[EXTREME] = extreme * given[SIGN];
    find_first(line, form, given, &earliest);
    vec_store_positions(line->reduced, (ivec)(EARLIEST - (uvec)earliest), line->lines);
}
DEFINE_LINE_OP(arg_extreme, sizeof(int64_t), 0.15)
